"""Large pools, memory limits and workers, on split `a`; and the unit costs that a projection needs."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import inputs
import numpy as np
from harness import (
    WORK_DIRECTORY,
    Measurement,
    TableRow,
    format_megabytes,
    format_target,
    get_cached_input,
    get_official_tasks,
    has_vnni,
    measure_call,
    measure_command,
    measure_interleaved,
    measure_seconds,
    print_table,
)
from threadpoolctl import threadpool_limits

import hpdask
from hpdask.execution import local_cluster, remote_cluster
from hpdask.execution.task_graph import TaskGraph
from hpdask.hashing import compute_digest
from hpdask.protocol import IMAGES, official
from hpdask.readers.distractor_files import DistractorFile
from hpdask.store import descriptors
from hpdask.store.backend import Store

QUERY_COUNT = 10_000

#: The distractors in the pool `all` of an average query: the rows of the other 39 sequences.
POOL_SIZE = len(IMAGES) * sum(official.PATCH_COUNTS[name] for name in official.SPLITS["a"].test) * 39 // 40

WIDE_DIM = 2048

EMPTY_TASK_COUNT = 2000


def measure_retrieval(kind: str, *arguments: object) -> Measurement:
    flags = inputs.format_flags(inputs.get_stored_options(kind))
    return measure_command("evaluate", kind, *flags, "--task=retrieval", *arguments)


def measure_matrix_product(dim: int) -> Measurement:
    """Measure only a float32 product of QUERY_COUNT by POOL_SIZE rows, in blocks that fit in cache."""
    queries = np.random.default_rng(0).standard_normal((1000, dim), np.float32)
    distractors = np.random.default_rng(0).standard_normal((2048, dim), np.float32)
    thread_count = os.cpu_count() or 1
    blocks_per_thread = QUERY_COUNT * POOL_SIZE // (len(queries) * len(distractors)) // thread_count

    def multiply_blocks(block_count: int) -> None:
        products = np.empty((len(queries), len(distractors)), np.float32)
        for _ in range(block_count):
            np.matmul(queries, distractors.T, out=products)

    with threadpool_limits(1), ThreadPoolExecutor(thread_count) as executor:
        return measure_call(lambda: list(executor.map(multiply_blocks, [blocks_per_thread] * thread_count)))


def measure_large_pools() -> Iterator[TableRow]:
    integer_target = 0.7 if has_vnni() else 1.2
    for kind, dim, target in (("float", 128, 1.2), ("bytes", 128, integer_target), ("bits", 256, integer_target)):
        cases = {
            "hpdask": partial(measure_retrieval, kind, "--pool=all"),
            "baseline": partial(measure_matrix_product, dim),
        }
        seconds = measure_seconds(cases)
        ratio = seconds["hpdask"] / seconds["baseline"]
        yield kind, seconds["hpdask"], seconds["baseline"], ratio, format_target(ratio, at_most=target)


def measure_distractor_files() -> Iterator[TableRow]:
    measure_limited = partial(measure_retrieval, "float", "--memory-limit=1GB")
    cases = {
        "none": measure_limited,
        "1 million": partial(measure_limited, "--distractors", inputs.get_distractor_file(10**6)),
        "10 million": partial(measure_limited, "--distractors", inputs.get_distractor_file(10**7)),
    }
    baseline, small, large = measure_interleaved(cases).values()
    small_cost = small.seconds - baseline.seconds  # seconds for a million distractors
    large_cost = (large.seconds - baseline.seconds) / 10
    deviation_percent = 100 * abs(large_cost / small_cost - 1)
    target = f"{deviation_percent:.0f}% off linear, {format_target(deviation_percent, at_most=15)}"
    yield "the official pools alone", baseline.seconds, "", format_megabytes(baseline.peak_bytes), ""
    yield "1 million", small.seconds, small_cost, format_megabytes(small.peak_bytes), ""
    yield "10 million", large.seconds, large_cost, format_megabytes(large.peak_bytes), target


def write_wide_source(output_directory: Path) -> None:
    for sequence, stack in inputs.generate_arrays().items():
        (output_directory / sequence).mkdir(parents=True, exist_ok=True)
        for image, rows in zip(IMAGES, stack, strict=True):
            np.save(output_directory / sequence / image, inputs.change_dimension(rows, WIDE_DIM))


def measure_memory_limit() -> Iterator[TableRow]:
    source = get_cached_input("wide", write_wide_source)
    store = WORK_DIRECTORY / "wide.zarr"

    def measure_first_run(*flags: str) -> Measurement:
        measurement = measure_command("evaluate", source, "--tasks-dir", get_official_tasks(), "--store", store, *flags)
        shutil.rmtree(store)
        return measurement

    shutil.rmtree(store, ignore_errors=True)
    cases = {"unlimited": measure_first_run, "limited": partial(measure_first_run, "--memory-limit=1500MB")}
    unlimited, limited = measure_interleaved(cases).values()
    ratio = limited.seconds / unlimited.seconds
    yield "none", unlimited.seconds, "", "", format_megabytes(unlimited.peak_bytes)
    yield "1500MB", limited.seconds, ratio, format_target(ratio, at_most=1.5), format_megabytes(limited.peak_bytes)


def measure_worker_scaling() -> Iterator[TableRow]:
    jobs = {"three tasks": {}, "retrieval with --pool all": {"task": "retrieval", "pool": "all"}}
    with ExitStack() as stack:
        clients = {
            "one": local_cluster.start_cluster(stack, 1, dashboard=False),
            "two": local_cluster.start_cluster(stack, 2, dashboard=False),
        }
        for title, options in jobs.items():
            measure_evaluate = partial(
                measure_call, hpdask.evaluate, "float", **inputs.get_stored_options("float"), **options
            )
            cases = {name: partial(measure_evaluate, scheduler=client) for name, client in clients.items()}
            measure_seconds(cases, rounds=1)  # a warm-up, which loads the kernels
            seconds = measure_seconds(cases)
            speedup = seconds["one"] / seconds["two"]
            yield title, seconds["one"], seconds["two"], speedup, format_target(speedup, at_least=1.7)


def measure_task_overhead() -> float:
    """Return the seconds that an empty task costs on a one-worker cluster."""
    with ExitStack() as stack:
        client = local_cluster.start_cluster(stack, 1, dashboard=False)
        graph = TaskGraph(0)
        empty_tasks = [graph.add_task("nothing", index, abs, index) for index in range(EMPTY_TASK_COUNT)]
        total = graph.add_tree_sum("sum", empty_tasks)
        measurement = measure_call(
            remote_cluster.Cluster(client).run_graph, graph.tasks, [total.key], lambda completed_count: None
        )
        return measurement.seconds / len(graph.tasks)


def measure_unit_costs() -> Iterator[TableRow]:
    options = inputs.get_stored_options("float") | {"threads": 1}
    store = Store.from_location(str(options["store"]))
    sequences = descriptors.require_descriptor(store, "float").sequences.values()
    distractor_file = DistractorFile.from_path(str(inputs.get_distractor_file(10**6)))

    def read_store() -> None:
        for sequence in sequences:
            for _ in descriptors.read_images(store, sequence, range(len(IMAGES))):
                pass

    def read_distractors() -> None:
        for block_index in range(distractor_file.block_count):
            compute_digest(distractor_file.read_block(block_index))

    measure_evaluate = partial(measure_call, hpdask.evaluate, "float", **options)
    cases = {
        "three tasks": measure_evaluate,
        "retrieval": partial(measure_evaluate, task="retrieval"),
        "with distractors": partial(measure_evaluate, task="retrieval", distractors=distractor_file.origin),
        "read store": partial(measure_call, read_store),
        "read distractors": partial(measure_call, read_distractors),
    }
    seconds = measure_seconds(cases)
    counting_seconds = seconds["with distractors"] - seconds["retrieval"] - seconds["read distractors"]
    distance_count = QUERY_COUNT * distractor_file.row_count
    store_gigabytes = len(IMAGES) * sum(sequence.image_bytes for sequence in sequences) / 1e9
    distractor_gigabytes = distractor_file.size_bytes / 1e9
    yield "the three tasks, one descriptor", seconds["three tasks"], "s"
    yield "counting", 1e9 * counting_seconds / distance_count, "ns a distance"
    yield "reading the store, checksums included", store_gigabytes / seconds["read store"], "GB/s"
    yield "reading a distractor file, checks included", distractor_gigabytes / seconds["read distractors"], "GB/s"
    yield "an empty task, on a TLS cluster", 1000 * measure_task_overhead(), "ms"


def main() -> None:
    print_table(
        "Retrieval with --pool all",
        ("stand-in", "whole process s", "bare product s", "ratio", "target"),
        measure_large_pools(),
    )
    print_table(
        "Outside distractors in 1GB",
        ("set", "seconds", "s a million", "peak memory", "target"),
        measure_distractor_files(),
    )
    print_table(
        "2,048 dimensions, ingest included",
        ("limit", "seconds", "ratio", "target", "peak memory"),
        measure_memory_limit(),
    )
    print_table(
        "One-thread workers", ("job", "one worker s", "two workers s", "faster by", "target"), measure_worker_scaling()
    )
    print_table("Costs on one core", ("step", "cost", "unit"), measure_unit_costs())


if __name__ == "__main__":
    main()
