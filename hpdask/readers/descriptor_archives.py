"""The sources of descriptors in a zip or tar file."""

import functools
import itertools
import threading
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from hpdask.errors import HpdaskError, translate_read_errors
from hpdask.hashing import fingerprint_files, fingerprint_stats
from hpdask.locations import Location, S3Object
from hpdask.protocol import IMAGES
from hpdask.readers import descriptor_layout
from hpdask.readers.containers import Container, Member, TarContainer, ZipContainer, tar_file
from hpdask.readers.descriptor_files import (
    MAX_FILE_BYTES,
    FileSource,
    ShapeEstimates,
    collect_shapes,
    compute_image_bytes,
)

#: The image files in each sequence directory, by the directory's name.
type MembersByDirectory = dict[str, list[Member]]


def _parse_member_image(member: Member) -> str | None:
    """Return the element of IMAGES whose descriptors `member` holds, or None if it is to be skipped."""
    if member.has_parent_reference or not member.directory_parts:
        return None
    return descriptor_layout.parse_image_name(member.file_name)


def _group_by_directory(path: Location, members: Sequence[Member]) -> MembersByDirectory:
    """Group the image files among `members`. The sequence directories nearest to the archive's root are used."""
    groups_by_root: dict[tuple[str, ...], MembersByDirectory] = {}
    for member in sorted(filter(_parse_member_image, members), key=lambda member: member.parts):
        *root_parts, directory_name = member.directory_parts
        groups = groups_by_root.setdefault(tuple(root_parts), {})
        groups.setdefault(directory_name, []).append(member)
    if not groups_by_root:
        hint = descriptor_layout.explain_no_descriptors([member.file_name for member in members])
        raise descriptor_layout.make_no_descriptors_error(path, hint)
    min_depth = min(map(len, groups_by_root))
    roots = [root for root in groups_by_root if len(root) == min_depth]
    if len(roots) > 1:
        raise HpdaskError(
            f"{path}: holds several descriptors, such as {'/'.join(roots[0])} and {'/'.join(roots[1])}; "
            f"unpack it, and give their directories"
        )
    return groups_by_root[roots[0]]


class ArchiveSource(FileSource):
    """All sequences share the archive's fingerprint, so no reading is needed to detect that none has changed."""

    def compute_fingerprint(self, sequence: str = "") -> str | None:
        with translate_read_errors(self.path):
            return fingerprint_files([self.path])

    def list_unchanged_sequences(self, stored_fingerprints: Mapping[str, str | None]) -> list[str]:
        """Return the sequences whose stored fingerprint is current. This avoids a listing, which may decompress all."""
        fingerprint = self.compute_fingerprint()
        if not fingerprint:
            return []
        return [sequence for sequence in stored_fingerprints if stored_fingerprints[sequence] == fingerprint]

    @abstractmethod
    def _get_members_by_directory(self) -> MembersByDirectory: ...

    def _list_directory_names(self) -> list[str]:
        return list(self._get_members_by_directory())

    def _list_image_members(self, directory_name: str) -> list[Member]:
        return self._get_members_by_directory().get(directory_name, [])


class _OpenZip(NamedTuple):
    version: S3Object | tuple[Location, str]  # the path and its fingerprint, for a local file
    container: ZipContainer
    members_by_directory: MembersByDirectory


class _ZipCache(threading.local):
    """The zip file that each thread read last, so that its central directory is not parsed for every sequence.

    Threads share no handle, since some releases of `zipfile` lose the file position when they do.
    """

    open_zip: _OpenZip | None = None


_ZIP_CACHE = _ZipCache()


class ZipSource(ArchiveSource):
    def _open_cached(self) -> _OpenZip:
        with translate_read_errors(self.path):
            status = self.path.stat()
        version = status if isinstance(status, S3Object) else (self.path, fingerprint_stats([(self.path.name, status)]))
        if _ZIP_CACHE.open_zip is None or _ZIP_CACHE.open_zip.version != version:
            # A reader may still use the evicted container, so that one is closed by its last reference.
            container = ZipContainer(self.path)
            members_by_directory = _group_by_directory(self.path, list(container.iter_members()))
            _ZIP_CACHE.open_zip = _OpenZip(version, container, members_by_directory)
        return _ZIP_CACHE.open_zip

    def _get_members_by_directory(self) -> MembersByDirectory:
        return self._open_cached().members_by_directory

    def _open_container(self) -> AbstractContextManager[Container]:
        return nullcontext(self._open_cached().container)


class _TarIndex(NamedTuple):
    members_by_directory: MembersByDirectory
    reference_shapes: dict[int, tuple[int, int] | str]  # the shape or error message of each `ref` file, by position


class TarSource(ArchiveSource):
    """One pass lists the archive, estimates its shapes and verifies its checksum. Each batch then seeks forwards."""

    @functools.cached_property
    def _index(self) -> _TarIndex:
        members = []
        reference_shapes: dict[int, tuple[int, int] | str] = {}
        with self._open_container() as container:
            for member in container.iter_members():
                members.append(member)
                if _parse_member_image(member) != IMAGES[0] or self._find_image_problem([member]):
                    continue
                content = container.read_member(member, MAX_FILE_BYTES)
                try:
                    reference_shapes[member.position] = self._estimate_member_shape(member, content)
                except HpdaskError as error:
                    reference_shapes[member.position] = str(error)
        return _TarIndex(_group_by_directory(self.path, members), reference_shapes)

    def _get_members_by_directory(self) -> MembersByDirectory:
        return self._index.members_by_directory

    def _open_container(self) -> TarContainer:
        return TarContainer(self.path)

    def _get_position_range(self, sequence: str) -> tuple[int, int]:
        """Return the positions of the first and the last readable file of `sequence`."""
        positions = [member.position for member in self._inspect_sequence(sequence).members.values()]
        return min(positions, default=0), max(positions, default=0)

    def estimate_shape(self, sequence: str) -> tuple[int, int]:
        reference_member = self._require_members(sequence)[0]
        shape_or_message = self._index.reference_shapes[reference_member.position]
        if isinstance(shape_or_message, str):
            raise HpdaskError(shape_or_message)
        return shape_or_message

    def estimate_shapes(self, sequences: Sequence[str]) -> ShapeEstimates:
        return collect_shapes(self.estimate_shape, sequences)

    def _estimate_buffer_bytes(self, members: Sequence[Member]) -> int:
        return tar_file.estimate_buffer_bytes(self.path)

    def partition_sequences(self, sequences: Sequence[str]) -> list[list[str]]:
        first_positions = {sequence: self._get_position_range(sequence)[0] for sequence in sequences}
        return tar_file.partition_by_position(self.path, first_positions)

    def estimate_peak_bytes(self, shapes: Mapping[str, tuple[int, int]]) -> int:
        """Add the sequences whose files are interleaved: each stays in memory from its first file to its last."""
        allocations = []
        for sequence, shape in shapes.items():
            first_position, last_position = self._get_position_range(sequence)
            sequence_bytes = len(IMAGES) * compute_image_bytes(shape)
            allocations.append((first_position, sequence_bytes))
            allocations.append((last_position, -sequence_bytes))
        retained_bytes = itertools.accumulate(byte_change for _, byte_change in sorted(allocations))
        return super().estimate_peak_bytes(shapes) + max(retained_bytes)
