"""Counts of closer and equal distractors from every screen against the float64 oracle."""

import numpy as np

from hpdask.kernels import tile
from hpdask.kernels.count import count_closer
from hpdask.kernels.count_intrinsics import THRESHOLD_COUNT
from tests.kernels.cases import (
    FULL_SPANS,
    CaseSpec,
    compute_kernel_distances,
    list_engines,
    make_case,
    parametrize_cases,
)


@parametrize_cases
def test_counts_equal_the_oracle_for_any_spans(device, distribution, distance, spec):
    case = make_case(distribution, distance, spec)
    threshold_columns = case.random.integers(0, spec.column_count, (spec.row_count, THRESHOLD_COUNT))
    threshold_columns[:, 0] = case.oracle_distances.argmin(axis=1)
    kernel_distances = compute_kernel_distances(case.rows, case.columns, case.metric)
    thresholds = np.take_along_axis(kernel_distances, threshold_columns, axis=1)
    oracle_thresholds = np.take_along_axis(case.oracle_distances, threshold_columns, axis=1)[:, :, None]

    split_column = int(case.random.integers(0, spec.column_count + 1))
    split_row = int(case.random.integers(0, spec.row_count))
    column_subset = np.flatnonzero(case.random.random(spec.column_count) < 0.5)
    spans = [
        (slice(None), slice(split_column)),
        (slice(split_row, None), slice(split_column, None)),
        (slice(split_row), column_subset),
    ]
    for engine in list_engines(device, case):
        span_counts = engine.count_closer(case.rows, thresholds, case.columns, case.metric, spans)
        for (row_slice, column_indices), (closer_counts, equal_counts) in zip(spans, span_counts, strict=True):
            distances = case.oracle_distances[row_slice, None][..., column_indices]
            np.testing.assert_array_equal(closer_counts, (distances < oracle_thresholds[row_slice]).sum(axis=2))
            np.testing.assert_array_equal(equal_counts, (distances == oracle_thresholds[row_slice]).sum(axis=2))


def test_portable_screen_counts_multiple_blas_blocks():
    case = make_case("equal rows", "l2", CaseSpec(dim=5, row_count=1100, column_count=9000, seed=1))
    thresholds = np.ascontiguousarray(case.oracle_distances[:, :THRESHOLD_COUNT])
    ((closer_counts, _),) = count_closer(
        case.rows, thresholds, case.columns, case.metric, FULL_SPANS, tile.BLAS_FLOAT32
    )
    np.testing.assert_array_equal(closer_counts[:, 3], (case.oracle_distances < thresholds[:, 3:4]).sum(axis=1))
