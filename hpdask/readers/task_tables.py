"""Parse and validate the columns of one task file.

The prefix of a column name gives its content: `s` is a sequence, `t` an image index and `idx` a patch index.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.protocol import IMAGES_PER_NOISE, MAX_PATCHES, Split
from hpdask.readers import delimited

if TYPE_CHECKING:
    import pyarrow as pa

#: Ten times the row count of the largest official file.
MAX_ROWS = 10**7

#: An integer, also as pandas and MATLAB write one that is stored as a float.
_INTEGER_PATTERN = re.compile(r"[-+]?[0-9]{1,9}(\.[0-9]{0,30})?([eE][-+]?0{0,2}[0-9])?")

_MAX_INDEX_DIGITS = len(str(MAX_PATCHES))
_MAX_QUOTED_VALUE_LENGTH = 80
_PATCH_INDEX_BITS = 16

#: 30 pairs that are sampled from the six images omit `ref` in 1 of 200,000 files.
_MIN_PAIRS_FOR_ORIGIN_CHECK = 30

#: Patch indices count as 1-based if a 0-based file would omit patch 0 with a lower probability than this.
_ONE_BASED_PROBABILITY_THRESHOLD = 1e-4


class Table(NamedTuple):
    columns: dict[str, np.ndarray]  # uint16; a sequence is represented by its index in `Split.test`
    line_numbers: Sequence[int]  # the line number of each row


def _is_sequence_column(column_name: str) -> bool:
    return column_name.startswith("s")


def _is_image_column(column_name: str) -> bool:
    return column_name.startswith("t")


def _iter_rows(data: bytes, location: str) -> Iterator[delimited.NumberedRow]:
    """Yield the rows of `data`, except empty rows, which a spreadsheet writes as delimiters."""
    for line_number, cells in delimited.split_rows(delimited.iter_lines(data, location)):
        if any(cells):
            yield line_number, cells


def _parse_header(data: bytes, location: str, column_names: Sequence[str]) -> delimited.NumberedRow:
    """Return the header row in lower case. It must contain each of `column_names` once."""
    line_number, cells = next(_iter_rows(data, location), (0, []))
    header = [cell.lower() for cell in cells]
    expected_header = ",".join(column_names)
    if not header:
        raise HpdaskError(f"{location}: is empty; it needs the header {expected_header} and its rows")
    if any(header.count(name) != 1 for name in column_names):
        raise HpdaskError(
            f"{location}, line {line_number}: the header must name the columns {expected_header}, each once; "
            f"add it, or remove any title above it"
        )
    return line_number, header


def _make_schema(column_names: Sequence[str]) -> delimited.TableSchema:
    import pyarrow as pa

    sequence_type = pa.dictionary(pa.int32(), pa.string())
    column_types = {name: sequence_type if _is_sequence_column(name) else pa.int32() for name in column_names}
    return delimited.TableSchema(column_types, memory_pool=pa.system_memory_pool())


def _normalize_integer(cell: str, column_name: str, location: str, line_number: int) -> str:
    """Convert a cell such as "+3.0e+00" to "3"."""
    if _INTEGER_PATTERN.fullmatch(cell):
        value = float(cell)
        if value.is_integer() and abs(value) < 2**31:
            return str(int(value))
    excerpt = cell[: delimited.MAX_QUOTED_LENGTH]
    raise HpdaskError(f"{location}, line {line_number}: {column_name} is {excerpt!r}, not an integer in range")


def _iter_normalized_rows(
    data: bytes, location: str, header: Sequence[str], column_names: Sequence[str]
) -> Iterator[delimited.NumberedRow]:
    """Yield the cells of `column_names` for each row after the header, with integers in plain decimal notation."""
    header_indices = [header.index(name) for name in column_names]
    min_cell_count = max(header_indices) + 1
    integer_columns = [(index, name) for index, name in enumerate(column_names) if not _is_sequence_column(name)]
    rows = _iter_rows(data, location)
    next(rows)  # Skip the header.
    has_rows = False
    for line_number, cells in rows:
        if not min_cell_count <= len(cells) <= len(header):
            raise HpdaskError(
                f"{location}, line {line_number}: has {len(cells)} columns, but the header has {len(header)}; "
                f"a cell may be empty, or the file truncated"
            )
        selected_cells = [cells[index] for index in header_indices]
        for index, name in integer_columns:
            cell = selected_cells[index]
            is_plain_integer = len(cell) <= _MAX_INDEX_DIGITS and cell.isascii() and cell.isdigit()
            if not is_plain_integer:
                selected_cells[index] = _normalize_integer(cell, name, location, line_number)
        has_rows = True
        yield line_number, selected_cells
    if not has_rows:
        raise HpdaskError(f"{location}: has a header but no rows")


def parse_task_table(data: bytes, location: str, column_names: Sequence[str], split: Split) -> Table:
    """Parse the columns `column_names` of a task file, and check that their values are in range for `split`."""
    line_count = delimited.count_lines(data)
    if line_count > MAX_ROWS + 1:
        raise HpdaskError(f"{location}: has over {MAX_ROWS:,} rows, the limit for a task file")
    header_line_number, header = _parse_header(data, location, column_names)
    schema = _make_schema(column_names)
    line_numbers: Sequence[int] = range(header_line_number + 1, line_count + 1)

    table = None
    if line_numbers and b'"' not in data:
        _, first_line = next(delimited.iter_lines(data, location))
        delimiter = delimited.detect_delimiter(first_line)
        table = delimited.try_parse_table(data, delimiter, schema, skipped_line_count=header_line_number, header=header)
    # Arrow skips blank lines, which makes `line_numbers` wrong.
    if table is None or table.num_rows != len(line_numbers):
        table, line_numbers = delimited.parse_normalized_rows(
            _iter_normalized_rows(data, location, header, column_names),
            schema,
            format_error=lambda arrow_message: f"{location}: is not a table of text ({arrow_message})",
        )
    return Table(_convert_to_indices(table, location, split, line_numbers), line_numbers)


def _get_valid_range(column_name: str, split: Split) -> tuple[int, str]:
    """Return the maximum index of a column, and the description of a value that is outside its range."""
    if _is_sequence_column(column_name):
        return len(split.test) - 1, f"not a test sequence of split {split.name}"
    if _is_image_column(column_name):
        return IMAGES_PER_NOISE, f"out of range 0..{IMAGES_PER_NOISE}; images count from 0, which is ref"
    return MAX_PATCHES - 1, f"out of range 0..{MAX_PATCHES - 1}"


def _encode_sequences(column: pa.DictionaryArray, sequence_indices: Mapping[str, int]) -> np.ndarray:
    """Return the index of each sequence name in `column`, or -1 for an unknown name."""
    names = column.dictionary.to_pylist()
    lookup_table = np.array([sequence_indices.get(name.strip(), -1) for name in names], np.int32)
    return lookup_table[np.from_dlpack(column.indices).astype(np.intp)]


def _convert_to_indices(
    table: pa.Table, location: str, split: Split, line_numbers: Sequence[int]
) -> dict[str, np.ndarray]:
    """Convert each column to uint16 indices. The conversion uses DLPack, because `np.asarray` imports pandas."""
    sequence_indices = {name: index for index, name in enumerate(split.test)}
    columns = {name: np.empty(table.num_rows, np.uint16) for name in table.column_names}
    batch_start = 0
    for batch in table.to_batches():
        for name, output in columns.items():
            column = batch[name]
            if _is_sequence_column(name):
                indices = _encode_sequences(column, sequence_indices)
            else:
                indices = np.from_dlpack(column)
            max_index, cause = _get_valid_range(name, split)
            if len(indices) and (indices.min() < 0 or indices.max() > max_index):
                row_index = int(np.flatnonzero((indices < 0) | (indices > max_index))[0])
                line_number = line_numbers[batch_start + row_index]
                excerpt = str(column[row_index])[:_MAX_QUOTED_VALUE_LENGTH]
                raise HpdaskError(f"{location}, line {line_number}: {name} {excerpt} is {cause}")
            output[batch_start : batch_start + len(indices)] = indices
        batch_start += batch.num_rows
    return columns


def iter_patch_columns(columns: Mapping[str, np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (sequence indices, patch indices): once for a retrieval file, and twice for a verification file."""
    for name, patch_indices in columns.items():
        if name.startswith("idx"):
            yield columns[f"s{name.removeprefix('idx')}"], patch_indices


