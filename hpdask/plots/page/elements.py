"""The page's HTML elements. Its controls are native ones, so they wrap and work by keyboard."""

import html
import json
from collections.abc import Iterable, Mapping, Sequence

from bokeh.models import BoxZoomTool
from bokeh.plotting import figure

from hpdask.plots.charts import Chart
from hpdask.plots.labels import shorten_labels
from hpdask.plots.plot_tables import PlotTable, list_method_lines

#: A part of the page's body: HTML text, or a Bokeh figure to embed.
type Fragment = str | figure


def format_data(data: object) -> str:
    """Return an element that attaches `data` to its parent, for the scripts' `readData`."""
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return f'<script type="application/json">{text}</script>'


def format_heading(title: str, remark: str) -> str:
    return f'<h2>{title}</h2><p class="remark">{html.escape(remark)}</p>'


def wrap_in_div(css_class: str, *fragments: Fragment) -> list[Fragment]:
    return [f'<div class="{css_class}">', *fragments, "</div>"]


def format_controls(*controls: str) -> str:
    return f'<div class="controls">{"".join(controls)}</div>'


def format_menu(title: str, choices: Iterable[str], selected_choice: str, labels: Iterable[str] | None = None) -> str:
    """Return a drop-down menu. `labels` replaces the text of the choices."""
    choices = list(choices)
    options = []
    for choice, label in zip(choices, labels or choices, strict=True):
        selected = " selected" if choice == selected_choice else ""
        options.append(f'<option value="{choice}"{selected}>{html.escape(label)}</option>')
    return f'<label>{title} <select name="{title}">{"".join(options)}</select></label>'


def format_descriptor_menu(title: str, labels: Sequence[str], selected_index: int) -> str:
    """Return a menu whose choices are the indices of `labels`."""
    return format_menu(title, map(str, range(len(labels))), str(selected_index), shorten_labels(labels))


def _describe_chart(table: PlotTable, chart: Chart) -> dict[str, object]:
    """Return the text of a saved image. The page gives the notes on omitted rows only once, above all figures."""
    return {
        "title": chart.title,
        "notes": chart.notes,
        "visibleNotes": [note for note in chart.notes if note not in table.notes],
        "method": list_method_lines(table.ranking, chart.ties),
        "split": table.ranking.scores[0].split,
    }


def build_figure(
    table: PlotTable,
    charts: Mapping[str, Chart],
    content: Sequence[Fragment],
    *,
    title: str = "",
    menu: str = "",
    legend: str = "",
    min_width: int = 0,
) -> list[Fragment]:
    """Return `content`, which holds plots, with its buttons. It scrolls if the page is narrower than `min_width`.

    `charts` has the chart for each choice of the menu in the enclosing `.switchable`, or else one under "".
    """
    plots = [fragment for fragment in content if isinstance(fragment, figure)]
    for plot in plots:
        plot.toolbar_location = None
        plot.toolbar.active_drag = None
    buttons = '<button class="save">Save</button>'
    if any(isinstance(tool, BoxZoomTool) for plot in plots for tool in plot.tools):
        buttons = f'<button class="reset">Reset zoom</button>{buttons}'
    return [
        '<figure class="chart switchable">' if menu else '<figure class="chart">',
        format_data({choice: _describe_chart(table, chart) for choice, chart in charts.items()}),
        format_controls(f"<h3>{title}</h3>" if title else "", menu, f'<div class="buttons">{buttons}</div>'),
        *wrap_in_div("scroller", f'<div class="plots" style="min-width: {min_width}px">', *content, "</div>"),
        f'{legend}<p class="remark notes"></p></figure>',
    ]
