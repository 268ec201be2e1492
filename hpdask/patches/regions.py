"""The geometry of regions.

A region is given by its frame: a 3 × 3 matrix that maps the square [-1, 1]² to pixel coordinates in a photograph.
"""

from typing import NamedTuple

import cv2
import numpy as np


class JitterLimits(NamedTuple):
    """The maximum magnitude of each component of the jitter. The components are sampled uniformly."""

    rotation: float  # in degrees
    translation: float  # along each axis, in detection scales
    scale: float  # in octaves
    anisotropy: float  # in octaves


#: A region's half-width, in detection scales.
MAGNIFICATION = 5

#: In the order of NOISES. Easy and hard are fitted to the benchmark's median overlaps, 0.85 and 0.72. Tough gives 0.64.
JITTER_LIMITS = (
    JitterLimits(rotation=11, translation=0.17, scale=0.17, anisotropy=0.22),
    JitterLimits(rotation=24, translation=0.38, scale=0.38, anisotropy=0.5),
    JitterLimits(rotation=35, translation=0.55, scale=0.55, anisotropy=0.7),
)

#: Two discs with a greater intersection over union than this are duplicates.
_MAX_DISC_OVERLAP = 0.5

#: Prevents a division by zero for concentric discs.
_MIN_CENTER_DISTANCE = 1e-9

#: The corners of the square [-1, 1]², as columns in homogeneous coordinates.
_SQUARE_CORNERS = np.array([[-1, 1, 1, -1], [-1, -1, 1, 1], [1, 1, 1, 1]], float)
_SQUARE_AREA = 4


def build_frames(
    x: np.ndarray, y: np.ndarray, half_width: np.ndarray, half_height: np.ndarray, degrees: np.ndarray
) -> np.ndarray:
    """Return frames `[..., 3, 3]` that are centred on (`x`, `y`) and rotated by `degrees`."""
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    first_row = (half_width * cos, -half_height * sin, x)
    second_row = (half_width * sin, half_height * cos, y)
    third_row = (np.zeros_like(x), np.zeros_like(x), np.ones_like(x))
    return np.stack([*first_row, *second_row, *third_row], axis=-1).reshape(*x.shape, 3, 3)


def sample_jitters(rng: np.random.Generator, limits: JitterLimits, shape: tuple[int, ...]) -> np.ndarray:
    """Return random frames `[*shape, 3, 3]` in a region's local coordinates."""
    rotation, x, y, scale, anisotropy = rng.uniform(-1, 1, (5, *shape))
    size = 2 ** (limits.scale * scale)
    stretch = 2 ** (limits.anisotropy * anisotropy / 2)
    max_translation = limits.translation / MAGNIFICATION
    return build_frames(
        x=max_translation * x,
        y=max_translation * y,
        half_width=size / stretch,
        half_height=size * stretch,
        degrees=limits.rotation * rotation,
    )


def compute_jitter_overlaps(jitters: np.ndarray) -> np.ndarray:
    """Return the intersection over union of the square [-1, 1]² with its image under each of `jitters` `[n, 3, 3]`."""
    square = _SQUARE_CORNERS[:2].T.astype(np.float32)
    jittered_corners = (jitters @ _SQUARE_CORNERS)[:, :2].astype(np.float32)
    intersections = np.array(
        [cv2.intersectConvexConvex(square, np.ascontiguousarray(corners.T))[0] for corners in jittered_corners]
    )
    unions = _SQUARE_AREA + _SQUARE_AREA * np.linalg.det(jitters) - intersections
    return intersections / unions


def is_inside_image(frames: np.ndarray, image_shape: tuple[int, ...]) -> np.ndarray:
    """Return True for each of `frames` `[..., 3, 3]` that is entirely in the image, and on one side of its horizon."""
    corners = frames @ _SQUARE_CORNERS
    corners = corners * np.sign(corners[..., 2:, :1])  # a homography and its negative are equivalent
    x, y, w = np.moveaxis(corners, -2, 0)
    is_x_in_range = (x >= 0) & (x <= (image_shape[1] - 1) * w)
    is_y_in_range = (y >= 0) & (y <= (image_shape[0] - 1) * w)
    return ((w > 0) & is_x_in_range & is_y_in_range).all(axis=-1)


def _compute_segment_areas(radius: np.ndarray, other_radius: np.ndarray, center_distance: np.ndarray) -> np.ndarray:
    """Return the area of the circular segment that a disc of `radius` contributes to an intersection of two discs."""
    cosine = (center_distance**2 + radius**2 - other_radius**2) / (2 * center_distance * radius)
    half_angle = np.arccos(np.clip(cosine, -1, 1))
    return radius**2 * (half_angle - np.sin(2 * half_angle) / 2)


def _compute_disc_overlaps(disc: np.ndarray, other_discs: np.ndarray) -> np.ndarray:
    """Return the intersection over union of `disc` with each of `other_discs`. A disc is (x, y, radius)."""
    radius = disc[2]
    other_radii = other_discs[:, 2]
    offsets = other_discs[:, :2] - disc[:2]
    center_distances = np.maximum(np.hypot(*offsets.T), _MIN_CENTER_DISTANCE)
    segment_areas = _compute_segment_areas(radius, other_radii, center_distances)
    other_segment_areas = _compute_segment_areas(other_radii, radius, center_distances)
    intersections = segment_areas + other_segment_areas
    unions = np.pi * (radius**2 + other_radii**2) - intersections
    return intersections / unions


def select_distinct_discs(discs: np.ndarray, max_count: int) -> list[int]:
    """Return the indices of the first `max_count` of `discs` `[n, 3]` that duplicate no disc selected before them."""
    selected_indices: list[int] = []
    for index, disc in enumerate(discs):
        if len(selected_indices) >= max_count:
            break
        overlaps = _compute_disc_overlaps(disc, discs[selected_indices])
        if not (overlaps > _MAX_DISC_OVERLAP).any():
            selected_indices.append(index)
    return selected_indices
