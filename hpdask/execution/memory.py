"""The memory limit, and the memory that a run's processes use in addition to its arrays."""

import math
from collections.abc import Iterator
from pathlib import Path

import psutil
from dask.utils import parse_bytes

from hpdask.errors import HpdaskError
from hpdask.option_names import format_option

MB = 10**6
GB = 10**9

#: A process with the interpreter, the libraries and the kernels loaded.
PROCESS_BYTES = 290 * MB

#: What `distributed` adds to a process.
DISTRIBUTED_BYTES = 30 * MB

#: What the S3 client adds to a process.
S3_CLIENT_BYTES = 60 * MB

#: What each type of scoring device adds to a process: torch, and its blocks or CUDA's host memory.
DEVICE_BYTES = {"cpu": 0, "torch-cpu": 500 * MB, "cuda": 2000 * MB}

#: The freed memory that the allocator retains for one thread.
THREAD_BYTES = 30 * MB

#: The process that compiles the kernels.
COMPILER_BYTES = 280 * MB

#: The fraction of a Dask worker's memory limit that a plan may use. Dask pauses a worker at 0.8.
USABLE_WORKER_FRACTION = 0.75

#: The fraction of the free memory that a run may use by default.
_USABLE_FREE_FRACTION = 0.85


def parse_memory_limit(limit: str | int) -> int:
    """Return `limit` in bytes."""
    try:
        byte_count = parse_bytes(limit)
    except (ValueError, OverflowError, TypeError, AttributeError):
        byte_count = 0
    if byte_count <= 0:
        raise HpdaskError(f"{format_option('memory_limit', limit)} is not a size; write it as 2GB or 1500MB")
    return byte_count


def format_bytes(byte_count: float) -> str:
    """Return `byte_count`, rounded up, in a form that `parse_memory_limit` accepts."""
    if byte_count < 10 * GB:
        return f"{math.ceil(byte_count / MB)}MB"
    return f"{math.ceil(byte_count / (100 * MB)) / 10}GB"


def read_cgroup_limit(
    cgroup_root: Path = Path("/sys/fs/cgroup"), membership_file: Path = Path("/proc/self/cgroup")
) -> float:
    """Return the smallest memory limit of this process's cgroups and their ancestors, or infinity if none is set.

    Kubernetes and Slurm set such limits.
    """
    limit = math.inf
    for path in _iter_limit_files(cgroup_root, membership_file):
        if path.is_file():
            text = path.read_text().strip()
            if text.isdigit():
                limit = min(limit, int(text))
    return limit


def _iter_limit_files(cgroup_root: Path, membership_file: Path) -> Iterator[Path]:
    if not membership_file.exists():
        return
    for line in membership_file.read_text().splitlines():
        _, controllers, cgroup_name = line.split(":", 2)
        if controllers == "":  # cgroup v2
            file_name = "memory.max"
        elif controllers == "memory":  # cgroup v1
            file_name = "memory.limit_in_bytes"
        else:
            continue
        cgroup = Path(cgroup_name.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            yield cgroup_root / controllers / directory / file_name


def _measure_free_bytes(resident_bytes: int) -> float:
    return min(psutil.virtual_memory().available, read_cgroup_limit() - resident_bytes)


def compute_default_limit() -> int:
    """Return the default memory limit, from the bytes that are free both on the machine and in the cgroup."""
    resident_bytes = psutil.Process().memory_info().rss
    # A plan counts PROCESS_BYTES for this process, which has already allocated some or all of them.
    return int(_USABLE_FREE_FRACTION * _measure_free_bytes(resident_bytes)) + min(resident_bytes, PROCESS_BYTES)


def compute_spare_bytes() -> int:
    """Return half of the free memory that the default limit leaves unused."""
    return int((1 - _USABLE_FREE_FRACTION) / 2 * _measure_free_bytes(psutil.Process().memory_info().rss))
