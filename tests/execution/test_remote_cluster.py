"""Running clusters and S3, with a real scheduler, real workers and a real S3 server."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import synthetic
from distributed import Client
from distributed.protocol import pickle

import hpdask
from hpdask.execution import remote_cluster
from hpdask.execution.executors import create_executor
from hpdask.execution.resources import Resources
from hpdask.readers.descriptor_files import DirectorySource
from hpdask.store.backend import Store
from tests.execution.task_errors import assert_task_errors_follow_the_caller
from tests.helpers.commands import PROGRAM
from tests.helpers.records import extract_scores
from tests.helpers.servers import (
    S3_KEYS,
    find_free_ports,
    hide_paths,
    start_dask_cluster,
    write_tls_credentials,
)


@pytest.fixture
def options(tasks_directory):
    np.save("extra.npy", np.random.default_rng(0).standard_normal((3000, 24)))
    return ["--tasks-dir", tasks_directory, "--pool", "all", "--distractors", "extra.npy"]


@pytest.fixture
def arguments(descriptor_directory, options):
    return [descriptor_directory, *options]


@pytest.fixture
def expected_records(cli, arguments):
    """The JSON of a run on threads."""
    return cli.evaluate_json(*arguments, "--store", "expected.zarr")


def read_address(scheduler_file):
    return json.loads(scheduler_file.read_text())["address"]


def block_import(scheduler_file, module_name):
    """Make the workers raise ModuleNotFoundError for `module_name`."""
    with Client(scheduler_file=scheduler_file, set_as_default=False) as client:
        client.run(exec, f"import sys; sys.modules[{module_name!r}] = None")


def test_scheduler_is_selected_by_file_address_or_default_client(
    cli, arguments, expected_records, tasks_directory, tmp_path, monkeypatch
):
    with start_dask_cluster(tmp_path, workers=2) as scheduler_file:
        address = read_address(scheduler_file)
        with monkeypatch.context() as patch:
            patch.setattr(DirectorySource, "read_sequences", None)  # only the workers may read the files
            assert cli.evaluate_json(*arguments, "--scheduler", scheduler_file) == expected_records
        assert cli.evaluate_json(*arguments, "--scheduler", address, "--store", "other.zarr") == expected_records

        with Client(address) as client:
            client.get_task_stream()  # starts the recording
            scores = hpdask.evaluate(synthetic.make_descriptors(), tasks_dir=tasks_directory, recompute=True)
            task_names = {event["key"][0].rpartition("-")[0] for event in client.get_task_stream()}
            assert {"match-sequence", "verify-pairs", "count-distractors"} <= task_names
            assert client.status == "running"
        assert scores.headline.values.ravel().tolist() == list(expected_records[0]["headline"].values())

        with create_executor(Resources(scheduler=address), Store.from_location(None)) as executor:
            assert_task_errors_follow_the_caller(executor)


def test_client_ingests_files_that_workers_cannot_read(
    cli, arguments, expected_records, descriptor_directory, tasks_directory, tmp_path
):
    worker_environment = hide_paths(tmp_path, descriptor_directory, tasks_directory, tmp_path / "extra.npy")
    with start_dask_cluster(tmp_path, **worker_environment) as scheduler_file:
        assert cli.evaluate_json(*arguments, "--scheduler", scheduler_file) == expected_records
    assert list(Path("hpdask.zarr/scratch").glob("*/distractors"))


def test_tls_uses_the_dask_configuration(arguments, expected_records, tmp_path, monkeypatch):
    environment_without_tls = dict(os.environ, HPDASK_TIMEOUT="2")
    for name, value in write_tls_credentials(tmp_path).items():
        monkeypatch.setenv(name, value)

    with start_dask_cluster(tmp_path) as scheduler_file:
        address = read_address(scheduler_file)
        assert address.startswith("tls://")
        command = [*PROGRAM, "evaluate", *arguments, "--scheduler", address, "--json", "out.json"]
        rejection = subprocess.run(command, env=environment_without_tls, capture_output=True, text=True)
        assert rejection.returncode == 1
        assert "Traceback" not in rejection.stderr
        assert "distributed.comm.tls" in rejection.stderr
        subprocess.run(command, check=True)
    assert json.loads(Path("out.json").read_text()) == expected_records


def test_unusable_worker_is_rejected_before_any_task(
    cli, arguments, descriptor_directory, tasks_directory, tmp_path, monkeypatch
):
    with start_dask_cluster(tmp_path, **hide_paths(tmp_path, tmp_path / "hpdask.zarr")) as scheduler_file:
        command = ["evaluate", *arguments, "--scheduler", scheduler_file]
        cli.assert_rejected(*command, expected_message=["cannot reach the store", "Give --store a path"])
        with pytest.raises(hpdask.HpdaskError, match="Give store= a path"):
            hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory, scheduler=scheduler_file)

        block_import(scheduler_file, "hpdask.execution.worker_checks")
        cli.assert_rejected(*command, expected_message="runs other hpdask code")
        with monkeypatch.context() as patch:
            patch.setattr(remote_cluster, "__version__", "9.9")
            cli.assert_rejected(*command, expected_message=f"has hpdask {hpdask.__version__}; install hpdask 9.9")
        block_import(scheduler_file, "hpdask")
        cli.assert_rejected(*command, expected_message=["has no hpdask", f"install hpdask {hpdask.__version__}"])
    assert Path("hpdask.zarr/sequences").is_dir()
    assert not list(Path("hpdask.zarr/sequences").glob("*/"))


def test_unusable_scheduler_is_reported(cli, arguments, tmp_path, monkeypatch):
    monkeypatch.setenv("HPDASK_TIMEOUT", "2")

    def assert_cluster_lost(scheduler, expected_message):
        result = cli.run("evaluate", *arguments, "--scheduler", scheduler)
        assert result.exit_code == 75
        assert expected_message in result.stderr

    assert_cluster_lost(tmp_path / "scheduler.json", "does not exist")
    (unused_port,) = find_free_ports(1)
    assert_cluster_lost(f"tcp://127.0.0.1:{unused_port}", "cannot connect")
    with start_dask_cluster(tmp_path, workers=0) as scheduler_file:
        assert_cluster_lost(scheduler_file, "no healthy worker for 2 s: the scheduler has no workers")


@pytest.fixture
def pickled_graphs(monkeypatch):
    """A list that records every graph that is submitted to a cluster."""
    graphs = []
    submit_graph = Client.get

    def record_and_submit(client, tasks, *arguments, **options):
        graphs.append(pickle.dumps(tasks))
        return submit_graph(client, tasks, *arguments, **options)

    monkeypatch.setattr(Client, "get", record_and_submit)
    return graphs


@pytest.mark.expensive
def test_s3_store_gives_the_same_scores_and_leaks_no_credentials(
    cli, descriptor_directory, options, expected_records, pickled_graphs, tmp_path, s3
):
    import s3fs

    store_option = f"--store={s3.prefix}/hpdask.zarr"
    assert cli.evaluate_json(descriptor_directory, *options, store_option) == expected_records

    cluster_options = [*options, store_option, "--recompute", "--scheduler"]
    with start_dask_cluster(tmp_path) as scheduler_file:
        records = cli.evaluate_json(f"copy={descriptor_directory}", *cluster_options, scheduler_file)
    assert records[0]["retrieval"] == expected_records[0]["retrieval"]
    scheduler_file.unlink()
    with start_dask_cluster(tmp_path, AWS_SECRET_ACCESS_KEY="wrong") as scheduler_file:
        command = ["evaluate", descriptor_directory, *cluster_options, scheduler_file]
        rejection = cli.assert_rejected(*command, expected_message="cannot reach")

    cli("remove", "mydesc", store_option)
    cli("clean", store_option)
    cli("results", "copy", store_option, "--json", "out.json")
    assert extract_scores(json.loads(Path("out.json").read_text())) == extract_scores(expected_records)
    cli.assert_rejected("list", "--store", s3.prefix, expected_message="not an hpdask store")
    file_system = s3fs.S3FileSystem(endpoint_url=s3.url)
    stored_objects = file_system.cat(file_system.find(s3.prefix)).values()

    assert pickled_graphs
    assert stored_objects
    for data in (*pickled_graphs, *stored_objects, rejection.stderr.encode(), Path("cluster.log").read_bytes()):
        for secret in S3_KEYS.values():
            assert secret.encode() not in data
