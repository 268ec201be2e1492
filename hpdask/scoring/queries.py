"""Retrieval's queries: their rows, the distances to their positives, and the memory that counting them takes."""

from typing import NamedTuple

import numpy as np
from dask.task_spec import TaskRef

from hpdask.execution.task_graph import MIB, TaskGraph, partition_by_size
from hpdask.protocol import IMAGES, IMAGES_PER_NOISE
from hpdask.scoring.descriptor_reader import KERNEL_BYTES, DescriptorReader
from hpdask.store import task_sets
from hpdask.store.task_sets import TaskRows

#: Over all noise levels.
POSITIVES_PER_QUERY = len(IMAGES) - 1

#: The size of one query's uint32 counts, of closer and of equal distractors, in one pool.
COUNT_BYTES = 2 * POSITIVES_PER_QUERY * 4

#: With fewer distractors, the overhead of a kernel call dominates.
_MIN_DISTRACTORS_PER_CALL = 1024

#: This splits the 10,000 official queries into four blocks.
_MAX_QUERIES_PER_BLOCK = 2816
_MAX_BLOCK_BYTES = 24 * MIB


class Queries(NamedTuple):
    """Queries sorted by sequence, and in file order within a sequence."""

    rows: np.ndarray
    positive_distances: np.ndarray  # [query, positive], ascending within each noise level
    sequence_indices: np.ndarray

    @classmethod
    def from_blocks(cls, blocks: list["Queries"]) -> "Queries":
        return cls(
            rows=np.concatenate([block.rows for block in blocks]),
            positive_distances=np.concatenate([block.positive_distances for block in blocks]),
            sequence_indices=np.concatenate([block.sequence_indices for block in blocks]),
        )

    def get_sequence_slice(self, sequence_index: int) -> slice:
        start, stop = self.sequence_indices.searchsorted([sequence_index, sequence_index + 1])
        return slice(int(start), int(stop))


class QueryBlock(NamedTuple):
    """A task whose result is a `Queries`."""

    task: TaskRef
    query_count: int


def _gather_queries(reader: DescriptorReader, task_rows: TaskRows, group: range) -> Queries:
    """Return the queries of the sequences in `group`."""
    from hpdask.kernels.exact import compute_pair_distances

    sequence_indices, patch_indices = task_sets.read_patch_indices(reader.store, task_rows, "queries")
    is_in_group = (sequence_indices >= group.start) & (sequence_indices < group.stop)
    query_count = np.count_nonzero(is_in_group)
    queries = Queries(
        rows=reader.allocate_rows(int(query_count)),
        positive_distances=np.empty((query_count, POSITIVES_PER_QUERY)),
        sequence_indices=np.sort(sequence_indices[is_in_group]),
    )
    with reader.prefetch_images(np.unique(queries.sequence_indices), range(len(IMAGES))):
        for sequence_index in np.unique(queries.sequence_indices):
            query_slice = queries.get_sequence_slice(sequence_index)
            query_patches = patch_indices[sequence_indices == sequence_index]
            images = reader.iter_images(sequence_index, range(len(IMAGES)))
            reference_rows = next(images)
            queries.rows[query_slice] = reference_rows[query_patches]
            for positive_index, image in enumerate(images):
                queries.positive_distances[query_slice, positive_index] = compute_pair_distances(
                    reference_rows, query_patches, image, query_patches, reader.metric
                )
    queries.positive_distances.reshape(-1, IMAGES_PER_NOISE).sort()
    return queries


def add_query_tasks(graph: TaskGraph, reader: DescriptorReader, task_rows: TaskRows) -> list[QueryBlock]:
    """Add a task for each block of queries.

    The blocks do not depend on the memory limit, so that saved partial counts stay valid under another limit.
    """
    max_query_count = min(_MAX_QUERIES_PER_BLOCK, _MAX_BLOCK_BYTES // reader.kernel_row_bytes)
    index_bytes = 64 * sum(task_rows.row_counts)
    bytes_per_query = reader.row_bytes + 8 * POSITIVES_PER_QUERY + 8  # its row, float64 distances and sequence index
    blocks = []
    for group in partition_by_size(task_rows.row_counts, max_query_count):
        query_count = sum(task_rows.row_counts[index] for index in group)
        if not query_count:
            continue
        task = graph.add_task(
            "gather-queries",
            (task_rows.digest, reader.digest, group.start),
            _gather_queries,
            reader,
            task_rows,
            group,
            memory_bytes=reader.buffer_bytes + 2 * query_count * bytes_per_query + index_bytes,
            read_bytes=reader.get_stored_bytes(group, len(IMAGES)),
        )
        blocks.append(QueryBlock(task, query_count))
    return blocks


def _estimate_bytes_per_distractor(reader: DescriptorReader) -> int:
    return 4 * reader.kernel_row_bytes + 160


def estimate_counting_bytes(
    reader: DescriptorReader, *, query_count: int, pool_count: int, distractor_count: int
) -> int:
    """Return the peak memory of one call of the counting kernel, including its arguments."""
    bytes_per_query = 3 * reader.kernel_row_bytes + 4 * COUNT_BYTES * (pool_count + 2)
    distractor_bytes = distractor_count * _estimate_bytes_per_distractor(reader)
    return KERNEL_BYTES + reader.buffer_bytes + query_count * bytes_per_query + distractor_bytes


def choose_batch_size(
    reader: DescriptorReader, *, memory_limit: int, query_count: int, pool_count: int, max_batch_size: int | None = None
) -> int:
    """Return how many distractors one kernel call takes within `memory_limit` bytes and `max_batch_size`.

    The minimum batch size overrides both limits.
    """
    fixed_bytes = estimate_counting_bytes(reader, query_count=query_count, pool_count=pool_count, distractor_count=0)
    batch_size = (memory_limit - fixed_bytes) // _estimate_bytes_per_distractor(reader)
    if max_batch_size is not None:
        batch_size = min(batch_size, max_batch_size)
    return max(batch_size, _MIN_DISTRACTORS_PER_CALL)
