"""Extracting scores from a results Dataset, which may have been selected from, concatenated, renamed or saved.

Values are looked up by label and verified against the checksums in the Dataset's metadata. So a score is either
exactly the one that the Dataset was built from, or it is rejected.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hpdask.analysis.dataset_schema import (
    ADDED_FIELD_DEFAULTS,
    METADATA_COORDINATE,
    METADATA_DIM,
    OTHER_TIES_PREFIX,
    RESERVED_NAMES,
    SCORE_DIMS,
    SCORE_FIELDS,
    SETTING_COORDINATES,
    TIME_COORDINATE,
    VARIABLES,
    ScoreMetadata,
    compute_checksum,
    get_result_labels,
    list_variable_names,
)
from hpdask.analysis.metadata_coordinates import decode_metadata_value, decode_time
from hpdask.analysis.schema import Score, get_arrays_key
from hpdask.arguments import MetadataValue
from hpdask.errors import HpdaskError
from hpdask.protocol import TASKS, TIES
from hpdask.protocol.results import ResultKey
from hpdask.protocol.summaries import ResultArrays

if TYPE_CHECKING:
    import xarray as xr

#: The indices of one score along SCORE_DIMS.
type Position = tuple[int, ...]

#: The stored dtypes of the integer arrays, which a Dataset holds as floats or converts when it pads them.
_STORED_DTYPES = {
    "verification_counts": np.uint32,
    "patches": np.int64,
    "query_patch": np.uint16,
    "pool_size": np.int64,
}


def _make_incomplete_error(cause: str) -> HpdaskError:
    return HpdaskError(
        f"the Dataset does not hold whole scores: {cause}. Pass the result of `hpdask.evaluate` or `hpdask.results`, "
        f"selected only by descriptor, split, task or added pool"
    )


class _DatasetReader:
    """Reads one score's values by label, whether a dimension is intact, reordered, padded or reduced to a scalar."""

    def __init__(self, dataset: "xr.Dataset") -> None:
        self.dataset = dataset
        self.score_shape = tuple(dataset.sizes.get(dim, 1) for dim in SCORE_DIMS)
        self._arrays: dict[str, np.ndarray] = {}
        self._label_indices: dict[str, dict[object, int]] = {}

    def get_label_indices(self, dim: str) -> dict[object, int]:
        if dim not in self._label_indices:
            if dim not in self.dataset.variables:
                raise _make_incomplete_error(f"the coordinate {dim!r} was dropped or reduced over")
            labels = self.dataset[dim].values.ravel().tolist()
            self._label_indices[dim] = {label: index for index, label in enumerate(labels)}
        return self._label_indices[dim]

    def _find_indices(self, dim: str, labels: Sequence[str | int]) -> list[int]:
        label_indices = self.get_label_indices(dim)
        try:
            return [label_indices[label] for label in labels]
        except KeyError as error:
            raise _make_incomplete_error(f"it is a subset along {dim!r}, without {error.args[0]!r}") from None

    def _load_array(self, name: str, dims: Sequence[str]) -> np.ndarray:
        """Return the variable `name` with the axes SCORE_DIMS and `dims`, broadcast along those that it lacks."""
        if name not in self._arrays:
            if name not in self.dataset.variables:
                raise _make_incomplete_error(f"{name!r} is missing; it was dropped, or lost in a reduction")
            variable = self.dataset.variables[name]
            sizes = {dim: self.dataset.sizes.get(dim, 1) for dim in (*SCORE_DIMS, *dims)}
            for dim in variable.dims:
                if dim not in sizes:
                    raise _make_incomplete_error(f"{name!r} has the unexpected dimension {dim!r}")
            self._arrays[name] = variable.compute().set_dims(sizes).values
        return self._arrays[name]

    def read_values(self, name: str, position: Position, labels: Mapping[str, Sequence[str | int]]) -> np.ndarray:
        """Return the variable `name` of the score at `position`. `labels` has a key for each further dimension."""
        values = self._load_array(name, list(labels))[position[0], position[1], ...]
        for axis, (dim, dim_labels) in enumerate(labels.items()):
            indices = self._find_indices(dim, dim_labels)
            if max(indices) >= values.shape[axis]:
                raise _make_incomplete_error(f"{dim!r} is no longer a dimension of {name!r}")
            values = values.take(indices, axis)
        return values

    def read_coordinate(self, name: str, position: Position) -> str | None:
        """Return a coordinate of the score at `position`, or None if the Dataset lacks it."""
        if name not in self.dataset.variables:
            return None
        return str(self.read_values(name, position, {}).item())

    def read_user_metadata(self, position: Position) -> dict[str, MetadataValue]:
        """Return the values at `position` of the coordinates that hold `Score.metadata`, or that the user assigned."""
        values = {
            name: decode_metadata_value(self.read_values(name, position, {}))
            for name, coordinate in self.dataset.coords.variables.items()
            if isinstance(name, str) and name not in RESERVED_NAMES and set(coordinate.dims) <= set(SCORE_DIMS)
        }
        return {key: value for key, value in values.items() if value is not None}

    def read_time(self, position: Position) -> float | None:
        if TIME_COORDINATE not in self.dataset.variables:
            return None
        return decode_time(self.read_values(TIME_COORDINATE, position, {}))

    def iter_metadata(self) -> Iterator[tuple[Position, ScoreMetadata]]:
        self._load_array(METADATA_COORDINATE, [METADATA_DIM])  # raises first if the coordinate is missing
        absent_names = ADDED_FIELD_DEFAULTS.keys() - self.get_label_indices(METADATA_DIM).keys()
        names = [name for name in ScoreMetadata._fields if name not in absent_names]
        for position in np.ndindex(self.score_shape):
            texts = self.read_values(METADATA_COORDINATE, position, {METADATA_DIM: names}).tolist()
            # A combination that was not scored holds "", or NaN if xarray padded it.
            fields = {name: text for name, text in zip(names, texts, strict=True) if isinstance(text, str) and text}
            if len(fields.keys() | ADDED_FIELD_DEFAULTS.keys()) == len(ScoreMetadata._fields):
                yield position, ScoreMetadata.from_fields(fields)


