"""The executors: threads, a local cluster and a running cluster.

The modules that run graphs are imported on first use, so that a run on threads never imports `distributed`.
"""

import functools
import logging
import os
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import TYPE_CHECKING, Any, override

from dask.system import CPU_COUNT

from hpdask.execution import compiler, memory, planner
from hpdask.execution.planner import Capacity, Job, LocalCapacity, Plan, WorkerCapacity
from hpdask.execution.progress import ProgressCallback, ProgressLog, show_progress
from hpdask.execution.resources import Resources
from hpdask.execution.task_graph import TaskGraph
from hpdask.hashing import FingerprintFunction
from hpdask.kernels import cache
from hpdask.store import leases
from hpdask.store.backend import Store
from hpdask.text import format_count

if TYPE_CHECKING:
    from distributed import Client

    from hpdask.arguments import StrPath
    from hpdask.execution.remote_cluster import Cluster
    from hpdask.execution.worker_checks import RunCheck

logger = logging.getLogger("hpdask")


class Executor(ExitStack):
    """Plans and runs jobs. On exit, it releases its lease on the store and closes what it has started.

    A job with `on_client` runs on threads of this process. A subclass defines where the other jobs run, and starts or
    joins its cluster only when there is work for it.
    """

    #: True if the workers may be on other machines.
    is_remote = False
    #: The number of worker processes that this executor starts.
    local_worker_count = 0
    #: The bytes that the executor's libraries add to each process.
    _library_bytes = 0

    def __init__(self, resources: Resources, store: Store) -> None:
        super().__init__()
        self.resources = resources
        self.store = store
        if resources.memory_limit is None:
            self.memory_limit = memory.compute_default_limit()
        else:
            self.memory_limit = memory.parse_memory_limit(resources.memory_limit)
        self._is_store_open = False
        self._progress_log = ProgressLog()

    @abstractmethod
    def workers_can_read(self, fingerprint_function: FingerprintFunction | None) -> bool:
        """Return True if tasks can read the files that `fingerprint_function` identifies.

        None stands for data in the memory of this process.
        """

    @abstractmethod
    def format_description(self, concurrency: int) -> str:
        """Return where a plan with `concurrency` runs, for a dry run."""

    @abstractmethod
    def _get_worker_capacity(self, job: Job) -> Capacity:
        """Return the capacity for a job without `on_client`."""

    @abstractmethod
    def _run_on_workers(self, plan: Plan) -> Sequence[Any]:
        """Run a job without `on_client`, and return the results in the order of its graph's outputs."""

    def count_threads(self) -> int:
        """Return how many tasks can run at once now. It is 0 for a running cluster that is empty or not yet joined."""
        return self.local_worker_count or self.resources.threads or CPU_COUNT

    def call_on_machines(self, function: Callable[[], object]) -> None:
        """Call `function` in this process and on every current remote worker, with a short timeout. Never raise."""
        with suppress(Exception):
            function()

    def plan_jobs(self, *jobs: Job) -> list[Plan]:
        """Size jobs that will run one after another. Raise MemoryLimitError if any of them does not fit."""
        capacities = [self._get_capacity(job) for job in jobs]
        return planner.plan_jobs(jobs, capacities)

    def execute_plan(self, plan: Plan) -> Mapping[Hashable, Any]:
        """Run `plan`, and return the result of each output of its graph, by key."""
        if plan.job.writes_store and not self._is_store_open:
            self._open_store()
            self._is_store_open = True
        results = self._run_on_client(plan) if plan.job.on_client else self._run_on_workers(plan)
        return dict(zip(plan.graph.outputs, results, strict=True))

    def execute_graph(
        self, title: str, graph: TaskGraph, *, on_client: bool = False, writes_store: bool = True
    ) -> Mapping[Hashable, Any]:
        """Plan and run a graph whose tasks have a fixed size."""
        if not graph.tasks:
            return {}
        job = Job.from_graph(title, graph, on_client=on_client, writes_store=writes_store)
        (plan,) = self.plan_jobs(job)
        return self.execute_plan(plan)

    @property
    def _process_overhead_bytes(self) -> int:
        is_s3_store = "://" in self.store.url
        s3_bytes = memory.S3_CLIENT_BYTES if is_s3_store else 0
        return memory.PROCESS_BYTES + self._library_bytes + s3_bytes

    def _get_capacity(self, job: Job) -> Capacity:
        return self._get_client_capacity(job) if job.on_client else self._get_worker_capacity(job)

    def _get_client_capacity(self, job: Job) -> LocalCapacity:
        thread_counts = [self.resources.threads] if self.resources.threads else range(CPU_COUNT, 0, -1)
        return self._get_local_capacity(job, thread_counts, has_process_per_task=False)

    def _get_local_capacity(
        self, job: Job, concurrency_choices: Sequence[int], *, has_process_per_task: bool
    ) -> LocalCapacity:
        return LocalCapacity(
            memory_limit=self.memory_limit,
            requested_limit=self.resources.memory_limit,
            concurrency_choices=concurrency_choices,
            process_overhead_bytes=self._process_overhead_bytes,
            has_process_per_task=has_process_per_task,
            must_compile_kernels=job.needs_kernels and not cache.is_compiled(),
        )

    def _open_store(self) -> None:
        """Create the store, and hold a writer's lease until the executor exits."""
        self.store.create()
        self.enter_context(leases.hold_lease(self.store))

    def _show_progress(self, plan: Plan) -> AbstractContextManager[ProgressCallback]:
        return show_progress(plan.job.title, len(plan.graph.tasks), self._progress_log)

    def _run_on_client(self, plan: Plan) -> Sequence[Any]:
        from hpdask.execution import threads

        if plan.job.needs_kernels:
            compiler.compile_missing_kernels()
        with self._show_progress(plan) as report_progress:
            return threads.run_graph(plan.graph.tasks, plan.graph.outputs, plan.concurrency, report_progress)


