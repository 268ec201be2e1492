"""The cache of compiled kernels: rebuilt if corrupt, usable read-only, and a clear error on a full disk."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hpdask.kernels import cache, precompile
from tests.helpers.commands import PROGRAM
from tests.helpers.environment import snapshot_files

#: The command line, with every write under the cache rejected. File modes would not stop root.
READ_ONLY_PROGRAM = """
import os, sys
def reject_write(event, arguments):
    is_write = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if is_write and str(arguments[0]).startswith(os.environ["HPDASK_CACHE"]):
        raise OSError(30, "Read-only file system")
sys.addaudithook(reject_write)
from hpdask.cli import main
main()
"""


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """A private copy of the complete cache."""
    precompile.compile_kernels()
    shared_directory = cache.get_kernel_directory()
    monkeypatch.setenv("HPDASK_CACHE", str(tmp_path / "cache"))
    return Path(shutil.copytree(shared_directory, tmp_path / "cache" / "kernels" / shared_directory.name))


@pytest.fixture
def run_evaluate(descriptor_directory, tasks_directory):
    def run_command(program=PROGRAM, **options):
        command = [*program, "evaluate", descriptor_directory, "--tasks-dir", tasks_directory, "--recompute"]
        return subprocess.run(command, capture_output=True, text=True, **options)

    return run_command


def test_corrupt_entries_are_rebuilt(cli, descriptor_directory, tasks_directory, cache_directory, run_evaluate):
    truncated, emptied, flipped = sorted(cache_directory.glob("*.verification.*"))
    os.truncate(truncated, truncated.stat().st_size // 2)
    os.truncate(emptied, 0)
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    first_run = run_evaluate()
    rebuilt_files = snapshot_files(cache_directory)
    assert first_run.stderr == "hpdask: compiling the kernels for this CPU; this happens once\n"
    reference_run = cli("evaluate", descriptor_directory, "--tasks-dir", tasks_directory, "--store=other.zarr")
    assert first_run.stdout == reference_run.stdout
    assert run_evaluate().stderr == ""
    assert snapshot_files(cache_directory) == rebuilt_files


def test_read_only_cache_is_used_if_complete(cache_directory, run_evaluate):
    program = [sys.executable, "-c", READ_ONLY_PROGRAM]
    complete_run = run_evaluate(program)
    assert (complete_run.returncode, complete_run.stderr) == (0, "")
    min(cache_directory.glob("*.verification.*")).unlink()
    incomplete_run = run_evaluate(program)
    assert incomplete_run.returncode == 1
    assert incomplete_run.stderr.endswith("Read-only file system; set HPDASK_CACHE to another directory\n")


def test_failed_cache_write_is_one_line_and_leaves_no_partial_file(
    cli, descriptor_directory, tasks_directory, cache_directory, run_evaluate
):
    cli("evaluate", descriptor_directory, "--tasks-dir", tasks_directory)
    min(cache_directory.glob("*.verification.*")).unlink()
    failed_run = run_evaluate(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)))
    assert failed_run.returncode == 1
    assert "Traceback" not in failed_run.stderr
    assert failed_run.stderr.endswith("File too large; set HPDASK_CACHE to another directory\n")
    assert not list(cache_directory.glob("*.partial"))
