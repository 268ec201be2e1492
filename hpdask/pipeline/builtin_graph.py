"""Dask tasks that compute a built-in descriptor: one for each strip, and one that stores each sequence."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.execution.task_graph import TaskGraph
from hpdask.hashing import compute_digest
from hpdask.patches import builtin_descriptors
from hpdask.patches.builtin_descriptors import BUILTINS
from hpdask.pipeline.model_sources import estimate_strip_bytes
from hpdask.protocol import IMAGES
from hpdask.protocol.patches import PATCH_SIZE
from hpdask.readers import precision
from hpdask.store import descriptors, patch_sets, scratch
from hpdask.store.backend import Store
from hpdask.store.descriptors import SequenceMetadata
from hpdask.store.patch_sets import PatchSet, StripMetadata


def make_builtin_fingerprint(builtin_name: str, strips: StripMetadata) -> str:
    return strips.make_fingerprint(builtin_descriptors.get_version_tag(builtin_name))


def load_finished_sequence(store: Store, fingerprint: str) -> SequenceMetadata | None:
    """Return the sequence that an earlier run stored under `fingerprint`, even if that run was interrupted."""
    attributes = scratch.load_attributes(store, compute_digest(fingerprint))
    return SequenceMetadata.from_attributes(attributes) if attributes else None


def _describe_strip(
    compute: Callable[[np.ndarray], np.ndarray], version_tag: str, store: Store, strips: StripMetadata, image_index: int
) -> np.ndarray:
    if version_tag != builtin_descriptors.VERSION_TAG:
        raise HpdaskError(
            f"a worker has {builtin_descriptors.VERSION_TAG}, but the client has {version_tag}; install the same OpenCV"
        )
    pixels = patch_sets.read_strip(store, strips, image_index)
    batch_size = patch_sets.PATCHES_PER_CHUNK
    with builtin_descriptors.limit_opencv_threads():
        batches = [compute(pixels[start : start + batch_size]) for start in range(0, len(pixels), batch_size)]
    return np.concatenate(batches).astype(np.float32, copy=False)


def _store_sequence(
    store: Store, images: Sequence[np.ndarray], builtin_name: str, fingerprint: str
) -> SequenceMetadata:
    if postprocess := BUILTINS[builtin_name].postprocess:
        images = list(map(postprocess, images))
    metadata = descriptors.write_sequence(store, precision.stack_images(images))
    scratch.save_attributes(store, compute_digest(fingerprint), metadata.to_attributes())
    return metadata


def add_builtin_tasks(graph: TaskGraph, patch_set: PatchSet, sequence: str, builtin_name: str) -> Hashable:
    """Return the output key of the stored sequence. Built-ins with the same `compute` share its tasks."""
    builtin = BUILTINS[builtin_name]
    strips = patch_set.sequences[sequence]
    image_tasks = [
        graph.add_task(
            "describe",
            (builtin.compute.__name__, sequence, image_index),
            _describe_strip,
            builtin.compute,
            builtin_descriptors.VERSION_TAG,
            patch_set.store,
            strips,
            image_index,
            memory_bytes=estimate_strip_bytes(strips.patch_count, builtin.dim),
            read_bytes=strips.patch_count * PATCH_SIZE**2,
        )
        for image_index in range(len(IMAGES))
    ]
    sequence_bytes = 4 * len(IMAGES) * strips.patch_count * builtin.dim
    graph.reduction_bytes.append(sequence_bytes)
    store_task = graph.add_task(
        "store-sequence",
        (builtin_name, sequence),
        _store_sequence,
        patch_set.store,
        image_tasks,
        builtin_name,
        make_builtin_fingerprint(builtin_name, strips),
        memory_bytes=3 * sequence_bytes,
    )
    return graph.add_output(store_task)
