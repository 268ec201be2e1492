"""Drawing a PatchGrid with Bokeh."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from bokeh import models
from bokeh.plotting import figure
from PIL import Image

from hpdask.plots.charts import Columns, PatchGrid
from hpdask.plots.interactive import canvas
from hpdask.protocol.patches import PATCH_SIZE

# Lengths, in pixels. A row has a title above its patches, and their captions below them.
_CELL_WIDTH = 88
_ROW_HEIGHT = 142
_TITLE_HEIGHT = 24
_FRAME_WIDTH = 3

_WEBP_QUALITY = 75


def encode_image(image: np.ndarray) -> str:
    """Return `image` as a data URL. Lossy compression keeps a page of many descriptors small."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "WEBP", quality=_WEBP_QUALITY, method=1)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def list_patch_tables(chart: PatchGrid) -> list[Columns]:
    """Return the columns of the patches, with the coordinates of their centres, and those of the rows' titles."""
    patches = [patch for row in chart.rows for patch in row.patches]
    row_tops = -_ROW_HEIGHT * np.arange(len(chart.rows))
    patch_counts = [len(row.patches) for row in chart.rows]
    patch_columns = {
        "url": [encode_image(patch.pixels) for patch in patches],
        "text": [patch.caption for patch in patches],
        "color": [patch.frame_color for patch in patches],
        "x": _CELL_WIDTH * (np.concatenate([np.arange(count) for count in patch_counts]) + 0.5),
        "y": np.repeat(row_tops, patch_counts) - _TITLE_HEIGHT - PATCH_SIZE / 2,
    }
    return [patch_columns, {"text": [row.title for row in chart.rows], "y": row_tops}]


def draw_patch_grid(chart: PatchGrid, sources: Sequence[models.ColumnDataSource]) -> figure:
    source, title_source = sources
    width = _CELL_WIDTH * max(len(row.patches) for row in chart.rows)
    height = _ROW_HEIGHT * len(chart.rows)
    plot = canvas.create_figure(
        x_range=(0, width),
        y_range=(-height, 0),
        sizing_mode=None,
        width=None,
        height=None,
        frame_width=width,
        frame_height=height,
    )
    canvas.hide_axes_and_grid(plot)
    frame_size = PATCH_SIZE + 2 * _FRAME_WIDTH
    frames = plot.rect("x", "y", frame_size, frame_size, source=source, color="color", line_width=0)
    plot.image_url("url", "x", "y", PATCH_SIZE, PATCH_SIZE, anchor="center", source=source, name=chart.name)
    text_style = {"anchor": "top_center", "text_align": "center", "text_font_size": "11px", "text_line_height": 1}
    plot.text("x", "y", "text", source=source, y_offset=frame_size / 2 + 2, **text_style)  # type: ignore[arg-type]
    plot.text(0, "y", "text", source=title_source, anchor="top_left", text_font_size="13px", name="titles")
    canvas.add_tooltips(plot, [frames], {"patch": "@text"})
    return plot
