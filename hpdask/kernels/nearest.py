"""Finds each row's nearest neighbour, with the cheapest screen that leaves few candidates."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hpdask.kernels.deduplication import deduplicate_rows
from hpdask.kernels.encoding import EncodedRows, allocate_screen_buffer, choose_centre, encode_rows
from hpdask.kernels.nearest_block import search_block
from hpdask.kernels.projection import Projection, fit_projection
from hpdask.kernels.screens import SLAB_WIDTH, STRIP_HEIGHT, ScreenInputs, choose_screen, passes_self_test
from hpdask.kernels.tile import INT8_NARROW

#: A screen that leaves more than this fraction of an image's pairs as candidates costs more than the next finer one.
_MAX_CANDIDATE_FRACTION = 0.04

#: The error of a narrow code grows with the square root of its length.
_MAX_NARROW_DIM = 512


class SearchMethod(NamedTuple):
    screen: int
    projection: Projection | None = None  # what the screen is applied to, in place of the rows
    converts_bytes: bool = False  # they are quantised as floats are, so the screen is not exact


def list_methods(rows: np.ndarray, metric: str) -> list[SearchMethod]:
    """Return the methods for `rows`, from the fastest to the one that leaves the fewest candidates."""
    screens = dict.fromkeys(choose_screen(rows, metric, allow_coarse=is_coarse) for is_coarse in (True, False))
    methods = list(map(SearchMethod, screens))
    if metric != "l2":
        return methods
    float_rows = rows.astype(np.float32, copy=False)
    has_narrow_screen = passes_self_test(INT8_NARROW)
    if has_narrow_screen and rows.shape[1] <= _MAX_NARROW_DIM:
        methods.insert(0, SearchMethod(INT8_NARROW, converts_bytes=True))
    if projection := fit_projection(float_rows):
        screen = INT8_NARROW if has_narrow_screen else choose_screen(float_rows, metric, allow_coarse=True)
        methods.insert(0, SearchMethod(screen, projection, converts_bytes=True))
    return methods


class _ImageSearch:
    """Searches images for the nearest neighbours of `rows`, with one method."""

    def __init__(self, rows: np.ndarray, method: SearchMethod) -> None:
        self._method = method
        self._rows = self._convert_rows(rows)
        self._screened = allocate_screen_buffer(STRIP_HEIGHT, SLAB_WIDTH)
        self._left: EncodedRows | None = None
        screen_rows = self._project_rows(self._rows)
        if screen_rows is not None:
            self._centre = choose_centre(screen_rows)
            self._left = encode_rows(screen_rows, self._centre, method.screen, as_columns=False)
        self._margins = method.projection.compute_margins(self._rows) if method.projection else np.empty(0)

    def _convert_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows.astype(np.float32, copy=False) if self._method.converts_bytes else rows

    def _project_rows(self, rows: np.ndarray) -> np.ndarray | None:
        return self._method.projection.project_rows(rows) if self._method.projection else rows

    def search_image(self, image: np.ndarray, max_candidate_fraction: float) -> tuple[np.ndarray, np.ndarray] | None:
        """Return None if the method leaves more than `max_candidate_fraction` of the pairs, or cannot be applied."""
        screen, projection, _ = self._method
        rows = self._rows
        image, original_indices, _ = deduplicate_rows(self._convert_rows(image), len(image))
        screen_columns = self._project_rows(image)
        if self._left is None or screen_columns is None:
            return None
        right = encode_rows(screen_columns, self._centre, screen, as_columns=True, grid_step=self._left.grid_step)
        inputs = ScreenInputs(screen, self._left, right, is_integer=rows.dtype != np.float32)
        best_columns = np.zeros(len(rows), np.int64)
        min_distances = np.full(len(rows), np.inf)
        remaining_count = max_candidate_fraction * len(rows) * len(image)
        for block in inputs.iter_blocks(range(len(rows)), range(len(image))):
            remaining_count -= search_block(
                *(block._replace(left_rows=rows, right_rows=image) if projection else block),
                right.excesses,
                inputs.error_bound,
                projection.relative_error if projection else 0.0,
                self._margins,
                remaining_count,
                self._screened,
                best_columns,
                min_distances,
            )
            if remaining_count < 0:
                return None
        return original_indices[best_columns], min_distances


def find_nearest(
    rows: np.ndarray,
    images: Iterable[np.ndarray],
    metric: str,
    methods: Sequence[SearchMethod] | None = None,
    max_candidate_fraction: float = _MAX_CANDIDATE_FRACTION,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each of `images`, yield the index of the nearest neighbour of each of `rows`, and its exact distance.

    The lowest index wins a tie. Once one of `methods` exceeds `max_candidate_fraction`, the next one replaces it. The
    last one has no limit, and must have no projection.
    """
    method, *finer_methods = methods or list_methods(rows, metric)
    search = _ImageSearch(rows, method)
    for image in images:
        while not (result := search.search_image(image, max_candidate_fraction if finer_methods else math.inf)):
            search = _ImageSearch(rows, finer_methods.pop(0))
        yield result
