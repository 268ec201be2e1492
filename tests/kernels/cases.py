"""Data that is designed to break error bounds, and a float64 oracle for it."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpdask.kernels import exact, screens, tile
from hpdask.kernels.engines import Engine, get_engine
from hpdask.kernels.nearest import SearchMethod
from hpdask.kernels.projection import Projection
from hpdask.kernels.transforms import DistanceTransform, ValueRange

#: One span of every query and every distractor.
FULL_SPANS = [(slice(None), slice(None))]


def repeat_rows(random, rows):
    return rows[random.integers(0, max(1, len(rows) // 4), len(rows))]


def add_outliers(random, rows, factor):
    rows[random.random(len(rows)) < 0.03] *= factor
    rows[random.random(rows.shape) < 0.002] *= factor**0.5
    return rows


def perturb_repeated_rows(random, rows):
    return repeat_rows(random, rows) * (1 + 1e-7 * random.integers(-2, 3, rows.shape))


def permute_first_row(random, rows):
    """Return permutations of one row, and some zero rows."""
    return random.permuted(np.broadcast_to(rows[0], rows.shape), axis=1) * (rows[:, :1] > -1)


#: Each function transforms standard normal rows.
DISTRIBUTIONS = {
    "normal": lambda random, rows: rows,
    "equal rows": repeat_rows,
    "nearly equal rows": perturb_repeated_rows,
    "permuted rows": permute_first_row,
    "constant": lambda random, rows: np.full_like(rows, 0.3),
    "zero": lambda random, rows: rows * 0,
    "two-valued": lambda random, rows: np.where(rows > 0, 0.08839, -0.08839),
    "three-valued": lambda random, rows: np.clip(np.rint(rows), -1, 1) * 0.1,
    "offset": lambda random, rows: rows + 1e5,
    "two far clusters": lambda random, rows: rows + 1e4 * np.sign(rows[:, :1]),
    "outliers": lambda random, rows: add_outliers(random, rows, 1e6),
    "extreme outliers": lambda random, rows: add_outliers(random, rows * 1e-30, 1e44),
    "uneven columns": lambda random, rows: rows * 10 ** random.uniform(-4, 4, rows.shape[1]),
    "uneven rows": lambda random, rows: rows * 10 ** random.uniform(-35, 35, (len(rows), 1)),
    "tiny": lambda random, rows: rows * 1e-25,
    "subnormal": lambda random, rows: rows * 1e-43,
    "huge": lambda random, rows: np.clip(rows * 1e38, -3.4e38, 3.4e38),
    "bytes": lambda random, rows: np.clip(np.rint(40 + 40 * rows), 0, 255),
    "extreme bytes": lambda random, rows: random.choice([0, 1, 254, 255], rows.shape),
    "equal bytes": lambda random, rows: repeat_rows(random, random.integers(0, 256, rows.shape)),
    "signed bytes": lambda random, rows: random.integers(-128, 128, rows.shape),
}


class CaseSpec(NamedTuple):
    dim: int
    row_count: int
    column_count: int
    seed: int


class Case(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    metric: str
    oracle_distances: np.ndarray  # [row, column], from the values before the transform
    random: np.random.Generator


def compute_oracle_distances(rows, columns, distance):
    """Return the l1 or squared l2 distance matrix, summed from left to right in float64."""
    distances = np.zeros((len(rows), len(columns)))
    for k in range(rows.shape[1]):
        differences = rows[:, k, None].astype(np.float64) - columns[:, k]
        distances += np.abs(differences) if distance == "l1" else differences * differences
    return distances


def compute_kernel_distances(rows, columns, metric):
    """Return the distance matrix from the exact kernels."""
    row_indices, column_indices = np.divmod(np.arange(len(rows) * len(columns)), len(columns))
    distances = exact.compute_pair_distances(rows, row_indices, columns, column_indices, metric)
    return distances.reshape(len(rows), len(columns))


def make_case(distribution, distance, spec):
    random = np.random.default_rng(spec.seed)
    normal_values = random.standard_normal((spec.row_count + spec.column_count, spec.dim))
    values = DISTRIBUTIONS[distribution](random, normal_values).astype(np.float32)
    transform = DistanceTransform.from_distance(distance, ValueRange.from_array(values), spec.dim)
    rows, columns = np.split(values, [spec.row_count])
    return Case(
        rows=transform.transform_rows(rows),
        columns=transform.transform_rows(columns),
        metric=transform.metric,
        oracle_distances=compute_oracle_distances(rows, columns, distance),
        random=random,
    )


def list_engines(device, case):
    """Return an engine for each screen that `device` can use on `case`."""
    engine = get_engine(device)
    if device != "cpu":
        return [engine]
    if case.metric == "l2":
        integer_screens = [tile.INT16]
        if tile.HAS_VNNI or case.rows.dtype == np.float32:
            integer_screens.append(tile.INT8)
        other_screens = [tile.BLAS_FLOAT32, *filter(screens.passes_self_test, integer_screens)]
    else:
        other_screens = [tile.BITS if case.metric == "bits" else tile.L1_FLOAT32]
    return [
        engine,
        *(
            Engine(
                partial(engine.find_nearest, methods=[SearchMethod(screen)]),
                partial(engine.count_closer, screen=screen),
            )
            for screen in other_screens
        ),
    ]


def list_coarse_methods(case):
    """Return the methods that only the nearest-neighbour search under l2 uses, whether or not they would pay off."""
    dim = case.rows.shape[1]
    rotation, _ = np.linalg.qr(case.random.standard_normal((dim, min(dim, 140))))
    # A whole rotation preserves distances, so only the allowance for rounding keeps its bound valid.
    direction_sets = [rotation, rotation[:, : dim // 3 + 1], case.random.standard_normal((dim, 5))]
    coarse_screens = [tile.BLAS_FLOAT32, *filter(screens.passes_self_test, [tile.INT8, tile.INT8_NARROW])]
    return [
        SearchMethod(screen, projection, converts_bytes=True)
        for screen in coarse_screens
        for projection in (None, *map(Projection.from_directions, direction_sets))
    ]


@st.composite
def draw_case_spec(draw):
    dim = draw(st.one_of(st.integers(1, 20), st.sampled_from([32, 127, 128, 131, 300, 1024])))
    if dim > 200:
        max_column_count = 120
    elif dim > 20:
        max_column_count = 400
    else:
        max_column_count = 4500
    return CaseSpec(
        dim=dim,
        row_count=draw(st.integers(1, 60)),
        column_count=draw(st.integers(1, max_column_count)),
        seed=draw(st.integers(0, 2**32)),
    )


def generate_specs(test):
    """Run `test` with generated values of `spec`, its last argument."""
    return settings(max_examples=12, deadline=None, derandomize=True, database=None)(given(draw_case_spec())(test))


def parametrize_cases(test):
    """Run `test` with each `distribution` and `distance`, and generated values of `spec`."""
    test = generate_specs(test)
    test = pytest.mark.parametrize("distance", ["l2", "l1"])(test)
    return pytest.mark.parametrize("distribution", DISTRIBUTIONS)(test)
