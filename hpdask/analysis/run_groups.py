"""Groups of runs: comparable scores with the same settings, and the same values of some metadata keys."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from hpdask.analysis.metadata_coordinates import format_metadata_value
from hpdask.analysis.schema import Score
from hpdask.analysis.variants import make_table_labels
from hpdask.arguments import MetadataValue, to_string_list
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option

#: The metadata key that identifies an independent training run.
_SEED_KEY = "seed"


@dataclass(frozen=True)
class RunGroup:
    """The runs that are averaged. A descriptor that lacks one of the keys is a group of its own."""

    label: str
    metadata: Mapping[str, MetadataValue]  # the values of the keys; empty if one is missing
    runs: Sequence[Score]  # each with different data
    notes: Sequence[str]  # what a reader must know before trusting the mean

    def select_runs(self, task: str, pool: str | None = None) -> list[Score]:
        return [run for run in self.runs if task in run.arrays and (not pool or pool in run.pools)]


def list_metadata_keys(scores: Sequence[Score]) -> list[str]:
    return sorted({key for score in scores for key in score.metadata})


def check_metadata_key(keyword: str, key: str, scores: Sequence[Score]) -> None:
    """Raise if none of `scores` has `key`, which is the value of the option `keyword`."""
    keys = list_metadata_keys(scores)
    if key not in keys:
        remedy = f"choose from {', '.join(keys)}" if keys else f"store it with {format_option('metadata')} in evaluate"
        raise HpdaskError(f"{format_option(keyword, key)}: no selected result has this metadata key; {remedy}")


def parse_group_keys(argument: object, scores: Sequence[Score]) -> list[str]:
    """Return the keys in the option `group_by`."""
    keys = to_string_list(argument)
    for key in keys:
        check_metadata_key("group_by", key, scores)
    return keys


def _format_value(score: Score, key: str) -> str | None:
    return format_metadata_value(score.metadata[key]) if key in score.metadata else None


def format_group_name(score: Score, keys: Sequence[str]) -> str:
    """Return a name such as "nce, epoch=3", or the descriptor's name if it lacks one of `keys`."""
    if not score.metadata.keys() >= set(keys):
        return score.descriptor
    terms = []
    for key in keys:
        text = format_metadata_value(score.metadata[key])
        is_self_explanatory = any(map(str.isalpha, text)) and isinstance(score.metadata[key], str)
        terms.append(text if is_self_explanatory else f"{key}={text}")
    return ", ".join(terms)


def get_group_identity(score: Score, keys: Sequence[str]) -> Hashable:
    """Return what the runs of a group share, besides their settings."""
    values = tuple(_format_value(score, key) for key in keys)
    return score.descriptor if None in values else values


def _drop_aliases(scores: Sequence[Score]) -> tuple[list[Score], list[str]]:
    """Return one score for each distinct content, and a note for each that has several names."""
    aliases_by_content = defaultdict(list)
    for index, score in enumerate(scores):
        aliases_by_content[score.content_digest or index].append(score)
    runs = []
    notes = []
    for aliases in aliases_by_content.values():
        runs.append(max(aliases, key=lambda score: len(score.arrays)))
        names = list(dict.fromkeys(score.descriptor for score in aliases))
        if len(names) > 1:
            notes.append(f"{' and '.join(names)} have the same data, and count as one run")
    return runs, notes


def _list_dependence_notes(runs: Sequence[Score]) -> list[str]:
    """Return notes on the metadata that shows `runs` to be more than repetitions with different seeds."""
    varying_keys = [
        key
        for key in list_metadata_keys(runs)
        if key != _SEED_KEY and len({_format_value(run, key) for run in runs}) > 1
    ]
    seeds = [_format_value(run, _SEED_KEY) for run in runs if _SEED_KEY in run.metadata]
    if len(set(seeds)) < len(seeds):
        difference = f" and differ in {', '.join(varying_keys)}" if varying_keys else ""
        return [f"some runs share a {_SEED_KEY}{difference}, so they are not independent"]
    return [f"the runs also differ in {', '.join(varying_keys)}"] if varying_keys else []


def build_run_group(label: str, scores: Sequence[Score], keys: Collection[str]) -> RunGroup:
    """Return the group of `scores`, which have the same settings and the same identity under `keys`."""
    runs, notes = _drop_aliases(scores)
    if missing_keys := [key for key in keys if key not in runs[0].metadata]:
        return RunGroup(label, {}, runs, [f"not grouped, since it has no {' or '.join(missing_keys)}"])
    metadata = {key: runs[0].metadata[key] for key in keys}
    return RunGroup(label, metadata, runs, [*notes, *_list_dependence_notes(runs)])


def make_group_labels(scores: Sequence[Score], names: Sequence[str]) -> list[str]:
    """Return a unique label for each group, from one of its scores and its name."""
    renamed_scores = [
        replace(score, descriptor=name, original_name=None) for score, name in zip(scores, names, strict=True)
    ]
    return make_table_labels([score.variant for score in renamed_scores])


def group_runs(scores: Sequence[Score], keys: Sequence[str]) -> list[RunGroup]:
    """Partition comparable `scores` by their settings and the values of `keys`, in order of first appearance."""
    members_by_identity = defaultdict(list)
    for score in scores:
        identity = (get_group_identity(score, keys), score.distance, score.normalize, score.transform)
        members_by_identity[identity].append(score)
    partition = list(members_by_identity.values())
    first_scores = [members[0] for members in partition]
    labels = make_group_labels(first_scores, [format_group_name(score, keys) for score in first_scores])
    return [build_run_group(label, members, keys) for label, members in zip(labels, partition, strict=True)]
