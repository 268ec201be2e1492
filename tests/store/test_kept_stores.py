"""Every release opens the stores of earlier ones.

`stores/format-N.tar.xz` is never regenerated. When the format changes, add the new one's with

    PYTHONPATH=$PWD/examples python -m tests.store.test_kept_stores
"""

import json
import os
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest
import synthetic
import zarr

import hpdask
from hpdask.analysis import selection
from hpdask.store import descriptors, patch_sets
from hpdask.store.backend import FORMAT, Store
from tests.helpers import patch_data
from tests.helpers.environment import snapshot_files
from tests.helpers.records import flatten_tree

ARCHIVE_DIRECTORY = Path(__file__).resolve().parents[1] / "stores"
PATCH_COUNTS = {"i_one": 6, "i_two": 5, "v_one": 7, "v_two": 4}

EVALUATIONS = [
    {"name": "floats", "split": "full", "pool": "all"},
    {"name": "floats", "split": "holdout", "normalize": "pcapl"},
    {"name": "Bits é", "split": "full", "ap": "step"},
    {"name": "meanstd", "split": "full"},
]

#: The evaluations that each format's archive has besides those of the earlier formats.
ADDED_EVALUATIONS = {
    2: [
        {"name": "meanstd", "split": "full", "protocol": "matlab", "pool": 5},
        {"name": "floats", "split": "full", "normalize": "zca", "clip": 0, "normalize_split": "holdout"},
    ],
}


def list_evaluations(version):
    return EVALUATIONS + [item for added in range(2, version + 1) for item in ADDED_EVALUATIONS.get(added, [])]


def run_evaluations(version, **options):
    for evaluation in list_evaluations(version):
        evaluation_options = evaluation | options
        hpdask.evaluate(evaluation_options.pop("name"), **evaluation_options)


def load_score_values():
    """Return the headline and retrieval values of every stored score, keyed by its settings and tie order."""
    scores, errors = selection.load_available_scores([], None, None, None)
    errors.raise_if_any()
    values = {}
    for score in scores:
        for ties in ("official", "fair"):
            key = f"{score.descriptor}, {score.split}, {score.distance}, {score.ap}, {score.normalize}, {ties}"
            values[key] = [*score.get_headlines(ties).values(), *score.get_retrieval_scores(ties).mean(axis=0).tolist()]
    return values


def write_sample_store():
    pixels = patch_data.make_patch_arrays(0, PATCH_COUNTS)
    floats = synthetic.make_descriptors(0, 8, PATCH_COUNTS)
    overlaps = {"v_one": np.linspace(1, 0.5, 16 * 7).reshape(16, 7)}
    patch_sets.write_patch_set(Store.from_location(None), pixels, overlaps)
    hpdask.tasks()
    hpdask.describe("meanstd")
    hpdask.ingest(floats, name="floats")
    hpdask.ingest({name: stack > 0 for name, stack in floats.items()}, name="Bits é", distance="hamming")
    run_evaluations(FORMAT)
    return pixels, floats


