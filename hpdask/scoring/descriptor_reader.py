"""Reads a descriptor's test sequences from the store, transformed by a chain and then for one distance."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import numpy as np

from hpdask.hashing import compute_digest
from hpdask.kernels.transform_chains import TransformChain
from hpdask.kernels.transforms import DistanceTransform
from hpdask.store import descriptors
from hpdask.store.backend import Store
from hpdask.store.chunk_cache import PREFETCH_THREADS
from hpdask.store.descriptors import SequenceMetadata

#: The size of the buffers that one kernel call allocates.
KERNEL_BYTES = 12 * 2**20

#: How many stored images are in memory at once during a read.
_BUFFERED_IMAGES = 3

#: How many shards are in memory at once during downloads: those that are prefetched, and a copy of each.
_BUFFERED_SHARDS = 2 * (PREFETCH_THREADS + 1)


@dataclass(frozen=True)
class DescriptorReader:
    """Holds metadata only, so it can be a task argument. A sequence index refers to the split's test list."""

    store: Store
    sequences: tuple[SequenceMetadata, ...]
    transform: DistanceTransform
    device: str = "cpu"
    chain: TransformChain = field(default_factory=TransformChain)  # applied before `transform`

    @functools.cached_property
    def dim(self) -> int:
        """The width of a row after `chain`."""
        return self.chain.transform_dim(self.sequences[0].dim)

    @property
    def metric(self) -> str:
        return self.transform.metric

    @functools.cached_property
    def digest(self) -> str:
        digest = compute_digest([sequence.digest for sequence in self.sequences], repr(self.transform))
        return compute_digest(digest, str(self.chain)) if self.chain else digest

    @functools.cached_property
    def patch_counts(self) -> tuple[int, ...]:
        return tuple(sequence.patch_count for sequence in self.sequences)

    @functools.cached_property
    def row_bytes(self) -> int:
        """The size of one transformed row."""
        return self.transform.get_row_bytes(self.dim)

    @property
    def kernel_row_bytes(self) -> int:
        """The size of one row in a screening kernel: packed words for bits, and otherwise float32."""
        return self.row_bytes if self.metric == "bits" else 4 * self.dim

    @functools.cached_property
    def buffer_bytes(self) -> int:
        """The peak memory of `iter_images`."""
        largest_sequence = max(self.sequences, key=lambda sequence: sequence.patch_count)
        copy_count = 0 if self.transform.steps == ("floats",) else 2
        copy_bytes = largest_sequence.patch_count * max(self.kernel_row_bytes, largest_sequence.dim)
        chain_bytes = self.chain.estimate_buffer_bytes(largest_sequence.patch_count * largest_sequence.dim)
        read_bytes = _BUFFERED_IMAGES * largest_sequence.image_bytes
        if self.store.is_remote:
            image_sizes = {sequence.image_bytes for sequence in self.sequences}
            read_bytes += _BUFFERED_SHARDS * max(
                descriptors.count_images_per_shard(size) * size for size in image_sizes
            )
        return read_bytes + copy_count * copy_bytes + chain_bytes

    def get_stored_bytes(self, sequence_indices: Sequence[int], image_count: int) -> int:
        """Return the stored size of `image_count` images of each sequence in `sequence_indices`."""
        return image_count * sum(self.sequences[index].image_bytes for index in sequence_indices)

    def transform_rows(self, rows: np.ndarray) -> np.ndarray:
        """Convert stored rows, or those of a distractor file, to the kernels' input format."""
        return self.transform.transform_rows(self.chain.transform_rows(rows))

    def iter_images(self, sequence_index: int, image_indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield the transformed rows of each image in `image_indices`."""
        images = descriptors.read_images(self.store, self.sequences[sequence_index], image_indices)
        return map(self.transform_rows, images)

    def prefetch_images(
        self, sequence_indices: Iterable[int], image_indices: Sequence[int]
    ) -> AbstractContextManager[None]:
        """Download these images from S3 in the background, in order, until the context exits."""
        return descriptors.prefetch_images(
            self.store, [self.sequences[index] for index in sequence_indices], image_indices
        )

    def allocate_rows(self, row_count: int) -> np.ndarray:
        """Return an uninitialised array for `row_count` transformed rows."""
        sample_row = self.transform.transform_rows(np.full((1, self.dim), self.transform.low, np.float32))
        return np.empty((row_count, sample_row.shape[1]), sample_row.dtype)
