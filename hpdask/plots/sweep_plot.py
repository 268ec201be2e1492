"""The plot of a score against a numeric metadata key or the descriptor size, by group."""

import contextlib
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpdask.analysis import run_groups
from hpdask.analysis.presentation import RowIdentity
from hpdask.analysis.ranking import Ranking
from hpdask.analysis.ranking_rows import RankingRow
from hpdask.analysis.schema import Score
from hpdask.analysis.tie_orders import select_common_tie_order
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.plots.charts import Axis, LineChart
from hpdask.plots.overview import SIZE_AXIS
from hpdask.plots.plot_tables import RowOptions, build_plot_tables
from hpdask.protocol import NOISES

logger = logging.getLogger("hpdask")

SIZE_KEY = "bytes"

_TOOLTIPS = {"group": "@label", "x": "@x_text", "mAP": "@text", "runs": "@runs", "descriptors": "@descriptors"}


class Sweep(NamedTuple):
    """What the plot shows."""

    x_key: str
    group_keys: Sequence[str]
    task: str
    noise: str | None

    def get_x(self, score: Score) -> float:
        """Return NaN if `score` has no number for `x_key`. A coordinate of mixed types holds numbers as text."""
        if self.x_key == SIZE_KEY:
            return score.size_bytes
        with contextlib.suppress(ValueError):
            return float(score.metadata.get(self.x_key, math.nan))
        return math.nan

    def compute_percentage(self, score: Score, ties: str) -> float:
        by_noise = 100 * score.get_noise_scores(self.task, ties)
        return float(by_noise[NOISES.index(self.noise)] if self.noise else by_noise.mean())


def _select_plotted_scores(scores: Sequence[Score], sweep: Sweep) -> list[Score]:
    if sweep.x_key != SIZE_KEY:
        run_groups.check_metadata_key("x", sweep.x_key, scores)
    plotted_scores = []
    omitted_names = []
    for score in scores:
        if sweep.task in score.arrays and math.isfinite(sweep.get_x(score)):
            plotted_scores.append(score)
        else:
            omitted_names.append(score.descriptor)
    if not plotted_scores:
        raise HpdaskError(f"{format_option('x', sweep.x_key)}: no result of {sweep.task} has a number for this key")
    if omitted_names:
        names = ", ".join(dict.fromkeys(omitted_names))
        logger.warning("left out, without a %s score or a number for %s: %s", sweep.task, sweep.x_key, names)
    return plotted_scores


def _get_line_transform(score: Score, sweep: Sweep) -> str | None:
    """Against the size, transforms are points of one line, except that the binarising ones form a second line."""
    if sweep.x_key != SIZE_KEY:
        return score.transform
    return "binarize" if score.variant.is_binarized else None


def _partition_series(scores: Sequence[Score], sweep: Sweep) -> list[tuple[RankingRow, list[Score]]]:
    """Return a row that identifies each line, with the line's scores."""
    is_size = sweep.x_key == SIZE_KEY
    members_by_identity = defaultdict(list)
    for score in scores:
        is_grouped = sweep.group_keys or not is_size
        group = run_groups.get_group_identity(score, sweep.group_keys) if is_grouped else score.descriptor
        members_by_identity[group, score.distance, score.normalize, _get_line_transform(score, sweep)].append(score)
    partition = list(members_by_identity.values())
    first_scores = [replace(members[0], transform=_get_line_transform(members[0], sweep)) for members in partition]
    names = [
        run_groups.format_group_name(score, sweep.group_keys) or (score.descriptor if is_size else "all runs")
        for score in first_scores
    ]
    labels = run_groups.make_group_labels(first_scores, names)
    rows = [
        RankingRow(label, score, {}, rank=rank, identity=RowIdentity(name, label, score.variant))
        for rank, (name, label, score) in enumerate(zip(names, labels, first_scores, strict=True), 1)
    ]
    return list(zip(rows, partition, strict=True))


def _compute_columns(label: str, scores: Sequence[Score], sweep: Sweep, ties: str) -> dict[str, list[float | str]]:
    """Return the points of one line, in order of x."""
    members_by_point = defaultdict(list)
    for score in scores:
        members_by_point[sweep.get_x(score), score.transform or ""].append(score)
    columns: dict[str, list[float | str]] = defaultdict(list)
    notes: list[str] = []
    for (x, transform), members in sorted(members_by_point.items()):
        group = run_groups.build_run_group(label, members, sweep.group_keys)
        notes += group.notes
        order = select_common_tie_order(group.runs, sweep.task, ties)
        if order != ties:
            notes.append(f"fair tie order shown at {sweep.x_key}={x:g}, since ties inflate the official score")
        values = [sweep.compute_percentage(run, order) for run in group.runs]
        mean = float(np.mean(values))
        deviation = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
        point: dict[str, float | str] = {
            "x": x,
            "value": mean,
            "low": mean - deviation,
            "high": mean + deviation,
            "runs": len(values),
            "label": label,
            "x_text": f"{x:.12g} ({transform})" if transform else f"{x:.12g}",
            "text": f"{mean:.2f} ± {deviation:.2f}" if len(values) > 1 else f"{mean:.2f}",
            "descriptors": ", ".join(run.descriptor for run in group.runs),
        }
        for name, value in point.items():
            columns[name].append(value)
    for note in dict.fromkeys(notes):
        logger.warning("%s: %s", label, note)
    return dict(columns)


def build_sweep_chart(ranking: Ranking, sweep: Sweep, row_options: RowOptions) -> LineChart:
    """Return a line for each group, through the mean of its runs at each x, with bars of one standard deviation.

    The keys in `row_options` refer to the lines. A line has the rank of its best run.
    """
    lines = _partition_series(_select_plotted_scores(ranking.scores, sweep), sweep)
    scores_by_rank = {row.rank: scores for row, scores in lines}
    (table,) = build_plot_tables([replace(ranking, rows=[row for row, _ in lines])], row_options)
    is_size = sweep.x_key == SIZE_KEY
    y_label = f"{sweep.task} mAP (%), {sweep.noise}" if sweep.noise else f"{sweep.task} mAP (%)"
    return LineChart(
        name="sweep",
        title=f"{sweep.task.capitalize()} against {sweep.x_key}: the mean and standard deviation over runs",
        notes=table.notes,
        x=SIZE_AXIS._replace(column="x") if is_size else Axis("x", sweep.x_key),
        y=Axis("value", y_label),
        series=[
            table.make_series(row, _compute_columns(row.label, scores_by_rank[row.rank], sweep, ranking.ties))
            for row in table.ranking.rows
        ],
        tooltips=_TOOLTIPS,
    )
