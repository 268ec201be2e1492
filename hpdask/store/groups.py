"""Checksummed Zarr groups of arrays. A group is committed by its own metadata, which is written last."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpdask.errors import DamagedStoreError
from hpdask.hashing import compute_digest
from hpdask.store.array_layouts import ArrayLayout, ArraySpec
from hpdask.store.backend import JSON_ERRORS, Store, encode_group_metadata
from hpdask.store.metadata_cache import reuse_metadata
from hpdask.store.serialization import Attributes

#: The keys of array metadata that a Zarr reader needs. The others may differ between versions of Zarr.
_REQUIRED_KEYS = ("zarr_format", "node_type", "shape", "data_type", "chunk_grid", "chunk_key_encoding", "codecs")


def _write_arrays(store: Store, path: str, arrays: Mapping[str, ArraySpec], write_time: float) -> Attributes:
    """Write the arrays that the group at `path` does not hold intact already, and return the layouts of all.

    An intact array keeps its encoding, so that its readers are undisturbed and an interruption cannot damage it.
    """
    stored_group = open_if_valid(store, path)
    stored_layouts = stored_group.get_layouts() if stored_group else {}
    layouts = {}
    new_layouts = {}
    for name, spec in arrays.items():
        layout = ArrayLayout.from_spec(spec)
        if name in stored_layouts and stored_layouts[name].has_same_data(layout):
            layouts[name] = stored_layouts[name]
        else:
            layouts[name] = new_layouts[name] = layout
    # The metadata precedes the chunks, so that orphaned chunks have a time too.
    time_attributes = {"attributes": {"written": write_time}}
    store.put_many(
        (f"{path}/{name}/zarr.json", json.dumps(layout.build_zarr_metadata() | time_attributes).encode())
        for name, layout in new_layouts.items()
    )
    store.put_many(
        item for name, layout in new_layouts.items() for item in layout.iter_objects(f"{path}/{name}", arrays[name])
    )
    return {name: layout.to_attributes() for name, layout in layouts.items()}


def write_group(
    store: Store,
    path: str,
    attributes: Mapping[str, Any],
    arrays: Mapping[str, ArraySpec] | None = None,
    write_time: float | None = None,
) -> None:
    """Write `arrays`, then commit the group. Concurrent writers of one `path` are safe if their arrays are equal."""
    write_time = write_time or time.time()
    layouts = _write_arrays(store, path, arrays, write_time) if arrays else {}
    group_attributes = {**attributes, "arrays": layouts, "written": write_time}
    metadata_digest = compute_digest(path, group_attributes)
    store.put(f"{path}/zarr.json", encode_group_metadata({**group_attributes, "seal": metadata_digest}))


@dataclass(frozen=True)
class ChecksummedGroup:
    """A committed group whose `attributes` have passed their checksum."""

    store: Store
    path: str
    attributes: Attributes

    @property
    def write_time(self) -> float:
        """When the group was committed, in Unix time."""
        return self.attributes["written"]

    def get_layout(self, name: str) -> ArrayLayout:
        return ArrayLayout.from_attributes(self.attributes["arrays"][name])

    def get_layouts(self) -> dict[str, ArrayLayout]:
        return {name: self.get_layout(name) for name in self.attributes["arrays"]}

    def list_object_keys(self, name: str, chunk_indices: Iterable[int]) -> list[str]:
        layout = self.get_layout(name)
        return [layout.get_object_key(f"{self.path}/{name}", chunk_index) for chunk_index in chunk_indices]

    def _make_damage_error(self, key: str, content: np.ndarray | None) -> DamagedStoreError:
        return DamagedStoreError(f"{self.store.url}/{key} {'is missing' if content is None else 'fails its checksum'}")

    def _iter_selected_chunks(self, selection: Sequence[tuple[str, int]]) -> Iterator[np.ndarray]:
        """Yield the chunk for each array name and chunk index in `selection`."""
        layouts = self.get_layouts()
        keys = [layouts[name].get_object_key(f"{self.path}/{name}", chunk_index) for name, chunk_index in selection]
        byte_ranges = [layouts[name].get_byte_range(chunk_index) for name, chunk_index in selection]
        contents = self.store.get_many(keys, byte_ranges)
        for (name, chunk_index), key, content in zip(selection, keys, contents, strict=True):
            chunk = None if content is None else layouts[name].decode_chunk(chunk_index, content)
            if chunk is not None:
                yield chunk
            elif self.store.chunk_cache:  # only the cached copy may be damaged
                yield from require_group(self.store.without_cache(), self.path).iter_chunks(name, [chunk_index])
            else:
                raise self._make_damage_error(key, content)

    def iter_chunks(self, name: str, chunk_indices: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        """Yield read-only chunks of array `name`, by default all, each verified against the group's checksums."""
        if chunk_indices is None:
            chunk_indices = range(len(self.get_layout(name).checksums))
        return self._iter_selected_chunks([(name, chunk_index) for chunk_index in chunk_indices])

    def read_arrays(self, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
        layouts = self.get_layouts() if names is None else {name: self.get_layout(name) for name in names}
        selection = [(name, index) for name, layout in layouts.items() for index in range(len(layout.checksums))]
        # An array of length 0 has no chunks.
        chunks = {name: [np.empty((0, *layout.shape[1:]), layout.dtype)] for name, layout in layouts.items()}
        for (name, _), chunk in zip(selection, self._iter_selected_chunks(selection), strict=True):
            chunks[name].append(chunk)
        return {name: np.concatenate(array_chunks) for name, array_chunks in chunks.items()}

    def read_array(self, name: str) -> np.ndarray:
        return self.read_arrays([name])[name]

    def verify_array_metadata(self) -> None:
        """Verify the metadata of the arrays, which only other Zarr readers use."""
        layouts = self.get_layouts()
        keys = [f"{self.path}/{name}/zarr.json" for name in layouts]
        for layout, key, content in zip(layouts.values(), keys, self.store.get_many(keys), strict=True):
            actual = _parse_node_metadata(self.store, key, content)
            expected = layout.build_zarr_metadata()
            if not actual or any(actual.get(field) != expected[field] for field in _REQUIRED_KEYS):
                raise DamagedStoreError(f"{self.store.url}/{key} is damaged")

    def verify_arrays(self) -> None:
        """Verify every byte of the arrays."""
        self.verify_array_metadata()
        for name, layout in self.get_layouts().items():
            first_indices = range(0, len(layout.checksums), layout.shard_chunk_count)
            keys = self.list_object_keys(name, first_indices)
            for first_index, key, content in zip(first_indices, keys, self.store.get_many(keys), strict=True):
                if content is None or not layout.is_valid_object(first_index, content):
                    raise self._make_damage_error(key, content)


def copy_group(group: ChecksummedGroup, store: Store) -> None:
    """Write `group` to the same path in `store`, with the time at which it was first written."""
    arrays = {}
    for name, data in group.read_arrays().items():
        layout = group.get_layout(name)
        arrays[name] = ArraySpec(layout.dims, data, layout.chunk_length, layout.shard_chunk_count, layout.is_compressed)
    write_group(store, group.path, group.attributes, arrays, group.write_time)


def _parse_node_metadata(store: Store, key: str, content: np.ndarray | None) -> dict[str, Any] | None:
    if content is None:
        return None
    try:
        metadata = json.loads(content.tobytes())
        return {**metadata, "attributes": {**metadata["attributes"]}}  # raises unless both are JSON objects
    except JSON_ERRORS:
        raise DamagedStoreError(f"{store.url}/{key} is damaged") from None


def read_node_metadata(store: Store, path: str) -> dict[str, Any] | None:
    """Return the Zarr metadata of the group or array at `path`, or None if it has none."""
    key = f"{path}/zarr.json"
    return _parse_node_metadata(store, key, store.get(key))


def _read_sealed_attributes(store: Store, path: str) -> Attributes | None:
    metadata = read_node_metadata(store, path)
    if metadata is None:
        return None
    attributes = metadata["attributes"]
    stored_digest = attributes.pop("seal", None)
    is_group = metadata.get("zarr_format") == 3 and metadata.get("node_type") == "group"
    if not is_group or stored_digest != compute_digest(path, attributes):
        raise DamagedStoreError(f"{store.url}/{path}/zarr.json fails its checksum")
    return attributes


def find_group(store: Store, path: str) -> ChecksummedGroup | None:
    """Open the group at `path` and verify its attributes. Return None if no group was committed there."""
    try:
        attributes = _read_sealed_attributes(store, path)
    except DamagedStoreError:
        if not store.chunk_cache:
            raise
        attributes = _read_sealed_attributes(store.without_cache(), path)
    return None if attributes is None else ChecksummedGroup(store, path, attributes)


def require_group(store: Store, path: str) -> ChecksummedGroup:
    group = find_group(store, path)
    if group is None:
        raise DamagedStoreError(f"{store.url}/{path}/zarr.json is missing")
    return group


def open_if_valid(store: Store, path: str) -> ChecksummedGroup | None:
    """Open the group at `path` and verify its checksums. Return None if it is missing or corrupt."""
    try:
        group = require_group(store, path)
        group.verify_arrays()
    except DamagedStoreError:
        return None
    return group


def select_committed(store: Store, paths: Sequence[str]) -> list[str]:
    """Return the `paths` that have group metadata. Nothing is verified."""
    contents = store.get_many([f"{path}/zarr.json" for path in paths])
    return [path for path, content in zip(paths, contents, strict=True) if content is not None]


def check_still_stored(store: Store, paths: Sequence[str]) -> None:
    """Raise if one of the groups at `paths` has been deleted. Call it before a commit refers to them."""
    if missing_paths := set(paths).difference(select_committed(store, paths)):
        raise DamagedStoreError(
            f"{store.url}/{min(missing_paths)}/zarr.json is missing, so nothing was committed; run again"
        )


#: The attributes of each group that this process has indexed, by the names of those attributes and the group's path.
_KEY_ATTRIBUTES: dict[tuple[str, ...], dict[str, list[Any]]] = {}


@reuse_metadata()
def index_members(store: Store, parent: str, attribute_names: tuple[str, ...]) -> dict[str, list[Any]]:
    """Return the values of `attribute_names` for each intact member of `parent`, by path.

    A member's path must determine these attributes. They then cannot change, so each is read once a process.
    """
    values_by_path = _KEY_ATTRIBUTES.setdefault(attribute_names, {})
    paths = store.list_members(parent)
    new_paths = [path for path in paths if path not in values_by_path]
    store.prefetch_metadata(new_paths)
    for path in new_paths:
        with suppress(DamagedStoreError):
            attributes = require_group(store, path).attributes
            values_by_path[path] = [attributes[name] for name in attribute_names]
    return {path: values_by_path[path] for path in paths if path in values_by_path}
