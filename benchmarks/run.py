"""`make bench`: run the named suites, or all. Each suite is a script `bench_NAME.py` in this directory."""

import os
import platform
import subprocess
import sys
from pathlib import Path

SUITE_DIRECTORY = Path(__file__).resolve().parent

#: Where these are set, they can halve NumPy's speed, which would bias the comparisons in hpdask's favour.
EXCLUDED_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def main() -> None:
    available_suites = sorted(path.stem.removeprefix("bench_") for path in SUITE_DIRECTORY.glob("bench_*.py"))
    selected_suites = sys.argv[1:] or available_suites
    if unknown_suites := set(selected_suites) - set(available_suites):
        raise SystemExit(f"no suite named {', '.join(unknown_suites)}; there are {', '.join(available_suites)}")
    environment = {name: value for name, value in os.environ.items() if name not in EXCLUDED_VARIABLES}
    from llvmlite import binding

    print(f"{binding.get_host_cpu_name()}, {os.cpu_count()} cores, Python {platform.python_version()}", flush=True)
    for suite in selected_suites:
        subprocess.run([sys.executable, SUITE_DIRECTORY / f"bench_{suite}.py"], env=environment, check=True)


if __name__ == "__main__":
    main()
