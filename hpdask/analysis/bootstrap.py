"""Confidence intervals and tests of differences, from the resamples of `protocol.resampling`."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpdask.analysis.schema import Score
from hpdask.protocol import TIES
from hpdask.protocol.resampling import (
    RESAMPLE_COUNT,
    compute_standard_error,
    divide_or_nan,
    estimate_verification_ap,
    get_bootstrap_weights,
)
from hpdask.protocol.summaries import get_summary

CONFIDENCE_LEVEL = 0.95

#: Scores that are closer than this count as equal. Verification's are computed in float32.
_TOLERANCE = 1e-6

#: Further digits of a margin depend on the BLAS.
MARGIN_DIGITS = 6


@functools.cache
def _get_t_quantile(sequence_count: int) -> float:
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(sequence_count - 1, (1 + CONFIDENCE_LEVEL) / 2))


def _convert_to_margin(standard_error: float, sequence_count: int) -> float | None:
    """Return Student's t times the standard error, since a percentile interval is too narrow with few sequences."""
    return round(_get_t_quantile(sequence_count) * standard_error, MARGIN_DIGITS) if sequence_count > 1 else None


def compute_weighted_scores(
    score: Score, task: str, ties: str, weights: np.ndarray, pool: str | None = None
) -> np.ndarray:
    """Return mAP `[row of weights, noise]`. Retrieval's is in `pool`, or else the mean over the headline pools."""
    if task == "verification":
        return estimate_verification_ap(score.arrays[task], ties, weights).mean(axis=2)
    if task == "matching":
        sums = score.arrays[task]["matching_ap"].mean(axis=2)
        counts = np.ones(len(score.sequences))
    else:
        totals, counts = score.query_totals
        pool_indices = [score.pools.index(pool)] if pool else list(range(len(score.headline_pools)))
        sums = totals[TIES.index(ties)][..., pool_indices].mean(axis=2)
    return divide_or_nan(weights @ sums, (weights @ counts)[:, None])


def compute_sequence_scores(score: Score, task: str, ties: str) -> np.ndarray:
    """Return mAP `[sequence]`, with NaN for a sequence that the task files omit."""
    return compute_weighted_scores(score, task, ties, np.eye(len(score.sequences))).mean(axis=1)


class Estimate(NamedTuple):
    """A score, or the difference of two, with its values in each resample and on each sequence."""

    value: float
    resampled_values: np.ndarray
    sequence_values: np.ndarray

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(
            self.value - other.value,
            self.resampled_values - other.resampled_values,
            self.sequence_values - other.sequence_values,
        )

    @property
    def sequence_count(self) -> int:
        return int(np.isfinite(self.sequence_values).sum())

    @property
    def _standard_error(self) -> float:
        return compute_standard_error(self.resampled_values, self.sequence_count)

    @property
    def margin(self) -> float | None:
        """Half the interval's width, or None for a single sequence."""
        return _convert_to_margin(self._standard_error, self.sequence_count)

    @property
    def p_value(self) -> float:
        """Two-sided, against a true value of 0. It is below 1 - CONFIDENCE_LEVEL if the interval excludes 0."""
        from scipy.special import stdtr  # slow to import

        if self.sequence_count < 2 or self.value == 0:
            return 1.0
        standard_error = self._standard_error
        if standard_error == 0:
            return 0.0
        return float(2 * stdtr(self.sequence_count - 1, -abs(self.value) / standard_error))

    @property
    def win_count(self) -> int:
        return int((self.sequence_values > _TOLERANCE).sum())

    @property
    def loss_count(self) -> int:
        return int((self.sequence_values < -_TOLERANCE).sum())


def compute_estimate(score: Score, task: str, ties: str, pool: str | None = None) -> Estimate:
    """Bootstrap the headline of `task`, or retrieval's mAP in `pool`."""
    weights = get_bootstrap_weights(len(score.sequences))
    values = compute_weighted_scores(score, task, ties, weights, pool).mean(axis=1)
    exact_value = float(score.get_noise_scores(task, ties, pool).mean())
    return Estimate(exact_value, values[:RESAMPLE_COUNT], values[RESAMPLE_COUNT:])


def compute_margin(score: Score, task: str, ties: str, pool: str | None = None) -> float | None:
    """Return the margin of `compute_estimate`. For verification, it needs only the result's stored summary."""
    if task != "verification":
        return compute_estimate(score, task, ties, pool).margin
    standard_error, sequence_count = get_summary(score.arrays[task], "verification_error")[TIES.index(ties)].tolist()
    return _convert_to_margin(standard_error, int(sequence_count))


def compute_interval(
    value: float, margin: float | None, minimum: float = 0, maximum: float = 1
) -> tuple[float, float] | None:
    if margin is None:
        return None
    return max(value - margin, minimum), min(value + margin, maximum)


def compute_headline_interval(score: Score, task: str, ties: str) -> tuple[float, float] | None:
    return compute_interval(float(score.get_noise_scores(task, ties).mean()), compute_margin(score, task, ties))


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return p-values that bound the family-wise error rate."""
    order = np.argsort(p_values, kind="stable")
    factors = np.arange(len(p_values), 0, -1)
    corrected = np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(np.array(p_values)[order] * factors)
    return np.minimum(corrected, 1).tolist()
