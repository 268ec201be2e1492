"""Descriptors as `<sequence>/<image>` files: the logic for any container, and the source for a directory."""

import copy
import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hpdask import locations
from hpdask.errors import HpdaskError, translate_read_errors
from hpdask.hashing import fingerprint_files
from hpdask.locations import Location
from hpdask.protocol import IMAGES, MAX_SEQUENCES
from hpdask.readers import descriptor_layout, image_stacks
from hpdask.readers.containers import Container, DirectoryContainer, Member, open_directory
from hpdask.readers.containers.base import estimate_prefetch_bytes
from hpdask.readers.containers.directory import list_names, list_subdirectories, walk_directories
from hpdask.readers.descriptor_layout import parse_image_name

MAX_FILE_BYTES = 2**30

#: The approximate `(patch_count, dim)` of each sequence, or the error that its files cause.
type ShapeEstimates = dict[str, tuple[int, int] | HpdaskError]


def collect_shapes(estimate_shape: Callable[[str], tuple[int, int]], sequences: Iterable[str]) -> ShapeEstimates:
    estimates: ShapeEstimates = {}
    for sequence in sequences:
        try:
            estimates[sequence] = estimate_shape(sequence)
        except HpdaskError as error:
            estimates[sequence] = type(error)(str(error))  # a traceback would keep the file's bytes alive
    return estimates


def compute_image_bytes(shape: tuple[int, int]) -> int:
    """Return the size of one image's float32 descriptors of `shape`, which is `(patch_count, dim)`."""
    patch_count, dim = shape
    return patch_count * dim * np.dtype(np.float32).itemsize


class SequenceData(NamedTuple):
    """A sequence's `[16, patches, dim]` rows, which are valid only if `problems` is empty."""

    sequence: str
    rows: np.ndarray
    problems: list[str]


class SequenceListing(NamedTuple):
    members: dict[int, Member]  # the readable files, by their index in IMAGES
    problems: list[str]  # why the other images cannot be read


