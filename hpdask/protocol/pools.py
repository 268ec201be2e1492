"""The retrieval pools that consist of the task file's distractors."""

from typing import NamedTuple, Self

import numpy as np

from hpdask.protocol import HEADLINE_POOLS, IMAGES_PER_NOISE, MATLAB_PROTOCOL, POOLS
from hpdask.protocol.results import ResultKey


class ListedPools(NamedTuple):
    """Nested pools, by their ascending nominal sizes."""

    protocol: str
    sizes: tuple[int, ...]

    @classmethod
    def from_key(cls, protocol: str, key: ResultKey) -> Self:
        """Return the pools of the result `key`. For a distractor file, its pool extends the last of them."""
        if key.pool and not key.is_large_pool:
            return cls(protocol, (int(key.pool),))
        return cls(protocol, HEADLINE_POOLS[protocol])

    def select_distractors(
        self, distractor_sequences: np.ndarray, query_sequence: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the distractors outside `query_sequence`, and how many of them each pool contains.

        The Python evaluator fills a pool up to its size. The MATLAB toolbox takes that many rows of the file, and
        then drops those of `query_sequence`.
        """
        distractor_indices = np.flatnonzero(distractor_sequences != query_sequence)
        if self.protocol == MATLAB_PROTOCOL:
            row_counts = [len(distractor_sequences) if size == POOLS[-1] else size for size in self.sizes]
            return distractor_indices, distractor_indices.searchsorted(row_counts)
        return distractor_indices, np.minimum(np.array(self.sizes) - IMAGES_PER_NOISE, len(distractor_indices))
