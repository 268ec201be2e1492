"""Sources, task files, distractor files and outputs at s3:// URLs, on a real S3 server."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import synthetic
import zarr

import hpdask
from hpdask import HpdaskError, locations, outputs
from hpdask.pipeline.source_specs import parse_source
from hpdask.readers import descriptor_sources
from hpdask.readers.distractor_files import DistractorFile
from hpdask.s3 import get_filesystem
from tests.helpers import patch_data, writers
from tests.helpers.records import extract_scores
from tests.helpers.servers import S3_READ_ONLY_KEYS, start_web_server

PATCH_COUNTS = {"i_two": 9, "v_one": 14, "v_two": 10}
FILE_COUNT = 16 * len(PATCH_COUNTS)

#: Spaces, glob characters, URL syntax and Unicode.
UNUSUAL_NAME = "my run [1]*?#%20+é@日本"


@pytest.fixture
def arrays():
    return synthetic.make_descriptors(dim=8, patches=PATCH_COUNTS)


def upload_path(s3, path, key=None):
    """Copy a file or a directory to the test's prefix, forget the requests, and return its URL."""
    path = Path(path)
    url = f"{s3.prefix}/{key or path.name}"
    files = {f"{url}/{name}": file for name, file in locations.list_files(path).items()} or {url: path}
    for file_url, file in files.items():
        get_filesystem().pipe_file(file_url, file.read_bytes())
    s3.reset()
    return url


def select_object_reads(s3):
    return [request for request in s3.select_requests("GET") if request.path.strip("/") != "bucket"]


def count_listings(s3):
    return len(s3.select_requests("GET")) - len(select_object_reads(s3))


def count_read_bytes(s3):
    return sum(request.downloaded_bytes for request in select_object_reads(s3))


def sum_file_sizes(directory, pattern="*.*"):
    return sum(path.stat().st_size for path in Path(directory).rglob(pattern))


def assert_stored(name, arrays):
    stored = patch_data.read_stored_descriptor(name)
    assert stored.keys() == arrays.keys()
    for sequence, stack in arrays.items():
        np.testing.assert_array_equal(stored[sequence], stack)


@pytest.mark.parametrize("suffix", ["csv", "npy"])
def test_directory_is_read_once_and_again_only_where_it_changed(s3, arrays, suffix):
    directory = synthetic.write_descriptors(Path("mine"), arrays, suffix)
    url = upload_path(s3, directory, UNUSUAL_NAME)
    assert hpdask.ingest(f"net={url}/") == ["net"]
    assert_stored("net", arrays)
    assert len(select_object_reads(s3)) == FILE_COUNT + len(PATCH_COUNTS)  # `ref` also gives the shape
    assert count_read_bytes(s3) == sum_file_sizes(directory) + sum_file_sizes(directory, "ref.*")
    assert count_listings(s3) == 2
    assert not s3.select_requests("HEAD")

    s3.reset()
    hpdask.ingest(f"net={url}")
    assert len(s3.requests) == count_listings(s3) == 2

    arrays["i_two"][3] = arrays["i_two"][3, ::-1]  # the file keeps its size
    synthetic.write_descriptors(directory, arrays, suffix)
    upload_path(s3, directory / "i_two" / f"e3.{suffix}", f"{UNUSUAL_NAME}/i_two/e3.{suffix}")
    hpdask.ingest(f"net={url}", overwrite=True)
    assert_stored("net", arrays)
    assert len(select_object_reads(s3)) == len(s3.select_requests(substring="/i_two/")) == 17


@pytest.mark.parametrize("form", ["directory", "zip"])
def test_images_of_a_sequence_are_read_concurrently(s3, arrays, form):
    path = synthetic.write_descriptors(Path("mine"), arrays, "npy")
    url = upload_path(s3, shutil.make_archive("mine", "zip", path) if form == "zip" else path)
    source = descriptor_sources.open_source(locations.parse_location(url))
    source.list_sequences()
    s3.reset()
    s3.latency_seconds = 0.3
    np.testing.assert_array_equal(source.read_sequence("v_one"), arrays["v_one"])
    assert len(s3.requests) == 16
    assert s3.count_serial_requests() < 8


