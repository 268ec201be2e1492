"""`keep="scores"`: sources are scored a few at a time, and their values deleted, so that few need disk space."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence

from hpdask.analysis.schema import Score
from hpdask.arguments import parse_keep
from hpdask.errors import ErrorCollector, HpdaskError
from hpdask.option_names import format_option
from hpdask.pipeline.source_batches import sort_copies_first
from hpdask.pipeline.source_specs import SourceSpec, list_new_names
from hpdask.store import descriptors, maintenance
from hpdask.store.backend import Store
from hpdask.store.descriptors import StoredDescriptor

logger = logging.getLogger("hpdask")

MAX_STORED_SOURCES = 8


def check_keep(specs: Sequence[SourceSpec], new_names: Sequence[str], keep: str) -> None:
    if parse_keep(keep) != "scores":
        return
    if not specs[0].is_persistent:
        raise HpdaskError(f"{format_option('keep', 'scores')} stores scores under a name; give name=")
    if not new_names:
        raise HpdaskError(
            f"{format_option('keep', 'scores')} leaves stored names as they are; "
            f"to delete their values, give that option to `remove`"
        )


def _partition_sources(specs: Sequence[SourceSpec]) -> list[Sequence[SourceSpec]]:
    """Return groups of about equal size, whose values are in the store at the same time."""
    count = math.ceil(len(specs) / MAX_STORED_SOURCES)
    return [specs[index * len(specs) // count : (index + 1) * len(specs) // count] for index in range(count)]


def _find_stored_values(store: Store, descriptor_names: Sequence[str]) -> dict[str, StoredDescriptor]:
    """Return those of `descriptor_names` that are stored with their values."""
    stored = [descriptors.load_partial_descriptor(store, name) for name in descriptor_names] if store.exists() else []
    return {descriptor.name: descriptor for descriptor in stored if descriptor and descriptor.has_values}


def _select_new_values(
    store: Store, scored_names: Sequence[str], previous: Mapping[str, StoredDescriptor]
) -> list[str]:
    """Return those of `scored_names` that have values, unless a name held them before this run, as in `previous`."""
    new_names = []
    for name, descriptor in _find_stored_values(store, scored_names).items():
        if name in previous and previous[name].matches_shared_sequences(descriptor.sequences):
            logger.info(
                "%s keeps the values that it held before this run; `hpdask remove` can keep only its scores", name
            )
        else:
            new_names.append(name)
    return new_names


def keep_only_scores(
    store: Store,
    specs: Sequence[SourceSpec],
    evaluate_sources: Callable[[Sequence[SourceSpec]], tuple[list[Score], set[str]]],
    errors: ErrorCollector,
) -> list[Score]:
    """Score `specs`. `evaluate_sources` also returns the paths of the normalised sequences that it stored.

    It must release its lease on `store`, since that would prevent the deletion.
    """
    new_names = list_new_names(specs)
    previous = _find_stored_values(store, new_names)
    scores = []
    for sources in _partition_sources(sort_copies_first(specs)[0]):
        new_scores, normalized_paths = evaluate_sources(sources)
        scores += new_scores
        scored_names = sorted({score.descriptor for score in new_scores}.intersection(new_names))
        with errors.collect():
            if stripped_names := _select_new_values(store, scored_names, previous):
                maintenance.remove_values(store, stripped_names, normalized_paths)
    return scores
