"""Scoring on a torch device gives the same results as on the CPU."""

import importlib.util

import numpy as np
import pytest
import synthetic

import hpdask


def convert_to_bytes(images):
    return np.clip(40 + 20 * images, 0, 255).astype(np.uint8)


def pack_sign_bits(images):
    return np.packbits(images > 0, axis=-1)


@pytest.mark.parametrize(
    ("distance", "convert"),
    [
        ("l2", np.asarray),
        ("l1", np.asarray),
        ("cosine", np.asarray),
        ("hamming", pack_sign_bits),
        ("l2", convert_to_bytes),
    ],
)
def test_device_results_equal_cpu_results(torch_device, tasks_directory, distance, convert):
    descriptors = {name: convert(images) for name, images in synthetic.make_descriptors().items()}
    np.save("extra.npy", np.concatenate([images[3] for images in descriptors.values()]))
    options = {"distance": distance, "pool": "all", "distractors": "extra.npy", "tasks_dir": tasks_directory}
    device_scores = hpdask.evaluate(descriptors, score_device=torch_device, **options)
    cpu_scores = hpdask.evaluate(descriptors, **options)
    assert device_scores.drop_vars("scored_at").identical(cpu_scores.drop_vars("scored_at"))


def test_unavailable_device_is_rejected(cli, descriptor_directory, tasks_directory, monkeypatch):
    command = ["evaluate", descriptor_directory, "--tasks-dir", tasks_directory, "--score-device"]
    cli.assert_rejected(*command, "cuda:63", expected_message="--score-device cuda:63 needs")
    cli.assert_rejected(*command, "tpu", expected_message="unknown --score-device")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    cli.assert_rejected(*command, "cuda", expected_message="needs the torch extra")


def test_device_with_low_precision_products_fails_the_self_test(torch_device, torch, monkeypatch):
    from hpdask.kernels import device

    multiply_matrices = torch.mm

    def multiply_in_bfloat16(*arguments, **options):
        return multiply_matrices(*arguments, **options).bfloat16().float()

    monkeypatch.setattr(torch, "mm", multiply_in_bfloat16)
    with pytest.raises(hpdask.HpdaskError, match="self-test"):
        device.run_self_test.__wrapped__(torch.device(torch_device.removeprefix("torch-")))