def test_memory_estimate_includes_the_concurrent_reads(s3, arrays):
    directory = synthetic.write_descriptors(Path("mine"), {"v_one": arrays["v_one"]})
    local_bytes, s3_bytes = (
        descriptor_sources.open_source(path).estimate_peak_bytes({"v_one": (14, 8)})
        for path in (directory, locations.parse_location(upload_path(s3, directory)))
    )
    assert s3_bytes - local_bytes >= sum_file_sizes(directory)


@pytest.mark.parametrize(("archive_format", "max_request_count"), [("zip", FILE_COUNT + 16), ("gztar", 4), ("tar", 4)])
def test_archive_is_not_read_again_while_unchanged(s3, archive_format, max_request_count):
    arrays = synthetic.make_descriptors(dim=256, patches=PATCH_COUNTS)
    directory = synthetic.write_descriptors(Path("mine"), arrays, "npy")
    archive = Path(shutil.make_archive("mine", archive_format, ".", directory))
    url = upload_path(s3, archive)
    hpdask.ingest(f"net={url}", threads=1)
    assert_stored("net", arrays)
    assert len(select_object_reads(s3)) <= max_request_count
    assert count_read_bytes(s3) < (1.3 if archive_format == "zip" else 2.01) * archive.stat().st_size

    s3.reset()
    hpdask.ingest(f"net={url}", threads=1)
    assert not select_object_reads(s3)

    arrays["v_one"] += 1
    synthetic.write_descriptors(directory, arrays, "npy")
    upload_path(s3, shutil.make_archive("mine", archive_format, ".", directory))
    hpdask.ingest(f"net={url}", threads=1, overwrite=True)
    assert_stored("net", arrays)


@pytest.mark.parametrize("form", ["directory", "zip", "tar"])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_object_that_changes_after_its_listing_is_rejected(s3, arrays, form, is_deleted):
    directory = synthetic.write_descriptors(Path("mine"), {"v_one": arrays["v_one"]}, "npy")
    url = upload_path(s3, directory if form == "directory" else shutil.make_archive("mine", form, directory))
    source = descriptor_sources.open_source(locations.parse_location(url))
    source.list_sequences()
    object_url = f"{url}/v_one/t5.npy" if form == "directory" else url
    if is_deleted:
        get_filesystem().rm_file(object_url)
    else:
        get_filesystem().pipe_file(object_url, b"other")
    with pytest.raises(HpdaskError, match="changed during the run"):
        source.read_sequence("v_one")


def test_pickled_source_makes_its_own_listing(s3, arrays):
    directory = synthetic.write_descriptors(Path("mine"), {"v_one": arrays["v_one"]}, "npy")
    source = descriptor_sources.open_source(locations.parse_location(upload_path(s3, directory)))
    fingerprint = source.compute_fingerprint("v_one")
    s3.reset()
    assert pickle.loads(pickle.dumps(source)).compute_fingerprint("v_one") == fingerprint
    assert len(s3.requests) == 1
    upload_path(s3, directory / "v_one" / "e1.npy", "mine/v_one/e2.npy")
    assert pickle.loads(pickle.dumps(source)).compute_fingerprint("v_one") != fingerprint


def test_listing_has_several_pages(s3, monkeypatch):
    for name in "abcde":
        get_filesystem().pipe_file(f"{s3.prefix}/{name}/file", b"x")
    file_system = get_filesystem()
    monkeypatch.setattr(file_system, "s3_additional_kwargs", {"MaxKeys": 2})
    s3.reset()
    assert list(locations.list_files(locations.parse_location(s3.prefix))) == [f"{name}/file" for name in "abcde"]
    assert count_listings(s3) == 3
    monkeypatch.setattr("hpdask.locations.s3_paths.MAX_LISTED_OBJECTS", 4)
    with pytest.raises(HpdaskError, match="has over 4 objects"):
        locations.list_files(locations.parse_location(s3.prefix))


