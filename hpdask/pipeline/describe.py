"""Computing and storing descriptors of the stored patches."""

import logging
import os
import uuid
from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpdask.arguments import to_string_list
from hpdask.errors import ErrorCollector, HpdaskError
from hpdask.execution.executors import Executor, create_executor
from hpdask.execution.resources import Resources
from hpdask.execution.task_graph import TaskGraph, unwrap_result
from hpdask.option_names import format_option
from hpdask.patches.batch_options import BatchOptions
from hpdask.patches.builtin_descriptors import BUILTINS
from hpdask.patches.model_loader import ModelLoader
from hpdask.patches.models import Model
from hpdask.pipeline import builtin_graph, model_sources
from hpdask.pipeline.descriptor_commit import UncommittedDescriptor, commit_with_distance, merge_sequences
from hpdask.pipeline.evaluation_inputs import find_train_split, list_required_sequences
from hpdask.pipeline.ingest_graph import SequenceToRead, add_sequence_tasks, unwrap_sequence
from hpdask.pipeline.model_arguments import CheckpointFiles, parse_model_argument
from hpdask.pipeline.model_sources import ModelSource, RemoteModel
from hpdask.pipeline.options import EvaluationOptions, assign_distances, check_unset
from hpdask.pipeline.source_specs import check_unique_names, flatten_arguments
from hpdask.pipeline.task_sets import find_splits
from hpdask.pipeline.user_metadata import assign_metadata, store_metadata
from hpdask.store import descriptors, patch_sets
from hpdask.store.backend import Store
from hpdask.store.descriptors import SequenceMetadata, StoredDescriptor
from hpdask.store.patch_sets import PatchSet
from hpdask.text import format_count

logger = logging.getLogger("hpdask")

#: A built-in's name, or a model.
type Describer = str | ModelLoader


@dataclass(frozen=True)
class DescribeRequest:
    name: str
    describer: Describer
    distance: str | None
    is_shared_distance: bool
    patch_set: PatchSet
    sequences: Sequence[str]
    overwrite: bool

    @property
    def origin(self) -> str | None:
        if isinstance(self.describer, str):
            return f"built-in {self.describer}"
        return self.describer.origin

    def load_previous(self) -> StoredDescriptor | None:
        """Return what the same describer stored under this name. Raise if other data is there, unless `overwrite`."""
        previous = descriptors.load_partial_descriptor(self.patch_set.store, descriptors.check_name(self.name))
        if previous is None or (previous.origin and previous.origin == self.origin):
            return previous
        if not self.overwrite:
            raise descriptors.make_name_conflict_error(previous)
        return None

    def commit(self, descriptor: StoredDescriptor, default_distance: str | None) -> None:
        uncommitted = UncommittedDescriptor(descriptor, self.sequences, needs_commit=True)
        distance = self.distance or default_distance
        commit_with_distance(self.patch_set.store, uncommitted, distance, is_shared_option=self.is_shared_distance)


def _parse_describer(argument: object, name: str | None, checkpoints: CheckpointFiles) -> tuple[str, Describer]:
    if isinstance(argument, str | os.PathLike):
        prefix_name, _, text = os.fspath(argument).rpartition("=")
        if text.lower() in BUILTINS:
            return name or prefix_name or text.lower(), text.lower()
        if parsed := parse_model_argument(os.fspath(argument)):
            default_name, loader = parsed
            return name or default_name, loader
        checkpoints.check_is_not_checkpoint(Path(argument))
        raise HpdaskError(
            f"{text!r} is neither a built-in ({', '.join(BUILTINS)}), nor NAME=module:function, nor NAME=file.pt2; "
            f"a checkpoint goes to {format_option('weights')}"
        )
    if not callable(argument):
        raise HpdaskError(f"a model is a function or a torch.nn.Module, not {type(argument).__name__}")
    if name is None:
        raise HpdaskError("a model needs a name to be stored; give name=")
    return name, ModelLoader(argument)


def _check_has_patches(patch_set: PatchSet, sequences: Sequence[str], split_name: str, remedy: str) -> None:
    if missing := [sequence for sequence in sequences if sequence not in patch_set.sequences]:
        raise HpdaskError(f"the stored patches lack {missing[0]}, of split {split_name}; {remedy}")


def _select_sequences(patch_set: PatchSet, split_names: Sequence[str]) -> list[str]:
    if not split_names:
        return list(patch_set.sequences)
    sequences: list[str] = []
    for split, _ in find_splits(patch_set.store, split_names, None):
        _check_has_patches(patch_set, split.test, split.name, f"leave out {format_option('split')}")
        sequences += split.test
    return list(dict.fromkeys(sequences))


