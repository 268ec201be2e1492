"""Finding a run's splits and their task rows, and checking a descriptor against them."""

import functools
import logging
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from hpdask import config
from hpdask.arguments import StrPath
from hpdask.errors import HpdaskError, translate_read_errors
from hpdask.execution.executors import Executor
from hpdask.execution.task_graph import unwrap_result
from hpdask.hashing import compute_digest, fingerprint_files
from hpdask.locations import Location
from hpdask.option_names import format_option
from hpdask.pipeline.ingest_graph import IngestGraphs, add_task_file_task, execute_plans
from hpdask.pipeline.splits import SplitSource, find_split_sources, load_split
from hpdask.pipeline.task_downloads import download_task_files
from hpdask.pipeline.validation_tasks import TaskSampling, ValidationTasks, add_sampling_task, require_validation_tasks
from hpdask.protocol import Split, official
from hpdask.protocol.validation import MIN_VALIDATION_SEQUENCES, VALIDATION_SUFFIX, make_validation_split
from hpdask.readers import image_stacks, splits, task_files
from hpdask.store import patch_sets, task_sets
from hpdask.store.backend import Store
from hpdask.store.descriptors import StoredDescriptor
from hpdask.store.task_origins import OFFICIAL_ORIGIN
from hpdask.store.task_sets import SampledTasks, TaskRows

logger = logging.getLogger("hpdask")

#: Where a split's task rows come from. None stands for the official download.
type TaskSource = SplitSource | ValidationTasks


@dataclass(frozen=True)
class UnreadTaskFiles:
    """One task's files, whose rows are not in the store."""

    paths: tuple[Location, ...]
    cache_key: str | None  # None if the files are too new to have a fingerprint


@dataclass(frozen=True)
class UncopiedTaskRows:
    """Sampled task rows that the run's store lacks, because it is a temporary one."""

    task_rows: TaskRows
    source_store: Store


type TaskInput = TaskRows | UnreadTaskFiles | UncopiedTaskRows | TaskSampling


@dataclass(frozen=True)
class SplitInput:
    """A split before ingest. Matching has no entry in `task_inputs`, since it needs no task rows."""

    split: Split
    source: TaskSource
    task_inputs: Mapping[str, TaskInput]


@dataclass(frozen=True)
class SplitTasks:
    """A split with the rows of its tasks."""

    split: Split
    source: TaskSource
    task_rows: Mapping[str, TaskRows]

    @property
    def has_official_test(self) -> bool:
        if isinstance(self.source, SampledTasks | ValidationTasks) or not splits.has_official_test(self.split):
            return False
        return all(rows.is_official for rows in self.task_rows.values())

    @property
    def origin(self) -> str:
        """The source of the tasks, as ResultMetadata records it."""
        if self.has_official_test and not official.is_train_edited(self.split.name, self.split.train):
            return OFFICIAL_ORIGIN
        return self.source.origin if isinstance(self.source, SampledTasks | ValidationTasks) else str(self.source)


def _get_default_split_name(store: Store, sources: Mapping[str, SplitSource]) -> str:
    if isinstance(sources.get("full"), SampledTasks):
        return "full"
    has_task_directory = any(isinstance(source, Location) for source in sources.values())
    patch_set = None if has_task_directory else patch_sets.find_patch_set(store)
    if patch_set and patch_set.is_cut:
        raise HpdaskError(
            f"the patches in {store.url} have no tasks yet; `hpdask tasks` samples them. "
            f"For descriptors of the benchmark's own patches, give {format_option('split')}"
        )
    if patch_set and not patch_set.sequences.keys() >= set(official.SPLITS["a"].test):
        logger.warning("the stored patches lack sequences of split a; `hpdask tasks` samples tasks for the stored ones")
    return "a"


