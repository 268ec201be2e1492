"""A scheduler that freezes or dies. tests/execution/test_chaos.py checks the command line's report."""

from contextlib import ExitStack

import dask.config
import pytest

from hpdask.errors import ClusterLostError, ErrorCollector, HpdaskError
from hpdask.execution import connection, supervisor
from hpdask.execution.remote_cluster import Cluster
from hpdask.execution.task_graph import TaskGraph
from tests.helpers.servers import start_dask_scheduler, write_tls_credentials


@pytest.mark.expensive
def test_frozen_or_killed_scheduler_ends_every_wait(tmp_path, monkeypatch):
    scheduler_file = tmp_path / "scheduler.json"
    graph = TaskGraph()
    graph.add_output(graph.add_task("abs", None, abs, -1))

    with start_dask_scheduler(scheduler_file) as scheduler, ExitStack() as stack:
        clusters = [Cluster(stack.enter_context(connection.connect_client(str(scheduler_file)))) for _ in range(2)]

        def freeze_scheduler(finished_count):
            scheduler.suspend()
            monkeypatch.setenv("HPDASK_TIMEOUT", "1")
            monkeypatch.setattr(supervisor, "SILENCE_SECONDS", 1)

        with pytest.raises(ClusterLostError, match="lost the scheduler: it has not replied for 1 s"):
            clusters[0].run_graph(graph.tasks, graph.outputs, freeze_scheduler)
        with pytest.raises(ClusterLostError, match="has not replied"):
            clusters[0].check_versions()
        clusters[0].client.close()
        with pytest.raises(ClusterLostError, match=r"cannot connect .* no reply in 1 s"):
            connection.connect_client(str(scheduler_file))

        monkeypatch.delenv("HPDASK_TIMEOUT")
        scheduler.resume()
        with pytest.raises(ClusterLostError, match=r"lost the scheduler: .*connection"):
            clusters[1].run_graph(graph.tasks, graph.outputs, lambda finished_count: scheduler.kill())
        with pytest.raises(ClusterLostError, match=r"lost the scheduler: .*connection"):
            clusters[1].find_smallest_worker()
        assert clusters[1].count_threads() == 0


@pytest.mark.parametrize("address", ["http://127.0.0.1:1", "tcp://127.0.0.1:port"])
def test_malformed_address_is_not_a_lost_cluster(address):
    with pytest.raises(HpdaskError) as error_info:
        connection.connect_client(address)
    assert error_info.type is HpdaskError


def test_wrong_certificate_is_not_a_lost_cluster(tmp_path, monkeypatch):
    for name, value in write_tls_credentials(tmp_path).items():
        monkeypatch.setenv(name, value)
    (tmp_path / "other").mkdir()
    other_settings = {
        name.removeprefix("DASK_").lower().replace("__", "."): value
        for name, value in write_tls_credentials(tmp_path / "other").items()
    }
    scheduler_file = tmp_path / "scheduler.json"
    with (
        start_dask_scheduler(scheduler_file),
        dask.config.set(other_settings),
        pytest.raises(HpdaskError, match="certificate") as error_info,
    ):
        connection.connect_client(str(scheduler_file))
    assert error_info.type is HpdaskError


def test_lost_cluster_is_not_recorded_as_the_error_of_an_input():
    errors = ErrorCollector()
    with pytest.raises(ClusterLostError), errors.collect("sift"):
        raise ClusterLostError("lost")
    assert not errors.errors
