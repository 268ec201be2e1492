"""Data that a run can recompute: cached metadata, partial counts, copies of distractors, and probes.

Every `key` is a digest of all that the data depends on. A damaged entry reads as a missing one.
"""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpdask.store import groups
from hpdask.store.backend import SCRATCH_GROUP, Store
from hpdask.store.serialization import Attributes


def get_entry_path(key: str) -> str:
    return f"{SCRATCH_GROUP}/{key}"


def list_keys(store: Store, *, committed_only: bool) -> set[str]:
    """Return the keys of all entries. A killed run leaves uncommitted ones, and excluding those costs a read each."""
    paths = store.list_members(SCRATCH_GROUP)
    if committed_only:
        paths = groups.select_committed(store, paths)
    return {path.removeprefix(get_entry_path("")) for path in paths}


def load_attributes(store: Store, key: str) -> Attributes | None:
    group = groups.open_if_valid(store, get_entry_path(key))
    return group.attributes if group else None


def save_attributes(store: Store, key: str, attributes: Mapping[str, Any]) -> None:
    groups.write_group(store, get_entry_path(key), attributes)


def load_partial_counts(store: Store, key: str) -> np.ndarray | None:
    group = groups.open_if_valid(store, get_entry_path(key))
    return group.read_array("counts") if group else None


def save_partial_counts(store: Store, key: str, counts: np.ndarray) -> None:
    array = groups.ArraySpec(("closer_or_equal", "query", "positive"), counts)
    groups.write_group(store, get_entry_path(key), {}, {"counts": array})


def read_distractor_block(store: Store, key: str) -> np.ndarray:
    """Return a block that this run has saved. Raise DamagedStoreError if it is missing or damaged."""
    return next(groups.require_group(store, get_entry_path(key)).iter_chunks("distractors"))


def save_distractor_block(store: Store, key: str, rows: np.ndarray) -> None:
    if not groups.open_if_valid(store, get_entry_path(key)):
        groups.write_group(
            store, get_entry_path(key), {}, {"distractors": groups.ArraySpec(("distractor", "dim"), rows)}
        )


@dataclass(frozen=True)
class Probe:
    """An empty group. A worker that finds the one that the client wrote shares the client's store."""

    store: Store
    key: str = field(default_factory=lambda: f"probe-{uuid.uuid4().hex}")

    def write(self) -> None:
        save_attributes(self.store, self.key, {})

    def exists(self) -> bool:
        return groups.find_group(self.store, get_entry_path(self.key)) is not None

    def delete(self) -> None:
        self.store.delete(get_entry_path(self.key))
