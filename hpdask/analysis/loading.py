"""Reading stored results as `Score` values."""

from collections.abc import Iterable, Sequence

from hpdask.analysis.schema import Score, get_arrays_key
from hpdask.analysis.variants import Variant, make_task_set_name
from hpdask.errors import DamagedStoreError
from hpdask.kernels import profiles
from hpdask.kernels.transform_chains import TransformChain
from hpdask.kernels.transforms import ValueRange
from hpdask.store import descriptors
from hpdask.store.backend import Store
from hpdask.store.descriptors import StoredDescriptor
from hpdask.store.result_arrays import ResultReader
from hpdask.store.results import ResultMetadata

#: Normalised descriptors are float32.
_NORMALIZED_VALUE_BITS = 32


def _count_value_bits(store: Store, descriptor: StoredDescriptor, metadata: ResultMetadata) -> int:
    if metadata.normalize:
        return _NORMALIZED_VALUE_BITS
    sequences = [descriptor.sequences[name] for name in metadata.sequences]
    try:
        # Lazy, so that float32 data without stored profiles costs one read.
        value_profiles = (descriptors.load_profile(store, sequence).profile for sequence in sequences)
        is_half_precision = all(profile and profile.is_half_precision for profile in value_profiles)
    except DamagedStoreError as error:
        raise descriptors.make_corruption_error(descriptor.name, error, store) from None
    value_range = ValueRange.union(sequence.value_range for sequence in sequences)
    return profiles.count_value_bits(value_range, metadata.distance, is_half_precision)


def get_default_distance(descriptor: StoredDescriptor) -> str:
    """Return the descriptor's stored distance; or else hamming if it looks like packed bits, and l2 if not."""
    if descriptor.distance:
        return descriptor.distance
    return "hamming" if descriptors.looks_packed(list(descriptor.sequences.values())) else "l2"


def _get_primary_metadata(metadata_group: Sequence[ResultMetadata]) -> ResultMetadata:
    """Prefer a result with task rows: matching has none, so its task origin may be that of another run."""
    return next((metadata for metadata in metadata_group if metadata.task_rows_digest), metadata_group[0])


def _get_task_rows_digests(metadata_group: Iterable[ResultMetadata]) -> dict[str, str]:
    return {metadata.key.task: metadata.task_rows_digest for metadata in metadata_group if metadata.task_rows_digest}


def make_variant(descriptor: StoredDescriptor, metadata_group: Sequence[ResultMetadata]) -> Variant:
    """Return the variant of the score that `load_score` would load, without reading its arrays."""
    primary = _get_primary_metadata(metadata_group)
    task_set_name = make_task_set_name(
        task_origin=primary.public_task_origin,
        sequences=primary.sequences,
        task_rows_digests=_get_task_rows_digests(metadata_group),
        keys={metadata.key for metadata in metadata_group},
    )
    return Variant(
        descriptor=descriptor.name,
        split=primary.split,
        distance=primary.distance,
        ap=primary.ap,
        normalize=primary.normalization_label,
        task_set_name=task_set_name,
        default_distance=get_default_distance(descriptor),
        transform=primary.transform,
        protocol=primary.protocol,
    )


def load_score(
    reader: ResultReader, descriptor: StoredDescriptor, metadata_group: Sequence[ResultMetadata]
) -> Score | None:
    """Load the finished results of `metadata_group`, whose members share their settings. Return None if none is."""
    results = {
        metadata: result for metadata in metadata_group if (result := reader.read_result(descriptor.name, metadata))
    }
    # An added pool is usable only together with the headline pools.
    if not any(metadata.key.task == "retrieval" and not metadata.key.pool for metadata in results):
        results = {metadata: result for metadata, result in results.items() if not metadata.key.pool}
    if not results:
        return None
    primary = _get_primary_metadata(metadata_group)
    chain = TransformChain.parse(primary.transform)
    return Score(
        descriptor=descriptor.name,
        dim=chain.transform_dim(descriptor.dim),
        value_bits=chain.transform_value_bits(_count_value_bits(reader.store, descriptor, primary)),
        split=primary.split,
        sequences=tuple(primary.sequences),
        distance=primary.distance,
        ap=primary.ap,
        normalize=primary.normalization_label,
        tasks=primary.public_task_origin,
        task_rows_digests=_get_task_rows_digests(results),
        arrays={get_arrays_key(metadata.key): result for metadata, result in results.items()},
        default_distance=get_default_distance(descriptor),
        content_digest=primary.content_digest,
        transform=primary.transform,
        protocol=primary.protocol,
        train_overlap=len(set(primary.train_sequences).intersection(primary.sequences)),
        scored_at=max(result.group.write_time for result in results.values()),
        metadata=descriptor.metadata,
    )
