"""The HTML report, in Chromium and in Firefox."""

import itertools
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import synthetic
from PIL import Image
from selenium.webdriver import Keys

import hpdask
from hpdask import plots
from hpdask.analysis.dataset import build_dataset
from hpdask.analysis.extraction import extract_scores
from hpdask.plots.page import queries, versus
from hpdask.protocol import TASKS, official
from hpdask.store import patch_sets
from hpdask.store.backend import Store
from tests.helpers.environment import wait_until
from tests.helpers.result_stores import SPECIAL_CHARACTER_NAMES
from tests.plots.helpers import assert_shows_patch, decode_image_url, get_plot_data
from tests.plots.page import DESKTOP_WIDTH, PHONE_WIDTH
from tests.plots.report_page import (
    LIST_VIEWS_JS,
    choose_options,
    find_figure,
    get_column_selector,
    locate_point,
    read_source_column,
    read_table_column,
    read_tick_labels,
    read_tooltips,
    read_visible_series,
    read_x_range,
    save_figure,
)

#: A descriptor whose name is an `<img>` element unless it is escaped.
MARKUP_NAME = SPECIAL_CHARACTER_NAMES[0]

LONG_NAMES = [f"experiments/2026/contrastive/lr={rate}/checkpoints/final/descriptors" for rate in ("0.1", "0.3")]

# Parts of the titles of figures.
PANELS = "mAP by task"
ROC = "Verification: ROC"
PRECISION = "Verification: precision"
POOLS = "against pool size"
OVERLAP = "against overlap"
SIZES = "against size"
HEAT_MAP = "Matching by sequence"
VERSUS = "(A) against"


def format_headlines(records, task):
    return [f"{100 * record['headline'][task]:.2f}" for record in records.values()]


def compute_matching_percentages(record):
    """Return the matching mAP of each sequence in a JSON record, sorted by sequence name."""
    sequence_means = []
    for _, results_by_image in sorted(record["matching"].items()):
        sequence_means.append(np.mean([result["ap"] for result in results_by_image.values()]))
    return 100 * np.array(sequence_means)


def assert_leaderboard_matches_records(page, records):
    for task in TASKS:
        assert [text.rstrip("*") for text in read_table_column(page, task)] == format_headlines(records, task)
    best_record = next(iter(records.values()))
    low, high = best_record["interval"]["matching"]
    assert f"± {50 * (high - low):.2f}" in page.read_texts(get_column_selector("matching"))[0]


def assert_plots_match_records(page, records):
    panels = find_figure(page, PANELS)
    lefts, rights = (read_source_column(page, panels, "bars", column) for column in ("left", "right"))
    expected_lengths = [100 * record["headline"][task] for task in TASKS for record in records.values()]
    assert np.subtract(rights, lefts) == pytest.approx(expected_lengths)

    best_record = next(iter(records.values()))
    expected_marker_value = 100 * best_record["verification"]["easy"]["inter"]["ap"]
    assert read_source_column(page, panels, "markers", "value")[0] == pytest.approx(expected_marker_value)

    expected_cells = np.concatenate([compute_matching_percentages(record) for record in records.values()])
    assert read_source_column(page, find_figure(page, HEAT_MAP), "heat_map", "value") == pytest.approx(expected_cells)


def assert_leaderboard_is_copied(page, records, store):
    page.evaluate("table => getSelection().selectAllChildren(table)", page.find(".leaderboard table"))
    page.press_keys("c", modifier=Keys.CONTROL)
    text = wait_until(lambda: "\t" in (text := page.read_clipboard()) and text)
    header, *rows = [[cell.strip() for cell in line.split("\t")] for line in text.splitlines() if "\t" in line]
    assert header[:6] == ["#", "descriptor", "bytes", *TASKS]
    assert page.find_all(".leaderboard td sup")
    assert [row[1] for row in rows] == list(records)

    for title in ("LaTeX", "CSV"):
        page.click(page.find("button", f"Copy as {title}"))
        expected_text = hpdask.table(store=store, format=title.lower())
        wait_until(lambda: page.read_clipboard() == expected_text)  # noqa: B023


