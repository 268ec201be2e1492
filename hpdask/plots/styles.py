"""The colour, dash pattern and marker of each descriptor, which follow from its name and not from its rank."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import xxhash
from PIL import ImageColor

from hpdask.analysis.ranking_rows import RankingRow
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option

#: The usual baselines, in Paul Tol's "muted" scheme. No other name gets one of these colours.
_BASELINE_COLORS = {
    "sift": "#332288",
    "rootsift": "#88CCEE",
    "orb": "#DDCC77",
    "hardnet": "#117733",
    "sosnet": "#44AA99",
    "hynet": "#882255",
    "tfeat": "#999933",
}

#: Any other name selects one of these by its hash. A change to this list recolours users' figures.
_HASHED_COLORS = (
    *("#0077BB", "#EE7733", "#CC3311", "#EE3377", "#AA4499", "#CC6677", "#E6A800", "#8C564B"),
    *("#8866DD", "#44BB33", "#00B5D0", "#333333", "#F090C8", "#607890", "#B36B00", "#2244EE"),
)

_PUBLISHED_COLOR = "#BBBBBB"

#: Bokeh's names.
_MARKERS = ("circle", "square", "triangle", "diamond", "inverted_triangle", "plus", "star", "x")

#: In pixels, for a line of LINE_WIDTH. There is one for each marker.
_DASH_PATTERNS = ((), (8, 4), (2, 3), (10, 3, 2, 3), (16, 4), (4, 3), (10, 3, 2, 3, 2, 3), (2, 3, 2, 8))
LINE_WIDTH = 2


class SeriesStyle(NamedTuple):
    color: str
    dash_pattern: tuple[int, ...] = ()
    marker: str = "circle"


def parse_color(text: str) -> str:
    """Convert a CSS colour, such as "teal" or "#0077BB", to the form that both renderers read alike."""
    try:
        channels = ImageColor.getrgb(text.strip())
    except ValueError:
        channels = None
    if channels is None or len(channels) != 3 or max(channels) > 255:
        raise HpdaskError(f"{format_option('colors')}: {text!r} is not an opaque CSS colour, such as teal or #0077BB")
    return f"#{bytes(channels).hex().upper()}"


def _get_style_key(row: RankingRow) -> str:
    """Return the row's name with its non-default settings. Unlike its label, that is independent of the other rows."""
    identity = row.get_identity()
    variant = identity.variant
    if row.score is None or variant is None:
        return identity.label
    name = identity.name
    if name == row.score.descriptor:
        name = row.score.original_name or name
    has_default_distance = variant.distance == variant.default_distance or variant.is_binarized
    distance = None if has_default_distance else variant.distance
    return " ".join(filter(None, [name, distance, variant.normalize, variant.transform]))


def _hash_key(key: str) -> int:
    return xxhash.xxh3_64_intdigest(key.encode(errors="surrogatepass"))


def _get_default_color(key: str) -> str:
    return _BASELINE_COLORS.get(key.lower()) or _HASHED_COLORS[_hash_key(key) % len(_HASHED_COLORS)]


def _assign_marker_indices(keys: Sequence[str]) -> list[int]:
    """Return a distinct index into _MARKERS for each key, by hashing with linear probing in the keys' sort order."""
    marker_indices: dict[int, int] = {}
    for key_index, key in sorted(enumerate(keys), key=lambda item: item[1]):
        # The quotient is independent of the colour, which the remainder selects.
        start = _hash_key(key) // len(_HASHED_COLORS)
        candidates = (index % len(_MARKERS) for index in itertools.count(start))
        marker_indices[key_index] = next(index for index in candidates if index not in marker_indices.values())
    return [marker_indices[key_index] for key_index in range(len(keys))]


def assign_styles(rows: Sequence[RankingRow], colors: Mapping[str, str]) -> dict[str, SeriesStyle]:
    """Return the style of each row of one figure, by label. `colors`, also by label, overrides the default colours.

    Colours may repeat, and print may be grey. So the first 8 scored rows all differ in both marker and dash pattern,
    and the first 64 in at least one of them.
    """
    styles = {row.label: SeriesStyle(colors.get(row.label, _PUBLISHED_COLOR)) for row in rows}
    scored_rows = [row for row in rows if row.score]
    for batch_index, batch in enumerate(itertools.batched(scored_rows, len(_MARKERS))):
        keys = [_get_style_key(row) for row in batch]
        for row, key, marker_index in zip(batch, keys, _assign_marker_indices(keys), strict=True):
            styles[row.label] = SeriesStyle(
                color=colors.get(row.label) or _get_default_color(key),
                dash_pattern=_DASH_PATTERNS[(marker_index + batch_index) % len(_DASH_PATTERNS)],
                marker=_MARKERS[marker_index],
            )
    return styles
