"""Validation and decoding of one sequence's `<image>.png` strips and `<image>.overlaps` files."""

import struct
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from hpdask.errors import ErrorCollector, HpdaskError
from hpdask.locations import Location, S3Path
from hpdask.option_names import format_option
from hpdask.protocol import IMAGES
from hpdask.protocol.patches import MAX_STRIP_PATCHES, PATCH_SIZE
from hpdask.readers import delimited, number_lists
from hpdask.readers.containers import Member, tar_file
from hpdask.readers.containers.base import estimate_prefetch_bytes

#: Returns the first bytes of a member, up to the given count.
type ReadMember = Callable[[Member, int], bytes]

STRIP_NAMES = tuple(f"{image}.png" for image in IMAGES)
OVERLAP_NAMES = tuple(f"{image}.overlaps" for image in IMAGES)

#: An upper bound for the largest strip, in colour and uncompressed.
MAX_STRIP_BYTES = 5 * MAX_STRIP_PATCHES * PATCH_SIZE * PATCH_SIZE

#: The signature's start, the first chunk's type, and that chunk's width, height and bit depth.
_PNG_HEADER = struct.Struct(">4s8x4sIIBx")
PNG_HEADER_BYTES = _PNG_HEADER.size

_MAX_BIT_DEPTH = 8

#: An overlap is at most 1, plus rounding error.
_MAX_OVERLAP = 1.001


def _parse_patch_count(header: bytes, path: Location) -> int:
    """Return the number of patches in the strip at `path`, given its first PNG_HEADER_BYTES bytes."""
    delimited.check_not_lfs_pointer(header, path)
    if not header:
        raise HpdaskError(f"{path}: is empty; copy or save it again")
    signature, chunk_type, width, height, bit_depth = _PNG_HEADER.unpack(header.ljust(PNG_HEADER_BYTES))
    if len(header) < PNG_HEADER_BYTES or signature != b"\x89PNG" or chunk_type != b"IHDR":
        raise HpdaskError(f"{path}: is not a PNG file; copy or save it again")
    is_column_of_squares = 0 < width < height and height % width == 0
    if width != PATCH_SIZE and is_column_of_squares:
        raise HpdaskError(
            f"{path}: is a strip of {width} × {width} patches, but stored patches are {PATCH_SIZE} × {PATCH_SIZE}; "
            f"ingest the original strips, and give a model {format_option('patch_size', width)} to have them resized"
        )
    patch_count, extra_rows = divmod(height, PATCH_SIZE)
    if width != PATCH_SIZE or patch_count == 0 or extra_rows:
        raise HpdaskError(
            f"{path}: is {width} wide and {height} high; "
            f"a strip is {PATCH_SIZE} wide and {PATCH_SIZE} high for each patch, so stack the patches vertically"
        )
    if bit_depth > _MAX_BIT_DEPTH:
        raise HpdaskError(f"{path}: has {bit_depth} bits per sample; save it as 8-bit greyscale")
    if patch_count > MAX_STRIP_PATCHES:
        raise HpdaskError(f"{path}: has {patch_count:,} patches, and the limit is {MAX_STRIP_PATCHES:,}")
    return patch_count


def _parse_overlaps(content: bytes, path: Location, patch_count: int) -> np.ndarray:
    overlaps = np.concatenate([np.empty(0), *number_lists.parse_number_rows(content, path)])
    if len(overlaps) != patch_count:
        raise HpdaskError(
            f"{path}: has {len(overlaps)} numbers for {patch_count} patches; "
            f"write one for each, with decimal points and no header or index"
        )
    out_of_range = overlaps[(overlaps < 0) | (overlaps > _MAX_OVERLAP)]
    if out_of_range.size:
        raise HpdaskError(f"{path}: contains {out_of_range[0]:g}, but an overlap is a fraction from 0 to 1")
    return overlaps


