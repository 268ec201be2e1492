"""Load the test and training sequences of a split, from `splits.json` or from the official definitions."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from hpdask import locations
from hpdask.errors import HpdaskError, translate_read_errors
from hpdask.locations import Location
from hpdask.option_names import format_option
from hpdask.protocol import MAX_SEQUENCES, Split, official
from hpdask.readers import delimited

MAX_FILE_BYTES = 2**24

_SPLITS_PATH = Path("splits", "splits.json")


def _find_duplicates(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _parse_sequence_names(value: object, location: str) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(name, str) and name for name in value):
        raise HpdaskError(f"{location} must be a list of sequence names")
    if len(value) > MAX_SEQUENCES:
        raise HpdaskError(f"{location} has {len(value):,} sequences, and the limit is {MAX_SEQUENCES:,}")
    if duplicates := _find_duplicates(value):
        raise HpdaskError(f"{location} lists {duplicates[0]} twice")
    return tuple(value)


def _build_json_object(items: list[tuple[str, object]]) -> dict[str, object]:
    """Return `items` as a dict. Reject a duplicate key, of which `json.loads` would keep the last value."""
    if duplicates := _find_duplicates(key for key, _ in items):
        raise ValueError(f"it has the key {duplicates[0]!r} twice")
    return dict(items)


def _find_splits_file(tasks_directory: Location | None) -> Location | None:
    if tasks_directory is None:
        return None
    if not tasks_directory.is_dir():
        raise HpdaskError(f"{format_option('tasks_dir', tasks_directory)} is not a directory")
    for path in (tasks_directory / _SPLITS_PATH, tasks_directory / _SPLITS_PATH.name):
        if path.is_file():
            return path
    # Ignoring this file would silently replace the user's split with the official split of the same name.
    subdirectory = tasks_directory / "tasks"
    if (subdirectory / _SPLITS_PATH).is_file():
        raise HpdaskError(f"{format_option('tasks_dir', tasks_directory)} is one level too high, so try {subdirectory}")
    return None


def _load_splits_file(path: Location) -> dict[str, dict[str, object]]:
    with translate_read_errors(path):
        data = locations.read_head(path, MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise HpdaskError(f"{path}: is over {MAX_FILE_BYTES // 2**20} MiB, the limit for a list of splits")
    delimited.check_not_lfs_pointer(data, path)
    try:
        splits = json.loads(data, object_pairs_hook=_build_json_object)
    except (ValueError, RecursionError) as error:
        raise HpdaskError(f"{path}: is not JSON: {error}") from None
    if not splits or not isinstance(splits, dict) or not all(isinstance(split, dict) for split in splits.values()):
        raise HpdaskError(f'{path}: must map each split\'s name to {{"test": [...], "train": [...]}}')
    return splits


def list_split_names(tasks_directory: Location) -> list[str]:
    """Return the split names in the directory's `splits.json`, or the official names if there is no such file."""
    path = _find_splits_file(tasks_directory)
    return list(_load_splits_file(path) if path else official.SPLITS)


def load_split(name: str, tasks_directory: Location | None) -> Split:
    """Return a split from the directory's `splits.json`, or the official split if there is no such file."""
    path = _find_splits_file(tasks_directory)
    if path is None:
        if name in official.SPLITS:
            return official.SPLITS[name]
        message = f"unknown split {name!r}; the official splits are {', '.join(official.SPLITS)}"
        if tasks_directory is not None:
            message += f" ({tasks_directory / _SPLITS_PATH} is missing)"
        raise HpdaskError(message)
    splits = _load_splits_file(path)
    if name not in splits:
        raise HpdaskError(f"unknown split {name!r}; {path} has {', '.join(splits)}")
    # An empty test list is invalid, but the training list is optional.
    test_sequences = _parse_sequence_names(splits[name].get("test") or None, f'{path}: "test" of split {name}')
    train_sequences = _parse_sequence_names(splits[name].get("train") or [], f'{path}: "train" of split {name}')
    return Split(name, test_sequences, train_sequences)


def has_official_test(split: Split) -> bool:
    """Return True if `split` has the name and the test sequences of an official split."""
    return split.name in official.SPLITS and split.test == official.SPLITS[split.name].test
