"""What `compare` tests: single runs, groups of runs, and published scores."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hpdask.analysis import published_scores
from hpdask.analysis.presentation import Presentation, RowIdentity
from hpdask.analysis.schema import Score, group_comparable_scores
from hpdask.analysis.summary import format_method_line
from hpdask.analysis.variants import make_table_labels
from hpdask.errors import HpdaskError

logger = logging.getLogger("hpdask")

#: The official order rewards ties in retrieval; in verification it penalises or, in MATLAB's, rewards them.
COMPARISON_TIES = "fair"

_MAX_SCORES_IN_ERROR = 20


@dataclass(frozen=True)
class Contender:
    label: str
    identity: RowIdentity
    runs_by_task: dict[str, list[Score]]  # only the tasks that it can be tested on
    is_first: bool  # if so, it is tested against all the others
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class ContenderTable:
    """Comparable contenders."""

    method: str
    contenders: Sequence[Contender]  # those with `is_first` come first
    is_grouped: bool = False
    notes: Sequence[str] = ()  # on groups, including those that are left out

    def list_opponents(self, index: int, task: str) -> list[int]:
        """Return the indices of the later contenders that the one at `index` is tested against."""
        if not self.contenders[index].is_first or task not in self.contenders[index].runs_by_task:
            return []
        return [
            other for other in range(index + 1, len(self.contenders)) if task in self.contenders[other].runs_by_task
        ]

    def list_tested_contenders(self) -> list[Contender]:
        """Return the contenders that are in at least one pair."""
        indices: set[int] = set()
        for task in {task for contender in self.contenders for task in contender.runs_by_task}:
            first_index = next(
                index for index, contender in enumerate(self.contenders) if task in contender.runs_by_task
            )
            if opponents := self.list_opponents(first_index, task):
                indices.update(opponents, [first_index])
        return [self.contenders[index] for index in sorted(indices)]


def _make_contender(identity: RowIdentity, score: Score, first_name: str | None) -> Contender:
    runs_by_task = {task: [score] for task in score.scored_tasks}
    return Contender(identity.label, identity, runs_by_task, first_name in (None, identity.alias or identity.name))


def _make_no_pair_error(scores: Sequence[Score]) -> HpdaskError:
    lines = ["a comparison needs two results of one task with the same protocol, split, task files and AP:"]
    for score in scores[:_MAX_SCORES_IN_ERROR]:
        method = format_method_line([score], COMPARISON_TIES)
        lines.append(f"  {score.descriptor}: {', '.join(score.scored_tasks)}; {method}")
    return HpdaskError("\n".join(lines))


def _list_published_names(groups: Sequence[Sequence[Score]], names: Sequence[str]) -> list[list[str]]:
    """Return the published descriptors that each group is compared with."""
    if not names:
        return [[] for _ in groups]
    names = published_scores.select_published_names(names, [], by_sequence=True)
    mismatches = [
        published_scores.find_published_mismatch(group, COMPARISON_TIES, by_sequence=True) for group in groups
    ]
    if all(mismatches):
        raise HpdaskError(mismatches[0])
    return [[] if mismatch else names for mismatch in mismatches]


def build_contender_tables(
    scores: Sequence[Score], first_name: str | None, published_names: Sequence[str] = ()
) -> list[ContenderTable]:
    """Return the tables in which `first_name`, or for None any contender, has an opponent."""
    groups = group_comparable_scores(scores)
    tables = []
    for group, names in zip(groups, _list_published_names(groups, published_names), strict=True):
        variants = [score.variant for score in group]
        contenders = [
            _make_contender(RowIdentity(score.descriptor, label, variant), score, first_name)
            for score, label, variant in zip(group, make_table_labels(variants), variants, strict=True)
        ]
        for name in names:
            score = published_scores.make_published_score(name, group[0].sequences)
            contenders.append(_make_contender(published_scores.make_published_identity(name), score, first_name))
        contenders.sort(key=lambda contender: not contender.is_first)
        notes = [published_scores.PUBLISHED_REMARK.removesuffix(".")] if names else []
        table = ContenderTable(format_method_line(group, COMPARISON_TIES), contenders, notes=notes)
        if tested_contenders := table.list_tested_contenders():
            tables.append(replace(table, contenders=tested_contenders))
    if not tables:
        raise _make_no_pair_error(scores)

    identities = [contender.identity for table in tables for contender in table.contenders]
    tested_names = {identity.alias or identity.name for identity in identities}
    published_identities = map(published_scores.make_published_identity, published_names)
    all_names = [*(score.descriptor for score in scores), *(identity.alias for identity in published_identities)]
    for untested_name in dict.fromkeys(name for name in all_names if name not in tested_names):
        logger.warning(
            "%s is left out: no result to compare it with has its task, protocol, split, task files and AP",
            untested_name,
        )
    return tables


def apply_labels(tables: Sequence[ContenderTable], presentation: Presentation) -> list[ContenderTable]:
    identities = [[contender.identity for contender in table.contenders] for table in tables]
    return [
        replace(table, contenders=[replace(table.contenders[index], label=label) for index, label in rows])
        for table, rows in zip(tables, presentation.arrange_tables(identities), strict=True)
    ]
