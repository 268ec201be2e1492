"""The test of a difference between two groups of runs, with runs and sequences as crossed random effects.

The variance of the difference has three components: the variance between the runs of each group, and that of the
paired difference between sequences. Satterthwaite's degrees of freedom for their sum are too high whenever a few runs
happen to agree, so each component is weighted by its own t quantile (Banerjee, 1961).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpdask.analysis.bootstrap import CONFIDENCE_LEVEL, MARGIN_DIGITS, Estimate

#: Welch's degrees of freedom keep their error rate only for groups of equal size, with at least this many runs.
_MIN_WELCH_RUN_COUNT = 3

_MIN_P_VALUE = 1e-12


class RunScores(NamedTuple):
    """The scores of one group. Leading axes are independent tests."""

    values: np.ndarray  # [..., run]
    resampled_values: np.ndarray  # [..., run, resample]

    @classmethod
    def from_estimates(cls, estimates: Sequence[Estimate]) -> "RunScores":
        values = np.array([estimate.value for estimate in estimates])
        return cls(values, np.array([estimate.resampled_values for estimate in estimates]))

    @property
    def run_count(self) -> int:
        return self.values.shape[-1]

    @property
    def run_variance(self) -> np.ndarray:
        """The variance of the group's mean on these sequences, which includes `interaction_variance`."""
        return self.values.var(axis=-1, ddof=1) / self.run_count

    @property
    def interaction_variance(self) -> np.ndarray:
        """The part of the mean's bootstrap variance that comes from runs being better on different sequences."""
        residuals = self.resampled_values - self.resampled_values.mean(axis=-2, keepdims=True)
        return np.nanvar(residuals, axis=-1).mean(axis=-1) / (self.run_count - 1)


class VarianceComponent(NamedTuple):
    variance: np.ndarray
    degrees_of_freedom: np.ndarray | int


class GroupVariances(NamedTuple):
    """The properties of RunScores that the test needs, without the draws."""

    run_count: int
    run_variance: np.ndarray
    interaction_variance: np.ndarray


def _list_run_components(first: GroupVariances, second: GroupVariances) -> list[VarianceComponent]:
    run_count = first.run_count
    if run_count != second.run_count or run_count < _MIN_WELCH_RUN_COUNT:
        return [VarianceComponent(group.run_variance, group.run_count - 1) for group in (first, second)]
    variance = first.run_variance + second.run_variance
    first_fraction = first.run_variance / np.where(variance > 0, variance, 1)
    welch_degrees = (run_count - 1) / (first_fraction**2 + (1 - first_fraction) ** 2)
    # The cap, chosen by simulation, keeps the error rate where one group varies much more than the other.
    return [VarianceComponent(variance, np.minimum(welch_degrees, run_count - 0.5))]


def make_sequence_component(bootstrap_variance: np.ndarray, sequence_count: int) -> VarianceComponent:
    """The variance of the resamples is too small by the factor (n - 1) / n, which this corrects."""
    return VarianceComponent(bootstrap_variance * sequence_count / (sequence_count - 1), sequence_count - 1)


def combine_variances(
    first: GroupVariances, second: GroupVariances, bootstrap_variance: np.ndarray, sequence_count: int
) -> list[VarianceComponent]:
    """Return the components of the variance of a difference of means, given the variance of its resamples."""
    # The run components already include the interactions.
    variance = np.maximum(bootstrap_variance - first.interaction_variance - second.interaction_variance, 0)
    return [*_list_run_components(first, second), make_sequence_component(variance, sequence_count)]


def estimate_variance_components(first: RunScores, second: RunScores, sequence_count: int) -> list[VarianceComponent]:
    """Return the components of the variance of the difference of means. It needs 2 sequences, and 2 runs a group."""
    differences = first.resampled_values.mean(axis=-2) - second.resampled_values.mean(axis=-2)
    first_variances, second_variances = (
        GroupVariances(group.run_count, group.run_variance, group.interaction_variance) for group in (first, second)
    )
    return combine_variances(first_variances, second_variances, np.nanvar(differences, axis=-1), sequence_count)


def compute_margin(components: Sequence[VarianceComponent], significance_level: float) -> np.ndarray:
    """Return the smallest absolute difference that is significant at the two-sided `significance_level`."""
    from scipy.special import stdtrit  # slow to import

    return np.sqrt(sum(stdtrit(degrees, significance_level / 2) ** 2 * variance for variance, degrees in components))


def compute_p_value(difference: float, components: Sequence[VarianceComponent]) -> float:
    """Return the significance level whose margin equals `difference`."""
    from scipy.optimize import brentq  # slow to import

    def compute_excess(log_level: float) -> float:
        return float(compute_margin(components, np.exp(log_level))) - abs(difference)

    if compute_excess(0) >= 0:
        return 1.0
    if compute_excess(np.log(_MIN_P_VALUE)) <= 0:
        return _MIN_P_VALUE
    return float(np.exp(brentq(compute_excess, np.log(_MIN_P_VALUE), 0)))


def _average_estimates(estimates: Sequence[Estimate]) -> Estimate:
    values, resampled_values, sequence_values = zip(*estimates, strict=True)
    return Estimate(float(np.mean(values)), np.mean(resampled_values, axis=0), np.mean(sequence_values, axis=0))


def compare_runs(first: Sequence[Estimate], second: Sequence[Estimate]) -> tuple[Estimate, float | None, float]:
    """Return the difference of the groups' means, its margin (None for a single sequence), and its p-value."""
    difference = _average_estimates(first) - _average_estimates(second)
    if difference.sequence_count < 2:
        return difference, None, 1.0
    components = estimate_variance_components(
        RunScores.from_estimates(first), RunScores.from_estimates(second), difference.sequence_count
    )
    margin = round(float(compute_margin(components, 1 - CONFIDENCE_LEVEL)), MARGIN_DIGITS)
    return difference, margin, compute_p_value(difference.value, components)
