"""Building graphs, and the propagation of errors through them."""

import dask
import pytest

from hpdask.errors import DamagedStoreError
from hpdask.execution.task_graph import FAN_IN, TaskGraph, partition_by_size, unwrap_result


def compute_outputs(graph):
    return dict(zip(graph.outputs, dask.get(graph.tasks, graph.outputs), strict=True))


def raise_corruption_error():
    raise DamagedStoreError("checksum mismatch")


def test_duplicate_task_is_added_once():
    graph = TaskGraph()
    for content in ("first", "second", "first"):
        graph.add_task("task", content, abs, 1, memory_bytes=5, read_bytes=7)
    assert len(graph.tasks) == 2
    assert graph.peak_task_bytes == 5
    assert graph.read_bytes == 14


def test_tree_sum_has_bounded_fan_in():
    graph = TaskGraph()
    parts = [graph.add_task("part", number, abs, number) for number in range(100)]
    key = graph.add_output(graph.add_tree_sum("sum", parts))
    assert compute_outputs(graph)[key] == sum(range(100))
    assert max(len(task.dependencies) for task in graph.tasks.values()) == FAN_IN


def test_error_reaches_dependent_tasks_only():
    graph = TaskGraph()
    valid_task = graph.add_task("valid", None, abs, -1)
    failing_task = graph.add_task("failing", None, raise_corruption_error)
    valid_key = graph.add_output(valid_task)
    sum_key = graph.add_output(graph.add_tree_sum("sum", [valid_task, failing_task]))
    results = compute_outputs(graph)
    assert unwrap_result(results, valid_key) == 1
    with pytest.raises(DamagedStoreError, match="checksum mismatch"):
        unwrap_result(results, sum_key)


@pytest.mark.parametrize(
    ("sizes", "max_size", "expected"),
    [
        ([1, 1, 1], 10, [range(3)]),
        ([1] * 10, 9, [range(6), range(6, 10)]),
        ([1, 20, 1], 5, [range(1), range(1, 2), range(2, 3)]),
    ],
)
def test_partition_is_minimal_and_balanced(sizes, max_size, expected):
    assert partition_by_size(sizes, max_size) == expected
