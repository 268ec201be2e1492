"""Seeded property tests: the readers return the values that were written, and raise only HpdaskError."""

import io
import random

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hpdask import HpdaskError
from hpdask.protocol import Split
from hpdask.readers import delimited, descriptor_text, image_stacks, task_tables
from tests.helpers.strategies import DETERMINISTIC_SETTINGS, FINITE_FLOAT32, MATRIX_SHAPES, REAL_DTYPES
from tests.readers import fuzz


@st.composite
def draw_table_writer(draw):
    """Draw a function that converts rows of cells to the content of a text file."""
    delimiter = draw(st.sampled_from([",", ";", "\t", " ", "|", ", ", " ; ", "   ", "\t "]))
    quote = draw(st.sampled_from(["", '"']))
    indent = draw(st.sampled_from(["", "  "]))
    line_suffix = draw(st.sampled_from(["", delimiter, " "])) + draw(st.sampled_from(["\n", "\r\n", "\r"]))
    preamble = draw(st.sampled_from(["", "\ufeff", "# a, b\n", "\n"]))
    footer = draw(st.sampled_from(["", "\n", "\r\n\r\n"]))

    def format_row(cells):
        return indent + delimiter.join(f"{quote}{cell}{quote}" for cell in cells) + line_suffix

    return lambda rows: (preamble + "".join(map(format_row, rows)) + footer).encode()


@DETERMINISTIC_SETTINGS
@given(
    rows=arrays(np.float32, MATRIX_SHAPES, elements=FINITE_FLOAT32),
    writer=draw_table_writer(),
    number_format=st.sampled_from(["%.9g", "%+.8e", "%.18E", "%r"]),
)
def test_descriptor_text_round_trips(rows, writer, number_format):
    data = writer([[number_format % value for value in row] for row in rows.tolist()])
    parsed_rows = image_stacks.parse_image(data, "ref.csv", None)
    assert parsed_rows.dtype == np.float32 or np.abs(rows).max() >= 2**24  # Wide integers are kept exactly.
    np.testing.assert_array_equal(parsed_rows.astype(np.float32), rows, strict=True)
    max_row_count, dim = image_stacks.estimate_image_shape(data, "ref.csv", None)
    assert max_row_count >= len(rows)
    assert dim == rows.shape[1]


@pytest.mark.parametrize("preamble", ["", "# a, b\n\n% c\n", "\ufeffsep=,\n"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "row_format", ["%g,%g", "%g;%g;", "%g, %g, ", "%g\t%g\t", "%g %g ", "%9g%9g", "%-9g%-9g", " %g %g"]
)
def test_regular_text_takes_the_fast_path(row_format, newline, preamble, monkeypatch):
    """The text spans several of the blocks in which padding and line endings are scanned."""
    monkeypatch.delattr(delimited, "parse_normalized_rows")
    rows = np.random.default_rng(0).integers(-999, 999, (30_000, 2)).astype(np.float32) / 4
    text = preamble + "".join(row_format % tuple(row) + "\n" for row in rows.tolist())
    data = text.replace("\n", newline).encode()
    np.testing.assert_array_equal(descriptor_text.parse_rows(data, "ref.csv", None), rows)
    expected_line_count = len(data.splitlines())
    assert delimited.count_lines(data) == expected_line_count
    assert delimited.count_lines(data.removesuffix(newline.encode())) == expected_line_count


@pytest.mark.parametrize("preamble", [b"", b"\xef\xbb\xbf", b"# a\n"])
def test_first_row_of_empty_cells_is_not_skipped_as_blank(preamble):
    with pytest.raises(HpdaskError, match="column 1 is empty"):
        descriptor_text.parse_rows(preamble + b"  \n1 2 3\n4 5 6\n", "ref.csv", None)


def test_fast_path_agrees_with_normalizing_parser():
    rng = random.Random(0)
    seed_inputs = [
        b"1,2,\n3,4,\n5,6,\n",
        b"  1   2\r\n 33   4\r\n  5  66\r\n",
        b"# a\n\n1 2 \n3 4 \n5 6 \n",
        b"1\t2\t\n3\t4\t\n",
    ]
    comparison_count = 0
    for _ in range(4000):
        buffer = bytearray(rng.choice(seed_inputs))
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(len(buffer) + 1)
            replacement = bytes(rng.choices(b"7,;#  \t\r\n", k=rng.choice([0, 1, 2])))
            buffer[offset : offset + rng.choice([0, 1])] = replacement
        data = bytes(buffer)
        try:
            _, dim = descriptor_text.estimate_shape(data, "ref.csv", None)
            rows = descriptor_text._try_parse_regular(data, "ref.csv", None, dim)
        except HpdaskError:
            continue
        if rows is not None:
            expected_rows = descriptor_text._parse_normalized(data, "ref.csv", None, dim)
            np.testing.assert_array_equal(rows, expected_rows, err_msg=str(data), strict=True)
            comparison_count += 1
    assert comparison_count > 500


@DETERMINISTIC_SETTINGS
@given(rows=arrays(REAL_DTYPES, MATRIX_SHAPES), order=st.sampled_from("CF"), major_version=st.sampled_from([1, 2, 3]))
def test_npy_round_trips(rows, order, major_version):
    with np.errstate(all="ignore"):
        float32_rows = rows.astype(np.float32)
    assume(np.isfinite(float32_rows).all() and float32_rows.any() == rows.any())
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, np.asarray(rows, order=order), version=(major_version, 0))
    try:
        parsed_rows = image_stacks.parse_image(buffer.getvalue(), "ref.npy", None)
    except HpdaskError as error:
        assert "float32 cannot tell" in str(error)
        assert (float32_rows != rows.astype(np.longdouble)).any()
        return
    np.testing.assert_array_equal(parsed_rows.astype(np.float32), float32_rows)
    if rows.dtype.kind in "iu":
        assert parsed_rows.tolist() == rows.tolist()


