"""The options that make a table fit for a paper."""

import csv
import io
import json
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import hpdask
from hpdask.analysis.verification_metrics import METRICS
from tests.analysis.table_parsing import get_rows_by_label, parse_html_cells


@pytest.fixture(scope="module")
def scores(result_store):
    return hpdask.results("a|b_c", "bits", ties="fair", store=result_store)


def test_flags_give_a_finished_table(cli, result_store, scores):
    options = ["--labels=bits=Ours & co", "--order=bits", "--columns=matching,bytes", "--columns=auc", "--digits=1"]
    options += ["--no-intervals", "--tabular", "--ties=fair", "--out=table.tex"]
    assert cli("results", "a|b_c", "bits", "--store", result_store, *options).stdout == "table.tex\n"
    matching = 100 * scores.headline.sel(task="matching").values.ravel()
    auc = 100 * scores.verification_auc.mean(["noise", "negatives"]).values.ravel()
    lines = Path("table.tex").read_text().splitlines()
    assert lines[1].startswith("% HPatches split full")
    assert [line for line in lines if not line.startswith("%")] == [
        r"\begin{tabular}{lrrr}",
        r"\toprule",
        r"descriptor & matching & bytes & auc \\",
        r"\midrule",
        rf"Ours \& co & {matching[1]:.1f} & 4 & \textbf{{{auc[1]:.1f}}} \\",
        rf"a\textbar{{}}b\_c & \textbf{{{matching[0]:.1f}}} & 100 & {auc[0]:.1f} \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_records_follow_the_options(scores):
    options = {"columns": ["retrieval all", "Matching"], "digits": 1, "intervals": False, "order": "bits"}
    rows = get_rows_by_label(scores, **options)
    assert list(rows["bits"]) == ["rank", "descriptor", "published", "retrieval all", "matching", "note"]
    assert [row["rank"] for row in rows.values()] == [2, 1]
    expected = 100 * scores.headline.sel(descriptor="bits", task="matching").item()
    assert rows["bits"]["matching"] == round(expected, 1)
    row = next(csv.DictReader(io.StringIO(hpdask.table(scores, format="csv", digits=6, order="bits"))))
    assert float(row["matching"]) == round(expected, 6)


def test_columns_select_the_parts_of_a_breakdown(scores):
    columns = ["retrieval overall", "matching hard", "auc"]
    row = get_rows_by_label(scores, by="noise", columns=columns, intervals=False)["bits"]
    assert list(row)[3:-1] == ["retrieval", "matching hard", "auc easy", "auc hard", "auc tough", "auc"]
    assert row["auc hard"] == pytest.approx(100 * scores.verification_auc.sel(descriptor="bits", noise="hard").mean())
    lines = hpdask.table(scores, by="sequence", columns="matching").splitlines()
    assert lines[1:] == hpdask.table(scores, by="sequence", task="matching").splitlines()[1:]


def test_metric_may_be_better_when_lower(scores, monkeypatch):
    monkeypatch.setitem(METRICS, "loss", METRICS["auc"]._replace(is_lower_better=True))
    monkeypatch.setitem(METRICS, "absent", METRICS["auc"]._replace(array_name="verification_absent"))
    table = hpdask.table(scores, columns="loss,absent", format="html")
    first_row, second_row = parse_html_cells(table)
    assert (first_row[0], first_row[1][:3], first_row[2]) == ("a|b_c", "<b>", "-")
    assert "<b>" not in second_row[1]
    assert "lower is better" in table
    assert list(get_rows_by_label(scores, sort="auc")) == ["bits", "a|b_c"]
    assert list(get_rows_by_label(scores, sort="loss")) == ["a|b_c", "bits"]


@pytest.mark.parametrize("caption", ["# <b>50%</b> & *more*", "1. First", "- item"])
def test_caption_is_text_and_keeps_the_method_line(scores, caption):
    def render_table(table_format):
        return hpdask.table(scores, task="matching", caption=caption, format=table_format)

    escaped_caption = caption.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    assert MarkdownIt().render(render_table("markdown")).startswith(f"<p>{escaped_caption}</p>")
    assert f"<caption>{escaped_caption}</caption>" in render_table("html")
    assert render_table("text").startswith(caption)
    assert json.loads(render_table("json"))[0]["caption"] == caption
    assert "HPatches split full, distance l2" in render_table("latex")


def test_each_table_gets_its_own_latex_label(scores):
    table = hpdask.table(scores, by="sequence", format="latex", latex_label="tab:x")
    assert [table.count(rf"\label{{{label}}}") for label in ("tab:x", "tab:x-2", "tab:x-3")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"columns": "speed"}, "columns='speed' is not in this table; choose from rank, bytes, verification"),
        ({"columns": "auc", "task": "matching"}, "is not in this table"),
        ({"columns": "bytes"}, "needs a column of scores"),
        ({"labels": {"sift": "SIFT"}}, "no row is named 'sift'"),
        ({"digits": -1}, "integer from 0 to 6"),
        ({"tabular": True}, "tabular= needs format='latex'"),
        ({"format": "latex", "tabular": True, "caption": "A"}, "omit caption="),
        ({"format": "latex", "latex_label": "a}\\b"}, "invalid latex_label"),
        ({"out": "table.csv", "caption": "A"}, "CSV has no caption"),
        ({"out": "table.pdf"}, "cannot infer the format"),
        ({"out": "table.csv", "baselines": "./table.csv"}, "both name table.csv"),
        ({"baselines": "missing.csv"}, "cannot read missing.csv"),
    ],
)
def test_invalid_option_is_rejected_before_writing(scores, options, expected_message):
    with pytest.raises(hpdask.HpdaskError, match=expected_message):
        hpdask.table(scores, **options)
    assert not list(Path().glob("table.*"))
