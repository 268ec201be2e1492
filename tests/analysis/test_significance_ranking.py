"""`hpdask.compare` as a ranking, against the tests of single pairs."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import hpdask
from hpdask.analysis import bootstrap
from hpdask.analysis.comparison import compare_contenders
from hpdask.analysis.contenders import build_contender_tables
from hpdask.analysis.group_comparison import build_group_tables
from hpdask.analysis.significance_ranking import build_significance_rankings, find_tiers
from tests.analysis.test_bootstrap import make_matching_score


def make_scores(means, seed=0):
    """Return matching scores on 20 sequences, which differ much more than the descriptors do."""
    random = np.random.default_rng(seed)
    difficulties = random.uniform(0.2, 0.6, (20, 1, 1))
    return [
        make_matching_score(f"run{index}", difficulties + mean + random.normal(0, 0.02, (20, 3, 5)))
        for index, mean in enumerate(means)
    ]


def rank_scores(scores):
    (ranking,) = build_significance_rankings(build_contender_tables(scores, None))
    return ranking.rows


def assert_ranking_agrees_with_pairs(tables):
    (comparison,) = compare_contenders(tables)
    (ranking,) = build_significance_rankings(tables)
    outcomes = {
        (row.first, row.second) if row.difference > 0 else (row.second, row.first)
        for row in comparison.rows
        if row.is_significant
    }
    assert 0 < len(outcomes) < len(comparison.rows) == ranking.comparison_count
    for row in ranking.rows:
        assert row.best_rank == 1 + sum(loser == row.contender.label for _, loser in outcomes)
        assert row.worst_rank == len(ranking.rows) - sum(winner == row.contender.label for winner, _ in outcomes)
    for first, second in itertools.combinations(ranking.rows, 2):
        assert first.score >= second.score
        if second.first_tier <= first.last_tier:
            assert (first.contender.label, second.contender.label) not in outcomes


def test_ranking_of_runs_agrees_with_every_pair():
    assert_ranking_agrees_with_pairs(build_contender_tables(make_scores(np.linspace(0, 0.04, 20)), None))


def test_ranking_of_groups_agrees_with_every_pair():
    methods = np.repeat(np.arange(8), [2, 3, 3, 4, 4, 3, 5, 3])
    scores = [
        replace(score, metadata={"method": int(method)})
        for score, method in zip(make_scores(0.004 * methods), methods, strict=True)
    ]
    assert_ranking_agrees_with_pairs(build_group_tables(scores, ["method"], tests_every_pair=True))


def test_tiers_are_the_maximal_runs_without_a_significant_pair():
    pairs = list(itertools.combinations(range(4), 2))
    for outcomes in itertools.product([False, True], repeat=len(pairs)):
        is_better = np.zeros((4, 4), bool)
        is_better[tuple(zip(*pairs, strict=True))] = outcomes
        spans = itertools.combinations(range(5), 2)
        runs = [set(range(start, end)) for start, end in spans if not is_better[start:end, start:end].any()]
        tiers = [run for run in runs if not any(run < other for other in runs)]
        for index, (first, last) in enumerate(zip(*find_tiers(is_better), strict=True)):
            assert list(range(first, last + 1)) == [number for number, tier in enumerate(tiers, 1) if index in tier]


def test_equal_data_shares_a_rank_and_a_tier():
    best, worst = make_scores([0.2, 0])
    rows = rank_scores([worst, best, replace(best, descriptor="twin")])
    assert [(row.rank, *row[3:]) for row in rows] == [(1, 1, 1, 1, 2), (1, 1, 1, 1, 2), (3, 2, 2, 3, 3)]


def test_equal_descriptors_are_rarely_told_apart():
    error_count = sum(rank_scores(make_scores([0] * 8, seed))[-1].last_tier > 1 for seed in range(100))
    assert error_count <= 9  # 5%, and two standard errors


def test_thousand_descriptors_need_no_test_of_a_single_pair(monkeypatch):
    monkeypatch.delattr(bootstrap.Estimate, "__sub__")
    rows = rank_scores(make_scores(np.repeat([0, 0.3], 500)))
    assert len(rows) == 1000
    assert {row.contender.label for row in rows[:500]} == {f"run{index}" for index in range(500, 1000)}
    assert rows[499].last_tier < rows[500].first_tier
    assert (rows[499].worst_rank, rows[500].best_rank) == (500, 501)


def test_compare_without_names_is_a_ranking(cli, result_store):
    frame = hpdask.compare(store=result_store).set_index(["descriptor", "task"])
    headlines = 100 * hpdask.results(store=result_store, ties="fair").squeeze().headline
    assert frame.score.to_dict() == pytest.approx(headlines.to_series().to_dict())
    assert frame.loc["flat", "matching"].best_rank > 1
    output = cli("compare", "--store", result_store, "--task=matching", "--by=change").stdout
    assert "matching viewpoint  tiers" in output
    assert "30 comparisons (Holm)" in output
    cli.assert_rejected("compare", "--mode=first", "--store", result_store, expected_message="needs names")
