"""Retrieval: each task counts a block of distractors for a block of queries. The summed counts give each query's AP."""

import numpy as np
from dask.task_spec import TaskRef

from hpdask.execution.task_graph import TaskGraph
from hpdask.protocol import IMAGES_PER_NOISE, NOISES
from hpdask.protocol.pools import ListedPools
from hpdask.protocol.precision import compute_average_precision, compute_tie_fractions
from hpdask.scoring.descriptor_reader import DescriptorReader
from hpdask.scoring.queries import (
    COUNT_BYTES,
    POSITIVES_PER_QUERY,
    Queries,
    QueryBlock,
    add_query_tasks,
    choose_batch_size,
    estimate_counting_bytes,
)
from hpdask.store import result_arrays, task_sets
from hpdask.store.results import ResultMetadata
from hpdask.store.task_sets import TaskRows


def _gather_reference_rows(
    reader: DescriptorReader, sequence_indices: np.ndarray, patch_indices: np.ndarray
) -> np.ndarray:
    rows = reader.allocate_rows(len(sequence_indices))
    with reader.prefetch_images(np.unique(sequence_indices), [0]):
        for sequence_index in np.unique(sequence_indices):
            is_in_sequence = sequence_indices == sequence_index
            rows[is_in_sequence] = next(reader.iter_images(sequence_index, [0]))[patch_indices[is_in_sequence]]
    return rows


def _count_distractors(
    reader: DescriptorReader, task_rows: TaskRows, pools: ListedPools, queries: Queries, batch: range
) -> np.ndarray:
    """Return `[closer or equal, query, pool, positive]` counts among the task file's distractors in `batch`."""
    from hpdask.kernels.engines import get_engine

    sequence_indices, patch_indices = task_sets.read_patch_indices(reader.store, task_rows, "distractors")
    # The pools are nested. A span pairs one sequence's queries with the distractors that one pool adds to the last.
    spans = []
    pool_indices = []
    for query_sequence in np.unique(queries.sequence_indices):
        query_slice = queries.get_sequence_slice(query_sequence)
        distractor_indices, pool_ends = pools.select_distractors(sequence_indices, query_sequence)
        for pool_index, added_indices in enumerate(np.split(distractor_indices, pool_ends)[:-1]):
            is_in_batch = (added_indices >= batch.start) & (added_indices < batch.stop)
            spans.append((query_slice, added_indices[is_in_batch] - batch.start))
            pool_indices.append(pool_index)
    used_count = max(indices.max(initial=-1) for _, indices in spans) + 1
    used_slice = slice(batch.start, batch.start + used_count)
    distractors = _gather_reference_rows(reader, sequence_indices[used_slice], patch_indices[used_slice])
    count_closer = get_engine(reader.device).count_closer
    counts_by_span = count_closer(queries.rows, queries.positive_distances, distractors, reader.metric, spans)
    counts = np.zeros((2, len(queries.rows), len(pools.sizes), POSITIVES_PER_QUERY), np.uint32)
    for (query_slice, _), pool_index, span_counts in zip(spans, pool_indices, counts_by_span, strict=True):
        counts[:, query_slice, pool_index] = span_counts
    return counts.cumsum(axis=2, dtype=np.uint32)


def add_count_tasks(
    graph: TaskGraph, reader: DescriptorReader, task_rows: TaskRows, pools: ListedPools, block: QueryBlock
) -> TaskRef:
    """Add the tasks that count `pools` for one block of queries, and return the one that sums them."""
    pool_count = len(pools.sizes)
    index_bytes = 48 * task_rows.distractor_count
    batch_size = choose_batch_size(
        reader, memory_limit=graph.task_memory_limit - index_bytes, query_count=block.query_count, pool_count=pool_count
    )
    batch_size = min(batch_size, task_rows.distractor_count)
    counting_bytes = estimate_counting_bytes(
        reader, query_count=block.query_count, pool_count=pool_count, distractor_count=batch_size
    )
    count_tasks = [
        graph.add_task(
            "count-distractors",
            (block.task.key, *pools, start),
            _count_distractors,
            reader,
            task_rows,
            pools,
            block.task,
            range(start, start + batch_size),
            memory_bytes=counting_bytes + index_bytes,
            read_bytes=reader.get_stored_bytes(range(len(reader.sequences)), image_count=1),
        )
        for start in range(0, task_rows.distractor_count, batch_size)
    ]
    return graph.add_tree_sum("sum-counts", count_tasks)


