"""Verification of a downloaded archive. The benchmark publishes no checksums, but the archives contain their own.

Each check returns the names of the archive's sequences, or raises OSError, as a failed download does.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from hpdask.errors import HpdaskError
from hpdask.locations import Location
from hpdask.readers import patch_strips
from hpdask.readers.containers import ZipContainer
from hpdask.readers.descriptor_archives import TarSource


@contextmanager
def _translate_to_os_error(path: Location) -> Iterator[None]:
    """Convert an HpdaskError to an OSError whose message omits `path`, which may be a temporary name."""
    try:
        yield
    except HpdaskError as error:
        message = str(error).replace(f"{path}:", "the file").replace(str(path), "the file")
        raise OSError(message) from None


def check_patch_archive(path: Location) -> set[str]:
    with _translate_to_os_error(path), ZipContainer(path) as container:
        container.verify_checksums()
        sequences = patch_strips.list_strip_sequences(path)
        for files in sequences:
            files.count_patches(container.read_member)  # validates the PNG headers
    return {files.name for files in sequences}


def check_descriptor_archive(path: Location) -> set[str]:
    with _translate_to_os_error(path):
        return set(TarSource(path).list_sequences())
