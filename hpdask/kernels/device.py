"""Counting and nearest neighbours on a torch device.

The device only screens. Undecided pairs are refined on the CPU by the exact distance, so the results equal the CPU's.
"""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from hpdask.errors import HpdaskError
from hpdask.kernels import count, exact
from hpdask.kernels.count_intrinsics import THRESHOLD_COUNT
from hpdask.kernels.deduplication import deduplicate_rows
from hpdask.kernels.device_access import acquire_device, copy_to_device
from hpdask.kernels.device_screen import DeviceScreen
from hpdask.kernels.encoding import choose_centre, encode_rows
from hpdask.kernels.screens import ScreenInputs
from hpdask.kernels.tile import BITS, BLAS_FLOAT32, L1_FLOAT32
from hpdask.option_names import format_option

_SCREEN_BY_METRIC = {"l2": BLAS_FLOAT32, "l1": L1_FLOAT32, "bits": BITS}

_SELF_TEST_SHAPE = (600, 131)
_SELF_TEST_QUERIES = 64


def _make_count_function(device: torch.device, inputs: ScreenInputs, thresholds: np.ndarray) -> count.CountFunction:
    """Return a function that counts with one histogram per query, whose bin edges are the intervals' lower limits."""
    screen = DeviceScreen(inputs, device)
    low, high = count.compute_intervals(thresholds, inputs.left.norms, inputs.left.errors, screen.error_bound)
    is_exact = not screen.error_bound.rounding
    is_l1 = inputs.screen == L1_FLOAT32

    # Exact distances are integers, so a second edge at `low + 0.5` separates out the equal ones.
    unsorted_edges = np.hstack([low, low + 0.5]) if is_exact else low
    edges, edge_order = copy_to_device(unsorted_edges, device).clamp(min=0).sort(1)
    # One sorted array holds every query's edges, each after a sentinel that is below all values. A key is the query's
    # index followed by the bit pattern of a float, which preserves the order of non-negative floats.
    edge_keys = torch.nn.functional.pad(edges.view(torch.int32).long(), (1, 0), value=-1)
    edge_keys = (edge_keys + (torch.arange(len(edge_keys), device=device)[:, None] << 32)).view(-1)
    # A value in a bin is undecided up to the maximum `high` of the edges at or below that bin.
    bin_limits = copy_to_device(high, device).gather(1, edge_order % THRESHOLD_COUNT).cummax(1).values
    bin_limits = torch.nn.functional.pad(bin_limits, (1, 0), value=-float("inf"))

    def count_columns(rows: range, columns: range, weights: np.ndarray, counts: np.ndarray) -> None:
        closer_counts, equal_counts = counts
        device_weights = copy_to_device(weights, device)
        histogram = torch.zeros(len(edge_keys), dtype=torch.int32, device=device)
        for row_start, column_start, screened in screen.iter_blocks(rows, columns):
            row_limits = bin_limits[row_start : row_start + len(screened), -1]
            for pair_rows, pair_columns, values in screen.iter_candidates(screened, row_limits):
                pair_rows = pair_rows + row_start
                pair_columns = pair_columns + column_start
                value_keys = (pair_rows << 32) + values.view(torch.int32).clamp(min=0)
                bins = torch.searchsorted(edge_keys, value_keys, right=True) - 1
                histogram.index_add_(0, bins, device_weights[pair_columns])
                if is_exact:
                    continue
                undecided = (values <= bin_limits.view(-1)[bins]).nonzero().view(-1)
                count.refine_counts(
                    inputs.left.rows,
                    pair_rows[undecided].cpu().numpy(),
                    inputs.right.rows,
                    pair_columns[undecided].cpu().numpy(),
                    is_l1,
                    values[undecided].cpu().numpy(),
                    weights,
                    thresholds,
                    low,
                    closer_counts,
                    equal_counts,
                )
        cumulative_counts = histogram.view(len(edge_order), -1).cumsum(1)[:, :-1]
        counts_by_edge = torch.empty_like(edge_order).scatter_(1, edge_order, cumulative_counts)
        row_slice = slice(rows.start, rows.stop)
        below_edge = counts_by_edge[row_slice].cpu().numpy()
        closer_counts[row_slice] += below_edge[:, :THRESHOLD_COUNT]
        if is_exact:
            equal_counts[row_slice] += below_edge[:, THRESHOLD_COUNT:] - below_edge[:, :THRESHOLD_COUNT]

    return count_columns


