"""Making new patches the store's patch set, from strips or from photographs."""

import functools
import logging
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from hpdask import locations
from hpdask.errors import DamagedStoreError, ErrorCollector, HpdaskError, translate_read_errors
from hpdask.execution.executors import Executor
from hpdask.execution.task_graph import TaskGraph, unwrap_result
from hpdask.hashing import fingerprint_files
from hpdask.locations import Location
from hpdask.option_names import format_option
from hpdask.pipeline import patch_graph
from hpdask.pipeline.options import check_seed
from hpdask.protocol import NOISES
from hpdask.protocol.patches import MAX_STRIP_PATCHES
from hpdask.readers import patch_strips, photographs, sequence_directories
from hpdask.store import descriptors, maintenance, patch_sets
from hpdask.store.backend import Store
from hpdask.store.patch_sets import PatchSet, StripMetadata
from hpdask.text import format_count

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger("hpdask")

#: Adds the tasks and returns each sequence's output key, given the strips that the sequences may not differ from.
type AddTasks = Callable[[TaskGraph, Mapping[str, StripMetadata]], Mapping[str, Hashable]]


def _find_previous(store: Store) -> PatchSet | None:
    store.exists()  # rejects a directory that is not a store, or whose marker is damaged
    with suppress(DamagedStoreError):  # storing the patches again repairs the damage
        return patch_sets.find_patch_set(store)
    return None


def _report_replacement(patch_set: PatchSet) -> None:
    stale_names = []
    stored_descriptors, _ = descriptors.list_descriptors(patch_set.store)
    for descriptor in stored_descriptors:
        described = filter(descriptor.is_described, descriptor.sequences.keys() & patch_set.sequences.keys())
        if not patch_set.matches_descriptor(descriptor, described):
            stale_names.append(descriptor.name)
    logger.info("the earlier patches are replaced, and their sampled tasks and the scores on those are withdrawn")
    if stale_names:
        logger.warning("%s came from the earlier patches; run `hpdask describe` again", ", ".join(stale_names))


def _replace_patch_set(previous: PatchSet | None, patch_set: PatchSet) -> None:
    if previous and previous.digest != patch_set.digest:
        maintenance.withdraw_results(previous)
        patch_sets.commit_patch_set(patch_set)
        _report_replacement(patch_set)
    else:
        patch_sets.commit_patch_set(patch_set)
    sequence_count = format_count(len(patch_set.sequences), "sequence")
    logger.info("stored %s with %s patches in each image", sequence_count, f"{sum(patch_set.patch_counts.values()):,}")


def _build_patch_set(
    executor: Executor,
    names: Collection[str],
    add_tasks: AddTasks,
    *,
    paths: Sequence[Location],
    sample_file: Location,
    overwrite: bool,
    is_cut: bool,
) -> PatchSet:
    """Run each sequence's task, on the workers if they can read `sample_file`. Commit every sequence or none."""
    previous = _find_previous(executor.store)
    protected = None if overwrite else previous
    if protected and protected.sequences.keys() != set(names):
        raise patch_sets.make_patch_set_conflict_error(protected)
    graph = TaskGraph()
    fingerprint_function = functools.partial(fingerprint_files, [sample_file])
    with graph.read_files(fingerprint_function):
        keys = add_tasks(graph, protected.sequences if protected else {})
    with translate_read_errors():
        on_client = not executor.workers_can_read(fingerprint_function)
    results = executor.execute_graph("cutting" if is_cut else "ingesting", graph, on_client=on_client)
    errors = ErrorCollector()
    written = errors.map_inputs(functools.partial(unwrap_result, results), dict(sorted(keys.items())))
    for sequence in written.values():
        for warning in sequence.warnings:
            logger.warning("%s", warning)
    errors.raise_if_any()
    sequences = {name: sequence.strips for name, sequence in written.items()}
    if protected and not all(sequences.values()):
        raise patch_sets.make_patch_set_conflict_error(protected)
    patch_set = PatchSet(executor.store, sequences, ", ".join(str(path.resolve()) for path in paths), is_cut)
    _replace_patch_set(previous, patch_set)
    return patch_set


def ingest_strips(executor: Executor, paths: Sequence[Location], *, overwrite: bool) -> None:
    sequences = [files for path in paths for files in patch_strips.list_strip_sequences(path)]
    sequence_directories.check_unique_names([(files.name, files.directory) for files in sequences])
    errors = ErrorCollector()
    patch_counts: dict[str, int] = {}
    for root in dict.fromkeys(files.root for files in sequences):
        root_sequences = {files.name: files for files in sequences if files.root == root}
        with patch_strips.open_strip_reader(root) as open_sequence:
            patch_counts |= errors.map_inputs(lambda files: files.count_patches(open_sequence(files)), root_sequences)
    errors.raise_if_any()

    def add_tasks(graph: TaskGraph, protected: Mapping[str, StripMetadata]) -> dict[str, Hashable]:
        return patch_graph.add_strip_tasks(graph, executor.store, sequences, patch_counts, protected)

    first = sequences[0]
    sample_file = first.get_path("ref.png") if first.root.is_dir() else first.root
    _build_patch_set(
        executor, patch_counts, add_tasks, paths=paths, sample_file=sample_file, overwrite=overwrite, is_cut=False
    )


def cut_photographs(
    executor: Executor, directories: Sequence[str], *, seed: int, max_patches: int, overwrite: bool
) -> PatchSet:
    check_seed(seed)
    if not isinstance(max_patches, int) or not 2 <= max_patches <= MAX_STRIP_PATCHES:
        raise HpdaskError(f"{format_option('max_patches', max_patches)} must be from 2 to {MAX_STRIP_PATCHES:,}")
    if not directories:
        raise HpdaskError("give at least one directory of photographs")
    paths = [locations.parse_location(directory) for directory in directories]
    sequences = [sequence for path in paths for sequence in photographs.list_photograph_sequences(path)]
    sequence_directories.check_unique_names([(sequence.name, sequence.directory) for sequence in sequences])
    errors = ErrorCollector()
    for sequence in sequences:  # so that an invalid homography is reported before any work
        with errors.collect(sequence.name):
            for path in sequence.homographies:
                photographs.read_homography(path)
    errors.raise_if_any()

    def add_tasks(graph: TaskGraph, protected: Mapping[str, StripMetadata]) -> dict[str, Hashable]:
        return {
            sequence.name: patch_graph.add_extraction_task(
                graph, executor.store, sequence, seed, max_patches, protected.get(sequence.name)
            )
            for sequence in sequences
        }

    names = [sequence.name for sequence in sequences]
    sample_file = sequences[0].photographs[0]
    return _build_patch_set(
        executor, names, add_tasks, paths=paths, sample_file=sample_file, overwrite=overwrite, is_cut=True
    )


def tabulate_overlaps(patch_set: PatchSet) -> "pd.DataFrame":
    """Return each sequence's patch count, and its median overlap at each noise level."""
    import pandas as pd

    rows = []
    for name, patch_count in patch_set.patch_counts.items():
        overlaps_by_noise = np.asarray(patch_set.read_overlaps(name))[1:].reshape(len(NOISES), -1)
        rows.append((name, patch_count, *np.median(overlaps_by_noise, axis=1)))
    return pd.DataFrame(rows, columns=["sequence", "patches", *NOISES]).set_index("sequence")
