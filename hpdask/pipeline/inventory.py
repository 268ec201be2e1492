"""Listing and deleting what a store holds."""

import itertools
import logging
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from hpdask.analysis.selection import expand_variant_pattern, find_variant_metadata
from hpdask.arguments import MetadataValue, parse_choice
from hpdask.errors import ErrorCollector, HpdaskError
from hpdask.kernels.transforms import ValueRange
from hpdask.option_names import format_option
from hpdask.pipeline.options import check_unset
from hpdask.protocol import IMAGES
from hpdask.store import descriptors, maintenance, names, patch_sets, result_arrays, results, task_sets
from hpdask.store.backend import Store
from hpdask.store.descriptors import StoredDescriptor
from hpdask.store.metadata_cache import reuse_metadata
from hpdask.store.results import ResultIndex, ResultMetadata

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger("hpdask")


class CleanResult(NamedTuple):
    """What `clean` did.

    Attributes
    ----------
    deleted : int
        The number of unused groups that were deleted.
    spared : int
        The number of unused groups that are too new, or possibly in use by a run that is writing.
    """

    deleted: int
    spared: int


class _InventoryRow(NamedTuple):
    name: str
    sequences: int
    dim: int
    values: str
    distance: str | None
    megabytes: float
    scored: str
    source: str | None
    keeps: str
    scored_at: datetime | None
    metadata: dict[str, MetadataValue]


def _format_value_kind(value_range: ValueRange) -> str:
    if value_range.is_two_valued:
        return "bits"
    if value_range.is_uint8:
        return "bytes"
    return "integers" if value_range.is_integer else "floats"


def _build_row(
    descriptor: StoredDescriptor, all_metadata: ResultIndex, write_times_by_path: Mapping[str, float]
) -> _InventoryRow:
    sequences = descriptor.sequences.values()
    scored_splits = set()
    write_times = []
    for metadata in itertools.chain.from_iterable(results.group_result_metadata(descriptor, all_metadata)):
        if write_time := write_times_by_path.get(metadata.result_path):
            scored_splits.add(metadata.split)
            write_times.append(write_time)
    stored_bytes = len(IMAGES) * sum(sequence.image_bytes for sequence in sequences) if descriptor.has_values else 0
    return _InventoryRow(
        name=descriptor.name,
        sequences=len(sequences),
        dim=descriptor.dim,
        values=_format_value_kind(ValueRange.union(sequence.value_range for sequence in sequences)),
        distance=descriptor.distance,
        megabytes=round(stored_bytes / 10**6, 1),
        scored=",".join(sorted(scored_splits)),
        source=descriptor.origin,
        keeps="descriptors" if descriptor.has_values else "scores",
        scored_at=datetime.fromtimestamp(int(max(write_times)), UTC) if write_times else None,
        metadata=dict(descriptor.metadata),
    )


def _format_patch_set(store: Store) -> str | None:
    patch_set = patch_sets.find_patch_set(store)
    if patch_set is None:
        return None
    text = (
        f"patch set {patch_set.digest[:8]}: {len(patch_set.sequences)} sequences, "
        f"{sum(patch_set.patch_counts.values()):,} patches, {'cut from' if patch_set.is_cut else 'from'} "
        f"{patch_set.origin}"
    )
    sampled_tasks = task_sets.find_sampled_tasks(patch_set)
    return f"{text}; tasks sampled with seed {sampled_tasks.seed}" if sampled_tasks else text


@reuse_metadata()
def tabulate_store(store: Store) -> "pd.DataFrame":
    """Implement `hpdask.list_descriptors`."""
    import pandas as pd

    errors = ErrorCollector()
    stored_descriptors, descriptor_errors = descriptors.list_descriptors(store.require_existing())
    for error in descriptor_errors:
        errors.add(error)
    all_metadata = results.list_result_metadata(store)
    write_times = result_arrays.find_write_times(store, all_metadata)
    rows = [_build_row(descriptor, all_metadata, write_times) for descriptor in stored_descriptors]
    frame = pd.DataFrame(rows, columns=_InventoryRow._fields).set_index("name")
    with errors.collect("the patches"):
        frame.attrs["patch_set"] = _format_patch_set(store)
    errors.raise_if_any(results=frame)
    return frame


def _remove_variant(store: Store, variant_metadata: Sequence[ResultMetadata]) -> None:
    maintenance.remove_results(store, variant_metadata)
    stored_descriptors, _ = descriptors.list_descriptors(store)
    affected_names = [
        descriptor.name
        for descriptor in stored_descriptors
        if any(metadata.matches_descriptor(descriptor) for metadata in variant_metadata)
    ]
    if len(affected_names) > 1:
        logger.warning("%s hold the same data, so each has lost these results", ", ".join(affected_names))


def remove_names(store: Store, labels: Sequence[str], keep: str | None) -> list[str]:
    """Implement `hpdask.remove`. Every label is resolved before anything is deleted."""
    keeps_scores = keep is not None and parse_choice("keep", keep, ["scores"])
    store.require_existing()
    metadata_by_variant = {}
    descriptor_names: list[str] = []
    all_metadata = results.list_result_metadata(store)
    for label in itertools.chain(*(expand_variant_pattern(store, text, all_metadata) for text in labels)):
        if (variant_metadata := find_variant_metadata(store, label, all_metadata)) is not None:
            check_unset({"keep": keep}, f"the variant {label} has only scores")
            metadata_by_variant[label] = variant_metadata
        elif descriptors.has_pointer(store, label):  # which may be damaged
            descriptor_names.append(label)
        else:
            descriptor_names += [descriptor.name for descriptor in names.select_descriptors(store, label)]
    descriptor_names = list(dict.fromkeys(descriptor_names))
    for variant_metadata in metadata_by_variant.values():
        _remove_variant(store, variant_metadata)
    if descriptor_names and keeps_scores:
        maintenance.remove_values(store, descriptor_names)
    elif descriptor_names:
        maintenance.remove_descriptors(store, descriptor_names)
    return [*metadata_by_variant, *descriptor_names]


def _parse_age_seconds(age: str | int | timedelta) -> float:
    from dask.utils import parse_timedelta

    if isinstance(age, timedelta) and age >= timedelta(0):
        return age.total_seconds()
    if not re.fullmatch(r"0|[0-9]{1,9}(\.[0-9]+)? ?[smhd]", str(age)):
        raise HpdaskError(
            f"invalid {format_option('min_age', age)}; write 0, or a number with a unit, as in 90s, 30m, 2h or 7d"
        )
    return parse_timedelta(str(age))


def clean_store(store: Store, min_age: str | int | timedelta) -> CleanResult:
    """Implement `hpdask.clean`."""
    min_age_seconds = _parse_age_seconds(min_age)
    return CleanResult(*maintenance.delete_unused(store.require_existing(), min_age_seconds))
