"""Downloading the official task files on first use, from a server on the loopback interface."""

import socket

import pytest

import hpdask
from hpdask import config
from tests.helpers.servers import start_web_server
from tests.pipeline.helpers import make_official_size_arrays, replace_line


@pytest.fixture
def download_directory(monkeypatch, tmp_path):
    directory = tmp_path / "downloads"
    monkeypatch.setattr(config, "get_tasks_directory", lambda: directory)
    return directory


def test_task_files_are_downloaded_once_and_verified(mock_official_tasks_directory, download_directory, monkeypatch):
    arrays = make_official_size_arrays("a")
    with start_web_server(mock_official_tasks_directory) as (url, requested_paths):
        monkeypatch.setenv("HPDASK_TASKS_URL", url)
        expected_scores = hpdask.evaluate(arrays, task="retrieval").drop_vars("scored_at")
        assert expected_scores.tasks.item() == "official"
        assert hpdask.evaluate(arrays, task="retrieval").drop_vars("scored_at").identical(expected_scores)
        assert requested_paths == ["/retr_queries_split-a.csv", "/retr_distractors_split-a.csv"]
        replace_line(download_directory / "retr_queries_split-a.csv", 5, None)
        assert hpdask.evaluate(arrays, task="retrieval").drop_vars("scored_at").identical(expected_scores)
        assert requested_paths[2:] == ["/retr_queries_split-a.csv"]


def test_failed_download_reports_the_cause_and_the_urls(tasks_directory, download_directory, monkeypatch):
    arrays = make_official_size_arrays("a")
    with start_web_server(tasks_directory) as (url, _), socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))  # it never listens, so connections are refused
        _, closed_port = closed_socket.getsockname()
        expected_causes = {
            url: "blob id",
            f"{url}/absent": "404",
            f"http://127.0.0.1:{closed_port}": "Connection refused",
        }
        for base_url, expected_cause in expected_causes.items():
            monkeypatch.setenv("HPDASK_TASKS_URL", base_url)
            with pytest.raises(hpdask.HpdaskError, match=expected_cause) as error_info:
                hpdask.evaluate(arrays, task="retrieval")
            assert f"{base_url}/retr_distractors_split-a.csv" in str(error_info.value)
            assert f"put them in {download_directory}" in str(error_info.value)
            assert not list(download_directory.iterdir())
