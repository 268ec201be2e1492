"""Stored descriptors: sequences named by content, a manifest of them, and a pointer with the user's name."""

import functools
import itertools
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hpdask.arguments import MetadataValue
from hpdask.errors import DamagedStoreError, HpdaskError
from hpdask.hashing import compute_digest
from hpdask.kernels import profiles
from hpdask.kernels.profiles import ValueProfile
from hpdask.kernels.transforms import MAX_FLOAT32_INTEGER, ValueRange
from hpdask.option_names import format_option
from hpdask.protocol import IMAGES
from hpdask.store import groups, serialization
from hpdask.store.backend import Store
from hpdask.store.metadata_cache import reuse_metadata
from hpdask.store.serialization import Attributes

#: Starts the fingerprint of a sequence that was computed from stored patches.
DESCRIBED_PREFIX = "patches:"

_MAX_NAME_LENGTH = 200

#: Small images share one file, which saves inodes and requests. A shard is written and downloaded whole.
_MAX_SHARD_BYTES = 4 * 2**20

#: The names that are valid and distinct on every file system.
_PORTABLE_NAME = re.compile("[a-z0-9][a-z0-9_-]{0,63}")

#: If values span less than this fraction of their magnitude, rounding to float32 may have merged some of them.
_MIN_RELATIVE_SPAN = 1e-3


@dataclass(frozen=True)
class SequenceMetadata:
    """A stored sequence of shape `[16, patch_count, dim]`."""

    digest: str
    patch_count: int
    dim: int
    value_range: ValueRange
    #: The bit statistics and the profile of its values. Release 0.1.0 stored no profile; see `load_profile`.
    bit_statistics: Sequence[float] = ()
    profile: ValueProfile | None = None

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> "SequenceMetadata":
        return cls(
            digest=attributes["digest"],
            patch_count=attributes["patches"],
            dim=attributes["dim"],
            value_range=serialization.deserialize_values(attributes["values"]),
            bit_statistics=attributes["texture"],
            profile=serialization.deserialize_profile(attributes.get("profile")),
        )

    def to_attributes(self) -> Attributes:
        return {
            "digest": self.digest,
            "patches": self.patch_count,
            "dim": self.dim,
            "values": serialization.serialize_values(self.value_range),
            "texture": self.bit_statistics,
            "profile": serialization.serialize_profile(self.profile),
        }

    @property
    def path(self) -> str:
        return f"sequences/{self.digest}"

    @property
    def _max_magnitude(self) -> float:
        return max(-self.value_range.low, self.value_range.high)

    @property
    def may_be_misread(self) -> bool:
        """True if release 0.1.0 stored it, with values whose rounding to float32 it should have rejected or avoided."""
        if self.profile is not None:
            return False
        span = self.value_range.high - self.value_range.low
        return self._max_magnitude >= MAX_FLOAT32_INTEGER or span < _MIN_RELATIVE_SPAN * self._max_magnitude

    @property
    def may_be_wide(self) -> bool:
        """True if it may be stored as 64-bit integers."""
        return self.value_range.is_integer and self._max_magnitude >= MAX_FLOAT32_INTEGER

    @property
    def image_bytes(self) -> int:
        """An upper bound on the stored size of one image."""
        if self.value_range.is_uint8:
            item_bytes = 1
        elif self.may_be_wide:
            item_bytes = 8
        else:
            item_bytes = 4
        return self.patch_count * self.dim * item_bytes


@dataclass(frozen=True)
class StoredDescriptor:
    name: str
    sequences: Mapping[str, SequenceMetadata]
    distance: str | None = None  # its default distance, if the user specified one
    origin: str | None = None  # the path that it was read from
    fingerprints: Mapping[str, str | None] = field(default_factory=dict)  # of each sequence's files, at ingest
    metadata: Mapping[str, MetadataValue] = field(default_factory=dict, compare=False)  # the user's own
    has_values: bool = True  # False if only its scores are kept
    is_replaced: bool = False  # it keeps the scores of what another name held before

    @functools.cached_property
    def _digests(self) -> dict[tuple[str, ...], str]:
        return {}

    @property
    def dim(self) -> int:
        return next(iter(self.sequences.values())).dim

    @property
    def manifest_path(self) -> str:
        return f"manifests/{self.compute_digest(sorted(self.sequences))}"

    @property
    def source_path(self) -> Path | None:
        """The directory or archive that it was read from. None for arrays and for the output of `describe`."""
        return Path(self.origin) if self.origin and os.path.isabs(self.origin) else None

    def matches_shared_sequences(self, sequences: Mapping[str, SequenceMetadata]) -> bool:
        """Return True if `sequences` shares at least one name with it, and every shared sequence has equal data."""
        shared_names = sequences.keys() & self.sequences.keys()
        if not shared_names:
            return False
        return all(sequences[name].digest == self.sequences[name].digest for name in shared_names)

    def is_described(self, sequence: str) -> bool:
        """Return True if hpdask computed `sequence` from stored patches."""
        return (self.fingerprints.get(sequence) or "").startswith(DESCRIBED_PREFIX)

    def compute_digest(self, sequences: Sequence[str]) -> str | None:
        """Return a digest of the names and data of `sequences`, or None if one of them is not stored."""
        names = tuple(sequences)
        if names not in self._digests and all(name in self.sequences for name in names):
            self._digests[names] = compute_digest([(name, self.sequences[name].digest) for name in names])
        return self._digests.get(names)


