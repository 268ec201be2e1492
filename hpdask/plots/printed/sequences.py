"""Drawing a HeatMap or a DifferenceChart with Matplotlib. The sequences wrap into rows, so each label is legible."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.patches import Patch

from hpdask.plots.charts import MISSING_VALUE_COLOR, DifferenceChart, HeatMap
from hpdask.plots.labels import shorten_labels
from hpdask.plots.printed import canvas

# In inches.
_MIN_SEQUENCE_WIDTH = 0.092
_TICK_AND_PADDING_LENGTH = 0.14
_HEAT_MAP_ROW_HEIGHT = 0.135
_COLOR_BAR_HEIGHT = 0.45
_COLOR_BAR_THICKNESS = 0.07
_DIFFERENCE_AXES_HEIGHT = 1.2
_DIFFERENCE_AXIS_WIDTH = 0.5


class _SequenceLayout(NamedTuple):
    """The sequences, wrapped into rows of axes."""

    labels: Sequence[str]
    row_slices: Sequence[slice]
    label_height: float  # below each row, in inches

    def create_axes(self, subfigure: SubFigure) -> list[tuple[Axes, slice]]:
        """Return the axes of each row with its sequences, whose x coordinates are 0, 1, 2 and so on."""
        grid = subfigure.subplots(len(self.row_slices), sharey=True, squeeze=False)[:, 0]
        for axes, row_slice in zip(grid, self.row_slices, strict=True):
            labels = self.labels[row_slice]
            axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=canvas.SMALL_FONT_SIZE)
            axes.set_xlim(-0.5, self.row_slices[0].stop - 0.5)
            axes.tick_params(axis="x", length=0, pad=2)
        return list(zip(grid, self.row_slices, strict=True))


def _plan_sequence_layout(sequences: Sequence[str], axes_width: float) -> _SequenceLayout:
    labels = shorten_labels(sequences)
    max_row_length = max(int(axes_width / _MIN_SEQUENCE_WIDTH), 1)
    row_length = math.ceil(len(labels) / math.ceil(len(labels) / max_row_length))
    row_slices = [slice(start, start + row_length) for start in range(0, len(labels), row_length)]
    label_height = canvas.measure_text_width(labels, canvas.SMALL_FONT_SIZE) + _TICK_AND_PADDING_LENGTH
    return _SequenceLayout(labels, row_slices, label_height)


def plan_heat_map(chart: HeatMap, width: float) -> canvas.Drawing:
    labels = shorten_labels(chart.labels)
    axes_width = width - canvas.measure_text_width(labels) - _TICK_AND_PADDING_LENGTH / 2
    layout = _plan_sequence_layout(chart.sequences, axes_width)
    height = len(layout.row_slices) * (_HEAT_MAP_ROW_HEIGHT * len(labels) + layout.label_height) + _COLOR_BAR_HEIGHT
    color_map = matplotlib.colormaps["viridis"].with_extremes(bad=MISSING_VALUE_COLOR)

    def draw_chart(subfigure: SubFigure) -> None:
        rows = layout.create_axes(subfigure)
        for axes, row_slice in rows:
            values = chart.values[:, row_slice]
            y_edges, x_edges = (np.arange(count + 1) - 0.5 for count in values.shape)
            mesh = axes.pcolormesh(
                x_edges, y_edges, values, cmap=color_map, vmin=0, vmax=100, edgecolors="white", linewidth=0.2
            )
            axes.set_yticks(range(len(labels)), labels)
            axes.set_ylim(len(labels) - 0.5, -0.5)
            axes.tick_params(axis="y", length=0)
            axes.spines[:].set_visible(False)
        subfigure.colorbar(
            mesh,
            ax=[axes for axes, _ in rows],
            location="top",
            label=chart.value_label,
            shrink=0.5,
            aspect=max(0.5 * axes_width / _COLOR_BAR_THICKNESS, 1),
            fraction=_COLOR_BAR_HEIGHT / height,
            pad=canvas.PADDING / height,
        )

    return canvas.Drawing(height, draw_chart)


def plan_difference_chart(chart: DifferenceChart, width: float) -> canvas.Drawing:
    layout = _plan_sequence_layout(chart.sequences, width - _DIFFERENCE_AXIS_WIDTH)
    label_a, label_b = shorten_labels(chart.labels)
    legend = canvas.plan_legend(
        handles=[Patch(facecolor=color) for color in chart.colors],
        labels=[f"A: {label_a}", f"B: {label_b}"],
        width=width,
        handle_length=1.2,
    )

    def draw_chart(subfigure: SubFigure) -> None:
        for axes, row_slice in layout.create_axes(subfigure):
            differences = chart.differences[row_slice]
            axes.bar(range(len(differences)), differences, color=chart.bar_colors[row_slice], linewidth=0)
            axes.axhline(0, color="black", linewidth=0.5)
            axes.set_ylabel(chart.value_label)
            axes.spines["bottom"].set_visible(False)
            axes.grid(axis="y")
        legend.draw(subfigure)

    height = len(layout.row_slices) * (_DIFFERENCE_AXES_HEIGHT + layout.label_height) + legend.height
    return canvas.Drawing(height, draw_chart)
