"""Comparing a source with the store, to find the sequences that must be read."""

import functools
import logging
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from hpdask.errors import HpdaskError
from hpdask.execution.executors import Executor
from hpdask.locations import Location
from hpdask.option_names import format_option
from hpdask.pipeline.ingest_graph import IngestGraphs, SequenceToRead, add_sequence_tasks
from hpdask.pipeline.source_specs import SourceSpec, StoredName
from hpdask.readers.descriptor_archives import ArchiveSource
from hpdask.readers.descriptor_files import FileSource
from hpdask.readers.descriptor_sources import ArraySource, DescriptorSource, estimate_shapes, open_source
from hpdask.readers.labelled_arrays import find_own_distance
from hpdask.readers.source_changes import warn_if_source_changed
from hpdask.store import descriptors
from hpdask.store.backend import Store
from hpdask.store.descriptors import SequenceMetadata, StoredDescriptor

logger = logging.getLogger("hpdask")


@dataclass(frozen=True)
class SourceScan:
    """The state of a source's sequences, found without parsing them."""

    source: DescriptorSource
    available: frozenset[str]
    fingerprints: Mapping[str, str | None]
    unchanged: Mapping[str, SequenceMetadata]  # stored sequences that are known to equal their files
    to_read: Mapping[str, SequenceToRead]
    unreadable: Mapping[str, HpdaskError]  # only stored sequences that this run does not require

    @property
    def own_distance(self) -> str | None:
        """The distance that the source itself records, as only labelled arrays can."""
        return find_own_distance(self.source.arrays.values()) if isinstance(self.source, ArraySource) else None


@dataclass(frozen=True)
class DescriptorIngest:
    """What must happen for a descriptor to be in the store under `name`."""

    name: str
    content: SourceScan | StoredDescriptor  # the latter for a stored name
    required_sequences: Sequence[str]
    previous: StoredDescriptor | None  # what `name` refers to before this run
    is_persistent: bool
    is_repair: bool  # commit even if nothing has changed, which rewrites damaged metadata

    @property
    def sequences_to_read(self) -> Mapping[str, SequenceToRead]:
        return self.content.to_read if isinstance(self.content, SourceScan) else {}


def format_names(names: Sequence[str]) -> str:
    """Return the first three names, and the number of the others."""
    text = ", ".join(names[:3])
    return f"{text} and {len(names) - 3} more" if len(names) > 3 else text


def _make_unknown_name_error(store: Store, name: str) -> HpdaskError:
    from hpdask.patches.builtin_descriptors import BUILTINS  # OpenCV is slow to import

    message = f"{name} is neither a path that exists, nor NAME=PATH with one, nor a name in the store {store.url}"
    if name.lower() in BUILTINS:
        message += f"; `hpdask describe {name.lower()}` computes that built-in descriptor from the stored patches"
    elif ".py:" in name:
        message += "; a model goes to `hpdask describe`"
    return HpdaskError(message)


def _format_split_hint() -> str:
    return f"check {format_option('split')} and {format_option('tasks_dir')}"


def _check_has_sequences(stored: StoredDescriptor, required_sequences: Sequence[str]) -> None:
    missing = [sequence for sequence in required_sequences if sequence not in stored.sequences]
    if not missing:
        return
    remedy = f"give its source, {stored.origin or 'the arrays'}, in place of the name"
    if stored.is_described(next(iter(stored.sequences))):
        remedy = f"run `hpdask describe` for it again, without {format_option('split')}"
    raise HpdaskError(f"{stored.name} is stored without {format_names(missing)}; {_format_split_hint()}, or {remedy}")


def _scan_stored(
    store: Store, name: str, stored_name: str, required_sequences: Sequence[str] | None, overwrite: bool
) -> DescriptorIngest:
    stored = descriptors.find_descriptor(store, stored_name) if store.exists() else None
    if stored is None:
        raise _make_unknown_name_error(store, stored_name)
    is_repair = required_sequences is None
    required_sequences = required_sequences or list(stored.sequences)
    _check_has_sequences(stored, required_sequences)
    if is_repair:
        descriptors.verify_descriptor(store, stored)
    warn_if_source_changed(stored, required_sequences)
    previous: StoredDescriptor | None = stored
    if name != stored_name:
        previous = descriptors.load_partial_descriptor(store, descriptors.check_name(name))
        if previous and not overwrite:
            is_subset = (
                previous.sequences.keys() <= stored.sequences.keys() and previous.has_values <= stored.has_values
            )
            if not (is_subset and previous.matches_shared_sequences(stored.sequences)):
                raise descriptors.make_name_conflict_error(previous)
    renamed = stored if name == stored_name else replace(stored, name=name, is_replaced=False)
    return DescriptorIngest(name, renamed, required_sequences, previous, is_persistent=True, is_repair=is_repair)


def _list_available(
    source: DescriptorSource, previous: StoredDescriptor, required_sequences: Sequence[str]
) -> tuple[list[str], dict[str, str | None]]:
    """Return the source's sequences, and the fingerprints that are known without inspecting each one."""
    if not isinstance(source, ArchiveSource):
        return source.list_sequences(), {}
    fingerprint = source.compute_fingerprint()
    sequences = source.list_unchanged_sequences(previous.fingerprints) if previous.origin == source.origin else []
    if not sequences or not set(required_sequences) <= set(sequences):
        sequences = source.list_sequences()  # this may decompress the whole archive
    return sequences, dict.fromkeys(sequences, fingerprint)


