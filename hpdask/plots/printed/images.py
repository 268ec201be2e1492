"""Drawing a PatchGrid with Matplotlib."""

import math

from matplotlib.figure import SubFigure
from matplotlib.patches import Rectangle

from hpdask.plots.charts import PatchGrid
from hpdask.plots.printed import canvas

# In inches.
_PATCH_LENGTH = 0.48
_MIN_CELL_WIDTH = 0.6
_CAPTION_GAP = 0.04
_CAPTION_HEIGHT = 0.4
_TITLE_HEIGHT = 0.17
_FRAME_WIDTH = 0.02


def plan_patch_grid(chart: PatchGrid, width: float) -> canvas.Drawing:
    """A row of patches wraps if their captions need more than `width`."""
    lines = {line for row in chart.rows for patch in row.patches for line in patch.caption.splitlines()}
    min_cell_width = max(canvas.measure_text_width(list(lines), canvas.SMALL_FONT_SIZE), _MIN_CELL_WIDTH)
    max_patch_count = max(len(row.patches) for row in chart.rows)
    line_count = math.ceil(max_patch_count / max(int(width / min_cell_width), 1))
    column_count = math.ceil(max_patch_count / line_count)
    line_height = _PATCH_LENGTH + _CAPTION_HEIGHT
    row_height = _TITLE_HEIGHT + line_count * line_height
    height = len(chart.rows) * row_height

    def draw_chart(subfigure: SubFigure) -> None:
        axes = subfigure.add_subplot()
        for row_index, row in enumerate(chart.rows):
            axes.text(0, row_index * row_height, row.title, fontsize=canvas.FONT_SIZE, va="top")
            for patch_index, patch in enumerate(row.patches):
                line_index, column_index = divmod(patch_index, column_count)
                center = (column_index + 0.5) * width / column_count
                left = center - _PATCH_LENGTH / 2
                top = row_index * row_height + _TITLE_HEIGHT + line_index * line_height
                bottom = top + _PATCH_LENGTH
                frame_length = _PATCH_LENGTH + 2 * _FRAME_WIDTH
                corner = (left - _FRAME_WIDTH, top - _FRAME_WIDTH)
                axes.add_artist(Rectangle(corner, frame_length, frame_length, facecolor=patch.frame_color, zorder=-1))
                extent = (left, left + _PATCH_LENGTH, bottom, top)
                axes.imshow(patch.pixels, cmap="gray", vmin=0, vmax=255, interpolation="none", extent=extent)
                caption_top = bottom + _CAPTION_GAP
                axes.text(center, caption_top, patch.caption, fontsize=canvas.SMALL_FONT_SIZE, ha="center", va="top")
        axes.set(xlim=(0, width), ylim=(height, 0))
        axes.set_axis_off()

    return canvas.Drawing(height, draw_chart)
