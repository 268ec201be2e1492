"""`hpdask.evaluate`."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal, Protocol, cast, overload

from hpdask.api.argument_types import AutocastDtype, Scheduler, SourceOrModel, TorchDevice
from hpdask.arguments import Keep, Normalization, OneOrMany, StrPath
from hpdask.protocol import APMethod, Distance, LargePool, ProtocolName, Task, TieOrder

if TYPE_CHECKING:
    from hpdask.analysis.dataset import Scores
    from hpdask.pipeline.dry_run import DryRunPlan


class _EvaluateOverloads[**Parameters](Protocol):
    """The return type depends on two flags. Overloads of the function itself would repeat every keyword."""

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, *sources: SourceOrModel, dry_run: Literal[True], **options: object
    ) -> "DryRunPlan": ...
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, *sources: SourceOrModel, summary: Literal[True], **options: object
    ) -> str: ...
    @overload
    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> "Scores": ...


def _declare_overloads[**Parameters](function: Callable[Parameters, object]) -> _EvaluateOverloads[Parameters]:
    return cast("_EvaluateOverloads[Parameters]", function)


@_declare_overloads
def evaluate(
    *sources: SourceOrModel,
    split: OneOrMany[str] | None = None,
    task: OneOrMany[Task] | None = None,
    distance: OneOrMany[Distance] | Mapping[str, OneOrMany[Distance]] | None = None,
    protocol: ProtocolName = "python",
    ap: APMethod | None = None,
    ties: TieOrder = "official",
    pool: OneOrMany[LargePool | int] | None = None,
    distractors: OneOrMany[StrPath] | Mapping[str, OneOrMany[StrPath]] | None = None,
    normalize: OneOrMany[Normalization] | None = None,
    normalize_split: str | None = None,
    clip: float | None = None,
    transform: OneOrMany[str] | None = None,
    metadata: OneOrMany[str] | Mapping[str, object] | None = None,
    keep: Keep = "descriptors",
    tasks_dir: StrPath | None = None,
    store: StrPath | None = None,
    name: str | None = None,
    delimiter: str | None = None,
    recompute: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    summary: bool = False,
    json: StrPath | None = None,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: Scheduler | None = None,
    memory_limit: str | int | None = None,
    dashboard: bool = False,
    score_device: str = "cpu",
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
) -> "Scores | DryRunPlan | str":
    """Score descriptors on verification, matching and retrieval.

    Every combination of source, split, distance, normalisation and transform is scored, and cached in the store.

    Parameters
    ----------
    *sources : str, path, xarray.DataArray, mapping or callable
        A directory or archive, `"NAME=PATH"`, a stored name, arrays, a model as for `describe`, or a mapping
        `{name: source}`. Arrays are a DataArray as from `load_descriptors`, `{sequence: {image: array}}`, or
        `{sequence: array[16, patches, dim]}`. Arrays and models in memory are stored only if they have a name. A model
        is run on the stored patches at every call. A stored name or an existing path takes precedence over
        `"module:function"`. A path here, or in `distractors=`, `tasks_dir=` or `json=`, may be an s3:// URL.
    split : str or sequence of str, optional
        a, b, c, illum, view, full, or a split in `tasks_dir=`. Default: a, or full for sampled tasks. A split
        with train sequences has a validation split, such as a-val.
    task : str or sequence of str, optional
        verification, matching or retrieval. Default: all three.
    distance : str, sequence of str or mapping, optional
        l2, l1, masked_l1, hamming or cosine, for this run; NAME=DISTANCE sets it for one descriptor. Default: the
        descriptor's own distance, or l2.

        A mapping `{name: distance}` does the same as NAME=DISTANCE.
    protocol : {"python", "matlab"}, default "python"
        Score as the benchmark's Python evaluator does (python, the default), or as its MATLAB toolbox does (matlab),
        which made the HPatches paper's results.
    ap : {"trapezoid", "step"}, optional
        How average precision is integrated: trapezoid or step. Default: trapezoid, or step under matlab.
    ties : {"official", "fair"}, default "official"
        The tie order to report: official (default) or fair. Both are computed.
    pool : str, int or sequence of these, optional
        Add a retrieval pool: refs, all, or under the matlab protocol a number K, for the first K listed distractors.
    distractors : path, sequence of paths or mapping, optional
        Add a retrieval pool with the rows of this .npy file or Zarr array. With several descriptors, write NAME=FILE.

        A mapping `{name: path}` does the same as NAME=FILE.
    normalize : str or sequence of str, optional
        pcapl, zca or none (default), fitted on the split's train sequences.
    normalize_split : str, optional
        Fit the normalisation on this split's train sequences, even if some are test sequences of the scored split.
    clip : float, optional
        The eigenvalue clip of zca: at least 0, which clips nothing, and below 1.
    transform : str or sequence of str, optional
        Score a variant of the rows, after any normalisation: a comma-separated chain of truncate:K, unit, float16,
        quantize:B:R and binarize; or none (default).
    metadata : mapping, str or sequence of str, optional
        Store KEY=VALUE with each descriptor, such as seed=1.

        In Python, a mapping `{key: value}` of strings and numbers, or `{name: {key: value}}`. A stored name beside
        other sources keeps its own metadata.
    keep : {"descriptors", "scores"}, default "descriptors"
        What the store keeps: descriptors (default) with their scores, or only the scores.

        A name that already holds the same values keeps them.
    tasks_dir : str or path, optional
        A directory of task files. Default: the store's sampled tasks, or else the official files, downloaded once.
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.
    name : str, optional
        The name under which a single source is stored.
    delimiter : str, optional
        The separator in text files. Default: detected in each file.
    recompute : bool, default False
        Score again, even what is cached.
    overwrite : bool, default False
        Replace other data that is stored under the same name.
    dry_run : bool, default False
        Give the plan, and write nothing to the store.
    summary : bool, default False
        Return the text that `hpdask evaluate` prints, which saves importing xarray and building the Dataset.
    json : str or path, optional
        Also write every score to this JSON file.
    threads : int, optional
        Run on this many threads. Default: one for each core.
    workers : int, optional
        Run on a local cluster of this many one-thread processes.
    scheduler : str, path or distributed.Client, optional
        Run on an existing cluster: a tcp:// or tls:// address, or a scheduler file.

        The default `distributed.Client` is used if there is one, unless `threads=` or `workers=` is given.
    memory_limit : str or int, optional
        The memory for all local processes, such as 2GB. Default: 85% of what is free.
    dashboard : bool, default False
        Serve Dask's dashboard on the loopback interface.
    score_device : str, default "cpu"
        cpu (default), or cuda or cuda:N to screen distances on a GPU.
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

    Returns
    -------
    Scores
        An `xarray.Dataset` by descriptor and split. With `dry_run`, a `DryRunPlan`; with `summary`, a str.

    Raises
    ------
    HpdaskError
        For invalid input. If only some descriptors fail, it is raised after the others are scored and stored; its
        `results` holds their scores, and its `errors` each failure by name.

    Examples
    --------
    >>> scores = hpdask.evaluate("descriptors/sift", "descriptors/orb", distance={"orb": "hamming"})
    >>> scores.headline.sel(descriptor="sift", split="a", task="matching").item()
    """
    keywords = dict(locals())
    from hpdask.execution.resources import Resources
    from hpdask.pipeline.evaluate import run_evaluation
    from hpdask.pipeline.options import EvaluationOptions, build_options, select_model_options

    options = build_options(EvaluationOptions, keywords)
    return run_evaluation(sources, options, build_options(Resources, keywords), select_model_options(keywords), weights)
