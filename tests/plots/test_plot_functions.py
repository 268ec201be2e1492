"""The public plot functions."""

import re
import shutil

import numpy as np
import pytest
import synthetic
from bokeh.models import SaveTool
from bokeh.plotting import figure

import hpdask
from hpdask import plots
from tests.plots.helpers import assert_shows_patch, decode_image_url, get_plot_data


def collect_colors(plot, label):
    """Return the colours that `plot` uses for a descriptor."""
    colors = {
        renderer.glyph.line_color for renderer in plot.select(name=label) if hasattr(renderer.glyph, "line_color")
    }
    for renderer in plot.renderers:
        data = renderer.data_source.data
        if "color" in data and "label" in data:
            labeled_colors = zip(data["label"], data["color"], strict=True)
            colors.update(color for row_label, color in labeled_colors if row_label == label)
    return colors


def assert_tooltip_columns_exist(plot):
    assert plot.hover
    for tool in plot.hover:
        columns = {column for _, template in tool.tooltips for column in re.findall(r"@(\w+)", template)}
        assert columns
        assert tool.renderers
        for renderer in tool.renderers:
            assert columns <= renderer.data_source.data.keys()


def test_every_plot_is_a_figure_with_tooltips_and_consistent_colors(result_store):
    results = hpdask.results(store=result_store)
    colors_by_plot = {}
    for name in plots.__all__:
        options = {"a": "bits", "b": "flat"} if name == "versus" else {}
        plot = getattr(plots, name)(results, store=result_store, **options)
        assert isinstance(plot, figure)
        assert_tooltip_columns_exist(plot)
        assert plot.select_one({"type": SaveTool}).filename.split("-")[0] in plot.title.text.text.lower()
        if name == "versus":  # "bits" is better on every sequence
            colors_by_plot[name] = set(get_plot_data(plot, "versus")["color"])
        elif name not in ("heat_map", "worst_queries"):  # these have no colour per descriptor
            colors_by_plot[name] = collect_colors(plot, "bits")
    (color,) = colors_by_plot["panels"]
    assert colors_by_plot == {name: {color} for name in colors_by_plot}


@pytest.mark.parametrize("name", ["a|b_c", "bits", "flat"])
def test_areas_under_the_curves_equal_the_scores(result_store, name):
    subset = {"noise": "tough", "negatives": "intra"}
    scores = hpdask.results(name, store=result_store, ties="fair").squeeze().sel(subset)
    expected_areas = {plots.roc: scores.verification_auc, plots.precision_recall: scores.verification_ap}
    for plot_function, expected_area in expected_areas.items():
        curve = get_plot_data(plot_function(name, store=result_store, **subset), name)
        assert np.trapezoid(curve["y"], curve["x"]) == pytest.approx(expected_area.item(), abs=0.003)


def test_pools_are_plotted_at_their_actual_size(result_store):
    points = get_plot_data(plots.pools("bits", store=result_store), "bits")
    scores = hpdask.results("bits", store=result_store).squeeze()
    assert points["pool"][0] == "100"
    assert points["size"][0] == 100
    assert points["pool"][-1] == "all"
    assert 16 * 289 < points["size"][-1] < 16 * 346 + 5
    assert points["value"] == pytest.approx(100 * scores.retrieval_ap.mean("noise").values)


def test_overlap_curve_increases_and_averages_to_the_success_rate(result_store):
    scores = hpdask.results("a|b_c", store=result_store, ties="fair").squeeze()
    points = get_plot_data(plots.overlap("a|b_c", store=result_store), "a|b_c")
    assert points["success"][-1] > points["success"][0] + 30
    expected_mean = 100 * scores.matching_success.weighted(scores.patches).mean().item()
    assert np.average(points["success"], weights=points["match_count"]) == pytest.approx(expected_mean, abs=0.5)


