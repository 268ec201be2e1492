"""The plots of the report, each as a Bokeh figure, and with `out` also as a file for print.

Every function takes any number of `results`: Datasets from `hpdask.evaluate` or `hpdask.results`, or names of stored
descriptors. Without any, it plots every result in the store. Nothing is scored again.

Every function also takes the following keyword options.

Parameters
----------
out : str or path-like, optional
    Also write the plot to this .pdf, .svg or .png file, for print. That needs the `paper` extra.
width : str, optional
    The file's width: "column" (3.25 in), "page" (7 in), or a length in `in`, `cm`, `mm` or `pt`, such as "85mm". The
    default is "column" for lines and points, and otherwise "page".
height : str, optional
    The file's height, as a length. The default fits the content.
footer : bool, default False
    Print what the plot shows, and the method line, below it in the file.
labels : dict of str to str, optional
    The text to show for each descriptor or variant, as in `hpdask.table`.
order : sequence of str, optional
    The descriptors or variants to put first, as in `hpdask.table`. The others follow by rank.
colors : dict of str to str, optional
    A CSS colour for each descriptor or variant. The default colour depends only on its name and settings.
top : int, optional
    Draw only this many of the best descriptors. The default is the best 40 and the named ones, or in `sweep` all.
sort : {"verification", "matching", "retrieval"}, optional
    The task to rank by, as in `hpdask.table`.
split : str or sequence of str, optional
    The splits to select. The default is all of them, and validation splits only if there is no other.
protocol : {"python", "matlab"}, optional
    The protocol to select. The default is both.
ties : {"official", "fair"}, optional
    The tie order. The default is that of the given Dataset, or else "official".
store : str or path-like, optional
    The store that names and patches are read from. The default is `HPDASK_STORE`, or else "hpdask.zarr".
table : int, optional
    A plot shows one table of comparable results: those of one protocol, split, task set and AP. If the selection
    has several tables, this is the number of the one to plot, counted from 1.

Examples
--------
>>> import hpdask
>>> from bokeh.io import show
>>> from hpdask import plots
>>> show(plots.roc(hpdask.results(split="a")))
>>> plots.roc("sift", "orb", out="roc.pdf", labels={"sift": "SIFT"}, colors={"orb": "teal"})
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from hpdask.analysis.run_groups import parse_group_keys
from hpdask.arguments import OneOrMany, StrPath, parse_choice
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.plots import curves, overview, patch_plots, query_plots, sequence_plots, sweep_plot
from hpdask.plots.inputs import PlotOptions, PlotRequest
from hpdask.protocol import NOISES, Negatives, Noise, Task

if TYPE_CHECKING:
    import xarray
    from bokeh.plotting import figure

__all__ = [
    "heat_map",
    "overlap",
    "panels",
    "pools",
    "precision_recall",
    "roc",
    "sizes",
    "sweep",
    "versus",
    "worst_queries",
]


def panels(
    *results: xarray.Dataset | str,
    published: OneOrMany[str] | bool = False,
    baselines: OneOrMany[StrPath] | None = None,
    **options: Unpack[PlotOptions],
) -> figure:
    """Plot the three-panel chart of the HPatches paper.

    Parameters
    ----------
    *results : xarray.Dataset or str
        Results, or names of stored descriptors. The default is every stored result.
    published : bool, str or sequence of str, default False
        Add the published scores of this descriptor, such as SOSNet, for the same split; with True, of all.
    baselines : path or sequence of path, optional
        Add the rows of this CSV file of scores from other papers, as in `hpdask.table`.
    **options
        The options of every plot, such as `out` and `labels`, as described in `hpdask.plots`.

    Returns
    -------
    bokeh.plotting.figure
        A bar of mAP for each descriptor and task, with a marker for each noise level and subset.

    Examples
    --------
    >>> show(plots.panels("sift", "orb", split="a"))
    """
    request = PlotRequest(results, options, with_published=published, baselines=baselines)
    table = request.load_table()
    return request.render_chart(overview.build_panel_chart(table), table.ranking)


def roc(
    *results: xarray.Dataset | str,
    noise: Noise = "hard",
    negatives: Negatives = "inter",
    **options: Unpack[PlotOptions],
) -> figure:
    """Plot the ROC curves of verification, estimated from binned distances in the fair tie order.

    Parameters
    ----------
    *results : xarray.Dataset or str
        Results, or names of stored descriptors. The default is every stored result.
    noise : {"easy", "hard", "tough"}, default "hard"
        The noise level of the pairs.
    negatives : {"inter", "intra"}, default "inter"
        Whether a negative pair is from two sequences or from one.
    **options
        The options of every plot, such as `out` and `labels`, as described in `hpdask.plots`.

    Returns
    -------
    bokeh.plotting.figure
        A line for each descriptor. The axis of the false positive rate is logarithmic.

    Examples
    --------
    >>> show(plots.roc("sift", "orb", noise="tough", negatives="intra"))
    """
    request = PlotRequest(results, options)
    table = request.load_table()
    return request.render_chart(curves.build_verification_chart(table, curves.ROC, noise, negatives), table.ranking)


def precision_recall(
    *results: xarray.Dataset | str,
    noise: Noise = "hard",
    negatives: Negatives = "inter",
    **options: Unpack[PlotOptions],
) -> figure:
    """Plot the precision-recall curves of verification, estimated from binned distances in the fair tie order.

    Parameters
    ----------
    *results : xarray.Dataset or str
        Results, or names of stored descriptors. The default is every stored result.
    noise : {"easy", "hard", "tough"}, default "hard"
        The noise level of the pairs.
    negatives : {"inter", "intra"}, default "inter"
        Whether a negative pair is from two sequences or from one.
    **options
        The options of every plot, such as `out` and `labels`, as described in `hpdask.plots`.

    Returns
    -------
    bokeh.plotting.figure
        A line for each descriptor, over the positive pairs that verification's AP uses.

    Examples
    --------
    >>> show(plots.precision_recall("sift", "orb", noise="easy"))
    """
    request = PlotRequest(results, options)
    table = request.load_table()
    chart = curves.build_verification_chart(table, curves.PRECISION_RECALL, noise, negatives)
    return request.render_chart(chart, table.ranking)


def pools(*results: xarray.Dataset | str, **options: Unpack[PlotOptions]) -> figure:
    """Plot retrieval's mAP against the pool size.

    Parameters
    ----------
    *results : xarray.Dataset or str
        Results, or names of stored descriptors. The default is every stored result.
    **options
        The options of every plot, such as `out` and `labels`, as described in `hpdask.plots`.

    Returns
    -------
    bokeh.plotting.figure
        A line for each descriptor, with a point at the mean size of each pool, large pools included.

    Examples
    --------
    >>> show(plots.pools("sift", "orb"))
    """
    request = PlotRequest(results, options)
    table = request.load_table()
    return request.render_chart(curves.build_pool_chart(table), table.ranking)


def sizes(*results: xarray.Dataset | str, task: Task | None = None, **options: Unpack[PlotOptions]) -> figure:
    """Plot a task's mAP against the descriptor size in bytes.

    Parameters
    ----------
    *results : xarray.Dataset or str
        Results, or names of stored descriptors. The default is every stored result.
    task : {"verification", "matching", "retrieval"}, optional
        The task to plot. The default is matching if the results have it, or else their first task.
    **options
        The options of every plot, such as `out` and `labels`, as described in `hpdask.plots`.

    Returns
    -------
    bokeh.plotting.figure
        A point for each descriptor, with its 95% interval.

    Examples
    --------
    >>> show(plots.sizes(task="retrieval"))
    """
    request = PlotRequest(results, options)
    table = request.load_table()
    return request.render_chart(overview.build_size_chart(table, table.resolve_task(task)), table.ranking)


def sweep(
    *results: xarray.Dataset | str,
    x: str = "bytes",
    group_by: OneOrMany[str] | None = None,
    task: Task | None = None,
    noise: Noise | None = None,
    **options: Unpack[PlotOptions],
) -> figure:
    """Plot a task's mAP against a numeric metadata key or the descriptor size, by group.

    Parameters
    ----------
    *results : xarray.Dataset or str
        Results, or names of stored descriptors. The default is every stored result.
    x : str, default "bytes"
        A metadata key with numeric values, such as "epoch"; or "bytes", the size of one descriptor.
    group_by : str or sequence of str, optional
        The metadata keys whose values identify a line. The default is one line for all runs, or against "bytes" one
        for each descriptor. Variants are never averaged together.
    task : {"verification", "matching", "retrieval"}, optional
        The task to plot. The default is matching if the results have it, or else their first task.
    noise : {"easy", "hard", "tough"}, optional
        The noise level to plot. The default is the mean of the three.
    **options
        The options of every plot, such as `out` and `labels`, as described in `hpdask.plots`.

    Returns
    -------
    bokeh.plotting.figure
        A line for each group, through the mean of its runs at each `x`, with bars of one standard deviation.

    Examples
    --------
    >>> show(plots.sweep(x="epoch", group_by="method", task="retrieval", noise="hard"))
    """
    request = PlotRequest(results, options, default_top_count=None)
    ranking = request.load_ranking()
    selection = sweep_plot.Sweep(
        x_key=x,
        group_keys=parse_group_keys(group_by, ranking.scores),
        task=parse_choice("task", task or ranking.default_task, ranking.tasks),
        noise=parse_choice("noise", noise, NOISES) if noise else None,
    )
    return request.render_chart(sweep_plot.build_sweep_chart(ranking, selection, request.row_options), ranking)


def heat_map(*results: xarray.Dataset | str, task: Task | None = None, **options: Unpack[PlotOptions]) -> figure:
    """Plot a task's mAP by descriptor and sequence.

    Parameters
    ----------
    *results : xarray.Dataset or str
        Results, or names of stored descriptors. The default is every stored result.
    task : {"verification", "matching", "retrieval"}, optional
        The task to plot. The default is matching if the results have it, or else their first task.
    **options
        The options of every plot, such as `out` and `labels`, as described in `hpdask.plots`.

    Returns
    -------
    bokeh.plotting.figure
        A heat map with a row for each descriptor and a column for each sequence.

    Examples
    --------
    >>> show(plots.heat_map(split="a", task="matching"))
    """
    request = PlotRequest(results, options)
    table = request.load_table()
    return request.render_chart(sequence_plots.build_heat_map(table, table.resolve_task(task)), table.ranking)


def versus(
    *results: xarray.Dataset | str, a: str, b: str, task: Task | None = None, **options: Unpack[PlotOptions]
) -> figure:
    """Plot the difference in mAP between two descriptors on each sequence, in the fair tie order.

    Parameters
    ----------
    *results : xarray.Dataset or str
        Results, or names of stored descriptors. The default is every stored result.
    a, b : str
        The two descriptors, by name or by their labels in `hpdask.table`.
    task : {"verification", "matching", "retrieval"}, optional
        The task to plot. The default is matching if the results have it, or else their first task.
    **options
        The options of every plot, such as `out` and `labels`, as described in `hpdask.plots`.

    Returns
    -------
    bokeh.plotting.figure
        A bar of `a` minus `b` for each sequence, largest first, in the colour of the better descriptor.

    Examples
    --------
    >>> show(plots.versus(a="rootsift", b="sift", task="retrieval"))
    """
    request = PlotRequest(results, options, default_top_count=None)
    table = request.load_table()
    selected_task = table.resolve_task(task)
    row_indices = (table.find_row_index(a), table.find_row_index(b))
    for row, score in (table.ranking.scored_rows[index] for index in row_indices):
        if selected_task not in score.arrays:
            raise HpdaskError(f"{row.label} is not scored on {selected_task}; choose another {format_option('task')}")
    return request.render_chart(sequence_plots.build_difference_chart(table, selected_task, row_indices), table.ranking)


def overlap(*results: xarray.Dataset | str, **options: Unpack[PlotOptions]) -> figure:
    """Plot the percentage of correct matches against a patch's overlap with its reference region.

    Parameters
    ----------
    *results : xarray.Dataset or str
        Results, or names of stored descriptors. The default is every stored result.
    **options
        The options of every plot, such as `out` and `labels`, as described in `hpdask.plots`.

    Returns
    -------
    bokeh.plotting.figure
        A line for each descriptor that was scored on the store's patches.

    Raises
    ------
    HpdaskError
        If the store does not hold the descriptors' patches with their overlaps.

    Examples
    --------
    >>> show(plots.overlap("sift", "orb"))
    """
    request = PlotRequest(results, options)
    table = request.load_table()
    table.require_task("matching")
    patch_source = patch_plots.find_patch_source(table.ranking.scores, request.store)
    chart = patch_plots.build_overlap_chart(table, patch_source) if patch_source else None
    if chart is None:
        raise HpdaskError("the store does not hold these descriptors' patches with their overlaps; see `hpdask ingest`")
    return request.render_chart(chart, table.ranking)


def worst_queries(
    *results: xarray.Dataset | str, of: str | None = None, noise: Noise = "easy", **options: Unpack[PlotOptions]
) -> figure:
    """Show a descriptor's six retrieval queries with the lowest AP in the fair tie order.

    Parameters
    ----------
    *results : xarray.Dataset or str
        Results, or names of stored descriptors. The default is every stored result.
    of : str, optional
        The descriptor, by name or by its label in `hpdask.table`. The default is the first row.
    noise : {"easy", "hard", "tough"}, default "easy"
        The noise level of the positives.
    **options
        The options of every plot, such as `out` and `labels`, as described in `hpdask.plots`.

    Returns
    -------
    bokeh.plotting.figure
        Each query beside its five nearest patches in the headline's largest pool, and the positives that those outrank.

    Raises
    ------
    HpdaskError
        If the store does not hold the descriptor's patches.

    Examples
    --------
    >>> show(plots.worst_queries(of="sift", noise="hard"))
    """
    request = PlotRequest(results, options, default_top_count=None)
    table = request.load_table()
    table.require_task("retrieval")
    row, score = table.ranking.scored_rows[table.find_row_index(of) if of else 0]
    patch_source = patch_plots.find_patch_source([score], request.store)
    if patch_source is None or not patch_source.has_patches(score, "retrieval"):
        raise HpdaskError(f"the store does not hold the patches of {row.label}'s queries; see `hpdask ingest`")
    noise_level = parse_choice("noise", noise, NOISES)
    (grids,) = query_plots.build_worst_query_grids([(row, score)], patch_source.patch_set, [noise_level])
    return request.render_chart(grids[noise_level], table.ranking)
