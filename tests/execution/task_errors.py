"""An assertion that several test files make, each on the executor that it has already started."""

import pytest

from hpdask.errors import HpdaskError
from hpdask.execution import memory
from hpdask.execution.task_graph import TaskGraph, unwrap_result
from hpdask.option_names import use_flags


def assert_task_errors_follow_the_caller(executor):
    """Assert that an error in a task names a flag for the command line, and a keyword for a Python caller."""
    for is_command_line, expected in [(True, "--memory-limit lots"), (False, "memory_limit='lots'")]:
        graph = TaskGraph()
        with use_flags(is_command_line):
            key = graph.add_output(graph.add_task("parse", None, memory.parse_memory_limit, "lots"))
            results = executor.execute_graph("parsing", graph)
        with pytest.raises(HpdaskError, match=f"^{expected} is not a size"):
            unwrap_result(results, key)
