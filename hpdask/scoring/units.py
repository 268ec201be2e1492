"""Builds one graph for any number of descriptors, splits and distances."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dask.task_spec import TaskRef

from hpdask.execution.task_graph import TaskGraph
from hpdask.scoring import large_pools, matching, retrieval, verification
from hpdask.scoring.descriptor_reader import DescriptorReader
from hpdask.scoring.distractor_blocks import DistractorBlocks
from hpdask.store.results import ResultMetadata
from hpdask.store.task_sets import TaskRows


@dataclass(frozen=True)
class ScoreUnit:
    """One result to compute: a task or an added pool, of one descriptor on one split."""

    metadata: ResultMetadata
    reader: DescriptorReader
    task_rows: TaskRows | None = None  # None for matching, which has no task file
    distractor_blocks: DistractorBlocks | None = None  # only for a pool with a distractor file


def _add_unit_tasks(graph: TaskGraph, unit: ScoreUnit, resumable_keys: Collection[str]) -> TaskRef:
    if unit.task_rows is None:
        return matching.add_matching_tasks(graph, unit.reader, unit.metadata)
    if unit.metadata.key.is_large_pool:
        blocks = unit.distractor_blocks
        fingerprint_function = None
        if blocks is not None and not blocks.is_copied:
            fingerprint_function = blocks.file.compute_fingerprint
        with graph.read_files(fingerprint_function):
            return large_pools.add_large_pool_tasks(
                graph, unit.reader, unit.metadata, unit.task_rows, file_blocks=blocks, resumable_keys=resumable_keys
            )
    if unit.metadata.key.task == "verification":
        return verification.add_verification_tasks(graph, unit.reader, unit.metadata, unit.task_rows)
    return retrieval.add_retrieval_tasks(graph, unit.reader, unit.metadata, unit.task_rows)


def build_scoring_graph(
    units: Sequence[ScoreUnit], resumable_keys: Collection[str], task_memory_limit: int
) -> TaskGraph:
    """Return a graph with one output for each unit, which saves that unit's result.

    `resumable_keys` holds the scratch keys from which partial counts may be loaded. `task_memory_limit` is in bytes.
    """
    graph = TaskGraph(task_memory_limit)
    for unit in units:
        graph.add_output(_add_unit_tasks(graph, unit, resumable_keys))
    return graph
