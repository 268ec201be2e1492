"""Quantises floats to bytes on a shared grid. That gives a lower bound on l1, which suffices for nearest neighbours.

In grid steps, a centred row a is the sum of a code â, a rounding error of l1 norm e(a), and the *excess* that is
clipped at the grid's limits, of l1 norm x(a). In each dimension, the excess can only increase the difference between
the clipped values. So

    |a - b| ≥ |â - b̂| - e(a) - e(b) + |x(a) - x(b)|

and an outlier loosens the bound for no other row.
"""

import numpy as np
from numba import types

from hpdask.kernels.jit import compile_inline, compile_kernel, readonly_array, writable_array
from hpdask.kernels.row_statistics import ERROR, EXCESS

#: The number of steps on each side of the centre.
_MAX_LEVEL = 127

#: The grid's half-width, relative to the 80th percentile of the rows' maximum magnitudes.
_HEADROOM = 1.3

#: Covers the float64 arithmetic here, in any order, for rows of up to MAX_DIM values.
_MARGIN = 2.0**-30


def choose_step(sample: np.ndarray, centre: np.ndarray) -> float:
    """Return a step at which few typical rows are clipped. Any step is correct, but a poor one adds refinements."""
    magnitudes = np.sort(np.abs(sample - centre).max(axis=1))
    typical_magnitude = magnitudes[len(magnitudes) * 8 // 10]
    return float(_HEADROOM * typical_magnitude / _MAX_LEVEL) or 1.0


@compile_kernel(
    (
        readonly_array(np.float32, 2),  # rows
        readonly_array(np.float64),  # centre
        types.float64,  # step
        writable_array(np.uint8, 2),  # codes
        writable_array(np.float64, 2),  # statistics
    ),
    fastmath={"reassoc", "nnan", "nsz"},
)
def quantize_rows(rows: np.ndarray, centre: np.ndarray, step: float, codes: np.ndarray, statistics: np.ndarray) -> None:
    """Write each row's code to `codes`, and its EXCESS and ERROR to `statistics`."""
    inverse_step = 1 / step
    for row in range(len(rows)):
        excess = 0.0
        error = 0.0
        for k in range(rows.shape[1]):
            value = (rows[row, k] - centre[k]) * inverse_step
            clipped = min(max(value, -_MAX_LEVEL), _MAX_LEVEL)
            code = np.rint(clipped)
            codes[row, k] = np.int32(code) + _MAX_LEVEL
            excess += abs(value - clipped)
            error += abs(clipped - code)
        error_bound = error + rows.shape[1] * _MARGIN
        statistics[EXCESS, row] = excess
        statistics[ERROR, row] = error_bound


@compile_inline
def bound_excess_distance(row_excess: float, column_excess: float) -> float:
    """Return a lower bound on the distance that clipping removed from a pair's screened distance."""
    return max(abs(row_excess - column_excess) - (row_excess + column_excess) * _MARGIN, 0.0)


@compile_inline
def find_best_candidate(screened: np.ndarray, column_excesses: np.ndarray) -> int:
    """Return the column to refine first, when the minimum of `screened` belongs to a clipped outlier."""
    best_column = 0
    min_distance = np.inf
    for column in range(len(column_excesses)):
        if screened[column] + column_excesses[column] < min_distance:
            best_column = column
            min_distance = screened[column] + column_excesses[column]
    return best_column
