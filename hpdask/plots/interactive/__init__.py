"""The Bokeh renderer. Each chart type has a function that lists its tables, and one that draws their sources."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from bokeh import models
from bokeh.models.annotations.labels import Title
from bokeh.plotting import figure

from hpdask.plots.charts import (
    Chart,
    Columns,
    DifferenceChart,
    HeatMap,
    LineChart,
    PanelChart,
    PatchGrid,
    PointChart,
    SeriesChart,
)
from hpdask.plots.interactive import images, legends, panels, sequences, series


class _Renderer(NamedTuple):
    list_tables: Callable[[Any], list[Columns]]
    draw_chart: Callable[[Any, Sequence[models.ColumnDataSource]], figure]


_RENDERERS: dict[type[Chart], _Renderer] = {
    LineChart: _Renderer(series.list_line_tables, series.draw_line_chart),
    PointChart: _Renderer(series.list_point_tables, series.draw_point_chart),
    PanelChart: _Renderer(panels.list_panel_tables, panels.draw_panel_chart),
    HeatMap: _Renderer(sequences.list_heat_map_tables, sequences.draw_heat_map),
    DifferenceChart: _Renderer(sequences.list_difference_tables, sequences.draw_difference_chart),
    PatchGrid: _Renderer(images.list_patch_tables, images.draw_patch_grid),
}


def _create_sources(chart: Chart) -> list[models.ColumnDataSource]:
    return [models.ColumnDataSource(dict(columns)) for columns in _RENDERERS[type(chart)].list_tables(chart)]


def render_chart(chart: Chart) -> figure:
    """Draw `chart` without its title, notes and legend."""
    return _RENDERERS[type(chart)].draw_chart(chart, _create_sources(chart))


def render_standalone_chart(chart: Chart) -> figure:
    """Draw `chart` with its title, notes and legend, and a tool that saves it under its title."""
    plot = render_chart(chart)
    plot.title = Title(text=models.PlainText(text=chart.title))  # PlainText prevents TeX parsing of a name
    plot.add_tools(models.SaveTool(filename="-".join(re.findall(r"[^\W_]+", chart.title.lower()))))
    for note in chart.notes:
        plot.add_layout(Title(text=models.PlainText(text=note), text_font_style="normal"), "below")
    if isinstance(chart, SeriesChart):
        labels = [item.label for item in chart.series]
        legends.add_legend(plot, labels, legends.MAX_VISIBLE_SERIES if isinstance(chart, LineChart) else len(labels))
    if isinstance(chart, PanelChart):
        panels.add_marker_legend(plot, chart.subset_shapes)
    return plot


def render_switchable_chart(charts: Mapping[str, Chart], selected_choice: str) -> figure:
    """Draw one of `charts`. Its sources also hold the data of every choice, in columns named `NAME|CHOICE`.

    The charts must have one type, and tables of the same shapes.
    """
    selected_chart = charts[selected_choice]
    renderer = _RENDERERS[type(selected_chart)]
    sources = _create_sources(selected_chart)
    tables_by_choice = {choice: renderer.list_tables(chart) for choice, chart in charts.items()}
    for table_index, source in enumerate(sources):
        varying_columns = {}
        for name, selected_values in source.data.items():
            columns = {f"{name}|{choice}": tables[table_index][name] for choice, tables in tables_by_choice.items()}
            if not all(np.array_equal(values, selected_values) for values in columns.values()):
                varying_columns.update(columns)
        source.data.update(varying_columns)
    return renderer.draw_chart(selected_chart, sources)
