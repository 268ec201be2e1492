"""The nearest patches of a stored Score's retrieval queries."""

from collections.abc import Iterable

from hpdask.analysis.schema import Score
from hpdask.analysis.selection import find_scored_descriptor
from hpdask.kernels.transform_chains import TransformChain
from hpdask.scoring.neighbors import Neighbor, NeighborSearch, Query, fit_normalization
from hpdask.scoring.whitening import NormalizationMethod
from hpdask.store.backend import Store
from hpdask.store.descriptors import StoredDescriptor
from hpdask.store.results import ResultIndex, ResultMetadata, list_result_metadata


def _find_retrieval_metadata(
    result_index: ResultIndex, descriptor: StoredDescriptor, score: Score
) -> ResultMetadata | None:
    """Return the stored metadata of the score's retrieval result. None if there is none, or it is ambiguous."""
    expected = (score.task_rows_digests["retrieval"], score.split, score.content_digest, score.tasks)
    metadata_by_train_digest = {
        item.train_digest: item
        for item in result_index.select_matching(descriptor)
        if (item.task_rows_digest, item.split, item.content_digest, item.public_task_origin) == expected
        and item.normalization_label == score.normalize
    }
    return next(iter(metadata_by_train_digest.values())) if len(metadata_by_train_digest) == 1 else None


def find_query_neighbors(
    store: Store,
    score: Score,
    query_indices: Iterable[int],
    pool: str,
    neighbor_count: int,
    result_index: ResultIndex | None = None,
) -> list[dict[str, list[Neighbor]]] | None:
    """Return the nearest patches in `pool`, by noise level, of each of `query_indices` into the score's `query_ap`.

    Return None if `store` lacks the score's result or its descriptor's values, as after `keep="scores"`.
    `result_index` saves listing the store's results again for each of several scores.
    """
    descriptor = find_scored_descriptor(store, score)
    if descriptor is None or not descriptor.has_values:
        return None
    metadata = _find_retrieval_metadata(result_index or list_result_metadata(store), descriptor, score)
    if metadata is None:
        return None
    whitening = None
    if metadata.normalize:
        name, *clip = metadata.normalize.split()
        method = NormalizationMethod(name, float(clip[0]) if clip else None)
        whitening = fit_normalization(store, descriptor, method, metadata.train_sequences)
    chain = TransformChain.parse(score.transform)
    search = NeighborSearch(store, descriptor, score.sequences, score.distance, chain, whitening, score.protocol)
    arrays = score.arrays["retrieval"]
    queries = [
        Query(score.sequences[arrays["query_sequence"][index]], int(arrays["query_patch"][index]))
        for index in query_indices
    ]
    return search.find_in_pool(queries, pool, metadata.task_rows_digest, neighbor_count)
