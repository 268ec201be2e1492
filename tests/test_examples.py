"""The scripts in examples/ run to completion."""

import importlib.util
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.environment import require_or_skip

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


def run_example(file_name):
    return subprocess.check_output([sys.executable, EXAMPLES_DIRECTORY / file_name], text=True)


@pytest.mark.parametrize(
    ("file_name", "expected_text"),
    [("arrays.py", "hardest sequence"), ("laptop.py", "+1000000"), ("cluster.py", "synthetic-64 (cosine)")],
)
def test_example_prints_its_scores(file_name, expected_text):
    assert expected_text in run_example(file_name)


@pytest.mark.scikit_image
def test_training_example_tests_its_best_validation_epoch(torch):
    require_or_skip(importlib.util.find_spec("skimage"), "scikit-image")
    output = run_example("training.py")
    epoch_scores = [float(line.split()[-1]) for line in output.splitlines() if "validation" in line]
    assert max(epoch_scores) > epoch_scores[0] + 5
    assert f"epoch {epoch_scores.index(max(epoch_scores))} on the test split:\nsplit holdout," in output


@pytest.mark.scikit_image
def test_sweep_example_prints_a_row_for_each_method(torch):
    require_or_skip(importlib.util.find_spec("skimage"), "scikit-image")
    rows = [line for line in run_example("sweep.py").splitlines() if "±" in line and not line.startswith("split")]
    assert any("fast" in row for row in rows)
    assert any("slow" in row for row in rows)


def test_paper_example_compiles_to_one_page_without_warnings(monkeypatch):
    require_or_skip(shutil.which("pdflatex"), "pdflatex, with booktabs")
    monkeypatch.setattr(sys, "argv", ["paper.py", "output"])
    runpy.run_path(str(EXAMPLES_DIRECTORY / "paper.py"))
    log = Path("output/paper.log").read_text(errors="replace").replace("\n", "")
    assert "Output written on paper.pdf (1 page," in log
    assert "<./panels.pdf" in log
    assert "<./roc.pdf" in log
    assert not re.search(r"Overfull|LaTeX Warning|Missing character|\dpk>", log)  # a pk font is embedded as Type 3
    table = Path("output/table.tex").read_text()
    assert re.findall(r"^(\S+) & \d+ &", table, re.MULTILINE) == ["Baseline-S", "Baseline", "Ours-S", "Ours"]
