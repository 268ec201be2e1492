"""`hpdask describe`, with built-in descriptors and with models that are imported by name."""

import os
import pickle
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import hpdask
from hpdask.patches.builtin_descriptors import BUILTINS
from hpdask.pipeline import builtin_graph
from hpdask.store import patch_sets
from hpdask.store.backend import Store
from tests.helpers import patch_data
from tests.helpers.servers import start_dask_cluster
from tests.pipeline.helpers import read_reference_patches

SMALL_PATCH_COUNTS = {"i_one": 6, "i_two": 5, "v_one": 7, "v_two": 4}

MODEL_TEMPLATE = """
from settings import STEP

def describe(batch):
    return batch[:, ::STEP, {column}].reshape(len(batch), -1)
"""


def store_small_patch_set(seed):
    patch_sets.write_patch_set(Store.from_location(None), patch_data.make_patch_arrays(seed, SMALL_PATCH_COUNTS))


def compute_expected_builtins(patch, sift, orb):
    """Return every built-in descriptor of one patch, by name, computed directly with OpenCV and NumPy."""
    centre = cv2.KeyPoint()
    centre.pt = (32.5, 32.5)
    centre.size = 65 / 5.303
    _, (sift_row,) = sift.compute(patch, [centre])
    small_patch = cv2.resize(patch, (33, 33), interpolation=cv2.INTER_AREA)
    _, (orb_row,) = orb.compute(small_patch, [cv2.KeyPoint(16, 16, 31, 0)])
    upsampled_patch = patch.repeat(6, axis=0).repeat(6, axis=1)
    block_means = upsampled_patch.reshape(6, 65, 6, 65).mean(axis=(1, 3)).ravel()
    return {
        "sift": sift_row,
        "rootsift": np.sqrt(sift_row / sift_row.sum()),
        "orb": orb_row,
        "meanstd": np.float32([patch.mean(), patch.std()]),
        "resize": (block_means - block_means.mean()) / block_means.std(),
    }


def test_builtins_equal_a_per_patch_computation_on_real_patches(cli, reference_data):
    opencv_thread_count = cv2.getNumThreads()
    cli("ingest", reference_data / "patches/v_calder")
    cli("describe", *BUILTINS)
    assert cv2.getNumThreads() == opencv_thread_count
    sift = cv2.SIFT_create()
    orb = cv2.ORB_create(edgeThreshold=15)
    patches = read_reference_patches(reference_data).reshape(-1, 65, 65)
    expected_by_patch = [compute_expected_builtins(patch, sift, orb) for patch in patches]
    for name in BUILTINS:
        stored_rows = patch_data.read_stored_descriptor(name)["v_calder"].reshape(len(patches), -1)
        expected_rows = [rows_by_name[name] for rows_by_name in expected_by_patch]
        tolerance = 1e-4 if name == "resize" else 0
        np.testing.assert_allclose(stored_rows, expected_rows, rtol=0, atol=tolerance)
    expected_distances = dict.fromkeys(BUILTINS, "l2") | {"orb": "hamming"}
    assert hpdask.list_descriptors().distance.to_dict() == expected_distances


@pytest.mark.parametrize("name", BUILTINS)
def test_uniform_patches_give_zeros_and_not_nan(name):
    builtin = BUILTINS[name]
    rows = builtin.compute(np.uint8([0, 77, 255]).repeat(65 * 65).reshape(3, 65, 65))
    if builtin.postprocess:
        rows = builtin.postprocess(rows)
    assert rows.shape == (3, builtin.dim)
    if name == "meanstd":
        rows = rows[:, 1]  # the standard deviation
    assert not rows.any()


def test_builtin_resumes_after_an_interrupt_and_repairs_a_missing_chunk(cli, pixels, monkeypatch):
    strips_per_sequence = 16
    interrupted_call = 40
    describe_strip = builtin_graph._describe_strip
    calls = []

    def record_call(*arguments):
        calls.append(arguments)
        if len(calls) == interrupted_call:
            raise KeyboardInterrupt
        return describe_strip(*arguments)

    monkeypatch.setattr(builtin_graph, "_describe_strip", record_call)
    with pytest.raises(KeyboardInterrupt):
        hpdask.describe("meanstd", threads=1)
    cli.assert_rejected("evaluate", "meanstd", expected_message="nor a name in the store")
    assert "resuming, with 2 sequences" in cli("describe", "meanstd").stderr
    cli("describe", "meanstd", "again=meanstd")
    assert len(calls) == interrupted_call + 2 * strips_per_sequence

    next(Path("hpdask.zarr/sequences").glob("*/descriptors/c.0.0.0")).unlink()
    cli("describe", "meanstd")
    assert len(calls) == interrupted_call + 3 * strips_per_sequence
    stored_means = patch_data.read_stored_descriptor("meanstd")["v_one"][..., 0]
    np.testing.assert_allclose(stored_means, pixels["v_one"].mean(axis=(2, 3)), rtol=1e-6)


