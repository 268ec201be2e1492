"""A tar file as a container. A compressed one has no random access, so it is read forwards."""

import itertools
import logging
import os
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from isal import igzip

from hpdask import locations
from hpdask.locations import Location, S3Path
from hpdask.locations.s3_objects import RESPONSE_COPIES
from hpdask.readers.containers.base import Container, Member, check_archive_limits, translate_archive_errors

logger = logging.getLogger("hpdask")

_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

#: bzip2 and xz decompress so slowly that skipping data costs as much as parsing it.
_SLOW_FORMAT_MAGICS = b"BZh", b"\xfd7zXZ"

_SIGNATURE_BYTES = 5

#: In the byte that follows a Zstandard frame's magic number (RFC 8878, section 3.1.1.1.1).
_ZSTD_CHECKSUM_FLAG = 0b100

#: Each batch decompresses all that precedes it, so more batches would add work and save little time.
_MAX_BATCHES = 4

#: The size of each request for a tar file in S3.
_S3_BUFFER_BYTES = 8 * 2**20

_EXTENDED_HEADER_TYPES = (
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
)
_MAX_EXTENDED_HEADER_BYTES = 2**20

#: Of the zeros that follow the end-of-archive marker.
_MAX_PADDING_BYTES = 15 * 2**20
_PADDING_BLOCK_BYTES = 2**20

_UNREADABLE_REASON = (
    "is a link or not a regular file; pack the files themselves, with `tar --dereference --hard-dereference`"
)


class _BoundedTarInfo(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """Check the size first: `tarfile` would read a long name or an extended header of any size into memory."""
        is_oversized = self.type in _EXTENDED_HEADER_TYPES and self.size > _MAX_EXTENDED_HEADER_BYTES
        if self.size < 0 or is_oversized:
            raise tarfile.ReadError("a header has an invalid size")
        return super()._proc_member(archive)  # type: ignore[misc]


def _read_signature(path: Location) -> bytes:
    with translate_archive_errors(path):
        return locations.read_head(path, _SIGNATURE_BYTES)


def estimate_buffer_bytes(path: Location) -> int:
    """Return the memory that reading ahead in the tar file at `path` takes."""
    return (1 + RESPONSE_COPIES) * _S3_BUFFER_BYTES if isinstance(path, S3Path) else 0


class TarContainer(Container):
    """A member's position is the offset of its data in the uncompressed stream.

    A complete listing also verifies the end-of-archive marker and the checksum of the compressed stream.
    """

    has_random_access = False

    def __init__(self, path: Location) -> None:
        super().__init__(path)
        with ExitStack() as stack, translate_archive_errors(path):
            if isinstance(path, S3Path):
                file = stack.enter_context(path.open("rb", _S3_BUFFER_BYTES))
            else:
                file = stack.enter_context(open(path, "rb"))
            if file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC):
                stream = stack.enter_context(igzip.open(file))  # ISA-L inflates four times as fast as zlib
                self._archive = tarfile.TarFile(fileobj=stream, tarinfo=_BoundedTarInfo)
            else:
                self._archive = stack.enter_context(tarfile.open(fileobj=file, tarinfo=_BoundedTarInfo))
            self._open_files = stack.pop_all()

    def _scan_members(self) -> Iterator[Member]:
        with translate_archive_errors(self.path):
            for member_count, info in enumerate(self._archive, start=1):
                check_archive_limits(self.path, member_count, info.offset_data + info.size)
                if info.isdir():
                    continue
                is_regular = info.isreg() and not info.issparse()
                unreadable_reason = None if is_regular else _UNREADABLE_REASON
                yield Member.from_archive_entry(info.name, info.size, info.offset_data, unreadable_reason)
            self._verify_end()
        self._warn_if_checksum_missing()

    def _verify_end(self) -> None:
        stream = self._archive.fileobj
        if stream.tell() <= self._archive.offset:
            raise tarfile.ReadError("it has no end-of-archive marker")
        # `tarfile` treats a corrupt header as the end. Only zeros follow the real end, and then the checksum.
        padding_bytes = 0
        while block := stream.read(_PADDING_BLOCK_BYTES):
            padding_bytes += len(block)
            if padding_bytes > _MAX_PADDING_BYTES or block.strip(b"\0"):
                raise tarfile.ReadError("data follows the apparent end of the archive")

    def _warn_if_checksum_missing(self) -> None:
        signature = _read_signature(self.path)
        if signature.startswith(_ZSTD_MAGIC) and not signature[len(_ZSTD_MAGIC)] & _ZSTD_CHECKSUM_FLAG:
            logger.warning(
                "%s has no Zstandard checksum, so a corrupt value may go undetected; `tar --zstd` writes one", self.path
            )

    def _read_bytes(self, member: Member, max_bytes: int) -> bytes:
        with translate_archive_errors(self.path):
            self._archive.fileobj.seek(member.position)
            return self._archive.fileobj.read(min(max_bytes, member.size))


def partition_by_position[Key](path: Location, positions: Mapping[Key, int]) -> list[list[Key]]:
    """Group keys by their `positions` in the tar file at `path`, so that each core reads one contiguous range."""
    is_slow_to_skip = isinstance(path, S3Path) or _read_signature(path).startswith(_SLOW_FORMAT_MAGICS)
    batch_count = 1 if is_slow_to_skip else min(os.cpu_count() or 1, _MAX_BATCHES)
    end_position = max(positions.values(), default=0) + 1
    sorted_keys = sorted(positions, key=positions.__getitem__)
    batches = itertools.groupby(sorted_keys, lambda key: positions[key] * batch_count // end_position)
    return [list(keys) for _, keys in batches]
