"""The nearest-neighbour kernel: screen the columns of a block, then refine those that could be the nearest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hpdask.kernels import grid, simd, tile
from hpdask.kernels.bounds import ERROR_BOUND_TYPE, ULP, ErrorBound, compute_interval
from hpdask.kernels.exact import compute_float_distances, make_pair_signature
from hpdask.kernels.jit import compile_inline, compile_kernel, get_address, readonly_array, writable_array
from hpdask.kernels.row_statistics import ERROR, EXCESS, NORM
from hpdask.kernels.screens import BLOCK_TYPES, SLAB_WIDTH, STRIP_HEIGHT
from hpdask.kernels.simd import F32, F32_VECTOR, I64, LANES, VECTOR_BYTES, WORD_BYTES
from hpdask.kernels.tile import L1_FLOAT32, L1_UINT8, PANEL_WIDTH

#: It divides SLAB_WIDTH. The last mask of a row may cover stale values, which follow all of the row's own.
_MASK_WIDTH = 64

_MAX_FLOAT32 = 3e38


def _emit_minimum(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", first, second), first, second)


@intrinsic
def _find_minimum(typing_context: Any, address: types.Type, count: types.Type) -> simd.IntrinsicDefinition:
    """Return the minimum of the `count` float32 values at `address`. `count` is rounded up to whole panels."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> ir.Value:
        start_address, value_count = arguments
        accumulators = [simd.emit_variable(builder, F32_VECTOR(float("inf"))) for _ in range(PANEL_WIDTH // LANES)]
        byte_count = builder.mul(value_count, I64(WORD_BYTES))
        with simd.emit_loop(builder, byte_count, WORD_BYTES * PANEL_WIDTH) as offset:
            for index, accumulator in enumerate(accumulators):
                values = simd.emit_load(builder, builder.add(start_address, offset), F32_VECTOR, VECTOR_BYTES * index)
                builder.store(_emit_minimum(builder, builder.load(accumulator), values), accumulator)
        minima = builder.load(accumulators[0])
        for accumulator in accumulators[1:]:
            minima = _emit_minimum(builder, minima, builder.load(accumulator))
        minimum = simd.emit_call(builder, simd.format_overload("llvm.vector.reduce.fmin", F32_VECTOR), F32, minima)
        minimum.fastmath.add("nnan")
        return minimum

    return types.float32(types.int64, types.int64), emit_code


@intrinsic
def _compare_values(typing_context: Any, address: types.Type, limit: types.Type) -> simd.IntrinsicDefinition:
    """Return a bit mask of which of the _MASK_WIDTH float32 values at `address` are at most `limit`."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> ir.Value:
        start_address, limit_value = arguments
        values = simd.emit_load(builder, start_address, ir.VectorType(F32, _MASK_WIDTH))
        is_within_limit = builder.fcmp_ordered("<=", values, simd.emit_broadcast(builder, limit_value, _MASK_WIDTH))
        return builder.bitcast(is_within_limit, I64)

    return types.int64(types.int64, types.float32), emit_code


@compile_inline
def _update_nearest(
    best_columns: np.ndarray, min_distances: np.ndarray, row: int, column: int, distance: float
) -> None:
    """Record `column` if it is the nearest so far. The lowest index wins a tie."""
    if distance < min_distances[row] or (distance == min_distances[row] and column < best_columns[row]):
        best_columns[row] = column
        min_distances[row] = distance


# The caller's error bound holds for any order of the additions.
@compile_kernel(make_pair_signature(np.float32), fastmath={"reassoc", "contract"})
def _estimate_distances(
    left_rows: np.ndarray,
    left_indices: np.ndarray,
    right_rows: np.ndarray,
    right_indices: np.ndarray,
    is_l1: bool,
    output: np.ndarray,
) -> None:
    """Like `compute_float_distances`, in float32, which is several times faster."""
    for pair in range(len(left_indices)):
        left = left_indices[pair]
        right = right_indices[pair]
        total = np.float32(0)
        if is_l1:
            for k in range(left_rows.shape[1]):
                total += abs(left_rows[left, k] - right_rows[right, k])
        else:
            for k in range(left_rows.shape[1]):
                difference = left_rows[left, k] - right_rows[right, k]
                total += difference * difference
        output[pair] = total


@compile_inline
def _drop_distant_pairs(
    pair_rows: np.ndarray, pair_columns: np.ndarray, estimates: np.ndarray, min_distances: np.ndarray, dim: int
) -> int:
    """Move the pairs that may be their row's nearest to the front, and return their number. Pairs are sorted by row."""
    rounding = 1.01 * (dim + 4) * ULP
    underflow = dim * 2.0**-124
    kept_count = 0
    start = 0
    while start < len(pair_rows):
        row = pair_rows[start]
        stop = start
        min_estimate = np.inf
        while stop < len(pair_rows) and pair_rows[stop] == row:
            min_estimate = min(min_estimate, estimates[stop])
            stop += 1
        max_distance = min(min_distances[row], (min_estimate + underflow) / (1 - rounding))
        max_estimate = max_distance * (1 + rounding) + underflow
        for pair in range(start, stop):
            pair_rows[kept_count] = row
            pair_columns[kept_count] = pair_columns[pair]
            kept_count += min(estimates[pair], _MAX_FLOAT32) <= max_estimate  # a sum that overflows is infinite
        start = stop
    return kept_count


@compile_kernel(
    (
        *BLOCK_TYPES,
        readonly_array(np.float64),  # column_excesses
        ERROR_BOUND_TYPE,  # bound
        types.float64,  # projection_error
        readonly_array(np.float64),  # projection_margins
        types.float64,  # max_candidate_count
        writable_array(np.float32, 2),  # screened
        writable_array(np.int64),  # best_columns
        writable_array(np.float64),  # min_distances
    )
)
def search_block(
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
    column_excesses: np.ndarray,
    bound: ErrorBound,
    projection_error: float,
    projection_margins: np.ndarray,
    max_candidate_count: float,
    screened: np.ndarray,
    best_columns: np.ndarray,
    min_distances: np.ndarray,
) -> int:
    """Update `best_columns` and `min_distances` from one `Block`. Return the number of second-pass candidates.

    It stops once that exceeds `max_candidate_count`. `screened` is a work buffer. `column_excesses` is read only for
    floats on a grid, and `projection_margins` only if `projection_error`, a Projection's `relative_error`, is not 0.
    """
    is_l1 = screen in (L1_FLOAT32, L1_UINT8)
    pair_rows = np.empty(STRIP_HEIGHT * SLAB_WIDTH, np.int64)
    pair_columns = np.empty(STRIP_HEIGHT * SLAB_WIDTH, np.int64)
    distances = np.empty(STRIP_HEIGHT * SLAB_WIDTH)
    candidates = np.empty(STRIP_HEIGHT, np.int64)
    candidate_count = 0
    for slab_start in range(column_start, column_stop, SLAB_WIDTH):
        width = min(SLAB_WIDTH, column_stop - slab_start)
        for strip_start in range(row_start, row_stop, STRIP_HEIGHT):
            height = min(STRIP_HEIGHT, row_stop - strip_start)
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

            # First pass: refine each row's best candidate, which gives an upper bound on its nearest distance.
            for strip_row in range(height):
                min_screened = _find_minimum(get_address(screened, strip_row), width)
                pair_rows[strip_row] = strip_start + strip_row
                distances[strip_row] = min_screened
                for mask_start in range(0, width, _MASK_WIDTH):
                    mask_address = get_address(screened, strip_row) + WORD_BYTES * mask_start
                    mask = _compare_values(mask_address, np.float32(distances[strip_row]))
                    if mask:
                        candidates[strip_row] = slab_start + mask_start + simd.find_lowest_bit(mask)
                        break
                if bound.grid_step and column_excesses[candidates[strip_row]] > bound.max_error:
                    candidates[strip_row] = slab_start + grid.find_best_candidate(
                        screened[strip_row], column_excesses[slab_start : slab_start + width]
                    )
            if bound.rounding:
                compute_float_distances(
                    left_rows, pair_rows[:height], right_rows, candidates[:height], is_l1, distances
                )
            for strip_row in range(height):
                row = strip_start + strip_row
                _update_nearest(best_columns, min_distances, row, candidates[strip_row], distances[strip_row])
            if not bound.rounding:
                continue

            # Second pass: refine every other column that the error bound cannot exclude.
            pair_count = 0
            for strip_row in range(height):
                row = strip_start + strip_row
                distance = min_distances[row]
                if projection_error:
                    distance = (np.sqrt(distance) * (1 + projection_error) + projection_margins[row]) ** 2
                limit = compute_interval(distance, row_statistics[NORM, row], row_statistics[ERROR, row], bound)[1]
                for mask_start in range(0, width, _MASK_WIDTH):
                    mask = _compare_values(get_address(screened, strip_row) + WORD_BYTES * mask_start, limit)
                    while mask:
                        column = slab_start + mask_start + simd.find_lowest_bit(mask)
                        mask &= mask - 1
                        if column >= column_stop or column == candidates[strip_row]:
                            continue
                        if bound.grid_step:
                            excess = grid.bound_excess_distance(row_statistics[EXCESS, row], column_excesses[column])
                        else:
                            excess = 0.0
                        # A branchless append: the next pair overwrites this one unless the count increases.
                        pair_rows[pair_count] = row
                        pair_columns[pair_count] = column
                        pair_count += screened[strip_row, column - slab_start] + excess <= limit
            candidate_count += pair_count
            if candidate_count > max_candidate_count:
                return candidate_count
            _estimate_distances(
                left_rows, pair_rows[:pair_count], right_rows, pair_columns[:pair_count], is_l1, distances
            )
            pair_count = _drop_distant_pairs(
                pair_rows[:pair_count], pair_columns, distances, min_distances, left_rows.shape[1]
            )
            compute_float_distances(
                left_rows, pair_rows[:pair_count], right_rows, pair_columns[:pair_count], is_l1, distances
            )
            for pair in range(pair_count):
                _update_nearest(best_columns, min_distances, pair_rows[pair], pair_columns[pair], distances[pair])
    return candidate_count
