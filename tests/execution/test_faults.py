"""Killed workers, killed clients and concurrent runs, with real processes."""

import json
import os
import signal
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import synthetic

import hpdask
from hpdask.option_names import format_flag
from hpdask.store.backend import Store
from tests.helpers.commands import PROGRAM
from tests.helpers.environment import wait_until
from tests.helpers.servers import get_process_tree, is_alive, run_process, write_startup_hook

PATCH_COUNTS = {f"v_{index}": 700 for index in range(6)}
RESUMABLE_TASK_COUNT = 16

#: While the file `barrier` exists, a task blocks before it stores its counts if four sets of counts are stored.
BARRIER_HOOK = """
import glob, os, sys, time
def wait_at_barrier(event, arguments):
    if event == "os.mkdir" and str(arguments[0]).endswith("/counts"):
        while os.path.exists("barrier") and len(glob.glob("hpdask.zarr/scratch/*/counts")) >= 4:
            time.sleep(0.02)
sys.addaudithook(wait_at_barrier)
"""


class Evaluation(NamedTuple):
    arguments: list
    expected_records: list


@pytest.fixture(scope="module")
def evaluation(tmp_path_factory):
    """The command-line arguments of a run with RESUMABLE_TASK_COUNT tasks, and the JSON of an uninterrupted run."""
    directory = tmp_path_factory.mktemp("evaluation")
    descriptors = synthetic.make_descriptors(dim=8, patches=PATCH_COUNTS)
    source = synthetic.write_descriptors(directory / "long", descriptors, "npy")
    tasks_directory = synthetic.write_tasks(directory / "tasks", PATCH_COUNTS, queries=100)
    distractor_file = directory / "extra.npy"
    np.save(distractor_file, np.random.default_rng(0).standard_normal((2_000_000, 8), np.float32))

    options = {"tasks_dir": tasks_directory, "split": "full", "distractors": distractor_file}
    json_file = directory / "expected.json"
    hpdask.evaluate(source, store=directory / "store", json=json_file, **options)
    flags = [f"{format_flag(keyword)}={value}" for keyword, value in options.items()]
    return Evaluation(["evaluate", source, *flags], json.loads(json_file.read_text()))


@pytest.fixture
def barrier_file(tmp_path, monkeypatch):
    """A file that blocks a started run midway until it is deleted, however fast or busy the machine is."""
    for name, value in write_startup_hook(tmp_path, BARRIER_HOOK).items():
        monkeypatch.setenv(name, value)
    path = tmp_path / "barrier"
    path.touch()
    return path


def start_evaluation(evaluation, *options, json_file="out.json"):
    command = [*PROGRAM, *evaluation.arguments, "--json", json_file, *options]
    return run_process(command, stderr=subprocess.PIPE, text=True, start_new_session=True)


def list_partial_counts():
    """Return the modification time of each committed set of partial counts, by path."""
    manifests = [path.parent / "zarr.json" for path in Path("hpdask.zarr/scratch").glob("*/counts")]
    return {path: path.stat().st_mtime_ns for path in manifests if path.exists()}


def assert_expected_scores(process, evaluation, json_file="out.json"):
    assert process.wait(300) == 0, process.stderr.read()
    assert json.loads(Path(json_file).read_text()) == evaluation.expected_records


def list_listening_addresses(process):
    addresses = []
    for member in get_process_tree(process):
        addresses += [connection.laddr for connection in member.net_connections() if connection.status == "LISTEN"]
    return addresses


def fetch_page(url):
    with urllib.request.urlopen(url, timeout=60) as response:
        return response.read().decode()


def test_killed_worker_does_not_change_scores(evaluation, barrier_file):
    with start_evaluation(evaluation, "--workers", 2) as process:
        wait_until(list_partial_counts)
        worker = next(child for child in process.children() if "spawn_main" in " ".join(child.cmdline()))
        worker.kill()
        assert len(list_partial_counts()) < RESUMABLE_TASK_COUNT
        barrier_file.unlink()
        assert_expected_scores(process, evaluation)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
@pytest.mark.parametrize("executor_option", ["--workers=2", "--threads=1"])
def test_terminated_run_leaves_no_process_and_resumes(cli, evaluation, barrier_file, signal_number, executor_option):
    with start_evaluation(evaluation, executor_option) as process:
        wait_until(lambda: len(list_partial_counts()) >= 2)
        process_tree = get_process_tree(process)
        if signal_number == signal.SIGINT:  # a terminal signals the whole process group
            os.killpg(process.pid, signal_number)
        else:
            os.kill(process.pid, signal_number)
        if executor_option == "--threads=1":  # an interrupted run waits for the task on its thread
            barrier_file.unlink()
        wait_until(lambda: not any(map(is_alive, process_tree)))
        barrier_file.unlink(missing_ok=True)
        assert "Traceback" not in process.stderr.read()

    stored_counts = list_partial_counts()
    assert len(stored_counts) < RESUMABLE_TASK_COUNT
    assert f"of which {len(stored_counts)} are finished" in cli(*evaluation.arguments, "--dry-run").stdout
    with start_evaluation(evaluation, "--memory-limit", "700MB") as process:
        assert_expected_scores(process, evaluation)
    assert stored_counts.items() < list_partial_counts().items()


def test_concurrent_runs_on_one_store_give_the_expected_scores(evaluation):
    with (
        start_evaluation(evaluation, json_file="first.json") as first_process,
        start_evaluation(evaluation, "--memory-limit", "700MB", json_file="second.json") as second_process,
    ):
        assert_expected_scores(first_process, evaluation, "first.json")
        assert_expected_scores(second_process, evaluation, "second.json")


def test_local_cluster_uses_loopback_and_tls_and_serves_a_dashboard(evaluation, barrier_file):
    with start_evaluation(evaluation, "--workers", 2, "--dashboard") as process:
        dashboard_url = next(line.split()[-1] for line in process.stderr if "dashboard" in line)
        wait_until(list_partial_counts)
        addresses = list_listening_addresses(process)
        assert len(addresses) >= 4
        assert {address.ip for address in addresses} == {"127.0.0.1"}

        assert "Dask" in fetch_page(dashboard_url)
        workers_page = fetch_page(dashboard_url.replace("/status", "/info/main/workers.html"))
        assert "tls://127.0.0.1" in workers_page
        assert "tcp://" not in workers_page
        barrier_file.unlink()
        assert_expected_scores(process, evaluation)


def test_store_can_be_read_during_concurrent_creation():
    def create_store(store):
        store.exists()
        store.create()
        return store.exists()

    with ThreadPoolExecutor(4) as pool:
        for index in range(100):
            store = Store.from_location(f"{index}.zarr")
            assert all(pool.map(create_store, [store] * 4))
