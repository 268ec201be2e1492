"""Comparable scores, ranked: the model behind every format of `hpdask.table`, the leaderboard and the plots."""

import functools
import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from hpdask.analysis import bootstrap, ranking_grids, reference_rows
from hpdask.analysis.breakdowns import BREAKDOWNS
from hpdask.analysis.grids import DEFAULT_DIGITS, Grid
from hpdask.analysis.presentation import Presentation
from hpdask.analysis.published_scores import PUBLISHED_REMARK, parse_published_names
from hpdask.analysis.ranking_rows import (
    HEADLINE_TITLE,
    RankingColumn,
    RankingRow,
    RowOptions,
    build_group_row,
    build_scored_row,
)
from hpdask.analysis.run_groups import group_runs
from hpdask.analysis.schema import Score, get_pool_sort_key, group_comparable_scores
from hpdask.analysis.summary import format_method_line
from hpdask.analysis.tables import Record, round_record
from hpdask.analysis.tie_orders import ScoreValue, format_tie_note
from hpdask.analysis.variants import make_table_labels
from hpdask.analysis.verification_metrics import METRICS, get_metric_sign
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.protocol import TASKS, published
from hpdask.readers.baselines import Baseline

logger = logging.getLogger("hpdask")

#: A column of scores, or the name of a row's field: "rank", "runs" or "bytes".
type LayoutEntry = RankingColumn | str


def get_interval_bounds(score_value: ScoreValue) -> tuple[float, float] | None:
    return bootstrap.compute_interval(score_value.value, score_value.margin, maximum=100)


