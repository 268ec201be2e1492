"""No command deletes data that is in use, or reports a deletion that did not happen."""

import errno
import os
import shutil
import subprocess
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import synthetic

import hpdask
from hpdask import atomic_files
from hpdask.store import descriptors, groups, leases, maintenance, results
from hpdask.store.backend import Store
from tests.helpers import patch_data
from tests.helpers.commands import PROGRAM
from tests.helpers.environment import snapshot_files
from tests.helpers.servers import S3_READ_ONLY_KEYS

PATCH_COUNTS = {"i_one": 12, "v_one": 9}


def make_arrays(seed=0):
    return synthetic.make_descriptors(seed, 4, PATCH_COUNTS)


def count_stored_sequences():
    return len(list(Path("hpdask.zarr/sequences").glob("*/")))


@pytest.mark.expensive
def test_deletion_on_s3(s3):
    import s3fs

    filesystem = s3fs.S3FileSystem(endpoint_url=s3.url, use_listings_cache=False)

    # At a bucket's root, names that start with the bucket's name are listed and kept.
    filesystem.mkdir("lab")
    hpdask.ingest({"lab-net": make_arrays(), "lab": make_arrays(1)}, store="s3://lab")
    assert list(hpdask.list_descriptors(store="s3://lab").index) == ["lab", "lab-net"]
    keys = filesystem.find("lab")
    hpdask.clean(min_age="0", store="s3://lab")
    assert filesystem.find("lab") == keys
    hpdask.remove("lab", store="s3://lab")
    assert len(filesystem.find("lab/sequences")) == 1 + 3 * len(PATCH_COUNTS)
    assert hpdask.check(store="s3://lab") == []

    # Read as a glob, the first prefix would match the second.
    for store in ("s3://bucket/run[1]", "s3://bucket/run1"):
        hpdask.ingest(make_arrays(), name="net", store=store)
    hpdask.remove("net", store="s3://bucket/run[1]")
    assert hpdask.list_descriptors(store="s3://bucket/run[1]").empty
    assert filesystem.find("bucket/run[1]/sequences") == ["bucket/run[1]/sequences/zarr.json"]
    assert hpdask.check("net", store="s3://bucket/run1") == []

    hpdask.ingest(make_arrays(1), name="net", store="s3://bucket/run1", overwrite=True)
    keys = filesystem.find("bucket/run1")
    for command in (["remove", "net"], ["clean", "--min-age=0"]):
        arguments = [*PROGRAM, *command, "--store=s3://bucket/run1"]
        process = subprocess.run(arguments, env=os.environ | S3_READ_ONLY_KEYS, capture_output=True, text=True)
        assert process.returncode == 1, process.stderr
        assert "cannot delete from the store" in process.stderr
    assert filesystem.find("bucket/run1") == keys
    hpdask.clean(min_age="0", store="s3://bucket/run1")
    assert len(filesystem.find("bucket/run1/sequences")) == 1 + 3 * len(PATCH_COUNTS)


@pytest.mark.parametrize("group", ["names", "labels"])
def test_clean_rejects_a_listing_that_may_be_incomplete(cli, descriptor_directory, tasks_directory, group):
    cli("evaluate", descriptor_directory, "--tasks-dir", tasks_directory, "--task=matching")
    shutil.move(f"hpdask.zarr/{group}", "elsewhere")
    snapshot = snapshot_files("hpdask.zarr")
    cli.assert_rejected("clean", "--min-age=0", expected_message=["nothing is deleted", group])
    assert snapshot_files("hpdask.zarr") == snapshot


@pytest.mark.parametrize("deletion", ["remove", "clean"])
def test_deletion_retains_data_of_an_uncommitted_ingest(monkeypatch, caplog, deletion):
    hpdask.ingest(make_arrays(), name="old")
    commit = descriptors.commit_descriptor

    def delete_then_commit(*arguments):
        hpdask.remove("old")
        if deletion == "clean":  # the data is old enough, and the lease is not
            monkeypatch.setattr("hpdask.store.maintenance._read_last_write_time", lambda store, path: 0.0)
            assert hpdask.clean().deleted == 0
        commit(*arguments)

    monkeypatch.setattr(descriptors, "commit_descriptor", delete_then_commit)
    hpdask.ingest(make_arrays(), name="new")
    assert "another run is writing" in caplog.text
    assert hpdask.check() == []
    np.testing.assert_equal(patch_data.read_stored_descriptor("new"), make_arrays())


