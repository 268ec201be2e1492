"""Requests for S3 objects: listings, and range reads of exactly the version that a listing found."""

import io
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from hpdask import s3
from hpdask.errors import HpdaskError

if TYPE_CHECKING:
    from collections.abc import Buffer

#: One for each image of a sequence.
CONCURRENT_REQUESTS = 16

#: A response is briefly in memory twice: as the pieces that arrived, and joined.
RESPONSE_COPIES = 2


def format_url(bucket: str, key: str) -> str:
    return f"s3://{bucket}/{key}".rstrip("/")


def _explain_error(error: Exception) -> str:
    response = getattr(error.__cause__, "response", None) or {}
    code = response.get("Error", {}).get("Code")
    if isinstance(error, PermissionError):  # the server's own message may quote the access key
        return f"access is denied ({code}); check the AWS credentials and the bucket's policy"
    if code == "NoSuchBucket":
        return "the bucket does not exist; check its name and AWS_ENDPOINT_URL"
    if code in ("PreconditionFailed", "NoSuchKey"):
        return "it changed during the run; run again"
    return getattr(error, "strerror", None) or str(error)


@contextmanager
def translate_s3_errors(operation: Literal["read", "list", "write"], url: object) -> Iterator[None]:
    """Convert a failed request to an HpdaskError. An OSError would be taken for a corrupt or missing file."""
    try:
        yield
    except Exception as error:
        if not s3.is_io_error(error):
            raise
        raise HpdaskError(f"cannot {operation} {url}: {_explain_error(error)}") from None


class S3Object(NamedTuple):
    """One version of an object. It is unchanged while all of these fields agree."""

    bucket: str
    key: str
    st_size: int  # named as in `os.stat_result`
    etag: str
    modified_at: float

    def read_range(self, start: int, stop: int) -> bytes:
        """Return `content[start:stop]` with one GET. Raise if the object has another ETag by now."""
        # `cat_file` cannot send If-Match, and `open` sends a HEAD first.
        from s3fs.core import _fetch_range

        stop = min(stop, self.st_size)
        if start >= stop:
            return b""
        with translate_s3_errors("read", format_url(self.bucket, self.key)):
            return _fetch_range(s3.get_filesystem(), self.bucket, self.key, None, start, stop, {"IfMatch": self.etag})


class ByteRange(NamedTuple):
    s3_object: S3Object
    start: int
    stop: int


def read_ranges(ranges: Sequence[ByteRange]) -> list[bytes]:
    """Return the content of each range. They are read concurrently."""
    with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
        return list(pool.map(lambda item: item.s3_object.read_range(item.start, item.stop), ranges))


def _request_page(bucket: str, prefix: str, **parameters: object) -> dict[str, Any]:
    # `ls` and `find` send a HEAD for an empty prefix, hide some errors, and cannot stop early.
    file_system = s3.get_filesystem()
    with translate_s3_errors("list", format_url(bucket, prefix)):
        return file_system.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, **parameters)


def _parse_entry(bucket: str, entry: dict[str, Any]) -> S3Object:
    return S3Object(bucket, entry["Key"], entry["Size"], entry["ETag"], entry["LastModified"].timestamp())


def iter_listing(bucket: str, prefix: str, *, is_recursive: bool) -> Iterator[tuple[str, S3Object | None]]:
    """Yield each key that starts with `prefix`, and its object. Unless recursive, a deeper prefix comes with None."""
    parameters = {} if is_recursive else {"Delimiter": "/"}
    while True:
        page = _request_page(bucket, prefix, **parameters)
        yield from ((entry["Prefix"], None) for entry in page.get("CommonPrefixes", ()))
        yield from ((entry["Key"], _parse_entry(bucket, entry)) for entry in page.get("Contents", ()))
        if not page.get("IsTruncated"):
            return
        parameters["ContinuationToken"] = page["NextContinuationToken"]


def find_object(bucket: str, key: str) -> S3Object | None:
    """Return the object at `key`, or None. A HEAD would give a coarser time than a listing, and no cause of errors."""
    entries = _request_page(bucket, key, Delimiter="/").get("Contents", ())
    return next((_parse_entry(bucket, entry) for entry in entries if entry["Key"] == key), None)


class S3File(io.RawIOBase):
    """An unbuffered, seekable file. Each read is one GET, unless `prefetch_ranges` has covered its position."""

    def __init__(self, s3_object: S3Object) -> None:
        self._object = s3_object
        self._position = 0
        self._prefetched: list[tuple[int, bytes]] = []  # the start and the content of each range

    def prefetch_ranges(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Read these `(start, stop)` ranges concurrently. They replace those of the previous call."""
        contents = read_ranges([ByteRange(self._object, start, stop) for start, stop in ranges])
        self._prefetched = [(start, content) for (start, _), content in zip(ranges, contents, strict=True)]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._object.st_size}[whence]
        if position < 0:
            raise OSError("cannot seek before the start of the file")
        self._position = position
        return position

    def _read_content(self, max_bytes: int) -> bytes | memoryview:
        for start, content in self._prefetched:
            if start <= self._position < start + len(content):
                return memoryview(content)[self._position - start :][:max_bytes]
        return self._object.read_range(self._position, self._position + max_bytes)

    def readinto(self, buffer: "Buffer") -> int:
        target = memoryview(buffer)
        content = self._read_content(len(target))
        target[: len(content)] = content
        self._position += len(content)
        return len(content)

    def readall(self) -> bytes:
        content = self._object.read_range(self._position, self._object.st_size)
        self._position += len(content)
        return content
