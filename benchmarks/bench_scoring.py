"""The stand-ins against the plain NumPy script, and the waits that every command has."""

import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

from harness import (
    Measurement,
    TableRow,
    format_target,
    get_stand_in_directory,
    has_vnni,
    measure_command,
    measure_process,
    measure_seconds,
    print_table,
)
from whole_runs import BATCH_STORE, HEADER, STORE, measure_evaluate, measure_whole_runs


def measure_stand_in(kind: str) -> Iterator[TableRow]:
    # Stand-ins have no principal directions, so the stricter targets of real descriptors do not apply.
    targets = (1.0, 0.5, 0.25 if has_vnni() else 0.3) if kind == "float" else (None, None, None)
    distance = "hamming" if kind == "bits" else "l2"
    delimiter = ";" if kind == "bytes" else ","
    return measure_whole_runs(get_stand_in_directory(kind), distance, targets, "--delimiter", delimiter)


def measure_first_compile() -> Measurement:
    program = "from hpdask.kernels import precompile; precompile.compile_kernels()"
    with tempfile.TemporaryDirectory() as cache_directory:
        return measure_process("env", f"HPDASK_CACHE={cache_directory}", sys.executable, "-c", program)


def measure_latencies() -> Iterator[TableRow]:
    measure_cached = partial(measure_evaluate, get_stand_in_directory("float"), "--store", STORE)
    measure_cached()  # fills the cache
    cases = {
        "help": partial(measure_command, "--help"),
        "imports": partial(measure_process, sys.executable, "-c", "import xarray, zarr"),
        "cached": measure_cached,
    }
    seconds = measure_seconds(cases, rounds=5)
    overhead_seconds = seconds["cached"] - seconds["imports"]
    yield "--help", seconds["help"], format_target(seconds["help"], at_most=0.3)
    yield "a cached result", seconds["cached"], ""
    yield "the same, beyond importing xarray and zarr", overhead_seconds, format_target(overhead_seconds, at_most=0.5)
    compile_seconds = measure_first_compile().seconds
    yield "the first compile", compile_seconds, format_target(compile_seconds, at_most=30)


def main() -> None:
    rows = itertools.chain.from_iterable(map(measure_stand_in, ("float", "bytes", "bits")))
    print_table(f"Split a on {os.cpu_count()} cores", HEADER, rows)
    print_table("Waits", ("case", "seconds", "target"), measure_latencies())
    shutil.rmtree(BATCH_STORE)


if __name__ == "__main__":
    main()
