"""The store's one patch set: strips named by content, and a manifest of them that is written last."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpdask.errors import DamagedStoreError, HpdaskError
from hpdask.hashing import compute_digest
from hpdask.option_names import format_option
from hpdask.protocol import IMAGES
from hpdask.store import groups
from hpdask.store.backend import Store
from hpdask.store.descriptors import DESCRIBED_PREFIX, StoredDescriptor
from hpdask.store.serialization import Attributes

_MANIFEST_PATH = "patches/set"

PATCHES_PER_CHUNK = 128


def _get_data_path(digest: str) -> str:
    return f"patches/{digest}"


@dataclass(frozen=True)
class StripMetadata:
    """One stored sequence: the digest of each image's `[patches, 65, 65]`, and of its `[16, patches]` overlaps."""

    patch_count: int
    image_digests: Sequence[str]
    overlaps_digest: str | None = None

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> "StripMetadata":
        return cls(
            patch_count=attributes["patches"],
            image_digests=attributes["images"],
            overlaps_digest=attributes["overlaps"],
        )

    def to_attributes(self) -> Attributes:
        return {"patches": self.patch_count, "images": self.image_digests, "overlaps": self.overlaps_digest}

    @property
    def digest(self) -> str:
        return compute_digest(self.image_digests)

    @property
    def paths(self) -> list[str]:
        return [_get_data_path(digest) for digest in (*self.image_digests, self.overlaps_digest) if digest]

    def make_fingerprint(self, describer: str) -> str:
        """Return the fingerprint of a descriptor sequence that `describer` computed from these strips."""
        return f"{DESCRIBED_PREFIX}{self.digest}:{describer}"


@contextmanager
def _add_repair_advice() -> Iterator[None]:
    try:
        yield
    except DamagedStoreError as error:
        raise DamagedStoreError(
            f"the patches are damaged in the store: {error}. Run `hpdask ingest` or `hpdask cut` on their source again"
        ) from None


def read_strip(
    store: Store, strips: StripMetadata, image_index: int, indices: Iterable[int] | None = None
) -> np.ndarray:
    """Return the patches at `indices`, by default all, of image `IMAGES[image_index]`, as uint8 `[n, 65, 65]`."""
    with _add_repair_advice():
        group = groups.require_group(store, strips.paths[image_index])
        if indices is None:
            return group.read_array("patches")
        patch_indices = np.fromiter(indices, np.int64)
        if ((patch_indices < 0) | (patch_indices >= strips.patch_count)).any():
            raise IndexError(f"patch indices must be from 0 to {strips.patch_count - 1}")
        layout = group.get_layout("patches")
        patches = np.empty((len(patch_indices), *layout.shape[1:]), np.uint8)
        chunk_indices, offsets = np.divmod(patch_indices, layout.chunk_length)
        unique_chunk_indices = np.unique(chunk_indices).tolist()
        chunks = group.iter_chunks("patches", unique_chunk_indices)
        for chunk_index, chunk in zip(unique_chunk_indices, chunks, strict=True):
            is_in_chunk = chunk_indices == chunk_index
            patches[is_in_chunk] = chunk[offsets[is_in_chunk]]
        return patches


@dataclass(frozen=True)
class PatchSet:
    store: Store
    sequences: Mapping[str, StripMetadata]
    origin: str  # the paths that it came from
    is_cut: bool = False  # from photographs, by hpdask

    @property
    def patch_counts(self) -> Mapping[str, int]:
        return {name: strips.patch_count for name, strips in self.sequences.items()}

    @property
    def digest(self) -> str:
        """The digest of the sequences' names and pixels."""
        return compute_digest({name: strips.digest for name, strips in self.sequences.items()})

    @property
    def paths(self) -> set[str]:
        return {_MANIFEST_PATH, *(path for strips in self.sequences.values() for path in strips.paths)}

    def read_patches(self, sequence: str, image_index: int, indices: Iterable[int] | None = None) -> np.ndarray:
        return read_strip(self.store, self.sequences[sequence], image_index, indices)

    def read_overlaps(self, sequence: str) -> np.ndarray | None:
        """Return each patch's overlap with its reference, as float32 `[16, patches]` with NaN where it is unknown."""
        digest = self.sequences[sequence].overlaps_digest
        if not digest:
            return None
        with _add_repair_advice():
            return groups.require_group(self.store, _get_data_path(digest)).read_array("overlaps")

    def matches_descriptor(self, descriptor: StoredDescriptor, sequences: Iterable[str]) -> bool:
        """Return True if the rows of `descriptor` can be those of the stored patches, in all of `sequences`.

        A sequence that hpdask computed must come from the same pixels. For any other, only patch counts are compared.
        """
        return all(self._matches_sequence(descriptor, sequence) for sequence in sequences)

    def _matches_sequence(self, descriptor: StoredDescriptor, sequence: str) -> bool:
        strips = self.sequences.get(sequence)
        metadata = descriptor.sequences.get(sequence)
        if not strips or not metadata or strips.patch_count != metadata.patch_count:
            return False
        if not descriptor.is_described(sequence):
            return True
        return str(descriptor.fingerprints[sequence]).startswith(strips.make_fingerprint(describer=""))

    def verify(self) -> None:
        with _add_repair_advice():
            for path in sorted(self.paths):
                groups.require_group(self.store, path).verify_arrays()


