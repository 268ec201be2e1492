"""The requests and bytes that a store on S3 costs, and the chunk cache that limits them."""

import os
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import synthetic

import hpdask
from hpdask.store import descriptors
from hpdask.store.backend import Store
from hpdask.store.chunk_cache import ChunkCache

PATCH_COUNTS = {"i_one": 12, "v_one": 9}


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


@pytest.fixture
def options(s3, synthetic_data):
    return {"store": s3.prefix, "tasks_dir": synthetic_data / "tasks", "split": "full", "threads": 2}


def assert_same_scores(actual, expected):
    assert actual.drop_vars("scored_at").identical(expected.drop_vars("scored_at"))


def test_scoring_downloads_each_chunk_once_and_a_cached_run_none(s3, options, temporary_directory, monkeypatch):
    monkeypatch.setattr(descriptors, "_MAX_SHARD_BYTES", 40_000)  # several shards a sequence
    arrays = synthetic.make_descriptors()
    expected = hpdask.evaluate(arrays, name="net", **options | {"store": "local.zarr"}, pool="all")
    hpdask.ingest(arrays, name="net", store=s3.prefix)
    shard_paths = [request.path for request in s3.select_requests("PUT", "/descriptors/c.")]
    s3.reset()
    assert_same_scores(hpdask.evaluate("net", **options, pool="all"), expected)
    assert Counter(request.path for request in s3.select_requests(None, "/descriptors/c.")) == Counter(shard_paths)
    assert len(s3.select_requests(None, "/sequences/")) <= len(shard_paths) + len(arrays) + 1
    assert s3.count_downloaded_bytes("/sequences/") < 1.05 * sum(array.nbytes for array in arrays.values())
    assert not s3.select_requests("HEAD", "/sequences/")
    assert not list(temporary_directory.iterdir())

    s3.reset()
    assert_same_scores(hpdask.evaluate("net", **options, pool="all"), expected)
    assert {request.method for request in s3.requests} == {"GET"}
    chunk_paths = [request.path for request in s3.select_requests(None, "/c.")]
    assert all("/results/" in path for path in chunk_paths)
    assert len(chunk_paths) == len(set(chunk_paths))
    assert len(s3.requests) < 70


def test_same_data_under_a_second_name_uploads_no_chunk(s3):
    arrays = synthetic.make_descriptors(0, 4, PATCH_COUNTS)
    hpdask.ingest(arrays, name="first", store=s3.prefix)
    s3.reset()
    hpdask.ingest(arrays, name="second", store=s3.prefix)
    assert not s3.select_requests("PUT", "/descriptors/")
    assert hpdask.check("second", store=s3.prefix) == []


def test_table_and_list_read_each_metadata_once_and_no_chunk(s3, options):
    sources = {f"net{seed}": synthetic.make_descriptors(seed, 4) for seed in range(3)}
    scores = hpdask.evaluate(sources, **options)
    expected_table = hpdask.table(scores)
    for run_command, expected in (
        (lambda: hpdask.table(store=s3.prefix), expected_table),
        (lambda: hpdask.table(*sources, store=s3.prefix), expected_table),
        (lambda: hpdask.list_descriptors(store=s3.prefix).scored.tolist(), ["full"] * 3),
    ):
        s3.reset()
        assert run_command() == expected
        object_paths = [request.path for request in s3.select_requests(None, s3.prefix.removeprefix("s3:/"))]
        assert all(path.endswith("zarr.json") for path in object_paths)
        assert len(object_paths) == len(set(object_paths))
        assert len(s3.requests) <= 8 * len(sources) + 6


@pytest.mark.parametrize("size", ["0", "150kB"])
def test_small_or_disabled_cache_changes_no_score(s3, options, monkeypatch, size):
    arrays = synthetic.make_descriptors()
    expected = hpdask.evaluate(arrays, name="net", task="retrieval", **options | {"store": "local.zarr"})
    monkeypatch.setenv("HPDASK_CHUNK_CACHE", size)
    assert_same_scores(hpdask.evaluate(arrays, name="net", task="retrieval", **options), expected)


def test_damage_on_s3_is_an_error_and_damage_in_the_cache_is_not(s3):
    arrays = synthetic.make_descriptors(0, 4, PATCH_COUNTS)
    hpdask.ingest(arrays, name="net", store=s3.prefix)
    store = Store(s3.prefix, chunk_cache=ChunkCache())
    sequence = descriptors.require_descriptor(store, "net").sequences["i_one"]

    def read_sequence():
        return np.stack(list(descriptors.read_images(store, sequence, range(16))))

    np.testing.assert_equal(read_sequence(), arrays["i_one"])
    cached_paths = [path for path in store.chunk_cache.directory.iterdir() if not path.suffix]
    assert len(cached_paths) == 2
    for path in cached_paths:
        os.truncate(path, path.stat().st_size // 2)
    np.testing.assert_equal(read_sequence(), arrays["i_one"])

    store.put(f"{sequence.path}/descriptors/c.0.0.0", b"damaged")
    store.chunk_cache.delete()
    with pytest.raises(hpdask.DamagedStoreError, match="fails its checksum"):
        read_sequence()


def test_cache_is_private_and_bounded_and_replaces_those_of_killed_runs():
    def download(key):
        return np.full(100, int(key), np.uint8)

    killed_cache, live_cache, cache = ChunkCache(), ChunkCache(), ChunkCache(max_bytes=350)
    killed_cache.read("0", None, download)
    live_cache.read("0", None, download)
    os.utime(killed_cache.directory, (0, time.time() - 7200))
    for index in range(8):
        assert cache.read(str(index), range(10, 13), download).tolist() == [index] * 3
        assert sum(path.stat().st_size for path in cache.directory.iterdir()) <= 350
    assert cache.directory.stat().st_mode & 0o777 == 0o700
    assert set(Path(tempfile.gettempdir()).iterdir()) == {live_cache.directory, cache.directory}
