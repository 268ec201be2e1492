"""The evaluation Job: score on the cluster, then write the scores and the report beside the store.

The first argument is the directory, on a volume or on S3, that contains `hpdask.zarr` and `results/`. Any others are
options of `hpdask evaluate`, which those in EVALUATE override.
"""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from hpdask import HpdaskError
from hpdask.cli import CLUSTER_LOST_STATUS
from hpdask.locations import parse_location

#: Options that would redirect the work or its results, for example to a disk that is deleted with the Pod.
RESERVED_OPTIONS = {"--store", "--results-dir", "--scheduler", "--threads", "--workers", "--json", "--out"}

#: `hpdask evaluate` itself then waits for the scheduler and for workers.
RETRY_DELAY_SECONDS = 1


def read_arguments(setting_name: str) -> list[str]:
    """Split the environment variable `setting_name` as a shell would. Exit if it is invalid."""
    try:
        arguments = shlex.split(os.environ.get(setting_name, ""))
    except ValueError as error:
        sys.exit(f"{setting_name} in settings.env: {error}; quote it as in a shell")
    for argument in arguments:
        option = argument.partition("=")[0]
        if option in RESERVED_OPTIONS:
            sys.exit(f"{setting_name} in settings.env: remove {option}, which is reserved for the Job")
    return arguments


def read_max_retries() -> int:
    """Return the environment variable RETRIES. Exit if it is invalid."""
    text = os.environ.get("RETRIES", "3").strip()
    if not re.fullmatch("[0-9]+", text):
        sys.exit(f"RETRIES in settings.env: {text!r} is not an integer of 0 or more")
    return int(text)


def check_chunk_cache_size() -> None:
    """Exit unless HPDASK_CHUNK_CACHE is a Kubernetes quantity. A DaskJob accepts any text, and then gets no workers."""
    text = os.environ.get("HPDASK_CHUNK_CACHE", "0")
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?([kMGT]|[KMGT]i)?", text):
        sys.exit(f"HPDASK_CHUNK_CACHE in settings.env: {text!r} is not a Kubernetes quantity, such as 4G or 4Gi")


def create_volume_directory(directory: Path) -> None:
    """Create `directory` and its parents. Exit if the volume does not allow that, as when it ignores fsGroup."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except PermissionError:
        parent = next(parent for parent in directory.parents if os.path.exists(parent))
        status = parent.stat()
        sys.exit(
            f"user {os.getuid()} of group {os.getgid()} cannot write to {parent}, which has owner {status.st_uid}, "
            f"group {status.st_gid} and mode {status.st_mode & 0o7777:o}. The volume may ignore fsGroup: set USER_ID "
            f"and GROUP_ID in settings.env to IDs other than 0 that may write to it, or have its owner changed"
        )
    except OSError as error:
        sys.exit(f"cannot create {directory}: {error.strerror}")


def has_file(location: str) -> bool:
    """Return True if the path or URL `location` is a file, and False if it is missing or inaccessible."""
    with suppress(HpdaskError, OSError):
        return parse_location(location).is_file()
    return False


def run_hpdask(*arguments: str) -> int:
    """Run an hpdask command, and return its exit code."""
    return subprocess.run([sys.executable, "-m", "hpdask", *arguments], check=False).returncode


def evaluate_with_retries(arguments: list[str], max_retries: int) -> int:
    """Run `hpdask evaluate`, resume it up to `max_retries` times if it loses the cluster, and return its exit code."""
    exit_code = run_hpdask("evaluate", *arguments)
    for retry_index in range(max_retries):
        if exit_code != CLUSTER_LOST_STATUS:
            break
        print(f"Resuming (retry {retry_index + 1} of {max_retries})", file=sys.stderr)
        time.sleep(RETRY_DELAY_SECONDS)
        exit_code = run_hpdask("evaluate", *arguments)
    return exit_code


def main(data_directory: str, overlay_arguments: list[str]) -> int:
    evaluate_arguments = [*overlay_arguments, *read_arguments("EVALUATE")]
    report_arguments = read_arguments("REPORT")
    max_retries = read_max_retries()
    check_chunk_cache_size()
    store_option = f"--store={data_directory}/hpdask.zarr"
    # Each run has its own directory, so that an earlier report is never mistaken for that of a failed run.
    timestamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    results_directory = f"{data_directory}/results/{timestamp}"
    scores_location = f"{results_directory}/scores.json"
    is_volume = "://" not in data_directory
    if is_volume:
        create_volume_directory(Path(results_directory))
    try:
        job_options = [store_option, f"--scheduler={os.environ['DASK_SCHEDULER_ADDRESS']}", f"--json={scores_location}"]
        exit_code = evaluate_with_retries([*job_options, *evaluate_arguments], max_retries)
        if has_file(scores_location):  # if one descriptor failed, the others' scores are still reported
            out_option = f"--out={results_directory}/report.html"
            exit_code = run_hpdask("report", store_option, out_option, *report_arguments) or exit_code
            print(f"The results are in {results_directory}")
        return exit_code
    finally:
        if is_volume:
            with suppress(OSError):
                os.rmdir(results_directory)  # only if it is empty


if __name__ == "__main__":
    # A container's PID 1 ignores SIGTERM unless it has a handler.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    sys.exit(main(sys.argv[1].rstrip("/"), sys.argv[2:]))
