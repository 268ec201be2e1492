"""Validate arrays of descriptor values from any source. `location` names the array in error messages."""

from collections.abc import Callable

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.protocol import MAX_DIM, MAX_PATCHES
from hpdask.readers import precision

#: The limit for one image: 32 times the largest official sequence at 1,024 dimensions.
MAX_VALUES = 2**26

NAN_ADVICE = "Flat patches often cause this: add a small constant before dividing by a norm, or write zeros"
UNDERFLOW_MESSAGE = "every value is too small for float32, and would be read as zero; scale the values up"
_OVERFLOW_MESSAGE = "is infinite or overflows float32; scale the values down"


def check_dtype(dtype: np.dtype, location: object) -> None:
    if dtype.kind not in "biuf":
        raise HpdaskError(f"{location}: holds {dtype} values; descriptors must be real numbers or booleans")


def check_two_dimensional(shape: tuple[int, ...], location: object) -> None:
    # A corrupt header can declare a negative length.
    if len(shape) != 2 or min(shape) < 0:
        raise HpdaskError(f"{location}: has shape {shape}; it must be [rows, dim]")


def check_not_empty(shape: tuple[int, ...], location: object) -> None:
    if 0 in shape:
        raise HpdaskError(f"{location}: is empty; it needs one row for each patch")


def check_shape(row_count: int, dim: int, location: object) -> None:
    """Reject the shape of one image's descriptors if it is empty or exceeds a limit."""
    check_not_empty((row_count, dim), location)
    if dim > MAX_DIM:
        raise HpdaskError(f"{location}: has {dim:,} columns, and the limit is {MAX_DIM:,}")
    if row_count > MAX_PATCHES:
        raise HpdaskError(f"{location}: has {row_count:,} rows, and the limit is {MAX_PATCHES:,} patches per sequence")
    if row_count * dim > MAX_VALUES:
        raise HpdaskError(f"{location}: has {row_count * dim:,} values, and the limit is {MAX_VALUES:,} in one image")


def validate_rows(rows: np.ndarray, locate_row: Callable[[int], str]) -> np.ndarray:
    """Return `[row_count, dim]` real values as contiguous float32, uint8 or 64-bit integers.

    Reject values that are not finite or that float32 cannot represent. `locate_row(row_index)` returns the location of
    a row for the error message.
    """
    if rows.dtype in (np.uint8, bool):
        return np.ascontiguousarray(rows, np.uint8)
    with np.errstate(all="ignore"):
        float32_rows = np.ascontiguousarray(rows, np.float32)
    minimum = float32_rows.min()
    maximum = float32_rows.max()
    if minimum == maximum == 0 and rows.any():
        raise HpdaskError(f"{locate_row(0)}: from here on, {UNDERFLOW_MESSAGE}")
    if not np.isfinite(minimum) or not np.isfinite(maximum):
        row_index, column_index = np.argwhere(~np.isfinite(float32_rows))[0]
        is_nan = np.isnan(float32_rows[row_index, column_index])
        cause = f"is NaN. {NAN_ADVICE}" if is_nan else _OVERFLOW_MESSAGE
        raise HpdaskError(f"{locate_row(int(row_index))}: column {column_index + 1} {cause}")
    if np.can_cast(rows.dtype, np.float32):
        return float32_rows
    precision.check_rounding_error(rows, lambda: locate_row(0))
    wide_integers = precision.convert_wide_integers(rows, magnitude=float(max(-minimum, maximum)))
    return float32_rows if wide_integers is None else wide_integers
