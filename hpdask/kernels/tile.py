"""The register tile that every CPU screen uses: TILE_HEIGHT rows against one panel of PANEL_WIDTH columns.

An encoded row is a sequence of 32-bit words. A screen defines what a word holds, and what two words add to the sum.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hpdask.kernels import simd
from hpdask.kernels.cache import get_cpu_features
from hpdask.kernels.jit import compile_kernel, get_address, writable_array
from hpdask.kernels.simd import F32, F32_VECTOR, I8, I16, I32, I32_VECTOR, I64, LANES, VECTOR_BYTES, WORD_BYTES

# The screens.
INT8 = 0  # four bytes per word, signed in rows and unsigned in columns; a dot product
INT16 = 1  # two int16 per word; a dot product
BLAS_FLOAT32 = 2  # dot products that BLAS has computed: the portable screen for l2
L1_FLOAT32 = 3  # one float32 per word; the sum of absolute differences
BITS = 4  # 32 bits per word; the number of differing bits
L1_UINT8 = 5  # four bytes per word; the sum of minima, since |a - b| = a + b - 2 min(a, b)
INT8_NARROW = 6  # INT8 on codes whose dot product fits in an int16, which saves an instruction without VNNI
NIBBLES = 7  # BITS with four bits per byte, counted by table lookup, since AVX2 has no population count

_COMPILED_SCREENS: tuple[int, ...] = (BLAS_FLOAT32, L1_FLOAT32, BITS)
if simd.HAS_AVX2:
    _COMPILED_SCREENS = (INT8, INT16, L1_UINT8, *_COMPILED_SCREENS)

HAS_VNNI = ("avx512vnni" if simd.HAS_AVX512 else "avxvnni") in get_cpu_features()
HAS_NARROW_SCREEN = simd.HAS_AVX2 and not HAS_VNNI
if HAS_NARROW_SCREEN:
    _COMPILED_SCREENS = (INT8_NARROW, *_COMPILED_SCREENS)
HAS_NIBBLE_SCREEN = simd.HAS_AVX2 and not simd.HAS_AVX512
if HAS_NIBBLE_SCREEN:
    _COMPILED_SCREENS = (NIBBLES, *_COMPILED_SCREENS)

#: The longest row for NIBBLES, in bytes. Each byte of a sum gains at most 4 for every two bytes of a row.
MAX_NIBBLE_ROW_BYTES = 255 // 4 * 2

#: The largest INT8 code in a row. Without VNNI, two products are summed in an int16, and 2 * 255 * 64 just fits.
MAX_INT8_ROW_CODE = 127 if HAS_VNNI else 64

TILE_HEIGHT = 6
_VECTORS_PER_PANEL = 4 if simd.HAS_AVX512 else 2
PANEL_WIDTH = _VECTORS_PER_PANEL * LANES

_I16_VECTOR = ir.VectorType(I16, 2 * LANES)
_I8_VECTOR = ir.VectorType(I8, 4 * LANES)


class TileOperand(NamedTuple):
    """Rows or columns in the layout that the tile reads, padded to whole tiles.

    For a dot product or L1_UINT8, the screened distance of row i and column j is
    `squared_norms[i] + squared_norms[j] - 2 * scales[i] * scales[j] * sum`. Otherwise it is `squared_norms[j] + sum`.
    Padding has an infinite squared norm.
    """

    words: np.ndarray  # [row, word] for rows; [panel, word * PANEL_WIDTH] for columns
    initial_sums: np.ndarray
    scales: np.ndarray
    squared_norms: np.ndarray


_TILE_OPERAND_TYPE = types.NamedTuple(
    [writable_array(np.int32, 2), writable_array(np.int32), writable_array(np.float32), writable_array(np.float32)],
    TileOperand,
)


class _TileAddresses(NamedTuple):
    """The addresses of one tile's inputs and output, and the strides between their rows in bytes."""

    rows: ir.Value  # under BLAS_FLOAT32, the dot products
    columns: ir.Value
    row_stride: ir.Value
    initial_sums: ir.Value
    row_scales: ir.Value
    row_squared_norms: ir.Value
    column_scales: ir.Value
    column_squared_norms: ir.Value
    output: ir.Value
    output_stride: ir.Value


