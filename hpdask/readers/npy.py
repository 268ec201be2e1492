"""Read two-dimensional `.npy` files without copying their data. Nothing is unpickled."""

import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.locations import S3Object, S3Path
from hpdask.locations.s3_objects import ByteRange, read_ranges
from hpdask.readers import delimited, validation

#: More than the maximum header size that NumPy accepts.
_MAX_HEADER_BYTES = 2**14

_MAX_NUMPY_MESSAGE_LENGTH = 100


class _ArrayLayout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    data_offset: int
    order: Literal["C", "F"]


def _parse_header(head: bytes, file_bytes: int, location: object) -> _ArrayLayout:
    """Parse the header in `head`, and check it against the size of the whole file, `file_bytes`."""
    delimited.check_not_lfs_pointer(head, location)
    stream = io.BytesIO(head)
    try:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, is_fortran_order, dtype = np.lib.format.read_array_header_2_0(stream)
    except Exception as error:  # NumPy's header parser raises many exception types.
        cause = str(error)[:_MAX_NUMPY_MESSAGE_LENGTH] if file_bytes else "it is empty"
        raise HpdaskError(f"{location}: is not a .npy file ({cause}); save it with numpy.save") from None
    validation.check_dtype(dtype, location)
    validation.check_two_dimensional(shape, location)
    validation.check_not_empty(shape, location)

    data_offset = stream.tell()
    expected_bytes = data_offset + math.prod(shape) * dtype.itemsize
    if file_bytes < expected_bytes:
        raise HpdaskError(
            f"{location}: is truncated, {expected_bytes - file_bytes:,} bytes short of its shape {shape}; save it again"
        )
    if file_bytes > expected_bytes:
        raise HpdaskError(f"{location}: has data after its first array, of shape {shape}; save all rows as one array")
    return _ArrayLayout(tuple(map(int, shape)), dtype, data_offset, "F" if is_fortran_order else "C")


def load_npy(data: bytes, location: object) -> np.ndarray:
    """Return the array in `data`, the content of a `.npy` file, as a read-only view."""
    layout = _parse_header(data[:_MAX_HEADER_BYTES], len(data), location)
    return np.ndarray(layout.shape, layout.dtype, buffer=data, offset=layout.data_offset, order=layout.order)


@dataclass(frozen=True)
class S3Array:
    """A `.npy` object, whose rows are read by range."""

    s3_object: S3Object
    layout: _ArrayLayout

    @classmethod
    def from_path(cls, path: S3Path) -> Self:
        s3_object = path.stat()
        return cls(s3_object, _parse_header(s3_object.read_range(0, _MAX_HEADER_BYTES), s3_object.st_size, path))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def dtype(self) -> np.dtype:
        return self.layout.dtype

    def __getitem__(self, selection: slice) -> np.ndarray:
        """Return consecutive rows. They are one range, or in Fortran order one range for each column."""
        row_count, dim = self.shape
        start, stop, _ = selection.indices(row_count)
        if self.layout.order == "C":
            item_ranges = [(start * dim, stop * dim)]
        else:
            item_ranges = [(column * row_count + start, column * row_count + stop) for column in range(dim)]
        ranges = [
            ByteRange(self.s3_object, *(self.layout.data_offset + index * self.dtype.itemsize for index in item_range))
            for item_range in item_ranges
        ]
        data = b"".join(read_ranges(ranges))
        return np.ndarray((stop - start, dim), self.dtype, buffer=data, order=self.layout.order)


def open_npy(path: Path) -> np.ndarray:
    """Return the array in the `.npy` file at `path`, as a read-only memory map."""
    with open(path, "rb") as file:
        layout = _parse_header(file.read(_MAX_HEADER_BYTES), path.stat().st_size, path)
        memory_map = np.memmap(
            file, layout.dtype, mode="r", offset=layout.data_offset, shape=layout.shape, order=layout.order
        )
    return np.asarray(memory_map)
