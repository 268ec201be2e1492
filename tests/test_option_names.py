"""Messages name an option as the caller writes it: a keyword in Python, and a flag on the command line."""

import ast
import re
from pathlib import Path

import pytest
import typer.main

import hpdask
from hpdask.cli.app import app
from hpdask.option_names import format_option, use_flags, uses_flags

PACKAGE_DIRECTORY = Path(hpdask.__file__).parent

#: The text around each flag that is correct for a Python caller too.
ALLOWED_FLAG_CONTEXTS = [
    "`hpdask clean --min-age 0`",  # a complete shell command
    "needs a --memory-limit of at least",  # the flag of `dask worker`
]


@pytest.mark.parametrize(
    ("keyword", "value", "expected_keyword", "expected_flag"),
    [
        ("memory_limit", None, "memory_limit=", "--memory-limit"),
        ("overwrite", True, "overwrite=True", "--overwrite"),
        ("threads", 0, "threads=0", "--threads 0"),
        ("threads", 1, "threads=1", "--threads 1"),
        ("memory_limit", "2GB", "memory_limit='2GB'", "--memory-limit 2GB"),
        ("tasks_dir", Path("my tasks"), "tasks_dir='my tasks'", "--tasks-dir 'my tasks'"),
        ("distance", {"a": "l1", "b": "l2"}, "distance={'a': 'l1', 'b': 'l2'}", "--distance a=l1 --distance b=l2"),
    ],
)
def test_format_option_returns_a_keyword_or_a_flag(keyword, value, expected_keyword, expected_flag):
    assert format_option(keyword, value) == expected_keyword
    with use_flags():
        assert format_option(keyword, value) == expected_flag


def test_failed_command_restores_keyword_names(cli):
    cli.assert_rejected("evaluate", "mydesc", "--task=sorting", expected_message="--task sorting")
    assert not uses_flags()
    with pytest.raises(hpdask.HpdaskError, match="task='sorting'"):
        hpdask.evaluate("mydesc", task="sorting")


def list_program_flags():
    flags = set()
    for command in typer.main.get_command(app).commands.values():
        flags.update(flag for option in command.params for flag in option.opts)
    return flags


def list_string_literals(path):
    """Return the nodes of a module's string constants, except docstrings and the items of `["hpdask", ...]`."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    excluded_nodes = set()
    for node in nodes:
        if isinstance(node, ast.Expr):
            excluded_nodes.add(node.value)
        elif isinstance(node, ast.List) and ast.unparse(node).startswith("['hpdask', "):
            excluded_nodes.update(node.elts)
    constants = [node for node in nodes if isinstance(node, ast.Constant) and node not in excluded_nodes]
    return [node for node in constants if isinstance(node.value, str)]


def test_library_messages_have_no_literal_flag():
    program_flags = list_program_flags()
    violations = []
    used_contexts = set()
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        relative_path = path.relative_to(PACKAGE_DIRECTORY)
        if relative_path.parts[0] in ("cli", "option_names.py"):
            continue
        for node in list_string_literals(path):
            text = node.value
            for context in ALLOWED_FLAG_CONTEXTS:
                if context in text:
                    used_contexts.add(context)
                    text = text.replace(context, "")
            for flag in program_flags.intersection(re.findall(r"--[a-z][a-z-]*", text)):
                violations.append(f"{relative_path}:{node.lineno}: {flag}")
    assert "--memory-limit" in program_flags
    assert violations == []
    assert used_contexts == set(ALLOWED_FLAG_CONTEXTS)