def make_patch_set_conflict_error(stored: PatchSet) -> HpdaskError:
    return HpdaskError(
        f"{stored.store.url} holds another patch set, from {stored.origin}; "
        f"give {format_option('overwrite', True)} to replace it, or another {format_option('store')}"
    )


def write_strips(
    store: Store,
    images: Iterable[np.ndarray],
    overlaps: np.ndarray | None = None,
    expected: StripMetadata | None = None,
) -> StripMetadata | None:
    """Store 16 `images` of shape `[patches, 65, 65]`. Stop and return None at one that differs from `expected`."""
    image_digests = []
    patch_count = 0
    for image_index, pixels in enumerate(images):
        digest = compute_digest(pixels)
        if expected and digest != expected.image_digests[image_index]:
            return None
        patch_count = len(pixels)
        array = groups.ArraySpec(("patch", "y", "x"), pixels, chunk_length=min(PATCHES_PER_CHUNK, patch_count))
        groups.write_group(store, _get_data_path(digest), {}, {"patches": array})
        image_digests.append(digest)
    assert len(image_digests) == len(IMAGES)
    if overlaps is None:
        return StripMetadata(patch_count, image_digests)
    overlaps_array = groups.ArraySpec(("image", "patch"), overlaps.astype(np.float32))
    overlaps_digest = compute_digest(overlaps_array.data)
    groups.write_group(store, _get_data_path(overlaps_digest), {}, {"overlaps": overlaps_array})
    return StripMetadata(patch_count, image_digests, overlaps_digest)


def commit_patch_set(patch_set: PatchSet) -> None:
    groups.check_still_stored(patch_set.store, sorted(patch_set.paths - {_MANIFEST_PATH}))
    sequences = {name: strips.to_attributes() for name, strips in sorted(patch_set.sequences.items())}
    attributes = {"sequences": sequences, "origin": patch_set.origin, "cut": patch_set.is_cut}
    groups.write_group(patch_set.store, _MANIFEST_PATH, attributes)


def write_patch_set(
    store: Store, arrays: Mapping[str, np.ndarray], overlaps: Mapping[str, np.ndarray] | None = None
) -> PatchSet:
    """Store and commit `arrays`, uint8 `[16, patches, 65, 65]` by sequence, as the patch set of `store`."""
    store.create()
    sequences = {}
    for name, stack in arrays.items():
        strips = write_strips(store, stack, (overlaps or {}).get(name))
        assert strips is not None
        sequences[name] = strips
    commit_patch_set(PatchSet(store, sequences, origin="memory"))
    return require_patch_set(store)


def find_patch_set(store: Store) -> PatchSet | None:
    if not store.exists():
        return None
    with _add_repair_advice():
        manifest = groups.find_group(store, _MANIFEST_PATH)
    if manifest is None:
        return None
    attributes = manifest.attributes
    sequences = {name: StripMetadata.from_attributes(strips) for name, strips in attributes["sequences"].items()}
    return PatchSet(store, sequences, origin=attributes["origin"], is_cut=attributes["cut"])


def require_patch_set(store: Store) -> PatchSet:
    patch_set = find_patch_set(store)
    if patch_set is None:
        raise HpdaskError(
            f"{store.url} holds no patches; `hpdask ingest hpatches-release.zip` stores the benchmark's, "
            "and `hpdask cut DIRECTORY` extracts them from photographs"
        )
    return patch_set
