"""The splits that a store or a task directory defines, and their validation splits."""

from collections.abc import Mapping

from hpdask import locations
from hpdask.arguments import StrPath
from hpdask.errors import HpdaskError
from hpdask.locations import Location
from hpdask.protocol import Split, official
from hpdask.protocol.validation import make_validation_split
from hpdask.readers import splits
from hpdask.store import patch_sets, task_sets
from hpdask.store.backend import Store
from hpdask.store.task_sets import SampledTasks

#: Where a split is defined: in a task directory, by a store's sampled tasks, or for None by the benchmark.
type SplitSource = Location | SampledTasks | None


def find_split_sources(store: Store, tasks_directory: StrPath | None) -> Mapping[str, SplitSource]:
    """Return the source of each split by name, without the validation splits that are derived from them."""
    if tasks_directory is not None:
        directory = locations.parse_location(tasks_directory).resolve()
        return dict.fromkeys(splits.list_split_names(directory), directory)
    patch_set = patch_sets.find_patch_set(store)
    sampled_tasks = task_sets.find_sampled_tasks(patch_set) if patch_set else None
    sources: dict[str, SplitSource] = dict.fromkeys(sampled_tasks.splits, sampled_tasks) if sampled_tasks else {}
    for name in official.SPLITS:
        sources.setdefault(name, None)
    return sources


def load_split(name: str, source: SplitSource) -> Split:
    if not isinstance(source, SampledTasks):
        return splits.load_split(name, source)
    if name not in source.splits:
        raise HpdaskError(f"unknown split {name!r}; the stored patches have {', '.join(source.splits)}")
    return source.splits[name]


def list_splits(store: Store, tasks_directory: StrPath | None) -> dict[str, Split]:
    """Return every split that `evaluate` accepts, by name. Nothing is sampled, downloaded or written."""
    sources = find_split_sources(store, tasks_directory)
    splits_by_name = {}
    for name, source in sources.items():
        splits_by_name[name] = load_split(name, source)
        validation_split = make_validation_split(splits_by_name[name])
        if validation_split and validation_split.name not in sources:
            splits_by_name[validation_split.name] = validation_split
    return splits_by_name
