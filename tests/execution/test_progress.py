"""Progress in a log that is not a terminal."""

import logging
from types import SimpleNamespace

from hpdask.execution import progress
from hpdask.execution.executors import create_executor
from hpdask.execution.resources import Resources
from hpdask.execution.task_graph import TaskGraph
from hpdask.store.backend import Store


def test_short_graphs_of_one_run_share_a_line_every_30_seconds(caplog, monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    caplog.set_level(logging.INFO, "hpdask")

    def advance_clock():
        clock.seconds += 7

    with create_executor(Resources(threads=1), Store.from_location(None)) as executor:
        for _ in range(4):
            graph = TaskGraph()
            for index in range(3):
                graph.add_output(graph.add_task("advance", index, advance_clock))
            executor.execute_graph("scoring", graph, writes_store=False)
    assert caplog.messages == ["scoring: 2 of 3 done, 0:00:35 elapsed", "scoring: 1 of 3 done, 0:01:10 elapsed"]


def test_fraction_is_logged_as_a_percentage(caplog, monkeypatch):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    caplog.set_level(logging.INFO, "hpdask")
    with progress.show_progress("archive.zip", 1) as report_progress:
        report_progress(0.25)
    (message,) = caplog.messages
    assert message.startswith("archive.zip: 25% done")
