"""The first steps of an evaluation: resolving its inputs, and ingesting those that the store lacks."""

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from hpdask.errors import DamagedStoreError, ErrorCollector, HpdaskError
from hpdask.execution.executors import Executor
from hpdask.execution.planner import Job, Plan
from hpdask.execution.task_graph import unwrap_result
from hpdask.kernels.transforms import DistanceTransform, ValueRange
from hpdask.option_names import format_option
from hpdask.pipeline import distractors, packed_bits, task_sets
from hpdask.pipeline.descriptor_commit import collect_descriptor
from hpdask.pipeline.descriptor_scan import DescriptorIngest, SourceScan, scan_descriptor, schedule_descriptor
from hpdask.pipeline.distractors import DistractorInput, DistractorSet, ScheduledDistractors
from hpdask.pipeline.ingest_graph import GraphResults, IngestGraphs, execute_plans
from hpdask.pipeline.options import EvaluationOptions, StatedDistances, assign_distances
from hpdask.pipeline.source_batches import map_concurrently, prefetch_names
from hpdask.pipeline.source_specs import SourceSpec, StoredName
from hpdask.pipeline.task_sets import SplitInput, SplitTasks, TaskSource
from hpdask.protocol import POOLS, Split
from hpdask.scoring.distractor_blocks import check_value_kind
from hpdask.store import descriptors
from hpdask.store.backend import Store
from hpdask.store.descriptors import SequenceMetadata, StoredDescriptor
from hpdask.store.metadata_cache import reuse_metadata
from hpdask.store.task_sets import TaskRows


@dataclass(frozen=True)
class SharedInputs:
    """The options that refer to all of a run's sources, resolved before its first batch."""

    stated_distances: Mapping[str, StatedDistances]
    distractor_paths: Mapping[str, Sequence[str]]
    split_sources: Sequence[tuple[Split, TaskSource]]
    required_sequences: Sequence[str]
    train_split: Split | None  # of the option `normalize_split`


@dataclass(frozen=True)
class DescriptorInput:
    ingest: DescriptorIngest
    stated_distances: StatedDistances
    distractors: Sequence[DistractorInput]


@dataclass(frozen=True)
class EvaluationInputs:
    """Inputs that have been located and inspected, but not read."""

    descriptors: Mapping[str, DescriptorInput]
    splits: Sequence[SplitInput]
    train_split: Split | None = None


@dataclass(frozen=True)
class IngestSchedule:
    """The jobs that read the inputs, and the keys of their outputs."""

    jobs: Sequence[Job]
    task_row_keys: Mapping[str, Mapping[str, Hashable]]  # by split and task
    sequence_keys: Mapping[str, Mapping[str, Hashable]]  # by descriptor and sequence
    distractors: Mapping[str, Sequence[ScheduledDistractors]]  # by descriptor


@dataclass(frozen=True)
class DescriptorEvaluation:
    """A descriptor with all that is needed to score it."""

    descriptor: StoredDescriptor
    splits: Sequence[SplitTasks]
    distances: Sequence[str]
    distractors: Sequence[DistractorSet]
    is_persistent: bool
    train_split: Split | None  # None fits a normalisation on each split's own train sequences


@contextmanager
def attribute_corruption(store: Store, name: str) -> Iterator[None]:
    """Add the descriptor's name and the command that repairs it to a DamagedStoreError."""
    try:
        yield
    except DamagedStoreError as error:
        raise descriptors.make_corruption_error(name, error, store) from None


def select_distances(stated: StatedDistances, descriptor: StoredDescriptor) -> Sequence[str]:
    return stated.distances or [descriptor.distance or "l2"]


def estimate_dim(ingest: DescriptorIngest) -> int:
    """Return the descriptor's most likely width. A single malformed file does not decide it."""
    if not isinstance(ingest.content, SourceScan):
        return ingest.content.dim
    if stored := ingest.content.unchanged.get(ingest.required_sequences[0]):
        return stored.dim
    return Counter(sequence.estimated_shape[1] for sequence in ingest.content.to_read.values()).most_common(1)[0][0]


def find_train_split(store: Store, options: EvaluationOptions) -> Split | None:
    """Return the split that the option `normalize_split` names, if it is given."""
    if options.normalize_split is None:
        return None
    ((split, _),) = task_sets.find_splits(store, [options.normalize_split], options.tasks_dir)
    return split


