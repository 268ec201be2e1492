"""`hpdask.rename`, `merge` and `remove`, which organise what a store holds."""

from typing import Literal

from hpdask.arguments import Keep, OneOrMany, StrPath, parse_keep, to_string_list


def rename(name: str, new_name: str, *, store: StrPath | None = None) -> None:
    """Give a stored descriptor another name. Its scores and metadata go with it.

    Parameters
    ----------
    name : str
        A stored name. A replaced version, such as `"net@1"`, becomes an ordinary descriptor that keeps only its scores.
    new_name : str
        A name that is not in use.
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.

    Returns
    -------
    None

    Examples
    --------
    >>> hpdask.rename("run7/epoch12", "ours")
    """
    from hpdask.store.backend import Store
    from hpdask.store.names import rename_descriptor

    rename_descriptor(Store.from_location(store).require_existing(), name, new_name)


def merge(
    *sources: OneOrMany[StrPath], keep: Keep = "descriptors", prefix: str = "", store: StrPath | None = None
) -> list[str]:
    """Copy the descriptors of other stores, with their scores and metadata.

    Parameters
    ----------
    *sources : str or path
        Other stores, which are only read.
    keep : {"descriptors", "scores"}, default "descriptors"
        What to copy: descriptors (default) with their scores, or only the scores.
    prefix : str, optional
        Put this text before each copied name, such as theirs/.
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.

    Returns
    -------
    list of str
        The names that were copied.

    Raises
    ------
    HpdaskError
        If a name is taken by other data. Nothing is copied then.

    Examples
    --------
    >>> hpdask.merge("theirs.zarr", keep="scores", prefix="theirs/")
    ['theirs/net']
    """
    from hpdask.store.backend import Store
    from hpdask.store.merge import merge_stores

    locations = dict.fromkeys(location for argument in sources for location in to_string_list(argument))
    source_stores = [Store.from_location(location) for location in locations]
    keeps_values = parse_keep(keep) == "descriptors"
    return merge_stores(Store.from_location(store), source_stores, prefix, keeps_values=keeps_values)


def remove(
    name: OneOrMany[str], *names: str, keep: Literal["scores"] | None = None, store: StrPath | None = None
) -> list[str]:
    """Delete descriptors, or the results of their variants. Source files are left alone.

    Parameters
    ----------
    name : str or sequence of str
        A stored name, or a glob pattern such as `"run1/*"`: the data and results that no other name shares go with
        it. Or a variant's label, such as `"sift (cosine)"`: only those results go, also for any other name of the
        same data.
    *names : str
        More of the same. Nothing is deleted if one of them matches nothing.
    keep : {"scores"}, optional
        With scores, delete only the descriptors' values, and keep their names and scores.
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.

    Returns
    -------
    list of str
        The names and labels that were affected.

    Examples
    --------
    >>> hpdask.remove("sift (cosine)", "run1/*")
    ['sift (cosine)', 'run1/epoch1', 'run1/epoch2']
    """
    from hpdask.pipeline.inventory import remove_names
    from hpdask.store.backend import Store

    return remove_names(Store.from_location(store), to_string_list([*to_string_list(name), *names]), keep)
