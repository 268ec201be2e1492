"""How an array's chunks are encoded as Zarr objects.

The `bytes`, `crc32c`, `zstd` and `sharding_indexed` codecs are applied here, on the calling thread. Zarr's own reader
returns fill values for a missing chunk, and decodes every chunk of a process on one thread.
"""

import functools
import itertools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import zarr
from fastcrc import crc32
from numcodecs import Zstd
from zarr.codecs import BytesCodec, Crc32cCodec, ZstdCodec

from hpdask.store.serialization import Attributes

_CHECKSUM_BYTES = 4
_ZSTD_LEVEL = 3


def _compute_checksum(data: bytes | np.ndarray) -> int:
    """Return the CRC-32C of `data`. Unlike Zarr's own library, this one releases the GIL."""
    return crc32.iscsi(data)


class ArraySpec(NamedTuple):
    """An array to store, split along its first axis into chunks of `chunk_length`, or as one chunk if that is None."""

    dims: tuple[str, ...]
    data: np.ndarray
    chunk_length: int | None = None
    #: How many chunks share one object. It must divide their number, and excludes `is_compressed`.
    shard_chunk_count: int = 1
    is_compressed: bool = False

    def iter_payloads(self) -> Iterator[np.ndarray]:
        """Yield the little-endian bytes of each chunk. The last one is padded with zeros."""
        chunk_length = self.chunk_length or max(len(self.data), 1)
        for start in range(0, len(self.data), chunk_length):
            chunk = np.ascontiguousarray(self.data[start : start + chunk_length], self.data.dtype.newbyteorder("<"))
            if len(chunk) < chunk_length:
                chunk = np.concatenate([chunk, np.zeros((chunk_length - len(chunk), *chunk.shape[1:]), chunk.dtype)])
            yield chunk.ravel().view(np.uint8)


def _encode_checksum(checksum: int) -> bytes:
    return checksum.to_bytes(_CHECKSUM_BYTES, "little")


