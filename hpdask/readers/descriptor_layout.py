"""The names in the layout `<sequence>/<image>.csv`, and hints for sources that do not follow it."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from hpdask.errors import HpdaskError
from hpdask.locations import Location
from hpdask.protocol import IMAGES, official

SUFFIXES = (".csv", ".txt", ".tsv", ".npy")

_IMAGE_BY_FILE_NAME = {image + suffix: image for image in IMAGES for suffix in SUFFIXES}

_UNSUPPORTED_DATA_SUFFIXES = (".mat", ".h5", ".hdf5", ".npz", ".pt", ".pth", ".pkl", ".parquet", ".safetensors")

#: The patch release has these files under the images' names.
_PATCH_RELEASE_SUFFIXES = (".png", ".overlaps", ".rotjitter", ".scalejitter", ".anisjitter", ".trjitter")


def parse_image_name(file_name: str) -> str | None:
    """Return the element of IMAGES whose descriptors a file called `file_name` holds, or None."""
    return _IMAGE_BY_FILE_NAME.get(file_name.lower())


def _has_unsupported_format(path: PurePath) -> bool:
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_DATA_SUFFIXES:
        return True
    has_image_name = path.name.lower().partition(".")[0] in IMAGES
    return has_image_name and suffix not in (*SUFFIXES, *_PATCH_RELEASE_SUFFIXES)


def explain_unsupported_suffix(file_names: Iterable[str]) -> str | None:
    """Return a hint if some of these files have an image's name or a data format's suffix, but cannot be read."""
    unsupported_paths = filter(_has_unsupported_format, map(PurePath, file_names))
    suffix_counts = Counter("".join(path.suffixes[-2:]) for path in unsupported_paths)
    if not suffix_counts:
        return None
    suffix, _ = suffix_counts.most_common(1)[0]
    description = f"{suffix} files, which are not read" if suffix else "files without a suffix"
    return f"it has {description}; save each image as {', '.join(SUFFIXES)}, or pass arrays to hpdask.evaluate"


def explain_no_descriptors(file_names: Sequence[str]) -> str:
    """Return a hint for a source that has the files `file_names`, and no descriptors."""
    if any(name.lower().endswith("ref.png") for name in file_names):
        return "it holds patches, so run `hpdask ingest` on it, with no NAME=, and then `hpdask describe`"
    layout_hint = "a descriptor has v_boat/ref.csv, v_boat/e1.csv and so on; photographs go to `hpdask cut`"
    return explain_unsupported_suffix(file_names) or layout_hint


def make_no_descriptors_error(path: Location, hint: str) -> HpdaskError:
    return HpdaskError(f"{path} has no <sequence>/<image>.csv or .npy files; {hint}")


def _normalize_name(name: str) -> str:
    """Remove the differences that file systems introduce: Windows ignores case, and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name).casefold()


def match_sequence_names(directory_names: Iterable[str], expected_names: Iterable[str] = ()) -> dict[str, str]:
    """Return `{sequence name: directory name}`, sorted by sequence name.

    A directory whose name differs from one of `expected_names`, or from an HPatches sequence, only in case or Unicode
    normalisation gets that name, unless another directory has it.
    """
    directory_by_sequence = {name: name for name in directory_names}
    canonical_names = {_normalize_name(name): name for name in (*official.PATCH_COUNTS, *expected_names)}
    for directory_name in list(directory_by_sequence):
        sequence = canonical_names.get(_normalize_name(directory_name), directory_name)
        if sequence not in directory_by_sequence:
            directory_by_sequence[sequence] = directory_by_sequence.pop(directory_name)
    return dict(sorted(directory_by_sequence.items()))