def _find_split(store: Store, name: str, sources: Mapping[str, SplitSource]) -> tuple[Split, TaskSource]:
    parent_name = name.removesuffix(VALIDATION_SUFFIX)
    if name in sources or parent_name not in sources:
        source = sources.get(name, next(iter(sources.values())))  # the first source reports an unknown name
        return load_split(name, source), source
    split = make_validation_split(load_split(parent_name, sources[parent_name]))
    if split is None:
        raise HpdaskError(
            f"there is no split {name}: a validation split needs at least {MIN_VALIDATION_SEQUENCES} train sequences "
            f"that are not test sequences, and split {parent_name} has fewer"
        )
    return split, require_validation_tasks(store, split)


def find_splits(store: Store, names: Sequence[str], tasks_dir: StrPath | None) -> list[tuple[Split, TaskSource]]:
    """Return the named splits, or the default one, each with the source of its tasks."""
    sources = find_split_sources(store, tasks_dir)
    return [_find_split(store, name, sources) for name in names or [_get_default_split_name(store, sources)]]


def _resolve_task_files(
    store: Store, task: str, split: Split, directory: Location, verifies: bool
) -> TaskRows | UnreadTaskFiles:
    with translate_read_errors():
        paths = tuple(task_files.find_task_files(task, split.name, directory))
        fingerprint = fingerprint_files(paths)
    cache_key = compute_digest(fingerprint, str(directory), split.test) if fingerprint else None
    cached_rows = (
        task_sets.find_cached_rows(store, cache_key, verifies=verifies) if cache_key and store.exists() else None
    )
    return cached_rows or UnreadTaskFiles(paths, cache_key)


def _resolve_official_files(store: Store, task: str, split: Split, verifies: bool) -> TaskRows | UnreadTaskFiles:
    """Download missing files. Verifying those that are present is needed only if their rows are not stored."""
    file_names = task_files.get_file_names(task, split.name)
    directory = config.get_tasks_directory()
    download_task_files(file_names, directory, verify=False)
    task_input = _resolve_task_files(store, task, split, directory, verifies)
    if isinstance(task_input, TaskRows) and task_input.is_official:
        return task_input
    download_task_files(file_names, directory, verify=True)
    return _resolve_task_files(store, task, split, directory, verifies)


def _resolve_validation_task(store: Store, sampling: TaskSampling, verifies: bool) -> TaskInput:
    patch_store = sampling.patch_set.store
    task_rows = task_sets.find_cached_rows(patch_store, sampling.cache_key, verifies=verifies or store != patch_store)
    if task_rows is None:
        return sampling
    return task_rows if store == patch_store else UncopiedTaskRows(task_rows, patch_store)


def _resolve_task(store: Store, task: str, split: Split, source: TaskSource, verifies: bool) -> TaskInput:
    if source is None:
        return _resolve_official_files(store, task, split, verifies)
    if isinstance(source, Location):
        return _resolve_task_files(store, task, split, source, verifies)
    if isinstance(source, ValidationTasks):
        return _resolve_validation_task(store, TaskSampling(source.patch_set, split, task), verifies)
    task_rows = source.task_rows[split.name][task]
    if store == source.patch_set.store and task_sets.has_task_rows(store, task_rows, verifies=verifies):
        return task_rows
    return UncopiedTaskRows(task_rows, source.patch_set.store)


def resolve_split(
    store: Store, split: Split, source: TaskSource, tasks: Sequence[str], *, verifies: bool = False
) -> SplitInput:
    """Without `verifies`, stored rows are not read, since a run whose results are all cached does not need them."""
    task_inputs = {task: _resolve_task(store, task, split, source, verifies) for task in tasks if task != "matching"}
    return SplitInput(split, source, task_inputs)


