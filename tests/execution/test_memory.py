"""The memory limit, and a plan's peak against the measured peak of real processes."""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import synthetic

import hpdask
from hpdask.execution import memory

PATCH_COUNTS = {f"v_{index}": 900 + 40 * index for index in range(10)}

#: The command line, which reports its own peak at exit, however rarely a busy machine lets the test poll it.
REPORTING_PROGRAM = """
import atexit, pathlib
from hpdask.cli import main
atexit.register(lambda: pathlib.Path("status").write_text(pathlib.Path("/proc/self/status").read_text()))
main()
"""


@pytest.fixture(scope="module")
def large_run_arguments(tmp_path_factory):
    """The command-line arguments for 350 MB of descriptors and a distractor file of 200 MB."""
    directory = tmp_path_factory.mktemp("large")
    source = directory / "large"
    synthetic.write_descriptors(source, synthetic.make_descriptors(dim=512, patches=PATCH_COUNTS), "npy")
    distractor_file = directory / "extra.npy"
    np.save(distractor_file, np.random.default_rng(0).standard_normal((100_000, 512), np.float32))
    tasks_directory = synthetic.write_tasks(directory / "tasks", PATCH_COUNTS, pairs=100_000, queries=2000)
    # Compile the kernels, so that no plan includes the compiler.
    hpdask.evaluate(synthetic.make_descriptors(dim=2, patches=PATCH_COUNTS), tasks_dir=tasks_directory)
    return ["evaluate", source, "--tasks-dir", tasks_directory, "--split", "full", "--distractors", distractor_file]


def parse_peak_bytes(status_text):
    """Return VmHWM from a process's `status` file. Linux tracks it, where sampling would miss a short peak."""
    match = re.search(r"VmHWM:\s*(\d+)", status_text)
    return 1024 * int(match[1]) if match else 0


def measure_run(arguments):
    """Return the printed table, and the sum of the processes' peaks in bytes, which is what a plan estimates."""
    process = psutil.Popen([sys.executable, "-c", REPORTING_PROGRAM, *map(str, arguments)], stdout=subprocess.PIPE)
    child_peaks = {}
    while process.poll() is None:
        with suppress(psutil.Error, OSError):
            for child in process.children(recursive=True):
                peak_bytes = parse_peak_bytes(Path(f"/proc/{child.pid}/status").read_text())
                child_peaks[child.pid] = max(child_peaks.get(child.pid, 0), peak_bytes)
        with suppress(psutil.TimeoutExpired):
            process.wait(0.05)
    table, _ = process.communicate()
    assert b"+100000" in table
    client_peak_bytes = parse_peak_bytes(Path("status").read_text())
    return table, client_peak_bytes + sum(child_peaks.values())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.expensive
def test_measured_peak_is_within_the_plan_and_scores_agree(cli, large_run_arguments):
    rejection = cli.assert_rejected(*large_run_arguments, "--memory-limit", "100MB", expected_message="needs at least")
    assert not Path("hpdask.zarr").exists()
    smallest_limit = re.search(r"give --memory-limit (\w+)", rejection.stderr)[1]

    configurations = [(smallest_limit, []), ("8GB", ["--threads", 2]), ("1500MB", ["--workers", 2])]
    tables = set()
    for index, (limit, executor_options) in enumerate(configurations):
        store_path = Path(f"{index}.zarr")
        arguments = [*large_run_arguments, "--memory-limit", limit, *executor_options, "--store", store_path]
        plan_text = cli(*arguments, "--dry-run").stdout
        planned_bytes = memory.parse_memory_limit(re.search(r"peak memory +(\w+)", plan_text)[1])
        assert not store_path.exists()

        table, measured_bytes = measure_run(arguments)
        assert measured_bytes <= planned_bytes <= memory.parse_memory_limit(limit)
        # With several threads or workers, the system load determines whether the largest tasks overlap.
        if not executor_options:
            assert plan_text.endswith("1 thread\n")
            assert 0.5 * planned_bytes < measured_bytes
        tables.add(table)
    assert len(tables) == 1


def test_dry_run_lists_cached_results(cli, descriptor_directory, tasks_directory):
    cli("evaluate", descriptor_directory, "--tasks-dir", tasks_directory, "--task", "matching")
    plan = hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory, split=["a", "full"], dry_run=True)
    assert [(step.split, step.part) for step in plan.steps if step.cached] == [("a", "matching")]
    assert plan.to_ingest["mydesc"] == 2
    assert re.search(r"mydesc +a +l2 .* matching +verification, retrieval", str(plan))


@pytest.mark.parametrize(
    ("membership", "limit_files"),
    [
        ("0::/pod/box", {"pod/memory.max": "3000", "pod/box/memory.max": "max", "memory.max": "9000"}),
        ("5:cpu:/\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "3000"}),
        ("0::/hidden/by/the/container", {"memory.max": "3000"}),
    ],
)
def test_smallest_cgroup_limit_is_read(tmp_path, membership, limit_files):
    membership_file = tmp_path / "cgroup"
    membership_file.write_text(f"{membership}\n")
    for relative_path, text in limit_files.items():
        path = tmp_path / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert memory.read_cgroup_limit(tmp_path, membership_file) == 3000


def test_default_limit_respects_the_cgroup_limit(monkeypatch):
    monkeypatch.setattr(memory, "read_cgroup_limit", lambda: psutil.Process().memory_info().rss + 10**9)
    assert 0.8e9 < memory.compute_default_limit() < 1.2e9
