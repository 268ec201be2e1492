"""The Bokeh elements that the plots share: figures, axes, series and tooltips."""

from collections.abc import Mapping, Sequence
from typing import Any

from bokeh import models
from bokeh.models.renderers.glyph_renderer import GlyphRenderer
from bokeh.plotting import figure

from hpdask.plots.labels import shorten_labels
from hpdask.plots.styles import LINE_WIDTH, SeriesStyle

#: Bokeh's default is Helvetica alone, for which Firefox may substitute a serif font.
FONT = "Helvetica, Arial, sans-serif"

AXIS_COLOR = "#888888"
_GRID_COLOR = "#E8E8E8"
_DEFAULT_HEIGHT = 380

#: In a narrow window, a longer tick label takes two lines.
MAX_UNWRAPPED_LABEL_LENGTH = 18

_FORMAT_LABEL_JS = """
    const characters = [...labels[positions.indexOf(tick)] ?? ""]
    if (window.innerWidth <= 800 && characters.length > maxLength) {
        characters.splice(Math.ceil(characters.length / 2), 0, "\\n")
    }
    return characters.join("")"""

_SELECT_TICKS_JS = """
    const {start, end} = cb_data
    const visibleTicks = ticks.filter(tick => start <= tick && tick <= end)
    return visibleTicks.length > 1 ? visibleTicks : linearTicker.get_ticks_no_defaults(start, end, NaN, 5).major"""

#: Bokeh shows a tooltip for each renderer under the pointer, and tests them in their order.
_IS_FIRST_HIT_JS = """export default ({renderers}, _tool, {data_source}) => {
    const firstHit = renderers.find(renderer => renderer.visible && !renderer.data_source.inspected.is_empty())
    return firstHit?.data_source === data_source
}"""


def create_figure(*, is_zoomable: bool = False, **figure_options: Any) -> figure:
    """Return an empty figure in the report's style. `figure_options` are passed to Bokeh, and override the defaults."""
    defaults: dict[str, Any] = {
        "tools": "box_zoom,reset" if is_zoomable else "",
        "height": _DEFAULT_HEIGHT,
        "sizing_mode": "stretch_width",
        "outline_line_color": None,
    }
    plot = figure(**(defaults | figure_options))
    plot.toolbar.update(logo=None, autohide=True)
    plot.grid.grid_line_color = _GRID_COLOR
    for axis in plot.axis:
        axis.update(
            axis_label_text_font=FONT,
            major_label_text_font=FONT,
            axis_label_text_font_style="normal",
            axis_line_color=AXIS_COLOR,
            major_label_text_font_size="12px",
            major_tick_line_color=AXIS_COLOR,
            minor_tick_line_color=None,
        )
    return plot


def hide_axes_and_grid(plot: figure) -> None:
    plot.axis.visible = False
    plot.grid.visible = False


def hide_axis_lines(plot: figure) -> None:
    """Hide the lines and tick marks of the axes, but not their labels."""
    plot.axis.axis_line_color = None
    plot.axis.major_tick_line_color = None


def set_x_ticks(plot: figure, ticks: Sequence[float]) -> None:
    """Put the x axis's ticks and grid lines at `ticks`, or at equal steps if a zoom shows fewer than two of those."""
    arguments = {"ticks": list(ticks), "linearTicker": models.BasicTicker()}
    ticker = models.CustomJSTicker(args=arguments, major_code=_SELECT_TICKS_JS)
    plot.xaxis.ticker = ticker
    plot.xgrid.ticker = ticker
    plot.xaxis.formatter = models.NumeralTickFormatter(format="0,0.[000]")
    plot.xaxis.major_label_policy = models.NoOverlap()


def set_tick_labels(axis: Any, labels: Sequence[str], positions: Sequence[float] | None = None) -> None:
    """Label an axis, or a figure's list of axes, at `positions`. The default positions are 0, 1, 2 and so on."""
    ticks = list(positions or range(len(labels)))
    axis.ticker = models.FixedTicker(ticks=ticks)
    axis.major_label_text_line_height = 0.8
    axis.formatter = models.CustomJSTickFormatter(
        args={"labels": shorten_labels(labels), "positions": ticks, "maxLength": MAX_UNWRAPPED_LABEL_LENGTH},
        code=_FORMAT_LABEL_JS,
    )


def add_tooltips(
    plot: figure,
    renderers: Sequence[GlyphRenderer],
    tooltips: Mapping[str, str],
    preferred_renderers: Sequence[GlyphRenderer] = (),
) -> None:
    """Show `tooltips`, a Bokeh template for each title, for the first of `renderers` that is under the pointer.

    Show none over `preferred_renderers`, whose own tooltips must have been added before.
    """
    is_first_hit = models.CustomJS(args={"renderers": [*preferred_renderers, *renderers]}, code=_IS_FIRST_HIT_JS)
    hover_tool = models.HoverTool(
        renderers=list(renderers),
        tooltips=list(tooltips.items()),
        filters={"$index": is_first_hit},
        limit=1,
        visible=False,
    )
    plot.add_tools(hover_tool)


def create_markers(x: str, y: str, style: SeriesStyle, size: int) -> models.Scatter:
    line_width = LINE_WIDTH if style.marker == "x" else 1  # a cross has no area
    return models.Scatter(
        x=x, y=y, marker=style.marker, size=size, fill_color=style.color, line_color=style.color, line_width=line_width
    )


def add_series(
    plot: figure,
    source: models.ColumnDataSource,
    *,
    x: str,
    y: str,
    label: str,
    style: SeriesStyle,
    has_markers: bool = False,
) -> GlyphRenderer:
    """Draw a line through the columns `x` and `y`, with renderers named `label`. Return the renderer for tooltips."""
    # `add_glyph` creates fewer models than `plot.line`.
    line = models.Line(x=x, y=y, line_color=style.color, line_dash=list(style.dash_pattern), line_width=LINE_WIDTH)
    line_renderer = plot.add_glyph(source, line, name=label)
    if not has_markers:
        return line_renderer
    return plot.add_glyph(source, create_markers(x, y, style, size=7), name=label)
