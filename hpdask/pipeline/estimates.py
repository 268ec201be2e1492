"""Planning an evaluation before its inputs are read, so that too small a memory limit is rejected before any work.

The graphs are built from stand-in metadata, which never leaves this module.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hpdask.errors import ErrorCollector
from hpdask.execution.executors import Executor
from hpdask.execution.planner import Job, Plan
from hpdask.execution.task_graph import TaskGraph
from hpdask.kernels.transform_chains import UNIT_RANGE
from hpdask.kernels.transforms import ValueRange
from hpdask.pipeline import score_requests
from hpdask.pipeline.descriptor_scan import SourceScan
from hpdask.pipeline.distractors import DistractorSet, ScheduledDistractors
from hpdask.pipeline.dry_run import DryRunPlan, PlannedResult
from hpdask.pipeline.evaluation_inputs import (
    DescriptorEvaluation,
    DescriptorInput,
    EvaluationInputs,
    IngestSchedule,
    estimate_dim,
    select_distances,
)
from hpdask.pipeline.options import EvaluationOptions
from hpdask.pipeline.score_requests import ScoreRequest, ScoreRequests
from hpdask.pipeline.task_sets import SplitInput, SplitTasks, TaskInput, UncopiedTaskRows, UnreadTaskFiles
from hpdask.protocol import IMAGES_PER_NOISE, Split
from hpdask.readers import task_files
from hpdask.scoring.distractor_blocks import DistractorSummary
from hpdask.scoring.units import ScoreUnit
from hpdask.store.descriptors import SequenceMetadata, StoredDescriptor
from hpdask.store.result_arrays import ResultReader
from hpdask.store.task_sets import TaskRows


@dataclass(frozen=True)
class PlanEstimate:
    dry_run_plan: DryRunPlan
    ingest_plans: Sequence[Plan]  # exact; the later jobs are planned again after ingest


def _estimate_task_rows(task: str, split: Split, task_input: TaskInput) -> TaskRows:
    if isinstance(task_input, TaskRows):
        return task_input
    if isinstance(task_input, UncopiedTaskRows):
        return task_input.task_rows
    if isinstance(task_input, UnreadTaskFiles):
        file_row_counts = list(map(task_files.estimate_row_count, task_input.paths))
    elif task == "retrieval":
        file_row_counts = [task_input.sizes.queries, task_input.sizes.distractors]
    else:
        file_row_counts = [task_input.sizes.pairs] * len(task_files.TASK_FILE_STEMS[task])
    distractor_count = file_row_counts.pop() if task == "retrieval" else 0
    rows_per_sequence = math.ceil(sum(file_row_counts) / len(split.test))
    return TaskRows(
        digest=task_input.cache_key or task,
        is_official=False,
        row_counts=[rows_per_sequence] * len(split.test),
        distractor_count=distractor_count,
        image_indices=range(IMAGES_PER_NOISE + 1),
        max_patch_indices=[],
    )


def _estimate_split(split_input: SplitInput) -> SplitTasks:
    task_rows = {
        task: _estimate_task_rows(task, split_input.split, task_input)
        for task, task_input in split_input.task_inputs.items()
    }
    return SplitTasks(split_input.split, split_input.source, task_rows)


def _estimate_descriptor(descriptor_input: DescriptorInput, options: EvaluationOptions) -> StoredDescriptor:
    """Assume that unread sequences hold floats, which take the most memory, or bytes if the distance is hamming."""
    ingest = descriptor_input.ingest
    if not isinstance(ingest.content, SourceScan):
        return ingest.content
    distance = ingest.content.own_distance or (ingest.previous.distance if ingest.previous else None)
    is_hamming = "hamming" in (distance, *descriptor_input.stated_distances.distances)
    value_range = ValueRange(0, 255, is_integer=is_hamming and not options.is_always_binarized, is_two_valued=False)
    dim = estimate_dim(ingest)
    unread_sequences = {
        name: SequenceMetadata(f"{ingest.name}/{name}", sequence.estimated_shape[0], dim, value_range)
        for name, sequence in ingest.content.to_read.items()
    }
    return StoredDescriptor(ingest.name, {**unread_sequences, **ingest.content.unchanged}, distance)


def _estimate_distractors(scheduled: ScheduledDistractors, descriptor: StoredDescriptor) -> DistractorSet:
    """Assume that an unread file holds values like the descriptor's."""
    file = scheduled.distractor_input.file
    summary = scheduled.distractor_input.cached_summary
    if summary is None:
        value_range = ValueRange.union(metadata.value_range for metadata in descriptor.sequences.values())
        summary = DistractorSummary([file.origin] * file.block_count, value_range)
    return DistractorSet(file, summary, scheduled.is_copied)


