"""Tables as text, Markdown, LaTeX, HTML, CSV and JSON. Each format escapes the user's text."""

import csv
import html
import io
import json
import re
from collections.abc import Collection, Sequence
from typing import Protocol, Self, get_args

from hpdask.analysis.grids import DEFAULT_STYLE, Cell, Grid, Markup, TableStyle
from hpdask.analysis.latex import render_latex
from hpdask.arguments import TableFormat
from hpdask.text import escape_control_characters, format_columns

FORMATS: tuple[str, ...] = get_args(TableFormat)

type Record = dict[str, str | float | None]

_FORMULA_PREFIXES = ("=", "+", "-", "@")


class TableModel(Protocol):
    """A ranking or a comparison. CSV and JSON render its records, and the other formats its grids."""

    @property
    def method(self) -> str: ...

    @property
    def digits(self) -> int | None: ...

    def build_grids(self) -> list[Grid]: ...

    def to_records(self, *, display_titles: bool = False) -> list[Record]: ...

    def get_attributes(self) -> dict[str, object]: ...


def round_record(record: Record, keys: Collection[str], digits: int | None) -> Record:
    """Return `record` with the scores under `keys` rounded to `digits`, unless that is None."""
    if digits is None:
        return record
    return {
        key: round(value, digits) if key in keys and isinstance(value, float) else value
        for key, value in record.items()
    }


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$@]|(?<=:)/", r"\\\g<0>", html.escape(text, quote=False))


_TEXT = Markup(escape_control_characters, bold_template="{}", margin_template=" ± {}", note_template=" [{}]")
_MARKDOWN = Markup(
    _escape_markdown, bold_template="**{}**", margin_template=" ± {}", note_template=r" \[{}\]", star=r"\*"
)
_HTML = Markup(
    html.escape,
    bold_template="<b>{}</b>",
    margin_template=" <small>± {}</small>",
    note_template="<sup>{}</sup>",
    blank_margin=" <small></small>",
)


def _render_text(grid: Grid) -> str:
    header = _TEXT.format_row(grid.header)
    body = [_TEXT.format_row(row) for row in grid.body]
    numeric_columns = [index for index in range(len(header)) if index not in grid.text_columns]
    for index in numeric_columns:
        # Pad whatever follows each number to one width, so that the numbers line up.
        suffix_widths = [len(row[index]) - len(cells[index].text) for row, cells in zip(body, grid.body, strict=True)]
        max_suffix_width = max(suffix_widths)
        for row, suffix_width in zip(body, suffix_widths, strict=True):
            row[index] += " " * (max_suffix_width - suffix_width)
        header[index] = header[index].ljust(max(len(row[index]) for row in body))
    rows = [header, *body]
    if grid.group_titles:
        titles_by_column = {span.start: span.title for span in grid.column_spans}
        rows.insert(0, [titles_by_column.get(index, "") for index in range(len(header))])
    return "\n".join([grid.title, format_columns(rows, numeric_columns), *_TEXT.format_footer(grid)])


def _render_markdown(grid: Grid) -> str:
    header = _MARKDOWN.format_row(grid.header)
    for span in grid.column_spans:
        header[span.start] = f"{span.title} {header[span.start]}".lstrip()
    alignments = [":--" if index in grid.text_columns else "--:" for index in range(len(header))]
    rows = [header, alignments, *map(_MARKDOWN.format_row, grid.body)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    # At the start of a line, these would begin a heading or a list.
    title = re.sub(r"^(\d*)([#+-]|(?<=\d)[.)])", r"\1\\\2", _escape_markdown(grid.title))
    return "\n\n".join([title, table, *_MARKDOWN.format_footer(grid)])


def _render_html_row(grid: Grid, cells: Sequence[Cell], tag: str) -> str:
    elements = []
    for index, cell in enumerate(cells):
        alignment = "left" if index in grid.text_columns else "right"
        elements.append(f'<{tag} style="text-align:{alignment}">{_HTML.format_cell(cell)}</{tag}>')
    return f"<tr>{''.join(elements)}</tr>"


def _render_html(grid: Grid) -> str:
    header = _render_html_row(grid, grid.header, "th")
    if spans := grid.column_spans:
        titles = "".join(f'<th colspan="{span.width}" style="text-align:center">{span.title}</th>' for span in spans)
        header = f"<tr>{titles}</tr>{header}"
    lines = [
        # The classes keep a notebook from reading `$` in a name as TeX.
        '<div class="tex2jax_ignore mathjax_ignore"><table>',
        f"<caption>{html.escape(grid.title)}</caption>",
        f"<thead>{header}</thead><tbody>",
        *(_render_html_row(grid, row, "td") for row in grid.body),
        f"</tbody></table><p><small>{'<br>'.join(_HTML.format_footer(grid))}</small></p></div>",
    ]
    return "\n".join(lines)


def _to_csv_value(value: str | float | None, is_rounded: bool = False) -> str | float | None:
    if isinstance(value, float) and not is_rounded:
        return float(f"{value:.6g}")
    # A spreadsheet evaluates a cell that starts like a formula, unless an apostrophe comes first.
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value


def _render_csv(models: Sequence[TableModel]) -> str:
    """Write all tables under one header, which any reader accepts. The last column identifies the table."""
    records = []
    for model in models:
        records += [record | {"method": model.method} for record in model.to_records(display_titles=True)]
    fields = list(dict.fromkeys(field for record in records for field in record))
    fields.sort(key=lambda field: (field == "method", field == "note"))
    buffer = io.StringIO()
    # Text is quoted, since some spreadsheets also split a line at `;`.
    writer = csv.writer(buffer, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_to_csv_value, fields))
    for record in records:
        writer.writerow(_to_csv_value(record.get(field), models[0].digits is not None) for field in fields)
    return buffer.getvalue().removesuffix("\n")


def _render_json(models: Sequence[TableModel], style: TableStyle) -> str:
    caption = {"caption": style.caption} if style.caption else {}
    tables = [
        {"method": model.method, **caption, **model.get_attributes(), "rows": model.to_records()} for model in models
    ]
    return json.dumps(tables, indent=1)


_GRID_RENDERERS = {"text": _render_text, "markdown": _render_markdown, "latex": render_latex, "html": _render_html}


def render_tables(models: Sequence[TableModel], table_format: str, style: TableStyle = DEFAULT_STYLE) -> str:
    """Render `models` in one of FORMATS."""
    if table_format == "json":
        return _render_json(models, style)
    if table_format == "csv":
        return _render_csv(models)
    texts = []
    for number, grid in enumerate((grid for model in models for grid in model.build_grids()), 1):
        latex_label = f"{style.latex_label}-{number}" if style.latex_label and number > 1 else style.latex_label
        texts.append(_GRID_RENDERERS[table_format](grid._replace(style=style._replace(latex_label=latex_label))))
    return "\n\n".join(texts)


class Table(str):
    """Rendered tables, which a notebook displays as HTML. A pickle or a copy is a plain `str`."""

    _models: Sequence[TableModel] = ()
    _style: TableStyle = DEFAULT_STYLE

    @classmethod
    def from_models(cls, models: Sequence[TableModel], table_format: str, style: TableStyle = DEFAULT_STYLE) -> Self:
        table = cls(render_tables(models, table_format, style))
        table._models = models
        table._style = style
        return table

    def _repr_html_(self) -> str | None:
        return render_tables(self._models, "html", self._style) if self._models else None

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)
