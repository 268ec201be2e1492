"""The rows of a ranking that were not scored here: published scores, and baselines from other papers."""

import logging
from collections.abc import Sequence

from hpdask.analysis import breakdowns, published_scores
from hpdask.analysis.presentation import RowIdentity
from hpdask.analysis.ranking_rows import RankingColumn, RankingRow
from hpdask.analysis.schema import Score
from hpdask.analysis.tie_orders import ScoreValue
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.protocol import NOISES, published
from hpdask.readers.baselines import Baseline

logger = logging.getLogger("hpdask")

BASELINE_REMARK = "Reported rows are from other papers, not scored here, and their settings may differ."

#: The breakdowns that need the scores of single sequences.
_SEQUENCE_BREAKDOWNS = ("change", "sequence")


def _build_published_row(name: str, scores: Sequence[Score], tasks: list[str], ties: str, by: str | None) -> RankingRow:
    values = {}
    noise_scores_by_task = {}
    for task in tasks:
        *noise_scores, mean = published.SCORES[scores[0].split][name][published.TASKS.index(task)]
        noise_scores_by_task[task] = noise_scores
        values[RankingColumn(task)] = ScoreValue(mean, ties)
        if by == "noise":
            for noise, noise_score in zip(NOISES, noise_scores, strict=True):
                values[RankingColumn(task, noise)] = ScoreValue(noise_score, ties)
    if by in _SEQUENCE_BREAKDOWNS:
        score = published_scores.make_published_score(name, scores[0].sequences)
        for part, value in breakdowns.get_breakdown_values(score, "matching", ties, by).items():
            values[RankingColumn("matching", part)] = value
    identity = published_scores.make_published_identity(name)
    return RankingRow(identity.label, None, values, published=noise_scores_by_task, identity=identity)


def build_published_rows(
    groups: Sequence[Sequence[Score]], names: Sequence[str], ties: str, by: str | None
) -> list[list[RankingRow]]:
    """Return the rows of `names` for each group of comparable scores. Raise if no group can have any."""
    if not names:
        return [[] for _ in groups]
    option = format_option("published", True)
    if by not in (None, "noise", *_SEQUENCE_BREAKDOWNS):
        raise HpdaskError(f"published scores are not broken down by {by}; omit {option} or {format_option('by', by)}")
    by_sequence = by in _SEQUENCE_BREAKDOWNS
    mismatches = [published_scores.find_published_mismatch(group, ties, by_sequence=by_sequence) for group in groups]
    if all(mismatches):
        raise HpdaskError(f"{mismatches[0]}; omit {option}")
    splits = [group[0].split for group, mismatch in zip(groups, mismatches, strict=True) if not mismatch]
    names = published_scores.select_published_names(names, splits, by_sequence=by_sequence)
    tables = []
    for group, mismatch in zip(groups, mismatches, strict=True):
        if mismatch:
            logger.warning("a table has no published rows: %s", mismatch)
        split_names = [] if mismatch else [name for name in names if name in published.SCORES[group[0].split]]
        tasks = published_scores.list_published_tasks(group, ties)
        tables.append([_build_published_row(name, group, tasks, ties, by) for name in split_names])
    return tables


def _select_baseline_values(baseline: Baseline, scores: Sequence[Score]) -> dict[RankingColumn, float]:
    """Return the values of `baseline` by the column that each belongs in, in a table of `scores`."""
    values = {RankingColumn(*column): value for column, value in baseline.values.items()}
    pool_labels = {pool: label for score in scores for pool, label in score.pool_labels.items()}
    for pool, label in pool_labels.items():
        column = RankingColumn("retrieval", pool)
        if column in values and label != pool:
            logger.warning("%s of %s is left out: that pool has %s patches here", column.title, baseline.name, label)
            del values[column]
    headline_column, *other_columns = (RankingColumn("retrieval", pool) for pool in scores[0].headline_pools)
    if not other_columns and headline_column in values:
        values.setdefault(RankingColumn("retrieval"), values[headline_column])
    return values


def _build_baseline_row(baseline: Baseline, scores: Sequence[Score], ties: str) -> RankingRow:
    identity = RowIdentity(baseline.name, f"{baseline.name} (reported)", alias=f"reported:{baseline.name}")
    values = {column: ScoreValue(value, ties) for column, value in _select_baseline_values(baseline, scores).items()}
    return RankingRow(identity.label, None, values, identity=identity, baseline=baseline)


def build_baseline_rows(
    groups: Sequence[Sequence[Score]], baselines: Sequence[Baseline], ties: str
) -> list[list[RankingRow]]:
    """Return the rows of `baselines` for each group of comparable scores, by its split."""
    splits = list(dict.fromkeys(group[0].split for group in groups))
    option = format_option("baselines")
    if len(splits) > 1 and not all(baseline.split for baseline in baselines):
        raise HpdaskError(
            f"{option}: the results are on splits {', '.join(splits)}; "
            f"give each baseline's in a column named split, or select one with {format_option('split')}"
        )
    if baselines and len({group[0].protocol for group in groups}) > 1:
        raise HpdaskError(
            f"{option}: the results follow several protocols; select that of the baselines with "
            f"{format_option('protocol')}"
        )
    tables = []
    for group in groups:
        split_baselines = [baseline for baseline in baselines if baseline.split in (None, group[0].split.lower())]
        names = [baseline.name for baseline in split_baselines]
        if repeated_name := next((name for name in names if names.count(name) > 1), None):
            raise HpdaskError(f"{option}: {repeated_name!r} is given twice for split {group[0].split}")
        tables.append([_build_baseline_row(baseline, group, ties) for baseline in split_baselines])
    if baselines and not any(tables):
        raise HpdaskError(f"{option}: no baseline is on split {' or '.join(splits)}")
    other_splits = {baseline.split for baseline in baselines if baseline.split} - set(map(str.lower, splits))
    for split in sorted(other_splits):
        logger.warning("the baselines on split %r are left out: no table has that split", split)
    return tables