def test_remove_retains_data_of_an_ingest_that_runs_after_its_listing(monkeypatch):
    hpdask.ingest(make_arrays(), name="old")
    delete = Store.delete

    def delete_then_ingest(store, path):
        delete(store, path)
        if path == "names/old":
            hpdask.ingest(make_arrays(), name="new")

    monkeypatch.setattr(Store, "delete", delete_then_ingest)
    hpdask.remove("old")
    np.testing.assert_equal(patch_data.read_stored_descriptor("new"), make_arrays())


def test_ingest_commits_nothing_if_its_data_was_deleted(monkeypatch):
    hpdask.ingest(make_arrays(), name="net")
    commit = descriptors.commit_descriptor

    def clean_then_commit(*arguments):
        hpdask.clean(min_age="0")
        commit(*arguments)

    monkeypatch.setattr(descriptors, "commit_descriptor", clean_then_commit)
    with pytest.raises(hpdask.HpdaskError, match="nothing was committed; run again"):
        hpdask.ingest(make_arrays(1), name="net", overwrite=True)
    np.testing.assert_equal(patch_data.read_stored_descriptor("net"), make_arrays())


def test_lease_of_a_killed_run_expires(monkeypatch):
    hpdask.ingest(make_arrays(), name="net")
    with monkeypatch.context() as patch:
        expired_time = time.time() - leases.EXPIRY_SECONDS - 1
        patch.setattr(time, "time", lambda: expired_time)
        groups.write_group(Store.from_location(None), "scratch/lease-killed", {})
    hpdask.remove("net")
    assert count_stored_sequences() == 0


def test_clean_frees_the_space_of_an_ingest_that_filled_the_disk(cli, descriptor_directory, monkeypatch):
    hpdask.ingest(make_arrays(), name="net")
    write_file = atomic_files._write_file

    def write_until_full(path, content):
        if count_stored_sequences() > len(PATCH_COUNTS) + 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_file(path, content)

    monkeypatch.setattr(atomic_files, "_write_file", write_until_full)
    cli.assert_rejected(
        "ingest", descriptor_directory, "--threads=1", expected_message=["No space left", "hpdask clean --min-age 0"]
    )
    assert hpdask.clean().deleted == hpdask.clean(min_age=timedelta(hours=1)).deleted == 0
    cli("clean", "--min-age=0")
    assert count_stored_sequences() == len(PATCH_COUNTS)
    assert hpdask.check() == []


@pytest.mark.parametrize("age", ["5", "-1h", "soon", ""])
def test_ambiguous_min_age_is_rejected(cli, age):
    cli.assert_rejected("clean", f"--min-age={age}", expected_message="a number with a unit")


