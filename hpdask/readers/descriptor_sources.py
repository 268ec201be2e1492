"""Sources of descriptors: a directory or archive of `<sequence>/<image>` files, or arrays in memory."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import dask
import numpy as np
from numpy.typing import ArrayLike

from hpdask import locations
from hpdask.errors import HpdaskError, translate_read_errors
from hpdask.locations import Location, S3Path
from hpdask.protocol import IMAGES
from hpdask.readers import containers, precision, validation
from hpdask.readers.descriptor_archives import TarSource, ZipSource
from hpdask.readers.descriptor_files import (
    DirectorySource,
    FileSource,
    SequenceData,
    ShapeEstimates,
    collect_shapes,
    compute_image_bytes,
)
from hpdask.readers.labelled_arrays import STACK_DIMS, check_image_labels, is_data_array, order_by_labels

#: A NumPy or Dask array.
type _Array = Any


@runtime_checkable
class DescriptorSource(Protocol):
    @property
    def origin(self) -> str | None:
        """The source's path or URL, or None if it has none."""

    @property
    def overhead_images(self) -> int:
        """The memory that reading a sequence needs in addition to the result, in float32 images."""

    def list_sequences(self) -> list[str]: ...

    def compute_fingerprint(self, sequence: str) -> str | None:
        """Return a value that changes whenever the data of `sequence` may have, or None if that is unknown."""

    def estimate_shape(self, sequence: str) -> tuple[int, int]:
        """Return the approximate `(patch_count, dim)` of `sequence`, without reading all of it."""

    def read_sequence(self, sequence: str) -> np.ndarray:
        """Return `[16, patches, dim]` values, as `validation.validate_rows` returns them."""


class SequenceBatch(NamedTuple):
    """Sequences that one task reads in one pass."""

    source: DescriptorSource
    sequences: list[str]
    memory_bytes: int  # the peak while they are read


def estimate_shapes(source: DescriptorSource, sequences: Sequence[str]) -> ShapeEstimates:
    if sequences and isinstance(source, FileSource):
        return source.estimate_shapes(sequences)
    return collect_shapes(source.estimate_shape, sequences)


def split_into_batches(source: DescriptorSource, shapes: Mapping[str, tuple[int, int]]) -> Iterator[SequenceBatch]:
    """Yield batches of the sequences in `shapes`. The largest come first, so that the threads finish together."""
    sequences = sorted(shapes, key=shapes.__getitem__, reverse=True)
    if isinstance(source, FileSource):
        for batch in source.partition_sequences(sequences):
            memory_bytes = source.estimate_peak_bytes({sequence: shapes[sequence] for sequence in batch})
            yield SequenceBatch(source.select_sequences(batch), batch, memory_bytes)
    else:
        for sequence in sequences:
            memory_bytes = (len(IMAGES) + source.overhead_images) * compute_image_bytes(shapes[sequence])
            yield SequenceBatch(source, [sequence], memory_bytes)


def read_sequences(source: DescriptorSource, batch: Sequence[str]) -> Iterator[SequenceData]:
    if not batch:
        return iter(())
    if isinstance(source, FileSource):
        return source.read_sequences(batch)
    return (SequenceData(sequence, source.read_sequence(sequence), problems=[]) for sequence in batch)


def get_default_name(path: Location) -> str:
    """Return the descriptor name for a source at `path` that was given without one."""
    name = locations.make_absolute(path).name
    if not isinstance(path, S3Path) and os.path.isdir(path):
        return name
    return containers.remove_archive_suffix(name) or name


def open_source(path: Location, delimiter: str | None = None, expected_names: Sequence[str] = ()) -> FileSource:
    """Return the source for the directory or archive at `path`. Nothing is listed or read yet."""
    if isinstance(path, S3Path):
        path = path.copy_without_listings()  # so that they are released with the source
    with translate_read_errors(path):
        return _select_source_type(path)(path.resolve(), delimiter, tuple(expected_names))


def _select_source_type(path: Location) -> type[FileSource]:
    if path.is_dir():
        return DirectorySource
    if containers.is_archive(path):
        return TarSource if containers.is_tar(path) else ZipSource
    if not path.exists():
        cause = "does not exist"
    elif path.suffix:
        cause = f"is a {path.suffix} file, which is not read"
    else:
        cause = "is a file"
    raise HpdaskError(
        f"{path} {cause}; a source is a directory, .zip, .tar.gz or .tar.zst of <sequence>/<image>.csv or .npy files"
    )