def _find_finished_sequences(request: DescribeRequest) -> dict[str, SequenceMetadata]:
    """Return the intact sequences that an earlier run of this built-in computed from the same patches."""
    store = request.patch_set.store
    previous = request.load_previous() or StoredDescriptor(request.name, {})
    finished = {}
    for sequence, strips in request.patch_set.sequences.items():
        fingerprint = builtin_graph.make_builtin_fingerprint(str(request.describer), strips)
        metadata = previous.sequences.get(sequence) if previous.fingerprints.get(sequence) == fingerprint else None
        metadata = metadata or builtin_graph.load_finished_sequence(store, fingerprint)
        if metadata and descriptors.has_sequence(store, metadata):
            finished[sequence] = metadata
    return finished


def _describe_with_builtins(
    executor: Executor, requests: Mapping[str, DescribeRequest], errors: ErrorCollector
) -> None:
    """Compute all the built-ins in one graph, in which SIFT and RootSIFT share their tasks."""
    finished_by_name = errors.map_inputs(_find_finished_sequences, requests)
    graph = TaskGraph()
    keys_by_name = {}
    for name, finished in finished_by_name.items():
        request = requests[name]
        missing = [sequence for sequence in request.sequences if sequence not in finished]
        if finished and missing:
            logger.info("%s: resuming, with %s to go", name, format_count(len(missing), "sequence"))
        keys_by_name[name] = {
            sequence: builtin_graph.add_builtin_tasks(graph, request.patch_set, sequence, str(request.describer))
            for sequence in missing
        }
    results = executor.execute_graph("describing", graph)

    def commit_builtin(request: DescribeRequest) -> None:
        builtin_name = str(request.describer)
        computed = {sequence: unwrap_result(results, key) for sequence, key in keys_by_name[request.name].items()}
        sequences = finished_by_name[request.name] | computed
        fingerprints = {
            sequence: builtin_graph.make_builtin_fingerprint(builtin_name, request.patch_set.sequences[sequence])
            for sequence in sequences
        }
        descriptor = StoredDescriptor(request.name, sequences, origin=request.origin, fingerprints=fingerprints)
        request.commit(descriptor, BUILTINS[builtin_name].distance)

    errors.map_inputs(commit_builtin, requests)


def _prepare_model(
    executor: Executor, loader: ModelLoader, batch_options: BatchOptions, stack: ExitStack
) -> Model | RemoteModel:
    if executor.is_remote or executor.local_worker_count > 0:
        if batch_options.preprocess is not None:
            logger.warning(
                "the workers have no copy of %s, so the model runs in this process", format_option("preprocess")
            )
        elif not loader.is_in_memory and executor.workers_can_read(loader.compute_fingerprint):
            return RemoteModel(loader, batch_options, uuid.uuid4().hex, loader.compute_fingerprint())
        else:
            files = "source or weights" if loader.weights_path else "source"
            logger.warning("the workers have no copy of the model's %s, so it runs in this process", files)
    return model_sources.start_model(loader, batch_options, stack)


def _run_model(executor: Executor, request: DescribeRequest, model: Model | RemoteModel) -> StoredDescriptor:
    patch_set = request.patch_set
    on_client = isinstance(model, Model)
    fingerprint_function = None if isinstance(model, Model) else model.loader.compute_fingerprint

    probe_graph = TaskGraph()
    first_sequence = request.sequences[0]
    with probe_graph.read_files(fingerprint_function):
        probe_arguments = (model, patch_set.store, first_sequence, patch_set.sequences[first_sequence])
        probe_task = probe_graph.add_task("probe", request.name, model_sources.probe_dim, *probe_arguments)
    probe_key = probe_graph.add_output(probe_task)
    dim = unwrap_result(executor.execute_graph("describing", probe_graph, on_client=on_client), probe_key)

    source = ModelSource.from_patch_set(model, dim, patch_set)
    fingerprints = {sequence: source.compute_fingerprint(sequence) for sequence in request.sequences}
    graph = TaskGraph()
    keys: dict[str, Hashable] = {}
    with graph.read_files(fingerprint_function):
        for sequence, fingerprint in fingerprints.items():
            to_read = {sequence: SequenceToRead(source.estimate_shape(sequence), fingerprint)}
            keys |= add_sequence_tasks(graph, patch_set.store, source.select_sequence(sequence), to_read)
    results = executor.execute_graph("describing", graph, on_client=on_client)
    sequences = {sequence: unwrap_sequence(results, key, sequence) for sequence, key in keys.items()}
    return StoredDescriptor(request.name, sequences, origin=request.origin, fingerprints=fingerprints)