def _read_result_variables(
    reader: _DatasetReader, position: Position, metadata: ScoreMetadata, key: ResultKey
) -> dict[str, np.ndarray]:
    """Verify the variables of one result, and return those that are not derived."""
    result_labels = get_result_labels(metadata, key)
    checksums = metadata.checksums[metadata.result_keys.index(key)]
    variables = {}
    for name in list_variable_names(key):
        spec = VARIABLES[name]
        # An older result has no checksum for FPR95.
        if name not in checksums or (spec.is_derived and name not in reader.dataset.variables):
            continue
        values = reader.read_values(name, position, {dim: result_labels[dim] for dim in spec.dims})
        is_numeric = values.dtype.kind in "biuf"
        if is_numeric == (spec.dtype is object) or compute_checksum(values, spec) != checksums[name]:
            raise _make_incomplete_error(
                f"the values of {name!r} for {metadata.label} on split {metadata.split} were changed, as by "
                f"arithmetic, masking or relabelling"
            )
        if not spec.is_derived:
            variables[name] = values
    return variables


def _decode_result(variables: Mapping[str, np.ndarray], metadata: ScoreMetadata) -> ResultArrays:
    """Convert the variables of one result to its stored arrays."""
    arrays = {}
    for name, values in variables.items():
        if name.startswith(OTHER_TIES_PREFIX):
            continue
        if OTHER_TIES_PREFIX + name in variables:
            other_values = variables[OTHER_TIES_PREFIX + name]
            by_tie_order = [values if ties == metadata.ties else other_values for ties in TIES]
            arrays[name] = np.stack(by_tie_order, dtype=np.float64)
        elif name == "query_sequence":
            sequence_indices = {sequence: index for index, sequence in enumerate(metadata.sequences)}
            arrays[name] = np.array([sequence_indices[sequence] for sequence in values], np.uint16)
        elif name == "matching_right":
            packed_bits = values.astype(np.int8).view(np.uint8)
            match_count = int(variables["patches"].sum())
            arrays[name] = np.unpackbits(packed_bits, axis=-1, count=match_count).view(bool)
        else:
            arrays[name] = values.astype(_STORED_DTYPES.get(name, np.float64))
    return arrays


def _check_settings(reader: _DatasetReader, position: Position, metadata: ScoreMetadata) -> None:
    for name in ("split", *SETTING_COORDINATES):
        expected = getattr(metadata, name) or ""
        actual = reader.read_coordinate(name, position)
        if actual not in (None, expected):
            raise _make_incomplete_error(
                f"the coordinate {name!r} of {metadata.label} was changed from {expected!r} to {actual!r}"
            )


def _list_selected_keys(reader: _DatasetReader, metadata: ScoreMetadata, tasks: Collection[str]) -> list[ResultKey]:
    """Return the score's results that are among `tasks`, and whose task and added pool the Dataset still has."""
    dataset_tasks = reader.get_label_indices("task")
    for task in dataset_tasks:
        if task not in TASKS:
            raise _make_incomplete_error(f"the coordinate 'task' has the unknown label {task!r}")
    keys = [key for key in metadata.result_keys if key.task in tasks and key.task in dataset_tasks]
    return [key for key in keys if not key.pool or key.pool in reader.get_label_indices("pool")]


def _extract_score(
    reader: _DatasetReader, position: Position, metadata: ScoreMetadata, keys: Sequence[ResultKey]
) -> Score:
    _check_settings(reader, position, metadata)
    arrays = {}
    for key in keys:
        variables = _read_result_variables(reader, position, metadata, key)
        arrays[get_arrays_key(key)] = _decode_result(variables, metadata)
    score = Score(**{field: getattr(metadata, field) for field in SCORE_FIELDS}, arrays=arrays)
    score = replace(score, metadata=reader.read_user_metadata(position), scored_at=reader.read_time(position))
    score = score.select_tasks(score.scored_tasks)
    label = reader.read_coordinate("descriptor", position)
    if label is None or label == metadata.label:
        return score
    return replace(score, descriptor=label, original_name=score.original_name or score.descriptor)


def extract_scores(dataset: "xr.Dataset", splits: Collection[str] = (), tasks: Collection[str] = TASKS) -> list[Score]:
    """Return the scores in `dataset`, restricted to `tasks` and to `splits` (if any), by descriptor and then split."""
    reader = _DatasetReader(dataset)
    scores = []
    for position, metadata in reader.iter_metadata():
        if splits and metadata.split not in splits:
            continue
        if keys := _list_selected_keys(reader, metadata, tasks):
            scores.append(_extract_score(reader, position, metadata, keys))
    return scores


def get_tie_order(dataset: "xr.Dataset") -> str:
    """Return the tie order of the first score. The attribute `ties` is stale after concatenating two orders."""
    for _, metadata in _DatasetReader(dataset).iter_metadata():
        return metadata.ties
    return TIES[0]