def require_values(descriptor: StoredDescriptor) -> StoredDescriptor:
    if not descriptor.has_values:
        raise HpdaskError(
            f"{descriptor.name} keeps only its scores, and this needs its values; give its source in place of the name"
        )
    return descriptor


def check_name(name: str) -> str:
    if not name.strip() or not name.isprintable() or len(name) > _MAX_NAME_LENGTH:
        raise HpdaskError(
            f"{name[:_MAX_NAME_LENGTH]!r} cannot be a name: "
            f"use 1 to {_MAX_NAME_LENGTH} printable characters, as NAME=PATH"
        )
    return name


def get_pointer_path(name: str) -> str:
    """Return the path of the pointer of `name`. A name that is not portable is replaced by its digest."""
    key = name if _PORTABLE_NAME.fullmatch(name) else f"_{compute_digest(name)}"
    return f"names/{key}"


def _convert_to_stored_dtype(stack: np.ndarray) -> tuple[np.ndarray, ValueRange]:
    """Return `stack` as it is stored and digested: uint8 if that is lossless, 64-bit integers, or else float32."""
    value_range = ValueRange.union(map(ValueRange.from_array, stack))
    if value_range.is_uint8:
        return stack.astype(np.uint8, copy=False), value_range
    if stack.dtype in (np.int64, np.uint64):
        return stack, value_range
    return stack.astype(np.float32, copy=False), value_range


def count_images_per_shard(image_bytes: int) -> int:
    return next((count for count in (16, 8, 4, 2) if count * image_bytes <= _MAX_SHARD_BYTES), 1)


def write_sequence(store: Store, values: np.ndarray, *, is_borrowed: bool = False) -> SequenceMetadata:
    """Store `values`, of shape `[16, patches, dim]`, under their digest, with one chunk for each image.

    `is_borrowed` means that the caller's program holds this memory until the run ends.
    """
    stack, value_range = _convert_to_stored_dtype(values)
    bit_statistics, profile = profiles.profile_images(stack[0], stack[1], value_range)
    _, patch_count, dim = stack.shape
    metadata = SequenceMetadata(compute_digest(stack), patch_count, dim, value_range, bit_statistics, profile)
    resident = store.resident_sequences
    if resident and resident.try_add(metadata.digest, stack, is_borrowed=is_borrowed and stack is values):
        return metadata
    shard_chunk_count = count_images_per_shard(stack[0].nbytes)
    array = groups.ArraySpec(("image", "patch", "dim"), stack, chunk_length=1, shard_chunk_count=shard_chunk_count)
    groups.write_group(store, metadata.path, {}, {"descriptors": array})
    return metadata


def read_images(store: Store, metadata: SequenceMetadata, image_indices: Sequence[int]) -> Iterator[np.ndarray]:
    """Return an iterator of `[patches, dim]` arrays, one for each of `image_indices`, which index IMAGES."""
    if store.resident_sequences and (stack := store.resident_sequences.find_stack(metadata.digest)) is not None:
        return (stack[image_index] for image_index in image_indices)
    chunks = groups.require_group(store, metadata.path).iter_chunks("descriptors", image_indices)
    return (chunk[0] for chunk in chunks)


