"""Ingesting and describing patches, against the loops that a user would write.

The patch set has split `a`'s size: 40 sequences, 0.95 million patches, 4 GB in the store. Its strips are real
patches, shuffled and shifted so that no two are the same. HPDASK_BENCH_SEQUENCES makes it smaller.
"""

import importlib.util
import math
import os
import shutil
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from harness import (
    WORK_DIRECTORY,
    Measurement,
    TableRow,
    format_megabytes,
    format_target,
    get_cached_input,
    get_reference_directory,
    load_tfeat,
    measure_call,
    measure_command,
    measure_interleaved,
    measure_process,
    measure_seconds,
    print_table,
)

from hpdask.protocol import IMAGES, official

if TYPE_CHECKING:
    import torch

SEQUENCE_COUNT = int(os.environ.get("HPDASK_BENCH_SEQUENCES", "40"))
STORE = WORK_DIRECTORY / "patches.zarr"
CORE_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

PATCH_SIZE = 65
SIFT_KEYPOINT_SIZE = PATCH_SIZE / 5.303
TFEAT_PATCH_SIZE = 32
BATCH_SIZE = 256


def read_strip(path: Path) -> np.ndarray:
    return cv2.imread(str(path), cv2.IMREAD_GRAYSCALE).reshape(-1, PATCH_SIZE, PATCH_SIZE)


def write_patch_directory(sequence_count: int, output_directory: Path) -> None:
    real_patches = read_strip(get_reference_directory() / "patches" / "v_graffiti" / "ref.png")
    rng = np.random.default_rng(0)
    # The largest first, so that a tenth of the set has the same longest strip.
    sequences = sorted(official.SPLITS["a"].test, key=official.PATCH_COUNTS.__getitem__, reverse=True)
    for sequence in sequences[:sequence_count]:
        directory = output_directory / sequence
        directory.mkdir(parents=True, exist_ok=True)
        for shift, image in enumerate(IMAGES):
            patches = np.roll(rng.choice(real_patches, official.PATCH_COUNTS[sequence]), shift, axis=1)
            pixels = patches.reshape(-1, PATCH_SIZE)
            cv2.imwrite(str(directory / f"{image}.png"), pixels, [cv2.IMWRITE_PNG_COMPRESSION, 3])


def get_patch_directory(sequence_count: int) -> Path:
    return get_cached_input(f"patches-{sequence_count}", partial(write_patch_directory, sequence_count))


def decode_strips(directory: Path) -> None:
    with ThreadPoolExecutor(CORE_COUNT) as executor:
        list(executor.map(lambda path: len(read_strip(path)), directory.glob("*/*.png")))


def run_plain_sift(directory: Path) -> None:
    """Run the benchmark's own extraction loop, without writing its text files."""
    sift = cv2.SIFT.create()
    keypoints = [cv2.KeyPoint(PATCH_SIZE / 2, PATCH_SIZE / 2, SIFT_KEYPOINT_SIZE)]
    for path in directory.glob("*/*.png"):
        np.concatenate([sift.compute(patch, keypoints)[1] for patch in read_strip(path)])


#: `python bench_patches.py NAME DIRECTORY` runs one of these, so that it is measured as a whole process.
BASELINES = {"decode": decode_strips, "plain_sift": run_plain_sift}


def measure_baseline(name: str, directory: Path) -> Measurement:
    return measure_process(sys.executable, __file__, name, directory)


def measure_ingest(directory: Path) -> Measurement:
    shutil.rmtree(STORE, ignore_errors=True)
    return measure_command("ingest", directory, "--store", STORE)


def measure_sift() -> Measurement:
    # Delete the previous round's descriptor and cached sequences, but not the patches.
    for group in ("names", "scratch", "sequences"):
        for path in (STORE / group).glob("*/"):
            shutil.rmtree(path)
    return measure_command("describe", "sift", "--store", STORE)


def run_forward_passes(model: "torch.nn.Module", patch_counts: list[int]) -> None:
    """Run `model` on batches of the sizes that hpdask uses, already in memory at the model's input size."""
    import torch

    batch = torch.rand(BATCH_SIZE, 1, TFEAT_PATCH_SIZE, TFEAT_PATCH_SIZE)
    with torch.no_grad():
        for patch_count in patch_counts * len(IMAGES):
            for start in range(0, patch_count, BATCH_SIZE):
                model(batch[: patch_count - start])