class ThreadExecutor(Executor):
    """Runs every job on threads of this process."""

    @override
    def workers_can_read(self, fingerprint_function: FingerprintFunction | None) -> bool:
        return True

    @override
    def format_description(self, concurrency: int) -> str:
        return format_count(concurrency, "thread")

    @override
    def _get_worker_capacity(self, job: Job) -> Capacity:
        return self._get_client_capacity(job)

    @override
    def _run_on_workers(self, plan: Plan) -> Sequence[Any]:
        return self._run_on_client(plan)


class LocalClusterExecutor(Executor):
    """Runs jobs on single-threaded worker processes that it starts on this machine."""

    _library_bytes = memory.DISTRIBUTED_BYTES

    def __init__(self, resources: Resources, store: Store) -> None:
        super().__init__(resources, store)
        self.local_worker_count = resources.workers or CPU_COUNT

    @functools.cached_property
    def cluster(self) -> "Cluster":
        """The cluster, which starts on first access."""
        from hpdask.execution import local_cluster, remote_cluster

        client = local_cluster.start_cluster(self, self.local_worker_count, dashboard=self.resources.dashboard)
        return remote_cluster.Cluster(client)

    @override
    def workers_can_read(self, fingerprint_function: FingerprintFunction | None) -> bool:
        return fingerprint_function is not None

    @override
    def format_description(self, concurrency: int) -> str:
        return format_count(concurrency, "worker")

    @override
    def _get_worker_capacity(self, job: Job) -> Capacity:
        return self._get_local_capacity(job, [self.local_worker_count], has_process_per_task=True)

    @override
    def _run_on_workers(self, plan: Plan) -> Sequence[Any]:
        if plan.job.needs_kernels:
            compiler.compile_missing_kernels()
        with self._show_progress(plan) as report_progress:
            return self.cluster.run_graph(plan.graph.tasks, plan.graph.outputs, report_progress)


class RemoteClusterExecutor(Executor):
    """Runs jobs on a running cluster, whose workers may have other code, other files and no access to the store."""

    is_remote = True
    _library_bytes = memory.DISTRIBUTED_BYTES
    #: Set when the store is opened, so a job on the workers must have `writes_store`.
    _run_check: "RunCheck"

    def __init__(self, resources: Resources, store: Store, scheduler: "StrPath | Client") -> None:
        super().__init__(resources, store)
        self._scheduler = scheduler

    @functools.cached_property
    def cluster(self) -> "Cluster":
        """The cluster. The first access connects, waits for a worker, and checks the cluster's version of hpdask."""
        from hpdask.execution import connection, remote_cluster

        if isinstance(self._scheduler, str | os.PathLike):
            client = self.enter_context(connection.connect_client(os.fspath(self._scheduler)))
        else:
            client = self._scheduler
        cluster = remote_cluster.Cluster(client)
        self.callback(cluster.release_workers)
        cluster.check_versions()
        if self.resources.dashboard:
            logger.info("the cluster serves its own dashboard: %s", client.dashboard_link)
        return cluster

    @property
    def _is_connected(self) -> bool:
        return "cluster" in vars(self)

    @override
    def count_threads(self) -> int:
        return self.cluster.count_threads() if self._is_connected else 0

    @override
    def call_on_machines(self, function: Callable[[], object]) -> None:
        super().call_on_machines(function)
        if self._is_connected:
            self.cluster.try_on_workers(function)

    @override
    def workers_can_read(self, fingerprint_function: FingerprintFunction | None) -> bool:
        if fingerprint_function is None:
            return False
        expected = fingerprint_function()
        if expected is None:
            return False
        fingerprints = self.cluster.call_on_workers(fingerprint_function, "file fingerprints")
        return all(fingerprint == expected for fingerprint in fingerprints.values())

    @override
    def format_description(self, concurrency: int) -> str:
        return "a running cluster; the peak is that of its largest process"

    @override
    def _get_worker_capacity(self, job: Job) -> Capacity:
        worker = self.cluster.find_smallest_worker()
        return WorkerCapacity(
            memory_limit=worker.usable_bytes,
            concurrency_choices=[worker.thread_count],
            process_overhead_bytes=self._process_overhead_bytes,
        )

    @override
    def _open_store(self) -> None:
        # Connect first, so that an unusable cluster leaves no new store behind.
        cluster = self.cluster
        super()._open_store()
        self._run_check = self.enter_context(cluster.check_workers(self.store))

    @override
    def _run_on_workers(self, plan: Plan) -> Sequence[Any]:
        from hpdask.execution import worker_checks

        tasks = worker_checks.add_checks(plan.graph.tasks, self._run_check, plan.graph.input_files)
        with self._show_progress(plan) as report_progress:
            return self.cluster.run_graph(tasks, plan.graph.outputs, report_progress)


def create_executor(resources: Resources, store: Store) -> Executor:
    """Return the executor that `resources` selects. It is a context manager."""
    scheduler = resources.cluster
    if scheduler is not None:
        return RemoteClusterExecutor(resources, store, scheduler)
    if resources.uses_local_workers:
        return LocalClusterExecutor(resources, store)
    return ThreadExecutor(resources, store)
