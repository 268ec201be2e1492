"""A Dask graph with memory estimates, in which an error in one descriptor does not stop the others."""

import functools
import itertools
import operator
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from dask.task_spec import List, Task, TaskRef

from hpdask.errors import HpdaskError
from hpdask.hashing import FingerprintFunction, compute_digest
from hpdask.option_names import use_flags, uses_flags

MIB = 2**20

#: The maximum number of results that one task of a reduction combines.
FAN_IN = 8


@dataclass(frozen=True)
class TaskFailure:
    """The result of a task that raised an HpdaskError. Every task that depends on it returns it too."""

    error: HpdaskError


def _run_task(client_uses_flags: bool, function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, or a TaskFailure if it raises an HpdaskError or a dependency has failed."""
    for argument in arguments:
        items = argument if isinstance(argument, list) else [argument]
        for item in items:
            if isinstance(item, TaskFailure):
                return item
    try:
        with use_flags(client_uses_flags):
            return function(*arguments)
    except HpdaskError as error:
        # A copy has no traceback, which would keep the task's arrays alive.
        return TaskFailure(type(error)(str(error)))


def sum_results(results: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, results)


@dataclass
class TaskGraph:
    """Dask tasks, with the estimates that the planner needs."""

    #: The bytes that one task may use. A task that cannot shrink to this size uses its minimum.
    task_memory_limit: int = 0
    tasks: dict[Hashable, Task] = field(default_factory=dict)
    #: The keys of the tasks whose results the executor returns.
    outputs: list[Hashable] = field(default_factory=list)
    #: The bytes that the largest task uses.
    peak_task_bytes: int = 0
    #: The bytes that all tasks together read.
    read_bytes: int = 0
    #: The number of tasks whose results an interrupted run left in the store.
    resumed_task_count: int = 0
    #: For each reduction, the bytes of the intermediate results that are retained between its tasks.
    reduction_bytes: list[int] = field(default_factory=list)
    #: Part of every key. A cluster returns a known key's result from memory, even if the store has since lost it.
    nonce: str = field(default_factory=lambda: uuid.uuid4().hex)
    #: For each task that reads a user's files, a function that fingerprints them in the process that calls it.
    input_files: dict[Hashable, FingerprintFunction] = field(default_factory=dict)

    @contextmanager
    def read_files(self, compute_fingerprint: FingerprintFunction | None) -> Iterator[None]:
        """Record that the tasks added in this context read the files that `compute_fingerprint` identifies."""
        task_count = len(self.tasks)
        yield
        if compute_fingerprint:
            new_keys = itertools.islice(reversed(self.tasks), len(self.tasks) - task_count)
            self.input_files.update(dict.fromkeys(new_keys, compute_fingerprint))

    def add_task(
        self,
        name: str,
        content: Any,
        function: Callable[..., Any],
        *arguments: Any,
        memory_bytes: int = 0,
        read_bytes: int = 0,
    ) -> TaskRef:
        """Add a task that calls `function(*arguments)`, unless the graph has one with this `name` and `content`.

        A TaskRef in `arguments`, or in a list in `arguments`, is replaced by the result of that task.
        """
        key = (f"{name}-{compute_digest(self.nonce)}", compute_digest(content))
        if key not in self.tasks:
            task_arguments = [List(*argument) if isinstance(argument, list) else argument for argument in arguments]
            self.tasks[key] = Task(key, _run_task, uses_flags(), function, *task_arguments)
            self.peak_task_bytes = max(self.peak_task_bytes, memory_bytes)
            self.read_bytes += read_bytes
        return TaskRef(key)

    def add_output(self, task: TaskRef) -> Hashable:
        """Make `task` an output, and return its key in the executor's results."""
        self.outputs.append(task.key)
        return task.key

    def add_tree_sum(self, name: str, parts: Sequence[TaskRef]) -> TaskRef:
        """Add a tree reduction that sums the results of `parts`, and return its root."""
        while len(parts) > 1:
            partial_sums = []
            for batch in itertools.batched(parts, FAN_IN):
                keys = [part.key for part in batch]
                partial_sums.append(self.add_task(name, keys, sum_results, list(batch)))
            parts = partial_sums
        return parts[0]

    def estimate_retained_bytes(self, concurrency: int) -> int:
        """Return the peak size of the intermediate results while `concurrency` tasks run at a time.

        Dask finishes a reduction before it starts others, so about one is in progress for each concurrent task.
        """
        descending_sizes = sorted(self.reduction_bytes, reverse=True)
        return sum(descending_sizes[: concurrency + 1])


def partition_by_size(sizes: Sequence[int], max_size: int) -> list[range]:
    """Partition the indices of `sizes` into the fewest consecutive ranges, with about equal total sizes.

    The total of a range exceeds `max_size` only if a single item does.
    """
    greedy_ranges = _partition_greedily(sizes, max_size)
    mean_size = sum(sizes) / len(greedy_ranges)
    balanced_ranges = _partition_greedily(sizes, min(max_size, mean_size + max(sizes)))
    return balanced_ranges if len(balanced_ranges) == len(greedy_ranges) else greedy_ranges


def _partition_greedily(sizes: Sequence[int], max_size: float) -> list[range]:
    boundaries = [0]
    total_size = 0
    for index, size in enumerate(sizes):
        if total_size and total_size + size > max_size:
            boundaries.append(index)
            total_size = 0
        total_size += size
    boundaries.append(len(sizes))
    return [range(start, stop) for start, stop in itertools.pairwise(boundaries)]


def unwrap_result(results: Mapping[Hashable, Any], key: Hashable) -> Any:
    """Return the result of the task `key`, or raise its error if it failed."""
    result = results[key]
    if isinstance(result, TaskFailure):
        raise result.error
    return result
