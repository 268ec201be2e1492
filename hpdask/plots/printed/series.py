"""Drawing a LineChart or a PointChart with Matplotlib."""

import math
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D

from hpdask.plots.charts import Axis, LineChart, SeriesChart
from hpdask.plots.labels import shorten_labels
from hpdask.plots.printed import canvas
from hpdask.plots.styles import LINE_WIDTH, SeriesStyle

# In inches. The height includes the x axis but not the legend.
_HEIGHT_PER_WIDTH = 0.62
_MAX_HEIGHT = 2.7
_Y_AXIS_WIDTH = 0.45
_MIN_TICK_LABEL_GAP = 0.1

#: Between the markers of a continuous curve, as a fraction of the diagonal of the axes.
_MARKER_SPACING = 0.2

# In points. A star appears smaller than the other markers.
_MARKER_SIZE = 4
_STAR_SIZE = 6

#: The least ratio of the ends of a logarithmic axis, which is enough to include two ticks.
_MIN_LOGARITHMIC_RATIO = 4


def _get_line_properties(style: SeriesStyle, has_line: bool) -> dict[str, Any]:
    # Matplotlib multiplies a dash pattern by the line width.
    dashes = (0, [length / LINE_WIDTH for length in style.dash_pattern]) if style.dash_pattern else "solid"
    return {
        "color": style.color,
        "linestyle": dashes if has_line else "none",
        "linewidth": 1,
        "marker": canvas.MARKER_CODES[style.marker],
        "markersize": _STAR_SIZE if style.marker == "star" else _MARKER_SIZE,
        "markeredgecolor": "black",  # a light colour is nearly white in grey
        "markeredgewidth": 0.3,
    }


def _format_tick(value: float, _position: float = 0) -> str:
    return f"{value:,.12g}"


def _configure_x_axis(axes: Axes, axis: Axis, width: float) -> None:
    axes.set_xlabel(axis.label)
    if axis.is_logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.xaxis.set_major_formatter(_format_tick)  # the default is mathtext, which is disabled
        axes.autoscale_view()
    low, high = axis.limits or axes.get_xlim()
    if axis.ticks:
        margin = math.sqrt(max(_MIN_LOGARITHMIC_RATIO * low / high, 1))
        low /= margin
        high *= margin
        ticks = [tick for tick in axis.ticks if low <= tick <= high]
        if ticks:
            tick_spacing = canvas.measure_text_width([_format_tick(ticks[-1])]) + _MIN_TICK_LABEL_GAP
            axes.set_xticks(ticks[:: math.ceil(len(ticks) * tick_spacing / width)])
    elif all(np.all(np.mod(line.get_xdata(), 1) == 0) for line in axes.lines):  # such as epochs
        axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    axes.set_xlim(low, high)


def plan_series_chart(chart: SeriesChart, width: float) -> canvas.Drawing:
    has_lines = isinstance(chart, LineChart)
    is_continuous = isinstance(chart, LineChart) and chart.is_continuous
    drawn_series = [series for series in chart.series if np.isfinite(series.columns[chart.y.column]).any()]
    legend = canvas.plan_legend(
        handles=[Line2D([], [], **_get_line_properties(series.style, has_lines)) for series in drawn_series],
        labels=shorten_labels([series.label for series in drawn_series]),
        width=width,
        handle_length=3.2 if has_lines else 1,
    )

    def draw_chart(subfigure: SubFigure) -> None:
        axes = subfigure.subplots()
        for index, series in reversed(list(enumerate(drawn_series))):  # the first is drawn on top
            x = series.columns[chart.x.column]
            if series.has_error_bars:
                low = series.columns["low"]
                axes.vlines(x, low, series.columns["high"], color=series.style.color, linewidth=0.7)
            # Each curve's markers are offset, so that those of coincident curves are all visible.
            marker_offset = _MARKER_SPACING * (index + 0.5) / len(drawn_series)
            axes.plot(
                x,
                series.columns[chart.y.column],
                markevery=(marker_offset, _MARKER_SPACING) if is_continuous else None,
                **_get_line_properties(series.style, has_lines),
            )
        _configure_x_axis(axes, chart.x, width - _Y_AXIS_WIDTH)
        axes.set(ylabel=chart.y.label, ylim=chart.y.limits)
        axes.grid()
        legend.draw(subfigure)

    return canvas.Drawing(min(_HEIGHT_PER_WIDTH * width, _MAX_HEIGHT) + legend.height, draw_chart)
