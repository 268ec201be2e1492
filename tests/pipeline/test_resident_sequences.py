"""Unnamed arrays and models are scored from memory where that is possible, with the same scores."""

import numpy as np
import pytest
import synthetic

import hpdask
from hpdask.execution import memory
from hpdask.store import groups
from tests.pipeline.helpers import truncate_queries


def copy_unaligned(stack):
    return np.frombuffer(b"\0" + stack.tobytes(), stack.dtype, offset=1).reshape(stack.shape)


LAYOUTS = {
    "contiguous": np.ascontiguousarray,
    "Fortran order": np.asfortranarray,
    "strided": lambda stack: np.repeat(stack, 2, axis=-1)[..., ::2],
    "big-endian": lambda stack: stack.astype(">f4"),
    "float64": lambda stack: stack.astype(np.float64),
    "unaligned": copy_unaligned,
}


@pytest.fixture
def written_sequences(monkeypatch):
    """The paths of the sequences that are written to any store."""
    paths = []
    write_group = groups.write_group

    def record_write(store, path, attributes, arrays=None, **options):
        if arrays and "descriptors" in arrays:
            paths.append(path)
        return write_group(store, path, attributes, arrays, **options)

    monkeypatch.setattr(groups, "write_group", record_write)
    return paths


def assert_same_scores(scores, expected_scores):
    for name, expected_values in expected_scores.data_vars.items():
        if expected_values.dtype.kind == "f":
            np.testing.assert_array_equal(scores[name].values, expected_values.values, err_msg=name)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays_are_neither_written_nor_modified(layout, tasks_directory, written_sequences):
    original_arrays = synthetic.make_descriptors()
    arrays = {sequence: LAYOUTS[layout](stack.copy()) for sequence, stack in original_arrays.items()}
    scores = hpdask.evaluate(arrays, tasks_dir=tasks_directory)
    assert not written_sequences
    for sequence, stack in arrays.items():
        np.testing.assert_array_equal(stack, original_arrays[sequence])
        assert stack.flags.writeable or layout == "unaligned"
    assert_same_scores(scores, hpdask.evaluate(original_arrays, name="stored", tasks_dir=tasks_directory))
    assert written_sequences


def test_copies_beyond_the_spare_memory_are_written(tasks_directory, written_sequences, monkeypatch):
    arrays = synthetic.make_descriptors()
    expected_scores = hpdask.evaluate(arrays, tasks_dir=tasks_directory, memory_limit="2GB")
    assert not written_sequences  # the caller's own arrays take no memory

    converted_arrays = {sequence: stack.astype(np.float64) for sequence, stack in arrays.items()}
    scores = hpdask.evaluate(converted_arrays, tasks_dir=tasks_directory, memory_limit="2GB")
    assert_same_scores(scores, expected_scores)
    sequence_count = len(written_sequences)

    written_sequences.clear()
    monkeypatch.setattr(memory, "compute_spare_bytes", lambda: max(stack.nbytes for stack in arrays.values()))
    assert_same_scores(hpdask.evaluate(converted_arrays, tasks_dir=tasks_directory), expected_scores)
    assert 0 < len(written_sequences) < sequence_count


def test_a_later_call_sees_changed_arrays_and_task_files(tasks_directory):
    arrays = synthetic.make_descriptors()
    first_scores = hpdask.evaluate(arrays, tasks_dir=tasks_directory)
    for sequence, stack in synthetic.make_descriptors(1).items():
        arrays[sequence][:] = stack
    truncate_queries(tasks_directory, 5)
    scores = hpdask.evaluate(arrays, tasks_dir=tasks_directory)
    assert scores.sizes["query"] == 5 < first_scores.sizes["query"]
    assert_same_scores(scores, hpdask.evaluate(arrays, name="stored", tasks_dir=tasks_directory))
