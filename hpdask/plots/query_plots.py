"""The worst retrieval queries, each beside its nearest patches and its positives."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hpdask.analysis.neighbors import find_query_neighbors
from hpdask.analysis.ranking_rows import RankingRow
from hpdask.analysis.schema import Score
from hpdask.plots.charts import CaptionedPatch, PatchGrid, PatchRow
from hpdask.plots.labels import shorten_labels
from hpdask.protocol import IMAGES, IMAGES_PER_NOISE, NOISES, TIES, get_image_index
from hpdask.scoring.neighbors import Neighbor
from hpdask.store.backend import Store
from hpdask.store.patch_sets import PatchSet
from hpdask.store.results import ResultIndex, list_result_metadata

_WORST_QUERY_COUNT = 6

#: A query has as many positives, so each wrong patch among these outranks one of them.
_NEIGHBOR_COUNT = IMAGES_PER_NOISE

_FRAME_COLORS = {"query": "#222222", "correct": "#0077BB", "wrong": "#EE7733"}

READING_REMARK = (
    f"The queries with the lowest AP in the fair tie order. Each is followed by its {_NEIGHBOR_COUNT} nearest patches, "
    "in which a correct one wins a tie, and then by the correct ones that those outrank. "
    "A caption gives the sequence, the image and the patch's index."
)
_NO_NEIGHBORS_NOTE = "the wrong patches are not shown, since the store lacks this descriptor's values or result"


class _PatchKey(NamedTuple):
    sequence: str
    image: str
    patch: int


class _Cell(NamedTuple):
    key: _PatchKey
    role: str  # a key of _FRAME_COLORS
    rank_text: str = ""


class _WorstQueries(NamedTuple):
    """Those of one descriptor at one noise level."""

    rows: list[tuple[str, list[_Cell]]]  # each with its title
    pool_label: str
    has_neighbors: bool


def _list_cells(query: _PatchKey, noise: str, neighbors: Sequence[Neighbor]) -> list[_Cell]:
    cells = [_Cell(query, "query")]
    for rank, neighbor in enumerate(neighbors, 1):
        key = _PatchKey(neighbor.sequence, neighbor.image, neighbor.patch)
        cells.append(_Cell(key, "correct" if neighbor.is_correct else "wrong", f"#{rank} "))
    ranked_keys = {cell.key for cell in cells}
    for image_number in range(1, IMAGES_PER_NOISE + 1):
        key = query._replace(image=IMAGES[get_image_index(NOISES.index(noise), image_number)])
        if key not in ranked_keys:
            cells.append(_Cell(key, "correct"))
    return cells


def _find_worst_queries(
    score: Score, noises: Sequence[str], store: Store, result_index: ResultIndex
) -> dict[str, _WorstQueries]:
    """Select and search the queries in the largest pool of retrieval's headline."""
    arrays = score.arrays["retrieval"]
    pool = score.headline_pools[-1]
    ap_by_noise = {noise: 100 * arrays["query_ap"][TIES.index("fair"), :, NOISES.index(noise), -1] for noise in noises}
    indices_by_noise = {noise: np.argsort(ap, kind="stable")[:_WORST_QUERY_COUNT] for noise, ap in ap_by_noise.items()}
    query_indices = np.unique(list(indices_by_noise.values())).tolist()
    neighbors = find_query_neighbors(store, score, query_indices, pool, _NEIGHBOR_COUNT, result_index)
    worst_queries = {}
    for noise, indices in indices_by_noise.items():
        rows = []
        for index in indices:
            sequence = score.sequences[arrays["query_sequence"][index]]
            query = _PatchKey(sequence, IMAGES[0], int(arrays["query_patch"][index]))
            query_neighbors = neighbors[query_indices.index(index)][noise] if neighbors else []
            title = f"{sequence}, patch {query.patch}: AP {ap_by_noise[noise][index]:.2f}%"
            rows.append((title, _list_cells(query, noise, query_neighbors)))
        worst_queries[noise] = _WorstQueries(rows, score.pool_labels[pool], has_neighbors=bool(neighbors))
    return worst_queries


def _read_pixels(patch_set: PatchSet, keys: Iterable[_PatchKey]) -> dict[_PatchKey, np.ndarray]:
    """Read each stored chunk once."""
    keys_by_image = defaultdict(list)
    for key in set(keys):
        keys_by_image[key.sequence, key.image].append(key)
    pixels_by_key: dict[_PatchKey, np.ndarray] = {}
    for (sequence, image), image_keys in keys_by_image.items():
        patches = patch_set.read_patches(sequence, IMAGES.index(image), [key.patch for key in image_keys])
        pixels_by_key.update(zip(image_keys, patches, strict=True))
    return pixels_by_key


def build_worst_query_grids(
    rows: Sequence[tuple[RankingRow, Score]], patch_set: PatchSet, noises: Sequence[str]
) -> list[dict[str, PatchGrid]]:
    """Return a grid for each of `rows`, by noise level."""
    result_index = list_result_metadata(patch_set.store)
    queries_by_row = [_find_worst_queries(score, noises, patch_set.store, result_index) for _, score in rows]
    all_queries = [queries for by_noise in queries_by_row for queries in by_noise.values()]
    keys = (cell.key for queries in all_queries for _, cells in queries.rows for cell in cells)
    pixels_by_key = _read_pixels(patch_set, keys)

    def make_patch(cell: _Cell) -> CaptionedPatch:
        key = cell.key
        caption = f"{cell.rank_text}{cell.role}\n{key.sequence}\n{key.image}, {key.patch}"
        return CaptionedPatch(pixels_by_key[key], caption, _FRAME_COLORS[cell.role])

    def build_grid(label: str, noise: str, queries: _WorstQueries) -> PatchGrid:
        return PatchGrid(
            name="worst_queries",
            title=f"The worst queries of {label} in pool {queries.pool_label}, {noise} noise, fair tie order",
            notes=[] if queries.has_neighbors else [_NO_NEIGHBORS_NOTE],
            ties="fair",
            rows=[PatchRow(title, list(map(make_patch, cells))) for title, cells in queries.rows],
        )

    labels = shorten_labels([row.label for row, _ in rows])
    return [
        {noise: build_grid(label, noise, queries) for noise, queries in by_noise.items()}
        for label, by_noise in zip(labels, queries_by_row, strict=True)
    ]
