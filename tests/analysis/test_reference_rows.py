"""Published scores and baselines, in tables and comparisons."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hpdask
from hpdask.analysis import published_scores
from hpdask.analysis.dataset import build_dataset
from hpdask.analysis.extraction import extract_scores
from hpdask.protocol import NOISES, official, published
from tests.analysis.table_parsing import get_rows_by_label
from tests.analysis.test_bootstrap import make_score


@pytest.fixture(scope="module")
def published_matching(reference_data):
    table = pd.read_csv(reference_data / "hpatches" / "published_matching.csv")
    return table.set_index(["descriptor", "sequence", "noise"]).sort_index()


@pytest.fixture(scope="module")
def full_score(published_matching):
    """The matching of hardnet+, named "ours", with its sequences in another order than the package's file."""
    sequences = official.SPLITS["full"].test[::-1]
    matching_ap = np.array([published_matching.loc["hardnet+", sequence].to_numpy() for sequence in sequences])
    arrays = {
        "matching_ap": matching_ap,
        "matching_success": matching_ap,
        "matching_right": np.ones((3, 5, len(sequences)), bool),
        "patches": np.ones(len(sequences), int),
    }
    score = make_score("ours", {"matching": arrays}, sequences)
    return replace(score, split="full", tasks="official", ap="trapezoid")


@pytest.fixture(scope="module")
def ours(full_score):
    return build_dataset([full_score], "official")


def test_packaged_matching_equals_its_source(published_matching):
    actual = {
        (name, sequence, noise): value
        for name, ap_by_sequence in published_scores.load_matching_ap().items()
        for sequence, values in ap_by_sequence.items()
        for noise, value in zip(NOISES, values, strict=True)
    }
    assert actual == pytest.approx(published_matching.mean(axis=1).to_dict(), abs=1e-12)


def test_comparison_with_published_scores_is_paired(ours):
    frame = hpdask.compare(ours, "published:SOSNet", "published:hardnet+").set_index("second")
    row = frame.loc["SOSNet (published)"]
    assert (row.difference, row.low, row.high) == pytest.approx((-0.96, -1.12, -0.79), abs=0.01)
    assert (row.won, row.lost, row.verdict) == (11, 105, "SOSNet (published) is better")
    assert frame.loc["hardnet+ (published)"].verdict == "the same"
    assert hpdask.compare("published:sosnet", ours).difference.item() == -row.difference
    assert "a modified fork" in hpdask.compare(ours, "published:SOSNet", format="text")
    assert hpdask.compare(ours, "published:all", mode="ranking").descriptor[0] == "SOSNet (published)"


def test_published_matching_breaks_down_by_change(ours, published_matching):
    sequence_scores = 100 * published_matching.mean(axis=1).groupby(["descriptor", "sequence"]).mean()
    viewpoint_scores = sequence_scores.unstack().filter(regex="^v_").mean(axis=1)
    rows = get_rows_by_label(ours, published=True, by="change")
    assert {label: row["matching viewpoint"] for label, row in rows.items() if row["published"]} == pytest.approx(
        {f"{name} (published)": value for name, value in viewpoint_scores.items()}
    )
    row = hpdask.compare(ours, "published:SOSNet", by="change").set_index("change").loc["viewpoint"]
    assert (row.difference, row.sequences) == pytest.approx(
        (viewpoint_scores["hardnet+"] - viewpoint_scores["SOSNet"], 59)
    )


def test_published_comparison_needs_comparable_scores(full_score, ours, official_result_store):
    with pytest.raises(hpdask.HpdaskError, match="only for matching on split full"):
        hpdask.compare("sift", "published:SOSNet", store=official_result_store)
    with pytest.raises(hpdask.HpdaskError, match="trapezoid AP, not step"):
        hpdask.compare(build_dataset([replace(full_score, ap="step")], "official"), "published:SOSNet")
    with pytest.raises(hpdask.HpdaskError, match="LDB has no published scores of single sequences"):
        hpdask.compare(ours, "published:LDB")


