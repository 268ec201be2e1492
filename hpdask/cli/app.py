"""The Typer application, and commands whose options are derived from a public function's keywords."""

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import docstring_parser
import typer

import hpdask
from hpdask.arguments import OneOrMany, StrPath
from hpdask.errors import HpdaskError
from hpdask.option_names import format_flag

type Command = Callable[..., None]

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(hpdask.__version__)
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Exact, fast HPatches scores for local image descriptors."""


def make_option(metavar: str | None, help_text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help_text, show_default=False)


def make_argument(metavar: str) -> Any:
    """Return a positional argument. The command's docstring explains it, so the help has no list of arguments."""
    return typer.Argument(metavar=metavar, hidden=True, show_default=False)


def _format_help(description: str) -> str:
    """Return a parameter description's first paragraph, with each `keyword=` as a flag."""
    paragraph = " ".join(description.split("\n\n")[0].split())
    return re.sub(r"`(\w+)=`", lambda match: format_flag(match[1]), paragraph).replace("`", "")


def _derive_option(parameter: inspect.Parameter, description: str, alias: str | None) -> inspect.Parameter:
    """Return the Typer parameter for a keyword. Its default is None, so that the function's own default applies."""
    is_union = get_origin(parameter.annotation) in (Union, UnionType)
    types = [member for member in get_args(parameter.annotation) if member is not NoneType] if is_union else []
    first_type = types[0] if types else parameter.annotation
    help_text = _format_help(description)
    option_type: Any = str
    metavar: str | None = parameter.name.rpartition("_")[2].upper()
    if get_origin(first_type) is OneOrMany:
        option_type = list[str]
        help_text += " Repeatable."
    elif first_type is bool:
        option_type = bool
        metavar = None
    elif first_type in (int, float):
        option_type = first_type
        metavar = "N" if first_type is int else "NUMBER"
    elif first_type is StrPath:
        metavar = "PATH"
    flags = filter(None, [format_flag(parameter.name), alias])
    annotation = Annotated[option_type | None, make_option(metavar, help_text, *flags)]
    return parameter.replace(annotation=annotation, default=None)


def register_command(
    api_function: Callable[..., object],
    *,
    name: str | None = None,
    python_only: Collection[str] = (),
    aliases: Mapping[str, str] | None = None,
) -> Callable[[Command], Command]:
    """Register a command that takes `**options`: the keyword-only parameters of `api_function` that the user gave.

    The command's own parameters declare its positional arguments, and any option that differs from the keyword.
    """

    def register(command: Command) -> Command:
        *parameters, _ = inspect.signature(command).parameters.values()
        skipped_names = {*python_only, *(parameter.name for parameter in parameters)}
        docstring = docstring_parser.parse(api_function.__doc__ or "", docstring_parser.Style.NUMPYDOC)
        descriptions = {entry.arg_name: entry.description or "" for entry in docstring.params}
        derived_parameters = [
            _derive_option(parameter, descriptions.get(keyword, ""), (aliases or {}).get(keyword))
            for keyword, parameter in inspect.signature(api_function).parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY and keyword not in skipped_names
        ]
        derived_names = {parameter.name for parameter in derived_parameters}
        # Typer passes everything by keyword, and lists options in this order: the derived ones come first.
        parameters = [
            *derived_parameters,
            *(parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters),
        ]

        def call_command(**arguments: object) -> None:
            command(**{key: value for key, value in arguments.items() if value is not None or key not in derived_names})

        call_command.__doc__ = command.__doc__
        call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        summary = (command.__doc__ or "").partition("\n")[0]
        app.command(name or api_function.__name__, short_help=summary)(call_command)
        return command

    return register


@contextmanager
def print_partial_results(print_results: Callable[[Any], None] = print) -> Iterator[None]:
    """If only some descriptors fail, print the results of the others before the error is reported."""
    try:
        yield
    except HpdaskError as error:
        if error.results is not None:
            print_results(error.results)
        raise
