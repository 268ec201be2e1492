"""Drawing a LineChart or a PointChart with Bokeh."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from bokeh import models
from bokeh.plotting import figure

from hpdask.plots.charts import Columns, LineChart, PointChart, SeriesChart
from hpdask.plots.interactive import canvas
from hpdask.plots.labels import shorten_labels

# The extent of a point's label in the size plot, as fractions of the ranges of the data.
_LABEL_WIDTH_FRACTION = 0.2
_LABEL_HEIGHT_FRACTION = 0.045
_MIN_LOG_SIZE_RANGE = 2

#: A longer label would extend beyond a narrow plot.
_MAX_POINT_LABEL_LENGTH = 14

# The margins of the size axis, as fractions of its logarithmic range. The right margin holds labels.
_LEFT_MARGIN_FRACTION = 0.08
_RIGHT_MARGIN_FRACTION = 0.35
_MIN_SIZE_RATIO = 16


def _create_series_figure(chart: SeriesChart, **figure_options: Any) -> figure:
    defaults = {
        # Bokeh would typeset a plain string between `$$` as TeX.
        "x_axis_label": models.PlainText(text=chart.x.label),
        "y_axis_label": chart.y.label,
        "x_axis_type": "log" if chart.x.is_logarithmic else "linear",
        "x_range": chart.x.limits or models.DataRange1d(),
        "y_range": chart.y.limits or models.DataRange1d(only_visible=True),
    }
    plot = canvas.create_figure(is_zoomable=True, **(defaults | figure_options))
    if chart.x.ticks:
        canvas.set_x_ticks(plot, chart.x.ticks)
    return plot


def list_line_tables(chart: LineChart) -> list[Columns]:
    return [series.columns for series in chart.series]


def draw_line_chart(chart: LineChart, sources: Sequence[models.ColumnDataSource]) -> figure:
    """Draw each series with renderers that are named by its label, which is how a legend finds them."""
    plot = _create_series_figure(chart, name=chart.name)
    x = chart.x.column
    renderers = []
    for series, source in reversed(list(zip(chart.series, sources, strict=True))):  # the first is drawn on top
        if series.has_error_bars:
            bars = models.Segment(x0=x, y0="low", x1=x, y1="high", line_color=series.style.color, line_width=1.5)
            plot.add_glyph(source, bars, name=series.label)
        renderer = canvas.add_series(
            plot,
            source,
            x=x,
            y=chart.y.column,
            label=series.label,
            style=series.style,
            has_markers=not chart.is_continuous,
        )
        renderers.append(renderer)
    canvas.add_tooltips(plot, renderers[::-1], chart.tooltips)
    return plot


def _select_labeled_points(sizes_bytes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return a mask of the points whose label overlaps neither another point nor the label of a higher value.

    The other points are identified by the legend.
    """
    log_sizes = np.log(sizes_bytes)
    label_width = _LABEL_WIDTH_FRACTION * max(np.ptp(log_sizes), _MIN_LOG_SIZE_RANGE)
    label_height = _LABEL_HEIGHT_FRACTION * (np.nanmax(values) - np.nanmin(values))
    is_labeled = np.zeros(len(sizes_bytes), bool)
    for index in np.argsort(-values):
        x_offsets = log_sizes - log_sizes[index]
        is_near = (abs(values - values[index]) <= label_height) & (abs(x_offsets) < label_width)
        is_obstacle = is_labeled | (x_offsets > 0)  # a label extends to the right of its point
        is_labeled[index] = not (is_near & is_obstacle).any()
    return is_labeled


def _gather_point_values(chart: PointChart, column: str) -> np.ndarray:
    return np.array([series.columns[column][0] for series in chart.series], float)


def list_point_tables(chart: PointChart) -> list[Columns]:
    """Return a table of one row for each series. Only the legend identifies a point whose `text` is empty."""
    sizes = _gather_point_values(chart, chart.x.column)
    is_labeled = _select_labeled_points(sizes, _gather_point_values(chart, chart.y.column))
    tables: list[Columns] = []
    for index, label in enumerate(shorten_labels([series.label for series in chart.series])):
        text = label if is_labeled[index] and len(label) <= _MAX_POINT_LABEL_LENGTH else ""
        tables.append({**chart.series[index].columns, "label": [chart.series[index].label], "text": [text]})
    return tables


def draw_point_chart(chart: PointChart, sources: Sequence[models.ColumnDataSource]) -> figure:
    """Draw each series with renderers that are named by its label, which is how a legend finds them."""
    x = chart.x.column
    y = chart.y.column
    sizes = _gather_point_values(chart, x)
    size_ratio = max(sizes.max() / sizes.min(), _MIN_SIZE_RATIO)
    x_min = sizes.min() / size_ratio**_LEFT_MARGIN_FRACTION
    x_max = sizes.max() * size_ratio**_RIGHT_MARGIN_FRACTION
    plot = _create_series_figure(chart, x_range=(x_min, x_max), name=chart.name)
    text = models.Text(x=x, y=y, text="text", x_offset=9, text_baseline="middle", text_font_size="11px")
    text.update(text_font={"value": canvas.FONT})
    renderers = []
    for series, source in zip(chart.series, sources, strict=True):
        color = series.style.color
        bar = models.Segment(x0=x, y0="low", x1=x, y1="high", line_color=color, line_alpha=0.6, line_width=1.5)
        marker = canvas.create_markers(x, y, series.style, size=11)
        plot.add_glyph(source, bar, name=series.label)
        plot.add_glyph(source, text, name=series.label)
        renderers.append(plot.add_glyph(source, marker, name=series.label))
    canvas.add_tooltips(plot, renderers, chart.tooltips)
    return plot
