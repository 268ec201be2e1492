"""Building a results Dataset from scores. The Dataset has no state besides its variables and coordinates."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from hpdask.analysis import bootstrap, extraction, ranking, selection
from hpdask.analysis.dataset_schema import (
    COUNTED_DIMS,
    FIXED_LABELS,
    METADATA_COORDINATE,
    METADATA_DIM,
    OTHER_TIES_PREFIX,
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
from hpdask.analysis.metadata_coordinates import encode_metadata, encode_time
from hpdask.analysis.schema import Score, get_arrays_key, get_pool_sort_key
from hpdask.analysis.tables import render_tables
from hpdask.analysis.tie_orders import get_other_tie_order
from hpdask.analysis.variants import make_variant_labels
from hpdask.errors import HpdaskError
from hpdask.protocol import TASKS, TIES
from hpdask.protocol.results import RESULT_ARRAYS, ResultKey

_SUMMARY_INDEX = ["descriptor", "split", "task"]

#: The summary's column for each variable that has no noise level.
_SUMMARY_COLUMNS = {"headline": "mean", "fair_headline": "fair_mean"}


class Scores(xr.Dataset):
    """A Dataset that a notebook displays as a ranking, and whose `to_dataframe()` is a summary."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        variables_html = super()._repr_html_()
        try:
            scores = selection.select_scores([self], split=None, task=None, location=None)
        except HpdaskError:  # it no longer holds whole scores
            return variables_html
        tables_html = render_tables(ranking.build_rankings(scores, extraction.get_tie_order(self)), "html")
        return f"{tables_html}<details><summary>Variables</summary>{variables_html}</details>"

    def to_dataframe(self, dim_order: Sequence[Hashable] | None = None) -> pd.DataFrame:
        """Return mAP by noise level, and its mean in both tie orders, for each descriptor, split and task."""
        if dim_order is not None or not {"by_noise", *_SUMMARY_COLUMNS} <= self.keys():
            return xr.Dataset.to_dataframe(_drop_auxiliary_variables(self), dim_order)
        by_noise = self["by_noise"]
        if "noise" not in by_noise.dims:
            by_noise = by_noise.expand_dims("noise")
        columns = {str(noise): by_noise.sel(noise=noise, drop=True) for noise in by_noise["noise"].values}
        for name, column in _SUMMARY_COLUMNS.items():
            columns[column] = self[name]
        summary = xr.Dataset(columns)
        summary = summary.expand_dims([dim for dim in _SUMMARY_INDEX if dim not in summary.dims])
        return summary.reset_coords(drop=True).to_dataframe(_SUMMARY_INDEX).dropna(how="all")


def _drop_auxiliary_variables(dataset: xr.Dataset) -> xr.Dataset:
    """Drop what only tables and plots need, since a DataFrame has a row for every combination of dimensions."""
    names = [name for name in dataset.data_vars if name not in VARIABLES or not VARIABLES[str(name)].is_auxiliary]
    return dataset[names] if names else dataset


def _compute_headline_variables(score: Score, task: str, ties: str) -> dict[str, np.ndarray]:
    """Return the variables that have the dimension `task`, with length 1 along it."""
    by_noise = score.get_noise_scores(task, ties)
    low, high = bootstrap.compute_headline_interval(score, task, ties) or (np.nan, np.nan)
    return {
        "headline": np.array([by_noise.mean()]),
        "fair_headline": np.array([score.get_noise_scores(task, "fair").mean()]),
        "headline_low": np.array([low]),
        "headline_high": np.array([high]),
        "by_noise": by_noise[np.newaxis],
    }


def _encode_result(score: Score, key: ResultKey, ties: str) -> dict[str, np.ndarray]:
    """Convert one result to its part of each variable. `extraction._decode_result` is the inverse."""
    variables = {} if key.pool else _compute_headline_variables(score, key.task, ties)
    for name, array in score.arrays[get_arrays_key(key)].items():
        if "ties" in RESULT_ARRAYS[name].dims:
            variables[name] = array[TIES.index(ties)]
            variables[OTHER_TIES_PREFIX + name] = array[TIES.index(get_other_tie_order(ties))]
        elif name == "query_sequence":
            variables[name] = np.array(score.sequences, object)[array]
        elif name == "matching_right":
            variables[name] = np.packbits(array, axis=-1).view(np.int8)
        else:
            variables[name] = array
    if key.task == "retrieval":
        first_index = score.pools.index(key.pool) if key.pool else 0
        pool_count = variables["query_ap"].shape[-1]
        variables["retrieval_ap"] = score.get_retrieval_scores(ties)[:, first_index : first_index + pool_count]
    return {name: variables[name] for name in list_variable_names(key) if name in variables}