def schedule_split(executor: Executor, graphs: IngestGraphs, split_input: SplitInput) -> dict[str, Hashable]:
    """Add the tasks that store the split's missing task rows, and return their output keys by task."""
    keys = {}
    for task, task_input in split_input.task_inputs.items():
        if isinstance(task_input, UnreadTaskFiles):
            fingerprint_function = functools.partial(fingerprint_files, task_input.paths)
            on_client = not executor.workers_can_read(fingerprint_function)
            with graphs.select_graph(fingerprint_function, on_client=on_client) as graph:
                keys[task] = add_task_file_task(
                    graph, executor.store, task, split_input.split, task_input.paths, task_input.cache_key
                )
        elif isinstance(task_input, UncopiedTaskRows):
            task_rows = task_input.task_rows
            with graphs.select_graph(None, on_client=not executor.workers_can_read(None)) as graph:
                copy_task = graph.add_task(
                    "copy-tasks",
                    task_rows.digest,
                    task_sets.copy_task_rows,
                    task_input.source_store,
                    executor.store,
                    task_rows,
                    memory_bytes=24 * sum(task_rows.row_counts),
                )
                keys[task] = graph.add_output(copy_task)
        elif isinstance(task_input, TaskSampling):
            with graphs.select_graph(None, on_client=not executor.workers_can_read(None)) as graph:
                keys[task] = add_sampling_task(graph, executor.store, task_input)
    return keys


def repair_task_rows(executor: Executor, split_inputs: Sequence[SplitInput]) -> None:
    """Verify the task rows that were found in the store, and store the damaged ones again."""
    graphs = IngestGraphs()
    keys: list[Hashable] = []
    for split_input in split_inputs:
        tasks = [task for task, task_input in split_input.task_inputs.items() if isinstance(task_input, TaskRows)]
        verified_input = resolve_split(executor.store, split_input.split, split_input.source, tasks, verifies=True)
        keys += schedule_split(executor, graphs, verified_input).values()
    results = execute_plans(executor, executor.plan_jobs(*graphs.list_jobs()))
    for key in keys:
        unwrap_result(results, key)


def _check_describes_patches(
    source: SampledTasks | ValidationTasks, descriptor: StoredDescriptor, split: Split
) -> None:
    patch_set = source.patch_set
    # A validation split needs the patches of its test sequences only.
    stored_train = [name for name in split.train if name in descriptor.sequences and name in patch_set.sequences]
    remedy = f"give {format_option('tasks_dir')} for other patches"
    if isinstance(source, ValidationTasks):
        remedy = f"split {split.name} needs a {format_option('store')} with the patches that were described"
    for sequence in (*split.test, *stored_train):
        if patch_set.matches_descriptor(descriptor, [sequence]):
            continue
        if descriptor.is_described(sequence):
            raise HpdaskError(f"{descriptor.name} describes patches that have since been replaced; describe them again")
        raise HpdaskError(
            f"{os.path.join(descriptor.origin or '', sequence)} has {descriptor.sequences[sequence].patch_count} rows "
            f"in each image, but the tasks were sampled for {patch_set.patch_counts[sequence]} patches there; {remedy}"
        )


def check_descriptor_fits(split_tasks: SplitTasks, descriptor: StoredDescriptor) -> None:
    """Raise unless the descriptor has a row for every patch that the tasks refer to."""
    split = split_tasks.split
    if isinstance(split_tasks.source, SampledTasks | ValidationTasks):
        _check_describes_patches(split_tasks.source, descriptor, split)
        return
    directory = split_tasks.source or config.get_tasks_directory()
    patch_counts = [descriptor.sequences[sequence].patch_count for sequence in split.test]
    max_indices = [index for rows in split_tasks.task_rows.values() for index, _, _ in rows.max_patch_indices]
    shapes = [(patch_count, descriptor.dim) for patch_count in patch_counts]
    image_stacks.check_not_transposed(descriptor.origin, shapes, max_indices or [0])
    for sequence_index, (sequence, patch_count) in enumerate(zip(split.test, patch_counts, strict=True)):
        if split_tasks.has_official_test:
            mismatch = image_stacks.find_patch_count_mismatch(descriptor.origin, sequence, patch_count)
            if mismatch:
                raise HpdaskError(mismatch)
        for rows in split_tasks.task_rows.values():
            patch_index, file_name, line_number = rows.max_patch_indices[sequence_index]
            if patch_index >= patch_count:
                raise HpdaskError(
                    f"{directory / file_name}, line {line_number}: patch {patch_index} of {sequence} is out of range, "
                    f"since {os.path.join(descriptor.origin or '', sequence)} has {patch_count} rows "
                    "and patches count from 0"
                )