def assert_headers_sort_leaderboard(page, records):
    for is_descending in (False, True):
        page.click(page.find("th", "bytes"))
        sizes = read_table_column(page, "bytes")
        assert sizes == sorted(sizes, key=int, reverse=is_descending)
    page.click(page.find("th", "verification"))
    expected_column = sorted(format_headlines(records, "verification"), key=float, reverse=True)
    assert read_table_column(page, "verification") == expected_column


def assert_legend_toggles_series(page, records):
    figures = [find_figure(page, title) for title in (ROC, PRECISION, POOLS, OVERLAP, SIZES)]

    def assert_visible(expected_names):
        assert [read_visible_series(page, figure) for figure in figures] == [set(expected_names)] * len(figures)

    first_name, second_name, *other_names = records
    page.click(page.find(".legend.shared label", first_name))
    assert_visible([second_name, *other_names])
    page.press_keys(Keys.TAB, Keys.SPACE)
    assert_visible(other_names)
    page.press_keys(*[Keys.TAB] * (len(other_names) + 1), Keys.ENTER)  # the button "All"
    assert_visible(records)


def assert_menus_update_plots(page, records, store):
    sizes = find_figure(page, SIZES)
    choose_options(page, sizes, task="retrieval")
    values = [read_source_column(page, sizes, name, "value")[0] for name in records]
    assert [f"{value:.2f}" for value in values] == format_headlines(records, "retrieval")

    choose_options(page, page.find("section", ROC), noise="tough, intra")
    for title, plot_function in {ROC: plots.roc, PRECISION: plots.precision_recall}.items():
        expected_curve = get_plot_data(plot_function("bits", store=store, noise="tough", negatives="intra"), "bits")
        assert read_source_column(page, find_figure(page, title), "bits", "y") == pytest.approx(expected_curve["y"])


def assert_saved_chart_is_described(page):
    page.click(page.find(".legend.shared label", "flat"))
    path, text = save_figure(page, find_figure(page, ROC), "roc")
    assert path.name == "split-full-verification-roc-tough-noise-intra-negatives-fair-tie-order.png"
    assert text.startswith("Verification: ROC, tough noise, intra negatives, fair tie order")
    assert all(part in text for part in (MARKUP_NAME, "bits", "split full, distance l2"))
    assert "flat" not in text
    # The line of `bits` has more pixels than its swatch.
    is_line_color = (np.array(Image.open(path).convert("RGB")) == (0xCC, 0x66, 0x77)).all(axis=2)
    assert is_line_color.any(axis=1).sum() > 50


def read_test_rows(page):
    return [text.split("\t") for text in page.read_texts(".versus tbody tr")]


def assert_versus_matches_compare(page, results, a, b):
    """Choose `a` and `b`, which are each a name with its label in the menus."""
    (name_a, label_a), (name_b, label_b) = a, b
    choose_options(page, page.find(".versus"), A=label_a, B=label_b)
    scores = [results.sel(descriptor=[name]) for name in (name_a, name_b)]
    lines = hpdask.compare(*scores, format="text", labels={name_a: "A", name_b: "B"}).splitlines()
    expected_rows = [re.split(r"\s{2,}", line.strip())[2:] for line in lines if re.match(r"A +B +(?!task)\w", line)]
    assert expected_rows
    assert [row for row in read_test_rows(page) if row[1] != "not scored"] == expected_rows


