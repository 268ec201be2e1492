"""Parse delimited text: lines, delimiters, cells and tables.

A reader first tries a fast path that requires every row to have the same layout, such as `try_parse_table`. If that
fails, `parse_normalized_rows` rewrites the rows in one canonical layout and passes the result to Arrow. The functions
import pyarrow when they are called, because the import is slow.
"""

from __future__ import annotations

import array
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hpdask.errors import HpdaskError

if TYPE_CHECKING:
    import pyarrow as pa

#: A 1-based line number, and the text of that line.
type NumberedLine = tuple[int, str]

#: A 1-based line number, and the cells of that line.
type NumberedRow = tuple[int, list[str]]

#: In characters. It allows the widest descriptor at 64 characters per value.
MAX_LINE_LENGTH = 2**20

#: The number of characters of an invalid cell that an error message quotes.
MAX_QUOTED_LENGTH = 40

#: The delimiter of normalized rows: ASCII's unit separator, because a decimal comma must not become a delimiter.
_NORMALIZED_DELIMITER = "\x1f"

_COUNT_BLOCK_BYTES = 2**18
_MAX_ARROW_MESSAGE_LENGTH = 200

#: A comment marker requires a space, because spreadsheets write a missing value as #N/A. Excel writes a `sep=` line.
_PREAMBLE_PATTERN = re.compile(r" *[#%]+(\s|$)|sep=.$")

#: A row that resembles a comment, because a spreadsheet wrote #### for values that overflow their columns.
_OVERFLOW_ROW_PATTERN = re.compile(r" *#{3,}(\s+(#{3,}|[-+]?[.0-9]+([eE][-+]?[0-9]+)?))+\s*$")

_WHITESPACE_BETWEEN_NUMBERS_PATTERN = re.compile(r"[0-9][ \t]+[-+0-9]")


@dataclass(frozen=True)
class TableSchema:
    """The columns to parse, and the Arrow settings that suit them."""

    column_types: Mapping[str, pa.DataType]
    block_bytes: int = MAX_LINE_LENGTH
    memory_pool: pa.MemoryPool | None = None


def check_not_lfs_pointer(head: bytes, location: object) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise HpdaskError(f"{location}: is a Git LFS pointer, not the data; run `git lfs pull`")


def count_lines(data: bytes) -> int:
    """Count lines that end in LF, CRLF or CR. NumPy is several times faster than `bytes`, and releases the GIL."""
    byte_values = np.frombuffer(data, np.uint8)
    has_carriage_returns = b"\r" in data
    line_count = 1  # The last byte ends the last line, whatever its value.
    for start in range(0, len(byte_values), _COUNT_BLOCK_BYTES):
        block = byte_values[start : start + _COUNT_BLOCK_BYTES + 1]
        is_line_end = block[:-1] == ord("\n")
        if has_carriage_returns:
            is_line_end |= (block[:-1] == ord("\r")) & (block[1:] != ord("\n"))
        line_count += int(np.count_nonzero(is_line_end))
    return line_count


def iter_lines(data: bytes, location: object) -> Iterator[NumberedLine]:
    """Yield the lines of `data`, except blank lines and the comments that precede the first data line."""
    check_not_lfs_pointer(data, location)
    stream = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="replace")
    is_in_preamble = True
    for line_number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_LENGTH), ""), 1):
        if "\0" in line or _NORMALIZED_DELIMITER in line:
            raise HpdaskError(f"{location}, line {line_number}: is binary or UTF-16; save the file as UTF-8 text")
        if len(line) == MAX_LINE_LENGTH:
            raise HpdaskError(
                f"{location}, line {line_number}: exceeds the limit of {MAX_LINE_LENGTH:,} characters per line"
            )
        # Tabs are not stripped, because a line of tabs is a row of empty cells. 0x1A is the DOS end-of-file marker.
        if not line.strip(" \n\x1a"):
            continue
        if is_in_preamble and _PREAMBLE_PATTERN.match(line) and not _OVERFLOW_ROW_PATTERN.match(line):
            continue
        is_in_preamble = False
        yield line_number, line.rstrip("\n")


