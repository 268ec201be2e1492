"""Bounds on the difference between a screened distance and the exact one.

Under l2, a screen approximates each centred row a by â, with a known error e(a) = |a - â|. It returns s = |â - b̂|²
with a rounding error of at most `rounding` * (|â| + |b̂|)². By the triangle inequality, |â - b̂| is within
e(a) + e(b) of the true distance r.

One huge column must not loosen the bound on e(b) for all columns. So that bound is the smaller of `max_error` and
`max_error_ratio` * |b|, where |b| ≤ |a| + r. A column whose norm exceeds |a| + r is further than r, and its minimum
possible s increases with its norm wherever that minimum is positive, provided that 1 - `max_error_ratio` exceeds
√`rounding` * (1 + `max_error_ratio`). The bounds at r therefore hold for every column.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from hpdask.kernels.jit import compile_inline

#: The maximum relative error of one float32 operation.
ULP = 2.0**-24

#: Covers the float64 arithmetic here and in the exact sum, and rounding the bounds to float32.
_MARGIN = 4 * ULP

#: A sum that overflows float32 is infinite, so bounds above this value decide nothing.
_MAX_FINITE_BOUND = 1e38


class ErrorBound(NamedTuple):
    """A screen's error on one block of columns. Norms and errors are in the data's units."""

    rounding: float  # the relative rounding error; 0 if the screen is exact
    underflow: float  # the absolute error from underflow, in the screen's units
    unit_scale: float = 0.0  # screen units per data unit; 0 if `rounding` is relative to s itself
    max_error: float = 0.0  # the maximum of e(b)
    max_error_ratio: float = 0.0  # the maximum of e(b) / |b|
    max_norm: float = 0.0  # the maximum of |b|
    grid_step: float = 0.0  # nonzero if the screen is l1 on a grid; `max_error` is then in steps


ERROR_BOUND_TYPE = types.NamedUniTuple(types.float64, len(ErrorBound._fields), ErrorBound)


@compile_inline
def compute_interval(
    distance: float, row_norm: float, row_error: float, bound: ErrorBound
) -> tuple[np.float32, np.float32]:
    """Return the interval `(low, high)` of screened values that cannot be ordered against the exact `distance`.

    A column that screens below `low` is closer than `distance`, and one that screens above `high` is further.
    `row_norm` and `row_error` are |a| and e(a).
    """
    if bound.rounding == 0:
        return np.float32(distance), np.float32(distance)
    if bound.grid_step:
        low = 0.0
        high = distance / bound.grid_step + row_error + bound.max_error
    elif bound.unit_scale == 0:
        low = distance * (1 - bound.rounding)
        high = distance * (1 + bound.rounding)
    else:
        radius = np.sqrt(distance)
        column_norm = min(bound.max_norm, row_norm + radius)
        encoding_error = (row_error + min(bound.max_error, bound.max_error_ratio * column_norm)) * (1 + _MARGIN)
        rounding_error = bound.rounding * (row_norm + column_norm + encoding_error) ** 2
        low = (max(radius * (1 - _MARGIN) - encoding_error, 0.0) ** 2 - rounding_error) * bound.unit_scale**2
        high = ((radius * (1 + _MARGIN) + encoding_error) ** 2 + rounding_error) * bound.unit_scale**2
        if 1 - bound.max_error_ratio <= np.sqrt(bound.rounding) * (1 + bound.max_error_ratio):
            low = 0.0
    low = low * (1 - _MARGIN) - bound.underflow
    high = high * (1 + _MARGIN) + bound.underflow
    return (
        np.float32(min(low, _MAX_FINITE_BOUND) if low > 0 else -np.inf),
        np.float32(high if high < _MAX_FINITE_BOUND else np.inf),
    )
