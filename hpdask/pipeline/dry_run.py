"""The result of a dry run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hpdask.protocol import DEFAULT_PROTOCOL
from hpdask.text import format_columns


class PlannedResult(NamedTuple):
    descriptor: str
    split: str
    distance: str
    normalize: str | None
    part: str  # a task, or an added pool such as "retrieval/all"
    cached: bool
    transform: str | None = None
    protocol: str = DEFAULT_PROTOCOL


def _format_megabytes(byte_count: int) -> str:
    return f"{byte_count / 10**6:.0f}MB"


@dataclass(frozen=True)
class DryRunPlan:
    """What `evaluate` would do. `print` shows it as the command does.

    Values that are not yet ingested are assumed to be floats.

    Attributes
    ----------
    steps : sequence of tuple
        For each result, its `descriptor`, `split`, `distance`, `normalize`, `part`, whether it is `cached`, its
        `transform` and its `protocol`.
    to_ingest : mapping of str to int
        The number of sequences to read, by descriptor.
    tasks, resumed : int
        The number of Dask tasks, and how many of them an interrupted run has finished.
    bytes_to_read, peak_memory, memory_limit : int
        Sizes in bytes.
    executor : str
        Where the tasks would run.
    """

    steps: Sequence[PlannedResult]
    to_ingest: Mapping[str, int]
    tasks: int
    resumed: int
    bytes_to_read: int
    peak_memory: int
    memory_limit: int
    executor: str

    def _format_steps(self) -> str:
        steps_by_score: dict[tuple[str, str, str], list[PlannedResult]] = {}
        for step in self.steps:
            protocol = None if step.protocol == DEFAULT_PROTOCOL else step.protocol
            qualifiers = ", ".join(filter(None, [protocol, step.normalize, step.transform]))
            label = f"{step.descriptor} ({qualifiers})" if qualifiers else step.descriptor
            steps_by_score.setdefault((label, step.split, step.distance), []).append(step)
        rows = [("descriptor", "split", "distance", "to ingest", "cached", "to score")]
        for settings, steps in steps_by_score.items():
            cached = ", ".join(step.part for step in steps if step.cached)
            missing = ", ".join(step.part for step in steps if not step.cached)
            rows.append((*settings, f"{self.to_ingest[steps[0].descriptor]} sequences", cached or "-", missing or "-"))
        return format_columns(rows)

    def __str__(self) -> str:
        task_count = f"{self.tasks}, of which {self.resumed} are finished" if self.resumed else str(self.tasks)
        totals = [
            ("tasks", task_count),
            ("to read", _format_megabytes(self.bytes_to_read)),
            ("peak memory", _format_megabytes(self.peak_memory)),
            ("memory limit", _format_megabytes(self.memory_limit)),
            ("runs on", self.executor),
        ]
        return f"{self._format_steps()}\n\n{format_columns(totals)}"
