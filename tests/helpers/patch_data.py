"""Small patch sets and photographs for tests."""

import zipfile
from pathlib import Path

import cv2
import numpy as np
from synthetic import IMAGES

import hpdask
from hpdask.patches import warping
from hpdask.store import descriptors, patch_sets
from hpdask.store.backend import Store

PATCH_COUNTS = {"i_one": 21, "i_two": 9, "v_one": 140, "v_two": 14}

#: A patch is a grid of uniform square cells.
GRID_SIZE = 5
CELL_SIZE = 13
PATCH_SIZE = GRID_SIZE * CELL_SIZE

#: The standard deviation of the noise in each image: ref, e1..e5, h1..h5 and t1..t5.
NOISE_SIGMAS = np.repeat([0, 40, 70, 100], [1, 5, 5, 5])


def make_patch_arrays(seed=0, counts=PATCH_COUNTS):
    """Return `{sequence: uint8[16, patches, 65, 65]}` of random patches, given each sequence's count in `counts`."""
    rng = np.random.default_rng(seed)
    arrays = {}
    for sequence, patch_count in counts.items():
        reference_cells = rng.uniform(60, 200, (patch_count, GRID_SIZE, GRID_SIZE))
        noise = NOISE_SIGMAS[:, None, None, None] * rng.normal(size=(len(IMAGES), *reference_cells.shape))
        cells = (reference_cells + noise).clip(0, 255).astype(np.uint8)
        arrays[sequence] = cells.repeat(CELL_SIZE, axis=2).repeat(CELL_SIZE, axis=3)
    return arrays


def encode_png(pixels):
    _, encoded = cv2.imencode(".png", pixels)
    return encoded.tobytes()


def write_release(directory, arrays):
    """Write `arrays` as `<sequence>/<image>.png` strips, and return the path of `directory`."""
    for sequence, stack in arrays.items():
        Path(directory, sequence).mkdir(parents=True)
        for image, patches in zip(IMAGES, stack, strict=True):
            Path(directory, sequence, f"{image}.png").write_bytes(encode_png(patches.reshape(-1, PATCH_SIZE)))
    return Path(directory)


def pack_release(directory, prefix="hpatches-release/", separator="/", method=zipfile.ZIP_DEFLATED):
    """Write the files in `directory` to patches.zip, with `prefix` before each name, and return its path."""
    archive_path = Path("patches.zip")
    with zipfile.ZipFile(archive_path, "w", method) as archive:
        for path in sorted(directory.rglob("*.*")):
            member_name = prefix + path.relative_to(directory).as_posix()
            archive.writestr(member_name.replace("/", separator), path.read_bytes())
    return archive_path


def load_patch_set(location=None):
    return patch_sets.require_patch_set(Store.from_location(location))


def read_stored_pixels(location=None):
    """Return the store's patches in the format of `make_patch_arrays`."""
    patch_set = load_patch_set(location)
    arrays = {}
    for sequence in patch_set.patch_counts:
        arrays[sequence] = np.stack([patch_set.read_patches(sequence, index) for index in range(len(IMAGES))])
    return arrays


def store_patches_with_tasks(seed=0):
    """Store a patch set with sampled tasks, and return its arrays."""
    arrays = make_patch_arrays(seed)
    patch_sets.write_patch_set(Store.from_location(None), arrays)
    hpdask.tasks()
    return arrays


def read_stored_descriptor(name):
    """Return `{sequence: array[16, patches, dim]}` of the stored descriptor `name`."""
    store = Store.from_location(None)
    arrays = {}
    for sequence, metadata in descriptors.require_descriptor(store, name).sequences.items():
        arrays[sequence] = np.stack(list(descriptors.read_images(store, metadata, range(len(IMAGES)))))
    return arrays


def write_photographs(directory, seed=0):
    """Write a sequence of six warped views of a random texture, and return the path of `directory`."""
    rng = np.random.default_rng(seed)
    octaves = [cv2.GaussianBlur(rng.normal(size=(200, 260)), (0, 0), sigma) * sigma for sigma in (2, 4, 8)]
    texture = (128 + 70 * sum(octaves)).clip(0, 255).astype(np.uint8)
    warping.write_warped_sequence(Path(directory), texture, rng)
    return Path(directory)
