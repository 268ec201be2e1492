"""Fits a normalisation on the training sequences, and stores the normalised test sequences.

Storing them gives every later task bit-identical rows, on any CPU.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from hpdask.execution.task_graph import FAN_IN, TaskGraph, sum_results
from hpdask.protocol import IMAGES
from hpdask.scoring.whitening import Moments, NormalizationMethod, Whitening, fit_whitening
from hpdask.store import descriptors
from hpdask.store.backend import Store
from hpdask.store.descriptors import SequenceMetadata

#: The float64 temporaries of each step, in bytes for each value of one image.
_MOMENTS_BYTES_PER_VALUE = 32
_WHITENING_BYTES_PER_VALUE = 56


def _compute_moments(store: Store, sequence: SequenceMetadata, image_indices: range) -> Moments:
    return sum_results(map(Moments.from_rows, descriptors.read_images(store, sequence, image_indices)))


def _normalize_sequence(store: Store, sequence: SequenceMetadata, whitening: Whitening) -> SequenceMetadata:
    normalized_images = np.empty((len(IMAGES), sequence.patch_count, sequence.dim), np.float32)
    for image_index, image in enumerate(descriptors.read_images(store, sequence, range(len(IMAGES)))):
        normalized_images[image_index] = whitening.normalize_image(image)
    return descriptors.write_sequence(store, normalized_images)


def add_normalization_tasks(
    graph: TaskGraph,
    store: Store,
    method: NormalizationMethod,
    train_sequences: Sequence[SequenceMetadata],
    test_sequences: Sequence[SequenceMetadata],
) -> list[Hashable]:
    """Add one output for each test sequence, whose result is its normalised SequenceMetadata. Return their keys."""
    covariance_bytes = 8 * test_sequences[0].dim ** 2
    image_indices = method.training_image_indices
    moment_tasks = [
        graph.add_task(
            "take-moments",
            (sequence.digest, len(image_indices)),
            _compute_moments,
            store,
            sequence,
            image_indices,
            memory_bytes=5 * covariance_bytes + _MOMENTS_BYTES_PER_VALUE * sequence.patch_count * sequence.dim,
            read_bytes=len(image_indices) * sequence.image_bytes,
        )
        for sequence in train_sequences
    ]
    graph.reduction_bytes.append(min(len(train_sequences), 3 * FAN_IN) * covariance_bytes)
    sum_task = graph.add_tree_sum("sum-moments", moment_tasks)
    fit_task = graph.add_task(
        "learn-whitening",
        (sum_task.key, str(method)),
        fit_whitening,
        method,
        sum_task,
        memory_bytes=8 * covariance_bytes,
    )
    output_keys = []
    for sequence in test_sequences:
        values_per_image = sequence.patch_count * sequence.dim
        output_bytes = 4 * len(IMAGES) * values_per_image
        task = graph.add_task(
            "normalize-sequence",
            (fit_task.key, sequence.digest),
            _normalize_sequence,
            store,
            sequence,
            fit_task,
            memory_bytes=output_bytes + _WHITENING_BYTES_PER_VALUE * values_per_image,
            read_bytes=len(IMAGES) * sequence.image_bytes,
        )
        output_keys.append(graph.add_output(task))
    return output_keys
