"""Large pools on a GPU, against blocked `torch.cdist` with counting on the same GPU, in one warm process."""

import importlib.util
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import inputs
import numpy as np
import pandas as pd
from harness import (
    Measurement,
    format_megabytes,
    format_target,
    get_official_tasks,
    measure_call,
    measure_interleaved,
    print_table,
)

import hpdask

if TYPE_CHECKING:
    from torch import Tensor

BLOCK_ROWS = 2**15


def count_by_comparison(distances: "Tensor", thresholds: "Tensor") -> "Tensor":
    import torch

    return torch.stack([(distances < threshold[:, None]).sum(1) for threshold in thresholds.T], 1)


def count_by_histogram(distances: "Tensor", thresholds: "Tensor") -> "Tensor":
    import torch

    bins = torch.searchsorted(thresholds, distances, right=True)
    histogram = torch.zeros(len(distances), thresholds.shape[1] + 1, dtype=torch.int32, device="cuda")
    ones = torch.ones_like(histogram[:, :1]).expand_as(bins)
    return histogram.scatter_add_(1, bins, ones).cumsum(1)[:, :-1]


def time_baseline(pool: str, count_closer: Callable[["Tensor", "Tensor"], "Tensor"]) -> Measurement:
    """Time plain torch code in float32, for one tie order. `pool` is `all` or the path of a distractor file.

    The descriptors are already in memory, and the distractor file is memory-mapped.
    """
    import torch

    descriptors = inputs.generate_arrays()
    queries = pd.read_csv(get_official_tasks() / "retr_queries_split-a.csv").sort_values("s")
    start_time = time.perf_counter()
    query_stacks = [descriptors[sequence][:, rows.idx] for sequence, rows in queries.groupby("s")]
    query_stack = torch.from_numpy(np.hstack(query_stacks)).cuda()
    thresholds = (query_stack[1:] - query_stack[0]).norm(dim=2).T.sort(1).values.contiguous()
    if pool == "all":
        blocks = ((sequence, stack.reshape(-1, stack.shape[-1])) for sequence, stack in descriptors.items())
    else:
        distractors = np.load(pool, mmap_mode="c")
        blocks = (("", distractors[start : start + BLOCK_ROWS]) for start in range(0, len(distractors), BLOCK_ROWS))
    query_sequences = queries.s.to_numpy(str)
    total_counts = 0
    for sequence, block in blocks:
        counts = count_closer(torch.cdist(query_stack[0], torch.from_numpy(block).cuda()), thresholds)
        # A query's own sequence is not in its pool.
        query_start, query_stop = query_sequences.searchsorted([sequence, sequence + "\x01"])
        counts[query_start:query_stop] = 0
        total_counts += counts
    total_counts.cpu()  # wait for the GPU
    return Measurement(time.perf_counter() - start_time)


def compare_with_torch() -> Iterator[tuple[object, ...]]:
    import torch

    options = inputs.get_stored_options("float") | {"task": "retrieval"}
    distractor_path = str(inputs.get_distractor_file(10**7))
    for title, pool, pool_options in (
        ("--pool all", "all", {"pool": "all"}),
        ("10 million", distractor_path, {"distractors": distractor_path}),
    ):
        evaluate_on_cpu = partial(hpdask.evaluate, "float", **options, **pool_options)
        evaluate_on_gpu = partial(evaluate_on_cpu, score_device="cuda")
        torch.cuda.reset_peak_memory_stats()
        is_identical = evaluate_on_gpu().drop_vars("scored_at").identical(evaluate_on_cpu().drop_vars("scored_at"))
        peak_bytes = torch.cuda.max_memory_allocated()
        timers = {
            "gpu": partial(measure_call, evaluate_on_gpu),
            "cpu": partial(measure_call, evaluate_on_cpu),
            "comparison": partial(time_baseline, pool, count_by_comparison),
            "histogram": partial(time_baseline, pool, count_by_histogram),
        }
        seconds = {name: run.seconds for name, run in measure_interleaved(timers).items()}
        speedup = min(seconds["comparison"], seconds["histogram"]) / seconds["gpu"]
        yield (
            title,
            *seconds.values(),
            speedup,
            format_target(speedup, at_least=2),
            format_megabytes(peak_bytes),
            is_identical,
        )


def main() -> None:
    if not importlib.util.find_spec("torch") or not importlib.import_module("torch").cuda.is_available():
        print("\nskipping the gpu suite: no GPU is available")
        return
    import torch

    header = (
        "pool",
        "GPU s",
        "CPU s",
        "cdist, compare s",
        "cdist, histogram s",
        "speedup",
        "target",
        "GPU peak",
        "identical",
    )
    print_table(torch.cuda.get_device_name(), header, compare_with_torch())


if __name__ == "__main__":
    main()
