"""A store on S3 behind a proxy that adds latency, and a local store of 100 and of 1,000 descriptors.

Every command is timed as a whole process. The S3 server and the proxy share this machine's cores with it.
"""

import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import bench_reports
from harness import (
    ROUND_COUNT,
    WORK_DIRECTORY,
    TableRow,
    format_megabytes,
    format_target,
    get_cached_input,
    get_official_tasks,
    get_stand_in_directory,
    measure_command,
    print_table,
)

import hpdask

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path += [str(REPOSITORY), str(REPOSITORY / "examples")]

import synthetic  # noqa: E402

from tests.helpers.s3_proxy import S3Proxy, start_s3_proxy  # noqa: E402
from tests.helpers.servers import start_s3_server  # noqa: E402

LATENCY_SECONDS = 0.03
DESCRIPTOR_COUNTS = (100, 1000)
SMALL_PATCH_COUNTS = {f"{'iv'[index % 2]}_{index}": 50 + 2 * index for index in range(11)}
SMALL_DIM = 16

HEADER = ("case", "what", "measured", "target")


class Traffic(NamedTuple):
    seconds: float
    request_count: float
    downloaded_bytes: float
    serial_request_count: float
    peak_bytes: float


def measure_traffic(proxy: S3Proxy, *arguments: object, latency_seconds: float = LATENCY_SECONDS) -> Traffic:
    proxy.reset()
    proxy.latency_seconds = latency_seconds
    seconds, peak_bytes = measure_command(*arguments)
    proxy.latency_seconds = 0
    return Traffic(
        seconds, len(proxy.requests), proxy.count_downloaded_bytes(), proxy.count_serial_requests(), peak_bytes
    )


def measure_medians(cases: dict[str, Callable[[], Traffic]]) -> dict[str, Traffic]:
    """Run `cases` interleaved, and return the median of each field."""
    rounds = [{name: measure_case() for name, measure_case in cases.items()} for _ in range(ROUND_COUNT)]
    return {
        name: Traffic(*map(statistics.median, zip(*(samples[name] for samples in rounds), strict=True)))
        for name in cases
    }


def make_row(case: str, what: str, value: float, at_most: float | None = None) -> TableRow:
    return case, what, value, format_target(value, at_most=at_most)


def measure_one_descriptor(proxy: S3Proxy) -> Iterator[TableRow]:
    store = "s3://bucket/one"
    source = get_stand_in_directory("float")
    evaluate = ("evaluate", "float", f"--store={store}", f"--tasks-dir={get_official_tasks()}")
    ingest_traffic = measure_traffic(proxy, "ingest", source, f"--store={store}")
    descriptor_bytes = 1e6 * hpdask.list_descriptors(store=store).megabytes.item()
    measure_command(*evaluate)  # stores the task rows

    def measure_scoring(*options: str, latency_seconds: float = LATENCY_SECONDS) -> Traffic:
        hpdask.remove("float (l2)", store=store)
        return measure_traffic(proxy, *evaluate, *options, latency_seconds=latency_seconds)

    scoring_options = {
        "scoring": (),
        "scoring, 700MB limit": ("--memory-limit=700MB",),
        "scoring, 2 workers": ("--workers=2",),
    }
    cases = {case: partial(measure_scoring, *options) for case, options in scoring_options.items()}
    cases["no latency"] = partial(measure_scoring, latency_seconds=0)
    cases["cached"] = partial(measure_traffic, proxy, *evaluate)
    traffic = measure_medians(cases)
    yield make_row(f"`ingest`, {format_megabytes(descriptor_bytes)} from CSV", "seconds", ingest_traffic.seconds)
    for case in scoring_options:
        yield make_row(case, "requests", traffic[case].request_count, 999)
        yield make_row(
            case, "download, as a multiple of its size", traffic[case].downloaded_bytes / descriptor_bytes, 1.3
        )
        yield make_row(case, f"seconds (peak {format_megabytes(traffic[case].peak_bytes)})", traffic[case].seconds)
    yield make_row(
        "scoring", "time, against no latency", traffic["scoring"].seconds / traffic["no latency"].seconds, 1.5
    )
    yield make_row("a cached `evaluate`", "seconds", traffic["cached"].seconds, 2)
    yield make_row("a cached `evaluate`", "MB", traffic["cached"].downloaded_bytes / 1e6, 2)
    measure_traffic(proxy, "ingest", f"copy={source}", f"--store={store}")
    yield make_row("a second name", "uploaded chunks", len(proxy.select_requests("PUT", "/descriptors/")), 0)


