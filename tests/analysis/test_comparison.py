"""`hpdask.compare`, on stored results."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
import scipy.stats
import synthetic

import hpdask
from hpdask.protocol import CHANGE_PREFIXES, NOISES


def test_comparison_is_paired_and_uses_the_fair_order(cli, result_store):
    frame = hpdask.compare("bits", "flat", "a|b_c", store=result_store).set_index(["second", "task"])
    scores = hpdask.results(store=result_store, ties="fair").squeeze()
    differences = 100 * (scores.headline.sel(descriptor="bits") - scores.headline)
    assert len(frame) == 6
    for (second, task), row in frame.iterrows():
        assert row.difference == pytest.approx(differences.sel(descriptor=second, task=task).item())
        assert row.low < row.difference < row.high
        if second == "flat":
            assert (row.won, row.lost, row.verdict) == (6, 0, "bits is better")
    assert tuple(frame.loc["a|b_c", "matching"][["won", "lost", "verdict"]]) == (0, 6, "a|b_c is better")
    output = cli("compare", "bits", "flat", "a|b_c", "--store", result_store).stdout
    assert "fair tie order" in output
    assert "6 comparisons (Holm)" in output
    assert len(hpdask.compare(store=result_store, task="matching", mode="pairs")) == 15


def test_only_comparable_results_share_a_table_or_a_comparison(cli, descriptor_directory, tasks_directory):
    other_directory = synthetic.write_tasks(Path("other"), pairs=1000)
    sources = [descriptor_directory, f"twin={descriptor_directory}"]
    cli("evaluate", *sources, "--tasks-dir", tasks_directory, "--split=a", "--split=full")
    hpdask.evaluate(synthetic.make_descriptors(1), name="step", tasks_dir=tasks_directory, ap="step")
    hpdask.evaluate(synthetic.make_descriptors(2), name="apart", tasks_dir=other_directory)
    tables = json.loads(cli("results", "--format", "json").stdout)
    groups = sorted([(row["descriptor"], row["rank"]) for row in table["rows"]] for table in tables)
    twin_group = [("mydesc", 1), ("twin", 1)]
    assert groups == [[("apart", 1)], twin_group, twin_group, [("step", 1)]]
    assert pd.read_csv(io.StringIO(hpdask.table(format="csv"))).method.nunique() == 4
    cli.assert_rejected(
        "compare",
        "mydesc",
        "step",
        "--split",
        "a",
        expected_message=["same protocol, split, task files and AP", "step AP"],
    )
    result = cli("compare", "mydesc", "twin", "apart")
    assert "apart is left out" in result.stderr
    assert result.stdout.count("the same") == 6


def test_comparison_by_noise_tests_each_level(cli, result_store):
    frame = hpdask.compare("a|b_c", "bits", by="noise", store=result_store).set_index(["task", "noise"])
    scores = hpdask.results("a|b_c", "bits", store=result_store, ties="fair").squeeze()
    expected = -100 * scores.by_noise.diff("descriptor").squeeze().to_series()
    assert frame.difference.to_dict() == pytest.approx(expected.to_dict())
    sequence_differences = -100 * scores.matching_ap.mean("image").diff("descriptor").squeeze()
    for noise in NOISES:
        row = frame.loc["matching", noise]
        interval = scipy.stats.ttest_1samp(sequence_differences.sel(noise=noise), 0).confidence_interval()
        assert row.high - row.low == pytest.approx(interval.high - interval.low, rel=0.04)  # of 2,000 resamples
    output = cli("compare", "a|b_c", "bits", "--by=noise", "--store", result_store).stdout
    assert "retrieval tough" in output
    assert "9 comparisons" in output


def test_comparison_by_change_uses_only_its_sequences(result_store):
    frame = hpdask.compare("a|b_c", "bits", by="change", store=result_store).set_index(["task", "change"])
    first, second = json.loads(
        hpdask.table("a|b_c", "bits", by="change", ties="fair", format="json", store=result_store)
    )[0]["rows"]
    assert len(frame) == 6
    for (task, change), row in frame.iterrows():
        assert row.difference == pytest.approx(first[f"{task} {change}"] - second[f"{task} {change}"])
        assert row.sequences == 3
    matching_ap = hpdask.results("a|b_c", "bits", store=result_store).squeeze().matching_ap
    differences = -100 * matching_ap.mean(["noise", "image"]).diff("descriptor").squeeze()
    for change, prefix in CHANGE_PREFIXES.items():
        row = frame.loc["matching", change]
        test = scipy.stats.ttest_1samp(differences[differences.sequence.str.startswith(prefix)], 0)
        interval = test.confidence_interval()
        assert row.high - row.low == pytest.approx(interval.high - interval.low, rel=0.04)


def test_comparison_takes_the_options_of_a_table(cli, result_store):
    options = ["--labels=bits=Bits", "--digits=1", "--caption=Is it real?", "--latex-label=tab:test", "--out=test.tex"]
    assert cli("compare", "bits", "flat", "--task=matching", "--store", result_store, *options).stdout == "test.tex\n"
    (difference,) = hpdask.compare("bits", "flat", task="matching", store=result_store).difference
    assert f"Bits & flat & matching & {difference:+.1f} & " in Path("test.tex").read_text()
    assert r"\caption{Is it real?}\label{tab:test}" in Path("test.tex").read_text()
