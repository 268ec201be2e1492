"""Extracting a sequence's 16 strips of patches from six photographs, by the benchmark's method."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from hpdask.patches import regions
from hpdask.protocol import IMAGES_PER_NOISE, NOISES
from hpdask.protocol.patches import PATCH_SIZE

#: For detection, a photograph is downsampled by powers of two until it has at most this many pixels.
MAX_DETECTION_PIXELS = 2**21

#: Detections at a smaller scale, in pixels, are mostly noise.
_MIN_DETECTION_SCALE = 1.6
_DETECTION_CONTRAST_THRESHOLD = 0.02

#: The maximum size of the photographs that `measure_alignment` correlates, and the minimum size of their intersection.
_ALIGNMENT_PIXELS = 2**16
_MIN_SHARED_PIXELS = 500

#: For each of IMAGES, the index of the photograph that it is extracted from.
_PHOTO_INDICES = (0, *(number for _ in NOISES for number in range(1, IMAGES_PER_NOISE + 1)))

#: Maps a patch's pixel coordinates to the square [-1, 1]².
_PATCH_TO_SQUARE = np.array(
    [
        [2 / PATCH_SIZE, 0, 1 / PATCH_SIZE - 1],
        [0, 2 / PATCH_SIZE, 1 / PATCH_SIZE - 1],
        [0, 0, 1],
    ]
)

_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


def _build_pyramid(photo: np.ndarray) -> list[np.ndarray]:
    """Return a Gaussian pyramid. Pixel (x, y) of level k is at (x, y) · 2^k in `photo`."""
    pyramid = [photo]
    while min(pyramid[-1].shape) >= 2 * PATCH_SIZE:
        pyramid.append(cv2.pyrDown(pyramid[-1]))
    return pyramid


def _make_scale_matrix(factor: float) -> np.ndarray:
    return np.diag([factor, factor, 1.0])


def _downsample_photo(photo: np.ndarray, max_pixels: int) -> tuple[np.ndarray, int]:
    """Halve `photo` until it has at most `max_pixels` pixels. Return it with the downsampling factor."""
    factor = 1
    while photo.size > max_pixels:
        photo = cv2.pyrDown(photo)
        factor *= 2
    return photo, factor


def _detect_regions(photo: np.ndarray) -> np.ndarray:
    """Return the difference-of-Gaussians regions as `[n, 4]`: x, y, radius and dominant orientation in degrees."""
    downsampled_photo, factor = _downsample_photo(photo, MAX_DETECTION_PIXELS)
    detector = cv2.SIFT.create(contrastThreshold=_DETECTION_CONTRAST_THRESHOLD, enable_precise_upscale=True)
    keypoints = detector.detect(downsampled_photo, None)
    detections = np.array([(*keypoint.pt, keypoint.size / 2, keypoint.angle) for keypoint in keypoints]).reshape(-1, 4)
    detections = detections[detections[:, 2] >= _MIN_DETECTION_SCALE]
    detections = np.unique(detections, axis=0)  # also sorts, so the order does not depend on OpenCV's threads
    return detections * [factor, factor, factor * regions.MAGNIFICATION, 1]


def _resample_patches(pyramid: Sequence[np.ndarray], frames: np.ndarray) -> np.ndarray:
    """Return the patches of `frames` `[n, 3, 3]`, as uint8 `[n, 65, 65]`.

    To prevent aliasing, each patch is sampled from the pyramid level whose pixel size is nearest to its own.
    """
    area_scales = np.abs(np.linalg.det(frames) / frames[:, 2, 2] ** 3)
    pixel_sizes = np.sqrt(area_scales) * 2 / PATCH_SIZE
    levels = np.clip(np.rint(np.log2(pixel_sizes)), 0, len(pyramid) - 1).astype(int)
    patches = np.empty((len(frames), PATCH_SIZE, PATCH_SIZE), np.uint8)
    for patch, frame, level in zip(patches, frames, levels, strict=True):
        patch_to_level = _make_scale_matrix(0.5**level) @ frame @ _PATCH_TO_SQUARE
        patch[:] = cv2.warpPerspective(
            pyramid[level], patch_to_level, (PATCH_SIZE, PATCH_SIZE), flags=_WARP_FLAGS, borderMode=cv2.BORDER_REPLICATE
        )
    return patches


def _apply_band_pass(image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(image, (5, 5), 1) - cv2.GaussianBlur(image, (13, 13), 3)


def measure_alignment(reference: np.ndarray, target: np.ndarray, homography: np.ndarray) -> float:
    """Return the correlation of two band-pass filtered photographs, where `homography` maps `reference` into `target`.

    Return 0 if their intersection is too small to measure.
    """
    reference, reference_factor = _downsample_photo(reference, _ALIGNMENT_PIXELS)
    target, target_factor = _downsample_photo(target, _ALIGNMENT_PIXELS)
    scaled_homography = _make_scale_matrix(1 / target_factor) @ homography @ _make_scale_matrix(reference_factor)
    # NaN propagates through the filter, which excludes the border of the intersection.
    warped_target = cv2.warpPerspective(
        target.astype(np.float32),
        scaled_homography,
        reference.shape[::-1],
        flags=_WARP_FLAGS,
        borderMode=cv2.BORDER_CONSTANT,
        borderValue=np.nan,
    )
    filtered_reference = _apply_band_pass(reference.astype(np.float32))
    filtered_target = _apply_band_pass(warped_target)
    is_shared = np.isfinite(filtered_target)
    if is_shared.sum() < _MIN_SHARED_PIXELS:
        return 0.0
    reference_values = filtered_reference[is_shared].astype(float)
    target_values = filtered_target[is_shared].astype(float)
    norm_product = np.sqrt((reference_values @ reference_values) * (target_values @ target_values))
    return float(reference_values @ target_values / (norm_product + 1e-9))  # a constant image has a zero norm


@dataclass(frozen=True)
class ExtractedPatches:
    """A sequence's regions. Their pixels are resampled on demand, one strip at a time."""

    photos: Sequence[np.ndarray]
    frames: np.ndarray  # [16, patches, 3, 3], each in the coordinates of its own photograph
    overlaps: np.ndarray  # [16, patches]

    def iter_strips(self) -> Iterator[np.ndarray]:
        """Yield uint8 `[patches, 65, 65]` for each of IMAGES."""
        pyramids = [_build_pyramid(photo) for photo in self.photos]
        for image_index, frames in enumerate(self.frames):
            yield _resample_patches(pyramids[_PHOTO_INDICES[image_index]], frames)


