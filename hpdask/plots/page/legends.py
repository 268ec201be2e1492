"""The page's legends. Their swatches are SVG images, which a saved figure can draw too."""

import html
import urllib.parse
from collections.abc import Iterable, Mapping

from hpdask.plots.charts import NOISE_COLORS, PanelChart
from hpdask.plots.interactive.legends import MAX_VISIBLE_SERIES
from hpdask.plots.labels import shorten_labels
from hpdask.plots.styles import LINE_WIDTH, SeriesStyle

#: Bokeh's markers, centred on the origin.
_MARKER_PATHS = {
    "circle": "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "square": "M-4-4h8v8h-8z",
    "triangle": "M0-5L5 4H-5z",
    "diamond": "M0-5L3.5 0L0 5L-3.5 0z",
    "inverted_triangle": "M0 5L5-4H-5z",
    "plus": "M-1-4h2v3h3v2h-3v3h-2v-3h-3v-2h3z",
    "star": "M0-5L3 4L-4.8-1.5H4.8L-3 4z",
    "x": "M-4-4L4 4M-4 4L4-4",
}

# In pixels.
_SWATCH_HEIGHT = 14
_LINE_SWATCH_WIDTH = 40


def _encode_swatch(shapes: str, width: int = _SWATCH_HEIGHT) -> str:
    """Return a data URL of the SVG `shapes`, with the origin at the centre."""
    view_box = f"{-width / 2} {-_SWATCH_HEIGHT / 2} {width} {_SWATCH_HEIGHT}"
    attributes = f'xmlns="http://www.w3.org/2000/svg" width="{width}" height="{_SWATCH_HEIGHT}" viewBox="{view_box}"'
    return "data:image/svg+xml," + urllib.parse.quote(f"<svg {attributes}>{shapes}</svg>")


def _format_marker(marker: str, fill_color: str, line_color: str) -> str:
    return f'<path d="{_MARKER_PATHS[marker]}" fill="{fill_color}" stroke="{line_color}"/>'


def encode_color_swatch(color: str) -> str:
    return _encode_swatch(f'<path d="M-6.5-6.5h13v13h-13z" fill="{color}" stroke="black" stroke-width="0.5"/>')


def _encode_series_swatch(style: SeriesStyle) -> str:
    dashes = " ".join(map(str, style.dash_pattern)) or "none"
    stroke = f'stroke="{style.color}" stroke-width="{LINE_WIDTH}" stroke-dasharray="{dashes}"'
    line = f'<path d="M{-_LINE_SWATCH_WIDTH / 2} 0h{_LINE_SWATCH_WIDTH}" {stroke}/>'
    return _encode_swatch(line + _format_marker(style.marker, style.color, style.color), _LINE_SWATCH_WIDTH)


def _format_item_content(text: str, swatch_url: str) -> str:
    return f'<img src="{swatch_url}" alt=""><span>{html.escape(text)}</span>'


def format_legend(items: Iterable[tuple[str, str]]) -> str:
    """Return a legend without controls. An item is a text and the URL of its swatch."""
    labels = "".join(f"<label>{_format_item_content(text, url)}</label>" for text, url in items)
    return f'<div class="legend">{labels}</div>'


def format_marker_legend(chart: PanelChart) -> str:
    items = [(noise, encode_color_swatch(color)) for noise, color in NOISE_COLORS.items()]
    for subset, shape in chart.subset_shapes.items():
        items.append((subset, _encode_swatch(_format_marker(shape, "none", "black"))))
    return format_legend(items)


def format_shared_legend(styles: Mapping[str, SeriesStyle]) -> str:
    """Return a checkbox for each label of `styles`, which toggles the renderers of that name in its section."""
    items = []
    for index, (label, short_label) in enumerate(zip(styles, shorten_labels(list(styles)), strict=True)):
        checked = " checked" if index < MAX_VISIBLE_SERIES else ""
        content = _format_item_content(short_label, _encode_series_swatch(styles[label]))
        name = html.escape(label)
        items.append(f'<label title="{name}"><input type="checkbox" value="{name}"{checked}>{content}</label>')
    if len(styles) > 1:
        items.append('<button value="all">All</button><button value="none">None</button>')
    return f'<div class="legend shared" role="group" aria-label="Descriptors">{"".join(items)}</div>'
