"""The figure that holds the charts and their footers, and its file."""

import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.plots import charts
from hpdask.plots.print_options import NAMED_WIDTHS
from hpdask.plots.printed import canvas, images, panels, sequences, series

_DPI = 300

#: In inches.
_FOOTER_LINE_HEIGHT = 0.105

#: Omitting the date makes the file reproducible.
_METADATA_BY_FORMAT = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}

RC_PARAMS = {
    "font.size": canvas.FONT_SIZE,
    "text.parse_math": False,  # a `$` in a descriptor's name is literal
    "text.hinting": "no_hinting",  # so that text in a PNG has the width that was measured
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "svg.hashsalt": "hpdask",
    "figure.constrained_layout.w_pad": canvas.PADDING,
    "figure.constrained_layout.h_pad": canvas.PADDING,
    "figure.constrained_layout.hspace": 0,
    "axes.titlesize": canvas.FONT_SIZE + 1,
    "axes.titlepad": 3,
    "axes.linewidth": 0.5,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": canvas.GRID_COLOR,
    "grid.linewidth": 0.4,
    "xtick.major.width": 0.5,
    "ytick.major.width": 0.5,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
}

_PLANNERS: dict[type[charts.Chart], Callable[[Any, float], canvas.Drawing]] = {
    charts.LineChart: series.plan_series_chart,
    charts.PointChart: series.plan_series_chart,
    charts.PanelChart: panels.plan_panel_chart,
    charts.HeatMap: sequences.plan_heat_map,
    charts.DifferenceChart: sequences.plan_difference_chart,
    charts.PatchGrid: images.plan_patch_grid,
}


def _wrap_text(text: str, width: float) -> Iterator[str]:
    """Break `text` at spaces into lines of at most `width` inches."""
    line, *words = re.split(" +", text)
    for word in words:
        if canvas.measure_text_width([f"{line} {word}"], canvas.SMALL_FONT_SIZE) > width:
            yield line
            line = word
        else:
            line += f" {word}"
    yield line


def build_figure(sections: Sequence[tuple[charts.Chart, Sequence[str]]], width: float, height: float | None) -> Figure:
    """Call it, and draw the figure, under RC_PARAMS."""
    content_width = width - 2 * canvas.PADDING
    drawings = [_PLANNERS[type(chart)](chart, content_width) for chart, _ in sections]
    footers = [[line for text in texts for line in _wrap_text(text, content_width)] for _, texts in sections]
    heights = [
        drawing.height + _FOOTER_LINE_HEIGHT * len(lines) for drawing, lines in zip(drawings, footers, strict=True)
    ]
    figure = Figure(figsize=(width, height or sum(heights)), layout="constrained")
    subfigures = figure.subfigures(len(sections), height_ratios=heights, squeeze=False)[:, 0]
    for subfigure, drawing, lines in zip(subfigures, drawings, footers, strict=True):
        drawing.draw(subfigure)
        if lines:
            subfigure.supxlabel("\n".join(lines), fontsize=canvas.SMALL_FONT_SIZE, color="#444444")
    return figure


def render_page(
    sections: Sequence[tuple[charts.Chart, Sequence[str]]], file_format: str, width: float | None, height: float | None
) -> bytes:
    """Return a `pdf`, `svg` or `png` file of `sections`: charts, each with its footer. Lengths are in inches."""
    first_chart, _ = sections[0]
    width = width or NAMED_WIDTHS["column" if isinstance(first_chart, charts.SeriesChart) else "page"]
    buffer = io.BytesIO()
    with matplotlib.style.context(["default", RC_PARAMS]), warnings.catch_warnings():
        # Matplotlib would otherwise save a figure whose parts overlap.
        warnings.filterwarnings("error", message="constrained_layout not applied")
        figure = build_figure(sections, width, height)
        try:
            figure.savefig(buffer, format=file_format, dpi=_DPI, metadata=_METADATA_BY_FORMAT.get(file_format))
        except UserWarning as warning:
            raise HpdaskError(
                f"the chart does not fit the figure; increase {format_option('width')} or {format_option('height')}, "
                f"or shorten the names with {format_option('labels')}"
            ) from warning
    return buffer.getvalue()
