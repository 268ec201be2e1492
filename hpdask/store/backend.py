"""A store as a mapping from keys to bytes, and its format version."""

import asyncio
import contextvars
import errno
import itertools
import json
import os
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import zarr.abc.store
from zarr.abc.buffer import Buffer
from zarr.abc.store import RangeByteRequest
from zarr.buffer import cpu
from zarr.core.sync import sync

from hpdask import s3
from hpdask.config import get_default_store
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.store import metadata_cache
from hpdask.store.chunk_cache import ChunkCache
from hpdask.store.resident_sequences import ResidentSequences
from hpdask.store.zarr_stores import DirectoryStore, open_backend

FORMAT = 2

#: Each is a subset of the next, so a store is upgraded by rewriting its markers.
_READABLE_FORMATS = (1, 2)

SCRATCH_GROUP = "scratch"

GROUPS = ("names", "manifests", "sequences", "patches", "tasks", "labels", "results", SCRATCH_GROUP)

#: What decoding corrupt JSON metadata and indexing the result can raise.
JSON_ERRORS = (ValueError, KeyError, TypeError, RecursionError)

#: The metadata of the root and of each top-level group. Each records the format version.
_MARKER_KEYS = ("zarr.json", *(f"{group}/zarr.json" for group in GROUPS))

#: A directory with only these entries counts as empty.
_IGNORED_NAMES = re.compile(r"\.DS_Store|lost\+found|zarr\.[0-9a-f]+\.partial|")

#: How many chunks are read from S3 at a time. Metadata is small, so its batches are larger.
CONCURRENT_CHUNKS = 4
_METADATA_BATCH_SIZE = 4 * s3.MAX_CONNECTIONS

_UPLOAD_BATCH_BYTES = 4 * 2**20

#: The groups whose data is named by its content, and is read by several tasks.
_CACHED_GROUPS = ("sequences/", "tasks/")


def resolve_location(location: str | os.PathLike[str]) -> str:
    """Return `location` as an absolute path or a validated s3:// URL, which means the same in every process."""
    text = os.fspath(location)
    return s3.parse_url(text) if s3.is_url(text) else os.path.abspath(os.path.expanduser(text))


def encode_group_metadata(attributes: dict[str, Any]) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


def _parse_format_version(marker: np.ndarray | None) -> object:
    """Return the format version in the bytes of `marker`, or None if the marker is missing or corrupt."""
    if marker is None:
        return None
    try:
        return json.loads(marker.tobytes())["attributes"]["hpdask_format"]
    except JSON_ERRORS:
        return None


def _is_metadata_key(key: str) -> bool:
    return key.endswith("zarr.json")


def _iter_contents(
    backend: zarr.abc.store.Store, keys: Sequence[str], byte_ranges: Sequence[range | None]
) -> Iterator[np.ndarray | None]:
    async def read_batch(batch: Sequence[tuple[str, RangeByteRequest | None]]) -> list[Buffer | None]:
        return await asyncio.gather(*(backend.get(key, cpu.buffer_prototype, request) for key, request in batch))

    requests = [RangeByteRequest(span.start, span.stop) if span else None for span in byte_ranges]
    reads = zip(keys, requests, strict=True)
    buffers: Iterator[Buffer | None]
    if isinstance(backend, DirectoryStore):
        buffers = (backend.get_sync(key, prototype=cpu.buffer_prototype, byte_range=request) for key, request in reads)
    else:
        batch_size = _METADATA_BATCH_SIZE if all(map(_is_metadata_key, keys)) else CONCURRENT_CHUNKS
        buffers = (buffer for batch in itertools.batched(reads, batch_size) for buffer in sync(read_batch(batch)))
    return (None if buffer is None else buffer.as_numpy_array() for buffer in buffers)


def _write_concurrently(backend: zarr.abc.store.Store, items: Iterable[tuple[str, bytes]]) -> None:
    async def write_batch(batch: Sequence[tuple[str, bytes]]) -> None:
        writes = (backend.set(key, cpu.Buffer.from_bytes(data)) for key, data in batch)
        for outcome in await asyncio.gather(*writes, return_exceptions=True):  # no write outlives a failure
            if isinstance(outcome, BaseException):
                raise outcome

    batch: list[tuple[str, bytes]] = []
    for item in items:
        batch.append(item)
        if len(batch) == s3.MAX_CONNECTIONS or sum(len(data) for _, data in batch) >= _UPLOAD_BATCH_BYTES:
            sync(write_batch(batch))
            batch = []
    sync(write_batch(batch))


def is_store_listing(names: Iterable[str]) -> bool:
    """Return True if a directory with these entries looks like a store, even one whose marker is damaged."""
    return {"names", "sequences"}.issubset(names)


