"""Compile the kernels in a subprocess, whose exit returns the compiler's memory to the system."""

import logging
import subprocess
import sys

from hpdask.errors import HpdaskError
from hpdask.kernels import cache

logger = logging.getLogger("hpdask")

#: The arguments are the parent's `sys.path`, so that both processes import the same hpdask.
_PROGRAM = """
import sys
sys.path[:] = sys.argv[1:]
from hpdask.kernels.precompile import compile_kernels
compile_kernels()
"""


def compile_missing_kernels() -> None:
    """Fill the kernel cache, unless it is complete."""
    if cache.is_compiled():
        return
    logger.info("compiling the kernels for this CPU; this happens once")
    cache.check_writable()
    process = subprocess.run([sys.executable, "-c", _PROGRAM, *sys.path], capture_output=True, text=True)
    if process.returncode != 0:
        last_line = process.stderr.strip().rpartition("\n")[2]
        cause = last_line.removeprefix("hpdask.errors.HpdaskError: ") or f"exit status {process.returncode}"
        raise HpdaskError(f"compiling the kernels failed: {cause}")
