"""Drawing a PanelChart with Bokeh."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from bokeh import models
from bokeh.models.annotations.legends import Legend, LegendItem
from bokeh.models.renderers.glyph_renderer import GlyphRenderer
from bokeh.plotting import figure

from hpdask.plots import charts
from hpdask.plots.charts import Columns, PanelChart
from hpdask.plots.interactive import canvas
from hpdask.protocol import NEGATIVES

# The panels share one x axis, in points of mAP. Each spans 0 to 100, followed by the text of its scores.
_PANEL_STRIDE = 126
_PANEL_CENTER = 50
_SCORE_TEXT_X = 103
_OFFSCREEN_X = -99

# In pixels. A chart with at least _COMPACT_ROW_COUNT rows uses the compact height.
_ROW_HEIGHT = 30
_COMPACT_ROW_HEIGHT = 24
_COMPACT_ROW_COUNT = 15
_PANEL_PADDING = 8

# In pixels. Triangles and diamonds appear smaller than circles and squares of the same size.
_MARKER_SIZE = 7
_POINTED_MARKER_SIZE = 10


def _list_panel_offsets(chart: PanelChart) -> list[int]:
    """Return the x coordinate of each panel's 0%."""
    return [_PANEL_STRIDE * index for index in range(len(chart.panels))]


def list_panel_tables(chart: PanelChart) -> list[Columns]:
    """Return the columns of the bars and of the markers."""
    bar_columns: dict[str, list[object]] = defaultdict(list)
    marker_columns: dict[str, list[object]] = defaultdict(list)
    for panel, offset in zip(chart.panels, _list_panel_offsets(chart), strict=True):
        for bar in panel.bars:
            positions = {"left": offset, "right": offset + bar.value, "text_x": offset + _SCORE_TEXT_X}
            for name, value in (bar._asdict() | positions).items():
                bar_columns[name].append(value)
        for marker in panel.markers:
            appearance = {
                "x": offset + marker.value,
                "shape": charts.SUBSET_SHAPES[marker.subset],
                "size": _MARKER_SIZE if marker.subset in NEGATIVES else _POINTED_MARKER_SIZE,
                "noise_color": charts.NOISE_COLORS[marker.noise],
            }
            for name, value in (marker._asdict() | appearance).items():
                marker_columns[name].append(value)
    return [dict(bar_columns), dict(marker_columns)]


def _create_panel_figure(chart: PanelChart) -> figure:
    panel_offsets = _list_panel_offsets(chart)
    row_count = len(chart.labels)
    row_height = _ROW_HEIGHT if row_count < _COMPACT_ROW_COUNT else _COMPACT_ROW_HEIGHT
    plot = canvas.create_figure(
        x_axis_label=charts.PERCENT_LABEL,
        x_range=(-1.5, max(panel_offsets) + _PANEL_STRIDE),
        y_range=chart.y_limits,
        height=None,
        frame_height=row_height * row_count + _PANEL_PADDING,
    )
    ticks = [offset + percentage for offset in panel_offsets for percentage in charts.PERCENT_TICKS]
    canvas.set_tick_labels(plot.xaxis, [str(tick % _PANEL_STRIDE) for tick in ticks], positions=ticks)
    canvas.set_tick_labels(plot.yaxis, chart.labels)

    title_axis = models.LinearAxis(
        major_label_text_font=canvas.FONT, major_label_text_font_size="15px", major_label_text_font_style="bold"
    )
    titles = [panel.title for panel in chart.panels]
    canvas.set_tick_labels(title_axis, titles, positions=[offset + _PANEL_CENTER for offset in panel_offsets])
    plot.add_layout(title_axis, "above")

    canvas.hide_axis_lines(plot)
    plot.xgrid.ticker = models.FixedTicker(ticks=ticks)
    plot.ygrid.visible = False
    return plot


def _add_bars(plot: figure, source: models.ColumnDataSource) -> GlyphRenderer:
    renderer = plot.hbar(
        y="y",
        height=charts.BAR_HEIGHT,
        left="left",
        right="right",
        source=source,
        color="color",
        alpha=charts.BAR_OPACITY,
        line_width=0,
        name="bars",
    )
    labels = plot.text("text_x", "y", "text", source=source, text_baseline="middle", color="#222222")
    labels.glyph.update(text_font={"value": canvas.FONT}, text_font_size="12px")
    return renderer


def add_marker_legend(plot: figure, subset_shapes: Mapping[str, str]) -> None:
    """Add a legend of the noise levels and of the subsets. Its renderers draw nothing in the visible range."""
    items = []
    for noise, color in charts.NOISE_COLORS.items():
        swatch: GlyphRenderer = plot.hbar(y=[np.nan], height=1, right=1, fill_color=color, line_color="black")
        items.append(LegendItem(label=noise, renderers=[swatch]))
    for subset, shape in subset_shapes.items():
        marker: GlyphRenderer = plot.scatter(
            [_OFFSCREEN_X], [0], marker=shape, size=9, fill_color=None, line_color="black"
        )
        items.append(LegendItem(label=subset, renderers=[marker]))
    legend = Legend(  # type: ignore[call-arg]  # the stub omits `items`
        items=items,
        orientation="horizontal",
        location="center",
        border_line_color=None,
        spacing=14,
        padding=0,  # type: ignore[arg-type]
        margin=4,
        label_standoff=4,
        glyph_height=18,
    )
    plot.add_layout(legend, "below")


def _add_markers(plot: figure, source: models.ColumnDataSource) -> GlyphRenderer:
    return plot.scatter(
        x="x",
        y="y",
        source=source,
        marker="shape",
        size="size",
        fill_color="noise_color",
        line_color="black",
        line_width=0.7,
        name="markers",
    )


def draw_panel_chart(chart: PanelChart, sources: Sequence[models.ColumnDataSource]) -> figure:
    bar_source, marker_source = sources
    plot = _create_panel_figure(chart)
    bars = _add_bars(plot, bar_source)
    markers = _add_markers(plot, marker_source)
    canvas.add_tooltips(plot, [markers], {"descriptor": "@label", "subset": "@noise, @subset", "mAP": "@value{0.00}"})
    bar_tooltips = {"descriptor": "@label", "mAP": "@text", "95% interval": "@interval"}
    canvas.add_tooltips(plot, [bars], bar_tooltips, preferred_renderers=[markers])
    return plot
