"""The public functions that bring data into a store, inspect it, and take it out."""

from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from hpdask.api.argument_types import Scheduler, Source
from hpdask.arguments import OneOrMany, StrPath
from hpdask.protocol import Distance

if TYPE_CHECKING:
    import pandas as pd

    from hpdask.pipeline.inventory import CleanResult


def fetch(
    what: Literal["patches", "tasks", "descriptors"],
    name: str | None = None,
    *,
    split: OneOrMany[str] | None = None,
    out: StrPath | None = None,
) -> Path | str:
    """Download and verify the benchmark's patches, task files or published descriptors.

    Parameters
    ----------
    what : {"patches", "tasks", "descriptors"}
        What to download.
    name : str, optional
        The name of the published descriptor.
    split : str or sequence of str, optional
        The split whose task files to download. Default: a.
    out : str or path, optional
        The directory or s3:// URL to download to. Default: the current directory; for task files, the cache that
        evaluate reads.

    Returns
    -------
    pathlib.Path or str
        The archive, or the directory of the task files. A URL is a string.

    Examples
    --------
    >>> hpdask.ingest(hpdask.fetch("patches"))
    """
    from hpdask.pipeline.fetch import fetch_data

    location = fetch_data(what, name, split=split, out=out)
    return location if isinstance(location, Path) else str(location)


def ingest(
    *sources: Source,
    distance: OneOrMany[Distance] | Mapping[str, Distance] | None = None,
    metadata: OneOrMany[str] | Mapping[str, object] | None = None,
    store: StrPath | None = None,
    name: str | None = None,
    delimiter: str | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: Scheduler | None = None,
    memory_limit: str | int | None = None,
) -> list[str]:
    """Store every sequence of these sources without scoring, and repair any damage to them.

    Parameters
    ----------
    *sources : str, path or mapping
        Descriptors, as for `evaluate`. Or directories and archives of PNG strips, which together become the store's
        patch set. A path may be an s3:// URL.
    distance : str, sequence of str or mapping, optional
        The descriptor's own distance, which later runs use by default: l2, l1, masked_l1, hamming or cosine.
        NAME=DISTANCE sets it for one descriptor.
    metadata : mapping, str or sequence of str, optional
        Store KEY=VALUE with each descriptor, such as seed=1.

        In Python, a mapping `{key: value}` of strings and numbers, or `{name: {key: value}}`.
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.
    name : str, optional
        The name under which a single source is stored. Arrays need one.
    delimiter : str, optional
        The separator in text files. Default: detected in each file.
    overwrite : bool, default False
        Replace other data that is stored under the same name.
    threads : int, optional
        Run on this many threads. Default: one for each core.
    workers : int, optional
        Run on a local cluster of this many one-thread processes.
    scheduler : str, path or distributed.Client, optional
        Run on an existing cluster: a tcp:// or tls:// address, or a scheduler file.

        The default `distributed.Client` is used if there is one, unless `threads=` or `workers=` is given.
    memory_limit : str or int, optional
        The memory for all local processes, such as 2GB. Default: 85% of what is free.

    Returns
    -------
    list of str
        The descriptors' names. A patch set has none.

    Examples
    --------
    >>> hpdask.ingest("descriptors/orb", distance="hamming")
    ['orb']
    """
    keywords = dict(locals())
    from hpdask.execution.resources import Resources
    from hpdask.pipeline.ingest import ingest_sources
    from hpdask.pipeline.options import build_options
    from hpdask.store.backend import Store

    return ingest_sources(
        sources,
        Store.from_location(store),
        build_options(Resources, keywords),
        name=name,
        distance=distance,
        metadata=metadata,
        delimiter=delimiter,
        overwrite=overwrite,
    )


def check(
    *sources: Source,
    store: StrPath | None = None,
    delimiter: str | None = None,
    threads: int | None = None,
    memory_limit: str | int | None = None,
) -> list[str]:
    """List every problem of these sources without scoring. With no source, verify every chunk of the store.

    Parameters
    ----------
    *sources : str, path or mapping
        A descriptor as for `evaluate`, patches, photographs, a directory of task files, or a distractor file. A path
        may be an s3:// URL.
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.
    delimiter : str, optional
        The separator in text files. Default: detected in each file.
    threads : int, optional
        Run on this many threads. Default: one for each core.
    memory_limit : str or int, optional
        The memory for all local processes, such as 2GB. Default: 85% of what is free.

    Returns
    -------
    list of str
        A message for each problem.

    Examples
    --------
    >>> hpdask.check("descriptors/sift")
    []
    """
    from hpdask.execution.resources import Resources
    from hpdask.pipeline.check import check_sources
    from hpdask.store.backend import Store

    resources = Resources(threads=threads, memory_limit=memory_limit)
    return check_sources(sources, Store.from_location(store), resources, delimiter)


def list_descriptors(*, store: StrPath | None = None) -> "pd.DataFrame":
    """List the stored descriptors and patches.

    Parameters
    ----------
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.

    Returns
    -------
    pandas.DataFrame
        By name: `sequences`, `dim`, the kind of `values`, the descriptor's own `distance`, `megabytes`, the `scored`
        splits, the `source`, whether it `keeps` descriptors or only scores, when it was last scored (`scored_at`) and
        its `metadata`. `attrs["patch_set"]` is a line about the stored patches, or None.

    Examples
    --------
    >>> hpdask.list_descriptors().loc["sift", "dim"]
    """
    from hpdask.pipeline.inventory import tabulate_store
    from hpdask.store.backend import Store

    return tabulate_store(Store.from_location(store))


def export(
    name: str,
    folder: StrPath,
    *,
    store: StrPath | None = None,
    threads: int | None = None,
    memory_limit: str | int | None = None,
) -> Path | str:
    """Write a stored descriptor as CSV files, for the official evaluator.

    Parameters
    ----------
    name : str
        The stored descriptor.
    folder : str or path
        A new or empty directory or s3:// URL, which receives `<sequence>/<image>.csv`.
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.
    threads : int, optional
        Run on this many threads. Default: one for each core.
    memory_limit : str or int, optional
        The memory for all local processes, such as 2GB. Default: 85% of what is free.

    Returns
    -------
    pathlib.Path or str
        The directory. A URL is a string.

    Examples
    --------
    >>> hpdask.export("sift", "descriptors/sift")
    """
    from hpdask.execution.resources import Resources
    from hpdask.pipeline.export import export_descriptor
    from hpdask.store.backend import Store

    resources = Resources(threads=threads, memory_limit=memory_limit)
    location = export_descriptor(name, folder, Store.from_location(store), resources)
    return location if isinstance(location, Path) else str(location)


def clean(*, min_age: str | timedelta | Literal[0] = "1d", store: StrPath | None = None) -> "CleanResult":
    """Delete stored data that no name refers to, such as replaced descriptors and the output of interrupted runs.

    Parameters
    ----------
    min_age : str or datetime.timedelta, default "1d"
        Spare data that is newer than this, such as 30m, 2h or 7d. Give 0 only while no run is writing. Default: 1d.
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.

    Returns
    -------
    CleanResult
        How many unused groups were `deleted`, and how many `spared`.

    Examples
    --------
    >>> hpdask.clean(min_age="2h").deleted
    """
    from hpdask.pipeline.inventory import clean_store
    from hpdask.store.backend import Store

    return clean_store(Store.from_location(store), min_age)
