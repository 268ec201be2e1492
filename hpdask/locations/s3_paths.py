"""An s3:// URL with the read-only part of `pathlib.Path`'s interface. Its metadata comes from listings."""

import io
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePath, PurePosixPath
from typing import Literal, Self

from hpdask.errors import HpdaskError
from hpdask.locations import s3_objects
from hpdask.locations.s3_objects import S3Object

MAX_LISTED_OBJECTS = 200_000


@dataclass
class _Directory:
    files: dict[str, S3Object] = field(default_factory=dict)
    subdirectories: set[str] = field(default_factory=set)
    exists: bool = False


class _Snapshot:
    """The listings that have been made, by key or prefix. The first listing of a key is final."""

    def __init__(self) -> None:
        self.objects: dict[str, S3Object | None] = {}
        self.directories: dict[str, _Directory] = {}
        self.tree_prefixes: list[str] = []

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        """Pickle no listing, so that a task stays small and a worker makes its own."""
        return type(self), ()

    def find_directory(self, prefix: str) -> _Directory | None:
        """Return the directory at `prefix`, or None if no listing covers it."""
        is_in_tree = prefix.startswith(tuple(self.tree_prefixes))
        return self.directories.get(prefix, _Directory() if is_in_tree else None)


@dataclass(frozen=True, repr=False)
class S3Path:
    """An object or a key prefix. Every failed request raises an HpdaskError.

    Paths that derive from one another share a snapshot of the listings, and reading an object that differs from its
    listing fails. So a path must not outlive the API call that parsed it. It has no `__fspath__`, because `os` would
    take the URL for a relative path.
    """

    bucket: str
    key: str  # without a trailing slash; empty for the bucket's root
    _snapshot: _Snapshot = field(default_factory=_Snapshot, compare=False)

    def __str__(self) -> str:
        return s3_objects.format_url(self.bucket, self.key)

    def __repr__(self) -> str:
        return repr(str(self))

    def __truediv__(self, name: str | PurePath) -> Self:
        return replace(self, key=self._prefix + (name if isinstance(name, str) else name.as_posix()))

    def joinpath(self, *parts: str) -> Self:
        return self / "/".join(parts) if parts else self

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(f"{self.bucket}/{self._prefix}".split("/")[:-1])

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2] or self.bucket

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> Self:
        return replace(self, key=self.key.rpartition("/")[0])

    def resolve(self) -> Self:
        return self

    def copy_without_listings(self) -> Self:
        return replace(self, _snapshot=_Snapshot())

    def _load_listing(self, *, is_recursive: bool) -> None:
        directories: defaultdict[str, _Directory] = defaultdict(_Directory, {self._prefix: _Directory()})
        entries = s3_objects.iter_listing(self.bucket, self._prefix, is_recursive=is_recursive)
        for entry_count, (key, s3_object) in enumerate(entries, start=1):
            if entry_count > MAX_LISTED_OBJECTS:
                raise HpdaskError(f"{self}: has over {MAX_LISTED_OBJECTS:,} objects, the limit; give a longer prefix")
            *directory_names, file_name = key.removeprefix(self._prefix).split("/")
            prefix = self._prefix
            for name in directory_names:
                directories[prefix].subdirectories.add(name)
                directories[prefix].exists = True
                prefix += f"{name}/"
            if s3_object:
                directories[prefix].exists = True
                if file_name:  # a key that ends in a slash only marks a directory
                    directories[prefix].files[file_name] = s3_object
        for prefix, directory in directories.items():
            self._snapshot.directories.setdefault(prefix, directory)

    def load_tree(self) -> None:
        """List every object below this prefix, with one request for each 1,000."""
        if not self._prefix.startswith(tuple(self._snapshot.tree_prefixes)):
            self._load_listing(is_recursive=True)
            self._snapshot.tree_prefixes.append(self._prefix)

    def _get_directory(self) -> _Directory:
        if directory := self._snapshot.find_directory(self._prefix):
            return directory
        self._load_listing(is_recursive=False)
        return self._snapshot.directories[self._prefix]

    def _find_object(self) -> S3Object | None:
        if not self.key:
            return None
        if self.key in self._snapshot.objects:
            return self._snapshot.objects[self.key]
        if directory := self._snapshot.find_directory(self.parent._prefix):
            return directory.files.get(self.name)
        return self._snapshot.objects.setdefault(self.key, s3_objects.find_object(self.bucket, self.key))

    def list_names(self) -> list[str]:
        directory = self._get_directory()
        return list((directory.files.keys() | directory.subdirectories) - {""})

    def iter_file_names(self) -> Iterator[str]:
        """Yield the relative key of every object below this prefix."""
        self.load_tree()
        for prefix, directory in self._snapshot.directories.items():
            if prefix.startswith(self._prefix):
                yield from (prefix.removeprefix(self._prefix) + name for name in directory.files)

    def iter_current_keys(self) -> Iterator[str]:
        """Yield the relative keys below this prefix from a new listing, which requests a page only when it is reached.

        Unlike `list_names`, this omits the directories that some servers still list after their last object is deleted.
        """
        keys = (key for key, _ in s3_objects.iter_listing(self.bucket, self._prefix, is_recursive=True))
        return (key.removeprefix(self._prefix) for key in keys if not key.endswith("/"))

    def is_dir(self) -> bool:
        if self.key and (parent := self._snapshot.find_directory(self.parent._prefix)):
            return self.name in parent.subdirectories
        return self._get_directory().exists or not self.key

    def is_file(self) -> bool:
        return self._find_object() is not None

    def exists(self) -> bool:
        return self.is_dir() or self.is_file()

    def stat(self) -> S3Object:
        if s3_object := self._find_object():
            return s3_object
        raise HpdaskError(f"{self} does not exist")

    def open(self, mode: Literal["rb"], buffering: int) -> io.BufferedReader:
        """Return a seekable file. Each request reads at least `buffering` bytes."""
        return io.BufferedReader(s3_objects.S3File(self.stat()), buffering)

    def read_bytes(self) -> bytes:
        s3_object = self.stat()
        return s3_object.read_range(0, s3_object.st_size)
