"""Merges identical rows before screening, so that they are refined only once."""

from typing import NamedTuple

import numpy as np
from numba import types

from hpdask.kernels.jit import compile_kernel, readonly_array

#: Odd constants for multiplicative hashing.
_SALT_MULTIPLIER = 0x2545F4914F6CDD1D
_SLOT_MULTIPLIER = 0x9E3779B97F4A7C15

_EMPTY_SLOT = -1


class UniqueRows(NamedTuple):
    rows: np.ndarray
    original_indices: np.ndarray  # for each unique row, its index in the input
    inverse_indices: np.ndarray  # for each input row, its index in `rows`


@compile_kernel((readonly_array(np.uint32, 2), types.int64))
def _find_first_occurrences(words: np.ndarray, window_size: int) -> np.ndarray:
    """Return, for each row of `words`, the index of the first identical row in its window.

    The hash table uses linear probing, and is cleared at the start of each window.
    """
    row_count, dim = words.shape
    first_occurrences = np.empty(row_count, np.int64)
    hashes = np.empty(row_count, np.uint64)
    table_size = 4
    while table_size < 2 * min(row_count, window_size):
        table_size *= 2
    table = np.empty(table_size, np.int64)
    salts = np.empty(dim, np.uint32)
    for k in range(dim):
        salts[k] = (((k + 1) * (k + 7) * _SALT_MULTIPLIER) >> 20) | 1
    for row in range(row_count):
        if row % window_size == 0:
            table[:] = _EMPTY_SLOT
        row_hash = np.uint64(0)
        for k in range(dim):
            row_hash += np.uint64(words[row, k] ^ (words[row, k] >> np.uint32(15))) * np.uint64(salts[k])
        hashes[row] = row_hash
        first_occurrences[row] = row
        slot = np.int64((row_hash * np.uint64(_SLOT_MULTIPLIER)) >> np.uint64(36)) & (table_size - 1)
        while table[slot] >= 0:
            earlier_row = table[slot]
            if hashes[earlier_row] == row_hash:
                differing_bits = 0
                for k in range(dim):
                    differing_bits |= words[row, k] ^ words[earlier_row, k]
                if not differing_bits:
                    first_occurrences[row] = earlier_row
                    break
            slot = (slot + 1) & (table_size - 1)
        else:
            table[slot] = row
    return first_occurrences


def deduplicate_rows(rows: np.ndarray, window_size: int) -> UniqueRows:
    """Drop the duplicates within each window of `window_size` consecutive rows, and preserve the order."""
    indices = np.arange(len(rows))
    if rows.dtype != np.float32:  # integers are screened exactly
        return UniqueRows(rows, indices, indices)
    first_occurrences = _find_first_occurrences(rows.view(np.uint32), window_size)
    is_first = first_occurrences == indices
    if is_first.all():
        return UniqueRows(rows, indices, indices)
    unique_indices = np.cumsum(is_first) - 1
    return UniqueRows(rows[is_first], indices[is_first], unique_indices[first_occurrences])
