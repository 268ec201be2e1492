"""Charts with a line for each descriptor: ROC, precision against recall, and mAP against pool size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpdask.analysis import breakdowns
from hpdask.analysis.schema import Score
from hpdask.arguments import parse_choice
from hpdask.plots.charts import Axis, Columns, LineChart
from hpdask.plots.plot_tables import PlotTable, format_tie_notes
from hpdask.protocol import NEGATIVES, NOISES
from hpdask.protocol.pairs import PAIR_KINDS

_POINTS_PER_CURVE = 201
_MIN_FALSE_POSITIVE_RATE = 1e-4

#: Keeps the recall strictly between 0 and 1. The precision is undefined at 0, and is not unique at 1.
_RECALL_EPSILON = 1e-9

#: Below this pool size, the axis has ticks at 1, 2 and 5 times each power of ten. Otherwise only at the powers.
_DENSE_TICKS_POOL_SIZE = 10_000
_MAX_POOL_SIZE_EXPONENT = 10


class _CumulativeCounts(NamedTuple):
    """The number of pairs below each edge of the distance bins.

    Linear interpolation between edges treats a bin's pairs as evenly interleaved, as the fair order treats ties.
    """

    ap_positives: np.ndarray  # the positive pairs that AP uses
    other_positives: np.ndarray
    negatives: np.ndarray


def _compute_roc_points(counts: _CumulativeCounts) -> tuple[np.ndarray, np.ndarray]:
    positives = counts.ap_positives + counts.other_positives
    false_positive_rates = np.geomspace(_MIN_FALSE_POSITIVE_RATE, 1, _POINTS_PER_CURVE)
    true_positives = np.interp(false_positive_rates, counts.negatives / counts.negatives[-1], positives)
    return false_positive_rates, true_positives / positives[-1]


def _compute_precision_recall_points(counts: _CumulativeCounts) -> tuple[np.ndarray, np.ndarray]:
    positive_count = counts.ap_positives[-1]
    recalls = np.linspace(_RECALL_EPSILON, 1 - _RECALL_EPSILON, _POINTS_PER_CURVE)
    false_positives = np.interp(recalls, counts.ap_positives / positive_count, counts.negatives)
    return recalls, recalls / (recalls + false_positives / positive_count)


class CurveType(NamedTuple):
    name: str
    title: str
    x: Axis
    y_label: str
    compute_points: Callable[[_CumulativeCounts], tuple[np.ndarray, np.ndarray]]


ROC = CurveType(
    name="roc",
    title="ROC",
    # Good descriptors differ only at low rates.
    x=Axis("x", "false positive rate", is_logarithmic=True, limits=(_MIN_FALSE_POSITIVE_RATE, 1.05)),
    y_label="true positive rate",
    compute_points=_compute_roc_points,
)

PRECISION_RECALL = CurveType(
    name="precision_recall",
    title="precision and recall",
    x=Axis("x", "recall", limits=(0, 1.01)),
    y_label="precision",
    compute_points=_compute_precision_recall_points,
)


def _compute_curve_columns(score: Score, curve: CurveType, noise: str, negatives: str) -> Columns:
    bin_counts = score.arrays["verification"]["verification_counts"][NOISES.index(noise)].sum(axis=1)
    cumulative_counts = np.insert(bin_counts.cumsum(axis=-1), 0, 0, axis=-1)  # [pair kind, bin edge]
    counts = _CumulativeCounts(
        ap_positives=cumulative_counts[PAIR_KINDS.index("counted")],
        other_positives=cumulative_counts[PAIR_KINDS.index("other")],
        negatives=cumulative_counts[PAIR_KINDS.index(negatives)],
    )
    x, y = curve.compute_points(counts)
    return {"x": x.astype(np.float32), "y": y.astype(np.float32)}


def build_verification_chart(table: PlotTable, curve: CurveType, noise: str, negatives: str) -> LineChart:
    noise = parse_choice("noise", noise, NOISES)
    negatives = parse_choice("negatives", negatives, NEGATIVES)
    table.require_task("verification")
    return LineChart(
        name=curve.name,
        title=f"Verification: {curve.title}, {noise} noise, {negatives} negatives, fair tie order",
        notes=table.notes,
        ties="fair",
        x=curve.x,
        y=Axis("y", curve.y_label, limits=(0, 1.02)),
        series=[
            table.make_series(row, _compute_curve_columns(score, curve, noise, negatives))
            for row, score in table.ranking.scored_rows
            if "verification" in score.arrays
        ],
        tooltips={"descriptor": "$name", curve.x.label: "@x{0.0000}", curve.y_label: "@y{0.000}"},
        is_continuous=True,
    )


def _compute_pool_columns(score: Score, ties: str) -> Columns:
    """Return each pool's mean size over the queries, its label, its mAP and that mAP's tie order, sorted by size."""
    values_by_pool = breakdowns.get_breakdown_values(score, "retrieval", ties, "pool")
    _, query_counts = score.query_totals
    mean_sizes = np.average(score.concatenate_pools("pool_size"), axis=0, weights=query_counts)
    sizes_by_pool = dict(zip(values_by_pool, mean_sizes, strict=True))
    pools = sorted(sizes_by_pool, key=lambda pool: sizes_by_pool[pool])
    return {
        "size": [sizes_by_pool[pool] for pool in pools],
        "pool": [score.pool_labels[pool] for pool in pools],
        "value": [values_by_pool[pool].value for pool in pools],
        "ties": [values_by_pool[pool].ties for pool in pools],
    }


def build_pool_chart(table: PlotTable) -> LineChart:
    table.require_task("retrieval")
    ties = table.ranking.ties
    series = [
        table.make_series(row, _compute_pool_columns(score, ties))
        for row, score in table.ranking.scored_rows
        if "retrieval" in score.arrays
    ]
    max_pool_size = max(max(line.columns["size"]) for line in series)
    mantissas = (1, 2, 5) if max_pool_size < _DENSE_TICKS_POOL_SIZE else (1,)
    ticks = [mantissa * 10**exponent for exponent in range(_MAX_POOL_SIZE_EXPONENT + 1) for mantissa in mantissas]
    fair_labels = [line.label for line in series if set(line.columns["ties"]) != {ties}]
    return LineChart(
        name="pools",
        title="Retrieval against pool size",
        notes=[*table.notes, *format_tie_notes(fair_labels)],
        x=Axis("size", "patches in the pool", is_logarithmic=True, ticks=ticks),
        y=Axis("value", "retrieval mAP (%)"),
        series=series,
        tooltips={
            "descriptor": "$name",
            "pool": "@pool",
            "patches": "@size{0,0}",
            "mAP": "@value{0.00} (@ties tie order)",
        },
    )
