"""The values, order and footnotes of `hpdask.table`."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import synthetic

import hpdask
from hpdask.analysis.breakdowns import BREAKDOWNS
from hpdask.analysis.extraction import extract_scores
from hpdask.analysis.ranking import build_rankings
from hpdask.protocol import NOISES, TASKS, published
from tests.analysis.table_parsing import get_rows_by_label


def test_ranking_has_the_headlines_in_descending_order(result_store):
    rows = get_rows_by_label(store=result_store, ties="fair")
    scores = hpdask.results(store=result_store, ties="fair").squeeze()
    for name, row in rows.items():
        score = scores.sel(descriptor=name)
        for suffix, variable in {"": score.headline, " low": score.headline_low, " high": score.headline_high}.items():
            assert [row[task + suffix] for task in TASKS] == pytest.approx(100 * variable.values, abs=1e-9)
        assert row["retrieval all"] == pytest.approx(100 * score.retrieval_ap.sel(pool="all").mean().item())
    assert list(rows) == list(scores.descriptor[np.argsort(-scores.headline.mean("task").values)])
    assert [(rows[name]["rank"], rows[name]["bytes"]) for name in ("a|b_c", "flat")] == [(1, 100), (6, 4)]
    matching_values = [row["matching"] for row in get_rows_by_label(store=result_store, sort="matching").values()]
    assert matching_values == sorted(matching_values, reverse=True)


def test_breakdowns_equal_the_dataset(result_store):
    scores = hpdask.results("bits", store=result_store).squeeze()
    rows = {by: get_rows_by_label("bits", store=result_store, by=by)["bits"] for by in BREAKDOWNS}
    query_ap = scores.query_ap.drop_sel(pool="all")
    expected = {
        ("noise", "retrieval tough"): scores.by_noise.sel(task="retrieval", noise="tough"),
        ("negatives", "verification intra"): scores.verification_ap.sel(negatives="intra"),
        ("pool", "retrieval 100"): scores.retrieval_ap.sel(pool="100"),
        ("change", "matching viewpoint"): scores.matching_ap.sel(sequence=["v_one", "v_two", "v_three"]),
        ("change", "retrieval illumination"): query_ap.where(scores.query_sequence.str.startswith("i_")),
        ("sequence", "matching i_two"): scores.matching_ap.sel(sequence="i_two"),
        ("sequence", "retrieval v_one"): query_ap.where(scores.query_sequence == "v_one"),
    }
    for (by, column), values in expected.items():
        assert rows[by][column] == pytest.approx(100 * values.mean().item(), abs=1e-9)
    assert "estimated from binned distances" in hpdask.table(store=result_store, by="change")


def test_change_breakdown_omits_no_sequence(result_store):
    def get_change_record(score):
        (ranking,) = build_rankings([score], "fair", by="change")
        (record,) = ranking.to_records()
        return record

    (score,) = extract_scores(hpdask.results("bits", store=result_store, task="matching"))
    prefixed_record = get_change_record(score)
    mixed_record = get_change_record(replace(score, sequences=("bikes", "boat", "graf", *score.sequences[3:])))
    assert mixed_record["matching other"] == prefixed_record["matching illumination"]
    assert "matching other" not in prefixed_record


def test_ties_never_rank_a_constant_descriptor_first(result_store):
    official_rows = get_rows_by_label(store=result_store)
    fair_rows = get_rows_by_label(store=result_store, ties="fair")
    assert official_rows["flat"]["retrieval"] == fair_rows["flat"]["retrieval"] < 10
    assert "ties inflate the official score to 100.00 (retrieval)" in official_rows["flat"]["note"]
    assert official_rows["flat"]["verification"] < fair_rows["flat"]["verification"]
    assert f"{fair_rows['bits']['retrieval']:.2f} (retrieval)" in official_rows["bits"]["note"]
    assert f"{official_rows['bits']['retrieval']:.2f} (retrieval)" in fair_rows["bits"]["note"]
    assert official_rows["a|b_c"]["note"] == ""
    for by in (None, "noise", "pool", "change"):
        table = hpdask.table("flat", "bits", store=result_store, task="retrieval", by=by, format="markdown")
        best_line, worst_line = (line for line in table.splitlines() if re.match(r"\| \d", line))
        assert best_line.startswith("| 1 | bits")
        assert "**" in best_line
        assert "**" not in worst_line
        assert "100.00" not in worst_line
        assert r"\*" in worst_line


def test_descriptor_without_a_task_is_ranked(descriptor_directory, tasks_directory):
    hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory)
    hpdask.evaluate(synthetic.make_descriptors(dim=48), name="wide", task="matching", tasks_dir=tasks_directory)
    rows = get_rows_by_label()
    assert list(rows) == ["mydesc", "wide"]
    assert list(get_rows_by_label(sort="matching")) == ["wide", "mydesc"]
    assert rows["wide"]["retrieval"] is None
    assert list(get_rows_by_label(sort="retrieval")) == ["mydesc", "wide"]
    assert list(get_rows_by_label(by="pool")) == ["mydesc"]
    assert list(hpdask.compare("mydesc", "wide").task) == ["matching"]


@pytest.mark.parametrize("task", TASKS)
def test_run_with_one_task_leaves_the_other_ranks_unchanged(result_store, task):
    scores = extract_scores(hpdask.results(store=result_store))
    scores.sort(key=lambda score: score.get_headlines("fair")["matching"])
    partial_score = replace(scores[-1].select_tasks([task]), descriptor="partial")
    (expected,) = build_rankings(scores, "fair")
    (actual,) = build_rankings([partial_score, *scores], "fair")
    assert actual.ranked_by == list(TASKS)
    assert actual.to_records()[:-1] == expected.to_records()
    assert "ranks below the others" in " ".join(actual.get_attributes()["remarks"])


def test_single_sequence_has_no_interval(cli, tasks_directory):
    Path(tasks_directory, "splits", "splits.json").write_text(json.dumps({"one": {"test": ["v_one"]}}))
    hpdask.evaluate(
        synthetic.make_descriptors(), name="mydesc", split="one", task="matching", tasks_dir=tasks_directory
    )
    row_line = cli("results", "--json", "out.json").stdout.splitlines()[2]
    assert "mydesc" in row_line
    assert "±" not in row_line
    assert json.loads(Path("out.json").read_text())[0]["interval"] == {"matching": None}
    assert get_rows_by_label()["mydesc"]["matching low"] is None
    assert hpdask.results().headline_low.isnull().all()
    assert hpdask.table(hpdask.results().squeeze()) == hpdask.table()
    assert hpdask.report().exists()


def test_published_scores_equal_their_source(reference_data):
    source = pd.read_csv(reference_data / "hpatches" / "published.csv").set_index(["split", "descriptor", "task"])
    actual = {}
    for split, scores_by_name in published.SCORES.items():
        for name, task_scores in scores_by_name.items():
            for task, values in zip(published.TASKS, task_scores, strict=True):
                actual[split, name, task] = values
    assert actual == {key: tuple(row) for key, row in source[[*NOISES, "mean"]].iterrows()}


def test_published_rows_are_marked_and_credited(cli, official_result_store):
    rows = get_rows_by_label(store=official_result_store, published=True, by="noise")
    assert (rows["sift (published)"]["matching"], rows["sift (published)"]["matching easy"]) == (24.42, 45.32)
    assert [name for name, row in rows.items() if not row["published"]] == ["sift"]
    assert len(rows) == 6
    assert published.CREDIT in cli("results", "--published", "--store", official_result_store).stdout


def test_published_rows_need_comparable_scores(cli, result_store, official_result_store):
    command = ["results", "--published", "--store"]
    cli.assert_rejected(*command, result_store, expected_message="for the official tasks")
    cli.assert_rejected(*command, official_result_store, "--by=change", expected_message="on split full")
    (score,) = extract_scores(hpdask.results(store=official_result_store))
    with pytest.raises(hpdask.HpdaskError, match="trapezoid AP, not step; omit published=True"):
        build_rankings([replace(score, ap="step")], "official", with_published=True)
    with pytest.raises(hpdask.HpdaskError, match="not b"):
        build_rankings([replace(score, split="b")], "official", with_published=True)


@pytest.mark.parametrize(("ties", "expected_verification"), [("official", 88.48), ("fair", None)])
def test_published_verification_is_shown_only_in_the_official_order(result_store, ties, expected_verification):
    (score,) = extract_scores(hpdask.results("bits", store=result_store))
    (ranking,) = build_rankings([replace(score, tasks="official")], ties, with_published=True)
    row = next(row for row in ranking.to_records() if row["descriptor"] == "SOSNet (published)")
    assert (row["verification"], row["matching"], row["retrieval"]) == (expected_verification, 53.75, None)
    assert "retrieval" not in ranking.ranked_by
