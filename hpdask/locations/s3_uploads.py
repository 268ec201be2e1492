"""Writing objects. Each appears atomically, with the content type of its suffix."""

import mimetypes
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from hpdask import s3
from hpdask.errors import HpdaskError
from hpdask.locations.s3_objects import CONCURRENT_REQUESTS, translate_s3_errors
from hpdask.locations.s3_paths import S3Path

#: A file of under twice this size is uploaded in one request, and held in memory for it.
_PART_BYTES = 5 * 2**20


def _get_content_type(path: S3Path) -> str:
    return mimetypes.types_map.get(path.suffix.lower(), "application/octet-stream")


def upload_bytes(target: S3Path, content: bytes) -> None:
    file_system = s3.get_filesystem()
    with translate_s3_errors("write", target):
        file_system.pipe_file(str(target), content, ContentType=_get_content_type(target))


def _upload_file(target: S3Path, path: Path) -> None:
    file_system = s3.get_filesystem()
    with translate_s3_errors("write", target):
        file_system.put_file(str(path), str(target), chunksize=_PART_BYTES, ContentType=_get_content_type(target))


def _delete_object(target: S3Path) -> None:
    with suppress(HpdaskError), translate_s3_errors("write", target):
        s3.get_filesystem().rm_file(str(target))


def upload_files(paths_by_target: Mapping[S3Path, Path]) -> None:
    """Upload files concurrently to keys that do not exist yet. If one fails, delete those that were uploaded."""
    uploaded: list[S3Path] = []

    def upload_and_record(target: S3Path) -> None:
        _upload_file(target, paths_by_target[target])
        uploaded.append(target)

    try:
        with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
            list(pool.map(upload_and_record, paths_by_target))
    except BaseException:
        with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
            pool.map(_delete_object, uploaded)
        raise
