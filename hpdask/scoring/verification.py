"""Verification: each task loads a group of second sequences at one noise level, and streams the first sequences."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from dask.task_spec import TaskRef

from hpdask.errors import HpdaskError
from hpdask.execution.task_graph import TaskGraph, partition_by_size
from hpdask.option_names import format_option
from hpdask.protocol import (
    AP_POSITIVE_FRACTION,
    IMAGES_PER_NOISE,
    MATLAB_PROTOCOL,
    NEGATIVES,
    NOISES,
    TIES,
    get_image_index,
)
from hpdask.protocol.pairs import PAIR_KINDS, extract_field
from hpdask.protocol.precision import compute_average_precision, compute_tie_fractions
from hpdask.scoring.descriptor_reader import DescriptorReader
from hpdask.store import result_arrays, task_sets
from hpdask.store.backend import Store
from hpdask.store.results import ResultMetadata
from hpdask.store.task_sets import TaskRows

#: Histogram bin edges are quantiles of the positives' distances, where the curves change most, and of the negatives'.
_POSITIVE_BIN_COUNT = 192
_NEGATIVE_BIN_COUNT = 64

#: The recall at which FPR95 is taken.
_RECALL_PERCENT = 95

#: More groups would save little memory, and each group reads every sequence again.
_MAX_GROUP_COUNT = 16

#: The values of a task file's `t1` and `t2`: 0 for `ref`, and 1 to 5.
_T_VALUES = np.arange(IMAGES_PER_NOISE + 1)

#: The row offset of an image that is not in memory. `locate_pairs` skips the pairs that need it.
_NOT_LOADED = -1

#: Sorted distances, indexed by first sequence and then by PAIR_KINDS.
type GroupDistances = list[list[np.ndarray]]


class NoiseLevelScores(NamedTuple):
    ap: np.ndarray  # [ties, negatives]
    auc: np.ndarray  # [ties, negatives]
    fpr95: np.ndarray  # [negatives]
    bin_edges: np.ndarray  # [bin], inclusive upper edges
    bin_counts: np.ndarray  # [pair kind, first sequence, bin]


def _load_group(
    reader: DescriptorReader, group: range, t_values: list[int], image_indices: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the images of the sequences in `group` as one array, and the row offset of each `[sequence, t]`."""
    rows = reader.allocate_rows(len(t_values) * sum(reader.patch_counts[index] for index in group))
    offsets = np.full((len(reader.sequences), len(_T_VALUES)), _NOT_LOADED)
    offset = 0
    for sequence_index in group:
        for t, image in zip(t_values, reader.iter_images(sequence_index, image_indices), strict=True):
            offsets[sequence_index, t] = offset
            rows[offset : offset + len(image)] = image
            offset += len(image)
    return rows, offsets


def _compute_group_distances(
    reader: DescriptorReader, task_rows: TaskRows, noise_index: int, group: range
) -> GroupDistances:
    """Return the distances of the pairs whose second sequence is in `group`."""
    from hpdask.kernels import exact, verification

    t_values = list(task_rows.image_indices)
    image_indices = [get_image_index(noise_index, t) for t in t_values]
    single_image_offsets = [np.where(t == _T_VALUES, 0, _NOT_LOADED) for t in t_values]

    def compute_sequence_distances(sequence_index: int, packed_pairs: np.ndarray) -> list[np.ndarray]:
        # Each item is some rows of the first sequence, and the row offset of each `t` in them.
        first_sides: Iterable[tuple[np.ndarray, np.ndarray]] = [(group_rows, group_offsets[sequence_index])]
        if sequence_index not in group:
            is_second_loaded = group_offsets[extract_field(packed_pairs, "s2"), t_values[0]] != _NOT_LOADED
            packed_pairs = packed_pairs[is_second_loaded]
            if len(packed_pairs):
                first_sides = zip(reader.iter_images(sequence_index, image_indices), single_image_offsets, strict=True)
        batches = []
        for first_rows, first_offsets in first_sides:
            first_indices, second_indices, distance_indices, kinds = verification.locate_pairs(
                packed_pairs.view(np.int64), first_offsets, group_offsets
            )
            distances = exact.compute_pair_distances(
                first_rows, first_indices, group_rows, second_indices, reader.metric
            )
            batches.append((distances.take(distance_indices), kinds))
        distances, kinds = map(np.concatenate, zip(*batches, strict=True))
        distances, kind_ends = verification.group_by_kind(distances, kinds, len(PAIR_KINDS))
        distances_by_kind = np.split(distances, kind_ends[:-1])
        for kind_distances in distances_by_kind:
            kind_distances.sort()
        return distances_by_kind

    with reader.prefetch_images(dict.fromkeys([*group, *range(len(reader.sequences))]), image_indices):
        group_rows, group_offsets = _load_group(reader, group, t_values, image_indices)
        pairs_by_sequence = task_sets.iter_pairs_by_sequence(reader.store, task_rows)
        return list(itertools.starmap(compute_sequence_distances, enumerate(pairs_by_sequence)))


