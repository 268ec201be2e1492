"""A DistributedDataParallel wrapper that only one rank evaluates. `test_models` covers the modes of other modules."""

import subprocess
import sys

import numpy as np

from tests.patches.helpers import describe_patches

TRAINING_SCRIPT = """
import sys
from datetime import timedelta

import torch


def train(rank, rendezvous_url, evaluate):
    timeout = timedelta(seconds=60)
    torch.distributed.init_process_group("gloo", rendezvous_url, timeout, world_size=2, rank=rank)
    try:
        network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 6), torch.nn.BatchNorm1d(6))
        wrapper = torch.nn.parallel.DistributedDataParallel(network)
        for _ in range(3):
            wrapper(torch.rand(4, 1, 8, 8) + rank).prod().backward()
            evaluate(wrapper)
        gradients = [torch.empty(6, 64), torch.empty(6, 64)]
        torch.distributed.all_gather(gradients, network[1].weight.grad)
        return gradients
    finally:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    train(1, sys.argv[1], lambda wrapper: None)
"""


def test_one_rank_evaluates_a_distributed_wrapper_between_training_steps(torch, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    rendezvous_url = (tmp_path / "rendezvous").as_uri()
    namespace = {"__name__": "training"}
    exec(TRAINING_SCRIPT, namespace)

    def evaluate(wrapper):
        expected = describe_patches(wrapper.module, patch_size=8)
        for model in (wrapper, torch.nn.Sequential(wrapper)):
            np.testing.assert_array_equal(describe_patches(model, patch_size=8), expected)
        options = {"patch_size": 8, "input_max": 1, "channels": 1, "preprocess": torch.from_numpy}
        expected = describe_patches(wrapper.module.forward, **options)
        for function in (wrapper.__call__, wrapper.forward):  # a function runs with gradients enabled
            np.testing.assert_array_equal(describe_patches(function, **options), expected)

    with subprocess.Popen([sys.executable, "-c", TRAINING_SCRIPT, rendezvous_url]) as other_rank:
        try:
            gradients = namespace["train"](0, rendezvous_url, evaluate)
            assert other_rank.wait(timeout=60) == 0
        finally:
            other_rank.kill()
    assert gradients[0].any()
    assert torch.equal(*gradients)
