"""Corrupt data in the store never yields a score, and a failed write loses no committed data."""

import errno
import functools
import itertools
import json
import os
import re
import resource
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import synthetic

import hpdask
from hpdask import atomic_files
from tests.helpers import patch_data
from tests.helpers.commands import PROGRAM
from tests.helpers.environment import snapshot_files

PATCH_COUNTS = {"i_one": 12, "v_one": 9}
STORE = Path("hpdask.zarr")

#: The Dataset variables that hold each task's stored arrays.
TASK_VARIABLES = {
    "verification": [
        "verification_ap",
        "verification_auc",
        "other_ties_verification_ap",
        "other_ties_verification_auc",
        "verification_edges",
        "verification_counts",
    ],
    "matching": ["matching_ap", "matching_success", "matching_right", "patches"],
    "retrieval": ["query_ap", "other_ties_query_ap", "query_sequence", "query_patch", "pool_size"],
}

FIRST_CHUNK = "sequences/*/descriptors/c.0.0.0"
ARRAY_METADATA = "sequences/*/descriptors/zarr.json"
MANIFEST = "manifests/*/zarr.json"
POINTER = "names/mydesc/zarr.json"
DATA_FILES = [FIRST_CHUNK, ARRAY_METADATA, "sequences/*/zarr.json", MANIFEST]


def serialize_array(array):
    return array.tolist() if array.dtype == object else array.tobytes()


def extract_results(dataset):
    """Return the exact content of each result in `dataset`, by descriptor and task."""
    results = {}
    for descriptor_index, descriptor in enumerate(dataset["descriptor"].values.tolist()):
        is_scored = dataset["headline"].notnull().values[descriptor_index, 0]
        for task in dataset["task"].values[is_scored].tolist():
            results[descriptor, task] = {
                name: serialize_array(dataset.variables[name].values[descriptor_index]) for name in TASK_VARIABLES[task]
            }
    assert results
    return results


def load_results(store=None):
    return extract_results(hpdask.results(store=store))


def write_source(seed, directory="mydesc", sequences=PATCH_COUNTS):
    arrays = synthetic.make_descriptors(seed, 4, PATCH_COUNTS)
    return synthetic.write_descriptors(Path(directory), {name: arrays[name] for name in sequences}, "npy")


@pytest.fixture(scope="module")
def evaluator(tmp_path_factory):
    tasks_directory = synthetic.write_tasks(tmp_path_factory.mktemp("tasks"), {"x": 9, **PATCH_COUNTS, "y": 9}, 50, 5)

    def evaluate_source(source="mydesc", **options):
        return extract_results(hpdask.evaluate(source, tasks_dir=tasks_directory, threads=1, **options))

    return evaluate_source


def find_file(pattern, store=STORE):
    return min(store.glob(pattern))


def flip_bit(path):
    content = bytearray(path.read_bytes())
    # In metadata, change a digit, so that the JSON stays well-formed.
    match = re.search(rb'"(shape|patches|hpdask_format|version|manifest|crc32c|counts)": \D*(\d)', content)
    offset = match.start(2) if match else len(content) // 2
    content[offset] ^= 1
    path.write_bytes(content)


