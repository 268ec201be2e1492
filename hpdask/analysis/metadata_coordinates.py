"""Converting `Score.metadata` and `Score.scored_at` to coordinates of a results Dataset, and back."""

from collections.abc import Sequence

import numpy as np

from hpdask.analysis.schema import Score
from hpdask.arguments import MetadataValue
from hpdask.errors import HpdaskError

#: netCDF 3 has no wider integers.
_MAX_INTEGER = np.iinfo(np.int32).max

#: float64 holds every integer up to this one.
_MAX_EXACT_FLOAT = 2**53


def format_metadata_value(value: MetadataValue) -> str:
    """Return the same text for a value whether its coordinate holds integers, floats or strings."""
    if isinstance(value, float) and value.is_integer() and abs(value) <= _MAX_EXACT_FLOAT:
        return str(int(value))
    return str(value)


def _encode_values(values: Sequence[MetadataValue | None]) -> np.ndarray:
    """Return an array that Zarr and netCDF can store. None becomes NaN among numbers, and otherwise ""."""
    if all(isinstance(value, bool) for value in values):
        return np.array(values, bool)
    if all(type(value) is int and abs(value) <= _MAX_INTEGER for value in values):
        return np.array(values, np.int64)
    if all(
        value is None or isinstance(value, float) or (type(value) is int and abs(value) <= _MAX_EXACT_FLOAT)
        for value in values
    ):
        return np.array(values, np.float64)
    return np.array(["" if value is None else format_metadata_value(value) for value in values], object)


def encode_metadata(scores: Sequence[Score], labels: Sequence[str]) -> dict[str, np.ndarray]:
    """Return an array for each metadata key, over the distinct `labels`. Each score has one label."""
    metadata_by_label: dict[str, dict[str, MetadataValue]] = {label: {} for label in labels}
    for score, label in zip(scores, labels, strict=True):
        for key, value in score.metadata.items():
            first_value = metadata_by_label[label].setdefault(key, value)
            if format_metadata_value(first_value) != format_metadata_value(value):
                raise HpdaskError(
                    f"{label} has {key}={first_value!r} on one split and {key}={value!r} on split {score.split}; "
                    f"give the two descriptors different labels"
                )
    keys = sorted({key for metadata in metadata_by_label.values() for key in metadata})
    return {key: _encode_values([metadata.get(key) for metadata in metadata_by_label.values()]) for key in keys}


def decode_metadata_value(element: np.ndarray) -> MetadataValue | None:
    """Return the value of a coordinate's 0-dimensional `element`, or None if it is missing."""
    import pandas as pd  # slow to import

    value = element[()]
    if np.all(pd.isna(value)):
        return None
    if isinstance(value, np.floating):
        return float(str(value))  # so that float32's 0.1 is 0.1
    if isinstance(value, np.bool | np.integer) and not isinstance(value, np.timedelta64):
        return value.item()
    return value if isinstance(value, int | float) else str(value) or None


def encode_time(unix_time: float | None) -> np.datetime64:
    """Truncate to seconds, since netCDF 3 stores times as 32-bit offsets."""
    return np.datetime64("NaT", "s") if unix_time is None else np.datetime64(int(unix_time), "s")


def decode_time(element: np.ndarray) -> float | None:
    if element.dtype.kind != "M" or np.isnat(element):
        return None
    return float(element.astype("datetime64[s]").astype(np.int64))