def compute_query_ap(query_blocks: list[Queries], counts: np.ndarray, ap_method: str) -> np.ndarray:
    """Return `[ties, query, noise, pool]` AP from `[closer or equal, query, pool, positive]` counts."""
    positive_distances = np.concatenate([block.positive_distances for block in query_blocks])
    fair_shares = compute_tie_fractions(positive_distances.reshape(-1, 1, len(NOISES), IMAGES_PER_NOISE))
    closer_counts, equal_counts = counts.reshape(*counts.shape[:3], len(NOISES), IMAGES_PER_NOISE)
    official_ap = compute_average_precision(closer_counts, IMAGES_PER_NOISE, ap_method)
    has_ties = equal_counts.any(axis=(1, 2, 3))
    fair_counts = closer_counts[has_ties] + equal_counts[has_ties] * fair_shares[has_ties]
    fair_ap = official_ap.copy()
    fair_ap[has_ties] = compute_average_precision(fair_counts, IMAGES_PER_NOISE, ap_method)
    return np.stack([official_ap, fair_ap]).swapaxes(2, 3)


def compute_pool_sizes(reader: DescriptorReader, task_rows: TaskRows, pools: ListedPools) -> np.ndarray:
    """Return the `[query sequence, pool]` sizes of `pools`, including the positives."""
    sequence_indices, _ = task_sets.read_patch_indices(reader.store, task_rows, "distractors")
    pool_sizes = []
    for query_sequence in range(len(reader.sequences)):
        _, distractor_counts = pools.select_distractors(sequence_indices, query_sequence)
        pool_sizes.append(IMAGES_PER_NOISE + distractor_counts)
    return np.array(pool_sizes)


def save_query_ap(
    reader: DescriptorReader,
    task_rows: TaskRows,
    metadata: ResultMetadata,
    block_aps: list[np.ndarray],
    pool_sizes: np.ndarray,
) -> None:
    """Save the results of `compute_query_ap`, with the queries back in file order."""
    sequence_indices, patch_indices = task_sets.read_patch_indices(reader.store, task_rows, "queries")
    inverse_permutation = np.argsort(np.argsort(sequence_indices, kind="stable"))
    arrays = {
        "query_ap": np.concatenate(block_aps, axis=1)[:, inverse_permutation],
        "query_sequence": sequence_indices.astype(np.uint16),
        "query_patch": patch_indices.astype(np.uint16),
        "pool_size": pool_sizes,
    }
    result_arrays.write_result(reader.store, metadata.result_path, arrays)


def _save_result(
    reader: DescriptorReader, task_rows: TaskRows, metadata: ResultMetadata, block_aps: list[np.ndarray]
) -> None:
    save_query_ap(reader, task_rows, metadata, block_aps, compute_pool_sizes(reader, task_rows, metadata.listed_pools))


def add_retrieval_tasks(
    graph: TaskGraph, reader: DescriptorReader, metadata: ResultMetadata, task_rows: TaskRows
) -> TaskRef:
    """Add the retrieval tasks for pools of listed distractors, and return the one that saves the result."""
    pools = metadata.listed_pools
    count_bytes_per_query = len(pools.sizes) * COUNT_BYTES
    blocks = add_query_tasks(graph, reader, task_rows)
    count_tasks = [add_count_tasks(graph, reader, task_rows, pools, block) for block in blocks]
    ap_tasks = [
        graph.add_task(
            "rank-queries",
            (metadata.result_path, block.task.key),
            compute_query_ap,
            [block.task],
            count_task,
            metadata.ap,
            memory_bytes=8 * block.query_count * count_bytes_per_query,
        )
        for block, count_task in zip(blocks, count_tasks, strict=True)
    ]
    query_count = sum(task_rows.row_counts)
    graph.reduction_bytes.append(query_count * (reader.row_bytes + 2 * count_bytes_per_query))
    return graph.add_task(
        "save-retrieval",
        metadata.result_path,
        _save_result,
        reader,
        task_rows,
        metadata,
        ap_tasks,
        memory_bytes=2 * query_count * count_bytes_per_query,
    )
