"""Downloading the benchmark's patches, task files and published descriptors."""

import logging
import re
from collections.abc import Callable, Sequence
from http import HTTPStatus
from pathlib import Path

from hpdask import config, download, locations
from hpdask.arguments import StrPath, parse_choice, to_string_list
from hpdask.errors import HpdaskError, translate_write_errors
from hpdask.execution.progress import show_progress
from hpdask.locations import Location, S3Path
from hpdask.locations.s3_uploads import upload_files
from hpdask.option_names import format_option
from hpdask.pipeline.task_downloads import download_task_files
from hpdask.protocol import official
from hpdask.readers import downloaded_archives, task_files

logger = logging.getLogger("hpdask")

#: Returns an archive's sequences, or raises OSError if it is corrupt.
type VerifyArchive = Callable[[Location], set[str]]


def _suggest_remedy(relative_url: str, target: Path, error: OSError) -> str:
    if relative_url.startswith("descriptors/") and download.get_status_code(error) == HTTPStatus.NOT_FOUND:
        return (
            f"The benchmark's own README says that its descriptor downloads are not operational. `hpdask describe` "
            f"computes SIFT, RootSIFT and ORB from the patches; HPDASK_DATA_URL names a mirror, and "
            f"{config.get_data_url('descriptors/descrs.txt')} lists the names"
        )
    partial_path = download.get_partial_path(target)
    state = f"Run again to resume from {partial_path}" if partial_path.exists() else "Nothing was kept. Run again"
    return f"{state}, or fetch it by other means; HPDASK_DATA_URL names a mirror"


def _download_archive(relative_url: str, target: Path, verify_archive: VerifyArchive) -> set[str]:
    url = config.get_data_url(relative_url)
    sequences: set[str] = set()
    logger.info("downloading %s", target.name)
    try:
        with show_progress(target.name, 1) as report_progress:
            download.download_file(url, target, lambda path: sequences.update(verify_archive(path)), report_progress)
    except OSError as error:
        raise HpdaskError(f"cannot download {url}: {error}\n{_suggest_remedy(relative_url, target, error)}") from None
    return sequences


def _fetch_archive(relative_url: str, directory: Location, verify_archive: VerifyArchive) -> Location:
    target = directory / relative_url.rpartition("/")[2]
    if target.exists():
        try:
            sequences = verify_archive(target)
        except OSError as error:
            raise HpdaskError(f"{target} is already there, but {error}; delete it and run again") from None
    elif isinstance(target, S3Path):
        local_path = config.get_cache_directory() / "downloads" / target.name  # where a download can resume
        sequences = _download_archive(relative_url, local_path, verify_archive)
        upload_files({target: local_path})
        local_path.unlink()
    else:
        sequences = _download_archive(relative_url, target, verify_archive)
    if missing := official.PATCH_COUNTS.keys() - sequences:
        logger.warning("%s lacks %d of the benchmark's %d sequences", target, len(missing), len(official.PATCH_COUNTS))
    return target


def _fetch_task_files(split_names: Sequence[str], directory: Location) -> Location:
    file_names = []
    for split_name in split_names:
        for task in task_files.TASK_FILE_STEMS:
            file_names += task_files.get_file_names(task, parse_choice("split", split_name, list(official.SPLITS)))
    if directory != config.get_tasks_directory():  # only the cache's files may be replaced
        for path in (directory / file_name for file_name in file_names):
            if path.exists() and not official.is_official_file(path.name, path.read_bytes()):
                raise HpdaskError(
                    f"{path} is not the official file, and is left alone; give another {format_option('out')}"
                )
    local_directory = config.get_tasks_directory() if isinstance(directory, S3Path) else directory
    with show_progress("task files", len(file_names)) as report_progress:
        download_task_files(file_names, local_directory, verify=True, report_progress=report_progress)
    if isinstance(directory, S3Path):
        upload_files(
            {directory / name: local_directory / name for name in file_names if not (directory / name).exists()}
        )
    return directory


def fetch_data(what: str, name: str | None, *, split: object, out: StrPath | None) -> Location:
    """Implement `hpdask.fetch`."""
    kind = str(what).lower()
    if kind not in ("patches", "tasks", "descriptors"):
        raise HpdaskError(f"unknown download {what!r}; choose from patches, tasks, descriptors")
    directory: Location = config.get_tasks_directory() if kind == "tasks" else Path()
    if out is not None:
        directory = locations.parse_location(out)
    with translate_write_errors(directory):
        if kind == "tasks":
            return _fetch_task_files([*to_string_list(name), *to_string_list(split)] or ["a"], directory)
        if split or (kind == "patches" and name):
            raise HpdaskError(f"the patches are one archive, and only tasks come by {format_option('split')}")
        if kind == "patches":
            return _fetch_archive("hpatches-release.zip", directory, downloaded_archives.check_patch_archive)
        if not name or not re.fullmatch(r"\w[\w+.-]{0,99}", name, re.ASCII):
            raise HpdaskError("give the published descriptor's name, as in `hpdask fetch descriptors sift`")
        return _fetch_archive(f"descriptors/{name}.tar.gz", directory, downloaded_archives.check_descriptor_archive)
