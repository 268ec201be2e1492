"""The variables and coordinates of a results Dataset. `dataset` writes them, and `extraction` reads them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpdask.analysis.schema import HEADLINE_POOL_KEYS
from hpdask.hashing import compute_digest
from hpdask.protocol import DEFAULT_PROTOCOL, IMAGES_PER_NOISE, NEGATIVES, NOISES
from hpdask.protocol.pairs import PAIR_KINDS
from hpdask.protocol.results import RESULT_ARRAYS, ResultKey

#: The leading dimensions of every variable. One position along them holds one score.
SCORE_DIMS = ("descriptor", "split")

#: The string coordinates over SCORE_DIMS, which are named after fields of `Score`.
SETTING_COORDINATES = ("protocol", "distance", "ap", "normalize", "transform", "tasks")

#: The coordinate that holds each score's ScoreMetadata, as a JSON string per field. Its extra dimension keeps it
#: off the DataArrays that are taken from the Dataset.
METADATA_COORDINATE = "provenance"
METADATA_DIM = "field"

#: The coordinate over SCORE_DIMS that holds `Score.scored_at`, in UTC.
TIME_COORDINATE = "scored_at"

#: Prefixes the copy of a variable in the tie order that the Dataset was not built with.
OTHER_TIES_PREFIX = "other_ties_"

_CHECKSUM_LENGTH = 12


class VariableSpec(NamedTuple):
    dims: tuple[str, ...]  # after SCORE_DIMS
    long_name: str
    task: str | None = None  # None if the variable has the dimension `task`
    #: Integers are signed and at most 32 bits wide, since netCDF 3 has no others.
    dtype: type = np.float64
    is_derived: bool = False  # computed from other variables, so not needed to extract a score
    is_auxiliary: bool = False  # exists only for tables and plots

    @property
    def fill_value(self) -> float | str:
        """The value for what was not scored."""
        if self.dtype is object:
            return ""
        return np.nan if self.dtype is np.float64 else 0


def _make_stored_spec(name: str, task: str) -> VariableSpec:
    """Return the spec of a stored array, in one tie order."""
    dims, long_name = RESULT_ARRAYS[name]
    return VariableSpec(tuple(dim for dim in dims if dim != "ties"), long_name, task)


def _make_other_ties_spec(name: str, task: str) -> VariableSpec:
    spec = _make_stored_spec(name, task)
    return spec._replace(long_name=f"{spec.long_name}, in the other tie order", is_auxiliary=True)


VARIABLES = {
    "headline": VariableSpec(("task",), "mAP", is_derived=True),
    "fair_headline": VariableSpec(("task",), "mAP in the fair tie order", is_derived=True),
    "headline_low": VariableSpec(("task",), "lower end of the mAP's 95% interval", is_derived=True),
    "headline_high": VariableSpec(("task",), "upper end of the mAP's 95% interval", is_derived=True),
    "by_noise": VariableSpec(("task", "noise"), "mAP at each noise level", is_derived=True),
    "retrieval_ap": VariableSpec(("noise", "pool"), "mean AP over the queries", "retrieval", is_derived=True),
    "verification_ap": _make_stored_spec("verification_ap", "verification"),
    "verification_auc": _make_stored_spec("verification_auc", "verification"),
    "verification_fpr95": _make_stored_spec("verification_fpr95", "verification"),
    "matching_ap": _make_stored_spec("matching_ap", "matching"),
    "matching_success": _make_stored_spec("matching_success", "matching"),
    "patches": _make_stored_spec("patches", "matching"),
    "query_ap": _make_stored_spec("query_ap", "retrieval"),
    "query_sequence": VariableSpec(("query",), "each query's sequence", "retrieval", object),
    "query_patch": _make_stored_spec("query_patch", "retrieval"),
    "pool_size": _make_stored_spec("pool_size", "retrieval"),
    "other_ties_verification_ap": _make_other_ties_spec("verification_ap", "verification"),
    "other_ties_verification_auc": _make_other_ties_spec("verification_auc", "verification"),
    "other_ties_query_ap": _make_other_ties_spec("query_ap", "retrieval"),
    "verification_edges": _make_stored_spec("verification_edges", "verification")._replace(is_auxiliary=True),
    "verification_counts": _make_stored_spec("verification_counts", "verification")._replace(
        dtype=np.int32, is_auxiliary=True
    ),
    "matching_right": VariableSpec(
        ("noise", "image", "match_byte"),
        "whether each match is correct, sequence by sequence, packed by numpy.packbits",
        "matching",
        np.int8,
        is_auxiliary=True,
    ),
}

#: The labels of the dimensions that are the same for every score.
FIXED_LABELS: dict[str, Sequence[str | int]] = {
    "noise": NOISES,
    "negatives": NEGATIVES,
    "image": range(1, IMAGES_PER_NOISE + 1),
    "kind": PAIR_KINDS,
}

#: The dimensions that are labelled 0, 1, ... up to a size that depends on the score.
COUNTED_DIMS = ("query", "bin", "match_byte")

#: The names that a key of `Score.metadata` cannot have, since each key becomes a coordinate. `bytes` is the
#: descriptor size, in tables and in `plots.sweep`.
RESERVED_NAMES = frozenset(
    {
        *SCORE_DIMS,
        *SETTING_COORDINATES,
        METADATA_COORDINATE,
        METADATA_DIM,
        TIME_COORDINATE,
        *VARIABLES,
        *(dim for spec in VARIABLES.values() for dim in spec.dims),
        "bytes",
    }
)


#: The fields of ScoreMetadata that an older Dataset lacks, with the values that they had then.
ADDED_FIELD_DEFAULTS: dict[str, Any] = {"transform": None, "protocol": DEFAULT_PROTOCOL, "train_overlap": 0}


class ScoreMetadata(NamedTuple):
    """What a score needs besides its variables. Fields that `Score` also has mean the same."""

    descriptor: str
    original_name: str | None
    dim: int
    value_bits: int
    split: str
    sequences: Sequence[str]
    distance: str
    ap: str
    normalize: str | None
    transform: str | None
    tasks: str
    task_rows_digests: Mapping[str, str]
    default_distance: str
    content_digest: str
    protocol: str
    train_overlap: int
    label: str  # its `descriptor` coordinate when the Dataset was built, which reveals a later renaming
    ties: str  # of the variables without OTHER_TIES_PREFIX
    result_keys: Sequence[ResultKey]
    sizes: Mapping[str, int]  # along COUNTED_DIMS
    checksums: Sequence[Mapping[str, str]]  # by variable, for each of `result_keys`

    def encode_fields(self) -> list[str]:
        return [json.dumps(value, sort_keys=True) for value in self]

    @classmethod
    def from_fields(cls, fields: Mapping[str, str]) -> "ScoreMetadata":
        metadata = cls(**ADDED_FIELD_DEFAULTS | {name: json.loads(text) for name, text in fields.items()})
        result_keys = [ResultKey(*key) for key in metadata.result_keys]
        return metadata._replace(sequences=tuple(metadata.sequences), result_keys=result_keys)


#: The fields that are copied from a `Score` and back.
SCORE_FIELDS = ScoreMetadata._fields[: ScoreMetadata._fields.index("label")]


def list_variable_names(key: ResultKey) -> list[str]:
    """Return the variables that hold part of the result `key`. An added pool is not part of any headline."""
    if key.pool:
        return [name for name, spec in VARIABLES.items() if spec.task == key.task]
    return [name for name, spec in VARIABLES.items() if spec.task in (None, key.task)]


def get_result_labels(metadata: ScoreMetadata, key: ResultKey) -> dict[str, Sequence[str | int]]:
    """Return the labels that the result `key` occupies along each dimension, in the order of its stored arrays."""
    return {
        **FIXED_LABELS,
        **{dim: range(size) for dim, size in metadata.sizes.items()},
        "task": [key.task],
        "sequence": metadata.sequences,
        "pool": [key.pool] if key.pool else HEADLINE_POOL_KEYS[metadata.protocol],
    }


def compute_checksum(values: np.ndarray, spec: VariableSpec) -> str:
    """Return a checksum that survives the dtype conversions of `xr.concat`, Zarr and netCDF."""
    if spec.dtype is object:
        return compute_digest([str(value) for value in values.flat])[:_CHECKSUM_LENGTH]
    floats = values.astype("<f8")
    floats[np.isnan(floats)] = np.nan  # NaN has many bit patterns
    return compute_digest(floats)[:_CHECKSUM_LENGTH]