def emit_multiply_add(
    builder: ir.IRBuilder, screen: int, total: ir.Value, row_words: ir.Value, column_words: ir.Value
) -> ir.Value:
    """Return `total` plus, in each lane, the term that `screen` defines for a row's word and a column's word."""
    if screen == BITS:
        popcount = simd.format_overload("llvm.ctpop", I32_VECTOR)
        return builder.add(total, simd.emit_call(builder, popcount, I32_VECTOR, builder.xor(row_words, column_words)))
    if screen == NIBBLES:
        bit_counts = _I8_VECTOR([I8((lane % 16).bit_count()) for lane in range(VECTOR_BYTES)])
        differing_bits = builder.bitcast(builder.xor(row_words, column_words), _I8_VECTOR)
        counts = simd.emit_call(builder, "llvm.x86.avx2.pshuf.b", _I8_VECTOR, bit_counts, differing_bits)
        return builder.add(total, builder.bitcast(counts, I32_VECTOR))
    if screen == L1_FLOAT32:
        difference = builder.fsub(builder.bitcast(row_words, F32_VECTOR), builder.bitcast(column_words, F32_VECTOR))
        return builder.fadd(total, simd.emit_absolute(builder, difference))
    if screen == L1_UINT8:
        byte_vectors = [builder.bitcast(words, _I8_VECTOR) for words in (column_words, row_words)]
        minima = simd.emit_call(builder, simd.format_overload("llvm.umin", _I8_VECTOR), _I8_VECTOR, *byte_vectors)
        # A dot product with ones sums the four bytes of each word.
        return emit_multiply_add(builder, INT8, total, I32_VECTOR(0x01010101), builder.bitcast(minima, I32_VECTOR))
    if HAS_VNNI:
        instruction = "vpdpbusd" if screen == INT8 else "vpdpwssd"
        dot_product = f"llvm.x86.avx512.{instruction}.{8 * VECTOR_BYTES}"
        return simd.emit_call(builder, dot_product, I32_VECTOR, total, column_words, row_words)
    if screen in (INT8, INT8_NARROW):
        multiply_int8 = "llvm.x86.avx512.pmaddubs.w.512" if simd.HAS_AVX512 else "llvm.x86.avx2.pmadd.ub.sw"
        byte_vectors = [builder.bitcast(words, _I8_VECTOR) for words in (column_words, row_words)]
        factors = [simd.emit_call(builder, multiply_int8, _I16_VECTOR, *byte_vectors), _I16_VECTOR(1)]
        if screen == INT8_NARROW:  # each half of a word sums separately, modulo 2**16
            return builder.bitcast(builder.add(builder.bitcast(total, _I16_VECTOR), factors[0]), I32_VECTOR)
    else:
        factors = [builder.bitcast(words, _I16_VECTOR) for words in (column_words, row_words)]
    multiply_int16 = "llvm.x86.avx512.pmaddw.d.512" if simd.HAS_AVX512 else "llvm.x86.avx2.pmadd.wd"
    return builder.add(total, simd.emit_call(builder, multiply_int16, I32_VECTOR, *factors))


def _emit_row_address(builder: ir.IRBuilder, address: ir.Value, stride: ir.Value, row: int) -> ir.Value:
    return builder.add(address, builder.mul(stride, I64(row)))


def _emit_panel_load(builder: ir.IRBuilder, address: ir.Value, vector_type: ir.VectorType) -> list[ir.Value]:
    """Load PANEL_WIDTH consecutive words as vectors."""
    return [simd.emit_load(builder, address, vector_type, VECTOR_BYTES * index) for index in range(_VECTORS_PER_PANEL)]


def _emit_sums(builder: ir.IRBuilder, screen: int, addresses: _TileAddresses) -> list[list[ir.Value]]:
    """Return the tile's sums as float32 vectors, indexed `[row][vector]`."""

    def emit_row_address(row: int) -> ir.Value:
        return _emit_row_address(builder, addresses.rows, addresses.row_stride, row)

    if screen == BLAS_FLOAT32:
        return [_emit_panel_load(builder, emit_row_address(row), F32_VECTOR) for row in range(TILE_HEIGHT)]

    sum_type = F32 if screen == L1_FLOAT32 else I32
    accumulators = []
    for row in range(TILE_HEIGHT):
        initial_sum = simd.emit_broadcast_load(builder, addresses.initial_sums, sum_type, row)
        accumulators.append([simd.emit_variable(builder, initial_sum) for _ in range(_VECTORS_PER_PANEL)])

    with simd.emit_loop(builder, addresses.row_stride, WORD_BYTES) as offset:
        panel_address = builder.add(addresses.columns, builder.mul(offset, I64(PANEL_WIDTH)))
        column_vectors = _emit_panel_load(builder, panel_address, I32_VECTOR)
        for row in range(TILE_HEIGHT):
            row_words = simd.emit_broadcast(builder, simd.emit_load(builder, emit_row_address(row), I32, offset))
            for accumulator, column_words in zip(accumulators[row], column_vectors, strict=True):
                total = emit_multiply_add(builder, screen, builder.load(accumulator), row_words, column_words)
                builder.store(total, accumulator)

    def emit_float_sum(accumulator: ir.Value) -> ir.Value:
        total = builder.load(accumulator)
        if screen == INT8_NARROW:  # add the halves modulo 2**16, and extend the sign
            total = builder.ashr(builder.add(total, builder.shl(total, I32_VECTOR(16))), I32_VECTOR(16))
        if screen == NIBBLES:
            total = emit_multiply_add(builder, INT8, I32_VECTOR(None), I32_VECTOR(0x01010101), total)
        return total if sum_type is F32 else builder.sitofp(total, F32_VECTOR)

    return [list(map(emit_float_sum, row_accumulators)) for row_accumulators in accumulators]


