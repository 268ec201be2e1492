"""The normalisations `pcapl` and `zca`: whitening, a signed square root, and scaling to unit length."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.protocol import IMAGES

NORMALIZATION_METHODS = ("pcapl", "zca")

#: `pcapl` raises every eigenvalue to at least the one at this quantile.
_PCAPL_FLOOR_QUANTILE = 0.6

#: `zca` adds this to every eigenvalue.
_ZCA_REGULARIZATION = 1e-6

#: An eigenvalue up to this fraction of the largest is rounding error, which whitening would amplify.
_RANK_TOLERANCE = 1e-13


@dataclass(frozen=True)
class NormalizationMethod:
    name: str
    clip: float | None = None  # None for pcapl

    def __str__(self) -> str:
        return self.name if self.clip is None else f"{self.name} {self.clip}"

    @property
    def training_image_indices(self) -> range:
        """The images of each training sequence that the fit uses."""
        return range(1 if self.name == "pcapl" else len(IMAGES))


@dataclass(frozen=True)
class Moments:
    """The mean and scatter matrix of some rows. The scatter is centred, so that a large offset costs no precision."""

    row_count: int
    mean: np.ndarray
    scatter: np.ndarray

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> Self:
        mean = rows.mean(axis=0, dtype=np.float64)
        centered_rows = rows - mean
        return cls(len(rows), mean, centered_rows.T @ centered_rows)

    def __add__(self, other: "Moments") -> "Moments":
        row_count = self.row_count + other.row_count
        mean_difference = other.mean - self.mean
        between_weight = self.row_count * other.row_count / row_count
        between_scatter = np.outer(mean_difference, mean_difference * between_weight)
        return Moments(
            row_count=row_count,
            mean=self.mean + mean_difference * (other.row_count / row_count),
            scatter=self.scatter + other.scatter + between_scatter,
        )


@dataclass(frozen=True)
class Whitening:
    matrix: np.ndarray
    mean: np.ndarray | None  # None centres each image on its own mean

    def normalize_image(self, image: np.ndarray) -> np.ndarray:
        """Return the normalised `[patch, dim]` rows as float32. A zero row stays zero."""
        mean = image.mean(axis=0, dtype=np.float64) if self.mean is None else self.mean
        rows = (image - mean) @ self.matrix
        rows = np.copysign(np.sqrt(np.abs(rows)), rows)
        norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
        return (rows / np.where(norms > 0, norms, 1)).astype(np.float32)


def _get_eigenvalue_floor(eigenvalues: np.ndarray, clip: float | None) -> float:
    """Return the value to which smaller eigenvalues are raised. `eigenvalues` is in ascending order."""
    if clip is None:
        return eigenvalues[int(_PCAPL_FLOOR_QUANTILE * len(eigenvalues))]
    if clip == 0:
        return max(eigenvalues[0], 0.0)
    clipped_count = (np.cumsum(eigenvalues) <= clip * eigenvalues.sum()).sum()
    return eigenvalues[min(clipped_count, len(eigenvalues) - 1)]


def fit_whitening(method: NormalizationMethod, moments: Moments) -> Whitening:
    eigenvalues, eigenvectors = np.linalg.eigh(moments.scatter / moments.row_count)
    floor = _get_eigenvalue_floor(eigenvalues, method.clip)
    tolerance = _RANK_TOLERANCE * eigenvalues[-1]
    # Without a clip, the regularisation alone keeps a zero eigenvalue invertible.
    if floor + (_ZCA_REGULARIZATION if method.clip == 0 else 0) <= tolerance:
        rank = np.count_nonzero(eigenvalues > tolerance)
        raise HpdaskError(
            f"Cannot fit {format_option('normalize', method.name)}: "
            f"the training covariance is rank-deficient (rank {rank} of {len(eigenvalues)})"
        )
    regularization = 0.0 if method.clip is None else _ZCA_REGULARIZATION
    standard_deviations = np.sqrt(np.maximum(eigenvalues, floor) + regularization)
    matrix = (eigenvectors / standard_deviations) @ eigenvectors.T
    return Whitening(matrix, mean=None if method.name == "pcapl" else moments.mean)
