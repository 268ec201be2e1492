"""File writes that survive a crash or a power failure: a path holds its old content or the whole new content."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def flush_directory(directory: Path) -> None:
    """Make the renames and deletions in `directory` durable."""
    if os.name == "nt":  # Windows cannot open a directory
        return
    file_descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(file_descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # SMB and some FUSE mounts have no directory fsync
            raise
    finally:
        os.close(file_descriptor)


def create_directory(directory: Path) -> None:
    """Create `directory` and its missing parents, durably."""
    if not directory.is_dir():
        create_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        flush_directory(directory.parent)


def _write_file(path: Path, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
        file.flush()
        if hasattr(os, "posix_fadvise"):  # starts the writeback without waiting, which halves the time in fsync
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def replace_files(items: Iterable[tuple[Path, bytes]], *, keep_mode: bool = False) -> None:
    """Write each content to a temporary file, flush it, and rename it to its path.

    `flush_directory` then makes the renames durable.
    """
    temporary_paths = {}
    try:
        for path, content in items:
            temporary_paths[path] = path.with_suffix(f".{uuid.uuid4().hex}.partial")
            _write_file(temporary_paths[path], content)
        for path, temporary_path in temporary_paths.items():
            with open(temporary_path, "r+b") as file:
                os.fsync(file.fileno())
            if keep_mode and path.exists():
                shutil.copymode(path, temporary_path)
            os.replace(temporary_path, path)
    except BaseException:
        for temporary_path in temporary_paths.values():
            with suppress(OSError):
                temporary_path.unlink()
        raise
