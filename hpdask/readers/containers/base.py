"""The container interface, and the limits, path checks and error translation that its implementations share."""

import lzma
import ntpath
import os
import re
import struct
import sys
import tarfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, Self, cast

from isal import isal_zlib

from hpdask import locations
from hpdask.errors import HpdaskError, translate_read_errors
from hpdask.locations import Location, S3Path
from hpdask.locations.s3_objects import RESPONSE_COPIES
from hpdask.readers import delimited

MAX_MEMBERS = 200_000
MAX_UNPACKED_BYTES = 100 * 10**9

_IGNORED_PREFIXES = (".", "__MACOSX", "__pycache__", "lost+found")

#: The members of an S3 container are read concurrently, in groups of at most this size, or of one member.
_MAX_PREFETCH_BYTES = 32 * 2**20

_LFS_HEADER_BYTES = 100
_MAX_CAUSE_LENGTH = 200

_ARCHIVE_ERRORS: tuple[type[Exception], ...] = (
    OSError,
    EOFError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    cast(type[Exception], isal_zlib.error),  # its stub declares an instance
    lzma.LZMAError,
    # `zipfile` and `tarfile` raise these for a malformed header.
    RuntimeError,
    ValueError,
    OverflowError,
    LookupError,
    struct.error,
)
if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError

    _ARCHIVE_ERRORS += (ZstdError,)


def is_ignored_name(name: str) -> bool:
    """Return True for the name of a hidden or system file or directory."""
    return name.startswith(_IGNORED_PREFIXES)


class Member(NamedTuple):
    """A file in a container. It holds no handle, so it can be pickled and read in another process."""

    name: str  # as the container stores it
    parts: tuple[str, ...]  # the path components, without "" and "."
    size: int  # in bytes, uncompressed
    position: int = 0  # members are read fastest in ascending order of position
    unreadable_reason: str | None = None  # the cause and the remedy, if it cannot be read
    is_absolute: bool = False

    @classmethod
    def from_archive_entry(cls, name: str, size: int, position: int, unreadable_reason: str | None) -> Self:
        # Old Windows programs write backslashes.
        parts = tuple(part for part in re.split(r"[/\\]", name) if part not in ("", os.curdir))
        drive, root, _ = ntpath.splitroot(name)
        return cls(name, parts, size, position, unreadable_reason, is_absolute=bool(drive or root))

    @property
    def file_name(self) -> str:
        return self.parts[-1]

    @property
    def directory_parts(self) -> tuple[str, ...]:
        return self.parts[:-1]

    @property
    def has_parent_reference(self) -> bool:
        return os.pardir in self.parts

    @property
    def is_ignored(self) -> bool:
        return not self.parts or any(is_ignored_name(part) for part in self.parts if part != os.pardir)

    def format_path(self, container_path: Location) -> str:
        """Return the member's path for messages."""
        return os.sep.join([str(container_path), *self.parts])


def _partition_members(members: Iterable[Member], max_bytes: int) -> Iterator[list[Member]]:
    group: list[Member] = []
    group_bytes = 0
    for member in members:
        read_bytes = min(member.size, max_bytes)
        if group and group_bytes + read_bytes > _MAX_PREFETCH_BYTES:
            yield group
            group = []
            group_bytes = 0
        group.append(member)
        group_bytes += read_bytes
    yield group


def estimate_prefetch_bytes(path: Location, members: Sequence[Member]) -> int:
    """Return the peak memory of `iter_prefetched` for `members` of the container at `path`."""
    if not isinstance(path, S3Path):
        return 0
    sizes = [member.size for member in members]
    return RESPONSE_COPIES * max([min(sum(sizes), _MAX_PREFETCH_BYTES), *sizes])


class Container(ABC):
    """An open directory or archive, for use by one thread. Every failure is raised as an HpdaskError."""

    #: False if reading backwards decompresses the container again from its start.
    has_random_access = True

    def __init__(self, path: Location) -> None:
        self.path = path
        self._open_files = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._open_files.close()

    def iter_members(self) -> Iterator[Member]:
        """Yield the files that are not ignored, in read order. Reading the current member needs no extra pass."""
        return (member for member in self._scan_members() if not member.is_ignored)

    def read_member(self, member: Member, max_bytes: int) -> bytes:
        """Return the first `max_bytes` bytes of `member`, or all of them if it is smaller."""
        if member.unreadable_reason:
            raise HpdaskError(f"{member.format_path(self.path)}: {member.unreadable_reason}")
        return self._read_bytes(member, max_bytes)

    def iter_prefetched(self, members: Iterable[Member], max_bytes: int) -> Iterator[Member]:
        """Yield `members`. In S3, reading up to `max_bytes` of the current one needs no request of its own."""
        for group in _partition_members(members, max_bytes):
            self._prefetch_members([member for member in group if not member.unreadable_reason], max_bytes)
            try:
                yield from group
            finally:
                self._prefetch_members([], max_bytes)

    def _prefetch_members(self, members: Sequence[Member], max_bytes: int) -> None:  # noqa: B027  (optional)
        """Read `members` concurrently into memory, in place of those of the previous call."""

    @abstractmethod
    def _scan_members(self) -> Iterator[Member]: ...

    @abstractmethod
    def _read_bytes(self, member: Member, max_bytes: int) -> bytes: ...


@contextmanager
def translate_archive_errors(path: Location) -> Iterator[None]:
    """Convert an error from reading the archive at `path` to an HpdaskError that names it."""
    try:
        yield
    except _ARCHIVE_ERRORS as error:
        with translate_read_errors(path):
            delimited.check_not_lfs_pointer(locations.read_head(path, _LFS_HEADER_BYTES), path)
        message = str(error) or "unexpected end of file"
        cause = message.splitlines()[0][:_MAX_CAUSE_LENGTH].rstrip(":")
        raise HpdaskError(
            f"{path}: is truncated, corrupt or not an archive ({cause}); download or pack it again"
        ) from None


def check_archive_limits(path: Location, member_count: int, unpacked_bytes: int) -> None:
    if member_count > MAX_MEMBERS:
        raise HpdaskError(f"{path}: has over {MAX_MEMBERS:,} members, the limit for an archive")
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise HpdaskError(f"{path}: unpacks to over {MAX_UNPACKED_BYTES // 10**9} GB, the limit for an archive")
