"""Dask tasks that copy input files into the store: one for each batch of sequences, and one for each task's files."""

import functools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from hpdask.errors import HpdaskError
from hpdask.execution.executors import Executor
from hpdask.execution.planner import Job, Plan
from hpdask.execution.task_graph import MIB, TaskFailure, TaskGraph, unwrap_result
from hpdask.hashing import FingerprintFunction, compute_digest, fingerprint_files
from hpdask.locations import Location, S3Path, parse_location
from hpdask.protocol import IMAGES, Split
from hpdask.readers import task_files
from hpdask.readers.descriptor_sources import ArraySource, DescriptorSource, read_sequences, split_into_batches
from hpdask.readers.task_files import ParsedTask
from hpdask.store import descriptors, task_sets
from hpdask.store.backend import Store
from hpdask.store.descriptors import SequenceMetadata
from hpdask.store.task_sets import TaskRows

#: The outputs of executed graphs, by key.
type GraphResults = Mapping[Hashable, Any]


class IngestGraphs:
    """Two graphs: one for the inputs that the workers can read, and one for those that only the client can."""

    def __init__(self) -> None:
        self._client_graph = TaskGraph()
        self._worker_graph = TaskGraph()

    @contextmanager
    def select_graph(self, fingerprint_function: FingerprintFunction | None, *, on_client: bool) -> Iterator[TaskGraph]:
        """Yield the graph for tasks that read the files which `fingerprint_function` identifies."""
        graph = self._client_graph if on_client else self._worker_graph
        with graph.read_files(fingerprint_function):
            yield graph

    def list_jobs(self) -> list[Job]:
        jobs = []
        for graph, on_client in ((self._client_graph, True), (self._worker_graph, False)):
            if graph.tasks:
                jobs.append(Job.from_graph("ingesting", graph, on_client=on_client))
        return jobs


def execute_plans(executor: Executor, plans: Iterable[Plan]) -> GraphResults:
    results: dict[Hashable, Any] = {}
    for plan in plans:
        results.update(executor.execute_plan(plan))
    return results


class SequenceToRead(NamedTuple):
    estimated_shape: tuple[int, int]  # patches, dim
    fingerprint: str | None
    stored: SequenceMetadata | None = None  # if set, the files are read only to repair this stored copy


def _ingest_batch(
    store: Store, source: DescriptorSource, sequences: Mapping[str, SequenceToRead]
) -> dict[str, SequenceMetadata | TaskFailure]:
    outcomes: dict[str, SequenceMetadata | TaskFailure] = {}
    for name, sequence in sequences.items():
        if sequence.stored and descriptors.has_sequence(store, sequence.stored):
            outcomes[name] = sequence.stored
    unread_names = [name for name in sequences if name not in outcomes]
    for name, rows, problems in read_sequences(source, unread_names):
        fingerprint = sequences[name].fingerprint
        if fingerprint and source.compute_fingerprint(name) != fingerprint:
            raise HpdaskError(f"{source.origin}: sequence {name} changed while it was read; run again")
        if problems:
            outcomes[name] = TaskFailure(HpdaskError(problems[0]))
        else:
            is_borrowed = isinstance(source, ArraySource) and source.shares_memory(name, rows)
            outcomes[name] = descriptors.write_sequence(store, rows, is_borrowed=is_borrowed)
    return outcomes


def add_sequence_tasks(
    graph: TaskGraph, store: Store, source: DescriptorSource, sequences: Mapping[str, SequenceToRead]
) -> dict[str, Hashable]:
    """Return the output key of each sequence's batch, for `unwrap_sequence`."""
    keys: dict[str, Hashable] = {}
    shapes = {name: sequence.estimated_shape for name, sequence in sequences.items()}
    for batch_source, names, memory_bytes in split_into_batches(source, shapes):
        batch = {name: sequences[name] for name in names}
        stored_digests = [(name, sequence.stored and sequence.stored.digest) for name, sequence in batch.items()]
        value_count = len(IMAGES) * sum(math.prod(shapes[name]) for name in names)
        task = graph.add_task(
            "ingest-sequences",
            (source.origin or id(source), stored_digests),
            _ingest_batch,
            store,
            batch_source,
            batch,
            memory_bytes=memory_bytes + 8 * MIB,
            read_bytes=4 * value_count,
        )
        keys |= dict.fromkeys(names, graph.add_output(task))
    return keys


def unwrap_sequence(results: GraphResults, key: Hashable, sequence: str) -> SequenceMetadata:
    """Return an ingested sequence, or raise the error of its batch or of its own files."""
    return unwrap_result(unwrap_result(results, key), sequence)


@functools.lru_cache(maxsize=2 * len(task_files.TASK_FILE_STEMS))
def _parse_unchanged_files(task: str, split: Split, locations: tuple[str, ...], cache_key: str) -> ParsedTask:
    """A temporary store forgets its task rows, so a training loop would parse them at every call.

    `cache_key` covers the files' fingerprint. The two most recent splits take about 50 MB.
    """
    return task_files.parse_task_files(task, split, list(map(parse_location, locations)))


def ingest_task_files(
    store: Store, task: str, split: Split, paths: Sequence[Location], cache_key: str | None
) -> TaskRows:
    import pyarrow

    if store.is_temporary and cache_key:
        parsed = _parse_unchanged_files(task, split, tuple(map(str, paths)), cache_key)
    else:
        parsed = task_files.parse_task_files(task, split, paths)
    task_rows = TaskRows(
        digest=compute_digest(task, split.test, *parsed.arrays.values()),
        is_official=parsed.is_official,
        row_counts=parsed.row_counts,
        distractor_count=len(parsed.arrays.get("distractors", ())),
        image_indices=parsed.image_indices,
        max_patch_indices=parsed.max_patch_indices,
    )
    task_sets.write_task_rows(store, cache_key, task_rows, parsed.arrays)
    del parsed
    pyarrow.system_memory_pool().release_unused()  # the allocator would retain about 100 MB of small blocks
    return task_rows


def _ingest_unchanged_task_files(
    store: Store, task: str, split: Split, paths: Sequence[Location], cache_key: str | None, fingerprint: str | None
) -> TaskRows:
    """Ingest task files, unless they are in S3 and differ from the client's listing, which `cache_key` describes."""
    if fingerprint and fingerprint_files(paths) != fingerprint:
        raise HpdaskError(f"{paths[0].parent}: the task files changed during the run; run again")
    return ingest_task_files(store, task, split, paths, cache_key)


def add_task_file_task(
    graph: TaskGraph, store: Store, task: str, split: Split, paths: tuple[Location, ...], cache_key: str | None
) -> Hashable:
    """Return the output key of the stored TaskRows. A later run finds them under `cache_key`."""
    sizes = [path.stat().st_size for path in paths]
    row_counts = list(map(task_files.estimate_row_count, paths))
    text_bound = 3 * max(sizes) + sum(sizes) // 2
    column_bound = max(sizes) + 50 * max(row_counts) + 16 * sum(row_counts)  # the larger one for short rows
    graph_task = graph.add_task(
        "ingest-tasks",
        (task, split.name),
        _ingest_unchanged_task_files,
        store,
        task,
        split,
        paths,
        cache_key,
        fingerprint_files(paths) if isinstance(paths[0], S3Path) else None,
        memory_bytes=max(text_bound, column_bound),
        read_bytes=sum(sizes),
    )
    return graph.add_output(graph_task)
