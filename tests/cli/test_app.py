"""The help, and the flags that are derived from the public functions."""

import inspect
import re

import pytest
import typer.main

import hpdask
from hpdask.cli.app import app
from hpdask.option_names import format_flag

COMMANDS = typer.main.get_command(app).commands

#: The public function of each command whose name differs from it.
FUNCTION_NAMES = {"list": "list_descriptors", "neighbors": "find_neighbors", "results": "table"}

#: The keywords that have no flag, by command.
PYTHON_ONLY_KEYWORDS = {
    "demo": {"summary"},
    "describe": {"name", "preprocess"},
    "evaluate": {"name", "summary", "preprocess"},
    "ingest": {"name"},
}

TYPE_NAME_PATTERN = re.compile(r"\b(TEXT|INTEGER|FLOAT|BOOLEAN)\b|<(list|str|int|float|bool|path)\b|\[str\]")


def test_program_help_lists_every_command(cli):
    help_text = cli("-h").stdout
    assert help_text == cli("--help").stdout
    assert set(re.findall(r"^  (\w+) ", help_text, re.MULTILINE)) >= set(COMMANDS)
    assert not TYPE_NAME_PATTERN.search(help_text)


@pytest.mark.parametrize("command", COMMANDS)
def test_command_help_has_no_type_names(cli, command):
    help_text = cli(command, "-h").stdout
    assert help_text.startswith(f"Usage: hpdask {command}")
    assert not TYPE_NAME_PATTERN.search(help_text)


#: These return Python objects. `hpdask results` prints what `table` returns.
PYTHON_ONLY_FUNCTIONS = {"results", "get_metrics", "list_splits", "load_descriptors", "load_patches"}


def test_every_public_function_has_a_command():
    function_names = {name for name in hpdask.__all__ if inspect.isfunction(getattr(hpdask, name))}
    command_function_names = {FUNCTION_NAMES.get(command, command) for command in COMMANDS}
    assert function_names - command_function_names == PYTHON_ONLY_FUNCTIONS


@pytest.mark.parametrize("command", COMMANDS)
def test_every_keyword_is_a_flag_or_listed_as_python_only(command):
    function = getattr(hpdask, FUNCTION_NAMES.get(command, command))
    parameters = inspect.signature(function).parameters.values()
    keywords = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    flags = {flag for option in COMMANDS[command].params for flag in option.opts}
    keywords_without_flag = {keyword for keyword in keywords if format_flag(keyword) not in flags}
    assert keywords
    assert keywords_without_flag == PYTHON_ONLY_KEYWORDS.get(command, set())
