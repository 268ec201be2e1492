"""Projects rows on their principal directions, which gives a cheap lower bound on l2 distances.

The basis P has a spectral norm of at most 1, so |P(a - b)| ≤ |a - b| whatever its directions are. A float32 product
returns Pa within `relative_error` * |a| + `absolute_error`. If |a - b| ≤ r, then |b| ≤ |a| + r, so the computed
projections are at most r + `relative_error` * (2|a| + r) + 2 * `absolute_error` apart.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from hpdask.kernels import tile
from hpdask.kernels.bounds import ULP
from hpdask.kernels.encoding import choose_centre

#: Below this, the screen that a projection saves costs about as much as the projection. VNNI makes the screen cheaper.
_MIN_DIM = 256 if tile.HAS_VNNI else 64
_MIN_ROWS_PER_DIRECTION = 8

_DIRECTIONS_PER_DIM = 5 / 16
_MAX_DIRECTIONS = 128

#: With less of the variance in its directions, a projection leaves too many candidates.
_MIN_VARIANCE_FRACTION = 0.8

_MAX_SAMPLE_ROWS = 768
_ITERATION_COUNT = 2


class Projection(NamedTuple):
    basis: np.ndarray  # float32 [dim, direction]
    relative_error: float
    absolute_error: float

    @classmethod
    def from_directions(cls, directions: np.ndarray) -> Self:
        """Scale any nonzero `[dim, direction]` matrix, so that its spectral norm is at most 1."""
        dim, direction_count = directions.shape
        directions = directions.astype(np.float64)
        # No eigenvalue exceeds the largest absolute row sum. The factor covers rounding the basis to float32.
        max_eigenvalue = np.abs(directions.T @ directions).sum(axis=1).max()
        basis = directions / (math.sqrt(max_eigenvalue) * (1 + 2 * ULP * math.sqrt(direction_count)))
        return cls(
            basis=basis.astype(np.float32),
            relative_error=math.sqrt(direction_count) * 1.01 * (dim + 1) * ULP,
            absolute_error=math.sqrt(direction_count) * dim * 2.0**-124,  # BLAS may flush subnormal numbers to zero
        )

    def project_rows(self, rows: np.ndarray) -> np.ndarray | None:
        """Return None if a product overflows."""
        with np.errstate(all="ignore"):
            projected = rows @ self.basis
        return projected if np.isfinite(projected).all() else None

    def compute_margins(self, rows: np.ndarray) -> np.ndarray:
        """Return the part of each row's error that does not depend on the distance."""
        norms = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
        return 2 * (self.relative_error * norms + self.absolute_error)


def fit_projection(rows: np.ndarray) -> Projection | None:
    """Return a projection for float32 `rows`, or None if it would not save time."""
    row_count, dim = rows.shape
    direction_count = min(4 * round(_DIRECTIONS_PER_DIM * dim / 4), _MAX_DIRECTIONS)
    if dim < _MIN_DIM or row_count < _MIN_ROWS_PER_DIRECTION * direction_count:
        return None
    with np.errstate(all="ignore"):
        sample = rows[:: math.ceil(row_count / _MAX_SAMPLE_ROWS)] - choose_centre(rows).astype(np.float32)
        # Every row gets the same weight, so that outliers do not decide the directions.
        sample /= np.maximum(np.abs(sample).max(axis=1, keepdims=True), np.finfo(np.float32).tiny)
    variance = float(np.vdot(sample, sample))
    if not 0 < variance < math.inf:
        return None
    directions = sample[:: len(sample) // direction_count][:direction_count].T
    for _ in range(_ITERATION_COUNT):  # subspace iteration
        directions, _ = np.linalg.qr(sample.T @ (sample @ directions))
    if np.square(sample @ directions).sum() < _MIN_VARIANCE_FRACTION * variance:
        return None
    return Projection.from_directions(directions)
