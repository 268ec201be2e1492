"""Copying descriptors and their results from other stores."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hpdask.errors import DamagedStoreError, ErrorCollector, HpdaskError
from hpdask.option_names import format_option
from hpdask.protocol import IMAGES
from hpdask.store import descriptors, groups, leases, names, results
from hpdask.store.backend import Store
from hpdask.store.descriptors import StoredDescriptor
from hpdask.store.results import ResultMetadata

logger = logging.getLogger("hpdask")


@dataclass(frozen=True)
class _DescriptorCopy:
    source: Store
    original: StoredDescriptor
    merged: StoredDescriptor  # what its name refers to afterwards
    copies_values: bool


def _merge_with_existing(existing: StoredDescriptor, incoming: StoredDescriptor) -> StoredDescriptor | None:
    """Return the one descriptor that holds all of both, or None if they conflict."""
    has_other_metadata = any(existing.metadata.get(key, value) != value for key, value in incoming.metadata.items())
    has_other_distance = len({existing.distance, incoming.distance} - {None}) > 1
    if has_other_metadata or has_other_distance or not existing.matches_shared_sequences(incoming.sequences):
        return None
    adds_values = incoming.has_values and not existing.has_values
    loses_values = existing.has_values and not incoming.has_values
    is_subset = incoming.sequences.keys() <= existing.sequences.keys()
    is_superset = incoming.sequences.keys() >= existing.sequences.keys()
    if is_superset and not loses_values and (adds_values or not is_subset):
        merged = incoming
    elif is_subset:
        merged = existing
    else:
        return None
    metadata = {**incoming.metadata, **existing.metadata}
    return replace(merged, distance=existing.distance or incoming.distance, metadata=metadata)


def _plan_copies(store: Store, sources: Sequence[Store], prefix: str, *, keeps_values: bool) -> list[_DescriptorCopy]:
    """Raise for every clash of names, before anything is written."""
    errors = ErrorCollector()
    merged_by_name: dict[str, StoredDescriptor] = {}
    copies = []
    for source in sources:
        originals, listing_errors = descriptors.list_descriptors(source)
        for error in listing_errors:
            errors.add(error)
        for original in originals:
            if original.is_replaced:
                continue
            name = descriptors.check_name(prefix + original.name)
            incoming = original if keeps_values else names.strip_values(source, original)
            # Its source path belongs to another machine, so it must not identify a source on this one.
            incoming = replace(incoming, name=name, origin=f"merged from {source.url}")
            existing = merged_by_name.get(name) or (
                descriptors.find_descriptor(store, name) if store.exists() else None
            )
            merged = _merge_with_existing(existing, incoming) if existing else incoming
            if merged is None:
                errors.add(
                    f"{name} of {source.url} clashes with a descriptor of that name, whose data, distance or "
                    f"metadata differ; nothing was copied. Rename one, or give {format_option('prefix', 'theirs/')}"
                )
                continue
            merged_by_name[name] = merged
            copies.append(_DescriptorCopy(source, original, merged, incoming.has_values and merged.has_values))
    errors.raise_if_any()
    return copies


def _copy_values(store: Store, copy: _DescriptorCopy) -> None:
    for sequence, metadata in copy.original.sequences.items():
        if descriptors.has_sequence(store, metadata):
            continue
        stack = np.stack(list(descriptors.read_images(copy.source, metadata, range(len(IMAGES)))))
        if descriptors.write_sequence(store, stack).digest != metadata.digest:
            raise DamagedStoreError(f"the values of {sequence} do not match their digest")


def _copy_result(store: Store, source: Store, metadata: ResultMetadata) -> None:
    result_group = groups.find_group(source, metadata.result_path)
    if result_group is None:  # an unfinished run
        return
    existing = groups.open_if_valid(store, metadata.path)
    if existing and existing.attributes["result"] != metadata.result_path:
        logger.warning(
            "%s on split %s is not copied from %s, since this store has it for other files at the same path",
            *(metadata.key, metadata.split, source.url),
        )
        return
    if not groups.open_if_valid(store, metadata.result_path):
        groups.copy_group(result_group, store)
    if existing is None:
        groups.write_group(store, metadata.path, metadata.to_attributes())


def merge_stores(store: Store, sources: Sequence[Store], prefix: str, *, keeps_values: bool) -> list[str]:
    """Implement `hpdask.merge`. Each name is committed after its values and results, and no source is written to."""
    for source in sources:
        if source.require_existing() == store:
            raise HpdaskError(
                f"{source.url} is the store that is merged into; give another as {format_option('store')}"
            )
    copies = _plan_copies(store, sources, prefix, keeps_values=keeps_values)
    if not copies:
        raise HpdaskError("give at least one store that holds descriptors")
    list_result_metadata = functools.cache(results.list_result_metadata)
    store.create()
    with leases.hold_lease(store):
        for copy in copies:
            try:
                if copy.copies_values:
                    _copy_values(store, copy)
                for metadata in list_result_metadata(copy.source).select_matching(copy.original):
                    _copy_result(store, copy.source, metadata)
            except DamagedStoreError as error:
                raise descriptors.make_corruption_error(copy.original.name, error, copy.source) from None
            descriptors.commit_descriptor(store, copy.merged, copy.merged.sequences)
    return list(dict.fromkeys(copy.merged.name for copy in copies))
