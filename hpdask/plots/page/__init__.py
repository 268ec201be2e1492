"""The HTML report: one self-contained page that needs no network."""

import html
import itertools
import string
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import resources

from bokeh.document import Document
from bokeh.embed import components
from bokeh.events import DocumentReady
from bokeh.models import CustomJS
from bokeh.resources import Resources

from hpdask.analysis import tables
from hpdask.arguments import StrPath
from hpdask.option_names import format_option
from hpdask.plots import curves, overview, patch_plots, sequence_plots
from hpdask.plots.charts import PERCENT_LABEL
from hpdask.plots.interactive import render_chart, render_switchable_chart
from hpdask.plots.interactive.legends import MAX_VISIBLE_SERIES
from hpdask.plots.interactive.sequences import get_min_heat_map_width
from hpdask.plots.page import elements, legends
from hpdask.plots.page.elements import Fragment, build_figure, format_heading, format_menu, wrap_in_div
from hpdask.plots.page.queries import iter_worst_query_section
from hpdask.plots.page.versus import iter_versus_section
from hpdask.plots.patch_plots import PatchSource
from hpdask.plots.plot_tables import PlotTable, list_method_lines
from hpdask.protocol import NEGATIVES, NOISES
from hpdask.version import __version__

#: A longer leaderboard scrolls within the page, so that the charts are near the top.
_MAX_UNSCROLLED_ROWS = 50

#: The title and the file suffix of each format that the leaderboard can be copied in.
_COPY_FORMATS = {"latex": ("LaTeX", "tex"), "csv": ("CSV", "csv")}

_DEFAULT_PAIRS = "hard, inter"
_SCRIPT_NAMES = ("elements", "leaderboard", "export", "versus", "queries", "figures")


def _iter_leaderboard_section(table: PlotTable) -> Iterator[Fragment]:
    ranking = table.full_ranking
    yield f"<h1>HPatches, split {html.escape(ranking.scores[0].split)}</h1>"
    yield f'<p class="remark">{html.escape(ranking.method)}</p>'
    css_class = "leaderboard long" if len(ranking.rows) > _MAX_UNSCROLLED_ROWS else "leaderboard"
    yield from wrap_in_div(css_class, tables.render_tables([ranking], "html"))
    buttons = []
    for table_format, (title, suffix) in _COPY_FORMATS.items():
        data = {"text": tables.render_tables([ranking], table_format), "fileName": f"leaderboard.{suffix}"}
        buttons.append(f'<button class="copy">Copy as {title}{elements.format_data(data)}</button>')
    yield elements.format_controls(*buttons, "<output></output>")
    for note in table.notes:
        remedy = f"Add others with {format_option('order')}, or change the number with {format_option('top')}."
        yield f'<p class="omission">The charts show {html.escape(note)}. {html.escape(remedy)}</p>'


def _iter_panel_section(table: PlotTable) -> Iterator[Fragment]:
    chart = overview.build_panel_chart(table)
    content: list[Fragment] = [render_chart(chart)]
    if len(chart.panels) > 1:
        stacked_plots = [render_chart(replace(chart, panels=[panel])) for panel in chart.panels]
        content = [*wrap_in_div("wide-only", *content), *wrap_in_div("narrow-only", *stacked_plots)]
    yield format_heading("The three tasks", "; ".join(list_method_lines(table.ranking)))
    yield from build_figure(table, {"": chart}, content, legend=legends.format_marker_legend(chart))


def _iter_verification_cards(table: PlotTable) -> Iterator[Fragment]:
    subsets = {f"{noise}, {negatives}": (noise, negatives) for noise, negatives in itertools.product(NOISES, NEGATIVES)}
    cards = []
    for curve in (curves.ROC, curves.PRECISION_RECALL):
        charts = {choice: curves.build_verification_chart(table, curve, *subset) for choice, subset in subsets.items()}
        plot = render_switchable_chart(charts, _DEFAULT_PAIRS)
        cards += build_figure(table, charts, [plot], title=f"Verification: {curve.title}")
    menu = format_menu("noise and negatives", subsets, _DEFAULT_PAIRS)
    yield from wrap_in_div("switchable", elements.format_controls(menu), *wrap_in_div("cards", *cards))


