"""Matching: one task for each sequence, which reads one image at a time."""

from typing import NamedTuple

import numpy as np
from dask.task_spec import TaskRef

from hpdask.execution.task_graph import TaskGraph
from hpdask.protocol import IMAGES, IMAGES_PER_NOISE, NOISES
from hpdask.protocol.precision import compute_matching_ap
from hpdask.scoring.descriptor_reader import KERNEL_BYTES, DescriptorReader
from hpdask.store import result_arrays
from hpdask.store.backend import Store
from hpdask.store.results import ResultMetadata


class SequenceMatches(NamedTuple):
    ap: np.ndarray  # [noise, image]
    is_correct: np.ndarray  # [noise, image, patch]


def _match_sequence(reader: DescriptorReader, sequence_index: int, ap_method: str) -> SequenceMatches:
    from hpdask.kernels.engines import get_engine

    images = reader.iter_images(sequence_index, range(len(IMAGES)))
    reference_rows = next(images)
    image_aps = []
    correct_masks = []
    for nearest_indices, distances in get_engine(reader.device).find_nearest(reference_rows, images, reader.metric):
        is_correct = nearest_indices == np.arange(len(reference_rows))
        correct_masks.append(is_correct)
        image_aps.append(compute_matching_ap(is_correct, distances, ap_method))
    return SequenceMatches(
        ap=np.reshape(image_aps, (len(NOISES), IMAGES_PER_NOISE)),
        is_correct=np.reshape(correct_masks, (len(NOISES), IMAGES_PER_NOISE, -1)),
    )


def _save_result(store: Store, result_path: str, sequences: list[SequenceMatches]) -> None:
    arrays = {
        "matching_ap": np.stack([matches.ap for matches in sequences]),
        "matching_success": np.stack([matches.is_correct.mean(axis=-1) for matches in sequences]),
        "matching_right": np.concatenate([matches.is_correct for matches in sequences], axis=-1),
        "patches": np.array([matches.is_correct.shape[-1] for matches in sequences]),
    }
    result_arrays.write_result(store, result_path, arrays)


def add_matching_tasks(graph: TaskGraph, reader: DescriptorReader, metadata: ResultMetadata) -> TaskRef:
    """Add the matching tasks, and return the one that saves the result."""
    sequence_tasks = [
        graph.add_task(
            "match-sequence",
            (metadata.result_path, sequence_index),
            _match_sequence,
            reader,
            sequence_index,
            metadata.ap,
            memory_bytes=reader.buffer_bytes + 6 * patch_count * reader.kernel_row_bytes + KERNEL_BYTES,
            read_bytes=reader.get_stored_bytes([sequence_index], len(IMAGES)),
        )
        for sequence_index, patch_count in enumerate(reader.patch_counts)
    ]
    mask_bytes = len(IMAGES) * sum(reader.patch_counts)
    graph.reduction_bytes.append(mask_bytes)
    return graph.add_task(
        "save-matching",
        metadata.result_path,
        _save_result,
        reader.store,
        metadata.result_path,
        sequence_tasks,
        memory_bytes=3 * mask_bytes,
    )
