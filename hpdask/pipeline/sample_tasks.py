"""Sampling task files for the stored patches, and making them the store's default tasks."""

import csv
import json
import logging
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from hpdask import locations, outputs
from hpdask.arguments import StrPath
from hpdask.errors import HpdaskError, translate_write_errors
from hpdask.execution.executors import create_executor
from hpdask.execution.resources import Resources
from hpdask.execution.task_graph import TaskGraph, unwrap_result
from hpdask.option_names import format_option
from hpdask.patches import builtin_descriptors
from hpdask.pipeline.ingest_graph import add_task_file_task
from hpdask.pipeline.options import check_seed
from hpdask.protocol import OFFICIAL_SEED, Split, task_sampling
from hpdask.protocol.task_sampling import TaskSizes
from hpdask.readers import task_files
from hpdask.store import maintenance, patch_sets, task_sets
from hpdask.store.backend import Store
from hpdask.store.patch_sets import PatchSet

logger = logging.getLogger("hpdask")


def write_task_files(directory: Path, split: Split, tables: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    """Write each table, by file stem. Its sequence columns hold indices into `split.test`."""
    sequence_names = np.array(split.test, object)
    for stem, table in tables.items():
        columns = [sequence_names[values] if name.startswith("s") else values for name, values in table.items()]
        with open(directory / f"{stem}_split-{split.name}.csv", "w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(table)
            writer.writerows(zip(*(column.tolist() for column in columns), strict=True))


def write_splits(directory: Path, splits: Iterable[Split]) -> None:
    content: dict[str, dict[str, object]] = {}
    for split in splits:
        content[split.name] = {"name": split.name, "test": split.test}
        if split.train:
            content[split.name]["train"] = split.train
    (directory / "splits").mkdir(exist_ok=True)
    (directory / "splits" / "splits.json").write_text(json.dumps(content, indent=1))


def find_textured_patches(patch_set: PatchSet, sequence: str) -> np.ndarray:
    """Return a mask of the `ref` patches that retrieval may use."""
    deviations = builtin_descriptors.compute_meanstd(patch_set.read_patches(sequence, 0))[:, 1]
    return deviations > task_sampling.FLAT_PATCH_STD


def _sample_split(directory: Path, split: Split, texture_masks: Mapping[str, np.ndarray], seed: int) -> TaskSizes:
    from hpdask.kernels.pair_sampling import sample_verification  # Numba is slow to import

    test_masks = [texture_masks[sequence] for sequence in split.test]
    patch_counts = np.array(list(map(len, test_masks)))
    sizes = task_sampling.scale_task_sizes(patch_counts.sum())
    retrieval_tables = task_sampling.sample_retrieval(test_masks, sizes, seed)
    verification_tables = sample_verification(patch_counts, sizes.pairs, seed)
    write_task_files(directory, split, retrieval_tables | verification_tables)
    query_count, distractor_count = (len(table["s"]) for table in retrieval_tables.values())
    return TaskSizes(sizes.pairs, query_count, distractor_count)


def _store_tasks(patch_set: PatchSet, directory: Path, splits: Mapping[str, Split], seed: int) -> None:
    graph = TaskGraph()
    keys = {}
    for split in splits.values():
        for task in task_files.TASK_FILE_STEMS:
            paths = tuple(task_files.find_task_files(task, split.name, directory))
            keys[split.name, task] = add_task_file_task(graph, patch_set.store, task, split, paths, None)
    with create_executor(Resources(threads=1), patch_set.store) as executor:
        results = executor.execute_graph("storing tasks", graph)
        task_rows = {
            split_name: {task: unwrap_result(results, keys[split_name, task]) for task in task_files.TASK_FILE_STEMS}
            for split_name in splits
        }
        task_sets.commit_sampled_tasks(task_sets.SampledTasks(patch_set, int(seed), splits, task_rows))


def _check_can_sample(patch_set: PatchSet) -> None:
    task_sampling.check_patch_counts(patch_set.patch_counts)
    if len(patch_set.sequences) == 1:
        logger.warning("with one sequence, retrieval has no distractors and scores 100; add sequences for a real score")


def sample_tasks(store: Store, *, seed: int, out: StrPath | None, forget: bool) -> dict[str, TaskSizes]:
    """Implement `hpdask.tasks`."""
    check_seed(seed)
    patch_set = patch_sets.require_patch_set(store)
    if forget:
        if out is not None or seed != OFFICIAL_SEED:
            raise HpdaskError(
                f"{format_option('seed')} and {format_option('out')} have no effect with "
                f"{format_option('forget', True)}, which samples no tasks; leave them out"
            )
        maintenance.delete_sampled_tasks(store)
        return {}
    _check_can_sample(patch_set)
    splits = task_sampling.make_splits(list(patch_set.sequences))
    with ExitStack() as stack:
        if out is None:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hpdask-")))
        else:
            directory = stack.enter_context(outputs.create_output_directory(locations.parse_location(out)))
        texture_masks = {sequence: find_textured_patches(patch_set, sequence) for sequence in patch_set.sequences}
        with translate_write_errors(directory):
            sizes = {name: _sample_split(directory, split, texture_masks, seed) for name, split in splits.items()}
            write_splits(directory, splits.values())
        _store_tasks(patch_set, directory, splits, seed)
    return sizes
