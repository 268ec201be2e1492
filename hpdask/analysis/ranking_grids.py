"""The layout of a ranking for reading."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hpdask.analysis.grids import Cell, Grid
from hpdask.analysis.ranking_rows import HEADLINE_TITLE, RankingColumn
from hpdask.analysis.verification_metrics import get_metric_sign

if TYPE_CHECKING:
    from hpdask.analysis.ranking import Ranking


def _build_value_cells(ranking: "Ranking", column: RankingColumn) -> list[Cell]:
    """Return one cell for each row."""
    digits = ranking.display_digits
    sign = get_metric_sign(column.task)
    row_values = [row.values.get(column) for row in ranking.rows]
    values = list(filter(None, row_values))
    best_value = max(sign * round(value.value, digits) for value in values) if len(values) > 1 else None
    blank_margin = "" if any(value.margin is not None for value in values) else None
    cells = []
    for value in row_values:
        if value:
            cell = Cell(
                f"{value.value:.{digits}f}",
                is_bold=sign * round(value.value, digits) == best_value,
                margin=blank_margin if value.margin is None else f"{value.margin:.{digits}f}",
                is_starred=value.ties != ranking.ties,
            )
        else:
            cell = Cell("-", margin=blank_margin)
        cells.append(cell)
    return cells


def _build_field_cells(ranking: "Ranking", field: str) -> list[Cell]:
    """Return one cell for each row."""
    return [Cell(str(row.get_field(field) or "-")) for row in ranking.rows]


def _build_label_cells(ranking: "Ranking", columns: Sequence[RankingColumn]) -> tuple[list[Cell], list[str]]:
    """Return one cell for each row, and the footnotes that those refer to."""
    cells = []
    notes = []
    for row, note in zip(ranking.rows, ranking.format_notes(columns), strict=True):
        if not note:
            cells.append(Cell(row.label))
            continue
        if any(row.values[column].ties != ranking.ties for column in columns if column in row.values):
            note = f"* {note}"
        notes.append(f"{row.label}: {note}")
        cells.append(Cell(row.label, note_number=len(notes)))
    return cells, notes


def build_sequence_grid(ranking: "Ranking", task: str) -> Grid:
    """Return a transposed grid, since there are too many sequences for columns."""
    columns = [column for column in ranking.columns if column.task == task]
    label_cells, notes = _build_label_cells(ranking, columns)
    body = [[Cell(field), *_build_field_cells(ranking, field)] for field in ranking.layout if isinstance(field, str)]
    body += [[Cell(column.part or HEADLINE_TITLE), *_build_value_cells(ranking, column)] for column in columns]
    return Grid(
        method=ranking.method,
        header=[Cell(task), *label_cells],
        body=body,
        text_columns={0},
        notes=notes,
        remarks=ranking.format_remarks(columns),
    )


def build_descriptor_grid(ranking: "Ranking") -> Grid:
    columns = ranking.display_columns
    titles = []
    group_titles = []
    cells_by_column = []
    for entry in ranking.layout:
        if isinstance(entry, str):
            titles.append("#" if entry == "rank" else entry)
            group_titles.append("")
            cells_by_column.append(_build_field_cells(ranking, entry))
        elif entry in columns:
            display_column = ranking.get_display_column(entry)
            titles.append((display_column.part or HEADLINE_TITLE) if ranking.by else display_column.title)
            group_titles.append(entry.task)
            cells_by_column.append(_build_value_cells(ranking, entry))
    label_cells, notes = _build_label_cells(ranking, columns)
    label_index = 1 if ranking.layout[0] == "rank" else 0
    titles.insert(label_index, "group" if ranking.group_keys else "descriptor")
    group_titles.insert(label_index, "")
    cells_by_column.insert(label_index, label_cells)
    return Grid(
        method=ranking.method,
        header=list(map(Cell, titles)),
        body=list(zip(*cells_by_column, strict=True)),
        text_columns={label_index},
        notes=notes,
        remarks=ranking.format_remarks(columns),
        group_titles=group_titles if ranking.by else [],
    )
