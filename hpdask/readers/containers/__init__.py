"""Directories, zip files and tar files behind one interface, which lists members and reads their bytes.

Nothing is extracted to disk, so a member's name never selects a path outside its archive.
"""

import re

from hpdask.locations import Location
from hpdask.readers.containers.base import Container, Member
from hpdask.readers.containers.directory import DirectoryContainer, open_directory
from hpdask.readers.containers.tar_file import TarContainer
from hpdask.readers.containers.zip_file import ZipContainer

__all__ = [
    "Container",
    "DirectoryContainer",
    "Member",
    "TarContainer",
    "ZipContainer",
    "is_archive",
    "is_tar",
    "open_container",
    "open_directory",
    "remove_archive_suffix",
]

_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tgz|tzst|tar(\.(gz|bz2|xz|zst))?)$", re.IGNORECASE)


def is_archive(path: Location) -> bool:
    """Return True if `path` is a file with the suffix of a zip or tar file."""
    return bool(_ARCHIVE_SUFFIX.search(path.name)) and path.is_file()


def is_tar(path: Location) -> bool:
    return path.suffix.lower() != ".zip" and is_archive(path)


def remove_archive_suffix(file_name: str) -> str:
    return _ARCHIVE_SUFFIX.sub("", file_name)


def open_container(path: Location) -> Container:
    """Open `path`. A file without a tar suffix, such as a download under its temporary name, is opened as a zip."""
    if path.is_dir():
        return open_directory(path)
    if is_tar(path):
        return TarContainer(path)
    return ZipContainer(path)
