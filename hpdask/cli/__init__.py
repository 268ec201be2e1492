"""The command line: parse the arguments, call the public API, and print."""

import gc
import logging
import sys

from hpdask.cli import data, evaluate, patches, results  # noqa: F401  (each registers its commands)
from hpdask.cli.app import app
from hpdask.errors import ClusterLostError, HpdaskError
from hpdask.option_names import use_flags
from hpdask.text import escape_control_characters

#: EX_TEMPFAIL of sysexits.h, which tells a batch system that a retry may succeed.
CLUSTER_LOST_STATUS = 75


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"hpdask: {escape_control_characters(record.getMessage())}", file=sys.stderr)


def main() -> None:
    """The program's entry point."""
    # Collecting garbage among the libraries' objects, while they load and at exit, takes half a second.
    gc.set_threshold(100_000)
    try:
        run(sys.argv[1:])
    finally:
        gc.freeze()


def run(arguments: list[str]) -> None:
    """Run one command, and exit with its status."""
    if arguments and arguments[0].startswith("--") and arguments[0] not in ("--help", "--version"):
        arguments = ["evaluate", *arguments]  # the official script takes flags without a command
    logger = logging.getLogger("hpdask")
    handler = _StderrHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with use_flags():
            app(arguments, prog_name="hpdask")
    except HpdaskError as error:
        logger.error("error: %s", error)
        sys.exit(CLUSTER_LOST_STATUS if isinstance(error, ClusterLostError) else 1)
    finally:
        logger.removeHandler(handler)
