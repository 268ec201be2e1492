"""The Slurm script, with a fake `sbatch` that runs each job script on this machine."""

import json
import os
import re
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from distributed import Client, Security

from tests.deploy.control_plane import get_listening_ips, poll_until
from tests.helpers.environment import wait_until
from tests.helpers.records import assert_scores_match, load_expected_record
from tests.helpers.servers import is_alive, run_process

pytestmark = pytest.mark.deploy

SCRIPT_COMMAND = [sys.executable, Path(__file__).parents[2] / "deploy/slurm/evaluate.py", "--interface=lo"]

#: Records the job, which then never starts.
QUEUEING_SBATCH = """cp "$1" job.sh
echo "${TMPDIR-unset}" >exported_tmpdir
echo $$ >>queued
echo "Submitted batch job $$"
"""

#: The first job stays queued. The others do not inherit the submitter's environment, as at sites that do not export it.
LOCAL_SBATCH = f"""if [[ ! -e queued ]]; then
{QUEUEING_SBATCH}
exit
fi
cp "$1" job.sh
setsid env -i HOME="$HOME" HPDASK_CACHE="$HPDASK_CACHE" PYTHONPATH="$PYTHONPATH" SLURM_TMPDIR="$PWD/node disk" \\
    bash job.sh >job.log 2>&1 &
echo $! >job.pid
echo "Submitted batch job $!"
"""


def read_job_pid():
    return int(Path("job.pid").read_text())


