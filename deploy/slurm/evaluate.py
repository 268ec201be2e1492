"""Run `hpdask evaluate` on workers that Slurm starts, over mutual TLS.

    python deploy/slurm/evaluate.py --jobs 4 --partition short -- descriptors/sift descriptors/hardnet --split a

The scheduler runs in this process, and `hpdask evaluate` in a subprocess. The working directory, the store and this
Python must be on a file system that the nodes share. All other settings come from dask-jobqueue's configuration.
"""

import argparse
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.config
from dask_jobqueue import SLURMCluster
from dask_jobqueue.slurm import SLURMJob
from distributed import Security, Status
from distributed.deploy import ProcessInterface

from hpdask.cli import CLUSTER_LOST_STATUS
from hpdask.execution import tls  # noqa: F401  (patches this process's connections)

EVALUATE_COMMAND = [sys.executable, "-m", "hpdask", "evaluate"]

#: Options of `hpdask evaluate` that would run the work elsewhere than in the jobs.
RESERVED_OPTIONS = {"--scheduler", "--threads", "--workers"}

#: The options of sbatch that request GPUs.
GPU_DIRECTIVE = re.compile(r"(^|\s)(--gres|--gpus|-G)")

#: A site sets one of these variables to a directory on the node's own disk.
DEFAULT_LOCAL_DIRECTORY = '"${SLURM_TMPDIR:-${TMPDIR:-/tmp}}"'

POLL_SECONDS = 0.2

#: For the jobs' logs and the TLS key.
RUN_DIRECTORY = Path("hpdask-slurm")


class ErrorRecordingJob(SLURMJob):
    """Records an sbatch error, which would otherwise cause tracebacks and a cluster that cannot close."""

    # sbatch would export the submitter's values, which may name a shared directory, or one that the node lacks.
    submit_command = "env -u TMPDIR -u SLURM_TMPDIR sbatch"
    submission_error = ""

    async def start(self) -> None:
        try:
            await super().start()
        except RuntimeError as error:
            self.submission_error = str(error).strip()
            await ProcessInterface.start(self)

    async def close(self) -> None:
        await super().close()
        await ProcessInterface.close(self)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=4, help="Slurm jobs, each with one worker (default: 4)")
    parser.add_argument("--cores", type=int, default=4, help="cores of a job (default: 4)")
    parser.add_argument("--memory", default="4GiB", help="memory of a job (default: 4GiB)")
    parser.add_argument("--walltime", default="01:00:00", help="time limit of a job (default: 01:00:00)")
    parser.add_argument("--partition")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="the network that this machine and the nodes share, such as ib0")
    parser.add_argument("--gres", help="generic resources of a job (default: gpu:1 with --score-device cuda)")
    parser.add_argument("--wait", type=int, default=3600, help="longest gap without a worker, in s (default: 3600)")
    parser.add_argument("--retries", type=int, default=3, help="new clusters after a lost one (default: 3)")
    parser.add_argument("--print-script", action="store_true", help="print the job script, and submit nothing")
    parser.add_argument("evaluate", nargs="*", help="after --, the arguments of `hpdask evaluate`")
    options = parser.parse_args()
    if min(options.jobs, options.cores, options.wait) < 1:
        parser.error("--jobs, --cores and --wait must be 1 or more")
    if options.retries < 0:
        parser.error("--retries must be 0 or more")
    for option in RESERVED_OPTIONS.intersection(argument.partition("=")[0] for argument in options.evaluate):
        parser.error(f"remove {option} after --, since the work runs in the Slurm jobs; see --jobs and --cores")
    if not (options.print_script or shutil.which("sbatch")):
        parser.error("sbatch is not on the PATH; run this on a machine that can submit jobs")
    return options


def split_score_device(evaluate_arguments: list[str]) -> tuple[str, list[str]]:
    """Return the value of `--score-device`, and the other arguments."""
    parser = argparse.ArgumentParser(prog="hpdask evaluate", add_help=False, allow_abbrev=False)
    parser.add_argument("--score-device", default="cpu")
    options, other_arguments = parser.parse_known_args(evaluate_arguments)
    return options.score_device, other_arguments


