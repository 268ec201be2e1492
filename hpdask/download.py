"""Downloading one file over HTTP, with retries, and resuming from a partial file."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import filelock
import requests
import tenacity

logger = logging.getLogger("hpdask")

#: Consecutive attempts that may fail without receiving any new data.
MAX_ATTEMPTS = 5

#: The delay before a retry. It doubles with each consecutive failure.
INITIAL_BACKOFF_SECONDS = 0.5

_TIMEOUT_SECONDS = 15

_CHUNK_BYTES = 2**16

_TRANSIENT_STATUS_CODES = (408, 429, 500, 502, 503, 504)


def get_partial_path(target: Path) -> Path:
    return target.with_name(f"{target.name}.part")


def get_status_code(error: BaseException) -> int | None:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code
    return None


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, requests.exceptions.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
        return False
    connection_errors = requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError
    return isinstance(error, connection_errors) or get_status_code(error) in _TRANSIENT_STATUS_CODES


def _get_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _request_remainder(url: str, partial_path: Path, report_progress: Callable[[float], None]) -> None:
    offset = _get_size(partial_path)
    # A range counts encoded bytes, and the partial file holds decoded ones.
    headers = {"Range": f"bytes={offset}-", "Accept-Encoding": "identity"} if offset else {}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if offset and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            if response.headers.get("Content-Range") != f"bytes */{offset}":  # the partial file is of an older version
                partial_path.unlink()
                _request_remainder(url, partial_path, report_progress)
            return
        response.raise_for_status()
        is_resumed = response.status_code == HTTPStatus.PARTIAL_CONTENT
        with open(partial_path, "ab" if is_resumed else "wb") as file:
            total_bytes = file.tell() + int(response.headers.get("Content-Length", 0))
            for chunk in response.iter_content(_CHUNK_BYTES):
                file.write(chunk)
                report_progress(file.tell() / max(total_bytes, file.tell()))
            file.flush()
            os.fsync(file.fileno())


def _complete_partial_file(url: str, partial_path: Path, report_progress: Callable[[float], None]) -> None:
    largest_size = _get_size(partial_path)
    failure_count = 0

    def should_stop(_: tenacity.RetryCallState) -> bool:
        nonlocal largest_size, failure_count
        size = _get_size(partial_path)
        failure_count = 1 if size > largest_size else failure_count + 1
        largest_size = max(largest_size, size)
        return failure_count >= MAX_ATTEMPTS

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        stop=should_stop,
        wait=lambda _: INITIAL_BACKOFF_SECONDS * 2**failure_count,
        before_sleep=lambda _: logger.info("the download of %s failed; retrying", partial_path.stem),
        reraise=True,
    )
    retrying(_request_remainder, url, partial_path, report_progress)


def download_file(
    url: str,
    target: Path,
    verify_file: Callable[[Path], object],
    report_progress: Callable[[float], None],
    progress_offset: int = 0,
) -> None:
    """Download `url` to a partial file, which becomes `target` only if `verify_file` raises no OSError.

    An interrupted download keeps the partial file, and the next call resumes it. `report_progress` takes the
    downloaded fraction plus `progress_offset`.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    partial_path = get_partial_path(target)
    lock_path = target.with_name(f".{target.name}.lock")
    try:
        with filelock.FileLock(lock_path):  # concurrent runs share the cache of task files
            while True:
                is_resumed = partial_path.exists()
                _complete_partial_file(url, partial_path, lambda fraction: report_progress(progress_offset + fraction))
                try:
                    verify_file(partial_path)
                    break
                except OSError:
                    partial_path.unlink()
                    if not is_resumed:  # otherwise the first part may come from an older file, so start again
                        raise
            partial_path.replace(target)
    finally:
        with suppress(OSError):
            lock_path.unlink()
