"""Optional test requirements, file snapshots and polling."""

import os
import time
from pathlib import Path

import pytest


def require_or_skip(value, description):
    """Return `value` if it is truthy. Otherwise skip the test, or fail it if HPDASK_TEST_DATA asks for a full run."""
    if value:
        return value
    if os.environ.get("HPDASK_TEST_DATA"):
        pytest.fail(f"needs {description}")
    pytest.skip(f"needs {description}")


def snapshot_files(directory):
    """Return the content of every file under `directory`, by path."""
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def wait_until(condition, timeout_seconds=240, interval_seconds=0.02):
    """Poll `condition`, and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(interval_seconds)
    return result
