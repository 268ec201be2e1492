"""The test of groups of runs: its error rate and power in seeded simulations, which `pytest -s` prints."""

import itertools

import numpy as np
import pytest
import scipy.stats

from hpdask.analysis.run_variance import RunScores, compute_margin, compute_p_value, estimate_variance_components

SEQUENCE_COUNT = 40
TRIAL_COUNT = 40_000
BATCH_SIZE = 2000

#: Standard deviations in points: of the seed effect in each group; and of one sequence's method and run effects.
SEED_DEVIATIONS = [(0.1, 0.1), (0.3, 0.3), (1, 1), (1, 0.5), (1, 0.25), (1, 0), (0.3, 0)]
SEQUENCE_DEVIATIONS = [(0, 0.5), (2, 0.5), (2, 2), (6, 2)]


def make_run_scores(sequence_values):
    """Wrap `[..., run, sequence]`. The resamples have the variance of an infinite bootstrap of the mean."""
    return RunScores(sequence_values.mean(axis=-1), sequence_values / np.sqrt(sequence_values.shape[-1]))


def simulate_rejection_rates(seed_deviations, sequence_deviations, run_counts=(3, 3), differences=(0,), level=0.05):
    """Return the fraction of trials that call the groups different, for each true difference."""
    random = np.random.default_rng(0)
    method_deviation, interaction_deviation = sequence_deviations
    rejection_counts = np.zeros(len(differences))
    for _ in range(TRIAL_COUNT // BATCH_SIZE):
        difficulties = random.normal(50, 15, (BATCH_SIZE, 1, SEQUENCE_COUNT))
        groups = []
        for run_count, seed_deviation in zip(run_counts, seed_deviations, strict=True):
            method_effects = random.normal(0, method_deviation / np.sqrt(2), difficulties.shape)
            seed_effects = random.normal(0, seed_deviation, (BATCH_SIZE, run_count, 1))
            interactions = random.normal(0, interaction_deviation, (BATCH_SIZE, run_count, SEQUENCE_COUNT))
            groups.append(make_run_scores(difficulties + method_effects + seed_effects + interactions))
        margins = compute_margin(estimate_variance_components(*groups, SEQUENCE_COUNT), level)
        errors = groups[0].values.mean(axis=-1) - groups[1].values.mean(axis=-1)
        rejection_counts += [(abs(errors + difference) > margins).sum() for difference in differences]
    return rejection_counts / TRIAL_COUNT


def mark_cases(cases, fast_cases):
    return [pytest.param(*case, marks=() if case in fast_cases else pytest.mark.slow) for case in cases]


@pytest.mark.parametrize(
    ("seed_deviations", "sequence_deviations"),
    mark_cases(itertools.product(SEED_DEVIATIONS, SEQUENCE_DEVIATIONS), [((1, 0.25), (0, 0.5)), ((1, 1), (2, 2))]),
    ids=str,
)
def test_equal_methods_with_three_runs_are_rarely_called_different(seed_deviations, sequence_deviations):
    rates = simulate_rejection_rates(seed_deviations, sequence_deviations, differences=(0, 1, 2, 3, 5))
    print(seed_deviations, sequence_deviations, (100 * rates).round(1))
    assert rates[0] <= 0.06
    assert rates[-1] >= 0.8


@pytest.mark.parametrize(
    ("run_counts", "seed_deviations"),
    mark_cases(itertools.product([(2, 2), (2, 6), (3, 10), (5, 5)], [(1, 1), (1, 0.25), (1, 0)]), [((2, 6), (1, 1))]),
    ids=str,
)
def test_error_rate_holds_for_other_run_counts(run_counts, seed_deviations):
    (rate,) = simulate_rejection_rates(seed_deviations, (0, 0.5), run_counts)
    print(run_counts, seed_deviations, round(100 * rate, 1))
    assert rate <= 0.06


@pytest.mark.slow
@pytest.mark.parametrize("seed_deviations", SEED_DEVIATIONS, ids=str)
def test_error_rate_holds_for_three_independent_comparisons(seed_deviations):
    (rate,) = simulate_rejection_rates(seed_deviations, (0, 0.5), level=0.05 / 3)
    family_rate = 1 - (1 - rate) ** 3  # Holm's method rejects anything only if one p-value is below 0.05 / 3
    print(seed_deviations, round(100 * family_rate, 1))
    assert family_rate <= 0.06


def test_identical_runs_give_the_paired_t_test():
    first, second = np.random.default_rng(0).normal(size=(2, SEQUENCE_COUNT))
    groups = [make_run_scores(np.tile(values, (3, 1))) for values in (first, second)]
    p_value = compute_p_value((first - second).mean(), estimate_variance_components(*groups, SEQUENCE_COUNT))
    assert p_value == pytest.approx(scipy.stats.ttest_rel(first, second).pvalue)


def test_identical_sequences_give_welchs_test():
    first = np.array([1.0, 4, 9])
    second = np.array([0.1, 0.5, 1.2])
    groups = [make_run_scores(np.tile(values[:, None], SEQUENCE_COUNT)) for values in (first, second)]
    p_value = compute_p_value((first - second).mean(), estimate_variance_components(*groups, SEQUENCE_COUNT))
    assert p_value == pytest.approx(scipy.stats.ttest_ind(first, second, equal_var=False).pvalue)
