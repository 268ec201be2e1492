"""Every shape, value type, distance, split, executor and command, to find the slowest."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import inputs
import numpy as np
from distributed import Client
from harness import (
    WORK_DIRECTORY,
    Measurement,
    TableRow,
    format_megabytes,
    format_target,
    get_official_tasks,
    get_reference_directory,
    get_small_dataset,
    get_stand_in_directory,
    measure_call,
    measure_command,
    measure_plain_script,
    measure_seconds,
    print_table,
)

import hpdask
from hpdask.execution import local_cluster

STORE = WORK_DIRECTORY / "sweep.zarr"


class DescriptorCase(NamedTuple):
    title: str
    kind: str  # of the stand-in
    distance: str
    transform: Callable[[np.ndarray], np.ndarray] = np.asarray  # applied to each sequence


def append_mask(stack: np.ndarray) -> np.ndarray:
    return np.concatenate([stack, stack[..., ::-1] > -0.1], axis=-1)


DESCRIPTOR_CASES = [
    *(
        DescriptorCase(f"{dim} floats", "float", "l2", partial(inputs.change_dimension, dim=dim))
        for dim in (2, 32, 128, 131, 512, 2048)
    ),
    DescriptorCase("128 float16", "float", "l2", lambda stack: stack.astype(np.float16)),
    DescriptorCase("128 floats", "float", "l1"),
    DescriptorCase("128 floats", "float", "cosine"),
    DescriptorCase("128 floats and a mask", "float", "masked_l1", append_mask),
    DescriptorCase("128 bytes", "bytes", "l2"),
    DescriptorCase("128 bytes", "bytes", "l1"),
    DescriptorCase("256 bits", "bits", "hamming"),
    DescriptorCase("256 bits, packed", "bits", "hamming", partial(np.packbits, axis=-1)),
]


def measure_ingest_and_evaluate(
    stacks: dict[str, np.ndarray], distance: str, client: Client, **options: object
) -> tuple[float, float, float]:
    """Return the seconds to ingest `stacks`, and to score them on threads and on workers. `stacks` is emptied."""
    shutil.rmtree(STORE, ignore_errors=True)
    ingest_seconds = measure_call(hpdask.ingest, stacks, name="sweep", distance=distance, store=STORE).seconds
    stacks.clear()  # frees memory before scoring
    measure_evaluate = partial(measure_call, hpdask.evaluate, "sweep", store=STORE, recompute=True, **options)
    seconds = measure_seconds({"threads": measure_evaluate, "workers": partial(measure_evaluate, scheduler=client)})
    return ingest_seconds, seconds["threads"], seconds["workers"]


def measure_descriptor_cases() -> Iterator[TableRow]:
    with ExitStack() as exit_stack:
        client = local_cluster.start_cluster(exit_stack, os.cpu_count() or 1, dashboard=False)
        measure_case = partial(measure_ingest_and_evaluate, client=client, tasks_dir=get_official_tasks())
        for case in DESCRIPTOR_CASES:
            stacks = {sequence: case.transform(stack) for sequence, stack in inputs.generate_arrays(case.kind).items()}
            yield case.title, case.distance, *measure_case(stacks, case.distance)
        all_sequence_cases = {
            "128 floats, split full": {"split": "full", "tasks_dir": inputs.get_full_split_tasks()},
            "128 floats, pcapl": {"normalize": "pcapl"},
            "128 floats, zca": {"normalize": "zca", "clip": 0.1},
        }
        for title, options in all_sequence_cases.items():
            stacks = dict(inputs.generate_arrays(split="full"))  # a copy, since the original is cached
            yield title, "l2", *measure_case(stacks, "l2", **options)


def measure_small_descriptor(name: str, distance: str) -> TableRow:
    source = get_small_dataset() / "descriptors" / name
    options = {"distance": distance, "tasks_dir": get_small_dataset() / "tasks", "split": "full", "store": STORE}

    def measure_first_run() -> Measurement:
        shutil.rmtree(STORE, ignore_errors=True)
        return measure_call(hpdask.evaluate, source, **options)

    cases = {
        "first run": measure_first_run,
        "from store": partial(measure_call, hpdask.evaluate, source, recompute=True, **options),
    }
    seconds = measure_seconds(cases, rounds=5)
    return name, seconds["first run"], seconds["from store"], format_target(seconds["first run"], at_most=0.3)


def measure_small_descriptors() -> Iterator[TableRow]:
    for name, distance in (("sift", "l2"), ("rootsift", "l2"), ("orb", "hamming"), ("meanstd", "l2")):
        yield measure_small_descriptor(name, distance)


def measure_in_order(commands: Mapping[str, Sequence[str | int | Path]]) -> Iterator[TableRow]:
    """Run `commands`, which maps a title to arguments, in order, starting from an empty store."""
    shutil.rmtree(STORE, ignore_errors=True)
    for title, arguments in commands.items():
        seconds, peak_bytes = measure_command(*arguments, "--store", STORE)
        yield title, seconds, format_megabytes(peak_bytes)


def measure_descriptor_commands() -> Iterator[TableRow]:
    source = get_stand_in_directory("float")
    tasks_flag = f"--tasks-dir={get_official_tasks()}"
    export_directory = WORK_DIRECTORY / "exported"
    commands = {
        "check DIRECTORY": ["check", source],
        "ingest": ["ingest", source],
        "ingest TWIN": ["ingest", f"twin={source}"],
        "evaluate": ["evaluate", "float", "twin", tasks_flag],
        "evaluate --recompute": ["evaluate", "--recompute", "float", tasks_flag],
        "evaluate --recompute --workers=2": ["evaluate", "--recompute", "--workers=2", "float", tasks_flag],
        "results": ["results"],
        "compare": ["compare", "float", "twin"],
        "report": ["report", "--out", WORK_DIRECTORY / "report.html"],
        "list": ["list"],
        "check": ["check"],
        "export": ["export", "float", export_directory],
        "remove": ["remove", "twin"],
        "clean": ["clean"],
    }
    shutil.rmtree(export_directory, ignore_errors=True)
    yield from measure_in_order(commands)
    shutil.rmtree(export_directory)


def measure_patch_commands() -> Iterator[TableRow]:
    commands = {
        "cut": ["cut", *(get_reference_directory() / "photos").glob("*/")],
        "tasks": ["tasks"],
        "show": ["show", "v_wormhole", 0, 1, "--out", WORK_DIRECTORY / "shown.png"],
    }
    commands |= {f"describe {name}": ["describe", name] for name in ("sift", "orb", "resize", "meanstd")}
    yield from measure_in_order(commands)
    demo_directory = WORK_DIRECTORY / "demo"
    shutil.rmtree(demo_directory, ignore_errors=True)
    seconds, peak_bytes = measure_command("demo", demo_directory)
    yield "demo", seconds, format_megabytes(peak_bytes)


def measure_portable_kernels() -> Iterator[TableRow]:
    """Measure hpdask's kernels compiled for a generic CPU. BLAS uses this CPU's instructions on both sides."""
    flags = inputs.format_flags(inputs.get_stored_options("float"))
    measure_generic = partial(measure_command, "evaluate", "float", *flags, environment={"NUMBA_CPU_NAME": "generic"})
    measure_generic()  # compiles the kernels
    cases = {"hpdask": measure_generic, "plain": partial(measure_plain_script, get_stand_in_directory("float"))}
    seconds = measure_seconds(cases)
    ratio = seconds["hpdask"] / seconds["plain"]
    yield seconds["hpdask"], seconds["plain"], ratio, format_target(ratio, at_most=1.5)


def main() -> None:
    print_table(
        "Split a through the API",
        ("values", "distance", "ingest s", "threads s", "workers s"),
        measure_descriptor_cases(),
    )
    print_table(
        "Small real descriptors, in a warm process",
        ("descriptor", "from CSV s", "from the store s", "target"),
        measure_small_descriptors(),
    )
    command_header = ("command", "seconds", "peak memory")
    print_table("Commands on the float stand-in", command_header, measure_descriptor_commands())
    print_table("Commands on the reference photographs", command_header, measure_patch_commands())
    print_table(
        "The portable path, from the store", ("seconds", "plain.py s", "share", "target"), measure_portable_kernels()
    )


if __name__ == "__main__":
    main()
