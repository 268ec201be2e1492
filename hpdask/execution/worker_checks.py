"""Checks that a worker makes before its first task of a run, since workers may join at any time."""

import asyncio
import functools
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash
from dask.task_spec import Task
from distributed import get_worker

from hpdask.errors import HpdaskError
from hpdask.execution import tls  # noqa: F401  (patches every process that runs these checks)
from hpdask.hashing import FingerprintFunction
from hpdask.option_names import format_option, use_flags, uses_flags
from hpdask.store.scratch import Probe

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def compute_source_digest() -> str:
    """Return a digest of hpdask's source files. Two checkouts can share a version number and differ in code."""
    digest = xxhash.xxh3_64()
    relative_paths = [path.relative_to(_PACKAGE_DIRECTORY) for path in _PACKAGE_DIRECTORY.rglob("*.py")]
    for path in sorted(relative_paths, key=Path.as_posix):
        # Editors and notebooks keep copies in hidden files and directories.
        is_hidden = any(part.startswith(".") for part in path.parts)
        if not is_hidden:
            digest.update((_PACKAGE_DIRECTORY / path).read_text("utf-8").encode())
    return digest.hexdigest()


#: A long-lived process keeps running the code that it imported, even after the files change.
IMPORTED_SOURCE_DIGEST = compute_source_digest()


@dataclass(frozen=True)
class RunCheck:
    """Verifies that the worker has the client's code, finds the client's probe, and can write to the store."""

    source_digest: str
    probe: Probe

    def verify(self) -> None:
        if self.source_digest != IMPORTED_SOURCE_DIGEST or self.source_digest != compute_source_digest():
            raise HpdaskError(
                "runs other hpdask code than the client; install the same code on both, and restart each process "
                "that was started before the code changed"
            )
        try:
            if not self.probe.exists():
                raise HpdaskError("the probe that the client wrote is missing")
            self.probe.write()
        except HpdaskError as error:
            raise HpdaskError(
                f"cannot reach the store {self.probe.store.url}: {error}. Give {format_option('store')} a path "
                f"on a shared file system, or an s3:// URL with credentials on every worker"
            ) from None


@dataclass(frozen=True)
class FileCheck:
    """Verifies that the worker has the same input files as the client."""

    compute_fingerprint: FingerprintFunction
    expected: str | None

    def verify(self) -> None:
        try:
            if self.compute_fingerprint() != self.expected:
                raise HpdaskError("their fingerprint differs")
        except (HpdaskError, OSError) as error:
            raise HpdaskError(
                f"does not see the same input files as the client ({error}); give every worker the shared "
                f"directory, or run again now that it has joined, so that the client reads the files"
            ) from None


async def call_in_thread(client_uses_flags: bool, function: Callable[[], Any]) -> tuple[Any]:
    """Return a tuple of the result of `function` or its exception, which names options as the client's errors do.

    On the worker's event loop, a slow call would stop the heartbeats. A failed connection gives no tuple.
    """
    try:
        with use_flags(client_uses_flags):
            return (await asyncio.to_thread(function),)
    except Exception as error:
        return (error,)


_CHECK_LOCK = threading.Lock()


@functools.lru_cache(maxsize=16)
def _get_matched_fingerprints(run_check: RunCheck) -> set[str | None]:
    """Verify `run_check`, and return the set that records which fingerprints have matched during that run."""
    run_check.verify()
    return set()


def _run_checked_task(
    client_uses_flags: bool,
    run_check: RunCheck,
    file_check: FileCheck | None,
    function: Callable[..., Any],
    *arguments: Any,
) -> Any:
    try:
        with use_flags(client_uses_flags), _CHECK_LOCK:
            matched_fingerprints = _get_matched_fingerprints(run_check)
            if file_check and file_check.expected not in matched_fingerprints:
                file_check.verify()
                matched_fingerprints.add(file_check.expected)
    except HpdaskError as error:
        raise HpdaskError(f"worker {get_worker().address} {error}") from None
    return function(*arguments)


def add_checks(
    tasks: Mapping[Hashable, Task], run_check: RunCheck, input_files: Mapping[Hashable, FingerprintFunction]
) -> dict[Hashable, Task]:
    """Return `tasks`, each preceded by `run_check` and by a check of its files in `input_files`."""
    # Many tasks share one function, which need not be hashable. Call each function once.
    functions_by_id = {id(function): function for function in input_files.values()}
    checks_by_id = {identity: FileCheck(function, function()) for identity, function in functions_by_id.items()}
    file_checks = {key: checks_by_id[id(function)] for key, function in input_files.items()}
    return {
        key: Task(key, _run_checked_task, uses_flags(), run_check, file_checks.get(key), task.func, *task.args)
        for key, task in tasks.items()
    }
