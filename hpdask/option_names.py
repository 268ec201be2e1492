"""Option names in messages: a keyword for a Python caller, and a flag on the command line."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

#: Threads and workers do not inherit it, so code that hands work to them passes its value on.
_USES_FLAGS = ContextVar("uses_flags", default=False)


def uses_flags() -> bool:
    """Return True if the caller is the command line."""
    return _USES_FLAGS.get()


@contextmanager
def use_flags(is_enabled: bool = True) -> Iterator[None]:
    """Set whether `format_option` writes flags, in this thread."""
    token = _USES_FLAGS.set(is_enabled)
    try:
        yield
    finally:
        _USES_FLAGS.reset(token)


def format_flag(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"


def format_option(keyword: str, value: object = None) -> str:
    """Return an option as the caller would write it.

    | `value`              | Python                        | command line              |
    | None                 | `memory_limit=`               | `--memory-limit`          |
    | True                 | `overwrite=True`              | `--overwrite`             |
    | "2GB"                | `memory_limit='2GB'`          | `--memory-limit 2GB`      |
    | {"orb": "hamming"}   | `distance={'orb': 'hamming'}` | `--distance orb=hamming`  |
    """
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not uses_flags():
        return f"{keyword}=" if value is None else f"{keyword}={value!r}"
    flag = format_flag(keyword)
    if value is None or value is True:
        return flag
    arguments = [f"{name}={item}" for name, item in value.items()] if isinstance(value, Mapping) else [str(value)]
    return " ".join(f"{flag} {shlex.quote(argument)}" for argument in arguments)
