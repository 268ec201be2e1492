"""The tests of every pair at once, from the covariance of the bootstrap draws."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpdask.analysis import run_variance
from hpdask.analysis.bootstrap import Estimate
from hpdask.analysis.run_variance import GroupVariances, RunScores, VarianceComponent

#: A smaller difference of two scores counts as 0. It may come from rounding, and published AP has six decimals.
MIN_DIFFERENCE = 1e-6

#: A difference of variances is lost in rounding errors below this fraction of their sum.
_RELATIVE_VARIANCE_FLOOR = 1e-14


class PairTests(NamedTuple):
    """Tests of pairs, with an element of each array for each pair."""

    first_indices: np.ndarray
    second_indices: np.ndarray
    differences: np.ndarray
    components: Sequence[VarianceComponent]


def _compute_difference_variances(draws: np.ndarray) -> np.ndarray:
    """Return the variance `[row, row]` of the difference of two rows of `draws`."""
    # Comparable scores have the same task rows, so a resample without pairs or queries is NaN for all of them.
    covariances = np.cov(draws[:, np.isfinite(draws).all(axis=0)], bias=True)
    variance_sums = np.add.outer(covariances.diagonal(), covariances.diagonal())
    return np.maximum(variance_sums - 2 * covariances, _RELATIVE_VARIANCE_FLOOR * variance_sums)


def build_pair_tests(groups: Sequence[Sequence[Estimate]], *, is_grouped: bool) -> list[PairTests]:
    """Return the tests of all pairs of `groups`, which are single runs unless `is_grouped`. They need 2 sequences."""
    sequence_count = groups[0][0].sequence_count
    runs = [RunScores.from_estimates(estimates) for estimates in groups]
    values = np.array([group.values.mean() for group in runs])
    variances = _compute_difference_variances(np.array([group.resampled_values.mean(axis=0) for group in runs]))
    first, second = np.triu_indices(len(groups), 1)
    if not is_grouped:
        component = run_variance.make_sequence_component(variances[first, second], sequence_count)
        return [PairTests(first, second, values[first] - values[second], [component])]

    run_counts = np.array([group.run_count for group in runs])
    run_variances = np.array([group.run_variance for group in runs])
    interaction_variances = np.array([group.interaction_variance for group in runs])
    tests = []
    # The degrees of freedom depend on both groups' run counts.
    for first_count, second_count in itertools.product(np.unique(run_counts).tolist(), repeat=2):
        mask = (run_counts[first] == first_count) & (run_counts[second] == second_count)
        first_indices = first[mask]
        second_indices = second[mask]
        components = run_variance.combine_variances(
            GroupVariances(first_count, run_variances[first_indices], interaction_variances[first_indices]),
            GroupVariances(second_count, run_variances[second_indices], interaction_variances[second_indices]),
            variances[first_indices, second_indices],
            sequence_count,
        )
        differences = values[first_indices] - values[second_indices]
        tests.append(PairTests(first_indices, second_indices, differences, components))
    return tests


def find_significant_pairs(tests: Sequence[PairTests], significance_level: float) -> list[np.ndarray]:
    """Return a mask over the pairs of each of `tests`, with Holm's correction over all of them.

    Holm's method equals Bonferroni's, repeated on the undecided pairs until it decides no more. That needs no p-values.
    """
    masks = [np.zeros(len(test.differences), bool) for test in tests]
    previous_count = 0
    while (undecided_count := sum(int((~mask).sum()) for mask in masks)) not in (0, previous_count):
        for test, mask in zip(tests, masks, strict=True):
            margins = run_variance.compute_margin(test.components, significance_level / undecided_count)
            mask |= np.abs(test.differences) > np.maximum(margins, MIN_DIFFERENCE)
        previous_count = undecided_count
    return masks
