"""Read a distractor file, which is a `[rows, dim]` `.npy` file or Zarr array, one block at a time."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hpdask import locations, s3
from hpdask.errors import HpdaskError, translate_read_errors
from hpdask.hashing import fingerprint_files
from hpdask.locations import Location, S3Path
from hpdask.locations.s3_objects import RESPONSE_COPIES
from hpdask.option_names import format_option
from hpdask.readers import npy, validation

if TYPE_CHECKING:
    import zarr

type _Array = np.ndarray | npy.S3Array | zarr.Array

MAX_ROWS = 2**31 - 1

_MAX_BLOCK_ROWS = 2**16
_BLOCK_VALUES = 2**23

#: The peak memory of a Zarr read, as a multiple of the decoded size of the chunks that it touches.
_ZARR_OVERHEAD_FACTOR = 4

_CHUNK_KEY_PATTERN = re.compile("[c0-9./]+")

_REWRITE_ADVICE = "write it again (with write_empty_chunks if whole chunks hold only the fill value)"


@dataclass(frozen=True)
class DistractorFile:
    """The path and dimensions of a distractor file. It holds no open file, so tasks can receive it."""

    origin: str
    row_count: int
    dim: int
    size_bytes: int  # the size of the uncompressed array
    overhead_bytes: int  # the memory that reading a block requires in addition to the block
    s3_array: npy.S3Array | None = None  # the version and layout of a `.npy` object, so that a block is one request

    @classmethod
    def from_path(cls, origin: str) -> DistractorFile:
        path = locations.parse_location(origin)
        array = _open_array(path)
        row_count, dim = array.shape
        if not row_count or not dim or row_count > MAX_ROWS:
            raise HpdaskError(f"{origin}: has shape {array.shape}; a distractor file has 1 to {MAX_ROWS:,} rows")
        validation.check_shape(1, dim, origin)
        item_bytes = array.dtype.itemsize
        overhead_bytes = min(row_count * dim, _BLOCK_VALUES) * item_bytes
        s3_array = None
        if isinstance(array, npy.S3Array):
            s3_array = array
            overhead_bytes *= RESPONSE_COPIES
        elif not isinstance(array, np.ndarray):
            _check_chunks_exist(array, path)
            # A block can start and end inside a chunk.
            boundary_bytes = 2 * array.chunks[0] * dim * item_bytes
            overhead_bytes = _ZARR_OVERHEAD_FACTOR * (overhead_bytes + boundary_bytes)
        return cls(origin, row_count, dim, row_count * dim * item_bytes, overhead_bytes, s3_array)

    @property
    def block_rows(self) -> int:
        """The row count of a block. It depends only on the shape, because digests and resumption are per block."""
        return min(_MAX_BLOCK_ROWS, _BLOCK_VALUES // self.dim)

    @property
    def block_count(self) -> int:
        return math.ceil(self.row_count / self.block_rows)

    def compute_fingerprint(self) -> str | None:
        path = locations.parse_location(self.origin)
        with translate_read_errors():
            file_paths = locations.list_files(path).values() if path.is_dir() else [path]
            return fingerprint_files(file_paths)

    def _reopen_array(self) -> _Array:
        if self.s3_array:
            return self.s3_array
        path = locations.parse_location(self.origin)
        return _open_zarr_array(path) if isinstance(path, S3Path) else _open_array(path)

    def read_block(self, block_index: int, *, is_validated: bool = False) -> np.ndarray:
        """Return the validated rows of one block.

        Pass `is_validated=True` to skip the search for missing chunks, if the caller compares the rows with the digest
        of an earlier read that included it.
        """
        array = self._reopen_array()
        start = block_index * self.block_rows
        selection = slice(start, start + self.block_rows)
        try:
            rows = np.asarray(array[selection])
            unwritten_row = None if is_validated else _find_unwritten_row(array, selection, rows)
        except HpdaskError:
            raise
        except Exception as error:  # Each Zarr codec has its own exception types.
            raise HpdaskError(f"{self.origin}: cannot be read from row {start + 1}: {error}") from None
        if unwritten_row is not None:
            raise HpdaskError(f"{self.origin}: a shard lacks the chunk of row {unwritten_row + 1}; {_REWRITE_ADVICE}")
        if array.shape != (self.row_count, self.dim):
            raise HpdaskError(f"{self.origin}: changed during the run; run again")
        return validation.validate_rows(rows, lambda row_index: f"{self.origin}, row {start + row_index + 1}")


def _check_chunks_exist(array: zarr.Array, path: Location) -> None:
    """Reject an array with a missing chunk file, which Zarr would read as fill values that count as distractors.

    Zarr's own count of initialized chunks takes quadratic time.
    """
    with translate_read_errors(path):
        existing_keys = locations.list_files(path).keys()
    chunk_shape = array.shards or array.chunks
    if 0 in chunk_shape:
        raise HpdaskError(f"{path}: has chunks of size {chunk_shape}; write it again")
    grid_rows, grid_columns = (math.ceil(length / size) for length, size in zip(array.shape, chunk_shape, strict=True))
    # The grid can be too large to materialize, as `itertools.product` would.
    coordinates = ((row, column) for row in range(grid_rows) for column in range(grid_columns))
    if not all(key in existing_keys for key in map(array.metadata.encode_chunk_key, coordinates)):
        chunk_count = sum(1 for key in existing_keys if _CHUNK_KEY_PATTERN.fullmatch(key))
        raise HpdaskError(f"{path}: has {chunk_count:,} of its {grid_rows * grid_columns:,} chunks; {_REWRITE_ADVICE}")


def _find_unwritten_row(array: _Array, selection: slice, rows: np.ndarray) -> int | None:
    """Return the index of the first row of `selection` that is in a missing inner chunk of a shard, or None.

    Zarr always reads such a chunk as fill values, so the rows are read again with a different fill value.
    """
    import zarr

    if not isinstance(array, zarr.Array):
        return None
    codecs = getattr(array.metadata, "codecs", ())  # Zarr format 2 has no codec list.
    if not any(isinstance(codec, zarr.codecs.ShardingCodec) for codec in codecs):
        return None
    is_fill = rows == array.fill_value  # A NaN fill value is rejected later, like any other NaN.
    if not is_fill.any():
        return None
    metadata: Any = replace(array.metadata, fill_value=array.dtype.type(not array.fill_value))
    reread_rows = zarr.Array(zarr.AsyncArray(metadata, array.store_path))[selection]
    unwritten_rows = np.flatnonzero((is_fill & (reread_rows != rows)).any(axis=1))
    return selection.start + int(unwritten_rows[0]) if len(unwritten_rows) else None


def _open_array(path: Location) -> _Array:
    if path.is_file():
        with translate_read_errors(path):
            return npy.S3Array.from_path(path) if isinstance(path, S3Path) else npy.open_npy(path)
    if not path.is_dir():
        advice = f"{format_option('distractors')} takes a .npy file or Zarr array"
        if path.exists():
            raise HpdaskError(f"{path}: is not a regular file; {advice}")
        raise HpdaskError(f"{path} does not exist; {advice}")
    return _open_zarr_array(path)


def _open_zarr_array(path: Location) -> zarr.Array:
    import zarr

    origin = str(path)
    store: zarr.storage.StoreLike
    if isinstance(path, S3Path):
        file_system = s3.get_filesystem(asynchronous=True)
        store = zarr.storage.FsspecStore(file_system, read_only=True, path="/".join(path.parts))
    else:
        store = path
    try:
        array = zarr.open_array(store, mode="r")
    except Exception as error:
        raise HpdaskError(f"{origin}: is not a Zarr array ({error}); name the array, not its group") from None
    validation.check_dtype(array.dtype, origin)
    validation.check_two_dimensional(array.shape, origin)
    return array
