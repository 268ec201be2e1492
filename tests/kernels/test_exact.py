"""Exact pair distances against the float64 oracle."""

import numpy as np
import pytest

from hpdask.kernels import exact
from hpdask.kernels.transforms import DistanceTransform, ValueRange
from tests.kernels.cases import compute_kernel_distances, compute_oracle_distances, make_case, parametrize_cases


def compute_dense_ranks(values):
    return np.unique(values, return_inverse=True)[1]


@parametrize_cases
def test_pair_distances_are_bit_identical_to_the_oracle(distribution, distance, spec):
    case = make_case(distribution, distance, spec)
    actual = compute_kernel_distances(case.rows, case.columns, case.metric)
    expected = case.oracle_distances
    if case.metric == "bits":  # a bit count replaces the sum, and preserves only its order
        actual = compute_dense_ranks(actual)
        expected = compute_dense_ranks(expected)
    np.testing.assert_array_equal(actual, expected)


def test_hamming_distance_counts_differing_packed_bits():
    packed = np.random.default_rng(0).integers(0, 256, (50, 61), np.uint8)
    rows = DistanceTransform.from_distance("hamming", ValueRange.from_array(packed), 61).transform_rows(packed)
    bits = np.unpackbits(packed, axis=1)
    actual = compute_kernel_distances(rows, rows, "bits")
    np.testing.assert_array_equal(actual, compute_oracle_distances(bits, bits, "l1"))


@pytest.mark.parametrize("index", [3, -1])
def test_out_of_bounds_index_is_rejected(index):
    rows = np.zeros((3, 4), np.float32)
    with pytest.raises(IndexError, match="out of bounds"):
        exact.compute_pair_distances(rows, np.array([0]), rows, np.array([index]), "l2")
