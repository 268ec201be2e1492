"""Detect descriptor text that would parse to wrong values, and explain text that does not parse."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.readers import delimited, validation

NO_LABELS_ADVICE = "write the files without one (pandas: header=False, index=False)"

_EMPTY_CELL_MESSAGE = (
    f"is empty. Delete the row if it is not a patch; otherwise this is how pandas writes NaN. {validation.NAN_ADVICE}"
)

_NUMBER_PATTERN = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)
_MISSING_VALUE_PATTERN = re.compile(r"-?nan\(\w+\)|-?1\.#\w+|#[A-Z/0]+[!?]|[#<]?N/?A>?|None|null", re.IGNORECASE)
_DECIMAL_COMMA_PATTERN = re.compile(r"[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?")
_BIT_STRING_PATTERN = re.compile("[01]{8,}")

#: The number of bytes at the start or end of a file from which its number format is inferred.
_SAMPLE_BYTES = 4096

#: The number of rows at the start of a file from which its column count is inferred.
_SAMPLE_ROW_COUNT = 9

#: A number format counts as fixed if more than this many numbers have the same length.
_FIXED_FORMAT_THRESHOLD = 50


def check_not_bit_strings(first_rows: Sequence[list[str]], location: str) -> None:
    """Reject cells such as 01101001."""
    if first_rows and all(map(_BIT_STRING_PATTERN.fullmatch, itertools.chain(*first_rows))):
        raise HpdaskError(
            f"{location}: holds bits with no delimiter between them, as in {first_rows[0][0][:16]}, which would be "
            f"read as decimal numbers; write a separator after each bit, or write bytes and pass "
            f"{format_option('distance', 'hamming')}"
        )


def check_blank_lines(data: bytes, location: str, dim: int, *, end_offset: int) -> None:
    """Reject a row of NaN that looks like a blank line, in the first `end_offset` bytes of space-delimited text.

    Such a row has either `dim - 1` spaces, which are its delimiters, or as many spaces as the first row has characters.
    """
    _, first_line = next(delimited.iter_lines(data, location))
    pattern = re.compile(rb"(?m)^(\xef\xbb\xbf)?( {%d}| {%d})\r?\n" % (dim - 1, len(first_line)))
    match = pattern.search(data, 0, end_offset)
    if match and dim > 1 and b"," not in data[-_SAMPLE_BYTES:]:
        line_number = data.count(b"\n", 0, match.start()) + 1
        raise HpdaskError(f"{location}, line {line_number}: column 1 {_EMPTY_CELL_MESSAGE}")


def check_no_underflow(data: bytes, location: str, rows: np.ndarray) -> None:
    """Reject text with nonzero numbers that parsed to `rows` of all zeros."""
    is_all_zero = not rows[0].any() and not rows.any()  # The first row usually decides, without a full scan.
    if is_all_zero and re.search(rb"[1-9][0-9.]{0,40}[eE]-", data):
        raise HpdaskError(f"{location}: {validation.UNDERFLOW_MESSAGE}")


def check_no_decimal_commas(data: bytes, location: str) -> None:
    """Reject "0,05,0,25", where commas are also decimal separators, so only every second cell has leading zeros."""
    head = data[:_SAMPLE_BYTES]
    if b"." in head or not re.search(rb",0[0-9]", head):
        return
    integer_parts = (cell for line in head.splitlines() for cell in line.split(b",")[::2])
    if not any(re.match(rb" *-?0[0-9]", cell) for cell in integer_parts):
        raise HpdaskError(f"{location}: has decimal commas; write decimal points, not commas")


def check_last_number(data: bytes, location: str) -> None:
    """Reject a file that is truncated inside its last number. This is detectable only with a fixed number format."""
    if not data[-1:].isdigit() and not data.endswith(b"."):
        return
    numbers = re.findall(rb"[-+.0-9eE]+", data[-_SAMPLE_BYTES:])
    *fraction_lengths, last_fraction_length = [len(number.partition(b".")[2]) for number in numbers]
    distinct_lengths = set(fraction_lengths[1:])  # The sample may start inside its first number.
    has_fixed_format = len(fraction_lengths) > _FIXED_FORMAT_THRESHOLD and len(distinct_lengths) == 1
    if has_fixed_format and last_fraction_length < min(distinct_lengths):
        raise HpdaskError(
            f"{location}, line {delimited.count_lines(data)}: ends inside a number; "
            f"the file is truncated, so write it again"
        )


def _diagnose_empty_cell(cells: list[str], column_index: int, first_rows: Sequence[list[str]]) -> str:
    def has_empty_cell(row: list[str]) -> bool:
        return any(row) and column_index < len(row) and not row[column_index]

    if len(first_rows) > 2 and all(map(has_empty_cell, first_rows)):
        return "is empty in each of the first rows; remove the extra separator, or if it stands for NaN, the column"
    pandas_column_labels = list(map(str, range(len(cells) - 1)))
    if pandas_column_labels and cells[1:] == pandas_column_labels:
        return f"is empty, so this is a header row over an index; {NO_LABELS_ADVICE}"
    return _EMPTY_CELL_MESSAGE


def _diagnose_non_numeric_cell(cell: str, *, may_be_row_label: bool) -> str:
    excerpt = cell[: delimited.MAX_QUOTED_LENGTH]
    if _MISSING_VALUE_PATTERN.fullmatch(cell):
        return f"is {excerpt}, which stands for NaN. {validation.NAN_ADVICE}"
    if _DECIMAL_COMMA_PATTERN.fullmatch(cell):
        advice = "write decimal points, not commas"
    elif set(cell) == {"#"}:
        advice = "a spreadsheet hid the value, so widen its columns and save it again"
    elif all(map(_NUMBER_PATTERN.fullmatch, re.split(r"[,;|\s]+", cell.strip(",;|")))):
        advice = "use one separator throughout, at the end of a row too"
    elif may_be_row_label:
        advice = f"if the first column is an index or a label, {NO_LABELS_ADVICE}"
    else:
        advice = "remove any header, title or comment line"
    return f"is {excerpt!r}, which is not a number; {advice}"


def _diagnose_column_count(column_count: int, dim: int, *, is_first_row: bool) -> str:
    cause = f"has {column_count} columns, but other lines have {dim}"
    if column_count == dim - 1:
        cause += ", or its last cell is empty"
    advice = "remove it if it is a header or title" if is_first_row else "the file may be truncated"
    return f"{cause}; {advice}"


def diagnose_rows(rows: Iterator[delimited.NumberedRow], location: str) -> str | None:
    """Return an error message for the first invalid row, or None if every row is valid."""
    sample = list(itertools.islice(rows, _SAMPLE_ROW_COUNT))
    first_rows = [cells for _, cells in sample]
    dim, _ = Counter(map(len, first_rows)).most_common(1)[0]
    for row_index, (line_number, cells) in enumerate(itertools.chain(sample, rows)):
        invalid_indices = [index for index, cell in enumerate(cells) if not _NUMBER_PATTERN.fullmatch(cell)]
        if invalid_indices:
            column_index = invalid_indices[0]
            if cells[column_index]:
                may_be_row_label = invalid_indices == [0] and len(cells) == dim and dim > 1
                cause = _diagnose_non_numeric_cell(cells[column_index], may_be_row_label=may_be_row_label)
            else:
                cause = _diagnose_empty_cell(cells, column_index, first_rows)
            return f"{location}, line {line_number}: column {column_index + 1} {cause}"
        if len(cells) != dim:
            cause = _diagnose_column_count(len(cells), dim, is_first_row=row_index == 0)
            return f"{location}, line {line_number}: {cause}"
    return None
