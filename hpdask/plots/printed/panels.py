"""Drawing a PanelChart with Matplotlib."""

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from hpdask.plots import charts
from hpdask.plots.labels import shorten_labels
from hpdask.plots.printed import canvas

# In inches. The panels are stacked if they would be narrower than the minimum, which includes their scores' text.
_MIN_PANEL_WIDTH = 1.5
_ROW_HEIGHT = 0.19
_TITLE_AND_TICKS_HEIGHT = 0.42
_AXIS_LABEL_HEIGHT = 0.16

_SPARSE_TICKS = range(0, 101, 50)

#: In points, between a panel and the text of its scores.
_SCORE_TEXT_GAP = 4


def _draw_panel(axes: Axes, chart: charts.PanelChart, panel: charts.Panel) -> None:
    axes.barh(
        y=[bar.y for bar in panel.bars],
        width=[bar.value for bar in panel.bars],
        height=charts.BAR_HEIGHT,
        color=[bar.color for bar in panel.bars],
        alpha=charts.BAR_OPACITY,
        linewidth=0,
    )
    for bar in panel.bars:
        axes.annotate(
            bar.text, (100, bar.y), xytext=(_SCORE_TEXT_GAP, 0), textcoords="offset points", verticalalignment="center"
        )
    for subset, shape in chart.subset_shapes.items():
        if markers := [marker for marker in panel.markers if marker.subset == subset]:
            axes.scatter(
                x=[marker.value for marker in markers],
                y=[marker.y for marker in markers],
                s=11,
                c=[charts.NOISE_COLORS[marker.noise] for marker in markers],
                marker=canvas.MARKER_CODES[shape],
                edgecolors="black",
                linewidths=canvas.MARKER_EDGE_WIDTH,
                clip_on=False,
            )
    axes.set(xlim=(0, 100), ylim=chart.y_limits, title=panel.title)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def _plan_marker_legend(chart: charts.PanelChart, width: float) -> canvas.Drawing:
    handles: dict[str, Artist] = {
        noise: Patch(facecolor=color, edgecolor="black", linewidth=canvas.MARKER_EDGE_WIDTH)
        for noise, color in charts.NOISE_COLORS.items()
    }
    for subset, shape in chart.subset_shapes.items():
        handles[subset] = Line2D(
            xdata=[],
            ydata=[],
            linestyle="",
            marker=canvas.MARKER_CODES[shape],
            markersize=4.5,
            markerfacecolor="none",
            markeredgecolor="black",
            markeredgewidth=canvas.MARKER_EDGE_WIDTH,
        )
    return canvas.plan_legend(list(handles.values()), list(handles), width, handle_length=1.2)


def plan_panel_chart(chart: charts.PanelChart, width: float) -> canvas.Drawing:
    labels = shorten_labels(chart.labels)
    panel_count = len(chart.panels)
    panels_width = width - canvas.measure_text_width(labels)
    is_stacked = panels_width < _MIN_PANEL_WIDTH * panel_count
    ticks = charts.PERCENT_TICKS if panels_width >= _MIN_PANEL_WIDTH else _SPARSE_TICKS
    row_count = panel_count if is_stacked else 1
    legend = _plan_marker_legend(chart, width)

    def draw_chart(subfigure: SubFigure) -> None:
        grid = subfigure.subplots(row_count, panel_count // row_count, sharey=True, squeeze=False)
        grid[0, 0].set_yticks(range(len(labels)), labels)
        for axes, panel in zip(grid.flat, chart.panels, strict=True):
            _draw_panel(axes, chart, panel)
            axes.set_xticks(ticks)
        for axes in grid[-1]:
            axes.set_xlabel(charts.PERCENT_LABEL)
        legend.draw(subfigure)

    panel_height = _ROW_HEIGHT * len(labels) + _TITLE_AND_TICKS_HEIGHT
    return canvas.Drawing(row_count * panel_height + _AXIS_LABEL_HEIGHT + legend.height, draw_chart)
