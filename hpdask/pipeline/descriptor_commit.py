"""Merging newly read or described sequences with what a name holds already, and committing the result."""

import logging
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace

from hpdask.errors import HpdaskError
from hpdask.kernels.transforms import DistanceTransform, ValueRange
from hpdask.option_names import format_option
from hpdask.pipeline import packed_bits
from hpdask.pipeline.descriptor_scan import DescriptorIngest, SourceScan, format_names
from hpdask.pipeline.ingest_graph import GraphResults, unwrap_sequence
from hpdask.readers import image_stacks
from hpdask.store import descriptors, names
from hpdask.store.backend import Store
from hpdask.store.descriptors import SequenceMetadata, StoredDescriptor
from hpdask.text import format_count

logger = logging.getLogger("hpdask")


@dataclass(frozen=True)
class UncommittedDescriptor:
    """A descriptor whose sequences are in the store, and whose name does not refer to them yet."""

    descriptor: StoredDescriptor
    sequences_read: Collection[str]  # those that this run wrote or verified
    needs_commit: bool

    def commit(self, store: Store) -> None:
        if self.needs_commit:
            store.create()
            names.replace_descriptor(store, self.descriptor, self.sequences_read)


def commit_with_distance(
    store: Store, uncommitted: UncommittedDescriptor, distance: str | None, *, is_shared_option: bool
) -> None:
    """Check that `distance` suits the values, and commit the descriptor with it as its own distance."""
    descriptor = replace(uncommitted.descriptor, distance=distance)
    name = descriptor.name
    sequences = [descriptors.load_profile(store, metadata) for metadata in descriptor.sequences.values()]
    if distance:
        check_distance(distance, sequences)
    if distance == "hamming":
        packed_bits.check_hamming(name, sequences, is_shared_option=is_shared_option)
    replace(uncommitted, descriptor=descriptor).commit(store)
    logger.info("%s: stored %s of %d columns", name, format_count(len(sequences), "sequence"), descriptor.dim)
    if not distance and (explanation := packed_bits.explain_packing(name, sequences)):
        logger.warning("%s: scoring needs a stated distance, since %s", name, explanation)


def check_distance(distance: str, sequences: Iterable[SequenceMetadata]) -> None:
    """Raise if `distance` is undefined for these values, as hamming is for floats."""
    sequences = list(sequences)
    value_range = ValueRange.union(metadata.value_range for metadata in sequences)
    DistanceTransform.from_distance(distance, value_range, sequences[0].dim)


def merge_sequences(
    previous: StoredDescriptor, new: StoredDescriptor, retainable: Mapping[str, str | None]
) -> StoredDescriptor:
    """Add to `new` the sequences of `previous` that `retainable` names, with the fingerprints that it gives.

    They belong to the same descriptor only if the sequences that both have are equal. Otherwise they are dropped,
    as they are if `previous` has no values.
    """
    if not (previous.has_values and previous.matches_shared_sequences(new.sequences)):
        retainable = {}
    sequences = {sequence: previous.sequences[sequence] for sequence in retainable} | dict(new.sequences)
    if dropped := sorted(previous.sequences.keys() - sequences.keys()):
        logger.warning("%s has changed, so it loses %s, which the new data lacks", new.name, format_names(dropped))
    return replace(new, sequences=sequences, fingerprints={**new.fingerprints, **retainable})


def _collect_sequences(
    ingest: DescriptorIngest, scan: SourceScan, keys: Mapping[str, Hashable], results: GraphResults
) -> tuple[dict[str, SequenceMetadata], dict[str, HpdaskError]]:
    """Return the source's usable sequences, and the errors of those that are unreadable but not required."""
    sequences = dict(scan.unchanged)
    unreadable = dict(scan.unreadable)
    for sequence, key in sorted(keys.items()):
        try:
            sequences[sequence] = unwrap_sequence(results, key, sequence)
        except HpdaskError as error:
            if sequence in ingest.required_sequences:
                raise
            unreadable[sequence] = error
    shapes = {name: (sequences[name].patch_count, sequences[name].dim) for name in ingest.required_sequences}
    if mismatches := image_stacks.find_width_mismatches(scan.source.origin, shapes):
        raise HpdaskError(mismatches[0])
    dim = sequences[ingest.required_sequences[0]].dim
    for sequence, metadata in sequences.items():
        if metadata.dim != dim and sequence in keys:
            unreadable[sequence] = HpdaskError(f"{sequence} has {metadata.dim} columns, but the others have {dim}")
    return {sequence: metadata for sequence, metadata in sequences.items() if metadata.dim == dim}, unreadable


