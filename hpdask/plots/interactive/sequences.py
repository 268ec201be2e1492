"""Drawing a HeatMap or a DifferenceChart with Bokeh."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from bokeh import models
from bokeh.models.annotations.legends import ColorBar
from bokeh.palettes import Viridis256
from bokeh.plotting import figure

from hpdask.plots.charts import MISSING_VALUE_COLOR, PERCENT_LABEL, Columns, DifferenceChart, HeatMap
from hpdask.plots.interactive import canvas
from hpdask.plots.labels import shorten_labels

#: With more sequences than this, their labels are smaller.
_MAX_LARGE_LABEL_COUNT = 60

# In pixels. The heat map's rows shrink from the maximum height to the minimum to fit the preferred height.
_MIN_ROW_HEIGHT = 18
_MAX_ROW_HEIGHT = 30
_PREFERRED_HEAT_MAP_HEIGHT = 270
_WRAPPED_LABEL_HEIGHT = 24
_ROW_LABEL_WIDTH = 150

# The layout of a DifferenceChart. Lengths are in pixels.
_MAX_BARS_PER_COLUMN = 30
_BAR_ROW_HEIGHT = 17
_BAR_THICKNESS = 13
_SEQUENCE_LABEL_WIDTH = 105


def _get_label_font_size(sequences: Sequence[str]) -> int:
    """In pixels."""
    return 8 if len(sequences) > _MAX_LARGE_LABEL_COUNT else 11


def get_min_heat_map_width(chart: HeatMap) -> int:
    """Return the width in pixels below which the labels of the sequences overlap."""
    return _ROW_LABEL_WIDTH + _get_label_font_size(chart.sequences) * len(chart.sequences)


def _create_sequence_figure(sequences: Sequence[str], **figure_options: Any) -> figure:
    """Return an empty figure with `sequences` on its x axis."""
    plot = canvas.create_figure(x_range=(-0.5, len(sequences) - 0.5), height=None, **figure_options)
    canvas.set_tick_labels(plot.xaxis, sequences)
    plot.xaxis.major_label_orientation = np.pi / 2
    plot.xaxis.major_label_text_font_size = f"{_get_label_font_size(sequences)}px"
    plot.xaxis.major_tick_line_color = None
    plot.xgrid.visible = False
    return plot


def list_heat_map_tables(chart: HeatMap) -> list[Columns]:
    row_indices, sequence_indices = np.indices(chart.values.shape, np.int32).reshape(2, -1)
    columns = {
        "x": sequence_indices,
        "y": row_indices,
        "label": [chart.labels[index] for index in row_indices],
        "sequence": [chart.sequences[index] for index in sequence_indices],
        "value": chart.values.ravel(),
        "ties": [chart.tie_orders[index] for index in row_indices],
    }
    return [columns]


def draw_heat_map(chart: HeatMap, sources: Sequence[models.ColumnDataSource]) -> figure:
    row_count = len(chart.labels)
    height = min(_MAX_ROW_HEIGHT * row_count, _PREFERRED_HEAT_MAP_HEIGHT)
    may_wrap = max(map(len, chart.labels)) > canvas.MAX_UNWRAPPED_LABEL_LENGTH
    height = max((_WRAPPED_LABEL_HEIGHT if may_wrap else _MIN_ROW_HEIGHT) * row_count, height)
    plot = _create_sequence_figure(chart.sequences, frame_height=height, y_range=(row_count - 0.5, -0.5))
    canvas.set_tick_labels(plot.yaxis, chart.labels)
    color_mapper = models.LinearColorMapper(palette=Viridis256, low=0, high=100, nan_color=MISSING_VALUE_COLOR)
    renderer = plot.rect(
        x="x",
        y="y",
        width=1,
        height=1,
        source=sources[0],
        fill_color={"field": "value", "transform": color_mapper},
        line_color="white",
        line_width=0.5,
        name=chart.name,
    )
    color_bar = ColorBar(
        color_mapper=color_mapper,
        title=PERCENT_LABEL,
        title_text_font_style="normal",
        title_text_font=canvas.FONT,
        major_label_text_font=canvas.FONT,
        height=10,
        width=180,
        location="left",
        padding=4,
    )
    plot.add_layout(color_bar, "above")
    canvas.hide_axis_lines(plot)
    plot.grid.visible = False
    tooltips = {"descriptor": "@label", "sequence": "@sequence", "mAP": "@value{0.00}", "tie order": "@ties"}
    canvas.add_tooltips(plot, [renderer], tooltips)
    return plot


def list_difference_tables(chart: DifferenceChart) -> list[Columns]:
    columns = {
        "y": np.arange(len(chart.sequences)),
        "sequence": list(chart.sequences),
        "label": shorten_labels(chart.sequences),
        "a": chart.values[0],
        "b": chart.values[1],
        "difference": chart.differences,
        "color": chart.bar_colors,
    }
    return [columns]


def _draw_difference_rows(chart: DifferenceChart, source: models.ColumnDataSource, row_indices: range) -> figure:
    """Draw the bars at `row_indices`, which may exceed the source. The x range covers all of the source's bars."""
    plot = canvas.create_figure(
        x_axis_label="A − B, points of mAP",
        y_range=(row_indices.stop - 0.5, row_indices.start - 0.5),
        height=None,
        frame_height=_BAR_ROW_HEIGHT * len(row_indices),
        min_border_left=_SEQUENCE_LABEL_WIDTH,
    )
    # `hbar` would draw the bars outside the y range as a line along its edge.
    renderer = plot.segment(0, "y", "difference", "y", source=source, color="color", name=chart.name)
    renderer.glyph.update(line_width=_BAR_THICKNESS)
    # Unlike a Span, a line defines the x range if every bar is NaN.
    plot.line([0, 0], [-1, row_indices.stop], color=canvas.AXIS_COLOR)
    plot.xaxis.ticker = plot.xgrid.ticker = models.BasicTicker(desired_num_ticks=4)
    plot.yaxis.ticker = plot.ygrid.ticker = models.FixedTicker(ticks=list(row_indices))
    plot.yaxis.formatter = models.CustomJSTickFormatter(
        args={"source": source}, code='return source.data.label[tick] ?? ""'
    )
    plot.yaxis.update(major_tick_line_color=None, axis_line_color=None)
    tooltips = {"sequence": "@sequence", "A": "@a{0.00}", "B": "@b{0.00}", "A − B": "@difference{+0.00}"}
    canvas.add_tooltips(plot, [renderer], tooltips)
    return plot


def draw_difference_chart(chart: DifferenceChart, sources: Sequence[models.ColumnDataSource]) -> figure:
    return _draw_difference_rows(chart, sources[0], range(len(chart.sequences)))


def draw_difference_columns(chart: DifferenceChart) -> list[figure]:
    """Draw consecutive parts of `chart` as separate figures of one data source, to be laid out side by side."""
    source = models.ColumnDataSource(dict(*list_difference_tables(chart)))
    sequence_count = len(chart.sequences)
    row_count = math.ceil(sequence_count / math.ceil(sequence_count / _MAX_BARS_PER_COLUMN))
    starts = range(0, sequence_count, row_count)
    return [_draw_difference_rows(chart, source, range(start, start + row_count)) for start in starts]
