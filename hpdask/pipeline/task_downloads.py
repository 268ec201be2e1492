"""Downloading the official task files."""

import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from hpdask import config
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.protocol.official import is_official_file

logger = logging.getLogger("hpdask")


def _verify_download(file_name: str, path: Path) -> None:
    if not is_official_file(file_name, path.read_bytes()):
        raise OSError("the response does not have the official file's blob id")


def _needs_download(path: Path, verify: bool) -> bool:
    return not path.is_file() or (verify and not is_official_file(path.name, path.read_bytes()))


def download_task_files(
    file_names: Sequence[str],
    directory: Path,
    *,
    verify: bool,
    report_progress: Callable[[float], None] = lambda file_count: None,
) -> None:
    """Download the files that `directory` lacks; with `verify`, also those whose content is not the official one."""
    pending_names = [file_name for file_name in file_names if _needs_download(directory / file_name, verify)]
    for index, file_name in enumerate(pending_names):
        from hpdask.download import download_file  # `requests` is slow to import

        logger.info("downloading %s", file_name)
        url = config.get_task_file_url(file_name)
        verify_file = functools.partial(_verify_download, file_name)
        completed_count = len(file_names) - len(pending_names) + index
        try:
            download_file(url, directory / file_name, verify_file, report_progress, completed_count)
        except OSError as error:  # the exceptions of `requests` are OSErrors too
            urls = "".join(f"\n  {config.get_task_file_url(name)}" for name in pending_names[index:])
            raise HpdaskError(
                f"cannot download the task file {file_name}: {error}\nFetch these by other means:{urls}\n"
                f"and put them in {directory}, or give {format_option('tasks_dir')}"
            ) from None