def _report_unreadable(name: str, sequence: str, error: HpdaskError, *, is_retained: bool, overwrite: bool) -> None:
    """Warn or raise. Beside changed sequences, retaining it could mix two versions, and dropping it loses data."""
    if is_retained:
        logger.warning("%s keeps its stored sequence %s, whose files cannot be read: %s", name, sequence, error)
    elif overwrite:
        logger.warning("%s loses its stored sequence %s, whose files cannot be read: %s", name, sequence, error)
    else:
        raise HpdaskError(
            f"its files have changed, and those of the stored sequence {sequence} cannot be read: {error}. "
            f"Repair them, or give {format_option('overwrite', True)} to drop that sequence and its results"
        )


def _inherit_distance(previous: StoredDescriptor, new: StoredDescriptor) -> str | None:
    """Return the previous distance, unless packed bits and plain numbers, or two widths, have replaced each other."""
    if previous.distance is None or previous.matches_shared_sequences(new.sequences):
        return previous.distance
    was_packed = descriptors.looks_packed(list(previous.sequences.values()))
    is_packed = descriptors.looks_packed(list(new.sequences.values()))
    if previous.dim == new.dim and was_packed == is_packed:
        return previous.distance
    logger.warning(
        "%s now holds another kind of descriptor, so its distance is no longer %s", new.name, previous.distance
    )
    return None


def _merge_with_previous(
    previous: StoredDescriptor,
    new: StoredDescriptor,
    available: Collection[str],
    unreadable: Mapping[str, HpdaskError],
    overwrite: bool,
) -> StoredDescriptor:
    if not previous.sequences:  # its manifest is damaged, so it holds nothing that could be lost
        return replace(new, distance=previous.distance if new.origin == previous.origin else None)
    is_same_data = previous.matches_shared_sequences(new.sequences)
    is_same_path = new.origin is not None and new.origin == previous.origin
    if not (is_same_data or is_same_path):
        if not overwrite:
            raise descriptors.make_name_conflict_error(previous)
        return new
    retainable: dict[str, str | None] = {sequence: None for sequence in previous.sequences if sequence not in available}
    for sequence in sorted(unreadable.keys() & previous.sequences.keys()):
        _report_unreadable(new.name, sequence, unreadable[sequence], is_retained=is_same_data, overwrite=overwrite)
        retainable[sequence] = previous.fingerprints.get(sequence) if is_same_path else None
    return replace(merge_sequences(previous, new, retainable), distance=_inherit_distance(previous, new))


def collect_descriptor(
    store: Store, ingest: DescriptorIngest, keys: Mapping[str, Hashable], results: GraphResults, *, overwrite: bool
) -> UncommittedDescriptor:
    """Assemble a descriptor from the `results` of its ingest tasks, whose `keys` are by sequence."""
    if isinstance(ingest.content, StoredDescriptor):
        needs_commit = ingest.is_repair or ingest.content != ingest.previous
        return UncommittedDescriptor(ingest.content, ingest.required_sequences, needs_commit)
    scan = ingest.content
    sequences, unreadable = _collect_sequences(ingest, scan, keys, results)
    descriptor = StoredDescriptor(ingest.name, sequences, origin=scan.source.origin, fingerprints=scan.fingerprints)
    previous = ingest.previous
    if keys and ingest.is_persistent:  # another run may have committed while this one was reading
        previous = descriptors.load_partial_descriptor(store, ingest.name)
    if previous:
        descriptor = _merge_with_previous(previous, descriptor, scan.available, unreadable, overwrite)
    descriptor = replace(descriptor, distance=scan.own_distance or descriptor.distance)
    needs_commit = ingest.is_persistent and (ingest.is_repair or bool(keys) or descriptor != previous)
    return UncommittedDescriptor(descriptor, keys.keys() - unreadable.keys(), needs_commit)
