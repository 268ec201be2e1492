"""The last steps of an evaluation: listing the requested results, computing the missing ones, and loading them."""

import functools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from hpdask.analysis.loading import load_score
from hpdask.analysis.schema import Score
from hpdask.errors import ErrorCollector, HpdaskError
from hpdask.execution.executors import Executor
from hpdask.execution.planner import Job
from hpdask.execution.task_graph import TaskGraph, unwrap_result
from hpdask.kernels.transform_chains import TransformChain
from hpdask.kernels.transforms import DistanceTransform, ValueRange
from hpdask.pipeline.distractors import DistractorSet
from hpdask.pipeline.evaluation_inputs import DescriptorEvaluation, attribute_corruption
from hpdask.pipeline.ingest_graph import GraphResults
from hpdask.pipeline.options import EvaluationOptions
from hpdask.pipeline.task_sets import SplitTasks
from hpdask.protocol import POOLS, Split
from hpdask.protocol.results import ResultKey
from hpdask.scoring.descriptor_reader import DescriptorReader
from hpdask.scoring.normalization import add_normalization_tasks
from hpdask.scoring.units import ScoreUnit, build_scoring_graph
from hpdask.scoring.whitening import NormalizationMethod
from hpdask.store import scratch
from hpdask.store.backend import Store
from hpdask.store.chunk_cache import ChunkCache
from hpdask.store.descriptors import SequenceMetadata, StoredDescriptor
from hpdask.store.result_arrays import ResultReader
from hpdask.store.results import ResultMetadata, write_result_metadata
from hpdask.store.task_sets import TaskRows


@dataclass(frozen=True)
class ResultRequest:
    """One task, or one added pool."""

    metadata: ResultMetadata
    task_rows: TaskRows | None  # None for matching
    distractors: DistractorSet | None


@dataclass(frozen=True)
class ScoreRequest:
    """The results of one descriptor on one split, under one distance, normalisation and transform chain."""

    descriptor: StoredDescriptor
    split: Split
    normalization: NormalizationMethod | None
    train_sequences: Sequence[str]  # sorted; empty without a normalisation
    chain: TransformChain
    results: Sequence[ResultRequest]
    is_persistent: bool

    def get_sequences(self, names: Sequence[str]) -> tuple[SequenceMetadata, ...]:
        return tuple(self.descriptor.sequences[name] for name in names)


#: By descriptor name.
type ScoreRequests = Mapping[str, Sequence[ScoreRequest]]


def _make_request(
    evaluation: DescriptorEvaluation,
    split_tasks: SplitTasks,
    distance: str,
    normalization: NormalizationMethod | None,
    chain: TransformChain,
    options: EvaluationOptions,
) -> ScoreRequest:
    descriptor = evaluation.descriptor
    split = split_tasks.split
    content_digest = descriptor.compute_digest(split.test) or ""
    train_split = evaluation.train_split or split
    train_sequences = tuple(sorted(train_split.train)) if normalization else ()
    train_digest = descriptor.compute_digest(train_sequences) if normalization else None

    def request_result(key: ResultKey, distractors: DistractorSet | None = None) -> ResultRequest:
        task_rows = split_tasks.task_rows.get(key.task)
        metadata = ResultMetadata(
            key=key,
            content_digest=content_digest,
            split=split.name,
            sequences=split.test,
            distance=distance,
            ap=options.ap_method,
            task_origin=split_tasks.origin,
            task_rows_digest=task_rows.digest if task_rows else None,
            distractor_digest=distractors.summary.digest if distractors else None,
            normalize=str(normalization) if normalization else None,
            train_sequences=train_sequences,
            train_digest=train_digest,
            transform=str(chain) or None,
            protocol=options.protocol,
            normalize_split=train_split.name if normalization and train_split.name != split.name else None,
        )
        return ResultRequest(metadata, task_rows, distractors)

    results = [request_result(ResultKey(task)) for task in options.task]
    # The headline pool is part of retrieval's own result.
    results += [request_result(ResultKey("retrieval", pool)) for pool in options.pools if pool != str(POOLS[-1])]
    results += [request_result(ResultKey("retrieval", file.pool), file) for file in evaluation.distractors]
    return ScoreRequest(descriptor, split, normalization, train_sequences, chain, results, evaluation.is_persistent)


