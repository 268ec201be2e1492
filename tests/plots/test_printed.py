"""Figures for print."""

import html
import re
import sys
from dataclasses import replace
from pathlib import Path

import matplotlib.style
import numpy as np
import pytest
from matplotlib.text import Text
from PIL import Image

import hpdask
from hpdask import plots
from hpdask.plots import curves, overview, sequence_plots
from hpdask.plots.inputs import PlotRequest
from hpdask.plots.printed import page
from hpdask.protocol import official
from tests.helpers.result_stores import SPECIAL_CHARACTER_NAMES
from tests.plots.helpers import get_plot_data

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")

#: Invalid as mathtext, and with the prefix that by default excludes a label from a legend.
SPECIAL_LABEL = r"_$\undefined$"


@pytest.fixture(scope="module")
def results(result_store):
    return hpdask.results("bits", "=1+1", "flat", store=result_store)


@pytest.fixture(scope="module")
def table(results):
    return PlotRequest([results], {}).load_table()


def read_svg_texts(path):
    """Matplotlib draws text as paths, each after a comment with the text."""
    return [html.unescape(text) for text in re.findall(r"<!-- (.*?) -->", Path(path).read_text())]


def lay_out_figure(chart, width):
    with matplotlib.style.context(["default", page.RC_PARAMS]):
        figure = page.build_figure([(chart, chart.notes)], width, height=None)
        figure.draw_without_rendering()
    return figure


def test_default_figure_is_the_three_panel_chart_with_literal_names(cli, result_store, results):
    assert cli("report", "--store", result_store, "--out", "figure.svg").stdout == "figure.svg\n"
    svg = Path("figure.svg").read_text()
    texts = read_svg_texts("figure.svg")
    assert 'width="504pt"' in svg
    assert "<img" not in svg
    assert f"{100 * results.headline.sel(descriptor='bits', task='matching').item():.2f}" in texts
    assert {SPECIAL_CHARACTER_NAMES[0], "Image matching"} <= set(texts)
    assert any(text.startswith("* fair tie order") for text in texts)
    assert not any("trapezoid AP" in text for text in texts)


