import hashlib

import pytest
import synthetic

from hpdask.protocol import official
from tests.helpers import patch_data
from tests.helpers.records import extract_scores


def compute_git_blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


@pytest.fixture
def compute_scores(cli, tasks_directory):
    """A function that runs `hpdask evaluate` on the synthetic tasks, and returns the scores of each JSON record."""

    def run_evaluate(*arguments):
        records = cli.evaluate_json(*arguments, "--tasks-dir", tasks_directory)
        return [extract_scores(record) for record in records]

    return run_evaluate


@pytest.fixture
def pixels():
    """The arrays of a patch set, which is in the store with sampled tasks."""
    return patch_data.store_patches_with_tasks()


@pytest.fixture
def mock_official_tasks_directory(tmp_path, monkeypatch):
    """Small task files for the official split a, whose blob ids replace the official ones."""
    split = official.SPLITS["a"]
    sequences = [split.train[0], *split.test, split.train[1]]
    patch_counts = dict.fromkeys(sequences, 5)
    directory = synthetic.write_tasks(tmp_path / "mock_official", patch_counts, pairs=50, queries=20)
    for path in directory.glob("*_split-a.csv"):
        assert path.name in official.BLOB_IDS
        monkeypatch.setitem(official.BLOB_IDS, path.name, compute_git_blob_id(path.read_bytes()))
    return directory
