"""Sequences of six photographs with homographies from the first, in HPatches' layout or in Oxford's."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from hpdask import locations
from hpdask.errors import HpdaskError, translate_read_errors
from hpdask.locations import Location
from hpdask.protocol import IMAGES_PER_NOISE
from hpdask.readers import delimited, number_lists, sequence_directories
from hpdask.readers.containers.directory import walk_directories

MAX_PIXELS = 80_000_000

#: In both patterns, the group that matches is the photograph's number.
_PHOTOGRAPH_PATTERN = re.compile(r"(?:img)?([1-6])\.(?:ppm|pgm|png|jpe?g)", re.IGNORECASE)
HOMOGRAPHY_PATTERN = re.compile(r"(?:H_1_([2-6])|H1to([2-6])p)(?:\.txt|\.csv)?", re.IGNORECASE)

_PHOTOGRAPH_COUNT = IMAGES_PER_NOISE + 1
_LAYOUT_HINT = "a sequence is 1.ppm..6.ppm with H_1_2..H_1_6, or img1.ppm..img6.ppm with H1to2p..H1to6p, or PNG or JPEG"

_LFS_HEADER_BYTES = 32

#: The size of each request for a photograph in S3.
_BUFFER_BYTES = 2**20

#: The numbers on each line of a homography file: a matrix, one row or one column.
_HOMOGRAPHY_LINE_LENGTHS = ([3, 3, 3], [9], [1] * 9)

_SINGULARITY_TOLERANCE = 1e-5


def _make_too_large_error(path: Location) -> HpdaskError:
    return HpdaskError(f"{path}: has over {MAX_PIXELS:,} pixels, the limit; scale it and its homographies down")


@contextmanager
def _open_photograph(path: Location) -> Iterator[Image.Image]:
    """Open `path` without decoding it. Decoding errors in the `with` block are translated too."""
    with translate_read_errors(), path.open("rb", _BUFFER_BYTES) as file:
        delimited.check_not_lfs_pointer(file.read(_LFS_HEADER_BYTES), path)
        try:
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                photograph = Image.open(file, formats=["PPM", "PNG", "JPEG"])
            with photograph:
                if photograph.width * photograph.height > MAX_PIXELS:
                    raise _make_too_large_error(path)
                yield photograph
        except Image.DecompressionBombError:
            raise _make_too_large_error(path) from None
        except (OSError, ValueError, SyntaxError) as error:
            cause = "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else error
            raise HpdaskError(f"{path}: is not a complete PPM, PNG or JPEG image ({cause}); copy it again") from None


def count_pixels(path: Location) -> int:
    with _open_photograph(path) as photograph:
        return photograph.width * photograph.height


def read_grayscale(path: Location) -> np.ndarray:
    """Return uint8 `[height, width]`, with the EXIF orientation applied, as in image viewers and OpenCV."""
    with _open_photograph(path) as photograph:
        oriented = ImageOps.exif_transpose(photograph)
        if oriented.mode.startswith("I"):  # 16 bits, which Pillow would clip
            return (np.asarray(oriented) >> 8).astype(np.uint8)
        return np.asarray(oriented.convert("L"))


def _is_singular(matrix: np.ndarray) -> bool:
    """Compare the determinant with its six terms, a ratio that depends little on translation and the length unit."""
    terms = [
        matrix[range(3), np.roll(columns, shift)].prod() for columns in ([0, 1, 2], [2, 1, 0]) for shift in range(3)
    ]
    return not any(terms) or abs(np.linalg.det(matrix)) <= _SINGULARITY_TOLERANCE * np.abs(terms).sum()


def read_homography(path: Location) -> np.ndarray:
    """Return the float64 `[3, 3]` matrix at `path`, scaled to a maximum absolute value of 1."""
    with translate_read_errors():
        rows = number_lists.parse_number_rows(locations.read_head(path, number_lists.MAX_BYTES + 1), path)
    line_lengths = [len(row) for row in rows]
    if line_lengths not in _HOMOGRAPHY_LINE_LENGTHS:
        raise HpdaskError(
            f"{path}: has {sum(line_lengths)} numbers on {len(line_lengths)} lines; "
            f"a homography is three lines of three, with decimal points and no header or index"
        )
    matrix = np.concatenate(rows).reshape(3, 3)
    if not np.isfinite(matrix).all():
        raise HpdaskError(f"{path}: holds NaN or infinity; estimate the homography again")
    matrix /= np.abs(matrix).max() or 1
    if _is_singular(matrix):
        raise HpdaskError(f"{path}: is singular, so it maps the photograph to a line or a point; estimate it again")
    return matrix


@dataclass(frozen=True)
class PhotographSequence:
    name: str
    directory: Location
    photographs: tuple[Location, ...]
    homographies: tuple[Location, ...]  # from the first photograph to each of the others


def _select_numbered_files(
    directory: Location,
    file_paths: Sequence[Location],
    pattern: re.Pattern[str],
    *,
    description: str,
    first_number: int,
) -> tuple[Location, ...]:
    """Return the one file that matches `pattern` for each photograph number from `first_number` to 6."""
    path_by_number: dict[int, Location] = {}
    for path in file_paths:
        if match := pattern.fullmatch(path.name):
            number = int(match[match.lastindex or 1])
            if number in path_by_number:
                raise HpdaskError(f"{directory} has both {path_by_number[number].name} and {path.name}; keep only one")
            path_by_number[number] = path
    numbers = range(first_number, _PHOTOGRAPH_COUNT + 1)
    if missing_numbers := [str(number) for number in numbers if number not in path_by_number]:
        raise HpdaskError(f"{directory} lacks {description} {', '.join(missing_numbers)}; {_LAYOUT_HINT}")
    return tuple(path_by_number[number] for number in numbers)


def _is_sequence_directory(file_paths: Sequence[Location]) -> bool:
    """Return True if there is a homography or a full set of photographs. An unrelated 1.png is not a sequence."""
    has_homography = any(HOMOGRAPHY_PATTERN.fullmatch(path.name) for path in file_paths)
    photograph_paths = [path for path in file_paths if _PHOTOGRAPH_PATTERN.fullmatch(path.name)]
    return has_homography or len(photograph_paths) >= _PHOTOGRAPH_COUNT


def _make_sequence(directory: Location, file_paths: Sequence[Location]) -> PhotographSequence:
    name = sequence_directories.check_sequence_name(directory.name, directory)
    photographs = _select_numbered_files(
        directory, file_paths, _PHOTOGRAPH_PATTERN, description="photograph", first_number=1
    )
    homographies = _select_numbered_files(
        directory, file_paths, HOMOGRAPHY_PATTERN, description="the homography to photograph", first_number=2
    )
    return PhotographSequence(name, directory, photographs, homographies)


def list_photograph_sequences(path: Location) -> list[PhotographSequence]:
    """Return the sequences in the directory `path` and up to two levels below it."""
    if not path.is_dir():
        raise HpdaskError(f"{path} is not a directory; {_LAYOUT_HINT}")
    with translate_read_errors():
        sequences = [
            _make_sequence(directory, file_paths)
            for directory, file_paths in walk_directories(locations.make_absolute(path))
            if _is_sequence_directory(file_paths)
        ]
    if not sequences:
        raise HpdaskError(f"{path} has no photographs with homographies; {_LAYOUT_HINT}")
    return sequences
