"""Selects a screen, and combines encoded rows and columns with their error bound."""

import functools
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import types

from hpdask.kernels import simd, tile
from hpdask.kernels.bounds import ULP, ErrorBound
from hpdask.kernels.encoding import EncodedRows, allocate_screen_buffer, choose_centre, encode_rows
from hpdask.kernels.jit import readonly_array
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

#: A kernel screens one strip of rows against one slab of columns at a time, which fits in the L2 cache.
STRIP_HEIGHT = 4 * TILE_HEIGHT
SLAB_WIDTH = 2048

#: The shape of one BLAS call's result.
_BLAS_BLOCK_HEIGHT = 20 * STRIP_HEIGHT
_BLAS_BLOCK_WIDTH = 2048

#: Passed for an argument that a kernel does not read.
_UNUSED_ARRAY = np.empty((0, 0), np.float32)

#: Odd, so that the self-test's rows have padding.
_SELF_TEST_DIM = 37


class Block(NamedTuple):
    """The leading arguments of a kernel that screens a block of the distance matrix."""

    screen: int
    left: tile.TileOperand
    right: tile.TileOperand
    products: np.ndarray  # under BLAS_FLOAT32, the block's dot products
    row_start: int
    row_stop: int
    column_start: int  # a multiple of PANEL_WIDTH
    column_stop: int
    left_rows: np.ndarray  # the float32 rows for refinement; empty if the screen reads integers directly
    right_rows: np.ndarray
    row_statistics: np.ndarray


#: The Numba types of the fields of `Block`.
BLOCK_TYPES = (
    *tile.OPERAND_TYPES,
    *[types.int64] * 4,
    readonly_array(np.float32, 2),
    readonly_array(np.float32, 2),
    readonly_array(np.float64, 2),
)


@functools.cache
def passes_self_test(screen: int) -> bool:
    """Return True if this CPU has the integer `screen`, and it is exact on a small block with extreme values."""
    if not (tile.HAS_NARROW_SCREEN if screen == INT8_NARROW else simd.HAS_AVX2):
        return False
    max_row_code = tile.MAX_INT8_ROW_CODE if screen in (INT8, INT8_NARROW) and not tile.HAS_VNNI else 128
    min_value = 128 - max_row_code
    max_value = min(128 + max_row_code, 255)
    random = np.random.default_rng(0)
    rows = random.integers(min_value, max_value + 1, (2 * TILE_HEIGHT, _SELF_TEST_DIM), np.uint8)
    columns = random.integers(0, 256, (2 * PANEL_WIDTH, _SELF_TEST_DIM), np.uint8)
    rows[:2] = [[min_value], [max_value]]
    columns[:2] = [[0], [255]]
    if screen == INT8_NARROW:  # only two values may be extreme, and the others are small
        for values in (rows, columns):
            values[:, 2:] = 124 + values[:, 2:] // 32

    centre = choose_centre(rows)
    left = encode_rows(rows, centre, screen, as_columns=False).make_tile_operand(1.0)
    right = encode_rows(columns, centre, screen, as_columns=True).make_tile_operand(1.0)
    screened = allocate_screen_buffer(len(rows), len(columns))
    tile.screen_block(screen, left, right, _UNUSED_ARRAY, 0, 0, 0, len(rows), 0, len(columns), screened)

    differences = np.abs(rows[:, None].astype(int) - columns)
    terms = differences if screen == L1_UINT8 else differences**2
    is_correct = np.array_equal(screened[:, : len(columns)], terms.sum(axis=2))
    if not is_correct:
        warnings.warn("an integer kernel failed its self-test; using the slower portable one", stacklevel=1)
    return is_correct


def choose_screen(rows: np.ndarray, metric: str, *, allow_coarse: bool) -> int:
    """Return the fastest screen for `rows`. `allow_coarse` permits one that quantises a float to eight bits."""
    if metric == "bits":
        return NIBBLES if tile.HAS_NIBBLE_SCREEN and rows[0].nbytes <= tile.MAX_NIBBLE_ROW_BYTES else BITS
    is_uint8 = rows.dtype == np.uint8
    if metric == "l1":
        if (allow_coarse or is_uint8) and passes_self_test(L1_UINT8):
            return L1_UINT8
        return L1_FLOAT32
    allow_int8 = tile.HAS_VNNI if is_uint8 else allow_coarse
    if allow_int8 and passes_self_test(INT8):
        return INT8
    if passes_self_test(INT16):
        return INT16
    return BLAS_FLOAT32


