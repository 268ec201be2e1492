"""The options of a figure for print: its file, size and footer."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from hpdask import outputs
from hpdask.arguments import StrPath
from hpdask.errors import HpdaskError
from hpdask.locations import Location
from hpdask.option_names import format_option

PRINT_FORMATS = ("pdf", "svg", "png")

#: In inches: one column and both columns of a two-column paper.
NAMED_WIDTHS = {"column": 3.25, "page": 7.0}

#: `pt` is TeX's point, as `\the\columnwidth` prints it.
_UNITS_PER_INCH = {"in": 1, "cm": 2.54, "mm": 25.4, "pt": 72.27}

_LENGTH_PATTERN = re.compile(rf"([0-9]*\.?[0-9]+) *({'|'.join(_UNITS_PER_INCH)})")

# In inches.
_MIN_LENGTH = 1
_MAX_LENGTH = 50


class PrintOptions(NamedTuple):
    path: Location
    width: float | None  # in inches, as is `height`; None for the chart's default
    height: float | None
    has_footer: bool


def get_file_format(location: object) -> str:
    return PurePosixPath(str(location)).suffix.lower().removeprefix(".")


def _parse_length(keyword: str, argument: object, named_lengths: Mapping[str, float]) -> float | None:
    """Return a length such as "85mm" in inches."""
    if argument is None:
        return None
    text = str(argument).strip().lower()
    if text in named_lengths:
        return named_lengths[text]
    if match := _LENGTH_PATTERN.fullmatch(text):
        inches = float(match[1]) / _UNITS_PER_INCH[match[2]]
        if _MIN_LENGTH <= inches <= _MAX_LENGTH:
            return inches
    choices = [*named_lengths, f"a length from {_MIN_LENGTH}in to {_MAX_LENGTH}in, in {', '.join(_UNITS_PER_INCH)}"]
    raise HpdaskError(f"invalid {format_option(keyword, argument)}; give {' or '.join(choices)}")


def reject_print_options(**options: object) -> None:
    """Raise if any of `options` is set. Call it if no figure for print is written."""
    for keyword, value in options.items():
        if value is not None and value is not False:
            raise HpdaskError(f"{format_option(keyword)} needs {format_option('out')} to be a .pdf, .svg or .png file")


def parse_print_options(out: StrPath, *, width: object, height: object, footer: object) -> PrintOptions:
    path = outputs.check_output_file(out)
    if get_file_format(path) not in PRINT_FORMATS:
        raise HpdaskError(f"cannot write {path}: a figure's name ends in .pdf, .svg or .png")
    if not isinstance(footer, bool | None):
        raise HpdaskError(f"invalid {format_option('footer', footer)}; it must be True or False")
    return PrintOptions(
        path=path,
        width=_parse_length("width", width, NAMED_WIDTHS),
        height=_parse_length("height", height, {}),
        has_footer=bool(footer),
    )
