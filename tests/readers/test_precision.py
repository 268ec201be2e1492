"""Values that collapse in float32, and distractor chunks that were never written, are rejected."""

import numpy as np
import pytest
import synthetic
import zarr

import hpdask
from tests.helpers.writers import make_npy_writer, make_text_writer, write_descriptors


def generate_descriptors(transform):
    return {name: transform(stack) for name, stack in synthetic.make_descriptors().items()}


def convert_to_offset_integers(stack):
    return np.rint(40 * stack).astype(np.int64) + 2**30


def offset_every_third_row(stack):
    """Add an offset to every third row, and set the other rows to zero."""
    is_nonzero_row = np.arange(stack.shape[1]) % 3 == 0
    return (1e7 + stack.astype(float)) * is_nonzero_row[:, None]


def offset_first_column(stack):
    stack = stack.astype(float)
    stack[..., 0] += 1e9
    stack[..., 1:] *= 1e-4
    return stack


#: Each case is a transform of the values, and a number format that preserves the result.
COLLAPSING_TRANSFORMS = {
    "integers with an offset": (convert_to_offset_integers, "%d"),
    "floats near one": (lambda stack: 1 + 1e-9 * stack.astype(float), "%.17g"),
    "floats with an offset": (lambda stack: 1e7 + stack.astype(float), "%.6f"),
    "mostly zero rows": (offset_every_third_row, "%f"),
    "one column with an offset": (offset_first_column, "%.17g"),
}


@pytest.mark.parametrize("case", COLLAPSING_TRANSFORMS)
@pytest.mark.parametrize("source_type", ["arrays", "csv", "npy"])
def test_values_that_collapse_in_float32_are_rejected(tasks_directory, case, source_type):
    transform, number_format = COLLAPSING_TRANSFORMS[case]
    source = generate_descriptors(transform)
    if source_type == "csv":
        source = write_descriptors(source, make_text_writer(",", number_format))
    elif source_type == "npy":
        source = write_descriptors(source, make_npy_writer(), "{}.npy")
    with pytest.raises(hpdask.HpdaskError, match=r"float32 cannot tell.*subtract the common offset"):
        hpdask.evaluate(source, tasks_dir=tasks_directory, task="matching")


HARMLESS_TRANSFORMS = {
    "unit scale": lambda stack: stack / 3,
    "small scale": lambda stack: stack * 1e-20,
    "large scale": lambda stack: stack * 1e20,
    "offset of 1000": lambda stack: stack + 1000,
    "large constant column": lambda stack: np.concatenate([stack, np.full_like(stack[..., :1], 1e9 + 0.1)], axis=2),
    "constant": lambda stack: np.full_like(stack, 0.1),
}


@pytest.mark.parametrize("case", HARMLESS_TRANSFORMS)
def test_float64_has_the_scores_of_its_float32_rounding(tasks_directory, case):
    float64_sequences = generate_descriptors(lambda stack: HARMLESS_TRANSFORMS[case](stack.astype(float)))
    sources = {
        "float32": {name: stack.astype(np.float32) for name, stack in float64_sequences.items()},
        "float64": float64_sequences,
        "text": write_descriptors(float64_sequences, make_text_writer(",", "%.18e")),
    }
    matching_ap = hpdask.evaluate(sources, tasks_dir=tasks_directory, task="matching").matching_ap
    assert (matching_ap == matching_ap.sel(descriptor="float32")).all()


def test_sequence_that_release_010_rounded_is_read_again(tasks_directory, monkeypatch):
    source = write_descriptors(generate_descriptors(convert_to_offset_integers), make_npy_writer(), "{}.npy")
    with monkeypatch.context() as patch:
        patch.setattr("hpdask.kernels.profiles.profile_images", lambda *arguments: ([], None))
        patch.setattr("hpdask.readers.validation.validate_rows", lambda rows, locate_row: rows.astype(np.float32))
        hpdask.ingest(source)
    with pytest.raises(hpdask.HpdaskError, match="float32 cannot tell"):
        hpdask.evaluate(source, tasks_dir=tasks_directory, task="matching")


@pytest.mark.parametrize("fill_value", [0, 1])
def test_unwritten_inner_chunk_of_a_shard_is_rejected(cli, descriptor_directory, tasks_directory, fill_value):
    rows = np.random.default_rng(0).normal(size=(3000, 24)).astype(np.float32)
    rows[2500:] = fill_value
    array = zarr.create_array(
        "extra.zarr",
        shape=rows.shape,
        dtype=np.float32,
        chunks=(500, 12),
        shards=(1500, 24),
        fill_value=fill_value,
        config={"write_empty_chunks": True},
    )
    array[:2000] = rows[:2000]
    array[2000:, :12] = rows[2000:, :12]
    command = ["evaluate", descriptor_directory, "--tasks-dir", tasks_directory, "--task=retrieval", "--distractors"]
    cli.assert_rejected(*command, "extra.zarr", expected_message="a shard lacks the chunk of row 2001")
    assert len(hpdask.check("extra.zarr")) == 1

    array[:] = rows  # The last chunks now exist, and hold only the fill value.
    np.save("extra.npy", rows)
    assert cli(*command, "extra.zarr").stdout == cli(*command, "extra.npy", "--store=other.zarr").stdout
