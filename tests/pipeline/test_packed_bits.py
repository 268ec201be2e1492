"""Packed bits are never scored as numbers by default, in whatever encoding they are saved.

Detection is statistical, so it is tested on real ORB and SIFT. The other tests use synthetic descriptors.
"""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
import synthetic

import hpdask
from tests.helpers.records import load_expected_record
from tests.helpers.writers import load_descriptors, make_npy_writer, make_text_writer, write_descriptors

WORD_TYPES = ["<u2", "<i2", "<u4", "<i4", "<u8", "<i8", ">u4"]


def map_arrays(function, arrays):
    return {sequence: function(stack) for sequence, stack in arrays.items()}


def view_arrays(arrays, dtype):
    return {sequence: stack.view(dtype) for sequence, stack in arrays.items()}


def make_packed_arrays(bit_count=256):
    return map_arrays(lambda stack: np.packbits(stack > 0, axis=2), synthetic.make_descriptors(dim=bit_count))


def make_quantised_arrays():
    """Return integers in 0..255 that are plain numbers."""
    return map_arrays(
        lambda stack: np.rint(128 + 30 * stack).clip(0, 255).astype(np.int64), synthetic.make_descriptors()
    )


def compute_matching_score(source, tasks_directory, **options):
    return hpdask.evaluate(source, tasks_dir=tasks_directory, split="full", task="matching", **options).headline.item()


@pytest.fixture(scope="module")
def orb_arrays(small_dataset):
    return map_arrays(lambda stack: stack.astype(np.uint8), load_descriptors(small_dataset / "descriptors/orb"))


@pytest.fixture(scope="module")
def sift_arrays(small_dataset):
    return map_arrays(lambda stack: stack.astype(np.int64), load_descriptors(small_dataset / "descriptors/sift", ";"))


@pytest.fixture
def real_tasks_directory(small_dataset):
    return small_dataset / "tasks"


def pad_columns(stack):
    """Append zeros, so that three quarters of the columns are padding."""
    return np.pad(stack, ((0, 0), (0, 0), (0, 3 * stack.shape[2])))


def fill_most_rows(stack, fill_value=0):
    """Replace 7 of every 10 rows with `fill_value`."""
    is_retained = np.arange(stack.shape[1]) % 10 < 3
    return np.where(is_retained[:, None], stack, fill_value)


PACKED_ENCODINGS = {
    "bytes": lambda stack: stack,
    "zero rows": fill_most_rows,
    "filler rows": lambda stack: fill_most_rows(stack, 255),
    "zero columns": pad_columns,
    "negative filler rows": lambda stack: fill_most_rows(stack.astype(int), -1),
    "negative padding": lambda stack: pad_columns(stack.astype(int) + 1) - 1,
    "signed bytes": lambda stack: stack.view(np.int8),
    "divided by 255": lambda stack: stack / 255,
    "divided by 256": lambda stack: stack / 256,
    "float16": lambda stack: (stack / 255).astype(np.float16),
    "three decimals": lambda stack: (stack / 255).round(3),
    "centred and padded": lambda stack: pad_columns(fill_most_rows(stack / 127.5 - 1)),
    "doubled": lambda stack: 2 * stack.astype(int),
    "padded words": lambda stack: pad_columns(fill_most_rows(stack)).view(np.uint32),
    "words as float32": lambda stack: stack.view(np.uint32).astype(np.float32),
    "words as float64": lambda stack: stack.view(np.uint64).astype(np.float64),
    **{dtype: functools.partial(np.ndarray.view, dtype=dtype) for dtype in WORD_TYPES},
}

QUANTISED_ENCODINGS = {
    "bytes": lambda stack: stack,
    "zero columns": pad_columns,
    "signed": lambda stack: stack - 128,
    "divided by 255": lambda stack: stack / 255,
    "divided by 512": lambda stack: stack / 512,
    "16 bits": lambda stack: stack * 257,
    "32 bits": lambda stack: stack << 24,
    "64 bits": lambda stack: stack.astype(np.uint64) << 56,
}


@pytest.mark.parametrize("encoding", PACKED_ENCODINGS)
def test_real_orb_needs_a_stated_distance(orb_arrays, real_tasks_directory, encoding):
    with pytest.raises(hpdask.HpdaskError, match=r"packed bits.*distance='hamming'"):
        compute_matching_score(map_arrays(PACKED_ENCODINGS[encoding], orb_arrays), real_tasks_directory)


@pytest.mark.parametrize("dtype", WORD_TYPES)
def test_hamming_on_words_gives_the_official_score(orb_arrays, real_tasks_directory, reference_data, dtype):
    score = compute_matching_score(view_arrays(orb_arrays, dtype), real_tasks_directory, distance="hamming")
    expected_score = load_expected_record(reference_data, "small-orb_bits-l2")["headline"]["matching"]
    assert score == pytest.approx(expected_score, abs=1e-9)


