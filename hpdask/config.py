"""Settings from the environment: the default store, cache directories, download URLs and the timeout."""

import os
import re
from pathlib import Path

import platformdirs

from hpdask.errors import HpdaskError

#: The commit of hpatches/hpatches-benchmark whose task files are the official ones.
BENCHMARK_COMMIT = "e0c993c7756d26129fef47f752f79e4cfe6681aa"

TASKS_URL = f"https://raw.githubusercontent.com/hpatches/hpatches-benchmark/{BENCHMARK_COMMIT}/tasks"
DATA_URL = "https://huggingface.co/datasets/vbalnt/hpatches/resolve/main"

DEFAULT_STORE_NAME = "hpdask.zarr"


def get_default_store() -> str:
    return os.environ.get("HPDASK_STORE") or DEFAULT_STORE_NAME


def get_cache_directory() -> Path:
    return Path(os.environ.get("HPDASK_CACHE") or platformdirs.user_cache_dir("hpdask"))


def get_tasks_directory() -> Path:
    """Return the directory that the official task files are downloaded to."""
    return get_cache_directory() / "tasks"


def get_task_file_url(file_name: str) -> str:
    return f"{os.environ.get('HPDASK_TASKS_URL', TASKS_URL).rstrip('/')}/{file_name}"


def get_data_url(relative_path: str) -> str:
    return f"{os.environ.get('HPDASK_DATA_URL', DATA_URL).rstrip('/')}/{relative_path}"


def get_timeout_seconds() -> int:
    """Return how long to wait for a scheduler or its replies, and in each gap without a healthy worker."""
    text = os.environ.get("HPDASK_TIMEOUT", "30")
    if not re.fullmatch(r"[1-9][0-9]*", text):
        raise HpdaskError(f"HPDASK_TIMEOUT is {text!r}; it must be an integer number of seconds")
    return int(text)