@dataclass(frozen=True)
class Ranking:
    rows: Sequence[RankingRow]  # the best first, unless `apply_presentation` has ordered them
    ties: str
    by: str | None
    ranked_by: Sequence[str]
    group_keys: Sequence[str] = ()  # if there are any, a row is a group of runs
    column_names: Sequence[str] = ()  # the option `columns`
    digits: int | None = None  # if it is None, records are not rounded
    has_intervals: bool = True

    @functools.cached_property
    def scored_rows(self) -> list[tuple[RankingRow, Score]]:
        """The rows that are neither published ones nor baselines."""
        return [(row, row.score) for row in self.rows if row.score]

    @functools.cached_property
    def scores(self) -> list[Score]:
        return [run for row in self.rows for run in row.runs]

    @functools.cached_property
    def tasks(self) -> list[str]:
        return _filter_scored_tasks(TASKS, self.scores)

    @property
    def default_task(self) -> str:
        """The task that a plot of one task shows initially."""
        return "matching" if "matching" in self.tasks else self.tasks[0]

    @functools.cached_property
    def method(self) -> str:
        return format_method_line(self.scores, self.ties)

    @property
    def display_digits(self) -> int:
        return DEFAULT_DIGITS if self.digits is None else self.digits

    @property
    def _has_pool_columns(self) -> bool:
        return self.by in (None, "pool")

    @functools.cached_property
    def _available_columns(self) -> list[RankingColumn]:
        """A breakdown's parts come before their headline, and the reported pools after it."""
        row_columns = dict.fromkeys(column for row, _ in self.scored_rows for column in row.values)
        tasks = _filter_scored_tasks(BREAKDOWNS[self.by] if self.by else TASKS, self.scores)
        metrics = [name for name in METRICS if name in (*self.ranked_by, *_list_measures(self.column_names))]
        columns = []
        for task in [*tasks, *metrics] if "verification" in self.tasks else tasks:
            parts = [column for column in row_columns if column.task == task and column.part]
            if self._has_pool_columns:
                parts.sort(key=lambda column: get_pool_sort_key(column.part))
            if self.by:
                columns += [*parts, RankingColumn(task)]
            else:
                columns += [RankingColumn(task), *parts]
        return columns

    @functools.cached_property
    def entries_by_name(self) -> dict[str, list[LayoutEntry]]:
        """What each name in the option `columns` selects. In a breakdown, a task selects all of its parts."""
        fields = ["rank", "runs", "bytes"] if self.group_keys else ["rank", "bytes"]
        entries: dict[str, list[LayoutEntry]] = {field: [field] for field in fields}
        for column in self._available_columns:
            if self.by:
                entries.setdefault(column.task, []).append(column)
            for named_column in (column, self.get_display_column(column)):
                title = f"{column.task} {HEADLINE_TITLE}" if self.by and not column.part else named_column.title
                entries[title.lower()] = [column]
        headline_pool, *other_pools = self.scores[0].headline_pools
        if "retrieval" in entries and not other_pools and not self.by:
            entries[f"retrieval {headline_pool}"] = entries["retrieval"]
        return entries

    @functools.cached_property
    def layout(self) -> list[LayoutEntry]:
        """Every column but that of the labels."""
        if self.column_names:
            entries = (entry for name in self.column_names for entry in self.entries_by_name.get(name, []))
            return list(dict.fromkeys(entries))
        is_field_shown = {"rank": self.by != "sequence", "runs": bool(self.group_keys), "bytes": not self.by}
        return [*filter(is_field_shown.get, is_field_shown), *self._available_columns]

    @property
    def columns(self) -> list[RankingColumn]:
        return [entry for entry in self.layout if isinstance(entry, RankingColumn)]

    @functools.cached_property
    def _pool_labels(self) -> dict[str, str]:
        return {pool: label for score in self.scores for pool, label in score.pool_labels.items()}

    def get_display_column(self, column: RankingColumn) -> RankingColumn:
        """Return `column` with its pool's label, which may differ from the pool's key."""
        if column.task == "retrieval" and self._has_pool_columns:
            return column._replace(part=self._pool_labels.get(column.part, column.part))
        return column

    @property
    def display_columns(self) -> list[RankingColumn]:
        """`columns`, with only the last of several pools that have the same size."""
        return list({self.get_display_column(column): column for column in self.columns}.values())

    def format_notes(self, columns: Sequence[RankingColumn]) -> list[str]:
        """Return each row's footnote on `columns`, or "" for a row that needs none."""
        omits_task = self.by and len({column.task for column in columns}) == 1
        display_columns = {column: self.get_display_column(column) for column in columns}
        titles = {
            column: (display_column.part or HEADLINE_TITLE) if omits_task else display_column.title
            for column, display_column in display_columns.items()
        }
        row_notes = []
        for row in self.rows:
            row_columns = [column for column in columns if column in row.values]
            values_by_title = {titles[column]: row.values[column] for column in row_columns}
            notes = [format_tie_note(list(values_by_title.items()), self.ties, self.display_digits)]
            if row.baseline and row.baseline.source:
                notes.append(f"from {row.baseline.source}")
            if row.group:
                notes += row.group.notes
                for column in row_columns:
                    run_count = row.run_counts[column]
                    if (not column.part or self._has_pool_columns) and run_count < len(row.runs):
                        notes.append(f"{display_columns[column].title} is from {run_count} of {len(row.runs)} runs")
            row_notes.append("; ".join(filter(None, notes)))
        return row_notes

    def format_remarks(self, columns: Sequence[RankingColumn]) -> list[str]:
        *other_tasks, last_task = self.ranked_by
        criterion = f"the mean of {', '.join(other_tasks)} and {last_task}" if other_tasks else last_task
        if self.group_keys:
            legend = "Mean mAP in percent"
            margin_legend = ", ± the sample standard deviation over runs; a single run has none"
        else:
            legend = "mAP in percent"
            margin_legend = ", ± its 95% interval from a bootstrap over sequences"
        if all(RankingColumn(task) not in self.columns for task in self.ranked_by) and self.column_names:
            criterion += " overall, which is not shown"
        has_map = any(column.task in TASKS for column in columns)
        legend = f"{legend}{margin_legend if self.has_intervals else ''}. " if has_map or self.group_keys else ""
        remarks = [f"{legend}Ranked by {criterion}."]
        if any(RankingColumn(task) not in row.values for row in self.rows for task in self.ranked_by):
            remarks.append("A row that lacks such a score ranks below the others, by the scores that it has.")
        for name, metric in METRICS.items():
            if any(column.task == name for column in columns):
                direction = "; lower is better" if metric.is_lower_better else ""
                remarks.append(f"{name} is verification's {metric.description}, in percent{direction}.")
                runs = [run for run in self.scores if "verification" in run.arrays]
                if any(metric.array_name not in run.arrays["verification"] for run in runs):
                    recompute_option = format_option("recompute", True)
                    remarks.append(f"An older result has no {name} until it is scored with {recompute_option}.")
        if self.by in ("change", "sequence") and any(column.task == "verification" for column in columns):
            remarks.append(f"Verification by {self.by} is estimated from binned distances.")
        if any(row.published for row in self.rows):
            remarks.append(PUBLISHED_REMARK)
        if any(row.baseline for row in self.rows):
            remarks.append(reference_rows.BASELINE_REMARK)
        return remarks

    def build_grids(self) -> list[Grid]:
        if self.by == "sequence":
            tasks = dict.fromkeys(column.task for column in self.columns)
            return [ranking_grids.build_sequence_grid(self, task) for task in tasks]
        return [ranking_grids.build_descriptor_grid(self)]

    def _build_group_fields(self, row: RankingRow) -> Record:
        """The metadata keys have a prefix, since a record has fields such as `method` of its own."""
        metadata = row.group.metadata if row.group else {}
        return {
            "group": row.label,
            **{f"metadata.{key}": metadata.get(key) for key in self.group_keys},
            "runs": len(row.runs) or None,
            "descriptors": ", ".join(run.descriptor for run in row.runs),
        }

    def _build_value_fields(self, row: RankingRow, titles: dict[RankingColumn, str]) -> Record:
        record: Record = {}
        for column, title in titles.items():
            value = row.values.get(column)
            record[title] = value.value if value else None
            has_interval = column.task in TASKS and not (self.by and column.part)
            if self.has_intervals and self.group_keys:
                record[f"{title} std"] = value.margin if value else None
            elif self.has_intervals and has_interval:
                bounds = get_interval_bounds(value) if value else None
                record[f"{title} low"] = bounds[0] if bounds else None
                record[f"{title} high"] = bounds[1] if bounds else None
        return round_record(record, record.keys(), self.digits)

    def to_records(self, *, display_titles: bool = False) -> list[Record]:
        """Return a flat record for each row, in percent. Pools are named by key, or with `display_titles` by size."""
        if display_titles:
            titles = {column: self.get_display_column(column).title for column in self.display_columns}
        else:
            titles = {column: column.title for column in self.columns}
        has_bytes = not self.column_names or "bytes" in self.column_names
        records = []
        for row, note in zip(self.rows, self.format_notes(list(titles)), strict=True):
            if row.score is None and not note:
                note = "from another paper" if row.baseline else f"from {published.CREDIT}"
            record: Record = {
                "rank": row.rank,
                **(self._build_group_fields(row) if self.group_keys else {"descriptor": row.label}),
                "published": row.score is None,
                **({"bytes": row.size_bytes} if has_bytes else {}),
                **self._build_value_fields(row, titles),
                "note": note,
            }
            records.append(record)
        return records

    def get_attributes(self) -> dict[str, object]:
        return {
            "split": self.scores[0].split,
            "protocol": self.scores[0].protocol,
            "ap": self.scores[0].ap,
            "ties": self.ties,
            "ranked_by": self.ranked_by,
            "pool_labels": self._pool_labels,
            "remarks": self.format_remarks(self.columns),
        }