@dataclass(frozen=True)
class StripFiles:
    """One sequence's files. Methods that read them take a `read_member` from `patch_strips.open_strip_reader`."""

    name: str
    root: Location  # a directory or an archive
    members_by_name: Mapping[str, tuple[Member, ...]]  # by lower-case file name; more than one is an error
    #: The first PNG_HEADER_BYTES bytes of each file, by position, if `root` has no random access. The listing keeps
    #: them, so that counting the patches needs no extra pass.
    headers: Mapping[int, bytes]

    @property
    def members(self) -> list[Member]:
        return [member for members in self.members_by_name.values() for member in members]

    @property
    def is_buffered(self) -> bool:
        """True if all the files are read into memory together: in one pass over a tar file, or concurrently."""
        return self.is_in_tar or isinstance(self.root, S3Path)

    @property
    def is_in_tar(self) -> bool:
        return bool(self.headers)

    @property
    def buffered_bytes(self) -> int:
        if not self.is_buffered:
            return 0
        content_bytes = sum(member.size for member in self.members)
        if self.is_in_tar:
            return content_bytes + tar_file.estimate_buffer_bytes(self.root)
        return content_bytes + estimate_prefetch_bytes(self.root, self.members)

    @property
    def first_position(self) -> int:
        return min(member.position for member in self.members)

    @property
    def directory(self) -> Location:
        return self.root.joinpath(*self.members[0].directory_parts)

    def get_path(self, file_name: str) -> Location:
        return self.root.joinpath(*self._get_member(file_name).parts)

    def _get_member(self, file_name: str) -> Member:
        return self.members_by_name[file_name][0]

    def _read_patch_count(self, read_member: ReadMember, file_name: str) -> int:
        header = read_member(self._get_member(file_name), PNG_HEADER_BYTES)
        return _parse_patch_count(header, self.get_path(file_name))

    def count_patches(self, read_member: ReadMember) -> int:
        """Return the number of patches in each strip, after every check that needs no decoding."""
        if missing_names := [name for name in STRIP_NAMES if name not in self.members_by_name]:
            raise HpdaskError(
                f"{self.directory} lacks {', '.join(missing_names)}; a sequence needs all 16 images. "
                f"Unpack it again, or give only the directories of complete sequences"
            )
        for members in self.members_by_name.values():
            if len(members) > 1:
                raise HpdaskError(f"{self.root} has both {members[0].name} and {members[1].name}; keep only one")
        patch_counts = {name: self._read_patch_count(read_member, name) for name in STRIP_NAMES}
        expected_count, _ = Counter(patch_counts.values()).most_common(1)[0]
        for file_name, patch_count in patch_counts.items():
            if patch_count != expected_count:
                raise HpdaskError(
                    f"{self.get_path(file_name)}: has {patch_count} patches, but the other strips have "
                    f"{expected_count}; all 16 show the same patches, so copy it again"
                )
        return expected_count

    def read_strip(self, read_member: ReadMember, image: str, patch_count: int) -> np.ndarray:
        """Return uint8 `[patch_count, 65, 65]`. Colour is converted to grey as in the benchmark's own loader."""
        import cv2

        file_name = f"{image}.png"
        content = read_member(self._get_member(file_name), MAX_STRIP_BYTES)
        if _parse_patch_count(content[:PNG_HEADER_BYTES], self.get_path(file_name)) == patch_count:
            flags = cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION
            pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
            if pixels is not None and pixels.shape == (patch_count * PATCH_SIZE, PATCH_SIZE):
                return pixels.reshape(patch_count, PATCH_SIZE, PATCH_SIZE)
        raise HpdaskError(f"{self.get_path(file_name)}: is truncated or corrupt; copy or download it again")

    def read_overlaps(self, read_member: ReadMember, patch_count: int) -> tuple[np.ndarray | None, list[str]]:
        """Return the overlaps, and an error message for each invalid file, which is skipped.

        The overlaps are float32 `[16, patch_count]`, with NaN for an image that has none, or None if no image has any.
        """
        overlaps = np.full((len(IMAGES), patch_count), np.nan, np.float32)
        errors = ErrorCollector()
        for image_index, file_name in enumerate(OVERLAP_NAMES):
            if file_name in self.members_by_name:
                with errors.collect():
                    content = read_member(self._get_member(file_name), number_lists.MAX_BYTES + 1)
                    overlaps[image_index] = _parse_overlaps(content, self.get_path(file_name), patch_count)
        if np.isnan(overlaps).all():
            return None, errors.messages
        overlaps[0] = 1  # the reference image overlaps itself
        return overlaps, errors.messages

    def list_problems(self, read_member: ReadMember) -> list[str]:
        """Decode every file, and return a message for each problem."""
        errors = ErrorCollector()
        for image, file_name in zip(IMAGES, STRIP_NAMES, strict=True):
            if file_name in self.members_by_name:
                with errors.collect():
                    self.read_strip(read_member, image, self._read_patch_count(read_member, file_name))
        with errors.collect():
            _, overlap_messages = self.read_overlaps(read_member, self.count_patches(read_member))
            for message in overlap_messages:
                errors.add(message)
        return errors.messages
