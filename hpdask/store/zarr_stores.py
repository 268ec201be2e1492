"""Zarr's local and S3 stores, with the guarantees that deleting and committing data rely on."""

import asyncio
import atexit
import functools
import itertools
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore

from hpdask import atomic_files, s3

if TYPE_CHECKING:
    from s3fs import S3FileSystem

_CONCURRENT_DELETES = 16


class DirectoryStore(LocalStore):
    """Flushes to the disk, which Zarr's `LocalStore` never does."""

    def set_durably(self, items: Iterable[tuple[str, bytes]]) -> None:
        """Write each key's bytes. All of them are on the disk when this returns."""
        directories: set[Path] = set()

        def prepare_path(key: str) -> Path:
            path = self.root / key
            if path.parent not in directories:
                atomic_files.create_directory(path.parent)
                directories.add(path.parent)
            return path

        atomic_files.replace_files((prepare_path(key), content) for key, content in items)
        for directory in directories:
            atomic_files.flush_directory(directory)

    async def delete(self, key: str) -> None:
        await super().delete(key)
        with suppress(FileNotFoundError):
            atomic_files.flush_directory((self.root / key).parent)


class S3Store(FsspecStore):
    """Lists and deletes by exact key.

    At a bucket's root, `FsspecStore.list_dir` strips the bucket's name from the front of each child's name. Its
    deletions go through fsspec's `rm`, which reads `[` and `*` as a glob and drops S3's per-key errors.
    """

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        directory = f"{self.path}/{prefix}".rstrip("/")
        with suppress(FileNotFoundError):
            paths = await self.fs._ls(directory, detail=False)
            for name in {path.removeprefix(directory).strip("/") for path in paths} - {""}:
                yield name

    async def delete(self, key: str) -> None:
        await self.fs._rm_file(f"{self.path}/{key}")

    async def delete_dir(self, prefix: str) -> None:
        keys = [key async for key in self.list_prefix(f"{prefix}/")]
        for batch in itertools.batched(keys, _CONCURRENT_DELETES):
            await asyncio.gather(*map(self.delete, batch))


@functools.lru_cache(maxsize=32)
def _open_directory(path: str, read_only: bool) -> DirectoryStore:
    return DirectoryStore(path, read_only=read_only)


@functools.cache
def _close_at_exit(filesystem: "S3FileSystem") -> None:
    """s3fs leaves an asynchronous client open, which makes aiohttp log errors when the interpreter exits."""
    process_id = os.getpid()

    async def close_client() -> None:
        client = await filesystem.set_session()
        await client.close()

    def close_filesystem() -> None:
        if os.getpid() == process_id:  # a forked child does not own the connections
            with suppress(Exception):
                sync(close_client(), timeout=1)

    atexit.register(close_filesystem)


def open_backend(url: str, *, read_only: bool) -> DirectoryStore | S3Store:
    """Return the store for a directory or an s3:// URL."""
    if not s3.is_url(url):
        return _open_directory(url, read_only)
    filesystem = s3.get_filesystem(asynchronous=True)
    _close_at_exit(filesystem)
    return S3Store(filesystem, read_only=read_only, path=url.removeprefix("s3://"))
