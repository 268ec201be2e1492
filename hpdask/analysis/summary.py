"""The compact table that `evaluate` prints, and the method line above every table."""

from collections.abc import Sequence

from hpdask.analysis.schema import Score, get_pool_sort_key, group_comparable_scores
from hpdask.analysis.tie_orders import ScoreValue, format_tie_note, get_other_tie_order, select_tie_order
from hpdask.analysis.variants import make_table_labels
from hpdask.protocol import DEFAULT_PROTOCOL, NOISES, TASKS
from hpdask.protocol.results import CUSTOM_TASKS
from hpdask.store.task_origins import OFFICIAL_ORIGIN
from hpdask.text import escape_control_characters, format_columns

_HEADER = ("mAP %", "descriptor", *NOISES, "mean", "")
_NUMERIC_COLUMNS = range(_HEADER.index(NOISES[0]), _HEADER.index("mean") + 1)
_SHORT_DIGEST_LENGTH = 4


def _format_task_origin(scores: Sequence[Score]) -> str:
    # Matching has no task files, so a score of matching alone does not record which were used.
    scores_with_task_rows = [score for score in scores if score.task_rows_digests]
    origins = list(dict.fromkeys(score.tasks for score in scores_with_task_rows or scores[:1]))
    if origins == [OFFICIAL_ORIGIN]:
        return "official tasks"
    details = [origin for origin in origins if origin not in (OFFICIAL_ORIGIN, CUSTOM_TASKS)]
    digests = {task: digest for score in scores for task, digest in score.task_rows_digests.items()}
    if digests:
        details.append("rows " + "-".join(digests[task][:_SHORT_DIGEST_LENGTH] for task in sorted(digests)))
    if details:
        return f"not the official tasks ({', '.join(details)})"
    return "not the official tasks"


def _format_train_overlap(scores: Sequence[Score]) -> str:
    """Return a clause for each normalisation that was fitted on test sequences."""
    overlaps = dict.fromkeys((score.normalize, score.train_overlap) for score in scores if score.train_overlap)
    normalizations_by_count: dict[int, list[str]] = {}
    for normalization, count in overlaps:
        normalizations_by_count.setdefault(count, []).append(str(normalization))
    return "".join(
        f"; {' and '.join(normalizations)} fitted on {count} of the {len(scores[0].sequences)} test sequences"
        for count, normalizations in normalizations_by_count.items()
    )


def format_method_line(scores: Sequence[Score], ties: str) -> str:
    """Return the settings of comparable `scores` in one line."""
    distances = " and ".join(dict.fromkeys(score.distance for score in scores))
    protocol = "" if scores[0].protocol == DEFAULT_PROTOCOL else f"{scores[0].protocol} protocol, "
    return escape_control_characters(
        f"split {scores[0].split}, distance {distances}, {protocol}{scores[0].ap} AP, {ties} tie order, "
        f"{_format_task_origin(scores)}{_format_train_overlap(scores)}"
    )


def list_reported_pools(scores: Sequence[Score]) -> list[str]:
    """Return the pools that are shown beside retrieval's headline: the largest of several in it, and the added ones."""
    pools: set[str] = set()
    for score in scores:
        if score.pools and len(score.headline_pools) > 1:
            pools.add(score.headline_pools[-1])
        pools.update(score.added_pools)
    return sorted(pools, key=get_pool_sort_key)


def _format_row_scores(score: Score, task: str, ties: str, pool: str | None) -> tuple[list[str], str]:
    """Return the formatted mAP at each noise level and their mean, and the row's footnote."""
    order = select_tie_order(score, task, ties, pool)
    percentages = 100 * score.get_noise_scores(task, order, pool)
    other_percentages = 100 * score.get_noise_scores(task, get_other_tie_order(order), pool)
    mean = ScoreValue(percentages.mean(), order, other_percentages.mean())
    return [f"{value:.2f}" for value in (*percentages, mean.value)], format_tie_note([("", mean)], ties)


def _format_group(scores: Sequence[Score], ties: str) -> str:
    labels = make_table_labels([score.variant for score in scores])
    sections: list[tuple[str, str | None]] = [(task, None) for task in TASKS]
    sections += [("retrieval", pool) for pool in list_reported_pools(scores)]
    rows: list[Sequence[str]] = [_HEADER]
    footnotes: list[str] = []
    for task, pool in sections:
        for label, score in zip(labels, scores, strict=True):
            if task not in score.arrays or (pool and pool not in score.pools):
                continue
            cells, note = _format_row_scores(score, task, ties, pool)
            marker = ""
            if note:
                marker = f"[{len(footnotes) + 1}]"
                footnotes.append(f"{marker} {note}")
            title = f"{task} {score.pool_labels[pool]}" if pool else task
            rows.append([title, label, *cells, marker])
    return "\n".join([format_method_line(scores, ties), format_columns(rows, _NUMERIC_COLUMNS), *footnotes])


def format_summary(scores: Sequence[Score], ties: str) -> str:
    return "\n\n".join(_format_group(group, ties) for group in group_comparable_scores(scores))
