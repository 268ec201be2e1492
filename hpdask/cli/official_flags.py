"""The flags of the official evaluation script that several commands accept."""

import os
from typing import Annotated, Any

from hpdask.arguments import parse_choice
from hpdask.cli.app import make_option
from hpdask.config import DEFAULT_STORE_NAME
from hpdask.errors import HpdaskError

ResultsDirectory = Annotated[
    str | None, make_option("DIR", f"As in the official script; the store is DIR/{DEFAULT_STORE_NAME}.")
]


def apply_results_directory(options: dict[str, Any], results_dir: str | None) -> dict[str, Any]:
    """Return `options` with the store that `--results-dir` stands for."""
    if not results_dir:
        return options
    if options.get("store"):
        raise HpdaskError("give only one of --store and --results-dir")
    return options | {"store": os.path.join(results_dir, DEFAULT_STORE_NAME)}


def parse_pcapl(argument: str) -> bool:
    return parse_choice("pcapl", argument, ("yes", "no")) == "yes"
