"""The arrays of results, in `results/`. A result's summary is in its group's metadata, so a table costs one read."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from hpdask.errors import DamagedStoreError
from hpdask.protocol.results import RESULT_ARRAYS
from hpdask.protocol.summaries import compute_summary
from hpdask.store import groups
from hpdask.store.array_layouts import ArraySpec
from hpdask.store.backend import Store
from hpdask.store.results import ResultMetadata, make_corruption_error
from hpdask.store.serialization import Attributes


def _encode_array(array: np.ndarray) -> Attributes:
    content = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).tobytes()
    return {"dtype": array.dtype.name, "shape": array.shape, "base64": base64.b64encode(content).decode()}


def _decode_array(attributes: Attributes) -> np.ndarray:
    dtype = np.dtype(attributes["dtype"]).newbyteorder("<")
    return np.frombuffer(base64.b64decode(attributes["base64"]), dtype).reshape(attributes["shape"])


def write_result(store: Store, path: str, arrays: Mapping[str, np.ndarray]) -> None:
    specs = {name: ArraySpec(RESULT_ARRAYS[name].dims, data, is_compressed=True) for name, data in arrays.items()}
    summary = {name: _encode_array(array) for name, array in compute_summary(arrays).items()}
    groups.write_group(store, path, {"summary": summary}, specs)


@dataclass(frozen=True, eq=False)
class StoredResult(Mapping[str, np.ndarray]):
    """A result's arrays, each read on first use. Its summary's derived arrays are returned by name, but not listed."""

    group: groups.ChecksummedGroup
    metadata: ResultMetadata
    descriptor_name: str = ""  # for errors
    _arrays: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def _summary(self) -> Attributes:
        """Empty for a result of format 1."""
        return self.group.attributes.get("summary", {})

    def __iter__(self) -> Iterator[str]:
        return iter(self.group.attributes["arrays"])

    def __len__(self) -> int:
        return len(self.group.attributes["arrays"])

    def __contains__(self, name: object) -> bool:
        return name in self.group.attributes["arrays"]

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self._arrays:
            return self._arrays[name]
        try:
            array = _decode_array(self._summary[name]) if name in self._summary else self.group.read_array(name)
        except DamagedStoreError as error:
            raise make_corruption_error(self.descriptor_name, self.metadata, error) from None
        return self._arrays.setdefault(name, array)


class ResultReader:
    """Reads each result of `store` once. With `loads_arrays`, all its arrays are read and verified at that time."""

    def __init__(self, store: Store, *, loads_arrays: bool = False) -> None:
        self.store = store
        self._loads_arrays = loads_arrays
        self._results: dict[str, StoredResult] = {}

    def _read_result(self, metadata: ResultMetadata, *, verifies: bool = False) -> StoredResult | None:
        if metadata.result_path in self._results:
            return self._results[metadata.result_path]
        group = groups.find_group(self.store, metadata.result_path)
        if group is None:
            return None
        if verifies:
            group.verify_array_metadata()
        keeps_arrays = self._loads_arrays or "summary" not in group.attributes
        arrays = group.read_arrays() if keeps_arrays or verifies else {}
        result = StoredResult(group, metadata, _arrays=arrays if keeps_arrays else {})
        return self._results.setdefault(metadata.result_path, result)

    def read_result(self, descriptor_name: str, metadata: ResultMetadata) -> StoredResult | None:
        """Return None if the result has not been computed."""
        try:
            result = self._read_result(metadata)
        except DamagedStoreError as error:
            raise make_corruption_error(descriptor_name, metadata, error) from None
        return None if result is None else replace(result, descriptor_name=descriptor_name)

    def fetch_results(self, all_metadata: Iterable[ResultMetadata], *, verifies: bool = False) -> set[str]:
        """Read results concurrently, and return the paths of those that are neither missing nor corrupt.

        With `verifies`, every byte is verified of each result that this reader has not read before.
        """

        def fetch_result(metadata: ResultMetadata) -> None:
            with suppress(DamagedStoreError):
                self._read_result(metadata, verifies=verifies)

        metadata_by_path = {metadata.result_path: metadata for metadata in all_metadata}
        self.store.call_concurrently(fetch_result, metadata_by_path.values())
        return metadata_by_path.keys() & self._results.keys()


def find_write_times(store: Store, all_metadata: Iterable[ResultMetadata]) -> dict[str, float]:
    """Return the Unix time at which each result was computed, by path. Only their metadata is read and verified."""
    write_times = {}

    def read_write_time(path: str) -> None:
        with suppress(DamagedStoreError):
            write_times[path] = groups.require_group(store, path).write_time

    store.call_concurrently(read_write_time, {metadata.result_path for metadata in all_metadata})
    return write_times
