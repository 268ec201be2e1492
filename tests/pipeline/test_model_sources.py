"""Functions and torch modules as sources of descriptors."""

import importlib.util
import signal
import threading
import time

import cv2
import numpy as np
import pytest
from synthetic import IMAGES

import hpdask
from hpdask.pipeline import model_sources
from tests.helpers import patch_data
from tests.helpers.environment import require_or_skip, snapshot_files
from tests.pipeline.helpers import read_reference_patches


def subsample_pixels(batch):
    """Return a 5 × 5 grid of pixels from each patch, as `[n, 25]`."""
    return batch[:, ::13, ::13].reshape(len(batch), -1)


def apply_to_strips(function, pixels):
    return {sequence: np.stack([function(strip) for strip in stack]) for sequence, stack in pixels.items()}


def assert_scores_equal(scores, expected_scores):
    for variable in ("headline", "matching_ap", "query_ap"):
        assert np.array_equal(scores[variable], expected_scores[variable]), variable


def test_evaluate_runs_a_model_in_every_call_and_stores_it_only_if_named(pixels):
    expected_files = snapshot_files("hpdask.zarr")
    column_count = 25

    def run_model(batch):
        return subsample_pixels(batch)[:, :column_count]

    initial_scores = hpdask.evaluate(run_model)
    assert_scores_equal(hpdask.evaluate(apply_to_strips(subsample_pixels, pixels)), initial_scores)
    assert initial_scores.tasks.item().startswith("drawn for")
    assert_scores_equal(hpdask.evaluate(run_model, workers=1), initial_scores)
    column_count = 4
    assert (hpdask.evaluate(run_model).headline < initial_scores.headline).all()
    assert snapshot_files("hpdask.zarr") == expected_files

    named_scores = hpdask.evaluate(run_model, name="net")
    assert_scores_equal(hpdask.results("net"), named_scores)
    column_count = 25
    with pytest.raises(hpdask.HpdaskError, match="overwrite"):
        hpdask.evaluate(run_model, name="net")
    assert_scores_equal(hpdask.evaluate({"net": run_model}, overwrite=True), initial_scores)


def test_function_runs_on_one_thread_and_may_modify_its_batch_and_reuse_its_output(pixels):
    thread_ids = set()
    batch_formats = set()
    batch_sizes = set()
    output_buffer = np.empty((10, 32), np.float32)

    def run_model(batch):
        thread_ids.add(threading.get_ident())
        batch_formats.add((batch.dtype.name, batch.shape[1:]))
        batch_sizes.add(len(batch))
        output_buffer[: len(batch)] = batch[:, 5]
        batch[:] = 0
        return output_buffer[: len(batch)].squeeze()

    def compute_expected_rows(strip):
        return np.stack([cv2.resize(patch, (32, 32))[5] for patch in strip])

    hpdask.describe(run_model, name="net", patch_size=32, batch_size=10, threads=4)
    assert len(thread_ids) == 1
    assert batch_formats == {("uint8", (32, 32))}
    assert max(batch_sizes) == 10
    np.testing.assert_equal(patch_data.read_stored_descriptor("net"), apply_to_strips(compute_expected_rows, pixels))


#: Each function takes a batch's rows, and a mask that selects patch 133 of image h2 in v_one.
OUTPUT_FAULTS = {
    "nan": (
        lambda rows, mask: np.where(mask[:, None], np.nan, rows),
        "v_one, image h2, patch 133: column 1 is NaN",
    ),
    "overflow": (
        lambda rows, mask: np.where(mask[:, None], 1e300, rows.astype(np.float64)),
        "v_one, image h2, patch 133: .* overflows",
    ),
    "missing row": (
        lambda rows, mask: rows[~mask],
        r"v_one, image h2, patches 100 to 139: .* \[39, 25\]; it must return \[40, 25\]",
    ),
    "missing column": (lambda rows, mask: rows[:, 1:], r"v_one, image h2, patches 100 to 139: .* \[40, 24\]"),
    "tuple": (lambda rows, mask: (rows, rows), "returned a tuple"),
    "complex": (lambda rows, mask: rows * 1j, "real numbers"),
    "exception": (lambda rows, mask: rows[999], r"raised IndexError \(.*test_model_sources.py, line"),
}


