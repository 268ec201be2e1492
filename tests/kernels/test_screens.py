"""The choice of a screen, and the code for other CPUs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hpdask.kernels import screens, tile
from hpdask.kernels.cache import get_cpu_features

AVX2_FEATURES = {"avx", "avx2", "fma", "bmi", "bmi2", "popcnt"}

#: The test modules whose code paths depend on the CPU's features.
CPU_DEPENDENT_TESTS = ("test_exact.py", "test_nearest.py", "test_count.py", "test_screens.py")


def test_integer_screens_are_chosen_if_the_cpu_supports_them():
    rows = np.zeros((3, 4), np.float32)
    coarse_screen = screens.choose_screen(rows, "l2", allow_coarse=True)
    fine_screen = screens.choose_screen(rows, "l2", allow_coarse=False)
    if "avx2" in get_cpu_features():
        assert (coarse_screen, fine_screen) == (tile.INT8, tile.INT16)
    else:
        assert (coarse_screen, fine_screen) == (tile.BLAS_FLOAT32, tile.BLAS_FLOAT32)


@pytest.mark.skipif("avx2" not in get_cpu_features(), reason="no integer tile on this CPU")
def test_failed_self_test_falls_back_to_the_portable_screen(monkeypatch):
    monkeypatch.setattr(tile, "screen_block", lambda *arguments: None)
    monkeypatch.setattr(screens, "passes_self_test", screens.passes_self_test.__wrapped__)
    with pytest.warns(UserWarning, match="self-test"):
        assert screens.choose_screen(np.zeros((3, 4), np.float32), "l2", allow_coarse=True) == tile.BLAS_FLOAT32


@pytest.mark.parametrize(
    "features",
    [
        pytest.param(set(), id="portable"),
        pytest.param(AVX2_FEATURES, id="avx2"),
        pytest.param(AVX2_FEATURES | {"avxvnni"}, id="avx-vnni", marks=pytest.mark.slow),
        pytest.param(
            AVX2_FEATURES | {"avx512f", "avx512bw", "avx512vl", "avx512dq"},
            id="avx512 without vnni",
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.expensive
def test_other_cpus_pass_the_same_tests(features):
    if not features <= get_cpu_features():
        pytest.skip("this CPU cannot run that code")
    feature_list = ",".join(f"+{feature}" for feature in sorted(features))
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": feature_list}
    test_paths = [Path(__file__).with_name(name) for name in CPU_DEPENDENT_TESTS]
    command = [sys.executable, "-m", "pytest", "-qx", *test_paths, "-k", "not other_cpus and not torch and not cuda"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