def validate_inputs(evaluate_arguments: list[str]) -> None:
    """Exit if a dry run fails. It omits `--score-device`, since this machine need not have the nodes' GPUs."""
    _, other_arguments = split_score_device(evaluate_arguments)
    command = [*EVALUATE_COMMAND, "--dry-run", *other_arguments]
    if exit_code := subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode:
        sys.exit(exit_code)


def list_job_directives(options: argparse.Namespace, site_directives: list[str]) -> list[str]:
    """Return `site_directives` with `--gres`, or with one GPU if the scoring needs one and none is requested."""
    if options.gres:
        return [*site_directives, f"--gres={options.gres}"]
    score_device, _ = split_score_device(options.evaluate)
    if score_device.startswith("cuda") and not any(map(GPU_DIRECTIVE.search, site_directives)):
        return [*site_directives, "--gres=gpu:1"]
    return site_directives


def create_tls_environment(key_directory: Path) -> dict[str, str]:
    """Write a new certificate and key to `key_directory`, and return Dask's environment variables for mutual TLS."""
    security = Security.temporary()
    certificate_path = key_directory / "tls.crt"
    key_path = key_directory / "tls.key"
    certificate_path.write_text(security.tls_ca_file)
    key_path.write_text(security.tls_worker_key)
    settings = {"COMM__REQUIRE_ENCRYPTION": "True", "COMM__TLS__CA_FILE": str(certificate_path)}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings[f"COMM__TLS__{role}__CERT"] = str(certificate_path)
        settings[f"COMM__TLS__{role}__KEY"] = str(key_path)
    # Without this workaround for a bug in Python's ssl module, one closed peer can break another connection.
    settings |= {f"{role}__PRELOAD": '["hpdask.execution.tls"]' for role in ("SCHEDULER", "NANNY", "WORKER")}
    # Dask's HTTP server requires no certificate, and on a shared machine other users can connect to loopback.
    settings |= {"SCHEDULER__HTTP__ROUTES": "[]", "WORKER__HTTP__ROUTES": "[]"}
    return {f"DASK_DISTRIBUTED__{name}": value for name, value in settings.items()}


def get_site_setting(name: str) -> Any:
    return dask.config.get(f"jobqueue.slurm.{name}")


def create_cluster(options: argparse.Namespace, tls_environment: dict[str, str]) -> SLURMCluster:
    python = shlex.quote(sys.executable)
    return SLURMCluster(
        job_cls=ErrorRecordingJob,
        job_name="hpdask",
        queue=options.partition,
        account=options.account,
        walltime=options.walltime,
        cores=options.cores,
        processes=1,  # the kernels release the GIL
        memory=options.memory,
        interface=options.interface,
        protocol="tls",
        python=python,
        log_directory=str(RUN_DIRECTORY),
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=[
            *get_site_setting("worker-extra-args"),
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ],
        job_extra_directives=list_job_directives(options, get_site_setting("job-extra-directives")),
        job_script_prologue=[
            *get_site_setting("job-script-prologue"),
            # For the chunk cache of an S3 store. As in dask-jobqueue, the node's shell expands `local-directory`.
            f"export TMPDIR={get_site_setting('local-directory') or DEFAULT_LOCAL_DIRECTORY}",
            'mkdir -p "$TMPDIR"',
            *(f"export {name}={shlex.quote(value)}" for name, value in tls_environment.items()),
            # Compile for the node's CPU in a separate process, since the worker would retain the compiler's memory.
            f"{python} -m hpdask.kernels.precompile",
        ],
    )


