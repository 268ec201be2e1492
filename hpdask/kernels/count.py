"""Counts, for each of a query's thresholds, the distractors that are closer and those at an equal distance."""

from collections.abc import Callable, Sequence

import numpy as np
from numba import types

from hpdask.kernels import simd, tile
from hpdask.kernels.bounds import ERROR_BOUND_TYPE, ErrorBound, compute_interval
from hpdask.kernels.count_intrinsics import (
    TAG_COLUMN_BITS,
    THRESHOLD_COUNT,
    count_at_most,
    count_below,
    count_below_and_flag,
    select_candidates,
)
from hpdask.kernels.deduplication import deduplicate_rows
from hpdask.kernels.encoding import allocate_screen_buffer, choose_centre, encode_rows
from hpdask.kernels.exact import compute_float_distances
from hpdask.kernels.jit import compile_kernel, get_address, readonly_array, writable_array
from hpdask.kernels.screens import BLOCK_TYPES, SLAB_WIDTH, STRIP_HEIGHT, ScreenInputs, choose_screen
from hpdask.kernels.simd import LANES
from hpdask.kernels.tile import L1_FLOAT32, PANEL_WIDTH

#: A range of queries, and the indices of the distractors that count for them.
Span = tuple[slice, np.ndarray | slice]

#: Takes `(rows, columns, weights, counts)`. For those rows, whose `counts[closer or equal, row, threshold]` must be
#: zero, it counts the columns in the range, each `weights[column]` times.
CountFunction = Callable[[range, range, np.ndarray, np.ndarray], None]

#: Identical distractors are merged only within a window of this size, so that a span's columns stay contiguous.
_DEDUPLICATION_WINDOW = 1024

#: Limits the width of a slab of long rows, so that its codes stay in the cache.
_MAX_SLAB_WORDS = 2**17

#: `count_below_and_flag` writes 16 flag bits for each vector of candidates, and they are read as int64 words.
_VECTORS_PER_FLAG_WORD = 4
_CANDIDATES_PER_FLAG_WORD = _VECTORS_PER_FLAG_WORD * LANES

_COUNT_ARGUMENT_TYPES = (
    readonly_array(np.int32),  # weights
    readonly_array(np.float64, 2),  # thresholds
    readonly_array(np.float32, 2),  # low
    writable_array(np.int64, 2),  # closer_counts
    writable_array(np.int64, 2),  # equal_counts
)


@compile_kernel(
    (readonly_array(np.float64, 2), readonly_array(np.float64), readonly_array(np.float64), ERROR_BOUND_TYPE)
)
def compute_intervals(thresholds: np.ndarray, norms: np.ndarray, errors: np.ndarray, bound: ErrorBound) -> np.ndarray:
    """Return `[low or high, query, threshold]`: the limits of the screened values at which a column is undecided."""
    intervals = np.empty((2, len(thresholds), thresholds.shape[1]), np.float32)
    for query in range(len(thresholds)):
        for threshold in range(thresholds.shape[1]):
            low, high = compute_interval(thresholds[query, threshold], norms[query], errors[query], bound)
            intervals[0, query, threshold] = low
            intervals[1, query, threshold] = high
    return intervals


