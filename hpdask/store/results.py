"""The metadata of results, in `labels/`. It records the requested options, while a result is keyed by content alone."""

import functools
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hpdask.errors import DamagedStoreError
from hpdask.hashing import compute_digest
from hpdask.protocol import DEFAULT_PROTOCOL, SCORING_VERSION, official
from hpdask.protocol.pools import ListedPools
from hpdask.protocol.results import CUSTOM_TASKS, ResultKey
from hpdask.store import groups
from hpdask.store.backend import Store
from hpdask.store.descriptors import StoredDescriptor
from hpdask.store.metadata_cache import reuse_metadata
from hpdask.store.serialization import Attributes
from hpdask.store.task_origins import parse_task_origin

logger = logging.getLogger("hpdask")


@dataclass(frozen=True)
class ResultMetadata:
    """One part of a score: a task, or one of retrieval's added pools."""

    key: ResultKey
    content_digest: str  # of the descriptor's test sequences
    split: str
    sequences: Sequence[str]
    distance: str
    ap: str
    task_origin: str  # see `task_origins`
    task_rows_digest: str | None = None
    distractor_digest: str | None = None  # of the distractor file
    normalize: str | None = None  # the method and its settings
    train_sequences: Sequence[str] = ()  # the sequences that the normalisation was fitted on
    train_digest: str | None = None  # of their data
    version: int = SCORING_VERSION
    transform: str | None = None  # the chain, in its canonical spelling
    protocol: str = DEFAULT_PROTOCOL
    normalize_split: str | None = None  # the split that `train_sequences` belong to, if that is not `split`

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> "ResultMetadata":
        return cls(
            key=ResultKey.parse(attributes["part"]),
            content_digest=attributes["content"],
            split=attributes["split"],
            sequences=tuple(attributes["sequences"]),
            distance=attributes["distance"],
            ap=attributes["ap"],
            task_origin=attributes["tasks"],
            task_rows_digest=attributes["rows"],
            distractor_digest=attributes["outside"],
            normalize=attributes["normalize"],
            train_sequences=tuple(attributes["train"]),
            train_digest=attributes["training"],
            version=attributes["version"],
            transform=attributes.get("transform"),
            protocol=attributes.get("protocol", DEFAULT_PROTOCOL),
            normalize_split=attributes.get("normalize_split"),
        )

    def to_attributes(self) -> Attributes:
        attributes: Attributes = {
            "part": str(self.key),
            "content": self.content_digest,
            "split": self.split,
            "sequences": list(self.sequences),
            "distance": self.distance,
            "ap": self.ap,
            "tasks": self.task_origin,
            "rows": self.task_rows_digest,
            "outside": self.distractor_digest,
            "normalize": self.normalize,
            "train": list(self.train_sequences),
            "training": self.train_digest,
            "version": self.version,
            "result": self.result_path,
        }
        optional_attributes = {
            "transform": self.transform,
            "protocol": None if self.protocol == DEFAULT_PROTOCOL else self.protocol,
            "normalize_split": self.normalize_split,
        }
        return attributes | {key: value for key, value in optional_attributes.items() if value}

    @property
    def _optional_fields(self) -> list[str]:
        """Empty for the defaults, since format 1 fixes the digests of such results."""
        fields = [self.transform] if self.transform else []
        return fields if self.protocol == DEFAULT_PROTOCOL else [*fields, f"protocol {self.protocol}"]

    @property
    def listed_pools(self) -> ListedPools:
        return ListedPools.from_key(self.protocol, self.key)

    @property
    def normalization_label(self) -> str | None:
        """`normalize`, with the split that it was fitted on if that is another one."""
        return f"{self.normalize} from split {self.normalize_split}" if self.normalize_split else self.normalize

    @property
    def counts_digest(self) -> str:
        """A digest of everything that can change the counts behind the result."""
        inputs = self.content_digest, self.task_rows_digest, self.distractor_digest, self.normalize, self.train_digest
        return compute_digest(str(self.key), self.distance, self.version, inputs, *self._optional_fields)

    @functools.cached_property
    def result_path(self) -> str:
        return f"results/{compute_digest(self.counts_digest, self.ap)}"

    @property
    def path(self) -> str:
        """Independent of the task rows and the distractor file, so a run on edited files replaces older metadata."""
        return f"labels/{compute_digest(str(self.key), self.task_origin, self.settings)}"

    @property
    def settings(self) -> tuple[str, ...]:
        """The fields that all results of one score share, other than the task origin."""
        normalization = self.normalization_label or "", self.train_digest or ""
        return self.split, self.content_digest, self.distance, self.ap, *normalization, *self._optional_fields

    @property
    def public_task_origin(self) -> str:
        """`task_origin` without any local path, since results are shared and go into anonymous submissions."""
        kind = parse_task_origin(self.task_origin).kind
        # Release 0.1.0 recorded the official origin even if the train list was edited.
        train_split = self.normalize_split or self.split
        has_official_names = kind == "official" and train_split in official.SPLITS
        is_edited = has_official_names and official.is_train_edited(train_split, self.train_sequences)
        return CUSTOM_TASKS if kind == "directory" or is_edited else self.task_origin

    def is_replacement_for(self, other: "ResultMetadata") -> bool:
        """Return True if `other` has the same split name and task origin, but different sequence lists."""
        if self.split != other.split or self.task_origin != other.task_origin:
            return False
        if self.sequences != other.sequences:
            return True
        both_trained = bool(self.train_sequences and other.train_sequences)
        has_same_train_split = self.normalize_split == other.normalize_split
        return both_trained and has_same_train_split and self.train_sequences != other.train_sequences

    def matches_descriptor(self, descriptor: StoredDescriptor) -> bool:
        """Return True if it was scored on the current data of `descriptor`."""
        if descriptor.compute_digest(self.sequences) != self.content_digest:
            return False
        return not self.train_sequences or descriptor.compute_digest(self.train_sequences) == self.train_digest


