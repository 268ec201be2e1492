"""Validation of the sequence names that come from directory names."""

from collections.abc import Sequence

from hpdask.errors import HpdaskError
from hpdask.locations import Location
from hpdask.protocol import MAX_SEQUENCES
from hpdask.readers.containers.base import is_ignored_name


def check_sequence_name(name: str, location: str | Location) -> str:
    """Return `name` if it is valid as a directory name and round-trips through a task file. Otherwise raise."""
    is_plain_text = bool(name) and name == name.strip() and name.isprintable()
    has_separator = "/" in name or "\\" in name
    if not is_plain_text or has_separator or is_ignored_name(name):
        raise HpdaskError(
            f"{location}: {name!r} cannot be a sequence's name; "
            f"use printable characters, with no slash, no leading dot and no leading or trailing space"
        )
    return name


def check_unique_names(sequences: Sequence[tuple[str, Location]]) -> None:
    """Raise if the `(name, directory)` pairs in `sequences` are too many, or if two have the same name."""
    if len(sequences) > MAX_SEQUENCES:
        raise HpdaskError(f"there are {len(sequences):,} sequences, and the limit is {MAX_SEQUENCES:,}")
    directory_by_name: dict[str, Location] = {}
    for name, directory in sequences:
        if name in directory_by_name:
            raise HpdaskError(
                f"{directory_by_name[name]} and {directory} are both the sequence {name}; rename one, or leave it out"
            )
        directory_by_name[name] = directory
