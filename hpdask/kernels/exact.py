"""The exact distance, for listed pairs of rows.

It is a float64 sum from left to right, with no fused multiply-add and no square root. Vector lanes hold different
pairs, never parts of one sum, so the result is bit-identical on every CPU.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hpdask.kernels import simd
from hpdask.kernels.jit import Signature, compile_inline, compile_kernel, get_address, readonly_array, writable_array
from hpdask.kernels.simd import CACHE_LINE_BYTES, F32, F64, I1, I8, I32, I64, WORD_BYTES

#: The number of pairs that are summed in parallel, one in each lane.
_BATCH_SIZE = 8 if simd.HAS_AVX512 else 4

#: How many pairs ahead a row is prefetched, and how much of it.
_PREFETCH_DISTANCE = 16
_MAX_PREFETCH_BYTES = 512

_F32_BATCH = ir.VectorType(F32, _BATCH_SIZE)
_F64_BATCH = ir.VectorType(F64, _BATCH_SIZE)


def _emit_transpose(builder: ir.IRBuilder, vectors: Sequence[ir.Value]) -> list[ir.Value]:
    """Transpose a square matrix of _BATCH_SIZE vectors, by swapping blocks of 1, 2, 4... lanes."""
    vectors = list(vectors)
    stride = 1
    while stride < _BATCH_SIZE:
        low_lanes = [_BATCH_SIZE + lane - stride if lane & stride else lane for lane in range(_BATCH_SIZE)]
        high_lanes = [lane + stride for lane in low_lanes]
        for index in range(_BATCH_SIZE):
            if index & stride:
                continue
            first = vectors[index]
            second = vectors[index + stride]
            vectors[index] = simd.emit_shuffle(builder, first, second, low_lanes)
            vectors[index + stride] = simd.emit_shuffle(builder, first, second, high_lanes)
        stride *= 2
    return vectors


def _emit_batch_step(
    builder: ir.IRBuilder,
    row_addresses: Sequence[ir.Value],
    position: ir.Value,
    accumulator: ir.Value,
    *,
    is_l1: bool,
    mask: ir.Value | None = None,
) -> None:
    """Add the terms of the _BATCH_SIZE values from `position` on to each pair's lane of `accumulator`, in order.

    Values outside `mask` are read as zeros, which change no sum.
    """
    offset = builder.mul(position, I64(WORD_BYTES))
    pointers = [simd.emit_pointer(builder, address, _F32_BATCH, offset) for address in row_addresses]
    if mask is None:
        vectors = [builder.load(pointer, align=1) for pointer in pointers]
    else:
        masked_load = simd.format_overload("llvm.masked.load", _F32_BATCH) + ".p0"
        vectors = [
            simd.emit_call(builder, masked_load, _F32_BATCH, pointer, I32(1), mask, _F32_BATCH(None))
            for pointer in pointers
        ]
    vectors = [builder.fpext(vector, _F64_BATCH) for vector in vectors]
    differences = [builder.fsub(left, right) for left, right in zip(vectors[::2], vectors[1::2], strict=True)]
    if is_l1:
        terms = [simd.emit_absolute(builder, difference) for difference in differences]
    else:
        terms = [builder.fmul(difference, difference) for difference in differences]
    for term in _emit_transpose(builder, terms):
        builder.store(builder.fadd(builder.load(accumulator), term), accumulator)


@intrinsic
def _sum_batch(
    typing_context: Any, is_l1: types.Type, address_table: types.Type, dim: types.Type, output: types.Type
) -> simd.IntrinsicDefinition:
    """Write the distances of _BATCH_SIZE pairs of float32 rows to the address `output`.

    `address_table` points to the addresses of the rows: the left and right row of the first pair, then of the next.
    """

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> None:
        l1_flag, table_address, value_count, output_address = arguments
        row_addresses = [simd.emit_load(builder, table_address, I64, 8 * index) for index in range(2 * _BATCH_SIZE)]
        accumulator = simd.emit_variable(builder, _F64_BATCH(None))
        tail_start = builder.and_(value_count, I64(-_BATCH_SIZE))
        lane_indices = ir.VectorType(I64, _BATCH_SIZE)([I64(lane) for lane in range(_BATCH_SIZE)])
        tail_length = simd.emit_broadcast(builder, builder.sub(value_count, tail_start), _BATCH_SIZE)
        tail_mask = builder.icmp_signed("<", lane_indices, tail_length)
        if l1_flag.type != I1:
            l1_flag = builder.trunc(l1_flag, I1)
        with builder.if_else(l1_flag) as branches:
            for branch, is_l1_branch in zip(branches, (True, False), strict=True):
                with branch:
                    with simd.emit_loop(builder, tail_start, _BATCH_SIZE) as position:
                        _emit_batch_step(builder, row_addresses, position, accumulator, is_l1=is_l1_branch)
                    with builder.if_then(builder.icmp_signed("<", tail_start, value_count)):
                        _emit_batch_step(
                            builder, row_addresses, tail_start, accumulator, is_l1=is_l1_branch, mask=tail_mask
                        )
        simd.emit_store(builder, builder.load(accumulator), output_address)

    return types.void(types.boolean, types.int64, types.int64, types.int64), emit_code


@intrinsic
def _prefetch_line(typing_context: Any, address: types.Type) -> simd.IntrinsicDefinition:
    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> None:
        pointer = simd.emit_pointer(builder, arguments[0], I8)
        # The constants select a read, the highest locality, and the data cache.
        simd.emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void(types.int64), emit_code


@intrinsic
def _count_set_bits(typing_context: Any, word: types.Type) -> simd.IntrinsicDefinition:
    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> ir.Value:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), emit_code


@compile_inline
def _prefetch_row(rows: np.ndarray, indices: np.ndarray, pair: int) -> None:
    """Prefetch the row that is needed _PREFETCH_DISTANCE pairs after `pair`."""
    address = get_address(rows, indices[min(pair + _PREFETCH_DISTANCE, len(indices) - 1)])
    for offset in range(0, min(rows.strides[0], _MAX_PREFETCH_BYTES) + (CACHE_LINE_BYTES - 1), CACHE_LINE_BYTES):
        _prefetch_line(address + offset)


def make_pair_signature(dtype: type) -> Signature:
    rows_and_indices = (readonly_array(dtype, 2), readonly_array(np.int64))
    return (*rows_and_indices, *rows_and_indices, types.boolean, writable_array(np.float64))


@compile_kernel(make_pair_signature(np.float32))
def compute_float_distances(
    left_rows: np.ndarray,
    left_indices: np.ndarray,
    right_rows: np.ndarray,
    right_indices: np.ndarray,
    is_l1: bool,
    output: np.ndarray,
) -> None:
    """Write each pair's l1 or squared l2 distance to `output`. The indices are not checked."""
    addresses = np.empty(2 * _BATCH_SIZE, np.int64)
    sums = np.empty(_BATCH_SIZE)
    for batch_start in range(0, len(left_indices), _BATCH_SIZE):
        for lane in range(_BATCH_SIZE):
            pair = min(batch_start + lane, len(left_indices) - 1)
            left_address = get_address(left_rows, left_indices[pair])
            right_address = get_address(right_rows, right_indices[pair])
            addresses[2 * lane] = left_address
            addresses[2 * lane + 1] = right_address
            _prefetch_row(right_rows, right_indices, pair)
        _sum_batch(is_l1, get_address(addresses, 0), left_rows.shape[1], get_address(sums, 0))
        for lane in range(min(_BATCH_SIZE, len(left_indices) - batch_start)):
            output[batch_start + lane] = sums[lane]


