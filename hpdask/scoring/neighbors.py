"""The exact nearest patches of `ref` patches, in one image or in a retrieval pool.

A search reads one image at a time, once for all of its queries, and writes nothing to the store.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hpdask.execution.task_graph import sum_results
from hpdask.kernels.transform_chains import UNIT_RANGE, TransformChain
from hpdask.kernels.transforms import DistanceTransform, ValueRange
from hpdask.protocol import DEFAULT_PROTOCOL, IMAGES, IMAGES_PER_NOISE, LARGE_POOLS, NOISES
from hpdask.protocol.pools import ListedPools
from hpdask.scoring.descriptor_reader import DescriptorReader
from hpdask.scoring.whitening import Moments, NormalizationMethod, Whitening, fit_whitening
from hpdask.store import descriptors, task_sets
from hpdask.store.backend import Store
from hpdask.store.descriptors import StoredDescriptor
from hpdask.store.task_sets import TaskRows

#: `distance` is the kernels' own, and the lower `tie_order` ranks first among equal distances.
_CANDIDATE_DTYPE = np.dtype(
    [("distance", float), ("tie_order", int), ("sequence_index", int), ("image_index", int), ("patch", int)]
)


class Query(NamedTuple):
    sequence: str
    patch: int


class Neighbor(NamedTuple):
    sequence: str
    image: str
    patch: int
    distance: float  # not squared
    is_correct: bool


class _CandidateBlock(NamedTuple):
    """Patches of one image."""

    sequence_index: int
    image_index: int
    rows: np.ndarray  # of the whole image
    patch_indices: np.ndarray
    tie_orders: np.ndarray

    def select(self, selection: np.ndarray | list[int]) -> Self:
        return self._replace(patch_indices=self.patch_indices[selection], tie_orders=self.tie_orders[selection])


def _select_nearest(candidate_arrays: Sequence[np.ndarray], neighbor_count: int) -> np.ndarray:
    candidates = np.concatenate(candidate_arrays)
    return candidates[np.lexsort((candidates["tie_order"], candidates["distance"]))[:neighbor_count]]


def fit_normalization(
    store: Store, descriptor: StoredDescriptor, method: NormalizationMethod, train_sequences: Sequence[str]
) -> Whitening:
    """Fit `method` in this process. An evaluation does not store its fit."""
    images = (
        image
        for name in sorted(train_sequences)
        for image in descriptors.read_images(store, descriptor.sequences[name], method.training_image_indices)
    )
    return fit_whitening(method, sum_results(map(Moments.from_rows, images)))


@dataclass(frozen=True)
class NeighborSearch:
    """One variant of a descriptor on `sequences`, which are a split's test list if a pool is searched."""

    store: Store
    descriptor: StoredDescriptor
    sequences: tuple[str, ...]
    distance: str
    chain: TransformChain
    whitening: Whitening | None = None
    protocol: str = DEFAULT_PROTOCOL

    @functools.cached_property
    def _value_range(self) -> ValueRange:
        """The range of the rows after `whitening` and `chain`."""
        stored_range = ValueRange.union(self.descriptor.sequences[name].value_range for name in self.sequences)
        return self.chain.transform_range(UNIT_RANGE if self.whitening else stored_range)

    @functools.cached_property
    def _reader(self) -> DescriptorReader:
        dim = self.chain.transform_dim(self.descriptor.dim)
        transform = DistanceTransform.from_distance(self.distance, self._value_range, dim)
        sequences = tuple(self.descriptor.sequences[name] for name in self.sequences)
        return DescriptorReader(self.store, sequences, transform, chain=self.chain)

    def _iter_blocks(self, sequence_index: int, image_indices: Sequence[int]) -> Iterator[_CandidateBlock]:
        """Yield all patches of each image. Ties are ordered by sequence, image and patch."""
        reader = self._reader
        patch_indices = np.arange(reader.patch_counts[sequence_index])
        sequence_start = len(IMAGES) * sum(reader.patch_counts[:sequence_index])
        images = descriptors.read_images(self.store, reader.sequences[sequence_index], image_indices)
        for image_index, image in zip(image_indices, images, strict=True):
            rows = reader.transform_rows(self.whitening.normalize_image(image) if self.whitening else image)
            tie_orders = sequence_start + image_index * len(patch_indices) + patch_indices
            yield _CandidateBlock(sequence_index, image_index, rows, patch_indices, tie_orders)

    def _compute_candidates(self, query_row: np.ndarray, block: _CandidateBlock) -> np.ndarray:
        """Return the candidates of `block` for `query_row`, of shape `[1, dim]`."""
        from hpdask.kernels.exact import compute_pair_distances

        candidates = np.empty(len(block.patch_indices), _CANDIDATE_DTYPE)
        candidates["distance"] = compute_pair_distances(
            query_row, np.zeros_like(block.patch_indices), block.rows, block.patch_indices, self._reader.metric
        )
        candidates["tie_order"] = block.tie_orders
        candidates["sequence_index"] = block.sequence_index
        candidates["image_index"] = block.image_index
        candidates["patch"] = block.patch_indices
        return candidates

    def _restore_distances(self, kernel_distances: np.ndarray) -> np.ndarray:
        """Invert the DistanceTransform, which preserves only the order of the distances."""
        is_euclidean = self.distance in ("l2", "cosine")
        distances = np.sqrt(kernel_distances) if is_euclidean else kernel_distances
        if self._reader.metric != "bits" or self.distance in ("hamming", "masked_l1"):
            return distances
        # The rows have two values, and the kernel has counted the columns that differ.
        if self.distance == "cosine":
            return distances * (2 / np.sqrt(self._reader.dim))
        return distances * (self._value_range.high - self._value_range.low)

    def _list_neighbors(self, query: Query, candidates: np.ndarray) -> list[Neighbor]:
        neighbors = []
        distances = self._restore_distances(candidates["distance"]).tolist()
        for (*_, sequence_index, image_index, patch), distance in zip(candidates.tolist(), distances, strict=True):
            sequence = self.sequences[sequence_index]
            neighbors.append(Neighbor(sequence, IMAGES[image_index], patch, distance, (sequence, patch) == query))
        return neighbors

    def find_in_image(self, queries: Sequence[Query], image: str, neighbor_count: int) -> list[list[Neighbor]]:
        """Return each query's nearest patches in `image` of its sequence. The lowest index wins a tie."""
        neighbors = {}
        for sequence in {query.sequence for query in queries}:
            reference, target = self._iter_blocks(self.sequences.index(sequence), [0, IMAGES.index(image)])
            for query in queries:
                if query.sequence == sequence:
                    candidates = self._compute_candidates(reference.rows[[query.patch]], target)
                    neighbors[query] = self._list_neighbors(query, _select_nearest([candidates], neighbor_count))
        return [neighbors[query] for query in queries]

    def _gather_positives(self, queries: Sequence[Query]) -> tuple[dict[Query, np.ndarray], dict[Query, np.ndarray]]:
        """Return each query's row, and its positives as `[noise, image]` candidates."""
        query_rows: dict[Query, np.ndarray] = {}
        positives: dict[Query, list[np.ndarray]] = {query: [] for query in queries}
        for sequence in {query.sequence for query in queries}:
            sequence_queries = [query for query in positives if query.sequence == sequence]
            blocks = self._iter_blocks(self.sequences.index(sequence), range(len(IMAGES)))
            reference = next(blocks)
            query_rows |= {query: reference.rows[[query.patch]] for query in sequence_queries}
            for block in blocks:
                for query in sequence_queries:
                    candidates = self._compute_candidates(query_rows[query], block.select([query.patch]))
                    candidates["tie_order"] = block.image_index - len(IMAGES)  # negative, so before every distractor
                    positives[query].append(candidates)
        return query_rows, {query: np.reshape(arrays, (-1, IMAGES_PER_NOISE)) for query, arrays in positives.items()}

    def _iter_large_pool(self, queries: Sequence[Query], pool: str) -> Iterator[tuple[Query, _CandidateBlock]]:
        image_indices = range(len(IMAGES) if pool == "all" else 1)
        for sequence_index, sequence in enumerate(self.sequences):
            for block in self._iter_blocks(sequence_index, image_indices):
                yield from ((query, block) for query in queries if query.sequence != sequence)

    def _iter_listed_pool(
        self, queries: Sequence[Query], pool: str, task_rows_digest: str
    ) -> Iterator[tuple[Query, _CandidateBlock]]:
        """Ties are ordered as in the task file."""
        task_rows = TaskRows(task_rows_digest, False, (), 0, (), ())  # reading uses only the digest
        sequence_indices, patch_indices = task_sets.read_patch_indices(self.store, task_rows, "distractors")
        pool_masks = {query.sequence: np.zeros(len(sequence_indices), bool) for query in queries}
        pools = ListedPools(self.protocol, (int(pool),))
        for sequence, is_in_pool in pool_masks.items():
            distractor_indices, (pool_end,) = pools.select_distractors(sequence_indices, self.sequences.index(sequence))
            is_in_pool[distractor_indices[:pool_end]] = True
        is_used = np.any(list(pool_masks.values()), axis=0)
        for sequence_index in np.unique(sequence_indices[is_used]).tolist():
            (block,) = self._iter_blocks(sequence_index, [0])
            row_indices = np.flatnonzero(sequence_indices == sequence_index)
            block = block._replace(patch_indices=patch_indices[row_indices], tie_orders=row_indices)
            yield from ((query, block.select(pool_masks[query.sequence][row_indices])) for query in queries)

    def find_in_pool(
        self, queries: Sequence[Query], pool: str, task_rows_digest: str | None, neighbor_count: int
    ) -> list[dict[str, list[Neighbor]]]:
        """Return each query's nearest patches in `pool`, by noise level. A positive wins a tie.

        `pool` is one of LARGE_POOLS, or a size under `protocol`. Only a size needs `task_rows_digest`, which
        identifies retrieval's stored task rows.
        """
        unique_queries = list(dict.fromkeys(queries))
        query_rows, positives = self._gather_positives(unique_queries)
        if pool in LARGE_POOLS:
            query_blocks = self._iter_large_pool(unique_queries, pool)
        else:
            assert task_rows_digest is not None
            query_blocks = self._iter_listed_pool(unique_queries, pool, task_rows_digest)
        distractors: dict[Query, list[np.ndarray]] = {query: [] for query in unique_queries}
        for query, block in query_blocks:
            candidate_arrays = distractors[query]
            candidate_arrays.append(self._compute_candidates(query_rows[query], block))
            if sum(map(len, candidate_arrays)) > 2 * neighbor_count:
                distractors[query] = [_select_nearest(candidate_arrays, neighbor_count)]
        return [
            {
                noise: self._list_neighbors(query, _select_nearest([candidates, *distractors[query]], neighbor_count))
                for noise, candidates in zip(NOISES, positives[query], strict=True)
            }
            for query in queries
        ]
