"""Reading inputs to their end, to list every problem without scoring or writing anything."""

import functools
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from hpdask import locations
from hpdask.errors import ErrorCollector, HpdaskError
from hpdask.execution.executors import Executor, create_executor
from hpdask.execution.resources import Resources
from hpdask.execution.task_graph import MIB, TaskGraph
from hpdask.locations import Location
from hpdask.pipeline.options import check_unset, parse_delimiter
from hpdask.pipeline.path_kinds import PathKind, contains_task_files, detect_path_kind, find_photograph_directories
from hpdask.pipeline.source_specs import SourceSpec, StoredName, check_delimiter_is_used, parse_sources
from hpdask.protocol import official
from hpdask.protocol.patches import MAX_STRIP_PATCHES, PATCH_SIZE
from hpdask.readers import (
    descriptor_sources,
    image_stacks,
    patch_strips,
    photographs,
    sequence_directories,
    splits,
    task_files,
)
from hpdask.readers.descriptor_sources import DescriptorSource, SequenceBatch
from hpdask.readers.distractor_files import DistractorFile
from hpdask.readers.patch_strips import StripFiles
from hpdask.store import integrity
from hpdask.store.backend import Store


class _SequenceReport(NamedTuple):
    shape: tuple[int, ...]  # images, patches, dim
    problems: list[str]


def _add_all(errors: ErrorCollector, messages: Iterable[str]) -> None:
    for message in messages:
        errors.add(message)


def _run_in_parallel[Result](executor: Executor, calls: Sequence[tuple[Callable[[], Result], int]]) -> list[Result]:
    """Return the result of each call. Each comes with the bytes that it takes."""
    graph = TaskGraph()
    for index, (call, memory_bytes) in enumerate(calls):
        graph.add_output(graph.add_task("check", index, call, memory_bytes=memory_bytes + 8 * MIB))
    return list(executor.execute_graph("checking", graph, on_client=True, writes_store=False).values())


def _read_batch(batch: SequenceBatch) -> dict[str, _SequenceReport]:
    reports = {}
    try:
        for name, rows, problems in descriptor_sources.read_sequences(batch.source, batch.sequences):
            reports[name] = _SequenceReport(rows.shape, problems)
    except HpdaskError as error:
        return dict.fromkeys(batch.sequences, _SequenceReport((), [str(error)])) | reports
    return reports


def _find_unofficial_patch_counts(origin: str | None, shapes: Mapping[str, tuple[int, int]]) -> list[str]:
    """Report sequences with the wrong patch count, if most sequences have the official one."""
    official_names = [name for name in shapes if name in official.PATCH_COUNTS]
    mismatches = {}
    for name in official_names:
        if mismatch := image_stacks.find_patch_count_mismatch(origin, name, shapes[name][0]):
            mismatches[name] = mismatch
    exact_names = official.EXACT_COUNT_SEQUENCES.intersection(official_names)
    is_other_data_set = 2 * len(mismatches.keys() & exact_names) >= len(exact_names)
    return [] if is_other_data_set else list(mismatches.values())


def _check_descriptor(executor: Executor, source: DescriptorSource, errors: ErrorCollector) -> None:
    names = source.list_sequences()
    estimates = descriptor_sources.estimate_shapes(source, names)
    # Reading a sequence reports the same error.
    estimated_shapes = {name: shape for name, shape in estimates.items() if not isinstance(shape, HpdaskError)}
    largest_shape = max(estimated_shapes.values(), key=math.prod, default=(0, 0))
    batches = descriptor_sources.split_into_batches(source, dict.fromkeys(names, largest_shape) | estimated_shapes)
    calls = [(functools.partial(_read_batch, batch), batch.memory_bytes) for batch in batches]
    reports = ChainMap(*_run_in_parallel(executor, calls))
    shapes = {}
    for name in names:
        shape, problems = reports[name]
        _add_all(errors, problems)
        if not problems:
            shapes[name] = (shape[1], shape[2])
    width_mismatches = image_stacks.find_width_mismatches(source.origin, shapes)
    _add_all(errors, width_mismatches or _find_unofficial_patch_counts(source.origin, shapes))


def _read_strip_batch(batch: Sequence[StripFiles]) -> list[str]:
    errors = ErrorCollector()
    with errors.collect(), patch_strips.open_strip_reader(batch[0].root) as open_sequence:
        for files in batch:
            _add_all(errors, files.list_problems(open_sequence(files)))
    return errors.messages


