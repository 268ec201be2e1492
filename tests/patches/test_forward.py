"""The options that adapt a batch to a model."""

import numpy as np
import pytest

import hpdask
from tests.patches.helpers import PATCHES, describe_patches, make_network


@pytest.mark.parametrize(
    ("options", "expected_batch"),
    [
        ({"input_max": 255}, PATCHES.astype(np.float32)),
        ({"input_max": 1}, PATCHES / np.float32(255)),
        ({"channels": 3}, PATCHES[:, None].repeat(3, axis=1)),
        ({"channels_last": True}, PATCHES[..., None]),
        ({"channels": 3, "channels_last": True, "preprocess": np.invert}, 255 - PATCHES[..., None].repeat(3, axis=3)),
    ],
)
def test_function_receives_the_requested_batch(options, expected_batch):
    def run_model(batch):
        np.testing.assert_array_equal(batch, expected_batch, strict=True)
        return np.ones((len(batch), 2))

    assert describe_patches(run_model, **options).shape == (7, 2)


@pytest.mark.parametrize(
    ("options", "expected_batch"),
    [
        ({"input_max": 255}, PATCHES[:, None]),
        ({"channels": 3}, PATCHES[:, None].repeat(3, axis=1) / np.float32(255)),
        ({"input_max": 255, "channels": 3, "channels_last": True}, PATCHES[..., None].repeat(3, axis=3)),
        (
            {"input_max": 255, "channels": 2, "preprocess": lambda batch: batch.sub_(9)},
            np.stack([PATCHES - 9.0] * 2, 1),
        ),
    ],
)
def test_module_receives_the_requested_batch(torch, options, expected_batch):
    class Network(torch.nn.Module):
        def forward(self, batch):
            np.testing.assert_array_equal(batch, expected_batch)
            return batch.view(len(batch), -1)[:, :2]  # `view` needs a contiguous batch

    assert describe_patches(Network(), patch_size=65, **options).shape == (7, 2)


def test_autocast_equals_a_call_under_torch_autocast(torch):
    network = make_network().eval()
    batch = torch.nn.functional.interpolate(torch.from_numpy(PATCHES)[:, None] / 255, 8, mode="bilinear")
    for autocast, dtype in [(True, torch.bfloat16), ("float16", torch.float16), (torch.bfloat16, torch.bfloat16)]:
        with torch.no_grad(), torch.autocast("cpu", dtype):
            expected = network(batch)
        assert expected.dtype == dtype
        np.testing.assert_array_equal(describe_patches(network, patch_size=8, autocast=autocast), expected.float())
    with pytest.raises(hpdask.HpdaskError, match="no effect on a float64 module"):
        describe_patches(network.double(), patch_size=8, autocast=True)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"input_max": 0}, "invalid input_max=0"),
        ({"input_max": float("nan")}, "invalid input_max=nan"),
        ({"channels": 0}, "invalid channels=0"),
        ({"channels_last": "no"}, "True or False"),
        ({"output_key": [0]}, "a string or an integer"),
        ({"autocast": "float32"}, "choose from float16, bfloat16"),
        ({"autocast": True}, "autocast= is for a torch.nn.Module"),
        ({"preprocess": 3}, "must be a function"),
        ({"preprocess": lambda batch: None}, "preprocess= returned None"),
        ({"input_max": 1, "channels": 3, "channels_last": True}, r"given a float32 \[7, 65, 65, 3\]"),
    ],
)
def test_invalid_option_is_rejected(options, expected_message):
    with pytest.raises(hpdask.HpdaskError, match=expected_message):
        describe_patches(lambda batch: 1 / 0, **options)
