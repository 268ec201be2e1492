"""The demo's photographs."""

import importlib.util
import logging
from pathlib import Path

import numpy as np

from hpdask import outputs
from hpdask.errors import make_missing_extra_error
from hpdask.patches import warping
from hpdask.readers import photographs
from hpdask.store import patch_sets
from hpdask.store.backend import Store

logger = logging.getLogger("hpdask")

#: Those of scikit-image's photographs that are inside its package, so that nothing is downloaded.
PHOTOGRAPHS = ("astronaut", "camera", "chelsea", "coffee", "gravel", "motorcycle_left")

DESCRIPTORS = ("sift", "rootsift", "orb", "resize", "meanstd")

_MARKER_FILE = ".hpdask-demo"


def prepare_photographs(directory: Path) -> Path:
    """Write the warped sequences, unless an earlier demo has, and return their directory."""
    package = importlib.util.find_spec("skimage")
    if package is None or package.origin is None:
        raise make_missing_extra_error("the demo", "demo")
    if not (directory / _MARKER_FILE).exists():
        random = np.random.default_rng(0)
        with outputs.create_output_directory(directory) as staging_directory:
            (staging_directory / _MARKER_FILE).touch()
            for name in PHOTOGRAPHS:
                image = photographs.read_grayscale(Path(package.origin).with_name("data") / f"{name}.png")
                warping.write_warped_sequence(staging_directory / "photos" / f"v_{name}", image, random)
        logger.info("warped %d of scikit-image's photographs into %s", len(PHOTOGRAPHS), directory / "photos")
    return directory / "photos"


def has_patches_from(store_path: Path, photograph_directory: Path) -> bool:
    patch_set = patch_sets.find_patch_set(Store.from_location(store_path))
    return patch_set is not None and patch_set.origin == str(photograph_directory.resolve())