def test_worst_queries_show_the_nearest_patches_and_the_outranked_positives(result_store, tasks_directory):
    scores = hpdask.results("a|b_c", store=result_store, ties="fair").squeeze()
    query_ap = scores.query_ap.sel(noise="hard").drop_sel(pool="all").isel(pool=-1)
    worst_query = scores.isel(query=query_ap.values.argmin())
    sequence = worst_query.query_sequence.item()
    patch = int(worst_query.query_patch)
    search_options = {"pool": 20000, "noise": "hard", "split": "full", "tasks_dir": tasks_directory}
    neighbors = hpdask.find_neighbors(
        "a|b_c", sequence=sequence, patch=patch, k=5, store=result_store, **search_options
    )
    assert not neighbors.is_correct.all()
    expected_cells = [("query", sequence, "ref", patch)]
    for rank, row in enumerate(neighbors.itertuples(), 1):
        expected_cells.append(
            (f"#{rank} {'correct' if row.is_correct else 'wrong'}", row.sequence, row.image, row.patch)
        )
    outranked_images = sorted({"h1", "h2", "h3", "h4", "h5"} - set(neighbors.image))
    expected_cells += [("correct", sequence, image, patch) for image in outranked_images]

    plot = plots.worst_queries(store=result_store, of="a|b_c", noise="hard")
    assert get_plot_data(plot, "titles")["text"][0] == f"{sequence}, patch {patch}: AP {100 * query_ap.min():.2f}%"
    columns = get_plot_data(plot, "worst_queries")
    for index, (role, sequence, image, patch) in enumerate(expected_cells):
        assert columns["text"][index] == f"{role}\n{sequence}\n{image}, {patch}"
        assert_shows_patch(decode_image_url(columns["url"][index]), result_store, columns["text"][index])


def test_worst_queries_without_stored_values_show_only_the_positives(result_store, tasks_directory):
    shutil.copytree(result_store, "store")
    options = {"split": "full", "task": "retrieval", "tasks_dir": tasks_directory, "store": "store"}
    hpdask.evaluate(synthetic.make_descriptors(), name="light", keep="scores", **options)
    plot = plots.worst_queries("light", store="store")
    assert {text.split()[0] for text in get_plot_data(plot, "worst_queries")["text"]} == {"query", "correct"}
    assert "the wrong patches are not shown" in plot.below[-1].text.text


def test_dataset_selection_can_be_mixed_with_stored_names(result_store):
    selection = hpdask.results("bits", "a|b_c", store=result_store).sel(descriptor=["bits"])
    actual_plot = plots.sizes(selection, "flat", store=result_store)
    expected_plot = plots.sizes("bits", "flat", store=result_store)
    assert {renderer.name for renderer in actual_plot.renderers} == {"bits", "flat"}
    for name in ("bits", "flat"):
        assert get_plot_data(actual_plot, name)["value"] == get_plot_data(expected_plot, name)["value"]


def test_versus_accepts_a_label_that_spells_out_the_defaults(result_store):
    expected_plot = plots.versus(a="bits", b="flat", store=result_store)
    plot = plots.versus(a="bits (l2, trapezoid)", b="flat", store=result_store)
    assert plot.title.text.text == expected_plot.title.text.text
    assert "bits" in plot.title.text.text


def test_plots_use_the_pools_of_the_matlab_protocol(result_store, tasks_directory):
    shutil.copytree(result_store, "store")
    options = {"split": "full", "task": "retrieval", "tasks_dir": tasks_directory, "store": "store"}
    results = hpdask.evaluate("a|b_c", protocol="matlab", pool=100, ties="fair", **options)
    scores = results.squeeze()
    points = get_plot_data(plots.pools(results), "a|b_c")
    assert points["value"] == pytest.approx(100 * scores.retrieval_ap.mean("noise").sel(pool=["100", "20000"]).values)
    title = get_plot_data(plots.worst_queries(results, store="store"), "titles")["text"][0]
    assert title.endswith(f"AP {100 * scores.query_ap.sel(noise='easy', pool='20000').min():.2f}%")