CORRUPTIONS = {
    "truncated": lambda directory: (directory / "e1.csv").write_text("1,2"),
    "empty ref": lambda directory: (directory / "ref.csv").write_text(""),
    "missing": lambda directory: (directory / "t5.csv").unlink(),
    "other width": lambda directory: synthetic.write_descriptors(directory.parent, {"i_one": np.ones((16, 70, 3))}),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_damaged_file_of_another_split_drops_nothing(cli, descriptor_directory, tasks_directory, corruption):
    full_table = cli("evaluate", descriptor_directory, "--tasks-dir", tasks_directory, "--split=full").stdout
    CORRUPTIONS[corruption](descriptor_directory / "i_one")
    for _ in range(2):
        result = cli("evaluate", descriptor_directory, "--tasks-dir", tasks_directory)
        assert "keeps its stored sequence i_one" in result.stderr
    cli.assert_rejected(
        "evaluate", descriptor_directory, "--tasks-dir", tasks_directory, "--split=full", expected_message="i_one"
    )
    descriptor_directory.rename("elsewhere")
    cli("clean", "--min-age=0")
    assert hpdask.results(split="full").sequence.size == 6
    assert cli("evaluate", "mydesc", "--tasks-dir", tasks_directory, "--split=full").stdout == full_table


def test_changed_source_with_a_damaged_file_needs_overwrite(cli, descriptor_directory, tasks_directory):
    cli("ingest", descriptor_directory)
    synthetic.write_descriptors(descriptor_directory, synthetic.make_descriptors(1))
    CORRUPTIONS["truncated"](descriptor_directory / "i_one")
    cli.assert_rejected(
        "evaluate",
        descriptor_directory,
        "--tasks-dir",
        tasks_directory,
        expected_message=["i_one cannot be read", "--overwrite"],
    )
    np.testing.assert_equal(patch_data.read_stored_descriptor("mydesc"), synthetic.make_descriptors())
    cli("evaluate", descriptor_directory, "--tasks-dir", tasks_directory, "--overwrite")
    assert "i_one" not in patch_data.read_stored_descriptor("mydesc")


def test_changed_source_that_lacks_a_sequence_warns_that_it_is_dropped(cli, descriptor_directory, tasks_directory):
    cli("ingest", descriptor_directory)
    synthetic.write_descriptors(descriptor_directory, synthetic.make_descriptors(1))
    shutil.rmtree(descriptor_directory / "i_one")
    result = cli("evaluate", descriptor_directory, "--tasks-dir", tasks_directory)
    assert "loses i_one, which the new data lacks" in result.stderr


def list_result_paths():
    return {f"results/{path.name}" for path in Path("hpdask.zarr/results").glob("*/")}


@pytest.fixture
def store(descriptor_directory, tasks_directory):
    """A store with matching results for two distances."""
    hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory, task="matching", distance=["l1", "l2"], threads=1)
    return Store.from_location(None)


def list_metadata_by_distance(store):
    return sorted(results.list_result_metadata(store), key=lambda metadata: metadata.distance)


def test_remove_results_deletes_one_variant(store):
    l1_metadata, l2_metadata = list_metadata_by_distance(store)
    maintenance.remove_results(store, [l1_metadata])
    assert results.list_result_metadata(store) == (l2_metadata,)
    assert list_result_paths() == {l2_metadata.result_path}
    assert hpdask.results("mydesc").distance.item() == "l2"
    assert hpdask.check() == []


def test_remove_results_retains_a_result_that_other_metadata_shares(store):
    l1_metadata, _ = list_metadata_by_distance(store)
    other_metadata = replace(l1_metadata, split="copy")
    results.write_result_metadata(store, [(descriptors.require_descriptor(store, "mydesc"), other_metadata)])
    maintenance.remove_results(store, [l1_metadata])
    assert l1_metadata not in results.list_result_metadata(store)
    assert groups.open_if_valid(store, l1_metadata.result_path)
    maintenance.remove_results(store, [other_metadata])
    assert l1_metadata.result_path not in list_result_paths()


@pytest.mark.parametrize("fault", ["incomplete listing", "corrupt metadata"])
def test_remove_results_deletes_nothing_unless_all_metadata_is_readable(store, fault):
    l1_metadata, l2_metadata = list_metadata_by_distance(store)
    if fault == "incomplete listing":
        Path(store.url, "labels/zarr.json").unlink()
    else:
        Path(store.url, l2_metadata.path, "zarr.json").write_text("{")
    snapshot = snapshot_files("hpdask.zarr")
    with pytest.raises(hpdask.HpdaskError, match="nothing is deleted"):
        maintenance.remove_results(store, [l1_metadata])
    assert snapshot_files("hpdask.zarr") == snapshot


def test_remove_results_retains_data_while_another_run_writes(store, caplog):
    l1_metadata, l2_metadata = list_metadata_by_distance(store)
    with leases.hold_lease(store):
        maintenance.remove_results(store, [l1_metadata])
    assert "another run is writing" in caplog.text
    assert results.list_result_metadata(store) == (l2_metadata,)
    assert groups.open_if_valid(store, l1_metadata.result_path)
    hpdask.clean(min_age="0")
    assert list_result_paths() == {l2_metadata.result_path}
