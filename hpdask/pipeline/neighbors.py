"""Finding a patch's neighbours, with the descriptor, split and task rows resolved as for an evaluation."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import attrs
import pandas as pd

from hpdask.arguments import parse_choice
from hpdask.errors import ErrorCollector, HpdaskError
from hpdask.execution.executors import create_executor
from hpdask.execution.resources import Resources
from hpdask.option_names import format_option
from hpdask.pipeline import evaluation_inputs
from hpdask.pipeline.descriptor_scan import scan_descriptor
from hpdask.pipeline.evaluation_inputs import DescriptorEvaluation, DescriptorInput, EvaluationInputs
from hpdask.pipeline.options import EvaluationOptions, assign_distances, check_unset, parse_pool
from hpdask.pipeline.source_specs import SourceSpec, StoredName
from hpdask.pipeline.task_sets import repair_task_rows
from hpdask.protocol import DEFAULT_PROTOCOL, IMAGES, LARGE_POOLS, NOISES, POOLS
from hpdask.scoring.neighbors import Neighbor, NeighborSearch, Query, fit_normalization
from hpdask.store import descriptors
from hpdask.store.backend import Store
from hpdask.store.descriptors import StoredDescriptor


@dataclass(frozen=True)
class _SearchTarget:
    """Either an image, or a pool at a noise level."""

    image: str | None = None
    pool: str | None = None
    noise: str = NOISES[0]


def _parse_target(image: object, pool: object, noise: object, protocol: str) -> _SearchTarget:
    if (image is None) == (pool is None):
        raise HpdaskError(
            f"give either an image, as {format_option('image', 'h3')}, "
            f"or a retrieval pool, as {format_option('pool', 20000)}"
        )
    if image is not None:
        check_unset({"noise": noise}, f"{format_option('image')} includes the noise level")
        if protocol != DEFAULT_PROTOCOL:
            check_unset({"protocol": protocol}, "the protocols differ only in their pools")
        return _SearchTarget(image=parse_choice("image", image, IMAGES))
    noise = NOISES[0] if noise is None else noise
    return _SearchTarget(pool=parse_pool(pool, protocol, POOLS), noise=parse_choice("noise", noise, NOISES))


def _check_integer(keyword: str, value: object, minimum: int) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise HpdaskError(f"{format_option(keyword, value)} must be an integer from {minimum}")


def _check_single_variant(options: EvaluationOptions) -> None:
    for keyword in ("split", "distance", "normalize", "transform"):
        if len(getattr(options, keyword)) > 1:
            raise HpdaskError(f"neighbours are found for one variant at a time; give one {format_option(keyword)}")


def _check_query(descriptor: StoredDescriptor, query: Query) -> None:
    if query.sequence not in descriptor.sequences:
        similar_names = difflib.get_close_matches(query.sequence, descriptor.sequences, n=3, cutoff=0)
        raise HpdaskError(
            f"{descriptor.name} has no sequence {query.sequence!r}; the nearest are {', '.join(similar_names)}"
        )
    patch_count = descriptor.sequences[query.sequence].patch_count
    if query.patch >= patch_count:
        raise HpdaskError(f"{query.sequence} has no patch {query.patch}; its patches count from 0 to {patch_count - 1}")


def _resolve_evaluation(
    store: Store, descriptor: StoredDescriptor, options: EvaluationOptions, *, uses_split: bool
) -> DescriptorEvaluation:
    """Run an evaluation's first steps, which validate the options against the values and store new task rows."""
    name = descriptor.name
    spec = SourceSpec(name, StoredName(name))
    errors = ErrorCollector()
    if uses_split:
        shared_inputs = evaluation_inputs.resolve_shared_inputs([spec], options)
        inputs = evaluation_inputs.resolve_inputs(
            store, [spec], shared_inputs, options, lambda model_spec: model_spec, errors
        )
    else:
        ingest = scan_descriptor(store, spec, list(descriptor.sequences), overwrite=False, delimiter=None)
        distances = assign_distances(options.distance, [name])[name]
        for distance in distances.distances:
            options.chains[0].check_distance(distance)
        inputs = EvaluationInputs({name: DescriptorInput(ingest, distances, distractors=[])}, splits=[])
    with create_executor(Resources(threads=1), store) as executor:
        schedule = evaluation_inputs.schedule_ingest(executor, inputs)
        plans = executor.plan_jobs(*schedule.jobs)
        evaluations = evaluation_inputs.ingest_inputs(executor, inputs, schedule, plans, options, errors)
        repair_task_rows(executor, inputs.splits)
    errors.raise_if_any()
    return evaluations[name]


def _search_neighbors(
    store: Store,
    evaluation: DescriptorEvaluation,
    options: EvaluationOptions,
    query: Query,
    target: _SearchTarget,
    neighbor_count: int,
) -> Sequence[Neighbor]:
    descriptor = evaluation.descriptor
    sequences = tuple(descriptor.sequences)
    whitening = None
    task_rows_digest = None
    if evaluation.splits:
        (split_tasks,) = evaluation.splits
        split = split_tasks.split
        sequences = split.test
        if query.sequence not in sequences:
            raise HpdaskError(
                f"{query.sequence} is not a test sequence of split {split.name}; "
                f"give a {format_option('split')} that tests it"
            )
        if method := options.normalizations[0]:
            whitening = fit_normalization(store, descriptor, method, (evaluation.train_split or split).train)
        if task_rows := split_tasks.task_rows.get("retrieval"):
            task_rows_digest = task_rows.digest
    ((distance, chain),) = options.pair_distances_with_chains(evaluation.distances)
    search = NeighborSearch(store, descriptor, sequences, distance, chain, whitening, options.protocol)
    if target.pool:
        return search.find_in_pool([query], target.pool, task_rows_digest, neighbor_count)[0][target.noise]
    assert target.image is not None
    return search.find_in_image([query], target.image, neighbor_count)[0]


def tabulate_neighbors(
    name: str,
    options: EvaluationOptions,
    *,
    sequence: str,
    patch: int,
    image: object,
    pool: object,
    noise: object,
    neighbor_count: int,
) -> pd.DataFrame:
    """Implement `hpdask.find_neighbors`."""
    target = _parse_target(image, pool, noise, options.protocol)
    _check_integer("patch", patch, minimum=0)
    _check_integer("k", neighbor_count, minimum=1)
    _check_single_variant(options)
    query = Query(str(sequence), int(patch))
    store = Store.from_location(options.store).require_existing()
    descriptor = descriptors.require_values(descriptors.require_descriptor(store, str(name)))
    _check_query(descriptor, query)
    needs_task_rows = target.pool is not None and target.pool not in LARGE_POOLS
    options = attrs.evolve(options, task=["retrieval" if needs_task_rows else "matching"])
    uses_split = bool(target.pool or options.split or options.tasks_dir or any(options.normalizations))
    evaluation = _resolve_evaluation(store, descriptor, options, uses_split=uses_split)
    with evaluation_inputs.attribute_corruption(store, descriptor.name):
        table = pd.DataFrame(_search_neighbors(store, evaluation, options, query, target, int(neighbor_count)))
    table.attrs.update(descriptor=descriptor.name, sequence=query.sequence, patch=query.patch)
    return table
