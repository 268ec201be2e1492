"""Serialisers for the value types that several kinds of stored group contain.

Every stored type has an explicit serialiser, here or beside the type, so that renaming a field cannot change a key of
store format 1.
"""

from collections.abc import Mapping
from typing import Any

from hpdask.kernels.profiles import ValueProfile
from hpdask.kernels.transforms import ValueRange

#: The JSON attributes of a Zarr group, or a part of them.
Attributes = dict[str, Any]


def serialize_values(values: ValueRange) -> Attributes:
    return {"low": values.low, "high": values.high, "whole": values.is_integer, "two_valued": values.is_two_valued}


def deserialize_values(attributes: Mapping[str, Any]) -> ValueRange:
    return ValueRange(
        low=attributes["low"],
        high=attributes["high"],
        is_integer=attributes["whole"],
        is_two_valued=attributes["two_valued"],
    )


def serialize_profile(profile: ValueProfile | None) -> Attributes | None:
    if profile is None:
        return None
    return {
        "sample_row_count": profile.sample_row_count,
        "is_half_precision": profile.is_half_precision,
        "odd_fraction": profile.odd_fraction,
    }


def deserialize_profile(attributes: Mapping[str, Any] | None) -> ValueProfile | None:
    if attributes is None:
        return None
    return ValueProfile(
        sample_row_count=attributes["sample_row_count"],
        is_half_precision=attributes["is_half_precision"],
        odd_fraction=attributes["odd_fraction"],
    )
