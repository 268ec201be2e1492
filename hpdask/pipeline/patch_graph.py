"""Dask tasks that store patches, from strips or from photographs."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from operator import getitem
from typing import NamedTuple

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.execution.task_graph import MIB, TaskGraph
from hpdask.patches import builtin_descriptors, extraction
from hpdask.protocol import IMAGES
from hpdask.protocol.patches import PATCH_SIZE
from hpdask.readers import photographs
from hpdask.readers.patch_strips import ReadMember, StripFiles, open_strip_reader, split_into_batches
from hpdask.readers.photographs import PhotographSequence
from hpdask.store import patch_sets
from hpdask.store.backend import Store
from hpdask.store.patch_sets import StripMetadata

#: Correct homographies give a correlation of 0.4 or more on the Oxford sequences, and unrelated views under 0.1.
_MIN_CORRELATION = 0.2

#: OpenCV's SIFT keeps eleven float images at twice the size, and the octaves below them.
_DETECTION_BYTES_PER_PIXEL = 260


class WrittenSequence(NamedTuple):
    strips: StripMetadata | None  # None if the patches differ from the protected ones
    warnings: list[str]


class _StripInput(NamedTuple):
    files: StripFiles
    patch_count: int
    protected: StripMetadata | None


def _ingest_sequence(store: Store, read_member: ReadMember, strip_input: _StripInput) -> WrittenSequence:
    files, patch_count, protected = strip_input
    overlaps, overlap_errors = files.read_overlaps(read_member, patch_count)
    images = (files.read_strip(read_member, image, patch_count) for image in IMAGES)
    strips = patch_sets.write_strips(store, images, overlaps, protected)
    if strips and protected and not strips.overlaps_digest:  # the same patches, from a copy without overlap files
        strips = replace(strips, overlaps_digest=protected.overlaps_digest)
    warnings = [f"{error}. These overlaps are left out; no score depends on them" for error in overlap_errors[:1]]
    return WrittenSequence(strips, warnings)


def _ingest_batch(store: Store, batch: tuple[_StripInput, ...]) -> dict[str, WrittenSequence]:
    with open_strip_reader(batch[0].files.root) as open_sequence:
        return {item.files.name: _ingest_sequence(store, open_sequence(item.files), item) for item in batch}


def add_strip_tasks(
    graph: TaskGraph,
    store: Store,
    sequences: Sequence[StripFiles],
    patch_counts: Mapping[str, int],
    protected: Mapping[str, StripMetadata],
) -> dict[str, Hashable]:
    """Return each sequence's output key. `protected` holds the stored strips that a sequence may not differ from."""
    keys = {}
    for batch in split_into_batches(sequences):
        strip_bytes = [patch_counts[files.name] * PATCH_SIZE**2 for files in batch]
        batch_task = graph.add_task(
            "ingest-patches",
            batch[0].name,
            _ingest_batch,
            store,
            tuple(_StripInput(files, patch_counts[files.name], protected.get(files.name)) for files in batch),
            memory_bytes=4 * max(strip_bytes) + max(files.buffered_bytes for files in batch) + 8 * MIB,
            read_bytes=len(IMAGES) * sum(strip_bytes),
        )
        for files in batch:
            sequence_task = graph.add_task("select-sequence", files.name, getitem, batch_task, files.name)
            keys[files.name] = graph.add_output(sequence_task)
    return keys


def _check_homographies(
    sequence: PhotographSequence, images: Sequence[np.ndarray], homographies: Sequence[np.ndarray]
) -> list[str]:
    """Test each homography on the photographs, and return warnings. A wrong one gives plausible-looking patches."""
    warnings = []
    targets = zip(sequence.homographies, images[1:], homographies, strict=True)
    for photograph_number, (path, image, homography) in enumerate(targets, 2):
        correlation = extraction.measure_alignment(images[0], image, homography)
        for change, alternative in (("inverted", np.linalg.inv(homography)), ("transposed", homography.T)):
            if extraction.measure_alignment(images[0], image, alternative) > max(correlation, 0) + _MIN_CORRELATION:
                raise HpdaskError(
                    f"{path}: fits the photographs only when it is {change}; "
                    f"it must take a point (x, y, 1) of photograph 1, as a column, to photograph {photograph_number}"
                )
        if correlation < _MIN_CORRELATION:
            warnings.append(
                f"{path} barely aligns photograph {photograph_number} with the first (correlation {correlation:.2f}); "
                f"were they resized or rotated after it was estimated? "
                f"Inspect the patches with `hpdask show {sequence.name} 0 1 2`"
            )
    return warnings


def _extract_sequence(
    store: Store, sequence: PhotographSequence, seed: int, max_patches: int, protected: StripMetadata | None
) -> WrittenSequence:
    homographies = list(map(photographs.read_homography, sequence.homographies))
    images = list(map(photographs.read_grayscale, sequence.photographs))
    with builtin_descriptors.limit_opencv_threads():
        warnings = _check_homographies(sequence, images, homographies)
        patches = extraction.extract_patches(sequence.name, images, homographies, seed, max_patches)
        if patches.frames.shape[1] < 2:
            raise HpdaskError(
                f"{sequence.directory}: under two regions lie inside all six photographs; "
                f"they need texture, a part that all of them show, and homographies from the first"
            )
        strips = patch_sets.write_strips(store, patches.iter_strips(), patches.overlaps, protected)
    return WrittenSequence(strips, warnings)


def add_extraction_task(
    graph: TaskGraph,
    store: Store,
    sequence: PhotographSequence,
    seed: int,
    max_patches: int,
    protected: StripMetadata | None,
) -> Hashable:
    pixel_counts = list(map(photographs.count_pixels, sequence.photographs))
    detection_bytes = _DETECTION_BYTES_PER_PIXEL * min(pixel_counts[0], extraction.MAX_DETECTION_PIXELS)
    image_bytes = 2 * sum(pixel_counts) + 9 * max(pixel_counts)
    memory_bytes = detection_bytes + image_bytes + 3 * max_patches * PATCH_SIZE**2
    arguments = (store, sequence, seed, max_patches, protected)
    return graph.add_output(
        graph.add_task("cut", sequence.name, _extract_sequence, *arguments, memory_bytes=memory_bytes)
    )