@pytest.fixture
def install_fake_slurm(tmp_path, monkeypatch):
    """A function that installs shell scripts as `sbatch` and `scancel`. The working directory's name has a space."""
    (tmp_path / "my work").mkdir()
    monkeypatch.chdir(tmp_path / "my work")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def install_scripts(sbatch, scancel='echo "$1" >>cancelled'):
        for name, body in {"sbatch": sbatch, "scancel": scancel}.items():
            (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
            (tmp_path / name).chmod(0o755)

    yield install_scripts
    with suppress(FileNotFoundError, ProcessLookupError):
        os.killpg(read_job_pid(), signal.SIGKILL)


def run_script(*arguments):
    return subprocess.run([*SCRIPT_COMMAND, *arguments], capture_output=True, text=True, timeout=300)


def test_job_script_contains_the_options():
    options = ["--cores=8", "--memory=6GiB", "--partition=short", "--account=lab", "--walltime=30:00", "--gres=gpu:2"]
    result = run_script("--print-script", *options)
    assert result.returncode == 0, result.stderr
    directives = {line.removeprefix("#SBATCH ") for line in result.stdout.splitlines()}
    assert {"-p short", "-A lab", "--cpus-per-task=8", "--mem=6G", "-t 30:00", "--gres=gpu:2"} <= directives
    for substring in ("tls://127.0.0.1:", "--nthreads 8", "--memory-limit 6.00GiB", "REQUIRE_ENCRYPTION=True"):
        assert substring in result.stdout
    assert "PRIVATE KEY" not in result.stdout


def test_site_configuration_selects_the_gpu_and_the_local_directory(monkeypatch):
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__JOB_EXTRA_DIRECTIVES", '["--gpus=a100:1"]')
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__LOCAL_DIRECTORY", "/scratch/$USER")
    job_script = run_script("--print-script", "--", "sift", "--score-device", "cuda").stdout
    assert re.findall("#SBATCH --g.*", job_script) == ["#SBATCH --gpus=a100:1"]
    assert "export TMPDIR=/scratch/$USER" in job_script.splitlines()


def terminate_scheduler():
    """Close the script's scheduler, with the address and the key that its jobs use."""
    address = re.search(r"tls://127\.0\.0\.1:\d+", Path("job.sh").read_text())[0]
    [key_directory] = Path("hpdask-slurm").iterdir()
    certificate_path = str(key_directory / "tls.crt")
    key_path = str(key_directory / "tls.key")
    security = Security(tls_ca_file=certificate_path, tls_client_cert=certificate_path, tls_client_key=key_path)
    Client(address, security=security, set_as_default=False, timeout=60).shutdown()


def test_run_resumes_after_losing_its_scheduler_and_then_its_only_job(
    install_fake_slurm, small_dataset, reference_data, monkeypatch
):
    install_fake_slurm(sbatch=LOCAL_SBATCH, scancel='echo "$1" >>cancelled; grep -qx "$1" queued || kill -- "-$1"')
    monkeypatch.setenv("DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT", "100ms")
    command = [*SCRIPT_COMMAND, "--jobs=1", "--cores=1", "--memory=1GiB", "--", small_dataset / "descriptors/meanstd"]
    command += ["--split=full", "--tasks-dir", small_dataset / "tasks", "--json=scores.json"]
    with run_process(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("Submitted 1 jobs" in line for line in process.stderr)
        terminate_scheduler()
        wait_until(Path("hpdask.zarr").exists, timeout_seconds=180)
        expired_job_pid = read_job_pid()
        os.killpg(expired_job_pid, signal.SIGKILL)
        stderr = process.stderr.read()
        assert process.wait(60) == 0, stderr
    assert "error: lost the scheduler" in stderr
    assert re.findall("Resuming.*", stderr) == ["Resuming on a new cluster (retry 1 of 3)"]
    assert "Traceback" not in stderr
    expected_job_ids = [Path("queued").read_text().strip(), str(expired_job_pid), str(read_job_pid())]
    assert Path("cancelled").read_text().split() == expected_job_ids
    assert list(Path("node disk").glob("dask-scratch-space*"))
    records = json.loads(Path("scores.json").read_text())
    assert_scores_match(records[0], load_expected_record(reference_data, "small-meanstd-l2"))
    job_log = Path("job.log").read_text()
    assert "Registered to:" in job_log
    assert "tcp://" not in job_log
    with suppress(psutil.NoSuchProcess):
        poll_until(lambda: not is_alive(psutil.Process(read_job_pid())))
    assert not list(Path("hpdask-slurm").iterdir())


def test_sigterm_cancels_queued_jobs_and_deletes_the_private_key(
    install_fake_slurm, descriptor_directory, tasks_directory
):
    install_fake_slurm(QUEUEING_SBATCH)
    command = [*SCRIPT_COMMAND, "--jobs=2", "--", descriptor_directory, "--tasks-dir", tasks_directory]
    with run_process(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("Submitted 2 jobs" in line for line in process.stderr)
        [key_directory] = Path("hpdask-slurm").iterdir()
        assert stat.S_IMODE(key_directory.stat().st_mode) == 0o700
        assert get_listening_ips(process) == {"127.0.0.1"}
        process.terminate()
        assert process.wait(120) == 128 + signal.SIGTERM
    assert set(Path("cancelled").read_text().split()) == set(Path("queued").read_text().split())
    assert not key_directory.exists()


def test_gpu_run_is_submitted_and_times_out_without_a_retry(
    install_fake_slurm, descriptor_directory, tasks_directory, tmp_path, monkeypatch
):
    install_fake_slurm(QUEUEING_SBATCH)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    evaluate_arguments = [descriptor_directory, "--score-device", "cuda", "--tasks-dir", tasks_directory]
    result = run_script("--jobs=1", "--wait=2", "--", *evaluate_arguments)
    assert result.returncode == 75, result.stderr
    assert "timed out after 2 s without a worker" in result.stderr
    assert "Traceback" not in result.stderr
    assert "#SBATCH --gres=gpu:1" in Path("job.sh").read_text().splitlines()
    assert Path("exported_tmpdir").read_text() == "unset\n"
    assert len(Path("queued").read_text().split()) == 1


def test_option_that_bypasses_the_jobs_is_rejected():
    result = run_script("--", "sift", "--threads=2")
    assert result.returncode == 2
    assert "remove --threads" in result.stderr


@pytest.mark.parametrize(
    ("sbatch", "arguments", "expected_message"),
    [
        ("echo invalid partition >&2; exit 1", [], "invalid partition"),
        ("exit 1", ["--distance=l3"], "l3"),
    ],
)
def test_failure_is_reported_without_a_traceback(
    install_fake_slurm, descriptor_directory, tasks_directory, sbatch, arguments, expected_message
):
    install_fake_slurm(sbatch)
    result = run_script("--", descriptor_directory, "--tasks-dir", tasks_directory, *arguments)
    assert result.returncode == 1, result.stderr
    assert expected_message in result.stderr
    assert "Resuming" not in result.stderr
    assert "Traceback" not in result.stderr
