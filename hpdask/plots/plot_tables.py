"""The rows that a plot draws, with their labels, order and styles."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from hpdask.analysis.presentation import Assignment, Presentation, RowIndex, parse_assignments
from hpdask.analysis.ranking import Ranking, apply_presentation
from hpdask.analysis.ranking_rows import RankingColumn, RankingRow
from hpdask.analysis.reference_rows import BASELINE_REMARK
from hpdask.arguments import parse_choice
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.plots.charts import Columns, Series
from hpdask.plots.labels import shorten_labels
from hpdask.plots.styles import SeriesStyle, assign_styles, parse_color
from hpdask.protocol import published

#: By default, a plot draws this many of the best descriptors, and the named ones.
DEFAULT_TOP_COUNT = 40


def list_method_lines(ranking: Ranking, ties: str | None = None) -> list[str]:
    """Return the settings of `ranking`, and the source of any rows that were not scored here.

    `ties` replaces the ranking's tie order.
    """
    lines = [replace(ranking, ties=ties).method if ties else ranking.method]
    if any(row.score is None and not row.baseline for row in ranking.rows):
        lines.append(f"published rows are from {published.CREDIT}")
    if any(row.baseline for row in ranking.rows):
        lines.append(BASELINE_REMARK)
    return lines


def format_tie_notes(labels: Sequence[str]) -> list[str]:
    """Return a note on the rows in `labels`, if there are any, whose official scores are replaced by fair ones."""
    if not labels:
        return []
    return [f"fair tie order shown for {', '.join(shorten_labels(labels))}, since ties inflate the official score"]


@dataclass(frozen=True)
class PlotTable:
    """One table of comparable results."""

    full_ranking: Ranking
    ranking: Ranking  # the rows that are drawn
    styles: Mapping[str, SeriesStyle]  # of those rows, by label
    notes: Sequence[str]  # on the rows that are omitted

    def make_series(self, row: RankingRow, columns: Columns) -> Series:
        return Series(row.label, self.styles[row.label], columns)

    def list_task_notes(self, task: str) -> list[str]:
        """Return the notes for a chart of `task` in the ranking's tie order."""
        headlines = {row.label: row.values.get(RankingColumn(task)) for row in self.ranking.rows}
        fair_labels = [label for label, value in headlines.items() if value and value.ties != self.ranking.ties]
        return [*self.notes, *format_tie_notes(fair_labels)]

    def require_task(self, task: str) -> None:
        if task not in self.ranking.tasks:
            raise HpdaskError(f"these results have no {task}, only {', '.join(self.ranking.tasks)}")

    def resolve_task(self, task: str | None) -> str:
        """Return `task` if the results have it, or their default task for None."""
        return parse_choice("task", task or self.ranking.default_task, self.ranking.tasks)

    def find_row_index(self, name: str) -> int:
        """Return the index in `ranking.scored_rows` of the row that has this label or descriptor name."""
        rows = [row for row, _ in self.ranking.scored_rows]
        labels = [row.label for row in rows]
        if name in labels:
            return labels.index(name)
        match = _index_rows(rows).find_rows(name)
        if match is None or len(match.indices) > 1:
            choices = [labels[index] for index in match.indices] if match else labels
            raise HpdaskError(f"these results have no {name!r}; choose from {', '.join(choices)}")
        return match.indices[0]


@dataclass(frozen=True)
class RowOptions:
    """The options `labels`, `order`, `colors` and `top`, parsed."""

    presentation: Presentation
    colors: Sequence[Assignment]
    top_count: int | None  # None draws every row
    required_names: Collection[str]  # drawn whatever their rank


def parse_row_options(
    *, labels: object, order: object, colors: object, top: object, names: Collection[str], default_top_count: int | None
) -> RowOptions:
    """Parse the options. Without `top`, the rows in `names` and `order` are drawn in addition to the best ones."""
    presentation = Presentation.parse(labels, order)
    color_assignments = parse_assignments("colors", colors)
    if top is None:
        return RowOptions(presentation, color_assignments, default_top_count, [*names, *presentation.order])
    if not str(top).isdecimal() or int(str(top)) < 1:
        raise HpdaskError(f"invalid {format_option('top', top)}; it must be an integer of at least 1")
    return RowOptions(presentation, color_assignments, int(str(top)), required_names=())


def _index_rows(rows: Sequence[RankingRow]) -> RowIndex:
    return RowIndex([row.get_identity() for row in rows])


def _select_rows(ranking: Ranking, options: RowOptions) -> tuple[list[RankingRow], list[str]]:
    """Return the rows to draw, and a note if some are omitted. Published rows and baselines are always drawn."""
    scored_rows = [row for row, _ in ranking.scored_rows]
    best_labels = {row.label for row in sorted(scored_rows, key=lambda row: row.rank)[: options.top_count]}
    row_index = _index_rows(scored_rows)
    matches = filter(None, map(row_index.find_rows, options.required_names))
    labels = best_labels | {scored_rows[index].label for match in matches for index in match.indices}
    rows = [row for row in ranking.rows if row.score is None or row.label in labels]
    if len(labels) == len(scored_rows):
        return rows, []
    note = f"the best {len(best_labels):,} of {len(scored_rows):,} descriptors"
    if named_count := len(labels - best_labels):
        note += f", and {named_count:,} selected by name"
    return rows, [note]


def build_plot_tables(rankings: Sequence[Ranking], options: RowOptions) -> list[PlotTable]:
    row_index = _index_rows([row for ranking in rankings for row in ranking.rows])
    color_values = row_index.assign_values("colors", options.colors)
    colors_by_identity = {row_index.identities[index]: parse_color(text) for index, (text, _) in color_values.items()}
    tables = []
    for ranking in apply_presentation(rankings, options.presentation):
        rows, notes = _select_rows(ranking, options)
        colors = {row.label: color for row in rows if (color := colors_by_identity.get(row.get_identity()))}
        tables.append(PlotTable(ranking, replace(ranking, rows=rows), assign_styles(rows, colors), notes))
    return tables
