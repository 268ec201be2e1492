"""Output files and directories, written atomically."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from hpdask import atomic_files
from hpdask.errors import HpdaskError, translate_write_errors
from hpdask.locations import Location, S3Path, list_files, parse_location, s3_uploads

_IGNORED_NAMES = frozenset([".DS_Store"])

#: Paths of open file descriptors. One may resolve to a regular file, which a rename would detach from its descriptor.
_FILE_DESCRIPTOR_PATH = re.compile(r"/dev/(stdout|stderr)|/(dev|proc/self)/fd/[0-9]+")


def parse_local_path(location: str | os.PathLike[str]) -> Path:
    path = parse_location(location)
    if isinstance(path, S3Path):
        raise HpdaskError("these files are written to this machine, not to a URL; give a path")
    return path


def check_output_file(location: str | os.PathLike[str]) -> Location:
    """Return `location` as a path, or raise if it cannot be a file. Call it before computing the content."""
    path = parse_location(location)
    if isinstance(path, S3Path):
        if os.fspath(location).endswith("/") or path.is_dir():
            raise HpdaskError(f"cannot write {path}: it is a directory; add a file name")
        return path
    with translate_write_errors(path):
        if path.is_dir() or not path.parent.is_dir():
            raise HpdaskError(f"cannot write {path}: it must be a file in a directory that exists")
    return path


def _is_stream(path: Path) -> bool:
    is_special_file = path.exists() and not path.is_file()
    return is_special_file or _FILE_DESCRIPTOR_PATH.fullmatch(os.path.abspath(path)) is not None


def write_file(path: Location, content: bytes) -> None:
    """Replace the file at `path` atomically, or write directly to a stream such as a pipe or /dev/stdout."""
    if isinstance(path, S3Path):
        s3_uploads.upload_bytes(path, content)
        return
    with translate_write_errors(path):
        if _is_stream(path):
            path.write_bytes(content)
        else:
            atomic_files.replace_files([(path.resolve(), content)], keep_mode=True)


def _check_is_new_or_empty(target: Location) -> None:
    if isinstance(target, S3Path):
        is_occupied = target.is_file() or any(key not in _IGNORED_NAMES for key in target.iter_current_keys())
    else:
        is_occupied = target.exists() and not (target.is_dir() and _IGNORED_NAMES.issuperset(os.listdir(target)))
    if is_occupied:
        raise HpdaskError(f"{target} is not an empty directory, so it is left alone; give a new one")


def create_output_directory(target: Location) -> AbstractContextManager[Path]:
    """Yield a temporary directory, whose content moves into the new or empty `target` only if the block succeeds."""
    return _create_s3_directory(target) if isinstance(target, S3Path) else _create_local_directory(target)


@contextmanager
def _create_s3_directory(target: S3Path) -> Iterator[Path]:
    _check_is_new_or_empty(target)
    with translate_write_errors(tempfile.gettempdir()), tempfile.TemporaryDirectory(prefix="hpdask-") as directory:
        yield Path(directory)
        _check_is_new_or_empty(target)  # another run may have written to it meanwhile
        s3_uploads.upload_files({target / name: Path(directory, name) for name in list_files(Path(directory))})


@contextmanager
def _create_local_directory(target: Path) -> Iterator[Path]:
    with translate_write_errors(target):
        _check_is_new_or_empty(target)
        target_existed = target.exists()
        target.mkdir(parents=True, exist_ok=True)
        try:
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=target) as temporary_directory:
                yield Path(temporary_directory)
                for child in list(Path(temporary_directory).iterdir()):
                    child.rename(target / child.name)
        except BaseException:
            if not target_existed:
                with suppress(OSError):
                    target.rmdir()
            raise
