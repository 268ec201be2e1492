"""The argument types and parsers that the public functions share. Quick to import."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, get_args

from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.protocol import TASKS

type StrPath = str | os.PathLike[str]

#: The type of an option that may be repeated on the command line.
type OneOrMany[Value] = Value | Sequence[Value]

TableFormat = Literal["text", "markdown", "latex", "html", "csv", "json"]
Breakdown = Literal["noise", "change", "negatives", "pool", "sequence"]
Normalization = Literal["none", "pcapl", "zca"]
Keep = Literal["descriptors", "scores"]

#: A value of the metadata that a user stores with a descriptor.
type MetadataValue = str | int | float | bool


def to_string_list(argument: object) -> list[str]:
    """Convert None, one value or several to distinct strings. A mapping by descriptor gives `NAME=VALUE` items."""
    if argument is None:
        return []
    if isinstance(argument, Mapping):
        return [f"{name}={item}" for name, items in argument.items() for item in to_string_list(items)]
    if isinstance(argument, str) or not isinstance(argument, Iterable):
        return [str(argument)]
    return list(dict.fromkeys(map(str, argument)))


def parse_choice(keyword: str, argument: object, choices: Sequence[str]) -> str:
    """Return `argument` in lower case, or raise if it is not one of `choices` for the option `keyword`."""
    choice = str(argument).lower()
    if choice not in choices:
        raise HpdaskError(f"unknown {format_option(keyword, str(argument))}; choose from {', '.join(choices)}")
    return choice


def parse_tasks(argument: object) -> list[str]:
    """Return the selected tasks in the order of TASKS, or all of them if none is selected."""
    selected_tasks = [parse_choice("task", task, TASKS) for task in to_string_list(argument)]
    return [task for task in TASKS if task in selected_tasks or not selected_tasks]


def parse_keep(argument: object) -> str:
    return parse_choice("keep", argument, get_args(Keep))
