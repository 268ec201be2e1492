"""Published scores: their names, when they are comparable, and their matching AP on each sequence."""

import csv
import functools
from collections import defaultdict
from collections.abc import Sequence
from importlib import resources

import numpy as np

from hpdask.analysis.presentation import RowIdentity
from hpdask.analysis.schema import Score
from hpdask.arguments import to_string_list
from hpdask.errors import HpdaskError
from hpdask.protocol import DEFAULT_PROTOCOL, published
from hpdask.store.task_origins import OFFICIAL_ORIGIN

#: The only split whose matching is published by sequence.
MATCHING_SPLIT = "full"

PUBLISHED_REMARK = f"Published rows are from {published.CREDIT}, not scored here."


def parse_published_names(argument: object) -> list[str]:
    """Return the names in `argument` as the published tables spell them. True and "all" give ALL_NAMES."""
    if isinstance(argument, bool):
        return [published.ALL_NAMES] if argument else []
    names = []
    for item in to_string_list(argument):
        for text in item.split(","):
            name = published.find_name(text)
            if name is None:
                raise HpdaskError(f"no published scores are named {text!r}; choose from {', '.join(published.NAMES)}")
            names.append(name)
    return list(dict.fromkeys(names))


def make_published_identity(name: str) -> RowIdentity:
    return RowIdentity(name, f"{name} (published)", alias=published.NAME_PREFIX + name)


@functools.cache
def load_matching_ap() -> dict[str, dict[str, list[float]]]:
    """Return the mean AP at NOISES, by descriptor and sequence."""
    lines = resources.files("hpdask.analysis").joinpath("published_matching.csv").read_text("utf-8").splitlines()
    matching_ap: dict[str, dict[str, list[float]]] = defaultdict(dict)
    for row in csv.DictReader(line for line in lines if not line.startswith("#")):
        sequence = row.pop("sequence")
        for title, text in row.items():
            matching_ap[title.split()[0]].setdefault(sequence, []).append(float(text))
    return dict(matching_ap)


def list_published_tasks(scores: Sequence[Score], ties: str) -> list[str]:
    """Published scores are in the official tie order, and only matching is the same in both orders."""
    scored_tasks = {task for score in scores for task in score.scored_tasks}
    return [task for task in published.TASKS if task in scored_tasks and (ties == "official" or task == "matching")]


def find_published_mismatch(scores: Sequence[Score], ties: str, *, by_sequence: bool = False) -> str | None:
    """Return why published scores, or those `by_sequence`, are not comparable with `scores`; or None if they are."""
    for score in scores:
        if score.tasks != OFFICIAL_ORIGIN:
            return f"published scores are for the official tasks, and these are {score.tasks}"
    if scores[0].protocol != DEFAULT_PROTOCOL:
        return f"published scores follow the {DEFAULT_PROTOCOL} protocol, not the {scores[0].protocol} one"
    split = scores[0].split
    tasks = list_published_tasks(scores, ties)
    if by_sequence and (split != MATCHING_SPLIT or "matching" not in tasks):
        return f"published scores of single sequences exist only for matching on split {MATCHING_SPLIT}"
    if split not in published.SCORES:
        return f"published scores are for splits {' and '.join(published.SCORES)}, not {split}"
    if scores[0].ap != published.AP:
        return f"published scores use {published.AP} AP, not {scores[0].ap}"
    if not tasks:
        return "published scores cover only matching and, in the official tie order, verification"
    return None


def select_published_names(names: Sequence[str], splits: Sequence[str], *, by_sequence: bool) -> list[str]:
    """Return `names` with ALL_NAMES expanded. Raise for a name that none of `splits` has."""
    available_names = dict.fromkeys(name for split in splits for name in published.SCORES[split])
    if by_sequence:
        available_names = dict.fromkeys(load_matching_ap())
    for name in names:
        if name not in (published.ALL_NAMES, *available_names):
            scope = "of single sequences" if by_sequence else f"on split {' or '.join(dict.fromkeys(splits))}"
            raise HpdaskError(f"{name} has no published scores {scope}; choose from {', '.join(available_names)}")
    return list(available_names if published.ALL_NAMES in names else names)


def make_published_score(name: str, sequences: tuple[str, ...]) -> Score:
    """Return the published matching on `sequences`, whose order pairs it with a score. Its other settings are blank."""
    ap_by_sequence = load_matching_ap()[name]
    matching_ap = np.array([ap_by_sequence[sequence] for sequence in sequences])
    return Score(
        descriptor=name,
        dim=0,
        value_bits=0,
        split=MATCHING_SPLIT,
        sequences=sequences,
        distance="",
        ap=published.AP,
        normalize=None,
        tasks=OFFICIAL_ORIGIN,
        task_rows_digests={},
        arrays={"matching": {"matching_ap": matching_ap[..., None]}},  # the mean stands for the five images
    )
