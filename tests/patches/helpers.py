"""Running a model on a few patches, without a store."""

from contextlib import ExitStack

import numpy as np

from hpdask.patches.batch_options import BatchOptions
from hpdask.pipeline.model_sources import start_model

PATCHES = np.random.default_rng(0).integers(0, 256, (7, 65, 65), dtype=np.uint8)


def describe_patches(model, **options):
    """Return the descriptors of PATCHES. `model` may be a ModelLoader."""
    with ExitStack() as stack:
        return start_model(model, BatchOptions(**options), stack).describe(PATCHES, "sequence i_one")


def make_network(seed=0):
    """Return a network for 8 × 8 patches, in training mode, whose parameters and buffers depend on `seed`."""
    import torch
    from torch import nn

    torch.manual_seed(seed)
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 6), nn.BatchNorm1d(6))
    network[2].running_mean.normal_()
    return network


def assert_states_equal(module, expected_module):
    np.testing.assert_equal(
        {key: tensor.numpy() for key, tensor in module.state_dict().items()},
        {key: tensor.numpy() for key, tensor in expected_module.state_dict().items()},
    )
