"""Retrieval's large pools. Each task counts one partition of the pool, and saves its counts for resuming."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from dask.task_spec import TaskRef

from hpdask.execution.task_graph import FAN_IN, MIB, TaskGraph, partition_by_size
from hpdask.hashing import compute_digest
from hpdask.protocol import IMAGES, IMAGES_PER_NOISE
from hpdask.scoring import distractor_blocks, retrieval
from hpdask.scoring.descriptor_reader import DescriptorReader
from hpdask.scoring.distractor_blocks import DistractorBlocks
from hpdask.scoring.queries import (
    COUNT_BYTES,
    POSITIVES_PER_QUERY,
    Queries,
    add_query_tasks,
    choose_batch_size,
    estimate_counting_bytes,
)
from hpdask.store import scratch
from hpdask.store.results import ResultMetadata
from hpdask.store.task_sets import TaskRows

#: The sequence index of a distractor file's rows. No query has it.
_NO_SEQUENCE = -1

_MAX_QUERIES_PER_TASK = 2**14
_MAX_QUERY_BYTES_PER_TASK = 32 * MIB

#: The most rows in a partition of the test sequences, unless one sequence has more.
_MAX_PARTITION_ROWS = 2**14

#: Larger batches of distractors are no faster.
_MAX_DEVICE_BATCH_ROWS = 2**17
_MAX_CPU_BATCH_ROWS = 2**15
_MAX_CPU_BATCH_BYTES = 32 * MIB

#: A sequence index, and transformed distractor rows of that sequence.
type SequenceRows = tuple[int, np.ndarray]


@dataclass(frozen=True)
class SequenceImages:
    """The first `image_count` images of the test sequences in `indices`."""

    indices: range
    image_count: int


type DistractorSource = SequenceImages | DistractorBlocks


class PoolPartition(NamedTuple):
    """The distractors that one task counts."""

    source: DistractorSource
    max_batch_rows: int  # an upper bound, since a batch never spans sequences
    read_bytes: int


def _iter_distractors(reader: DescriptorReader, source: DistractorSource) -> Iterator[SequenceRows]:
    if isinstance(source, DistractorBlocks):
        for block_index in source.indices:
            yield _NO_SEQUENCE, reader.transform_rows(source.read_block(reader.store, block_index))
    else:
        for sequence_index in source.indices:
            for image in reader.iter_images(sequence_index, range(source.image_count)):
                yield sequence_index, image


def _iter_batches(chunks: Iterator[SequenceRows], batch_size: int) -> Iterator[SequenceRows]:
    """Yield batches of at most `batch_size` rows: concatenate small chunks of one sequence, and split large ones."""
    pending_chunks: list[np.ndarray] = []
    pending_sequence = _NO_SEQUENCE
    for sequence_index, chunk in chunks:
        exceeds_batch_size = sum(map(len, pending_chunks)) + len(chunk) > batch_size
        if pending_chunks and (sequence_index != pending_sequence or exceeds_batch_size):
            yield pending_sequence, np.concatenate(pending_chunks)
            pending_chunks = []
        if 2 * len(chunk) > batch_size:
            for batch in np.array_split(chunk, math.ceil(len(chunk) / batch_size)):
                yield sequence_index, batch
        else:
            pending_sequence = sequence_index
            pending_chunks.append(chunk)
    if pending_chunks:
        yield pending_sequence, np.concatenate(pending_chunks)


def _count_partition(
    reader: DescriptorReader,
    query_blocks: list[Queries],
    source: DistractorSource,
    batch_size: int,
    scratch_key: str,
    is_resumable: bool,
) -> np.ndarray:
    """Return `[closer or equal, query, positive]` counts among the distractors of `source`."""
    from hpdask.kernels.engines import get_engine

    if is_resumable:
        saved_counts = scratch.load_partial_counts(reader.store, scratch_key)
        if saved_counts is not None:
            return saved_counts
    queries = Queries.from_blocks(query_blocks)
    counts = np.zeros((2, len(queries.rows), POSITIVES_PER_QUERY), np.int64)
    count_closer = get_engine(reader.device).count_closer
    for sequence_index, distractors in _iter_batches(_iter_distractors(reader, source), batch_size):
        # A query's pool excludes its own sequence.
        excluded_slice = queries.get_sequence_slice(sequence_index)
        query_slices = [slice(excluded_slice.start), slice(excluded_slice.stop, None)]
        spans = [(query_slice, slice(None)) for query_slice in query_slices]
        counts_by_span = count_closer(queries.rows, queries.positive_distances, distractors, reader.metric, spans)
        for query_slice, span_counts in zip(query_slices, counts_by_span, strict=True):
            counts[:, query_slice] += span_counts
    partial_counts = counts.astype(np.uint32)
    scratch.save_partial_counts(reader.store, scratch_key, partial_counts)
    return partial_counts


def _compute_pool_ap(
    query_blocks: list[Queries], counts: np.ndarray, official_pool_counts: list[np.ndarray], ap_method: str
) -> np.ndarray:
    """Return `[ties, query, noise, 1]` AP. A distractor file extends the largest pool of `official_pool_counts`."""
    if official_pool_counts:
        counts = counts + np.concatenate([block_counts[:, :, -1] for block_counts in official_pool_counts], axis=1)
    return retrieval.compute_query_ap(query_blocks, counts[:, :, None], ap_method)


def _get_image_count(metadata: ResultMetadata) -> int:
    """Return how many images of each sequence the pool `all` or `refs` contains."""
    return len(IMAGES) if metadata.key.pool == "all" else 1


def _save_result(
    reader: DescriptorReader, task_rows: TaskRows, metadata: ResultMetadata, group_aps: list[np.ndarray]
) -> None:
    if metadata.distractor_digest:
        file_row_count = int(str(metadata.key.pool))
        pool_sizes = retrieval.compute_pool_sizes(reader, task_rows, metadata.listed_pools)[:, -1] + file_row_count
    else:
        patch_counts = np.array(reader.patch_counts)
        pool_sizes = IMAGES_PER_NOISE + (patch_counts.sum() - patch_counts) * _get_image_count(metadata)
    retrieval.save_query_ap(reader, task_rows, metadata, group_aps, pool_sizes[:, None])


def _partition_file(blocks: DistractorBlocks) -> list[PoolPartition]:
    file = blocks.file
    return [
        PoolPartition(
            source=replace(blocks, indices=indices, digests=blocks.digests[indices.start : indices.stop]),
            max_batch_rows=min(file.block_rows * len(indices), file.row_count),
            read_bytes=distractor_blocks.estimate_read_bytes(file, indices),
        )
        for indices in distractor_blocks.partition_blocks(file)
    ]


def _partition_sequences(reader: DescriptorReader, image_count: int) -> list[PoolPartition]:
    row_counts = [image_count * patch_count for patch_count in reader.patch_counts]
    return [
        PoolPartition(
            source=SequenceImages(indices, image_count),
            max_batch_rows=max(row_counts[index] for index in indices),
            read_bytes=reader.get_stored_bytes(indices, image_count),
        )
        for indices in partition_by_size(row_counts, _MAX_PARTITION_ROWS)
    ]


def _get_max_batch_size(reader: DescriptorReader) -> int:
    if reader.device != "cpu":
        return _MAX_DEVICE_BATCH_ROWS
    return min(_MAX_CPU_BATCH_ROWS, _MAX_CPU_BATCH_BYTES // reader.kernel_row_bytes)


def _compute_scratch_key(
    reader: DescriptorReader, metadata: ResultMetadata, query_range: range, partition: PoolPartition
) -> str:
    """Return the key of one task's partial counts. It does not depend on the memory limit or the executor."""
    return compute_digest(
        metadata.counts_digest,
        reader.digest,
        query_range.start,
        len(query_range),
        partition.source.indices.start,
        partition.source.indices.stop,
        partition.max_batch_rows,
    )


