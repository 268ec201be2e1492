"""Check the workers of a `distributed` cluster, and run a graph on it. Workers may join, leave or stall at any time."""

import asyncio
import time
import uuid
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from dask.task_spec import Task
from distributed import Client, Future, KilledWorker

from hpdask.config import get_timeout_seconds
from hpdask.errors import ClusterLostError, HpdaskError
from hpdask.execution import memory, scheduler_monitor, worker_checks
from hpdask.execution.progress import ProgressCallback
from hpdask.execution.scheduler_monitor import FROZEN, ClusterStatus
from hpdask.execution.supervisor import RESUME_HINT, Supervisor
from hpdask.option_names import uses_flags
from hpdask.store.backend import Store
from hpdask.store.scratch import Probe
from hpdask.version import __version__

_BEST_EFFORT_SECONDS = 2
_RETRY_SECONDS = 0.1

#: What a call on the workers may take in addition to HPDASK_TIMEOUT. It exceeds the backoff of a request to S3.
_CALL_SECONDS = 120

#: The memory limit for each thread that is assumed for a worker without a limit.
_DEFAULT_BYTES_PER_THREAD = 4 * memory.GB


class WorkerSize(NamedTuple):
    thread_count: int
    usable_bytes: int

    @classmethod
    def from_limit(cls, thread_count: int, memory_limit: int | None) -> "WorkerSize":
        memory_limit = memory_limit or _DEFAULT_BYTES_PER_THREAD * thread_count
        return cls(thread_count, int(memory.USABLE_WORKER_FRACTION * memory_limit))

    @property
    def bytes_per_task(self) -> float:
        return (self.usable_bytes - memory.PROCESS_BYTES) / self.thread_count


