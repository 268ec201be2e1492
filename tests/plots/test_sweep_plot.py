"""`plots.sweep`."""

from dataclasses import replace

import numpy as np
import pytest

import hpdask
from hpdask import plots
from hpdask.analysis.dataset import build_dataset
from hpdask.analysis.extraction import extract_scores
from tests.plots.helpers import get_plot_data


@pytest.fixture(scope="module")
def runs(result_store):
    return hpdask.results(store=result_store, task="matching").assign_coords(
        method=("descriptor", ["@x<b>"] * 4 + ["other"] * 2),
        epoch=("descriptor", [10, 2, 10, 2, 5, np.nan]),
        seed=("descriptor", [1, 1, 2, 2, 1, 1]),
    )


def test_line_has_the_mean_and_deviation_at_each_x(runs, caplog):
    plot = plots.sweep(runs, x="epoch", group_by="method", noise="hard")
    values = 100 * runs.by_noise.sel(noise="hard").values.ravel()
    pairs = values[[[1, 3], [0, 2]]]
    data = get_plot_data(plot, "@x<b>")
    assert (data["x"], data["runs"]) == ([2, 10], [2, 2])
    assert data["value"] == pytest.approx(pairs.mean(axis=1))
    assert data["high"] == pytest.approx(pairs.mean(axis=1) + pairs.std(axis=1, ddof=1))
    assert get_plot_data(plot, "other")["value"] == pytest.approx([values[4]])
    assert sorted(item.label.value for item in plot.legend.items) == ["@x<b>", "other"]
    assert f"a number for epoch: {runs.descriptor.values[5]}" in caplog.text


def test_transforms_are_separate_points_of_one_line_against_bytes(runs):
    (score,) = extract_scores(runs.sel(descriptor="bits"))
    scores = [replace(score, dim=dim, transform=f"truncate:{dim}") for dim in (16, 8, 7)]
    data = get_plot_data(plots.sweep(build_dataset(scores, "official")), "bits")
    assert (data["x"], data["runs"]) == ([1, 1, 2], [1, 1, 1])


def test_key_is_not_typeset_as_tex(runs):
    plot = plots.sweep(runs.rename({"epoch": "$$x$$"}), x="$$x$$")
    assert plot.xaxis.axis_label.text == "$$x$$"


@pytest.mark.parametrize(("key", "message"), [("step", "choose from epoch, method, seed"), ("method", "has a number")])
def test_key_without_numbers_is_rejected(runs, key, message):
    with pytest.raises(hpdask.HpdaskError, match=message):
        plots.sweep(runs, x=key)


def test_binarized_line_is_labelled_by_its_transform(runs):
    (score,) = extract_scores(runs.sel(descriptor="a|b_c"))
    scores = [score]
    for dim in (8, 16):
        scores.append(replace(score, dim=dim, value_bits=1, distance="hamming", transform=f"truncate:{dim},binarize"))
    plot = plots.sweep(build_dataset(scores, "official"))
    assert [item.label.value for item in plot.legend.items] == ["a|b_c", "a|b_c (binarize)"]
    assert get_plot_data(plot, "a|b_c (binarize)")["x"] == [1, 2]


def test_labels_order_and_colors_refer_to_groups(runs):
    plot = plots.sweep(runs, x="epoch", group_by="method", labels="other=B", order="other", colors="other=red")
    assert [item.label.value for item in plot.legend.items] == ["B", "@x<b>"]
    assert {renderer.glyph.line_color for renderer in plot.select(name="B")} == {"#FF0000"}