@pytest.mark.parametrize("encoding", QUANTISED_ENCODINGS)
def test_real_sift_needs_no_stated_distance(sift_arrays, real_tasks_directory, reference_data, encoding):
    score = compute_matching_score(map_arrays(QUANTISED_ENCODINGS[encoding], sift_arrays), real_tasks_directory)
    expected_score = load_expected_record(reference_data, "small-sift-l2")["headline"]["matching"]
    tolerance = 1e-5 if encoding == "divided by 255" else 1e-9  # rounding k / 255 breaks ties
    assert score == pytest.approx(expected_score, abs=tolerance)


@pytest.mark.parametrize("scale", [127, 32767])
def test_saturating_quantised_outputs_need_no_stated_distance(sift_arrays, real_tasks_directory, scale):
    """Their values are about as uniform as those of packed bytes."""
    projection = np.random.default_rng(0).normal(size=(128, 64))
    projected_arrays = map_arrays(lambda stack: (stack - 26) @ projection, sift_arrays)
    deviation = np.concatenate(list(projected_arrays.values()), axis=1).std()
    quantised_arrays = map_arrays(lambda stack: np.rint(scale * np.tanh(stack / deviation)), projected_arrays)
    score = compute_matching_score(quantised_arrays, real_tasks_directory)
    assert score == compute_matching_score(quantised_arrays, real_tasks_directory, distance="l2")
    assert score > 0.5


@pytest.mark.parametrize(
    "transform",
    [lambda stack: np.rint(7.5 + 7.5 * np.tanh(stack)) / 15, np.tanh, lambda stack: stack % 1],
    ids=["16 levels", "saturating", "uniform"],
)
def test_coarsely_quantised_and_uniform_floats_need_no_stated_distance(tasks_directory, transform):
    arrays = map_arrays(transform, synthetic.make_descriptors())
    assert hpdask.evaluate(arrays, tasks_dir=tasks_directory, task="matching").distance.item() == "l2"


def test_packed_bytes_are_rejected_until_a_distance_is_stated_or_stored(cli, tasks_directory):
    packed_directory = synthetic.write_descriptors(Path("packed"), make_packed_arrays())
    quantised_directory = synthetic.write_descriptors(Path("quantised"), make_quantised_arrays())
    command = ["evaluate", "--tasks-dir", tasks_directory]
    remedies = ["--distance hamming", "--distance l2"]
    assert (
        "quantised"
        in cli.assert_rejected(*command, packed_directory, quantised_directory, expected_message=remedies).stdout
    )
    assert "packed bits" in cli("ingest", packed_directory).stderr
    packed_directory.rename("moved")  # "packed" now refers to the stored name
    cli.assert_rejected(*command, "packed", expected_message="--distance hamming")
    cli(*command, "packed", "--distance", "l2")
    cli("ingest", "packed", "--distance", "hamming")
    Path("moved").rename(packed_directory)
    assert "distance hamming" in cli(*command, packed_directory).stdout


def test_signed_bytes_are_treated_as_packed_bits(tasks_directory):
    unsigned_arrays = make_packed_arrays()
    signed_arrays = view_arrays(unsigned_arrays, np.int8)
    with pytest.raises(hpdask.HpdaskError, match="distance='hamming'"):
        hpdask.evaluate(signed_arrays, tasks_dir=tasks_directory)
    options = {"distance": "hamming", "tasks_dir": tasks_directory}
    # `provenance` contains the digest of the stored values, which depends on their sign.
    expected_scores = hpdask.evaluate(unsigned_arrays, **options).drop_vars(["provenance", "scored_at"])
    assert hpdask.evaluate(signed_arrays, **options).drop_vars(["provenance", "scored_at"]).equals(expected_scores)


def test_stored_hamming_distance_is_dropped_when_the_files_become_plain_bytes(cli, tasks_directory):
    directory = synthetic.write_descriptors(Path("run"), make_packed_arrays())
    cli("ingest", directory, "--distance", "hamming")
    synthetic.write_descriptors(directory, make_quantised_arrays())
    command = ["evaluate", directory, "--tasks-dir", tasks_directory]
    assert "distance l2" in cli(*command).stdout
    assert "look like plain numbers" in cli(*command, "--distance", "hamming").stderr


@pytest.mark.parametrize("encoding", ["words as float32", "words as float64", "divided by 255"])
def test_hamming_rejects_floats_that_are_not_the_exact_words(tasks_directory, encoding):
    arrays = map_arrays(PACKED_ENCODINGS[encoding], make_packed_arrays())
    with pytest.raises(hpdask.HpdaskError, match="hamming needs"):
        compute_matching_score(arrays, tasks_directory, distance="hamming")


