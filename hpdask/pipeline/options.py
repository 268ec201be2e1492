"""Validated options. The public functions in `hpdask.api` document them and hold their defaults."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, get_args

import attrs

from hpdask.arguments import Normalization, StrPath, parse_choice, parse_tasks, to_string_list
from hpdask.errors import HpdaskError
from hpdask.kernels.transform_chains import TransformChain
from hpdask.option_names import format_option
from hpdask.patches.batch_options import BatchOptions
from hpdask.protocol import APS, DISTANCES, LARGE_POOLS, MATLAB_PROTOCOL, POOLS, PROTOCOL_APS, PROTOCOLS, TIES
from hpdask.scoring.whitening import NormalizationMethod

_DELIMITERS = (",", ";", "|", ":", "\t", " ")

_SEED_LIMIT = 2**32


def _select_fields(option_class: type, keywords: Mapping[str, Any]) -> dict[str, Any]:
    field_names = inspect.signature(option_class).parameters
    return {keyword: value for keyword, value in keywords.items() if keyword in field_names}


def build_options[Options](option_class: type[Options], keywords: Mapping[str, Any]) -> Options:
    """Fill each field of `option_class` from the public function's keyword of the same name."""
    return option_class(**_select_fields(option_class, keywords))


def select_model_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of BatchOptions that the caller has set."""
    fields = _select_fields(BatchOptions, keywords)
    return {keyword: value for keyword, value in fields.items() if value is not None and value is not False}


def check_unset(keywords: Mapping[str, object], reason: str) -> None:
    """Raise if any of `keywords` has a value. `reason` says why it would have no effect."""
    for keyword, value in keywords.items():
        if value is not None:
            raise HpdaskError(f"{format_option(keyword, value)} has no effect, since {reason}; leave it out")


def check_seed(seed: int) -> None:
    if not isinstance(seed, Integral) or not 0 <= seed < _SEED_LIMIT:
        raise HpdaskError(f"{format_option('seed', seed)} must be an integer from 0 to {_SEED_LIMIT - 1}")


def parse_delimiter(argument: str | None) -> str | None:
    delimiter = "\t" if argument == "\\t" else argument
    if delimiter is not None and delimiter not in _DELIMITERS:
        raise HpdaskError(f"{format_option('delimiter', argument)} is not one of , ; | : tab and space")
    return delimiter


@dataclass(frozen=True)
class StatedDistances:
    """The distances that the caller gave for one descriptor."""

    distances: tuple[str, ...]
    is_shared: bool  # they were given without a name, in a call with several descriptors

    def get_single(self) -> str | None:
        """Return the distance that is to become the descriptor's own, if one was given."""
        if len(self.distances) > 1:
            raise HpdaskError(
                f"a descriptor has one distance of its own; give one {format_option('distance')} for each"
            )
        return next(iter(self.distances), None)


def assign_distances(argument: object, names: Sequence[str]) -> dict[str, StatedDistances]:
    """Parse `DISTANCE` and `NAME=DISTANCE` items. Those with a descriptor's name take precedence for it."""
    distances_by_name: dict[str, dict[str, None]] = {}
    for item in to_string_list(argument):
        name, _, text = item.rpartition("=")
        distance = parse_choice("distance", text, DISTANCES)
        if name and name not in names:
            raise HpdaskError(f"{format_option('distance', {name: text})}: this run has no descriptor named {name}")
        distances_by_name.setdefault(name, {})[distance] = None
    shared_distances = tuple(distances_by_name.pop("", ()))
    shared = StatedDistances(shared_distances, is_shared=bool(shared_distances) and len(names) > 1)
    individual = {name: StatedDistances(tuple(distances), False) for name, distances in distances_by_name.items()}
    return {name: individual.get(name, shared) for name in names}


def _parse_protocol(argument: object) -> str:
    return parse_choice("protocol", argument, PROTOCOLS)


def _parse_ap(argument: object) -> str | None:
    return None if argument is None else parse_choice("ap", argument, APS)


def _parse_ties(argument: object) -> str:
    return parse_choice("ties", argument, TIES)


def parse_pool(argument: object, protocol: str, python_sizes: Sequence[int] = ()) -> str:
    """Return the key of a pool. The MATLAB protocol takes any size, and the Python one only `python_sizes`."""
    pool = str(argument).lower()
    choices = [*map(str, python_sizes), *LARGE_POOLS]
    is_size = bool(re.fullmatch("[0-9]{1,9}", pool))
    if protocol == MATLAB_PROTOCOL and pool not in LARGE_POOLS:
        if is_size and 1 <= int(pool) <= POOLS[-1]:
            return str(int(pool))
        raise HpdaskError(
            f"unknown {format_option('pool', pool)}; choose from {', '.join(LARGE_POOLS)}, "
            f"or give a number of distractors from 1 to {POOLS[-1]}"
        )
    if is_size and pool not in choices:
        raise HpdaskError(
            f"{format_option('pool', pool)} needs {format_option('protocol', MATLAB_PROTOCOL)}; "
            f"without it, choose from {', '.join(choices)}"
        )
    return parse_choice("pool", argument, choices)


def _parse_normalize_split(argument: object) -> str | None:
    names = to_string_list(argument)
    if len(names) > 1:
        raise HpdaskError(f"a normalisation is fitted on one split; give one {format_option('normalize_split')}")
    return next(iter(names), None)