def assert_versus_follows_menus(page, records, store):
    results = hpdask.results(store=store)
    for names in itertools.permutations(["a|b_c", "=1+1"]):
        assert_versus_matches_compare(page, results, *zip(names, names, strict=True))
    (correction,) = page.read_texts(".versus .correction")
    assert "3 tasks (Holm)" in correction
    assert "Choosing the pair among 6 descriptors is not corrected for" in correction

    figure = find_figure(page, VERSUS)
    differences = compute_matching_percentages(records["=1+1"]) - compute_matching_percentages(records["a|b_c"])
    expected_bars = sorted(zip(differences, sorted(synthetic.PATCH_COUNTS), strict=True), reverse=True)
    assert read_source_column(page, figure, "versus", "difference") == pytest.approx([bar[0] for bar in expected_bars])
    assert read_tick_labels(page, figure, "left") == [bar[1] for bar in expected_bars]
    page.hover(locate_point(page, figure, x=expected_bars[0][0] / 2, y=0))
    (tooltip,) = read_tooltips(page, containing=expected_bars[0][1])
    assert f"{expected_bars[0][0]:+.2f}" in tooltip
    path, text = save_figure(page, figure, "versus")
    assert path.name == "split-full-1-1-a-against-a-b-c-b-matching-fair-tie-order.png"
    assert all(part in text for part in ("A: =1+1", "B: a|b_c", "verdict: B is better", "Holm"))


def assert_worst_queries_follow_menus(page, store):
    section = page.find(".worst-queries")
    choose_options(page, section, descriptor="=1+1", noise="tough")
    captions = page.read_texts("figcaption")
    expected_plot = plots.worst_queries(of="=1+1", noise="tough", store=store)
    assert captions == get_plot_data(expected_plot, "worst_queries")["text"]

    script = """image => {
        const style = getComputedStyle(image)
        return [style.backgroundImage, -parseInt(style.backgroundPositionX), -parseInt(style.backgroundPositionY)]
    }"""
    index = max(index for index, caption in enumerate(captions) if "wrong" in caption)
    css_url, left, top = page.evaluate(script, page.find_all("[role=img]", within=section)[index])
    sprite = decode_image_url(css_url.split('"')[1])
    assert_shows_patch(sprite[top : top + 65, left : left + 65], store, captions[index])


def assert_hover_shows_one_tooltip(page, records):
    panels = find_figure(page, PANELS)
    row_index = list(records).index(MARKUP_NAME)
    page.hover(locate_point(page, panels, x=5, y=row_index))
    (tooltip,) = read_tooltips(page, containing=format_headlines(records, "verification")[row_index])
    assert MARKUP_NAME in tooltip

    tough_ap = 100 * records[MARKUP_NAME]["verification"]["tough"]["inter"]["ap"]
    assert tough_ap < 100 * records[MARKUP_NAME]["headline"]["verification"] - 5  # so the marker is on its bar
    page.hover(locate_point(page, panels, x=tough_ap, y=row_index - 0.16))
    (tooltip,) = read_tooltips(page, containing="tough, inter")
    assert f"{tough_ap:.2f}" in tooltip

    pools = find_figure(page, POOLS)
    x, y = (read_source_column(page, pools, MARKUP_NAME, column)[-1] for column in ("size", "value"))
    page.hover(locate_point(page, pools, x, y))
    (tooltip,) = read_tooltips(page, containing="patches")
    assert MARKUP_NAME in tooltip


def assert_zoomed_pool_chart_has_tick_labels(page):
    pools = find_figure(page, POOLS)
    initial_range = read_x_range(page, pools)
    page.drag(locate_point(page, pools, x=220, y=20), locate_point(page, pools, x=480, y=50))
    assert read_x_range(page, pools) == pytest.approx([220, 480], rel=0.05)
    assert read_tick_labels(page, pools, "below") == ["250", "300", "350", "400", "450"]
    page.click(page.find("button", "Reset zoom", within=pools))
    wait_until(lambda: read_x_range(page, pools) == pytest.approx(initial_range))


def resize_to_phone(page):
    """Assert that nothing extends beyond the viewport, except within a heat map's scrolling container."""
    page.set_width(PHONE_WIDTH)
    script = f"""() => {LIST_VIEWS_JS}(document).every(view => Math.abs(view.bbox.width - view.el.offsetWidth) <= 1)"""
    page.wait_until(script)
    script = """width => [...document.querySelectorAll("main *")]
        .filter(element => element.getBoundingClientRect().right > width)
        .filter(element => !element.closest(".plots:not([style*=' 0px'])"))
        .map(element => element.outerHTML.slice(0, 80))"""
    assert page.evaluate(script, PHONE_WIDTH) == []
    assert page.evaluate("() => document.documentElement.scrollWidth") == PHONE_WIDTH


