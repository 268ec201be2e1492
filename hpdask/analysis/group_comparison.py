"""Groups of runs as the contenders of a comparison."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import replace

from hpdask.analysis.contenders import COMPARISON_TIES, Contender, ContenderTable
from hpdask.analysis.presentation import RowIdentity
from hpdask.analysis.run_groups import RunGroup, format_group_name, get_group_identity, group_runs
from hpdask.analysis.schema import Score, group_comparable_scores
from hpdask.analysis.summary import format_method_line
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.protocol import TASKS

logger = logging.getLogger("hpdask")

_MIN_RUN_COUNT = 2


def _list_testable_tasks(group: RunGroup) -> list[str]:
    return [task for task in TASKS if group.metadata and len(group.select_runs(task)) >= _MIN_RUN_COUNT]


def _list_group_notes(group: RunGroup) -> list[str]:
    notes = list(group.notes)
    testable_tasks = _list_testable_tasks(group)
    omitted_tasks = [task for task in TASKS if group.select_runs(task) and task not in testable_tasks]
    if not group.metadata:
        notes = [f"left out: {note}" for note in notes]
    elif omitted_tasks:
        notes.append(f"left out of {', '.join(omitted_tasks)}, since the test needs at least {_MIN_RUN_COUNT} runs")
    return [f"{group.label}: {note}" for note in notes]


def _make_contender(group: RunGroup, keys: Sequence[str], first_identity: Hashable) -> Contender:
    first_run = group.runs[0]
    return Contender(
        label=group.label,
        identity=RowIdentity(format_group_name(first_run, keys), group.label, first_run.variant),
        runs_by_task={task: group.select_runs(task) for task in _list_testable_tasks(group)},
        is_first=first_identity in (None, get_group_identity(first_run, keys)),
        notes=group.notes,
    )


def build_group_tables(scores: Sequence[Score], keys: Sequence[str], *, tests_every_pair: bool) -> list[ContenderTable]:
    """Return the tables that test the first group with enough runs against the others, or else every pair."""
    tables = [(members, group_runs(members, keys)) for members in group_comparable_scores(scores)]
    first_runs = (group.runs[0] for _, groups in tables for group in groups if _list_testable_tasks(group))
    first_run = next(first_runs, None)
    first_identity = None if tests_every_pair or first_run is None else get_group_identity(first_run, keys)
    contender_tables = []
    all_notes = []
    for members, groups in tables:
        method = format_method_line(members, COMPARISON_TIES)
        contenders = [_make_contender(group, keys, first_identity) for group in groups]
        table = ContenderTable(
            method, sorted(contenders, key=lambda contender: not contender.is_first), is_grouped=True
        )
        tested_contenders = table.list_tested_contenders()
        compared_labels = {contender.label for contender in tested_contenders}
        notes = [note for group in groups for note in _list_group_notes(group)]
        for group in groups:
            if _list_testable_tasks(group) and group.label not in compared_labels:
                notes.append(f"{group.label}: left out, since it has no group to be compared with ({method})")
        all_notes += notes
        if tested_contenders:
            contender_tables.append(replace(table, contenders=tested_contenders, notes=notes))
    if not contender_tables:
        requirement = (
            f"{format_option('group_by')} needs two groups, each with at least {_MIN_RUN_COUNT} runs of one task, "
            f"and the same protocol, split, task files and AP:"
        )
        raise HpdaskError("\n  ".join([requirement, *dict.fromkeys(all_notes)]))
    for note in dict.fromkeys(all_notes):
        logger.warning("%s", note)
    return contender_tables
