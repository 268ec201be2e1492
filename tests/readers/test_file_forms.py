"""Each format of descriptor files gives the scores of the original arrays, or an error that names the cause."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import synthetic

import hpdask
from tests.helpers.writers import (
    LFS_POINTER,
    add_ignored_files,
    make_npy_writer,
    make_pandas_writer,
    make_savetxt_writer,
    make_text_writer,
    pack_archive,
    write_content,
    write_descriptors,
)

format_csv = make_text_writer()
format_fixed_csv = make_text_writer(number_format="%.8e")
format_aligned_columns = make_text_writer("", "%17.8e")
encode_npy = make_npy_writer()


@pytest.fixture
def floats(sample_descriptors):
    return sample_descriptors["floats"]


def format_opencv_matrix(rows):
    text = make_text_writer(", ", line_suffix=";\n ")(rows).removesuffix(";\n ")
    return f"[{text}]"


TEXT_WRITERS = {
    "numpy": make_savetxt_writer(),
    "numpy with a comment": make_savetxt_writer(delimiter=",", header="mean, std\nof each patch"),
    "banner comment": make_text_writer(" ", header="########\n### SIFT 128 ###\n########\n"),
    "pandas": make_pandas_writer(),
    "pandas with quotes": make_pandas_writer(quoting=csv.QUOTE_ALL),
    "pandas with tabs": make_pandas_writer(sep="\t"),
    "semicolons": make_text_writer(";"),
    "pipes": make_text_writer("|"),
    "padded": make_text_writer(" , ", "%20.9g", line_prefix=" ", line_suffix="  \n"),
    "commas padded with tabs": make_text_writer(",\t"),
    "MATLAB save with spaces": format_aligned_columns,
    "MATLAB save with tabs": make_text_writer("\t", "%17.8e", line_suffix="\t\r\n"),
    "MATLAB comment": make_text_writer(" ", header="% descriptors\n"),
    "OpenCV CSV": make_text_writer(", "),
    "OpenCV matrix": format_opencv_matrix,
    "trailing comma": make_text_writer(line_suffix=",\n"),
    "trailing semicolon and space": make_text_writer("; ", line_suffix="; \n"),
    "trailing space": make_text_writer(" ", line_suffix=" \n"),
    "CRLF": make_text_writer(line_suffix="\r\n"),
    "CR": make_text_writer(line_suffix="\r"),
    "Python csv module on Windows": make_text_writer(line_suffix="\r\r\n"),
    "BOM": make_text_writer(header="\ufeff"),
    "Excel sep line": make_text_writer(";", header="\ufeffsep=;\r\n", line_suffix="\r\n"),
    "trailing blank lines": make_text_writer(footer="\n  \r\n\n"),
    "leading blank line": make_text_writer(header="\n"),
    "no final newline": lambda rows: format_fixed_csv(rows).removesuffix("\n"),
    "Ctrl-Z": make_text_writer(footer="\x1a"),
    "padded quotes": make_text_writer(", ", '"%.9g"'),
    "signs and exponents": make_text_writer(number_format="%+.8E"),
}


@pytest.mark.parametrize("format_name", TEXT_WRITERS)
def test_text_format_is_accepted(assert_accepted, floats, format_name):
    assert_accepted(write_descriptors(floats, TEXT_WRITERS[format_name]))


@pytest.mark.parametrize("file_template", ["{}.txt", "{}.tsv", "{}.CSV"])
def test_other_suffixes_and_upper_case_names_are_accepted(assert_accepted, floats, file_template):
    sequences = {name.upper(): stack for name, stack in floats.items()}
    assert_accepted(write_descriptors(sequences, format_csv, file_template))


def test_boolean_literals_are_accepted(assert_accepted, sample_descriptors):
    bits = dict(sample_descriptors["bits"])
    write_descriptors({"i_two": bits.pop("i_two") > 0}, make_pandas_writer())
    assert_accepted(write_descriptors(bits, make_npy_writer(np.uint8), "{}.npy"), "bits")


@pytest.mark.parametrize(
    ("value_type", "dtype", "order"),
    [
        *(("floats", dtype, order) for dtype in ("<f4", ">f4", ">f8", "g") for order in "CF"),
        *(("bytes", dtype, "F") for dtype in ("u1", ">i2", "<u8", ">f2")),
        *(("bits", dtype, "C") for dtype in ("?", "i1")),
    ],
)
def test_npy_dtype_and_order_are_accepted(assert_accepted, sample_descriptors, value_type, dtype, order):
    writer = make_npy_writer(lambda rows: rows.astype(dtype, order))
    assert_accepted(write_descriptors(sample_descriptors[value_type], writer, "{}.npy"), value_type)


@pytest.mark.parametrize("prefix", ["", "./", "sift/", "data/descriptors/café 1/"])
@pytest.mark.parametrize("archive_name", ["mine.zip", "mine.tar.gz"])
def test_archive_with_member_prefix_is_accepted(assert_accepted, floats, shared_store, archive_name, prefix):
    directory = add_ignored_files(write_descriptors(floats, directory="unpacked"))
    assert_accepted(pack_archive(directory, archive_name, prefix))
    assert hpdask.list_descriptors(store=shared_store).source["mine"] == str(Path(archive_name).resolve())


@pytest.mark.parametrize("archive_name", ["mine.tgz", "mine.tar", "mine.ZIP"])
def test_archive_with_interleaved_sequences_is_accepted(assert_accepted, floats, archive_name):
    directory = write_descriptors(floats, encode_npy, "{}.npy", directory="unpacked")
    assert_accepted(pack_archive(directory, archive_name, sort_key=lambda path: path.name))


def test_ignored_files_symlinks_and_unicode_paths_are_accepted(assert_accepted, floats):
    directory = add_ignored_files(write_descriptors(floats, directory="my résumé 記述子"))
    for link_name, target in (("v_two", "sequence"), ("v_one/e2.csv", "file")):
        (directory / link_name).rename(target)
        (directory / link_name).symlink_to(Path(target).resolve())
    (directory / "loop").symlink_to("loop")
    Path("link").symlink_to(directory)
    assert_accepted(directory)
    assert_accepted("link")


def insert_nan(writer, columns=slice(None)):
    """Return a writer that writes NaN in `columns` of the fifth row."""

    def format_rows(rows):
        rows = rows.copy()
        rows[4, columns] = np.nan
        return writer(rows)

    return format_rows


def use_decimal_commas(writer):
    return lambda rows: writer(rows).replace(".", ",")


def scale_values(writer, factor):
    return lambda rows: writer(rows.astype(np.float64) * factor)


def format_with_sparse_index(rows):
    return pd.DataFrame(rows, index=7 + 3 * np.arange(len(rows))).to_csv(header=False)


#: Each case is a writer for every file, followed by the expected phrases of the error.
AMBIGUOUS_FORMATS = {
    "pandas header": (make_pandas_writer(header=True), "line 1: numbers the columns, so it is a header row"),
    "1-based header": (make_text_writer(header="1,2\n"), "it is a header row"),
    "text header": (make_text_writer(header="mean,std\n"), "line 1: column 1 is 'mean'", "remove any header"),
    "title": (make_text_writer(header="Descriptors\n"), "remove any header, title or comment line"),
    "row count line": (make_text_writer(" ", header="166\n"), "line 1: has 1 columns", "header or title"),
    "footer": (make_text_writer(footer="# done\n"), "remove any header, title or comment line"),
    "pandas index": (make_pandas_writer(index=True), "the first column numbers the rows, so it is an index"),
    "pandas defaults": (
        make_pandas_writer(index=True, header=True),
        "line 1: column 1 is empty, so this is a header row",
    ),
    "index with gaps": (format_with_sparse_index, "it is an index"),
    "label column": (make_text_writer(line_prefix="patch,"), "if the first column is an index or a label"),
    "decimal commas and semicolons": (make_pandas_writer(sep=";", decimal=","), "write decimal points"),
    "decimal commas and tabs": (make_pandas_writer(sep="\t", decimal=","), "write decimal points"),
    "decimal commas and spaces": (use_decimal_commas(make_text_writer(" ")), "write decimal points"),
    "decimal commas in quotes": (make_pandas_writer(decimal=","), "write decimal points"),
    "decimal commas and commas": (use_decimal_commas(make_text_writer(number_format="%.5f")), "write decimal points"),
    "transposed": (lambda rows: format_csv(rows.T), "look transposed"),
    "Git LFS": (lambda rows: LFS_POINTER, "git lfs pull"),
    "UTF-16": (lambda rows: make_text_writer("\t")(rows).encode("utf-16"), "save the file as UTF-8"),
    "NaN from NumPy": (insert_nan(format_csv), "line 5: column 1 is NaN", "Flat patches"),
    "NaN from pandas": (insert_nan(make_pandas_writer()), "line 5: column 1 is empty", "Flat patches"),
    "NaN between tabs": (insert_nan(make_pandas_writer(sep="\t")), "line 5: column 1 is empty"),
    "NaN between spaces": (insert_nan(make_pandas_writer(sep=" ")), "line 5: column 1 is empty"),
    "NaN from C++": (insert_nan(make_pandas_writer(na_rep="-nan(ind)")), "line 5", "Flat patches"),
    "NaN in aligned columns": (
        insert_nan(lambda rows: format_aligned_columns(rows).replace("nan", "   ")),
        "line 5: column 1 is empty",
    ),
    "Excel division error in first row": (make_text_writer(header="#DIV/0!,#DIV/0!\n"), "line 1", "Flat patches"),
    "Excel lookup error in first row": (make_text_writer(header="#N/A,#N/A\n"), "line 1", "Flat patches"),
    "column overflow in first row": (make_text_writer("\t", header="####\t####\n"), "line 1", "widen its columns"),
    "column overflow in first cell": (make_text_writer(" ", header="##### 0.5\n"), "line 1", "widen its columns"),
    "comment without a space": (
        make_text_writer(header="#SIFT descriptors\n"),
        "remove any header, title or comment line",
    ),
    "leading delimiter": (make_text_writer("\t", line_prefix="\t"), "remove the extra separator"),
    "different trailing delimiter": (make_text_writer(line_suffix=";\n"), "use one separator throughout"),
    "empty last cell": (insert_nan(make_pandas_writer(), columns=1), "line 5: has 1 columns", "its last cell is empty"),
    "float32 underflow": (scale_values(format_csv, 1e-60), "too small for float32"),
}


@pytest.mark.parametrize("case", AMBIGUOUS_FORMATS)
def test_ambiguous_format_is_rejected(assert_rejected, floats, case):
    writer, *phrases = AMBIGUOUS_FORMATS[case]
    assert_rejected(write_descriptors(floats, writer), *phrases)


ROW_COUNT = synthetic.PATCH_COUNTS["v_one"]

#: Each case is the suffix and the writer of one file of `v_one`, and the expected phrase of the error.
INVALID_FILES = {
    "empty": ("csv", lambda rows: "", "is empty"),
    "only blank lines": ("csv", lambda rows: "\ufeff\n \n", "is empty"),
    "missing rows": (
        "csv",
        lambda rows: format_csv(rows[:-3]),
        f"has {ROW_COUNT - 3} rows, but ref.csv of the same sequence has {ROW_COUNT}",
    ),
    "truncated row": ("csv", lambda rows: format_csv(rows).rpartition(",")[0], f"line {ROW_COUNT}: has 1 columns"),
    "truncated number": ("csv", lambda rows: format_fixed_csv(rows)[:-6], f"line {ROW_COUNT}: ends inside a number"),
    "null bytes from a crash": ("csv", lambda rows: format_csv(rows)[:900] + "\0" * 900, "is binary"),
    "header": ("csv", make_pandas_writer(header=True), "it may have a header row"),
    "index": ("csv", make_pandas_writer(index=True), "it may have an index column"),
    "transposed": ("csv", lambda rows: format_csv(rows.T), "it is transposed"),
    "overflow": ("csv", make_text_writer(header="1,4e38\n"), "line 1: column 2 is infinite or overflows float32"),
    "empty npy": ("npy", lambda rows: b"", "it is empty"),
    "truncated npy": ("npy", lambda rows: encode_npy(rows)[:-1], "is truncated"),
    "concatenated npy": ("npy", lambda rows: encode_npy(rows) * 2, "has data after its first array"),
    "pickle": ("npy", make_npy_writer(lambda rows: rows.astype(object), allow_pickle=True), "holds object values"),
    "complex": ("npy", make_npy_writer(np.complex64), "holds complex64 values"),
    "1-D npy": ("npy", make_npy_writer(np.ravel), "it must be [rows, dim]"),
    "NaN in npy": ("npy", insert_nan(encode_npy), "row 5: column 1 is NaN"),
    "overflow in npy": ("npy", scale_values(encode_npy, 1e38), "overflows float32"),
    "underflow in npy": ("npy", scale_values(encode_npy, 1e-60), "too small for float32"),
    "npy in Git LFS": ("npy", lambda rows: LFS_POINTER, "git lfs pull"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_error_names_the_invalid_file(assert_rejected, floats, case):
    suffix, writer, phrase = INVALID_FILES[case]
    directory = write_descriptors(floats)
    (directory / "v_one/h2.csv").unlink()
    relative_path = f"v_one/h2.{suffix}"
    write_content(directory / relative_path, writer(floats["v_one"][synthetic.IMAGES.index("h2")]))
    assert_rejected(directory, relative_path, phrase)


def test_invalid_directory_layout_is_rejected(assert_rejected, floats):
    directory = write_descriptors(floats, directory="all/mine")
    sequence_directory = directory / "v_one"
    assert_rejected("all", "one level too high", str(directory.resolve()))
    assert_rejected(sequence_directory, "a level too low", str(directory.resolve()))

    shutil.copytree(directory, "all/other")
    assert_rejected(pack_archive(Path("all"), "all.zip"), "holds several descriptors, such as mine and other")
    assert_rejected(pack_archive(sequence_directory, "one.tar.gz"), "has no <sequence>/<image>.csv")

    np.save(sequence_directory / "ref.npy", floats["v_one"][0])
    assert_rejected(directory, "has both ref.csv and ref.npy")
    (sequence_directory / "ref.npy").unlink()

    (sequence_directory / "e1.csv").unlink()
    os.mkfifo(sequence_directory / "e1.csv")
    assert_rejected(directory, "e1.csv: is a broken link or not a regular file")


@pytest.mark.parametrize("archive_name", ["mine.zip", "mine.tar.gz"])
def test_corrupt_archive_is_rejected(assert_rejected, floats, archive_name):
    path = pack_archive(write_descriptors(floats, directory="unpacked"), archive_name)
    valid_content = path.read_bytes()
    middle_offset = len(valid_content) // 2
    content_with_flipped_bit = bytearray(valid_content)
    content_with_flipped_bit[middle_offset] ^= 4
    for content in (b"", valid_content[:middle_offset], valid_content[:-5], content_with_flipped_bit):
        path.write_bytes(content)
        assert_rejected(archive_name, archive_name, "download or pack it again")
    path.write_bytes(LFS_POINTER)
    assert_rejected(archive_name, "git lfs pull")
