"""Whole-process time of `hpdask evaluate` on split `a`, as a share of the plain NumPy script's."""

import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from harness import (
    WORK_DIRECTORY,
    Measurement,
    TableRow,
    format_megabytes,
    format_target,
    get_official_tasks,
    measure_command,
    measure_interleaved,
    measure_plain_script,
)

import hpdask

HEADER = ("descriptor", "case", "seconds", "share of plain.py", "target", "peak memory")

STORE = WORK_DIRECTORY / "scoring.zarr"

#: The descriptors that one command scores together, and their store.
BATCH_NAMES = [f"copy{index}" for index in range(8)]
BATCH_STORE = WORK_DIRECTORY / "many.zarr"


def measure_evaluate(*arguments: object) -> Measurement:
    return measure_command("evaluate", *arguments, "--tasks-dir", get_official_tasks())


def store_batch(name: str) -> None:
    """Fill BATCH_STORE with copies of `name` in STORE. Their columns are rotated, so that they share no result."""
    values = hpdask.load_descriptors(name, store=STORE).compute()
    shutil.rmtree(BATCH_STORE, ignore_errors=True)
    for shift, copy_name in enumerate(BATCH_NAMES):
        arrays = {sequence: np.roll(stack.values, shift, axis=-1) for sequence, stack in values.groupby("sequence")}
        hpdask.ingest(arrays, name=copy_name, store=BATCH_STORE)


def measure_whole_runs(
    directory: Path, distance: str, targets: Sequence[float | None], *plain_arguments: str
) -> Iterator[TableRow]:
    """Yield the rows of the CSV files in `directory`. `targets` are for the three cases that follow plain.py."""
    evaluate = partial(measure_evaluate, "--distance", distance)

    def measure_first_run() -> Measurement:
        shutil.rmtree(STORE, ignore_errors=True)
        return evaluate(directory, "--store", STORE)

    def measure_batch_per_descriptor() -> Measurement:
        seconds, peak_bytes = evaluate(*BATCH_NAMES, "--store", BATCH_STORE, "--recompute")
        return Measurement(seconds / len(BATCH_NAMES), peak_bytes)

    measure_first_run()  # compiles the kernels, and fills the page cache
    store_batch(directory.name)
    evaluate(BATCH_NAMES[0], "--store", BATCH_STORE)  # stores the task rows
    cases = {
        "plain.py": partial(measure_plain_script, directory, *plain_arguments),
        "first run, from CSV": measure_first_run,
        "from the store": partial(evaluate, directory.name, "--store", STORE, "--recompute"),
        "each of eight": measure_batch_per_descriptor,
    }
    measurements = measure_interleaved(cases)
    for (case, (seconds, peak_bytes)), target in zip(measurements.items(), (None, *targets), strict=True):
        ratio = seconds / measurements["plain.py"].seconds
        yield directory.name, case, seconds, ratio, format_target(ratio, at_most=target), format_megabytes(peak_bytes)