def compute_l2_error_bound(left: EncodedRows, right: EncodedRows, dot_product_error: float) -> ErrorBound:
    """Return the bound for l2 from dot products whose error is at most `dot_product_error` * |â| * |b̂|."""
    max_norm = max(left.norms.max(), right.norms.max())
    # With norms scaled to about 2**40, nothing overflows float32, and the error from underflow is below 2**-50.
    unit_scale = 2.0 ** (40 - math.frexp(max_norm)[1])
    error_ratios = right.errors / np.maximum(right.norms, np.finfo(float).tiny)
    return ErrorBound(
        # The tile rounds each term at most six times, and 2 |â| |b̂| ≤ (|â| + |b̂|)² / 2.
        rounding=8 * ULP + dot_product_error / 2,
        underflow=2.0**-50,
        unit_scale=unit_scale,
        max_error=right.errors.max(),
        max_error_ratio=error_ratios.max(),
        max_norm=right.norms.max(),
    )


@dataclass(frozen=True)
class ScreenInputs:
    """The encoded rows (`left`) and columns (`right`) of one distance matrix."""

    screen: int
    left: EncodedRows
    right: EncodedRows
    is_integer: bool  # the rows had an integer type before they were encoded

    @functools.cached_property
    def error_bound(self) -> ErrorBound:
        dim = self.left.rows.shape[1]
        summation_error = 1.01 * (dim + 1) * ULP
        no_error = ErrorBound(rounding=0.0, underflow=0.0)
        if self.left.grid_step:
            return ErrorBound(
                rounding=ULP, underflow=0.0, max_error=self.right.errors.max(), grid_step=self.left.grid_step
            )
        if self.screen in (BITS, NIBBLES, L1_FLOAT32, L1_UINT8):
            if self.is_integer:
                return no_error
            return ErrorBound(rounding=summation_error + ULP, underflow=dim * 2.0**-124)
        # Integers up to 2**24 are exact in float32, and no term exceeds (|a| + |b|)².
        if self.is_integer and self.left.norms.max() + self.right.norms.max() <= 2**12:
            return no_error
        return compute_l2_error_bound(self.left, self.right, summation_error if self.screen == BLAS_FLOAT32 else 0.0)

    @functools.cached_property
    def _tile_operands(self) -> tuple[tile.TileOperand, tile.TileOperand]:
        unit_scale = self.error_bound.unit_scale or 1.0
        return self.left.make_tile_operand(unit_scale), self.right.make_tile_operand(unit_scale)

    def iter_blocks(self, rows: range, columns: range) -> Iterator[Block]:
        """Yield blocks that cover `rows` and `columns`, the latter extended back to the start of a panel."""
        columns = range(columns.start - columns.start % PANEL_WIDTH, columns.stop)
        if self.screen != BLAS_FLOAT32:
            yield self._make_block(rows, columns, _UNUSED_ARRAY)
            return
        row_codes = self.left.words.view(np.float32)
        column_codes = self.right.words.view(np.float32)
        for column_start in columns[::_BLAS_BLOCK_WIDTH]:
            column_stop = min(column_start + _BLAS_BLOCK_WIDTH, columns.stop)
            padded_column_stop = column_stop + -column_stop % PANEL_WIDTH
            for row_start in rows[::_BLAS_BLOCK_HEIGHT]:
                row_stop = min(row_start + _BLAS_BLOCK_HEIGHT, rows.stop)
                padded_row_stop = row_stop + TILE_HEIGHT
                products = row_codes[row_start:padded_row_stop] @ column_codes[column_start:padded_column_stop].T
                yield self._make_block(range(row_start, row_stop), range(column_start, column_stop), products)

    def _make_block(self, rows: range, columns: range, products: np.ndarray) -> Block:
        left_operand, right_operand = self._tile_operands
        has_float_rows = self.left.rows.dtype == np.float32
        return Block(
            screen=self.screen,
            left=left_operand,
            right=right_operand,
            products=products,
            row_start=rows.start,
            row_stop=rows.stop,
            column_start=columns.start,
            column_stop=columns.stop,
            left_rows=self.left.rows if has_float_rows else _UNUSED_ARRAY,
            right_rows=self.right.rows if has_float_rows else _UNUSED_ARRAY,
            row_statistics=self.left.statistics,
        )
