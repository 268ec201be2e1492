"""Digests, which identify content, and fingerprints, which detect changed files without reading them."""

import json
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import xxhash

from hpdask.locations import Location, S3Path

#: Returns a fingerprint of some files, as seen by the process that calls it.
type FingerprintFunction = Callable[[], str | None]

_FINE_TIMESTAMP_NS = 2 * 10**7
_FAT_TIMESTAMP_NS = 2 * 10**9


def compute_digest(*values: object) -> str:
    """Return the XXH3-128 of NumPy arrays and JSON-serialisable values."""
    state = xxhash.xxh3_128()
    for value in values:
        if isinstance(value, np.ndarray):
            state.update(compute_digest(value.dtype.str, value.shape).encode())
            state.update(np.ascontiguousarray(value).ravel().data)
        else:
            state.update(json.dumps(value, sort_keys=True).encode() + b"\n")
    return state.hexdigest()


def fingerprint_stats(stats: Iterable[tuple[str, os.stat_result]]) -> str:
    """Return a digest of local files' names, sizes, mtimes, ctimes and inodes."""
    fields = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino) for name, stat in stats]
    return xxhash.xxh3_128_hexdigest(ascii(fields).encode())


def fingerprint_files(paths: Iterable[Location]) -> str | None:
    """Return a digest of the metadata of files that are all local or all in S3. Call it before reading the files.

    Return None if a local file is so new that another write could still get the same timestamps.
    """
    paths = list(paths)
    if s3_objects := [path.stat() for path in paths if isinstance(path, S3Path)]:
        return compute_digest(s3_objects)
    stats = [(path.name, path.stat()) for path in paths if isinstance(path, Path)]
    newest_ns = max((stat.st_ctime_ns for _, stat in stats), default=0)
    is_coarse = newest_ns % 10**7 == 0
    resolution_ns = _FAT_TIMESTAMP_NS if is_coarse else _FINE_TIMESTAMP_NS
    if abs(time.time_ns() - newest_ns) < resolution_ns:
        if is_coarse:
            return None
        # A write with the same timestamp then precedes the read, and a later write changes the timestamp.
        time.sleep(2 * resolution_ns / 10**9)
    return fingerprint_stats(stats)
