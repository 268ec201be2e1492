"""The table formats, and their escaping of names."""

import copy
import csv
import io
import pickle
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import hpdask
from hpdask.analysis.breakdowns import BREAKDOWNS
from hpdask.analysis.extraction import extract_scores
from hpdask.analysis.ranking import build_rankings
from hpdask.analysis.tables import FORMATS, render_tables
from tests.analysis.table_parsing import get_rows_by_label, parse_html_cells
from tests.helpers.environment import require_or_skip
from tests.helpers.result_stores import SPECIAL_CHARACTER_NAMES


@pytest.fixture(scope="module")
def best_row(result_store):
    return get_rows_by_label(store=result_store)["a|b_c"]


@pytest.mark.parametrize("table_format", FORMATS)
@pytest.mark.parametrize("by", [None, *BREAKDOWNS])
def test_every_format_has_the_method_and_the_scores(cli, result_store, best_row, table_format, by):
    by_arguments = ["--by", by] if by else []
    output = cli("results", "--store", result_store, "--format", table_format, *by_arguments).stdout
    assert output == hpdask.table(store=result_store, format=table_format, by=by) + "\n"
    assert "split full, distance l2, trapezoid AP, official tie order, not the official tasks" in output
    value = best_row[BREAKDOWNS[by][0] if by else "matching"]
    assert {"json": repr(value), "csv": f"{value:.6g}"}.get(table_format, f"{value:.2f}") in output
    assert "in the fair tie order" in output


def test_names_are_escaped(result_store):
    def render_table(table_format):
        return hpdask.table(store=result_store, format=table_format)

    all_names = {*SPECIAL_CHARACTER_NAMES, "bits", "flat"}
    markdown_html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(render_table("markdown"))
    for page in (markdown_html, render_table("html"), hpdask.results(store=result_store)._repr_html_()):
        assert {row[1] for row in parse_html_cells(page)} == all_names
        assert not re.search("<img|</script> ", page)
    csv_names = {row["descriptor"] for row in csv.DictReader(io.StringIO(render_table("csv")))}
    assert csv_names == all_names - {"=1+1"} | {"'=1+1"}
    text = render_table("text")
    assert all(name in text for name in SPECIAL_CHARACTER_NAMES)
    verdicts = pd.read_csv(io.StringIO(hpdask.compare("=1+1", "flat", store=result_store, format="csv"))).verdict
    assert set(verdicts) == {"'=1+1 is better"}


def test_latex_compiles(result_store, official_result_store):
    require_or_skip(shutil.which("pdflatex"), "pdflatex, with booktabs")
    tables = [hpdask.table(store=result_store, format="latex", by=by) for by in (None, *BREAKDOWNS)]
    tables.append(hpdask.compare(*SPECIAL_CHARACTER_NAMES, store=result_store, format="latex"))
    tables.append(hpdask.table(store=official_result_store, format="latex", published=True))
    caption = "50% of $x_1$ & \\input{none}\n\n“quoted” – ≤ #1"
    options = {"store": result_store, "format": "latex"}
    tables.append(hpdask.table(**options, caption=caption, latex_label="tab:a_b", labels={"bits": caption[:20]}))
    tables += [r"\ref{tab:a_b}", hpdask.table(**options, tabular=True, digits=1), hpdask.compare(**options)]
    (score,) = extract_scores(hpdask.results(store=official_result_store))
    characters = "".join(map(chr, (*range(33, 127), *range(0xA1, 0x180), *range(0x391, 0x3CA))))
    scores = [replace(score, descriptor=characters[start : start + 7]) for start in range(0, len(characters), 7)]
    tables.append(render_tables(build_rankings(scores, "official"), "latex"))
    assert "longtable" in tables[-1]
    body = "\n\\clearpage\n".join(tables)
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx,longtable}}\begin{{document}}{body}\end{{document}}"
    )
    process = subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"], capture_output=True)
    assert process.returncode == 0, process.stdout.decode(errors="replace")[-1500:]
    assert b"Missing character" not in Path("paper.log").read_bytes()
    assert r"\textless{}img src=x onerror=alert(1)\textgreater{} \& 50\%" in tables[0]
    assert r"& a\textbar{}b\_c & 100 & \textbf{" in tables[0]
    assert tables[0].count(r"\textbf{") == 5  # the best of each column


@pytest.mark.parametrize("function_name", ["table", "compare"])
def test_table_is_text_that_a_notebook_shows_as_html(result_store, function_name):
    function = getattr(hpdask, function_name)
    table = function("bits", "flat", format="latex", store=result_store)
    assert isinstance(table, str)
    assert table._repr_html_() == function("bits", "flat", format="html", store=result_store)
    for duplicate in (pickle.loads(pickle.dumps(table)), copy.copy(table), copy.deepcopy(table)):
        assert type(duplicate) is str
        assert duplicate == table
