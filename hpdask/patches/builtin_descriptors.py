"""The built-in descriptors. Each maps uint8 patches `[n, 65, 65]` to descriptors `[n, dim]`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import cv2
import numpy as np

from hpdask.protocol.patches import PATCH_SIZE

#: Part of the fingerprint of a described sequence. Increment it with any change that can alter a descriptor.
VERSION = 1

VERSION_TAG = f"{VERSION}/opencv-{cv2.__version__}"

#: The keypoint size, in pixels, of the benchmark's OpenCV SIFT baseline.
_SIFT_KEYPOINT_SIZE = PATCH_SIZE / 5.303

#: ORB's binary tests sample up to 13 pixels from the centre, and its blur reads 3 more.
_ORB_PATCH_SIZE = 33
_ORB_KEYPOINT_SIZE = 31

_THUMBNAIL_SIZE = 6

#: A thumbnail with no greater standard deviation than this, in grey levels, varies only by rounding error.
_CONSTANT_THUMBNAIL_STD = 1e-3

_THREAD_COUNT_LOCK = threading.Lock()

#: A stack of OpenCV's thread count at the start of each running task.
_saved_thread_counts: list[int] = []


@contextmanager
def limit_opencv_threads() -> Iterator[None]:
    """Limit OpenCV to one thread. Tasks already use every core, so its own threads would only add contention.

    The setting is process-wide and must not change during an OpenCV call, so the last task to exit restores it.
    """
    with _THREAD_COUNT_LOCK:
        _saved_thread_counts.append(cv2.getNumThreads())
        if len(_saved_thread_counts) == 1:
            cv2.setNumThreads(1)
    try:
        yield
    finally:
        with _THREAD_COUNT_LOCK:
            thread_count = _saved_thread_counts.pop()
            if not _saved_thread_counts:
                cv2.setNumThreads(thread_count)


def resize_patches(patches: np.ndarray, size: int, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    return np.stack([cv2.resize(patch, (size, size), interpolation=interpolation) for patch in patches])


def compute_sift(patches: np.ndarray) -> np.ndarray:
    """Return the benchmark's OpenCV SIFT baseline, `[n, 128]`.

    SIFT's window extends beyond the border of the patch, so each patch needs a separate call.
    """
    extractor = cv2.SIFT.create()
    keypoints = [cv2.KeyPoint(PATCH_SIZE / 2, PATCH_SIZE / 2, _SIFT_KEYPOINT_SIZE)]
    return np.concatenate([extractor.compute(patch, keypoints)[1] for patch in patches])


def convert_to_rootsift(descriptors: np.ndarray) -> np.ndarray:
    """Return the square root of the L1-normalised SIFT `descriptors`."""
    l1_norms = descriptors.sum(axis=1, keepdims=True)
    return np.sqrt(descriptors / np.maximum(l1_norms, 1))


def compute_orb(patches: np.ndarray) -> np.ndarray:
    """Return upright ORB of each whole patch, as uint8 `[n, 32]`.

    No binary test samples outside its patch, so one call describes a vertical strip of all the patches.
    """
    strip = resize_patches(patches, _ORB_PATCH_SIZE, cv2.INTER_AREA).reshape(-1, _ORB_PATCH_SIZE)
    center = _ORB_PATCH_SIZE // 2
    keypoints = [cv2.KeyPoint(center, y, _ORB_KEYPOINT_SIZE, 0) for y in range(center, len(strip), _ORB_PATCH_SIZE)]
    extractor = cv2.ORB.create(nlevels=1, edgeThreshold=center - 1)
    described_keypoints, descriptors = extractor.compute(strip, keypoints)
    assert [keypoint.pt for keypoint in described_keypoints] == [keypoint.pt for keypoint in keypoints]
    return descriptors


def compute_meanstd(patches: np.ndarray) -> np.ndarray:
    """Return the mean and the standard deviation of each patch, `[n, 2]`."""
    return np.array([cv2.meanStdDev(patch) for patch in patches]).reshape(-1, 2)


def compute_thumbnails(patches: np.ndarray) -> np.ndarray:
    """Return each patch at 6 × 6, with zero mean and unit standard deviation. A constant patch gives zeros."""
    thumbnails = resize_patches(patches.astype(np.float32), _THUMBNAIL_SIZE, cv2.INTER_AREA)
    descriptors = thumbnails.reshape(len(patches), -1).astype(float)
    descriptors -= descriptors.mean(axis=1, keepdims=True)
    deviations = descriptors.std(axis=1, keepdims=True)
    divisors = np.where(deviations > _CONSTANT_THUMBNAIL_STD, deviations, np.inf)
    return descriptors / divisors + 0.0  # adding 0.0 converts -0.0 to 0.0


@dataclass(frozen=True)
class BuiltinDescriptor:
    """A built-in descriptor. `postprocess` is a separate step so that two built-ins can share one `compute`."""

    compute: Callable[[np.ndarray], np.ndarray]
    dim: int
    distance: str = "l2"
    postprocess: Callable[[np.ndarray], np.ndarray] | None = None


BUILTINS = {
    "sift": BuiltinDescriptor(compute_sift, dim=128),
    "rootsift": BuiltinDescriptor(compute_sift, dim=128, postprocess=convert_to_rootsift),
    "orb": BuiltinDescriptor(compute_orb, dim=32, distance="hamming"),
    "meanstd": BuiltinDescriptor(compute_meanstd, dim=2),
    "resize": BuiltinDescriptor(compute_thumbnails, dim=_THUMBNAIL_SIZE**2),
}


def get_version_tag(name: str) -> str:
    """Return a string that identifies everything, other than the patches, that the built-in `name` depends on."""
    return f"{name}/{VERSION_TAG}"
