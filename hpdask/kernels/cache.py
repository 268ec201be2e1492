"""The on-disk cache of compiled kernels. Each entry is a file that starts with a checksum of its content."""

import functools
import sys
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import xxhash

from hpdask import atomic_files
from hpdask.config import get_cache_directory
from hpdask.errors import HpdaskError

#: The entry that lists all the others. It is written last.
_INDEX_ENTRY = "index"

_CHECKSUM_BYTES = 8


@functools.cache
def get_cpu_features() -> frozenset[str]:
    """Return the CPU features that Numba compiles for: those of the host, unless Numba's settings override them."""
    from numba import config
    from numba.core.codegen import get_host_cpu_features

    feature_list = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return frozenset(feature[1:] for feature in feature_list.split(",") if feature.startswith("+"))


@functools.cache
def get_kernel_directory() -> Path:
    """Return the cache directory that is specific to this source code and this CPU.

    Numba detects a change only in a function's own file, and would keep running stale code inlined from another
    file. Naming the directory after a digest of all the source files prevents that.
    """
    from llvmlite.binding import get_host_cpu_name
    from numba import config

    package_directory = Path(__file__).parent.parent
    cpu = (config.CPU_NAME or get_host_cpu_name(), sorted(get_cpu_features()))
    digest = xxhash.xxh3_64(f"{package_directory} {sys.version} {version('numba')} {cpu}".encode())
    for path in sorted([*package_directory.glob("kernels/*.py"), *package_directory.glob("protocol/*.py")]):
        digest.update(path.read_bytes())
    return get_cache_directory() / "kernels" / digest.hexdigest()


def read_entry(name: str) -> bytes | None:
    """Return a cache entry's content, or None if the entry is missing or fails its checksum."""
    try:
        file_bytes = (get_kernel_directory() / name).read_bytes()
    except OSError:
        return None
    checksum = file_bytes[:_CHECKSUM_BYTES]
    content = file_bytes[_CHECKSUM_BYTES:]
    return content if checksum == xxhash.xxh3_64_digest(content) else None


def write_entry(name: str, content: bytes) -> None:
    directory = get_kernel_directory()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        atomic_files.replace_files([(directory / name, xxhash.xxh3_64_digest(content) + content)])
    except OSError as error:
        raise HpdaskError(
            f"cannot write to {directory}: {error.strerror}; set HPDASK_CACHE to another directory"
        ) from None


def write_index(entry_names: Iterable[str]) -> None:
    """Record the entries that make up a complete cache."""
    write_entry(_INDEX_ENTRY, "\n".join(entry_names).encode())


def check_writable() -> None:
    """Raise before the compiler runs if its output cannot be cached."""
    write_index([])


def is_compiled() -> bool:
    """Return True if every kernel is in the cache and passes its checksum."""
    names = (read_entry(_INDEX_ENTRY) or b"").decode().split()
    return bool(names) and all(read_entry(name) is not None for name in names)