def _filter_scored_tasks(tasks: Sequence[str], scores: Sequence[Score]) -> list[str]:
    return [task for task in tasks if any(task in score.arrays for score in scores)]


def _list_measures(column_names: Collection[str]) -> list[str]:
    """Return the task or the metric that each name starts with."""
    return [name.partition(" ")[0] for name in column_names]


def _select_criterion(ranking: Ranking, sort: str | None) -> list[str]:
    """Return the tasks whose mean ranks the rows, or one metric."""
    if sort and any(RankingColumn(sort) in row.values for row, _ in ranking.scored_rows):
        return [sort]
    measures = list(dict.fromkeys(column.task for column in ranking.columns))
    tasks = [task for task in TASKS if task in measures]
    published_tasks = [task for task in tasks if any(task in row.published for row in ranking.rows)]
    return published_tasks or tasks or measures[:1]


def _rank_rows(ranking: Ranking, sort: str | None) -> Ranking:
    """Sort the rows. Only rows with the same tasks are compared by value, so no row changes the order of others."""
    ranked_by = _select_criterion(ranking, sort)

    def get_sort_key(row: RankingRow) -> tuple[bool, int, list[str], float]:
        tasks = [task for task in ranked_by if RankingColumn(task) in row.values]
        is_unranked = not tasks
        tasks = tasks or [task for task in TASKS if RankingColumn(task) in row.values]
        values = [get_metric_sign(task) * row.values[RankingColumn(task)].value for task in tasks]
        return is_unranked, -len(tasks), tasks, -fmean(values or [0])

    keyed_rows = sorted(((get_sort_key(row), row) for row in ranking.rows), key=lambda item: item[0])
    rows: list[RankingRow] = []
    for index, (key, row) in enumerate(keyed_rows):
        is_tied = index > 0 and key == keyed_rows[index - 1][0]
        rows.append(replace(row, rank=rows[-1].rank if is_tied else index + 1))
    return replace(ranking, rows=rows, ranked_by=ranked_by)


