"""Parse the descriptors of one image from delimited text. Importing this module imports pyarrow."""

import codecs
import io
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from hpdask.protocol import MAX_PATCHES
from hpdask.readers import delimited, descriptor_text_checks, precision, validation

_BOOLEAN_DIGITS = {"False": "0", "FALSE": "0", "True": "1", "TRUE": "1"}

#: The first line of a matrix as OpenCV prints it: "[1, 2;", followed by " 3, 4]".
_OPENCV_FIRST_LINE_PATTERN = re.compile(r"\[[^];[]*[];] *")

#: An Arrow block that fits the CPU cache doubles the speed, but each column of each block has a fixed cost.
_BLOCK_BYTES_PER_COLUMN = 4096

#: A larger file has its lines counted before it is parsed, so that one beyond the limits is refused quickly.
_MAX_UNCOUNTED_BYTES = 2**23


def _strip_opencv_brackets(lines: Iterator[delimited.NumberedLine]) -> Iterator[delimited.NumberedLine]:
    is_bracketed = None
    for line_number, line in lines:
        if is_bracketed is None:
            is_bracketed = bool(_OPENCV_FIRST_LINE_PATTERN.fullmatch(line))
        yield line_number, (line.strip("[]; ") if is_bracketed else line)


def _iter_rows(data: bytes, location: str, preferred_delimiter: str | None) -> Iterator[delimited.NumberedRow]:
    """Yield the rows of `data`, with booleans converted to 0 and 1."""
    lines = _strip_opencv_brackets(delimited.iter_lines(data, location))
    for line_number, cells in delimited.split_rows(lines, preferred_delimiter):
        if cells[0] in _BOOLEAN_DIGITS:
            cells = [_BOOLEAN_DIGITS.get(cell, cell) for cell in cells]
        yield line_number, cells


def _read_dim(data: bytes, location: str, preferred_delimiter: str | None) -> int:
    first_rows = [cells for _, cells in itertools.islice(_iter_rows(data, location, preferred_delimiter), 2)]
    descriptor_text_checks.check_not_bit_strings(first_rows, location)
    dim = max(map(len, first_rows), default=0)
    validation.check_shape(1, dim, location)
    return dim


def estimate_shape(data: bytes, location: str, preferred_delimiter: str | None) -> tuple[int, int]:
    """Return an upper bound on the row count, and the column count, without parsing the values."""
    line_count = delimited.count_lines(data)
    if line_count > 2 * MAX_PATCHES:  # Every second line may be blank.
        validation.check_shape(line_count, 1, location)
    row_count = min(line_count, MAX_PATCHES)
    dim = _read_dim(data, location, preferred_delimiter)
    validation.check_shape(row_count, dim, location)
    return row_count, dim


def _make_schema(dim: int) -> delimited.TableSchema:
    column_types = dict.fromkeys(map(str, range(dim)), pa.float32())
    block_bytes = max(delimited.MAX_LINE_LENGTH, _BLOCK_BYTES_PER_COLUMN * dim)
    return delimited.TableSchema(column_types, block_bytes)


def _convert_to_rows(table: pa.Table) -> np.ndarray:
    """Return a float32 table as a C-contiguous array. NumPy transposes faster than Arrow."""
    blocks = [np.asarray(batch.to_tensor(row_major=False)) for batch in table.to_batches()]
    return np.concatenate(blocks, out=np.empty(table.shape, np.float32))


