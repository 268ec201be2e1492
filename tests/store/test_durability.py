"""The order of flushes, renames and deletions: a power failure at any point leaves earlier data intact."""

import errno
import os
from pathlib import Path

import pytest
import synthetic

import hpdask


@pytest.fixture
def events(monkeypatch, tmp_path):
    """The `(operation, path...)` of each flush, rename, mkdir and unlink under the test's directory."""
    recorded = []

    def resolve_path(path, directory_descriptor=None):
        if isinstance(path, int):
            return Path(os.readlink(f"/proc/self/fd/{path}"))
        return (Path.cwd() if directory_descriptor is None else resolve_path(directory_descriptor)) / path

    def record_calls(name, path_count):
        function = getattr(os, name)

        def call_and_record(*arguments, **options):
            paths = [resolve_path(path, options.get("dir_fd")) for path in arguments[:path_count]]
            function(*arguments, **options)
            if paths[0].is_relative_to(tmp_path):
                recorded.append((name, *paths))

        monkeypatch.setattr(os, name, call_and_record)

    if not os.path.isdir("/proc/self/fd"):
        pytest.skip("reads /proc")
    for name, path_count in {"fsync": 1, "replace": 2, "mkdir": 1, "unlink": 1}.items():
        record_calls(name, path_count)
    return recorded


def is_commit(path):
    """Return True for the metadata of a group in the store, which makes everything written before it reachable."""
    return path.name == "zarr.json" and path.parents[2].name == "hpdask.zarr"


def assert_crash_safe(events):
    flushed_files = set()
    unflushed_directories = set()
    for operation, path, *destination in events:
        if operation == "fsync":
            flushed_files.add(path)
            unflushed_directories.discard(path)
        elif operation == "replace":
            assert path in flushed_files, f"{destination[0]} was replaced by unflushed content"
            assert not (is_commit(destination[0]) and unflushed_directories), (destination, unflushed_directories)
            unflushed_directories.add(destination[0].parent)
        elif operation == "mkdir":
            unflushed_directories.add(path.parent)
        elif is_commit(path):
            assert not unflushed_directories, (path, unflushed_directories)
            unflushed_directories.add(path.parent)
    assert not unflushed_directories


def test_every_commit_and_deletion_follows_the_flushes_that_it_depends_on(
    descriptor_directory, tasks_directory, events
):
    options = {"tasks_dir": tasks_directory, "threads": 1, "pool": "all"}
    hpdask.evaluate(descriptor_directory, **options)
    synthetic.write_descriptors(descriptor_directory, {"v_one": synthetic.make_descriptors(1)["v_one"]})
    hpdask.evaluate(descriptor_directory, recompute=True, **options)
    hpdask.clean(min_age="0")
    hpdask.remove("mydesc")
    store_events = [event for event in events if not event[1].is_relative_to(descriptor_directory)]
    assert_crash_safe(store_events)
    replaced_paths = [event[2] for event in store_events if event[0] == "replace"]
    assert replaced_paths.count(Path("hpdask.zarr/names/mydesc/zarr.json").absolute()) == 2
    assert ("unlink", Path("hpdask.zarr/names/mydesc/zarr.json").absolute()) in store_events


def test_output_file_is_replaced_only_by_flushed_content(descriptor_directory, tasks_directory, events, monkeypatch):
    target = Path("scores.json").absolute()
    link = Path("link.json")
    target.write_text("earlier")
    target.chmod(0o600)
    link.symlink_to(target)
    hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory, task="matching", json=link)
    (_, temporary_path), last_event = events[-2:]
    assert last_event == ("replace", temporary_path, target)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    content = target.read_text()

    def fail_flush(file_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_flush)
    with pytest.raises(hpdask.HpdaskError, match="No space left"):
        hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory, task="matching", json=link)
    assert target.read_text() == content
    assert not list(Path().glob("*.partial"))
