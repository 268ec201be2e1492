"""Temporary copies of an S3 store's objects, which all the processes of one machine share while a graph runs.

The cache is only an optimisation: readers verify what it returns, and a file that cannot be cached is read from S3.
"""

import functools
import os
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.hashing import compute_digest

#: The objects that one task downloads at a time, ahead of its reads.
PREFETCH_THREADS = 4

_DEFAULT_MAX_SIZE = "4GB"

_DIRECTORY_PREFIX = "hpdask-chunks-"

#: A directory that has gained no file for this long belongs to a killed run.
_STALE_SECONDS = 3600

#: How long a reader waits for another's download, since that process may be frozen.
_LOCK_TIMEOUT_SECONDS = 10

#: The fraction of the cache that one process writes between two listings of it.
_RESERVED_FRACTION = 1 / 256

_RESERVATION_LOCK = threading.Lock()

type DownloadFunction = Callable[[str], np.ndarray | None]


@dataclass
class _Reservation:
    remaining_bytes: int = 0


@functools.lru_cache(maxsize=16)
def _get_reservation(cache_name: str) -> _Reservation:
    return _Reservation()


def _get_max_bytes() -> int:
    from dask.utils import parse_bytes

    text = os.environ.get("HPDASK_CHUNK_CACHE") or _DEFAULT_MAX_SIZE
    try:
        return parse_bytes(text)
    except (ValueError, OverflowError):
        raise HpdaskError(f"HPDASK_CHUNK_CACHE is {text!r}; it must be a size, such as 4GB") from None


@dataclass(frozen=True)
class ChunkCache:
    """Each machine finds its own directory from `name`."""

    max_bytes: int = field(default_factory=_get_max_bytes)
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def directory(self) -> Path:
        return Path(tempfile.gettempdir(), _DIRECTORY_PREFIX + self.name)

    def _get_path(self, key: str) -> Path:
        return self.directory / compute_digest(key)

    def _create_directory(self) -> None:
        with suppress(FileExistsError):
            self.directory.mkdir(mode=0o700)
            for sibling in self.directory.parent.glob(f"{_DIRECTORY_PREFIX}*"):
                if time.time() - sibling.lstat().st_mtime > _STALE_SECONDS:
                    shutil.rmtree(sibling, ignore_errors=True)

    def _evict_oldest(self, required_bytes: int) -> int:
        """Make room for at least `required_bytes`, within `max_bytes` and half of the disk space for the cache.

        Return the room that was made, which this process may fill before it lists the directory again.
        """
        files = []
        for entry in os.scandir(self.directory):
            with suppress(FileNotFoundError):
                if "." not in entry.name:
                    files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        used_bytes = sum(size for _, size, _ in files)
        limit = min(self.max_bytes, (used_bytes + shutil.disk_usage(self.directory).free) // 2)
        if required_bytes > limit:
            raise OSError("the object is larger than the cache")
        reserved_bytes = max(required_bytes, int(_RESERVED_FRACTION * limit))
        for _, size, path in sorted(files):
            if used_bytes + reserved_bytes <= limit:
                break
            Path(path).unlink(missing_ok=True)
            used_bytes -= size
        return reserved_bytes

    def _reserve_space(self, byte_count: int) -> None:
        with _RESERVATION_LOCK:
            reservation = _get_reservation(self.name)
            if byte_count > reservation.remaining_bytes:
                reservation.remaining_bytes = self._evict_oldest(byte_count)
            reservation.remaining_bytes -= byte_count

    def _fill(self, key: str, download: DownloadFunction) -> None:
        """Download `key`, unless it is cached or another thread or process downloads it meanwhile."""
        from filelock import FileLock

        path = self._get_path(key)
        if path.exists():
            return
        self._create_directory()
        with FileLock(path.with_suffix(".lock")).acquire(_LOCK_TIMEOUT_SECONDS, poll_interval=0.005):
            if not path.exists() and (content := download(key)) is not None:
                self._reserve_space(len(content))
                partial_path = path.with_suffix(".partial")
                partial_path.write_bytes(content.data)
                partial_path.replace(path)

    def read(self, key: str, byte_range: range | None, download: DownloadFunction) -> np.ndarray | None:
        """Return the bytes of `key` in `byte_range`, or all of them. Return None if the object cannot be cached."""
        if not self.max_bytes:
            return None
        try:
            self._fill(key, download)
            with self._get_path(key).open("rb") as file:
                file.seek(byte_range.start if byte_range else 0)
                return np.frombuffer(file.read(len(byte_range) if byte_range else -1), np.uint8)
        except OSError:
            return None

    @contextmanager
    def prefetch(self, keys: Sequence[str], download: DownloadFunction) -> Iterator[None]:
        """Download `keys` in the background, in order, until the context exits. A later read reports any error."""
        pool = ThreadPoolExecutor(PREFETCH_THREADS, thread_name_prefix="hpdask-prefetch")
        try:
            for key in dict.fromkeys(keys):
                if self.max_bytes and not self._get_path(key).exists():
                    pool.submit(self._fill, key, download)
            yield
        finally:
            pool.shutdown(cancel_futures=True)

    def delete(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)