def _estimate_evaluations(
    inputs: EvaluationInputs, schedule: IngestSchedule, options: EvaluationOptions
) -> dict[str, DescriptorEvaluation]:
    splits = list(map(_estimate_split, inputs.splits))
    evaluations = {}
    for name, descriptor_input in inputs.descriptors.items():
        descriptor = _estimate_descriptor(descriptor_input, options)
        evaluations[name] = DescriptorEvaluation(
            descriptor=descriptor,
            splits=splits,
            distances=select_distances(descriptor_input.stated_distances, descriptor),
            distractors=[_estimate_distractors(scheduled, descriptor) for scheduled in schedule.distractors[name]],
            is_persistent=descriptor_input.ingest.is_persistent,
            train_split=inputs.train_split,
        )
    return evaluations


def _estimate_test_sequences(request: ScoreRequest) -> tuple[SequenceMetadata, ...]:
    sequences = request.get_sequences(request.split.test)
    if request.normalization is None:
        return sequences
    prefix = f"{request.normalization}/{request.split.name}/"
    return tuple(replace(metadata, digest=prefix + metadata.digest, value_range=UNIT_RANGE) for metadata in sequences)


def _estimate_scoring_jobs(
    executor: Executor, missing_requests: ScoreRequests, options: EvaluationOptions, errors: ErrorCollector
) -> list[Job]:
    store = executor.store
    normalization_graph = TaskGraph()

    def estimate_units(requests: Sequence[ScoreRequest]) -> list[ScoreUnit]:
        units = []
        for request in requests:
            score_requests.add_request_normalization(normalization_graph, store, request)
            test_sequences = _estimate_test_sequences(request)
            units += score_requests.build_score_units(store, request, test_sequences, options.score_device)
        return units

    units = score_requests.deduplicate_units(errors.map_inputs(estimate_units, missing_requests))
    jobs = [Job.from_graph("normalizing", normalization_graph)] if normalization_graph.tasks else []
    return jobs + score_requests.list_scoring_jobs(store, units.values(), options)


def _list_planned_results(requests: ScoreRequests, missing_requests: ScoreRequests) -> list[PlannedResult]:
    missing_paths = {result.metadata.result_path for _, result in score_requests.iter_results(missing_requests)}
    return [
        PlannedResult(
            descriptor=request.descriptor.name,
            split=request.split.name,
            distance=result.metadata.distance,
            normalize=result.metadata.normalization_label,
            part=str(result.metadata.key),
            cached=result.metadata.result_path not in missing_paths,
            transform=result.metadata.transform,
            protocol=result.metadata.protocol,
        )
        for request, result in score_requests.iter_results(requests)
    ]


def estimate_plan(
    executor: Executor,
    inputs: EvaluationInputs,
    schedule: IngestSchedule,
    options: EvaluationOptions,
    errors: ErrorCollector,
) -> PlanEstimate:
    """Plan every job of the run, or raise MemoryLimitError with a limit that suffices for all of them."""
    requests = score_requests.list_score_requests(_estimate_evaluations(inputs, schedule, options), options, errors)
    missing_requests = score_requests.select_missing(
        ResultReader(executor.store), requests, recompute=options.recompute
    )
    scoring_jobs = _estimate_scoring_jobs(executor, missing_requests, options, errors)
    requests = {name: requests[name] for name in requests if name not in errors.errors}
    plans = executor.plan_jobs(*schedule.jobs, *scoring_jobs) if requests else []
    dry_run_plan = DryRunPlan(
        steps=_list_planned_results(requests, missing_requests),
        to_ingest={name: len(inputs.descriptors[name].ingest.sequences_to_read) for name in requests},
        tasks=sum(len(plan.graph.tasks) for plan in plans),
        resumed=sum(plan.graph.resumed_task_count for plan in plans),
        bytes_to_read=sum(plan.graph.read_bytes for plan in plans),
        peak_memory=max((plan.peak_bytes for plan in plans), default=0),
        memory_limit=executor.memory_limit,
        executor=executor.format_description(plans[-1].concurrency) if plans else "nothing to run",
    )
    return PlanEstimate(dry_run_plan, plans[: len(schedule.jobs)])
