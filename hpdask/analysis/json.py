"""Scores as JSON records."""

import json
from collections.abc import Sequence

from hpdask.analysis import bootstrap
from hpdask.analysis.schema import Score
from hpdask.protocol import NEGATIVES, NOISES, TIES
from hpdask.version import __version__

type JsonObject = dict[str, object]

_SETTING_KEYS = ("protocol", "distance", "ap", "normalize", "tasks", "dim")


def _build_verification_record(score: Score, ties: str) -> JsonObject:
    auc = score.arrays["verification"]["verification_auc"][TIES.index(ties)].tolist()
    ap = score.arrays["verification"]["verification_ap"][TIES.index(ties)].tolist()
    stored_fpr95 = score.arrays["verification"].get("verification_fpr95")
    fpr95 = [[None] * len(NEGATIVES)] * len(NOISES) if stored_fpr95 is None else stored_fpr95.tolist()
    record: JsonObject = {}
    for noise, noise_auc, noise_fpr95, noise_ap in zip(NOISES, auc, fpr95, ap, strict=True):
        record[noise] = {
            kind: {"auc": noise_auc[index], "fpr95": noise_fpr95[index], "ap": noise_ap[index]}
            for index, kind in enumerate(NEGATIVES)
        }
    return record


def _build_matching_record(score: Score) -> JsonObject:
    ap = score.arrays["matching"]["matching_ap"].tolist()
    success = score.arrays["matching"]["matching_success"].tolist()
    record: JsonObject = {}
    for sequence, sequence_ap, sequence_success in zip(score.sequences, ap, success, strict=True):
        record[sequence] = {
            noise: {"ap": sequence_ap[index], "success_rate": sequence_success[index]}
            for index, noise in enumerate(NOISES)
        }
    return record


def _build_retrieval_record(score: Score, ties: str) -> JsonObject:
    rows = zip(NOISES, score.get_retrieval_scores(ties).tolist(), strict=True)
    return {noise: dict(zip(score.pools, pool_scores, strict=True)) for noise, pool_scores in rows}


def _build_tie_order_record(score: Score, ties: str) -> JsonObject:
    """Return the scores that depend on the tie order."""
    record: JsonObject = {
        "headline": score.get_headlines(ties),
        "interval": {task: bootstrap.compute_headline_interval(score, task, ties) for task in score.scored_tasks},
    }
    if "verification" in score.arrays:
        record["verification"] = _build_verification_record(score, ties)
    if "retrieval" in score.arrays:
        record["retrieval"] = _build_retrieval_record(score, ties)
    return record


def build_record(score: Score) -> JsonObject:
    record = {"descriptor": score.descriptor, "split": score.split, **_build_tie_order_record(score, "official")}
    if "matching" in score.arrays:
        record["matching"] = _build_matching_record(score)
    record["fair"] = _build_tie_order_record(score, "fair")
    settings = {key: getattr(score, key) for key in _SETTING_KEYS}
    if score.transform:
        settings["transform"] = score.transform
    if score.train_overlap:
        settings["train_overlap"] = score.train_overlap
    record["settings"] = {**settings, "ties": "official", "hpdask": __version__}
    if score.metadata:
        record["metadata"] = dict(score.metadata)
    return record


def serialize_scores(scores: Sequence[Score]) -> bytes:
    records = [build_record(score) for score in scores]
    return (json.dumps(records, indent=1) + "\n").encode()
