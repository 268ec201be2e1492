"""Statistics of a sequence's descriptor values, which detect packed bits and give the number of bits per value."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpdask.kernels.transforms import ValueRange

_MAX_SAMPLE_ROWS = 512

#: Scaled bytes may be this far from an integer level, which allows for float16 and for three decimals in text.
_LEVEL_TOLERANCE = 0.2

#: Coarser quantisation, such as 4 bits, also lies on the grid of 256 levels.
_MIN_SCALED_LEVELS = 33

#: More than this fraction of the values must be within _LEVEL_TOLERANCE of a level.
_MIN_ON_GRID_FRACTION = 0.9

#: Packed bits have byte levels with a greater standard deviation than this. Uniform bytes have 74.
_MIN_PACKED_DEVIATION = 60


@dataclass(frozen=True)
class ValueProfile:
    sample_row_count: int  # the distinct rows that the bit statistics cover; 0 if no column varies
    is_half_precision: bool  # float16 or bfloat16 holds every value exactly
    odd_fraction: float  # of the sampled values; words that were rounded before they were saved are even


def _sample_informative_values(rows: np.ndarray, matching_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sample both images without repeated rows, filler rows and padding, which would skew the statistics."""
    distinct_indices = {row.tobytes(): index for index, row in enumerate(rows)}.values()
    indices = np.array(list(itertools.islice(distinct_indices, _MAX_SAMPLE_ROWS)))
    if rows.shape[1] > 2:  # in narrower rows, equal values are no sign of filler
        indices = indices[(rows[indices] != rows[indices, :1]).any(axis=1)]
    sample = rows[indices]
    is_varying = (sample != sample[:1]).any(axis=0)
    return sample[:, is_varying], matching_rows[indices][:, is_varying]


def _convert_to_byte_levels(sample: np.ndarray, values: ValueRange) -> np.ndarray | None:
    """Return levels 0..255: bytes, the top byte of wider words, or scaled bytes. Return None for other values."""
    word_bits = values.word_bits
    sample = sample.astype(np.float64)
    if word_bits and values.fills_words:
        word_minimum = -(2.0 ** (word_bits - 1)) if values.low < 0 else 0
        return ((sample - word_minimum) // 2.0 ** (word_bits - 8)).clip(0, 255).astype(np.uint8)
    if values.high == values.low:  # 64-bit integers that differ only beyond float64's precision
        return None
    scaled = (sample - values.low) * (255 / (values.high - values.low))
    levels = np.rint(scaled).clip(0, 255)
    is_on_grid = np.mean(np.abs(scaled - levels) < _LEVEL_TOLERANCE) > _MIN_ON_GRID_FRACTION
    if is_on_grid and len(np.unique(levels)) >= _MIN_SCALED_LEVELS:
        return levels.astype(np.uint8)
    return None


def _is_half_precision(rows: np.ndarray) -> bool:
    """Return True if float16 or bfloat16 represents every value exactly."""
    float32_rows = rows.astype(np.float32, copy=False)
    bit_patterns = float32_rows.view(np.uint32)
    if (bit_patterns & 0x1FFF).any():  # neither format has these 13 mantissa bits
        return False
    is_bfloat16 = not (bit_patterns & 0xFFFF).any()
    with np.errstate(over="ignore"):
        return is_bfloat16 or bool((float32_rows.astype(np.float16) == float32_rows).all())


def _varies_numerically(levels: np.ndarray, matching_levels: np.ndarray) -> bool:
    """Return True if matching patches agree in the top bit of a level far more than in the lowest bit.

    Noise randomises a number's lowest bit and preserves its top bit, while it flips all packed bits equally often.
    """
    if levels.shape[1] < 4 or levels.size < 256:  # too few bits to average over
        return False
    differing_bits = levels ^ matching_levels
    lowest_correlation = 1 - 2 * np.mean(differing_bits & 1)
    top_correlation = 1 - 2 * np.mean(differing_bits >> 7 & 1)
    return bool(top_correlation - lowest_correlation > 0.2 and top_correlation > 2 * lowest_correlation)


def _find_packed_levels(sample: np.ndarray, matching_sample: np.ndarray, values: ValueRange) -> np.ndarray | None:
    """Return the byte levels of `sample` if it can hold packed bits."""
    for value_range in (ValueRange.from_array(sample), values):  # filler may lie outside the range of the data
        levels = _convert_to_byte_levels(sample, value_range)
        if levels is not None:
            matching_levels = _convert_to_byte_levels(matching_sample, value_range)
            if matching_levels is not None and _varies_numerically(levels, matching_levels):
                return None
            return levels
    return None


def profile_images(rows: np.ndarray, matching_rows: np.ndarray, values: ValueRange) -> tuple[list[float], ValueProfile]:
    """Return the bit statistics and the profile of a sequence, from its `ref` and `e1` images and its `values`.

    The statistics are the fraction of ones in each of a byte level's 8 bits, then the levels' standard deviation.
    They are zeros for values that cannot be packed bits.
    """
    sample, matching_sample = _sample_informative_values(rows, matching_rows)
    odd_fraction = 0.0
    if sample.size and values.is_integer:
        odd_fraction = round(float(np.mean(sample % 2 == 1)), 4)
    profile = ValueProfile(
        sample_row_count=len(sample) if sample.size else 0,
        is_half_precision=_is_half_precision(rows),
        odd_fraction=odd_fraction,
    )
    levels = _find_packed_levels(sample, matching_sample, values) if sample.size else None
    if levels is None:
        return [0.0] * 9, profile
    all_levels = np.arange(256)
    frequencies = np.bincount(levels.ravel(), minlength=256) / levels.size
    bit_fractions = [frequencies @ (all_levels >> bit & 1) for bit in range(8)]
    return [round(float(statistic), 4) for statistic in (*bit_fractions, levels.std())], profile


def is_packed(bit_statistics: Sequence[Sequence[float]], weights: Sequence[int]) -> bool:
    """Return True if most rows have byte levels that spread over 0..255, with each bit set about half the time."""
    candidates = [(row, weight) for row, weight in zip(bit_statistics, weights, strict=True) if any(row)]
    candidate_weights = [weight for _, weight in candidates]
    if 2 * sum(candidate_weights) <= sum(weights):
        return False
    *bit_fractions, deviation = np.average([row for row, _ in candidates], axis=0, weights=candidate_weights)
    return bool(deviation > _MIN_PACKED_DEVIATION and all(0.25 < fraction < 0.75 for fraction in bit_fractions))


def count_value_bits(values: ValueRange, distance: str, is_half_precision: bool) -> int:
    """Return the number of bits that one value needs."""
    if values.is_two_valued:
        return 1
    if distance == "hamming" and values.word_bits:
        return values.word_bits
    float_bits = 16 if is_half_precision else 32
    if values.is_integer:
        return min(math.ceil(math.log2(values.high - values.low + 1)), float_bits)
    return float_bits