class ResultIndex(tuple[ResultMetadata, ...]):
    """Result metadata, in which a descriptor's is found without examining all the others'."""

    @functools.cached_property
    def _by_content(self) -> dict[Sequence[str], dict[str | None, list[ResultMetadata]]]:
        index: dict[Sequence[str], dict[str | None, list[ResultMetadata]]] = {}
        for metadata in self:
            index.setdefault(metadata.sequences, {}).setdefault(metadata.content_digest, []).append(metadata)
        return index

    def select_matching(self, descriptor: StoredDescriptor) -> list[ResultMetadata]:
        """Return the metadata of the results on the current data of `descriptor`."""
        return [
            metadata
            for sequences, metadata_by_digest in self._by_content.items()
            for metadata in metadata_by_digest.get(descriptor.compute_digest(sequences), ())
            if metadata.matches_descriptor(descriptor)
        ]


def _is_stored(store: Store, metadata: ResultMetadata) -> bool:
    stored = groups.open_if_valid(store, metadata.path)
    return stored is not None and all(
        stored.attributes.get(key) == value for key, value in metadata.to_attributes().items()
    )


def write_result_metadata(store: Store, items: Sequence[tuple[StoredDescriptor, ResultMetadata]]) -> None:
    """Write each descriptor's metadata, and delete its metadata from before a split's sequence lists were edited."""
    with reuse_metadata():
        store.prefetch_metadata(metadata.path for _, metadata in items)
        changed_items = [item for item in items if not _is_stored(store, item[1])]
    store.call_concurrently(
        lambda metadata: groups.write_group(store, metadata.path, metadata.to_attributes()),
        dict.fromkeys(metadata for _, metadata in changed_items),
    )
    custom_items = [item for item in changed_items if parse_task_origin(item[1].task_origin).kind != "official"]
    with reuse_metadata():
        descriptors_by_name = {descriptor.name: descriptor for descriptor, _ in custom_items}
        stored_by_name = {name: find_descriptor_metadata(store, item) for name, item in descriptors_by_name.items()}
    obsolete_paths = {
        stored.path
        for descriptor, metadata in custom_items
        for stored in stored_by_name[descriptor.name]
        if metadata.is_replacement_for(stored)
    }
    for path in sorted(obsolete_paths):
        store.delete(path)


