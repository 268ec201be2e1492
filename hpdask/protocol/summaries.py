"""A result's summary: the small arrays that tables and JSON need, which are stored so that the large ones go unread.

A change to how one is computed needs a new name for it. A result that lacks a name has it computed from its arrays.
"""

from collections.abc import Callable, Mapping

import numpy as np

from hpdask.protocol import TIES, resampling

#: The arrays of one result, by their names in RESULT_ARRAYS. A stored result also returns its summary's by name.
type ResultArrays = Mapping[str, np.ndarray]

#: The arrays that are copied into the summary.
_SMALL_ARRAYS = (
    "verification_ap",
    "verification_auc",
    "verification_fpr95",
    "matching_ap",
    "matching_success",
    "patches",
    "pool_size",
)


def _compute_verification_error(arrays: ResultArrays) -> np.ndarray:
    """Return the headline's standard error and the number of sequences that have pairs, for each tie order."""
    weights = resampling.get_bootstrap_weights(arrays["verification_counts"].shape[2])
    rows: list[tuple[float, int]] = []
    for ties in TIES:
        values = resampling.estimate_verification_ap(arrays, ties, weights).mean(axis=2).mean(axis=1)
        resampled_values, sequence_values = np.split(values, [resampling.RESAMPLE_COUNT])
        sequence_count = int(np.isfinite(sequence_values).sum())
        rows.append((resampling.compute_standard_error(resampled_values, sequence_count), sequence_count))
    return np.array(rows)


def _count_queries(arrays: ResultArrays) -> np.ndarray:
    """Return the number of queries, `[sequence]`."""
    return np.bincount(arrays["query_sequence"], minlength=len(arrays["pool_size"]))


def _compute_mean_query_ap(arrays: ResultArrays) -> np.ndarray:
    """Return mAP `[ties, noise, pool]`. The order of the additions depends on the memory layout, so that is fixed."""
    return np.ascontiguousarray(arrays["query_ap"]).mean(axis=1)


def _sum_query_ap(arrays: ResultArrays) -> np.ndarray:
    """Return the sum of query AP, `[ties, sequence, noise, pool]`."""
    query_ap = np.ascontiguousarray(arrays["query_ap"])
    sums = [query_ap[:, arrays["query_sequence"] == index].sum(axis=1) for index in range(len(arrays["pool_size"]))]
    return np.stack(sums, axis=1)


#: Each derived array: an array of the results that have it, and the function that computes it.
_DERIVED_ARRAYS: Mapping[str, tuple[str, Callable[[ResultArrays], np.ndarray]]] = {
    "verification_error": ("verification_counts", _compute_verification_error),
    "query_counts": ("query_ap", _count_queries),
    "mean_query_ap": ("query_ap", _compute_mean_query_ap),
    "query_ap_sums": ("query_ap", _sum_query_ap),
}


def compute_summary(arrays: ResultArrays) -> dict[str, np.ndarray]:
    copies = {name: arrays[name] for name in _SMALL_ARRAYS if name in arrays}
    return copies | {name: derive(arrays) for name, (source, derive) in _DERIVED_ARRAYS.items() if source in arrays}


def get_summary(arrays: ResultArrays, name: str) -> np.ndarray:
    """Return the derived array `name`: the stored one if there is one, or else a computed one."""
    stored_array = arrays.get(name)
    return _DERIVED_ARRAYS[name][1](arrays) if stored_array is None else stored_array
