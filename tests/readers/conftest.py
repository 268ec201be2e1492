"""Synthetic data and assertions for the tests of file formats."""

import functools
import json

import numpy as np
import pytest
import synthetic

import hpdask
from tests.helpers.records import assert_scores_match


@pytest.fixture(scope="session")
def sample_descriptors():
    """`{value type: {sequence: float32 array[16, patches, dim]}}`. The floats have two columns."""
    return {
        "floats": {name: 128 + 30 * stack for name, stack in synthetic.make_descriptors(dim=2).items()},
        "bytes": {name: np.rint(40 * stack).clip(0, 255) for name, stack in synthetic.make_descriptors().items()},
        "bits": {name: (stack > 0).astype(np.float32) for name, stack in synthetic.make_descriptors(dim=32).items()},
    }


@pytest.fixture(scope="session")
def sample_tasks_directory(tmp_path_factory):
    """Read-only task files. With few queries the distractors cover most patches, as the 1-based check requires."""
    return synthetic.write_tasks(tmp_path_factory.mktemp("sample") / "tasks", queries=30)


@pytest.fixture(scope="session")
def get_expected_record(sample_descriptors, sample_tasks_directory, tmp_path_factory):
    """Return the scores of a value type. They come from in-memory arrays, so no descriptor file reader affects them."""

    @functools.cache
    def compute_record(value_type):
        directory = tmp_path_factory.mktemp("expected")
        hpdask.evaluate(
            {value_type: sample_descriptors[value_type]},
            tasks_dir=sample_tasks_directory,
            split="full",
            store=directory / "store",
            json=directory / "records.json",
        )
        (record,) = json.loads((directory / "records.json").read_text())
        return record

    return compute_record


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    """One store for a module's tests, so that a format is scored again only if it parses to different values."""
    return tmp_path_factory.mktemp("formats") / "store"


@pytest.fixture
def assert_accepted(cli, get_expected_record, sample_tasks_directory, shared_store):
    """Assert that `source` has the scores of the sample descriptor `value_type`, and that `check` reports no error."""

    def assert_source_accepted(source, value_type="floats", tasks_directory=sample_tasks_directory):
        options = ["--tasks-dir", tasks_directory, "--split", "full", "--store", shared_store, "--overwrite"]
        (record,) = cli.evaluate_json(source, *options)
        assert_scores_match(record, get_expected_record(value_type))
        assert hpdask.check(source, tasks_directory) == []

    return assert_source_accepted


@pytest.fixture
def assert_rejected(cli, sample_tasks_directory, shared_store):
    """Assert that `evaluate` and `check` both fail with all `phrases`. `check` gets `tasks_directory` if it is set."""

    def assert_source_rejected(source, *phrases, tasks_directory=None):
        options = ["--tasks-dir", tasks_directory or sample_tasks_directory, "--split", "full", "--store", shared_store]
        assert not cli.assert_rejected("evaluate", source, *options, "--overwrite", expected_message=phrases).stdout
        check_output = cli.assert_rejected("check", tasks_directory or source, expected_message="problem").stdout
        for phrase in phrases:
            assert phrase in check_output

    return assert_source_rejected