def detect_delimiter(line: str, preferred_delimiter: str | None = None) -> str:
    """Return the delimiter of `line`. A space represents any run of spaces."""
    if preferred_delimiter and preferred_delimiter != " " and preferred_delimiter in line:
        return preferred_delimiter
    for delimiter in ";|":
        if delimiter in line:
            return delimiter
    if "," in line:
        # In "0,5 0,25" the commas are decimal separators; in "0.5,\t0.25" the tab is padding.
        has_whitespace = " " in line or "\t" in line
        if not has_whitespace or not _WHITESPACE_BETWEEN_NUMBERS_PATTERN.search(line):
            return ","
    return "\t" if "\t" in line.strip() else " "


def _split_cells(line: str, delimiter: str) -> list[str]:
    """Return the cells of `line`, without padding, quotes or a trailing delimiter."""
    has_quotes = '"' in line
    if delimiter == " ":
        cells = line.split() or [""]
        return [cell.strip('"') for cell in cells] if has_quotes else cells
    if has_quotes and len(line) < csv.field_size_limit():
        padded_line = line if delimiter == "\t" else line.replace("\t", " ")  # the reader skips only spaces
        cells = next(csv.reader([padded_line], delimiter=delimiter, skipinitialspace=True))
    else:
        cells = line.split(delimiter)
    cells = list(map(str.strip, cells))
    if len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells


def split_rows(lines: Iterable[NumberedLine], preferred_delimiter: str | None = None) -> Iterator[NumberedRow]:
    """Split each line into cells, at the delimiter that is detected in the first line."""
    delimiter = None
    for line_number, line in lines:
        if delimiter is None:
            delimiter = detect_delimiter(line, preferred_delimiter)
        yield line_number, _split_cells(line, delimiter)


def _parse_with_arrow(
    data: bytes | bytearray,
    delimiter: str,
    schema: TableSchema,
    header: Sequence[str] | None = None,
    skipped_line_count: int = 0,
) -> pa.Table:
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    column_names = list(schema.column_types)
    read_options = arrow_csv.ReadOptions(
        use_threads=False,
        column_names=header or column_names,
        skip_rows=skipped_line_count,
        block_size=schema.block_bytes,
    )
    # In normalized text, an empty line is a row of one empty cell.
    parse_options = arrow_csv.ParseOptions(
        delimiter=delimiter, quote_char=False, ignore_empty_lines=delimiter != _NORMALIZED_DELIMITER
    )
    convert_options = arrow_csv.ConvertOptions(
        column_types=schema.column_types,
        include_columns=column_names if header else None,
        null_values=[],
        true_values=[],
        false_values=[],
    )
    return arrow_csv.read_csv(pa.py_buffer(data), read_options, parse_options, convert_options, schema.memory_pool)


def try_parse_table(
    data: bytes, delimiter: str, schema: TableSchema, *, skipped_line_count: int, header: Sequence[str]
) -> pa.Table | None:
    """Parse `data` unchanged, after its first `skipped_line_count` lines. Return None if Arrow rejects it.

    `header` names all columns of the file, in order.
    """
    import pyarrow as pa

    try:
        return _parse_with_arrow(data, delimiter, schema, header, skipped_line_count)
    except pa.ArrowInvalid:
        return None


def parse_normalized_rows(
    rows: Iterable[NumberedRow], schema: TableSchema, format_error: Callable[[str], str]
) -> tuple[pa.Table, Sequence[int]]:
    """Parse `rows`, which have the columns of `schema`. Return the table and the line number of each row.

    If Arrow rejects a row, `format_error` converts Arrow's message to the message of the HpdaskError.
    """
    import pyarrow as pa

    normalized_text = bytearray()
    line_numbers = array.array("i")
    for line_number, cells in rows:
        normalized_text += f"{_NORMALIZED_DELIMITER.join(cells)}\n".encode()
        line_numbers.append(line_number)
    try:
        return _parse_with_arrow(normalized_text, _NORMALIZED_DELIMITER, schema), line_numbers
    except pa.ArrowInvalid as error:
        raise HpdaskError(format_error(str(error)[:_MAX_ARROW_MESSAGE_LENGTH])) from None
