"""Validation splits, which test on some train sequences of a split, so that model selection never sees its test set."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable

from hpdask.protocol import CHANGE_PREFIXES, OFFICIAL_SEED, Split

#: Appended to the name of the parent split.
VALIDATION_SUFFIX = "-val"

MIN_VALIDATION_SEQUENCES = 2

#: The seed of every validation split's tasks, whichever seed `hpdask tasks` was given.
SEED = OFFICIAL_SEED

#: The limit on the pairs in each verification file, which take most of the sampling time.
MAX_PAIRS = 100_000

_TRAIN_SEQUENCES_PER_VALIDATION_SEQUENCE = 4


def _hash_name(sequence: str) -> bytes:
    return hashlib.sha256(sequence.encode(errors="surrogatepass")).digest()


def _interleave_changes(sequences: Iterable[str]) -> list[str]:
    """Order `sequences` by hash, in rounds of one illumination, one viewpoint and one other sequence."""
    sequences_by_prefix = defaultdict(list)
    for sequence in sorted(sequences, key=_hash_name):
        prefix = next(filter(sequence.startswith, CHANGE_PREFIXES.values()), None)
        sequences_by_prefix[prefix].append(sequence)
    groups = [sequences_by_prefix[prefix] for prefix in (*CHANGE_PREFIXES.values(), None)]
    round_indices = {sequence: index for group in groups for index, sequence in enumerate(group)}
    return sorted(round_indices, key=round_indices.__getitem__)


def make_validation_split(parent: Split) -> Split | None:
    """Return the validation split of `parent`, or None if it has too few train sequences outside its test list."""
    candidates = _interleave_changes(set(parent.train) - set(parent.test))
    if len(candidates) < MIN_VALIDATION_SEQUENCES:
        return None
    test_count = max(len(candidates) // _TRAIN_SEQUENCES_PER_VALIDATION_SEQUENCE, MIN_VALIDATION_SEQUENCES)
    return Split(
        name=parent.name + VALIDATION_SUFFIX,
        test=tuple(sorted(candidates[:test_count])),
        train=tuple(sorted(candidates[test_count:])),
    )
