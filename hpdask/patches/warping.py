"""Synthetic sequences, made by warping one photograph, for running hpdask without a data set."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from hpdask.protocol import IMAGES_PER_NOISE

# Each distortion is multiplied by the view's severity, from 1 to 5.
_MAX_CORNER_SHIFT = 0.1  # as a fraction of the distance to the centre
_BLUR_SIGMA = 0.3  # in pixels
_LOG2_GAMMA = 0.15


def _distort_photo(photo: np.ndarray, severity: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a warped, blurred, gamma-adjusted and noisy view of `photo`, and the homography from `photo` to it."""
    height, width = photo.shape
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    corner_shifts = (corners.mean(axis=0) - corners) * rng.uniform(0, _MAX_CORNER_SHIFT * severity, corners.shape)
    homography = cv2.getPerspectiveTransform(corners, (corners + corner_shifts).astype(np.float32))
    view = cv2.warpPerspective(photo.astype(np.float32) / 255, homography, (width, height))
    gamma = 2 ** (_LOG2_GAMMA * severity * rng.choice([-1, 1]))
    view = cv2.GaussianBlur(view, (0, 0), _BLUR_SIGMA * severity) ** gamma
    view = 255 * view + rng.normal(0, severity, view.shape)
    return view.round().clip(0, 255).astype(np.uint8), homography


def write_warped_sequence(directory: Path, photo: np.ndarray, rng: np.random.Generator) -> None:
    """Write the greyscale `photo`, five increasingly distorted views of it, and their homographies to `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    Image.fromarray(photo).save(directory / "1.png", compress_level=1)
    for severity in range(1, IMAGES_PER_NOISE + 1):
        view, homography = _distort_photo(photo, severity, rng)
        photo_number = severity + 1
        Image.fromarray(view).save(directory / f"{photo_number}.png", compress_level=1)
        np.savetxt(directory / f"H_1_{photo_number}", homography)