def test_split_is_described_first_and_the_other_sequences_later(cli, pixels):
    cli("describe", "resize", "--split", "holdout")
    assert list(patch_data.read_stored_descriptor("resize")) == ["i_one", "v_one"]
    cli("describe", "resize")
    assert "pcapl" in cli("evaluate", "resize", "--split", "holdout", "--normalize", "pcapl").stdout
    cli.assert_rejected("describe", "resize", "--split", "a", expected_message="lack i_ajuntament")


def test_describing_a_split_keeps_the_other_sequences_only_if_the_model_is_unchanged():
    store_small_patch_set(seed=0)
    hpdask.tasks()
    for row_index, split, expected_sequence_count in [(0, None, 4), (0, "holdout", 4), (40, "holdout", 2)]:
        Path("net.py").write_text(f"def select_row(patches):\n    return patches[:, {row_index}]\n")
        hpdask.describe("net=net.py:select_row", split=split)
        assert hpdask.list_descriptors().sequences.item() == expected_sequence_count


def test_descriptor_of_replaced_patches_does_not_share_the_scores_of_its_copy():
    store_small_patch_set(seed=0)
    hpdask.describe("meanstd")
    hpdask.export("meanstd", "copy")
    store_small_patch_set(seed=1)
    hpdask.tasks()
    hpdask.evaluate("copy")
    assert list(hpdask.results().descriptor) == ["copy"]


@pytest.mark.parametrize("executor", ["threads", "workers", "scheduler"])
def test_model_source_is_reloaded_in_every_run(cli, pixels, executor, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "settings", raising=False)
    Path("settings.py").write_text("STEP = 13")

    def assert_edit_takes_effect(*options):
        for column in (10, 30):
            Path("network.py").write_text(MODEL_TEMPLATE.format(column=column))
            os.utime("network.py", (0, 0))  # simulates an edit within one second, which the bytecode cache misses
            assert "runs in this process" not in cli("describe", "net=network:describe", *options).stderr
            expected_arrays = {sequence: stack[:, :, ::13, column] for sequence, stack in pixels.items()}
            np.testing.assert_equal(patch_data.read_stored_descriptor("net"), expected_arrays)

    if executor == "scheduler":
        with start_dask_cluster(tmp_path) as scheduler_file:
            assert_edit_takes_effect("--scheduler", scheduler_file)
            Path("settings.py").write_text("STEP = 5")
            cli("describe", "net=network:describe", "meanstd", "--scheduler", scheduler_file)
            assert hpdask.list_descriptors().dim.to_dict() == {"meanstd": 2, "net": 13}
    else:
        assert_edit_takes_effect(f"--{executor}", 1)


def test_invalid_describers_and_options_are_rejected(cli, pixels):
    Path("network.py").write_text("number = 3\ndef describe(batch):\n    return batch[:, 0]\n")
    Path("faulty.py").write_text("\n1 / 0\n")
    expected_messages = {
        "surf": "neither a built-in",
        "net=absent:describe": "No module named 'absent'",
        "net=network:absent": "has no attribute 'absent'",
        "net=network:number": "must be a function",
        "net=faulty.py:describe": "line 2: ZeroDivisionError",
        "net=network:describe --device cuda": "--device is for a torch.nn.Module",
        "net=network:describe --batch-size 0": "1 or more",
        "net=network:describe net=sift": "a name of its own",
        "sift --patch-size 32": "the built-ins take none",
        "sift --memory-limit 10MB": "needs at least",
    }
    for arguments, expected_message in expected_messages.items():
        cli.assert_rejected("describe", *arguments.split(), expected_message=expected_message)
    cli("describe", "net=meanstd")
    cli.assert_rejected(
        "describe", "net=network.py:describe", "resize", expected_message=["net is taken", "resize: stored 4 sequences"]
    )
    cli("describe", "net=network.py:describe", "--overwrite", "--distance", "l1")
    assert "distance l1" in cli("evaluate", "net").stdout


def test_partial_failure_carries_the_stored_names_and_each_error():
    store_small_patch_set(seed=0)
    models = {"faulty": lambda batch: 1 / 0, "valid": lambda batch: batch[:, 0]}
    with pytest.raises(hpdask.HpdaskError) as error_info:
        hpdask.describe(models, "meanstd")
    for error in (error_info.value, pickle.loads(pickle.dumps(error_info.value))):
        assert error.results == ["valid", "meanstd"]
        assert list(error.errors) == ["faulty"]
        assert "ZeroDivisionError" in str(error.errors["faulty"])
    assert list(hpdask.list_descriptors().index) == ["meanstd", "valid"]