def _list_train_sequences(split: Split, train_split: Split | None) -> Sequence[str]:
    """Only an explicit `train_split` may have test sequences of `split`."""
    option = format_option("normalize_split")
    fitted_split = train_split or split
    if not fitted_split.train:
        raise HpdaskError(
            f"split {fitted_split.name} has no train sequences to fit a normalisation on; "
            f"name a split that has some with {option}"
        )
    if train_split is None and (overlap := sorted(set(split.train) & set(split.test))):
        raise HpdaskError(
            f"split {split.name} lists {overlap[0]} under both train and test, so {format_option('normalize')} would "
            f"learn from the data that it is scored on; remove the test sequences from train"
        )
    return fitted_split.train


def list_required_sequences(
    splits: Sequence[Split], train_split: Split | None, options: EvaluationOptions
) -> list[str]:
    sequences = [sequence for split in splits for sequence in split.test]
    if any(options.normalizations):
        for split in splits:
            sequences += _list_train_sequences(split, train_split)
    return list(dict.fromkeys(sequences))


def resolve_shared_inputs(specs: Sequence[SourceSpec], options: EvaluationOptions) -> SharedInputs:
    names = [spec.name for spec in specs]
    stated_distances = assign_distances(options.distance, names)
    distractor_paths = distractors.assign_distractor_files(options.distractors, names)
    with reuse_metadata():
        store = Store.from_location(options.store)
        split_sources = task_sets.find_splits(store, options.split, options.tasks_dir)
        train_split = find_train_split(store, options)
    required_sequences = list_required_sequences([split for split, _ in split_sources], train_split, options)
    return SharedInputs(stated_distances, distractor_paths, split_sources, required_sequences, train_split)


def resolve_inputs(
    store: Store,
    specs: Sequence[SourceSpec],
    shared: SharedInputs,
    options: EvaluationOptions,
    start_model: Callable[[SourceSpec], SourceSpec],
    errors: ErrorCollector,
) -> EvaluationInputs:
    """Locate and inspect a batch's inputs. `start_model` replaces a model with a source of its descriptors."""

    def start_source(spec: SourceSpec) -> SourceSpec:
        for distance, chain in itertools.product(shared.stated_distances[spec.name].distances, options.chains):
            chain.check_distance(distance)
        return start_model(spec) if callable(spec.source) else spec

    def resolve_descriptor(spec: SourceSpec) -> DescriptorInput:
        ingest = scan_descriptor(
            store, spec, shared.required_sequences, overwrite=options.overwrite, delimiter=options.delimiter
        )
        paths = shared.distractor_paths[spec.name]
        files = distractors.resolve_distractors(store, paths, spec.name, estimate_dim(ingest))
        return DescriptorInput(ingest, shared.stated_distances[spec.name], files)

    # Starting a model may replace a stored name, so the copies of stored names are resolved before that.
    stored_specs = {spec.name: spec for spec in specs if isinstance(spec.source, StoredName)}
    has_models = any(callable(spec.source) for spec in specs)
    copies = errors.map_inputs(lambda spec: resolve_descriptor(start_source(spec)), stored_specs) if has_models else {}
    started_specs = errors.map_inputs(start_source, {spec.name: spec for spec in specs})
    with reuse_metadata():
        prefetch_names(store, list(started_specs))
        descriptor_inputs = errors.map_inputs(
            lambda spec: copies.get(spec.name) or resolve_descriptor(spec), started_specs
        )
        if not descriptor_inputs:
            return EvaluationInputs({}, [])  # and no task file is downloaded
        split_inputs = [task_sets.resolve_split(store, *item, options.task) for item in shared.split_sources]
    return EvaluationInputs(descriptor_inputs, split_inputs, shared.train_split)


def schedule_ingest(executor: Executor, inputs: EvaluationInputs) -> IngestSchedule:
    """Build the graphs that read what the store lacks: on the workers if they can read it, or else on the client."""
    graphs = IngestGraphs()
    task_row_keys = {
        split_input.split.name: task_sets.schedule_split(executor, graphs, split_input) for split_input in inputs.splits
    }
    sequence_keys = {}
    scheduled_distractors = {}
    for name, descriptor_input in inputs.descriptors.items():
        sequence_keys[name] = schedule_descriptor(executor, graphs, descriptor_input.ingest)
        scheduled_distractors[name] = [
            distractors.schedule_distractors(executor, graphs, file) for file in descriptor_input.distractors
        ]
    return IngestSchedule(graphs.list_jobs(), task_row_keys, sequence_keys, scheduled_distractors)


