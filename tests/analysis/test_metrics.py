"""Flattening a results Dataset with `get_metrics`."""

import numpy as np
import pytest
import synthetic
import xarray as xr

import hpdask
from hpdask.api.results import get_metrics
from tests.helpers import oracle

#: Integer values, so that the two tie orders differ.
ARRAYS = {name: np.rint(rows[..., :3] / rows.std()) for name, rows in synthetic.make_descriptors().items()}


@pytest.fixture(scope="module")
def scores(synthetic_data, tmp_path_factory):
    """`coarse` has every task and a large pool on split a, and `other` has only matching on split full."""
    store = tmp_path_factory.mktemp("metrics") / "store"
    options = {"tasks_dir": synthetic_data / "tasks", "store": store}
    hpdask.evaluate(ARRAYS, name="coarse", pool="refs", **options)
    hpdask.evaluate(synthetic.make_descriptors(1), name="other", task="matching", split="full", **options)
    return {ties: hpdask.results(store=store, ties=ties) for ties in oracle.TIE_ORDERS}


@pytest.mark.parametrize("ties", oracle.TIE_ORDERS)
def test_metrics_match_the_oracle(scores, synthetic_data, ties):
    reference = oracle.Oracle(ARRAYS, synthetic_data / "tasks", "a")
    expected_scores = reference.score_all_tasks()
    order_index = oracle.TIE_ORDERS.index(ties)
    by_noise = {
        "a/verification": expected_scores.verification_ap[0, order_index].mean(axis=1),
        "a/matching": expected_scores.matching_ap[0].mean(axis=(0, 2)),
        "a/retrieval": expected_scores.query_ap[0, order_index].mean(axis=(0, 2)),
        "a/retrieval/refs": reference.score_retrieval(["refs"])[0, order_index].mean(axis=(0, 2)),
    }
    expected = {key: values.mean() for key, values in by_noise.items()}
    for key, values in by_noise.items():
        expected |= {f"{key}/{noise}": value for noise, value in zip(oracle.NOISES, values, strict=True)}
    metrics = get_metrics(scores[ties].sel(descriptor="coarse"))
    assert metrics == pytest.approx(expected, abs=1e-9)
    assert set(map(type, metrics.values())) == {float}


def test_keys_have_a_prefix_only_for_several_descriptors(scores):
    matching = scores["official"].sel(task="matching", noise="hard")
    metrics = get_metrics(matching)
    expected_keys = {"coarse/a/matching", "coarse/a/matching/hard", "other/full/matching", "other/full/matching/hard"}
    assert metrics.keys() == expected_keys
    assert get_metrics(matching.sel(descriptor=["other"], split="full")) == {
        "full/matching": metrics["other/full/matching"],
        "full/matching/hard": metrics["other/full/matching/hard"],
    }


def test_large_pool_has_no_mean_over_selected_noise_levels(scores):
    metrics = get_metrics(scores["fair"].sel(descriptor="coarse", task="retrieval", noise=["easy"]))
    assert metrics.keys() == {"a/retrieval", "a/retrieval/easy", "a/retrieval/refs/easy"}


@pytest.mark.parametrize(
    ("transform", "expected_message"),
    [
        (lambda dataset: dataset.headline, "type DataArray"),
        (lambda dataset: dataset.sel(split="a", drop=True), "'split' is missing"),
        (lambda dataset: dataset.expand_dims(epoch=[1, 2]), "unexpected dimension 'epoch'"),
        (lambda dataset: xr.concat([dataset, dataset], "descriptor"), "two scores have the key"),
    ],
)
def test_ambiguous_input_is_rejected(scores, transform, expected_message):
    with pytest.raises(hpdask.HpdaskError, match=expected_message):
        get_metrics(transform(scores["official"]))


def test_retrieval_score_of_a_constant_descriptor_gives_a_warning(synthetic_data, caplog):
    constant = {name: np.ones_like(rows) for name, rows in ARRAYS.items()}
    scores = hpdask.evaluate(constant, task="retrieval", tasks_dir=synthetic_data / "tasks")
    assert get_metrics(scores)["a/retrieval"] == 1
    assert "ties inflate the retrieval score of arrays on split a" in caplog.text
