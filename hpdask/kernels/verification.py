"""The kernels of the verification task: locating each pair's rows, and ranking positives among negatives."""

import numpy as np
from numba import types

from hpdask.kernels.jit import compile_inline, compile_kernel, readonly_array
from hpdask.protocol.pairs import FIELDS

_KIND = FIELDS["kind"]
_FIRST_SEQUENCE = FIELDS["s1"]
_FIRST_IMAGE = FIELDS["t1"]
_FIRST_PATCH = FIELDS["idx1"]
_SECOND_SEQUENCE = FIELDS["s2"]
_SECOND_IMAGE = FIELDS["t2"]
_SECOND_PATCH = FIELDS["idx2"]


@compile_inline
def _extract_field(word: int, field: tuple[int, int]) -> int:
    shift, bit_count = field
    return (word >> shift) & ((1 << bit_count) - 1)


@compile_kernel((readonly_array(np.int64), readonly_array(np.int64), readonly_array(np.int64, 2)))
def locate_pairs(
    pairs: np.ndarray, first_offsets: np.ndarray, second_offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the first and second row indices to compute distances for, and each pair's index and kind.

    The packed `pairs` share a first sequence. Image t starts at row `first_offsets[t]` on the first side,
    and at `second_offsets[sequence, t]` on the second. A pair is omitted if either of its offsets is -1. Half of the
    official positives repeat another, in one order or the other, and those share a distance.
    """
    first_indices = np.empty(len(pairs), np.int64)
    second_indices = np.empty(len(pairs), np.int64)
    distance_indices = np.empty(len(pairs), np.int64)
    kinds = np.empty(len(pairs), np.uint8)
    # For each two images: the last patch that was paired with itself there, and the index of that distance.
    last_patches = np.full((len(first_offsets), len(first_offsets)), -1)
    last_indices = np.zeros_like(last_patches)
    pair_count = 0
    distance_count = 0
    for word in pairs:
        first_image = _extract_field(word, _FIRST_IMAGE)
        first_patch = _extract_field(word, _FIRST_PATCH)
        second_sequence = _extract_field(word, _SECOND_SEQUENCE)
        second_image = _extract_field(word, _SECOND_IMAGE)
        second_patch = _extract_field(word, _SECOND_PATCH)
        first_offset = first_offsets[first_image]
        second_offset = second_offsets[second_sequence, second_image]
        is_loaded = min(first_offset, second_offset) >= 0
        # Branchless appends: the next pair overwrites this one unless the count increases.
        first_indices[distance_count] = first_offset + first_patch
        second_indices[distance_count] = second_offset + second_patch
        distance_index = distance_count
        if first_patch == second_patch and second_sequence == _extract_field(word, _FIRST_SEQUENCE) and is_loaded:
            images = min(first_image, second_image), max(first_image, second_image)
            distance_index = last_indices[images] if last_patches[images] == first_patch else distance_count
            last_patches[images] = first_patch
            last_indices[images] = distance_index
        distance_indices[pair_count] = distance_index
        kinds[pair_count] = _extract_field(word, _KIND)
        distance_count += is_loaded & (distance_index == distance_count)
        pair_count += is_loaded
    return (
        first_indices[:distance_count],
        second_indices[:distance_count],
        distance_indices[:pair_count],
        kinds[:pair_count],
    )


@compile_kernel((readonly_array(np.float64), readonly_array(np.uint8), types.int64))
def group_by_kind(distances: np.ndarray, kinds: np.ndarray, kind_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `distances` ordered by kind, using a counting sort, and the end offset of each kind."""
    offsets = np.zeros(kind_count + 1, np.int64)
    grouped = np.empty(len(distances))
    for kind in kinds:
        offsets[kind + 1] += 1
    for kind in range(kind_count):
        offsets[kind + 1] += offsets[kind]
    for pair in range(len(kinds)):
        grouped[offsets[kinds[pair]]] = distances[pair]
        offsets[kinds[pair]] += 1
    return grouped, offsets[:kind_count]


@compile_kernel((readonly_array(np.float64), readonly_array(np.float64)))
def count_closer_negatives(positives: np.ndarray, negatives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each positive distance, the numbers of smaller and of equal `negatives`. Both must be sorted."""
    closer_counts = np.empty(len(positives), np.int64)
    equal_counts = np.empty(len(positives), np.int64)
    below_count = 0
    at_most_count = 0
    for index in range(len(positives)):
        while below_count < len(negatives) and negatives[below_count] < positives[index]:
            below_count += 1
        at_most_count = max(at_most_count, below_count)
        while at_most_count < len(negatives) and negatives[at_most_count] == positives[index]:
            at_most_count += 1
        closer_counts[index] = below_count
        equal_counts[index] = at_most_count - below_count
    return closer_counts, equal_counts
