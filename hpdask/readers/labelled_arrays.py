"""Ordering descriptors in memory by their labels: an `xarray.DataArray`, or a mapping `{image: array}`."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.protocol import DISTANCES, IMAGES

if TYPE_CHECKING:
    from xarray import DataArray

STACK_DIMS = ("image", "patch", "dim")


def is_data_array(value: object) -> "TypeGuard[DataArray]":
    return "xarray" in sys.modules and isinstance(value, sys.modules["xarray"].DataArray)


def is_image_mapping(value: object) -> bool:
    """Return True for `{image: array}`. A stack under an image's name is a sequence of that name instead."""
    if not isinstance(value, Mapping):
        return False
    return any(
        key in IMAGES and np.iterable(rows) and not isinstance(rows, str | Mapping) and getattr(rows, "ndim", 2) != 3
        for key, rows in value.items()
    )


def check_image_labels(labels: Sequence[object], location: str) -> None:
    """Raise unless `labels` holds each of IMAGES exactly once."""
    counts = Counter(labels)
    labels_by_cause: dict[str, Sequence[object]] = {
        "unknown": [label for label in counts if label not in IMAGES],
        "duplicate": [label for label, count in counts.items() if count > 1],
        "missing": [image for image in IMAGES if image not in counts],
    }
    for cause, invalid_labels in labels_by_cause.items():
        if invalid_labels:
            raise HpdaskError(
                f"{location}: {cause} image {', '.join(map(str, invalid_labels))}; "
                f"give each of ref, e1..e5, h1..h5 and t1..t5 once"
            )


def _get_patch_order(patch_indices: np.ndarray, location: str) -> np.ndarray:
    """Return the permutation that sorts `patch_indices`, which must count from 0 without a gap or a duplicate."""
    if patch_indices.dtype.kind not in "iuf":
        raise HpdaskError(f"{location}: patch_index holds {patch_indices.dtype} values; it must hold integers")
    values, counts = np.unique(patch_indices, return_counts=True)
    if (counts > 1).any():
        raise HpdaskError(f"{location}: duplicate patch_index {values[counts > 1][0]}; give each patch once")
    missing_indices = np.setdiff1d(np.arange(len(values)), values)
    if len(missing_indices):
        raise HpdaskError(f"{location}: missing patch_index {missing_indices[0]}; give every patch, counted from 0")
    return np.argsort(patch_indices)


def find_own_distance(sequence_contents: Iterable[object]) -> str | None:
    """Return the `distance` coordinate that `load_descriptors` gives an array, if the arrays of a source have one."""
    distances = set()
    for content in sequence_contents:
        for array in content.values() if isinstance(content, Mapping) else [content]:
            if is_data_array(array) and "distance" in array.coords:
                distances.update(np.unique(array["distance"].values.astype(str)).tolist())
    if len(distances) > 1 or not distances <= set(DISTANCES):
        raise HpdaskError(
            f"the coordinate distance holds {', '.join(sorted(distances))}; "
            f"it must be one of {', '.join(DISTANCES)}, or be dropped"
        )
    return next(iter(distances), None)


def order_by_labels(array: "DataArray", dims: Sequence[str], location: str) -> "DataArray":
    """Return one sequence's or image's `array` with `dims`, sorted by the labels that it has. It stays lazy."""
    if set(array.dims) != set(dims):
        if set(array.dims).isdisjoint(STACK_DIMS) and not array.coords:
            return array
        raise HpdaskError(f"{location}: has the dimensions {array.dims}; they must be {tuple(dims)}, in any order")
    array = array.transpose(*dims)
    if "image" in dims and "image" in array.coords:
        labels = array["image"].values.tolist()
        check_image_labels(labels, location)
        array = array.isel(image=[labels.index(image) for image in IMAGES])
    for coordinate in ("patch_index", "patch"):
        if coordinate in array.coords:
            return array.isel(patch=_get_patch_order(array[coordinate].values, location))
    return array


def split_by_sequence(array: "DataArray") -> dict[str, "DataArray"]:
    """Return each sequence of a fully labelled `[image, patch, dim]` array."""
    if set(array.dims) != set(STACK_DIMS):
        raise HpdaskError(f"the DataArray has the dimensions {array.dims}; they must be {STACK_DIMS}, in any order")
    for coordinate, dim in (("image", "image"), ("sequence", "patch"), ("patch_index", "patch")):
        if coordinate not in array.coords or array[coordinate].dims != (dim,):
            raise HpdaskError(f"the DataArray needs the coordinate {coordinate} along {dim}, as load_patches gives it")
    sequences, sequence_indices = np.unique(array["sequence"].values.astype(str), return_inverse=True)
    return {
        sequence: array.isel(patch=np.flatnonzero(sequence_indices == index))
        for index, sequence in enumerate(sequences.tolist())
    }
