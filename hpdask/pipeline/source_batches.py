"""Dividing a run's sources into batches, so that descriptors finish in turn and no graph grows with their number."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from hpdask.errors import ErrorCollector, HpdaskError, MemoryLimitError
from hpdask.execution.executors import Executor
from hpdask.execution.task_graph import TaskFailure, unwrap_result
from hpdask.pipeline.source_specs import SourceSpec, StoredName
from hpdask.store import descriptors
from hpdask.store.backend import Store

logger = logging.getLogger("hpdask")

#: Threads idle at the end of each batch, so a batch has enough work to make that a small part of its time.
MIN_BATCH_SIZE = 4
MAX_BATCH_SIZE = 64
_THREADS_PER_SOURCE = 2

_PROGRESS_INTERVAL_SECONDS = 15


def sort_copies_first(specs: Sequence[SourceSpec]) -> tuple[list[SourceSpec], int]:
    """Put first the copies of stored names that the run may also replace, and return the number of those too."""
    names = {spec.name for spec in specs}

    def is_copy(spec: SourceSpec) -> bool:
        return isinstance(spec.source, StoredName) and spec.source.name != spec.name and spec.source.name in names

    return sorted(specs, key=is_copy, reverse=True), sum(map(is_copy, specs))


def _iter_batches(executor: Executor, specs: Sequence[SourceSpec]) -> Iterator[Sequence[SourceSpec]]:
    """Each batch is sized for the threads that the executor has at that time."""
    specs, copy_count = sort_copies_first(specs)
    start = 0
    log_time = time.monotonic()
    while start < len(specs):
        if time.monotonic() - log_time > _PROGRESS_INTERVAL_SECONDS:
            logger.info("%d of %d descriptors are finished", start, len(specs))
            log_time = time.monotonic()
        size = min(max(executor.count_threads() // _THREADS_PER_SOURCE, MIN_BATCH_SIZE), MAX_BATCH_SIZE)
        stop = max(start + size, copy_count)
        yield specs[start:stop]
        start = stop


def run_batches[Output](
    executor: Executor,
    specs: Sequence[SourceSpec],
    run_batch: Callable[[Sequence[SourceSpec]], Sequence[Output]],
    errors: ErrorCollector,
) -> list[Output]:
    """Return the outputs of all batches. A later batch that needs more memory fails without stopping the others."""
    outputs: list[Output] = []
    for batch in _iter_batches(executor, specs):
        try:
            outputs += run_batch(batch)
        except MemoryLimitError as error:
            if not outputs:
                raise
            for spec in batch:
                errors.add(error, spec.name)
    return outputs


def prefetch_names(store: Store, names: Sequence[str]) -> None:
    """Reject a directory that is not a store, and fetch the descriptors `names` for reads within `reuse_metadata`."""
    pointer_paths = list(map(descriptors.get_pointer_path, names))
    store.prefetch_metadata(["", *pointer_paths])
    if store.exists():
        descriptors.prefetch_descriptors(store, pointer_paths)


def map_concurrently[Input, Output](
    store: Store, errors: ErrorCollector, function: Callable[[Input], Output], inputs: Mapping[str, Input]
) -> dict[str, Output]:
    """Like `errors.map_inputs`, for a `function` that mostly waits for `store`."""
    outcomes: dict[object, Output | TaskFailure] = {}

    def record_outcome(name: str) -> None:
        try:
            outcomes[name] = function(inputs[name])
        except HpdaskError as error:
            outcomes[name] = TaskFailure(error)

    store.call_concurrently(record_outcome, [name for name in inputs if name not in errors.errors])
    return errors.map_inputs(lambda name: unwrap_result(outcomes, name), {name: name for name in inputs})
