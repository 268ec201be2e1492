"""Real descriptors at split `a`'s size, against the plain NumPy script.

Patches from the reference photographs are rotated and mirrored until they fill split `a`'s sequences.
"""

import itertools
import shutil
import subprocess
import sys
import tempfile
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
    get_reference_directory,
    has_vnni,
    load_tfeat,
    measure_call,
    print_table,
)
from whole_runs import BATCH_NAMES, BATCH_STORE, HEADER, measure_whole_runs

import hpdask
from hpdask.protocol import IMAGES, official
from hpdask.store import patch_sets
from hpdask.store.backend import Store

#: plain.py has only l2, which it applies to ORB's 32 bytes.
DISTANCES = {"sift": "l2", "rootsift": "l2", "orb": "hamming", "tfeat": "l2"}

_SAMPLES_PER_SECOND = 100


def extract_real_patches() -> np.ndarray:
    """Return the patches of all reference photographs, as uint8 `[16, patches, 65, 65]`."""
    store = WORK_DIRECTORY / "cut.zarr"
    photographs = get_reference_directory() / "photos"
    hpdask.cut(photographs / "hpatches", photographs / "oxford", max_patches=2000, store=store, overwrite=True)
    patch_set = patch_sets.require_patch_set(Store.from_location(store))
    stacks = []
    for sequence in patch_set.sequences:
        stacks.append(np.stack([patch_set.read_patches(sequence, index) for index in range(len(IMAGES))]))
    return np.concatenate(stacks, axis=1)


def write_real_store(store: Path) -> None:
    patches = extract_real_patches()
    orientations = [
        np.rot90(stack, rotation_count, axes=(2, 3))
        for stack in (patches, patches[..., ::-1])
        for rotation_count in range(4)
    ]
    patch_stacks = (stack[:, index] for stack in itertools.cycle(orientations) for index in range(stack.shape[1]))
    sequences = {}
    for sequence in official.SPLITS["a"].test:
        selected_stacks = list(itertools.islice(patch_stacks, official.PATCH_COUNTS[sequence]))
        sequences[sequence] = np.stack(selected_stacks, axis=1)
    patch_sets.write_patch_set(Store.from_location(store), sequences)
    hpdask.describe("sift", "rootsift", "orb", store=store)
    hpdask.describe({"tfeat": load_tfeat()}, patch_size=32, store=store)


def measure_descriptor(name: str) -> Iterator[TableRow]:
    store = get_cached_input("real.zarr", write_real_store)
    directory = get_cached_input(f"real-{name}", partial(hpdask.export, name, store=store))
    return measure_whole_runs(directory, DISTANCES[name], (0.5, 0.25, 0.12 if has_vnni() else 0.16))


def measure_gil_share() -> TableRow:
    """Score the last batch on one thread, which leaves a core to the profiler and lets nothing contend."""
    options = ["--store", BATCH_STORE, "--tasks-dir", get_official_tasks(), "--recompute", "--threads=1"]
    command = [sys.executable, "-m", "hpdask", "evaluate", *BATCH_NAMES, *options]
    profiler = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking", "--format=raw"]
    with tempfile.NamedTemporaryFile("r") as profile:
        arguments = [*profiler, f"--rate={_SAMPLES_PER_SECOND}", "--output", profile.name, "--", *command]
        # py-spy may fail after it has written the profile, if its subprocess has already ended.
        seconds = measure_call(subprocess.run, arguments, capture_output=True).seconds
        sample_count = sum(int(line.rpartition(" ")[2]) for line in profile)
    if not sample_count:
        raise SystemExit("py-spy took no samples; it needs permission to trace its subprocess")
    percentage = 100 * sample_count / _SAMPLES_PER_SECOND / seconds
    return "holding the GIL, start-up included", percentage, format_target(percentage, at_most=5)


def main() -> None:
    rows = itertools.chain.from_iterable(map(measure_descriptor, DISTANCES))
    print_table("Real descriptors at split a's size", HEADER, rows)
    print_table("Eight copies of the last descriptor", ("share of the time", "%", "target"), [measure_gil_share()])
    shutil.rmtree(BATCH_STORE)


if __name__ == "__main__":
    main()
