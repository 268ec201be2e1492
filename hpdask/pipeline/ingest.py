"""Storing descriptors or patches without scoring them."""

import functools
import os
from collections.abc import Sequence

from hpdask.errors import ErrorCollector, HpdaskError
from hpdask.execution.executors import Executor, create_executor
from hpdask.execution.resources import Resources
from hpdask.locations import Location
from hpdask.option_names import format_option
from hpdask.pipeline.descriptor_commit import collect_descriptor, commit_with_distance
from hpdask.pipeline.descriptor_scan import DescriptorIngest, scan_descriptor, schedule_descriptor
from hpdask.pipeline.ingest_graph import IngestGraphs, execute_plans
from hpdask.pipeline.options import assign_distances, parse_delimiter
from hpdask.pipeline.path_kinds import PathKind, detect_path_kind
from hpdask.pipeline.source_batches import map_concurrently, prefetch_names, run_batches
from hpdask.pipeline.source_specs import (
    SourceSpec,
    check_delimiter_is_used,
    flatten_arguments,
    list_new_names,
    parse_sources,
    split_name_and_location,
)
from hpdask.pipeline.user_metadata import assign_metadata, store_metadata
from hpdask.readers import containers, descriptor_archives
from hpdask.readers.descriptor_sources import get_default_name
from hpdask.store import descriptors
from hpdask.store.backend import Store
from hpdask.store.metadata_cache import reuse_metadata


def _is_unchanged_descriptor_tar(store: Store, path: Location, name: str | None) -> bool:
    if not (containers.is_tar(path) and store.exists()):
        return False
    stored = descriptors.load_partial_descriptor(store, name or get_default_name(path))
    return bool(stored and descriptor_archives.TarSource(path.resolve()).list_unchanged_sequences(stored.fingerprints))


def _find_patch_path(store: Store, argument: object, name: str | None) -> Location | None:
    """Return the argument's path if it holds patch strips. `NAME=PATH` is always a descriptor."""
    parsed = split_name_and_location(os.fspath(argument)) if isinstance(argument, str | os.PathLike) else None
    if parsed is None or parsed[0] is not None:
        return None
    path = parsed[1]
    if _is_unchanged_descriptor_tar(store, path, name):  # detecting its kind would decompress it again
        return None
    return path if detect_path_kind(path) is PathKind.PATCHES else None


def _ingest_descriptors(
    specs: Sequence[SourceSpec],
    store: Store,
    resources: Resources,
    *,
    distance: object,
    metadata: object,
    delimiter: str | None,
    overwrite: bool,
) -> list[str]:
    stated_distances = assign_distances(distance, [spec.name for spec in specs])
    own_distances = {name: stated.get_single() for name, stated in stated_distances.items()}
    metadata_by_name = assign_metadata(metadata, [spec.name for spec in specs], list_new_names(specs))
    check_delimiter_is_used(delimiter, specs)
    if not specs[0].is_persistent:
        raise HpdaskError("arrays need a name to be stored; give name=")
    errors = ErrorCollector()

    def ingest_batch(executor: Executor, batch: Sequence[SourceSpec]) -> list[str]:
        with reuse_metadata():
            prefetch_names(store, [spec.name for spec in batch])
            ingests = errors.map_inputs(
                lambda spec: scan_descriptor(store, spec, None, overwrite=overwrite, delimiter=delimiter),
                {spec.name: spec for spec in batch},
            )
        graphs = IngestGraphs()
        keys = {name: schedule_descriptor(executor, graphs, ingest) for name, ingest in ingests.items()}
        results = execute_plans(executor, executor.plan_jobs(*graphs.list_jobs()))

        def commit_ingest(ingest: DescriptorIngest) -> None:
            uncommitted = collect_descriptor(store, ingest, keys[ingest.name], results, overwrite=overwrite)
            own_distance = own_distances[ingest.name] or uncommitted.descriptor.distance
            is_shared_option = stated_distances[ingest.name].is_shared
            commit_with_distance(store, uncommitted, own_distance, is_shared_option=is_shared_option)
            store_metadata(store, [ingest.name], metadata_by_name)

        return list(map_concurrently(store, errors, commit_ingest, ingests))

    with create_executor(resources, store) as executor:
        committed_names = set(run_batches(executor, specs, functools.partial(ingest_batch, executor), errors))
    stored_names = [spec.name for spec in specs if spec.name in committed_names]
    errors.raise_if_any(results=stored_names or None)
    return stored_names


def ingest_sources(
    sources: Sequence[object],
    store: Store,
    resources: Resources,
    *,
    name: str | None,
    distance: object,
    metadata: object,
    delimiter: str | None,
    overwrite: bool,
) -> list[str]:
    """Implement `hpdask.ingest`."""
    arguments = flatten_arguments(sources, name)
    patch_paths = [
        path for argument_name, argument in arguments if (path := _find_patch_path(store, argument, argument_name))
    ]
    if not patch_paths:
        specs = parse_sources(sources, name)
        delimiter = parse_delimiter(delimiter)
        return _ingest_descriptors(
            specs, store, resources, distance=distance, metadata=metadata, delimiter=delimiter, overwrite=overwrite
        )
    has_names = any(argument_name is not None for argument_name, _ in arguments)
    if len(patch_paths) < len(arguments) or has_names or distance or metadata or delimiter:
        raise HpdaskError(
            f"{patch_paths[0]} holds patches; ingest them on their own, "
            f"with no descriptor, name, {format_option('distance')}, {format_option('metadata')} or "
            f"{format_option('delimiter')}"
        )
    from hpdask.pipeline.patch_sets import ingest_strips  # OpenCV is slow to import

    with create_executor(resources, store) as executor:
        ingest_strips(executor, patch_paths, overwrite=overwrite)
    return []
