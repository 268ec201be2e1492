"""`hpdask export`."""

import os
from pathlib import Path

import numpy as np
import pytest

import hpdask
from tests.helpers import patch_data
from tests.helpers.writers import load_descriptors


@pytest.mark.parametrize(("seed", "dim"), [(0, 1), (1, 7), (2, 40)])
def test_exported_values_round_trip_exactly(cli, seed, dim):
    rng = np.random.default_rng(seed)
    floats = rng.integers(0, 2**32, (16, 9, dim), np.uint32).view(np.float32)
    floats[~np.isfinite(floats)] = 0
    for name, stack in {"floats": floats, "bytes": floats.view(np.uint8)}.items():
        arrays = {"v_a": stack, "i b": stack[:, :5]}
        hpdask.ingest(arrays, name=name)
        cli("export", name, f"out/{name}")
        np.testing.assert_equal(load_descriptors(Path("out", name)), arrays)
        cli("ingest", f"copy=out/{name}", "--overwrite")
        np.testing.assert_equal(patch_data.read_stored_descriptor("copy"), patch_data.read_stored_descriptor(name))


def test_export_warns_if_the_source_has_unstored_sequences(cli, descriptor_directory, tasks_directory):
    cli("evaluate", descriptor_directory, "--tasks-dir", tasks_directory, "--task", "matching")
    assert "without 2 sequences of its source" in cli("export", "mydesc", "partial").stderr
    cli("ingest", descriptor_directory)
    assert "of its source" not in cli("export", "mydesc", "complete").stderr


def test_export_overwrites_nothing_and_leaves_no_partial_output(cli):
    hpdask.ingest({"v_a": np.ones((16, 3, 2)), "../out": np.ones((16, 3, 2))}, name="traversal")
    cli.assert_rejected("export", "traversal", "new", expected_message="cannot be a sequence's name")
    hpdask.ingest({"v_a": np.full((16, 3, 2), 0.5)}, name="plain")
    Path("output").mkdir()
    cli("export", "plain", "output")
    assert Path("output/v_a/t5.csv").read_text() == "0.5,0.5\n" * 3
    cli.assert_rejected("export", "plain", "output", expected_message="not an empty directory")
    for chunk_path in Path("hpdask.zarr/sequences").glob("*/descriptors/c.0.0.0"):
        chunk_path.unlink()
    cli.assert_rejected("export", "plain", "new", expected_message="plain is damaged")
    assert sorted(os.listdir()) == ["hpdask.zarr", "output"]
