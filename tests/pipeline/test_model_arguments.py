"""Models and checkpoints as arguments of `evaluate` and `describe`."""

import importlib.util
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hpdask
from hpdask.patches.batch_options import BatchOptions
from hpdask.patches.model_loader import ModelLoader
from hpdask.patches.model_loading import ImportPath
from hpdask.pipeline.model_sources import RemoteModel
from hpdask.store import patch_sets
from hpdask.store.backend import Store
from tests.helpers import oracle, patch_data
from tests.helpers.environment import require_or_skip, snapshot_files
from tests.helpers.records import assert_scores_match, extract_scores

#: Its descriptor is one row of the patch, which its only weight selects.
NETWORK_SOURCE = """
import weakref
import torch

instances = weakref.WeakSet()
instance_counts = []

class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("row_index", torch.tensor(0))
        self.select_row = lambda batch: batch[:, 0, self.row_index]  # a reference cycle, which deepcopy does not follow
        instances.add(self)
        instance_counts.append(len(instances))

    def forward(self, batch):
        return self.select_row(batch)

shared = Network()
"""

ROW_INDICES = {"epoch=1": 20, "epoch=3": 40}

MODULE_OPTIONS = ("--input-max", 255, "--patch-size", 65)


@pytest.fixture
def pixels():
    arrays = patch_data.make_patch_arrays(counts={"i_one": 9, "v_one": 7})
    patch_sets.write_patch_set(Store.from_location(None), arrays)
    hpdask.tasks(out="tasks")
    return arrays


@pytest.fixture
def installed_package(torch, tmp_path, monkeypatch):
    """The module `installed_network`, which is imported once in each process, and checkpoints of its network."""
    Path("site").mkdir()
    Path("site/installed_network.py").write_text(NETWORK_SOURCE)
    monkeypatch.syspath_prepend(tmp_path / "site")
    Path("checkpoints").mkdir()
    for stem, row_index in ROW_INDICES.items():
        torch.save({"row_index": torch.tensor(row_index)}, f"checkpoints/{stem}.pt")
    yield importlib.import_module("installed_network")
    del sys.modules["installed_network"]


def select_row(pixels, row_index):
    return {sequence: stack[:, :, row_index] for sequence, stack in pixels.items()}


def assert_checkpoints_are_stored(pixels):
    for stem, row_index in ROW_INDICES.items():
        np.testing.assert_equal(patch_data.read_stored_descriptor(f"net/{stem}"), select_row(pixels, row_index))


def test_checkpoints_of_a_shared_module_are_scored_despite_a_damaged_one(cli, pixels, installed_package):
    Path("checkpoints/epoch=2.pt").write_bytes(Path("checkpoints/epoch=1.pt").read_bytes()[:200])
    with pytest.raises(hpdask.HpdaskError, match=r"^net/epoch=2: cannot load") as error_info:
        hpdask.evaluate(
            "net=installed_network:shared", weights="checkpoints/*.pt", input_max=255, patch_size=65, threads=4
        )
    assert list(error_info.value.errors) == ["net/epoch=2"]
    assert installed_package.shared.row_index == 0
    for stem, row_index in ROW_INDICES.items():
        expected = oracle.Oracle(select_row(pixels, row_index), Path("tasks")).score_all_tasks().to_record()
        for task, expected_score in expected["headline"].items():
            score = error_info.value.results.headline.sel(descriptor=f"net/{stem}", task=task).item()
            assert score == pytest.approx(expected_score, abs=1e-9)


def test_worker_loads_each_checkpoint_into_a_shared_module(cli, pixels, installed_package):
    arguments = ("net=installed_network:shared", "--weights", "checkpoints/*.pt", *MODULE_OPTIONS)
    assert "runs in this process" not in cli("describe", *arguments, "--workers", 1).stderr
    assert_checkpoints_are_stored(pixels)


def test_worker_does_not_retain_weights_and_rejects_a_checkpoint_that_has_changed(
    pixels, installed_package, monkeypatch
):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    loader = ModelLoader(ImportPath.parse("installed_network:shared"), Path("checkpoints/epoch=1.pt"))
    options = BatchOptions(input_max=255, patch_size=65)
    remote_model = RemoteModel(loader, options, "first run", loader.compute_fingerprint())
    with remote_model.acquire_model() as model:
        np.testing.assert_array_equal(model.describe(pixels["i_one"][0], "i_one"), pixels["i_one"][0, :, 20])
    assert installed_package.shared.row_index == 0
    Path("checkpoints/epoch=3.pt").replace(loader.weights_path)
    with pytest.raises(hpdask.HpdaskError, match="changed while"), replace(remote_model, run_id="next").acquire_model():
        pass


def test_one_network_of_a_sweep_is_in_memory_at_a_time(cli, pixels, installed_package):
    arguments = ("net=installed_network:Network", "--weights", "checkpoints/*.pt", *MODULE_OPTIONS)
    expected_files = snapshot_files("hpdask.zarr")
    assert "net/epoch=3" in cli("evaluate", *arguments, "--dry-run").stdout
    assert snapshot_files("hpdask.zarr") == expected_files
    assert "distance l1" in cli("evaluate", *arguments, "--distance", "net=l1", "--task", "matching").stdout
    assert installed_package.instance_counts == [1, 2, 2, 2, 2]  # `shared`, and one other