class Cluster:
    """One run's use of the cluster of `client`."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._supervisor = Supervisor(client)
        self._placeholder: Future | None = None

    def release_workers(self) -> None:
        """Let an adaptive cluster scale down to zero."""
        if self._placeholder is not None:
            self._placeholder.release()

    def count_threads(self) -> int:
        """Return the number of threads of the running workers, or 0 if the scheduler does not reply at once."""
        with suppress(Exception):
            thread_counts = self.client.sync(
                self.client.scheduler.ncores_running, callback_timeout=_BEST_EFFORT_SECONDS
            )
            return sum(thread_counts.values())
        return 0

    def find_smallest_worker(self) -> WorkerSize:
        """Return the size of the worker that has the least memory for each of its threads."""
        workers = self._wait_for_workers().values()
        sizes = [WorkerSize.from_limit(worker["nthreads"], worker["memory_limit"]) for worker in workers]
        return min(sizes, key=lambda size: size.bytes_per_task)

    def call_on_workers(self, function: Callable[[], Any], subject: str) -> dict[str, Any]:
        """Return each responsive worker's result of `function`, or its exception, by address. There is at least one.

        `subject` names the results in an error.
        """
        replies = self._broadcast_call(subject, worker_checks.call_in_thread, uses_flags(), function)
        return {address: reply if isinstance(reply, Exception) else reply[0] for address, reply in replies.items()}

    def try_on_workers(self, function: Callable[[], object]) -> None:
        """Call `function` on every worker. Ignore its errors, and the workers that do not reply at once."""

        async def call_function() -> None:
            await self.client.run(worker_checks.call_in_thread, False, function, on_error="ignore")

        if self.client.status == "running":
            with suppress(Exception):
                self.client.sync(call_function, callback_timeout=_BEST_EFFORT_SECONDS)

    def check_versions(self) -> None:
        """Raise unless the scheduler and the responsive workers import the client's version of hpdask.

        The imports also apply the TLS workaround in those processes. `Client.get_versions` is no substitute: it imports
        nothing, reports no version for a checkout on PYTHONPATH, and omits a worker that fails to reply.
        """
        # `eval` is pickled by name, so the receiver needs neither hpdask nor the client's version of Python to load it.
        query = _build_version_query(scheduler_monitor.__name__)
        try:
            scheduler_reply = self._supervisor.run_on_scheduler(lambda: self.client.run_on_scheduler(eval, query))
        except ImportError as error:
            scheduler_reply = error
        _validate_version_reply("the scheduler", scheduler_reply)
        replies = self._broadcast_call("the hpdask version", eval, _build_version_query(worker_checks.__name__))
        for address, reply in replies.items():
            _validate_version_reply(f"worker {address}", reply)

    @contextmanager
    def check_workers(self, store: Store) -> Iterator[worker_checks.RunCheck]:
        """Run the check on the current workers, and yield it for those that join before the context exits."""
        probe = Probe(store)
        run_check = worker_checks.RunCheck(worker_checks.IMPORTED_SOURCE_DIGEST, probe)
        try:
            probe.write()
            errors = self.call_on_workers(run_check.verify, f"a test of access to the store {store.url}")
            for address, error in errors.items():
                if error is not None:
                    raise HpdaskError(f"worker {address} {error}")
            yield run_check
        finally:
            with suppress(HpdaskError):
                probe.delete()

    def run_graph(
        self, tasks: Mapping[Any, Task], outputs: Sequence[Hashable], report_progress: ProgressCallback
    ) -> Sequence[Any]:
        """Return the results of `outputs`, and pass the number of finished tasks to `report_progress`."""

        def report_status(status: ClusterStatus) -> None:
            if status.unfinished_task_count is not None:
                report_progress(len(tasks) - status.unfinished_task_count)

        group_names = {group_name for group_name, _ in tasks}
        with self._supervisor.translate_errors():
            futures = self.client.get(tasks, list(outputs), sync=False)
        try:
            results = self._supervisor.run_on_workers(lambda: self._gather_results(futures), report_status, group_names)
        except KilledWorker as error:
            with suppress(ClusterLostError):
                if self._list_workers():
                    self.check_versions()  # a late worker that cannot unpickle hpdask's tasks also exits
            task_name = error.task[0].rpartition("-")[0]
            raise HpdaskError(
                f"workers died repeatedly on {task_name}, perhaps for lack of memory; {RESUME_HINT}"
            ) from None
        finally:
            for future in futures:
                future.release()
        report_progress(len(tasks))
        return results

    async def _gather_results(self, futures: Sequence[Future]) -> Sequence[Any]:
        # The results pass through the scheduler, whose connections to a frozen worker the monitor can abort.
        gathering = asyncio.ensure_future(self.client.gather(futures, direct=False))
        # A cancelled `gather` logs a traceback for each future, so it is left to end when the futures are released.
        gathering.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([gathering])
        error = gathering.exception()
        if isinstance(error, OSError) and any(future.status == "error" for future in futures):
            raise HpdaskError(f"a task failed on a worker: {error}")
        return gathering.result()

    def _list_workers(self) -> dict[str, Any]:
        """Return the description of each worker that is neither closing nor known to be frozen, by address."""
        identity = self._supervisor.run_on_scheduler(lambda: self.client.scheduler.identity(n_workers=-1))
        return {
            address: worker
            for address, worker in identity["workers"].items()
            if worker["status"] in ("running", "paused") and self._supervisor.faults.get(address) != FROZEN
        }

    def _wait_for_workers(self) -> dict[str, Any]:
        """Return `_list_workers()` once it is not empty."""
        if self._placeholder is None or self._placeholder.status in ("cancelled", "error"):
            # An adaptive cluster starts a worker for this task, and keeps one for its result between two graphs.
            with self._supervisor.translate_errors():
                self._placeholder = self.client.submit(int, key=f"hpdask-placeholder-{uuid.uuid4().hex}")
        while not (workers := self._list_workers()):
            self._supervisor.run_on_workers(asyncio.Event().wait, lambda status: bool(status.responsive_workers))
        return workers

    def _broadcast_call(self, subject: str, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Call `function`, which raises no OSError, on the responsive workers. Repeat that if one stalls or leaves."""
        timeout_seconds = get_timeout_seconds() + _CALL_SECONDS
        addresses = list(self._wait_for_workers())
        deadline = time.monotonic() + timeout_seconds
        failure_counts: Counter[str] = Counter()

        def start_call() -> Any:
            return self.client.run(function, *arguments, workers=addresses, on_error="return")

        def is_call_stalled(status: ClusterStatus) -> bool:
            stalled_addresses = set(addresses).difference(status.responsive_workers)
            for address in stalled_addresses:
                if status.responsive_workers and status.faults.get(address) == FROZEN:
                    self._supervisor.report_worker(address)
            return bool(stalled_addresses) or time.monotonic() > deadline

        while time.monotonic() < deadline:
            replies = self._supervisor.run_on_workers(start_call, is_call_stalled) or {}
            failed_addresses = [address for address, reply in replies.items() if isinstance(reply, OSError)]
            if replies and not failed_addresses:
                return replies
            failure_counts.update(failed_addresses)
            time.sleep(_RETRY_SECONDS)
            addresses = list(self._wait_for_workers())
            for address in set(failed_addresses).intersection(addresses):
                if failure_counts[address] > 1:
                    raise HpdaskError(f"the scheduler cannot connect to worker {address}: {replies[address]}")
        raise ClusterLostError(f"timed out after {timeout_seconds} s waiting for {subject} from the workers")


def _build_version_query(module_name: str) -> str:
    """Return an expression that evaluates to hpdask's version, and imports `module_name` if that is the client's."""
    is_same_version = f"__import__('hpdask').__version__ == {__version__!r}"
    # `__import__` returns the top-level package.
    return f"__import__({module_name!r} if {is_same_version} else 'hpdask').__version__"


def _validate_version_reply(process_name: str, reply: str | Exception) -> None:
    if reply == __version__:
        return
    if isinstance(reply, ImportError) and reply.name != "hpdask":
        raise HpdaskError(f"{process_name} runs other hpdask code than the client ({reply}); install the same code")
    installation = f"hpdask {reply}" if isinstance(reply, str) else f"no hpdask ({reply})"
    raise HpdaskError(f"{process_name} has {installation}; install hpdask {__version__}, as on this machine")