def test_workers_give_the_scores_of_local_files(s3, cli, arrays):
    directory = synthetic.write_descriptors(Path("mine"), arrays, "npy")
    tasks_directory = synthetic.write_tasks(Path("tasks"), PATCH_COUNTS, pairs=100, queries=10)
    np.save("extra.npy", np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32))
    local_options = ["--tasks-dir", tasks_directory, "--distractors", "extra.npy", "--store", "local.zarr"]
    expected_records = cli.evaluate_json(directory, "--split", "full", *local_options)

    json_url = f"{s3.prefix}/{UNUSUAL_NAME}.json"
    arguments = ["evaluate", upload_path(s3, directory), "--split", "full", "--json", json_url]
    arguments += ["--tasks-dir", upload_path(s3, tasks_directory, UNUSUAL_NAME)]
    arguments += ["--distractors", f"mine={upload_path(s3, 'extra.npy')}"]
    cli(*arguments, "--workers", 1)
    records = json.loads(get_filesystem().cat_file(json_url))
    assert list(map(extract_scores, records)) == list(map(extract_scores, expected_records))

    s3.reset()
    cli(*arguments)
    assert {Path(request.path).name for request in select_object_reads(s3)} == {"splits.json", "extra.npy"}
    assert len(s3.select_requests("GET", "extra.npy")) == 1  # its header

    s3.reset()
    cli("results")
    cli("list")
    assert not s3.requests


@pytest.mark.parametrize("form", ["C", "F", "zarr"])
def test_distractor_block_is_read_by_range(s3, monkeypatch, form):
    monkeypatch.setattr("hpdask.readers.distractor_files._MAX_BLOCK_ROWS", 100)
    rows = np.random.default_rng(0).normal(size=(250, 3)).astype(">f4")
    if form == "zarr":
        zarr.create_array("extra", data=rows, chunks=(50, 3))
    else:
        with open("extra", "wb") as file:
            np.save(file, np.asarray(rows, order=form))
    url = upload_path(s3, "extra", UNUSUAL_NAME)
    file = DistractorFile.from_path(url)
    fingerprint = file.compute_fingerprint()
    s3.reset()
    np.testing.assert_array_equal(np.concatenate([file.read_block(index) for index in range(3)]), rows)
    assert count_listings(s3) == 0
    if form == "zarr":
        assert len(s3.select_requests(substring="/c/")) == 5
        get_filesystem().rm_file(f"{url}/c/2/0")
        with pytest.raises(HpdaskError, match="has 4 of its 5 chunks"):
            DistractorFile.from_path(url)
    else:
        assert len(s3.requests) == (3 if form == "C" else 9)
        assert count_read_bytes(s3) == rows.nbytes
        get_filesystem().pipe_file(url, Path("extra").read_bytes()[:-1] + b"\0")
        with pytest.raises(HpdaskError, match="changed during the run"):
            file.read_block(0)
    assert file.compute_fingerprint() != fingerprint


@pytest.mark.parametrize("form", ["directory", "zip", "gztar"])
def test_patch_strips_are_ingested(s3, form):
    arrays = patch_data.make_patch_arrays(counts={"v_one": 3})
    path = patch_data.write_release("release", arrays)
    hpdask.ingest(upload_path(s3, path if form == "directory" else shutil.make_archive("release", form, path)))
    np.testing.assert_array_equal(patch_data.read_stored_pixels()["v_one"], arrays["v_one"])
    assert len(select_object_reads(s3)) <= 2 * 16 + 16 * (form == "zip")  # each header, and then each strip


