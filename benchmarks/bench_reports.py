"""`results`, `compare` and `report` on 40 descriptors of split `a`, excluding import time."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from harness import (
    WORK_DIRECTORY,
    TableRow,
    format_target,
    get_cached_input,
    get_official_tasks,
    measure_call,
    measure_seconds,
    print_table,
)

import hpdask
from hpdask.protocol import IMAGES, official

DESCRIPTOR_NAMES = [f"made-{index}" for index in range(40)]

#: The noise's standard deviation in each image: the reference, and five each of easy, hard and tough.
IMAGE_NOISE = np.float32([0, *np.repeat([0.4, 0.55, 0.7], 5)])


def generate_descriptor(index: int) -> dict[str, np.ndarray]:
    """Return a descriptor of few columns, which do not affect result size. Every third is binary, so it has ties."""
    rng = np.random.default_rng(index)
    is_binary = index % 3 == 2
    dim = 8 + index // 2
    if is_binary:
        dim *= 3
    sequences = official.SPLITS["a"].test
    difficulties = np.random.default_rng(0).lognormal(0, 0.25, len(sequences))
    stacks = {}
    for sequence, difficulty in zip(sequences, difficulties, strict=True):
        shape = (official.PATCH_COUNTS[sequence], dim)
        noise_scale = float(difficulty * rng.lognormal(0, 0.05))
        reference_rows = rng.standard_normal(shape, np.float32) + 0.5 * rng.standard_normal(dim, np.float32)
        noise = rng.standard_normal((len(IMAGES), *shape), np.float32)
        stack = reference_rows + noise_scale * IMAGE_NOISE[:, None, None] * noise
        stacks[sequence] = (stack > 0).astype(np.uint8) if is_binary else stack
    return stacks


def write_scored_store(store: Path) -> None:
    for index, name in enumerate(DESCRIPTOR_NAMES):
        hpdask.evaluate(generate_descriptor(index), name=name, tasks_dir=get_official_tasks(), store=store)


def measure_reports(store: Path) -> Iterator[TableRow]:
    report_path = WORK_DIRECTORY / "report.html"
    cases = {
        "results": partial(measure_call, hpdask.table, store=store),
        "compare": partial(measure_call, hpdask.compare, DESCRIPTOR_NAMES, store=store),
        "report": partial(measure_call, hpdask.report, out=report_path, store=store),
    }
    measure_seconds(cases, rounds=1)  # a warm-up, for the imports
    seconds = measure_seconds(cases)
    report_megabytes = report_path.stat().st_size / 1e6
    yield "`results`, seconds", seconds["results"], format_target(seconds["results"], at_most=2)
    yield "`compare`, one against the rest, seconds", seconds["compare"], ""
    yield "`report`, seconds", seconds["report"], format_target(seconds["report"], at_most=10)
    yield "`report`, MB", report_megabytes, format_target(report_megabytes, at_most=10)


def main() -> None:
    store = get_cached_input("reports.zarr", write_scored_store)
    title = f"Reports on {len(DESCRIPTOR_NAMES)} descriptors, split a"
    print_table(title, ["what", "measured", "target"], measure_reports(store))


if __name__ == "__main__":
    main()
