"""The public functions that load stored data as labelled arrays, and list the splits that select it."""

from typing import TYPE_CHECKING, Literal

from hpdask.arguments import StrPath

if TYPE_CHECKING:
    import xarray as xr


def load_patches(
    *,
    split: str | None = None,
    subset: Literal["train", "test"] | None = None,
    patch_size: int | None = None,
    store: StrPath | None = None,
    tasks_dir: StrPath | None = None,
) -> "xr.DataArray":
    """Load the stored patches lazily. Each chunk's checksum is verified when it is read.

    Parameters
    ----------
    split : str, optional
        A name from `list_splits`. Default: every stored sequence.
    subset : {"train", "test"}, optional
        The subset of `split`. Default: both.
    patch_size : int, optional
        Resize the patches to this size, bilinearly, exactly as `evaluate` does for a function. A torch module's input
        is resized without rounding, so it differs from these values, divided by 255, by less than 1/255. Default: 65.
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.
    tasks_dir : str or path, optional
        A directory of task files that defines the splits. Default: the store's sampled splits, and the official ones.

    Returns
    -------
    xarray.DataArray
        Dask-backed uint8 `[image, patch, y, x]`, from 0 to 255, with `sequence` and `patch_index` along `patch`.

    Examples
    --------
    >>> patches = hpdask.load_patches(split="a-val", subset="train", patch_size=32)
    >>> anchors = patches.sel(image="ref").values
    """
    from hpdask.pipeline.loading import load_patch_array
    from hpdask.store.backend import Store

    return load_patch_array(Store.from_location(store), split, subset, patch_size, tasks_dir)


def load_descriptors(
    name: str,
    *,
    split: str | None = None,
    subset: Literal["train", "test"] | None = None,
    store: StrPath | None = None,
    tasks_dir: StrPath | None = None,
) -> "xr.DataArray":
    """Load a stored descriptor lazily. Each chunk's checksum is verified when it is read.

    Parameters
    ----------
    name : str
        The stored descriptor.
    split : str, optional
        A name from `list_splits`. Default: every stored sequence.
    subset : {"train", "test"}, optional
        The subset of `split`. Default: both.
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.
    tasks_dir : str or path, optional
        A directory of task files that defines the splits. Default: the store's sampled splits, and the official ones.

    Returns
    -------
    xarray.DataArray
        Dask-backed `[image, patch, dim]`, with `sequence` and `patch_index` along `patch`, and the descriptor's own
        `distance`, if any, as a coordinate. It is uint8 if that is lossless, 64-bit for wide integers, or else float32.

    Examples
    --------
    >>> sift = hpdask.load_descriptors("sift", split="a", subset="test")
    >>> hpdask.evaluate(sift.isel(dim=slice(64)))
    """
    from hpdask.pipeline.loading import load_descriptor_array
    from hpdask.store.backend import Store

    return load_descriptor_array(Store.from_location(store), name, split, subset, tasks_dir)


def list_splits(*, store: StrPath | None = None, tasks_dir: StrPath | None = None) -> dict[str, dict[str, list[str]]]:
    """List the sequences of every split, validation splits included. Nothing is downloaded or written.

    Parameters
    ----------
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.
    tasks_dir : str or path, optional
        A directory of task files that defines the splits. Default: the store's sampled splits, and the official ones.

    Returns
    -------
    dict
        `{split: {"train": [sequence, ...], "test": [sequence, ...]}}`.

    Examples
    --------
    >>> hpdask.list_splits()["a"]["train"]
    """
    from hpdask.pipeline import splits
    from hpdask.store.backend import Store

    splits_by_name = splits.list_splits(Store.from_location(store), tasks_dir)
    return {name: {"train": list(split.train), "test": list(split.test)} for name, split in splits_by_name.items()}
