"""Exported programs: their files, batch sizes and modes."""

from pathlib import Path

import numpy as np
import pytest

import hpdask
from hpdask.patches.model_loader import ModelLoader
from tests.patches.helpers import describe_patches, make_network


@pytest.mark.parametrize(("minimum", "maximum"), [(1, 1), (300, 300), (4, 5)])
def test_batches_are_padded_to_the_exported_size(torch, minimum, maximum):
    network = make_network().eval()
    shapes = None if minimum == maximum else ({0: torch.export.Dim("batch", min=minimum, max=maximum)},)
    program = torch.export.export(network, (torch.rand(maximum, 1, 8, 8),), dynamic_shapes=shapes)
    torch.export.save(program, "model.pt2")
    expected = describe_patches(network, patch_size=8)
    for model in (program, ModelLoader(Path("model.pt2"))):
        np.testing.assert_allclose(describe_patches(model, patch_size=8, device="cpu"), expected, atol=1e-6)
    with pytest.raises(hpdask.HpdaskError, match=f"limit of {maximum}; leave out batch_size=500"):
        describe_patches(program, patch_size=8, batch_size=500)


@pytest.mark.parametrize("layer", ["dropout", "batch norm", "instance norm", "stochastic depth", "attention"])
def test_program_in_training_mode_is_rejected(torch, layer):
    nn = torch.nn

    class StochasticDepth(nn.Module):
        def forward(self, batch):
            return batch * torch.empty_like(batch).bernoulli_(0.5) if self.training else batch

    class Attention(nn.Module):
        def forward(self, batch):
            return nn.functional.scaled_dot_product_attention(batch, batch, batch, dropout_p=0.5 * self.training)

    layers = {
        "dropout": nn.Dropout(),
        "batch norm": nn.BatchNorm2d(1),
        "instance norm": nn.InstanceNorm2d(1, track_running_stats=True),
        "stochastic depth": StochasticDepth(),
        "attention": Attention(),
    }
    network = nn.Sequential(layers[layer], nn.Flatten())
    example = (torch.rand(7, 1, 8, 8),)
    torch.export.save(torch.export.export(network, example), "model.pt2")
    with pytest.raises(hpdask.HpdaskError, match="exported in training mode"):
        describe_patches(ModelLoader(Path("model.pt2")), patch_size=8)
    actual = describe_patches(torch.export.export(network.eval(), example), patch_size=8)
    np.testing.assert_array_equal(actual, describe_patches(network, patch_size=8))


def test_decomposed_instance_norm_is_not_mistaken_for_training_mode(torch):
    network = torch.nn.Sequential(torch.nn.InstanceNorm2d(1), torch.nn.Flatten()).eval()
    program = torch.export.export(network, (torch.rand(7, 1, 8, 8),)).run_decompositions()
    np.testing.assert_array_equal(describe_patches(program, patch_size=8), describe_patches(network, patch_size=8))


def test_file_that_is_not_a_program_is_rejected(torch):
    Path("text.pt2").write_text("text")
    torch.save(make_network().state_dict(), "weights.pt2")
    for name, expected_message in [("absent", "cannot read"), ("text", "damaged"), ("weights", "as an exported")]:
        with pytest.raises(hpdask.HpdaskError, match=expected_message):
            describe_patches(ModelLoader(Path(f"{name}.pt2")))
