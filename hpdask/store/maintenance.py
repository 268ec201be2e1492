"""The only code that deletes data: removing descriptors, values or results, and cleaning."""

import logging
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from hpdask.errors import DamagedStoreError, HpdaskError
from hpdask.store import descriptors, groups, leases, names, patch_sets, results, task_origins, task_sets
from hpdask.store.backend import GROUPS, Store
from hpdask.store.descriptors import StoredDescriptor
from hpdask.store.metadata_cache import reuse_metadata
from hpdask.store.results import ResultIndex, ResultMetadata

logger = logging.getLogger("hpdask")

#: `clean` never deletes a pointer: pointers define what is in use.
_CLEANED_GROUPS = tuple(group for group in GROUPS if group != "names")


@reuse_metadata()
def _require_all_descriptors(store: Store, excluded_paths: Collection[str] = ()) -> list[StoredDescriptor]:
    """Return every descriptor but those at `excluded_paths`. Raise if any could be missing from the list."""
    paths = [path for path in store.list_members_verified("names") if path not in excluded_paths]
    descriptors.prefetch_descriptors(store, paths)
    try:
        return [descriptor for path in paths if (descriptor := descriptors.resolve_pointer(store, path))]
    except DamagedStoreError as error:
        raise HpdaskError(f"nothing is deleted while a descriptor cannot be read. {error}") from None


@reuse_metadata()
def _require_all_result_metadata(store: Store, excluded_paths: Collection[str]) -> list[ResultMetadata]:
    """Return all result metadata but that at `excluded_paths`. Raise if any could be missing from the list."""
    paths = [path for path in store.list_members_verified("labels") if path not in excluded_paths]
    store.prefetch_metadata(paths)
    try:
        return [metadata for path in paths if (metadata := results.read_result_metadata(store, path))]
    except DamagedStoreError as error:
        raise HpdaskError(
            f"nothing is deleted while the metadata of a result cannot be read: {error}. "
            "Run the `hpdask evaluate` command that computed it again, or discard it with `hpdask clean --min-age 0`"
        ) from None


def _find_reachable_paths(roots: Sequence[StoredDescriptor], all_metadata: ResultIndex) -> set[str]:
    """Return the paths of the pointers, manifests, sequences and results of the descriptors in `roots`."""
    paths = set()
    for descriptor in roots:
        paths.add(descriptors.get_pointer_path(descriptor.name))
        paths.add(descriptor.manifest_path)
        if descriptor.has_values:
            paths.update(sequence.path for sequence in descriptor.sequences.values())
        for metadata in all_metadata.select_matching(descriptor):
            paths.update([metadata.path, metadata.result_path])
    return paths


def _delete_until_writer(store: Store, paths: Iterable[str], monitor: leases.WriterMonitor, description: str) -> None:
    """Delete `paths`, but stop with a warning about `description` once `monitor` detects a writing run."""
    for path in sorted(paths):
        if monitor.detect_writer():
            logger.warning("another run is writing to the store and may share %s; `hpdask clean` frees it", description)
            return
        store.delete(path)


def remove_descriptors(store: Store, descriptor_names: Sequence[str]) -> None:
    """Delete the pointers of `descriptor_names`, and the data and results that no other descriptor shares."""
    pointer_paths = set(map(descriptors.get_pointer_path, descriptor_names))
    removed_descriptors = []
    for name in descriptor_names:
        with suppress(DamagedStoreError):  # its data cannot be identified, so that is left for `clean`
            removed_descriptors.append(descriptors.require_descriptor(store, name))
    monitor = leases.WriterMonitor(store)
    other_descriptors = _require_all_descriptors(store, pointer_paths) if removed_descriptors else []
    all_metadata = results.list_result_metadata(store)
    for path in sorted(pointer_paths):
        store.delete(path)
    data_paths = _find_reachable_paths(removed_descriptors, all_metadata) - pointer_paths
    shared_paths = _find_reachable_paths(other_descriptors, all_metadata)
    _delete_until_writer(store, data_paths - shared_paths, monitor, f"{descriptor_names[0]}'s data")