def _try_parse_regular(data: bytes, location: str, preferred_delimiter: str | None, dim: int) -> np.ndarray | None:
    """Parse `data` if it has only numbers and `dim` of them in every row, or return None.

    Arrow converts the cells, as one array and without the GIL. Its CSV reader would take twice as long.
    """
    from hpdask.kernels import text_cells  # Numba is slow to import

    first_line_number, first_line = next(delimited.iter_lines(data, location))
    preamble_line_count = first_line_number - 1
    if preamble_line_count:
        preamble_bytes = sum(map(len, itertools.islice(io.BytesIO(data), preamble_line_count)))
        descriptor_text_checks.check_blank_lines(data, location, dim, end_offset=preamble_bytes)

    delimiter = delimited.detect_delimiter(first_line, preferred_delimiter)
    text = np.frombuffer(data, np.uint8, offset=len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0)
    cells = np.empty(len(text) + text_cells.COPY_BYTES, np.uint8)
    offsets = np.empty(len(text) // 2 + 2, np.int32)
    cell_count = text_cells.split_cells(
        text, preamble_line_count, ord(delimiter), dim, delimited.MAX_LINE_LENGTH, cells, offsets
    )
    if cell_count == text_cells.IRREGULAR:
        return None
    strings = pa.Array.from_buffers(pa.binary(), cell_count, [None, pa.py_buffer(offsets), pa.py_buffer(cells)])
    try:
        # What Arrow's own allocator retains could not be reused for scoring.
        return np.from_dlpack(strings.cast(pa.float32(), memory_pool=pa.system_memory_pool())).reshape(-1, dim)
    except pa.ArrowInvalid:
        return None


def _parse_normalized(data: bytes, location: str, preferred_delimiter: str | None, dim: int) -> np.ndarray:
    def format_error(arrow_message: str) -> str:
        message = descriptor_text_checks.diagnose_rows(_iter_rows(data, location, preferred_delimiter), location)
        return message or f"{location}: {arrow_message}"

    text_rows = _iter_rows(data, location, preferred_delimiter)
    table, _ = delimited.parse_normalized_rows(text_rows, _make_schema(dim), format_error)
    descriptor_text_checks.check_blank_lines(data, location, dim, end_offset=len(data))
    return _convert_to_rows(table)


def _parse_full_precision(
    data: bytes, location: str, preferred_delimiter: str | None, shape: tuple[int, ...]
) -> np.ndarray:
    """Parse a valid file as 64-bit integers, or else as float64. This is slow, and few files require it."""

    def parse_cells(parse_cell: Callable[[str], float], dtype: type) -> np.ndarray:
        text_rows = (cells for _, cells in _iter_rows(data, location, preferred_delimiter))
        values = map(parse_cell, itertools.chain.from_iterable(text_rows))
        return np.fromiter(values, dtype).reshape(shape)

    for dtype in (np.int64, np.uint64):
        with suppress(ValueError, OverflowError):
            return parse_cells(int, dtype)
    return parse_cells(float, np.float64)


def parse_rows(data: bytes, location: str, preferred_delimiter: str | None) -> np.ndarray:
    """Return validated `[patches, dim]` rows: float32, or 64-bit integers if float32 would round them."""

    def locate_row(row_index: int) -> str:
        line_numbers = [line_number for line_number, _ in delimited.iter_lines(data, location)]
        return f"{location}, line {line_numbers[row_index]}"

    if len(data) > _MAX_UNCOUNTED_BYTES:
        estimate_shape(data, location, preferred_delimiter)
    dim = _read_dim(data, location, preferred_delimiter)
    rows = _try_parse_regular(data, location, preferred_delimiter, dim)
    if rows is None:
        estimate_shape(data, location, preferred_delimiter)
        rows = _parse_normalized(data, location, preferred_delimiter, dim)
    validation.check_shape(len(rows), dim, location)
    rows = validation.validate_rows(rows, locate_row)
    descriptor_text_checks.check_no_underflow(data, location, rows)
    descriptor_text_checks.check_no_decimal_commas(data, location)
    descriptor_text_checks.check_last_number(data, location)
    if precision.may_have_lost_precision(rows):
        exact_rows = _parse_full_precision(data, location, preferred_delimiter, rows.shape)
        exact_rows = validation.validate_rows(exact_rows, lambda row_index: location)
        if precision.is_wide(exact_rows):
            return exact_rows
    return rows