@compile_kernel(
    (
        readonly_array(np.float32, 2),  # left_rows
        readonly_array(np.int64),  # pair_rows
        readonly_array(np.float32, 2),  # right_rows
        readonly_array(np.int64),  # pair_columns
        types.boolean,  # is_l1
        readonly_array(np.float32),  # pair_values
        *_COUNT_ARGUMENT_TYPES,
    )
)
def refine_counts(
    left_rows: np.ndarray,
    pair_rows: np.ndarray,
    right_rows: np.ndarray,
    pair_columns: np.ndarray,
    is_l1: bool,
    pair_values: np.ndarray,
    weights: np.ndarray,
    thresholds: np.ndarray,
    low: np.ndarray,
    closer_counts: np.ndarray,
    equal_counts: np.ndarray,
) -> None:
    """Add undecided pairs to the counts, by their exact distance.

    `pair_values` holds the screened distances. A pair is skipped for each threshold at which its value is below `low`,
    because the screen has counted it there.
    """
    distances = np.empty(len(pair_rows))
    compute_float_distances(left_rows, pair_rows, right_rows, pair_columns, is_l1, distances)
    pair_weights = np.empty(len(pair_rows), np.int64)
    first_pair = 0
    for last_pair in range(len(pair_rows)):
        row = pair_rows[last_pair]
        pair_weights[last_pair] = weights[pair_columns[last_pair]]
        if last_pair + 1 < len(pair_rows) and pair_rows[last_pair + 1] == row:
            continue
        for threshold in range(THRESHOLD_COUNT):  # a row's pairs are contiguous, and the sum over them vectorises
            closer_count = 0
            equal_count = 0
            interval_low = low[row, threshold]
            limit = thresholds[row, threshold]
            for pair in range(np.uint64(first_pair), np.uint64(last_pair + 1)):
                weight = pair_weights[pair] if pair_values[pair] >= interval_low else 0
                closer_count += weight if distances[pair] < limit else 0
                equal_count += weight if distances[pair] == limit else 0
            closer_counts[row, threshold] += closer_count
            equal_counts[row, threshold] += equal_count
        first_pair = last_pair + 1