def truncate_file(path):
    os.truncate(path, path.stat().st_size // 2)


CORRUPTIONS = {"deleted": Path.unlink, "truncated": truncate_file, "bit flip": flip_bit}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("pattern", [*DATA_FILES, POINTER])
def test_corrupt_descriptor_is_reported_and_ingest_repairs_it(cli, evaluator, pattern, corruption):
    expected = evaluator(write_source(0))
    CORRUPTIONS[corruption](find_file(pattern))
    if pattern == ARRAY_METADATA:  # only other Zarr readers use it
        assert evaluator("mydesc", recompute=True) == expected
    Path("mydesc").rename("moved")
    if pattern != ARRAY_METADATA:
        with pytest.raises(hpdask.HpdaskError, match=r"^mydesc is (damaged in the store|neither a path)"):
            evaluator("mydesc", recompute=True)
    is_name_deleted = pattern == POINTER and corruption == "deleted"
    if not is_name_deleted:
        assert "mydesc is damaged in the store" in cli.assert_rejected("check", expected_message="1 problem").stdout
        cli.assert_rejected("ingest", "mydesc", expected_message="mydesc is damaged in the store")
    Path("moved").rename("mydesc")
    cli("ingest", "mydesc")
    assert cli("check").stdout == "no problems\n"
    assert load_results() == evaluator(recompute=True) == expected


@pytest.mark.parametrize("container", ["directory", "zip", "gztar"])
def test_corruption_error_contains_a_working_repair_command(cli, evaluator, container):
    if container == "directory":
        source = write_source(0, "user's data")
    else:
        source = shutil.make_archive("user's data", container, write_source(0))
    expected = evaluator(f"-a name={source}", store="my store")
    flip_bit(find_file(FIRST_CHUNK, Path("my store")))
    with pytest.raises(hpdask.DamagedStoreError) as error_info:
        evaluator(f"-a name={source}", store="my store", distance="l1")
    (message,) = hpdask.check(store="my store")
    _, command = message.split("To repair it, run: ")
    assert command in str(error_info.value)
    program, *arguments = shlex.split(command)
    assert program == "hpdask"
    cli(*arguments)
    assert evaluator("-a name", store="my store", recompute=True) == expected


def test_ingesting_arrays_again_repairs_them():
    arrays = synthetic.make_descriptors(0, 4, PATCH_COUNTS)
    hpdask.ingest(arrays, name="net", distance="l1")
    for pattern in DATA_FILES:
        flip_bit(find_file(pattern))
        messages = hpdask.check() if pattern == MANIFEST else hpdask.check("net")
        assert messages
        hpdask.ingest(arrays, name="net")
        assert hpdask.check() == []
    assert hpdask.list_descriptors().distance.item() == "l1"


@pytest.mark.parametrize("suffix", [b"", b"\0\0"])
def test_check_verifies_a_shard_index_and_scoring_does_not_need_it(evaluator, suffix):
    expected = evaluator(write_source(0))
    shard_path = find_file(FIRST_CHUNK)
    shard_path.write_bytes(shard_path.read_bytes()[:-1] + suffix)
    assert "fails its checksum" in hpdask.check()[0]
    assert evaluator(recompute=True) == expected


def test_table_of_a_damaged_result_is_right_or_an_error(evaluator):
    evaluator(write_source(0))
    expected = hpdask.table()
    flip_bit(find_file("results/*/verification_counts/c.*"))
    assert hpdask.table() == expected  # from the summary, which has its own checksum
    with pytest.raises(hpdask.DamagedStoreError, match="a result of mydesc is damaged"):
        hpdask.table(by="change")


def test_swapped_chunk_with_a_valid_checksum_is_detected(evaluator):
    evaluator(write_source(0))
    chunk_path = find_file(FIRST_CHUNK)
    shard = chunk_path.read_bytes()
    chunk_bytes = int.from_bytes(shard[-12:-4], "little")  # the last entry of the shard's index
    chunk_path.write_bytes(shard[chunk_bytes : 2 * chunk_bytes] + shard[chunk_bytes:])
    with pytest.raises(hpdask.DamagedStoreError, match="mydesc is damaged"):
        evaluator(recompute=True)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize(
    "pattern",
    ["results/*/query_ap/c.*", "results/*/zarr.json", "labels/*/zarr.json", "tasks/*/*/c.*", "scratch/*/*.json"],
)
def test_corrupt_derived_data_is_recomputed(evaluator, pattern, corruption):
    expected = evaluator(write_source(0))
    CORRUPTIONS[corruption](find_file(pattern))
    is_uncommitted = corruption == "deleted" and pattern.endswith("json")
    if pattern.startswith(("results", "labels")) and not is_uncommitted:
        assert "hpdask evaluate" in hpdask.check()[0]
    with suppress(hpdask.DamagedStoreError):
        assert load_results().items() <= expected.items()
    assert evaluator() == evaluator(recompute=True) == load_results() == expected
    assert hpdask.check() == []


@pytest.mark.parametrize("corruption", ["deleted", "truncated"])
@pytest.mark.parametrize("key", ["zarr.json", "results/zarr.json"])
def test_ingest_repairs_format_markers(evaluator, key, corruption):
    expected = evaluator(write_source(0))
    CORRUPTIONS[corruption](STORE / key)
    assert load_results() == expected
    assert f"{STORE / key} is damaged" in hpdask.check()[0]
    hpdask.ingest("mydesc")
    assert hpdask.check() == []


def test_check_verifies_patches_and_sampled_tasks():
    patch_data.store_patches_with_tasks()
    hpdask.describe("meanstd")
    assert hpdask.check() == []
    for pattern in ("patches/*/patches/c.0.0.0", "tasks/*/pairs/c.0", FIRST_CHUNK):
        flip_bit(find_file(pattern))
    repair_commands = [re.findall("`hpdask (.*?)`", message) for message in hpdask.check(STORE)]
    assert repair_commands == [["ingest", "cut"], ["tasks"], ["describe"]]


def test_newer_format_is_rejected_and_not_modified(cli, evaluator):
    evaluator(write_source(0))
    marker = json.loads((STORE / "zarr.json").read_text())
    (STORE / "zarr.json").write_text(json.dumps({**marker, "attributes": {"hpdask_format": 3}}))
    snapshot = snapshot_files(STORE)
    for command in ("evaluate mydesc", "ingest mydesc", "results", "list", "check", "clean", "remove mydesc"):
        cli.assert_rejected(
            *command.split(), expected_message="has store format 3, and this hpdask reads up to 2; upgrade"
        )
    assert snapshot_files(STORE) == snapshot


def install_write_hook(monkeypatch, hook):
    """Call `hook(write_index, path)` before each file write."""
    original_write_file = atomic_files._write_file
    write_indices = itertools.count()

    def write_file(path, content):
        hook(next(write_indices), path)
        original_write_file(path, content)

    monkeypatch.setattr(atomic_files, "_write_file", write_file)


def copy_store_during_write(write_index, path):
    """Copy the store with a truncated temporary file at `path`, which is the state that SIGKILL leaves."""
    path.write_bytes(b"{")
    shutil.copytree(STORE, f"killed/{write_index}", copy_function=os.link)
    path.unlink()


def fail_write(failing_index, write_index, path):
    if write_index == failing_index:
        raise OSError(errno.ENOSPC, "No space left on device")


def collect_killed_stores(monkeypatch, run_evaluation):
    """Return the results of `run_evaluation()`, and a copy of the store from before each of its writes."""
    with monkeypatch.context() as patch:
        install_write_hook(patch, copy_store_during_write)
        results = run_evaluation()
    killed_stores = list(Path("killed").iterdir())
    assert len(killed_stores) > 15
    return results, killed_stores


@pytest.mark.expensive
def test_first_run_can_be_killed_at_any_write(evaluator, monkeypatch):
    write_source(1)
    STORE.mkdir()
    expected, killed_stores = collect_killed_stores(monkeypatch, lambda: evaluator(task="matching"))
    for store in killed_stores:
        assert evaluator(store=store, task="matching") == expected
        assert hpdask.check(store=store) == []


def select_descriptor(results, name):
    return {key: arrays for key, arrays in results.items() if key[0] == name}


@pytest.mark.expensive
def test_replacing_run_can_be_killed_or_fill_the_disk_at_any_write(evaluator, monkeypatch):
    old_results = evaluator(write_source(0, "other")) | evaluator(write_source(0))
    write_source(1, sequences=["v_one"])
    shutil.copytree(STORE, "original")
    new_results, killed_stores = collect_killed_stores(monkeypatch, evaluator)
    assert new_results != select_descriptor(old_results, "mydesc")

    def assert_store_is_consistent(store):
        assert hpdask.check(store=store) == []
        results = load_results(store)
        assert results == old_results or select_descriptor(results, "mydesc").items() <= new_results.items()
        assert select_descriptor(results, "other") == select_descriptor(old_results, "other")
        assert evaluator(store=store) == new_results
        assert hpdask.check(store=store) == []

    for index, killed_store in enumerate(killed_stores):
        assert_store_is_consistent(killed_store)
        full_store = shutil.copytree("original", f"full/{index}", copy_function=os.link)
        with monkeypatch.context() as patch:
            install_write_hook(patch, functools.partial(fail_write, index))
            with pytest.raises(hpdask.HpdaskError, match=r"cannot write.*No space"):
                evaluator(store=full_store)
        assert_store_is_consistent(full_store)


def test_write_that_exceeds_the_file_size_limit_changes_nothing(evaluator):
    expected = evaluator(write_source(0))
    large_source = synthetic.write_descriptors(Path("large"), synthetic.make_descriptors(0, 4000, PATCH_COUNTS), "npy")
    process = subprocess.run(
        [*PROGRAM, "ingest", f"mydesc={large_source}", "--overwrite"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 1
    assert "cannot write to the store" in process.stderr
    assert "Traceback" not in process.stderr
    assert load_results() == expected
    assert hpdask.check() == []
    assert list(STORE.rglob("*.partial")) == []


def test_read_only_store_serves_cached_results(evaluator, monkeypatch):
    def reject_write(write_index, path):
        raise OSError(errno.EROFS, "Read-only file system")

    expected = evaluator(write_source(0))
    snapshot = snapshot_files(STORE)
    install_write_hook(monkeypatch, reject_write)
    assert evaluator() == load_results() == expected
    assert hpdask.check() == []
    with pytest.raises(hpdask.HpdaskError, match=r"cannot write to the store.*Read-only"):
        evaluator(write_source(1))
    assert snapshot_files(STORE) == snapshot


def test_names_with_path_characters_stay_inside_the_store(tmp_path):
    arrays = synthetic.make_descriptors(0, 4, {"../../v_out": 5})
    names = ["../out", "/out", "a/b", ".", "zarr.json", "A", "a"]
    store = tmp_path / "parent/child/store"
    for name in names:
        hpdask.ingest(arrays, name=name, store=store)
    assert list(hpdask.list_descriptors(store=store).index) == sorted(names)
    assert all(re.fullmatch(r"[\w.]+", path.name) for path in store.rglob("*"))
    assert all(path.is_relative_to(store) for path in snapshot_files(tmp_path))
    for name in names:
        hpdask.remove(name, store=store)
    assert all(path.is_relative_to(store) for path in snapshot_files(tmp_path))
    assert hpdask.check(store=store) == []
