"""Validation splits, transforms, and the commands that organise a sweep, at the benchmark's size."""

import shutil
from collections.abc import Iterator, Sequence
from functools import partial

import inputs
import numpy as np
from harness import (
    WORK_DIRECTORY,
    Measurement,
    TableRow,
    get_official_tasks,
    measure_call,
    measure_command,
    measure_seconds,
    print_table,
)

import hpdask
from hpdask.protocol import IMAGES, official
from hpdask.protocol.patches import PATCH_SIZE
from hpdask.store import patch_sets
from hpdask.store.backend import Store

DIRECTORY = WORK_DIRECTORY / "training"
STORE = DIRECTORY / "hpdask.zarr"

CHAINS = ("none", "truncate:64,unit", "float16", "quantize:4:0.3", "binarize")


def subsample_pixels(patches: np.ndarray) -> np.ndarray:
    """Return 121 values for each patch, at almost no cost, so that the times are hpdask's own."""
    return patches[:, ::6, ::6].reshape(len(patches), -1) / np.float32(255)


def store_validation_patches() -> list[np.ndarray]:
    """Store random patches for the test sequences of `a-val`, with their official counts."""
    rng = np.random.default_rng(0)
    arrays = {}
    for sequence in hpdask.list_splits(store=STORE)["a-val"]["test"]:
        reference = rng.integers(192, size=(official.PATCH_COUNTS[sequence], PATCH_SIZE, PATCH_SIZE), dtype=np.uint8)
        arrays[sequence] = reference + rng.integers(64, size=(len(IMAGES), *reference.shape), dtype=np.uint8)
    patch_sets.write_patch_set(Store.from_location(STORE), arrays)
    return list(arrays.values())


def measure_forward_passes(stacks: Sequence[np.ndarray]) -> Measurement:
    return measure_call(lambda: [subsample_pixels(patches) for stack in stacks for patches in stack])


def measure_arrays() -> Iterator[TableRow]:
    arrays = inputs.generate_arrays("float")
    options = {"store": STORE, "tasks_dir": get_official_tasks()}
    cases = {
        "evaluate(name)": partial(measure_call, hpdask.evaluate, "float", recompute=True, **options),
        "evaluate(arrays)": partial(measure_call, hpdask.evaluate, arrays, **options),
    }
    cases["evaluate(arrays)"]()  # loads the kernels, and parses the task files
    yield from measure_seconds(cases).items()


def measure_validation() -> Iterator[TableRow]:
    stacks = store_validation_patches()
    validate = partial(measure_call, hpdask.evaluate, subsample_pixels, split="a-val", store=STORE)
    yield "evaluate(model) on a-val, first use", validate().seconds
    patches = hpdask.load_patches(store=STORE)
    cases = {
        "the same, later": validate,
        "its forward passes alone": partial(measure_forward_passes, stacks),
        "load_patches of its test sequences": partial(measure_call, patches.compute),
    }
    yield from measure_seconds(cases).items()


def measure_merge(keep: str) -> Measurement:
    shutil.rmtree(DIRECTORY / "merged.zarr", ignore_errors=True)
    return measure_command("merge", STORE, "--keep", keep, "--store", DIRECTORY / "merged.zarr")


def measure_sweep_commands() -> Iterator[TableRow]:
    hpdask.ingest(inputs.generate_arrays("float"), name="float", store=STORE)
    options = ("--store", STORE, "--tasks-dir", get_official_tasks(), "--split", "a", "--recompute")
    measure_command("evaluate", "float", *options)  # stores the task rows
    cases = {
        f"--transform {chain}": partial(measure_command, "evaluate", "float", "--transform", chain, *options)
        for chain in CHAINS
    }
    cases |= {f"merge --keep {keep}": partial(measure_merge, keep) for keep in ("descriptors", "scores")}
    yield from measure_seconds(cases).items()


def main() -> None:
    shutil.rmtree(DIRECTORY, ignore_errors=True)
    print_table("One descriptor of 128 floats on split a", ("case", "seconds"), measure_sweep_commands())
    print_table("The same in a warm process", ("case", "seconds"), measure_arrays())
    print_table("Validation", ("case", "seconds"), measure_validation())
    shutil.rmtree(DIRECTORY)


if __name__ == "__main__":
    main()
