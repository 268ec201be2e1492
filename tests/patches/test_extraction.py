"""Extracting patches from photographs, sampling tasks for them, and scoring descriptors on those tasks."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hpdask
from hpdask.kernels import pair_sampling
from hpdask.patches import extraction, regions
from hpdask.pipeline import sample_tasks
from hpdask.protocol import OFFICIAL_SEED, official, task_sampling
from tests.helpers import patch_data
from tests.helpers.commands import PROGRAM
from tests.helpers.environment import require_or_skip
from tests.helpers.servers import start_s3_server


@pytest.mark.expensive
def test_scores_on_real_photographs_rank_noise_levels_and_descriptors(cli, reference_data):
    overlaps = hpdask.cut(reference_data / "photos", max_patches=400)
    assert list(overlaps.index) == ["bikes", "boat", "graf", "leuven", "v_churchill", "v_wormhole"]
    assert (abs(overlaps.easy - 0.85) < 0.03).all()
    assert (abs(overlaps.hard - 0.72) < 0.03).all()
    assert (overlaps.tough < overlaps.hard - 0.05).all()

    cli.assert_rejected("evaluate", "sift", expected_message="`hpdask tasks` samples them")
    cli("tasks")
    cli("describe", "sift", "orb", "meanstd")
    scores = hpdask.evaluate("sift", "orb", "meanstd").to_dataframe()
    scores_by_noise = scores[["easy", "hard", "tough"]].to_numpy()
    assert (np.diff(scores_by_noise) < 0).all()
    means_by_descriptor_and_task = scores["mean"].to_numpy().reshape(3, 3)
    assert (np.diff(means_by_descriptor_and_task, axis=0) < 0).all()


@pytest.mark.parametrize(("radius", "degrees"), [(20, 0), (50, 30), (130, 200)])
def test_patch_pixels_are_sampled_at_the_frame_coordinates(radius, degrees):
    """Each photograph is a linear gradient, so the value of a sample gives its coordinate."""
    slope = 0.6
    frames = regions.build_frames(*np.array([[200.0], [190], [radius], [radius], [degrees]]))
    offsets = (np.arange(65) - 32) * 2 / 65
    local_coordinates = np.stack([*np.meshgrid(offsets, offsets), np.ones((65, 65))])
    expected_coordinates = np.einsum("ij,jyx->iyx", frames[0], local_coordinates)
    y, x = np.mgrid[:400, :400]
    for axis, coordinates in enumerate([x, y]):
        photo = np.rint(coordinates * slope).astype(np.uint8)
        strip = next(extraction.ExtractedPatches([photo], frames[None], np.ones(1)).iter_strips())
        errors = strip[0] - expected_coordinates[axis] * slope
        assert abs(errors).max() < 1.5
        assert abs(errors.mean()) < 0.2


@pytest.mark.expensive
def test_extraction_is_seeded_and_independent_of_other_sequences(cli, sequence_directory):
    cli("cut", sequence_directory)
    expected = patch_data.read_stored_pixels()["scene"]
    patch_data.write_photographs("photos/another", seed=1)
    cli.assert_rejected("cut", "photos", expected_message="--overwrite")
    cli.assert_rejected("cut", sequence_directory, "--seed", 1, expected_message="--overwrite")
    np.testing.assert_array_equal(patch_data.read_stored_pixels()["scene"], expected)
    cli("cut", "photos", "--overwrite", "--workers", 1)
    np.testing.assert_array_equal(patch_data.read_stored_pixels()["scene"], expected)


def count_official_files(pattern):
    """Return how many files in the working directory match `pattern`, and assert that each is an official one."""
    paths = list(Path().glob(pattern))
    for path in paths:
        assert official.is_official_file(path.name, path.read_bytes()), path
    return len(paths)


def read_retrieval_rows(directory, pattern):
    return pd.concat(pd.read_csv(path) for path in directory.glob(pattern))


@pytest.mark.slow
def test_sampling_reproduces_the_official_verification_files():
    split = official.SPLITS["a"]
    patch_counts = np.array([official.PATCH_COUNTS[name] for name in split.test])
    pair_count = task_sampling.scale_task_sizes(patch_counts.sum()).pairs
    task_rows = pair_sampling.sample_verification(patch_counts, pair_count, OFFICIAL_SEED)
    sample_tasks.write_task_files(Path(), split, task_rows)
    assert count_official_files("verif_*") == 3


def test_sampling_reproduces_the_official_retrieval_files(official_tasks_directory):
    """The set of textured patches is taken from the official files, so this tests only the sampling order."""
    split = official.SPLITS["a"]
    official_rows = read_retrieval_rows(official_tasks_directory, "retr_*_split-a.csv")
    is_textured = [
        np.isin(np.arange(official.PATCH_COUNTS[name]), official_rows.idx[official_rows.s == name])
        for name in split.test
    ]
    task_rows = task_sampling.sample_retrieval(is_textured, task_sampling.OFFICIAL_SIZES, OFFICIAL_SEED)
    sample_tasks.write_task_files(Path(), split, task_rows)
    assert count_official_files("retr_*") == 2


def test_sampled_tasks_are_the_default_and_equal_their_files(cli, descriptor_directory, tasks_directory):
    pixels = patch_data.make_patch_arrays(counts={"a, b": 30, 'say "é"': 40, "v_one": 50})
    pixels["v_one"][0, 10:] = 128  # retrieval excludes constant patches
    cli("ingest", patch_data.write_release("release", pixels))
    assert hpdask.tasks(out="sampled") == {"full": (2016, 20, 40)}
    retrieval_rows = read_retrieval_rows(Path("sampled"), "retr_*")
    assert not retrieval_rows.duplicated().any()
    assert retrieval_rows.idx[retrieval_rows.s == "v_one"].max() < 10

    cli("describe", "resize")
    default_results = hpdask.evaluate("resize")
    results_from_files = hpdask.evaluate("resize", tasks_dir="sampled", split="full", recompute=True)
    assert default_results.split.item() == "full"
    np.testing.assert_array_equal(default_results.headline, results_from_files.headline)
    for command in (["evaluate", "resize", "--task", "matching"], ["results"]):
        assert "not the official tasks" in cli(*command).stdout
    cli("tasks", "--seed", 1)
    assert not np.array_equal(hpdask.evaluate("resize").headline, default_results.headline)

    cli("evaluate", descriptor_directory, "--tasks-dir", tasks_directory)
    cli.assert_rejected("tasks", "--out", "sampled", expected_message="is not an empty")
    cli.assert_rejected("evaluate", "resize", "--split", "z", expected_message="the stored patches have full")
    with pytest.raises(hpdask.HpdaskError, match="sampled for 30 patches"):
        hpdask.evaluate({name: np.ones((16, 60, 2)) for name in pixels})

    for chunk_path in Path("hpdask.zarr/tasks").glob("*/pairs/c.0"):
        chunk_path.unlink()
    cli.assert_rejected("evaluate", "resize", "--recompute", expected_message="Run `hpdask tasks` again")
    cli("tasks", "--forget")
    cli.assert_rejected("evaluate", "resize", "--task", "matching", expected_message="stored without i_ajuntament")


@pytest.mark.scikit_image
def test_demo_writes_only_to_its_output_directory(cli, monkeypatch):
    require_or_skip(importlib.util.find_spec("skimage"), "scikit-image")
    monkeypatch.setenv("HPDASK_STORE", "user.zarr")
    output = cli("demo").stdout
    assert "not the official tasks" in output
    assert "rootsift" in output
    assert os.listdir() == ["hpdask-demo"]
    assert cli("demo").stdout == output
    cli.assert_rejected("demo", ".", expected_message="is not an empty")


@pytest.mark.scikit_image
def test_photographs_example_runs():
    require_or_skip(importlib.util.find_spec("skimage"), "scikit-image")
    script = Path(__file__).parents[2] / "examples" / "photographs.py"
    assert "gradients" in subprocess.check_output([sys.executable, script], text=True)


@pytest.mark.slow
@pytest.mark.usefixtures("sequence_directory")
def test_s3_store_gives_the_same_scores_as_a_local_store(cli, tmp_path_factory, monkeypatch):
    patch_data.write_photographs("photos/another", seed=1)
    commands = [["cut", "photos"], ["tasks"], ["describe", "orb"], ["clean"], ["evaluate", "orb"]]
    local_outputs = [cli(*command).stdout for command in commands]
    local_headlines = hpdask.evaluate(lambda batch: batch[:, 32]).headline.values.tolist()

    with start_s3_server(tmp_path_factory.mktemp("weed")) as environment:
        for name, value in {**environment, "HPDASK_STORE": "s3://bucket/patches"}.items():
            monkeypatch.setenv(name, value)
        # Subprocesses ensure that no S3 client outlives its server.
        s3_outputs = [subprocess.check_output([*PROGRAM, *command], text=True) for command in commands]
        script = "import hpdask; print(hpdask.evaluate(lambda batch: batch[:, 32]).headline.values.tolist())"
        s3_headlines = json.loads(subprocess.check_output([sys.executable, "-c", script]))

    assert s3_outputs[-1] == local_outputs[-1]
    assert s3_headlines == local_headlines
