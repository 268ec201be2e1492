"""The scores of verification other than its mAP, which a table shows on request."""

from typing import NamedTuple

from hpdask.analysis.schema import Score
from hpdask.analysis.tie_orders import ScoreValue, get_other_tie_order, select_tie_order
from hpdask.protocol import NEGATIVES, NOISES, TIES
from hpdask.protocol.results import RESULT_ARRAYS


class VerificationMetric(NamedTuple):
    array_name: str  # of an array in verification's result, whose last axes are `[noise, negatives]`
    description: str
    is_lower_better: bool = False


#: By the name that the options `columns` and `sort` take.
METRICS = {
    "auc": VerificationMetric("verification_auc", "area under the ROC curve"),
    "fpr95": VerificationMetric("verification_fpr95", "false positive rate at 95% recall", is_lower_better=True),
}


def get_metric_sign(name: str) -> int:
    """Return the factor that makes a greater value better, for a task or a metric."""
    return -1 if name in METRICS and METRICS[name].is_lower_better else 1


def get_metric_values(score: Score, name: str, ties: str, by: str | None) -> dict[str, ScoreValue]:
    """Return the mean under "", and the parts by noise or negatives. Return nothing if `score` lacks the metric."""
    array_name = METRICS[name].array_name
    array = score.arrays.get("verification", {}).get(array_name)
    if array is None:
        return {}
    parts = {"": array.mean(axis=(-2, -1))}
    if by == "noise":
        parts |= zip(NOISES, array.mean(axis=-1).T, strict=True)
    elif by == "negatives":
        parts |= zip(NEGATIVES, array.mean(axis=-2).T, strict=True)
    if "ties" not in RESULT_ARRAYS[array_name].dims:
        return {part: ScoreValue(100 * float(value), ties) for part, value in parts.items()}
    order = select_tie_order(score, "verification", ties)
    index = TIES.index(order)
    other_index = TIES.index(get_other_tie_order(order))
    return {
        part: ScoreValue(100 * float(values[index]), order, 100 * float(values[other_index]))
        for part, values in parts.items()
    }
