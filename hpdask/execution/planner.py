"""Fit jobs to a memory limit. The planner is pure: it reads no file and contacts no cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hpdask.errors import MemoryLimitError
from hpdask.execution import memory
from hpdask.execution.task_graph import TaskGraph
from hpdask.option_names import format_option

#: The factor on the limit that an error recommends, since some sizes are only estimates before ingest.
_ESTIMATE_MARGIN = 1.03


@dataclass(frozen=True)
class Job:
    """Work whose tasks are not yet sized."""

    title: str
    #: Builds the graph for the number of bytes that one task may use. With 0, it builds the smallest tasks.
    build_graph: Callable[[int], TaskGraph]
    #: If True, the job runs on threads of this process, whatever the executor.
    on_client: bool = False
    needs_kernels: bool = False
    writes_store: bool = True
    #: The scoring device. Every device but "cpu" loads torch.
    device: str = "cpu"

    @classmethod
    def from_graph(cls, title: str, graph: TaskGraph, *, on_client: bool = False, writes_store: bool = True) -> "Job":
        """Return a job whose tasks have a fixed size."""
        return cls(title, lambda task_memory_limit: graph, on_client=on_client, writes_store=writes_store)


@dataclass(frozen=True)
class Plan:
    """A job with its tasks sized."""

    job: Job
    graph: TaskGraph
    #: The number of tasks that run at a time.
    concurrency: int
    #: The estimated peak of all local processes together, or of one worker of a running cluster.
    peak_bytes: int


@dataclass(frozen=True, kw_only=True)
class Capacity(ABC):
    """The memory and the concurrency that are available to a job."""

    memory_limit: int
    #: The numbers of concurrent tasks that the planner may choose from, in descending order.
    concurrency_choices: Sequence[int]
    #: The bytes that each process uses before it loads a device or runs a task.
    process_overhead_bytes: int
    #: If True, `memory_limit` covers the client and one worker process for each concurrent task.
    has_process_per_task: bool = False
    #: If True, a compiler process runs under `memory_limit` before the first task.
    must_compile_kernels: bool = False

    @property
    def min_concurrency(self) -> int:
        return self.concurrency_choices[-1]

    @abstractmethod
    def make_memory_error(self, required_bytes: float) -> MemoryLimitError:
        """Return an error that tells the user how to raise `memory_limit` to `required_bytes`."""


@dataclass(frozen=True, kw_only=True)
class LocalCapacity(Capacity):
    """The capacity of this machine."""

    #: The `memory_limit` option as the user wrote it, or None if the limit comes from the free memory.
    requested_limit: str | int | None = None

    def make_memory_error(self, required_bytes: float) -> MemoryLimitError:
        required_limit = memory.format_bytes(required_bytes)
        if self.requested_limit is None:
            cause = f"free memory allows {memory.format_bytes(self.memory_limit)}"
        else:
            cause = f"the memory limit is {self.requested_limit}"
        remedy = f"give {format_option('memory_limit', required_limit)}"
        if self.min_concurrency > 1:
            remedy += ", or run on fewer cores"
        return MemoryLimitError(f"this job needs at least {required_limit}, and {cause}; {remedy}")


@dataclass(frozen=True, kw_only=True)
class WorkerCapacity(Capacity):
    """The capacity of one worker of a running cluster."""

    def make_memory_error(self, required_bytes: float) -> MemoryLimitError:
        required_limit = memory.format_bytes(required_bytes / memory.USABLE_WORKER_FRACTION)
        # This flag belongs to `dask worker`, so it is the same for a Python caller.
        return MemoryLimitError(
            f"a worker with {self.min_concurrency} threads needs a --memory-limit of at least {required_limit} "
            f"for this job; give it that, or fewer threads"
        )


def plan_jobs(jobs: Sequence[Job], capacities: Sequence[Capacity]) -> list[Plan]:
    """Return a plan for each of `jobs`, which run one after another, each within its element of `capacities`.

    If any job does not fit, raise a MemoryLimitError with a limit that suffices for all the jobs that share its limit.
    """
    estimators = [_MemoryEstimator(job, capacity) for job, capacity in zip(jobs, capacities, strict=True)]
    plans = []
    for estimator in estimators:
        concurrency = estimator.choose_concurrency()
        if concurrency is None:
            raise _make_memory_error(estimators, type(estimator.capacity))
        plans.append(estimator.build_plan(concurrency))
    return plans


class _MemoryEstimator:
    """The memory model of one job within one capacity."""

    def __init__(self, job: Job, capacity: Capacity) -> None:
        self.job = job
        self.capacity = capacity
        self.smallest_graph = job.build_graph(0)

    def estimate_overhead_bytes(self, concurrency: int) -> int:
        """Return the bytes that all processes use before any task runs."""
        device_type = self.job.device.partition(":")[0]
        process_bytes = self.capacity.process_overhead_bytes + memory.DEVICE_BYTES[device_type]
        process_count = 1 + concurrency if self.capacity.has_process_per_task else 1
        return process_count * process_bytes

    def estimate_peak_bytes(self, graph: TaskGraph, concurrency: int) -> int:
        running_task_count = min(concurrency, len(graph.tasks))
        task_bytes = running_task_count * (graph.peak_task_bytes + memory.THREAD_BYTES)
        working_bytes = task_bytes + graph.estimate_retained_bytes(concurrency)
        if self.capacity.must_compile_kernels:
            # The compiler exits before the first task starts.
            working_bytes = max(working_bytes, memory.COMPILER_BYTES)
        return self.estimate_overhead_bytes(concurrency) + working_bytes

    def estimate_required_bytes(self) -> int:
        """Return the smallest limit that the job fits in."""
        return self.estimate_peak_bytes(self.smallest_graph, self.capacity.min_concurrency)

    def choose_concurrency(self) -> int | None:
        """Return the highest concurrency at which the smallest tasks fit, or None if there is none."""
        for concurrency in self.capacity.concurrency_choices:
            if self.estimate_peak_bytes(self.smallest_graph, concurrency) <= self.capacity.memory_limit:
                return concurrency
        return None

    def build_plan(self, concurrency: int) -> Plan:
        """Divide the available memory among `concurrency` tasks, and shrink them until the whole graph fits."""
        retained_bytes = self.smallest_graph.estimate_retained_bytes(concurrency)
        available_bytes = self.capacity.memory_limit - self.estimate_overhead_bytes(concurrency) - retained_bytes
        task_memory_limit = available_bytes // concurrency - memory.THREAD_BYTES
        while True:
            graph = self.job.build_graph(task_memory_limit)
            peak_bytes = self.estimate_peak_bytes(graph, concurrency)
            if peak_bytes <= self.capacity.memory_limit:
                return Plan(self.job, graph, concurrency, peak_bytes)
            # This reaches 0, and `choose_concurrency` has shown that the graph for 0 fits.
            task_memory_limit = max(task_memory_limit, 0) * 3 // 4


def _make_memory_error(estimators: Sequence[_MemoryEstimator], capacity_type: type[Capacity]) -> MemoryLimitError:
    """Return the error of the largest job that runs within a capacity of `capacity_type`."""
    candidates = [estimator for estimator in estimators if isinstance(estimator.capacity, capacity_type)]
    largest = max(candidates, key=_MemoryEstimator.estimate_required_bytes)
    return largest.capacity.make_memory_error(_ESTIMATE_MARGIN * largest.estimate_required_bytes())