@compile_kernel(make_pair_signature(np.uint8))
def _compute_byte_distances(
    left_rows: np.ndarray,
    left_indices: np.ndarray,
    right_rows: np.ndarray,
    right_indices: np.ndarray,
    is_l1: bool,
    output: np.ndarray,
) -> None:
    for pair in range(len(left_indices)):
        _prefetch_row(right_rows, right_indices, pair)
        left = left_rows[left_indices[pair]]
        right = right_rows[right_indices[pair]]
        total = np.int32(0)  # MAX_DIM * 255**2 fits
        if is_l1:
            for k in range(len(left)):
                total = np.int32(total + abs(np.int32(np.int32(left[k]) - np.int32(right[k]))))
        else:
            for k in range(len(left)):
                difference = np.int32(left[k]) - np.int32(right[k])
                total = np.int32(total + difference * difference)
        output[pair] = total


@compile_kernel(make_pair_signature(np.uint64))
def _compute_bit_distances(
    left_rows: np.ndarray,
    left_indices: np.ndarray,
    right_rows: np.ndarray,
    right_indices: np.ndarray,
    is_l1: bool,
    output: np.ndarray,
) -> None:
    for pair in range(len(left_indices)):
        total = 0
        for k in range(left_rows.shape[1]):
            total += _count_set_bits(left_rows[left_indices[pair], k] ^ right_rows[right_indices[pair], k])
        output[pair] = total


def _is_in_bounds(indices: np.ndarray, rows: np.ndarray) -> bool:
    # A negative index is huge as an unsigned integer, so one pass checks both limits.
    return not len(indices) or bool(indices.view(np.uint64).max() < len(rows))


def compute_pair_distances(
    left_rows: np.ndarray, left_indices: np.ndarray, right_rows: np.ndarray, right_indices: np.ndarray, metric: str
) -> np.ndarray:
    """Return the float64 distance from `left_rows[left_indices[p]]` to `right_rows[right_indices[p]]` for each p.

    The rows come from `DistanceTransform.transform_rows`. The `l2` distance is squared.
    """
    # The kernels check no bounds, and an out-of-bounds read would give a wrong score, not a crash.
    if not (_is_in_bounds(left_indices, left_rows) and _is_in_bounds(right_indices, right_rows)):
        raise IndexError("a pair's row index is out of bounds")
    if len(left_indices) != len(right_indices) or left_rows.shape[1] != right_rows.shape[1]:
        raise IndexError("the left and right sides differ in their number of indices or in their dimension")
    if left_rows.dtype == np.float32:
        compute_distances = compute_float_distances
    elif left_rows.dtype == np.uint8:
        compute_distances = _compute_byte_distances
    else:
        compute_distances = _compute_bit_distances
    distances = np.empty(len(left_indices))
    compute_distances(left_rows, left_indices, right_rows, right_indices, metric == "l1", distances)
    return distances


@compile_kernel((readonly_array(np.float32, 2),))
def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Return `rows` scaled to unit norm in float64 and rounded to float32. A zero row stays zero."""
    row_count, dim = rows.shape
    squared_norms = np.empty(row_count)
    normalized = np.empty((row_count, dim), np.float32)
    row_indices = np.arange(row_count)
    origin = np.zeros((1, dim), np.float32)
    compute_float_distances(rows, row_indices, origin, np.zeros(row_count, np.int64), False, squared_norms)
    for row in range(row_count):
        norm = np.sqrt(squared_norms[row]) if squared_norms[row] else 1.0
        for k in range(dim):
            normalized[row, k] = rows[row, k] / norm
    return normalized
