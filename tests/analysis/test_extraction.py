"""A Dataset gives the same output as the same selection by stored names, or is rejected with the cause."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import synthetic
import xarray as xr

import hpdask
from hpdask import plots
from hpdask.analysis import selection
from hpdask.analysis.dataset_schema import VARIABLES
from hpdask.analysis.schema import HEADLINE_POOL_KEYS
from hpdask.protocol import TASKS
from hpdask.store.backend import Store
from tests.analysis.table_parsing import get_rows_by_label, parse_html_cells

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning")


@pytest.fixture(scope="module")
def dataset(variant_store):
    return hpdask.results(store=variant_store)


def assert_same_scores(dataset, *names, store, split=None, task=None):
    """Compare the `Score` values, which are the only input of tables, comparisons and plots."""
    actual_scores = selection.select_scores([dataset], None, None, None)
    expected_scores = selection.select_scores(names, split, task, store)
    assert len(actual_scores) == len(expected_scores) > 0
    for actual, expected in zip(actual_scores, expected_scores, strict=True):
        assert actual.is_duplicate(expected)
        assert expected.is_duplicate(actual)  # so neither has an array that the other lacks


INNER_DIMS = ["sequence", "query", "noise", "image", "negatives", "pool", "task", "bin", "match_byte"]

SELECTIONS = {
    "copy": (lambda scores: scores.copy(deep=True), [], {}),
    "pickle": (lambda scores: pickle.loads(pickle.dumps(scores)), [], {}),
    "one descriptor": (lambda scores: scores.sel(descriptor="sift"), ["sift (l2)"], {}),
    "one variant": (lambda scores: scores.sel(descriptor="sift (cosine)"), ["sift (cosine)"], {}),
    "descriptors": (lambda scores: scores.sel(descriptor=["sift", "bits"]), ["sift (l2)", "bits"], {}),
    "one split": (lambda scores: scores.sel(split="a"), [], {"split": "a"}),
    "splits": (lambda scores: scores.sel(split=["full", "a"]), [], {"split": ["full", "a"]}),
    "one task": (lambda scores: scores.sel(task="retrieval"), [], {"task": "retrieval"}),
    "tasks": (lambda scores: scores.sel(task=["matching", "verification"]), [], {"task": TASKS[:2]}),
    "scalars": (
        lambda scores: scores.sel(descriptor="bits", split="a", task="matching"),
        ["bits"],
        {"split": "a", "task": "matching"},
    ),
    "dropped scalars": (lambda scores: scores.isel(descriptor=0, split=0, drop=True), ["bits"], {"split": "a"}),
    "isel": (lambda scores: scores.isel(descriptor=[1, 0]), ["partial", "bits"], {}),
    "transpose": (lambda scores: scores.transpose(), [], {}),
    "reversed": (lambda scores: scores.isel({dim: slice(None, None, -1) for dim in INNER_DIMS}), [], {}),
    "no derived variables": (lambda scores: scores.drop_vars(["headline", "retrieval_ap"]), [], {}),
    "no attributes": (lambda scores: scores.drop_attrs(), [], {}),
    "extra variable": (lambda scores: scores.assign(percent=100 * scores.headline), [], {}),
    "unused dimension": (lambda scores: scores.sel(task="matching", query=0), [], {"task": "matching"}),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_selection_has_the_scores_of_the_stored_names(dataset, variant_store, name):
    select, names, options = SELECTIONS[name]
    assert_same_scores(select(dataset), *names, store=variant_store, **options)


def test_selection_gives_identical_output(dataset, variant_store, tmp_path):
    selected = dataset.sel(descriptor=["sift (cosine)", "bits"], split="a")
    names = ["sift (cosine)", "bits"]
    options = {"split": "a", "store": variant_store}
    for by in (None, "sequence"):
        assert hpdask.table(selected, format="json", by=by) == hpdask.table(names, format="json", by=by, **options)
    assert hpdask.compare(selected, format="json") == hpdask.compare(names, format="json", **options)
    assert hpdask.results(selected).identical(hpdask.results(names, **options))
    assert hpdask.table(names, format="html", **options) in selected._repr_html_()
    assert "sift (cosine)" in hpdask.report(selected, out=tmp_path / "report.html").read_text()


def test_plot_accepts_a_renamed_selection(dataset, variant_store):
    def get_sequence_scores(figure):
        return figure.select_one({"name": "versus"}).data_source.data["a"].tolist()

    renamed = dataset.sel(descriptor=["sift", "bits"], split="a").assign_coords(descriptor=["A", "B"])
    expected = plots.versus("sift (l2)", "bits", a="sift", b="bits", split="a", store=variant_store)
    assert get_sequence_scores(plots.versus(renamed, a="A", b="B")) == get_sequence_scores(expected)


def test_large_pools_can_be_selected(dataset):
    scores = dataset.sel(descriptor="sift", split="a")
    expected = get_rows_by_label(scores)["sift"]
    assert "retrieval refs" in expected
    actual = get_rows_by_label(scores.sel(pool=[*HEADLINE_POOL_KEYS["python"], "all"]))["sift"]
    assert actual == {key: value for key, value in expected.items() if "refs" not in key}


@pytest.mark.parametrize("is_scalar", [False, True])
@pytest.mark.parametrize("dim", ["descriptor", "split"])
def test_selections_can_be_concatenated(dataset, variant_store, dim, is_scalar):
    parts = [dataset.isel({dim: index if is_scalar else [index]}) for index in range(dataset.sizes[dim])]
    assert_same_scores(xr.concat(parts, dim), store=variant_store)


def test_results_with_different_sequences_can_be_concatenated(variant_store):
    parts = [hpdask.results("sift", split=split, store=variant_store) for split in ("a", "full")]
    assert parts[0].sizes["sequence"] < parts[1].sizes["sequence"]
    assert_same_scores(xr.concat(parts, "split", join="outer"), "sift", store=variant_store)


@pytest.fixture(scope="module")
def mixed_dataset(variant_store):
    """Results with different tie orders, pools, splits and tasks."""
    parts = [
        hpdask.results("sift", store=variant_store),
        hpdask.results("bits", ties="fair", store=variant_store),
    ]
    with_all_tasks = xr.concat(parts, "descriptor", join="outer")
    matching_only = hpdask.results("partial", split="a", store=variant_store)
    # xarray requires coords="minimal" if a dimension is missing from some Datasets.
    return xr.concat([with_all_tasks, matching_only], "descriptor", join="outer", coords="minimal")


def test_results_with_different_pools_and_tie_orders_can_be_concatenated(mixed_dataset, variant_store):
    assert_same_scores(mixed_dataset.sel(split="a"), "sift", "bits", "partial", split="a", store=variant_store)
    assert_same_scores(mixed_dataset.sel(split="full"), "sift", "bits", split="full", store=variant_store)
    fair_table = hpdask.table(mixed_dataset.sel(descriptor="bits"))
    assert fair_table == hpdask.table("bits", ties="fair", store=variant_store)
    assert fair_table != hpdask.table("bits", store=variant_store)


def round_trip_zarr(dataset):
    dataset.to_zarr("scores.zarr")
    return xr.open_zarr("scores.zarr")


def round_trip_netcdf(dataset):
    dataset.to_netcdf("scores.nc", engine="scipy")
    return xr.load_dataset("scores.nc", engine="scipy")


@pytest.mark.parametrize("round_trip", [round_trip_zarr, round_trip_netcdf])
@pytest.mark.parametrize("source", ["dataset", "mixed_dataset"])
def test_saved_dataset_keeps_its_scores(request, round_trip, source):
    original = request.getfixturevalue(source)
    assert_same_scores(round_trip(original), original, store=None)


def test_saved_dataset_keeps_special_characters(result_store):
    assert_same_scores(round_trip_netcdf(hpdask.results(store=result_store)), store=result_store)


def test_renamed_descriptors_are_shown_under_their_new_names(dataset):
    scores = dataset.sel(descriptor=["sift", "bits"], split="a")
    original_rows = get_rows_by_label(scores)
    swapped = scores.assign_coords(descriptor=["bits", "SIFT"])
    rows = get_rows_by_label(swapped, json="scores.json")
    assert rows == {
        "bits": original_rows["sift"] | {"descriptor": "bits"},
        "SIFT": original_rows["bits"] | {"descriptor": "SIFT"},
    }
    assert {row[1] for row in parse_html_cells(swapped._repr_html_().split("<details>")[0])} == {"bits", "SIFT"}
    assert set(hpdask.compare(swapped)["second"]) == {"SIFT"}
    assert [record["descriptor"] for record in json.loads(Path("scores.json").read_text())] == ["bits", "SIFT"]


def test_renamed_score_is_matched_to_its_stored_descriptor_by_content(dataset, variant_store):
    renamed = dataset.sel(descriptor=["sift"], split="a").assign_coords(descriptor=["bits"])
    (score,) = selection.select_scores([renamed], None, None, None)
    assert selection.find_scored_descriptor(Store.from_location(variant_store), score).name == "sift"
    hpdask.ingest(synthetic.make_descriptors(5), name="sift", store="other.zarr")
    assert selection.find_scored_descriptor(Store.from_location("other.zarr"), score) is None


def test_datasets_and_names_can_be_mixed(dataset, variant_store):
    options = {"split": "a", "store": variant_store}
    expected = hpdask.compare("bits", "partial", format="text", **options)
    assert hpdask.compare(dataset.sel(descriptor="bits"), "partial", format="text", **options) == expected
    assert hpdask.compare(["bits", dataset.sel(descriptor="partial")], "bits", format="text", **options) == expected


def test_different_results_with_one_name_are_both_shown(dataset):
    scores = dataset.sel(split="a", task="matching")
    parts = [scores.sel(descriptor=name).assign_coords(descriptor="net") for name in ("sift", "bits")]
    assert set(get_rows_by_label(parts)) == {"net #1", "net #2"}
    assert list(hpdask.results(parts).descriptor) == ["net", "net #2"]


INCOMPLETE_DATASETS = {
    "sequence": (lambda scores: scores.drop_sel(sequence="v_one"), "subset along 'sequence', without 'v_one'"),
    "query": (lambda scores: scores.isel(query=slice(10)), "subset along 'query', without 10"),
    "noise": (lambda scores: scores.sel(noise="easy"), "subset along 'noise', without 'hard'"),
    "image": (lambda scores: scores.sel(image=[1, 2]), "subset along 'image'"),
    "negatives": (lambda scores: scores.sel(negatives="intra"), "subset along 'negatives'"),
    "official pool": (lambda scores: scores.sel(pool=["100", "all"]), "subset along 'pool', without '500'"),
    "dropped variable": (lambda scores: scores.drop_vars("verification_counts"), "'verification_counts' is missing"),
    "dropped task": (lambda scores: scores.sel(task="matching", drop=True), "'task' was dropped"),
    "headline only": (lambda scores: scores[["headline"]], "'provenance' is missing"),
    "DataArray": (lambda scores: scores.headline, "a DataArray does not hold whole scores"),
    "mean over noise": (lambda scores: scores.mean("noise"), "'noise' was dropped or reduced over"),
    "mean over splits": (lambda scores: scores.mean("split"), "'provenance' is missing"),
    "percent": (lambda scores: 100 * scores, "values of 'headline' for bits on split a were changed"),
    "rounded": (lambda scores: scores.assign(query_ap=scores.query_ap.round(2)), "values of 'query_ap'"),
    "shifted": (lambda scores: scores.roll(descriptor=1), "were changed"),
    "masked": (lambda scores: scores.where(scores.descriptor == "sift"), "for bits on split a were changed"),
    "relabelled noise": (lambda scores: scores.assign_coords(noise=["tough", "hard", "easy"]), "were changed"),
    "relabelled split": (lambda scores: scores.assign_coords(split=["full", "a"]), "'split' of bits was changed"),
    "relabelled task": (lambda scores: scores.assign_coords(task=["v", "m", "r"]), "unknown label 'v'"),
    "new dimension": (lambda scores: scores.expand_dims(run=2), "unexpected dimension 'run'"),
}


@pytest.mark.parametrize("name", INCOMPLETE_DATASETS)
def test_incomplete_dataset_is_rejected_with_the_cause(dataset, name):
    modify, cause = INCOMPLETE_DATASETS[name]
    with pytest.raises(hpdask.HpdaskError, match=cause):
        hpdask.table(modify(dataset))


@pytest.mark.parametrize("name", VARIABLES)
def test_change_in_place_is_detected(dataset, name):
    scores = dataset.sel(descriptor=["bits"], split=["full"]).copy(deep=True)
    values = scores[name].values
    values.flat[0] = "v_other" if values.dtype == object else values.flat[0] - np.ones((), values.dtype)
    with pytest.raises(hpdask.HpdaskError, match=f"values of '{name}'"):
        hpdask.table(scores)


def test_empty_selection_is_rejected(dataset):
    with pytest.raises(hpdask.HpdaskError, match="no scores for the selected"):
        hpdask.table(dataset.sel(descriptor="partial", task="retrieval"))


def test_notebook_shows_a_ranking_only_for_whole_scores(dataset):
    assert "<caption>" in dataset.sel(descriptor="bits")._repr_html_()
    assert "<caption>" not in dataset.sel(noise="easy")._repr_html_()
    assert "<caption>" not in (100 * dataset)._repr_html_()


def test_dataframe_is_a_summary_after_selection(dataset):
    frame = dataset.to_dataframe()
    assert list(frame) == ["easy", "hard", "tough", "mean", "fair_mean"]
    selected_frame = dataset.sel(descriptor="bits", task="matching").to_dataframe()
    assert selected_frame.equals(frame.loc[["bits"], :, ["matching"]])
    assert list(dataset.sel(noise="hard").to_dataframe()) == ["hard", "mean", "fair_mean"]


def test_auxiliary_data_stays_out_of_dataframes(variant_store):
    scores = hpdask.results("partial", store=variant_store)
    assert set(scores.headline.coords) == {
        "descriptor",
        "split",
        "task",
        "protocol",
        "distance",
        "ap",
        "normalize",
        "transform",
        "tasks",
        "scored_at",
    }
    frame = scores.to_dataframe(["descriptor", "split", "task", "sequence", "noise", "image"])
    assert "matching_ap" in frame
    assert "matching_right" not in frame


def test_patch_plots_need_the_values_that_were_scored(result_store, tasks_directory):
    renamed = hpdask.results("bits", store=result_store).assign_coords(descriptor=["Binary"])
    assert plots.overlap(renamed, store=result_store).renderers
    other_values = hpdask.evaluate(
        synthetic.make_descriptors(), split="full", task="matching", tasks_dir=tasks_directory
    )
    with pytest.raises(hpdask.HpdaskError, match="patches"):
        plots.overlap(other_values.assign_coords(descriptor=["bits"]), store=result_store)


def test_results_keeps_the_tie_order_of_a_dataset(variant_store):
    fair_scores = hpdask.results("bits", ties="fair", store=variant_store)
    assert not fair_scores.headline.equals(hpdask.results("bits", store=variant_store).headline)
    assert hpdask.results(fair_scores).headline.equals(fair_scores.headline)


def test_dataset_from_zarr_can_be_joined_to_one_in_memory(variant_store):
    hpdask.results("bits", store=variant_store).to_zarr("theirs.zarr")
    theirs = xr.load_dataset("theirs.zarr", engine="zarr")
    joined = xr.concat([hpdask.results("sift", store=variant_store), theirs], "descriptor", join="outer")
    assert hpdask.table(joined) == hpdask.table("sift", "bits", store=variant_store)
