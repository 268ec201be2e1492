"""Progress: a bar on stderr if that is a terminal, and otherwise an occasional line in the log."""

import functools
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

logger = logging.getLogger("hpdask")

#: The minimum time before a run's first line, and between its lines.
LOG_INTERVAL_SECONDS = 30

#: Takes the amount that is complete, in the unit of the bar's `total`.
type ProgressCallback = Callable[[float], None]


class ProgressLog:
    """Limits the rate of progress lines. The steps of one run share it, since each may be shorter than the interval."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()
        self._last_line_time = self._start_time

    def report_progress(self, title: str, total: float, completed: float) -> None:
        now = time.monotonic()
        if now - self._last_line_time < LOG_INTERVAL_SECONDS:
            return
        self._last_line_time = now
        amount = f"{int(completed)} of {total}" if total > 1 else f"{completed:.0%}"
        logger.info("%s: %s done, %s elapsed", title, amount, timedelta(seconds=int(now - self._start_time)))


@contextmanager
def show_progress(title: str, total: float, progress_log: ProgressLog | None = None) -> Iterator[ProgressCallback]:
    """Show progress until the context exits, and yield the function that updates it."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield functools.partial((progress_log or ProgressLog()).report_progress, title, total)
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress_bar:
        task_id = progress_bar.add_task(escape(title), total=total)
        yield lambda completed: progress_bar.update(task_id, completed=completed)