def _select_members(group: str, names: Iterable[str]) -> list[str]:
    return [f"{group}/{name}" for name in names if name and "." not in name]


@dataclass(frozen=True)
class Store:
    """A handle that holds only a URL, so that it can be serialised into a task graph."""

    url: str
    is_temporary: bool = False  # deleted when the run ends, so writes are not flushed
    #: Only for scoring. A read that verifies the store, or guards a commit, must not go through it.
    chunk_cache: ChunkCache | None = field(default=None, compare=False)
    #: Only for a temporary store whose tasks all run in this process.
    resident_sequences: ResidentSequences | None = field(default=None, compare=False)

    @classmethod
    def from_location(cls, location: str | os.PathLike[str] | None) -> "Store":
        return cls(resolve_location(location or get_default_store()))

    @property
    def is_remote(self) -> bool:
        return s3.is_url(self.url)

    def without_cache(self) -> "Store":
        return replace(self, chunk_cache=None)

    def exists(self) -> bool:
        """Return True if `url` is a store, and False if it is missing or empty. Raise if it holds anything else."""
        if not self.is_remote and not os.path.isdir(self.url):
            if os.path.lexists(self.url) and not os.path.isdir(self.url):  # another run may just have created it
                raise HpdaskError(f"{self.url} is a file, not a store; choose another {format_option('store')}")
            return False
        # List before reading the marker: another run that is creating the store writes the marker first.
        names = [name for name in self.list_children("") if not _IGNORED_NAMES.fullmatch(name)]
        root_marker = self.get("zarr.json")
        if root_marker is None and not names:
            return False
        version = _parse_format_version(root_marker)
        if version is None:  # each group records the version too, and all data has its own checksums
            version = self._read_group_format_version(names)
        if version is None:
            raise HpdaskError(
                f"{self.url} is not empty and not an hpdask store, so it is left alone; "
                f"choose another {format_option('store')}"
            )
        if version not in _READABLE_FORMATS:
            raise HpdaskError(
                f"{self.url} has store format {version!r}, and this hpdask reads up to {FORMAT}; upgrade hpdask"
            )
        return True

    def _read_group_format_version(self, names: Sequence[str]) -> object:
        """Return the format version of the first top-level group among `names` that has one, or None."""
        markers = self.get_many([f"{group}/zarr.json" for group in GROUPS if group in names])
        return next((version for version in map(_parse_format_version, markers) if version is not None), None)

    def require_existing(self) -> "Store":
        if not self.exists():
            raise HpdaskError(f"there is no store at {self.url}; `hpdask evaluate DIRECTORY` creates one")
        return self

    def _read_marker_versions(self) -> dict[str, object]:
        return dict(zip(_MARKER_KEYS, map(_parse_format_version, self.get_many(_MARKER_KEYS)), strict=True))

    def find_damaged_markers(self) -> list[str]:
        """Return the keys of the format markers that are missing or corrupt, the root's first."""
        return [key for key, version in self._read_marker_versions().items() if version not in _READABLE_FORMATS]

    def create(self) -> None:
        """Create the store, or write those of its format markers that are missing, corrupt or of an older format."""
        versions = self._read_marker_versions() if self.exists() else dict.fromkeys(_MARKER_KEYS)
        marker = encode_group_metadata({"hpdask_format": FORMAT})
        items = [(key, marker) for key, version in versions.items() if version != FORMAT]
        if items:
            self.put_many(items[:1])  # the root's marker, if it is among them, comes first
            self.put_many(items[1:])

    @contextmanager
    def _use_backend(self, operation: Literal["read", "write to", "delete from"]) -> Iterator[zarr.abc.store.Store]:
        """Yield the Zarr store, and convert its I/O errors to an HpdaskError that names `operation`."""
        if operation != "read":
            metadata_cache.stop_reuse()
        backend = open_backend(self.url, read_only=operation == "read")
        try:
            yield backend
        except Exception as error:
            if not s3.is_io_error(error):
                raise
            message = f"cannot {operation} the store {self.url}: {error}"
            is_disk_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            if is_disk_full and not self.is_temporary:
                message += ". `hpdask clean --min-age 0` frees the space of uncommitted data"
            raise HpdaskError(message) from None

    def get(self, key: str) -> np.ndarray | None:
        return next(self.get_many([key]))

    def get_many(
        self, keys: Sequence[str], byte_ranges: Sequence[range | None] | None = None
    ) -> Iterator[np.ndarray | None]:
        """Yield the bytes of each key, or None if it is missing. Network reads are batched; disk reads are lazy."""
        byte_ranges = byte_ranges or [None] * len(keys)
        if self.chunk_cache and all(key.startswith(_CACHED_GROUPS) for key in keys):
            return self._iter_cached(self.chunk_cache, keys, byte_ranges)
        if self.is_remote and all(map(_is_metadata_key, keys)):
            entries = self._get_reused_metadata()
            new_keys = [key for key in dict.fromkeys(keys) if (self.url, key) not in entries]
            for key, content in zip(new_keys, self._iter_stored(new_keys, [None] * len(new_keys)), strict=True):
                entries[self.url, key] = content
            return (entries[self.url, key] for key in keys)
        return self._iter_stored(keys, byte_ranges)

    def _get_reused_metadata(self) -> dict[Any, Any]:
        entries = metadata_cache.get_entries()
        return entries if entries is not None and self.is_remote else {}

    def _iter_stored(self, keys: Sequence[str], byte_ranges: Sequence[range | None]) -> Iterator[np.ndarray | None]:
        with self._use_backend("read") as backend:
            yield from _iter_contents(backend, keys, byte_ranges)

    def _iter_cached(
        self, cache: ChunkCache, keys: Sequence[str], byte_ranges: Sequence[range | None]
    ) -> Iterator[np.ndarray | None]:
        download = self.without_cache().get
        with cache.prefetch([key for key in keys if key != keys[0]], download):
            for key, byte_range in zip(keys, byte_ranges, strict=True):
                content = cache.read(key, byte_range, download)
                yield next(self._iter_stored([key], [byte_range])) if content is None else content

    def prefetch_chunks(self, keys: Sequence[str]) -> AbstractContextManager[None]:
        """Download `keys` into the chunk cache, if there is one, until the context exits."""
        return self.chunk_cache.prefetch(keys, self.without_cache().get) if self.chunk_cache else nullcontext()

    def prefetch_metadata(self, paths: Iterable[str]) -> None:
        """Read the metadata of the nodes at `paths` concurrently, for later reads within `reuse_metadata`."""
        if self.is_remote and metadata_cache.get_entries() is not None:
            self.get_many([f"{path}/zarr.json".lstrip("/") for path in paths])

    def call_concurrently[Item](self, function: Callable[[Item], None], items: Iterable[Item]) -> None:
        """Call `function`, which waits for this store, on each item: on many threads for S3, and otherwise in turn."""
        if not self.is_remote:
            for item in items:
                function(item)
            return
        pool = ThreadPoolExecutor(s3.MAX_CONNECTIONS, thread_name_prefix="hpdask-store")
        try:
            for future in [pool.submit(contextvars.copy_context().run, function, item) for item in items]:
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def put(self, key: str, data: bytes) -> None:
        """Replace the bytes of `key` atomically."""
        self.put_many([(key, data)])

    def put_many(self, items: Iterable[tuple[str, bytes]]) -> None:
        """Write each key's bytes. They are durable when this returns, so a later write may refer to them."""
        with self._use_backend("write to") as backend:
            if not isinstance(backend, DirectoryStore):
                _write_concurrently(backend, items)
            elif self.is_temporary:
                for key, data in items:
                    backend.set_sync(key, cpu.Buffer.from_bytes(data))
            else:
                backend.set_durably(items)

    def list_children(self, prefix: str) -> list[str]:
        async def collect_names(names: AsyncIterator[str]) -> list[str]:
            return sorted([name async for name in names])

        entries = self._get_reused_metadata()
        if (self.url, prefix) not in entries:
            with self._use_backend("read") as backend:
                entries[self.url, prefix] = sync(collect_names(backend.list_dir(prefix)))
        return entries[self.url, prefix]

    def list_members(self, group: str) -> list[str]:
        """Return the paths of the nodes in `group`. A name with a dot is metadata or an unrelated file."""
        return _select_members(group, self.list_children(group))

    def list_members_verified(self, group: str) -> list[str]:
        """Return `list_members(group)`, for a caller that deletes whatever the members do not refer to.

        A missing or unlistable group looks empty, so the listing must show the group's own metadata.
        """
        names = self.list_children(group)
        if "zarr.json" not in names:
            raise HpdaskError(
                f"nothing is deleted, since the listing of {self.url}/{group} lacks zarr.json and may be incomplete. "
                f"Restore that directory or the permission to list it; `hpdask check` reports any damage"
            )
        return _select_members(group, names)

    def delete(self, path: str) -> None:
        """Delete the node at `path`. Its metadata goes first, so an interruption leaves only uncommitted data."""
        with self._use_backend("delete from") as backend:
            sync(backend.delete(f"{path}/zarr.json"))
            sync(backend.delete_dir(path))
