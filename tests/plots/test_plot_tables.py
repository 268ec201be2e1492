"""The rows that are drawn, and their labels, order and styles."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import hpdask
from hpdask import plots
from hpdask.analysis.dataset import build_dataset
from hpdask.analysis.extraction import extract_scores
from hpdask.analysis.ranking import build_rankings
from hpdask.plots.page import render_html_report
from hpdask.plots.plot_tables import DEFAULT_TOP_COUNT, build_plot_tables, parse_row_options
from tests.plots.helpers import get_plot_data


@pytest.fixture(scope="module")
def results(result_store):
    return hpdask.results("a|b_c", "bits", "flat", task="matching", store=result_store)


@pytest.fixture(scope="module")
def long_ranking(results):
    """60 copies of one score, and `flat`, which ranks last."""
    best_score, _, worst_score = extract_scores(results)
    scores = [replace(best_score, descriptor=f"run/{number}") for number in range(60)]
    (ranking,) = build_rankings([worst_score, *scores], "official")
    return ranking


def build_table(ranking, names=(), **options):
    options = dict.fromkeys(["labels", "order", "colors", "top"]) | options
    row_options = parse_row_options(names=names, default_top_count=DEFAULT_TOP_COUNT, **options)
    return build_plot_tables([ranking], row_options)[0]


def get_bar_colors(*results, **options):
    bars = get_plot_data(plots.panels(*results, **options), "bars")
    return dict(zip(bars["label"], bars["color"], strict=True))


def test_color_depends_only_on_the_name(results):
    expected_color = get_bar_colors(results)["bits"]
    single_result = results.sel(descriptor=["bits"])
    assert expected_color == "#CC6677"  # the same in every process and release
    assert get_bar_colors(single_result) == {"bits": expected_color}
    assert get_bar_colors(single_result.assign_coords(descriptor=["renamed"])) == {"renamed": expected_color}
    assert get_bar_colors(results, order="bits", labels={"bits": "B"})["B"] == expected_color


def test_options_refer_to_names_whatever_the_labels(results):
    options = {"labels": {"bits": "flat", "flat": "F"}, "order": ["flat"], "colors": {"bits": "Teal"}}
    colors = get_bar_colors(results, **options)
    assert list(colors) == ["F", "a|b_c", "flat"]
    assert colors["flat"] == "#008080"


@pytest.mark.parametrize("options", [{"colors": {"sift": "red"}}, {"order": "sift"}, {"labels": "sift=S"}])
def test_unknown_key_is_rejected(results, options):
    with pytest.raises(hpdask.HpdaskError, match=f"{next(iter(options))}=: no row is named 'sift'; choose from"):
        plots.panels(results, **options)


def test_baselines_are_drawn_and_marked(cli, results, result_store):
    Path("papers.csv").write_text("descriptor,matching\nTheirs,41.5\n")
    bars = get_plot_data(plots.panels(results, baselines="papers.csv"), "bars")
    assert dict(zip(bars["label"], bars["text"], strict=True))["Theirs (reported)"] == "41.50"

    cli("report", "flat", "--task", "matching", "--baselines", "papers.csv", "--store", result_store)
    page = Path("report.html").read_text()
    assert re.search(r"<td[^>]*>Theirs \(reported\)<", page)
    assert "published rows" not in page
    with pytest.raises(hpdask.HpdaskError, match="baselines= does not apply to plot='sizes'"):
        hpdask.report(results, out="sizes.png", plot="sizes", baselines="papers.csv")


def test_misspelt_keyword_is_rejected(results):
    with pytest.raises(TypeError, match="colours"):
        plots.panels(results, colours={})


def test_series_differ_without_color(long_ranking):
    styles = list(build_table(long_ranking, top=61).styles.values())
    assert len({style.marker for style in styles[:8]}) == len({style.dash_pattern for style in styles[:8]}) == 8
    assert len({(style.marker, style.dash_pattern) for style in styles}) == 61


@pytest.mark.parametrize(
    ("options", "expected_count", "expected_note"),
    [
        ({}, 40, "the best 40 of 61 descriptors"),
        ({"names": ["run/*", "flat"]}, 41, "the best 40 of 61 descriptors, and 1 selected by name"),
        ({"order": "flat"}, 41, "the best 40 of 61 descriptors, and 1 selected by name"),
        ({"order": "flat", "top": 3}, 3, "the best 3 of 61 descriptors"),
    ],
)
def test_best_and_named_rows_are_drawn(long_ranking, options, expected_count, expected_note):
    table = build_table(long_ranking, **options)
    assert len(table.ranking.rows) == expected_count
    assert ("flat" in table.styles) == (expected_count == 41)
    assert table.notes == [expected_note]


def test_page_lists_every_row_and_reads_only_the_arrays_of_those_drawn(long_ranking):
    """Reading an array of an omitted row would raise KeyError."""
    rows = list(long_ranking.rows)
    rows[2:] = [replace(row, score=replace(row.score, arrays={"matching": {}})) for row in rows[2:]]
    page = render_html_report([build_table(replace(long_ranking, rows=rows), top=2)], store=None)
    assert len(re.findall(r"<td[^>]*>(run/\d+|flat)<", page)) == 61
    assert "The charts show the best 2 of 61 descriptors." in page


def test_versus_rejects_a_descriptor_that_lacks_the_task(result_store):
    first_score, second_score = extract_scores(hpdask.results("bits", "flat", store=result_store))
    dataset = build_dataset([first_score, second_score.select_tasks(["matching"])], "official")
    with pytest.raises(hpdask.HpdaskError, match="flat is not scored on retrieval"):
        plots.versus(dataset, a="bits", b="flat", task="retrieval")