@pytest.mark.parametrize("fault", OUTPUT_FAULTS)
def test_invalid_output_is_reported_with_its_sequence_and_patch(pixels, fault):
    inject_fault, expected_message = OUTPUT_FAULTS[fault]
    target_patch = pixels["v_one"][IMAGES.index("h2"), 133]

    def run_model(batch):
        rows = subsample_pixels(batch)
        is_target = (batch == target_patch).all(axis=(1, 2))
        return inject_fault(rows, is_target) if is_target.any() else rows

    for function in (hpdask.evaluate, hpdask.describe):
        with pytest.raises(hpdask.HpdaskError, match=expected_message):
            function(run_model, name="net", batch_size=100)
    assert hpdask.list_descriptors().empty


def test_ctrl_c_stops_a_model_after_the_current_batch(pixels, monkeypatch):
    batch_sizes = []
    started_models = []
    start_model = model_sources.start_model

    def record_model(*arguments):
        started_models.append(start_model(*arguments))
        return started_models[-1]

    def run_model(batch):
        batch_sizes.append(len(batch))
        if len(batch_sizes) == 5:
            # A signal that arrives just before the main thread blocks on a lock does not wake it, so repeat it.
            while not started_models[0].failure:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.5)
        return subsample_pixels(batch)

    monkeypatch.setattr(model_sources, "start_model", record_model)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
    try:
        with pytest.raises(KeyboardInterrupt):
            hpdask.evaluate(run_model, batch_size=4)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert len(batch_sizes) == 5


def test_module_runs_in_eval_mode_and_its_modes_are_restored(pixels, torch):
    nn = torch.nn
    model = nn.Sequential(nn.BatchNorm2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(64, 8), nn.BatchNorm1d(8)).double()
    model[4].eval()
    forward_states = set()

    def list_training_modes():
        return [module.training for module in model.modules()]

    def record_state(module, inputs):
        forward_states.add((torch.is_grad_enabled(), any(list_training_modes()), inputs[0].shape[1:]))

    model.register_forward_pre_hook(record_state)
    expected_modes = list_training_modes()
    expected_weights = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    hpdask.evaluate(model, patch_size=8, device="cpu")
    assert forward_states == {(False, False, (1, 8, 8))}
    with pytest.raises(hpdask.HpdaskError, match=r"runs with patch_size=8$"):
        hpdask.evaluate(model)
    with pytest.raises(hpdask.HpdaskError, match="device='abacus' cannot be used"):
        hpdask.evaluate(model, device="abacus")
    assert list_training_modes() == expected_modes
    for key, tensor in model.state_dict().items():
        assert torch.equal(tensor, expected_weights[key]), key


@pytest.mark.kornia
@pytest.mark.parametrize(("class_name", "patch_size"), [("TFeat", 32), ("SIFTDescriptor", 65)])
def test_stored_rows_equal_the_output_of_a_kornia_module(cli, reference_data, torch, class_name, patch_size):
    require_or_skip(importlib.util.find_spec("kornia"), "kornia")
    import kornia.feature

    if class_name == "TFeat":
        model = kornia.feature.TFeat(pretrained=False)  # by default it downloads its weights
        weights_path = reference_data / "models/tfeat-liberty.params"
        model.load_state_dict(torch.load(weights_path, weights_only=True, map_location="cpu"))
    else:
        model = kornia.feature.SIFTDescriptor(patch_size)
    cli("ingest", reference_data / "patches/v_calder")
    assert "one sequence" in cli("tasks").stderr
    scores = hpdask.evaluate(model, patch_size=patch_size, name="net")

    model.eval()
    expected_images = []
    with torch.no_grad():
        for batch in torch.from_numpy(read_reference_patches(reference_data))[:, :, None] / 255:
            resized_batch = torch.nn.functional.interpolate(batch, size=patch_size, mode="bilinear")
            expected_images.append(model(resized_batch).numpy())
    expected_arrays = {"v_calder": np.stack(expected_images)}
    np.testing.assert_equal(patch_data.read_stored_descriptor("net"), expected_arrays)
    assert_scores_equal(scores, hpdask.evaluate(expected_arrays))
    assert scores.headline.sel(task="matching").item() > 0.5


def test_module_class_is_instantiated_from_its_import_path(cli, pixels, torch):
    cli("describe", "flat=torch.nn:Flatten", "--patch-size", 5)
    expected_rows = apply_to_strips(subsample_pixels, pixels)["v_two"] / 255
    np.testing.assert_allclose(patch_data.read_stored_descriptor("flat")["v_two"], expected_rows, atol=1e-6)
