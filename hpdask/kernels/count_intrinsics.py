"""Vector loops that count one row of screened distances against a query's thresholds.

Most distractors are further than every threshold. So a first pass selects the others as *candidates*, and only those
are compared with each threshold.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hpdask.kernels import simd
from hpdask.kernels.simd import F32, F32_VECTOR, I8, I16, I32, I32_VECTOR, I64, LANES, VECTOR_BYTES, WORD_BYTES
from hpdask.protocol import IMAGES

#: A query has one threshold for each of its positives.
THRESHOLD_COUNT = len(IMAGES) - 1

#: A candidate's 32-bit tag holds its column index in this many low bits, and its weight in the high bits.
TAG_COLUMN_BITS = 16

#: Four addresses and a count.
_ROW_TUPLE_TYPE = types.UniTuple(types.int64, 5)

#: For each 8-bit mask, the indices of its set bits, followed by those of its clear bits.
_IS_BIT_CLEAR = (~np.arange(256)[:, None] >> np.arange(8)) & 1
_COMPRESS_PERMUTATIONS = np.argsort(_IS_BIT_CLEAR, axis=1, kind="stable").astype(np.uint8)


def _emit_compress_store(
    context: Any,
    builder: ir.IRBuilder,
    mask: ir.Value,
    vectors: Sequence[ir.Value],
    addresses: Sequence[ir.Value],
    offset: ir.Value,
) -> None:
    """Store the lanes in `mask` of each of `vectors` contiguously, `offset` bytes past its entry of `addresses`.

    Up to one vector is written, and the values after the selected lanes are undefined.
    """
    if simd.HAS_AVX512:
        compress = simd.format_overload("llvm.x86.avx512.mask.compress", I32_VECTOR)
        vectors = [simd.emit_call(builder, compress, I32_VECTOR, vector, vector, mask) for vector in vectors]
    elif simd.HAS_AVX2:
        table = context.insert_const_bytes(builder.module, _COMPRESS_PERMUTATIONS.tobytes())
        table_offset = builder.mul(builder.zext(builder.bitcast(mask, I8), I64), I64(LANES))
        table_row = simd.emit_load(builder, builder.ptrtoint(table, I64), ir.VectorType(I8, LANES), table_offset)
        permutation = builder.zext(table_row, I32_VECTOR)
        vectors = [
            simd.emit_call(builder, "llvm.x86.avx2.permd", I32_VECTOR, vector, permutation) for vector in vectors
        ]
    else:
        for lane in map(I32, range(LANES)):
            for vector, address in zip(vectors, addresses, strict=True):
                simd.emit_store(builder, builder.extract_element(vector, lane), address, offset)
            is_selected = builder.extract_element(mask, lane)
            offset = builder.add(offset, builder.select(is_selected, I64(WORD_BYTES), I64(0)))
        return
    for vector, address in zip(vectors, addresses, strict=True):
        simd.emit_store(builder, vector, address, offset)


@intrinsic
def select_candidates(typing_context: Any, row: types.Type, limit: types.Type) -> simd.IntrinsicDefinition:
    """Copy the values that are at most `limit` and have a nonzero weight, with their tags. Return their number.

    `row` is `(values address, weights address, value count, output values address, output tags address)`.
    """

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> ir.Value:
        row_tuple, limit_value = arguments
        values_address, weights_address, value_count, *output_addresses = cgutils.unpack_tuple(builder, row_tuple)
        output_offset = simd.emit_variable(builder, I64(0))
        column_indices = simd.emit_variable(builder, I32_VECTOR(list(range(LANES))))
        with simd.emit_loop(builder, builder.mul(value_count, I64(WORD_BYTES)), VECTOR_BYTES) as offset:
            values = simd.emit_load(builder, values_address, F32_VECTOR, offset)
            weights = simd.emit_load(builder, weights_address, I32_VECTOR, offset)
            is_within_limit = builder.fcmp_ordered("<=", values, simd.emit_broadcast(builder, limit_value))
            mask = builder.and_(is_within_limit, builder.icmp_signed("!=", weights, I32_VECTOR(None)))
            tags = builder.or_(builder.shl(weights, I32_VECTOR(TAG_COLUMN_BITS)), builder.load(column_indices))
            vectors = [builder.bitcast(values, I32_VECTOR), tags]
            _emit_compress_store(context, builder, mask, vectors, output_addresses, builder.load(output_offset))
            selected_count = builder.ctpop(builder.zext(builder.bitcast(mask, ir.IntType(LANES)), I64))
            selected_bytes = builder.mul(selected_count, I64(WORD_BYTES))
            builder.store(builder.add(builder.load(output_offset), selected_bytes), output_offset)
            builder.store(builder.add(builder.load(column_indices), I32_VECTOR(LANES)), column_indices)
        # Give the unused lanes of the last vector of tags a weight of 0.
        simd.emit_store(builder, I32_VECTOR(None), output_addresses[1], builder.load(output_offset))
        return builder.udiv(builder.load(output_offset), I64(WORD_BYTES))

    return types.int64(_ROW_TUPLE_TYPE, types.float32), emit_code


def _make_count_intrinsic(comparison: str, *, flags_undecided: bool) -> Any:
    """Return an intrinsic `(row, counts address, flags address)` that counts candidates against each threshold t.

    It adds to the int64 `counts[t]` the weights of the candidates for which `value <comparison> low[t]` holds. `row` is
    `(values address, tags address, candidate count, low address, high address)`.

    With `flags_undecided`, it also sets a flag bit for each value that is inside some interval `low[t]..high[t]`. Each
    vector of candidates has 16 flag bits, whatever LANES is.
    """

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> None:
        row_tuple, counts_address, flags_address = arguments
        values_address, tags_address, count, low_address, high_address = cgutils.unpack_tuple(builder, row_tuple)
        accumulators = [simd.emit_variable(builder, I32_VECTOR(None)) for _ in range(THRESHOLD_COUNT)]
        with simd.emit_loop(builder, count, LANES) as candidate:
            offset = builder.mul(candidate, I64(WORD_BYTES))
            values = simd.emit_load(builder, values_address, F32_VECTOR, offset)
            tags = simd.emit_load(builder, tags_address, I32_VECTOR, offset)
            weights = builder.lshr(tags, I32_VECTOR(TAG_COLUMN_BITS))
            # The maximum `high` whose `low` is at most the value. Positive floats have the order of their bit patterns.
            max_high_bits = I32_VECTOR(None)
            for threshold, accumulator in enumerate(accumulators):
                low = simd.emit_broadcast_load(builder, low_address, F32, threshold)
                is_below = builder.fcmp_ordered(comparison, values, low)
                incremented = builder.add(builder.load(accumulator), weights)
                builder.store(builder.select(is_below, incremented, builder.load(accumulator)), accumulator)
                if flags_undecided:
                    high_bits = simd.emit_broadcast_load(builder, high_address, I32, threshold)
                    signed_max = simd.format_overload("llvm.smax", I32_VECTOR)
                    maximum = simd.emit_call(builder, signed_max, I32_VECTOR, max_high_bits, high_bits)
                    max_high_bits = builder.select(is_below, max_high_bits, maximum)
            if flags_undecided:
                is_undecided = builder.fcmp_ordered("<=", values, builder.bitcast(max_high_bits, F32_VECTOR))
                flags = builder.bitcast(is_undecided, ir.IntType(LANES))
                flags_offset = builder.mul(builder.udiv(candidate, I64(LANES)), I64(2))
                if LANES < 16:
                    flags = builder.zext(flags, I16)
                simd.emit_store(builder, flags, flags_address, flags_offset)
        sum_lanes = simd.format_overload("llvm.vector.reduce.add", I32_VECTOR)
        for threshold, accumulator in enumerate(accumulators):
            weight_sum = simd.emit_call(builder, sum_lanes, I32, builder.load(accumulator))
            previous_count = simd.emit_load(builder, counts_address, I64, 8 * threshold)
            new_count = builder.add(previous_count, builder.sext(weight_sum, I64))
            simd.emit_store(builder, new_count, counts_address, 8 * threshold)

    @intrinsic
    def count_candidates(
        typing_context: Any, row: types.Type, counts: types.Type, flags: types.Type
    ) -> simd.IntrinsicDefinition:
        return types.void(_ROW_TUPLE_TYPE, types.int64, types.int64), emit_code

    return count_candidates


count_below = _make_count_intrinsic("<", flags_undecided=False)
count_at_most = _make_count_intrinsic("<=", flags_undecided=False)
count_below_and_flag = _make_count_intrinsic("<", flags_undecided=True)