def remove_owner_and_time(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def write_archive():
    pixels, floats = write_sample_store()
    inputs = {}
    for sequence in PATCH_COUNTS:
        inputs[f"p {sequence}"] = pixels[sequence]
        inputs[f"f {sequence}"] = floats[sequence]
    np.savez_compressed("written.npz", **inputs)
    Path("shown.json").write_text(json.dumps(load_score_values()))
    with tarfile.open(ARCHIVE_DIRECTORY / f"format-{FORMAT}.tar.xz", "x:xz") as archive:
        for name in sorted(os.listdir()):
            archive.add(name, filter=remove_owner_and_time)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_store_of_a_released_format_is_compatible(cli, version):
    with tarfile.open(ARCHIVE_DIRECTORY / f"format-{version}.tar.xz") as archive:
        archive.extractall(filter="data")
    expected_values = json.loads(Path("shown.json").read_text())
    snapshot = snapshot_files("hpdask.zarr")
    assert len(expected_values) == 2 * len(list_evaluations(version))
    assert hpdask.check() == []
    assert load_score_values() == expected_values
    assert list(hpdask.list_descriptors().index) == ["Bits é", "floats", "meanstd"]

    with np.load("written.npz") as inputs:
        pixels = {sequence: inputs[f"p {sequence}"] for sequence in PATCH_COUNTS}
        floats = {sequence: inputs[f"f {sequence}"] for sequence in PATCH_COUNTS}
    np.testing.assert_equal(patch_data.read_stored_pixels(), pixels)
    np.testing.assert_equal(patch_data.read_stored_descriptor("floats"), floats)
    assert patch_data.load_patch_set().read_overlaps("v_one")[15, 6] == 0.5

    run_evaluations(version)  # result keys are unchanged, so nothing is written
    assert snapshot_files("hpdask.zarr") == snapshot

    hpdask.ingest(floats, name="floats")  # data digests are unchanged, or this would need `overwrite`
    run_evaluations(version, recompute=True)
    recomputed_values = load_score_values()
    assert recomputed_values.keys() == expected_values.keys()
    for key, values in recomputed_values.items():
        np.testing.assert_allclose(values, expected_values[key], rtol=0, atol=1e-9)


def test_format_1_result_has_no_fpr95_until_it_is_recomputed(cli):
    with tarfile.open(ARCHIVE_DIRECTORY / "format-1.tar.xz") as archive:
        archive.extractall(filter="data")
    (record,) = cli.evaluate_json("meanstd")
    assert record["verification"]["easy"]["inter"]["fpr95"] is None
    table = hpdask.table("meanstd", columns="verification,fpr95", intervals=False)
    assert table.splitlines()[2].split()[-1] == "-"
    assert "recompute=True" in table
    old_dataset = hpdask.results("meanstd")
    assert old_dataset.verification_fpr95.isnull().all()

    # A Dataset from before FPR95 and the protocols.
    saved_dataset = old_dataset.drop_vars(["verification_fpr95", "protocol"])
    saved_dataset = saved_dataset.drop_sel(field=["protocol", "train_overlap"])
    assert hpdask.results(saved_dataset).equals(old_dataset)
    assert hpdask.get_metrics(saved_dataset) == hpdask.get_metrics(old_dataset)

    new_dataset = hpdask.evaluate("meanstd", recompute=True)
    assert new_dataset.verification_fpr95.notnull().all()
    assert hpdask.results(new_dataset, saved_dataset).equals(new_dataset)
    assert "recompute=True" not in hpdask.table("meanstd", columns="fpr95")


def collect_attribute_paths(store):
    """Return the path of every attribute in a store's groups, with the group's digest or name left out."""
    attribute_paths = set()
    for metadata_path in Path(store).glob("*/*/zarr.json"):
        top_level_group = metadata_path.parent.parent.name
        for path in flatten_tree(json.loads(metadata_path.read_text())["attributes"]):
            keys = [key for key in path if isinstance(key, str)]
            attribute_paths.add((top_level_group, *keys))
    return attribute_paths


def test_new_store_has_the_attributes_of_its_format():
    with tarfile.open(ARCHIVE_DIRECTORY / f"format-{FORMAT}.tar.xz") as archive:
        archive.extractall("released", filter="data")
    write_sample_store()
    assert collect_attribute_paths("hpdask.zarr") == collect_attribute_paths("released/hpdask.zarr") != set()


def test_upgrade_from_format_1_rewrites_no_chunk():
    with tarfile.open(ARCHIVE_DIRECTORY / "format-1.tar.xz") as archive:
        archive.extractall(filter="data")
    chunks = {path: path.stat().st_ino for path in Path("hpdask.zarr/sequences").glob("*/descriptors/*")}
    with np.load("written.npz") as inputs:
        floats = {sequence: inputs[f"f {sequence}"] for sequence in PATCH_COUNTS}
    hpdask.ingest(floats, name="copy")
    assert {path: path.stat().st_ino for path in Path("hpdask.zarr/sequences").glob("*/descriptors/*")} == chunks
    for marker_path in [Path("hpdask.zarr/zarr.json"), *Path("hpdask.zarr").glob("*/zarr.json")]:
        assert json.loads(marker_path.read_text())["attributes"] == {"hpdask_format": FORMAT}

    # A repair leaves one descriptor with sequences of both formats.
    sequence_path = descriptors.require_descriptor(Store.from_location(None), "floats").sequences["i_one"].path
    Path("hpdask.zarr", sequence_path, "descriptors/c.3.0.0").unlink()
    hpdask.ingest(floats, name="floats")
    assert hpdask.check() == []
    np.testing.assert_equal(patch_data.read_stored_descriptor("floats"), floats)
    np.testing.assert_equal(zarr.open_array(f"hpdask.zarr/{sequence_path}/descriptors")[:], floats["i_one"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        write_archive()
