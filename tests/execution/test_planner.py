"""The planner, on graphs that never run."""

import re
from dataclasses import replace

import pytest

from hpdask.errors import MemoryLimitError
from hpdask.execution import memory
from hpdask.execution.memory import MB
from hpdask.execution.planner import Job, LocalCapacity, WorkerCapacity, plan_jobs
from hpdask.execution.task_graph import TaskGraph
from hpdask.option_names import use_flags

OVERHEAD_BYTES = 100 * MB
THREADS = LocalCapacity(memory_limit=1000 * MB, concurrency_choices=[4, 3, 2, 1], process_overhead_bytes=OVERHEAD_BYTES)
WORKER = WorkerCapacity(memory_limit=750 * MB, concurrency_choices=[2], process_overhead_bytes=OVERHEAD_BYTES)


def build_graph(task_bytes, task_count=8):
    graph = TaskGraph()
    for index in range(task_count):
        graph.add_task("task", index, abs, index, memory_bytes=task_bytes)
    return graph


def create_job(task_bytes, task_count=8):
    return Job.from_graph("test", build_graph(task_bytes, task_count))


def plan_job(job, capacity):
    (plan,) = plan_jobs([job], [capacity])
    return plan


def get_error_message(jobs, capacities):
    with pytest.raises(MemoryLimitError) as error:
        plan_jobs(jobs, capacities)
    return str(error.value)


def parse_required_bytes(message):
    return memory.parse_memory_limit(re.search(r"at least (\w+)", message)[1])


@pytest.mark.parametrize(("task_megabytes", "expected_concurrency"), [(195, 4), (196, 3), (400, 2), (870, 1)])
def test_highest_concurrency_that_fits_is_chosen(task_megabytes, expected_concurrency):
    plan = plan_job(create_job(task_megabytes * MB), THREADS)
    assert plan.concurrency == expected_concurrency
    assert plan.peak_bytes == OVERHEAD_BYTES + expected_concurrency * (task_megabytes * MB + memory.THREAD_BYTES)


def test_idle_threads_use_no_memory():
    plan = plan_job(create_job(800 * MB, task_count=1), THREADS)
    assert plan.concurrency == 4
    assert plan.peak_bytes == OVERHEAD_BYTES + 800 * MB + memory.THREAD_BYTES


def test_resizable_tasks_fill_the_limit():
    plan = plan_job(Job("test", build_graph), THREADS)
    assert plan.peak_bytes == THREADS.memory_limit


def test_tasks_shrink_until_retained_results_fit():
    def build_reduction(task_memory_limit):
        graph = build_graph(task_memory_limit)
        graph.reduction_bytes.append(4 * task_memory_limit)
        return graph

    plan = plan_job(Job("test", build_reduction), THREADS)
    assert plan.concurrency == 4
    assert 0.75 * THREADS.memory_limit < plan.peak_bytes <= THREADS.memory_limit


def test_overhead_and_device_count_for_each_process():
    capacity = replace(THREADS, memory_limit=10_000 * MB, concurrency_choices=[2], has_process_per_task=True)
    plan = plan_job(replace(create_job(0), device="cuda:1"), capacity)
    assert plan.peak_bytes == 3 * (OVERHEAD_BYTES + memory.DEVICE_BYTES["cuda"]) + 2 * memory.THREAD_BYTES


def test_compiler_does_not_overlap_with_tasks():
    capacity = replace(THREADS, must_compile_kernels=True)
    assert plan_job(create_job(0), capacity).peak_bytes == OVERHEAD_BYTES + memory.COMPILER_BYTES
    assert plan_job(create_job(400 * MB), capacity).peak_bytes == plan_job(create_job(400 * MB), THREADS).peak_bytes


def test_recommended_limit_suffices_for_every_job():
    jobs = [create_job(1000 * MB), create_job(2000 * MB)]
    required_bytes = parse_required_bytes(get_error_message(jobs, [THREADS, THREADS]))
    plans = plan_jobs(jobs, [replace(THREADS, memory_limit=required_bytes)] * 2)
    assert required_bytes < 1.05 * plans[1].peak_bytes


def test_client_limit_ignores_jobs_on_a_running_cluster():
    message = get_error_message([create_job(1000 * MB), create_job(5000 * MB)], [THREADS, WORKER])
    assert parse_required_bytes(message) < 1200 * MB


def test_error_names_the_source_of_the_limit_and_the_remedy():
    jobs = [create_job(970 * MB)]
    assert get_error_message(jobs, [THREADS]) == (
        "this job needs at least 1133MB, and free memory allows 1000MB; give memory_limit='1133MB'"
    )
    with use_flags():
        message = get_error_message(jobs, [replace(THREADS, requested_limit="1GB", concurrency_choices=[2])])
    assert message == (
        "this job needs at least 2163MB, and the memory limit is 1GB; give --memory-limit 2163MB, or run on fewer cores"
    )


def test_worker_error_names_the_flag_of_dask_worker():
    message = get_error_message([create_job(670 * MB)], [WORKER])
    assert "a worker with 2 threads needs a --memory-limit of at least 2060MB" in message