def list_score_requests(
    evaluations: Mapping[str, DescriptorEvaluation], options: EvaluationOptions, errors: ErrorCollector
) -> ScoreRequests:
    """Return every combination of split, distance, transform chain and normalisation, for each descriptor."""

    def list_combinations(evaluation: DescriptorEvaluation) -> list[ScoreRequest]:
        return [
            _make_request(evaluation, split_tasks, distance, normalization, chain, options)
            for split_tasks in evaluation.splits
            for distance, chain in options.pair_distances_with_chains(evaluation.distances)
            for normalization in options.normalizations
        ]

    return errors.map_inputs(list_combinations, evaluations)


def iter_results(requests: ScoreRequests) -> Iterator[tuple[ScoreRequest, ResultRequest]]:
    for descriptor_requests in requests.values():
        for request in descriptor_requests:
            for result in request.results:
                yield request, result


def select_missing(reader: ResultReader, requests: ScoreRequests, *, recompute: bool) -> ScoreRequests:
    """Return the requests, reduced to the results that must be computed, since they are missing or damaged."""
    # A directory that does not exist cannot be read, whereas on S3 that check would only cost requests.
    uses_cache = not recompute and (reader.store.is_remote or reader.store.exists())
    all_metadata = [result.metadata for _, result in iter_results(requests)] if uses_cache else []
    intact_paths = reader.fetch_results(all_metadata, verifies=True)
    missing_requests: dict[str, list[ScoreRequest]] = {}
    for name, descriptor_requests in requests.items():
        for request in descriptor_requests:
            missing_results = [result for result in request.results if result.metadata.result_path not in intact_paths]
            if missing_results:
                missing_requests.setdefault(name, []).append(replace(request, results=missing_results))
    return missing_requests


def add_request_normalization(graph: TaskGraph, store: Store, request: ScoreRequest) -> Sequence[Hashable]:
    """Return the output keys of the request's normalised test sequences, or none if it has no normalisation."""
    if request.normalization is None:
        return []
    train_sequences = request.get_sequences(request.train_sequences)
    test_sequences = request.get_sequences(request.split.test)
    return add_normalization_tasks(graph, store, request.normalization, train_sequences, test_sequences)


def build_score_units(
    store: Store, request: ScoreRequest, test_sequences: tuple[SequenceMetadata, ...], device: str
) -> list[ScoreUnit]:
    """Return a unit for each result. `test_sequences` are the rows to score, after any normalisation."""
    descriptor_range = ValueRange.union(metadata.value_range for metadata in test_sequences)
    chain = request.chain
    dim = chain.transform_dim(test_sequences[0].dim)
    units = []
    for result in request.results:
        value_range = descriptor_range
        blocks = None
        if result.distractors:
            value_range = ValueRange.union([descriptor_range, result.distractors.summary.value_range])
            blocks = result.distractors.blocks
        transform = DistanceTransform.from_distance(result.metadata.distance, chain.transform_range(value_range), dim)
        reader = DescriptorReader(store, test_sequences, transform, device, chain)
        units.append(ScoreUnit(result.metadata, reader, result.task_rows, blocks))
    return units


def deduplicate_units(units_by_name: Mapping[str, Sequence[ScoreUnit]]) -> dict[str, ScoreUnit]:
    """Return the units by result path. Descriptors with the same content share their results."""
    return {unit.metadata.result_path: unit for units in units_by_name.values() for unit in units}


def list_scoring_jobs(store: Store, units: Collection[ScoreUnit], options: EvaluationOptions) -> list[Job]:
    if not units:
        return []
    resumable_keys: set[str] = set()
    if not options.recompute and any(unit.metadata.key.is_large_pool for unit in units) and store.exists():
        # The tasks of a real run detect uncommitted partial counts themselves.
        resumable_keys = scratch.list_keys(store, committed_only=options.dry_run)
    build_graph = functools.partial(build_scoring_graph, list(units), resumable_keys)
    return [Job("scoring", build_graph, needs_kernels=True, device=options.score_device)]