def _iter_curve_section(table: PlotTable, patch_source: PatchSource | None) -> Iterator[Fragment]:
    ranking = table.ranking
    styles = {row.label: table.styles[row.label] for row, _ in ranking.scored_rows}
    remark = "Select a name to show it in these charts, and drag with a mouse to zoom."
    if len(styles) > MAX_VISIBLE_SERIES:
        remark = f"The first {MAX_VISIBLE_SERIES} are visible initially. {remark}"
    yield format_heading("Curves", remark)
    yield legends.format_shared_legend(styles)
    if "verification" in ranking.tasks:
        yield from _iter_verification_cards(table)

    cards = []
    pool_chart = curves.build_pool_chart(table) if "retrieval" in ranking.tasks else None
    overlap_chart = patch_plots.build_overlap_chart(table, patch_source) if patch_source else None
    for chart in filter(None, [pool_chart, overlap_chart]):
        cards += build_figure(table, {"": chart}, [render_chart(chart)], title=chart.title)
    size_charts = {task: overview.build_size_chart(table, task) for task in ranking.tasks}
    size_plot = render_switchable_chart(size_charts, ranking.default_task)
    size_plot.yaxis.axis_label = PERCENT_LABEL  # the menu gives the task
    task_menu = format_menu("task", ranking.tasks, ranking.default_task)
    cards += build_figure(table, size_charts, [size_plot], title="Accuracy against size", menu=task_menu)
    yield from wrap_in_div("cards", *cards)


def _iter_heat_map_section(table: PlotTable) -> Iterator[Fragment]:
    tasks = table.ranking.tasks
    default_task = table.ranking.default_task
    charts = {task: sequence_plots.build_heat_map(table, task) for task in tasks}
    remark = "Verification by sequence is estimated from binned distances." if "verification" in tasks else ""
    yield format_heading("By sequence", remark)
    yield from build_figure(
        table,
        charts,
        [render_switchable_chart(charts, default_task)],
        menu=format_menu("task", tasks, default_task),
        min_width=get_min_heat_map_width(charts[default_task]),
    )


def _iter_table_sections(table: PlotTable, store: StrPath | None) -> Iterator[Fragment]:
    patch_source = patch_plots.find_patch_source(table.ranking.scores, store)
    for section in (
        _iter_leaderboard_section(table),
        _iter_panel_section(table),
        _iter_curve_section(table, patch_source),
        _iter_heat_map_section(table),
    ):
        yield from ["<section>", *section, "</section>"]
    yield from iter_versus_section(table)
    if patch_source:
        yield from iter_worst_query_section(table, patch_source)


def _read_resource(name: str) -> str:
    return (resources.files(__package__) / name).read_text("utf-8")


def render_html_report(plot_tables: Sequence[PlotTable], store: StrPath | None) -> str:
    """Return the page. It omits the plots that need patches if `store` does not hold them."""
    fragments = [fragment for table in plot_tables for fragment in _iter_table_sections(table, store)]
    plots = [fragment for fragment in fragments if not isinstance(fragment, str)]
    document = Document()
    with document.models.freeze():  # `components` would otherwise traverse every model again for each root
        for plot in plots:
            document.add_root(plot)
    document.js_on_event(DocumentReady, CustomJS(code="initializeFigures()"))
    bokeh_script, placeholders = components(plots)
    html_by_plot = {plot: f"<div>{placeholder}</div>" for plot, placeholder in zip(plots, placeholders, strict=True)}
    return string.Template(_read_resource("report.html")).substitute(
        style=_read_resource("report.css"),
        body="\n".join(fragment if isinstance(fragment, str) else html_by_plot[fragment] for fragment in fragments),
        page_script="\n".join(_read_resource(f"{name}.js") for name in _SCRIPT_NAMES),
        bokeh=Resources("inline", components=["bokeh"], log_level="warn").render_js(),
        bokeh_script=bokeh_script,
        version=__version__,
    )
