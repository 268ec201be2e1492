"""Verification of all the stored data that a score could be computed or read from.

Data that a run recomputes when it is corrupt, such as a copy of task files or partial counts, is not verified.
"""

import itertools

from hpdask.errors import DamagedStoreError, ErrorCollector, HpdaskError
from hpdask.store import descriptors, groups, patch_sets, results, task_sets
from hpdask.store.backend import Store
from hpdask.store.descriptors import StoredDescriptor
from hpdask.store.metadata_cache import reuse_metadata
from hpdask.store.results import ResultIndex


@reuse_metadata()
def _read_all_result_metadata(store: Store, errors: ErrorCollector) -> ResultIndex:
    all_metadata = []
    paths = store.list_members("labels")
    store.prefetch_metadata(paths)
    for path in paths:
        try:
            if metadata := results.read_result_metadata(store, path):
                all_metadata.append(metadata)
        except HpdaskError as error:
            errors.add(f"{error}, so one result is not shown. Run the `hpdask evaluate` command that computed it again")
    return ResultIndex(all_metadata)


def _verify_results(
    store: Store, descriptor: StoredDescriptor, all_metadata: ResultIndex, errors: ErrorCollector
) -> None:
    for metadata in itertools.chain.from_iterable(results.group_result_metadata(descriptor, all_metadata)):
        try:
            # An unfinished run leaves metadata without a result, which is not damage.
            if result_group := groups.find_group(store, metadata.result_path):
                result_group.verify_arrays()
        except DamagedStoreError as error:
            errors.add(results.make_corruption_error(descriptor.name, metadata, error))


def _verify_sampled_tasks(patch_set: patch_sets.PatchSet) -> None:
    tasks = task_sets.find_sampled_tasks(patch_set)
    if tasks is None:
        return
    try:
        for path in sorted(tasks.paths):
            groups.require_group(patch_set.store, path).verify_arrays()
    except DamagedStoreError as error:
        raise task_sets.make_corruption_error(error) from None


def _verify_patch_set_and_tasks(store: Store, errors: ErrorCollector) -> None:
    with errors.collect():
        if patch_set := patch_sets.find_patch_set(store):
            with errors.collect():
                patch_set.verify()
            _verify_sampled_tasks(patch_set)


def find_damage(store: Store, name: str | None = None) -> list[str]:
    """Return a message for each damaged item of the store, or only of the descriptor `name` and its results."""
    errors = ErrorCollector()
    if name:
        # Unreadable result metadata cannot be attributed to a descriptor, so its errors are discarded.
        all_metadata = _read_all_result_metadata(store, ErrorCollector())
        selected_descriptors = [descriptors.require_descriptor(store, name)]
    else:
        all_metadata = _read_all_result_metadata(store, errors)
        for key in store.find_damaged_markers():
            errors.add(f"{store.url}/{key} is damaged. Any `hpdask ingest` repairs it")
        selected_descriptors, pointer_errors = descriptors.list_descriptors(store)
        for error in pointer_errors:
            errors.add(error)
        _verify_patch_set_and_tasks(store, errors)
    for descriptor in selected_descriptors:
        with errors.collect():
            descriptors.verify_descriptor(store, descriptor)
        _verify_results(store, descriptor, all_metadata, errors)
    return errors.messages
