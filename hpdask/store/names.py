"""Changes to names: replacing a descriptor, renaming it, and matching names by pattern."""

import fnmatch
import itertools
import logging
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from hpdask.arguments import MetadataValue
from hpdask.errors import DamagedStoreError, HpdaskError
from hpdask.store import descriptors, groups, leases, results
from hpdask.store.backend import Store
from hpdask.store.descriptors import StoredDescriptor

logger = logging.getLogger("hpdask")

#: Separates a name from the number of one of its replaced versions.
VERSION_SEPARATOR = "@"

_GLOB_CHARACTERS = frozenset("*?[")


def strip_values(store: Store, descriptor: StoredDescriptor) -> StoredDescriptor:
    """Return `descriptor` as one that keeps only its scores. Tables need the profiles, which 0.1.0 did not store."""
    sequences = dict(descriptor.sequences)
    for sequence, metadata in sequences.items():
        with suppress(DamagedStoreError):
            sequences[sequence] = descriptors.load_profile(store, metadata)
    return replace(descriptor, sequences=sequences, has_values=False)


def _loses_results(store: Store, previous: StoredDescriptor, new: StoredDescriptor) -> bool:
    if new.compute_digest(list(previous.sequences)) == previous.compute_digest(list(previous.sequences)):
        return False
    previous_metadata = results.find_descriptor_metadata(store, previous)
    lost_paths = [metadata.result_path for metadata in previous_metadata if not metadata.matches_descriptor(new)]
    return bool(groups.select_committed(store, lost_paths))


def _retain_scores(store: Store, previous: StoredDescriptor) -> None:
    """Store the scores of `previous` as its next version, `NAME@N`."""
    prefix = previous.name + VERSION_SEPARATOR
    versions = {}
    for path, (name,) in groups.index_members(store, "names", ("name",)).items():
        if name.startswith(prefix) and re.fullmatch("[0-9]+", number := name.removeprefix(prefix)):
            with suppress(DamagedStoreError):
                if (descriptor := descriptors.resolve_pointer(store, path)) and descriptor.is_replaced:
                    versions[int(number)] = descriptor
    last_number = max(versions, default=0)
    last_version = versions.get(last_number)
    if last_version and last_version.manifest_path == previous.manifest_path:
        name = last_version.name  # from a run that was killed before its commit
    else:
        candidates = (f"{prefix}{number}" for number in itertools.count(last_number + 1))
        name = next(candidate for candidate in candidates if not descriptors.has_pointer(store, candidate))
    descriptors.commit_descriptor(store, replace(strip_values(store, previous), name=name, is_replaced=True), ())
    logger.warning("%s has new values; its previous scores and metadata are now those of %s", previous.name, name)


def replace_descriptor(store: Store, descriptor: StoredDescriptor, sequences_read: Iterable[str]) -> None:
    """Commit `descriptor`. Its name keeps its metadata if the data is the same, and no score is lost if it is not."""
    previous = descriptors.load_partial_descriptor(store, descriptor.name)
    if previous and previous.sequences and _loses_results(store, previous, descriptor):
        _retain_scores(store, previous)
    # Without its manifest, a descriptor that is being repaired is recognised by its source.
    is_repaired = previous and not previous.sequences and previous.origin and previous.origin == descriptor.origin
    if previous and (is_repaired or previous.matches_shared_sequences(descriptor.sequences)):
        descriptor = replace(descriptor, metadata={**previous.metadata, **descriptor.metadata})
    descriptors.commit_descriptor(store, descriptor, sequences_read)


def update_metadata(store: Store, name: str, metadata: Mapping[str, MetadataValue]) -> Mapping[str, MetadataValue]:
    """Add `metadata` to that of the stored descriptor `name`, and return all of it."""
    descriptor = descriptors.require_descriptor(store, name)
    updated_metadata = {**descriptor.metadata, **metadata}
    if updated_metadata != descriptor.metadata:
        descriptors.write_pointer(store, replace(descriptor, metadata=updated_metadata))
    return updated_metadata


def rename_descriptor(store: Store, name: str, new_name: str) -> None:
    """Write the new pointer, then delete the old one. If it is killed in between, running it again completes it."""
    renamed = replace(descriptors.require_descriptor(store, name), name=new_name, is_replaced=False)
    if descriptors.check_name(new_name) == name:
        return
    existing = descriptors.find_descriptor(store, new_name)
    if existing and (existing != renamed or existing.metadata != renamed.metadata):
        raise HpdaskError(f"{new_name} is taken; remove or rename it first")
    with leases.hold_lease(store):  # a concurrent `clean` could otherwise list the old name and read neither
        descriptors.write_pointer(store, renamed)
        store.delete(descriptors.get_pointer_path(name))


def is_pattern(store: Store, text: str) -> bool:
    """Return True if `text` has glob characters, and is not itself a stored name."""
    return not _GLOB_CHARACTERS.isdisjoint(text) and not descriptors.has_pointer(store, text)


def select_descriptors(store: Store, text: str) -> list[StoredDescriptor]:
    """Return the descriptor named `text`, or those that it matches as a glob pattern.

    A pattern that ends in `@*` matches only replaced versions, and any other pattern matches none of them.
    """
    if not is_pattern(store, text):
        return [descriptors.require_descriptor(store, text)]
    stored_descriptors, errors = descriptors.list_descriptors(store)
    if errors:
        raise DamagedStoreError(f"{text!r} may match a descriptor that cannot be read. {errors[0]}")
    matches = [
        descriptor
        for descriptor in stored_descriptors
        if fnmatch.fnmatchcase(descriptor.name, text)
        and descriptor.is_replaced == text.endswith(f"{VERSION_SEPARATOR}*")
    ]
    if not matches:
        raise HpdaskError(f"no name in {store.url} matches {text!r}; `hpdask list` shows what it has")
    return matches