def _encode_score(score: Score, label: str, ties: str) -> tuple[ScoreMetadata, list[dict[str, np.ndarray]]]:
    """Return the metadata of `score`, and the variables of each of its `result_keys`."""
    result_keys = sorted(score.result_keys, key=str)
    results = [_encode_result(score, key, ties) for key in result_keys]
    sizes: dict[str, int] = {}
    checksums = []
    for variables in results:
        checksums.append({name: compute_checksum(values, VARIABLES[name]) for name, values in variables.items()})
        for name, values in variables.items():
            sizes.update(zip(VARIABLES[name].dims, values.shape, strict=True))
    metadata = ScoreMetadata(
        **{field: getattr(score, field) for field in SCORE_FIELDS},
        label=label,
        ties=ties,
        result_keys=result_keys,
        sizes={dim: sizes[dim] for dim in COUNTED_DIMS if dim in sizes},
        checksums=checksums,
    )
    return metadata, results


def _build_indexes(scores: Sequence[Score], all_metadata: Sequence[ScoreMetadata]) -> dict[str, pd.Index]:
    """Return the union of the scores' labels along each dimension."""
    labels_by_dim: dict[str, Sequence[str | int]] = {
        "descriptor": list(dict.fromkeys(metadata.label for metadata in all_metadata)),
        "split": list(dict.fromkeys(score.split for score in scores)),
        "task": [task for task in TASKS if any(task in score.arrays for score in scores)],
        "sequence": list(dict.fromkeys(sequence for score in scores for sequence in score.sequences)),
        "pool": sorted({pool for score in scores for pool in score.pools}, key=get_pool_sort_key),
        **FIXED_LABELS,
    }
    for dim in COUNTED_DIMS:
        labels_by_dim[dim] = range(max(metadata.sizes.get(dim, 0) for metadata in all_metadata))
    return {dim: pd.Index(labels) for dim, labels in labels_by_dim.items()}


def _allocate_variables(scores: Sequence[Score], indexes: dict[str, pd.Index]) -> dict[str, np.ndarray]:
    """Return an array of fill values for each variable that some score has."""
    scored_tasks = {task for score in scores for task in score.scored_tasks}
    arrays: dict[str, np.ndarray] = {}
    for name, spec in VARIABLES.items():
        if spec.task is None or spec.task in scored_tasks:
            shape = [len(indexes[dim]) for dim in (*SCORE_DIMS, *spec.dims)]
            arrays[name] = np.full(shape, spec.fill_value, spec.dtype)
    return arrays


def build_dataset(scores: Sequence[Score], ties: str) -> Scores:
    """Return a Dataset of VARIABLES, whose scores are in the tie order `ties`."""
    labels = make_variant_labels([score.variant for score in scores])
    encoded_scores = [_encode_score(score, label, ties) for score, label in zip(scores, labels, strict=True)]
    indexes = _build_indexes(scores, [metadata for metadata, _ in encoded_scores])
    arrays = _allocate_variables(scores, indexes)
    score_shape = [len(indexes[dim]) for dim in SCORE_DIMS]
    settings = {name: np.full(score_shape, "", object) for name in SETTING_COORDINATES}
    metadata_fields = np.full([*score_shape, len(ScoreMetadata._fields)], "", object)
    times = np.full(score_shape, encode_time(None))

    for score, (metadata, results) in zip(scores, encoded_scores, strict=True):
        position = (indexes["descriptor"].get_loc(metadata.label), indexes["split"].get_loc(metadata.split))
        metadata_fields[position] = metadata.encode_fields()
        times[position] = encode_time(score.scored_at)
        for name, setting in settings.items():
            setting[position] = getattr(metadata, name) or ""
        for key, variables in zip(metadata.result_keys, results, strict=True):
            result_labels = get_result_labels(metadata, key)
            indices = {dim: indexes[dim].get_indexer(dim_labels) for dim, dim_labels in result_labels.items()}
            for name, values in variables.items():
                arrays[name][position][np.ix_(*(indices[dim] for dim in VARIABLES[name].dims))] = values

    data_vars = {
        name: ((*SCORE_DIMS, *VARIABLES[name].dims), array, {"long_name": VARIABLES[name].long_name})
        for name, array in arrays.items()
    }
    used_dims = {dim for dims, _, _ in data_vars.values() for dim in dims}
    coords = {
        **{dim: index.tolist() for dim, index in indexes.items() if dim in used_dims},
        **{name: (SCORE_DIMS, setting) for name, setting in settings.items()},
        **{key: ("descriptor", values) for key, values in encode_metadata(scores, labels).items()},
        TIME_COORDINATE: (SCORE_DIMS, times),
        METADATA_DIM: list(ScoreMetadata._fields),
        METADATA_COORDINATE: ((*SCORE_DIMS, METADATA_DIM), metadata_fields),
    }
    return Scores(data_vars, coords, attrs={"ties": ties})
