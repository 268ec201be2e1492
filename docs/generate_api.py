"""Writes api.md, the API reference, from the docstrings of the public functions and types: `make docs`."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import docstring_parser

import hpdask

REFERENCE_PATH = Path(__file__).with_name("api.md")

_INTRODUCTION = """\
# API reference

Generated from the docstrings by `make docs`. [Python](python.md) is the guide. The examples assume `import hpdask`."""


def _join_lines(text: str | None) -> str:
    return " ".join((text or "").split())


def _format_call(name: str, function: Callable[..., object]) -> str:
    """Return the signature without annotations, since the table below it gives the types."""
    signature = inspect.signature(function)
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return f"`{name}{inspect.Signature(parameters)}`"


def _format_table(heading: str, entries: Iterable[docstring_parser.DocstringParam]) -> str:
    rows = [f"| `{entry.arg_name}` | {entry.type_name or ''} | {_join_lines(entry.description)} |" for entry in entries]
    return "\n".join([f"| {heading} | type | meaning |", "| --- | --- | --- |", *rows])


def _iter_blocks(name: str, member: Callable[..., object]) -> Iterator[str]:
    text = inspect.getdoc(member) or ""
    docstring = docstring_parser.parse(text, docstring_parser.Style.NUMPYDOC)
    yield f"### `{name}`"
    if not inspect.isclass(member):
        yield _format_call(name, member)
    yield from filter(None, [docstring.short_description, docstring.long_description])
    if docstring.params:
        yield _format_table("attribute" if inspect.isclass(member) else "parameter", docstring.params)
    if docstring.returns:
        yield f"Returns `{docstring.returns.type_name}`. {_join_lines(docstring.returns.description)}".strip()
    for entry in docstring.raises:
        yield f"Raises `{entry.type_name}`. {_join_lines(entry.description)}"
    if examples := re.search(r"^Examples\n-+\n(.*)", text, re.MULTILINE | re.DOTALL):
        yield f"```pycon\n{examples[1].strip()}\n```"


def _iter_plot_blocks() -> Iterator[str]:
    docstring = docstring_parser.parse(hpdask.plots.__doc__ or "", docstring_parser.Style.NUMPYDOC)
    yield from filter(None, [docstring.short_description, docstring.long_description])
    yield _format_table("option", docstring.params)
    for name in hpdask.plots.__all__:
        yield from _iter_blocks(f"plots.{name}", getattr(hpdask.plots, name))


def format_reference() -> str:
    members = {name: getattr(hpdask, name) for name in hpdask.__all__}
    blocks = [_INTRODUCTION]
    for title, is_selected in (("Functions", inspect.isfunction), ("Types", inspect.isclass)):
        blocks.append(f"## {title}")
        for name, member in members.items():
            if is_selected(member):
                blocks += _iter_blocks(name, member)
    blocks += ["## Plots", *_iter_plot_blocks()]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(format_reference(), "utf-8")
