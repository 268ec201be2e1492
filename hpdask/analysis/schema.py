"""`Score`: the results of one descriptor on one split, which every table, comparison and plot is computed from."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hpdask.analysis.variants import Variant, make_task_set_name
from hpdask.arguments import MetadataValue
from hpdask.protocol import DEFAULT_PROTOCOL, HEADLINE_POOLS, LARGE_POOLS, TASKS, TIES
from hpdask.protocol.results import ResultKey
from hpdask.protocol.summaries import ResultArrays, get_summary
from hpdask.store.task_origins import OFFICIAL_ORIGIN

#: The keys of the pools in retrieval's own result, by protocol.
HEADLINE_POOL_KEYS = {protocol: tuple(map(str, sizes)) for protocol, sizes in HEADLINE_POOLS.items()}


def get_pool_sort_key(pool: str) -> tuple[int, int]:
    """Sort the pools of listed distractors by size, then LARGE_POOLS, then distractor files by size."""
    if pool.isdecimal():
        return 0, int(pool)
    if pool in LARGE_POOLS:
        return 1, LARGE_POOLS.index(pool)
    return 2, int(pool)


def get_arrays_key(key: ResultKey) -> str | ResultKey:
    """Return the key of a result in `Score.arrays`."""
    return key if key.pool else key.task


@dataclass(frozen=True)
class Score:
    """One descriptor on one split, under one set of settings."""

    descriptor: str
    dim: int  # after `transform`, as is `value_bits`
    value_bits: int  # the bits that one value needs
    split: str
    sequences: tuple[str, ...]
    distance: str
    ap: str
    normalize: str | None  # such as "pcapl", or "zca 0.25 from split c"
    tasks: str  # "official", CUSTOM_TASKS, or the patch set and seed that they were sampled for
    task_rows_digests: Mapping[str, str]  # by task
    #: A task's result is keyed by the task's name, and an added pool's by its ResultKey.
    arrays: Mapping[str | ResultKey, ResultArrays]
    default_distance: str = "l2"  # the distance that the descriptor's label omits
    content_digest: str = ""  # of the descriptor's values on `sequences`
    original_name: str | None = None  # set if `descriptor` was renamed in a Dataset
    transform: str | None = None  # the chain that was applied to the rows, such as "truncate:64,unit"
    protocol: str = DEFAULT_PROTOCOL
    train_overlap: int = 0  # the number of `sequences` that the normalisation was fitted on
    metadata: Mapping[str, MetadataValue] = field(default_factory=dict, compare=False)  # the user's own
    scored_at: float | None = field(default=None, compare=False)  # Unix time of its newest result

    @property
    def result_keys(self) -> list[ResultKey]:
        return [key if isinstance(key, ResultKey) else ResultKey(key) for key in self.arrays]

    @property
    def scored_tasks(self) -> list[str]:
        return [task for task in TASKS if task in self.arrays]

    @property
    def headline_pools(self) -> tuple[str, ...]:
        """The pools that retrieval's headline is the mean of. They come first in `pools`."""
        return HEADLINE_POOL_KEYS[self.protocol]

    @property
    def added_pools(self) -> list[str]:
        return sorted((key.pool for key in self.result_keys if key.pool), key=get_pool_sort_key)

    @functools.cached_property
    def pools(self) -> list[str]:
        if "retrieval" not in self.arrays:
            return []
        return [*self.headline_pools, *self.added_pools]

    @functools.cached_property
    def variant(self) -> Variant:
        return Variant(
            descriptor=self.descriptor,
            split=self.split,
            distance=self.distance,
            ap=self.ap,
            normalize=self.normalize,
            task_set_name=make_task_set_name(self.tasks, self.sequences, self.task_rows_digests, self.result_keys),
            default_distance=self.default_distance,
            is_renamed=self.original_name is not None,
            transform=self.transform,
            protocol=self.protocol,
        )

    @property
    def size_bytes(self) -> int:
        """The bytes that one patch's descriptor needs."""
        return math.ceil(self.value_bits * self.dim / 8)

    @functools.cached_property
    def pool_labels(self) -> dict[str, str]:
        """Each pool's label in tables and plots. Outside the official tasks, a pool may be smaller than its key."""
        labels = {pool: pool for pool in self.pools}
        if self.tasks == OFFICIAL_ORIGIN or not labels:
            return labels
        query_counts = get_summary(self.arrays["retrieval"], "query_counts")
        pool_sizes = self.concatenate_pools("pool_size")
        sizes_by_pool = pool_sizes[query_counts > 0].T.tolist()
        mean_sizes = (query_counts @ pool_sizes / query_counts.sum()).tolist()
        for pool, sizes, mean_size in zip(self.pools, sizes_by_pool, mean_sizes, strict=True):
            if pool.isdecimal():
                prefix = "" if min(sizes) == max(sizes) else "~"  # a pool excludes its query's sequence
                labels[pool] = f"{prefix}{mean_size:.0f}"
        return labels

    @property
    def _retrieval_results(self) -> list[ResultArrays]:
        added_results = [self.arrays[ResultKey("retrieval", pool)] for pool in self.added_pools]
        return [self.arrays["retrieval"], *added_results]

    def concatenate_pools(self, name: str) -> np.ndarray:
        """Return the retrieval array `name` for all of `pools`, which are its last axis."""
        return np.concatenate([arrays[name] for arrays in self._retrieval_results], axis=-1)

    @functools.cached_property
    def _mean_query_ap(self) -> np.ndarray:
        return np.concatenate([get_summary(arrays, "mean_query_ap") for arrays in self._retrieval_results], axis=-1)

    def get_retrieval_scores(self, ties: str) -> np.ndarray:
        """Return mAP `[noise, pool]`."""
        return self._mean_query_ap[TIES.index(ties)]

    @functools.cached_property
    def query_totals(self) -> tuple[np.ndarray, np.ndarray]:
        """The sum of query AP, `[ties, sequence, noise, pool]`, and the query count, `[sequence]`."""
        sums = np.concatenate([get_summary(arrays, "query_ap_sums") for arrays in self._retrieval_results], axis=-1)
        return sums, get_summary(self.arrays["retrieval"], "query_counts")

    def get_noise_scores(self, task: str, ties: str, pool: str | None = None) -> np.ndarray:
        """Return mAP `[noise]`, whose mean is the task's headline. With `pool`, return retrieval's in that pool."""
        if pool:
            return self.get_retrieval_scores(ties)[:, self.pools.index(pool)]
        if task == "verification":
            return self.arrays[task]["verification_ap"][TIES.index(ties)].mean(axis=1)
        if task == "matching":
            return self.arrays[task]["matching_ap"].mean(axis=(0, 2))
        return self.get_retrieval_scores(ties)[:, : len(self.headline_pools)].mean(axis=1)

    def get_headlines(self, ties: str) -> dict[str, float]:
        return {task: float(self.get_noise_scores(task, ties).mean()) for task in self.scored_tasks}

    def is_comparable(self, other: "Score") -> bool:
        """Return True if both have the same split, task rows, protocol and AP."""
        has_same_rows = all(
            other.task_rows_digests.get(task, digest) == digest for task, digest in self.task_rows_digests.items()
        )
        has_same_method = (self.protocol, self.ap) == (other.protocol, other.ap)
        return has_same_rows and has_same_method and (self.split, self.sequences) == (other.split, other.sequences)

    def is_duplicate(self, other: "Score") -> bool:
        """Return True if both have the same name, settings and results."""
        if replace(self, arrays={}) != replace(other, arrays={}) or self.arrays.keys() != other.arrays.keys():
            return False
        return all(
            np.array_equal(array, other.arrays[key][name])
            for key, arrays in self.arrays.items()
            for name, array in arrays.items()
            if name in other.arrays[key]  # an older result lacks FPR95
        )

    def select_tasks(self, tasks: Collection[str]) -> "Score":
        keys = [get_arrays_key(key) for key in self.result_keys if key.task in tasks]
        digests = {task: digest for task, digest in self.task_rows_digests.items() if task in tasks}
        return replace(self, arrays={key: self.arrays[key] for key in keys}, task_rows_digests=digests)


def group_comparable_scores(scores: Sequence[Score]) -> list[list[Score]]:
    """Partition `scores` into groups that may share a table."""
    # Members of a group differ only in which tasks they have, so one score represents each set of task rows.
    groups: list[tuple[list[Score], dict[tuple[object, ...], Score]]] = []
    for score in scores:
        for group in groups:
            if all(map(score.is_comparable, group[1].values())):
                break
        else:
            groups.append(group := ([], {}))
        members, representatives = group
        members.append(score)
        representatives[tuple(sorted(score.task_rows_digests.items()))] = score
    return [members for members, _ in groups]
