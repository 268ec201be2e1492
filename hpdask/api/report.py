"""`hpdask.report`, which plots stored scores."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hpdask.api.results import ScoreSource
from hpdask.arguments import OneOrMany, StrPath, parse_choice, to_string_list
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.protocol import Negatives, Noise, ProtocolName, Task, TieOrder

if TYPE_CHECKING:
    from hpdask.plots.inputs import PlotOptions

_HTML_FORMATS = ("html", "htm")


def _call_plot_function(
    plot: str, names: Sequence[object], plot_arguments: Mapping[str, object], options: "PlotOptions"
) -> None:
    """Call a function of `hpdask.plots`. Raise if it lacks one of `plot_arguments`, or requires another."""
    from hpdask import plots

    function = getattr(plots, plot)
    parameters = inspect.signature(function).parameters
    for keyword in plot_arguments:
        if keyword not in parameters:
            raise HpdaskError(f"{format_option(keyword)} does not apply to {format_option('plot', plot)}")
    for keyword, parameter in parameters.items():
        is_required = parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty
        if is_required and keyword not in plot_arguments:
            raise HpdaskError(f"{format_option('plot', plot)} needs {format_option(keyword)}")
    arguments = dict(plot_arguments)
    if "task" in arguments:
        arguments["task"], *other_tasks = to_string_list(arguments["task"])
        if other_tasks:
            raise HpdaskError(f"{format_option('plot', plot)} takes one {format_option('task')}")
    function(*names, **arguments, **options)


def report(
    *names: OneOrMany[ScoreSource],
    out: StrPath = "report.html",
    plot: str | None = None,
    width: str | None = None,
    height: str | None = None,
    footer: bool = False,
    labels: OneOrMany[str] | Mapping[str, str] | None = None,
    order: OneOrMany[str] | None = None,
    colors: OneOrMany[str] | Mapping[str, str] | None = None,
    top: int | None = None,
    noise: Noise | None = None,
    negatives: Negatives | None = None,
    a: str | None = None,
    b: str | None = None,
    of: str | None = None,
    x: str | None = None,
    group_by: OneOrMany[str] | None = None,
    table: int | None = None,
    sort: Task | None = None,
    published: OneOrMany[str] | bool = False,
    baselines: OneOrMany[StrPath] | None = None,
    split: OneOrMany[str] | None = None,
    protocol: ProtocolName | None = None,
    task: OneOrMany[Task] | None = None,
    ties: TieOrder | None = None,
    store: StrPath | None = None,
) -> Path | str:
    """Plot stored scores, as an HTML page that opens offline or as a figure for print.

    Parameters
    ----------
    *names : str or xarray.Dataset
        Stored descriptors, glob patterns such as "run1/*", or variants such as "sift (cosine)". Default: all.

        A plain name selects all of its variants. Datasets from `evaluate` or `results` may be mixed with names.
    out : path or URL
        The file to write: report.html (default), or for print a .pdf, .svg or .png.
    plot : str, optional
        The plot to print: panels (default), roc, precision_recall, pools, overlap, sizes, heat_map, versus,
        worst_queries or sweep.
    width : str, optional
        The figure's width: column (3.25in), page (7in), or a length such as 85mm. Default: column for lines and
        points, and otherwise page.
    height : str, optional
        The figure's height, as a length such as 50mm. Default: what the content needs.
    footer : bool
        Print what the figure shows, and the method line, below it.
    labels : dict of str to str, optional
        Show a descriptor or a variant under another text, as NAME=LABEL.
    order : str or list of str, optional
        Put this descriptor or variant first. The others follow by rank.
    colors : dict of str to str, optional
        Give a descriptor or a variant a CSS colour, as NAME=COLOR. Default: a colour that depends only on the name.
    top : int, optional
        Draw only this many of the best descriptors. Default: the best 40, and the named ones.

        The page's leaderboard always has every descriptor.
    noise : str, optional
        For roc, precision_recall, worst_queries and sweep, the noise level: easy, hard or tough.
    negatives : str, optional
        For roc and precision_recall, the negative pairs: inter (default) or intra.
    a : str, optional
        For versus, the first descriptor.
    b : str, optional
        For versus, the descriptor that is subtracted.
    of : str, optional
        For worst_queries, the descriptor. Default: the first row.
    x : str, optional
        For sweep, the numeric metadata key of the x axis, or bytes (default).
    group_by : str or list of str, optional
        For sweep, a metadata key whose values identify a line.
    table : int, optional
        Show only this table of comparable results, counted from 1.
    sort : str, optional
        Rank by verification, matching or retrieval. Default: the mean of the table's tasks.
    published : bool, str or list of str
        Add the published scores of this descriptor, such as SOSNet, for the same split; without a name, of all.
    baselines : path or list of path, optional
        Add the rows of this CSV file of scores from other papers, with a header such as descriptor,split,matching.
    split : str or list of str, optional
        Show only this split. Default: every scored split, and validation splits only if there is no other.
    protocol : {"python", "matlab"}, optional
        Show only this protocol: python or matlab. Default: both, which never share a chart.
    task : str or list of str, optional
        Show only this task: verification, matching or retrieval. Default: every scored task, or matching for a plot of
        one task.
    ties : {"official", "fair"}, optional
        The order of equal distances: official (default) or fair.

        If `names` includes Datasets, the default is the order of the first one.
    store : path or URL, optional
        The Zarr store. Default: $HPDASK_STORE, or else hpdask.zarr.

    Returns
    -------
    pathlib.Path or str
        The file that was written, or its s3:// URL.

    Examples
    --------
    >>> hpdask.report("sift", "orb")
    >>> hpdask.report(hpdask.results().sel(split="a"), out="figure.pdf")
    >>> hpdask.report(out="roc.pdf", plot="roc", noise="tough", width="column", labels={"sift": "SIFT"})
    """
    from hpdask import outputs, plots
    from hpdask.plots import reports
    from hpdask.plots.inputs import PlotRequest
    from hpdask.plots.print_options import PRINT_FORMATS, get_file_format, reject_print_options

    path = outputs.check_output_file(out)
    file_format = get_file_format(path)
    if file_format not in (*_HTML_FORMATS, *PRINT_FORMATS):
        raise HpdaskError(f"cannot write {path}: a report's name ends in .html, or for print in .pdf, .svg or .png")
    written_path = path if isinstance(path, Path) else str(path)
    options: PlotOptions = {
        "out": out if file_format in PRINT_FORMATS else None,
        "width": width,
        "height": height,
        "footer": footer,
        "labels": labels,
        "order": order,
        "colors": colors,
        "top": top,
        "sort": sort,
        "split": split,
        "protocol": protocol,
        "ties": ties,
        "store": store,
        "table": table,
    }
    arguments = {"noise": noise, "negatives": negatives, "a": a, "b": b, "of": of, "x": x, "group_by": group_by}
    plot_arguments = {keyword: value for keyword, value in arguments.items() if value is not None}
    request = PlotRequest(names, options, task=task, with_published=published, baselines=baselines)
    if file_format in _HTML_FORMATS:
        reject_print_options(plot=plot, **plot_arguments)
        outputs.write_file(path, reports.render_page(request).encode())
        return written_path
    plot_name = parse_choice("plot", str(plot or "panels").replace("-", "_"), plots.__all__)
    if plot_name == "panels" and not plot_arguments:
        reports.write_panel_charts(request)
    else:
        selectors = {"task": task, "published": published, "baselines": baselines}
        selection = {keyword: value for keyword, value in selectors.items() if value}
        _call_plot_function(plot_name, names, plot_arguments | selection, options)
    return written_path