@dataclass(frozen=True)
class FileSource(ABC):
    """A source of descriptors in files. `expected_names` gives the spelling of its sequences' names."""

    path: Location
    delimiter: str | None = None
    expected_names: tuple[str, ...] = ()
    overhead_images = 14  # an image as text, twice, and as columns

    @property
    def origin(self) -> str:
        return str(self.path)

    @abstractmethod
    def compute_fingerprint(self, sequence: str) -> str | None: ...

    @abstractmethod
    def _list_directory_names(self) -> list[str]:
        """Return the directories that contain an image's file. Raise with a hint if there are none."""

    @abstractmethod
    def _list_image_members(self, directory_name: str) -> list[Member]: ...

    @abstractmethod
    def _open_container(self) -> AbstractContextManager[Container]: ...

    @functools.cached_property
    def _directory_by_sequence(self) -> dict[str, str]:
        with translate_read_errors(self.path):
            directory_names = self._list_directory_names()
        if len(directory_names) > MAX_SEQUENCES:
            raise HpdaskError(
                f"{self.path}: has {len(directory_names):,} sequences, and the limit is {MAX_SEQUENCES:,}"
            )
        return descriptor_layout.match_sequence_names(directory_names, self.expected_names)

    def explain_unsupported(self, sequence: str) -> str | None:
        """Return a hint if the sequence has image files of an unsupported suffix."""
        return None

    def list_sequences(self) -> list[str]:
        return list(self._directory_by_sequence)

    def select_sequences(self, sequences: Sequence[str]) -> Self:
        """Return a copy that lists only `sequences`, so that its size in a task graph is independent of the others."""
        subset = copy.copy(self)
        directory_by_sequence = {sequence: self._directory_by_sequence[sequence] for sequence in sequences}
        vars(subset).update(expected_names=(), _directory_by_sequence=directory_by_sequence)
        return subset

    def _inspect_sequence(self, sequence: str) -> SequenceListing:
        """List the files of `sequence`, and check everything that needs no reading."""
        if sequence not in self._directory_by_sequence:
            raise HpdaskError(f"{self.path} has no sequence {sequence}")
        with translate_read_errors(self.path):
            members = self._list_image_members(self._directory_by_sequence[sequence])
        if not members:
            raise HpdaskError(f"{self.path}: sequence {sequence} changed while it was read; run again")
        members_by_image: dict[str | None, list[Member]] = {}
        for member in members:
            members_by_image.setdefault(parse_image_name(member.file_name), []).append(member)

        listing = SequenceListing(members={}, problems=[])
        if missing_images := [image for image in IMAGES if image not in members_by_image]:
            listing.problems.append(self._explain_missing_images(sequence, missing_images, sibling=members[0]))
        for image_index, image in enumerate(IMAGES):
            if image not in members_by_image:
                continue
            if problem := self._find_image_problem(members_by_image[image]):
                listing.problems.append(problem)
            else:
                listing.members[image_index] = members_by_image[image][0]
        return listing

    def _explain_missing_images(self, sequence: str, images: Sequence[str], sibling: Member) -> str:
        """Name the missing files after `sibling`, an existing file of the sequence."""
        directory = os.path.dirname(sibling.format_path(self.path))
        suffix = os.path.splitext(sibling.file_name)[1]
        first_path = os.path.join(directory, f"{images[0]}{suffix}")
        other_names = "".join(f", and {image}{suffix}" for image in images[1:])
        hint = self.explain_unsupported(sequence) or "a sequence needs ref, e1..e5, h1..h5 and t1..t5"
        return f"{first_path} is missing{other_names}; {hint}"

    def _find_image_problem(self, members: Sequence[Member]) -> str | None:
        """Return why an image cannot be read from `members`, all the files with its name, or None if it can."""
        member = members[0]
        member_path = member.format_path(self.path)
        if len(members) > 1:
            directory = os.path.dirname(member_path)
            return f"{directory} has both {member.file_name} and {members[1].file_name}; keep only one"
        if member.unreadable_reason:
            return f"{member_path}: {member.unreadable_reason}"
        if member.size > MAX_FILE_BYTES:
            return f"{member_path}: is over the limit of {MAX_FILE_BYTES // 2**30} GiB for one image"
        return None

    def _require_members(self, sequence: str) -> list[Member]:
        """Return the sequence's 16 files in the order of IMAGES, or raise its first problem."""
        listing = self._inspect_sequence(sequence)
        if listing.problems:
            raise HpdaskError(listing.problems[0])
        return list(listing.members.values())

    def _estimate_member_shape(self, member: Member, content: bytes) -> tuple[int, int]:
        return image_stacks.estimate_image_shape(content, member.format_path(self.path), self.delimiter)

    def estimate_shape(self, sequence: str) -> tuple[int, int]:
        with self._open_container() as container:
            return self._read_shape(container, self._require_members(sequence)[0])

    def _read_shape(self, container: Container, member: Member) -> tuple[int, int]:
        return self._estimate_member_shape(member, container.read_member(member, MAX_FILE_BYTES))

    def estimate_shapes(self, sequences: Sequence[str]) -> ShapeEstimates:
        """Apply `estimate_shape` to each sequence. Their files are read concurrently if they are in S3."""
        estimates: ShapeEstimates = {}
        reference_members = {}
        for sequence in sequences:
            try:
                reference_members[sequence] = self._require_members(sequence)[0]
            except HpdaskError as error:
                estimates[sequence] = error
        with self._open_container() as container:
            prefetched = container.iter_prefetched(reference_members.values(), MAX_FILE_BYTES)
            names = (name for name, _ in zip(reference_members, prefetched, strict=True))
            return estimates | collect_shapes(lambda name: self._read_shape(container, reference_members[name]), names)

    def partition_sequences(self, sequences: Sequence[str]) -> list[list[str]]:
        """Group `sequences` into batches that are each read in one pass."""
        return [[sequence] for sequence in sequences]

    def estimate_peak_bytes(self, shapes: Mapping[str, tuple[int, int]]) -> int:
        """Return the peak memory of reading one batch, given the `(patch_count, dim)` of each of its sequences."""
        image_bytes = max(map(compute_image_bytes, shapes.values()))
        members = [member for sequence in shapes for member in self._inspect_sequence(sequence).members.values()]
        file_bytes = max((member.size for member in members), default=0)
        parsing_bytes = max(self.overhead_images * image_bytes, 3 * file_bytes + 4 * image_bytes)
        return len(IMAGES) * image_bytes + parsing_bytes + self._estimate_buffer_bytes(members)

    def _estimate_buffer_bytes(self, members: Sequence[Member]) -> int:
        return estimate_prefetch_bytes(self.path, members)

    def _read_image(self, container: Container, member: Member) -> np.ndarray | HpdaskError:
        member_path = member.format_path(self.path)
        try:
            return image_stacks.parse_image(container.read_member(member, MAX_FILE_BYTES), member_path, self.delimiter)
        except HpdaskError as error:
            return HpdaskError(str(error))  # a traceback would keep the file's bytes alive

    def read_sequences(self, batch: Sequence[str]) -> Iterator[SequenceData]:
        """Read the sequences of `batch` in one pass, and yield each as soon as it is complete."""
        listings = {sequence: self._inspect_sequence(sequence) for sequence in batch}
        read_order = sorted(
            (member.position, sequence, image_index)
            for sequence, listing in listings.items()
            for image_index, member in listing.members.items()
        )
        incomplete_stacks: dict[str, image_stacks.ImageStack] = {}
        with self._open_container() as container:
            members = (listings[sequence].members[image_index] for _, sequence, image_index in read_order)
            prefetched = container.iter_prefetched(members, MAX_FILE_BYTES)
            for (_, sequence, image_index), member in zip(read_order, prefetched, strict=True):
                listing = listings[sequence]
                if sequence not in incomplete_stacks:
                    paths = {index: member.format_path(self.path) for index, member in listing.members.items()}
                    incomplete_stacks[sequence] = image_stacks.ImageStack(paths)
                stack = incomplete_stacks[sequence]
                stack.add_image(image_index, self._read_image(container, member))
                if stack.is_complete:
                    del incomplete_stacks[sequence]
                    yield SequenceData(sequence, stack.rows, listing.problems + stack.list_errors())
        for sequence, listing in listings.items():
            if not listing.members:
                yield SequenceData(sequence, np.empty(0), listing.problems)

    def read_sequence(self, sequence: str) -> np.ndarray:
        sequence_data = next(self.read_sequences([sequence]))
        if sequence_data.problems:
            raise HpdaskError(sequence_data.problems[0])
        return sequence_data.rows


