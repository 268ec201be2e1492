"""Scoring on validation splits, and keeping their results apart from test results."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import synthetic

import hpdask
from hpdask import HpdaskError
from hpdask.api.results import get_metrics
from hpdask.kernels import pair_sampling
from hpdask.pipeline import sample_tasks
from hpdask.pipeline.splits import list_splits
from hpdask.protocol import Split, official, task_sampling
from hpdask.store import patch_sets
from hpdask.store.backend import Store
from tests.helpers import oracle, patch_data
from tests.helpers.records import assert_scores_match

#: Split holdout tests i_0, i_2 and v_1, and trains on the others.
PATCH_COUNTS = {"i_0": 9, "i_1": 40, "i_2": 8, "v_0": 35, "v_1": 7, "v_2": 30}
SPLIT = "holdout-val"


def describe_patches(patches):
    return np.asarray(patches)[..., 6::13, 6::26].reshape(len(patches), -1)


def describe_pixels(pixels):
    return {name: np.stack(list(map(describe_patches, stack))).astype(np.float32) for name, stack in pixels.items()}


def read_files(directory="hpdask.zarr"):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def list_task_rows():
    return set(Store.from_location(None).list_members("tasks"))


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """A store with patches and sampled tasks, and the descriptors of those patches."""
    directory = tmp_path_factory.mktemp("validation") / "store"
    pixels = patch_data.make_patch_arrays(counts=PATCH_COUNTS)
    patch_sets.write_patch_set(Store.from_location(directory), pixels)
    hpdask.tasks(store=directory)
    return directory, describe_pixels(pixels)


@pytest.fixture
def arrays(template):
    """Descriptors of the patches in the test's own store."""
    directory, descriptors = template
    shutil.copytree(directory, "hpdask.zarr")
    return descriptors


def write_expected_tasks(split):
    """Write the task files that docs/metrics.md describes. No patch of the test data is flat."""
    directory = Path("expected")
    directory.mkdir()
    patch_counts = np.array([PATCH_COUNTS[sequence] for sequence in split.test])
    sizes = task_sampling.scale_task_sizes(patch_counts.sum())
    tables = pair_sampling.sample_verification(patch_counts, sizes.pairs, 42)
    tables |= task_sampling.sample_retrieval([np.ones(count, bool) for count in patch_counts], sizes, 42)
    sample_tasks.write_task_files(directory, split, tables)
    sample_tasks.write_splits(directory, [split])
    return directory


def test_scores_of_files_match_the_oracle(cli, arrays):
    split = list_splits(Store.from_location(None), None)[SPLIT]
    directory = write_expected_tasks(split)
    source = synthetic.write_descriptors(Path("cells"), arrays)
    options = ["--split", SPLIT, "--split", "holdout", "--normalize", "none", "--normalize", "pcapl", "--pool", "refs"]
    plain, normalized, test, _ = cli.evaluate_json(source, *options)
    assert_scores_match(plain, oracle.Oracle(arrays, directory, SPLIT).score_all_tasks().to_record())
    normalized_arrays = oracle.normalize(arrays, split.train, "pcapl")
    expected = oracle.Oracle(normalized_arrays, directory, SPLIT).score_all_tasks().to_record()
    assert_scores_match(normalized, expected, 1e-4, 1e-4)
    expected_pool = oracle.Oracle(arrays, directory, SPLIT).score_retrieval(["refs"])[0, 0, :, 1].mean()
    assert plain["retrieval"]["hard"]["refs"] == pytest.approx(expected_pool, abs=1e-9)
    assert plain["settings"]["tasks"].endswith("seed 42, validation")
    assert test["settings"]["tasks"].endswith("seed 42")


def test_unnamed_sources_cache_the_tasks_in_the_users_store(arrays):
    default_rows = list_task_rows()
    metrics = get_metrics(hpdask.evaluate(arrays, split=SPLIT))
    assert len(list_task_rows() - default_rows) == 2
    files = read_files()
    model_scores = hpdask.evaluate(describe_patches, split=SPLIT)
    assert get_metrics(model_scores) == metrics
    assert read_files() == files
    assert hpdask.evaluate(arrays, task="matching").split.item() == "full"


def test_dry_run_writes_nothing(arrays):
    files = read_files()
    for name in (None, "cells"):
        plan = hpdask.evaluate(arrays, name=name, split=SPLIT, dry_run=True)
        assert [(step.split, step.cached) for step in plan.steps] == [(SPLIT, False)] * 3
    assert read_files() == files


def test_concurrent_runs_agree(arrays):
    barrier = threading.Barrier(2)

    def run_evaluation(_):
        barrier.wait()
        return get_metrics(hpdask.evaluate(arrays, split=SPLIT))

    default_rows = list_task_rows()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(run_evaluation, range(2))
    assert first == second
    assert len(list_task_rows() - default_rows) == 2
    assert hpdask.check() == []


