"""The Job's validation of settings.env and of the volume, and its limit on retries. These tests need no server."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

JOB_SCRIPT = Path(__file__).parents[2] / "deploy/kubernetes/base/job.py"

#: Runs the Job without root's privileges. It drops them after the imports, since the checkout may be private.
UNPRIVILEGED_PROGRAM = """
import os, runpy, sys
job = runpy.run_path(sys.argv[1])
if os.getuid() == 0:
    os.setuid(4242)
job["main"](".", [])
"""


def run_python(*arguments, **settings):
    return subprocess.run([sys.executable, *arguments], env=os.environ | settings, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("setting", "value", "expected_message"),
    [
        ("EVALUATE", "'sift --split a", "No closing quotation"),
        ("EVALUATE", "sift --store elsewhere", "remove --store"),
        ("EVALUATE", "sift --json=scores.json", "remove --json"),
        ("REPORT", "--out figure.pdf", "remove --out"),
        ("RETRIES", "-1", "'-1' is not an integer"),
        ("HPDASK_CHUNK_CACHE", "4GB", "'4GB' is not a Kubernetes quantity"),
    ],
)
def test_invalid_setting_is_rejected_before_any_work(setting, value, expected_message):
    result = run_python(JOB_SCRIPT, ".", **{setting: value})
    assert result.returncode == 1
    assert result.stderr.startswith(f"{setting} in settings.env: {expected_message}")
    assert not os.listdir()


def test_unwritable_volume_is_reported_with_its_owner(tmp_path):
    tmp_path.chmod(0o555)
    result = run_python("-c", UNPRIVILEGED_PROGRAM, JOB_SCRIPT)
    tmp_path.chmod(0o700)
    [message] = result.stderr.splitlines()
    assert result.returncode == 1
    assert f"which has owner {os.getuid()}, group {tmp_path.stat().st_gid} and mode 555" in message
    assert "set USER_ID and GROUP_ID in settings.env" in message


def test_job_exits_with_75_after_its_last_retry(descriptor_directory, tasks_directory):
    settings = {"DASK_SCHEDULER_ADDRESS": "missing.json", "HPDASK_TIMEOUT": "1", "RETRIES": "1"}
    result = run_python(JOB_SCRIPT, ".", "--tasks-dir=tasks", EVALUATE="mydesc", **settings)
    first_error, retry_notice, last_error = result.stderr.splitlines()
    assert result.returncode == 75
    assert "the scheduler file missing.json does not exist" in first_error
    assert retry_notice == "Resuming (retry 1 of 1)"
    assert last_error == first_error
    assert not os.listdir("results")
