"""Paired differences between comparable scores, and their significance."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from hpdask.analysis import bootstrap, breakdowns
from hpdask.analysis.all_pairs import MIN_DIFFERENCE
from hpdask.analysis.contenders import COMPARISON_TIES, Contender, ContenderTable, build_contender_tables
from hpdask.analysis.grids import DEFAULT_DIGITS, Cell, Grid
from hpdask.analysis.run_variance import compare_runs
from hpdask.analysis.schema import Score
from hpdask.analysis.tables import Record, round_record

SIGNIFICANCE_LEVEL = 1 - bootstrap.CONFIDENCE_LEVEL
_MIN_PRINTED_P = 0.001
_HEADER = ("A", "B", "task", "A - B", "95% interval", "won", "lost", "p", "verdict")
_TEXT_TITLES = ("A", "B", "task", "verdict")
_RUN_TITLES = ("runs A", "runs B")
_RUN_COLUMN_INDEX = _HEADER.index("A - B")
SINGLE_RUN_NOTE = "compares single runs, so it does not cover training randomness"


class Difference(NamedTuple):
    """`first` minus `second`, in points."""

    first: str
    second: str
    task: str
    difference: float
    low: float | None
    high: float | None
    won: int
    lost: int
    sequences: int
    p: float  # corrected for the other comparisons
    run_counts: tuple[int, int] | None = None  # of `first` and `second`, if they are groups
    note: str = SINGLE_RUN_NOTE
    part: str = ""  # of a breakdown

    @property
    def is_significant(self) -> bool:
        return self.p < SIGNIFICANCE_LEVEL

    @property
    def verdict(self) -> str:
        if self.is_significant:
            winner = self.first if self.difference > 0 else self.second
            return f"{winner} is better"
        if self.low is None or self.high is None:
            return "undecided: one sequence is too few"
        if self.low == self.high == 0:
            return "the same"
        return "undecided" if self.low <= 0 <= self.high else "undecided after correction"

    def build_cells(self, digits: int) -> list[Cell]:
        interval = "-" if self.low is None else f"{self.low:+.{digits}f} to {self.high:+.{digits}f}"
        p_text = f"<{_MIN_PRINTED_P}" if self.p < _MIN_PRINTED_P else f"{self.p:.3f}"
        task = f"{self.task} {self.part}".strip()
        difference = f"{self.difference:+.{digits}f}"
        values = [self.first, self.second, task, difference, interval, self.won, self.lost, p_text]
        values[_RUN_COLUMN_INDEX:_RUN_COLUMN_INDEX] = self.run_counts or ()
        return [*(Cell(str(value)) for value in values), Cell(self.verdict, is_bold=self.is_significant)]

    def to_record(self, by: str | None = None) -> Record:
        """Return the columns of the DataFrame, which are also the JSON keys."""
        record = self._asdict()
        del record["run_counts"], record["note"], record["part"]
        if by:
            record = {"first": self.first, "second": self.second, "task": self.task, by: self.part} | record
        if self.run_counts:
            record["first_runs"], record["second_runs"] = self.run_counts
        return {**record, "verdict": self.verdict, "note": self.note}


def format_binning_remarks(by: str | None, tasks: Collection[str]) -> list[str]:
    is_estimated = by == "change" and "verification" in tasks
    return ["Verification by change is estimated from binned distances."] if is_estimated else []


@dataclass(frozen=True)
class Comparison:
    """The differences within one group of comparable scores."""

    method: str
    rows: Sequence[Difference]
    comparison_count: int = 1  # in this table and the others, all of which the p-values are corrected for
    notes: Sequence[str] = ()  # on groups, including those that are left out
    by: str | None = None
    digits: int | None = None  # if it is None, records are not rounded

    def build_grids(self) -> list[Grid]:
        sequence_counts = sorted({row.sequences for row in self.rows})
        sequence_count = " or ".join(map(str, sequence_counts if self.by == "change" else sequence_counts[-1:]))
        remarks = [f"{note}." for note in self.notes]
        titles = list(_HEADER)
        if self.rows[0].run_counts:
            titles[_RUN_COLUMN_INDEX:_RUN_COLUMN_INDEX] = _RUN_TITLES
            remarks += [
                f"Differences in points of mean mAP. The test covers the variance between runs and between "
                f"{sequence_count} paired sequences.",
            ]
        else:
            remarks += [
                f"Differences in points of mAP, from a paired bootstrap over {sequence_count} sequences.",
                f"The test {SINGLE_RUN_NOTE}.",
            ]
        if self.comparison_count > 1:
            remarks.append(
                f"p and the verdict allow for {self.comparison_count} comparisons (Holm); the intervals do not."
            )
        remarks += format_binning_remarks(self.by, {row.task for row in self.rows})
        header = [Cell(title) for title in titles]
        text_columns = {titles.index(title) for title in _TEXT_TITLES}
        body = [row.build_cells(DEFAULT_DIGITS if self.digits is None else self.digits) for row in self.rows]
        return [Grid(self.method, header, body, text_columns=text_columns, remarks=remarks)]

    def to_records(self, *, display_titles: bool = False) -> list[Record]:
        return [round_record(row.to_record(self.by), ["difference", "low", "high"], self.digits) for row in self.rows]

    def get_attributes(self) -> dict[str, object]:
        return {"comparisons": self.comparison_count, "notes": self.notes}


def make_difference(
    first_label: str, second_label: str, task: str, estimate: bootstrap.Estimate, margin: float | None, p_value: float
) -> Difference:
    interval = bootstrap.compute_interval(estimate.value, margin, minimum=-1)
    return Difference(
        first=first_label,
        second=second_label,
        task=task,
        difference=100 * estimate.value,
        low=100 * interval[0] if interval else None,
        high=100 * interval[1] if interval else None,
        won=estimate.win_count,
        lost=estimate.loss_count,
        sequences=estimate.sequence_count,
        p=p_value,
    )


def compute_contender_estimates(contender: Contender, task: str, by: str | None) -> dict[str, list[bootstrap.Estimate]]:
    """Return the estimates of its runs for each part of the breakdown `by`, or else for the headline under ""."""
    runs = contender.runs_by_task[task]
    if by is None:
        return {"": [bootstrap.compute_estimate(run, task, COMPARISON_TIES) for run in runs]}
    run_estimates = [breakdowns.compute_part_estimates(run, task, COMPARISON_TIES, by) for run in runs]
    return {part: [estimates[part] for estimates in run_estimates] for part in run_estimates[0]}


def compute_differences(table: ContenderTable, by: str | None) -> list[Difference]:
    """Return the differences between the contenders of `table`, with uncorrected p-values."""

    @functools.cache
    def get_estimates(index: int, task: str) -> dict[str, list[bootstrap.Estimate]]:
        return compute_contender_estimates(table.contenders[index], task, by)

    def compute_difference(first_index: int, second_index: int, task: str, part: str) -> Difference:
        first = table.contenders[first_index]
        second = table.contenders[second_index]
        first_runs = get_estimates(first_index, task)[part]
        second_runs = get_estimates(second_index, task)[part]
        if not table.is_grouped:
            estimate = first_runs[0] - second_runs[0]
            if abs(estimate.value) < MIN_DIFFERENCE:
                estimate = estimate._replace(value=0.0)
            return make_difference(first.label, second.label, task, estimate, estimate.margin, estimate.p_value)
        difference = make_difference(first.label, second.label, task, *compare_runs(first_runs, second_runs))
        note = "; ".join(f"{group.label}: {note}" for group in (first, second) for note in group.notes)
        return difference._replace(run_counts=(len(first_runs), len(second_runs)), note=note)

    differences = []
    for index, contender in enumerate(table.contenders):
        pairs = [(opponent, task) for task in contender.runs_by_task for opponent in table.list_opponents(index, task)]
        for opponent, task in sorted(pairs, key=lambda pair: pair[0]):
            for part in get_estimates(index, task):
                differences.append(compute_difference(index, opponent, task, part)._replace(part=part))
    return differences


def correct_p_values(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Apply Holm's correction over the rows of all `comparisons`."""
    p_values = [row.p for comparison in comparisons for row in comparison.rows]
    corrected_p_values = iter(bootstrap.apply_holm_correction(p_values))
    corrected_comparisons = []
    for comparison in comparisons:
        rows = [row._replace(p=next(corrected_p_values)) for row in comparison.rows]
        corrected_comparisons.append(replace(comparison, rows=rows, comparison_count=len(p_values)))
    return corrected_comparisons


def compare_contenders(
    tables: Sequence[ContenderTable], by: str | None = None, digits: int | None = None
) -> list[Comparison]:
    """Return a row for each tested pair, task and part of the breakdown `by`."""
    return correct_p_values(
        [
            Comparison(table.method, compute_differences(table, by), notes=table.notes, by=by, digits=digits)
            for table in tables
        ]
    )


def build_comparisons(scores: Sequence[Score], first_descriptor: str | None) -> list[Comparison]:
    """Compare `first_descriptor` with every other score. For None, compare every pair."""
    return compare_contenders(build_contender_tables(scores, first_descriptor))
