"""A location is a local `Path` or an `S3Path`. These functions cover the operations in which the two differ."""

import os
import re
from pathlib import Path

from hpdask import s3
from hpdask.locations.s3_objects import S3Object
from hpdask.locations.s3_paths import S3Path

__all__ = [
    "Location",
    "S3Object",
    "S3Path",
    "find_url",
    "list_directory",
    "list_files",
    "load_tree",
    "make_absolute",
    "parse_location",
    "read_head",
]

#: Not a `type` statement, so that `isinstance` accepts it.
Location = Path | S3Path

#: `Path("s3://bucket")` has only one slash.
_COLLAPSED_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+:)/(?=[^/])")

_QUERY = re.compile(r"\?[\w-]+=")


def find_url(text: str) -> str | None:
    """Return `text` if it is a URL of any scheme, with the slash that `pathlib` may have removed. Else return None."""
    if (match := _COLLAPSED_SCHEME.match(text)) and not os.path.exists(match[1]):
        return f"{match[1]}//{text[match.end() :]}"
    return text if s3.is_url(text) else None


def parse_location(location: str | os.PathLike[str]) -> Location:
    """Return a path with `~` expanded, or a validated URL. This makes no request."""
    url = find_url(os.fspath(location))
    if url is None:
        return Path(location).expanduser()
    scheme, _, path = url.partition("://")
    bucket, _, key = path.partition("/")
    # Unlike a store's prefix, a key may contain `@` and `?`. But a query, as in a presigned URL, may hold a secret.
    s3.parse_url(url if _QUERY.search(url) else f"{scheme}://{bucket}")
    return S3Path(bucket, key.rstrip("/"))


def make_absolute(path: Location) -> Location:
    """Return the absolute form of `path`, without resolving links."""
    return path if isinstance(path, S3Path) else Path(os.path.abspath(path))


def list_directory(directory: Location) -> list[str]:
    """Return the names in `directory`, in any order."""
    return directory.list_names() if isinstance(directory, S3Path) else os.listdir(directory)


def load_tree(directory: Location) -> None:
    """Call this before walking `directory`. A URL is then listed recursively, instead of a request for each level."""
    if isinstance(directory, S3Path):
        directory.load_tree()


def list_files(directory: Location) -> dict[str, Location]:
    """Return the files at any depth below `directory` in sorted order, by their relative POSIX paths."""
    if isinstance(directory, S3Path):
        return {name: directory / name for name in sorted(directory.iter_file_names())}
    return {path.relative_to(directory).as_posix(): path for path in sorted(directory.rglob("*")) if path.is_file()}


def read_head(path: Location, max_bytes: int) -> bytes:
    """Return the first `max_bytes` bytes of the file `path`, or all of them if it is smaller."""
    if isinstance(path, S3Path):
        return path.stat().read_range(0, max_bytes)
    with open(path, "rb") as file:
        # `read` allocates as many bytes as it is asked for.
        return file.read(min(max_bytes, os.fstat(file.fileno()).st_size))