def _emit_tile(builder: ir.IRBuilder, screen: int, addresses: _TileAddresses) -> None:
    """Compute the tile's sums, convert them to distances as `TileOperand` describes, and store those."""
    sums = _emit_sums(builder, screen, addresses)
    fused_multiply_add = simd.format_overload("llvm.fmuladd", F32_VECTOR)
    for vector in range(_VECTORS_PER_PANEL):
        offset = VECTOR_BYTES * vector
        column_scales = simd.emit_load(builder, addresses.column_scales, F32_VECTOR, offset)
        column_factors = builder.fmul(column_scales, F32_VECTOR(-2.0))
        column_squared_norms = simd.emit_load(builder, addresses.column_squared_norms, F32_VECTOR, offset)
        for row in range(TILE_HEIGHT):
            if screen in (L1_FLOAT32, BITS, NIBBLES):
                distances = builder.fadd(sums[row][vector], column_squared_norms)
            else:
                row_scale = simd.emit_broadcast_load(builder, addresses.row_scales, F32, row)
                row_squared_norm = simd.emit_broadcast_load(builder, addresses.row_squared_norms, F32, row)
                products = builder.fmul(sums[row][vector], column_factors)
                squared_norms = builder.fadd(column_squared_norms, row_squared_norm)
                distances = simd.emit_call(builder, fused_multiply_add, F32_VECTOR, products, row_scale, squared_norms)
            output_address = _emit_row_address(builder, addresses.output, addresses.output_stride, row)
            simd.emit_store(builder, distances, output_address, offset)


@intrinsic
def _compute_tile(typing_context: Any, screen: types.Type, addresses: types.Type) -> simd.IntrinsicDefinition:
    """Screen one tile. `addresses` is a tuple with the fields of `_TileAddresses`."""
    field_count = len(_TileAddresses._fields)

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> None:
        selected_screen, address_tuple = arguments
        tile_addresses = _TileAddresses(*cgutils.unpack_tuple(builder, address_tuple))
        for compiled_screen in _COMPILED_SCREENS:
            with builder.if_then(builder.icmp_signed("==", selected_screen, I64(compiled_screen))):
                _emit_tile(builder, compiled_screen, tile_addresses)

    return types.void(types.int64, types.UniTuple(types.int64, field_count)), emit_code


#: The types of the arguments `screen`, `left`, `right` and `products`.
OPERAND_TYPES = (types.int64, _TILE_OPERAND_TYPE, _TILE_OPERAND_TYPE, writable_array(np.float32, 2))


@compile_kernel((*OPERAND_TYPES, *[types.int64] * 6, writable_array(np.float32, 2)))
def screen_block(
    screen: int,
    left: TileOperand,
    right: TileOperand,
    products: np.ndarray,
    origin_row: int,
    origin_column: int,
    row_start: int,
    row_stop: int,
    column_start: int,
    column_stop: int,
    output: np.ndarray,
) -> None:
    """Write the screened distances of a range of rows and a range of columns to `output`.

    Both ranges are rounded up to whole tiles, and `column_start` must be a multiple of PANEL_WIDTH. Only BLAS_FLOAT32
    reads `products`, in which `products[0, 0]` is the dot product of `origin_row` and `origin_column`.
    """
    for column in range(column_start, column_stop, PANEL_WIDTH):
        for row in range(row_start, row_stop, TILE_HEIGHT):
            if screen == BLAS_FLOAT32:
                row_address = get_address(products, row - origin_row) + WORD_BYTES * (column - origin_column)
                row_stride = products.strides[0]
            else:
                row_address = get_address(left.words, row)
                row_stride = left.words.strides[0]
            addresses = (
                row_address,
                get_address(right.words, column // PANEL_WIDTH),
                row_stride,
                get_address(left.initial_sums, row),
                get_address(left.scales, row),
                get_address(left.squared_norms, row),
                get_address(right.scales, column),
                get_address(right.squared_norms, column),
                get_address(output, row - row_start) + WORD_BYTES * (column - column_start),
                output.strides[0],
            )
            _compute_tile(screen, addresses)