def extract_patches(
    name: str, photos: Sequence[np.ndarray], homographies: Sequence[np.ndarray], seed: int, max_patches: int
) -> ExtractedPatches:
    """Detect regions in `photos[0]`, jitter them at each noise level, and project them into the other photographs.

    `homographies[i]` maps `photos[0]` to `photos[i + 1]`. The random state depends only on the sequence's `name` and
    on `seed`, so the patches do not depend on which other sequences are extracted.
    """
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    detections = rng.permutation(_detect_regions(photos[0]))
    x, y, radius, degrees = detections.T
    reference_frames = regions.build_frames(x, y, half_width=radius, half_height=radius, degrees=degrees)
    jitter_shape = (IMAGES_PER_NOISE, len(detections))
    jitters = np.concatenate([regions.sample_jitters(rng, limits, jitter_shape) for limits in regions.JITTER_LIMITS])

    target_frames = [
        homographies[photo_index - 1] @ reference_frames @ image_jitters
        for photo_index, image_jitters in zip(_PHOTO_INDICES[1:], jitters, strict=True)
    ]
    frames = np.stack([reference_frames, *target_frames])
    is_inside = [
        regions.is_inside_image(image_frames, photos[photo_index].shape)
        for photo_index, image_frames in zip(_PHOTO_INDICES, frames, strict=True)
    ]
    candidate_indices = np.flatnonzero(np.all(is_inside, axis=0))
    candidate_discs = detections[candidate_indices, :3]
    selected_indices = candidate_indices[regions.select_distinct_discs(candidate_discs, max_patches)]

    reference_overlaps = np.ones(len(selected_indices))
    target_overlaps = map(regions.compute_jitter_overlaps, jitters[:, selected_indices])
    return ExtractedPatches(photos, frames[:, selected_indices], np.stack([reference_overlaps, *target_overlaps]))