def _parse_normalizations(argument: object) -> list[str]:
    return to_string_list(parse_choice("normalize", item, get_args(Normalization)) for item in to_string_list(argument))


def _parse_transforms(argument: object) -> list[str]:
    """Return the distinct chains in their canonical spelling."""
    return to_string_list(str(TransformChain.parse(item)) or "none" for item in to_string_list(argument))


def _parse_score_device(argument: object) -> str:
    device = str(argument)
    if not re.fullmatch("cpu|torch-cpu|cuda(:(0|[1-9][0-9]?))?", device):
        raise HpdaskError(f"unknown {format_option('score_device', device)}; choose from cpu, cuda, cuda:N, torch-cpu")
    return device


@attrs.frozen(kw_only=True)
class EvaluationOptions:
    """Each field receives the keyword of `hpdask.evaluate` that has its name."""

    split: list[str] = attrs.field(converter=to_string_list)
    task: list[str] = attrs.field(converter=parse_tasks)
    distance: list[str] = attrs.field(converter=to_string_list)
    protocol: str = attrs.field(converter=_parse_protocol)
    ap: str | None = attrs.field(converter=_parse_ap)
    ties: str = attrs.field(converter=_parse_ties)
    pool: list[str] = attrs.field(converter=to_string_list)
    distractors: list[str] = attrs.field(converter=to_string_list)
    normalize: list[str] = attrs.field(converter=_parse_normalizations)
    normalize_split: str | None = attrs.field(converter=_parse_normalize_split)
    clip: float | None
    transform: list[str] = attrs.field(converter=_parse_transforms)
    metadata: object
    keep: str
    tasks_dir: StrPath | None
    store: StrPath | None
    name: str | None
    delimiter: str | None = attrs.field(converter=parse_delimiter)
    recompute: bool
    overwrite: bool
    dry_run: bool
    json: StrPath | None
    summary: bool
    score_device: str = attrs.field(converter=_parse_score_device)

    def __attrs_post_init__(self) -> None:
        if self.protocol == MATLAB_PROTOCOL and self.ap_method != PROTOCOL_APS[self.protocol]:
            raise HpdaskError(
                f"{format_option('ap', self.ap)} contradicts {format_option('protocol', self.protocol)}, "
                f"which uses {PROTOCOL_APS[self.protocol]} AP; leave one out"
            )
        if set(self.normalize) <= {"none"}:
            check_unset({"normalize_split": self.normalize_split}, f"no {format_option('normalize')} method is given")
        if (self.pools or self.distractors) and "retrieval" not in self.task:
            raise HpdaskError(
                f"{format_option('pool')} and {format_option('distractors')} belong to retrieval; "
                f"add {format_option('task', 'retrieval')}"
            )
        uses_zca = "zca" in self.normalize
        has_valid_clip = self.clip is not None and 0 <= self.clip < 1
        if (uses_zca or self.clip is not None) and not (uses_zca and has_valid_clip):
            raise HpdaskError(
                f"{format_option('normalize', 'zca')} and {format_option('clip')} go together, "
                f"with a clip of at least 0 and below 1"
            )
        if self.distractors and any(self.normalizations):
            raise HpdaskError(
                f"{format_option('distractors')} cannot go with {format_option('normalize')}; "
                f"normalise the descriptor and the distractors yourself, and score those"
            )
        if self.score_device != "cpu" and self.task == ["verification"]:
            raise HpdaskError(
                f"{format_option('score_device')} has no effect on verification, which runs on the CPU; leave it out"
            )

    @property
    def pools(self) -> list[str]:
        """The keys of the added pools."""
        return to_string_list(parse_pool(item, self.protocol) for item in self.pool)

    @property
    def ap_method(self) -> str:
        return self.ap or PROTOCOL_APS[self.protocol]

    @property
    def normalizations(self) -> list[NormalizationMethod | None]:
        """The normalisations to score, with None for the descriptor as it is."""
        methods = {
            "none": None,
            "pcapl": NormalizationMethod("pcapl"),
            "zca": NormalizationMethod("zca", float(self.clip or 0)),
        }
        return [methods[name] for name in self.normalize or ["none"]]

    @property
    def chains(self) -> list[TransformChain]:
        """The transform chains to score, with an empty one for the descriptor as it is."""
        return list(map(TransformChain.parse, self.transform or ["none"]))

    @property
    def is_always_binarized(self) -> bool:
        """True if no distance applies to the descriptor's own values, since every chain has binarize."""
        return all(chain.is_binarizing for chain in self.chains)

    def pair_distances_with_chains(self, distances: Sequence[str]) -> list[tuple[str, TransformChain]]:
        """Return the combinations to score, or raise if one is meaningless. binarize replaces `distances`."""
        pairs = []
        for distance in distances:
            for chain in self.chains:
                if chain.is_binarizing:
                    pairs.append(("hamming", chain))
                else:
                    chain.check_distance(distance)
                    self._check_normalized_distance(distance)
                    pairs.append((distance, chain))
        return list(dict.fromkeys(pairs))

    def _check_normalized_distance(self, distance: str) -> None:
        """Raise if `distance` is undefined for the output of a requested normalisation."""
        for normalization in self.normalizations:
            if normalization and distance in ("hamming", "masked_l1"):
                raise HpdaskError(f"{normalization} gives plain floats, so its distance cannot be {distance}")
