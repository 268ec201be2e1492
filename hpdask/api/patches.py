"""The public functions that go from photographs and patches to descriptors."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from hpdask.api.argument_types import AutocastDtype, Describer, Scheduler, TorchDevice
from hpdask.api.evaluate import evaluate
from hpdask.arguments import OneOrMany, StrPath, to_string_list
from hpdask.protocol import OFFICIAL_SEED, Distance

if TYPE_CHECKING:
    import pandas as pd
    from PIL.Image import Image

    from hpdask.analysis.dataset import Scores
    from hpdask.protocol.task_sampling import TaskSizes


def cut(
    *folders: OneOrMany[StrPath],
    seed: int = 0,
    max_patches: int = 1300,
    store: StrPath | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: Scheduler | None = None,
    memory_limit: str | int | None = None,
) -> "pd.DataFrame":
    """Cut patches from photographs with homographies, and store them as the patch set.

    Parameters
    ----------
    *folders : str or path
        Directories that are one sequence each, or that hold several.
    seed : int, default 0
        Selects the regions and their jitter. Default: 0.
    max_patches : int, default 1300
        The largest number of patches in a sequence. Default: 1300.
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.
    overwrite : bool, default False
        Replace another patch set in the store.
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
    pandas.DataFrame
        By sequence: the number of `patches`, and the median overlap at `easy`, `hard` and `tough` noise.

    Examples
    --------
    >>> hpdask.cut("photos", max_patches=500)
    """
    keywords = dict(locals())
    from hpdask.execution.executors import create_executor
    from hpdask.execution.resources import Resources
    from hpdask.pipeline.options import build_options
    from hpdask.pipeline.patch_sets import cut_photographs, tabulate_overlaps
    from hpdask.store.backend import Store

    directories = [directory for argument in folders for directory in to_string_list(argument)]
    with create_executor(build_options(Resources, keywords), Store.from_location(store)) as executor:
        patch_set = cut_photographs(executor, directories, seed=seed, max_patches=max_patches, overwrite=overwrite)
    return tabulate_overlaps(patch_set)


def tasks(
    *, seed: int = OFFICIAL_SEED, out: StrPath | None = None, forget: bool = False, store: StrPath | None = None
) -> "dict[str, TaskSizes]":
    """Sample tasks for the stored patches, and make them and their split full the store's defaults.

    Parameters
    ----------
    seed : int, default 42
        The random seed. Default: 42, as for the official tasks.
    out : str or path, optional
        Also write the task files to this new directory.
    forget : bool, default False
        Sample nothing, and make the official tasks the default again.
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.

    Returns
    -------
    dict of str to TaskSizes
        By split, the number of `pairs`, `queries` and `distractors`.

    Examples
    --------
    >>> hpdask.tasks()["full"].queries
    """
    from hpdask.pipeline.sample_tasks import sample_tasks
    from hpdask.store.backend import Store

    return sample_tasks(Store.from_location(store), seed=seed, out=out, forget=forget)


def describe(
    *describers: Describer,
    name: str | None = None,
    split: OneOrMany[str] | None = None,
    distance: OneOrMany[Distance] | Mapping[str, Distance] | None = None,
    metadata: OneOrMany[str] | Mapping[str, object] | None = None,
    patch_size: int | None = None,
    batch_size: int | None = None,
    device: TorchDevice | None = None,
    weights: OneOrMany[StrPath] | None = None,
    input_max: float | None = None,
    channels: int | None = None,
    channels_last: bool = False,
    output_key: str | int | None = None,
    autocast: AutocastDtype | None = None,
    preprocess: Callable[..., object] | None = None,
    store: StrPath | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: Scheduler | None = None,
    memory_limit: str | int | None = None,
) -> list[str]:
    """Compute descriptors of the stored patches, and store them.

    Parameters
    ----------
    *describers : str, callable or mapping
        A built-in (sift, rootsift, orb, meanstd or resize), `"NAME=module:function"`, `"NAME=file.py:function"`, an
        exported program `"NAME=file.pt2"`, a model, or a mapping `{name: describer}`. By default, a function gets a
        NumPy batch, uint8 `[n, size, size]`, and a `torch.nn.Module` gets a float tensor `[n, 1, size, size]` from 0
        to 1, in eval mode and without gradients. Both must return `[n, dim]`, apart from axes of length 1.
    name : str, optional
        The name under which a single describer's output is stored. A model in memory needs one.
    split : str or sequence of str, optional
        Describe only this split's test sequences. Default: every sequence.
    distance : str, sequence of str or mapping, optional
        The descriptor's own distance, which evaluate then uses. NAME=DISTANCE sets it for one descriptor.
    metadata : mapping, str or sequence of str, optional
        Store KEY=VALUE with each descriptor, such as seed=1.

        In Python, a mapping `{key: value}` of strings and numbers, or `{name: {key: value}}`.
    patch_size : int, optional
        Resize the patches for a model to this size, bilinearly. Default: 65.
    batch_size : int, optional
        The largest number of patches in a batch for a model. Default: 256.
    device : str or torch.device, optional
        The device to run a torch module on, such as cuda. Default: the device that it is on.
    weights : str, path or sequence of these, optional
        Checkpoints of the model, as a file or a quoted pattern such as 'checkpoints/*.pt'. Each is stored as
        NAME/<file stem>.

        They are read with `weights_only=True`, and loaded strictly. A module gets its own weights back afterwards.
    input_max : float, optional
        The value of white in a model's batch, such as 255. Default: 1 for a torch module, and uint8 for a function.
    channels : int, optional
        Repeat the grey level in this many channels, such as 3. Default: 1.
    channels_last : bool, default False
        Give a model batches of shape [n, y, x, channel], and not [n, channel, y, x].
    output_key : str or int, optional
        The dict key or tuple index of the descriptors in a model's output.
    autocast : str, torch.dtype or bool, optional
        Run a torch module under torch.autocast with this dtype: float16 or bfloat16.

        True selects torch's default for the device.
    preprocess : callable, optional
        A function that takes the batch that a model would get, and returns the model's input.
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.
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
        The descriptors' names.

    Examples
    --------
    >>> hpdask.describe("sift", {"net": network}, patch_size=32)
    ['sift', 'net']
    """
    keywords = dict(locals())
    from hpdask.execution.resources import Resources
    from hpdask.pipeline.describe import describe_patches
    from hpdask.pipeline.options import build_options, select_model_options
    from hpdask.store.backend import Store

    return describe_patches(
        describers,
        Store.from_location(store),
        build_options(Resources, keywords),
        select_model_options(keywords),
        name=name,
        split=split,
        distance=distance,
        metadata=metadata,
        weights=weights,
        overwrite=overwrite,
    )


def show(*what: "str | int | pd.DataFrame", out: StrPath | None = None, store: StrPath | None = None) -> "Image":
    """Draw patches across their 16 images, or a patch beside its neighbours.

    Parameters
    ----------
    *what : str, int or pandas.DataFrame
        A sequence and patch indices; a task file's row, whose images are framed; or results of `find_neighbors`, whose
        correct neighbours are framed.
    out : str or path, optional
        The PNG file to write.
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.

    Returns
    -------
    PIL.Image.Image
        The picture, which a notebook displays.

    Examples
    --------
    >>> hpdask.show("v_calder", 0, 5, 17)
    >>> hpdask.show("v_birdwoman,4,251,i_resort,3,204", out="pair.png")
    >>> hpdask.show(hpdask.find_neighbors("sift", sequence="v_calder", patch=17, image="h3"))
    """
    from hpdask.pipeline.show import show_patches
    from hpdask.store.backend import Store

    return show_patches(what, Store.from_location(store), out)


def demo(folder: StrPath = "hpdask-demo", *, summary: bool = False) -> "Scores | str":
    """Warp some bundled photographs, then cut, describe and score them, offline. It needs the demo extra.

    Parameters
    ----------
    folder : str or path, default "hpdask-demo"
        The directory for the photographs and the store. It must be new, empty or an earlier demo's.
    summary : bool, default False
        As for `evaluate`.

    Returns
    -------
    Scores
        What `evaluate` returns for the five built-in descriptors.

    Examples
    --------
    >>> hpdask.demo().to_dataframe()
    """
    from hpdask.config import DEFAULT_STORE_NAME
    from hpdask.outputs import parse_local_path
    from hpdask.pipeline.demo import DESCRIPTORS, PHOTOGRAPHS, has_patches_from, prepare_photographs

    directory = parse_local_path(folder)
    store = directory / DEFAULT_STORE_NAME
    photographs = prepare_photographs(directory)
    # Another release of OpenCV may cut other patches from the same photographs.
    cut(photographs, max_patches=400, store=store, overwrite=has_patches_from(store, photographs))
    tasks(store=store)
    show(f"v_{PHOTOGRAPHS[0]}", out=directory / "patches.png", store=store)
    describe(DESCRIPTORS, store=store)
    return evaluate(DESCRIPTORS, store=store, summary=summary)