def assert_phone_layout_is_usable(page, records):
    resize_to_phone(page)
    frame_widths = page.evaluate(f"() => {LIST_VIEWS_JS}(document).map(view => view.frame.bbox.width)")
    assert len(frame_widths) == 10  # the three panels are stacked
    assert min(frame_widths) > 150

    roc = find_figure(page, ROC)
    page.click(page.find(".legend.shared label", list(records)[-1]))
    assert read_visible_series(page, roc) == set(records)

    initial_range = read_x_range(page, roc)
    start, end = locate_point(page, roc, x=0.001, y=0.1), locate_point(page, roc, x=0.01, y=0.9)
    initial_scroll = page.evaluate("() => scrollY")
    page.swipe(start, end)
    page.wait_until("initialScroll => scrollY > initialScroll + 100", initial_scroll)
    assert read_x_range(page, roc) == initial_range


def test_report_works_offline_and_matches_the_json_scores(cli, result_store, open_report):
    """The checks share one test because rendering the page is slow."""
    assert cli("report", "--store", result_store).stdout == "report.html\n"
    cli("results", "--store", result_store, "--json", "records.json")
    records = {record["descriptor"]: record for record in json.loads(Path("records.json").read_text())}
    # Ties inflate the official score of a constant descriptor, so the report shows its fair score.
    records["flat"]["headline"]["retrieval"] = records["flat"]["fair"]["headline"]["retrieval"]

    page = open_report("report.html")
    names = read_table_column(page, "descriptor")
    assert sorted(names) == sorted([*SPECIAL_CHARACTER_NAMES, "bits", "flat"])

    ranked_records = {name: records[name] for name in names}
    assert_leaderboard_matches_records(page, ranked_records)
    assert_plots_match_records(page, ranked_records)
    assert_leaderboard_is_copied(page, ranked_records, result_store)
    assert_headers_sort_leaderboard(page, ranked_records)
    assert_hover_shows_one_tooltip(page, ranked_records)
    assert_zoomed_pool_chart_has_tick_labels(page)
    assert_legend_toggles_series(page, ranked_records)
    assert_menus_update_plots(page, ranked_records, result_store)
    assert_saved_chart_is_described(page)
    assert_versus_follows_menus(page, ranked_records, result_store)
    assert_worst_queries_follow_menus(page, result_store)
    assert_phone_layout_is_usable(page, ranked_records)
    assert page.find_all("img[onerror]") == []


@pytest.fixture(scope="module")
def all_sequence_results(tmp_path_factory):
    """Matching of LONG_NAMES on 116 sequences; and `partial`, which has only retrieval."""
    directory = tmp_path_factory.mktemp("all_sequences")
    patch_counts = dict.fromkeys(official.PATCH_COUNTS, 6)
    tasks_directory = synthetic.write_tasks(directory / "tasks", patch_counts)
    options = {"split": "full", "tasks_dir": tasks_directory, "store": directory / "store"}
    sources = {name: synthetic.make_descriptors(seed, 4, patch_counts) for seed, name in enumerate(LONG_NAMES)}
    scores = extract_scores(hpdask.evaluate(sources, task=["matching", "retrieval"], **options))
    partial_score = replace(scores[0].select_tasks(["retrieval"]), descriptor="partial")
    return build_dataset([*scores, partial_score], "official")