def add_large_pool_tasks(
    graph: TaskGraph,
    reader: DescriptorReader,
    metadata: ResultMetadata,
    task_rows: TaskRows,
    *,
    file_blocks: DistractorBlocks | None,
    resumable_keys: Collection[str],
) -> TaskRef:
    """Add the tasks of one large pool, and return the one that saves the result.

    `file_blocks` is None for the pools `refs` and `all`. `resumable_keys` holds the scratch keys from which partial
    counts may be loaded.
    """
    if file_blocks:
        partitions = _partition_file(file_blocks)
        file_buffer_bytes = distractor_blocks.estimate_buffer_bytes(file_blocks.file, reader.chain)
    else:
        partitions = _partition_sequences(reader, _get_image_count(metadata))
        file_buffer_bytes = 0

    def add_partition_tasks(query_tasks: list[TaskRef], query_range: range) -> TaskRef:
        """Add a count task for each partition, and return the task that sums them."""
        batch_size = choose_batch_size(
            reader,
            memory_limit=graph.task_memory_limit - file_buffer_bytes,
            query_count=len(query_range),
            pool_count=1,
            max_batch_size=_get_max_batch_size(reader),
        )
        count_tasks = []
        for partition in partitions:
            scratch_key = _compute_scratch_key(reader, metadata, query_range, partition)
            is_resumable = scratch_key in resumable_keys
            if is_resumable:
                graph.resumed_task_count += 1
            batch_rows = min(batch_size, partition.max_batch_rows)
            counting_bytes = estimate_counting_bytes(
                reader, query_count=len(query_range), pool_count=1, distractor_count=batch_rows
            )
            count_task = graph.add_task(
                "count-pool",
                scratch_key,
                _count_partition,
                reader,
                query_tasks,
                partition.source,
                batch_size,
                scratch_key,
                is_resumable,
                memory_bytes=file_buffer_bytes + counting_bytes,
                read_bytes=0 if is_resumable else partition.read_bytes,
            )
            count_tasks.append(count_task)
        return graph.add_tree_sum("sum-counts", count_tasks)

    blocks = add_query_tasks(graph, reader, task_rows)
    query_counts = [block.query_count for block in blocks]
    max_query_count = min(_MAX_QUERIES_PER_TASK, _MAX_QUERY_BYTES_PER_TASK // reader.kernel_row_bytes)
    ap_tasks = []
    for group in partition_by_size(query_counts, max_query_count):
        group_blocks = blocks[group.start : group.stop]
        query_tasks = [block.task for block in group_blocks]
        query_range = range(sum(query_counts[: group.start]), sum(query_counts[: group.stop]))
        sum_task = add_partition_tasks(query_tasks, query_range)
        official_pool_tasks = []
        if file_blocks:
            official_pool_tasks = [
                retrieval.add_count_tasks(graph, reader, task_rows, metadata.listed_pools, block)
                for block in group_blocks
            ]
        ap_task = graph.add_task(
            "rank-queries",
            (metadata.result_path, group.start),
            _compute_pool_ap,
            query_tasks,
            sum_task,
            official_pool_tasks,
            metadata.ap,
            memory_bytes=8 * len(query_range) * COUNT_BYTES,
        )
        ap_tasks.append(ap_task)

    retained_count_arrays = min(len(partitions), 3 * FAN_IN)
    if file_blocks:
        retained_count_arrays += len(metadata.listed_pools.sizes)
    retained_bytes_per_query = reader.row_bytes + retained_count_arrays * COUNT_BYTES
    graph.reduction_bytes.append(sum(task_rows.row_counts) * retained_bytes_per_query)
    return graph.add_task("save-pool", metadata.result_path, _save_result, reader, task_rows, metadata, ap_tasks)
