"""The scores of a results Dataset as a flat dict, for experiment trackers."""

import functools
import logging
import math
from collections.abc import Iterator

import numpy as np
import xarray as xr

from hpdask.analysis.dataset_schema import SCORE_DIMS
from hpdask.analysis.schema import HEADLINE_POOL_KEYS
from hpdask.analysis.tie_orders import MAX_TIE_INFLATION
from hpdask.errors import HpdaskError
from hpdask.protocol import DEFAULT_PROTOCOL, MATLAB_PROTOCOL, NOISES

logger = logging.getLogger("hpdask")

#: The labels of one value: its descriptor, its split, and the remaining parts of its key.
type Labels = tuple[str, ...]


def _make_selection_error(cause: str) -> HpdaskError:
    return HpdaskError(
        f"get_metrics needs the Dataset from `hpdask.evaluate` or `hpdask.results`, or a `.sel` of it without "
        f"drop=True: {cause}"
    )


def _iter_values(dataset: xr.Dataset, name: str, *extra_dims: str) -> Iterator[tuple[Labels, float]]:
    """Yield the values of the variable `name` that were scored. A dimension may have been reduced to a scalar."""
    dims = (*SCORE_DIMS, *extra_dims)
    for required_name in (name, *dims):
        if required_name not in dataset.variables:
            raise _make_selection_error(f"{required_name!r} is missing")
    variable = dataset.variables[name]
    if unexpected_dims := [dim for dim in variable.dims if dim not in dims]:
        raise _make_selection_error(f"{name!r} has the unexpected dimension {unexpected_dims[0]!r}")
    labels_by_axis = [dataset[dim].values.ravel() for dim in dims]
    values = variable.compute().set_dims(dict(zip(dims, map(len, labels_by_axis), strict=True))).values
    for indices, value in np.ndenumerate(values):
        if not math.isnan(value):
            yield tuple(str(labels[index]) for labels, index in zip(labels_by_axis, indices, strict=True)), float(value)


def _find_protocol(dataset: xr.Dataset, descriptor: str, split: str) -> str:
    """An older Dataset has no coordinate `protocol`."""
    if "protocol" not in dataset.variables:
        return DEFAULT_PROTOCOL
    is_selected = (dataset["descriptor"].astype(str) == descriptor) & (dataset["split"].astype(str) == split)
    return MATLAB_PROTOCOL if (is_selected & (dataset["protocol"] == MATLAB_PROTOCOL)).any() else DEFAULT_PROTOCOL


def _iter_added_pool_values(dataset: xr.Dataset) -> Iterator[tuple[Labels, float]]:
    if "retrieval_ap" not in dataset.variables or "retrieval" not in dataset["task"].values.ravel():
        return
    find_protocol = functools.cache(functools.partial(_find_protocol, dataset))
    values_by_pool: dict[Labels, dict[str, float]] = {}
    for (descriptor, split, pool, noise), value in _iter_values(dataset, "retrieval_ap", "pool", "noise"):
        if pool not in HEADLINE_POOL_KEYS[find_protocol(descriptor, split)]:
            values_by_pool.setdefault((descriptor, split, "retrieval", pool), {})[noise] = value
    for labels, values_by_noise in values_by_pool.items():
        if len(values_by_noise) == len(NOISES):
            yield labels, float(np.mean(list(values_by_noise.values())))
        for noise, value in values_by_noise.items():
            yield (*labels, noise), value


def _warn_if_inflated_by_ties(dataset: xr.Dataset) -> None:
    """A collapsed model has an official retrieval score of 1, which would make its checkpoint the best one."""
    if "fair_headline" not in dataset.variables:
        return
    fair_headlines = dict(_iter_values(dataset, "fair_headline", "task"))
    for labels, headline in _iter_values(dataset, "headline", "task"):
        descriptor, split, task = labels
        if headline > MAX_TIE_INFLATION * fair_headlines.get(labels, headline):
            logger.warning(
                "ties inflate the %s score of %s on split %s from %.4f to %.4f; evaluate with ties='fair'",
                task,
                descriptor,
                split,
                fair_headlines[labels],
                headline,
            )


def flatten_scores(dataset: object) -> dict[str, float]:
    """Implement `hpdask.get_metrics`."""
    if not isinstance(dataset, xr.Dataset):
        raise _make_selection_error(f"scores has the type {type(dataset).__name__}")
    labelled_values = [
        *_iter_values(dataset, "headline", "task"),
        *_iter_values(dataset, "by_noise", "task", "noise"),
        *_iter_added_pool_values(dataset),
    ]
    has_several_descriptors = dataset["descriptor"].size > 1
    metrics = {}
    for labels, value in labelled_values:
        key = "/".join(labels if has_several_descriptors else labels[1:])
        if key in metrics:
            raise HpdaskError(f"two scores have the key {key!r}; give each descriptor a unique label")
        metrics[key] = value
    _warn_if_inflated_by_ties(dataset)
    return metrics
