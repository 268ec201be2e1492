"""The options that say how tables are rendered and where they are written."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Self

from hpdask import outputs
from hpdask.analysis.grids import TableStyle
from hpdask.analysis.tables import FORMATS, Table, TableModel
from hpdask.arguments import StrPath, parse_choice
from hpdask.errors import HpdaskError
from hpdask.locations import Location, parse_location
from hpdask.option_names import format_option

_MAX_DIGITS = 6

_FORMATS_BY_SUFFIX = {
    ".txt": "text",
    ".md": "markdown",
    ".tex": "latex",
    ".html": "html",
    ".htm": "html",
    ".csv": "csv",
    ".json": "json",
}

#: LaTeX has no escapes within `\label`, so other characters are rejected.
_LATEX_LABEL_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9:._+/ -]*")


def parse_digits(digits: object) -> int | None:
    if digits is None:
        return None
    if isinstance(digits, bool) or not isinstance(digits, Integral) or int(digits) not in range(_MAX_DIGITS + 1):
        raise HpdaskError(f"{format_option('digits')} must be an integer from 0 to {_MAX_DIGITS}, not {digits!r}")
    return int(digits)


def _parse_format(table_format: str | None, path: Location | None) -> str:
    if table_format:
        return parse_choice("format", table_format, FORMATS)
    if path is None:
        return "text"
    if path.suffix.lower() not in _FORMATS_BY_SUFFIX:
        raise HpdaskError(
            f"cannot infer the format of {path}; "
            f"give {format_option('format')}, or end the name in {', '.join(_FORMATS_BY_SUFFIX)}"
        )
    return _FORMATS_BY_SUFFIX[path.suffix.lower()]


def _parse_style(table_format: str, caption: str | None, latex_label: str | None, is_tabular: bool) -> TableStyle:
    for keyword, value in {"latex_label": latex_label, "tabular": is_tabular}.items():
        if value and table_format != "latex":
            raise HpdaskError(f"{format_option(keyword)} needs {format_option('format', 'latex')}")
    for keyword, value in {"caption": caption, "latex_label": latex_label}.items():
        if value and is_tabular:
            raise HpdaskError(f"a bare tabular has no caption or label; omit {format_option(keyword)}")
    caption = " ".join(str(caption or "").split())
    if caption and table_format == "csv":
        raise HpdaskError(f"CSV has no caption; omit {format_option('caption')}")
    if not caption.isprintable():
        raise HpdaskError(f"{format_option('caption')} has a control character: {caption!r}")
    if latex_label and not _LATEX_LABEL_PATTERN.fullmatch(str(latex_label)):
        raise HpdaskError(f"invalid {format_option('latex_label', latex_label)}; use letters, digits and : . _ + / -")
    return TableStyle(caption, str(latex_label or ""), is_tabular)


@dataclass(frozen=True)
class TableOutput:
    table_format: str
    style: TableStyle
    path: Location | None

    @classmethod
    def parse(
        cls, table_format: str | None, out: StrPath | None, caption: str | None, latex_label: str | None, tabular: bool
    ) -> Self:
        path = None if out is None else outputs.check_output_file(out)
        table_format = _parse_format(table_format, path)
        return cls(table_format, _parse_style(table_format, caption, latex_label, tabular), path)

    def check_path_differs(self, keyword: str, locations: Iterable[StrPath]) -> None:
        """Raise if the table would replace a file that the option `keyword` names."""
        if self.path and self.path.resolve() in (parse_location(location).resolve() for location in locations):
            raise HpdaskError(f"{format_option('out')} and {format_option(keyword)} both name {self.path}")

    def write_table(self, models: Sequence[TableModel]) -> Table:
        """Render `models`, and write them if there is a path."""
        table = Table.from_models(models, self.table_format, self.style)
        if self.path:
            outputs.write_file(self.path, f"{table}\n".encode())
        return table
