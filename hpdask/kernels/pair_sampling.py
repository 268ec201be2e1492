"""Samples verification pairs with the benchmark's own random numbers.

Its algorithm shuffles a whole sequence for each pair and keeps two entries, which are traced here without the shuffle.
"""

import numpy as np
from numba import types

from hpdask.kernels.jit import compile_kernel, readonly_array, writable_array
from hpdask.protocol import IMAGES_PER_NOISE
from hpdask.protocol.task_sampling import TaskColumns, sample_patches

#: The number of random words that are drawn at a time.
_BLOCK_WORDS = 2**17


@compile_kernel((readonly_array(np.uint32), readonly_array(np.int64), writable_array(np.int32, 2), types.int64))
def _trace_permutations(
    words: np.ndarray, lengths: np.ndarray, index_pairs: np.ndarray, max_length: int
) -> tuple[int, int, int]:
    """Fill `index_pairs` for as many of `lengths` as `words` suffice for.

    Return that number, the words that they used, and the minimum number of further words that the next one needs.

    A shuffle swaps each position, from the last to 1, with a random one at or before it. That is a word's low bits,
    which are drawn again while they exceed the position.
    """
    partners = np.empty(max_length, np.uint32)
    used_count = 0
    for row in range(len(lengths)):
        word_index = np.uint64(used_count)
        position = np.uint64(lengths[row] - 1)
        mask = np.uint64(1)
        while mask < position:
            mask += mask + np.uint64(1)
        while mask:
            while position > mask >> np.uint64(1):
                if word_index == len(words):
                    return row, used_count, np.int64(position)  # type: ignore[return-value]
                partner = words[word_index] & mask
                word_index += np.uint64(1)
                partners[position] = partner  # the next word overwrites a rejected one
                position -= np.uint64(partner <= position)
            mask >>= np.uint64(1)
        used_count = np.int64(word_index)  # type: ignore[assignment]

        # Undo the swaps, to find where the final entries 0 and 1 started.
        first = np.uint64(1 - partners[1])
        second = np.uint64(partners[1])
        for index in range(np.uint64(2), np.uint64(lengths[row])):
            if partners[index] == first:
                first = np.uint64(index)
            elif partners[index] == second:
                second = np.uint64(index)
        index_pairs[row, 0] = first
        index_pairs[row, 1] = second
    return len(lengths), used_count, 0


def sample_distinct_indices(random: np.random.RandomState, lengths: np.ndarray) -> np.ndarray:
    """Return `[2, len(lengths)]`: `random.permutation(length)[:2]` for each length, with the same final state."""
    lengths = np.ascontiguousarray(lengths, np.int64)
    index_pairs = np.empty((len(lengths), 2), np.int32)
    words = np.empty(0, np.uint32)
    min_word_counts = np.append(np.cumsum(lengths[::-1] - 1)[::-1], 0)  # for each row and all after it
    max_length = lengths.max(initial=2)
    missing_count = 0
    start = 0
    while start < len(lengths):
        # Every position takes a word, so all of these are used, and the generator never runs ahead of NumPy's.
        word_count = min(_BLOCK_WORDS, missing_count + min_word_counts[start + 1])
        words = np.concatenate([words, random.randint(2**32, size=word_count, dtype=np.uint32)])
        row_count, used_count, missing_count = _trace_permutations(
            words, lengths[start:], index_pairs[start:], max_length
        )
        start += row_count
        words = words[used_count:]
    return index_pairs.T


def sample_verification(patch_counts: np.ndarray, pair_count: int, seed: int) -> TaskColumns:
    """Return the three verification files, of `pair_count` rows each. A sequence is an index into `patch_counts`."""
    random = np.random.RandomState(seed)
    sequences = random.randint(len(patch_counts), size=pair_count)
    patches, intra_patches = sample_distinct_indices(random, patch_counts[sequences])
    first_images, second_images = sample_distinct_indices(random, np.full(pair_count, IMAGES_PER_NOISE))
    inter_sequences, inter_patches = sample_patches(random, patch_counts, pair_count)

    def make_columns(second_sequences: np.ndarray, second_patches: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "s1": sequences,
            "t1": first_images,
            "idx1": patches,
            "s2": second_sequences,
            "t2": second_images,
            "idx2": second_patches,
        }

    return {
        "verif_pos": make_columns(sequences, patches),
        "verif_neg_intra": make_columns(sequences, intra_patches),
        "verif_neg_inter": make_columns(inter_sequences, inter_patches),
    }
