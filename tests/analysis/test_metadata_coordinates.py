"""Metadata and the time of scoring, as coordinates of a results Dataset."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import hpdask
from hpdask.analysis import selection
from hpdask.analysis.dataset import build_dataset
from hpdask.analysis.dataset_schema import RESERVED_NAMES
from hpdask.analysis.extraction import extract_scores

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning")

METADATA = [
    {"method": "nce", "seed": 1, "epoch": 3, "rate": 0.1, "ema": True, "step": 2**40},
    {"method": "triplet", "seed": 2, "ema": False, "step": 1},
    {"seed": 3, "epoch": 4, "ema": True, "step": 2},
]
TIMES = [1_800_000_000, 1_700_000_001, None]


@pytest.fixture(scope="module")
def scores(variant_store):
    (score,) = selection.select_scores(["partial"], "a", None, variant_store)
    return [
        replace(score, descriptor=f"run{index}", metadata=metadata, scored_at=time)
        for index, (metadata, time) in enumerate(zip(METADATA, TIMES, strict=True))
    ]


def assert_has_metadata(dataset):
    extracted_scores = extract_scores(dataset)
    assert [score.metadata for score in extracted_scores] == METADATA
    assert [score.scored_at for score in extracted_scores] == TIMES


def test_each_key_is_a_coordinate_with_missing_values(scores):
    dataset = build_dataset(scores, "official")
    assert dataset.method.dims == ("descriptor",)
    assert dataset.method.values.tolist() == ["nce", "triplet", ""]
    np.testing.assert_array_equal(dataset.epoch, [3, np.nan, 4])
    assert dataset.scored_at.sel(descriptor="run0", split="a") == np.datetime64("2027-01-15T08:00:00")
    assert_has_metadata(dataset)
    assert extract_scores(dataset.sel(descriptor="run1", task="matching"))[0].metadata == METADATA[1]


def test_every_other_name_in_a_dataset_is_reserved(variant_store):
    dataset = hpdask.results(store=variant_store)
    assert {*dataset.variables, *dataset.dims} == RESERVED_NAMES - {"bytes"}


def test_coordinates_survive_zarr_and_netcdf(scores):
    dataset = build_dataset(scores, "official")
    dataset.to_zarr("scores.zarr")
    assert_has_metadata(xr.load_dataset("scores.zarr", engine="zarr"))
    dataset.to_netcdf("scores.nc")
    assert_has_metadata(xr.load_dataset("scores.nc"))


def test_coordinates_survive_concatenation(scores):
    dataset = build_dataset(scores, "official")
    assert_has_metadata(xr.concat([dataset.isel(descriptor=index) for index in range(3)], "descriptor"))


def test_results_joins_datasets_with_different_keys(scores):
    assert_has_metadata(hpdask.results([build_dataset([score], "official") for score in scores]))


def test_different_times_allow_arithmetic_and_concatenation(scores):
    first, second = (build_dataset([replace(scores[0], scored_at=time)], "official") for time in TIMES[:2])
    assert (first.headline - second.headline).item() == 0
    assert [score.scored_at for score in extract_scores(xr.concat([first, second], "descriptor"))] == TIMES[:2]


def test_assigned_coordinates_are_metadata(scores):
    dataset = build_dataset([replace(score, metadata={}) for score in scores], "official")
    dataset = dataset.assign_coords(loss=("descriptor", ["a", None, "b"]), rate=np.float32(0.1))
    expected = [{"loss": "a", "rate": 0.1}, {"rate": 0.1}, {"loss": "b", "rate": 0.1}]
    assert [score.metadata for score in extract_scores(dataset)] == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [([2**63 + 1, 1], [str(2**63 + 1), "1"]), (["best", 3.0], ["best", "3"]), ([True, None], ["True", ""])],
)
def test_values_without_a_common_numeric_dtype_become_text(scores, values, expected):
    runs = [
        replace(score, metadata={} if value is None else {"key": value})
        for score, value in zip(scores, values, strict=False)
    ]
    assert build_dataset(runs, "official")["key"].values.tolist() == expected


def test_one_label_with_two_values_is_rejected(scores):
    other_split = replace(scores[0], split="b", metadata={"seed": 2})
    with pytest.raises(hpdask.HpdaskError, match="run0 has seed=1 on one split and seed=2 on split b"):
        build_dataset([scores[0], other_split], "official")
