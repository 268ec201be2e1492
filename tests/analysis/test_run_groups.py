"""`group_by` in tables and comparisons."""

import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import synthetic

import hpdask
from hpdask.analysis import bootstrap, selection
from hpdask.analysis.dataset import build_dataset

METHODS = ["nce"] * 3 + ["a_b"] * 3


@pytest.fixture(scope="module")
def run_store(synthetic_data, tmp_path_factory):
    """Three runs of each of two methods, of which the first has more dimensions and better scores."""
    store = tmp_path_factory.mktemp("runs") / "store"
    options = {"split": "full", "tasks_dir": synthetic_data / "tasks", "store": store}
    for index, method in enumerate(METHODS):
        arrays = synthetic.make_descriptors(index, dim=16 if method == "nce" else 6)
        hpdask.evaluate(arrays, name=f"run{index}", metadata={"method": method, "seed": index % 3 + 1}, **options)
    return store


@pytest.fixture(scope="module")
def runs(run_store):
    return hpdask.results(store=run_store)


def get_rows(*sources, group_by="method", **options):
    (table,) = json.loads(hpdask.table(*sources, group_by=group_by, format="json", **options))
    return {row["group"]: row for row in table["rows"]}


def list_scores(dataset):
    return selection.select_scores([dataset], None, None, None)


def test_table_has_the_mean_and_sample_standard_deviation(runs):
    rows = get_rows(runs, by="noise")
    assert [(label, row["runs"], row["bytes"], row["note"]) for label, row in rows.items()] == [
        ("nce", 3, 64, ""),
        ("a_b", 3, 24, ""),
    ]
    for label, row in rows.items():
        group = runs.sel(descriptor=runs.method == label)
        for task in runs.task.values:
            columns = {task: group.headline, f"{task} hard": group.by_noise.sel(noise="hard")}
            for title, variable in columns.items():
                values = 100 * variable.sel(task=task).values
                assert (row[title], row[f"{title} std"]) == pytest.approx((values.mean(), values.std(ddof=1)))


@pytest.mark.parametrize("by", [None, "sequence"])
@pytest.mark.parametrize(
    ("table_format", "label"), [("text", "a_b"), ("markdown", r"a\_b"), ("latex", r"a\_b"), ("html", "a_b")]
)
def test_every_format_shows_the_deviation_and_the_run_count(runs, table_format, label, by):
    deviation = 100 * runs.headline.sel(task="matching").values[:3].std(ddof=1)
    output = hpdask.table(runs, group_by="method", task="matching", format=table_format, by=by)
    for expected in (label, f"{deviation:.2f}", "runs", "sample standard deviation"):
        assert expected in output
    assert "interval" not in output


def test_csv_keeps_a_key_named_method_apart_from_the_method_line(runs):
    frame = pd.read_csv(io.StringIO(hpdask.table(runs, group_by="method", task="matching", format="csv")))
    assert frame["metadata.method"].tolist() == ["nce", "a_b"]
    assert frame["method"].str.startswith("split full").all()


def test_several_keys_give_single_runs_without_a_deviation(runs):
    rows = get_rows(runs, group_by=["method", "seed"], task="matching")
    assert len(rows) == 6
    assert (rows["nce, seed=2"]["descriptors"], rows["nce, seed=2"]["matching std"]) == ("run1", None)


def test_variants_and_incomparable_scores_are_not_averaged(runs):
    scores = list_scores(runs)[:3]
    settings = [{}, {"distance": "l1"}, {"normalize": "pcapl"}, {"transform": "unit"}, {"ap": "step"}]
    dataset = build_dataset([replace(score, **setting) for setting in settings for score in scores], "official")
    tables = json.loads(hpdask.table(dataset, group_by="method", task="matching", format="json"))
    assert [[row["runs"] for row in table["rows"]] for table in tables] == [[3, 3, 3, 3], [3]]


def test_two_names_of_the_same_data_are_one_run(runs):
    alias = runs.sel(descriptor=["run0"]).assign_coords(descriptor=["best"])
    note = "run0 and best have the same data, and count as one run"
    assert get_rows(runs, alias, task="matching")["nce"] == get_rows(runs, task="matching")["nce"] | {"note": note}


def test_run_without_a_task_is_reported(runs):
    row = get_rows(runs.isel(descriptor=[0, 1]), runs.isel(descriptor=[2]).sel(task=["matching"]))["nce"]
    assert "verification is from 2 of 3 runs" in row["note"]
    assert row["verification"] == pytest.approx(100 * runs.headline.sel(task="verification").values[:2].mean())


def test_collapsed_run_puts_its_group_in_the_fair_tie_order(result_store):
    dataset = hpdask.results("bits", "flat", task="retrieval", store=result_store).assign_coords(method="nce")
    row = get_rows(dataset)["nce"]
    assert row["retrieval"] == pytest.approx(100 * dataset.fair_headline.mean().item())
    assert "fair tie order shown" in row["note"]


