"""The Matplotlib elements that the charts share: fonts, text metrics and legends."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.figure import SubFigure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

POINTS_PER_INCH = 72

# In points, at the final size.
FONT_SIZE = 7
SMALL_FONT_SIZE = 6
MARKER_EDGE_WIDTH = 0.4

#: Around each axes and at the figure's edges, in inches.
PADDING = 0.04

GRID_COLOR = "#DDDDDD"

#: Matplotlib's marker for each of Bokeh's.
MARKER_CODES = {
    "circle": "o",
    "square": "s",
    "triangle": "^",
    "diamond": "d",
    "inverted_triangle": "v",
    "plus": "P",
    "star": "*",
    "x": "X",
}

# In units of FONT_SIZE.
_LEGEND_ROW_HEIGHT = 1.45
_LEGEND_HANDLE_GAP = 0.5
_LEGEND_COLUMN_GAP = 1.2


class Drawing(NamedTuple):
    """A chart that is laid out for one width. Its height must be known before the figure is created."""

    height: float  # in inches
    draw: Callable[[SubFigure], None]


def measure_text_width(texts: Sequence[str], font_size: float = FONT_SIZE) -> float:
    """Return the width of the longest of `texts`, in inches."""
    font = FontProperties(size=font_size)
    widths = [text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] for text in texts]
    return max(widths) / POINTS_PER_INCH


def plan_legend(handles: Sequence[Artist], labels: Sequence[str], width: float, handle_length: float) -> Drawing:
    """Lay out a legend above a chart, with as few rows as fit `width`. `handle_length` is in units of FONT_SIZE."""
    font_inches = FONT_SIZE / POINTS_PER_INCH
    spacing = font_inches * (handle_length + _LEGEND_HANDLE_GAP + _LEGEND_COLUMN_GAP)
    item_widths = [measure_text_width([label]) + spacing for label in labels]
    for row_count in range(1, len(labels) + 1):
        column_count = math.ceil(len(labels) / row_count)
        if sum(max(item_widths[column::column_count]) for column in range(column_count)) <= width:
            break
    # Matplotlib fills the columns first, and this order makes the legend read row by row.
    indices = sorted(range(len(labels)), key=lambda index: index % column_count)

    def draw_legend(subfigure: SubFigure) -> None:
        subfigure.legend(
            [handles[index] for index in indices],
            [labels[index] for index in indices],
            loc="outside upper center",
            ncols=column_count,
            frameon=False,
            borderpad=0.1,
            borderaxespad=0.25,
            labelspacing=0.3,
            handlelength=handle_length,
            handletextpad=_LEGEND_HANDLE_GAP,
            columnspacing=_LEGEND_COLUMN_GAP,
        )

    return Drawing(row_count * _LEGEND_ROW_HEIGHT * font_inches + 2 * PADDING, draw_legend)
