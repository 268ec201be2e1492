"""The layout of a table for reading, independent of its format."""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

DEFAULT_DIGITS = 2


class TableStyle(NamedTuple):
    """What surrounds a table. The text is not yet escaped."""

    caption: str = ""
    latex_label: str = ""
    is_tabular: bool = False  # LaTeX's `tabular` alone, without a float


DEFAULT_STYLE = TableStyle()


class Cell(NamedTuple):
    text: str
    is_bold: bool = False
    margin: str | None = None  # "" reserves the space that the margins of the other rows take
    is_starred: bool = False
    note_number: int | None = None  # from 1


class ColumnSpan(NamedTuple):
    title: str
    start: int
    width: int


class Grid(NamedTuple):
    """A table whose text is not yet escaped."""

    method: str
    header: Sequence[Cell]
    body: Sequence[Sequence[Cell]]
    text_columns: Collection[int]  # aligned to the left
    notes: Sequence[str] = ()
    remarks: Sequence[str] = ()
    group_titles: Sequence[str] = ()  # one above each header cell; equal neighbours are merged
    style: TableStyle = DEFAULT_STYLE

    @property
    def title(self) -> str:
        return self.style.caption or self.method

    @property
    def column_spans(self) -> list[ColumnSpan]:
        spans = []
        start = 0
        for title, columns in itertools.groupby(self.group_titles):
            width = len(list(columns))
            spans.append(ColumnSpan(title, start, width))
            start += width
        return spans


class Markup(NamedTuple):
    """How one format escapes text and decorates a cell. The templates are for `str.format`."""

    escape: Callable[[str], str]
    bold_template: str
    margin_template: str
    note_template: str
    star: str = "*"
    blank_margin: str = ""

    def format_cell(self, cell: Cell) -> str:
        text = self.escape(cell.text)
        if cell.is_bold:
            text = self.bold_template.format(text)
        if cell.is_starred:
            text += self.star
        if cell.margin:
            text += self.margin_template.format(cell.margin)
        elif cell.margin is not None:
            text += self.blank_margin
        if cell.note_number:
            text += self.note_template.format(cell.note_number)
        return text

    def format_row(self, cells: Sequence[Cell]) -> list[str]:
        return [self.format_cell(cell) for cell in cells]

    def format_footer(self, grid: Grid) -> list[str]:
        lines = []
        for number, note in enumerate(grid.notes, 1):
            lines.append(f"{self.note_template.format(number).lstrip()} {self.escape(note)}")
        # A caption takes the method line's position, and no table goes without that line.
        method_lines = [f"HPatches {grid.method}."] if grid.style.caption else []
        return [*lines, *map(self.escape, [*method_lines, *grid.remarks])]
