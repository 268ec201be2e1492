"""A directory as a container. Symbolic links are followed."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress

from hpdask import locations
from hpdask.errors import translate_read_errors
from hpdask.locations import Location, S3Path
from hpdask.locations.s3_objects import ByteRange, read_ranges
from hpdask.readers.containers.base import Container, Member, is_ignored_name

#: How many levels below a path its sequence directories may be.
MAX_DEPTH = 2

_UNREADABLE_REASON = "is a broken link or not a regular file; replace it with the file itself"


def list_names(directory: Location) -> list[str]:
    """Return the sorted names in `directory` that are not ignored."""
    return sorted(name for name in locations.list_directory(directory) if not is_ignored_name(name))


def list_subdirectories(directory: Location) -> list[Location]:
    paths = (directory / name for name in list_names(directory))
    return [path for path in paths if path.is_dir()]


def walk_directories(directory: Location, max_depth: int = MAX_DEPTH) -> Iterator[tuple[Location, list[Location]]]:
    """Yield `directory` and those up to `max_depth` levels below it, each with its regular files."""
    locations.load_tree(directory)
    paths = [directory / name for name in list_names(directory)]
    yield directory, [path for path in paths if path.is_file()]
    if max_depth > 0:
        for subdirectory in (path for path in paths if path.is_dir()):
            yield from walk_directories(subdirectory, max_depth - 1)


class DirectoryContainer(Container):
    """Lists the regular files down to MAX_DEPTH."""

    def get_member(self, *parts: str) -> Member:
        """Return the member with the path components `parts`, without listing any directory."""
        name = "/".join(parts)
        with suppress(OSError):
            status = os.stat(os.path.join(str(self.path), name))
            if stat.S_ISREG(status.st_mode):
                return Member(name, parts, status.st_size)
        return Member(name, parts, size=0, unreadable_reason=_UNREADABLE_REASON)

    def _scan_members(self) -> Iterator[Member]:
        with translate_read_errors(self.path):
            root_depth = len(self.path.parts)
            for directory, file_paths in walk_directories(self.path):
                directory_parts = directory.parts[root_depth:]
                for file_path in file_paths:
                    yield self.get_member(*directory_parts, file_path.name)

    def _read_bytes(self, member: Member, max_bytes: int) -> bytes:
        file_path = self.path / member.name
        with translate_read_errors(file_path):
            return locations.read_head(file_path, max_bytes)


class S3DirectoryContainer(DirectoryContainer):
    """A key prefix."""

    path: S3Path

    def __init__(self, path: S3Path) -> None:
        super().__init__(path)
        self._prefetched: dict[tuple[Member, int], bytes] = {}  # by the arguments of `_read_bytes`

    def get_member(self, *parts: str) -> Member:
        file_path = self.path.joinpath(*parts)
        if file_path.is_file():
            return Member("/".join(parts), parts, file_path.stat().st_size)
        return Member("/".join(parts), parts, size=0, unreadable_reason=_UNREADABLE_REASON)

    def _prefetch_members(self, members: Sequence[Member], max_bytes: int) -> None:
        contents = read_ranges([ByteRange((self.path / member.name).stat(), 0, max_bytes) for member in members])
        self._prefetched = {(member, max_bytes): content for member, content in zip(members, contents, strict=True)}

    def _read_bytes(self, member: Member, max_bytes: int) -> bytes:
        return self._prefetched.pop((member, max_bytes), None) or super()._read_bytes(member, max_bytes)


def open_directory(path: Location) -> DirectoryContainer:
    return S3DirectoryContainer(path) if isinstance(path, S3Path) else DirectoryContainer(path)
