"""Reusing an S3 store's metadata and listings during a step that only reads, so that they can be fetched together."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_ENTRIES: ContextVar[dict[Hashable, Any] | None] = ContextVar("hpdask_metadata", default=None)


@contextmanager
def reuse_metadata() -> Iterator[None]:
    """Read each `zarr.json` and listing at most once, until the context exits or this thread writes to a store.

    Writes by other threads and processes go unnoticed, so never run a graph or guard a deletion in this context.
    """
    entries = _ENTRIES.get()
    token = _ENTRIES.set({} if entries is None else entries)
    try:
        yield
    finally:
        is_stopped = _ENTRIES.get() is None
        _ENTRIES.reset(token)
        if is_stopped:
            stop_reuse()


def get_entries() -> dict[Hashable, Any] | None:
    return _ENTRIES.get()


def stop_reuse() -> None:
    _ENTRIES.set(None)
