"""The parts that a task's headline breaks down into."""

from collections.abc import Sequence

import numpy as np

from hpdask.analysis import bootstrap
from hpdask.analysis.schema import Score
from hpdask.analysis.tie_orders import ScoreValue, get_other_tie_order, select_tie_order
from hpdask.protocol import CHANGE_PREFIXES, NEGATIVES, NOISES, TASKS, TIES
from hpdask.protocol.resampling import RESAMPLE_COUNT, get_bootstrap_weights

#: Each breakdown, and the tasks that have it.
BREAKDOWNS = {
    "noise": TASKS,
    "change": TASKS,
    "negatives": ("verification",),
    "pool": ("retrieval",),
    "sequence": TASKS,
}


def _build_sequence_masks(sequences: Sequence[str], by: str) -> dict[str, list[bool]]:
    """Return a mask over `sequences` for each part of the breakdown by "sequence" or by "change"."""
    if by == "sequence":
        return {part: [name == part for name in sequences] for part in sorted(sequences)}
    masks = {change: [name.startswith(prefix) for name in sequences] for change, prefix in CHANGE_PREFIXES.items()}
    has_no_prefix = [not name.startswith(tuple(CHANGE_PREFIXES.values())) for name in sequences]
    if not all(has_no_prefix):
        masks["other"] = has_no_prefix
    return masks


def get_breakdown_by_noise(score: Score, task: str, ties: str, by: str) -> dict[str, np.ndarray]:
    """Return each part's mAP `[noise]`, omitting the parts that the split or its task files lack."""
    if by == "negatives":
        return dict(zip(NEGATIVES, score.arrays[task]["verification_ap"][TIES.index(ties)].T, strict=True))
    if by == "pool":
        return dict(zip(score.pools, score.get_retrieval_scores(ties).T, strict=True))
    masks = _build_sequence_masks(score.sequences, by)
    part_scores = bootstrap.compute_weighted_scores(score, task, ties, np.array(list(masks.values()), float))
    return {part: by_noise for part, by_noise in zip(masks, part_scores, strict=True) if np.isfinite(by_noise).all()}


def _compute_part_scores(score: Score, task: str, ties: str, by: str) -> dict[str, float]:
    if by == "noise":
        return dict(zip(NOISES, score.get_noise_scores(task, ties).tolist(), strict=True))
    return {part: float(by_noise.mean()) for part, by_noise in get_breakdown_by_noise(score, task, ties, by).items()}


def get_breakdown_values(score: Score, task: str, ties: str, by: str) -> dict[str, ScoreValue]:
    """Return each part's score, as a table in the tie order `ties` shows it."""
    scores_by_order = {order: _compute_part_scores(score, task, order, by) for order in TIES}
    values = {}
    for part in scores_by_order[ties]:
        order = select_tie_order(score, task, ties, pool=part if by == "pool" else None)
        values[part] = ScoreValue(
            value=100 * scores_by_order[order][part],
            ties=order,
            other_ties_value=100 * scores_by_order[get_other_tie_order(order)][part],
        )
    return values


def compute_part_estimates(score: Score, task: str, ties: str, by: str) -> dict[str, bootstrap.Estimate]:
    """Bootstrap each part of the breakdown by "noise" or by "change". A change resamples only its own sequences."""
    sequence_count = len(score.sequences)

    def compute_draws(mask: np.ndarray) -> list[np.ndarray]:
        """Return mAP `[resample, noise]` and `[sequence, noise]`, on the sequences in `mask`."""
        count = int(mask.sum())
        weights = np.zeros((RESAMPLE_COUNT + count, sequence_count))
        weights[:, mask] = get_bootstrap_weights(count)
        return np.split(bootstrap.compute_weighted_scores(score, task, ties, weights), [RESAMPLE_COUNT])

    estimates = {}
    part_scores = _compute_part_scores(score, task, ties, by)
    if by == "noise":
        resampled_values, sequence_values = compute_draws(np.ones(sequence_count, bool))
        for index, (noise, value) in enumerate(part_scores.items()):
            estimates[noise] = bootstrap.Estimate(value, resampled_values[:, index], sequence_values[:, index])
        return estimates
    masks = _build_sequence_masks(score.sequences, by)
    for part, value in part_scores.items():
        resampled_values, sequence_values = compute_draws(np.array(masks[part]))
        estimates[part] = bootstrap.Estimate(value, resampled_values.mean(axis=1), sequence_values.mean(axis=1))
    return estimates
