"""Runs on the scheduler: reports the workers' health, and moves one graph's work away from unhealthy workers.

No worker is closed or restarted and no other client's task is moved, since the cluster may be shared.
"""

import time
from collections.abc import Collection
from typing import Any, NamedTuple

from distributed import Scheduler
from distributed.core import Status
from distributed.scheduler import WorkerState, heartbeat_interval

from hpdask.execution import tls  # noqa: F401  (patches the scheduler)

PAUSED = "is paused, as Dask does when a worker nears its memory limit"
FROZEN = "has stopped sending heartbeats"
CLOSING = "is closing"

_UNFINISHED_STATES = ("waiting", "queued", "no-worker", "processing")
_MIN_MISSED_HEARTBEATS = 5
_STIMULUS_ID = "hpdask-unhealthy-worker"


class ClusterStatus(NamedTuple):
    #: The workers that send heartbeats, including paused ones.
    responsive_workers: Collection[str]
    #: PAUSED, FROZEN or CLOSING for each unhealthy worker, by address.
    faults: dict[str, str]
    #: The unhealthy workers from which the monitor has moved work.
    bypassed_workers: Collection[str]
    #: The time since a worker was last healthy or ran a task of the graph.
    outage_seconds: float
    #: None until the scheduler has received the graph.
    unfinished_task_count: int | None


class SchedulerMonitor:
    """Monitors the task groups `group_names`. A worker is frozen after `silence_seconds` without a heartbeat."""

    def __init__(self, scheduler: Scheduler, group_names: Collection[str], silence_seconds: float) -> None:
        self._scheduler = scheduler
        self._group_names = frozenset(group_names)
        self._silence_seconds = silence_seconds
        self._last_active_time = time.monotonic()
        self._previous_faults: dict[WorkerState, str] = {}
        self._bypassed_addresses: set[str] = set()
        #: The time of the last heartbeat of each worker that this monitor has suspended.
        self._suspended_workers: dict[WorkerState, float] = {}

    def poll(self) -> ClusterStatus:
        for worker, last_seen in list(self._suspended_workers.items()):
            if worker.last_seen > last_seen:
                # A task that holds the GIL also stops heartbeats. Without this, it would be moved forever.
                self._silence_seconds = max(self._silence_seconds, 2 * (worker.last_seen - last_seen))
                self._resume_worker(worker)

        workers = list(self._scheduler.workers.values())
        faults = {worker: fault for worker in workers if (fault := self._find_fault(worker))}
        has_healthy_worker = len(faults) < len(workers)
        for worker, fault in faults.items():
            # A fault must last for two polls, since heartbeats queue up while the scheduler itself is busy.
            if has_healthy_worker and fault == self._previous_faults.get(worker):
                self._bypass_worker(worker, fault)
        self._previous_faults = faults

        # A paused worker finishes the tasks that it has started, which may free enough memory to resume it.
        is_finishing = any(fault != FROZEN and self._select_keys(worker.executing) for worker, fault in faults.items())
        if has_healthy_worker or is_finishing:
            self._last_active_time = time.monotonic()
        return ClusterStatus(
            responsive_workers=[worker.address for worker in workers if faults.get(worker) in (None, PAUSED)],
            faults={worker.address: fault for worker, fault in faults.items()},
            bypassed_workers=[worker.address for worker in faults if worker.address in self._bypassed_addresses],
            outage_seconds=time.monotonic() - self._last_active_time,
            unfinished_task_count=self._count_unfinished_tasks(),
        )

    def close(self) -> None:
        for worker in list(self._suspended_workers):
            self._resume_worker(worker)

    def _find_fault(self, worker: WorkerState) -> str | None:
        min_silence_seconds = _MIN_MISSED_HEARTBEATS * heartbeat_interval(len(self._scheduler.workers))
        if time.time() - worker.last_seen > max(self._silence_seconds, min_silence_seconds):
            return FROZEN
        return {Status.paused: PAUSED, Status.closing_gracefully: CLOSING, Status.closing: CLOSING}.get(worker.status)

    def _select_keys(self, tasks: Collection[Any]) -> list[Any]:
        """Return the keys of those `tasks` that belong to the graph."""
        return [task.key for task in tasks if task.group.name in self._group_names]

    def _count_unfinished_tasks(self) -> int | None:
        groups = [group for name in self._group_names if (group := self._scheduler.task_groups.get(name)) is not None]
        return sum(group.states[state] for group in groups for state in _UNFINISHED_STATES) if groups else None

    def _bypass_worker(self, worker: WorkerState, fault: str) -> None:
        if fault == PAUSED:  # it still serves its results
            self._reschedule_tasks(worker, worker.processing.difference(worker.executing))
        elif fault == FROZEN and self._group_names:
            self._suspend_worker(worker)
            self._reschedule_tasks(worker, worker.processing)
            self._drop_results(worker)

    def _suspend_worker(self, worker: WorkerState) -> None:
        """Stop the assignment of tasks to `worker`. Dask does not use this status, so a real change overrides it."""
        if worker.status == Status.running:
            self._scheduler.handle_worker_status_change(Status.stopped.name, worker, _STIMULUS_ID)
            self._suspended_workers[worker] = worker.last_seen

    def _resume_worker(self, worker: WorkerState) -> None:
        del self._suspended_workers[worker]
        if worker.status == Status.stopped:
            self._scheduler.handle_worker_status_change(Status.running.name, worker, _STIMULUS_ID)

    def _reschedule_tasks(self, worker: WorkerState, tasks: Collection[Any]) -> None:
        if keys := self._select_keys(tasks):
            self._bypassed_addresses.add(worker.address)
            self._scheduler.transitions(dict.fromkeys(keys, "released"), _STIMULUS_ID)

    def _drop_results(self, worker: WorkerState) -> None:
        """Recompute the results that only `worker` holds, and abort the transfers that wait for it."""
        scheduler = self._scheduler
        keys = self._select_keys(worker.has_what)
        if not keys:
            return
        self._bypassed_addresses.add(worker.address)
        for key in keys:
            scheduler.release_worker_data(key, worker.address, _STIMULUS_ID)
        scheduler.worker_send(worker.address, {"op": "free-keys", "keys": keys, "stimulus_id": _STIMULUS_ID})
        scheduler.rpc.remove(worker.address)
        # A peer only closes its connections. It asks the scheduler again for the location of any other result.
        for peer in scheduler.workers.keys() - {worker.address}:
            scheduler.worker_send(peer, {"op": "remove-worker", "worker": worker.address, "stimulus_id": _STIMULUS_ID})


def poll_monitor(scheduler: Scheduler, monitor: SchedulerMonitor) -> dict[str, Any]:
    """The `function` of `Scheduler.feed`."""
    return monitor.poll()._asdict()


def close_monitor(scheduler: Scheduler, monitor: SchedulerMonitor) -> None:
    """The `teardown` of `Scheduler.feed`, which also runs if the client is killed."""
    monitor.close()
