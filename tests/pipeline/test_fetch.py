"""`hpdask fetch`, against servers on the loopback interface."""

import http.server
import io
import os
import shutil
import threading
import zipfile
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

import numpy as np
import pytest

import hpdask
from hpdask import download
from tests.helpers import patch_data
from tests.helpers.servers import start_web_server

BLOCK_BYTES = 2**16


@pytest.fixture
def requested_paths(synthetic_data, monkeypatch):
    """The paths requested from a mirror, which serves the patches and one descriptor from ./site."""
    patch_data.write_release("hpatches-release", patch_data.make_patch_arrays())
    shutil.make_archive("site/hpatches-release", "zip", ".", "hpatches-release")
    shutil.make_archive("site/descriptors/mydesc", "gztar", synthetic_data, "mydesc")
    with start_web_server(Path("site").resolve()) as (url, paths):
        monkeypatch.setenv("HPDASK_DATA_URL", url)
        yield paths


@pytest.fixture
def release_zip():
    """The bytes of a patch archive that is longer than 8 blocks."""
    patch_data.write_release("release", patch_data.make_patch_arrays(counts={"v_one": 40}))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("padding", bytes(8 * BLOCK_BYTES))
        for path in Path("release").rglob("*.png"):
            archive.write(path)
    return buffer.getvalue()


@contextmanager
def serve_flaky_file(content, responses):
    """Serve `content` with range requests. Yield the URL, and a list that records each requested offset.

    Each of `responses` is an error status, or the number of body bytes to send before closing the connection.
    Later requests succeed.
    """
    requested_offsets = []
    pending_responses = list(responses)

    class FlakyHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
            requested_offsets.append(offset)
            response = pending_responses.pop(0) if pending_responses else len(content)
            if offset >= len(content):
                self.send_error(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
            elif isinstance(response, HTTPStatus):
                self.send_error(response)
            else:
                self.send_response(HTTPStatus.PARTIAL_CONTENT if offset else HTTPStatus.OK)
                self.send_header("Content-Length", str(len(content) - offset))
                self.end_headers()
                self.wfile.write(content[offset : offset + response])

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), FlakyHandler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requested_offsets
        finally:
            server.shutdown()


def test_archives_are_fetched_once_and_read_without_unpacking(cli, requested_paths, tasks_directory):
    for _ in range(2):
        result = cli("fetch", "patches", "--out", "data")
        assert result.stdout == "data/hpatches-release.zip\n"
        assert "lacks 116 of the benchmark's 116" in result.stderr
    cli("ingest", "data/hpatches-release.zip")
    np.testing.assert_equal(patch_data.read_stored_pixels(), patch_data.make_patch_arrays())
    scores = hpdask.evaluate(hpdask.fetch("descriptors", "mydesc"), tasks_dir=tasks_directory)
    assert scores.descriptor.item() == "mydesc"
    assert requested_paths == ["/hpatches-release.zip", "/descriptors/mydesc.tar.gz"]


@pytest.mark.parametrize(
    ("arguments", "served_path"),
    [
        (["patches"], Path("site/hpatches-release.zip")),
        (["descriptors", "mydesc"], Path("site/descriptors/mydesc.tar.gz")),
    ],
)
def test_corrupt_download_leaves_no_file(cli, requested_paths, arguments, served_path):
    command = ["fetch", *arguments, "--out", "data"]
    valid_content = served_path.read_bytes()
    flipped_content = bytearray(valid_content)
    flipped_content[900] ^= 1
    for content in (valid_content[:-9], flipped_content, b"<html>Sign in</html>", b""):
        served_path.write_bytes(content)
        cli.assert_rejected(*command, expected_message=["cannot download", "Nothing was kept"])
        assert not os.listdir("data")
    served_path.unlink()
    cli.assert_rejected(*command, expected_message=["404", served_path.name])
    target_path = Path("data", served_path.name)
    target_path.write_text("user data")
    cli.assert_rejected(*command, expected_message="is already there")
    assert target_path.read_text() == "user data"


