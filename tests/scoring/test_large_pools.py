"""Large pools: their scores against the oracle, their JSON, invalid distractor files, and the size of their graph."""

from pathlib import Path

import numpy as np
import pytest
import synthetic
import zarr
from distributed.protocol import pickle

import hpdask
from hpdask.execution.executors import ThreadExecutor
from hpdask.pipeline import score_requests
from hpdask.readers import distractor_files
from hpdask.scoring import distractor_blocks, large_pools, queries, units
from tests.helpers import oracle
from tests.scoring.descriptor_cases import make_descriptors


def make_random_rows(row_count, seed=0):
    return np.random.default_rng(seed).standard_normal((row_count, 24))


@pytest.mark.parametrize("case", ["repeated_rows", "coarse_bytes", "bits"])
def test_query_ap_matches_the_oracle(tasks_directory, tmp_path, monkeypatch, case):
    descriptors = make_descriptors(case)
    source = synthetic.write_descriptors(tmp_path / case, descriptors, "npy")
    # Each of these rows ties with a positive.
    file_rows = np.concatenate([image for images in descriptors.values() for image in images[[2, 8, 14]]])
    row_count, dim = file_rows.shape
    np.save("extra.npy", file_rows)
    zarr.create_array("extra.zarr", data=file_rows, chunks=(250, dim))
    expected_ap = oracle.Oracle(descriptors, tasks_directory).score_retrieval(["refs", "all", file_rows])[0]

    def evaluate_and_check(**options):
        hpdask.evaluate(
            source, tasks_dir=tasks_directory, split="full", pool=["all", "refs"], recompute=True, **options
        )
        for tie_order, expected_order_ap in zip(oracle.TIE_ORDERS, expected_ap, strict=True):
            query_ap = hpdask.results(ties=tie_order).query_ap.sel(pool=["refs", "all", f"+{row_count}"]).squeeze()
            np.testing.assert_allclose(query_ap, expected_order_ap, rtol=0, atol=1e-14)
        return hpdask.results().drop_vars("scored_at")

    scores = evaluate_and_check(distractors="extra.npy")
    other_patch_count = sum(synthetic.PATCH_COUNTS.values()) - synthetic.PATCH_COUNTS["v_two"]
    pool_sizes = scores.pool_size.sel(sequence="v_two", pool=["refs", "all"]).values.ravel().tolist()
    assert pool_sizes == [5 + other_patch_count, 5 + 16 * other_patch_count]
    assert evaluate_and_check(distractors="extra.zarr", workers=2).identical(scores)

    graph_class = units.TaskGraph
    monkeypatch.setattr(units, "TaskGraph", lambda task_memory_limit: graph_class(0))
    monkeypatch.setattr(distractor_files, "_BLOCK_VALUES", 150 * dim)
    monkeypatch.setattr(distractor_blocks, "_ROWS_PER_TASK", 300)
    monkeypatch.setattr(large_pools, "_MAX_PARTITION_ROWS", 2500)
    for batch_size, query_count in ((47, 20), (200, 40)):
        monkeypatch.setattr(queries, "_MIN_DISTRACTORS_PER_CALL", batch_size)
        monkeypatch.setattr(queries, "_MAX_QUERIES_PER_BLOCK", query_count)
        monkeypatch.setattr(large_pools, "_MAX_QUERIES_PER_TASK", 2 * query_count)
        assert evaluate_and_check(distractors="extra.npy", store=None, threads=2).equals(scores)


def test_large_pools_are_json_keys_outside_the_headline(cli, descriptor_directory, tasks_directory):
    np.save("extra.npy", make_random_rows(500))
    (default_record,) = cli.evaluate_json(descriptor_directory, "--tasks-dir", tasks_directory)
    options = ["--tasks-dir", tasks_directory, "--pool", "all", "--distractors", "mydesc=extra.npy"]
    record, other_record = cli.evaluate_json(descriptor_directory, f"other={descriptor_directory}", *options)
    assert list(record["retrieval"]["easy"])[6:] == ["20000", "all", "+500"]
    assert list(record["fair"]["retrieval"]["easy"])[6:] == ["20000", "all", "+500"]
    assert "+500" not in other_record["retrieval"]["easy"]
    assert record["headline"] == default_record["headline"]

    np.save("extra.npy", make_random_rows(500, seed=1))
    (changed_record,) = cli.evaluate_json(descriptor_directory, *options)
    assert changed_record["retrieval"] != record["retrieval"]


def insert_nan(rows):
    rows[41, 2] = np.nan
    return rows


@pytest.mark.parametrize(
    ("convert", "options", "expected_message"),
    [
        (lambda rows: rows[:, :20], [], "extra.npy: has 20 columns, but mydesc has 24"),
        (
            lambda rows: (abs(rows) * 50).astype(np.uint8),
            [],
            "extra.npy: holds integers in 0..255, but mydesc holds floats",
        ),
        (lambda rows: rows.astype(complex), [], "extra.npy: holds complex128"),
        (lambda rows: rows.ravel(), [], "must be [rows, dim]"),
        (insert_nan, [], "extra.npy, row 42: column 3 is NaN"),
        (np.asarray, ["--normalize", "pcapl"], "cannot go with --normalize"),
        (np.asarray, ["twin=mydesc"], "--distractors NAME=extra.npy"),
    ],
)
def test_invalid_distractor_file_is_rejected(
    cli, descriptor_directory, tasks_directory, convert, options, expected_message
):
    np.save("extra.npy", convert(make_random_rows(100)))
    command = ["evaluate", descriptor_directory, "--tasks-dir", tasks_directory, "--distractors", "extra.npy"]
    cli.assert_rejected(*command, *options, expected_message=expected_message)


def test_zarr_distractor_file_with_a_missing_chunk_is_rejected(cli, descriptor_directory, tasks_directory):
    zarr.create_array("extra.zarr", data=make_random_rows(100), chunks=(30, 24))
    Path("extra.zarr/c/1/0").unlink()
    command = ["evaluate", descriptor_directory, "--tasks-dir", tasks_directory, "--distractors", "extra.zarr"]
    cli.assert_rejected(*command, expected_message="has 3 of its 4 chunks")


def test_graph_for_ten_million_distractors_is_small(tasks_directory, monkeypatch):
    np.lib.format.open_memmap("huge.npy", "w+", np.float32, (10_000_000, 128))  # a sparse file that is never read
    graphs = []

    def record_graph(*arguments):
        graphs.append(units.build_scoring_graph(*arguments))
        return graphs[-1]

    monkeypatch.setattr(score_requests, "build_scoring_graph", record_graph)
    monkeypatch.setattr(ThreadExecutor, "execute_plan", lambda *_: pytest.fail("a dry run executed a plan"))
    plan = hpdask.evaluate(
        synthetic.make_descriptors(dim=128),
        name="mine",
        tasks_dir=tasks_directory,
        distractors="huge.npy",
        memory_limit="1GB",
        dry_run=True,
    )
    assert plan.bytes_to_read > 5e9
    assert plan.peak_memory <= 1e9
    tasks = graphs[-1].tasks
    assert len(pickle.dumps(tasks)) < 1e6
    assert max(len(task.dependencies) for (name, _), task in tasks.items() if name.startswith("sum")) == 8
