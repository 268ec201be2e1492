"""Run a graph on threads of this process."""

from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.threaded
from dask.callbacks import Callback, normalize_callback
from dask.task_spec import Task
from threadpoolctl import threadpool_limits

from hpdask import s3
from hpdask.execution.progress import ProgressCallback


def run_graph(
    tasks: Mapping[Hashable, Task], outputs: Sequence[Hashable], thread_count: int, report_progress: ProgressCallback
) -> Sequence[Any]:
    """Return the results of `outputs`, and pass the number of finished tasks to `report_progress`."""

    def count_finished_tasks(key: Hashable, result: Any, graph: Any, state: Mapping[str, Any], thread_id: int) -> None:
        report_progress(len(state["finished"]))

    # As a context manager, a Callback is global: it would also count the tasks of the caller's other threads.
    callback = normalize_callback(Callback(posttask=count_finished_tasks))
    with threadpool_limits(1), ThreadPoolExecutor(thread_count, thread_name_prefix="hpdask") as pool:
        try:
            return dask.threaded.get(tasks, list(outputs), pool=pool, callbacks=[callback])
        except KeyboardInterrupt:
            s3.cancel_retries()  # the pool waits for its running tasks
            raise
