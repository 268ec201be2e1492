"""A zip file as a container."""

import io
import stat
import zipfile
from collections.abc import Iterator, Sequence

from hpdask.errors import HpdaskError
from hpdask.locations import Location, S3Path
from hpdask.locations.s3_objects import S3File
from hpdask.readers.containers.base import Container, Member, check_archive_limits, translate_archive_errors

#: `zipfile` bounds the size of its output only for these compression methods.
_SUPPORTED_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED

_ENCRYPTED_FLAG = 0b1

#: The Unix file mode is in the high bits of `ZipInfo.external_attr`.
_UNIX_MODE_SHIFT = 16

#: Covers a member's local header, whose size the central directory does not give. A longer one costs another request.
_LOCAL_HEADER_BYTES = 2**10


def _explain_unreadable(info: zipfile.ZipInfo) -> str | None:
    if stat.S_ISLNK(info.external_attr >> _UNIX_MODE_SHIFT):
        cause = "is a link"
    elif info.flag_bits & _ENCRYPTED_FLAG:
        cause = "is encrypted with a password"
    elif info.compress_type not in _SUPPORTED_METHODS:
        cause = "uses an unsupported compression method"
    else:
        return None
    return f"{cause}; pack the file itself with plain `zip -r`, or unpack the archive and give its directory"


class ZipContainer(Container):
    """A member's position is its index in the central directory."""

    def __init__(self, path: Location) -> None:
        super().__init__(path)
        self._s3_file = None
        with translate_archive_errors(path):
            file: Location | io.BufferedReader = path
            if isinstance(file, S3Path):
                self._s3_file = S3File(file.stat())
                file = io.BufferedReader(self._s3_file, _LOCAL_HEADER_BYTES)
            self._archive = self._open_files.enter_context(zipfile.ZipFile(file))

    def verify_checksums(self) -> None:
        """Decompress every member and compare its CRC."""
        with translate_archive_errors(self.path):
            if corrupt_name := self._archive.testzip():
                raise zipfile.BadZipFile(f"{corrupt_name} fails its checksum")

    def _scan_members(self) -> Iterator[Member]:
        infos = self._archive.infolist()
        check_archive_limits(self.path, len(infos), sum(info.file_size for info in infos))
        for index, info in enumerate(infos):
            if not info.is_dir():
                yield Member.from_archive_entry(info.filename, info.file_size, index, _explain_unreadable(info))

    def _prefetch_members(self, members: Sequence[Member], max_bytes: int) -> None:
        if self._s3_file is None:
            return
        ranges = []
        with translate_archive_errors(self.path):
            for member in members:
                info = self._archive.getinfo(member.name)
                data_bytes = min(info.compress_size, max_bytes + zipfile.ZipExtFile.MIN_READ_SIZE)
                ranges.append((info.header_offset, info.header_offset + _LOCAL_HEADER_BYTES + data_bytes))
        self._s3_file.prefetch_ranges(ranges)

    def _read_bytes(self, member: Member, max_bytes: int) -> bytes:
        with translate_archive_errors(self.path):
            # By name: if the archive was replaced after it was listed, an index would select another file.
            info = self._archive.getinfo(member.name)
            if unreadable_reason := _explain_unreadable(info):  # `info` is the last of the entries with this name
                raise HpdaskError(f"{member.format_path(self.path)}: {unreadable_reason}")
            with self._archive.open(info) as file:
                return file.read(min(max_bytes, info.file_size + 1))  # reaching the end verifies the CRC