def _concatenate_and_sort(arrays: list[np.ndarray]) -> np.ndarray:
    values = np.concatenate(arrays)
    values.sort()  # in place, to avoid a second copy
    return values


def _collect_distances(groups: list[GroupDistances], *kinds: str) -> np.ndarray:
    """Return the sorted distances of all pairs of these `kinds`."""
    arrays = []
    for group_distances in groups:
        for distances_by_kind in group_distances:
            arrays += [distances_by_kind[PAIR_KINDS.index(kind)] for kind in kinds]
    return _concatenate_and_sort(arrays)


def _get_quantiles(sorted_distances: np.ndarray, quantile_count: int) -> np.ndarray:
    ranks = np.arange(1, quantile_count + 1) * len(sorted_distances) // quantile_count
    return sorted_distances[np.maximum(ranks - 1, 0)]


def _get_official_share(protocol: str) -> int:
    """Return the fraction of its tied negatives that rank ahead of a positive, in the official tie order."""
    return 0 if protocol == MATLAB_PROTOCOL else 1


def _compute_ap(
    positives: np.ndarray, negatives: np.ndarray, fair_shares: np.ndarray, metadata: ResultMetadata
) -> list[np.ndarray]:
    """Return the AP of sorted distances in the official and in the fair tie order."""
    from hpdask.kernels.verification import count_closer_negatives

    closer_counts, equal_counts = count_closer_negatives(positives, negatives)
    return [
        compute_average_precision(closer_counts + equal_counts * shares, len(positives), metadata.ap)
        for shares in (_get_official_share(metadata.protocol), fair_shares)
    ]


def _compute_auc(positives: np.ndarray, negatives: np.ndarray, protocol: str) -> tuple[float, float]:
    """Return the AUC of sorted distances in the official and in the fair tie order."""
    from hpdask.kernels.verification import count_closer_negatives

    closer_counts, equal_counts = count_closer_negatives(positives, negatives)
    closer_fraction = float(closer_counts.sum()) / len(positives) / len(negatives)
    equal_fraction = float(equal_counts.sum()) / len(positives) / len(negatives)
    official_auc = 1 - closer_fraction - equal_fraction * _get_official_share(protocol)
    fair_auc = 1 - closer_fraction - equal_fraction / 2  # the fair shares of tied positives average 1/2
    return official_auc, fair_auc


def _compute_fpr95(positives: np.ndarray, negatives: np.ndarray) -> float:
    """Return the fraction of `negatives` at or below the threshold that accepts 95% of `positives`. Both are sorted."""
    threshold = positives[math.ceil(_RECALL_PERCENT * len(positives) / 100) - 1]
    return int(negatives.searchsorted(threshold, "right")) / len(negatives)


def _check_matlab_positive_count(positive_count: int, negative_count: int, kind: str) -> None:
    """Stored pairs record only whether a positive is in the first fifth of its file, and not its row number."""
    ap_positive_count = int(AP_POSITIVE_FRACTION * negative_count)
    if ap_positive_count != int(AP_POSITIVE_FRACTION * positive_count):
        raise HpdaskError(
            f"{format_option('protocol', MATLAB_PROTOCOL)} needs verification files of equal length, but verif_pos has "
            f"{positive_count:,} rows and verif_neg_{kind} has {negative_count:,}; truncate the longer files"
        )