def measure_forty_descriptors(proxy: S3Proxy) -> Iterator[TableRow]:
    store = "s3://bucket/forty"
    hpdask.merge(get_cached_input("reports.zarr", bench_reports.write_scored_store), store=store, keep="scores")
    cases = {command: partial(measure_traffic, proxy, command, f"--store={store}") for command in ("results", "list")}
    for command, traffic in measure_medians(cases).items():
        case = f"`{command}`, {len(bench_reports.DESCRIPTOR_NAMES)} descriptors"
        yield make_row(case, f"requests in series, of {traffic.request_count}", traffic.serial_request_count, 39)
        yield make_row(case, "seconds", traffic.seconds, 3)


def measure_object_storage() -> Iterator[TableRow]:
    with (
        tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory,
        start_s3_server(Path(directory)) as environment,
        start_s3_proxy(environment["AWS_ENDPOINT_URL"]) as proxy,
    ):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(environment, AWS_ENDPOINT_URL=proxy.url)
        yield from measure_one_descriptor(proxy)
        yield from measure_forty_descriptors(proxy)


def write_small_descriptors(directory: Path) -> None:
    """Write task files, and descriptors whose quality grows with their width, so that some can be told apart."""
    synthetic.write_tasks(directory / "tasks", SMALL_PATCH_COUNTS)
    for index in range(max(DESCRIPTOR_COUNTS)):
        arrays = synthetic.make_descriptors(index, SMALL_DIM + index % SMALL_DIM, SMALL_PATCH_COUNTS)
        synthetic.write_descriptors(directory / f"net{index}", arrays, "npy")


def measure_many_descriptors(count: int) -> Iterator[TableRow]:
    directory = get_cached_input("many", write_small_descriptors)
    store = WORK_DIRECTORY / f"many-{count}.zarr"
    shutil.rmtree(store, ignore_errors=True)
    sources = [directory / f"net{index}" for index in range(count)]
    case = f"{count:,} descriptors"
    start_time = time.time()
    run = measure_command(
        "evaluate", *sources, f"--tasks-dir={directory / 'tasks'}", "--split=full", f"--store={store}"
    )
    times = hpdask.list_descriptors(store=store).scored_at
    half_time_share = statistics.fmean(moment.timestamp() < start_time + run.seconds / 2 for moment in times)
    yield make_row(case, "`evaluate`, seconds", run.seconds)
    yield make_row(case, "`evaluate`, peak MB", run.peak_bytes / 1e6)
    yield make_row(case, "share finished at half time", half_time_share)
    yield make_row(case, "inodes of each", sum(1 for _ in store.rglob("*")) / count, 134)
    targets = {"results": 5, "list": 5, "compare": None, "report": 30}
    for command, target in targets.items():
        options = [f"--out={WORK_DIRECTORY / 'many.html'}"] if command == "report" else []
        samples = [measure_command(command, f"--store={store}", *options).seconds for _ in range(ROUND_COUNT)]
        yield make_row(case, f"`{command}`, seconds", statistics.median(samples), target)


def main() -> None:
    get_official_tasks()
    print_table(
        f"A store on S3, with {1000 * LATENCY_SECONDS:g} ms added to each request", HEADER, measure_object_storage()
    )
    rows = (row for count in DESCRIPTOR_COUNTS for row in measure_many_descriptors(count))
    print_table("Small descriptors of 11 sequences, in a local store", HEADER, rows)


if __name__ == "__main__":
    main()