def test_photographs_give_the_patches_of_local_files(s3):
    directory = patch_data.write_photographs("v_photo")
    hpdask.cut(directory, max_patches=5, store="local.zarr")
    hpdask.cut(upload_path(s3, directory), max_patches=5)
    expected = patch_data.read_stored_pixels("local.zarr")
    np.testing.assert_array_equal(patch_data.read_stored_pixels()["v_photo"], expected["v_photo"])


def test_check_reports_the_problems_of_local_files(s3, arrays):
    directory = synthetic.write_descriptors(Path("data", "mine"), {"v_one": arrays["v_one"]})
    (directory / "v_one" / "e2.csv").unlink()
    (directory / "v_one" / "h1.csv").write_text("")
    synthetic.write_tasks(Path("data", "tasks"), PATCH_COUNTS, pairs=20, queries=5)
    Path("data", "tasks", "retr_queries_split-a.csv").write_text("s,idx\nv_unknown,0\n")
    Path("data", "pointer.zip").write_bytes(writers.LFS_POINTER)
    Path("data", "empty.tar.gz").touch()
    np.save("data/extra.npy", [[1, np.nan]])
    url = upload_path(s3, "data")
    for name in ("mine", "mine/v_one", "tasks", "pointer.zip", "empty.tar.gz", "extra.npy", "missing"):
        expected = [
            message.replace(str(Path.cwd() / "data"), url) for message in hpdask.check(Path.cwd() / "data" / name)
        ]
        if name == "missing":
            assert hpdask.check(f"{url}/{name}")[0].startswith(f"{url}/missing does not exist")
        else:
            assert expected
            assert hpdask.check(f"{url}/{name}") == expected


def test_export_writes_only_to_an_empty_prefix(s3, arrays):
    hpdask.ingest({"v_one": arrays["v_one"]}, name="net")
    url = f"{s3.prefix}/{UNUSUAL_NAME}"
    s3.choose_error = lambda method, path: 400 if method == "PUT" and path.endswith("h3.csv") else None
    with pytest.raises(HpdaskError, match=r"cannot write .*h3\.csv"):
        hpdask.export("net", url)
    assert not locations.list_files(locations.parse_location(url))

    s3.reset()
    assert hpdask.export("net", url) == url
    assert len(s3.select_requests("PUT")) == 16
    hpdask.ingest(f"copy={url}")
    assert_stored("copy", {"v_one": arrays["v_one"]})
    s3.reset()
    for occupied_url in (url, f"{url}/v_one/ref.csv", "s3://bucket"):
        with pytest.raises(HpdaskError, match="not an empty directory"):
            hpdask.export("net", occupied_url)
    assert not s3.select_requests("PUT")


def test_output_directory_that_another_run_filled_is_left_alone(s3):
    target = locations.parse_location(s3.prefix)
    with pytest.raises(HpdaskError, match="not an empty directory"), outputs.create_output_directory(target) as staging:
        (staging / "file").write_text("new")
        get_filesystem().pipe_file(f"{s3.prefix}/file", b"other")
    assert get_filesystem().cat_file(f"{s3.prefix}/file") == b"other"


def test_output_file_replaces_an_object_but_not_a_directory(s3):
    url = f"{s3.prefix}/out/report.html"
    for content in (b"old", b"new"):
        outputs.write_file(outputs.check_output_file(url), content)
    assert get_filesystem().cat_file(url) == b"new"
    assert get_filesystem().info(url)["ContentType"] == "text/html"
    for directory_url in (f"{s3.prefix}/out", f"{s3.prefix}/new/", "s3://bucket"):
        with pytest.raises(HpdaskError, match="it is a directory"):
            outputs.check_output_file(directory_url)


def test_sampled_tasks_are_written(s3, pixels):
    hpdask.tasks(out="tasks")
    hpdask.tasks(out=s3.prefix)
    written, expected = (
        {name: path.read_bytes() for name, path in locations.list_files(locations.parse_location(location)).items()}
        for location in (s3.prefix, "tasks")
    )
    assert written == expected