def _compute_histograms(groups: list[GroupDistances], bin_edges: np.ndarray) -> np.ndarray:
    """Return `[pair kind, first sequence, bin]` pair counts."""
    sequence_count = len(groups[0])
    cumulative_counts = np.zeros((len(PAIR_KINDS), sequence_count, len(bin_edges)), np.int64)
    for group_distances in groups:
        for sequence_index, distances_by_kind in enumerate(group_distances):
            for kind_index, distances in enumerate(distances_by_kind):
                cumulative_counts[kind_index, sequence_index] += distances.searchsorted(bin_edges, "right")
    return np.diff(cumulative_counts, prepend=0).astype(np.uint32)


def _score_noise_level(groups: list[GroupDistances], metadata: ResultMetadata) -> NoiseLevelScores:
    ap_positives = _collect_distances(groups, "counted")
    all_positives = _collect_distances(groups, "counted", "other")
    fair_shares = compute_tie_fractions(ap_positives)
    quantiles = [_get_quantiles(all_positives, _POSITIVE_BIN_COUNT)]
    ap = np.empty((len(TIES), len(NEGATIVES)))
    auc = np.empty_like(ap)
    fpr95 = np.empty(len(NEGATIVES))
    for negatives_index, kind in enumerate(NEGATIVES):
        negatives = _collect_distances(groups, kind)
        if metadata.protocol == MATLAB_PROTOCOL:
            _check_matlab_positive_count(len(all_positives), len(negatives), kind)
        quantiles.append(_get_quantiles(negatives, _NEGATIVE_BIN_COUNT // len(NEGATIVES)))
        ap[:, negatives_index] = _compute_ap(ap_positives, negatives, fair_shares, metadata)
        auc[:, negatives_index] = _compute_auc(all_positives, negatives, metadata.protocol)
        fpr95[negatives_index] = _compute_fpr95(all_positives, negatives)
    bin_edges = _concatenate_and_sort(quantiles)
    return NoiseLevelScores(ap, auc, fpr95, bin_edges, _compute_histograms(groups, bin_edges))


def _save_result(store: Store, result_path: str, noise_levels: list[NoiseLevelScores]) -> None:
    arrays = {
        "verification_ap": np.stack([scores.ap for scores in noise_levels], axis=1),
        "verification_auc": np.stack([scores.auc for scores in noise_levels], axis=1),
        "verification_fpr95": np.stack([scores.fpr95 for scores in noise_levels]),
        "verification_edges": np.stack([scores.bin_edges for scores in noise_levels]),
        "verification_counts": np.stack([scores.bin_counts for scores in noise_levels]),
    }
    result_arrays.write_result(store, result_path, arrays)


def add_verification_tasks(
    graph: TaskGraph, reader: DescriptorReader, metadata: ResultMetadata, task_rows: TaskRows
) -> TaskRef:
    """Add the verification tasks, and return the one that saves the result."""
    image_count = len(task_rows.image_indices)
    sequence_bytes = [image_count * patch_count * reader.row_bytes for patch_count in reader.patch_counts]
    pair_array_bytes = 8 * sum(task_rows.row_counts)  # one packed word or one float64 distance for each pair
    pair_buffer_bytes = 64 * max(task_rows.row_counts) + 32 * task_sets.PAIRS_PER_CHUNK
    fixed_bytes = reader.buffer_bytes + pair_buffer_bytes + pair_array_bytes
    read_bytes = reader.get_stored_bytes(range(len(reader.sequences)), image_count) + pair_array_bytes
    max_group_bytes = max(graph.task_memory_limit - fixed_bytes, sum(sequence_bytes) // _MAX_GROUP_COUNT)
    groups = partition_by_size(sequence_bytes, max_group_bytes)
    noise_level_tasks = []
    for noise_index in range(len(NOISES)):
        distance_tasks = [
            graph.add_task(
                "verify-pairs",
                (metadata.counts_digest, noise_index, group.start),
                _compute_group_distances,
                reader,
                task_rows,
                noise_index,
                group,
                memory_bytes=fixed_bytes + sum(sequence_bytes[index] for index in group),
                read_bytes=read_bytes,
            )
            for group in groups
        ]
        graph.reduction_bytes.append(pair_array_bytes if len(groups) > 1 else 0)
        score_task = graph.add_task(
            "rank-pairs",
            (metadata.result_path, noise_index),
            _score_noise_level,
            distance_tasks,
            metadata,
            memory_bytes=3 * pair_array_bytes,
        )
        noise_level_tasks.append(score_task)
    return graph.add_task(
        "save-verification", metadata.result_path, _save_result, reader.store, metadata.result_path, noise_level_tasks
    )
