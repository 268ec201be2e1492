"""Scores on resamples of a split's sequences.

Patches of one sequence are not independent, so whole sequences are resampled. A resample is a row of weights, which
count how often it contains each sequence. A row of zeros and ones is a subset, so breakdowns use the same functions.
"""

import functools
import math
from collections.abc import Mapping

import numpy as np
from threadpoolctl import ThreadpoolController

from hpdask.protocol import NEGATIVES, NOISES, TIES
from hpdask.protocol.pairs import PAIR_KINDS

RESAMPLE_COUNT = 2000
SEED = 0

#: A distance bin is divided into slices that each hold at most this fraction of the positives.
_MAX_SLICE_FRACTION = 1 / 128

#: The candidate values for the fraction of a bin's negatives that are tied with its positives.
_TIED_FRACTIONS = np.linspace(0, 1, 33)

_get_threadpool_controller = functools.cache(ThreadpoolController)


@functools.lru_cache(maxsize=4)
def get_resample_weights(sequence_count: int) -> np.ndarray:
    """Return weights `[resample, sequence]`. They are the same for every descriptor, which pairs a comparison."""
    # Unlike Generator's, RandomState's stream is the same in every release of NumPy.
    random = np.random.RandomState(SEED)
    probabilities = np.full(sequence_count, 1 / sequence_count)
    return random.multinomial(sequence_count, probabilities, RESAMPLE_COUNT).astype(float)


@functools.lru_cache(maxsize=4)
def get_bootstrap_weights(sequence_count: int) -> np.ndarray:
    """Return RESAMPLE_COUNT resamples, followed by each sequence on its own."""
    return np.vstack([get_resample_weights(sequence_count), np.eye(sequence_count)])


def compute_standard_error(resampled_values: np.ndarray, sequence_count: int) -> float:
    """The variance of the resamples is too small by the factor (n - 1) / n, which this corrects. NaN if n < 2."""
    if sequence_count < 2:
        return math.nan
    finite_values = resampled_values[np.isfinite(resampled_values)]
    return float(finite_values.std() * math.sqrt(sequence_count / (sequence_count - 1)))


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return NaN where `denominator` is 0, as for a subset of sequences without pairs or queries."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _compute_ap_loss(
    weights: np.ndarray, positives: np.ndarray, positives_ahead: np.ndarray, negatives_ahead: np.ndarray
) -> np.ndarray:
    """Return 1 - AP for each row of `weights`.

    The other arguments are `[sequence, slice]` counts of the pairs in each slice, and ahead of its midpoint.
    """
    weights = weights.astype(np.float32)
    ranks = weights @ (positives_ahead + negatives_ahead).astype(np.float32)
    np.maximum(ranks, np.float32(1e-9), out=ranks)
    precision_loss = np.divide(weights @ negatives_ahead.astype(np.float32), ranks, out=ranks)
    total_loss = np.einsum("ws,ws->w", precision_loss, weights @ positives.astype(np.float32))
    return divide_or_nan(total_loss, weights @ positives.sum(axis=1))


def _estimate_binned_ap(
    positives: np.ndarray, negatives: np.ndarray, weights: np.ndarray, exact_ap: float, fair_ap: float
) -> np.ndarray:
    """Return AP for each row of `weights`, from `[sequence, bin]` counts. It is `exact_ap` if all weights are 1.

    In the fair order, a bin's negatives are spread evenly among its positives. In the official order the tied ones
    come first, which lowers AP; or under the MATLAB protocol last, which raises it. The bins do not record how many
    those are, so the fraction that explains `fair_ap - exact_ap` is used.
    """
    slice_counts = np.ceil(positives.sum(axis=0) / positives.sum() / _MAX_SLICE_FRACTION).astype(int)
    bins = np.repeat(np.arange(len(slice_counts)), slice_counts)  # of each slice
    # The fraction of its bin that comes after each slice's midpoint.
    remainders = (slice_counts.cumsum()[bins] - np.arange(len(bins)) - 0.5) / slice_counts[bins]
    slice_positives = positives[:, bins] / slice_counts[bins]
    positives_ahead = positives.cumsum(axis=1)[:, bins] - positives[:, bins] * remainders
    negatives_through_bin = negatives.cumsum(axis=1)[:, bins]
    untied_behind = negatives[:, bins] * remainders
    tied_behind = negatives[:, bins] if exact_ap > fair_ap else np.zeros_like(untied_behind)

    def count_negatives_ahead(tied_fraction: np.ndarray, sum_axes: tuple[int, ...]) -> np.ndarray:
        behind = (1 - tied_fraction) * untied_behind.sum(sum_axes) + tied_fraction * tied_behind.sum(sum_axes)
        return negatives_through_bin.sum(sum_axes) - behind

    def compute_split_loss(tied_fractions: np.ndarray) -> np.ndarray:
        """Return 1 - AP on all sequences, for each of `tied_fractions`."""
        ahead = count_negatives_ahead(tied_fractions[:, None], sum_axes=(0,))
        return ahead / (positives_ahead.sum(axis=0) + ahead) @ slice_positives.sum(axis=0) / positives.sum()

    losses = compute_split_loss(_TIED_FRACTIONS)
    tied_fraction = np.interp(abs(fair_ap - exact_ap), np.abs(losses - losses[0]), _TIED_FRACTIONS)
    # Scaled rather than shifted, so that a sequence without an error keeps an AP of 1.
    scale = (1 - exact_ap) / max(compute_split_loss(np.array([tied_fraction]))[0], 1e-30)
    negatives_ahead = count_negatives_ahead(np.array(tied_fraction), sum_axes=())
    return np.maximum(1 - scale * _compute_ap_loss(weights, slice_positives, positives_ahead, negatives_ahead), 0)


def estimate_verification_ap(arrays: Mapping[str, np.ndarray], ties: str, weights: np.ndarray) -> np.ndarray:
    """Return AP `[row of weights, noise, negatives]`. A pair has the weight of its first sequence."""
    exact_ap = arrays["verification_ap"][TIES.index(ties)]
    fair_ap = arrays["verification_ap"][TIES.index("fair")]
    estimates = np.empty((len(weights), len(NOISES), len(NEGATIVES)))
    # On a busy machine, threads make these small products much slower.
    with _get_threadpool_controller().limit(limits=1, user_api="blas"):
        for noise_index, negatives_index in np.ndindex(exact_ap.shape):
            counts = arrays["verification_counts"][noise_index].astype(float)
            estimates[:, noise_index, negatives_index] = _estimate_binned_ap(
                positives=counts[PAIR_KINDS.index("counted")],
                negatives=counts[PAIR_KINDS.index(NEGATIVES[negatives_index])],
                weights=weights,
                exact_ap=exact_ap[noise_index, negatives_index],
                fair_ap=fair_ap[noise_index, negatives_index],
            )
    return estimates