def prefetch_images(
    store: Store, sequences: Sequence[SequenceMetadata], image_indices: Sequence[int]
) -> AbstractContextManager[None]:
    """Download these images into the store's chunk cache, in order, until the context exits.

    It stops at half the size of the cache, beyond which it would evict images before they are read.
    """
    keys = []
    if store.chunk_cache:
        total_sizes = itertools.accumulate(len(IMAGES) * sequence.image_bytes for sequence in sequences)
        sequences = sequences[: sum(size <= store.chunk_cache.max_bytes // 2 for size in total_sizes)]
        list(store.get_many([f"{sequence.path}/zarr.json" for sequence in sequences]))
        for sequence in sequences:
            keys += groups.require_group(store, sequence.path).list_object_keys("descriptors", image_indices)
    return store.prefetch_chunks(keys)


def find_common_dtype(store: Store, sequences: Sequence[SequenceMetadata]) -> np.dtype:
    """Return a dtype for the values of all `sequences`. An image is read from each that may hold 64-bit integers."""
    value_range = ValueRange.union(metadata.value_range for metadata in sequences)
    if value_range.is_uint8:
        return np.dtype(np.uint8)
    stored_dtypes = {
        next(read_images(store, metadata, [0])).dtype.name for metadata in sequences if metadata.may_be_wide
    }
    if stored_dtypes <= {"float32"}:
        return np.dtype(np.float32)
    is_unsigned = "uint64" in stored_dtypes
    if not value_range.is_integer or "float32" in stored_dtypes or (is_unsigned and value_range.low < 0):
        return np.dtype(np.float64)
    return np.dtype(np.uint64 if is_unsigned else np.int64)


def load_profile(store: Store, metadata: SequenceMetadata) -> SequenceMetadata:
    """Return `metadata` with its profile, which is computed from the stored images if the manifest has none."""
    if metadata.profile:
        return metadata
    reference_rows, matching_rows = read_images(store, metadata, [0, 1])
    bit_statistics, profile = profiles.profile_images(reference_rows, matching_rows, metadata.value_range)
    return replace(metadata, bit_statistics=bit_statistics, profile=profile)


def looks_packed(sequences: Sequence[SequenceMetadata]) -> bool:
    """Return True if the bit statistics of `sequences` indicate bits packed into bytes."""
    if ValueRange.union(sequence.value_range for sequence in sequences).is_two_valued:
        return False
    weights = [
        sequence.profile.sample_row_count if sequence.profile else sequence.patch_count for sequence in sequences
    ]
    return profiles.is_packed([sequence.bit_statistics for sequence in sequences], weights)


def commit_descriptor(store: Store, descriptor: StoredDescriptor, sequences_read: Iterable[str]) -> None:
    """Write the manifest, then the pointer. `sequences_read` names the sequences that this run wrote or verified."""
    if descriptor.has_values:
        groups.check_still_stored(store, [descriptor.sequences[name].path for name in sequences_read])
    sequences = {name: metadata.to_attributes() for name, metadata in sorted(descriptor.sequences.items())}
    # The keys of `sequences` are fixed by format 1, so the profiles are a separate, optional attribute.
    sequence_profiles = {name: attributes.pop("profile") for name, attributes in sequences.items()}
    groups.write_group(store, descriptor.manifest_path, {"sequences": sequences, "profiles": sequence_profiles})
    write_pointer(store, descriptor)


def write_pointer(store: Store, descriptor: StoredDescriptor) -> None:
    """Give the descriptor's name to its manifest, which must be stored already."""
    optional_attributes = {
        "metadata": dict(descriptor.metadata),
        "scores_only": not descriptor.has_values,
        "replaced": descriptor.is_replaced,
    }
    pointer_attributes = {
        "name": descriptor.name,
        "manifest": descriptor.manifest_path,
        "distance": descriptor.distance,
        "origin": descriptor.origin,
        "stamps": descriptor.fingerprints,
        **{key: value for key, value in optional_attributes.items() if value},
    }
    groups.write_group(store, get_pointer_path(descriptor.name), pointer_attributes)


def _build_descriptor(pointer: groups.ChecksummedGroup, sequences: Mapping[str, SequenceMetadata]) -> StoredDescriptor:
    return StoredDescriptor(
        name=pointer.attributes["name"],
        sequences=sequences,
        distance=pointer.attributes["distance"],
        origin=pointer.attributes["origin"],
        fingerprints=pointer.attributes["stamps"],
        metadata=pointer.attributes.get("metadata", {}),
        has_values=not pointer.attributes.get("scores_only"),
        is_replaced=pointer.attributes.get("replaced", False),
    )


def _find_without_sequences(store: Store, name: str) -> StoredDescriptor | None:
    """Return the descriptor as its pointer alone records it, or None if the pointer is missing or corrupt."""
    pointer = groups.open_if_valid(store, get_pointer_path(name))
    return _build_descriptor(pointer, {}) if pointer else None


def _format_repair_advice(name: str, store: Store | None) -> str:
    if store and (descriptor := _find_without_sequences(store, name)):
        if descriptor.source_path:
            command = ["hpdask", "ingest", "--store", store.url]
            if name.startswith("-"):
                command.append("--")
            command.append(f"{name}={descriptor.origin}")
            return f"To repair it, run: {shlex.join(command)}"
        if any(map(descriptor.is_described, descriptor.fingerprints)):
            return "Run `hpdask describe` on it again"
    return "Run `hpdask ingest` on its source again"


def make_corruption_error(name: str, error: Exception | str, store: Store | None = None) -> DamagedStoreError:
    """Return the error for a damaged descriptor. With `store`, it includes the command that repairs it."""
    return DamagedStoreError(f"{name} is damaged in the store: {error}. {_format_repair_advice(name, store)}")


def make_name_conflict_error(stored: StoredDescriptor) -> HpdaskError:
    return HpdaskError(
        f"{stored.name} is taken by other data, from {stored.origin or 'memory'}; "
        f"give {format_option('overwrite', True)} to replace it, or another name as NAME=..."
    )


def verify_descriptor(store: Store, descriptor: StoredDescriptor) -> None:
    """Verify every chunk of `descriptor`, and raise DamagedStoreError if any fails."""
    if not descriptor.has_values:
        return
    messages = []
    for sequence, metadata in descriptor.sequences.items():
        try:
            groups.require_group(store, metadata.path).verify_arrays()
        except DamagedStoreError as error:
            messages.append(f"{error} ({sequence})")
    if not messages:
        return
    message = messages[0]
    if len(messages) > 1:
        message += f", and {len(messages) - 1} more of its sequences are damaged"
    raise make_corruption_error(descriptor.name, message, store)


def resolve_pointer(store: Store, path: str, name: str | None = None) -> StoredDescriptor | None:
    """Return the descriptor whose pointer is at `path`, or None. `name` is reported if the pointer is corrupt."""
    try:
        pointer = groups.find_group(store, path)
        if pointer is None:
            return None
        name = pointer.attributes["name"]
        manifest = groups.require_group(store, pointer.attributes["manifest"]).attributes
    except DamagedStoreError as error:
        raise make_corruption_error(name or path.removeprefix("names/"), error, store) from None
    sequence_profiles = manifest.get("profiles", {})
    sequences = {
        sequence: SequenceMetadata.from_attributes(attributes | {"profile": sequence_profiles.get(sequence)})
        for sequence, attributes in manifest["sequences"].items()
    }
    return _build_descriptor(pointer, sequences)


def find_descriptor(store: Store, name: str) -> StoredDescriptor | None:
    return resolve_pointer(store, get_pointer_path(name), name)


def load_partial_descriptor(store: Store, name: str) -> StoredDescriptor | None:
    """Return the readable part of the descriptor `name`, for a run that repairs it by storing it again."""
    try:
        return find_descriptor(store, name)
    except DamagedStoreError:
        return _find_without_sequences(store, name)


def require_descriptor(store: Store, name: str) -> StoredDescriptor:
    descriptor = find_descriptor(store, name)
    if descriptor is None:
        raise HpdaskError(f"{store.url} has no descriptor named {name!r}; `hpdask list` shows what it has")
    return descriptor


def prefetch_descriptors(store: Store, pointer_paths: Sequence[str]) -> None:
    """Fetch the pointers, and then their manifests, for later reads within `reuse_metadata`."""
    if not store.is_remote:
        return
    store.prefetch_metadata(pointer_paths)
    manifest_paths = []
    for path in pointer_paths:
        with suppress(DamagedStoreError):
            if pointer := groups.find_group(store, path):
                manifest_paths.append(pointer.attributes["manifest"])
    store.prefetch_metadata(manifest_paths)


@reuse_metadata()
def list_descriptors(store: Store) -> tuple[list[StoredDescriptor], list[HpdaskError]]:
    """Return the readable descriptors, sorted by name, and an error for each of the others."""
    readable_descriptors = []
    errors: list[HpdaskError] = []
    paths = store.list_members("names")
    prefetch_descriptors(store, paths)
    for path in paths:
        try:
            if descriptor := resolve_pointer(store, path):
                readable_descriptors.append(descriptor)
        except DamagedStoreError as error:
            errors.append(error)
    return sorted(readable_descriptors, key=lambda descriptor: descriptor.name), errors


def has_sequence(store: Store, metadata: SequenceMetadata) -> bool:
    """Return True if the sequence is stored and passes its checksums."""
    return groups.open_if_valid(store, metadata.path) is not None


def has_pointer(store: Store, name: str) -> bool:
    """Return True if `name` has a pointer, even a damaged one."""
    return store.get(f"{get_pointer_path(name)}/zarr.json") is not None
