"""The commands that show stored scores."""

from typing import Annotated, Any

from typer.core import TyperCommand

import hpdask
from hpdask.cli.app import app, make_argument, make_option, print_partial_results, register_command
from hpdask.cli.official_flags import ResultsDirectory, apply_results_directory, parse_pcapl
from hpdask.protocol.published import ALL_NAMES, find_name

Names = Annotated[list[str] | None, make_argument("NAME")]


class _PublishedCommand(TyperCommand):
    """Makes the value of --published optional, which Typer has no setting for."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A --published that no published name follows stands for all of them."""
        arguments = list(args)
        for index, (argument, next_argument) in enumerate(zip(args, [*args[1:], ""], strict=False)):
            if argument == "--published" and not any(map(find_name, next_argument.split(","))):
                arguments[index] = f"--published={ALL_NAMES}"
        return super().parse_args(ctx, arguments)


@register_command(hpdask.table, name="results")
def run_results(
    names: Names = None,
    intervals: Annotated[
        bool, make_option(None, "Show each interval or standard deviation (default).", "--intervals/--no-intervals")
    ] = True,
    descr_names: Annotated[
        list[str] | None, make_option("NAME", "As in the official script: a NAME.", "--descr-name", "--descr")
    ] = None,
    pcapl: Annotated[str, make_option("yes|no", "As in the official script: no leaves out the pcapl rows.")] = "yes",
    results_dir: ResultsDirectory = None,
    **options: Any,
) -> None:
    """Rank the stored scores of these descriptors, or of all.

    A NAME may be a variant's label, such as "sift (cosine)".
    """
    options = apply_results_directory(options, results_dir)
    if not parse_pcapl(pcapl):
        options.setdefault("normalize", ["none", "zca"])
    with print_partial_results(lambda table: print(options.get("out", table))):
        table = hpdask.table(*names or [], *descr_names or [], intervals=intervals, **options)
    print(options.get("out", table))


@register_command(hpdask.compare)
def run_compare(names: Names = None, **options: Any) -> None:
    """Test whether the differences between descriptors are significant.

    The first NAME is tested against each of the others. It may be a published one, such as published:SOSNet. Without
    names, all are ranked in tiers that cannot be told apart.
    """
    if "out" not in options:
        options.setdefault("format", "text")
    table = hpdask.compare(*names or [], **options)
    print(options.get("out", table))


@register_command(hpdask.report)
def run_report(names: Names = None, **options: Any) -> None:
    """Plot the stored scores of these descriptors, or of all.

    The page opens offline. A .pdf, .svg or .png file holds one plot, for print.
    """
    print(hpdask.report(*names or [], **options))


for command_info in app.registered_commands:
    if command_info.name in ("results", "report"):
        command_info.cls = _PublishedCommand