def remove_values(store: Store, descriptor_names: Sequence[str], derived_paths: Collection[str] = ()) -> None:
    """Keep only the scores of `descriptor_names`. Delete their values and `derived_paths`, unless they are shared."""
    monitor = leases.WriterMonitor(store)
    stripped_descriptors = [
        names.strip_values(store, descriptors.require_descriptor(store, name)) for name in descriptor_names
    ]
    other_descriptors = _require_all_descriptors(store, set(map(descriptors.get_pointer_path, descriptor_names)))
    for descriptor in stripped_descriptors:
        descriptors.commit_descriptor(store, descriptor, ())
    value_paths = {sequence.path for descriptor in stripped_descriptors for sequence in descriptor.sequences.values()}
    value_paths.update(derived_paths)
    shared_paths = _find_reachable_paths(other_descriptors, ResultIndex())
    _delete_until_writer(store, value_paths - shared_paths, monitor, f"{descriptor_names[0]}'s values")


def remove_results(store: Store, metadata: Sequence[ResultMetadata]) -> None:
    """Delete `metadata` from the store, and then those of its results that no remaining metadata refers to.

    Metadata belongs to content, so every descriptor with the same data loses these results.
    """
    metadata_paths = {item.path for item in metadata}
    monitor = leases.WriterMonitor(store)
    remaining_metadata = _require_all_result_metadata(store, excluded_paths=metadata_paths)
    for path in sorted(metadata_paths):
        store.delete(path)
    result_paths = {item.result_path for item in metadata}
    shared_paths = {item.result_path for item in remaining_metadata}
    _delete_until_writer(store, result_paths - shared_paths, monitor, "the data of these results")


def withdraw_results(patch_set: patch_sets.PatchSet) -> None:
    """Delete the metadata of results on tasks sampled for `patch_set`. The results stay cached until `clean`."""
    patch_set_id = task_origins.get_patch_set_id(patch_set)
    for metadata in results.list_result_metadata(patch_set.store):
        if task_origins.parse_task_origin(metadata.task_origin).patch_set_id == patch_set_id:
            patch_set.store.delete(metadata.path)


def delete_sampled_tasks(store: Store) -> None:
    store.delete(task_sets.SAMPLED_TASKS_PATH)


def _find_patch_set_paths(store: Store) -> set[str]:
    """Return the paths of the patch set and of the tasks that were sampled for it."""
    try:
        patch_set = patch_sets.find_patch_set(store)
        if patch_set is None:
            return set()
        tasks = task_sets.find_sampled_tasks(patch_set)
    except DamagedStoreError as error:
        raise HpdaskError(f"nothing is deleted while {error}") from None
    return patch_set.paths if tasks is None else patch_set.paths | tasks.paths


def _find_used_paths(store: Store) -> set[str]:
    store.list_members_verified("labels")  # a result is in use only through its metadata
    all_metadata = results.list_result_metadata(store)
    paths = _find_reachable_paths(_require_all_descriptors(store), all_metadata)
    paths |= _find_patch_set_paths(store)
    paths.add(leases.GENERATION_PATH)
    for metadata in all_metadata:
        if metadata.path in paths and metadata.task_rows_digest:
            paths.add(task_sets.get_task_rows_path(metadata.task_rows_digest))
    return paths


def _read_last_write_time(store: Store, path: str) -> float | None:
    """Return when a group was last written. An array's metadata precedes its chunks, so orphans have a time too."""
    write_times = []
    for node_path in (path, *store.list_members(path)):
        try:
            node_metadata = groups.read_node_metadata(store, node_path)
        except DamagedStoreError:
            continue
        if node_metadata and isinstance(node_metadata["attributes"].get("written"), float):
            write_times.append(node_metadata["attributes"]["written"])
    return max(write_times, default=None)


def _is_old_enough(store: Store, path: str, min_age_seconds: float) -> bool:
    if not min_age_seconds:
        return True
    write_time = _read_last_write_time(store, path)
    return write_time is not None and time.time() - write_time > min_age_seconds


def delete_unused(store: Store, min_age_seconds: float) -> tuple[int, int]:
    """Delete the unused groups that are older than `min_age_seconds`. Return the deleted and the retained count."""
    monitor = leases.WriterMonitor(store, min(min_age_seconds, leases.EXPIRY_SECONDS))
    used_paths = _find_used_paths(store)
    unused_paths = [path for group in _CLEANED_GROUPS for path in store.list_members(group) if path not in used_paths]
    deleted_count = 0
    for path in unused_paths:
        if not _is_old_enough(store, path, min_age_seconds):
            continue
        if monitor.detect_writer():
            logger.warning("another run is writing to the store and may use this data; clean again when it has ended")
            break
        store.delete(path)
        deleted_count += 1
    return deleted_count, len(unused_paths) - deleted_count