@contextmanager
def open_cluster(options: argparse.Namespace, tls_environment: dict[str, str]) -> Iterator[SLURMCluster]:
    """Yield a cluster without jobs. On exit, cancel its jobs and close its scheduler."""
    with create_cluster(options, tls_environment) as cluster:
        try:
            yield cluster
        finally:
            # Otherwise the cluster tries for 30 s to connect to a lost scheduler, in order to close it.
            cluster.shutdown_scheduler = cluster.scheduler.status == Status.running


async def submit_missing_jobs(cluster: SLURMCluster, job_count: int) -> list[str]:
    """Submit jobs until there are `job_count`. Return sbatch's error message for each new one that it rejected.

    `SLURMCluster.adapt` is no substitute: it cancels queued jobs between graphs, and replaces no job that has ended.
    """
    previous_jobs = set(cluster.workers.values())
    cluster.scale(jobs=job_count)
    await cluster
    return [job.submission_error for job in set(cluster.workers.values()) - previous_jobs if job.submission_error]


def maintain_jobs(cluster: SLURMCluster, job_count: int, process: subprocess.Popen[bytes]) -> None:
    """Until `process` exits, keep `job_count` jobs queued or running whenever the scheduler has tasks."""
    is_submitted = False
    while process.poll() is None:
        if cluster.scheduler.tasks and cluster.scheduler.status == Status.running:
            errors = cluster.sync(submit_missing_jobs, cluster, job_count)
            if not is_submitted:
                if errors:
                    sys.exit(f"Slurm rejected {len(errors)} of {job_count} jobs: {errors[0]}")
                print(f"Submitted {job_count} jobs; their logs go to {RUN_DIRECTORY}/", file=sys.stderr)
                is_submitted = True
            elif errors:
                print(f"Slurm rejected the replacement of a job that has ended: {errors[0]}", file=sys.stderr)
        time.sleep(POLL_SECONDS)


def run_evaluation(cluster: SLURMCluster, options: argparse.Namespace, tls_environment: dict[str, str]) -> int:
    """Run `hpdask evaluate` on `cluster`, and return its exit code."""
    command = [*EVALUATE_COMMAND, f"--scheduler={cluster.scheduler_address}", *options.evaluate]
    environment = os.environ | tls_environment | {"HPDASK_TIMEOUT": str(options.wait)}
    with subprocess.Popen(command, env=environment) as process:
        try:
            maintain_jobs(cluster, options.jobs, process)
        finally:
            process.terminate()
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def run_with_retries(options: argparse.Namespace, tls_environment: dict[str, str]) -> int:
    """Return the exit code of the evaluation. If its cluster is lost, resume it with a new scheduler and new jobs."""
    for retry_index in range(options.retries + 1):
        if retry_index:
            print(f"Resuming on a new cluster (retry {retry_index} of {options.retries})", file=sys.stderr)
        with open_cluster(options, tls_environment) as cluster:
            exit_code = run_evaluation(cluster, options, tls_environment)
            if exit_code != CLUSTER_LOST_STATUS:
                break
            # New jobs would only wait at the end of the same queue.
            if cluster.scheduler.status == Status.running and not cluster.scheduler.workers:
                print(
                    f"timed out after {options.wait} s without a worker; "
                    f"check squeue and {RUN_DIRECTORY}/, or increase --wait",
                    file=sys.stderr,
                )
                break
    return exit_code


def main(options: argparse.Namespace) -> int:
    if not options.print_script:  # before waiting in the queue
        validate_inputs(options.evaluate)
    RUN_DIRECTORY.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="tls-", dir=RUN_DIRECTORY.resolve()) as key_directory:
        tls_environment = create_tls_environment(Path(key_directory))
        dask.config.update(dask.config.config, dask.config.collect_env(tls_environment))
        if not options.print_script:
            return run_with_retries(options, tls_environment)
        with open_cluster(options, tls_environment) as cluster:
            print(cluster.job_script())
        return 0


if __name__ == "__main__":
    # Exit through the `with` blocks, which cancel the jobs and delete the key.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(signal_number, lambda received_signal, _: sys.exit(128 + received_signal))
    sys.exit(main(parse_arguments()))