def test_fetch_uploads_once(s3, arrays, mock_official_tasks_directory, monkeypatch):
    directory = synthetic.write_descriptors(Path("mine"), arrays)
    archive = Path(shutil.make_archive("descriptors/mine", "gztar", ".", directory))
    monkeypatch.setenv("HPDASK_CACHE", "cache")
    with start_web_server(Path.cwd()) as (url, requested_paths):
        monkeypatch.setenv("HPDASK_DATA_URL", url)
        monkeypatch.setenv("HPDASK_TASKS_URL", f"{url}/{mock_official_tasks_directory.name}")
        for _ in range(2):
            assert hpdask.fetch("descriptors", "mine", out=s3.prefix) == f"{s3.prefix}/mine.tar.gz"
            assert hpdask.fetch("tasks", out=s3.prefix) == s3.prefix
    assert len(requested_paths) == len(s3.select_requests("PUT")) == 6
    assert get_filesystem().cat_file(f"{s3.prefix}/mine.tar.gz") == archive.read_bytes()
    get_filesystem().pipe_file(f"{s3.prefix}/verif_pos_split-a.csv", b"edited")
    with pytest.raises(HpdaskError, match="is not the official file, and is left alone"):
        hpdask.fetch("tasks", out=s3.prefix)


@pytest.mark.parametrize(
    ("argument", "expected_name", "expected_url"),
    [
        ("s3://bucket/runs/sift/", "sift", "s3://bucket/runs/sift"),
        ("s3://bucket/sift.tar.gz", "sift", "s3://bucket/sift.tar.gz"),
        ("s3://bucket/lr=0.1", "lr=0.1", "s3://bucket/lr=0.1"),
        ("lr=0.1=s3://bucket/a=b", "lr=0.1", "s3://bucket/a=b"),
        (Path("s3://bucket/runs", "sift"), "sift", "s3://bucket/runs/sift"),
    ],
)
def test_url_is_parsed_without_a_request(s3, argument, expected_name, expected_url):
    spec = parse_source(argument, None)
    assert (spec.name, str(spec.source)) == (expected_name, expected_url)
    assert not s3.requests


def list_commands(url, source):
    return [
        ["ingest", url],
        ["evaluate", f"net={url}"],
        ["evaluate", source, "--tasks-dir", url],
        ["evaluate", source, "--distractors", f"{url}.npy"],
        ["evaluate", source, "--json", url],
        ["cut", url],
    ]


@pytest.mark.parametrize(
    "url",
    ["s3://key:hunter2@bucket/x", "s3://key:hunter2/a@bucket", "s3://bucket/x?Signature=hunter2", "other://hunter2/x"],
)
def test_invalid_url_is_rejected_without_its_text(s3, cli, synthetic_data, url):
    for command in [*list_commands(url, synthetic_data / "mydesc"), ["check", url], ["fetch", "tasks", "--out", url]]:
        result = cli.assert_rejected(*command, expected_message="must have the form s3://BUCKET/PREFIX")
        assert "hunter2" not in result.stdout + result.stderr
    assert not s3.requests


def test_missing_bucket_and_denied_access_are_explained(s3, cli, synthetic_data, monkeypatch):
    cli.assert_rejected("ingest", "s3://absent/x", expected_message=["s3://absent/x", "the bucket does not exist"])
    for name, value in S3_READ_ONLY_KEYS.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(HpdaskError, match=r"cannot write .*/x\.json: access is denied"):
        outputs.write_file(outputs.check_output_file(f"{s3.prefix}/x.json"), b"[]")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrongsecret4242")
    for command in list_commands(s3.prefix, synthetic_data / "mydesc"):
        if "--distractors" in command:
            command += ["--tasks-dir", synthetic_data / "tasks"]
        result = cli.assert_rejected(*command, expected_message=[s3.prefix, "access is denied"])
        assert "4242" not in result.stderr.replace(s3.prefix, "")