@pytest.mark.parametrize(
    "round_words",
    [
        lambda stack: stack.view(np.uint32).astype(np.float32).astype(np.int64),
        lambda stack: stack.view(np.uint64) >> 11 << 11,
        lambda stack: np.strings.mod("%g", stack.view(np.uint32)).astype(float),
        lambda stack: np.strings.mod("%.9g", stack.view(np.uint32)).astype(float),
    ],
    ids=["float32", "float64", "6 digits", "9 digits"],
)
def test_hamming_rejects_words_that_were_rounded(tasks_directory, round_words):
    with pytest.raises(hpdask.HpdaskError, match="these words were rounded"):
        compute_matching_score(map_arrays(round_words, make_packed_arrays()), tasks_directory, distance="hamming")


def test_hamming_rejects_plain_wide_integers(tasks_directory):
    arrays = map_arrays(QUANTISED_ENCODINGS["16 bits"], make_quantised_arrays())
    with pytest.raises(hpdask.HpdaskError, match="look like plain numbers"):
        compute_matching_score(arrays, tasks_directory, distance="hamming")


@pytest.mark.parametrize("dtype", [np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("suffix", ["csv", "npy"])
def test_words_are_preserved_by_files_the_store_and_export(tasks_directory, dtype, suffix):
    byte_arrays = make_packed_arrays(bit_count=128)
    byte_arrays["v_one"][3] = 0  # an image whose values fit in a byte, in a sequence of words
    word_arrays = view_arrays(byte_arrays, dtype)
    np.save("bytes.npy", byte_arrays["i_one"][1])
    np.save("words.npy", word_arrays["i_one"][1])
    writer = make_text_writer(number_format="%d") if suffix == "csv" else make_npy_writer()
    hpdask.ingest(write_descriptors(word_arrays, writer, f"{{}}.{suffix}"), name="words")
    options = {"tasks_dir": tasks_directory, "distance": "hamming"}
    expected_scores = hpdask.evaluate(byte_arrays, distractors="bytes.npy", **options)
    scores = hpdask.evaluate("words", distractors="words.npy", **options)
    for variable in ("query_ap", "matching_ap", "verification_ap"):
        np.testing.assert_array_equal(scores[variable], expected_scores[variable])
    assert json.loads(hpdask.table(format="json"))[0]["rows"][0]["bytes"] == 16
    hpdask.export("words", "exported")
    np.testing.assert_array_equal(np.loadtxt("exported/v_one/e1.csv", dtype, delimiter=","), word_arrays["v_one"][1])


@pytest.mark.parametrize("command_name", ["evaluate", "ingest"])
def test_shared_hamming_option_rejects_plain_numbers(cli, tasks_directory, command_name):
    packed_arrays = make_packed_arrays(bit_count=64)
    arrays_by_name = {
        "quantised": make_quantised_arrays(),
        "packed": packed_arrays,
        "bits": map_arrays(lambda stack: np.unpackbits(stack, axis=2), packed_arrays),
    }
    sources = [synthetic.write_descriptors(Path(name), arrays) for name, arrays in arrays_by_name.items()]
    command = [command_name, *sources, "--distance=hamming"]
    if command_name == "evaluate":
        command += ["--tasks-dir", tasks_directory, "--split=full", "--task=matching"]
    cli.assert_rejected(*command, expected_message=["quantised: its bytes look", "quantised=hamming"])
    assert list(hpdask.list_descriptors().index) == ["bits", "packed"]
    cli(*command, "--distance=quantised=hamming")


@pytest.mark.parametrize("bit_count", [8, 32, 256])
@pytest.mark.parametrize("group_separator", ["", ","])
def test_unseparated_bits_are_rejected(cli, tasks_directory, bit_count, group_separator):
    def format_bits(rows):
        lines = []
        for packed_row in rows.tolist():
            lines.append(group_separator.join(f"{byte:08b}" for byte in packed_row) + "\n")
        return "".join(lines)

    directory = write_descriptors(make_packed_arrays(bit_count), format_bits)
    cli.assert_rejected("evaluate", directory, "--tasks-dir", tasks_directory, expected_message="delimiter")


def test_packed_bits_are_detected_without_stored_profiles(tasks_directory, monkeypatch):
    """Release 0.1.0 stored no bit statistics for floats."""
    with monkeypatch.context() as patch:
        patch.setattr("hpdask.kernels.profiles.profile_images", lambda *arguments: ([], None))
        hpdask.ingest(map_arrays(PACKED_ENCODINGS["divided by 255"], make_packed_arrays()), name="scaled")
    (manifest_path,) = Path("hpdask.zarr/manifests").glob("*/zarr.json")
    assert "sample_row_count" not in manifest_path.read_text()
    with pytest.raises(hpdask.HpdaskError, match="packed bits"):
        compute_matching_score("scaled", tasks_directory)
    hpdask.ingest(make_quantised_arrays(), name="profiled", store="current.zarr")
    (manifest_path,) = Path("current.zarr/manifests").glob("*/zarr.json")
    assert "sample_row_count" in manifest_path.read_text()
