"""Stored task rows, named by their content, and the manifest of the tasks that were sampled for the patch set."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpdask.errors import DamagedStoreError
from hpdask.protocol import Split
from hpdask.store import groups, scratch, task_origins
from hpdask.store.backend import Store
from hpdask.store.patch_sets import PatchSet
from hpdask.store.serialization import Attributes

SAMPLED_TASKS_PATH = "patches/tasks"

PAIRS_PER_CHUNK = 2**17

_ARRAY_DIMS = {
    "pairs": ("pair",),
    "queries": ("query", "sequence_and_patch"),
    "distractors": ("distractor", "sequence_and_patch"),
}


def get_task_rows_path(digest: str) -> str:
    return f"tasks/{digest}"


@dataclass(frozen=True)
class TaskRows:
    """The summary of one task's files that planning and validation use."""

    digest: str
    is_official: bool
    row_counts: Sequence[int]  # pairs that start in, or queries from, each test sequence
    distractor_count: int
    image_indices: Sequence[int]  # the values of t1 and t2 that occur
    #: For each test sequence: the largest patch index that a row refers to (or -1), and that row's file and line.
    max_patch_indices: Sequence[tuple[int, str, int]]

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> "TaskRows":
        return cls(
            digest=attributes["digest"],
            is_official=attributes["official"],
            row_counts=attributes["counts"],
            distractor_count=attributes["distractors"],
            image_indices=attributes["images"],
            max_patch_indices=attributes["greatest"],
        )

    def to_attributes(self) -> Attributes:
        return {
            "digest": self.digest,
            "official": self.is_official,
            "counts": self.row_counts,
            "distractors": self.distractor_count,
            "images": self.image_indices,
            "greatest": self.max_patch_indices,
        }

    @property
    def path(self) -> str:
        return get_task_rows_path(self.digest)


def has_task_rows(store: Store, rows: TaskRows, *, verifies: bool) -> bool:
    """Return True if the rows are stored. Only with `verifies` are their chunks read, and their checksums compared."""
    if verifies:
        return groups.open_if_valid(store, rows.path) is not None
    return bool(groups.select_committed(store, [rows.path]))


def find_cached_rows(store: Store, files_digest: str, *, verifies: bool) -> TaskRows | None:
    """Return the rows that were parsed from files with `files_digest`, or None unless `has_task_rows`."""
    attributes = scratch.load_attributes(store, files_digest)
    if attributes is None:
        return None
    rows = TaskRows.from_attributes(attributes["rows"])
    return rows if has_task_rows(store, rows, verifies=verifies) else None


def write_task_rows(store: Store, files_digest: str | None, rows: TaskRows, arrays: Mapping[str, np.ndarray]) -> None:
    """Store `arrays` as the data of `rows`. With `files_digest`, also record them for `find_cached_rows`."""
    specs = {
        name: groups.ArraySpec(_ARRAY_DIMS[name], data, chunk_length=PAIRS_PER_CHUNK if name == "pairs" else None)
        for name, data in arrays.items()
    }
    groups.write_group(store, rows.path, {}, specs)
    if files_digest:
        scratch.save_attributes(store, files_digest, {"rows": rows.to_attributes()})


def iter_pairs_by_sequence(store: Store, rows: TaskRows) -> Iterator[np.ndarray]:
    """Yield the packed pairs that start in each test sequence."""
    chunks = groups.require_group(store, rows.path).iter_chunks("pairs")
    buffered_pairs = np.empty(0, np.uint64)
    for pair_count in rows.row_counts:
        while len(buffered_pairs) < pair_count:
            buffered_pairs = np.concatenate([buffered_pairs, next(chunks)])
        yield buffered_pairs[:pair_count]
        buffered_pairs = buffered_pairs[pair_count:]


def read_patch_indices(store: Store, rows: TaskRows, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the sequence indices and the patch indices of array `name`, "queries" or "distractors", in file order."""
    sequence_indices, patch_indices = groups.require_group(store, rows.path).read_array(name).T.astype(np.int64)
    return sequence_indices, patch_indices


@dataclass(frozen=True)
class SampledTasks:
    """The tasks that were sampled for `patch_set`. They are valid only while that patch set is the stored one."""

    patch_set: PatchSet
    seed: int
    splits: Mapping[str, Split]
    task_rows: Mapping[str, Mapping[str, TaskRows]]  # by split and task

    @property
    def origin(self) -> str:
        """The task origin of results on these tasks."""
        return task_origins.format_sampled_origin(self.patch_set, self.seed)

    @property
    def paths(self) -> set[str]:
        row_paths = {rows.path for rows_by_task in self.task_rows.values() for rows in rows_by_task.values()}
        return {SAMPLED_TASKS_PATH, *row_paths}


def is_sampled_origin(task_origin: str) -> bool:
    return task_origins.parse_task_origin(task_origin).kind == "sampled"


def is_validation_origin(task_origin: str) -> bool:
    return task_origins.parse_task_origin(task_origin).is_validation


def make_corruption_error(error: Exception | str) -> DamagedStoreError:
    return DamagedStoreError(f"the sampled tasks are damaged in the store: {error}. Run `hpdask tasks` again")


def commit_sampled_tasks(tasks: SampledTasks) -> None:
    split_attributes = {}
    for name, split in tasks.splits.items():
        row_attributes = {task: rows.to_attributes() for task, rows in tasks.task_rows[name].items()}
        split_attributes[name] = {"test": split.test, "train": split.train, "rows": row_attributes}
    attributes = {"patches": tasks.patch_set.digest, "seed": tasks.seed, "splits": split_attributes}
    groups.write_group(tasks.patch_set.store, SAMPLED_TASKS_PATH, attributes)


def find_sampled_tasks(patch_set: PatchSet) -> SampledTasks | None:
    """Return the stored tasks, or None if there are none or they were sampled for another patch set."""
    try:
        manifest = groups.find_group(patch_set.store, SAMPLED_TASKS_PATH)
    except DamagedStoreError as error:
        raise make_corruption_error(error) from None
    if manifest is None or manifest.attributes["patches"] != patch_set.digest:
        return None
    splits = {}
    task_rows = {}
    for name, attributes in manifest.attributes["splits"].items():
        splits[name] = Split(name, tuple(attributes["test"]), tuple(attributes["train"]))
        task_rows[name] = {task: TaskRows.from_attributes(rows) for task, rows in attributes["rows"].items()}
    return SampledTasks(patch_set, manifest.attributes["seed"], splits, task_rows)


def copy_task_rows(source: Store, target: Store, rows: TaskRows) -> TaskRows:
    """Copy sampled task rows to another store, and return `rows`."""
    group = groups.open_if_valid(source, rows.path)
    if group is None:
        raise make_corruption_error(f"{source.url}/{rows.path} cannot be read")
    write_task_rows(target, None, rows, group.read_arrays())
    return rows