PAIR_COLUMNS = ["s1", "t1", "idx1", "s2", "t2", "idx2"]
SPLIT = Split("a", ("v_one", "i_café", "7"))

#: (sequence index, image index, patch index)
PATCHES = st.tuples(st.integers(0, 2), st.integers(0, 5), st.integers(0, 65534))


@DETERMINISTIC_SETTINGS
@given(
    pairs=st.lists(st.tuples(PATCHES, PATCHES), min_size=1, max_size=6),
    column_order=st.permutations(range(len(PAIR_COLUMNS))),
    writer=draw_table_writer(),
)
def test_task_table_round_trips(pairs, column_order, writer):
    rows = [[*first_patch, *second_patch] for first_patch, second_patch in pairs]
    text_rows = [PAIR_COLUMNS]
    for s1, t1, idx1, s2, t2, idx2 in rows:
        text_rows.append([SPLIT.test[s1], t1, idx1, SPLIT.test[s2], t2, idx2])
    data = writer([[cells[index] for index in column_order] for cells in text_rows])
    columns, line_numbers = task_tables.parse_task_table(data, "pairs.csv", PAIR_COLUMNS, SPLIT)
    assert np.transpose([columns[name] for name in PAIR_COLUMNS]).tolist() == rows
    lines = data.splitlines()
    for patch_index, line_number in zip(columns["idx1"], line_numbers, strict=True):
        assert str(patch_index) in lines[line_number - 1].decode()


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
@pytest.mark.parametrize("reader_name", fuzz.READERS)
def test_mutated_file_gives_valid_data_or_hpdask_error(reader_name, tmp_path):
    rng = random.Random(0)
    read_file, seed_inputs = fuzz.READERS[reader_name]
    for seed_input in seed_inputs:
        read_file(seed_input, tmp_path)
    mutation_lengths = [0, 1, 1, 1, 4]
    for _ in range(150):
        buffer = bytearray(rng.choice(seed_inputs))
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(len(buffer.rstrip(b"\0")) + 1)
            byte_value = rng.choice([*b'09-.,;" \t\r\n\0\xff', rng.randrange(256)])
            replacement = bytes([byte_value]) * rng.choice(mutation_lengths)
            buffer[offset : offset + rng.choice(mutation_lengths)] = replacement
        fuzz.run_reader(reader_name, bytes(buffer), tmp_path)