def test_module_in_memory_keeps_its_weights(pixels, installed_package):
    network = installed_package.Network()
    options = {"weights": sorted(Path("checkpoints").iterdir()), "input_max": 255, "patch_size": 65, "task": "matching"}
    with pytest.raises(hpdask.HpdaskError, match="give name="):
        hpdask.evaluate(network, **options)
    hpdask.evaluate(network, name="net", **options)
    assert_checkpoints_are_stored(pixels)
    assert network.row_index == 0


@pytest.mark.parametrize("command", ["describe", "evaluate"])
def test_invalid_weights_are_rejected_before_any_work(cli, pixels, command):
    for name in ("a/1.pt", "a/2.pt", "b/1.pt", "a/1.pth.tar", "b/2.pth.tar"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    expected_messages = {
        "net=a:b --weights c/*.pt": "matches no file",
        "net=a:b --weights a": "a pattern such as a/*.pt",
        "net=a:b --weights */1.pt": "would both be named NAME/1",
        "net=a:b --weights a/1.pt a/2.pt": "as in --weights 'a/*.pt'",
        "--weights a/1.pth.tar b/2.pth.tar net=a:b": "quote a pattern",
        "net=a:b other=a:c --weights a/1.pt": "is for one model",
        "sift --weights a/1.pt": "no effect without a model",
        "sift --channels-last": "--channels-last has no effect",
        "sift --output-key 0": "--output-key 0 has no effect",
    }
    for arguments, expected_message in expected_messages.items():
        cli.assert_rejected(command, *arguments.split(), expected_message=expected_message)


def test_stored_name_and_descriptor_path_take_precedence_over_a_model(cli, pixels):
    Path("network.py").write_text("def select(batch):\n    return batch[:, 0], batch[:, 30]\n")
    (record,) = cli.evaluate_json("network:select", "--output-key", 1)
    assert_scores_match(record, oracle.Oracle(select_row(pixels, 30), Path("tasks")).score_all_tasks().to_record())
    assert list(hpdask.list_descriptors().index) == ["select"]

    hpdask.describe("meanstd", name="network:select")
    hpdask.export("network:select", "directory.pt2")
    hpdask.export("network:select", "network:other")
    records = cli.evaluate_json("network:select", "directory.pt2", "network:other", "--task", "matching")
    assert [record["descriptor"] for record in records] == ["network:select", "directory.pt2", "network:other"]
    assert hpdask.list_descriptors().dim.drop("select").tolist() == [2, 2, 2]


def test_evaluate_describes_the_sequences_that_it_needs_and_those_stored_before(cli):
    counts = dict.fromkeys(["i_one", "i_two", "v_one", "v_two"], 6)
    patch_sets.write_patch_set(Store.from_location(None), patch_data.make_patch_arrays(counts=counts))
    hpdask.tasks()
    for row_index, options, expected_count in [(0, [], 2), (20, ["--normalize", "pcapl"], 4), (40, [], 4)]:
        Path("net.py").write_text(f"def select(patches):\n    return patches[:, {row_index}, ::13]\n")
        cli("evaluate", "net=net.py:select", "--split", "holdout", "--task", "matching", *options)
        assert hpdask.list_descriptors().sequences["net"] == expected_count


@pytest.mark.kornia
def test_tfeat_scores_the_same_in_every_form(cli, pixels, torch):
    require_or_skip(importlib.util.find_spec("kornia"), "kornia")
    import kornia.feature

    torch.manual_seed(0)
    network = kornia.feature.TFeat(pretrained=False).eval()

    class Wrapper(torch.nn.Module):
        def forward(self, batch):
            assert batch.shape[1:] == (32, 32, 3)
            assert batch.max() > 1
            return {"features": network(batch[:, None, :, :, 2] / 255)[:, :, None, None]}

    torch.export.save(torch.export.export(network, (torch.rand(4, 1, 32, 32),)), "tfeat.pt2")
    torch.save({"state_dict": network.state_dict()}, "best.pt")
    Path("model.py").write_text("import kornia\ndef build():\n    return kornia.feature.TFeat(pretrained=False)\n")
    hpdask.describe(network, name="module", patch_size=32)
    wrapper_options = {"input_max": 255, "channels": 3, "channels_last": True, "output_key": "features"}
    hpdask.describe(Wrapper(), name="wrapped", patch_size=32, **wrapper_options)
    records = [
        *cli.evaluate_json("module", "wrapped", "exported=tfeat.pt2", "--patch-size", 32),
        *cli.evaluate_json("net=model.py:build", "--weights", "*.pt", "--patch-size", 32),
    ]
    assert [record["descriptor"] for record in records] == ["module", "wrapped", "exported", "net/best"]
    expected = oracle.Oracle(patch_data.read_stored_descriptor("module"), Path("tasks")).score_all_tasks().to_record()
    assert_scores_match(records[0], expected)
    for record in records[1:]:
        assert extract_scores(record) == extract_scores(records[0])