@dataclass(frozen=True)
class ArrayLayout:
    """What a group's attributes record of one of its arrays."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: str
    chunk_length: int
    checksums: tuple[int, ...]  # the crc32c of each chunk, before compression
    shard_chunk_count: int = 1
    is_compressed: bool = False

    @classmethod
    def from_spec(cls, spec: ArraySpec) -> "ArrayLayout":
        return cls(
            dims=spec.dims,
            shape=spec.data.shape,
            dtype=spec.data.dtype.name,
            chunk_length=spec.chunk_length or max(len(spec.data), 1),
            checksums=tuple(map(_compute_checksum, spec.iter_payloads())),
            shard_chunk_count=spec.shard_chunk_count,
            is_compressed=spec.is_compressed,
        )

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> "ArrayLayout":
        return cls(
            dims=tuple(attributes["dims"]),
            shape=tuple(attributes["shape"]),
            dtype=attributes["dtype"],
            chunk_length=attributes["step"],
            checksums=tuple(attributes["crc32c"]),
            shard_chunk_count=attributes.get("shard", 1),
            is_compressed=attributes.get("zstd", False),
        )

    def to_attributes(self) -> Attributes:
        return {
            "dims": self.dims,
            "shape": self.shape,
            "dtype": self.dtype,
            "step": self.chunk_length,
            "crc32c": self.checksums,
            "shard": self.shard_chunk_count,
            "zstd": self.is_compressed,
        }

    def has_same_data(self, other: "ArrayLayout") -> bool:
        """Return True if both describe the same chunks, however those are sharded or compressed."""
        fields = ("dims", "shape", "dtype", "chunk_length", "checksums")
        return all(getattr(self, field) == getattr(other, field) for field in fields)

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return self.chunk_length, *self.shape[1:]

    @property
    def _encoded_chunk_bytes(self) -> int:
        return math.prod(self.chunk_shape) * np.dtype(self.dtype).itemsize + _CHECKSUM_BYTES

    def get_object_key(self, array_path: str, chunk_index: int) -> str:
        return f"{array_path}/c.{chunk_index // self.shard_chunk_count}" + ".0" * (len(self.shape) - 1)

    def get_byte_range(self, chunk_index: int) -> range | None:
        """Return where a chunk is in its object, or None if it is the whole object."""
        if self.shard_chunk_count == 1:
            return None
        start = chunk_index % self.shard_chunk_count * self._encoded_chunk_bytes
        return range(start, start + self._encoded_chunk_bytes)

    def build_zarr_metadata(self) -> dict[str, Any]:
        fields = self.dims, self.shape, self.dtype, self.chunk_shape, self.shard_chunk_count, self.is_compressed
        return json.loads(_encode_array_metadata(*fields))

    def _encode_shard_index(self) -> bytes:
        """Return the end of every shard: the offset and size of each chunk, and their checksum."""
        if self.shard_chunk_count == 1:
            return b""
        size = self._encoded_chunk_bytes
        index = np.array([(position * size, size) for position in range(self.shard_chunk_count)], "<u8").tobytes()
        return index + _encode_checksum(_compute_checksum(index))

    def iter_objects(self, array_path: str, spec: ArraySpec) -> Iterator[tuple[str, bytes]]:
        """Yield the key and bytes of each object of the array that this layout was made from."""
        for batch in itertools.batched(enumerate(spec.iter_payloads()), self.shard_chunk_count):
            parts: list[memoryview | bytes] = []
            for chunk_index, payload in batch:
                parts += [payload.data, _encode_checksum(self.checksums[chunk_index])]
            content = b"".join([*parts, self._encode_shard_index()])
            key = self.get_object_key(array_path, chunk_index)
            yield key, Zstd(_ZSTD_LEVEL).encode(content) if self.is_compressed else content

    def decode_chunk(self, chunk_index: int, content: np.ndarray) -> np.ndarray | None:
        """Return a read-only chunk without its padding, or None if `content` fails its checksum."""
        if self.is_compressed:
            try:
                content = Zstd().decode(content, np.zeros(self._encoded_chunk_bytes, np.uint8))
            except (RuntimeError, ValueError):
                return None
            content.flags.writeable = False
        payload = content[:-_CHECKSUM_BYTES]
        checksum = self.checksums[chunk_index]
        is_whole = len(content) == self._encoded_chunk_bytes
        has_trailer = content[-_CHECKSUM_BYTES:].tobytes() == _encode_checksum(checksum)
        if not (is_whole and has_trailer and _compute_checksum(payload) == checksum):
            return None
        remaining_length = self.shape[0] - chunk_index * self.chunk_length
        return payload.view(np.dtype(self.dtype).newbyteorder("<")).reshape(self.chunk_shape)[:remaining_length]

    def is_valid_object(self, first_chunk_index: int, content: np.ndarray) -> bool:
        """Verify all chunks of an object, and the shard index, which only other Zarr readers use."""
        if self.shard_chunk_count == 1:
            return self.decode_chunk(first_chunk_index, content) is not None
        *chunks, index = np.split(content, self._encoded_chunk_bytes * np.arange(1, self.shard_chunk_count + 1))
        has_valid_chunks = all(self.decode_chunk(*item) is not None for item in enumerate(chunks, first_chunk_index))
        return has_valid_chunks and index.tobytes() == self._encode_shard_index()


@functools.lru_cache(maxsize=1024)
def _encode_array_metadata(
    dims: tuple[str, ...],
    shape: tuple[int, ...],
    dtype: str,
    chunk_shape: tuple[int, ...],
    shard_chunk_count: int,
    is_compressed: bool,
) -> bytes:
    memory_store: dict[str, Any] = {}
    zarr.create_array(
        memory_store,
        shape=shape,
        dtype=dtype,
        chunks=chunk_shape,
        shards=(shard_chunk_count * chunk_shape[0], *shape[1:]) if shard_chunk_count > 1 else None,
        compressors=[Crc32cCodec(), ZstdCodec(level=_ZSTD_LEVEL)] if is_compressed else [Crc32cCodec()],
        serializer=BytesCodec(endian="little"),
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=dims,
        zarr_format=3,
    )
    return memory_store["zarr.json"].to_bytes()