def test_report_with_116_sequences_long_names_and_a_missing_task(all_sequence_results, open_report):
    page = open_report(hpdask.report(all_sequence_results, order=LONG_NAMES))
    labels = page.read_texts(".legend.shared label")
    assert ["lr=0.1" in labels[0], "lr=0.3" in labels[1], labels[2]] == [True, True, "partial"]
    for title in (PANELS, HEAT_MAP):
        assert read_tick_labels(page, find_figure(page, title), "left") == labels
    assert_versus_matches_compare(page, all_sequence_results, *zip(LONG_NAMES, labels, strict=False))

    figure = find_figure(page, VERSUS)
    script = f"""figure => {LIST_VIEWS_JS}(figure).map(view => {{
        const fontSize = parseInt(view.model.left[0].major_label_text_font_size)
        return [fontSize, view.frame.y_scale.compute(1) - view.frame.y_scale.compute(0)]
    }})"""
    for width in (DESKTOP_WIDTH, PHONE_WIDTH):
        if width == PHONE_WIDTH:
            resize_to_phone(page)
        assert sorted(read_tick_labels(page, figure, "left")) == sorted(official.PATCH_COUNTS)
        assert all(12 <= font_size < row_height for font_size, row_height in page.evaluate(script, figure))
    page.set_width(DESKTOP_WIDTH)

    section = page.find(".versus")
    assert_versus_matches_compare(page, all_sequence_results, (LONG_NAMES[1], labels[1]), ("partial", "partial"))
    assert read_test_rows(page)[0] == ["matching", "not scored"]
    assert page.read_texts("output", within=section) == ["partial is not scored on matching."]
    assert not figure.is_displayed()
    choose_options(page, section, task="retrieval")
    assert figure.is_displayed()
    assert page.read_texts("output", within=section) == [""]


def test_menus_of_costly_sections_are_limited(result_store, monkeypatch):
    monkeypatch.setattr(versus, "_MAX_ROW_COUNT", 2)
    monkeypatch.setattr(queries, "_MAX_ROW_COUNT", 2)
    page = hpdask.report("bits", "=1+1", "flat", task="retrieval", order="flat", store=result_store).read_text()
    assert page.count("the first 2 descriptors; add others with order=.") == 2
    assert re.findall(r'<option value="\d"[^>]*>([^<]*)', page) == ["flat", "bits"] * 3


@pytest.fixture(scope="module")
def two_split_store(synthetic_data, tmp_path_factory):
    """Matching on split `full`; and on split `a`, one descriptor's verification and another's retrieval."""
    store = tmp_path_factory.mktemp("two_splits") / "store"
    options = {"tasks_dir": synthetic_data / "tasks", "store": store}
    hpdask.evaluate(synthetic_data / "mydesc", split="full", task="matching", **options)
    hpdask.evaluate(synthetic_data / "mydesc", task="verification", **options)
    hpdask.evaluate(synthetic.make_descriptors(1), name="other", task="retrieval", **options)
    return store


def test_report_supports_several_tables_with_missing_tasks(two_split_store, open_report):
    page = open_report(hpdask.report(store=two_split_store, out="two.html"))
    assert sorted(page.read_texts("h1")) == ["HPatches, split a", "HPatches, split full"]
    assert "Worst queries" not in page.find("main").get_property("innerText")


def test_plots_reject_several_tables_and_missing_tasks(two_split_store, monkeypatch):
    monkeypatch.setenv("HPDASK_STORE", str(two_split_store))
    with pytest.raises(hpdask.HpdaskError, match="table=2: split"):
        plots.panels()
    with pytest.raises(hpdask.HpdaskError, match="no verification"):
        plots.roc(split="full")
    with pytest.raises(hpdask.HpdaskError, match="does not hold"):
        plots.overlap(split="full")
    assert hpdask.report(out="two.png").stat().st_size


def test_chart_includes_published_rows(cli, official_result_store, open_report):
    cli("report", "--published", "orb", "--store", official_result_store)
    page = open_report("report.html")
    labels, texts = (read_source_column(page, find_figure(page, PANELS), "bars", name) for name in ("label", "text"))
    assert sorted(labels) == ["orb (published)", "sift"]
    assert dict(zip(labels, texts, strict=True))["orb (published)"] == "13.86"
    assert "iago-suarez" in page.find("main").get_property("innerText")


def test_report_omits_patches_that_the_descriptor_does_not_describe(descriptor_directory, tasks_directory):
    hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory)
    unrelated_patches = {name: np.zeros((16, 3, 65, 65), np.uint8) for name in synthetic.PATCH_COUNTS}
    patch_sets.write_patch_set(Store.from_location(None), unrelated_patches)
    assert "<h2>Worst queries" not in hpdask.report().read_text()