def _describe_with_model(executor: Executor, request: DescribeRequest, batch_options: BatchOptions) -> None:
    """Describe every requested sequence again, since a change to a model cannot be detected."""
    assert isinstance(request.describer, ModelLoader)
    previous = request.load_previous()
    with ExitStack() as stack:
        descriptor = _run_model(executor, request, _prepare_model(executor, request.describer, batch_options, stack))
    if previous and (others := previous.sequences.keys() - descriptor.sequences.keys()):
        is_of_same_patches = request.patch_set.matches_descriptor(previous, others)
        retainable = {sequence: previous.fingerprints.get(sequence) for sequence in others if is_of_same_patches}
        descriptor = merge_sequences(previous, descriptor, retainable)
    request.commit(descriptor, previous.distance if previous else None)


def describe_for_evaluation(
    executor: Executor, name: str, loader: ModelLoader, options: EvaluationOptions, batch_options: BatchOptions
) -> None:
    """Store under `name` the sequences that an evaluation needs, and again those that the same model stored there."""
    patch_set = patch_sets.require_patch_set(executor.store)
    sequences: list[str] = []
    train_split = find_train_split(executor.store, options)
    for split, _ in find_splits(executor.store, options.split, options.tasks_dir):
        required_sequences = list_required_sequences([split], train_split, options)
        _check_has_patches(patch_set, required_sequences, split.name, f"check {format_option('split')}")
        sequences += required_sequences
    request = DescribeRequest(
        name=name,
        describer=loader,
        distance=None,
        is_shared_distance=False,
        patch_set=patch_set,
        sequences=sequences,
        overwrite=options.overwrite,
    )
    if previous := request.load_previous():
        sequences += [sequence for sequence in previous.sequences if sequence in patch_set.sequences]
    _describe_with_model(executor, replace(request, sequences=list(dict.fromkeys(sequences))), batch_options)


def describe_patches(
    arguments: Sequence[object],
    store: Store,
    resources: Resources,
    model_options: Mapping[str, Any],
    *,
    name: str | None,
    split: object,
    distance: object,
    metadata: object,
    weights: object,
    overwrite: bool,
) -> list[str]:
    """Implement `hpdask.describe`. `model_options` holds the fields of BatchOptions that the caller gave."""
    checkpoints = CheckpointFiles.from_patterns(weights)
    describers: list[tuple[str, Describer]] = []
    model_names = []
    for item_name, argument in flatten_arguments(arguments, name):
        describer_name, describer = _parse_describer(argument, item_name, checkpoints)
        if isinstance(describer, str):
            describers.append((describer_name, describer))
        else:
            model_names.append(describer_name)
            describers += checkpoints.expand_model(describer_name, describer)
    if not describers:
        raise HpdaskError("give at least one built-in or model")
    checkpoints.check_model_count(model_names)
    names = [describer_name for describer_name, _ in describers]
    check_unique_names(names, "NAME=module:function")
    batch_options = BatchOptions(**model_options)
    if not model_names:
        check_unset(model_options, "it is for your own model, and the built-ins take none")
    stated_distances = assign_distances(checkpoints.expand_distances(distance, model_names), names)
    own_distances = {describer_name: stated.get_single() for describer_name, stated in stated_distances.items()}
    metadata_by_name = assign_metadata(metadata, names)
    patch_set = patch_sets.require_patch_set(store)
    sequences = _select_sequences(patch_set, to_string_list(split))
    builtin_requests: dict[str, DescribeRequest] = {}
    model_requests: dict[str, DescribeRequest] = {}
    for describer_name, describer in describers:
        requests = builtin_requests if isinstance(describer, str) else model_requests
        requests[describer_name] = DescribeRequest(
            name=describer_name,
            describer=describer,
            distance=own_distances[describer_name],
            is_shared_distance=stated_distances[describer_name].is_shared,
            patch_set=patch_set,
            sequences=sequences,
            overwrite=overwrite,
        )
    errors = ErrorCollector()
    with create_executor(resources, store) as executor:
        _describe_with_builtins(executor, builtin_requests, errors)
        errors.map_inputs(lambda request: _describe_with_model(executor, request, batch_options), model_requests)
    stored_names = [describer_name for describer_name in names if describer_name not in errors.errors]
    store_metadata(store, stored_names, metadata_by_name)
    errors.raise_if_any(results=stored_names or None)
    return stored_names