@pytest.mark.parametrize(
    ("arguments", "expected_names"),
    [
        (["--published"], published.SCORES["a"]),
        (["--published", "sif*"], published.SCORES["a"]),
        (["--published", "orb", "--published=RootSIFT"], ["orb", "rootsift"]),
        (["--published", "orb,rootsift", "sift"], ["orb", "rootsift"]),
        (["sift", "published:orb"], ["orb"]),
    ],
)
def test_published_flag_takes_optional_names(cli, official_result_store, arguments, expected_names):
    cli("results", "--store", official_result_store, "--out=table.csv", *arguments)
    assert set(pd.read_csv("table.csv").descriptor) == {"sift", *(f"{name} (published)" for name in expected_names)}


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("SOSNet", "has no published scores on split a"), ("orb,surf", "no published scores are named 'surf'")],
)
def test_unavailable_published_name_is_rejected(cli, official_result_store, name, expected_message):
    cli.assert_rejected(
        "results", "--published", name, "--store", official_result_store, expected_message=expected_message
    )


def test_report_takes_published_names(cli, official_result_store):
    cli("report", "--published", "orb", "--store", official_result_store)
    page = Path("report.html").read_text()
    assert "orb (published)" in page
    assert "rootsift" not in page


def test_baselines_are_marked_and_go_to_their_split(cli, result_store):
    Path("papers.csv").write_text(
        "descriptor,split,bytes,verification,matching,retrieval,source\n"
        "HyNet,full,512,99.9,99.5,99.9,Tian et al. 2020\n"
        "HyNet,a,512,1.5,1.5,1.5,\n"
        "Partial,full,,,100,,\n"
    )
    rows = get_rows_by_label("a|b_c", "bits", baselines="papers.csv", ties="fair", store=result_store)
    assert list(rows) == ["HyNet (reported)", "a|b_c", "bits", "Partial (reported)"]
    row = rows["HyNet (reported)"]
    assert (row["matching"], row["matching low"], row["bytes"], row["note"]) == (
        99.5,
        None,
        512,
        "from Tian et al. 2020",
    )
    result = cli("results", "bits", "--baselines=papers.csv", "--columns=retrieval", "--store", result_store)
    assert "Reported rows are from other papers" in result.stdout
    assert "Published rows" not in result.stdout
    assert "baselines on split 'a' are left out" in result.stderr
    assert "Partial (reported) is left out" in result.stderr


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [("name,matching\nA,50", "results are on splits a, full"), ("name,split,matching\nA,b,50", "no baseline is on")],
)
def test_baseline_needs_one_split_of_the_results(variant_store, content, expected_message):
    Path("papers.csv").write_text(content)
    with pytest.raises(hpdask.HpdaskError, match=expected_message):
        hpdask.table("partial", baselines="papers.csv", store=variant_store)


@pytest.mark.parametrize(("tasks", "expected"), [("official", 61.2), ("custom", None)])
def test_baseline_pool_is_the_matlab_headline_only_at_its_own_size(synthetic_data, caplog, tasks, expected):
    dataset = hpdask.evaluate(synthetic_data / "mydesc", tasks_dir=synthetic_data / "tasks", protocol="matlab")
    dataset = build_dataset([replace(score, tasks=tasks) for score in extract_scores(dataset)], "official")
    Path("baselines.csv").write_text("method,retrieval 20000,matching\nOther,61.2,50\n")
    text = hpdask.table(dataset, baselines="baselines.csv", columns=["matching", "retrieval 20000"], format="json")
    (row,) = (row for row in json.loads(text)[0]["rows"] if row["published"])
    assert (row["matching"], row["retrieval"]) == (50, expected)
    assert ("retrieval 20000 of Other is left out" in caplog.text) == (expected is None)
