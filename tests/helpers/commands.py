"""Runs the hpdask command line."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from hpdask import cli

PROGRAM = [sys.executable, "-m", "hpdask"]


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


class CommandRunner:
    """Runs commands in this process. Any exception other than SystemExit fails the test."""

    def __init__(self, capsys):
        self.capsys = capsys

    def run(self, *arguments):
        self.capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            cli.run(list(map(str, arguments)))
        stdout, stderr = self.capsys.readouterr()
        return CommandResult(exit_info.value.code or 0, stdout, stderr)

    def __call__(self, *arguments):
        """Run a command, and assert that it succeeds."""
        result = self.run(*arguments)
        assert result.exit_code == 0, result.stderr
        return result

    def assert_rejected(self, *arguments, expected_message):
        """Assert that the command fails with `expected_message`, a phrase or a list of phrases, on stderr."""
        result = self.run(*arguments)
        assert result.exit_code == 1, result
        expected_substrings = [expected_message] if isinstance(expected_message, str) else expected_message
        for substring in expected_substrings:
            assert substring in result.stderr
        return result

    def evaluate_json(self, *arguments):
        """Run `hpdask evaluate`, and return its JSON records."""
        self("evaluate", *arguments, "--json", "records.json")
        return json.loads(Path("records.json").read_text())
