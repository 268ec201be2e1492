"""The tie order that a score is shown in, and the footnote about the other order. All tables and plots use these."""

from collections.abc import Sequence
from typing import NamedTuple

from hpdask.analysis.schema import Score
from hpdask.protocol import MATLAB_PROTOCOL, TIES

#: A footnote gives the score in the other tie order if that differs by at least this many points.
_MIN_NOTED_DIFFERENCE = 0.05

#: An official score that exceeds the fair one by more than this factor is replaced by it.
MAX_TIE_INFLATION = 2


class ScoreValue(NamedTuple):
    """A score in percent."""

    value: float
    ties: str
    other_ties_value: float | None = None  # in the other tie order
    margin: float | None = None  # half its interval's width; or for a group, the standard deviation of its runs


def _is_inflated_by_ties(score: Score, task: str, pool: str | None) -> bool:
    official_map = score.get_noise_scores(task, "official", pool).mean()
    fair_map = score.get_noise_scores(task, "fair", pool).mean()
    return bool(official_map > MAX_TIE_INFLATION * fair_map)


def select_tie_order(score: Score, task: str, ties: str, pool: str | None = None) -> str:
    """Return `ties`, or "fair" if ties make the official score meaningless, as for a constant descriptor."""
    positive_wins_ties = task == "retrieval" or (task == "verification" and score.protocol == MATLAB_PROTOCOL)
    if not positive_wins_ties or ties == "fair":
        return ties
    return "fair" if any(_is_inflated_by_ties(score, task, tested_pool) for tested_pool in {None, pool}) else ties


def select_common_tie_order(runs: Sequence[Score], task: str, ties: str) -> str:
    """Return the one tie order that `runs` are averaged in."""
    return ties if all(select_tie_order(run, task, ties) == ties for run in runs) else "fair"


def get_other_tie_order(ties: str) -> str:
    return TIES[1 - TIES.index(ties)]


def format_tie_note(titled_values: Sequence[tuple[str, ScoreValue]], ties: str, digits: int = 2) -> str:
    """Return the footnote for one row of a table in the tie order `ties`, or "" if the row needs none."""
    replaced_values = []
    differing_values = []
    for title, score_value in titled_values:
        if score_value.other_ties_value is None:
            continue
        text = f"{score_value.other_ties_value:.{digits}f}"
        if title:
            text += f" ({title})"
        if score_value.ties != ties:
            replaced_values.append(text)
        elif abs(score_value.value - score_value.other_ties_value) >= _MIN_NOTED_DIFFERENCE:
            differing_values.append(text)
    clauses = []
    if replaced_values:
        clauses.append(f"fair tie order shown, since ties inflate the official score to {', '.join(replaced_values)}")
    if differing_values:
        clauses.append(f"{', '.join(differing_values)} in the {get_other_tie_order(ties)} tie order")
    return "; ".join(clauses)