def count_closer(
    device: torch.device,
    queries: np.ndarray,
    thresholds: np.ndarray,
    distractors: np.ndarray,
    metric: str,
    spans: Sequence[count.Span],
) -> list[np.ndarray]:
    """Return the result of `count.count_closer`, screening on `device`."""
    with contextlib.ExitStack() as stack:

        def make_count_function(inputs: ScreenInputs, thresholds: np.ndarray) -> count.CountFunction:
            stack.enter_context(acquire_device(device))  # only now, because encoding needs no device
            return _make_count_function(device, inputs, thresholds)

        return count.count_closer(
            queries,
            thresholds,
            distractors,
            metric,
            spans,
            screen=_SCREEN_BY_METRIC[metric],
            make_count_function=make_count_function,
        )


def _search_image(
    screen: DeviceScreen, rows: np.ndarray, image: np.ndarray, metric: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index in `image` of the nearest neighbour of each of `rows`, and its exact distance."""
    best_columns = np.zeros(len(rows), np.int64)
    min_distances = np.full(len(rows), np.inf)
    left = screen.inputs.left

    def refine_pairs(pair_rows: np.ndarray, pair_columns: np.ndarray) -> None:
        """Update the result from the exact distances of these pairs. The lowest column index wins a tie."""
        distances = exact.compute_pair_distances(rows, pair_rows, image, pair_columns, metric)
        order = np.lexsort((pair_columns, distances, pair_rows))
        _, row_starts = np.unique(pair_rows[order], return_index=True)
        best_pairs = order[row_starts]
        pair_rows = pair_rows[best_pairs]
        pair_columns = pair_columns[best_pairs]
        distances = distances[best_pairs]
        wins_tie = (distances == min_distances[pair_rows]) & (pair_columns < best_columns[pair_rows])
        is_better = (distances < min_distances[pair_rows]) | wins_tie
        best_columns[pair_rows[is_better]] = pair_columns[is_better]
        min_distances[pair_rows[is_better]] = distances[is_better]

    for row_start, column_start, screened in screen.iter_blocks(range(len(rows)), range(len(image))):
        row_slice = slice(row_start, row_start + len(screened))
        candidates = screened[:, : len(image) - column_start].argmin(1).cpu().numpy()
        refine_pairs(np.arange(row_slice.start, row_slice.stop), column_start + candidates)
        if not screen.error_bound.rounding:
            continue
        _, high = count.compute_intervals(
            min_distances[row_slice, None], left.norms[row_slice], left.errors[row_slice], screen.error_bound
        )
        row_limits = copy_to_device(high[:, 0], screen.device)
        for block_rows, block_columns, _ in screen.iter_candidates(screened, row_limits):
            refine_pairs(row_start + block_rows.cpu().numpy(), column_start + block_columns.cpu().numpy())
    return best_columns, min_distances


def find_nearest(
    device: torch.device, rows: np.ndarray, images: Iterable[np.ndarray], metric: str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the results of `nearest.find_nearest`, screening on `device`."""
    screen = _SCREEN_BY_METRIC[metric]
    centre = choose_centre(rows)
    left = encode_rows(rows, centre, screen, as_columns=False)
    for image in images:
        image, original_indices, _ = deduplicate_rows(image, len(image))
        right = encode_rows(image, centre, screen, as_columns=True)
        inputs = ScreenInputs(screen, left, right, is_integer=rows.dtype != np.float32)
        with acquire_device(device):
            best_columns, min_distances = _search_image(DeviceScreen(inputs, device), rows, image, metric)
        yield original_indices[best_columns], min_distances


@functools.cache
def run_self_test(device: torch.device) -> None:
    """Raise unless `device` returns the CPU's counts on a small block. The error bound depends on how it adds."""
    random = np.random.default_rng(0)
    byte_rows = random.integers(0, 256, _SELF_TEST_SHAPE, np.uint8)
    # Rows that differ only in their last bits, which a lower-precision product would order incorrectly.
    repeated_rows = byte_rows[random.integers(0, 40, len(byte_rows))]
    float_rows = (repeated_rows * random.normal(0.1, 1e-6, _SELF_TEST_SHAPE)).astype(np.float32)
    query_indices, offsets = np.divmod(np.arange(_SELF_TEST_QUERIES * THRESHOLD_COUNT), THRESHOLD_COUNT)
    spans = [(slice(None), slice(None))]
    for rows in (byte_rows, float_rows):
        distances = exact.compute_pair_distances(rows, query_indices, rows, query_indices + offsets, "l2")
        thresholds = distances.reshape(-1, THRESHOLD_COUNT)
        queries = rows[:_SELF_TEST_QUERIES]
        device_counts = count_closer(device, queries, thresholds, rows, "l2", spans)
        cpu_counts = count.count_closer(queries, thresholds, rows, "l2", spans)
        if not np.array_equal(device_counts, cpu_counts):
            raise HpdaskError(
                f"{device} does not return the CPU's results in a self-test; omit {format_option('score_device')}"
            )
