"""Paused, frozen and busy workers, on one shared cluster of two worker processes."""

import logging
import os
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
from distributed import Client, get_worker

from hpdask.errors import ClusterLostError
from hpdask.execution import supervisor
from hpdask.execution.executors import create_executor
from hpdask.execution.remote_cluster import Cluster
from hpdask.execution.resources import Resources
from hpdask.execution.task_graph import TaskGraph, sum_results
from hpdask.store.backend import Store
from tests.helpers.environment import wait_until
from tests.helpers.servers import set_memory_pause, start_dask_cluster, start_dask_worker

NUMBERS = range(8)


class SharedCluster(NamedTuple):
    client: Client
    #: The process of each worker, by address.
    processes: dict


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with ExitStack() as stack:
        scheduler_file = stack.enter_context(start_dask_cluster(tmp_path_factory.mktemp("cluster"), workers=0))
        processes = [stack.enter_context(start_dask_worker(scheduler_file)) for _ in range(2)]
        client = stack.enter_context(Client(scheduler_file=scheduler_file, set_as_default=False))
        client.wait_for_workers(2)
        # Work stealing would move some of the tasks that the tests expect hpdask to move.
        client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.periodic_callbacks["stealing"].stop())
        cluster = Cluster(client)
        cluster.check_versions()  # the imports are slow, so they precede the short timeouts
        cluster.release_workers()
        processes_by_id = {process.pid: process for process in processes}
        yield SharedCluster(client, {address: processes_by_id[pid] for address, pid in client.run(os.getpid).items()})


@pytest.fixture
def client(shared_cluster, monkeypatch):
    """The cluster's client. The test must leave both workers running, with no task or result."""
    monkeypatch.setattr(supervisor, "SILENCE_SECONDS", 1)
    client = shared_cluster.client
    yield client
    wait_until(lambda: client.sync(client.scheduler.ncores_running).keys() == shared_cluster.processes.keys())
    wait_until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
    wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()))


@pytest.fixture
def executor(client):
    with create_executor(Resources(scheduler=client), Store.from_location(None)) as executor:
        yield executor


@contextmanager
def freeze_workers(shared_cluster, *addresses):
    with ExitStack() as stack:
        for address in addresses:
            stack.callback(shared_cluster.processes[address].resume)
            shared_cluster.processes[address].suspend()
        yield


@contextmanager
def pause_workers(shared_cluster, *addresses):
    with ExitStack() as stack:
        for address in addresses:
            stack.callback(set_memory_pause, shared_cluster.client, address, False)
            set_memory_pause(shared_cluster.client, address, True)
        yield


def compute_sum(executor, function=abs):
    graph = TaskGraph()
    parts = [graph.add_task("part", number, function, number) for number in NUMBERS]
    key = graph.add_output(graph.add_tree_sum("sum", parts))
    return executor.execute_graph("adding", graph)[key]


def list_warnings(caplog):
    return [record.message for record in caplog.records if (record.name, record.levelno) == ("hpdask", logging.WARNING)]


def test_tasks_of_a_paused_worker_move_to_a_healthy_one(shared_cluster, client, executor, caplog):
    address = min(shared_cluster.processes)

    def pause_own_worker(number):
        worker = get_worker()
        if worker.address == address:
            worker.memory_manager.memory_pause_fraction = 1e-9
            while worker.state.running:
                time.sleep(0.01)
        return number

    try:
        assert compute_sum(executor, pause_own_worker) == sum(NUMBERS)
        assert executor.count_threads() == 1
    finally:
        set_memory_pause(client, address, False)
    (warning,) = list_warnings(caplog)
    assert warning.startswith(f"worker {address} is paused")


def test_worker_that_is_frozen_from_the_start_is_bypassed_and_keeps_other_data(
    shared_cluster, client, executor, caplog, tmp_path
):
    address = min(shared_cluster.processes)
    other_data = client.scatter("data of another job", workers=[address])
    with freeze_workers(shared_cluster, address):
        assert compute_sum(executor) == sum(NUMBERS)
        executor.call_on_machines(lambda: (tmp_path / f"{os.getpid()}.called").touch())
        wait_until(lambda: len(list(tmp_path.glob("*.called"))) == 2)
        wait_until(lambda: executor.count_threads() == 2)  # the monitor has restored the worker's status
    assert list_warnings(caplog) == [
        f"worker {address} has stopped sending heartbeats; continuing on the healthy workers"
    ]
    assert other_data.result() == "data of another job"
    other_data.release()


