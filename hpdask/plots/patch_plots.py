"""The stored patches that results describe, and the chart of matching success against their overlap."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from hpdask.analysis.ranking import Ranking, RankingRow
from hpdask.analysis.schema import Score
from hpdask.analysis.selection import find_scored_descriptor
from hpdask.arguments import StrPath
from hpdask.plots.charts import Axis, LineChart
from hpdask.plots.plot_tables import PlotTable
from hpdask.protocol import IMAGES
from hpdask.store import patch_sets
from hpdask.store.backend import Store
from hpdask.store.patch_sets import PatchSet

_OVERLAP_BIN_COUNT = 25

#: A success rate from fewer matches than this is mostly noise.
_MIN_MATCHES_PER_BIN = 30


class PatchSource(NamedTuple):
    """A store's patch set, and the results that were computed from descriptors of those patches."""

    patch_set: PatchSet
    score_keys: Collection[tuple[str, str]]  # each a score's descriptor and content_digest

    def has_patches(self, score: Score, task: str) -> bool:
        """Return True if `score` includes `task`, and its descriptor describes these patches."""
        return task in score.arrays and (score.descriptor, score.content_digest) in self.score_keys

    def select_rows(self, ranking: Ranking, task: str) -> list[tuple[RankingRow, Score]]:
        return [(row, score) for row, score in ranking.scored_rows if self.has_patches(score, task)]


def find_patch_source(scores: Sequence[Score], location: StrPath | None) -> PatchSource | None:
    """Return the patches of the store at `location`, or None if there is no store or it has no patches."""
    store = Store.from_location(location)
    if not store.exists():
        return None
    patch_set = patch_sets.find_patch_set(store)
    if patch_set is None:
        return None
    score_keys = set()
    for score in scores:
        descriptor = find_scored_descriptor(store, score)
        if descriptor and patch_set.matches_descriptor(descriptor, score.sequences):
            score_keys.add((score.descriptor, score.content_digest))
    return PatchSource(patch_set, score_keys)


def _read_target_overlaps(patch_set: PatchSet, sequences: Sequence[str]) -> np.ndarray:
    """Return the overlaps `[15, patches]` of every image but `ref`, over all `sequences`. NaN means unknown."""
    sequence_overlaps = []
    for sequence in sequences:
        overlaps = patch_set.read_overlaps(sequence)
        if overlaps is None:
            overlaps = np.full((len(IMAGES), patch_set.patch_counts[sequence]), np.nan)
        sequence_overlaps.append(overlaps[1:])
    return np.hstack(sequence_overlaps)


def build_overlap_chart(table: PlotTable, patch_source: PatchSource) -> LineChart | None:
    """Return matching success against overlap, or None if too few matched patches have a known overlap."""
    rows = patch_source.select_rows(table.ranking, "matching")
    if not rows:
        return None
    _, first_score = rows[0]
    overlaps = _read_target_overlaps(patch_source.patch_set, first_score.sequences)
    is_known = np.isfinite(overlaps)
    bin_indices = np.clip(overlaps[is_known] * _OVERLAP_BIN_COUNT, 0, _OVERLAP_BIN_COUNT - 1).astype(int)
    match_counts = np.bincount(bin_indices, minlength=_OVERLAP_BIN_COUNT)
    is_bin_plotted = match_counts >= _MIN_MATCHES_PER_BIN
    if not is_bin_plotted.any():
        return None

    def compute_bin_means(values: np.ndarray) -> np.ndarray:
        sums = np.bincount(bin_indices, weights=values[is_known], minlength=_OVERLAP_BIN_COUNT)
        return sums[is_bin_plotted] / match_counts[is_bin_plotted]

    shared_columns = {"overlap": compute_bin_means(overlaps), "match_count": match_counts[is_bin_plotted]}
    series = []
    for row, score in rows:
        is_correct = score.arrays["matching"]["matching_right"].reshape(overlaps.shape)
        series.append(table.make_series(row, {**shared_columns, "success": 100 * compute_bin_means(is_correct)}))
    return LineChart(
        name="overlap",
        title="Matching against overlap",
        notes=table.notes,
        x=Axis("overlap", "overlap with the reference region"),
        y=Axis("success", "correct matches (%)", limits=(0, 102)),
        series=series,
        tooltips={"descriptor": "$name", "overlap": "@overlap{0.00}", "correct": "@success{0.0}% of @match_count{0,0}"},
    )
