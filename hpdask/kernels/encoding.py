"""Encodes rows for a screen, and measures each row's quantisation error."""

from dataclasses import dataclass

import numpy as np
from numba import types

from hpdask.kernels import grid, tile
from hpdask.kernels.jit import Signature, compile_kernel, readonly_array, writable_array
from hpdask.kernels.row_statistics import ERROR, EXCESS, NORM, SCALE, SQUARED_NORM, STATISTIC_COUNT
from hpdask.kernels.simd import CACHE_LINE_BYTES, WORD_BYTES
from hpdask.kernels.tile import (
    BITS,
    BLAS_FLOAT32,
    INT8,
    INT8_NARROW,
    INT16,
    L1_FLOAT32,
    L1_UINT8,
    NIBBLES,
    PANEL_WIDTH,
    TILE_HEIGHT,
)

#: The dot product of two codes with at most this norm fits in an int32.
_MAX_INT16_CODE_NORM = 46_340

#: The dot product of two codes with at most this norm fits in an int16.
_MAX_NARROW_CODE_NORM = 181

#: The type of a code's values, for each screen that takes dot products.
_CODE_DTYPES = {INT8: np.int8, INT8_NARROW: np.int8, INT16: np.int16, BLAS_FLOAT32: np.float32}

#: Covers the float64 arithmetic that measures a row's norm and error, in any order.
_MARGIN = 2.0**-30

#: Every bit of a float64 except the sign.
_MAGNITUDE_MASK = 0x7FFF_FFFF_FFFF_FFFF

_TARGET_SAMPLE_ROWS = 100


@dataclass(frozen=True)
class EncodedRows:
    """The rows or the columns of a distance matrix, encoded for one screen."""

    rows: np.ndarray  # the input, for refinement
    words: np.ndarray  # the codes, in the layout of `TileOperand.words`
    initial_sums: np.ndarray  # one for each row, including the padding
    statistics: np.ndarray  # [statistic, row]; see `row_statistics.py`
    grid_step: float  # nonzero only for floats on a grid

    @property
    def norms(self) -> np.ndarray:
        return self.statistics[NORM]

    @property
    def excesses(self) -> np.ndarray:
        return self.statistics[EXCESS]

    @property
    def errors(self) -> np.ndarray:
        return self.statistics[ERROR]

    @property
    def padded_count(self) -> int:
        return len(self.initial_sums)

    def make_tile_operand(self, unit_scale: float) -> tile.TileOperand:
        """Return the tile's operand, with every vector multiplied by `unit_scale`."""
        row_count = len(self.rows)
        scales = np.zeros(self.padded_count, np.float32)
        scales[:row_count] = self.statistics[SCALE] * unit_scale
        squared_norms = np.full(self.padded_count, np.inf, np.float32)
        squared_norms[:row_count] = self.statistics[SQUARED_NORM] * unit_scale**2
        return tile.TileOperand(self.words, self.initial_sums, scales, squared_norms)


def _make_quantize_signature(code_dtype: type) -> Signature:
    return (
        readonly_array(np.float32, 2),  # rows
        readonly_array(np.float64),  # centre
        types.float64,  # max_code
        types.float64,  # max_code_norm
        writable_array(code_dtype, 2),  # codes
        writable_array(np.int32),  # code_sums
        writable_array(np.float64, 2),  # statistics
    )


