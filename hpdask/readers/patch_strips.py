"""The patch release, or some of its sequences: `<sequence>/<image>.png` strips in a directory, zip or tar file."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from hpdask import locations
from hpdask.errors import HpdaskError
from hpdask.locations import Location
from hpdask.protocol import IMAGES
from hpdask.readers import descriptor_layout, sequence_directories
from hpdask.readers.containers import Container, Member, open_container, remove_archive_suffix, tar_file
from hpdask.readers.strip_files import (
    MAX_STRIP_BYTES,
    OVERLAP_NAMES,
    PNG_HEADER_BYTES,
    STRIP_NAMES,
    ReadMember,
    StripFiles,
)

_SEQUENCE_FILE_NAMES = frozenset(STRIP_NAMES + OVERLAP_NAMES)


def _make_sequence_reader(container: Container, files: StripFiles) -> ReadMember:
    if not files.is_buffered:
        return container.read_member

    @functools.cache
    def load_contents(max_bytes: int) -> dict[Member, bytes]:
        """Read all the files in one forward pass, since the archive may have them in any order."""
        readable_members = (member for member in files.members if not member.unreadable_reason)
        members = container.iter_prefetched(sorted(readable_members, key=lambda member: member.position), max_bytes)
        return {member: container.read_member(member, max_bytes) for member in members}

    def read_buffered_member(member: Member, max_bytes: int) -> bytes:
        if member.unreadable_reason:
            return container.read_member(member, max_bytes)  # raises
        if max_bytes > PNG_HEADER_BYTES:
            return load_contents(MAX_STRIP_BYTES)[member][:max_bytes]
        header = files.headers[member.position] if files.is_in_tar else load_contents(PNG_HEADER_BYTES)[member]
        return header[:max_bytes]

    return read_buffered_member


@contextmanager
def open_strip_reader(root: Location) -> Iterator[Callable[[StripFiles], ReadMember]]:
    """Open the container `root`, and yield a function that returns the reader for one sequence's files."""
    with open_container(root) as container:
        yield functools.partial(_make_sequence_reader, container)


def split_into_batches(sequences: Sequence[StripFiles]) -> Iterator[list[StripFiles]]:
    """Yield the sequences that one task reads: a contiguous range of a tar file, or else a single sequence."""
    sequences_by_tar: dict[Location, list[StripFiles]] = {}
    for files in sequences:
        if files.is_in_tar:
            sequences_by_tar.setdefault(files.root, []).append(files)
        else:
            yield [files]
    for tar_path, tar_sequences in sequences_by_tar.items():
        first_positions = {index: files.first_position for index, files in enumerate(tar_sequences)}
        for indices in tar_file.partition_by_position(tar_path, first_positions):
            yield [tar_sequences[index] for index in indices]


def contains_patches(path: Location) -> bool:
    """Return True for a directory or archive of strips, and False for descriptors with a few PNG files among them."""
    strip_counts: Counter[tuple[str, ...]] = Counter()
    descriptor_file_count = 0
    with suppress(HpdaskError), open_container(path) as container:
        for member in container.iter_members():
            if member.file_name.lower() in STRIP_NAMES:
                strip_counts[member.directory_parts] += 1
                if strip_counts[member.directory_parts] >= len(IMAGES):
                    return True
            elif descriptor_layout.parse_image_name(member.file_name):
                descriptor_file_count += 1
                if descriptor_file_count > len(IMAGES) and not container.has_random_access:
                    break  # the rest of the listing would cost a whole pass
    return bool(strip_counts) and descriptor_file_count == 0


def _check_member(container: Container, member: Member) -> None:
    if member.is_absolute or member.has_parent_reference:
        raise HpdaskError(f"{container.path}: its member {member.name} has a path outside the archive; pack it again")
    can_be_buffered = not member.unreadable_reason and member.size <= MAX_STRIP_BYTES
    if not container.has_random_access and not can_be_buffered:
        raise HpdaskError(
            f"{container.path}: its member {member.name} is a link, or too large for a strip; "
            f"pack the strips themselves, with `tar --dereference --hard-dereference`"
        )


def _get_sequence_name(path: Location, directory_parts: tuple[str, ...]) -> str:
    """Name a sequence after its directory, or after the container `path` if its files are at the root."""
    if directory_parts:
        name = directory_parts[-1]
    elif path.is_dir():
        name = locations.make_absolute(path).name
    else:
        name = remove_archive_suffix(path.name)
    sequence_directories.check_sequence_name(name, path)
    (sequence,) = descriptor_layout.match_sequence_names([name])
    return sequence


def _make_strip_files(path: Location, members: Sequence[Member], headers: Mapping[int, bytes]) -> StripFiles:
    """Return the sequence of `members`, which share a directory. `headers` may also cover other sequences."""
    members_by_name: dict[str, tuple[Member, ...]] = {}
    for member in members:
        file_name = member.file_name.lower()
        members_by_name[file_name] = (*members_by_name.get(file_name, ()), member)
    return StripFiles(
        name=_get_sequence_name(path, members[0].directory_parts),
        root=path.resolve(),
        members_by_name=members_by_name,
        headers={member.position: headers[member.position] for member in members if member.position in headers},
    )


def list_strip_sequences(path: Location) -> list[StripFiles]:
    """Return the sequences in the container `path`, sorted by directory. A tar file is read once."""
    members_by_directory: dict[tuple[str, ...], list[Member]] = {}
    headers: dict[int, bytes] = {}
    with open_container(path) as container:
        for member in container.iter_members():
            if member.file_name.lower() not in _SEQUENCE_FILE_NAMES:
                continue
            _check_member(container, member)
            members_by_directory.setdefault(member.directory_parts, []).append(member)
            if not container.has_random_access:
                headers[member.position] = container.read_member(member, PNG_HEADER_BYTES)
    sequences = []
    for _, members in sorted(members_by_directory.items()):
        if any(member.file_name.lower() in STRIP_NAMES for member in members):
            sequences.append(_make_strip_files(path, members, headers))
    if not sequences:
        raise HpdaskError(f"{path} has no <sequence>/<image>.png strips")
    return sequences
