"""Find and read the task files of verification and retrieval."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpdask import locations
from hpdask.errors import HpdaskError, translate_read_errors
from hpdask.locations import Location
from hpdask.option_names import format_option
from hpdask.protocol import AP_POSITIVE_FRACTION, IMAGES_PER_NOISE, Split, pairs
from hpdask.protocol.official import is_official_file
from hpdask.readers import task_tables

TASK_FILE_STEMS = {
    "verification": ("verif_pos", "verif_neg_inter", "verif_neg_intra"),
    "retrieval": ("retr_queries", "retr_distractors"),
}
_COLUMN_NAMES = {"verification": ("s1", "t1", "idx1", "s2", "t2", "idx2"), "retrieval": ("s", "idx")}

#: More than ten times the size of the largest official file.
MAX_FILE_BYTES = 2**29

_ESTIMATE_SAMPLE_BYTES = 2**18


@dataclass(frozen=True)
class ParsedTask:
    """The task files of one task and split. Per-sequence lists are in the order of `Split.test`.

    Attributes
    ----------
    arrays
        `pairs` for verification, as sorted words. `queries` and `distractors` for retrieval, as `[rows, 2]`.
    row_counts
        For each sequence, the number of queries in it, or of pairs whose first patch is in it.
    image_indices
        The image indices that the pairs use.
    max_patch_indices
        For each sequence, (maximum patch index, file name, line number). The index is -1 if the sequence is unused.
    """

    arrays: dict[str, np.ndarray]
    is_official: bool
    row_counts: list[int]
    image_indices: list[int]
    max_patch_indices: list[tuple[int, str, int]]


def get_file_names(task: str, split_name: str) -> list[str]:
    return [f"{stem}_split-{split_name}.csv" for stem in TASK_FILE_STEMS[task]]


def _iter_candidate_paths(file_name: str, split_name: str, directory: Location) -> Iterator[Location]:
    """Yield the entries of `directory` that match `file_name`. A name with a path separator matches none."""
    with translate_read_errors(directory):
        entry_names = sorted(locations.list_directory(directory)) if directory.is_dir() else []
    # The benchmark's manual repeats the split name in one file name.
    manual_file_name = f"{file_name.removesuffix('.csv')}-{split_name}.csv"
    for spelling in (file_name, manual_file_name):
        if spelling in entry_names:
            yield directory / spelling
        else:
            yield from (directory / name for name in entry_names if name.lower() == spelling.lower())


def _is_readable_file(path: Location) -> bool:
    with suppress(OSError, HpdaskError):
        return path.is_file()
    return False


def find_task_file(file_name: str, task: str, split_name: str, directory: Location) -> Location:
    """Return the path in `directory` of `file_name`, which is one of `get_file_names`. Case is ignored."""
    for path in _iter_candidate_paths(file_name, split_name, directory):
        if path.is_file():
            if path.stat().st_size > MAX_FILE_BYTES:
                raise HpdaskError(f"{path}: is over {MAX_FILE_BYTES // 2**20} MiB, the limit for a task file")
            return path
    message = f"{directory / file_name} is missing; {task} on split {split_name} needs it"
    for adjacent_directory in (directory / "tasks", directory.parent):
        if _is_readable_file(adjacent_directory / Path(file_name).name):
            raise HpdaskError(f"{message}, so try {format_option('tasks_dir', adjacent_directory)}")
    raise HpdaskError(message)


def find_task_files(task: str, split_name: str, directory: Location) -> list[Location]:
    return [find_task_file(file_name, task, split_name, directory) for file_name in get_file_names(task, split_name)]


def read_task_file(task: str, split: Split, file_name: str, path: Location) -> tuple[task_tables.Table, bool]:
    """Return the table at `path`, and whether it is the official `file_name`, which is one of `get_file_names`."""
    with translate_read_errors(path):
        data = path.read_bytes()
    table = task_tables.parse_task_table(data, str(path), _COLUMN_NAMES[task], split)
    is_official = is_official_file(file_name, data)
    if not is_official:
        task_tables.check_zero_based(table.columns, str(path))
    if file_name.startswith("verif_pos") and int(AP_POSITIVE_FRACTION * len(table.line_numbers)) < 1:
        raise HpdaskError(f"{path}: needs at least 5 rows, since the AP takes the first fifth")
    return table, is_official


def _iter_max_patches(columns: Mapping[str, np.ndarray], sequence_count: int) -> Iterator[tuple[int, int, int]]:
    """Yield (sequence index, maximum patch index, first row index with it), for each patch column and sequence."""
    for sequence_indices, patch_indices in task_tables.iter_patch_columns(columns):
        maxima = np.zeros(sequence_count, np.uint16)
        np.maximum.at(maxima, sequence_indices, patch_indices)
        row_indices = np.flatnonzero(patch_indices == maxima[sequence_indices])
        _, first_occurrences = np.unique(sequence_indices[row_indices], return_index=True)
        for row_index in row_indices[first_occurrences]:
            yield int(sequence_indices[row_index]), int(patch_indices[row_index]), int(row_index)


def _pack_verification_file(columns: dict[str, np.ndarray], file_index: int) -> np.ndarray:
    """Return one word for each pair of the file at `file_index` in TASK_FILE_STEMS."""
    # After "counted", PAIR_KINDS has one kind for each file, in the same order.
    kinds = np.full(len(columns["s1"]), file_index + 1, np.uint8)
    if file_index == 0:
        kinds[: int(AP_POSITIVE_FRACTION * len(kinds))] = pairs.PAIR_KINDS.index("counted")
    return pairs.pack_pairs({**columns, "kind": kinds})


def _count_pairs_by_sequence(sorted_words: np.ndarray, sequence_count: int) -> np.ndarray:
    sequence_shift, _ = pairs.FIELDS["s1"]
    starts = np.searchsorted(sorted_words, np.arange(sequence_count, dtype=np.uint64) << sequence_shift)
    return np.diff(starts, append=len(sorted_words))


def parse_task_files(task: str, split: Split, paths: Sequence[Location]) -> ParsedTask:
    """Read and combine `paths`, which are in the order of `get_file_names`."""
    sequence_count = len(split.test)
    file_arrays = []
    is_official = True
    max_patch_indices = [(-1, "", 0)] * sequence_count
    is_image_used = np.zeros(IMAGES_PER_NOISE + 1, bool)
    for file_index, (file_name, path) in enumerate(zip(get_file_names(task, split.name), paths, strict=True)):
        (columns, line_numbers), is_file_official = read_task_file(task, split, file_name, path)
        is_official = is_official and is_file_official
        for sequence_index, patch_index, row_index in sorted(_iter_max_patches(columns, sequence_count)):
            if patch_index > max_patch_indices[sequence_index][0]:
                max_patch_indices[sequence_index] = (patch_index, path.name, line_numbers[row_index])
        if task == "retrieval":
            file_arrays.append(np.stack([columns["s"], columns["idx"]], axis=1))
        else:
            is_image_used[columns["t1"]] = True
            is_image_used[columns["t2"]] = True
            file_arrays.append(_pack_verification_file(columns, file_index))

    if task == "retrieval":
        queries, distractors = file_arrays
        arrays = {"queries": queries, "distractors": distractors}
        row_counts = np.bincount(queries[:, 0], minlength=sequence_count)
    else:
        words = np.concatenate(file_arrays)
        words.sort()
        arrays = {"pairs": words}
        row_counts = _count_pairs_by_sequence(words, sequence_count)
    return ParsedTask(
        arrays=arrays,
        is_official=is_official,
        row_counts=row_counts.tolist(),
        image_indices=np.flatnonzero(is_image_used).tolist(),
        max_patch_indices=max_patch_indices,
    )


def estimate_row_count(path: Location) -> int:
    """Extrapolate the row count of a task file from its first lines."""
    with translate_read_errors():
        head = locations.read_head(path, _ESTIMATE_SAMPLE_BYTES)
        row_count = head.count(b"\n") * path.stat().st_size // max(len(head), 1)
    return max(row_count, 1)
