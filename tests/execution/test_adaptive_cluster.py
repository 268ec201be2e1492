"""A cluster under `adapt(minimum=0)`. Its workers are in this process, since those start fastest."""

import time

import pytest
from distributed import Client, LocalCluster, get_worker

import hpdask
from hpdask.execution.executors import create_executor
from hpdask.execution.resources import Resources
from hpdask.execution.task_graph import TaskGraph
from hpdask.store.backend import Store
from tests.helpers.environment import wait_until


@pytest.fixture
def client():
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, processes=False, memory_limit="64GB", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        cluster.adapt(minimum=0, maximum=2, interval="50ms", target_duration="100ms")
        yield client


def test_evaluation_scales_from_zero_and_back(client, descriptor_directory, tasks_directory):
    scores = hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory, scheduler=client)
    wait_until(lambda: not client.nthreads())
    expected = hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory, threads=1, store="expected.zarr")
    assert scores.headline.values.tolist() == expected.headline.values.tolist()


def test_graph_uses_new_workers_and_one_remains_until_the_executor_exits(client, tmp_path):
    def wait_for_second_worker(number):
        (tmp_path / f"{get_worker().name}.worker").touch()
        while len(list(tmp_path.glob("*.worker"))) < 2:
            time.sleep(0.01)
        return get_worker().address

    graph = TaskGraph()
    for number in range(8):
        graph.add_output(graph.add_task("wait", number, wait_for_second_worker, number))
    with create_executor(Resources(scheduler=client), Store.from_location(None)) as executor:
        assert executor.count_threads() == 0
        assert len(set(executor.execute_graph("waiting", graph).values())) == 2
        wait_until(lambda: executor.count_threads() == 1)
        assert client.sync(client.scheduler.adaptive_target) == 1
    wait_until(lambda: not client.nthreads())