def test_descriptor_without_the_key_is_reported(runs):
    dataset = runs.assign_coords(method=("descriptor", [*METHODS[:5], ""]))
    rows = get_rows(dataset, task="matching")
    assert (rows["a_b"]["runs"], rows["run5"]["note"]) == (2, "not grouped, since it has no method")
    assert "run5: left out" in hpdask.compare(dataset, group_by="method", task="matching", format="text")


def test_checkpoints_of_one_seed_are_reported(runs):
    dataset = runs.assign_coords(seed=("descriptor", [1, 1, 2, 1, 2, 3]), epoch=("descriptor", [1, 2, 2, 1, 2, 2]))
    rows = get_rows(dataset, task="matching")
    assert rows["nce"]["note"] == "some runs share a seed and differ in epoch, so they are not independent"
    assert rows["a_b"]["note"] == "the runs also differ in epoch"
    assert "not independent" in hpdask.compare(dataset, group_by="method", task="matching").note.item()
    assert "not independent" in hpdask.compare(dataset, group_by="method", task="matching", format="latex")


def test_comparison_agrees_with_an_analysis_of_variance(runs):
    (row,) = hpdask.compare(runs, group_by="method", task="matching").itertuples()
    values = 100 * runs.matching_ap.mean(["noise", "image"]).values.reshape(2, 3, -1)  # [group, run, sequence]
    sequence_count = values.shape[-1]
    run_variances = values.mean(axis=2).var(axis=1, ddof=1) / 3
    residuals = values - values.mean(axis=1, keepdims=True)
    interaction_variance = residuals.var(axis=2, ddof=1).sum() / (3 * 2)
    differences = values[0].mean(axis=0) - values[1].mean(axis=0)
    sequence_variance = max(differences.var(ddof=1) - interaction_variance, 0) / sequence_count
    degrees = [min(2 * run_variances.sum() ** 2 / (run_variances**2).sum(), 2.5), sequence_count - 1]
    margin = np.sqrt(scipy.stats.t.ppf(0.975, degrees) ** 2 @ [run_variances.sum(), sequence_variance])
    assert (row.first, row.first_runs, row.second_runs, row.verdict) == ("nce", 3, 3, "nce is better")
    assert row.difference == pytest.approx(differences.mean())
    assert row.high - row.difference == pytest.approx(margin, rel=0.03)  # the error of 2,000 resamples


def test_comparison_is_corrected_for_every_row(runs):
    p_values = [hpdask.compare(runs, group_by="method", task=task).p.item() for task in runs.task.values]
    assert hpdask.compare(runs, group_by="method").p.tolist() == bootstrap.apply_holm_correction(p_values)


def test_comparison_needs_two_runs_in_each_group(runs):
    with pytest.raises(hpdask.HpdaskError, match="a_b: left out of matching, since the test needs at least 2 runs"):
        hpdask.compare(runs.isel(descriptor=slice(4)), group_by="method", task="matching")


@pytest.mark.parametrize("table_format", ["text", "latex", "csv", "json"])
def test_comparison_of_single_runs_states_its_limit(runs, table_format):
    options = {"task": "matching", "format": table_format}
    assert "does not cover training randomness" in hpdask.compare(runs.isel(descriptor=[0, 3]), **options)
    assert "training randomness" not in hpdask.compare(runs, group_by="method", **options)


def test_command_line_groups_by_stored_metadata(cli, run_store, runs):
    arguments = ["run*", "--group-by", "method", "--task", "matching", "--store", run_store]
    options = {"group_by": "method", "task": "matching", "format": "text"}
    assert cli("results", *arguments).stdout == hpdask.table(runs, **options) + "\n"
    assert cli("compare", *arguments).stdout == hpdask.compare(runs, **options) + "\n"
    assert cli("compare", *arguments[1:]).stdout == hpdask.compare(runs, mode="ranking", **options) + "\n"


def test_group_label_is_a_key_of_labels_and_order(runs):
    options = {"group_by": ["method", "seed"], "task": "matching"}
    rows = get_rows(runs, labels="a_b, seed=2=Ours", order="a_b, seed=2", **options)
    assert (next(iter(rows)), rows["Ours"]["descriptors"]) == ("Ours", "run4")
    frame = hpdask.compare(runs, group_by="method", task="matching", by="noise", labels={"nce": "NCE"})
    assert list(frame["first"]) == ["NCE"] * 3


@pytest.mark.parametrize("command", ["results", "compare"])
def test_unknown_key_is_rejected(cli, run_store, command):
    arguments = ["--group-by", "loss", "--store", run_store]
    cli.assert_rejected(command, *arguments, expected_message=["--group-by loss: no selected result has"])
