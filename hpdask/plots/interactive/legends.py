"""The legend of descriptors in a standalone plot."""

import math
from collections.abc import Sequence

from bokeh.models.annotations.legends import Legend, LegendItem
from bokeh.models.renderers.glyph_renderer import GlyphRenderer
from bokeh.plotting import figure

from hpdask.plots.labels import shorten_labels

#: The number of series that are visible before the legend is clicked.
MAX_VISIBLE_SERIES = 9

_MAX_ITEMS_PER_COLUMN = 16

# Lengths, in pixels.
_ITEM_HEIGHT = 20
_GLYPH_WIDTH = 34
_CHARACTER_WIDTH = 7
_COLUMN_GAP = 16


def _estimate_label_width(labels: Sequence[str]) -> int:
    """Return the width in pixels of the longest label, including the gap after it."""
    max_length = max(map(len, shorten_labels(labels)))
    return _CHARACTER_WIDTH * max_length + _COLUMN_GAP


def add_legend(plot: figure, labels: Sequence[str], visible_count: int) -> None:
    """Add a legend to the right of `plot`. Each item toggles the renderers that have its label as their name."""
    all_renderers = [renderer for renderer in plot.renderers if isinstance(renderer, GlyphRenderer)]
    items = []
    for row_index, (label, short_label) in enumerate(zip(labels, shorten_labels(labels), strict=True)):
        renderers = [renderer for renderer in all_renderers if renderer.name == label]
        for renderer in renderers:
            renderer.visible = row_index < visible_count
        items.append(LegendItem(label={"value": short_label}, renderers=renderers))
    legend = Legend(  # type: ignore[call-arg]  # the stub omits `items`
        items=items,
        click_policy="hide",
        ncols=math.ceil(len(labels) / _MAX_ITEMS_PER_COLUMN),
        location="top_left",
        glyph_height=_ITEM_HEIGHT,
        glyph_width=_GLYPH_WIDTH,
        label_height=_ITEM_HEIGHT,
        label_width=_estimate_label_width(labels),
        label_text_font_size="12px",
        spacing=0,
        padding=2,  # type: ignore[arg-type]
        margin=0,
        border_line_color=None,
        inactive_fill_alpha=0.6,
    )
    plot.add_layout(legend, "right")
