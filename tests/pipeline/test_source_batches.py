"""Many descriptors in one run: they finish in turn, in graphs of a bounded size."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import synthetic

import hpdask
from hpdask.execution.executors import Executor
from hpdask.pipeline import source_batches
from hpdask.store import descriptors, groups
from tests.helpers import patch_data

PATCH_COUNTS = {"x": 9, "i_one": 12, "v_one": 9, "y": 9}


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    return {"tasks_dir": synthetic.write_tasks(tmp_path_factory.mktemp("tasks"), PATCH_COUNTS, 50, 5), "threads": 1}


def make_sources(count, dim=4):
    return {f"net{seed}": synthetic.make_descriptors(seed, dim, PATCH_COUNTS) for seed in range(count)}


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    monkeypatch.setattr(source_batches, "MIN_BATCH_SIZE", 2)


@pytest.mark.parametrize("command", ["ingest", "evaluate"])
def test_run_interrupted_halfway_keeps_half_the_descriptors(options, monkeypatch, command):
    sources = make_sources(8)
    write_sequence = descriptors.write_sequence

    def write_or_interrupt(store, stack, **options):
        if np.array_equal(stack, sources["net4"]["i_one"]):
            raise KeyboardInterrupt
        return write_sequence(store, stack, **options)

    monkeypatch.setattr(descriptors, "write_sequence", write_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        getattr(hpdask, command)(sources, metadata={"run": 1}, **options if command == "evaluate" else {"threads": 1})
    listing = hpdask.list_descriptors()
    assert listing.index.tolist() == list(sources)[:4]
    assert listing.metadata.tolist() == [{"run": 1}] * 4
    assert listing.scored.tolist() == ["a" if command == "evaluate" else ""] * 4


def test_graphs_do_not_grow_and_scores_equal_those_of_single_runs(options, monkeypatch):
    task_counts = []
    execute_plan = Executor.execute_plan

    def record_plan(executor, plan):
        task_counts.append(len(plan.graph.tasks))
        return execute_plan(executor, plan)

    monkeypatch.setattr(Executor, "execute_plan", record_plan)
    hpdask.evaluate(make_sources(2), store="two.zarr", **options)
    max_task_count = max(task_counts)
    sources = make_sources(5)
    scores = hpdask.evaluate(sources, distance=["l2", "net4=l1"], **options)
    assert max(task_counts) == max_task_count
    assert scores["descriptor"].values.tolist() == list(sources)
    expected = hpdask.evaluate(sources["net4"], distance="l1", **options)
    np.testing.assert_equal(scores["query_ap"].values[4], expected["query_ap"].values[0])


def test_copy_of_a_name_that_an_earlier_batch_replaces_gets_the_old_data():
    sources = make_sources(3)
    hpdask.ingest(sources["net2"], name="net0")
    del sources["net2"]
    assert hpdask.ingest({**sources, "backup": "net0"}, overwrite=True, threads=1) == ["net0", "net1", "backup"]
    np.testing.assert_equal(patch_data.read_stored_descriptor("backup"), make_sources(3)["net2"])
    np.testing.assert_equal(patch_data.read_stored_descriptor("net0"), sources["net0"])


def test_batch_that_needs_more_memory_does_not_stop_the_others(options):
    wide = {sequence: np.broadcast_to(np.float32(1), (16, 1000, 10**4)) for sequence in PATCH_COUNTS}
    sources = list(make_sources(4).items())
    sources[2:2] = [("wide", wide), ("wider", wide)]
    with pytest.raises(hpdask.MemoryLimitError, match="wide: this job needs at least") as error_info:
        hpdask.evaluate(dict(sources), task="matching", memory_limit="700MB", **options)
    assert error_info.value.results["descriptor"].values.tolist() == ["net0", "net1", "net2", "net3"]


def test_descriptor_of_eleven_sequences_takes_few_inodes(tmp_path):
    patch_counts = {f"i_{index}": 9 for index in range(11)}
    options = {"tasks_dir": synthetic.write_tasks(tmp_path / "tasks", patch_counts, 50, 5), "split": "full"}
    inode_counts = []
    for seed in range(2):
        hpdask.evaluate(synthetic.make_descriptors(seed, 4, patch_counts), name=f"net{seed}", **options)
        inode_counts.append(len(list(Path("hpdask.zarr").rglob("*"))))
    assert inode_counts[1] - inode_counts[0] <= 115


def test_copy_of_a_name_that_a_model_replaces_gets_the_old_data():
    patch_data.store_patches_with_tasks()
    hpdask.describe({"net": "meanstd"})
    expected = patch_data.read_stored_descriptor("net")
    Path("corner_model.py").write_text("def describe(patches):\n    return patches[:, 0, :5]\n")
    hpdask.evaluate({"net": "corner_model.py:describe", "backup": "net"}, overwrite=True, task="matching")
    np.testing.assert_equal(patch_data.read_stored_descriptor("backup"), expected)
    assert hpdask.list_descriptors().dim["net"] == 5


def test_replacing_a_name_does_not_read_the_others_again(options, monkeypatch):
    sources = make_sources(6)
    hpdask.evaluate(sources, task="matching", **options)
    read_paths = []
    find_group = groups.find_group
    monkeypatch.setattr(groups, "find_group", lambda store, path: read_paths.append(path) or find_group(store, path))
    hpdask.evaluate(make_sources(6, dim=3), overwrite=True, task="matching", **options)
    assert max(Counter(path for path in read_paths if path.startswith("labels/")).values()) <= 3
    assert {f"{name}@1" for name in sources} < set(hpdask.list_descriptors().index)


def test_keeping_scores_deletes_the_normalised_copies(options):
    hpdask.evaluate(make_sources(2), task="matching", normalize="pcapl", keep="scores", **options)
    assert not list(Path("hpdask.zarr/sequences").glob("*/"))
    assert hpdask.results()["descriptor"].size == 2