def _list_image_file_names(directory: Location) -> list[str]:
    return [name for name in list_names(directory) if parse_image_name(name)]


def _list_sequence_directories(directory: Location) -> list[Location]:
    return [subdirectory for subdirectory in list_subdirectories(directory) if _list_image_file_names(subdirectory)]


class DirectorySource(FileSource):
    """Lists a sequence's directory on each use, and has one fingerprint for each sequence."""

    def compute_fingerprint(self, sequence: str) -> str | None:
        with translate_read_errors(self.path):
            return fingerprint_files(self.path / member.name for member in self._require_members(sequence))

    def explain_unsupported(self, sequence: str) -> str | None:
        directory = self.path / self._directory_by_sequence.get(sequence, sequence)
        with translate_read_errors(directory):
            names = list_names(directory) if directory.is_dir() else []
        file_names = (name for name in names if os.path.splitext(name)[0].lower() in IMAGES)
        return descriptor_layout.explain_unsupported_suffix(file_names)

    def _list_directory_names(self) -> list[str]:
        locations.load_tree(self.path)
        directories = _list_sequence_directories(self.path)
        if not directories:
            raise descriptor_layout.make_no_descriptors_error(self.path, self._explain_no_sequences())
        return [directory.name for directory in directories]

    def _explain_no_sequences(self) -> str:
        for subdirectory in list_subdirectories(self.path):
            if _list_sequence_directories(subdirectory):
                return f"it is one level too high, so try {subdirectory}"
        if _list_image_file_names(self.path):
            return f"it is one sequence, a level too low, so try {self.path.parent}"
        file_names = [path.name for _, paths in walk_directories(self.path, max_depth=1) for path in paths]
        return descriptor_layout.explain_no_descriptors(file_names)

    def _list_image_members(self, directory_name: str) -> list[Member]:
        file_names = _list_image_file_names(self.path / directory_name)
        with self._open_container() as container:
            return [container.get_member(directory_name, file_name) for file_name in file_names]

    def _open_container(self) -> DirectoryContainer:
        return open_directory(self.path)
