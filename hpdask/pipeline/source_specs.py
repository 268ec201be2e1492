"""Parsing sources: paths, URLs, `NAME=PATH`, stored names, arrays, models, and lists and mappings of these."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpdask import locations
from hpdask.errors import HpdaskError
from hpdask.locations import Location
from hpdask.pipeline.options import check_unset
from hpdask.readers.descriptor_sources import ArraySource, DescriptorSource, get_default_name
from hpdask.readers.labelled_arrays import is_data_array, is_image_mapping, split_by_sequence

#: The name ends before the first scheme, since a key may contain `=`.
_NAMED_URL_PATTERN = re.compile(r"((?:(?!:/).)+?)=([A-Za-z][A-Za-z0-9+.-]*://.*)", re.DOTALL)


@dataclass(frozen=True)
class StoredName:
    """Refers to a descriptor in the store."""

    name: str


@dataclass(frozen=True)
class SourceSpec:
    """A source that has not been opened. `name` is that of its results."""

    name: str
    source: Location | StoredName | DescriptorSource | Callable[..., object]
    is_persistent: bool = True  # False for arrays or a model without a name


def split_name_and_path(text: str) -> tuple[str | None, Path] | None:
    """Parse `PATH` or `NAME=PATH`. Return None if no reading gives a path that exists. A name may contain `=`."""
    if os.path.exists(os.path.expanduser(text)):
        return None, Path(os.path.expanduser(text))
    for index, character in enumerate(text):
        if character == "=" and index > 0:
            path = os.path.expanduser(text[index + 1 :])  # a shell does not expand the ~ of NAME=~/x
            if os.path.exists(path):
                return text[:index], Path(path)
    return None


def split_name_and_location(text: str) -> tuple[str | None, Location] | None:
    """Extend `split_name_and_path` to `URL` and `NAME=URL`. A URL is validated, but need not exist."""
    if parsed := split_name_and_path(text):
        return parsed
    match = _NAMED_URL_PATTERN.fullmatch(text)
    name, url = match.groups() if match else (None, text)
    return (name, locations.parse_location(url)) if locations.find_url(url) else None


def _is_source(key: object, argument: object) -> bool:
    """Return True if a mapping's item is a named source, and False if it is one sequence's descriptors."""
    if is_data_array(argument):
        return "sequence" in argument.coords and bool((argument["sequence"].values != key).any())
    if is_image_mapping(argument):
        return False
    return isinstance(argument, str | os.PathLike | Mapping) or callable(argument)


def _flatten_lists(arguments: Iterable[object]) -> Iterator[object]:
    for argument in arguments:
        if isinstance(argument, list | tuple):
            yield from _flatten_lists(argument)
        else:
            yield argument


def _expand_mapping(argument: object, name: str | None) -> Iterator[tuple[str | None, object]]:
    """Yield the items of a mapping `{name: source}`, or else the argument itself."""
    if not (isinstance(argument, Mapping) and argument and all(map(_is_source, argument, argument.values()))):
        yield name, argument
        return
    if name is not None:
        raise HpdaskError("a mapping {name: source} names its own sources; leave out name=, and nest no mappings")
    for key, source in argument.items():
        yield from _expand_mapping(source, str(key))


def flatten_arguments(arguments: Sequence[object], name: str | None) -> list[tuple[str | None, object]]:
    """Return each source with the name that `name` or a mapping gives it, if any."""
    sources = list(_flatten_lists(arguments))
    if name is not None and len(sources) > 1:
        raise HpdaskError("name= is for a single source; name several with a mapping {name: source}")
    return [pair for source in sources for pair in _expand_mapping(source, name)]


def check_unique_names(names: Iterable[str], example: str) -> None:
    """Raise if a name is repeated. `example` shows how to name a source."""
    for name, count in Counter(names).items():
        if count > 1:
            raise HpdaskError(f"two sources are named {name}; give each a name of its own, as {example}")


def parse_source(argument: object, name: str | None, *, allow_models: bool = False) -> SourceSpec:
    if is_data_array(argument):
        argument = split_by_sequence(argument)
    if isinstance(argument, Mapping):
        if is_image_mapping(argument):
            raise HpdaskError("give the images under their sequence's name, as {sequence: {image: array}}")
        return SourceSpec(name or "arrays", ArraySource(argument), is_persistent=name is not None)
    if callable(argument) and allow_models:
        return SourceSpec(name or "model", argument, is_persistent=name is not None)
    if not isinstance(argument, str | os.PathLike):
        raise HpdaskError(
            "a source is a path, a stored name, a DataArray[image, patch, dim] or {sequence: {image: array}}, "
            f"not {type(argument).__name__}"
        )
    if parsed := split_name_and_location(os.fspath(argument)):
        prefix_name, path = parsed
        return SourceSpec(name or prefix_name or get_default_name(path), path)
    if isinstance(argument, str):
        return SourceSpec(name or argument, StoredName(argument))
    return SourceSpec(name or Path(argument).name, Path(argument))


def parse_sources(arguments: Sequence[object], name: str | None, *, allow_models: bool = False) -> list[SourceSpec]:
    """Return at least one source. Their names are unique, and only a single source may be without one."""
    specs = [
        parse_source(source, source_name, allow_models=allow_models)
        for source_name, source in flatten_arguments(arguments, name)
    ]
    if not specs:
        raise HpdaskError("give at least one source: a descriptor's directory, NAME=PATH or a stored name")
    if len(specs) > 1 and not all(spec.is_persistent for spec in specs):
        raise HpdaskError("arrays or a model beside other sources need a name; give a mapping {name: source}")
    check_unique_names((spec.name for spec in specs), "NAME=PATH")
    return specs


def check_delimiter_is_used(delimiter: str | None, specs: Iterable[SourceSpec]) -> None:
    if not any(isinstance(spec.source, Location) for spec in specs):
        check_unset({"delimiter": delimiter}, "no source is a path of descriptor files")


def list_new_names(specs: Iterable[SourceSpec]) -> list[str]:
    """Return the names of the sources that bring their own data, as a stored name does not."""
    return [spec.name for spec in specs if not isinstance(spec.source, StoredName)]