def test_download_retries_from_the_last_byte_and_respects_the_umask(cli, release_zip, monkeypatch):
    """There are more failures than MAX_ATTEMPTS, but most follow some progress."""
    responses = [HTTPStatus.SERVICE_UNAVAILABLE, *[BLOCK_BYTES] * 6, HTTPStatus.TOO_MANY_REQUESTS]
    assert len(responses) > download.MAX_ATTEMPTS
    previous_umask = os.umask(0o027)
    try:
        with serve_flaky_file(release_zip, responses) as (url, requested_offsets):
            monkeypatch.setenv("HPDASK_DATA_URL", url)
            cli("fetch", "patches", "--out", "data")
    finally:
        os.umask(previous_umask)
    assert requested_offsets == [0, *range(0, 7 * BLOCK_BYTES, BLOCK_BYTES), 6 * BLOCK_BYTES]
    (path,) = Path("data").iterdir()
    assert path.read_bytes() == release_zip
    assert path.stat().st_mode & 0o777 == 0o640


def test_failed_download_is_resumed_by_the_next_run(cli, release_zip, monkeypatch):
    partial_size = 2 * BLOCK_BYTES
    responses = [partial_size] + [0] * (download.MAX_ATTEMPTS - 1)
    target_path = Path("data/hpatches-release.zip")
    progress_fractions = []
    with serve_flaky_file(release_zip, responses) as (url, requested_offsets):
        monkeypatch.setenv("HPDASK_DATA_URL", url)
        cli.assert_rejected(
            "fetch", "patches", "--out", "data", expected_message=["IncompleteRead", "Run again to resume"]
        )
        assert os.listdir("data") == ["hpatches-release.zip.part"]
        requested_offsets.clear()
        download.download_file(url, target_path, lambda path: None, progress_fractions.append)
    assert requested_offsets == [partial_size]
    assert progress_fractions == sorted(progress_fractions)
    assert partial_size / len(release_zip) < progress_fractions[0] < 1
    assert progress_fractions[-1] == 1
    assert target_path.read_bytes() == release_zip


@pytest.mark.parametrize("stale_size", [100, 10**7])
def test_stale_partial_file_is_downloaded_again(cli, release_zip, monkeypatch, stale_size):
    Path("hpatches-release.zip.part").write_bytes(b"x" * stale_size)
    with serve_flaky_file(release_zip, []) as (url, requested_offsets):
        monkeypatch.setenv("HPDASK_DATA_URL", url)
        cli("fetch", "patches")
    assert requested_offsets == [stale_size, 0]
    assert Path("hpatches-release.zip").read_bytes() == release_zip


def test_valid_partial_file_longer_than_the_served_file_is_replaced(cli, release_zip, monkeypatch):
    Path("hpatches-release.zip.part").write_bytes(b"prefix" + release_zip)  # still a valid zip file
    with serve_flaky_file(release_zip, []) as (url, _):
        monkeypatch.setenv("HPDASK_DATA_URL", url)
        cli("fetch", "patches")
    assert Path("hpatches-release.zip").read_bytes() == release_zip


def test_download_restarts_if_the_server_ignores_ranges(cli, requested_paths):
    expected_content = Path("site/hpatches-release.zip").read_bytes()
    Path("hpatches-release.zip.part").write_bytes(expected_content[:500])
    cli("fetch", "patches")
    assert Path("hpatches-release.zip").read_bytes() == expected_content


def test_missing_descriptor_archive_is_explained_without_retries(cli, requested_paths):
    cli.assert_rejected(
        "fetch", "descriptors", "sift", expected_message=["404", "descriptor downloads are not operational"]
    )
    assert len(requested_paths) == 1


def test_task_files_are_fetched_once_and_never_overwritten(cli, mock_official_tasks_directory, monkeypatch):
    with start_web_server(mock_official_tasks_directory) as (url, requested_paths):
        monkeypatch.setenv("HPDASK_TASKS_URL", url)
        cli("fetch", "tasks", "--out", "output")
        cli("fetch", "tasks", "a", "--out", "output")
        assert len(requested_paths) == 5
        assert sorted(requested_paths) == [f"/{file_name}" for file_name in sorted(os.listdir("output"))]
        edited_path = Path("output/retr_queries_split-a.csv")
        edited_path.write_text("edited")
        cli.assert_rejected("fetch", "tasks", "--out", "output", expected_message="is not the official file")
        assert edited_path.read_text() == "edited"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("models", "choose from patches, tasks, descriptors"),
        ("tasks --split z", "unknown --split z"),
        ("descriptors", "give the published descriptor's name"),
        ("descriptors ../parent", "give the published descriptor's name"),
    ],
)
def test_invalid_arguments_are_rejected(cli, arguments, expected_message):
    cli.assert_rejected("fetch", *arguments.split(), expected_message=expected_message)
