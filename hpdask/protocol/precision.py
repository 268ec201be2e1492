"""Average precision from counts of the negatives that rank ahead of each positive."""

import numpy as np


def compute_average_precision(negatives_ahead: np.ndarray, positive_count: int, ap: str) -> np.ndarray:
    """Return the AP along the last axis, by the method `ap`: `trapezoid` or `step`.

    `negatives_ahead[..., j]` is the number of negatives that rank before the j-th best positive. `positive_count`
    includes any positives that were not retrieved.
    """
    positives_ahead = np.arange(negatives_ahead.shape[-1], dtype=np.float64)
    rank = positives_ahead + negatives_ahead
    precision = (positives_ahead + 1) / (rank + 1)
    if ap == "trapezoid":  # average with the precision just before each positive
        precision += np.divide(positives_ahead, rank, out=np.ones_like(rank), where=rank > 0)
        precision /= 2
    return precision.sum(axis=-1) / positive_count


def compute_tie_fractions(positive_distances: np.ndarray) -> np.ndarray:
    """Return the expected fraction of its tied negatives that rank ahead of each positive, in a random order.

    `positive_distances` is sorted along the last axis. The r-th of m equal distances gets r / (m + 1).
    """
    distances = positive_distances.ravel()
    row_length = max(positive_distances.shape[-1], 1)
    is_group_start = np.ones(len(distances), bool)
    is_group_start[1:] = distances[1:] != distances[:-1]
    is_group_start[::row_length] = True
    group_starts = np.flatnonzero(is_group_start)
    group_sizes = np.diff(group_starts, append=len(distances))
    ranks_in_group = np.arange(1, len(distances) + 1) - np.repeat(group_starts, group_sizes)
    fractions = ranks_in_group / np.repeat(group_sizes + 1, group_sizes)
    return fractions.reshape(positive_distances.shape)


def compute_matching_ap(is_correct: np.ndarray, distances: np.ndarray, ap: str) -> float:
    """Return the AP of one image pair, from whether each match `is_correct` and from its distance."""
    is_correct_by_rank = is_correct[np.argsort(distances, kind="stable")]
    negatives_ahead = np.cumsum(~is_correct_by_rank)[is_correct_by_rank]
    return float(compute_average_precision(negatives_ahead, len(is_correct), ap))