@pytest.mark.parametrize("reader", ["client", "peer"])
def test_results_on_a_frozen_worker_are_recomputed(shared_cluster, client, caplog, tmp_path, reader):
    barrier_file = tmp_path / "barrier"

    def wait_at_barrier(number):
        barrier_file.write_text(get_worker().address)
        while barrier_file.exists():
            time.sleep(0.01)
        return bytes(10**6)  # Dask runs a dependent task next to its largest input

    graph = TaskGraph()
    parts = [graph.add_task("part", number, abs, number) for number in NUMBERS]
    barrier = graph.add_task("barrier", None, wait_at_barrier, parts[0])
    if reader == "client":
        graph.outputs = [task.key for task in (*parts, barrier)]
    else:
        graph.add_output(graph.add_task("sum", None, lambda parts, data: sum_results(parts), parts, barrier))
    frozen_addresses = []

    def freeze_other_worker(finished_count):
        if barrier_file.exists() and (busy_address := barrier_file.read_text()):
            (address,) = shared_cluster.processes.keys() - {busy_address}
            if client.has_what()[address]:
                frozen_addresses.append(address)
                stack.enter_context(freeze_workers(shared_cluster, address))
                barrier_file.unlink()

    with ExitStack() as stack:
        results = Cluster(client).run_graph(graph.tasks, graph.outputs, freeze_other_worker)
    assert sum(results[: len(NUMBERS)]) == sum(NUMBERS)
    (warning,) = list_warnings(caplog)
    assert warning.startswith(f"worker {frozen_addresses[0]} has stopped sending heartbeats")


@pytest.mark.parametrize(
    ("disable_workers", "fault"), [(pause_workers, "is paused"), (freeze_workers, "has stopped sending heartbeats")]
)
def test_run_without_a_healthy_worker_fails_with_the_cause(
    shared_cluster, executor, monkeypatch, disable_workers, fault
):
    monkeypatch.setattr(supervisor, "SILENCE_SECONDS", 3)
    assert compute_sum(executor) == sum(NUMBERS)
    monkeypatch.setenv("HPDASK_TIMEOUT", "1")
    with disable_workers(shared_cluster, *shared_cluster.processes), pytest.raises(ClusterLostError) as error_info:
        compute_sum(executor)
    assert str(error_info.value).startswith("no healthy worker for 1 s")
    for address in shared_cluster.processes:
        assert f"worker {address} {fault}" in str(error_info.value)


def test_slow_call_is_no_fault_and_adds_nothing_to_the_scheduler_log(client, executor, caplog, monkeypatch):
    cluster = executor.cluster
    log_file = Path(client.scheduler_file).with_name("cluster.log")
    call_count = log_file.read_text().count("Run out-of-band function")
    assert list(cluster.call_on_workers(lambda: time.sleep(4), "nothing").values()) == [None, None]
    assert not list_warnings(caplog)
    assert log_file.read_text().count("Run out-of-band function") == call_count + 2  # one on each worker


def test_paused_worker_may_finish_a_task_that_exceeds_the_timeout(shared_cluster, client, executor, monkeypatch):
    monkeypatch.setattr(supervisor, "SILENCE_SECONDS", 15)

    def sleep_while_paused():
        get_worker().memory_manager.memory_pause_fraction = 1e-9
        time.sleep(4)
        get_worker().memory_manager.memory_pause_fraction = 0.8
        return "finished"

    graph = TaskGraph()
    key = graph.add_output(graph.add_task("sleep", None, sleep_while_paused))
    monkeypatch.setenv("HPDASK_TIMEOUT", "2")
    with pause_workers(shared_cluster, min(shared_cluster.processes)):
        assert executor.execute_graph("sleeping", graph) == {key: "finished"}
