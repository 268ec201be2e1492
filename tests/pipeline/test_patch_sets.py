"""The store's one patch set: its arrays, replacing it, cleaning, repair and `show`."""

import io
from pathlib import Path

import cv2
import numpy as np
import pytest
import zarr
from PIL import Image
from synthetic import IMAGES

import hpdask
from tests.helpers import patch_data
from tests.helpers.environment import snapshot_files

WHITE = (255, 255, 255)


@pytest.fixture
def release():
    return patch_data.write_release("release", patch_data.make_patch_arrays())


def test_stored_patches_are_readable_with_zarr_and_by_index(release):
    hpdask.ingest(release, workers=1)
    patch_set = patch_data.load_patch_set()
    expected_pixels = patch_data.make_patch_arrays()["v_one"][7]
    array = zarr.open_array(f"hpdask.zarr/{patch_set.sequences['v_one'].paths[7]}/patches", mode="r")
    assert array.dtype == np.uint8
    assert array.chunks == (128, 65, 65)
    np.testing.assert_array_equal(array[:], expected_pixels)
    patch_indices = [139, 0, 128, 0]
    np.testing.assert_array_equal(patch_set.read_patches("v_one", 7, patch_indices), expected_pixels[patch_indices])
    assert patch_set.read_overlaps("v_one") is None


def snapshot_store():
    """Return the store's files, without the generation token that every writing run replaces."""
    return snapshot_files("hpdask.zarr") | {Path("hpdask.zarr/scratch/generation/zarr.json"): None}


def test_replacing_the_patch_set_needs_overwrite_and_invalidates_scores(cli, release):
    cli("ingest", release)
    cli("tasks")
    cli("describe", "resize")
    original_table = cli("evaluate", "resize").stdout
    assert "not the official tasks (drawn for patch set" in original_table

    other_release = patch_data.write_release("other", patch_data.make_patch_arrays(seed=1))
    snapshot_before = snapshot_store()
    for source in (other_release, release / "v_one"):
        cli.assert_rejected("ingest", source, expected_message=["another patch set", "--overwrite"])
    assert snapshot_store() == snapshot_before
    cli("ingest", patch_data.pack_release(release))
    assert cli("evaluate", "resize").stdout == original_table

    # The other release has the same sequence names and patch counts, so even its task rows are the same.
    assert "resize came from the earlier patches" in cli("ingest", other_release, "--overwrite").stderr
    cli.assert_rejected("results", expected_message="no results")
    cli.assert_rejected("evaluate", "resize", "--task", "matching", expected_message="`hpdask tasks` samples")
    cli("tasks")
    cli.assert_rejected("evaluate", "resize", expected_message="have since been replaced")
    cli("describe", "resize")
    assert cli("evaluate", "resize").stdout.splitlines()[1:] != original_table.splitlines()[1:]


def test_clean_deletes_only_the_replaced_patch_set(cli, release):
    patch_data.store_patches_with_tasks(seed=1)
    replaced_path = Path("hpdask.zarr", patch_data.load_patch_set().sequences["v_one"].paths[0])
    cli("ingest", release, "--overwrite")
    cli("tasks")
    assert replaced_path.exists()
    assert hpdask.clean(min_age="0").deleted == len(patch_data.PATCH_COUNTS) * len(IMAGES)
    assert not replaced_path.exists()

    cli("describe", "meanstd")
    cli("evaluate", "meanstd", "--split", "full", "--split", "holdout")
    assert "4 sequences, 184 patches" in cli("list").stdout

    for group_name in ("tasks", "set"):
        Path(f"hpdask.zarr/patches/{group_name}/zarr.json").write_text("{")
        cli.assert_rejected("clean", expected_message="nothing is deleted")


def truncate_chunk():
    path = Path("hpdask.zarr", patch_data.load_patch_set().sequences["v_one"].paths[3], "patches/c.1.0.0")
    path.write_bytes(path.read_bytes()[:-1])


def corrupt_manifest():
    path = Path("hpdask.zarr/patches/set/zarr.json")
    path.write_bytes(path.read_bytes().replace(b"v_one", b"v_uno"))


@pytest.mark.parametrize("corrupt_store", [truncate_chunk, corrupt_manifest])
def test_corrupt_patches_are_rejected_by_describe_and_repaired_by_ingest(cli, release, corrupt_store):
    cli("ingest", release)
    corrupt_store()
    cli.assert_rejected("describe", "meanstd", expected_message=["patches are damaged", "hpdask ingest"])
    cli("ingest", release)
    patch_data.load_patch_set().verify()


def locate_patch(montage, patch):
    """Return the (y, x) of the top left corner of `patch`, which must appear unchanged in `montage`."""
    pixels = np.asarray(montage.convert("L"))
    squared_errors = cv2.matchTemplate(pixels, patch, cv2.TM_SQDIFF)
    y, x = np.unravel_index(squared_errors.argmin(), squared_errors.shape)
    np.testing.assert_array_equal(pixels[y : y + 65, x : x + 65], patch)
    return y, x


def list_framed_images(montage, patches):
    """Return the images whose patch, of the 16 in `patches`, has a frame to its left in `montage`."""
    framed_images = []
    for image, patch in zip(IMAGES, patches, strict=True):
        y, x = locate_patch(montage, patch)
        if montage.getpixel((x - 2, y + 30)) != WHITE:
            framed_images.append(image)
    return framed_images


def test_show_renders_patches_in_order_and_frames_a_task_row(cli):
    arrays = patch_data.store_patches_with_tasks()
    cli("show", "v_one", 0, 139, "--out", "p.png")
    montage = Image.open(io.BytesIO(Path("p.png").read_bytes()))
    patches = [*arrays["v_one"][:, 0], *arrays["v_one"][:, 139]]
    corners = [locate_patch(montage, patch) for patch in patches]
    assert corners == sorted(set(corners))

    montage = hpdask.show("v_two,4,13,i_one,0,2")
    assert list_framed_images(montage, arrays["v_two"][:, 13]) == ["e4", "h4", "t4"]
    assert list_framed_images(montage, arrays["i_one"][:, 2]) == ["ref"]
    assert hpdask.show("v_two", "4", "13", "i_one", 0, 2) == montage

    cli("show", "v_one,3")
    cli("show", "v_one")
    assert Path("patches.png").read_bytes() != Path("patches-1.png").read_bytes()

    cli.assert_rejected("show", "v_onr,1", expected_message="nearest are v_one")
    cli.assert_rejected("show", "v_two,14", expected_message="0 to 13")
    cli.assert_rejected("show", "v_two,6,1,v_two,1,1", expected_message="0 to 5")
    cli.assert_rejected("show", "v_one", "--out", "no/p.png", expected_message="cannot write")
