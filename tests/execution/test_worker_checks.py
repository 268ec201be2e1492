"""A worker that joins after the run's first checks is checked before its first task."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from distributed import Client

import hpdask
from hpdask.protocol import precision
from tests.helpers.environment import wait_until
from tests.helpers.servers import hide_paths, start_dask_cluster, start_dask_worker

LATE_WORKER = "worker tcp://127.0.0.1:"


@pytest.fixture
def cluster_factory(tmp_path, monkeypatch):
    """A function that starts a cluster, whose only worker is replaced just before the first graph with a given task."""
    original_workers = []
    submit_graph = Client.get

    def start_cluster(task_name, **late_environment):
        scheduler_file = stack.enter_context(start_dask_cluster(tmp_path, workers=0))
        original_workers.append(stack.enter_context(start_dask_worker(scheduler_file)))

        def replace_worker(client):
            original_addresses = set(client.nthreads())

            def has_only_new_workers():
                addresses = set(client.nthreads())
                return addresses and addresses.isdisjoint(original_addresses)

            original_workers.pop().kill()
            stack.enter_context(start_dask_worker(scheduler_file, **late_environment))
            wait_until(has_only_new_workers)

        def replace_and_submit(client, tasks, *arguments, **options):
            if original_workers and any(key[0].startswith(task_name) for key in tasks):
                replace_worker(client)
            return submit_graph(client, tasks, *arguments, **options)

        monkeypatch.setattr(Client, "get", replace_and_submit)
        return scheduler_file

    with ExitStack() as stack:
        yield start_cluster
    assert not original_workers, "no graph had a task with that name, so the worker was not replaced"


@pytest.fixture
def matching_arguments(descriptor_directory, tasks_directory):
    return [descriptor_directory, "--tasks-dir", tasks_directory, "--task=matching"]


def list_stored_results():
    return list(Path("hpdask.zarr/results").glob("*/"))


def test_late_worker_with_other_code_stores_no_result(cli, matching_arguments, tmp_path, cluster_factory):
    package_copy = shutil.copytree(Path(hpdask.__file__).parent, tmp_path / "other" / "hpdask")
    module_file = package_copy / "protocol" / "precision.py"
    override = f"{precision.compute_matching_ap.__name__} = lambda *arguments, **options: 0.5"
    module_file.write_text(f"{module_file.read_text()}\n{override}\n")
    scheduler_file = cluster_factory("match-sequence", PYTHONPATH=str(package_copy.parent))

    arguments = [*matching_arguments, "--scheduler", scheduler_file]
    cli.assert_rejected("evaluate", *arguments, expected_message=[LATE_WORKER, "runs other hpdask code"])
    assert not list_stored_results()
    assert cli.evaluate_json(*matching_arguments) == cli.evaluate_json(*matching_arguments, "--store=other.zarr")
    assert list_stored_results()


def test_late_worker_without_the_store_does_not_report_corruption(cli, matching_arguments, tmp_path, cluster_factory):
    scheduler_file = cluster_factory("match-sequence", **hide_paths(tmp_path, tmp_path / "hpdask.zarr"))
    arguments = [*matching_arguments, "--scheduler", scheduler_file]
    result = cli.assert_rejected(
        "evaluate", *arguments, expected_message=[LATE_WORKER, "cannot reach the store", "Give --store"]
    )
    assert "damaged" not in result.stderr
    assert "corrupt" not in result.stderr
    assert hpdask.check() == []


def test_late_worker_without_the_source_files_is_named(
    cli, matching_arguments, descriptor_directory, tmp_path, cluster_factory
):
    scheduler_file = cluster_factory("ingest-sequences", **hide_paths(tmp_path, descriptor_directory))
    arguments = [*matching_arguments, "--scheduler", scheduler_file]
    cli.assert_rejected("evaluate", *arguments, expected_message=[LATE_WORKER, "does not see the same input files"])


def test_valid_late_worker_finishes_the_run(cli, descriptor_directory, tasks_directory, cluster_factory):
    arguments = [descriptor_directory, "--tasks-dir", tasks_directory]
    records = cli.evaluate_json(*arguments, "--scheduler", cluster_factory("match-sequence"))
    assert records == cli.evaluate_json(*arguments, "--store=other.zarr")
    assert not list(Path("hpdask.zarr/scratch").glob("probe-*"))
