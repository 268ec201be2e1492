"""`hpdask ingest` on each form of source, and how its cost grows when the input is ten times the usual size."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from harness import (
    WORK_DIRECTORY,
    Measurement,
    TableRow,
    format_megabytes,
    get_cached_input,
    get_stand_in_directory,
    measure_command,
    measure_interleaved,
    print_table,
)

from hpdask.protocol import IMAGES

#: Sequence count, patch count and dimension. The first is the baseline.
SOURCE_SHAPES = ((116, 1400, 32), (1160, 1400, 32), (116, 14000, 32), (116, 1400, 320), (12, 1400, 3200))

TASK_ROW_COUNTS = (10**6, 10**7)


def measure_ingest(source: Path) -> Measurement:
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as store:
        return measure_command("ingest", source, "--store", store)


def get_archive(directory: Path, archive_format: str, suffix: str) -> Path:
    return get_cached_input(
        directory.name + suffix, lambda _: shutil.make_archive(str(directory), archive_format, directory)
    )


def write_space_delimited(output_directory: Path) -> None:
    """Write the `float` stand-in in columns that are aligned with spaces."""
    for source_path in get_stand_in_directory("float").glob("*/*.csv"):
        output_path = output_directory / source_path.parent.name / source_path.name
        output_path.parent.mkdir(parents=True, exist_ok=True)
        output_path.write_bytes(source_path.read_bytes().replace(b",", b" "))


def write_linked_sequences(sequence_count: int, patch_count: int, dim: int, output_directory: Path) -> None:
    """Write a random `ref.csv` for each sequence. The other images are hard links to it, to save disk space."""
    rng = np.random.default_rng(0)
    for sequence_index in range(sequence_count):
        directory = output_directory / f"v_{sequence_index}"
        directory.mkdir(parents=True)
        np.savetxt(directory / "ref.csv", rng.integers(0, 200, (patch_count, dim)), fmt="%d", delimiter=",")
        for image in IMAGES[1:]:
            os.link(directory / "ref.csv", directory / f"{image}.csv")


def write_verification_files(row_count: int, output_directory: Path) -> None:
    output_directory.mkdir(parents=True)
    text = "s1,t1,idx1,s2,t2,idx2\n" + "v_birdwoman,0,0,v_birdwoman,4,251\n" * row_count
    for pair_kind in ("pos", "neg_inter", "neg_intra"):
        (output_directory / f"verif_{pair_kind}_split-a.csv").write_text(text)


def measure_cases(cases: dict[str, Callable[[], Measurement]]) -> Iterator[TableRow]:
    for name, measurement in measure_interleaved(cases).items():
        yield name, measurement.seconds, format_megabytes(measurement.peak_bytes)


def build_format_cases() -> dict[str, Callable[[], Measurement]]:
    directory = get_stand_in_directory("float")
    sources = {
        "a directory of CSV": directory,
        "runs of spaces": get_cached_input("spaced", write_space_delimited),
        ".zip": get_archive(directory, "zip", ".zip"),
        ".tar.gz": get_archive(directory, "gztar", ".tar.gz"),
    }
    return {name: partial(measure_ingest, source) for name, source in sources.items()}


def build_size_cases() -> dict[str, Callable[[], Measurement]]:
    cases: dict[str, Callable[[], Measurement]] = {}
    for sequence_count, patch_count, dim in SOURCE_SHAPES:
        write_source = partial(write_linked_sequences, sequence_count, patch_count, dim)
        source = get_cached_input(f"repeated-{sequence_count}-{patch_count}-{dim}", write_source)
        cases[f"ingest {sequence_count} sequences of {patch_count} x {dim}"] = partial(measure_ingest, source)
    for row_count in TASK_ROW_COUNTS:
        tasks_directory = get_cached_input(f"rows-{row_count}", partial(write_verification_files, row_count))
        cases[f"check three task files of {row_count:,} rows"] = partial(measure_command, "check", tasks_directory)
    return cases


def main() -> None:
    print_table("Ingesting the float stand-in", ["form", "seconds", "peak"], measure_cases(build_format_cases()))
    print_table("Ten times the size", ["case", "seconds", "peak"], measure_cases(build_size_cases()))


if __name__ == "__main__":
    main()
