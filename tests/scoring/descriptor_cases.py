"""Synthetic descriptors for each code path of the kernels. All but "floats" have many tied distances."""

import numpy as np
import synthetic


def _repeat_rows(images):
    """Make positives, negatives and nearest neighbours tie, both within a sequence and across sequences."""
    images = images.copy()
    images[:, 10:20] = images[:, :10]
    images[[2, 7, 12]] = images[[1, 6, 11]]
    images[:, 20:24] = 0
    images[:, 24:28] = 0.1
    images[3, 28:] = images[0, 28:]
    return images


def _append_mask(images):
    mask = np.random.default_rng(0).random(images.shape) < 0.7
    return np.concatenate([images, mask], axis=-1).astype(np.float32)


_CONVERTERS = {
    "floats": lambda images: images,
    "repeated_rows": _repeat_rows,
    # Many distances are equal in exact arithmetic, so their order depends on the rounding of each sum.
    "coarse_floats": lambda images: np.round(images[..., :6]) * np.float32(0.1),
    "offset_floats": lambda images: _repeat_rows(images) + np.float32(1000),
    "bytes": lambda images: np.clip(128 + 60 * _repeat_rows(images), 0, 255).astype(np.uint8),
    "coarse_bytes": lambda images: np.clip(images[..., :6] + 2, 0, 3).astype(np.uint8),
    "bits": lambda images: (images > 0).astype(np.uint8),
    "two_valued_floats": lambda images: np.where(images > 0, 0.08839, -0.08839).astype(np.float32),
    "packed_bits": lambda images: np.packbits(images > 0, axis=-1),
    "constant": lambda images: np.full_like(images, 0.5),
    "masked_floats": lambda images: _append_mask(_repeat_rows(images)),
    "masked_bits": lambda images: _append_mask(images > 0),
}


def make_descriptors(case):
    """Return `{sequence: array[16, patches, dim]}` for the sequences of `synthetic.write_tasks`."""
    return {name: _CONVERTERS[case](images) for name, images in synthetic.make_descriptors().items()}
