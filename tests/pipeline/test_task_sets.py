"""Task files and splits: validation, cache invalidation, and the official tasks."""

import json
import re
from pathlib import Path

import pytest

import hpdask
from hpdask.protocol import official
from hpdask.readers import splits
from tests.pipeline.helpers import make_official_size_arrays, replace_line, truncate_queries, write_synthetic_descriptor


def test_edited_task_file_invalidates_the_scores(compute_scores, descriptor_directory, tasks_directory):
    previous_scores = compute_scores(descriptor_directory)
    truncate_queries(tasks_directory, 29)
    assert compute_scores(descriptor_directory) != previous_scores
    assert hpdask.results().sizes["query"] == 29


def test_edited_split_invalidates_the_scores(compute_scores, descriptor_directory, tasks_directory):
    splits_path = tasks_directory / "splits" / "splits.json"
    for test_sequences in (["i_one", "v_one"], ["i_one", "v_two", "i_two"], ["i_one", "v_one"]):
        splits_path.write_text(json.dumps({"a": {"test": test_sequences}}))
        compute_scores(descriptor_directory, "--task", "matching")
        assert list(hpdask.results().sequence) == test_sequences


def test_tables_of_different_task_files_have_distinct_titles(
    cli, compute_scores, descriptor_directory, tasks_directory
):
    compute_scores(descriptor_directory)
    truncate_queries(tasks_directory, 29)
    compute_scores(write_synthetic_descriptor("other", seed=1))
    titles = {line for line in cli("results").stdout.splitlines() if "split a" in line}
    assert len(titles) == 2


@pytest.mark.parametrize(
    ("stem", "row", "expected_message"),
    [
        ("verif_pos", "v_one,1,60,v_one,2,3", "patch 60 of v_one is out of range"),
        ("verif_neg_inter", "v_one,1,3,v_two,2,81", "patch 81 of v_two is out of range"),
        ("verif_neg_intra", "v_one,6,3,v_one,2,4", "t1 6 is out of range"),
        ("retr_queries", "v_one,-1", "idx -1 is out of range"),
        ("retr_queries", "v_one,1.5", "idx is '1.5'"),
        ("retr_distractors", "i_one,0", "s i_one is not a test sequence"),
    ],
)
def test_invalid_task_row_is_reported_with_its_line_before_scoring(
    cli, descriptor_directory, tasks_directory, stem, row, expected_message
):
    file_name = f"{stem}_split-a.csv"
    replace_line(tasks_directory / file_name, 12, row)
    command = ["evaluate", descriptor_directory, "--tasks-dir", tasks_directory]
    cli.assert_rejected(*command, expected_message=f"{file_name}, line 12: {expected_message}")
    assert not list(Path("hpdask.zarr/results").glob("*/"))


@pytest.mark.parametrize(
    ("split_name", "sequence", "offset"), [("a", "i_zion", -1), ("a", "i_zion", 1), ("b", "i_melon", -1)]
)
def test_official_tasks_need_the_official_patch_counts(split_name, sequence, offset):
    arrays = make_official_size_arrays(split_name, **{sequence: offset})
    with pytest.raises(hpdask.HpdaskError, match=f"{sequence} has {official.PATCH_COUNTS[sequence] + offset} rows"):
        hpdask.evaluate(arrays, split=split_name, task="matching")


def test_official_patch_counts_are_lower_bounds_outside_split_a():
    arrays = make_official_size_arrays("b", i_melon=3)
    scores = hpdask.evaluate(arrays, split="b", task="matching")  # matching needs no task file
    assert scores.tasks.item() == "official"


def test_builtin_splits_and_blob_ids_match_the_official_files(reference_data, official_tasks_directory):
    for split_name, split in official.SPLITS.items():
        expected_split = splits.load_split(split_name, official_tasks_directory)
        assert split.test == expected_split.test
        assert set(split.train) == set(expected_split.train)
    blob_listing = (reference_data / "hpatches" / "task_files.csv").read_text()
    for file_name, blob_id in official.BLOB_IDS.items():
        assert re.search(f"{file_name}.*{blob_id}", blob_listing)
    paths = list(official_tasks_directory.glob("*_split-a.csv"))
    assert len(paths) == 5
    for path in paths:
        assert official.is_official_file(path.name, path.read_bytes())
