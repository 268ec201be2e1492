"""The tasks of a validation split, which are sampled from the stored patches on first use.

Their rows are cached like those of parsed task files. So they never become the store's default tasks, and a run samples
the same rows again if they are missing or corrupt.
"""

import tempfile
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hpdask.errors import HpdaskError, translate_write_errors
from hpdask.execution.task_graph import MIB, TaskGraph
from hpdask.hashing import compute_digest
from hpdask.option_names import format_option
from hpdask.pipeline.descriptor_scan import format_names
from hpdask.pipeline.ingest_graph import ingest_task_files
from hpdask.protocol import Split, task_sampling, validation
from hpdask.protocol.patches import PATCH_SIZE
from hpdask.protocol.task_sampling import TaskSizes
from hpdask.readers import task_files
from hpdask.store import leases, patch_sets, task_origins, task_sets
from hpdask.store.backend import Store
from hpdask.store.patch_sets import PatchSet
from hpdask.store.task_sets import TaskRows

#: The memory of a sampling task, including the libraries that it imports, without the patches that it reads.
_SAMPLING_BYTES = 96 * MIB


@dataclass(frozen=True)
class ValidationTasks:
    """The source of a validation split's tasks."""

    patch_set: PatchSet

    @property
    def origin(self) -> str:
        """The task origin of results on these tasks."""
        return task_origins.format_validation_origin(self.patch_set, validation.SEED)


@dataclass(frozen=True)
class TaskSampling:
    """All that determines the rows of one task of a validation split."""

    patch_set: PatchSet
    split: Split
    task: str

    @property
    def patch_counts(self) -> np.ndarray:
        return np.array([self.patch_set.sequences[sequence].patch_count for sequence in self.split.test])

    @property
    def sizes(self) -> TaskSizes:
        sizes = task_sampling.scale_task_sizes(int(self.patch_counts.sum()))
        return sizes._replace(pairs=min(sizes.pairs, validation.MAX_PAIRS))

    @property
    def cache_key(self) -> str:
        return compute_digest(self.patch_set.digest, self.split.test, self.task, self.sizes, validation.SEED)


def require_validation_tasks(store: Store, split: Split) -> ValidationTasks:
    """Raise unless `store` has patches to sample from, in every test sequence of the validation split `split`."""
    patch_set = patch_sets.find_patch_set(store)
    patch_counts = patch_set.patch_counts if patch_set else {}
    missing = [sequence for sequence in split.test if sequence not in patch_counts]
    if patch_set is None or missing:
        raise HpdaskError(
            f"the tasks of split {split.name} are sampled from stored patches, and {store.url} has no patches of "
            f"{format_names(missing)}; store them with `hpdask ingest PATCHES` (`hpdask fetch patches` downloads the "
            f"benchmark's), or give the {format_option('store')} that has them"
        )
    task_sampling.check_patch_counts({sequence: patch_counts[sequence] for sequence in split.test})
    return ValidationTasks(patch_set)


def _sample_task_rows(sampling: TaskSampling, run_store: Store) -> TaskRows:
    """Store the rows beside the patches, and also in `run_store` if that is a temporary one."""
    # Numba and OpenCV are slow to import.
    from hpdask.kernels.pair_sampling import sample_verification
    from hpdask.pipeline import sample_tasks

    patch_set = sampling.patch_set
    split = replace(sampling.split, name="validation")  # a user's split name may be invalid in a file name
    if sampling.task == "retrieval":
        texture_masks = [sample_tasks.find_textured_patches(patch_set, sequence) for sequence in split.test]
        tables = task_sampling.sample_retrieval(texture_masks, sampling.sizes, validation.SEED)
    else:
        tables = sample_verification(sampling.patch_counts, sampling.sizes.pairs, validation.SEED)
    with tempfile.TemporaryDirectory(prefix="hpdask-") as directory, leases.hold_lease(patch_set.store):
        with translate_write_errors(directory):
            sample_tasks.write_task_files(Path(directory), split, tables)
        paths = task_files.find_task_files(sampling.task, split.name, Path(directory))
        task_rows = ingest_task_files(patch_set.store, sampling.task, split, paths, sampling.cache_key)
        if run_store != patch_set.store:
            task_sets.copy_task_rows(patch_set.store, run_store, task_rows)
    return task_rows


def add_sampling_task(graph: TaskGraph, run_store: Store, sampling: TaskSampling) -> Hashable:
    """Return the output key of the stored TaskRows. A later run finds them under `sampling.cache_key`."""
    patch_bytes = PATCH_SIZE**2 if sampling.task == "retrieval" else 0
    graph_task = graph.add_task(
        "sample-tasks",
        (sampling.task, sampling.split.name),
        _sample_task_rows,
        sampling,
        run_store,
        memory_bytes=_SAMPLING_BYTES + 2 * patch_bytes * int(sampling.patch_counts.max()),
        read_bytes=patch_bytes * int(sampling.patch_counts.sum()),
    )
    return graph.add_output(graph_task)
