"""Contenders ranked on each task, with the tiers whose members cannot be told apart."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from hpdask.analysis import all_pairs
from hpdask.analysis.comparison import (
    SIGNIFICANCE_LEVEL,
    SINGLE_RUN_NOTE,
    compute_contender_estimates,
    format_binning_remarks,
)
from hpdask.analysis.contenders import Contender, ContenderTable
from hpdask.analysis.grids import DEFAULT_DIGITS, Cell, Grid
from hpdask.analysis.tables import Record, round_record
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.protocol import TASKS

logger = logging.getLogger("hpdask")


class TierRow(NamedTuple):
    rank: int
    contender: Contender
    score: float  # in percent
    first_tier: int  # it is in every tier from the first to the last, counted from 1
    last_tier: int
    best_rank: int  # one more than the number of contenders that are significantly better
    worst_rank: int


def _format_range(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


class Subject(NamedTuple):
    """What one ranking is of."""

    table: ContenderTable
    task: str
    by: str | None
    part: str  # empty without `by`
    sequence_count: int


@dataclass(frozen=True)
class SignificanceRanking:
    subject: Subject
    rows: Sequence[TierRow]
    comparison_count: int  # in this table and the others
    digits: int | None

    @property
    def method(self) -> str:
        return self.subject.table.method

    def build_grids(self) -> list[Grid]:
        table, task, by, part, sequence_count = self.subject
        digits = DEFAULT_DIGITS if self.digits is None else self.digits
        titles = ["#", "group", "runs"] if table.is_grouped else ["#", "descriptor"]
        titles += [f"{task} {part}".strip(), "tiers", "possible ranks"]
        body = []
        for row in self.rows:
            texts = [str(row.rank), row.contender.label]
            if table.is_grouped:
                texts.append(str(len(row.contender.runs_by_task[task])))
            texts.append(f"{row.score:.{digits}f}")
            texts += [_format_range(row.first_tier, row.last_tier), _format_range(row.best_rank, row.worst_rank)]
            body.append(list(map(Cell, texts)))
        scope = "covers the variance between runs" if table.is_grouped else SINGLE_RUN_NOTE
        remarks = [
            *(f"{note}." for note in table.notes),
            "mAP in percent. Rows that share a tier cannot be told apart, which does not make them equal.",
            f"Tiers and possible ranks allow for {self.comparison_count} comparisons (Holm), at the "
            f"{SIGNIFICANCE_LEVEL:.0%} level, paired over {sequence_count} sequences.",
            f"The test {scope}.",
            *format_binning_remarks(by, [task]),
        ]
        text_columns = {1, len(titles) - 2, len(titles) - 1}
        return [Grid(self.method, list(map(Cell, titles)), body, text_columns=text_columns, remarks=remarks)]

    def to_records(self, *, display_titles: bool = False) -> list[Record]:
        table, task, by, part, sequence_count = self.subject
        records = []
        for row in self.rows:
            record: Record = {"task": task, **({by: part} if by else {}), "rank": row.rank}
            if table.is_grouped:
                record |= {"group": row.contender.label, "runs": len(row.contender.runs_by_task[task])}
            else:
                record["descriptor"] = row.contender.label
            record |= {
                "score": row.score,
                "first_tier": row.first_tier,
                "last_tier": row.last_tier,
                "best_rank": row.best_rank,
                "worst_rank": row.worst_rank,
                "sequences": sequence_count,
                "note": "; ".join(row.contender.notes) if table.is_grouped else SINGLE_RUN_NOTE,
            }
            records.append(round_record(record, ["score"], self.digits))
        return records

    def get_attributes(self) -> dict[str, object]:
        return {"task": self.subject.task, "comparisons": self.comparison_count, "notes": self.subject.table.notes}


def find_tiers(is_better: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's first and last tier, from 1. `is_better[i, j]` says that row i beats the later row j.

    A tier is a run of consecutive rows without a significant pair, which no further row can extend.
    """
    indices = np.arange(len(is_better))
    # The longest such run that ends at each row starts after every row that beats one of its members.
    starts = np.maximum.accumulate(np.where(is_better, indices[:, None] + 1, 0).max(axis=0))
    tier_ends = np.flatnonzero(np.diff(starts, append=len(indices)))
    return np.searchsorted(tier_ends, indices) + 1, np.searchsorted(starts[tier_ends], indices, side="right")


class _Candidates(NamedTuple):
    """The contenders of one ranking, the best first, and the tests of their pairs."""

    subject: Subject
    contenders: Sequence[Contender]
    values: Sequence[float]
    tests: Sequence[all_pairs.PairTests]


def _list_candidates(table: ContenderTable, task: str, by: str | None) -> list[_Candidates]:
    contenders = [contender for contender in table.contenders if task in contender.runs_by_task]
    if len(contenders) < 2:
        return []
    estimates = [compute_contender_estimates(contender, task, by) for contender in contenders]
    candidates = []
    for part, (first_estimate, *_) in estimates[0].items():
        if first_estimate.sequence_count < 2:
            logger.warning("%s is not ranked: one sequence is too few (%s)", f"{task} {part}".strip(), table.method)
            continue
        values = [fmean(estimate.value for estimate in parts[part]) for parts in estimates]
        order = sorted(range(len(values)), key=values.__getitem__, reverse=True)
        tests = all_pairs.build_pair_tests([estimates[index][part] for index in order], is_grouped=table.is_grouped)
        subject = Subject(table, task, by, part, first_estimate.sequence_count)
        ranked_contenders = [contenders[index] for index in order]
        candidates.append(_Candidates(subject, ranked_contenders, [values[index] for index in order], tests))
    return candidates


def _build_rows(candidates: _Candidates, masks: Sequence[np.ndarray]) -> list[TierRow]:
    count = len(candidates.contenders)
    is_better = np.zeros((count, count), bool)
    for test, mask in zip(candidates.tests, masks, strict=True):
        is_better[test.first_indices, test.second_indices] = mask
    negated_values = -np.array(candidates.values)
    ranks = np.searchsorted(negated_values, negated_values) + 1  # equal scores share a rank
    columns = np.stack(
        [ranks, *find_tiers(is_better), 1 + is_better.sum(axis=0), count - is_better.sum(axis=1)], axis=1
    )
    return [
        TierRow(rank, contender, 100 * value, *bounds)
        for contender, value, (rank, *bounds) in zip(
            candidates.contenders, candidates.values, columns.tolist(), strict=True
        )
    ]


def build_significance_rankings(
    tables: Sequence[ContenderTable], by: str | None = None, digits: int | None = None
) -> list[SignificanceRanking]:
    """Return a ranking for each table, task and part, with Holm's correction over the pairs of all of them."""
    all_candidates = [
        candidates for table in tables for task in TASKS for candidates in _list_candidates(table, task, by)
    ]
    if not all_candidates:
        raise HpdaskError(f"a ranking needs two sequences; {format_option('mode', 'pairs')} gives the differences")
    tests = [test for candidates in all_candidates for test in candidates.tests]
    comparison_count = sum(len(test.differences) for test in tests)
    masks = iter(all_pairs.find_significant_pairs(tests, SIGNIFICANCE_LEVEL))
    rankings = []
    for candidates in all_candidates:
        rows = _build_rows(candidates, [next(masks) for _ in candidates.tests])
        rankings.append(SignificanceRanking(candidates.subject, rows, comparison_count, digits))
    return rankings
