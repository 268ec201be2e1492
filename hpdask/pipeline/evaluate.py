"""An evaluation, as a line of functions on frozen values."""

import functools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import attrs

from hpdask import outputs
from hpdask.analysis.json import serialize_scores
from hpdask.analysis.schema import Score
from hpdask.analysis.summary import format_summary
from hpdask.errors import ErrorCollector, HpdaskError
from hpdask.execution import memory
from hpdask.execution.executors import Executor, create_executor
from hpdask.execution.resources import Resources
from hpdask.kernels.engines import get_torch_device
from hpdask.option_names import format_option
from hpdask.patches.batch_options import BatchOptions
from hpdask.patches.model_loader import ModelLoader
from hpdask.pipeline import kept_scores
from hpdask.pipeline.dry_run import DryRunPlan
from hpdask.pipeline.estimates import estimate_plan
from hpdask.pipeline.evaluation_inputs import (
    DescriptorEvaluation,
    EvaluationInputs,
    IngestSchedule,
    SharedInputs,
    ingest_inputs,
    resolve_inputs,
    resolve_shared_inputs,
    schedule_ingest,
)
from hpdask.pipeline.model_arguments import CheckpointFiles, expand_checkpoints, resolve_models
from hpdask.pipeline.options import EvaluationOptions, check_unset
from hpdask.pipeline.score_requests import (
    compute_missing,
    list_score_requests,
    load_scores,
    select_missing,
)
from hpdask.pipeline.source_batches import map_concurrently, run_batches
from hpdask.pipeline.source_specs import SourceSpec, StoredName, check_delimiter_is_used, list_new_names, parse_sources
from hpdask.pipeline.task_sets import repair_task_rows
from hpdask.pipeline.user_metadata import Metadata, assign_metadata
from hpdask.store import descriptors, names
from hpdask.store.backend import Store
from hpdask.store.resident_sequences import ResidentSequences
from hpdask.store.result_arrays import ResultReader

if TYPE_CHECKING:
    from hpdask.analysis.dataset import Scores


@dataclass(frozen=True)
class _Run:
    """What the batches of one evaluation share."""

    executor: Executor
    options: EvaluationOptions
    shared_inputs: SharedInputs
    start_model: Callable[[SourceSpec], SourceSpec]
    metadata_by_name: Mapping[str, Metadata]
    #: Each step records a descriptor's error here, and later steps skip that descriptor.
    errors: ErrorCollector
    normalized_paths: set[str] = field(default_factory=set)


def _add_metadata(run: _Run, evaluation: DescriptorEvaluation) -> DescriptorEvaluation:
    descriptor = evaluation.descriptor
    metadata = run.metadata_by_name[descriptor.name]
    if evaluation.is_persistent:
        metadata = names.update_metadata(run.executor.store, descriptor.name, metadata)
    return replace(evaluation, descriptor=replace(descriptor, metadata=metadata))


def _resolve_batch(run: _Run, specs: Sequence[SourceSpec]) -> tuple[EvaluationInputs, IngestSchedule]:
    inputs = resolve_inputs(run.executor.store, specs, run.shared_inputs, run.options, run.start_model, run.errors)
    return inputs, schedule_ingest(run.executor, inputs)


def _plan_dry_run(run: _Run, specs: Sequence[SourceSpec]) -> DryRunPlan:
    return estimate_plan(run.executor, *_resolve_batch(run, specs), run.options, run.errors).dry_run_plan


def _evaluate_batch(run: _Run, specs: Sequence[SourceSpec]) -> list[Score]:
    executor = run.executor
    store = executor.store
    options = run.options
    errors = run.errors
    inputs, schedule = _resolve_batch(run, specs)
    ingest_plans = estimate_plan(executor, inputs, schedule, options, errors).ingest_plans if schedule.jobs else []
    if all(spec.name in errors.errors for spec in specs):
        return []
    evaluations = ingest_inputs(executor, inputs, schedule, ingest_plans, options, errors)
    evaluations = map_concurrently(store, errors, functools.partial(_add_metadata, run), evaluations)
    requests = list_score_requests(evaluations, options, errors)
    # A summary needs no large array, so those are not retained. Nothing can be read later from a temporary store.
    reader = ResultReader(store, loads_arrays=not options.summary or store.is_temporary)
    missing_requests = select_missing(reader, requests, recompute=options.recompute)
    errors.map_inputs(lambda items: descriptors.require_values(items[0].descriptor), missing_requests)
    if missing_requests:
        repair_task_rows(executor, inputs.splits)
    outcomes, normalized_paths = compute_missing(executor, requests, missing_requests, options, errors)
    run.normalized_paths.update(normalized_paths)
    return load_scores(reader, requests, outcomes, errors)


def _check_no_model_options(model_options: Mapping[str, Any]) -> None:
    if device := model_options.get("device"):
        raise HpdaskError(
            f"{format_option('device', device)} has no effect, since no source is a model; "
            f"to score on a GPU, give {format_option('score_device')}"
        )
    check_unset(model_options, "no source is a model")