def _check_is_available(source: DescriptorSource, available: Sequence[str], required_sequences: Sequence[str]) -> None:
    available_set = set(available)
    missing = [sequence for sequence in required_sequences if sequence not in available_set]
    if missing:
        hint = source.explain_unsupported(missing[0]) if isinstance(source, FileSource) else None
        raise HpdaskError(
            f"{source.origin or 'the source'} has no sequence {format_names(missing)}, of the "
            f"{len(required_sequences)} that this run needs; {hint or _format_split_hint()}"
        )


def _find_unchanged(
    previous: StoredDescriptor, origin: str | None, sequence: str, fingerprint: str | None
) -> SequenceMetadata | None:
    stored = previous.sequences.get(sequence)
    is_unchanged = fingerprint and origin == previous.origin and fingerprint == previous.fingerprints.get(sequence)
    return stored if stored and is_unchanged and previous.has_values and not stored.may_be_misread else None


def _scan_source(
    store: Store, source: DescriptorSource, previous: StoredDescriptor, requested: Sequence[str] | None
) -> tuple[SourceScan, Sequence[str]]:
    """Return the scan and the required sequences. If `requested` is None, all are required and verified."""
    available, fingerprints = _list_available(source, previous, requested or ())
    required_sequences = available if requested is None else requested
    _check_is_available(source, available, required_sequences)
    unchanged = {}
    to_read = {}
    changed = []

    def scan_sequence(sequence: str) -> None:
        if sequence not in fingerprints:
            fingerprints[sequence] = source.compute_fingerprint(sequence)
        fingerprint = fingerprints[sequence]
        stored = _find_unchanged(previous, source.origin, sequence, fingerprint)
        if stored is None:
            changed.append(sequence)
            return
        unchanged[sequence] = stored
        # A task verifies the stored copy. For an archive that happens here, since planning a task would list it.
        if requested is None and not (isinstance(source, ArchiveSource) and descriptors.has_sequence(store, stored)):
            to_read[sequence] = SequenceToRead((stored.patch_count, stored.dim), fingerprint, stored)

    for sequence in required_sequences:
        scan_sequence(sequence)
    # Stored sequences of other splits are scanned too, so that none remains from older files.
    unreadable = {}
    for sequence in sorted((previous.sequences.keys() & available).difference(required_sequences)):
        try:
            scan_sequence(sequence)
        except HpdaskError as error:
            unreadable[sequence] = error
    for sequence, shape in estimate_shapes(source, changed).items():
        if not isinstance(shape, HpdaskError):
            to_read[sequence] = SequenceToRead(shape, fingerprints[sequence])
        elif sequence in required_sequences:
            raise shape
        else:
            unreadable[sequence] = shape
    scan = SourceScan(source, frozenset(available), fingerprints, unchanged, to_read, unreadable)
    return scan, required_sequences


def scan_descriptor(
    store: Store,
    spec: SourceSpec,
    required_sequences: Sequence[str] | None,
    *,
    overwrite: bool,
    delimiter: str | None,
) -> DescriptorIngest:
    """Plan one descriptor's ingest. If `required_sequences` is None, every sequence is stored and verified."""
    if isinstance(spec.source, StoredName):
        return _scan_stored(store, spec.name, spec.source.name, required_sequences, overwrite)
    descriptors.check_name(spec.name)
    previous = None
    if spec.is_persistent and store.exists():
        previous = descriptors.load_partial_descriptor(store, spec.name)
        if previous is None and descriptors.has_pointer(store, spec.name):
            logger.warning(
                "%s was damaged in the store; if it had its own distance, give %s again",
                spec.name,
                format_option("distance"),
            )
    baseline = previous or StoredDescriptor(spec.name, {})
    source = spec.source
    if isinstance(source, Location):
        source = open_source(source, delimiter, [*baseline.fingerprints, *(required_sequences or ())])
    assert isinstance(source, DescriptorSource), "a model must be started first"
    scan, sequences = _scan_source(store, source, baseline, required_sequences)
    is_repair = required_sequences is None
    return DescriptorIngest(spec.name, scan, sequences, previous, spec.is_persistent, is_repair)


def schedule_descriptor(executor: Executor, graphs: IngestGraphs, ingest: DescriptorIngest) -> dict[str, Hashable]:
    """Add the tasks that read the descriptor, and return the output key of each sequence."""
    if not isinstance(ingest.content, SourceScan) or not ingest.content.to_read:
        return {}
    source = ingest.content.source
    fingerprint_function = None
    if source.origin:
        fingerprint_function = functools.partial(source.compute_fingerprint, ingest.required_sequences[0])
    on_client = not executor.workers_can_read(fingerprint_function)
    with graphs.select_graph(fingerprint_function, on_client=on_client) as graph:
        return add_sequence_tasks(graph, executor.store, source, ingest.content.to_read)
