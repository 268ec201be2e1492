"""Samples task files with the benchmark's own algorithm.

The random calls and their order are the benchmark's, so that its seed reproduces its files.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.protocol import Split, official

#: Retrieval excludes a patch whose grey levels have at most this standard deviation.
FLAT_PATCH_STD = 10

#: The number of patches sampled per query and per distractor, before flat and duplicate ones are dropped.
_QUERY_OVERSAMPLING = 4
_DISTRACTOR_OVERSAMPLING = 10

_MIN_HOLDOUT_SEQUENCES = 4

#: The columns of each task file, by file name stem and column name.
TaskColumns = dict[str, dict[str, np.ndarray]]


class TaskSizes(NamedTuple):
    """The sizes of one split's tasks.

    Attributes
    ----------
    pairs : int
        The number of pairs in each verification file.
    queries, distractors : int
        The number of rows in each retrieval file.
    """

    pairs: int
    queries: int
    distractors: int


OFFICIAL_SIZES = TaskSizes(pairs=1_000_000, queries=10_000, distractors=20_000)


def scale_task_sizes(patch_count: int) -> TaskSizes:
    """Return the official sizes, scaled down if `patch_count` is below that of split `a`."""
    official_patch_count = sum(official.PATCH_COUNTS[sequence] for sequence in official.SPLITS["a"].test)
    scale = min(1, patch_count / official_patch_count)
    return TaskSizes(*(max(round(scale * size), 1) for size in OFFICIAL_SIZES))


def make_splits(sequences: Sequence[str]) -> dict[str, Split]:
    """Return the split `full` and, for enough `sequences`, `holdout`, which alternates between test and train."""
    sorted_sequences = tuple(sorted(sequences))
    splits = {"full": Split("full", sorted_sequences)}
    if len(sorted_sequences) >= _MIN_HOLDOUT_SEQUENCES:
        splits["holdout"] = Split("holdout", test=sorted_sequences[::2], train=sorted_sequences[1::2])
    return splits


def check_patch_counts(patch_counts: Mapping[str, int]) -> None:
    """Raise if a sequence has too few patches to sample verification pairs from."""
    for sequence, patch_count in patch_counts.items():
        if patch_count < 2:
            raise HpdaskError(f"{sequence} has one patch, and a negative pair needs two; store the patches without it")


def sample_patches(
    random: np.random.RandomState, patch_counts: np.ndarray, sample_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sequence indices and patch indices of a sample with replacement."""
    sequence_indices = random.randint(len(patch_counts), size=sample_count)
    return sequence_indices, random.randint(patch_counts[sequence_indices])


def sample_retrieval(is_textured: Sequence[np.ndarray], sizes: TaskSizes, seed: int) -> TaskColumns:
    """Return the two retrieval files. A `ref` patch can be sampled only if `is_textured[sequence][patch]`."""
    random = np.random.RandomState(seed)
    patch_counts = np.array([len(mask) for mask in is_textured])

    def sample_textured_patches(sample_count: int) -> list[tuple[int, int]]:
        """Return the distinct, textured (sequence, patch) pairs of a sample, in order of first occurrence."""
        sequences, patches = sample_patches(random, patch_counts, sample_count)
        distinct_pairs = dict.fromkeys(zip(sequences.tolist(), patches.tolist(), strict=True))
        return [(sequence, patch) for sequence, patch in distinct_pairs if is_textured[sequence][patch]]

    def make_columns(rows: list[tuple[int, int]]) -> dict[str, np.ndarray]:
        sequences, patches = np.array(rows).T
        return {"s": sequences, "idx": patches}

    queries = sample_textured_patches(_QUERY_OVERSAMPLING * sizes.queries)[: sizes.queries]
    query_set = set(queries)
    candidates = sample_textured_patches(_DISTRACTOR_OVERSAMPLING * sizes.distractors)
    distractors = [candidate for candidate in candidates if candidate not in query_set][: sizes.distractors]
    if not queries or not distractors:
        raise HpdaskError(
            f"cannot sample the retrieval task: too few patches have a grey-level standard deviation over "
            f"{FLAT_PATCH_STD}; add more"
        )
    return {"retr_queries": make_columns(queries), "retr_distractors": make_columns(distractors)}
