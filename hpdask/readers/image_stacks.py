"""Parse and stack the 16 image files of a sequence, and detect errors that only a comparison of files reveals."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from os.path import basename, join

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.protocol import IMAGES, official
from hpdask.readers import npy, precision, validation
from hpdask.readers.descriptor_text_checks import NO_LABELS_ADVICE

#: A first row of 1 or 2 columns is a header only if less than this fraction of the other rows equal it.
_MAX_HEADER_REPEAT_FRACTION = 0.01

#: A pattern in at most this many rows or columns may be a coincidence.
_MAX_COINCIDENCE_LENGTH = 8


def _is_npy(location: str) -> bool:
    return location.lower().endswith(".npy")


def _load_npy_image(data: bytes, location: str) -> np.ndarray:
    rows = npy.load_npy(data, location)
    row_count, dim = rows.shape
    validation.check_shape(row_count, dim, location)
    return rows


def estimate_image_shape(data: bytes, location: str, delimiter: str | None) -> tuple[int, int]:
    """Return an upper bound on the row count, and the column count. The suffix of `location` gives the format."""
    if _is_npy(location):
        return _load_npy_image(data, location).shape
    from hpdask.readers import descriptor_text  # It imports pyarrow, which is slow.

    return descriptor_text.estimate_shape(data, location, delimiter)


def parse_image(data: bytes, location: str, delimiter: str | None) -> np.ndarray:
    """Return the validated `[patches, dim]` rows of one file. The suffix of `location` gives the format."""
    if _is_npy(location):
        rows = _load_npy_image(data, location)
        return validation.validate_rows(rows, lambda row_index: f"{location}, row {row_index + 1}")
    from hpdask.readers import descriptor_text  # It imports pyarrow, which is slow.

    return descriptor_text.parse_rows(data, location, delimiter)


class ImageStack:
    """Collects the images of a sequence, in any order, into `rows`, of shape `[16, patches, dim]`.

    `locations` maps the index in IMAGES of each existing file to its location.
    """

    def __init__(self, locations: Mapping[int, str]) -> None:
        self.rows = np.empty((0, 0, 0), np.float32)
        self._locations = locations
        self._shapes: dict[int, tuple[int, ...]] = {}
        self._error_messages: dict[int, str] = {}
        self._wide_images: dict[int, np.ndarray] = {}

    def add_image(self, image_index: int, image: np.ndarray | HpdaskError) -> None:
        """Record the rows of an image, or the error that reading it raised."""
        if isinstance(image, HpdaskError):
            self._error_messages[image_index] = str(image)
            return
        if not self._shapes:
            self.rows = np.empty((len(IMAGES), *image.shape), np.float32)
        self._shapes[image_index] = image.shape
        if image.shape == self.rows.shape[1:]:
            self.rows[image_index] = image
            if precision.is_wide(image):
                self._wide_images[image_index] = image
        if self._wide_images and len(self._shapes) == len(IMAGES):
            images = [self._wide_images.get(index, rows) for index, rows in enumerate(self.rows)]
            self.rows = precision.stack_images(images)

    @property
    def is_complete(self) -> bool:
        return len(self._shapes) + len(self._error_messages) == len(self._locations)

    def list_errors(self) -> list[str]:
        """Return the error messages of a complete stack."""
        messages = [message for _, message in sorted(self._error_messages.items())]
        messages.extend(self._iter_shape_errors())
        has_all_images = len(self._locations) >= len(IMAGES)
        has_text_files = not all(map(_is_npy, self._locations.values()))
        if not messages and has_all_images and has_text_files:
            messages.extend(_iter_label_errors(self._locations[0], self.rows))
        return messages

    def _iter_shape_errors(self) -> Iterator[str]:
        """Yield a message for each image whose shape differs from the most common shape."""
        if not self._shapes:
            return
        shapes = dict(sorted(self._shapes.items()))
        expected_shape, _ = Counter(shapes.values()).most_common(1)[0]
        reference_index = next(index for index, shape in shapes.items() if shape == expected_shape)
        reference_name = basename(self._locations[reference_index])
        for image_index, shape in shapes.items():
            if shape != expected_shape:
                yield f"{self._locations[image_index]}: {_format_shape_mismatch(shape, expected_shape, reference_name)}"


def _format_shape_mismatch(shape: tuple[int, ...], expected_shape: tuple[int, ...], reference_name: str) -> str:
    axis = 0 if shape[1] == expected_shape[1] else 1
    if shape == expected_shape[::-1]:
        cause = "it is transposed"
    elif shape[axis] == expected_shape[axis] + 1:
        cause = "it may have a header row" if axis == 0 else "it may have an index column"
    else:
        cause = "one of them may be truncated"
    unit = "rows" if axis == 0 else "columns"
    return (
        f"has {shape[axis]} {unit}, but {reference_name} of the same sequence has {expected_shape[axis]}; "
        f"{cause}. All 16 images describe the same patches, so write it again"
    )


def _is_index_range(values: np.ndarray) -> bool:
    """Return True if every row of `values` is 0, 1, 2, ..., or if every row is 1, 2, 3, ...."""
    indices = np.arange(values.shape[1])
    return any((values == indices + start).all() for start in (0, 1))


def _has_header_row(stack: np.ndarray) -> bool:
    _, patch_count, dim = stack.shape
    if patch_count <= 1 or not _is_index_range(stack[:, 0]):
        return False
    if dim > 2:
        return True
    # A narrow row of small integers may be an index range by chance, but then other rows equal it.
    equals_first_row = (stack[:, 1:] == stack[0, 0]).all(axis=2)
    return bool(equals_first_row.mean() < _MAX_HEADER_REPEAT_FRACTION)


def _has_index_column(stack: np.ndarray) -> bool:
    _, patch_count, dim = stack.shape
    if dim <= 1 or patch_count <= 2:
        return False
    first_column = stack[:, :, 0]
    # An index may also continue from file to file, or skip values.
    is_increasing = patch_count > _MAX_COINCIDENCE_LENGTH and (first_column[:, 1:] > first_column[:, :-1]).all()
    if is_increasing and not (first_column % 1).any():
        return True
    return _is_index_range(first_column)


def _iter_label_errors(location: str, stack: np.ndarray) -> Iterator[str]:
    """Yield a message for a numeric header row or index column, which would parse as data and give plausible scores."""
    if _has_header_row(stack):
        yield f"{location}, line 1: numbers the columns, so it is a header row; {NO_LABELS_ADVICE}"
    if _has_index_column(stack):
        yield f"{location}, line 1: the first column numbers the rows, so it is an index; {NO_LABELS_ADVICE}"


def find_width_mismatches(origin: str | None, shapes: Mapping[str, tuple[int, int]]) -> list[str]:
    """Return a message for each sequence whose column count differs from the most common one.

    `shapes` maps each sequence to (row count, column count). If all sequences look transposed, return one message.
    """
    dim_frequencies = Counter(dim for _, dim in shapes.values())
    if len(dim_frequencies) < 2:
        return []
    expected_dim, expected_dim_frequency = dim_frequencies.most_common(1)[0]
    row_counts = {row_count for row_count, _ in shapes.values()}
    has_single_outlier = len(shapes) > 2 and expected_dim_frequency == len(shapes) - 1
    if len(row_counts) == 1 and not has_single_outlier:
        return [
            f"{origin or 'the source'}: every sequence has {row_counts.pop()} rows, and their columns differ, "
            f"so the matrices look transposed; write one row for each patch"
        ]
    messages = []
    for sequence, (row_count, dim) in shapes.items():
        if dim != expected_dim:
            location = f"{origin}/{sequence}" if origin else sequence
            advice = "it looks transposed, so write it again" if row_count == expected_dim else "write it again"
            messages.append(f"{location} has {dim} columns, but the other sequences have {expected_dim}; {advice}")
    return messages


def find_patch_count_mismatch(origin: str | None, sequence: str, row_count: int) -> str | None:
    """Return a message if the official `sequence` cannot have `row_count` patches, or else None."""
    expected_count = official.PATCH_COUNTS[sequence]
    is_lower_bound = sequence not in official.EXACT_COUNT_SEQUENCES
    if row_count == expected_count or (is_lower_bound and row_count > expected_count):
        return None
    expected_text = f"at least {expected_count}" if is_lower_bound else str(expected_count)
    return (
        f"{join(origin or '', sequence)} has {row_count} rows in each image, but HPatches has "
        f"{expected_text} patches there; the files need one row for each patch, and no header"
    )


def check_not_transposed(
    origin: str | None, shapes: Sequence[tuple[int, int]], max_patch_indices: Sequence[int]
) -> None:
    """Reject matrices of one shape whose column count is the patch count that the task files use.

    `max_patch_indices` holds the maximum patch index that the task files use in each sequence.
    """
    row_count, dim = shapes[0]
    if len(set(shapes)) > 1 or row_count == dim or dim <= _MAX_COINCIDENCE_LENGTH:
        return
    if max(max_patch_indices) == dim - 1:
        raise HpdaskError(
            f"{origin or 'the source'}: every image is {row_count} by {dim}, and the task files use {dim} patches per "
            f"sequence, so the matrices look transposed; write one row for each patch"
        )