def _has_one_based_images(columns: Mapping[str, np.ndarray]) -> bool:
    image_columns = [indices for name, indices in columns.items() if _is_image_column(name)]
    if not image_columns or len(image_columns[0]) < _MIN_PAIRS_FOR_ORIGIN_CHECK:
        return False
    if min(indices.min() for indices in image_columns) != 1:
        return False
    return max(indices.max() for indices in image_columns) >= IMAGES_PER_NOISE


def _has_one_based_patches(columns: Mapping[str, np.ndarray]) -> bool:
    patch_columns = list(iter_patch_columns(columns))
    if min(patch_indices.min() for _, patch_indices in patch_columns) == 0:
        return False
    key_columns = [
        sequence_indices.astype(np.uint32) << _PATCH_INDEX_BITS | patch_indices
        for sequence_indices, patch_indices in patch_columns
    ]
    used_keys = np.unique(np.concatenate(key_columns))
    _, starts, used_counts = np.unique(used_keys >> _PATCH_INDEX_BITS, return_index=True, return_counts=True)
    max_patch_indices = used_keys[starts + used_counts - 1] & (2**_PATCH_INDEX_BITS - 1)
    patch_counts = max_patch_indices + 1
    # The probability that patch 0 is unused in every sequence, if patches are sampled uniformly.
    log_probability = np.log((patch_counts - used_counts) / patch_counts).sum()
    return bool(log_probability < np.log(_ONE_BASED_PROBABILITY_THRESHOLD))


def check_zero_based(columns: Mapping[str, np.ndarray], location: str) -> None:
    """Reject 1-based indices. They can all be in range, because the last image and the last patches are rare."""
    if _has_one_based_images(columns):
        raise HpdaskError(
            f"{location}: t1 and t2 run from 1 and are never 0, so they seem to count from 1; "
            f"subtract 1 so that 0 is ref, or if they are right, add a pair with image 0"
        )
    if _has_one_based_patches(columns):
        raise HpdaskError(
            f"{location}: no row uses patch 0 of any sequence, so the indices seem to count from 1; "
            f"subtract 1, or if they are right, add a row with patch 0"
        )
