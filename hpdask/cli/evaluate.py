"""`hpdask evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import hpdask
from hpdask.cli.app import make_argument, make_option, print_partial_results, register_command
from hpdask.cli.official_flags import ResultsDirectory, apply_results_directory, parse_pcapl


def _list_official_sources(names: list[str], directory: str | None) -> list[Path | dict[str, Path]]:
    """Return the sources that `--descr-name` and `--descr-dir` stand for."""
    if names:
        return [{name: Path(directory or "data/descriptors", name)} for name in names]
    return [Path(directory)] if directory else []


@register_command(
    hpdask.evaluate,
    python_only=("name", "summary", "preprocess"),
    aliases={"distance": "--dist"},
)
def run_evaluate(
    sources: Annotated[list[str] | None, make_argument("SOURCE")] = None,
    descr_name: Annotated[
        list[str] | None, make_option("NAME", "As in the official script: a directory in --descr-dir.")
    ] = None,
    descr_dir: Annotated[
        str | None, make_option("DIR", "Default: data/descriptors. Without --descr-name, the descriptor's directory.")
    ] = None,
    pcapl: Annotated[str, make_option("yes|no", "As in the official script: score with and without pcapl.")] = "no",
    results_dir: ResultsDirectory = None,
    **options: Any,
) -> None:
    """Score descriptors on verification, matching and retrieval.

    A SOURCE is a directory, .zip, .tar.gz or .tar.zst of <sequence>/<image>.csv or .npy files; NAME=PATH; a
    stored name; or a model as for describe: NAME=module:function, NAME=file.py:function or NAME=file.pt2.
    """
    options = apply_results_directory(options, results_dir)
    if parse_pcapl(pcapl):
        options["normalize"] = ["none", "pcapl", *options.get("normalize", [])]
    official_sources = _list_official_sources(descr_name or [], descr_dir)
    with print_partial_results():
        print(hpdask.evaluate(*sources or [], *official_sources, summary=True, **options))