@compile_kernel(
    (
        *BLOCK_TYPES,
        types.boolean,  # is_exact
        writable_array(np.float32, 2),  # screened
        readonly_array(np.float32, 2),  # high
        *_COUNT_ARGUMENT_TYPES,
    )
)
def _count_block(
    screen: int,
    left: tile.TileOperand,
    right: tile.TileOperand,
    products: np.ndarray,
    row_start: int,
    row_stop: int,
    column_start: int,
    column_stop: int,
    left_rows: np.ndarray,
    right_rows: np.ndarray,
    row_statistics: np.ndarray,
    is_exact: bool,
    screened: np.ndarray,
    high: np.ndarray,
    weights: np.ndarray,
    thresholds: np.ndarray,
    low: np.ndarray,
    closer_counts: np.ndarray,
    equal_counts: np.ndarray,
) -> None:
    """Add one `Block` to the counts. If the screen `is_exact`, `equal_counts` also includes the closer columns.

    `screened` is a work buffer. `low` and `high` come from `compute_intervals`.
    """
    pair_rows = np.empty(STRIP_HEIGHT * SLAB_WIDTH, np.int64)
    pair_columns = np.empty(STRIP_HEIGHT * SLAB_WIDTH, np.int64)
    pair_values = np.empty(STRIP_HEIGHT * SLAB_WIDTH, np.float32)
    flag_words = np.zeros(SLAB_WIDTH // _CANDIDATES_PER_FLAG_WORD, np.int64)
    candidate_values = np.empty(SLAB_WIDTH + LANES, np.float32)
    candidate_tags = np.empty(SLAB_WIDTH + LANES, np.int32)
    slab_width = max(PANEL_WIDTH, min(SLAB_WIDTH, _MAX_SLAB_WORDS // left.words.shape[1] // PANEL_WIDTH * PANEL_WIDTH))
    for slab_start in range(column_start, column_stop, slab_width):
        width = min(slab_width, column_stop - slab_start)
        for strip_start in range(row_start, row_stop, STRIP_HEIGHT):
            height = min(STRIP_HEIGHT, row_stop - strip_start)
            pair_count = 0
            tile.screen_block(
                screen,
                left,
                right,
                products,
                row_start,
                column_start,
                strip_start,
                strip_start + height,
                slab_start,
                slab_start + width,
                screened,
            )
            for row in range(strip_start, strip_start + height):
                max_high = high[row, 0]
                for threshold in range(1, THRESHOLD_COUNT):
                    max_high = max(max_high, high[row, threshold])
                screened_row = (
                    get_address(screened, row - strip_start),
                    get_address(weights, slab_start),
                    width,
                    get_address(candidate_values, 0),
                    get_address(candidate_tags, 0),
                )
                candidate_count = select_candidates(screened_row, max_high)
                if not candidate_count:
                    continue
                candidates = (
                    get_address(candidate_values, 0),
                    get_address(candidate_tags, 0),
                    candidate_count,
                    get_address(low, row),
                    get_address(high, row),
                )
                if is_exact:
                    count_below(candidates, get_address(closer_counts, row), 0)
                    count_at_most(candidates, get_address(equal_counts, row), 0)
                    continue
                count_below_and_flag(candidates, get_address(closer_counts, row), get_address(flag_words, 0))

                # Queue the flagged candidates for refinement.
                for word_index in range((candidate_count + _CANDIDATES_PER_FLAG_WORD - 1) // _CANDIDATES_PER_FLAG_WORD):
                    flags = flag_words[word_index]
                    while flags:
                        bit = simd.find_lowest_bit(flags)
                        flags &= flags - 1
                        vector_index = _VECTORS_PER_FLAG_WORD * word_index + (bit >> 4)
                        candidate = vector_index * LANES + (bit & 15)
                        if candidate < candidate_count:
                            column = slab_start + (candidate_tags[candidate] & ((1 << TAG_COLUMN_BITS) - 1))
                            value = candidate_values[candidate]
                            pair_rows[pair_count] = row
                            pair_columns[pair_count] = column
                            pair_values[pair_count] = value
                            pair_count += 1
            if pair_count:
                refine_counts(
                    left_rows,
                    pair_rows[:pair_count],
                    right_rows,
                    pair_columns[:pair_count],
                    screen == L1_FLOAT32,
                    pair_values,
                    weights,
                    thresholds,
                    low,
                    closer_counts,
                    equal_counts,
                )


def _make_cpu_count_function(inputs: ScreenInputs, thresholds: np.ndarray) -> CountFunction:
    low, high = compute_intervals(thresholds, inputs.left.norms, inputs.left.errors, inputs.error_bound)
    is_exact = not inputs.error_bound.rounding
    screened = allocate_screen_buffer(STRIP_HEIGHT, SLAB_WIDTH)

    def count_columns(rows: range, columns: range, weights: np.ndarray, counts: np.ndarray) -> None:
        closer_counts, equal_counts = counts
        for block in inputs.iter_blocks(rows, columns):
            _count_block(*block, is_exact, screened, high, weights, thresholds, low, closer_counts, equal_counts)
        if is_exact:
            equal_counts[rows.start : rows.stop] -= closer_counts[rows.start : rows.stop]

    return count_columns


def count_closer(
    queries: np.ndarray,
    thresholds: np.ndarray,
    distractors: np.ndarray,
    metric: str,
    spans: Sequence[Span],
    screen: int | None = None,
    make_count_function: Callable[[ScreenInputs, np.ndarray], CountFunction] = _make_cpu_count_function,
) -> list[np.ndarray]:
    """Return, for each of `spans`, the int64 counts `[closer or equal, query, threshold]` of its distractors.

    `thresholds[query]` holds THRESHOLD_COUNT exact distances, in any order. `screen` overrides the choice of a screen.
    """
    span_counts = [np.zeros((2, len(thresholds[query_slice]), THRESHOLD_COUNT), np.int64) for query_slice, _ in spans]
    if not len(queries) or not len(distractors):
        return span_counts
    if screen is None:
        screen = choose_screen(queries, metric, allow_coarse=False)
    unique_distractors = deduplicate_rows(distractors, _DEDUPLICATION_WINDOW)
    centre = choose_centre(queries)
    left = encode_rows(queries, centre, screen, as_columns=False)
    right = encode_rows(unique_distractors.rows, centre, screen, as_columns=True)
    inputs = ScreenInputs(screen, left, right, is_integer=queries.dtype != np.float32)
    count_columns = make_count_function(inputs, thresholds)
    counts = np.empty((2, len(queries), THRESHOLD_COUNT), np.int64)
    for output, (query_slice, distractor_indices) in zip(span_counts, spans, strict=True):
        column_indices = unique_distractors.inverse_indices[distractor_indices]
        if not len(column_indices) or not output.size:
            continue
        weights = np.bincount(column_indices, minlength=right.padded_count).astype(np.int32)
        row_start, row_stop, _ = query_slice.indices(len(queries))
        columns = range(column_indices.min(), column_indices.max() + 1)
        counts[:, query_slice] = 0
        count_columns(range(row_start, row_stop), columns, weights, counts)
        output[:] = counts[:, query_slice]
    return span_counts