def measure_tfeat(directory: Path) -> Iterator[TableRow]:
    from hpdask import describe  # imported before timing starts, as torch is

    model = load_tfeat()
    patch_counts = [official.PATCH_COUNTS[path.name] for path in directory.iterdir()]
    forward_seconds: list[float] = []

    def measure_describe() -> Measurement:
        signed_times: list[float] = []  # start times are negated, so the sum is the time inside the model
        with (
            model.register_forward_pre_hook(lambda *_: signed_times.append(-time.perf_counter())),
            model.register_forward_hook(lambda *_: signed_times.append(time.perf_counter())),
        ):
            measurement = measure_call(
                describe, model, name="tfeat", patch_size=TFEAT_PATCH_SIZE, store=STORE, overwrite=True
            )
        forward_seconds.append(math.fsum(signed_times))
        return measurement

    seconds = measure_seconds(
        {"baseline": partial(measure_call, run_forward_passes, model, patch_counts), "hpdask": measure_describe}
    )
    # The allocator can make the same passes faster on one thread than on another, so both baselines are shown.
    baselines = {
        "bare forward passes": seconds["baseline"],
        "the forward passes within that run": statistics.median(forward_seconds),
    }
    for title, baseline_seconds in baselines.items():
        ratio = seconds["hpdask"] / baseline_seconds
        yield "describe, TFeat", title, baseline_seconds, seconds["hpdask"], ratio, format_target(ratio, at_most=1.1)


def format_ingest_row(decode: Measurement, ingest: Measurement) -> TableRow:
    ratio = ingest.seconds / decode.seconds
    baseline_title = f"PNG decoding, {CORE_COUNT} threads"
    return "ingest", baseline_title, decode.seconds, ingest.seconds, ratio, format_target(ratio, at_most=1.3)


def format_sift_row(plain_loop: Measurement, sift: Measurement) -> TableRow:
    speedup = plain_loop.seconds / sift.seconds
    target = format_target(speedup, at_least=1.8)
    return "describe sift", "a plain loop", plain_loop.seconds, sift.seconds, f"1 / {speedup:.2f}", target


def format_memory_row(step: str, small: Measurement, full: Measurement) -> TableRow:
    ratio = full.peak_bytes / small.peak_bytes
    return (
        step,
        format_megabytes(small.peak_bytes),
        format_megabytes(full.peak_bytes),
        ratio,
        format_target(ratio, at_most=1.25),
    )


def measure_other_commands(directory: Path) -> Iterator[TableRow]:
    commands = {"check DIRECTORY": ["check", directory], "check": ["check"], "tasks": ["tasks"]}
    commands |= {f"describe {name}": ["describe", name] for name in ("orb", "resize", "meanstd")}
    for title, arguments in commands.items():
        yield title, measure_command(*arguments, "--store", STORE).seconds


def main() -> None:
    small_directory = get_patch_directory(max(SEQUENCE_COUNT // 10, 2))
    directory = get_patch_directory(SEQUENCE_COUNT)
    small_ingest = measure_ingest(small_directory)
    small_sift = measure_sift()
    ingest = measure_interleaved(
        {"baseline": partial(measure_baseline, "decode", directory), "hpdask": partial(measure_ingest, directory)}
    )
    sift = measure_interleaved({"baseline": partial(measure_baseline, "plain_sift", directory), "hpdask": measure_sift})

    time_rows = [
        format_ingest_row(ingest["baseline"], ingest["hpdask"]),
        format_sift_row(sift["baseline"], sift["hpdask"]),
    ]
    if importlib.util.find_spec("kornia"):
        time_rows.extend(measure_tfeat(directory))
    else:
        print("the torch rows need torch and kornia", file=sys.stderr)
    time_header = ("step", "against", "its s", "hpdask s", "ratio", "target")
    print_table(f"Patches, {SEQUENCE_COUNT} sequences", time_header, time_rows)

    memory_rows = [
        format_memory_row("ingest", small_ingest, ingest["hpdask"]),
        format_memory_row("describe sift", small_sift, sift["hpdask"]),
    ]
    print_table(
        "Peak memory as the patch set grows tenfold", ("step", "a tenth", "all", "ratio", "target"), memory_rows
    )
    print_table("The other commands, one round", ("command", "seconds"), measure_other_commands(directory))
    shutil.rmtree(STORE)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        BASELINES[sys.argv[1]](Path(sys.argv[2]))
    else:
        main()
