"""Stores of results for the tests of tables and plots."""

import numpy as np
import pytest
import synthetic

import hpdask
from hpdask.protocol import IMAGES, IMAGES_PER_NOISE, official
from hpdask.store import patch_sets
from hpdask.store.backend import Store

SPECIAL_CHARACTER_NAMES = [
    "<img src=x onerror=alert(1)> & 50%",
    "a|b_c",
    "=1+1",
    "$$x^2$$ </script> \\end{table} [#~`*--α é 日",
]
SPECIAL_CHARACTER_DIMS = [12, 25, 18, 6]

#: A patch is a grid of GRID_SIZE x GRID_SIZE uniform cells, each CELL_PIXELS wide.
GRID_SIZE = 5
CELL_PIXELS = 13

MEAN_OVERLAP_BY_NOISE = [0.85, 0.72, 0.6]


def make_smooth_patches(random, count):
    """Return `count` patches `[image, patch, 65, 65]`, which change more at each noise level, and their overlaps."""
    mean_overlaps = np.repeat(MEAN_OVERLAP_BY_NOISE, IMAGES_PER_NOISE)[:, None]
    overlaps = np.vstack([np.ones(count), mean_overlaps + random.uniform(-0.1, 0.1, (len(IMAGES) - 1, count))])
    reference_cells = random.normal(size=(count, GRID_SIZE, GRID_SIZE))
    noise = random.normal(size=(len(IMAGES), count, GRID_SIZE, GRID_SIZE))
    cells = reference_cells + 4 * (1 - overlaps[..., None, None]) * noise
    pixels = np.clip(128 + 35 * cells, 0, 255).astype(np.uint8)
    return pixels.repeat(CELL_PIXELS, axis=2).repeat(CELL_PIXELS, axis=3), overlaps


def describe_cells(patches):
    """Return the brightness of each cell, from 0 to 1."""
    cells = patches[..., ::CELL_PIXELS, ::CELL_PIXELS]
    return cells.reshape(len(IMAGES), -1, GRID_SIZE**2) / np.float32(255)


@pytest.fixture(scope="module")
def result_store(synthetic_data, tmp_path_factory):
    """Patches, and split `full` of their descriptors: SPECIAL_CHARACTER_NAMES, `bits`, and the constant `flat`."""
    store = tmp_path_factory.mktemp("results") / "store"
    random = np.random.default_rng(0)
    patches = {}
    overlaps = {}
    for sequence, count in synthetic.PATCH_COUNTS.items():
        patches[sequence], overlaps[sequence] = make_smooth_patches(random, count)
    patch_sets.write_patch_set(Store.from_location(store), patches, overlaps)

    arrays = {sequence: describe_cells(images) for sequence, images in patches.items()}
    sources = {}
    for name, dim in zip(SPECIAL_CHARACTER_NAMES, SPECIAL_CHARACTER_DIMS, strict=True):
        sources[name] = {sequence: array[..., :dim] for sequence, array in arrays.items()}
    sources["bits"] = {sequence: (array > 0.5).astype(np.uint8) for sequence, array in arrays.items()}
    sources["flat"] = {sequence: np.zeros_like(array) for sequence, array in arrays.items()}
    hpdask.evaluate(sources, split="full", pool="all", tasks_dir=synthetic_data / "tasks", store=store)
    return store


@pytest.fixture(scope="module")
def official_result_store(tmp_path_factory):
    """Matching, which needs no task files, on the official split `a`."""
    store = tmp_path_factory.mktemp("official") / "store"
    patch_counts = {sequence: official.PATCH_COUNTS[sequence] for sequence in official.SPLITS["a"].test}
    hpdask.evaluate(synthetic.make_descriptors(0, 8, patch_counts), name="sift", task="matching", store=store)
    return store