# Reordering these sums is safe: the errors are measured, and _MARGIN far exceeds the effect of the order.
@compile_kernel(
    *map(_make_quantize_signature, dict.fromkeys(_CODE_DTYPES.values())), fastmath={"reassoc", "nnan", "nsz"}
)
def _quantize_rows(
    rows: np.ndarray,
    centre: np.ndarray,
    max_code: float,
    max_code_norm: float,
    codes: np.ndarray,
    code_sums: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Scale each centred row so that no value exceeds `max_code` and its norm is within `max_code_norm`, and round it.

    A `max_code` of 0 fixes the scale at 1, for rows that are integers already. `code_sums` is 0 except for int8 codes.
    """
    dim = rows.shape[1]
    centred = np.empty(dim)
    centred_bits = centred.view(np.int64)
    for row in range(len(rows)):
        squared_norm = 0.0
        max_magnitude_bits = 0
        for k in range(dim):
            centred[k] = rows[row, k] - centre[k]
            squared_norm += centred[k] * centred[k]
        for k in range(dim):  # positive floats have the same order as their bit patterns, and this form vectorises
            max_magnitude_bits = max(max_magnitude_bits, centred_bits[k] & _MAGNITUDE_MASK)
        norm = np.sqrt(squared_norm)
        scale = 1.0 if max_code == 0 else 0.0
        if max_code and max_magnitude_bits:
            scale = max(np.int64(max_magnitude_bits).view(np.float64) / max_code, norm / max_code_norm)
        inverse_scale = 1 / scale if scale else 0.0
        squared_error = 0.0
        squared_code_norm = 0.0
        code_sum = 0.0
        for k in range(dim):
            code = np.rint(centred[k] * inverse_scale)
            codes[row, k] = code
            squared_error += (centred[k] - code * scale) ** 2
            squared_code_norm += code * code
            code_sum += code
        code_sums[row] = code_sum if codes.itemsize == 1 else 0.0
        squared_encoded_norm = squared_code_norm * scale * scale
        norm_bound = norm * (1 + _MARGIN)
        statistics[SCALE, row] = scale
        statistics[SQUARED_NORM, row] = squared_encoded_norm
        statistics[NORM, row] = norm_bound
        statistics[ERROR, row] = np.sqrt(squared_error) + norm * _MARGIN


def _sample_rows(rows: np.ndarray) -> np.ndarray:
    return rows[:: max(1, len(rows) // _TARGET_SAMPLE_ROWS)]


def choose_centre(rows: np.ndarray) -> np.ndarray:
    """Return the point to subtract from `rows`. Any is correct; a median keeps the errors small despite outliers."""
    if rows.dtype != np.float32:
        return np.full(rows.shape[1], 128.0)
    sorted_sample = np.sort(_sample_rows(rows), axis=0)
    return sorted_sample[len(sorted_sample) // 2].astype(np.float64)


def _allocate_aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return zeros that are aligned to a cache line, since a vector that spans two lines costs two loads."""
    byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[offset : offset + byte_count].view(dtype).reshape(shape)


def allocate_screen_buffer(row_count: int, column_count: int) -> np.ndarray:
    """Return a buffer for screened distances. Each row is padded, so that the rows map to different cache sets."""
    return _allocate_aligned((row_count, column_count + CACHE_LINE_BYTES // WORD_BYTES), np.float32)


def _allocate_codes(row_count: int, dim: int, dtype: type) -> np.ndarray:
    """Return zeros for `row_count` codes of `dim` values, each padded to whole words."""
    values_per_word = WORD_BYTES // np.dtype(dtype).itemsize
    return np.zeros((row_count, dim + -dim % values_per_word), dtype)


def _arrange_in_panels(words: np.ndarray) -> np.ndarray:
    """Convert `[column, word]` to `[panel, word * PANEL_WIDTH]`, so that a vector holds one word of several columns."""
    column_count, word_count = words.shape
    panels = _allocate_aligned((column_count // PANEL_WIDTH, word_count, PANEL_WIDTH), np.int32)
    panels[:] = words.reshape(-1, PANEL_WIDTH, word_count).transpose(0, 2, 1)
    return panels.reshape(len(panels), -1)


def _get_code_limits(screen: int, dim: int, *, as_columns: bool) -> tuple[float, float]:
    """Return the maximum value and the maximum norm of a code, for a screen that takes dot products."""
    max_int8_code = 127 if as_columns else tile.MAX_INT8_ROW_CODE
    if screen == INT8:
        return max_int8_code, 2.0**24
    # Rounding adds at most √dim / 2 to a code's norm.
    if screen == INT8_NARROW:
        return max_int8_code, _MAX_NARROW_CODE_NORM - dim**0.5 / 2
    if screen == INT16:
        return 32_767, _MAX_INT16_CODE_NORM - dim**0.5
    return 2**24, 2.0**24


def encode_rows(
    rows: np.ndarray, centre: np.ndarray, screen: int, *, as_columns: bool, grid_step: float = 0.0
) -> EncodedRows:
    """Encode `rows` for `screen`, as the rows or as the columns of a distance matrix.

    Both sides must have the same `centre`, and for floats under L1_UINT8 the same `grid_step`. A `grid_step` of 0 is
    replaced by one that suits `rows`.
    """
    row_count, dim = rows.shape
    padding = -row_count % PANEL_WIDTH if as_columns else TILE_HEIGHT
    padded_count = row_count + padding
    initial_sums = np.zeros(padded_count, np.int32)
    statistics = np.zeros((STATISTIC_COUNT, row_count))
    is_uint8 = rows.dtype == np.uint8
    if screen not in (BITS, NIBBLES, L1_UINT8):
        rows = rows.astype(np.float32, copy=False)

    if screen in (BITS, L1_FLOAT32):
        codes = np.zeros((padded_count, dim), rows.dtype)
        codes[:row_count] = rows
    elif screen == NIBBLES:
        row_bytes = rows.view(np.uint8)
        codes = np.zeros((padded_count, 2 * row_bytes.shape[1]), np.uint8)
        codes[:row_count] = np.hstack([row_bytes & 15, row_bytes >> 4])
    elif screen == L1_UINT8:
        codes = _allocate_codes(padded_count, dim, np.uint8)
        if is_uint8:
            codes[:row_count, :dim] = rows
        else:
            grid_step = grid_step or grid.choose_step(_sample_rows(rows), centre)
            grid.quantize_rows(rows, centre, grid_step, codes, statistics)
        statistics[SCALE] = 1
        statistics[SQUARED_NORM] = codes[:row_count].sum(axis=1, dtype=np.int32)
    else:
        codes = _allocate_codes(padded_count, dim, _CODE_DTYPES[screen])
        max_code, max_code_norm = _get_code_limits(screen, dim, as_columns=as_columns)
        _quantize_rows(rows, centre, 0 if is_uint8 else max_code, max_code_norm, codes, initial_sums, statistics)

    if screen in (INT8, INT8_NARROW):
        # Columns are shifted by 128 to be unsigned, and each row's initial sum cancels the shift.
        initial_sums *= -128
        if screen == INT8_NARROW:
            initial_sums &= 0xFFFF
        if as_columns:
            codes ^= -128
    words = codes.view(np.int32)
    if as_columns and screen != BLAS_FLOAT32:
        words = _arrange_in_panels(words)
    return EncodedRows(rows, words, initial_sums, statistics, grid_step)
