"""Packs a verification pair into one 64-bit word.

Sorting the words groups pairs by their first sequence and patch, which keeps those rows in cache.
"""

import numpy as np

#: `counted` are the positives that enter the AP; the AUC includes the `other` positives too.
PAIR_KINDS = ("counted", "other", "inter", "intra")

#: Each field's (shift, bit count). As in the task files, `s` is a sequence (here its index in the split's test list),
#: `t` is an image number and `idx` is a patch index. `kind` is an index into PAIR_KINDS.
FIELDS = {
    "s1": (52, 12),
    "idx1": (36, 16),
    "kind": (34, 2),
    "t1": (31, 3),
    "s2": (19, 12),
    "t2": (16, 3),
    "idx2": (0, 16),
}


def pack_pairs(columns: dict[str, np.ndarray]) -> np.ndarray:
    """Return one uint64 per pair. `columns` has an array for each of FIELDS, whose values must fit that field."""
    words = np.zeros(len(columns["s1"]), np.uint64)
    for name, (shift, _) in FIELDS.items():
        words |= columns[name].astype(np.uint64) << shift
    return words


def extract_field(words: np.ndarray, name: str) -> np.ndarray:
    """Return the field `name` of each packed pair, as uint16."""
    shift, bit_count = FIELDS[name]
    return (words >> shift).astype(np.uint16) & ((1 << bit_count) - 1)