def _convert_to_array(value: object, dims: Sequence[str], location: str) -> _Array:
    """Return `value`, ordered by its labels if it has any, after checking its dtype. A Dask array stays lazy."""
    if is_data_array(value):
        value = order_by_labels(value, dims, location).data
    try:
        array: _Array = value if dask.is_dask_collection(value) and hasattr(value, "chunks") else np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        shape = "16, patches, dim" if "image" in dims else "patches, dim"
        raise HpdaskError(f"{location}: is not an array[{shape}] ({error})") from None
    validation.check_dtype(array.dtype, location)
    return array


def _validate_stack(stack: np.ndarray, sequence: str, first_image_index: int) -> np.ndarray:
    _, patch_count, dim = stack.shape
    validation.check_shape(patch_count, dim, f"sequence {sequence}")

    def format_location(row_index: int) -> str:
        image_offset, patch_index = divmod(row_index, patch_count)
        return f"sequence {sequence}, image {IMAGES[first_image_index + image_offset]}, patch {patch_index}"

    return validation.validate_rows(stack.reshape(-1, dim), format_location).reshape(stack.shape)


def _compute_stacks(stacks: Sequence[_Array]) -> Sequence[_Array]:
    """Compute lazy stacks on this thread, which is all that the plan allows; or on the cluster that persisted them."""
    distributed = sys.modules.get("distributed")
    if distributed and (futures := distributed.futures_of(list(stacks))):
        return futures[0].client.compute(list(stacks), sync=True)
    return dask.compute(*stacks, scheduler="synchronous")


@dataclass(frozen=True)
class ArraySource:
    """Descriptors in memory, as `{sequence: array[16, patches, dim]}` or `{sequence: {image: array}}`."""

    arrays: Mapping[str, ArrayLike | Mapping[str, ArrayLike]]
    origin = None

    @property
    def overhead_images(self) -> int:
        is_stacked = all(isinstance(content, np.ndarray) for content in self.arrays.values())
        return 8 if is_stacked else 3 * len(IMAGES)  # other forms are copied to be computed, ordered or stacked

    def list_sequences(self) -> list[str]:
        if not self.arrays or not all(isinstance(name, str) for name in self.arrays):
            raise HpdaskError("descriptors in memory are a mapping {sequence name: array[16, patches, dim]}")
        return list(self.arrays)

    def compute_fingerprint(self, sequence: str) -> None:
        return None

    def shares_memory(self, sequence: str, rows: np.ndarray) -> bool:
        """Return True if `rows`, from `read_sequence`, is a view of the caller's own array."""
        content = self.arrays[sequence]
        content = content.data if is_data_array(content) else content
        return isinstance(content, np.ndarray) and np.may_share_memory(content, rows)

    def _get_stacks(self, sequence: str) -> list[_Array]:
        """Return the images of `sequence`, in the order of IMAGES, as one stack or as 16 stacks of one image."""
        location = f"sequence {sequence}"
        content = self.arrays[sequence]
        if not isinstance(content, Mapping):
            stack = _convert_to_array(content, STACK_DIMS, location)
            if stack.ndim != 3 or len(stack) != len(IMAGES):
                raise HpdaskError(f"{location}: has shape {stack.shape}; it must be [16, patches, dim]")
            return [stack]
        check_image_labels(list(content), location)
        stacks: list[_Array] = []
        for image in IMAGES:
            image_location = f"{location}, image {image}"
            rows = _convert_to_array(content[image], STACK_DIMS[1:], image_location)
            validation.check_two_dimensional(rows.shape, image_location)
            if stacks and rows.shape != stacks[0].shape[1:]:
                raise HpdaskError(f"{image_location}: has shape {rows.shape}, but ref has {stacks[0].shape[1:]}")
            stacks.append(rows[np.newaxis])
        return stacks

    def estimate_shape(self, sequence: str) -> tuple[int, int]:
        _, patch_count, dim = self._get_stacks(sequence)[0].shape
        validation.check_shape(patch_count, dim, f"sequence {sequence}")
        return patch_count, dim

    def read_sequence(self, sequence: str) -> np.ndarray:
        stacks = _compute_stacks(self._get_stacks(sequence))
        validated = [_validate_stack(np.asarray(stack), sequence, index) for index, stack in enumerate(stacks)]
        return validated[0] if len(validated) == 1 else precision.stack_images([stack[0] for stack in validated])
