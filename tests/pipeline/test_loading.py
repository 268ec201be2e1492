"""Loading labelled arrays from the store, and scoring labelled arrays."""

from pathlib import Path

import distributed
import numpy as np
import pytest
import synthetic
from synthetic import IMAGES

import hpdask
from hpdask import HpdaskError
from tests.helpers import patch_data

ARRAYS = synthetic.make_descriptors(dim=4)


def assert_stored_equal(name, expected_arrays):
    stored = patch_data.read_stored_descriptor(name)
    assert stored.keys() == expected_arrays.keys()
    for sequence, stack in expected_arrays.items():
        assert np.array_equal(stored[sequence], stack)


@pytest.fixture
def loaded():
    hpdask.ingest(ARRAYS, name="net")
    return hpdask.load_descriptors("net")


def test_loaded_patches_equal_the_input_of_a_function(pixels):
    patches = hpdask.load_patches()
    assert patches.dims == ("image", "patch", "y", "x")
    assert np.array_equal(patches, np.concatenate(list(pixels.values()), axis=1))
    hpdask.describe(lambda batch: batch.reshape(len(batch), -1), name="pixels", patch_size=8)
    resized = hpdask.load_patches(patch_size=8)
    assert resized.dtype == np.uint8
    assert np.array_equal(resized.values.reshape(16, -1, 64), hpdask.load_descriptors("pixels"))


def test_subsets_have_the_listed_sequences(loaded, tasks_directory):
    split = hpdask.list_splits(tasks_dir=tasks_directory)["a"]
    for subset, expected in (*split.items(), (None, split["train"] + split["test"])):
        array = hpdask.load_descriptors("net", split="a", subset=subset, tasks_dir=tasks_directory)
        assert np.array_equal(array, np.concatenate([ARRAYS[sequence] for sequence in expected], axis=1))
    with pytest.raises(HpdaskError, match="subset"):
        hpdask.load_descriptors("net", subset="train")
    with pytest.raises(HpdaskError, match=f"not stored: {hpdask.list_splits()['a-val']['test'][0]}"):
        hpdask.load_descriptors("net", split="a-val", subset="test")


def test_labels_determine_the_order(loaded, tasks_directory):
    order = np.random.default_rng(0).permutation(loaded.sizes["patch"])
    shuffled = loaded.sortby("image").isel(patch=order).transpose("dim", "patch", "image")
    by_image = {sequence: dict(sorted(zip(IMAGES, stack, strict=True))) for sequence, stack in ARRAYS.items()}
    sources = {"lazy": shuffled, "images": by_image, "groups": dict(iter(shuffled.compute().groupby("sequence")))}
    for name in hpdask.ingest(sources):
        assert_stored_equal(name, ARRAYS)
    expected = hpdask.evaluate("net", tasks_dir=tasks_directory).headline
    for source in (shuffled, by_image):
        assert np.array_equal(hpdask.evaluate(source, tasks_dir=tasks_directory).headline, expected)


def test_images_may_be_tensors(torch):
    tensors = {name: dict(zip(IMAGES, torch.from_numpy(stack), strict=True)) for name, stack in ARRAYS.items()}
    hpdask.ingest(tensors, name="tensors")
    assert_stored_equal("tensors", ARRAYS)


def test_invalid_labels_are_rejected(loaded):
    sources_by_message = {
        "missing image e1": loaded.drop_sel(image="e1"),
        "duplicate image ref": loaded.isel(image=[0, *range(15)]),
        "missing patch_index 0": loaded.isel(patch=slice(1, None)),
        "duplicate patch_index 0": loaded.isel(patch=[0, 0, 1]),
        "needs the coordinate image": loaded.drop_vars("image"),
        "missing image t5": {"i_one": dict.fromkeys(IMAGES[:-1], np.ones((3, 2)))},
    }
    for message, source in sources_by_message.items():
        with pytest.raises(HpdaskError, match=message):
            hpdask.ingest(source, name="invalid")


def test_own_distance_is_never_replaced_by_the_default(tasks_directory):
    hpdask.ingest(ARRAYS, name="net", distance="l1")
    array = hpdask.load_descriptors("net")
    for distance, expected_distance in [(None, "l1"), ("cosine", "cosine")]:
        scores = hpdask.evaluate(array, distance=distance, tasks_dir=tasks_directory)
        expected_scores = hpdask.evaluate("net", distance=distance, tasks_dir=tasks_directory)
        assert scores["distance"].item() == expected_distance
        assert np.array_equal(scores.headline, expected_scores.headline)
    hpdask.ingest(array, name="copy")
    assert hpdask.list_descriptors().loc["copy", "distance"] == "l1"
    with pytest.raises(HpdaskError, match="coordinate distance holds l3"):
        hpdask.evaluate(array.assign_coords(distance="l3"), tasks_dir=tasks_directory)


def test_array_that_is_persisted_on_a_cluster_is_scored(tasks_directory):
    options = {"task": "matching", "tasks_dir": tasks_directory}
    expected_scores = hpdask.evaluate(ARRAYS, name="net", **options)
    with distributed.Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        scores = hpdask.evaluate(hpdask.load_descriptors("net").persist(), **options)
    assert np.array_equal(scores.headline, expected_scores.headline)


def test_wide_integers_are_loaded_exactly():
    words = np.random.default_rng(0).integers(2**64, size=(16, 5, 4), dtype=np.uint64)
    hpdask.ingest({"i_one": words}, name="words")
    assert hpdask.load_descriptors("words").values.tolist() == words.tolist()


def test_missing_chunk_raises_when_it_is_read(loaded):
    paths = Path("hpdask.zarr").glob("sequences/*/descriptors/**/*")
    next(path for path in paths if path.is_file() and path.name != "zarr.json").unlink()
    with pytest.raises(hpdask.DamagedStoreError, match="net is damaged"):
        loaded.compute()


def test_array_computed_from_loaded_patches_scores_like_the_model(pixels):
    arrays = hpdask.load_patches().coarsen(y=13, x=13).mean().stack({"dim": ["y", "x"]})
    expected_scores = hpdask.evaluate(lambda batch: batch.reshape(-1, 5, 13, 5, 13).mean(axis=(2, 4)).reshape(-1, 25))
    assert np.array_equal(hpdask.evaluate(arrays).headline, expected_scores.headline)
