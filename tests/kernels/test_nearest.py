"""Nearest neighbours from every screen against the float64 oracle."""

import math

import numpy as np
import pytest
from hypothesis import assume

from hpdask.kernels import tile
from hpdask.kernels.nearest import SearchMethod, find_nearest
from hpdask.kernels.projection import fit_projection
from tests.kernels.cases import (
    DISTRIBUTIONS,
    CaseSpec,
    compute_kernel_distances,
    compute_oracle_distances,
    generate_specs,
    list_coarse_methods,
    list_engines,
    make_case,
    parametrize_cases,
)

#: Rows of at most two values are searched as bits.
BIT_DISTRIBUTIONS = ("constant", "zero", "two-valued")


@parametrize_cases
def test_nearest_neighbours_equal_the_oracle(device, distribution, distance, spec):
    case = make_case(distribution, distance, spec)
    expected_indices = case.oracle_distances.argmin(axis=1)
    expected_distances = compute_kernel_distances(case.rows, case.columns, case.metric).min(axis=1)
    for engine in list_engines(device, case):
        # The second image may be searched with a finer screen than the first.
        first_result, second_result = engine.find_nearest(case.rows, [case.columns, case.columns], case.metric)
        for indices, distances in (first_result, second_result):
            np.testing.assert_array_equal(indices, expected_indices)
            np.testing.assert_array_equal(distances, expected_distances)


@pytest.mark.parametrize("distribution", [name for name in DISTRIBUTIONS if name not in BIT_DISTRIBUTIONS])
@generate_specs
def test_every_coarse_method_equals_the_oracle_without_falling_back(distribution, spec):
    case = make_case(distribution, "l2", spec._replace(column_count=spec.column_count % 700 + 1))
    assume(case.metric == "l2")
    for method in list_coarse_methods(case):
        methods = [method, SearchMethod(tile.BLAS_FLOAT32)]  # for a projection that overflows
        ((indices, distances),) = find_nearest(case.rows, [case.columns], "l2", methods, math.inf)
        np.testing.assert_array_equal(indices, case.oracle_distances.argmin(axis=1))
        np.testing.assert_array_equal(distances, compute_kernel_distances(case.rows, case.columns, "l2").min(axis=1))


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_rows_with_few_principal_directions_equal_the_oracle(distribution, monkeypatch):
    monkeypatch.setattr("hpdask.kernels.projection._MIN_DIM", 64)
    random = np.random.default_rng(0)
    normal_values = random.standard_normal((600, 8)) @ random.standard_normal((8, 64)) / 3
    normal_values += 0.05 * random.standard_normal(normal_values.shape)
    assert fit_projection(normal_values.astype(np.float32)) is not None
    assert fit_projection(random.standard_normal((600, 64), np.float32)) is None
    rows, columns = np.split(DISTRIBUTIONS[distribution](random, normal_values).astype(np.float32, "C"), 2)
    for image, (indices, distances) in zip([rows, columns], find_nearest(rows, [rows, columns], "l2"), strict=True):
        oracle_distances = compute_oracle_distances(rows, image, "l2")
        np.testing.assert_array_equal(indices, oracle_distances.argmin(axis=1))
        np.testing.assert_array_equal(distances, oracle_distances.min(axis=1))


@pytest.mark.parametrize("word_count", [15, 16])
def test_complementary_bits_overflow_no_sum(word_count):
    rows = np.zeros((3, word_count), np.uint64)
    ((_, distances),) = find_nearest(rows, [~rows], "bits")
    assert distances.tolist() == [64 * word_count] * 3


def test_portable_screen_searches_multiple_blas_blocks():
    case = make_case("equal rows", "l2", CaseSpec(dim=5, row_count=1100, column_count=9000, seed=1))
    ((indices, _),) = find_nearest(case.rows, [case.columns], case.metric, [SearchMethod(tile.BLAS_FLOAT32)])
    np.testing.assert_array_equal(indices, case.oracle_distances.argmin(axis=1))


def test_grid_screen_finds_clipped_neighbours():
    """Groups of rows share one value so large that the other differences are rounded in a sum with it."""
    random = np.random.default_rng(0)
    rows, columns = random.standard_normal((2, 3000, 6), np.float32)
    for values in (rows, columns):
        values[1::7] *= 8
        values[1::7, 0] = 10.0 ** random.integers(13, 20, len(values[1::7]))
    ((indices, distances),) = find_nearest(rows, [columns], "l1")
    oracle_distances = compute_oracle_distances(rows, columns, "l1")
    np.testing.assert_array_equal(indices, oracle_distances.argmin(axis=1))
    np.testing.assert_array_equal(distances, oracle_distances.min(axis=1))
