"""Checkpoints in the forms that training scripts save."""

import argparse
from pathlib import Path

import numpy as np
import pytest

import hpdask
from hpdask.patches.model_loader import ModelLoader
from tests.patches.helpers import assert_states_equal, describe_patches, make_network

pytestmark = pytest.mark.usefixtures("torch")


def add_prefix(prefix, state_dict):
    return {prefix + key: tensor for key, tensor in state_dict.items()}


def describe_with_checkpoint(module):
    return describe_patches(ModelLoader(module, Path("epoch.pt")), patch_size=8)


LAYOUTS = {
    "bare": lambda state: state,
    "state_dict": lambda state: {"epoch": 3, "state_dict": state, "metrics": {"loss": state["1.bias"][0]}},
    "model": lambda state: {"model": state, "optimizer": {"state": {0: {"exp_avg": state["1.bias"]}}}},
    "module prefix": lambda state: add_prefix("module.", state),
    "both prefixes": lambda state: {"run": {"net": add_prefix("_orig_mod.module.", state)}},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_checkpoint_is_loaded_and_the_original_weights_are_restored(torch, layout):
    torch.save(LAYOUTS[layout](make_network(seed=1).state_dict()), "epoch.pt")
    expected = describe_patches(make_network(seed=1), patch_size=8)
    network = make_network()
    for module in (network, torch.nn.DataParallel(network)):
        np.testing.assert_array_equal(describe_with_checkpoint(module), expected)
        assert_states_equal(network, make_network())


def test_checkpoint_with_gpu_tensors_loads_on_the_cpu(torch, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7")
        torch.save(make_network(seed=1).state_dict(), "epoch.pt")
    with pytest.raises(RuntimeError, match="CUDA"):
        torch.load("epoch.pt")
    expected = describe_patches(make_network(seed=1), patch_size=8)
    np.testing.assert_array_equal(describe_with_checkpoint(make_network()), expected)


INVALID_LAYOUTS = {
    "ambiguous": (lambda state: {"model": state, "ema": state}, r"at \['model'\] and \['ema'\]"),
    "missing key": (lambda state: dict(list(state.items())[1:]), 'Missing key.*"1.weight"'),
    "unexpected key": (lambda state: state | {"3.bias": state["1.bias"]}, 'Unexpected key.*"3.bias"'),
    "duplicate key": (lambda state: state | add_prefix("module.", state), 'Unexpected key.*"module.1.weight"'),
    "wrong shape": (lambda state: state | {"1.bias": state["1.bias"][:2]}, "size mismatch for 1.bias"),
    "other model": (lambda state: add_prefix("encoder.", state), "no state dict .* holds the keys 'encoder.1.weight'"),
    "object": (lambda state: {"model": state, "args": argparse.Namespace()}, "weights_only=True: .*argparse.Namespace"),
}


@pytest.mark.parametrize("layout", INVALID_LAYOUTS)
def test_invalid_checkpoint_is_rejected_and_leaves_the_weights_unchanged(torch, layout):
    make_content, expected_message = INVALID_LAYOUTS[layout]
    torch.save(make_content(make_network(seed=1).state_dict()), "epoch.pt")
    network = make_network()
    with pytest.raises(hpdask.HpdaskError, match=expected_message):
        describe_with_checkpoint(network)
    assert_states_equal(network, make_network())


def test_function_takes_no_checkpoint():
    with pytest.raises(hpdask.HpdaskError, match=r"weights= is for a torch\.nn\.Module"):
        describe_with_checkpoint(lambda batch: batch[:, 0])
