"""Handle values that float32 cannot represent: keep wide integers exact, and reject rounding that changes distances."""

from collections.abc import Callable, Sequence

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.kernels.transforms import MAX_FLOAT32_INTEGER

#: The maximum relative rounding error of the median difference between two rows. Typical data has 1e-7.
_MAX_RELATIVE_ERROR = 1e-3

_SAMPLE_ROW_COUNT = 32
_CANDIDATE_ROW_COUNT = 8 * _SAMPLE_ROW_COUNT

_FLOAT32_EPSILON = 2.0**-23
_MAX_FLOAT64_INTEGER = 2**53


def _sample_rows(rows: np.ndarray) -> np.ndarray:
    """Return evenly spaced rows as float64. Zero rows are excluded: as padding, they would inflate the differences."""
    candidates = rows[:: max(len(rows) // _CANDIDATE_ROW_COUNT, 1)]
    candidates = candidates[candidates.any(axis=1)]
    return candidates[:: max(len(candidates) // _SAMPLE_ROW_COUNT, 1)].astype(np.float64)


def may_have_lost_precision(float32_rows: np.ndarray) -> bool:
    """Return True if text that parsed to `float32_rows` must be parsed again at full precision."""
    sample = _sample_rows(float32_rows)
    if len(sample) and np.abs(sample).max() > MAX_FLOAT32_INTEGER:
        return True
    error_bounds = np.linalg.norm(sample[1:], axis=1) * _FLOAT32_EPSILON
    differences = np.linalg.norm(np.diff(sample, axis=0), axis=1)
    may_exceed_limit = error_bounds > _MAX_RELATIVE_ERROR * differences
    return bool(np.count_nonzero(may_exceed_limit) > len(may_exceed_limit) / 3)


def check_rounding_error(rows: np.ndarray, get_location: Callable[[], str]) -> None:
    """Reject finite rows whose differences change when they are rounded to float32."""
    sample = _sample_rows(rows)
    differences = np.linalg.norm(np.diff(sample, axis=0), axis=1)
    errors = np.linalg.norm(np.diff(sample.astype(np.float32) - sample, axis=0), axis=1)
    is_distinct = differences > 0
    if is_distinct.any() and np.median(errors[is_distinct] / differences[is_distinct]) > _MAX_RELATIVE_ERROR:
        raise HpdaskError(
            f"{get_location()}: float32 cannot tell these rows apart, since values reach {np.abs(sample).max():.3g} "
            f"while rows differ by only {np.median(differences[is_distinct]):.3g}; subtract the common offset from "
            f"every image, which changes no l2 or l1 distance"
        )


def convert_wide_integers(rows: np.ndarray, magnitude: float) -> np.ndarray | None:
    """Return integers beyond float32's exact range as 64-bit ones, since they may be words of packed bits.

    `magnitude` is the maximum absolute value. Return None for any other values.
    """
    if magnitude < MAX_FLOAT32_INTEGER:
        return None
    if rows.dtype.kind == "f" and (rows.itemsize < 8 or magnitude > _MAX_FLOAT64_INTEGER or (rows % 1).any()):
        return None
    return np.ascontiguousarray(rows, np.uint64 if rows.max() >= 2**63 else np.int64)


def is_wide(rows: np.ndarray) -> bool:
    """Return True if validated `rows` hold 64-bit integers."""
    return rows.dtype in (np.int64, np.uint64)


def stack_images(images: Sequence[np.ndarray]) -> np.ndarray:
    """Stack validated images. Wide integers stay exact if every value fits their type."""
    wide_images = [image for image in images if is_wide(image)]
    if not wide_images:
        return np.stack(images)
    dtype: type = np.uint64 if any(image.dtype == np.uint64 for image in wide_images) else np.int64
    for image in images:
        is_inexact = image.dtype.kind == "f" and ((image % 1).any() or np.abs(image).max() > MAX_FLOAT32_INTEGER)
        if is_inexact or (dtype is np.uint64 and image.min() < 0):
            dtype = np.float32
    return np.stack(images, dtype=dtype, casting="unsafe")