def _check_patches(executor: Executor, path: Location, errors: ErrorCollector) -> None:
    sequences = patch_strips.list_strip_sequences(path)
    with errors.collect():
        sequence_directories.check_unique_names([(files.name, files.directory) for files in sequences])
    decoding_bytes = 2 * MAX_STRIP_PATCHES * PATCH_SIZE**2
    calls = [
        (functools.partial(_read_strip_batch, batch), decoding_bytes + max(files.buffered_bytes for files in batch))
        for batch in patch_strips.split_into_batches(sequences)
    ]
    for problems in _run_in_parallel(executor, calls):
        _add_all(errors, problems)


def _check_split_files(directory: Location, split_name: str, errors: ErrorCollector) -> None:
    """Check every task of the split that has at least one file in `directory`."""
    split = splits.load_split(split_name, directory)
    present_names = set(map(str.lower, locations.list_directory(directory)))
    for task in task_files.TASK_FILE_STEMS:
        file_names = task_files.get_file_names(task, split_name)
        if present_names.isdisjoint(map(str.lower, file_names)):
            continue
        for file_name in file_names:
            with errors.collect():
                path = task_files.find_task_file(file_name, task, split_name, directory)
                task_files.read_task_file(task, split, file_name, path)


def _check_task_files(directory: Location, errors: ErrorCollector) -> None:
    for split_name in splits.list_split_names(directory):
        with errors.collect():
            _check_split_files(directory, split_name, errors)


def _check_distractors(path: Location, errors: ErrorCollector) -> None:
    file = DistractorFile.from_path(str(path.resolve()))
    for block_index in range(file.block_count):
        with errors.collect():
            file.read_block(block_index)


def _check_photographs(directory: Location, errors: ErrorCollector) -> None:
    for sequence in photographs.list_photograph_sequences(directory):
        for path in sequence.photographs:
            with errors.collect():
                photographs.read_grayscale(path)
        for path in sequence.homographies:
            with errors.collect():
                photographs.read_homography(path)


def _check_path(executor: Executor, path: Location, delimiter: str | None, errors: ErrorCollector) -> None:
    match detect_path_kind(path):
        case PathKind.STORE:
            _add_all(errors, integrity.find_damage(Store.from_location(str(path)).require_existing()))
        case PathKind.DISTRACTORS:
            _check_distractors(path, errors)
        case PathKind.PATCHES:
            _check_patches(executor, path, errors)
            if contains_task_files(path):
                _check_task_files(path, errors)
        case PathKind.TASK_FILES:
            _check_task_files(path, errors)
        case PathKind.PHOTOGRAPHS:
            for directory in find_photograph_directories(path):
                with errors.collect():
                    _check_photographs(directory, errors)
        case PathKind.DESCRIPTOR:
            _check_descriptor(executor, descriptor_sources.open_source(path, delimiter), errors)


def _check_source(executor: Executor, spec: SourceSpec, delimiter: str | None, errors: ErrorCollector) -> None:
    source = spec.source
    store = executor.store
    if isinstance(source, Location):
        _check_path(executor, source, delimiter, errors)
    elif isinstance(source, DescriptorSource):
        _check_descriptor(executor, source, errors)
    elif isinstance(source, StoredName):
        if not store.exists():
            raise HpdaskError(f"{source.name} does not exist, and there is no store at {store.url} that could hold it")
        _add_all(errors, integrity.find_damage(store, source.name))


def check_sources(sources: Sequence[object], store: Store, resources: Resources, delimiter: str | None) -> list[str]:
    """Implement `hpdask.check`."""
    delimiter = parse_delimiter(delimiter)
    specs = [spec for source in sources for spec in parse_sources([source], None)]
    check_delimiter_is_used(delimiter, specs)
    if all(isinstance(spec.source, StoredName) for spec in specs):
        check_unset({"threads": resources.threads, "memory_limit": resources.memory_limit}, "only the store is checked")
    if not specs:
        return integrity.find_damage(store.require_existing())
    errors = ErrorCollector()
    with create_executor(resources, store) as executor:
        for spec in specs:
            with errors.collect():
                _check_source(executor, spec, delimiter, errors)
    return errors.messages
