"""Finds the cells of regular delimited text, and copies them into the layout of an Arrow string array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hpdask.kernels import simd
from hpdask.kernels.jit import compile_inline, compile_kernel, get_address, readonly_array, writable_array
from hpdask.kernels.simd import I1, I8, I64

#: `cells` needs this many bytes more than the text has.
COPY_BYTES = 16

IRREGULAR = -1

_SPACE = ord(" ")
_TAB = ord("\t")
_QUOTE = ord('"')
_LF = ord("\n")
_CR = ord("\r")

#: What `_peek` returns after the last byte.
_END = 256


@intrinsic
def _copy_characters(
    typing_context: Any, source: types.Type, target: types.Type, delimiter: types.Type
) -> simd.IntrinsicDefinition:
    """Copy COPY_BYTES bytes, and return how many at their start are ASCII above `"` and not `delimiter`."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> ir.Value:
        source_address, target_address, delimiter_value = arguments
        vector_type = ir.VectorType(I8, COPY_BYTES)
        characters = simd.emit_load(builder, source_address, vector_type)
        simd.emit_store(builder, characters, target_address)
        delimiters = simd.emit_broadcast(builder, builder.trunc(delimiter_value, I8), COPY_BYTES)
        is_low = builder.icmp_signed("<=", characters, vector_type(_QUOTE))
        is_outside = builder.or_(is_low, builder.icmp_signed("==", characters, delimiters))
        return builder.zext(builder.cttz(builder.bitcast(is_outside, ir.IntType(COPY_BYTES)), I1(0)), I64)

    return types.int64(types.int64, types.int64, types.int64), emit_code


@compile_inline
def _peek(text: np.ndarray, position: int) -> int:
    return np.int64(text[np.uint64(position)]) if position < len(text) else _END  # type: ignore[return-value]


@compile_inline
def _skip_padding(text: np.ndarray, position: int, delimiter: int) -> int:
    while _peek(text, position) == _SPACE or (_peek(text, position) == _TAB and delimiter != _TAB):
        position += 1
    return position


@compile_inline
def _copy_cell(text: np.ndarray, position: int, cells: np.ndarray, offset: int, delimiter: int) -> int:
    """Copy the characters from `position` to `cells[offset:]`, and return their number."""
    length = 0
    while position + length + COPY_BYTES <= len(text):
        count = _copy_characters(get_address(text, position + length), get_address(cells, offset + length), delimiter)
        length += count
        if count < COPY_BYTES:
            return length
    for character in text[position + length :]:
        if character <= _QUOTE or character > 127 or character == delimiter:
            break
        cells[offset + length] = character
        length += 1
    return length


@compile_kernel(
    (readonly_array(np.uint8), *[types.int64] * 4, writable_array(np.uint8), writable_array(np.int32)), _nrt=False
)
def split_cells(
    text: np.ndarray,
    skipped_line_count: int,
    delimiter: int,
    dim: int,
    max_line_length: int,
    cells: np.ndarray,
    offsets: np.ndarray,
) -> int:
    """Fill `cells` and `offsets`, and return the number of cells, or IRREGULAR.

    After the skipped lines, each line must be empty or have `dim` nonempty cells. A cell may be padded and quoted, and
    a line may end in the delimiter. A space stands for any run of spaces and tabs. `offsets` needs an entry for every
    two bytes of `text`, and two more.
    """
    position = 0
    for _ in range(skipped_line_count):
        while _peek(text, position) not in (_LF, _CR, _END):
            position += 1
        position += 2 if _peek(text, position) == _CR and _peek(text, position + 1) == _LF else 1
    cell_count = 0
    offset = 0
    offsets[0] = 0
    while position < len(text):
        if _peek(text, position) in (_LF, _CR):
            position += 1
            continue
        line_start = position
        for column in range(dim):
            position = _skip_padding(text, position, delimiter)
            is_quoted = _peek(text, position) == _QUOTE
            if is_quoted:
                position += 1
            length = _copy_cell(text, position, cells, offset, delimiter)
            position += length
            if not length or (is_quoted and _peek(text, position) != _QUOTE):
                return IRREGULAR
            if is_quoted:
                position += 1
            offset += length
            cell_count += 1
            offsets[np.uint64(cell_count)] = offset
            if _peek(text, position) == delimiter:
                position += 1
                continue
            cell_end = position
            position = _skip_padding(text, position, delimiter)
            if _peek(text, position) == delimiter:
                position += 1
            elif column < dim - 1 and not (delimiter == _SPACE and position > cell_end):
                return IRREGULAR
        position = _skip_padding(text, position, delimiter)
        if _peek(text, position) not in (_LF, _CR, _END) or position - line_start >= max_line_length - 1:
            return IRREGULAR
    return cell_count