def read_result_metadata(store: Store, path: str) -> ResultMetadata | None:
    group = groups.find_group(store, path)
    return ResultMetadata.from_attributes(group.attributes) if group else None


@reuse_metadata()
def list_result_metadata(store: Store) -> ResultIndex:
    """Return the metadata of all results. Corrupt metadata is skipped with a warning."""
    all_metadata = []
    paths = store.list_members("labels")
    store.prefetch_metadata(paths)
    for path in paths:
        try:
            if metadata := read_result_metadata(store, path):
                all_metadata.append(metadata)
        except DamagedStoreError as error:
            logger.warning("%s, so one result is omitted; `hpdask evaluate` restores it", error)
    return ResultIndex(all_metadata)


def find_descriptor_metadata(store: Store, descriptor: StoredDescriptor) -> list[ResultMetadata]:
    """Return the intact metadata of the results of `descriptor`. Repeated calls do not read all the others' again."""
    matching_metadata = []
    for path, (sequences, digest) in groups.index_members(store, "labels", ("sequences", "content")).items():
        if descriptor.compute_digest(sequences) == digest:
            with suppress(DamagedStoreError):
                matching_metadata.append(read_result_metadata(store, path))
    return [metadata for metadata in matching_metadata if metadata and metadata.matches_descriptor(descriptor)]


def make_corruption_error(name: str, metadata: ResultMetadata, error: Exception) -> DamagedStoreError:
    description = f"{metadata.key} on split {metadata.split}, distance {metadata.distance}"
    if metadata.transform:
        description += f", transform {metadata.transform}"
    if metadata.protocol != DEFAULT_PROTOCOL:
        description += f", protocol {metadata.protocol}"
    return DamagedStoreError(
        f"a result of {name} is damaged ({description}): {error}. Run `hpdask evaluate` on it again"
    )


def _split_by_task_origin(same_settings: Sequence[ResultMetadata]) -> list[list[ResultMetadata]]:
    """Split metadata with equal `settings` into one score for each task origin."""
    # Matching has no task rows, so one result serves every task origin.
    matching = [metadata for metadata in same_settings if metadata.task_rows_digest is None][:1]
    with_task_rows = [metadata for metadata in same_settings if metadata.task_rows_digest]
    if not with_task_rows:
        return [matching]
    scores = []
    for task_origin in sorted({metadata.task_origin for metadata in with_task_rows}):
        same_origin = [metadata for metadata in with_task_rows if metadata.task_origin == task_origin]
        # An added pool that was scored before the task files were edited is excluded.
        current_digests = {metadata.task_rows_digest for metadata in same_origin if not metadata.key.pool}
        scores.append(matching + [metadata for metadata in same_origin if metadata.task_rows_digest in current_digests])
    return scores


def group_result_metadata(descriptor: StoredDescriptor, all_metadata: ResultIndex) -> list[list[ResultMetadata]]:
    """Return the metadata that matches the current data of `descriptor`, as one list for each score."""
    metadata_by_settings: dict[tuple[str, ...], list[ResultMetadata]] = {}
    for metadata in all_metadata.select_matching(descriptor):
        if metadata.version == SCORING_VERSION:
            metadata_by_settings.setdefault(metadata.settings, []).append(metadata)
    unique_scores = {}
    for settings, same_settings in sorted(metadata_by_settings.items()):
        for score in _split_by_task_origin(same_settings):
            # Equal task files in two directories give one score.
            result_ids = sorted((metadata.result_path, metadata.public_task_origin) for metadata in score)
            if result_ids:
                unique_scores[settings, *result_ids] = score
    return list(unique_scores.values())
