"""Detecting what a path holds, from the names of its files."""

import re
from contextlib import suppress
from enum import Enum, auto

from hpdask import locations
from hpdask.errors import HpdaskError
from hpdask.locations import Location
from hpdask.readers import patch_strips, photographs
from hpdask.readers.containers.directory import walk_directories
from hpdask.readers.descriptor_files import parse_image_name
from hpdask.store.backend import is_store_listing

_TASK_FILE_PATTERN = re.compile(r"(verif|retr)_\w+_split-.*\.csv|splits\.json", re.IGNORECASE)


class PathKind(Enum):
    STORE = auto()
    DISTRACTORS = auto()
    PATCHES = auto()
    TASK_FILES = auto()
    PHOTOGRAPHS = auto()
    DESCRIPTOR = auto()


def find_photograph_directories(path: Location) -> list[Location]:
    """Return the directories that have homographies, or none if `path` also has descriptor files."""
    files_by_directory = dict(walk_directories(path))
    if any(parse_image_name(file.name) for files in files_by_directory.values() for file in files):
        return []
    return [
        directory
        for directory, files in files_by_directory.items()
        if any(photographs.HOMOGRAPHY_PATTERN.match(file.name) for file in files)
    ]


def contains_task_files(path: Location) -> bool:
    names = locations.list_directory(path) if path.is_dir() else []
    return any(map(_TASK_FILE_PATTERN.fullmatch, names)) or (path / "splits" / "splits.json").is_file()


def detect_path_kind(path: Location) -> PathKind:
    """Return DESCRIPTOR for anything unrecognised or unreadable, since that reader explains what is wrong."""
    with suppress(OSError, HpdaskError):
        names = locations.list_directory(path) if path.is_dir() else []
        if is_store_listing(names):
            return PathKind.STORE
        if "zarr.json" in names or ".zarray" in names or path.suffix.lower() == ".npy":
            return PathKind.DISTRACTORS
        if path.exists() and patch_strips.contains_patches(path):
            return PathKind.PATCHES
        if contains_task_files(path):
            return PathKind.TASK_FILES
        if names and find_photograph_directories(path):
            return PathKind.PHOTOGRAPHS
    return PathKind.DESCRIPTOR
