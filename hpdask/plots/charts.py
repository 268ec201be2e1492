"""The chart types: what a plot shows, as data. `interactive` draws them with Bokeh, and `printed` with Matplotlib."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hpdask.plots.styles import SeriesStyle
from hpdask.protocol import NOISES

#: A table: a list or an array for each column name.
type Columns = Mapping[str, Any]


class Axis(NamedTuple):
    column: str
    label: str
    is_logarithmic: bool = False
    limits: tuple[float, float] | None = None  # None fits the data
    ticks: Sequence[float] = ()  # may extend beyond the limits; empty for automatic ticks


class Series(NamedTuple):
    """The points of one descriptor or group. The optional columns `low` and `high` are the ends of error bars."""

    label: str
    style: SeriesStyle
    columns: Columns

    @property
    def has_error_bars(self) -> bool:
        return "low" in self.columns


@dataclass(frozen=True, kw_only=True)
class Chart:
    name: str  # of the function in `hpdask.plots`
    title: str
    notes: Sequence[str] = ()  # needed to read the chart correctly, so they are printed even without a footer
    ties: str | None = None  # set if the chart has this tie order whatever its table's is


@dataclass(frozen=True, kw_only=True)
class SeriesChart(Chart):
    x: Axis
    y: Axis
    series: Sequence[Series]  # in the legend's order
    tooltips: Mapping[str, str]  # a Bokeh template for each title


@dataclass(frozen=True, kw_only=True)
class LineChart(SeriesChart):
    is_continuous: bool = False  # if so, the points sample a curve and are not marked individually


@dataclass(frozen=True, kw_only=True)
class PointChart(SeriesChart):
    """Each series is one point, on a logarithmic x axis."""


#: Hue identifies the descriptor, so a marker shows its noise level by its grey level, and its subset by its shape.
NOISE_COLORS = dict(zip(NOISES, ("#FFFFFF", "#A0A0A0", "#000000"), strict=True))
SUBSET_SHAPES = {
    "inter": "circle",
    "intra": "square",
    "viewpoint": "triangle",
    "illumination": "diamond",
    "other": "inverted_triangle",
    "all": "inverted_triangle",
}

#: Low enough that black markers are visible on the darkest colour.
BAR_OPACITY = 0.65

#: As a fraction of a row.
BAR_HEIGHT = 0.78

PERCENT_TICKS = range(0, 101, 20)
PERCENT_LABEL = "mAP (%)"
MISSING_VALUE_COLOR = "#F2F2F2"


class Bar(NamedTuple):
    """A descriptor's mAP, in percent, on one task."""

    y: int
    label: str
    color: str
    value: float
    text: str
    interval: str


class Marker(NamedTuple):
    """A descriptor's mAP, in percent, on one subset of a task at one noise level."""

    y: float
    label: str
    noise: str
    subset: str
    value: float


class Panel(NamedTuple):
    title: str
    bars: Sequence[Bar]
    markers: Sequence[Marker]


@dataclass(frozen=True, kw_only=True)
class PanelChart(Chart):
    """Panels of horizontal bars with markers. The y coordinate is an index into `labels`."""

    labels: Sequence[str]
    panels: Sequence[Panel]

    @property
    def y_limits(self) -> tuple[float, float]:
        """The bottom and the top of the y axis, which is inverted so that row 0 is at the top."""
        return len(self.labels) - 0.4, -0.6

    @property
    def subset_shapes(self) -> dict[str, str]:
        """The entries of SUBSET_SHAPES that the markers use."""
        subsets = {marker.subset for panel in self.panels for marker in panel.markers}
        return {subset: shape for subset, shape in SUBSET_SHAPES.items() if subset in subsets}


@dataclass(frozen=True, kw_only=True)
class HeatMap(Chart):
    labels: Sequence[str]
    sequences: Sequence[str]
    values: np.ndarray  # mAP in percent, `[label, sequence]`; NaN if it was not scored
    value_label: str
    tie_orders: Sequence[str]  # of each row


@dataclass(frozen=True, kw_only=True)
class DifferenceChart(Chart):
    """A bar of A minus B for each sequence. `labels`, `colors` and `values` each have an item for A and for B."""

    labels: Sequence[str]
    colors: Sequence[str]
    sequences: Sequence[str]
    values: np.ndarray  # mAP in percent, `[2, sequence]`; NaN if it was not scored
    value_label: str

    @property
    def differences(self) -> np.ndarray:
        return self.values[0] - self.values[1]

    @property
    def bar_colors(self) -> list[str]:
        """The colour of the better descriptor on each sequence."""
        color_a, color_b = self.colors
        return [color_a if difference > 0 else color_b for difference in self.differences]


class CaptionedPatch(NamedTuple):
    pixels: np.ndarray  # uint8 grey levels, `[65, 65]`
    caption: str  # of several lines
    frame_color: str


class PatchRow(NamedTuple):
    title: str
    patches: Sequence[CaptionedPatch]


@dataclass(frozen=True, kw_only=True)
class PatchGrid(Chart):
    rows: Sequence[PatchRow]
