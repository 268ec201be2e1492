"""Running a model: its input size, eval mode under every kind of wrapper, and its error messages."""

import copy
import gc
import subprocess
import sys
import threading
import weakref
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import hpdask
from hpdask.option_names import use_flags
from hpdask.patches.batch_options import BatchOptions
from hpdask.patches.models import Model
from hpdask.store import patch_sets
from hpdask.store.backend import Store
from tests.helpers import patch_data
from tests.helpers.commands import PROGRAM


@pytest.fixture(autouse=True)
def stored_patches():
    pixels = patch_data.make_patch_arrays(counts={"i_one": 9, "v_one": 5})
    patch_sets.write_patch_set(Store.from_location(None), pixels)


@pytest.fixture
def network(torch):
    """A network for 32 × 32 patches, in training mode, that also accepts larger ones."""
    nn = torch.nn

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.features = nn.Sequential(nn.Conv2d(1, 4, 3, 4, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout())
            self.head = nn.Conv2d(4, 16, 8)

        def forward(self, batch):
            batch = nn.functional.dropout(batch, 0.3, self.training)
            return self.head(self.features(batch)).flatten(1)

    torch.manual_seed(0)
    return Network().train()


def compute_descriptors(model, **options):
    """Return the descriptors `[16, 9, dim]` that `model` gives for one sequence."""
    hpdask.describe(model, name="net", overwrite=True, **options)
    return patch_data.read_stored_descriptor("net")["i_one"]


def wrap_in_function(forward):
    import torch

    return lambda batch: forward(torch.from_numpy(batch)[:, None].float() / 255)


@pytest.mark.parametrize("wrap", [lambda network: network, wrap_in_function], ids=["module", "function"])
def test_default_patch_size_is_rejected_if_the_width_depends_on_it(network, wrap):
    expected_message = r"1,600 columns for 65 × 65 patches, but 16 for 32 × 32.*patch_size=$"
    with pytest.raises(hpdask.HpdaskError, match=expected_message):
        compute_descriptors(wrap(network))
    assert compute_descriptors(wrap(network), patch_size=32).shape[2] == 16
    assert compute_descriptors(wrap(network), patch_size=65).shape[2] == 1600


def test_patch_size_is_optional_if_the_width_is_constant(network, torch):
    pooled = torch.nn.Sequential(network.features, torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten())
    assert compute_descriptors(pooled).shape[2] == 16
    assert compute_descriptors(lambda batch: batch.mean(axis=1)).shape[2] == 65


@pytest.mark.parametrize("method_name", ["__call__", "forward"])
def test_network_inside_a_function_runs_in_eval_mode(network, torch, method_name):
    network.features[2].eval()
    reference = copy.deepcopy(network).eval()
    original_modes = [module.training for module in network.modules()]
    actual = compute_descriptors(wrap_in_function(getattr(network, method_name)), patch_size=32)
    assert [module.training for module in network.modules()] == original_modes
    assert not network.features[1].running_mean.any()
    assert not torch.nn.modules.module._global_forward_pre_hooks
    np.testing.assert_array_equal(actual, compute_descriptors(wrap_in_function(reference), patch_size=32))


def test_network_that_first_runs_in_a_later_batch_is_in_eval_mode(network):
    forward = wrap_in_function(network)
    batch_sizes = []

    def run_model(batch):
        batch_sizes.append(len(batch))
        is_first_batch = len(batch_sizes) == 1
        return np.zeros((len(batch), 16)) if is_first_batch else forward(batch)

    compute_descriptors(run_model, patch_size=32)
    assert len(batch_sizes) > 1
    assert network.training
    assert not network.features[1].running_mean.any()


@pytest.mark.parametrize("compiles_function", [False, True], ids=["module", "function"])
def test_compiled_network_inside_a_function_runs_in_eval_mode(network, torch, compiles_function):
    target = (lambda batch: network(batch)) if compiles_function else network
    compiled = torch.compile(target, backend="eager", fullgraph=True)
    for batch_size in (3, 24):  # training steps, which cache graphs in training mode
        compiled(torch.rand(batch_size, 1, 32, 32))
    reference = copy.deepcopy(network).eval()
    actual = compute_descriptors(wrap_in_function(compiled), patch_size=32)
    assert network.training
    assert network.features[1].num_batches_tracked == 2
    np.testing.assert_array_equal(actual, compute_descriptors(wrap_in_function(reference), patch_size=32))


def test_unregistered_network_inside_a_module_runs_in_eval_mode(network, torch):
    class Wrapper(torch.nn.Module):
        def forward(self, batch):
            return network(batch)

    actual = compute_descriptors(Wrapper(), patch_size=32)
    assert network.training
    assert not network.features[1].running_mean.any()
    np.testing.assert_array_equal(actual, compute_descriptors(network, patch_size=32))


def test_networks_built_for_each_batch_are_garbage_collected(network):
    live_networks = weakref.WeakSet()
    live_counts = []

    def forward(batch):
        gc.collect(0)
        live_counts.append(len(live_networks))
        new_network = copy.deepcopy(network)
        live_networks.add(new_network)
        return new_network(batch)

    compute_descriptors(wrap_in_function(forward), patch_size=32)
    assert len(live_counts) > 30
    assert max(live_counts) < 10


def test_network_on_another_thread_stays_in_training_mode(network, torch):
    def run_model(batch):
        training_thread = threading.Thread(target=network, args=[torch.rand(4, 1, 32, 32)])
        training_thread.start()
        training_thread.join()
        return batch[:, 0] / 7

    compute_descriptors(run_model, patch_size=8, distance="l2")
    assert network.features[1].running_mean.any()


def test_function_that_imports_torch_itself_runs_in_eval_mode(torch):
    Path("lazy.py").write_text(
        "def describe(batch):\n"
        "    import torch\n"
        "    layer = torch.nn.Dropout()\n"
        "    rows = layer(torch.ones(len(batch), 64))\n"
        "    assert rows.all()\n"
        "    return rows\n"
    )
    subprocess.run([*PROGRAM, "describe", "net=lazy.py:describe"], check=True)
    assert (patch_data.read_stored_descriptor("net")["i_one"] == 1).all()


def export_module(network, torch):
    example = (torch.rand(5, 1, 32, 32),)
    return torch.export.export(network, example, dynamic_shapes=({0: torch.export.Dim.AUTO},)).module()


def test_exported_module_gives_the_same_descriptors_as_its_network(network, torch):
    with pytest.raises(hpdask.HpdaskError, match=r"exported in training mode.*call eval"):
        compute_descriptors(export_module(network, torch), patch_size=32)
    exported = export_module(network.eval(), torch)
    options = {"patch_size": 32, "batch_size": 4}  # the last batch has one patch
    expected = compute_descriptors(network, **options)
    for model in (exported, torch.nn.Sequential(exported)):
        np.testing.assert_allclose(compute_descriptors(model, **options), expected, atol=1e-6)
    with pytest.raises(hpdask.HpdaskError, match=r"runs with patch_size=32$"):
        compute_descriptors(exported)


def test_model_may_squeeze_a_last_batch_of_one_patch(network, torch):
    def forward(batch):
        rows = network(batch).squeeze()
        return rows / rows.norm(dim=1, keepdim=True)

    actual = compute_descriptors(wrap_in_function(forward), patch_size=32, batch_size=4)
    expected = compute_descriptors(wrap_in_function(forward), patch_size=32, batch_size=9)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_missing_row_error_names_the_patch():
    def run_model(batch):
        return [None if index == 7 else np.ones(4) for index in range(len(batch))]

    with pytest.raises(hpdask.HpdaskError, match=r"sequence i_one.*returned None for patch 7") as exception_info:
        compute_descriptors(run_model)
    assert "patch_size" not in str(exception_info.value)


def test_patch_size_is_not_suggested_for_an_unrelated_exception():
    with pytest.raises(hpdask.HpdaskError, match="KeyError") as exception_info:
        compute_descriptors(lambda batch: {}["weights"])
    assert "patch_size" not in str(exception_info.value)


def test_profile_function_is_removed_after_the_first_batch():
    """`sys.setprofile` is per thread, so only the model itself can observe it."""
    profile_functions = []

    def run_model(batch):
        profile_functions.append(sys.getprofile())
        return batch[:, 0] / 7

    compute_descriptors(run_model)
    assert profile_functions[0] is not None
    assert set(profile_functions[1:]) == {None}


def test_error_from_the_model_thread_names_the_option_as_the_caller_does(cli):
    Path("fixed_size.py").write_text("def describe(batch):\n    return batch.reshape(len(batch), 32 * 32)\n")
    cli.assert_rejected("describe", "net=fixed_size.py:describe", expected_message="runs with --patch-size 32")
    with pytest.raises(hpdask.HpdaskError, match=r"runs with patch_size=32$"):
        hpdask.describe("net=fixed_size.py:describe")


def test_model_uses_the_context_that_it_was_created_in():
    with ExitStack() as stack:
        with use_flags():
            model = Model(lambda batch: batch.reshape(len(batch), 32 * 32), BatchOptions(), stack)
        with pytest.raises(hpdask.HpdaskError, match=r"runs with --patch-size 32$"):
            model.describe(np.zeros((2, 65, 65), np.uint8), "sequence i_one")


def test_batch_size_defaults_to_256():
    batch_sizes = []

    def run_model(batch):
        batch_sizes.append(len(batch))
        return batch[:, 0]

    with ExitStack() as stack:
        model = Model(run_model, BatchOptions(batch_size=None), stack)
        model.describe(np.zeros((300, 65, 65), np.uint8), "sequence i_one")
    assert batch_sizes == [256, 44]