def _build_scored_rows(scores: Sequence[Score], options: RowOptions, group_keys: Sequence[str]) -> list[RankingRow]:
    if group_keys:
        return [build_group_row(group, options) for group in group_runs(scores, group_keys)]
    labels = make_table_labels([score.variant for score in scores])
    return [build_scored_row(label, score, options) for label, score in zip(labels, scores, strict=True)]


def _check_column_names(rankings: Sequence[Ranking], column_names: Sequence[str]) -> None:
    """Raise unless each name is a column of some table, and one of them holds scores."""
    choices = dict.fromkeys(name for ranking in rankings for name in ranking.entries_by_name)
    if any("verification" in ranking.tasks for ranking in rankings):
        choices |= dict.fromkeys(METRICS)
    for name in column_names:
        if name not in choices:
            raise HpdaskError(
                f"{format_option('columns', name)} is not in this table; choose from {', '.join(choices)}"
            )
    if not any(ranking.columns for ranking in rankings):
        raise HpdaskError(f"{format_option('columns')} needs a column of scores; choose from {', '.join(choices)}")


def _drop_empty_baselines(ranking: Ranking) -> Ranking:
    columns = set(ranking.columns)
    rows = []
    for row in ranking.rows:
        if row.baseline and columns.isdisjoint(row.values):
            logger.warning("%s is left out: it has no score in this table's columns", row.label)
        else:
            rows.append(row)
    return replace(ranking, rows=rows)


def build_rankings(
    scores: Sequence[Score],
    ties: str,
    by: str | None = None,
    sort: str | None = None,
    with_published: object = False,
    group_keys: Sequence[str] = (),
    *,
    baselines: Sequence[Baseline] = (),
    column_names: Sequence[str] = (),
    digits: int | None = None,
    has_intervals: bool = True,
) -> list[Ranking]:
    """Return a ranking for each group of comparable scores, broken down by `by` and sorted by `sort`.

    `sort` is a task or one of METRICS. `with_published` is a boolean, or the names of published descriptors.
    """
    if by:
        scores = [score for score in scores if _filter_scored_tasks(BREAKDOWNS[by], [score])]
        if not scores:
            raise HpdaskError(f"{format_option('by', by)} is for {BREAKDOWNS[by][0]}, which these results do not have")
    metrics = [name for name in METRICS if name in (sort, *_list_measures(column_names))]
    options = RowOptions(ties, by, metrics, has_intervals)
    groups = group_comparable_scores(scores)
    published_tables = reference_rows.build_published_rows(groups, parse_published_names(with_published), ties, by)
    baseline_tables = reference_rows.build_baseline_rows(groups, baselines, ties)
    rankings = []
    for group, published_rows, baseline_rows in zip(groups, published_tables, baseline_tables, strict=True):
        rows = [*_build_scored_rows(group, options, group_keys), *published_rows, *baseline_rows]
        rankings.append(Ranking(rows, ties, by, (), group_keys, column_names, digits, has_intervals))
    if sort and not any(RankingColumn(sort) in row.values for ranking in rankings for row, _ in ranking.scored_rows):
        raise HpdaskError(f"cannot sort by {sort}, which these results do not have")
    _check_column_names(rankings, column_names)
    for ranking in rankings:
        if not ranking.columns:
            logger.warning("a table is left out, since it has none of these columns: %s", ranking.method)
    return [_rank_rows(_drop_empty_baselines(ranking), sort) for ranking in rankings if ranking.columns]


def apply_presentation(rankings: Sequence[Ranking], presentation: Presentation) -> list[Ranking]:
    """Return `rankings` with their rows labelled and ordered. Each row keeps its rank and its identity."""
    tables = [[row.get_identity() for row in ranking.rows] for ranking in rankings]
    arranged_rankings = []
    for ranking, identities, arranged_rows in zip(rankings, tables, presentation.arrange_tables(tables), strict=True):
        rows = [replace(ranking.rows[index], label=label, identity=identities[index]) for index, label in arranged_rows]
        arranged_rankings.append(replace(ranking, rows=rows))
    return arranged_rankings
