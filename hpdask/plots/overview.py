"""Charts of the headline scores: the three-panel chart of the HPatches paper, and mAP against descriptor size."""

import math
from collections.abc import Iterable, Mapping

from hpdask.analysis import breakdowns
from hpdask.analysis.ranking import get_interval_bounds
from hpdask.analysis.ranking_rows import RankingColumn, RankingRow
from hpdask.analysis.tie_orders import ScoreValue
from hpdask.plots.charts import Axis, Bar, Columns, Marker, Panel, PanelChart, PointChart
from hpdask.plots.plot_tables import PlotTable
from hpdask.protocol import NOISES

SIZE_AXIS = Axis("size", "bytes per descriptor", is_logarithmic=True, ticks=[2**exponent for exponent in range(17)])

_TASK_TITLES = {"verification": "Patch verification", "matching": "Image matching", "retrieval": "Patch retrieval"}

#: A marker's distance from the centre of its bar, in rows, so that the two subsets of a task do not overlap.
_SUBSET_OFFSETS = {"inter": -0.16, "intra": 0.16, "viewpoint": -0.16, "illumination": 0.16}


def _format_interval(headline: ScoreValue | None) -> str:
    if headline is None or (bounds := get_interval_bounds(headline)) is None:
        return "-"
    low, high = bounds
    return f"{low:.2f} to {high:.2f}, {headline.ties} tie order"


def _get_subset_percentages(row: RankingRow, task: str, ties: str) -> Mapping[str, Iterable[float]]:
    """Return each subset's mAP at NOISES, in percent."""
    if row.score is None:
        return {"all": row.published[task]} if task in row.published else {}
    breakdown = "negatives" if task == "verification" else "change"
    subset_scores = breakdowns.get_breakdown_by_noise(row.score, task, ties, breakdown)
    if not subset_scores:  # the names of a user's sequences may indicate neither viewpoint nor illumination
        subset_scores = {"all": row.score.get_noise_scores(task, ties)}
    return {subset: 100 * noise_scores for subset, noise_scores in subset_scores.items()}


def _build_panel(table: PlotTable, task: str) -> Panel:
    bars = []
    markers = []
    for row_index, row in enumerate(table.ranking.rows):
        headline = row.values.get(RankingColumn(task))
        if headline is None:
            continue
        text = f"{headline.value:.2f}"
        if headline.ties != table.ranking.ties:
            text += "*"
        color = table.styles[row.label].color
        bars.append(Bar(row_index, row.label, color, headline.value, text, _format_interval(headline)))
        for subset, percentages in _get_subset_percentages(row, task, headline.ties).items():
            y = row_index + _SUBSET_OFFSETS.get(subset, 0)
            for noise, percentage in zip(NOISES, percentages, strict=True):
                markers.append(Marker(y, row.label, noise, subset, float(percentage)))
    return Panel(_TASK_TITLES[task], bars, markers)


def build_panel_chart(table: PlotTable) -> PanelChart:
    """Return the three-panel chart, with a panel for each task of `table`."""
    panels = [_build_panel(table, task) for task in table.ranking.tasks]
    notes = list(table.notes)
    if any(bar.text.endswith("*") for panel in panels for bar in panel.bars):
        notes.append("* fair tie order shown, since ties inflate the official score")
    labels = [row.label for row in table.ranking.rows]
    return PanelChart(
        name="panels",
        title="mAP by task, with a marker for each noise level and subset",
        notes=notes,
        labels=labels,
        panels=panels,
    )


def _compute_size_columns(size_bytes: int, headline: ScoreValue | None) -> Columns:
    bounds = get_interval_bounds(headline) if headline else None
    low, high = bounds or (math.nan, math.nan)
    return {
        "size": [size_bytes],
        "value": [headline.value if headline else math.nan],
        "low": [low],
        "high": [high],
        "interval": [_format_interval(headline)],
    }


def build_size_chart(table: PlotTable, task: str) -> PointChart:
    """Return the mAP of `task` against descriptor size. A descriptor without that task has NaN."""
    return PointChart(
        name="sizes",
        title=f"{task.capitalize()} against size, with 95% intervals",
        notes=table.list_task_notes(task),
        x=SIZE_AXIS,
        y=Axis("value", f"{task} mAP (%)"),
        series=[
            table.make_series(row, _compute_size_columns(score.size_bytes, row.values.get(RankingColumn(task))))
            for row, score in table.ranking.scored_rows
        ],
        tooltips={"descriptor": "@label", "bytes": "@size", "mAP": "@value{0.00}", "95% interval": "@interval"},
    )
