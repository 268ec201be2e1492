"""Stored patches and descriptors as labelled, Dask-backed arrays."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence

import dask.array as da
import numpy as np
import xarray as xr

from hpdask.arguments import StrPath, parse_choice
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.patches.batch_options import BatchOptions
from hpdask.pipeline.evaluation_inputs import attribute_corruption
from hpdask.pipeline.options import check_unset
from hpdask.pipeline.splits import list_splits
from hpdask.protocol import IMAGES
from hpdask.protocol.patches import PATCH_SIZE
from hpdask.store import descriptors, patch_sets
from hpdask.store.backend import Store
from hpdask.store.descriptors import SequenceMetadata
from hpdask.store.patch_sets import StripMetadata


def _select_sequences(
    store: Store, stored: Collection[str], split: str | None, subset: str | None, tasks_directory: StrPath | None
) -> list[str]:
    if split is None:
        check_unset({"subset": subset, "tasks_dir": tasks_directory}, f"{format_option('split')} is not given")
        return sorted(stored)
    splits = list_splits(store, tasks_directory)
    if not isinstance(split, str) or split not in splits:
        raise HpdaskError(f"unknown {format_option('split', split)}; choose one of {', '.join(splits)}")
    selected_split = splits[split]
    subsets = {"train": selected_split.train, "test": selected_split.test}
    if subset is None:
        sequences = list(dict.fromkeys(selected_split.train + selected_split.test))
    else:
        sequences = list(subsets[parse_choice("subset", subset, tuple(subsets))])
    if not sequences:
        raise HpdaskError(f"split {split} has no {subset} sequences")
    if missing := [sequence for sequence in sequences if sequence not in stored]:
        raise HpdaskError(
            f"these sequences of split {split} are not stored: {', '.join(missing)}; "
            f"store them, or check {format_option('split')} and {format_option('subset')}"
        )
    return sequences


def _read_block(readers: Sequence[Callable[[int], np.ndarray]], block_id: tuple[int, ...]) -> np.ndarray:
    image_index, sequence_index, *_ = block_id
    return readers[sequence_index](image_index)[np.newaxis]


def _build_array(
    readers: Sequence[Callable[[int], np.ndarray]],
    patch_counts: Mapping[str, int],
    patch_sizes: Mapping[str, int],
    dtype: np.dtype,
) -> xr.DataArray:
    """Return `[image, patch, *patch_sizes]`, with a chunk for each image of each sequence. A reader reads one."""
    counts = tuple(patch_counts.values())
    chunks = ((1,) * len(IMAGES), counts, *((size,) for size in patch_sizes.values()))
    meta = np.empty((0,) * len(chunks), dtype)
    data = da.map_blocks(functools.partial(_read_block, readers), chunks=chunks, dtype=dtype, meta=meta)
    coordinates = {
        "image": list(IMAGES),
        "sequence": ("patch", np.repeat(list(patch_counts), counts)),
        "patch_index": ("patch", np.concatenate([np.arange(count) for count in counts])),
    }
    return xr.DataArray(data, dims=("image", "patch", *patch_sizes), coords=coordinates)


def _read_patches(store: Store, strips: StripMetadata, size: int, image_index: int) -> np.ndarray:
    patches = patch_sets.read_strip(store, strips, image_index)
    if size == PATCH_SIZE:
        return patches
    from hpdask.patches.builtin_descriptors import resize_patches  # OpenCV is slow to import

    return resize_patches(patches, size)


def load_patch_array(
    store: Store, split: str | None, subset: str | None, patch_size: int | None, tasks_directory: StrPath | None
) -> xr.DataArray:
    """Implement `hpdask.load_patches`."""
    size = int(BatchOptions(patch_size=patch_size).input_size)
    stored = patch_sets.require_patch_set(store).sequences
    sequences = _select_sequences(store, stored, split, subset, tasks_directory)
    readers = [functools.partial(_read_patches, store, stored[sequence], size) for sequence in sequences]
    patch_counts = {sequence: stored[sequence].patch_count for sequence in sequences}
    return _build_array(readers, patch_counts, {"y": size, "x": size}, np.dtype(np.uint8)).rename("patches")


def _read_rows(store: Store, name: str, metadata: SequenceMetadata, dtype: np.dtype, image_index: int) -> np.ndarray:
    with attribute_corruption(store, name):
        (rows,) = descriptors.read_images(store, metadata, [image_index])
    return rows.astype(dtype)


def load_descriptor_array(
    store: Store, name: str, split: str | None, subset: str | None, tasks_directory: StrPath | None
) -> xr.DataArray:
    """Implement `hpdask.load_descriptors`."""
    descriptor = descriptors.require_values(descriptors.require_descriptor(store.require_existing(), name))
    stored = descriptor.sequences
    sequences = _select_sequences(store, stored, split, subset, tasks_directory)
    with attribute_corruption(store, name):
        dtype = descriptors.find_common_dtype(store, list(stored.values()))
    readers = [functools.partial(_read_rows, store, name, stored[sequence], dtype) for sequence in sequences]
    patch_counts = {sequence: stored[sequence].patch_count for sequence in sequences}
    array = _build_array(readers, patch_counts, {"dim": descriptor.dim}, dtype).rename(name)
    # A coordinate is preserved by operations that drop attributes.
    return array.assign_coords(distance=descriptor.distance) if descriptor.distance else array
