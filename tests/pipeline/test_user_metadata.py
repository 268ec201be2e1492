"""Metadata, and storing scores without their descriptors."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
import synthetic

import hpdask
from hpdask.pipeline import kept_scores
from hpdask.pipeline.user_metadata import assign_metadata
from hpdask.store import maintenance


def count_stored_sequences():
    return len(list(Path("hpdask.zarr/sequences").glob("*/descriptors")))


def test_metadata_is_stored_listed_and_a_coordinate(cli, descriptor_directory, tasks_directory):
    start_time = datetime.now(UTC).replace(microsecond=0)
    items = ["method=nce", "seed=1", "rate=1e-3", "commit=007", "ema=true", "note=a=b"]
    flags = [argument for item in items for argument in ("--metadata", item)]
    cli("evaluate", descriptor_directory, "--tasks-dir", tasks_directory, *flags)
    expected = {"method": "nce", "seed": 1, "rate": 0.001, "commit": "007", "ema": True, "note": "a=b"}
    row = hpdask.list_descriptors().loc["mydesc"]
    assert row["metadata"] == expected
    assert start_time <= row["scored_at"] <= datetime.now(UTC)
    assert "method=nce seed=1" in cli("list").stdout

    scores = hpdask.evaluate("mydesc", tasks_dir=tasks_directory, metadata={"seed": np.int64(2), "epoch": 3})
    assert hpdask.list_descriptors().loc["mydesc", "metadata"] == expected | {"seed": 2, "epoch": 3}
    for dataset in (scores, hpdask.results()):
        assert [dataset[key].item() for key in ("method", "seed", "epoch")] == ["nce", 2, 3]
        assert dataset["scored_at"].values.min() >= np.datetime64(start_time.replace(tzinfo=None))


def test_shared_metadata_skips_a_stored_baseline(descriptor_directory, tasks_directory):
    hpdask.ingest(descriptor_directory, name="base", metadata={"method": "baseline"})
    sources = {"base": "base", "new": synthetic.make_descriptors(1)}
    hpdask.evaluate(sources, tasks_dir=tasks_directory, task="matching", metadata={"method": "nce"})
    hpdask.evaluate("base", "new", tasks_dir=tasks_directory, task="matching", metadata={"new": {"seed": 4}})
    expected = {"base": {"method": "baseline"}, "new": {"method": "nce", "seed": 4}}
    assert hpdask.list_descriptors()["metadata"].to_dict() == expected


def test_describe_stores_metadata(pixels):
    hpdask.describe("meanstd", metadata="seed=3")
    assert hpdask.list_descriptors().loc["meanstd", "metadata"] == {"seed": 3}


@pytest.mark.parametrize(
    ("metadata", "expected_message"),
    [
        ("seed", "write KEY=VALUE"),
        (["seed=1", "seed=2"], "both 1 and 2"),
        ({"split": "a"}, "of their own"),
        ({"learning rate": 1}, "letters, digits"),
        ({"loss": float("nan")}, "finite number"),
        ({"layers": [1, 2]}, "finite number"),
        ({"absent": {"seed": 1}}, "no descriptor named absent"),
    ],
)
def test_invalid_metadata_is_rejected_before_anything_is_stored(descriptor_directory, metadata, expected_message):
    with pytest.raises(hpdask.HpdaskError, match=expected_message):
        hpdask.evaluate(descriptor_directory, metadata=metadata)
    assert not Path("hpdask.zarr").exists()


def test_scores_without_descriptors_serve_tables_comparisons_and_plots(cli, descriptor_directory, tasks_directory):
    sources = {"base": descriptor_directory, "other": synthetic.make_descriptors(1)}
    hpdask.evaluate(sources, tasks_dir=tasks_directory, store="full.zarr")
    hpdask.evaluate(sources, tasks_dir=tasks_directory, keep="scores")
    assert count_stored_sequences() == 0
    hpdask.clean(min_age=0)
    assert hpdask.check() == []
    assert hpdask.table() == hpdask.table(store="full.zarr")
    assert hpdask.compare().equals(hpdask.compare(store="full.zarr"))
    cli("report", "--out", "report.html")
    assert hpdask.list_descriptors()["megabytes"].tolist() == [0, 0]

    cli("evaluate", "base", "--tasks-dir", tasks_directory)
    for arguments in (
        ["evaluate", "base", "--tasks-dir", tasks_directory, "--distance", "l1"],
        ["evaluate", "base", "--tasks-dir", tasks_directory, "--recompute"],
        ["export", "base", "out"],
    ):
        cli.assert_rejected(*arguments, expected_message="keeps only its scores")
    with pytest.raises(hpdask.HpdaskError, match="keeps only its scores"):
        hpdask.load_descriptors("base")

    cli("evaluate", f"base={descriptor_directory}", "--tasks-dir", tasks_directory, "--distance", "l1")
    assert hpdask.list_descriptors()["keeps"].to_dict() == {"base": "descriptors", "other": "scores"}
    assert hpdask.check() == []


def test_keeping_only_scores_spares_stored_names(cli, descriptor_directory, tasks_directory):
    hpdask.ingest(descriptor_directory, name="base")
    options = ("--tasks-dir", tasks_directory, "--task", "matching", "--keep", "scores")
    cli.assert_rejected("evaluate", "base", *options, expected_message="leaves stored names")
    cli("evaluate", "base", f"copy={descriptor_directory}", *options)
    assert hpdask.list_descriptors()["keeps"].to_dict() == {"copy": "scores", "base": "descriptors"}
    assert hpdask.check() == []
    cli("evaluate", f"base={descriptor_directory}", *options)
    assert hpdask.list_descriptors().loc["base", "keeps"] == "descriptors"
    expected_table = hpdask.table()
    cli("remove", "base", "--keep", "scores")
    assert count_stored_sequences() == 0
    assert hpdask.table() == expected_table


def test_keeping_only_scores_bounds_the_stored_descriptors(tasks_directory, monkeypatch):
    sources = {f"seed{seed}": synthetic.make_descriptors(seed) for seed in range(4)}
    options = {"tasks_dir": tasks_directory, "task": "matching", "distance": {"seed0": "l1", "seed3": "cosine"}}
    expected = hpdask.evaluate(sources, store="full.zarr", **options)
    sequence_counts = []
    remove_values = maintenance.remove_values

    def count_and_remove(*arguments):
        sequence_counts.append(count_stored_sequences())
        remove_values(*arguments)

    monkeypatch.setattr(kept_scores, "MAX_STORED_SOURCES", 3)
    monkeypatch.setattr(maintenance, "remove_values", count_and_remove)
    scores = hpdask.evaluate(sources, keep="scores", **options)
    assert hpdask.table(scores) == hpdask.table(expected)
    assert sequence_counts == [2 * scores.sizes["sequence"]] * 2


def test_model_keeps_its_validation_and_test_scores_under_one_name(pixels):
    def describe_row(batch):
        return batch[:, 32, ::4].astype(np.float32)

    for split in ("holdout-val", "holdout"):
        hpdask.evaluate(describe_row, name="net", split=split, task="matching", keep="scores")
    assert count_stored_sequences() == 0
    assert list(hpdask.list_descriptors()["scored"].items()) == [("net", "holdout,holdout-val")]


def test_metadata_of_a_model_goes_to_its_checkpoints():
    argument = {"net/e2": {"seed": 2}, "net": {"method": "nce", "seed": 1}}
    expected = {"net/e1": {"method": "nce", "seed": 1}, "net/e2": {"method": "nce", "seed": 2}, "network": {}}
    assert assign_metadata(argument, list(expected)) == expected