def _normalize_and_build_units(
    executor: Executor,
    scoring_store: Store,
    requests: ScoreRequests,
    options: EvaluationOptions,
    errors: ErrorCollector,
) -> dict[str, ScoreUnit]:
    store = executor.store
    graph = TaskGraph()
    keyed_requests = {
        name: [(request, add_request_normalization(graph, store, request)) for request in descriptor_requests]
        for name, descriptor_requests in requests.items()
    }
    normalized = executor.execute_graph("normalizing", graph)

    def build_descriptor_units(pairs: Sequence[tuple[ScoreRequest, Sequence[Hashable]]]) -> list[ScoreUnit]:
        units = []
        for request, keys in pairs:
            test_sequences = request.get_sequences(request.split.test)
            if request.normalization:
                with attribute_corruption(store, request.descriptor.name):
                    test_sequences = tuple(unwrap_result(normalized, key) for key in keys)
            units += build_score_units(scoring_store, request, test_sequences, options.score_device)
        return units

    return deduplicate_units(errors.map_inputs(build_descriptor_units, keyed_requests))


class ComputedResults(NamedTuple):
    outcomes: GraphResults  # by result path
    normalized_paths: set[str]  # the normalised sequences that were stored for them, and that no name refers to


@contextmanager
def _cache_chunks(executor: Executor) -> Iterator[Store]:
    """Yield the store for tasks to read. On S3 it has a chunk cache, which is deleted on exit."""
    if not executor.store.is_remote:
        yield executor.store
        return
    cache = ChunkCache()
    try:
        yield replace(executor.store, chunk_cache=cache)
    finally:
        executor.call_on_machines(cache.delete)


def compute_missing(
    executor: Executor,
    requests: ScoreRequests,
    missing_requests: ScoreRequests,
    options: EvaluationOptions,
    errors: ErrorCollector,
) -> ComputedResults:
    """Compute and store the results of `missing_requests`."""
    with _cache_chunks(executor) as store:
        units = _normalize_and_build_units(executor, store, missing_requests, options, errors)
        plans = executor.plan_jobs(*list_scoring_jobs(store, units.values(), options))
        # The metadata is written first, so that `results` shows each result as soon as its task has stored it.
        named_results = [
            (request.descriptor, result.metadata)
            for request, result in iter_results(requests)
            if request.is_persistent and request.descriptor.name not in errors.errors
        ]
        write_result_metadata(executor.store, named_results)
        if not plans:
            return ComputedResults({}, set())
        (plan,) = plans
        outputs = executor.execute_plan(plan)
    return ComputedResults(
        outcomes={path: outputs[key] for path, key in zip(units, plan.graph.outputs, strict=True)},
        normalized_paths={
            sequence.path for unit in units.values() if unit.metadata.normalize for sequence in unit.reader.sequences
        },
    )


def _has_result(score: Score, key: ResultKey) -> bool:
    return key.pool in score.pools if key.pool else key.task in score.scored_tasks


def _load_requested_score(reader: ResultReader, request: ScoreRequest, outcomes: GraphResults) -> Score:
    all_metadata = [result.metadata for result in request.results]
    with attribute_corruption(reader.store, request.descriptor.name):
        for metadata in all_metadata:
            if metadata.result_path in outcomes:
                unwrap_result(outcomes, metadata.result_path)
    score = load_score(reader, request.descriptor, all_metadata)
    if score is None or not all(_has_result(score, metadata.key) for metadata in all_metadata):
        raise HpdaskError("a result was removed from the store during the run; run again")
    return score


def load_scores(
    reader: ResultReader, requests: ScoreRequests, outcomes: GraphResults, errors: ErrorCollector
) -> list[Score]:
    """Read the requested scores from the store. A failure among `outcomes` becomes its descriptor's error."""

    def load_descriptor_scores(descriptor_requests: Sequence[ScoreRequest]) -> list[Score]:
        return [_load_requested_score(reader, request, outcomes) for request in descriptor_requests]

    reader.fetch_results(result.metadata for _, result in iter_results(requests))
    return [score for scores in errors.map_inputs(load_descriptor_scores, requests).values() for score in scores]