def _expand_models(
    specs: Sequence[SourceSpec], options: EvaluationOptions, model_options: Mapping[str, Any], weights: object
) -> tuple[list[SourceSpec], EvaluationOptions]:
    """Return the sources and options with the models recognised, and with one source for each checkpoint."""
    checkpoints = CheckpointFiles.from_patterns(weights)
    specs = resolve_models(specs, options.store)
    model_names = [spec.name for spec in specs if callable(spec.source)]
    checkpoints.check_model_count(model_names)
    if not model_names:
        _check_no_model_options(model_options)
    distances = checkpoints.expand_distances(options.distance, model_names)
    return expand_checkpoints(specs, checkpoints), attrs.evolve(options, distance=distances)


def _start_model(
    executor: Executor, options: EvaluationOptions, batch_options: BatchOptions, stack: ExitStack, spec: SourceSpec
) -> SourceSpec:
    """Replace a model with a source of its descriptors. A model in memory runs until `stack` closes."""
    from hpdask.pipeline.describe import describe_for_evaluation  # OpenCV is slow to import
    from hpdask.pipeline.model_sources import open_model_source, probe_model_source

    assert callable(spec.source)
    patch_store = Store.from_location(options.store)
    if not isinstance(spec.source, ModelLoader):
        return replace(spec, source=open_model_source(spec.source, patch_store, batch_options, stack))
    # Loaded models run one after another: they may share a module, and hundreds would not fit in memory.
    if options.dry_run:
        return replace(spec, source=probe_model_source(spec.source, patch_store, batch_options))
    describe_for_evaluation(executor, spec.name, spec.source, options, batch_options)
    return replace(spec, source=StoredName(spec.name))


def _select_store(
    specs: Sequence[SourceSpec], options: EvaluationOptions, resources: Resources, stack: ExitStack
) -> Store:
    """Return a temporary store for an unnamed source, unless a running cluster must be able to reach it."""
    if specs[0].is_persistent or resources.cluster is not None:
        return Store.from_location(options.store)
    directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="hpdask-"))
    if resources.uses_local_workers:
        return Store(directory, is_temporary=True)
    # A plan may use all of a stated limit, but by default it leaves some memory free.
    resident = ResidentSequences(memory.compute_spare_bytes() if resources.memory_limit is None else 0)
    stack.callback(resident.clear)
    return Store(directory, is_temporary=True, resident_sequences=resident)


@contextmanager
def _start_run(
    specs: Sequence[SourceSpec],
    options: EvaluationOptions,
    resources: Resources,
    batch_options: BatchOptions,
    shared_inputs: SharedInputs,
    metadata_by_name: Mapping[str, Metadata],
    errors: ErrorCollector,
) -> Iterator[_Run]:
    with ExitStack() as stack:
        model_stack = stack.enter_context(ExitStack())  # closed after the executor, whose tasks call the models
        store = _select_store(specs, options, resources, stack)
        executor = stack.enter_context(create_executor(resources, store))
        start_model = functools.partial(_start_model, executor, options, batch_options, model_stack)
        yield _Run(executor, options, shared_inputs, start_model, metadata_by_name, errors)


def _present_scores(scores: Sequence[Score], options: EvaluationOptions) -> "Scores | str":
    if options.summary:
        return format_summary(scores, options.ties)
    from hpdask.analysis.dataset import build_dataset  # xarray is slow to import

    return build_dataset(scores, options.ties)


def run_evaluation(
    sources: Sequence[object],
    options: EvaluationOptions,
    resources: Resources,
    model_options: Mapping[str, Any],
    weights: object,
) -> "Scores | str | DryRunPlan":
    """Implement `hpdask.evaluate`. `model_options` holds the fields of BatchOptions that the caller gave."""
    json_path = None if options.json is None else outputs.check_output_file(options.json)
    specs = parse_sources(sources, options.name, allow_models=True)
    specs, options = _expand_models(specs, options, model_options, weights)
    check_delimiter_is_used(options.delimiter, specs)
    batch_options = BatchOptions(**model_options)
    if options.score_device != "cpu" and resources.cluster is None:  # remote workers check their own devices
        get_torch_device(options.score_device)
    new_names = list_new_names(specs)
    metadata_by_name = assign_metadata(options.metadata, [spec.name for spec in specs], new_names)
    kept_scores.check_keep(specs, new_names, options.keep)
    errors = ErrorCollector()
    shared_inputs = resolve_shared_inputs(specs, options)
    start_run = functools.partial(
        _start_run, specs, options, resources, batch_options, shared_inputs, metadata_by_name, errors
    )
    if options.dry_run:
        with start_run() as run:
            plan = _plan_dry_run(run, specs)
        errors.raise_if_any(results=plan)
        return plan

    def evaluate_sources(sources: Sequence[SourceSpec]) -> tuple[list[Score], set[str]]:
        with start_run() as run:
            scores = run_batches(run.executor, sources, functools.partial(_evaluate_batch, run), errors)
        return scores, run.normalized_paths

    if options.keep == "scores":
        scores = kept_scores.keep_only_scores(Store.from_location(options.store), specs, evaluate_sources, errors)
    else:
        scores, _ = evaluate_sources(specs)
    spec_indices = {spec.name: index for index, spec in enumerate(specs)}
    scores.sort(key=lambda score: spec_indices[score.descriptor])
    if not scores:
        errors.raise_if_any()
    if json_path:
        outputs.write_file(json_path, serialize_scores(scores))
    results = _present_scores(scores, options)
    errors.raise_if_any(results)
    return results
