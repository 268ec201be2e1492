"""What a new hpdask process imports and compiles."""

import subprocess
import sys

import pytest

from tests.helpers.commands import PROGRAM
from tests.helpers.environment import snapshot_files

#: Runs the command line, and prints the names of the imported modules as the last line of stdout.
IMPORT_LISTING_SCRIPT = """
import atexit, runpy, sys
atexit.register(lambda: print(*sys.modules))
runpy.run_module("hpdask", run_name="__main__")
"""


def run_and_list_imports(*arguments):
    """Return a command's stdout, and the names of the modules that it imported."""
    stdout = subprocess.check_output([sys.executable, "-c", IMPORT_LISTING_SCRIPT, *arguments], text=True)
    command_output, _, module_line = stdout.rstrip().rpartition("\n")
    return command_output, set(module_line.split())


def test_help_imports_nothing_heavy():
    stdout, module_names = run_and_list_imports("--help")
    assert "evaluate" in stdout
    assert "hpdask.cli" in module_names
    assert not module_names & {"numpy", "dask", "zarr", "numba", "xarray"}


def test_evaluate_imports_neither_xarray_pandas_nor_opencv(descriptor_directory, tasks_directory):
    stdout, module_names = run_and_list_imports("evaluate", descriptor_directory, "--tasks-dir", tasks_directory)
    assert "retrieval" in stdout
    assert "zarr" in module_names
    assert not module_names & {"xarray", "pandas", "cv2"}


@pytest.mark.expensive
def test_only_the_first_run_compiles_and_logs_it(descriptor_directory, tasks_directory, monkeypatch, tmp_path):
    monkeypatch.setenv("HPDASK_CACHE", str(tmp_path / "cache"))
    command = [*PROGRAM, "evaluate", descriptor_directory, "--tasks-dir", tasks_directory, "--recompute"]
    assert "compiling" in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    cache_files = snapshot_files("cache")
    assert cache_files
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""
    assert snapshot_files("cache") == cache_files
