"""Labels for the variants of a descriptor: its scores under different settings, such as `sift (cosine)`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import xxhash

from hpdask.kernels.transform_chains import TransformChain, TransformStep
from hpdask.protocol import DEFAULT_PROTOCOL, DISTANCES, PROTOCOL_APS
from hpdask.protocol.results import CUSTOM_TASKS, ResultKey
from hpdask.store.task_origins import OFFICIAL_ORIGIN

DEFAULT_AP = PROTOCOL_APS[DEFAULT_PROTOCOL]


class Variant(NamedTuple):
    """Everything that the label of one score depends on."""

    descriptor: str
    split: str
    distance: str
    ap: str
    normalize: str | None
    task_set_name: str
    default_distance: str
    is_renamed: bool = False
    transform: str | None = None
    protocol: str = DEFAULT_PROTOCOL

    @property
    def method(self) -> str:
        """The AP, or the protocol if that determines it."""
        return self.ap if self.protocol == DEFAULT_PROTOCOL else self.protocol

    @property
    def settings(self) -> tuple[str, str, str, str]:
        return self.distance, self.method, self.normalize or "", self.transform or ""

    @property
    def is_binarized(self) -> bool:
        """True if its transform implies its distance, which its label therefore omits."""
        return TransformChain.parse(self.transform).is_binarizing


class Qualifiers(NamedTuple):
    """The settings that a label lists in parentheses. An omitted one is None."""

    distance: str | None
    method: str | None
    normalize: str | None
    transform: str | None
    task_set_name: str | None


def make_task_set_name(
    task_origin: str, sequences: Sequence[str], task_rows_digests: Mapping[str, str], keys: Iterable[ResultKey]
) -> str:
    """Return `task_origin`, followed for custom tasks by a digest that distinguishes one set from another."""
    if task_origin != CUSTOM_TASKS:
        return task_origin
    content = repr((tuple(sequences), sorted(task_rows_digests.items()), sorted(map(str, keys))))
    return f"{CUSTOM_TASKS} {xxhash.xxh3_64_hexdigest(content.encode())[:6]}"


def _find_qualifiers(variant: Variant, has_other_settings: bool, has_other_task_set: bool) -> Qualifiers:
    """Return the non-default settings of `variant`. The flags say how the other variants of its descriptor differ."""
    shows_distance = has_other_settings and variant.distance != variant.default_distance and not variant.is_binarized
    shows_method = has_other_settings and variant.method != DEFAULT_AP
    # A new name replaces the whole label, which included the normalisation and the transform.
    shows_processing = has_other_settings or not variant.is_renamed
    shows_task_set = has_other_task_set and variant.task_set_name != OFFICIAL_ORIGIN
    return Qualifiers(
        distance=variant.distance if shows_distance else None,
        method=variant.method if shows_method else None,
        normalize=variant.normalize if shows_processing else None,
        transform=variant.transform if shows_processing else None,
        task_set_name=variant.task_set_name if shows_task_set else None,
    )


def _list_qualifiers(variants: Sequence[Variant]) -> list[Qualifiers]:
    settings_by_descriptor = defaultdict(set)
    task_sets = defaultdict(set)
    for variant in variants:
        settings_by_descriptor[variant.descriptor].add(variant.settings)
        task_sets[variant.descriptor, variant.split, variant.settings].add(variant.task_set_name)
    return [
        _find_qualifiers(
            variant,
            has_other_settings=len(settings_by_descriptor[variant.descriptor]) > 1,
            has_other_task_set=len(task_sets[variant.descriptor, variant.split, variant.settings]) > 1,
        )
        for variant in variants
    ]


def _format_label(descriptor: str, qualifiers: Qualifiers) -> str:
    if not any(qualifiers):
        return descriptor
    return f"{descriptor} ({', '.join(filter(None, qualifiers))})"


def make_variant_labels(variants: Sequence[Variant]) -> list[str]:
    """Return the Dataset label of each variant. A label is unique within a split, and belongs to one descriptor."""
    occurrence_counts: Counter[tuple[str, str, str]] = Counter()
    identities = []
    for variant, qualifiers in zip(variants, _list_qualifiers(variants), strict=True):
        label = _format_label(variant.descriptor, qualifiers)
        occurrence_counts[label, variant.descriptor, variant.split] += 1
        identities.append((label, variant.descriptor, occurrence_counts[label, variant.descriptor, variant.split]))

    # Plain names go first, so that a descriptor named "sift (l1)" takes precedence over that variant of "sift".
    unique_labels: dict[tuple[str, str, int], str] = {}
    used_labels = set()
    for identity in sorted(dict.fromkeys(identities), key=lambda identity: identity[0] != identity[1]):
        label = identity[0]
        number = 1
        while label in used_labels:
            number += 1
            label = f"{identity[0]} #{number}"
        used_labels.add(label)
        unique_labels[identity] = label
    return [unique_labels[identity] for identity in identities]


def make_table_labels(variants: Sequence[Variant]) -> list[str]:
    """Return a unique label for each row of one table.

    The method line gives the protocol, the AP and the distances, so a label has a distance only if the rows differ in
    it. If the rows that would omit theirs differ too, as `sift` and `orb` do, only the most frequent distance
    is omitted.
    """
    rows = list(zip(variants, _list_qualifiers(variants), strict=True))
    has_one_distance = len({variant.distance for variant in variants}) == 1
    distance_counts = Counter(
        variant.distance for variant, qualifiers in rows if not qualifiers.distance and not variant.is_binarized
    )
    omitted_distance = max(DISTANCES, key=distance_counts.__getitem__)  # l2 wins a tie
    labels = []
    for variant, qualifiers in rows:
        distance = qualifiers.distance
        is_distance_in_name = variant.is_renamed and variant.distance in variant.descriptor.lower()
        if has_one_distance:
            distance = None
        elif variant.distance != omitted_distance and not is_distance_in_name and not variant.is_binarized:
            distance = variant.distance
        labels.append(_format_label(variant.descriptor, qualifiers._replace(distance=distance, method=None)))
    label_counts = Counter(labels)
    return [f"{label} #{number}" if label_counts[label] > 1 else label for number, label in enumerate(labels, 1)]


def iter_label_parses(label: str) -> Iterator[tuple[str, str]]:
    """Yield each way to read `label` as `NAME (QUALIFIERS)`, longest name first. A name may contain parentheses."""
    if not label.endswith(")"):
        return
    index = len(label)
    while (index := label.rfind(" (", 0, index)) > 0:
        yield label[:index], label[index + 2 : -1]


def _split_terms(texts: Iterable[str | None]) -> set[str]:
    return {term.strip() for text in texts if text for term in text.split(",")}


def _parse_qualifiers(qualifier_text: str) -> tuple[set[str], str | None]:
    """Return the terms that are not transform steps, and the canonical chain of those that are, in their order."""
    terms = set()
    steps = []
    for term in map(str.strip, qualifier_text.split(",") if qualifier_text else []):
        try:
            steps.append(str(TransformStep.parse(term)))
        except ValueError:
            terms.add(term)
    return terms, ",".join(steps) or None


def match_variants(variants: Sequence[Variant], qualifier_text: str, *, as_table_label: bool = False) -> list[bool]:
    """Return whether `qualifier_text` selects each variant of one descriptor.

    It must list every qualifier of the variant's label. It may also list the defaults that the label omits. With
    `as_table_label`, it need not list the protocol, the AP and the task set, which a table's method line gives.
    """
    terms, transform = _parse_qualifiers(qualifier_text)
    matches = []
    for variant, qualifiers in zip(variants, _list_qualifiers(variants), strict=True):
        required_terms = _split_terms([qualifiers.distance, qualifiers.normalize])
        if not as_table_label:
            required_terms |= _split_terms([qualifiers.method, qualifiers.task_set_name])
        allowed_terms = _split_terms(
            [variant.distance, variant.protocol, variant.method, variant.normalize, variant.task_set_name]
        )
        has_same_transform = transform in (variant.transform, qualifiers.transform)
        matches.append(bool(qualifier_text) and has_same_transform and required_terms <= terms <= allowed_terms)
    return matches


def format_full_label(variant: Variant) -> str:
    """Return the label that lists every setting of `variant`, so that it selects no other."""
    qualifiers = Qualifiers(
        variant.distance, variant.method, variant.normalize, variant.transform, variant.task_set_name
    )
    return _format_label(variant.descriptor, qualifiers)
