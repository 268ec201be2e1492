"""A distractor file is summarised once, and then the workers read it one block at a time."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.execution.task_graph import TaskGraph
from hpdask.hashing import compute_digest
from hpdask.kernels.transform_chains import TransformChain
from hpdask.kernels.transforms import ValueRange
from hpdask.readers.distractor_files import DistractorFile
from hpdask.store import scratch, serialization
from hpdask.store.backend import Store
from hpdask.store.serialization import Attributes

#: The rows that one task reads. An interrupted run resumes at this granularity.
_ROWS_PER_TASK = 2**17


class BlockSummary(NamedTuple):
    digest: str
    value_range: ValueRange


@dataclass(frozen=True)
class DistractorSummary:
    """The digest of each block of a distractor file, and the range of all its values."""

    digests: Sequence[str]
    value_range: ValueRange

    @classmethod
    def from_block_summaries(cls, task_results: Sequence[Sequence[BlockSummary]]) -> Self:
        """Combine the results of the tasks from `add_summary_tasks`, in order."""
        blocks = [block for task_result in task_results for block in task_result]
        return cls(
            digests=tuple(block.digest for block in blocks),
            value_range=ValueRange.union(block.value_range for block in blocks),
        )

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> Self:
        return cls(digests=attributes["digests"], value_range=serialization.deserialize_values(attributes["values"]))

    def to_attributes(self) -> Attributes:
        return {"digests": self.digests, "values": serialization.serialize_values(self.value_range)}

    @property
    def digest(self) -> str:
        return compute_digest(list(self.digests))


@dataclass(frozen=True)
class DistractorBlocks:
    """Consecutive blocks of a summarised file. `is_copied` means that the workers read copies in the store."""

    file: DistractorFile
    indices: range
    digests: Sequence[str]
    is_copied: bool

    def read_block(self, store: Store, block_index: int) -> np.ndarray:
        """Return the rows of one block, verified against its digest."""
        expected_digest = self.digests[block_index - self.indices.start]
        if self.is_copied:
            return scratch.read_distractor_block(store, expected_digest)
        rows = self.file.read_block(block_index, is_validated=True)
        if compute_digest(rows) != expected_digest:
            raise HpdaskError(f"{self.file.origin}: changed during the run; run again")
        return rows


def partition_blocks(file: DistractorFile) -> list[range]:
    """Return the block indices of each task."""
    blocks_per_task = max(_ROWS_PER_TASK // file.block_rows, 1)
    block_indices = range(file.block_count)
    return [block_indices[start : start + blocks_per_task] for start in block_indices[::blocks_per_task]]


def estimate_buffer_bytes(file: DistractorFile, chain: TransformChain | None = None) -> int:
    """Return the peak memory of reading the blocks of `file` one at a time, and applying `chain` to each."""
    value_count = min(file.row_count, file.block_rows) * file.dim
    float32_block_bytes = 4 * value_count
    chain_bytes = chain.estimate_buffer_bytes(value_count) if chain else 0
    return file.overhead_bytes + 2 * float32_block_bytes + chain_bytes


def estimate_read_bytes(file: DistractorFile, block_indices: range) -> int:
    return file.size_bytes * len(block_indices) // file.block_count


def _summarize_blocks(file: DistractorFile, block_indices: range, copy_to: Store | None) -> list[BlockSummary]:
    summaries = []
    for block_index in block_indices:
        rows = file.read_block(block_index)
        digest = compute_digest(rows)
        summaries.append(BlockSummary(digest, ValueRange.from_array(rows)))
        if copy_to is not None:
            scratch.save_distractor_block(copy_to, digest, rows)
    return summaries


def add_summary_tasks(graph: TaskGraph, file: DistractorFile, copy_to: Store | None) -> list[Hashable]:
    """Add outputs that summarise `file`, and return their keys. They also copy its blocks to `copy_to`, if given."""
    buffer_count = 1 if copy_to is None else 2
    output_keys = []
    for block_indices in partition_blocks(file):
        task = graph.add_task(
            "survey-distractors",
            (file.origin, block_indices.start),
            _summarize_blocks,
            file,
            block_indices,
            copy_to,
            memory_bytes=buffer_count * estimate_buffer_bytes(file),
            read_bytes=estimate_read_bytes(file, block_indices),
        )
        output_keys.append(graph.add_output(task))
    return output_keys


def _compute_summary_key(file: DistractorFile, fingerprint: str) -> str:
    return compute_digest("checked survey", file.origin, file.block_rows, fingerprint)


def load_cached_summary(store: Store, file: DistractorFile, fingerprint: str | None) -> DistractorSummary | None:
    """Return the summary that an earlier run cached under the same `fingerprint`, or None."""
    if not fingerprint:
        return None
    attributes = scratch.load_attributes(store, _compute_summary_key(file, fingerprint))
    return DistractorSummary.from_attributes(attributes) if attributes else None


def cache_summary(store: Store, file: DistractorFile, fingerprint: str | None, summary: DistractorSummary) -> None:
    if fingerprint:
        scratch.save_attributes(store, _compute_summary_key(file, fingerprint), summary.to_attributes())


def _format_value_kind(value_range: ValueRange) -> str:
    if value_range.is_two_valued:
        return f"only the values {value_range.low:g} and {value_range.high:g}"
    if value_range.is_uint8:
        return "integers in 0..255"
    if value_range.is_integer:
        return "integers beyond 0..255"
    return "floats"


def _is_same_value_kind(distractor_range: ValueRange, descriptor_range: ValueRange) -> bool:
    combined_range = ValueRange.union([descriptor_range, distractor_range])
    if descriptor_range.is_two_valued:
        return combined_range.is_two_valued
    are_distractors_binary = distractor_range.is_two_valued and distractor_range.low != distractor_range.high
    return (
        not are_distractors_binary
        and descriptor_range.is_integer == distractor_range.is_integer
        and descriptor_range.is_uint8 == combined_range.is_uint8
    )


def check_value_kind(
    file: DistractorFile, distractor_range: ValueRange, descriptor_name: str, descriptor_range: ValueRange
) -> None:
    """Reject distractors of another value type: all would be far from every query, which inflates the score."""
    if not _is_same_value_kind(distractor_range, descriptor_range):
        raise HpdaskError(
            f"{file.origin}: holds {_format_value_kind(distractor_range)}, "
            f"but {descriptor_name} holds {_format_value_kind(descriptor_range)}; "
            f"distractors must come from the same descriptor, in the same type"
        )
