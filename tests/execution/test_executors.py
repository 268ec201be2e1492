"""The choice of an executor, and what the executors do without a cluster."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

import hpdask
from hpdask.errors import HpdaskError
from hpdask.execution import connection, local_cluster, threads
from hpdask.execution.executors import LocalClusterExecutor, RemoteClusterExecutor, ThreadExecutor, create_executor
from hpdask.execution.resources import Resources
from hpdask.execution.task_graph import TaskGraph
from hpdask.option_names import format_option
from hpdask.readers.descriptor_files import DirectorySource
from hpdask.store.backend import Store

THREADED_PROGRAM = """
import sys
from hpdask.execution.executors import create_executor
from hpdask.execution.resources import Resources
from hpdask.execution.task_graph import TaskGraph
from hpdask.store.backend import Store

graph = TaskGraph()
key = graph.add_output(graph.add_task("abs", None, abs, -1))
with create_executor(Resources(), Store.from_location(None)) as executor:
    print(executor.execute_graph("test", graph)[key], "distributed" in sys.modules)
"""


@pytest.mark.parametrize(
    ("resources", "expected_type"),
    [
        (Resources(), ThreadExecutor),
        (Resources(threads=2), ThreadExecutor),
        (Resources(workers=2), LocalClusterExecutor),
        (Resources(dashboard=True), LocalClusterExecutor),
        (Resources(scheduler="scheduler.json"), RemoteClusterExecutor),
    ],
)
def test_selected_executor_starts_no_cluster_without_work(resources, expected_type, monkeypatch):
    monkeypatch.setattr(local_cluster, "LocalCluster", None)
    monkeypatch.setattr(connection, "connect_client", None)
    graph = TaskGraph()
    key = graph.add_output(graph.add_task("abs", None, abs, -1))
    with create_executor(resources, Store.from_location(None)) as executor:
        assert type(executor) is expected_type
        assert executor.execute_graph("empty", TaskGraph()) == {}
        assert executor.execute_graph("test", graph, on_client=True, writes_store=False) == {key: 1}
    assert not Path(executor.store.url).exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 1, "workers": 1}, "give only one of threads=, workers= and scheduler="),
        ({"workers": 0}, "invalid workers=0; it must be 1 or more"),
        ({"threads": "2"}, "invalid threads='2'"),
        ({"threads": 1, "dashboard": True}, "dashboard=True needs a cluster"),
    ],
)
def test_invalid_resources_are_rejected(options, message):
    with pytest.raises(HpdaskError, match=message):
        Resources(**options)


def test_run_on_threads_does_not_import_distributed():
    assert subprocess.check_output([sys.executable, "-c", THREADED_PROGRAM], text=True) == "1 False\n"


def test_task_errors_on_threads_follow_the_caller(cli, descriptor_directory, monkeypatch):
    def raise_option_error(*arguments, **options):
        assert threading.current_thread() is not threading.main_thread()
        raise HpdaskError(f"give {format_option('distance', 'hamming')}")

    monkeypatch.setattr(DirectorySource, "read_sequences", raise_option_error)
    cli.assert_rejected("ingest", descriptor_directory, expected_message="give --distance hamming")
    with pytest.raises(HpdaskError, match="give distance='hamming'"):
        hpdask.ingest(descriptor_directory)


def test_threads_report_each_finished_task():
    graph = TaskGraph()
    for number in range(3):
        graph.add_output(graph.add_task("abs", number, abs, number))
    finished_counts = []
    threads.run_graph(graph.tasks, graph.outputs, 2, finished_counts.append)
    assert finished_counts == [1, 2, 3]
