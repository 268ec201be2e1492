"""`hpdask.results`, `table`, `compare` and `get_metrics`, which read scores and never score again."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, overload

from hpdask.arguments import Breakdown, Normalization, OneOrMany, StrPath, TableFormat
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.protocol import ProtocolName, Task, TieOrder

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from hpdask.analysis.dataset import Scores
    from hpdask.analysis.tables import Table

#: A stored name, a variant's label such as "sift (cosine)", or a Dataset from `evaluate` or `results`.
type ScoreSource = str | xr.Dataset

ComparisonMode = Literal["first", "pairs", "ranking"]
ComparisonBreakdown = Literal["noise", "change"]


def results(
    *names: OneOrMany[ScoreSource],
    split: OneOrMany[str] | None = None,
    task: OneOrMany[Task] | None = None,
    protocol: ProtocolName | None = None,
    normalize: OneOrMany[Normalization] | None = None,
    ties: TieOrder | None = None,
    json: StrPath | None = None,
    store: StrPath | None = None,
) -> "Scores":
    """Load stored scores as a Dataset.

    Parameters
    ----------
    *names : str or xarray.Dataset
        Stored descriptors, glob patterns such as "run1/*", or variants such as "sift (cosine)". Default: all.

        A plain name selects all of its variants. Datasets from `evaluate` or `results` may be mixed with names.
    split : str or list of str, optional
        Show only this split. Default: every scored split, and validation splits only if there is no other.
    task : str or list of str, optional
        Show only this task: verification, matching or retrieval. Default: every scored task.
    protocol : {"python", "matlab"}, optional
        Show only this protocol: python or matlab. Default: both, which never share a table.
    normalize : str or list of str, optional
        Show only this normalisation: none, pcapl or zca. Default: all.
    ties : {"official", "fair"}, optional
        The order of equal distances: official (default) or fair.

        If `names` includes Datasets, the default is the order of the first one.
    json : path, optional
        Also write every stored score of the selection to this JSON file.
    store : path or URL, optional
        The Zarr store. Default: $HPDASK_STORE, or else hpdask.zarr.

    Returns
    -------
    Scores
        An `xarray.Dataset` of fractions of 1, by descriptor and split, as `evaluate` returns it.

    Raises
    ------
    HpdaskError
        If a descriptor is unknown or corrupt. The error's `results` is the Dataset of the others.

    Examples
    --------
    >>> scores = hpdask.results("sift", "orb", split="a")
    >>> scores.headline.sel(descriptor="sift", task="matching").item()
    """
    from hpdask.analysis import reporting

    query = reporting.ScoreQuery(names, split=split, task=task, store=store, protocol=protocol, normalize=normalize)
    return reporting.load_dataset(query, ties=ties, json_location=json)


def get_metrics(scores: "xr.Dataset") -> dict[str, float]:
    """Flatten scores into a dict for TensorBoard or Weights & Biases.

    The keys are `SPLIT/TASK` and `SPLIT/TASK/NOISE`, and for an added pool `SPLIT/retrieval/POOL` and
    `SPLIT/retrieval/POOL/NOISE`. They start with `DESCRIPTOR/` only if `scores` has several descriptors or variants.

    Parameters
    ----------
    scores : xarray.Dataset
        The result of `evaluate` or `results`, or a `.sel` of it.

    Returns
    -------
    dict of str to float
        mAP as a fraction of 1, in the Dataset's tie order. What was not scored is left out.

    Examples
    --------
    >>> metrics = hpdask.get_metrics(hpdask.evaluate(model, split="a-val"))
    >>> metrics["a-val/matching"], metrics["a-val/matching/hard"]
    """
    from hpdask.analysis.metrics import flatten_scores

    return flatten_scores(scores)


def table(
    *names: OneOrMany[ScoreSource],
    format: TableFormat | None = None,
    out: StrPath | None = None,
    by: Breakdown | None = None,
    group_by: OneOrMany[str] | None = None,
    sort: str | None = None,
    published: OneOrMany[str] | bool = False,
    baselines: OneOrMany[StrPath] | None = None,
    labels: OneOrMany[str] | Mapping[str, str] | None = None,
    order: OneOrMany[str] | None = None,
    columns: OneOrMany[str] | None = None,
    digits: int | None = None,
    intervals: bool = True,
    caption: str | None = None,
    latex_label: str | None = None,
    tabular: bool = False,
    split: OneOrMany[str] | None = None,
    task: OneOrMany[Task] | None = None,
    protocol: ProtocolName | None = None,
    normalize: OneOrMany[Normalization] | None = None,
    ties: TieOrder | None = None,
    json: StrPath | None = None,
    store: StrPath | None = None,
) -> "Table":
    """Rank stored scores in a table.

    Parameters
    ----------
    *names : str or xarray.Dataset
        Stored descriptors, glob patterns such as "run1/*", or variants such as "sift (cosine)". Default: all.

        A plain name selects all of its variants. Datasets from `evaluate` or `results` may be mixed with names,
        also after selecting, renaming, concatenating or saving them.
    format : str, optional
        The output format: text, markdown, latex, html, csv or json. Default: by the suffix of `out=`, or else text.
    out : path, optional
        Write the table to this file.
    by : str, optional
        Break the scores down by noise, change (illumination or viewpoint), negatives, pool or sequence.
    group_by : str or list of str, optional
        Show the mean and standard deviation over the runs that have the same value of this metadata key.

        Coordinates that are assigned along `descriptor` count as metadata. Variants are never averaged together.
    sort : str, optional
        Rank by verification, matching, retrieval, auc or fpr95. Default: the mean of the table's tasks.
    published : bool, str or list of str
        Add the published scores of this descriptor, such as SOSNet, for the same split; without a name, of all.
    baselines : path or list of path, optional
        Add the rows of this CSV file of scores from other papers, with a header such as descriptor,split,matching.
    labels : dict, str or list of str, optional
        Show a descriptor, variant or group under another label, as NAME=LABEL.

        A dict maps names to labels.
    order : str or list of str, optional
        Show this descriptor, variant or group before those that are not listed. Default: by rank.
    columns : str or list of str, optional
        Show only these columns, in this order: rank, runs, bytes, a task, auc, fpr95, or a part such as
        "retrieval all".
    digits : int, optional
        The decimals of each score, from 0 to 6. Default: 2, and more in CSV, JSON and DataFrames.
    intervals : bool
        Show each score's interval, or each group's standard deviation.
    caption : str, optional
        The caption, as plain text. Default: the method line, which otherwise goes below the table.
    latex_label : str, optional
        The key for LaTeX's references, such as tab:hpatches. Further tables add -2, -3 and so on.
    tabular : bool
        Give only LaTeX's tabular environment, with the method line and the notes as comments.
    split : str or list of str, optional
        Show only this split. Default: every scored split, and validation splits only if there is no other.
    task : str or list of str, optional
        Show only this task: verification, matching or retrieval. Default: every scored task.
    protocol : {"python", "matlab"}, optional
        Show only this protocol: python or matlab. Default: both, which never share a table.
    normalize : str or list of str, optional
        Show only this normalisation: none, pcapl or zca. Default: all.
    ties : {"official", "fair"}, optional
        The order of equal distances: official (default) or fair.

        If `names` includes Datasets, the default is the order of the first one.
    json : path, optional
        Also write every stored score of the selection to this JSON file.
    store : path or URL, optional
        The Zarr store. Default: $HPDASK_STORE, or else hpdask.zarr.

    Returns
    -------
    Table
        A `str` with one table for each group of comparable scores, in percent. A notebook displays it as HTML.

    Raises
    ------
    HpdaskError
        If a descriptor is unknown or corrupt. The error's `results` is the table of the others.

    Examples
    --------
    >>> print(hpdask.table("sift", "orb", format="latex", by="noise"))
    >>> print(hpdask.table("runs/*", group_by="method"))
    >>> hpdask.table("mine", labels={"mine": "Ours"}, published="SOSNet", columns="matching", out="table.tex")
    """
    from hpdask.analysis import reporting
    from hpdask.analysis.presentation import Presentation
    from hpdask.analysis.table_output import TableOutput

    return reporting.build_table(
        reporting.ScoreQuery(names, split=split, task=task, store=store, protocol=protocol, normalize=normalize),
        TableOutput.parse(format, out, caption, latex_label, tabular),
        Presentation.parse(labels, order),
        by=by,
        group_by=group_by,
        sort=sort,
        with_published=published,
        baseline_locations=baselines,
        columns=columns,
        digits=digits,
        has_intervals=intervals,
        ties=ties,
        json_location=json,
    )


@overload
def compare(
    *names: OneOrMany[ScoreSource],
    format: None = None,
    out: StrPath | None = None,
    mode: ComparisonMode | None = None,
    by: ComparisonBreakdown | None = None,
    group_by: OneOrMany[str] | None = None,
    labels: OneOrMany[str] | Mapping[str, str] | None = None,
    digits: int | None = None,
    caption: str | None = None,
    latex_label: str | None = None,
    tabular: bool = False,
    split: OneOrMany[str] | None = None,
    task: OneOrMany[Task] | None = None,
    protocol: ProtocolName | None = None,
    store: StrPath | None = None,
) -> "pd.DataFrame": ...


@overload
def compare(
    *names: OneOrMany[ScoreSource],
    format: TableFormat,
    out: StrPath | None = None,
    mode: ComparisonMode | None = None,
    by: ComparisonBreakdown | None = None,
    group_by: OneOrMany[str] | None = None,
    labels: OneOrMany[str] | Mapping[str, str] | None = None,
    digits: int | None = None,
    caption: str | None = None,
    latex_label: str | None = None,
    tabular: bool = False,
    split: OneOrMany[str] | None = None,
    task: OneOrMany[Task] | None = None,
    protocol: ProtocolName | None = None,
    store: StrPath | None = None,
) -> "Table": ...


def compare(
    *names: OneOrMany[ScoreSource],
    format: TableFormat | None = None,
    out: StrPath | None = None,
    mode: ComparisonMode | None = None,
    by: ComparisonBreakdown | None = None,
    group_by: OneOrMany[str] | None = None,
    labels: OneOrMany[str] | Mapping[str, str] | None = None,
    digits: int | None = None,
    caption: str | None = None,
    latex_label: str | None = None,
    tabular: bool = False,
    split: OneOrMany[str] | None = None,
    task: OneOrMany[Task] | None = None,
    protocol: ProtocolName | None = None,
    store: StrPath | None = None,
) -> "pd.DataFrame | Table":
    """Test whether the differences between descriptors are significant.

    The first descriptor is tested against each of the others. With one pattern, every pair is. Without names, the
    result is a ranking, with the tiers of descriptors that cannot be told apart.

    Parameters
    ----------
    *names : str or xarray.Dataset
        Stored descriptors, glob patterns such as "run1/*", or variants such as "sift (cosine)". Default: all.

        A plain name selects all of its variants. Datasets from `evaluate` or `results` may be mixed with names.
        A name such as "published:SOSNet" selects published matching scores on split full.
    format : str, optional
        Format the comparison as text, markdown, latex, html, csv or json.

        Without a format, the result is a DataFrame.
    out : path, optional
        Write the comparison to this file, by default in the format of its suffix.
    mode : {"first", "pairs", "ranking"}, optional
        Test the first against the others (first), list every pair (pairs), or rank in tiers (ranking).

        Default: ranking without names, pairs for one pattern, and otherwise first.
    by : {"noise", "change"}, optional
        Test each noise level, or each change (illumination or viewpoint), separately.
    group_by : str or list of str, optional
        Test groups of runs that have the same value of this metadata key. Each needs at least two runs.

        The test covers the variance between runs as well as between sequences.
    labels : dict, str or list of str, optional
        Show a descriptor, variant or group under another label, as NAME=LABEL.

        A dict maps names to labels.
    digits : int, optional
        The decimals of each score, from 0 to 6. Default: 2, and more in CSV, JSON and DataFrames.
    caption : str, optional
        The caption, as plain text. Default: the method line, which otherwise goes below the table.
    latex_label : str, optional
        The key for LaTeX's references, such as tab:hpatches. Further tables add -2, -3 and so on.
    tabular : bool
        Give only LaTeX's tabular environment, with the method line and the notes as comments.
    split : str or list of str, optional
        Compare only on this split. Default: every scored split, and validation splits only if there is no other.
    task : str or list of str, optional
        Compare only on this task: verification, matching or retrieval. Default: every scored task.
    protocol : {"python", "matlab"}, optional
        Compare only under this protocol: python or matlab. Default: both, which never share a table.
    store : path or URL, optional
        The Zarr store. Default: $HPDASK_STORE, or else hpdask.zarr.

    Returns
    -------
    pandas.DataFrame or Table
        A row for each pair and task: the difference in points of mAP, its 95% interval, and a p-value with Holm's
        correction. A ranking has a row for each descriptor and task: its score, its tiers and its possible ranks.
        With `format`, a `str` that a notebook displays as HTML.

    Examples
    --------
    >>> hpdask.compare("mine", "sift").set_index("task").verdict
    >>> print(hpdask.compare("sift (cosine)", "sift (l2)", format="markdown"))
    >>> hpdask.compare("nce/*", "triplet/*", group_by="method")
    >>> hpdask.compare("mine", "published:SOSNet", by="change")
    >>> hpdask.compare(task="matching").query("first_tier == 1").descriptor
    """
    from hpdask.analysis import reporting
    from hpdask.analysis.presentation import Presentation
    from hpdask.analysis.table_output import TableOutput

    if caption and not (format or out):
        raise HpdaskError(f"a DataFrame has no caption; give {format_option('format')} or {format_option('out')}")
    output = TableOutput.parse(format, out, caption, latex_label, tabular)
    query = reporting.ScoreQuery(names, split=split, task=task, store=store, protocol=protocol)
    presentation = Presentation.parse(labels)
    models = reporting.compare_scores(query, presentation, mode=mode, by=by, group_by=group_by, digits=digits)
    if format:
        return output.write_table(models)
    if out:
        output.write_table(models)
    return reporting.build_dataframe(models)
