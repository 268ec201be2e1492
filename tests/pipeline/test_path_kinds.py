"""Detecting what a path contains, from the names of its files."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import synthetic

import hpdask
from hpdask.pipeline.path_kinds import PathKind, detect_path_kind


@pytest.mark.parametrize(
    ("file_names", "expected_kind"),
    [
        (["v_one/ref.csv"], PathKind.DESCRIPTOR),
        (["v_one/ref.png", "v_one/e1.png"], PathKind.PATCHES),
        (["retr_queries_split-a.csv"], PathKind.TASK_FILES),
        (["splits/splits.json"], PathKind.TASK_FILES),
        (["v_one/1.ppm", "v_one/H_1_2"], PathKind.PHOTOGRAPHS),
        (["v_one/ref.csv", "v_one/H_1_2"], PathKind.DESCRIPTOR),
        ([".zarray"], PathKind.DISTRACTORS),
        (["notes.txt"], PathKind.DESCRIPTOR),
    ],
)
def test_directory_kind_follows_its_file_names(file_names, expected_kind):
    directory = Path("source")
    for file_name in file_names:
        path = directory / file_name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert detect_path_kind(directory) is expected_kind


def test_store_is_distinguished_from_a_distractor_file():
    hpdask.ingest(synthetic.make_descriptors(patches={"v_one": 3}), name="mydesc")
    Path("rows.NPY").touch()
    assert detect_path_kind(Path("hpdask.zarr")) is PathKind.STORE
    assert detect_path_kind(Path("rows.NPY")) is PathKind.DISTRACTORS


def test_missing_path_defaults_to_descriptor():
    assert detect_path_kind(Path("absent")) is PathKind.DESCRIPTOR


def test_check_reads_task_files_beside_patches(tasks_directory):
    (tasks_directory / "v_one").mkdir()
    for image in synthetic.IMAGES:
        cv2.imwrite(str(tasks_directory / "v_one" / f"{image}.png"), np.zeros((130, 65), np.uint8))
    assert detect_path_kind(tasks_directory) is PathKind.PATCHES
    assert hpdask.check(tasks_directory) == []
    (tasks_directory / "verif_pos_split-full.csv").write_text("wrong,header\n")
    (problem,) = hpdask.check(tasks_directory)
    assert "verif_pos_split-full.csv" in problem
