"""The rows of a ranking: their type, and those computed from a score or a group of runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import NamedTuple

from hpdask.analysis import bootstrap, breakdowns
from hpdask.analysis.presentation import RowIdentity
from hpdask.analysis.run_groups import RunGroup, format_group_name
from hpdask.analysis.schema import Score
from hpdask.analysis.summary import list_reported_pools
from hpdask.analysis.tie_orders import ScoreValue, get_other_tie_order, select_tie_order
from hpdask.analysis.verification_metrics import get_metric_values
from hpdask.readers.baselines import Baseline

#: The title of a headline among the parts of its breakdown.
HEADLINE_TITLE = "overall"


class RankingColumn(NamedTuple):
    task: str  # or one of METRICS
    part: str = ""  # empty for the headline

    @property
    def title(self) -> str:
        return f"{self.task} {self.part}".strip()


@dataclass(frozen=True)
class RankingRow:
    label: str
    score: Score | None  # None for a published row or a baseline; the first run of a group
    values: Mapping[RankingColumn, ScoreValue]
    rank: int = 0
    published: Mapping[str, Sequence[float]] = field(default_factory=dict)  # mAP in percent at NOISES, by task
    group: RunGroup | None = None
    run_counts: Mapping[RankingColumn, int] = field(default_factory=dict)  # of a group
    identity: RowIdentity | None = None  # what the keys of options refer to, whatever `label` has become
    baseline: Baseline | None = None

    def get_identity(self) -> RowIdentity:
        if self.identity:
            return self.identity
        if self.score is None:
            return RowIdentity(self.label, self.label)
        name = format_group_name(self.score, list(self.group.metadata)) if self.group else ""
        return RowIdentity(name or self.score.descriptor, self.label, self.score.variant)

    @property
    def runs(self) -> Sequence[Score]:
        if self.group:
            return self.group.runs
        return [self.score] if self.score else []

    @property
    def size_bytes(self) -> int | None:
        """None for a published row, and for runs of different sizes."""
        sizes = {self.baseline.size_bytes} if self.baseline else {run.size_bytes for run in self.runs}
        return sizes.pop() if len(sizes) == 1 else None

    def get_field(self, name: str) -> int | None:
        return {"rank": self.rank, "runs": len(self.runs), "bytes": self.size_bytes}[name]


class RowOptions(NamedTuple):
    """What a row's values include."""

    ties: str
    by: str | None = None
    metrics: Sequence[str] = ()
    has_intervals: bool = True


def _estimate_value(score: Score, task: str, options: RowOptions, pool: str | None = None) -> ScoreValue:
    order = select_tie_order(score, task, options.ties, pool)
    margin = bootstrap.compute_margin(score, task, order, pool) if options.has_intervals else None
    return ScoreValue(
        value=100 * float(score.get_noise_scores(task, order, pool).mean()),
        ties=order,
        other_ties_value=100 * float(score.get_noise_scores(task, get_other_tie_order(order), pool).mean()),
        margin=None if margin is None else 100 * margin,
    )


def build_scored_row(label: str, score: Score, options: RowOptions) -> RankingRow:
    values = {}
    for task in score.scored_tasks:
        values[RankingColumn(task)] = _estimate_value(score, task, options)
        if options.by and task in breakdowns.BREAKDOWNS[options.by]:
            for part, value in breakdowns.get_breakdown_values(score, task, options.ties, options.by).items():
                values[RankingColumn(task, part)] = value
    if not options.by:
        for pool in list_reported_pools([score]):
            values[RankingColumn("retrieval", pool)] = _estimate_value(score, "retrieval", options, pool)
    for name in options.metrics:
        for part, value in get_metric_values(score, name, options.ties, options.by).items():
            values[RankingColumn(name, part)] = value
    return RankingRow(label, score, values)


def _average_values(values: Sequence[ScoreValue], options: RowOptions) -> ScoreValue:
    """Return the mean and sample standard deviation, in the fair tie order if any of `values` has to be."""
    order = options.ties if all(value.ties == options.ties for value in values) else "fair"
    percentages = []
    other_percentages = []
    for value in values:
        other_value = value.value if value.other_ties_value is None else value.other_ties_value
        percentages.append(value.value if value.ties == order else other_value)
        other_percentages.append(other_value if value.ties == order else value.value)
    deviation = stdev(percentages) if len(values) > 1 and options.has_intervals else None
    return ScoreValue(fmean(percentages), order, fmean(other_percentages), deviation)


def build_group_row(group: RunGroup, options: RowOptions) -> RankingRow:
    values_by_column: dict[RankingColumn, list[ScoreValue]] = {}
    for run in group.runs:
        for column, value in build_scored_row(group.label, run, options._replace(has_intervals=False)).values.items():
            values_by_column.setdefault(column, []).append(value)
    return RankingRow(
        label=group.label,
        score=group.runs[0],
        values={column: _average_values(values, options) for column, values in values_by_column.items()},
        group=group,
        run_counts={column: len(values) for column, values in values_by_column.items()},
    )
