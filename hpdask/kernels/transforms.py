"""The reduction of a distance on a descriptor's values to a row transform and one of the kernels' metrics."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from hpdask.errors import HpdaskError

#: float32 holds every integer up to this magnitude.
MAX_FLOAT32_INTEGER = 2**24

#: A wide word that was rounded can exceed its type's range. It must still count as a word, so that it is rejected.
_WORD_CAPACITIES = {8: 2.0**8, 16: 2.0**16, 32: 1.001 * 2.0**32, 64: 1.001 * 2.0**64}

ROUNDED_WORDS_MESSAGE = (
    "hamming needs every bit of each word, but these words were rounded to floating point or to a few digits; "
    "save them as integers (in text, with the format %d), and pass that source again"
)


@dataclass(frozen=True)
class ValueRange:
    """The range of the values in an array, and the properties that all of them have."""

    low: float
    high: float
    is_integer: bool
    is_two_valued: bool  # every value is `low` or `high`

    @classmethod
    def from_array(cls, rows: np.ndarray) -> "ValueRange":
        low = rows.min()
        high = rows.max()
        # Most data fails both tests in its first row, which saves two passes.
        samples = (rows[0], rows)
        is_integer = rows.dtype.kind != "f" or all((np.rint(sample) == sample).all() for sample in samples)
        is_two_valued = all(((sample == low) | (sample == high)).all() for sample in samples)
        # Adding 0.0 converts -0.0 to 0.0.
        return cls(float(low) + 0.0, float(high) + 0.0, is_integer, is_two_valued)

    @classmethod
    def union(cls, ranges: Iterable["ValueRange"]) -> "ValueRange":
        ranges = list(ranges)
        endpoints = {endpoint for values in ranges for endpoint in (values.low, values.high)}
        return cls(
            low=min(endpoints),
            high=max(endpoints),
            is_integer=all(values.is_integer for values in ranges),
            is_two_valued=len(endpoints) <= 2 and all(values.is_two_valued for values in ranges),
        )

    @property
    def is_uint8(self) -> bool:
        return self.is_integer and self.low >= 0 and self.high <= 255

    @property
    def word_bits(self) -> int | None:
        """The width of the narrowest signed or unsigned integer type that holds the values, if there is one."""
        if not self.is_integer:
            return None
        required_capacity = max(-2 * self.low, 2 * self.high + 2) if self.low < 0 else self.high + 1
        for bits, capacity in _WORD_CAPACITIES.items():
            if required_capacity <= capacity:
                return bits
        return None

    @property
    def fills_words(self) -> bool:
        """True if the values are bytes, or wider words that use over half their range, as packed bits do."""
        bits = self.word_bits
        return bits is not None and (bits == 8 or self.high - self.low > 2 ** (bits - 1))

    @property
    def fits_byte_range(self) -> bool:
        """True if subtracting `low` converts the values to uint8 exactly."""
        return self.is_integer and self.high - self.low <= 255 and abs(self.low) < MAX_FLOAT32_INTEGER


@dataclass(frozen=True)
class DistanceTransform:
    """A transform of the rows, and the metric (`l2`, `l1` or `bits`) to apply after it.

    `transform_rows` returns float32 rows; or uint8 rows, whose distances are exact in integers; or, for `bits`,
    uint64 words.
    """

    metric: str
    steps: tuple[str, ...] = ()
    low: float = 0.0  # the value that the steps `bytes` and `bits` map to 0

    @classmethod
    def from_distance(cls, distance: str, values: ValueRange, dim: int) -> "DistanceTransform":
        """Return the cheapest transform that preserves the order of `distance` on rows of `dim` `values`."""
        low = values.low
        if distance == "masked_l1":
            if dim % 2:
                raise HpdaskError(
                    f"masked_l1 needs rows of values followed by a mask of equal length, but these have {dim} columns"
                )
            if values.is_integer and low >= 0 and values.high <= 1:
                return cls("bits", ("mask", "bits"))
            return cls("l1", ("mask",))
        # Scaling to unit norm keeps rows two-valued only if they all have the same norm.
        if values.is_two_valued and (distance != "cosine" or low == -values.high):
            return cls("bits", ("bits",), low)
        if distance == "cosine":
            return cls("l2", ("unit",))
        if distance == "hamming":
            if not values.fills_words:
                message = (
                    "hamming needs bits, or bytes or words that hold packed bits, "
                    f"but these values range from {low:g} to {values.high:g}"
                )
                if not values.is_integer:
                    message += " and are not integers"
                raise HpdaskError(message)
            return cls("bits", (f"uint{values.word_bits}",))
        if values.fits_byte_range:
            return cls(distance, ("bytes",), 0.0 if values.is_uint8 else low)
        return cls(distance, ("floats",))

    def transform_rows(self, rows: np.ndarray) -> np.ndarray:
        """Convert `[row, dim]` float32, uint8 or 64-bit integer `rows` to the kernels' input format."""
        for step in self.steps:
            if step == "bytes":
                if self.low:
                    rows = rows - np.float32(self.low)
                rows = rows.astype(np.uint8, copy=False)
            elif step == "bits":
                is_low_uint8 = 0 <= self.low <= 255 and self.low % 1 == 0
                low = rows.dtype.type(self.low) if is_low_uint8 else self.low
                rows = _pad_to_words(np.packbits(rows != low, axis=1))
            elif step.startswith("uint"):
                rows = _pad_to_words(_convert_to_unsigned(rows, step).view(np.uint8))
            else:
                rows = _FLOAT_STEPS[step](rows.astype(np.float32, copy=False))
        return np.ascontiguousarray(rows)

    def get_row_bytes(self, dim: int) -> int:
        """Return the size of one transformed row of `dim` values."""
        if self.steps == ("unit",):  # running this step would load the compiled kernels
            return 4 * dim
        return self.transform_rows(np.full((1, dim), self.low, np.float32)).nbytes


def _convert_to_unsigned(rows: np.ndarray, dtype: str) -> np.ndarray:
    """Return integer-valued rows as unsigned words, with negative values in two's complement."""
    if rows.dtype.kind == "f":
        if np.abs(rows).max(initial=0) > MAX_FLOAT32_INTEGER:
            raise HpdaskError(ROUNDED_WORDS_MESSAGE)
        rows = rows.astype(np.int32)
    return np.ascontiguousarray(rows, dtype)


def _pad_to_words(packed_rows: np.ndarray) -> np.ndarray:
    """Return uint8 rows as uint64 words, padded with zeros."""
    row_count, byte_count = packed_rows.shape
    padded = np.zeros((row_count, byte_count + -byte_count % 8), np.uint8)
    padded[:, :byte_count] = packed_rows
    return padded.view(np.uint64)


def _apply_mask(rows: np.ndarray) -> np.ndarray:
    values, mask = np.hsplit(rows, 2)
    with np.errstate(over="ignore"):
        products = values * mask
    if not np.isfinite(products).all():
        raise HpdaskError("under masked_l1, a value times its mask overflows float32; scale the values down")
    return products


def scale_to_unit_norm(rows: np.ndarray) -> np.ndarray:
    from hpdask.kernels.exact import normalize_rows

    return normalize_rows(np.ascontiguousarray(rows))


_FLOAT_STEPS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floats": np.asarray,
    "mask": _apply_mask,
    "unit": scale_to_unit_norm,
}
