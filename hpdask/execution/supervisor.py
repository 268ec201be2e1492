"""Wait for an operation on a cluster, with a timeout on the scheduler's replies and on gaps without healthy workers."""

import asyncio
import concurrent.futures
import functools
import logging
import pickle
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from distributed import Client
from distributed.core import clean_exception

from hpdask.config import get_timeout_seconds
from hpdask.errors import ClusterLostError
from hpdask.execution import scheduler_monitor
from hpdask.execution.scheduler_monitor import ClusterStatus
from hpdask.text import format_count

logger = logging.getLogger("hpdask")

RESUME_HINT = "the same command resumes the run"

#: A healthy process may be silent for this long, as when it imports libraries from a network file system.
SILENCE_SECONDS = 15

_POLL_SECONDS = 0.5
_OUTAGE_NOTICE_SECONDS = 2
_MAX_NAMED_WORKERS = 3

#: Starts an operation. It is called on the client's event loop.
type Operation = Callable[[], Awaitable[Any]]

#: Takes each new status, and returns True to abandon the operation.
type StatusCallback = Callable[[ClusterStatus], bool | None]


class Supervisor:
    """Runs operations on the event loop of `client`. Each raises ClusterLostError instead of waiting forever."""

    def __init__(self, client: Client) -> None:
        self.client = client
        #: The unhealthy workers in the latest status, with their faults.
        self.faults: dict[str, str] = {}
        self._reported_workers: set[str] = set()
        self._is_outage_reported = False

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise ClusterLostError if the client has lost its scheduler, or loses it in this context."""
        self._check_connection()
        try:
            yield
        except (concurrent.futures.CancelledError, OSError):
            raise _make_scheduler_error("it closed the connection, or cancelled the tasks") from None
        except Exception:
            self._check_connection()  # a closed client raises several types
            raise

    def run_on_scheduler(self, operation: Operation) -> Any:
        """Return the result of an operation that needs no worker."""
        with self.translate_errors(), self._start_operation(operation) as reply:
            silent_poll_count = 0
            while not _poll_reply(reply):
                silent_poll_count += 1
                self._check_scheduler(silent_poll_count)
            return reply.result()

    def run_on_workers(
        self, operation: Operation, handle_status: StatusCallback, group_names: Collection[str] = ()
    ) -> Any:
        """Return the result of an operation that needs workers, or None if `handle_status` abandons it.

        The tasks of the groups `group_names` are moved away from unhealthy workers.
        """
        statuses: deque[ClusterStatus] = deque(maxlen=1)
        with self.translate_errors(), self._start_operation(operation) as reply, ExitStack() as stack:
            if _poll_reply(reply):  # a short operation needs no monitor
                return reply.result()
            feed = stack.enter_context(self._start_operation(lambda: self._read_statuses(group_names, statuses)))
            silent_poll_count = 0
            while not _poll_reply(reply):
                if feed.done():
                    feed.result()
                silent_poll_count = 0 if statuses else silent_poll_count + 1
                self._check_scheduler(silent_poll_count)
                if statuses:
                    status = statuses.pop()
                    self._record_status(status)
                    if handle_status(status):
                        return None
                    self._check_outage(status)
            if statuses:
                self._record_status(statuses.pop())
            return reply.result()

    @contextmanager
    def _start_operation(self, operation: Operation) -> Iterator[concurrent.futures.Future[Any]]:
        """Yield the future result of `operation`, and cancel it on exit."""

        async def run_operation() -> Any:
            return await operation()

        reply = asyncio.run_coroutine_threadsafe(run_operation(), self.client.loop.asyncio_loop)
        try:
            yield reply
        finally:
            reply.cancel()

    async def _read_statuses(self, group_names: Collection[str], statuses: deque[ClusterStatus]) -> None:
        """Run a monitor on the scheduler until this coroutine is cancelled, and append its reports to `statuses`.

        Unlike `Client.run_on_scheduler`, a feed adds nothing to the scheduler's logs, and ends with its connection.
        """
        create_monitor = functools.partial(
            scheduler_monitor.SchedulerMonitor, group_names=group_names, silence_seconds=SILENCE_SECONDS
        )
        request = {
            "op": "feed",
            "setup": pickle.dumps(create_monitor),
            "function": pickle.dumps(scheduler_monitor.poll_monitor),
            "teardown": pickle.dumps(scheduler_monitor.close_monitor),
            "interval": _POLL_SECONDS,
        }
        address = self.client.scheduler.address
        comm = await self.client.rpc.connect(address)
        try:
            await comm.write(request)
            while True:
                message = await comm.read()
                if message is None:  # the feed ends when the scheduler closes
                    raise ConnectionResetError
                if "exception" in message:
                    raise clean_exception(**message)[1]
                statuses.append(ClusterStatus(**message))
        finally:
            comm.abort()
            self.client.rpc.reuse(address, comm)

    def _check_connection(self) -> None:
        if self.client.status != "running":
            raise _make_scheduler_error("the connection is closed") from None

    def _check_scheduler(self, silent_poll_count: int) -> None:
        """Polls are counted instead of seconds, so that a suspension of this process is no timeout."""
        self._check_connection()
        timeout_seconds = max(get_timeout_seconds(), SILENCE_SECONDS)
        if silent_poll_count * _POLL_SECONDS > timeout_seconds:
            raise _make_scheduler_error(f"it has not replied for {timeout_seconds} s (HPDASK_TIMEOUT)")

    def _record_status(self, status: ClusterStatus) -> None:
        self.faults = status.faults
        for address in status.bypassed_workers:
            self.report_worker(address)

    def _check_outage(self, status: ClusterStatus) -> None:
        timeout_seconds = get_timeout_seconds()
        if status.outage_seconds > timeout_seconds:
            raise ClusterLostError(
                f"no healthy worker for {timeout_seconds} s: {_format_faults(status.faults)}. Start workers with "
                f"`dask worker`, or allow longer with HPDASK_TIMEOUT; {RESUME_HINT}"
            )
        is_outage = status.outage_seconds > _OUTAGE_NOTICE_SECONDS
        if is_outage and not self._is_outage_reported:
            logger.info("waiting up to %d s for a healthy worker: %s", timeout_seconds, _format_faults(status.faults))
        self._is_outage_reported = is_outage

    def report_worker(self, address: str) -> None:
        """Log, once for each worker, that the run continues without the unhealthy worker at `address`."""
        if address not in self._reported_workers:
            self._reported_workers.add(address)
            logger.warning("worker %s %s; continuing on the healthy workers", address, self.faults[address])


def _poll_reply(reply: concurrent.futures.Future[Any]) -> bool:
    """Wait for up to `_POLL_SECONDS`, and return True if `reply` is done."""
    concurrent.futures.wait([reply], _POLL_SECONDS)
    return reply.done()


def _make_scheduler_error(cause: str) -> ClusterLostError:
    return ClusterLostError(f"lost the scheduler: {cause}; {RESUME_HINT}")


def _format_faults(faults: dict[str, str]) -> str:
    descriptions = [f"worker {address} {fault}" for address, fault in faults.items()]
    if len(descriptions) > _MAX_NAMED_WORKERS:
        descriptions[_MAX_NAMED_WORKERS:] = [f"and {format_count(len(faults) - _MAX_NAMED_WORKERS, 'other')}"]
    return "; ".join(descriptions) or "the scheduler has no workers"