@pytest.mark.parametrize("name", plots.__all__)
def test_every_plot_is_a_pdf_of_one_column_with_embedded_fonts(results, result_store, name):
    arguments = {"a": "bits", "b": "flat"} if name == "versus" else {}
    hpdask.report(results, plot=name, out="plot.pdf", width="column", store=result_store, **arguments)
    content = Path("plot.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 234 " in content
    assert b"/FontFile2" in content
    assert b"/Type3" not in content


def test_flags_give_the_same_file_as_the_plot_function(cli, result_store, results):
    cli(
        *("report", "bits", "=1+1", "flat", "--store", result_store, "--out", "flags.svg", "--plot", "roc"),
        *(
            "--noise",
            "tough",
            "--labels",
            f"=1+1={SPECIAL_LABEL}",
            "--order",
            "flat",
            "--colors",
            "bits=teal",
            "--footer",
        ),
    )
    options = {"labels": {"=1+1": SPECIAL_LABEL}, "order": ["flat"], "colors": {"bits": "teal"}}
    plots.roc(results, noise="tough", out="python.svg", footer=True, **options)
    assert Path("flags.svg").read_bytes() == Path("python.svg").read_bytes()
    texts = read_svg_texts("flags.svg")
    assert [text for text in texts if text in ("bits", SPECIAL_LABEL, "flat")] == ["flat", "bits", SPECIAL_LABEL]
    assert "#008080" in Path("flags.svg").read_text()
    footer = " ".join(texts)
    assert "tough noise, inter negatives" in footer
    assert "trapezoid AP, fair tie order" in footer


def test_png_has_the_requested_size_at_300_dpi(results):
    plots.sizes(results, out="sizes.PNG", width="101.6mm", height="144.54pt")
    assert Image.open("sizes.PNG").size == (1200, 600)


def test_both_renderers_draw_the_same_points(results, table):
    (axes,) = lay_out_figure(curves.build_pool_chart(table), 3.25).axes
    plot = plots.pools(results)
    for row, line in zip(table.ranking.rows, reversed(axes.lines), strict=True):
        points = get_plot_data(plot, row.label)
        np.testing.assert_array_equal(line.get_data(), [points["size"], points["value"]])
        assert {renderer.glyph.line_color for renderer in plot.select(name=row.label)} == {line.get_color()}
    assert len({line.get_marker() for line in axes.lines}) == 3


def test_long_labels_fit_one_column(table):
    chart = overview.build_panel_chart(table)
    figure = lay_out_figure(replace(chart, labels=[letter * 60 for letter in "abc"]), 3.25)
    assert min(text.get_fontsize() for text in figure.findobj(Text)) >= 6
    bounds = figure.get_tightbbox()
    assert 0 <= bounds.x0 < bounds.x1 <= 3.25
    for axes in figure.axes:
        first_box, *other_boxes = (label.get_window_extent() for label in axes.get_xticklabels())
        assert first_box.count_overlaps(other_boxes) == 0


def test_116_sequences_wrap_without_overlapping_labels(table):
    sequences = sorted(official.PATCH_COUNTS)
    values = np.random.default_rng(0).uniform(0, 100, (2, len(sequences)))
    chart = replace(
        sequence_plots.build_difference_chart(table, "matching", (0, 1)), sequences=sequences, values=values
    )
    figure = lay_out_figure(chart, 7)
    labels = [label for axes in figure.axes for label in axes.get_xticklabels()]
    assert [label.get_text() for label in labels] == sequences
    boxes = [label.get_window_extent() for label in labels]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    np.testing.assert_array_equal(
        [bar.get_height() for axes in figure.axes for bar in axes.patches], values[0] - values[1]
    )


def test_only_panels_show_a_named_published_row(cli, official_result_store):
    cli("report", "--store", official_result_store, "--published", "orb", "--out", "figure.svg", "--footer")
    texts = read_svg_texts("figure.svg")
    assert [text for text in texts if text.endswith("(published)")] == ["orb (published)"]
    assert "13.86" in texts
    assert "iago-suarez" in " ".join(texts)
    with pytest.raises(hpdask.HpdaskError, match="sizes cannot show published"):
        plots.sizes("sift", "published:orb", store=official_result_store)


def test_repeated_color_is_a_warning(results, caplog):
    plots.sizes(results, out="sizes.svg", colors={"bits": "red", "flat": "#F00"})
    assert "bits and flat have the same colour" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--plot roc", "--plot needs --out to be a .pdf"),
        ("--footer", "--footer needs --out to be a .pdf"),
        ("--out x.pdf --plot pie", "choose from heat_map"),
        ("--out x.pdf --noise hard", "--noise does not apply to --plot panels"),
        ("--out x.pdf --plot roc --published", "--published does not apply to --plot roc"),
        ("--out x.pdf --plot versus --a bits", "--plot versus needs --b"),
        ("--out x.pdf --plot sizes --task matching --task retrieval", "takes one --task"),
        ("--out x.pdf --width 2", "give column or page or a length"),
        ("--out x.pdf --top 0", "at least 1"),
        ("--out x.pdf --colors bits=reddish", "not an opaque CSS colour"),
        ("--out x.pdf --height 1in --width 1in", "does not fit"),
    ],
)
def test_invalid_option_is_rejected(cli, result_store, arguments, expected_message):
    cli.assert_rejected(
        "report", "bits", *arguments.split(), "--store", result_store, expected_message=expected_message
    )
    assert not Path("x.pdf").exists()


def test_missing_matplotlib_names_the_extra(cli, result_store, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.style", None)
    expected_message = "-m pip install 'hpdask[paper]'"
    cli.assert_rejected("report", "--store", result_store, "--out", "figure.pdf", expected_message=expected_message)
    assert not Path("figure.pdf").exists()