def test_replaced_patches_get_new_tasks(arrays):
    hpdask.evaluate(arrays, name="cells", split=SPLIT, task="retrieval")
    pixels = patch_data.make_patch_arrays(counts=PATCH_COUNTS)
    for stack in pixels.values():
        stack[0, 1::2] = 128  # retrieval excludes flat patches
    hpdask.ingest(patch_data.write_release("release", pixels), overwrite=True)
    hpdask.tasks()
    with pytest.raises(HpdaskError, match="has no results"):
        hpdask.results()
    scores = hpdask.evaluate("cells", split=SPLIT, task="retrieval")
    assert set(scores.query_patch.values.ravel() % 2) == {0}


def test_maintenance_commands(cli, arrays):
    default_rows = list_task_rows()
    metrics = get_metrics(hpdask.evaluate(arrays, name="cells", split=SPLIT))
    assert hpdask.list_descriptors().scored["cells"] == SPLIT
    cli("clean", "--min-age", "0")
    cli("check")
    assert get_metrics(hpdask.results()) == metrics
    for path in list_task_rows() - default_rows:
        next(Path("hpdask.zarr", path).glob("*/c.*")).write_bytes(b"corrupt")
    assert get_metrics(hpdask.evaluate("cells", split=SPLIT, recompute=True)) == metrics
    cli("remove", "cells")
    cli("clean", "--min-age", "0")
    assert list_task_rows() == default_rows


def test_validation_results_leave_default_reports_unchanged(cli, arrays):
    sources = {"cells": arrays, "half": {name: rows[..., :7] for name, rows in arrays.items()}}
    hpdask.evaluate(sources, split="holdout", task="matching")

    def render_reports():
        commands = [["results"], ["results", "cells"], ["compare"], ["compare", "half", "cells (l2)"]]
        return [cli(*command).stdout for command in commands], get_metrics(hpdask.results())

    expected = render_reports()
    scores = hpdask.evaluate(sources, split=SPLIT, task="matching", distance=["l2", "l1"])
    assert render_reports() == expected
    assert SPLIT not in hpdask.report().read_text()
    assert f"--split {SPLIT} shows them" in cli("results").stderr
    assert "validation)" in cli("results", "--split", SPLIT).stdout
    assert "validation)" in hpdask.report(split=SPLIT).read_text()
    assert hpdask.results("cells (l1)").split.item() == SPLIT
    assert SPLIT in hpdask.compare(scores.sel(descriptor="half"), "cells", format="text")
    cli.assert_rejected("results", "--split", SPLIT, "--published", expected_message="for the official tasks")


def test_official_validation_split_needs_only_the_patches_of_its_test_sequences():
    """A download would fail, since the tests' task URL is invalid."""
    split = list_splits(Store.from_location(None), None)["a-val"]
    pixels = patch_data.make_patch_arrays(counts=dict.fromkeys(split.test, 3))
    descriptors = describe_pixels(pixels)
    with pytest.raises(HpdaskError, match=r"no patches of i_crownnight, .* `hpdask ingest PATCHES`"):
        hpdask.evaluate(descriptors, split="a-val")
    patch_sets.write_patch_set(Store.from_location(None), pixels)
    hpdask.ingest({"cells": descriptors | {split.train[0]: descriptors[split.test[0]]}})
    assert tuple(hpdask.evaluate("cells", split="a-val").sequence.values) == split.test
    with pytest.raises(HpdaskError, match="has 2 rows in each image, but the tasks were sampled for 3 patches"):
        hpdask.evaluate({name: rows[:, :2] for name, rows in descriptors.items()}, split="a-val", task="matching")


def test_splits_of_a_task_directory(arrays):
    definitions = {
        "mine": {"test": ["i_0"], "train": ["i_1", "v_0"]},
        "a": {"test": ["i_0"], "train": ["i_1", "v_0"]},
        "a-val": {"test": ["v_2"]},
    }
    Path("tasks").mkdir()
    Path("tasks/splits.json").write_text(json.dumps(definitions))
    splits = list_splits(Store.from_location(None), "tasks")
    assert list(splits) == ["mine", "mine-val", "a", "a-val"]
    assert splits["a-val"] == Split("a-val", ("v_2",))
    for name, expected_sequences in {"mine-val": ["i_1", "v_0"], "a-val": ["v_2"]}.items():
        scores = hpdask.evaluate(arrays, split=name, tasks_dir="tasks", task="matching")
        assert scores.sequence.values.tolist() == expected_sequences


def test_sampled_splits_are_listed_before_the_official_ones(arrays):
    splits = list_splits(Store.from_location(None), None)
    assert list(splits) == ["full", "holdout", SPLIT, "a", "a-val", "b", "b-val", "c", "c-val", "illum", "view"]
    assert splits["full"].test == tuple(PATCH_COUNTS)
    assert splits["a"] == official.SPLITS["a"]


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("full-val", "needs at least 2 train sequences"), ("z-val", "unknown split 'z-val'"), ("a-val-val", "unknown")],
)
def test_invalid_validation_split_is_rejected(arrays, name, expected_message):
    with pytest.raises(HpdaskError, match=expected_message):
        hpdask.evaluate(arrays, split=name)