def _collect_split(split_input: SplitInput, keys: Mapping[str, Hashable], results: GraphResults) -> SplitTasks:
    task_rows = {
        task: task_input if isinstance(task_input, TaskRows) else unwrap_result(results, keys[task])
        for task, task_input in split_input.task_inputs.items()
    }
    return SplitTasks(split_input.split, split_input.source, task_rows)


def _check_packed_bits(
    descriptor: StoredDescriptor,
    sequences: Sequence[SequenceMetadata],
    stated: StatedDistances,
    options: EvaluationOptions,
) -> None:
    distances: Sequence[str] = [descriptor.distance] if descriptor.distance else []
    if not options.is_always_binarized:  # otherwise a stated hamming refers to the binarised rows
        distances = stated.distances or distances
    for chain in options.chains:
        packed_bits.check_chain(chain, sequences, distances)
    if not options.is_always_binarized:
        packed_bits.check_distances(descriptor.name, sequences, distances, is_shared_option=stated.is_shared)


def _check_headline_pool(split_tasks: SplitTasks, options: EvaluationOptions) -> None:
    """The key of the MATLAB protocol's headline pool cannot also stand for a part of a longer distractor file."""
    headline_size = POOLS[-1]
    if str(headline_size) in options.pools and split_tasks.task_rows["retrieval"].distractor_count > headline_size:
        raise HpdaskError(
            f"{format_option('pool', headline_size)} is the key of the headline pool, which on split "
            f"{split_tasks.split.name} has all {split_tasks.task_rows['retrieval'].distractor_count:,} listed "
            f"distractors; leave it out"
        )


def _validate_descriptor(
    store: Store, evaluation: DescriptorEvaluation, descriptor_input: DescriptorInput, options: EvaluationOptions
) -> None:
    descriptor = evaluation.descriptor
    distance_chain_pairs = options.pair_distances_with_chains(evaluation.distances)
    for split_tasks in evaluation.splits:
        task_sets.check_descriptor_fits(split_tasks, descriptor)
        _check_headline_pool(split_tasks, options)
    with attribute_corruption(store, descriptor.name):
        sequences = [
            descriptors.load_profile(store, descriptor.sequences[sequence])
            for sequence in descriptor_input.ingest.required_sequences
        ]
    _check_packed_bits(descriptor, sequences, descriptor_input.stated_distances, options)
    value_range = ValueRange.union(metadata.value_range for metadata in sequences)
    for distractor_set in evaluation.distractors:
        check_value_kind(distractor_set.file, distractor_set.summary.value_range, descriptor.name, value_range)
    for distance, chain in distance_chain_pairs:
        dim = chain.transform_dim(descriptor.dim)
        for distractor_set in evaluation.distractors:
            chain.transform_range(distractor_set.summary.value_range)
        if None in options.normalizations:
            for split_tasks in evaluation.splits:
                test_range = ValueRange.union(descriptor.sequences[name].value_range for name in split_tasks.split.test)
                DistanceTransform.from_distance(distance, chain.transform_range(test_range), dim)


def ingest_inputs(
    executor: Executor,
    inputs: EvaluationInputs,
    schedule: IngestSchedule,
    plans: Sequence[Plan],
    options: EvaluationOptions,
    errors: ErrorCollector,
) -> dict[str, DescriptorEvaluation]:
    """Execute the `plans` of the schedule's jobs. Each descriptor is committed only after it has been validated."""
    store = executor.store
    results = execute_plans(executor, plans)
    splits = [
        _collect_split(split_input, schedule.task_row_keys[split_input.split.name], results)
        for split_input in inputs.splits
    ]

    def validate_and_commit(descriptor_input: DescriptorInput) -> DescriptorEvaluation:
        ingest = descriptor_input.ingest
        keys = schedule.sequence_keys[ingest.name]
        uncommitted = collect_descriptor(store, ingest, keys, results, overwrite=options.overwrite)
        evaluation = DescriptorEvaluation(
            descriptor=uncommitted.descriptor,
            splits=splits,
            distances=select_distances(descriptor_input.stated_distances, uncommitted.descriptor),
            distractors=[
                distractors.collect_distractors(store, scheduled, results)
                for scheduled in schedule.distractors[ingest.name]
            ],
            is_persistent=ingest.is_persistent,
            train_split=inputs.train_split,
        )
        _validate_descriptor(store, evaluation, descriptor_input, options)
        uncommitted.commit(store)
        return evaluation

    return map_concurrently(store, errors, validate_and_commit, inputs.descriptors)
