"""Timing, Markdown output, and the reference data that the suites share."""

import functools
import os
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import psutil

if TYPE_CHECKING:
    import torch

#: Generated inputs are cached here between runs.
WORK_DIRECTORY = Path(os.environ.get("HPDASK_BENCH_DIR", "build/bench")).resolve()

ROUND_COUNT = int(os.environ.get("HPDASK_BENCH_ROUNDS", "3"))

_MEMORY_POLL_SECONDS = 0.01

#: Listing a process tree is slow, so it is refreshed less often than memory is polled.
_PROCESS_TREE_POLL_SECONDS = 0.5

type TableRow = Sequence[object]


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: float = 0.0  # resident memory of the process and its children


def measure_process(*command: object) -> Measurement:
    """Run `command`, and return its wall time and peak memory."""
    arguments = list(map(str, command))
    start_time = time.perf_counter()
    process = psutil.Popen(arguments, stdout=subprocess.DEVNULL)
    process_tree = [process]
    refresh_time = start_time
    peak_bytes = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            if time.perf_counter() - refresh_time > _PROCESS_TREE_POLL_SECONDS:
                process_tree = [process, *process.children(recursive=True)]
                refresh_time = time.perf_counter()
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
        time.sleep(_MEMORY_POLL_SECONDS)
    if process.returncode:
        raise SystemExit(f"failed: {' '.join(arguments)}")
    return Measurement(time.perf_counter() - start_time, peak_bytes)


def measure_command(*arguments: object, environment: Mapping[str, str] | None = None) -> Measurement:
    """Measure `hpdask ARGUMENTS` in a new process, with the variables in `environment` added."""
    prefix = ["env", *(f"{name}={value}" for name, value in environment.items())] if environment else []
    return measure_process(*prefix, sys.executable, "-m", "hpdask", *arguments)


def measure_plain_script(descriptor_directory: Path, *arguments: str) -> Measurement:
    """Measure the reference data's plain NumPy evaluator on the official tasks."""
    script = get_reference_directory() / "tools" / "plain.py"
    return measure_process(sys.executable, script, descriptor_directory, "--tasks", get_official_tasks(), *arguments)


def measure_call(function: Callable[..., object], *arguments: object, **options: object) -> Measurement:
    """Return the wall time of `function(*arguments, **options)` in this process."""
    start_time = time.perf_counter()
    function(*arguments, **options)
    return Measurement(time.perf_counter() - start_time)


def measure_interleaved(
    cases: Mapping[str, Callable[[], Measurement]], rounds: int = ROUND_COUNT
) -> dict[str, Measurement]:
    """Run each of `cases` once a round. Return the median time and the maximum peak memory of each."""
    samples_by_case: dict[str, list[Measurement]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, measure_case in cases.items():
            samples_by_case[name].append(measure_case())
    return {
        name: Measurement(
            seconds=statistics.median(sample.seconds for sample in samples),
            peak_bytes=max(sample.peak_bytes for sample in samples),
        )
        for name, samples in samples_by_case.items()
    }


def measure_seconds(cases: Mapping[str, Callable[[], Measurement]], rounds: int = ROUND_COUNT) -> dict[str, float]:
    """Run `cases` interleaved, and return the median time of each."""
    return {name: measurement.seconds for name, measurement in measure_interleaved(cases, rounds).items()}


def format_target(value: float, *, at_most: float | None = None, at_least: float | None = None) -> str:
    """Return the target as text, with "MISSED" if `value` does not meet it."""
    if at_most is not None:
        target = f"at most {at_most:g}"
        is_missed = value > at_most
    elif at_least is not None:
        target = f"at least {at_least:g}"
        is_missed = value < at_least
    else:
        return ""
    return f"{target}, MISSED" if is_missed else target


def _print_row(cells: TableRow) -> None:
    texts = [f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)


def print_table(title: str, header: Sequence[str], rows: Iterable[TableRow]) -> None:
    """Print `rows` as Markdown, each as soon as it is yielded."""
    print(f"\n### {title}\n")
    _print_row(header)
    _print_row(["---"] * len(header))
    for row in rows:
        _print_row(row)


def format_megabytes(byte_count: float) -> str:
    return f"{byte_count / 1e6:.0f} MB"


def has_vnni() -> bool:
    """Return True if the CPU has int8 dot-product instructions, for which some targets are stricter."""
    from hpdask.kernels.cache import get_cpu_features

    return bool(get_cpu_features() & {"avx512vnni", "avxvnni"})


def get_reference_directory() -> Path:
    """Return the directory of the reference data, which has the baseline script and the stand-in generator."""
    directory = Path(os.environ.get("HPDASK_TEST_DATA", "../shared")).resolve()
    if not (directory / "tools" / "plain.py").exists():
        raise SystemExit("the benchmarks need the reference data; set HPDASK_TEST_DATA to its directory")
    return directory


def load_tfeat() -> "torch.nn.Module":
    """Return TFeat with the reference data's weights. By default kornia would download its own."""
    import kornia.feature
    import torch

    model = kornia.feature.TFeat(pretrained=False)
    weights_path = get_reference_directory() / "models" / "tfeat-liberty.params"
    model.load_state_dict(torch.load(weights_path, weights_only=True, map_location="cpu"))
    return model.eval()


def get_cached_input(name: str, generate_input: Callable[[Path], object]) -> Path:
    """Return the path of the input `name`. Run `generate_input(path)` first, unless an earlier run completed it."""
    path = WORK_DIRECTORY / name
    marker_path = WORK_DIRECTORY / f".{name}.done"
    if not marker_path.exists():
        WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
        print(f"making {name}", file=sys.stderr)
        generate_input(path)
        marker_path.touch()
    return path


def _extract_archive(archive_name: str, path: Path) -> None:
    with tarfile.open(get_reference_directory() / archive_name) as archive:
        archive.extractall(path.parent, filter="data")


def get_official_tasks() -> Path:
    return get_cached_input("tasks", functools.partial(_extract_archive, "hpatches/tasks.tar.xz"))


def get_small_dataset() -> Path:
    return get_cached_input("small", functools.partial(_extract_archive, "small.tar.xz"))


def get_stand_in_directory(kind: str) -> Path:
    """Return a directory of CSV files of split `a`'s full size. `kind` is "float", "bytes" or "bits"."""

    def write_files(path: Path) -> None:
        measure_process(sys.executable, get_reference_directory() / "tools" / "standin.py", kind, path)

    return get_cached_input(kind, write_files)
