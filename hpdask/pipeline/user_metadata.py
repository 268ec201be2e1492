"""The metadata that a user stores with a descriptor, such as its method, seed and epoch."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

from hpdask.analysis.dataset_schema import RESERVED_NAMES
from hpdask.arguments import MetadataValue, to_string_list
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.store import names as stored_names
from hpdask.store.backend import Store

type Metadata = Mapping[str, MetadataValue]

_MAX_TEXT_LENGTH = 1000

#: A Dataset pads integers with NaN, so they must be exact as float64.
_MAX_INTEGER = 2**53


def _is_valid_value(value: object) -> bool:
    if isinstance(value, str):
        return 0 < len(value) <= _MAX_TEXT_LENGTH and value.isprintable()
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int) and abs(value) <= _MAX_INTEGER


def _parse_item(text: str) -> tuple[str, object]:
    """Parse `KEY=VALUE`. A value is a number or a boolean if JSON reads it as one, and otherwise a string."""
    key, separator, value_text = text.partition("=")
    if not separator:
        raise HpdaskError(f"invalid {format_option('metadata', text)}; write KEY=VALUE, as in seed=1")
    with suppress(ValueError, RecursionError):
        if _is_valid_value(value := json.loads(value_text)):
            return key, value
    return key, value_text


def _validate_items(items: Sequence[tuple[object, object]]) -> Metadata:
    metadata: dict[str, MetadataValue] = {}
    option = format_option("metadata")
    for key, value in items:
        if not isinstance(key, str) or not key.isidentifier():
            raise HpdaskError(
                f"{option}: the key {key!r} must be made of letters, digits and _, and start with no digit"
            )
        if key in RESERVED_NAMES:
            raise HpdaskError(f"{option}: results have a {key!r} of their own; use another key, such as train_{key}")
        if getattr(value, "ndim", None) == 0:  # a NumPy scalar or a tensor
            value = value.item()  # type: ignore[attr-defined]
        if not isinstance(value, str | int | float) or not _is_valid_value(value):
            raise HpdaskError(
                f"{option}: {key} is {value!r:.80}; it must be a boolean, a finite number, an integer up to 2**53, "
                f"or 1 to {_MAX_TEXT_LENGTH} printable characters"
            )
        if metadata.setdefault(key, value) != value:
            raise HpdaskError(f"{option}: {key} is both {metadata[key]!r} and {value!r}; give each key once")
    return metadata


def assign_metadata(argument: object, names: Sequence[str], new_names: Sequence[str] = ()) -> dict[str, Metadata]:
    """Return the metadata of each of `names`, from `KEY=VALUE` items, `{key: value}` or `{name: {key: value}}`.

    If there are `new_names`, shared metadata goes to those alone, so a stored baseline beside them keeps its own.
    The items of `NAME` also go to its checkpoints, `NAME/<file stem>`.
    """
    if isinstance(argument, Mapping) and argument and all(isinstance(item, Mapping) for item in argument.values()):
        metadata_by_name: dict[str, Metadata] = {name: {} for name in names}
        for key in sorted(argument, key=lambda key: len(str(key))):  # a checkpoint's own items take precedence
            matched_names = [name for name in names if name == key or name.startswith(f"{key}/")]
            if not matched_names:
                raise HpdaskError(f"{format_option('metadata')}: this run has no descriptor named {key}")
            for name in matched_names:
                metadata_by_name[name] = {**metadata_by_name[name], **_validate_items(list(argument[key].items()))}
        return metadata_by_name
    items = (
        list(argument.items()) if isinstance(argument, Mapping) else list(map(_parse_item, to_string_list(argument)))
    )
    metadata = _validate_items(items)
    return {name: metadata if name in (new_names or names) else {} for name in names}


def store_metadata(store: Store, names: Sequence[str], metadata_by_name: Mapping[str, Metadata]) -> None:
    for name in names:
        if metadata_by_name[name]:
            stored_names.update_metadata(store, name, metadata_by_name[name])
