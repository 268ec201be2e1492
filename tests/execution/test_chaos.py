"""A run on TLS and S3 that meets every kind of fault gives the same digits as a calm run."""

import json
import random
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import synthetic
from distributed import Client, Security

from tests.helpers.commands import PROGRAM
from tests.helpers.environment import wait_until
from tests.helpers.servers import (
    run_process,
    set_memory_pause,
    start_dask_scheduler,
    start_dask_worker,
    write_tls_credentials,
)

SEED = 15
S3_ERROR_RATE = 0.05
S3_ERROR_STATUSES = (429, 500, 502, 503)


class S3Barrier:
    """Fails some S3 requests, and blocks the run between them, so that it cannot finish before all faults occur."""

    def __init__(self):
        self.random = random.Random(SEED)
        self.is_enabled = False
        self.is_blocking = False

    @contextmanager
    def enable(self):
        self.is_enabled = True
        try:
            yield
        finally:
            self.is_enabled = False

    def choose_error(self, method, path):
        self.is_blocking = True
        wait_until(lambda: not (self.is_enabled and self.is_blocking), interval_seconds=0.005)
        return self.random.choice(S3_ERROR_STATUSES) if self.random.random() < S3_ERROR_RATE else None


class ChaosRun:
    """One `hpdask evaluate` process on a new scheduler, and the faults that it can meet."""

    def __init__(self, stack, arguments, directory, barrier):
        self.stack = stack
        self.barrier = barrier
        self.random = random.Random(SEED)
        self.scheduler_file = directory / "scheduler.json"
        self.scheduler = stack.enter_context(start_dask_scheduler(self.scheduler_file))
        certificate_file = str(directory / "cert.pem")
        security = Security(
            tls_ca_file=certificate_file, tls_client_cert=certificate_file, tls_client_key=str(directory / "key.pem")
        )
        self.client = stack.enter_context(
            Client(scheduler_file=self.scheduler_file, security=security, set_as_default=False)
        )
        assert self.client.scheduler.address.startswith("tls://")
        self.running_workers = {}
        command = [*PROGRAM, "evaluate", *arguments, "--scheduler", self.scheduler_file, "--json", "out.json"]
        self.process = stack.enter_context(run_process(command, stderr=subprocess.PIPE, text=True))

    def wait_while_running(self, condition):
        wait_until(lambda: condition() or self.process.poll() is not None, interval_seconds=0.005)
        assert self.process.poll() is None, self.process.stderr.read()

    def scale_from_zero(self):
        """Start a worker when the scheduler asks for one, as `adapt(minimum=0)` does."""
        self.wait_while_running(lambda: self.client.sync(self.client.scheduler.adaptive_target))
        self.add_worker()

    def pass_request(self):
        self.barrier.is_blocking = False
        self.wait_while_running(lambda: self.barrier.is_blocking)

    def has_task(self, name):
        keys = [key for keys in self.client.processing().values() for key in keys]
        return any(key[0].startswith(name) for key in keys)

    def inject_faults(self, task_name, faults):
        """Call `faults` in a random order, a few S3 requests apart, once a task named `task_name` has started."""
        while not self.has_task(task_name):
            self.pass_request()
        for fault in self.random.sample(faults, len(faults)):
            if not self.running_workers:
                self.add_worker()
            for _ in range(self.random.randint(1, 3)):
                self.pass_request()
            fault()
        if not self.running_workers:
            self.add_worker()

    def add_worker(self):
        known_addresses = set(self.client.nthreads())
        process = self.stack.enter_context(start_dask_worker(self.scheduler_file))
        (address,) = wait_until(lambda: self.client.nthreads().keys() - known_addresses)
        self.running_workers[address] = process

    def choose_busiest_worker(self):
        keys_by_address = self.client.processing()
        return max(self.running_workers, key=lambda address: len(keys_by_address[address]))

    def kill_worker(self):
        self.running_workers.pop(self.choose_busiest_worker()).kill()

    def pause_worker(self):
        address = self.choose_busiest_worker()
        del self.running_workers[address]
        set_memory_pause(self.client, address, True)


@pytest.mark.expensive
def test_every_digit_equals_that_of_a_calm_run(cli, s3, tasks_directory, tmp_path, monkeypatch):
    arguments = ["--tasks-dir", tasks_directory, "--pool", "all"]
    for dim in (8, 24):
        arguments.append(
            synthetic.write_descriptors(tmp_path / f"dim{dim}", synthetic.make_descriptors(dim=dim), "npy")
        )
    expected_records = cli.evaluate_json(*arguments, "--threads=1")

    arguments += ["--store", s3.prefix]
    for name, value in {**write_tls_credentials(tmp_path), "HPDASK_TIMEOUT": "240"}.items():
        monkeypatch.setenv(name, value)
    barrier = S3Barrier()
    s3.choose_error = barrier.choose_error

    with ExitStack() as stack:
        run = ChaosRun(stack, arguments, tmp_path, barrier)
        run.scale_from_zero()
        with barrier.enable():
            run.inject_faults("ingest-sequences", [run.add_worker, run.kill_worker])
            run.client.close()
            run.scheduler.kill()
        error_lines = run.process.stderr.read().splitlines()
        assert run.process.wait() == 75, error_lines
    assert error_lines[-1].startswith("hpdask: error: lost the scheduler")
    assert all(line.startswith("hpdask: ") for line in error_lines), error_lines

    with ExitStack() as stack:
        run = ChaosRun(stack, arguments, tmp_path, barrier)
        run.scale_from_zero()
        with barrier.enable():
            run.inject_faults("count-distractors", [run.add_worker, run.kill_worker, run.pause_worker])
        stderr = run.process.stderr.read()
        assert run.process.wait() == 0, stderr
        wait_until(lambda: not any(run.client.has_what().values()))

    assert json.loads(Path("out.json").read_text()) == expected_records
    assert any(request.status in S3_ERROR_STATUSES for request in s3.requests)
