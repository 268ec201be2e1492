"""The options `labels` and `order`, which tables, comparisons and plots share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from hpdask.analysis.variants import Variant, iter_label_parses, match_variants
from hpdask.arguments import to_string_list
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option

_MAX_LABELS_IN_ERROR = 20

#: Each way to read one `NAME=TEXT` item as `(key, text)`, longest key first. Either side may contain `=`.
type Assignment = Sequence[tuple[str, str]]


class RowIdentity(NamedTuple):
    """What a key can refer to."""

    name: str  # of the descriptor or the group
    label: str  # the default one: `name`, and any qualifiers
    variant: Variant | None = None  # None for a row that was not scored here
    alias: str | None = None  # such as "published:sift"


class KeyMatch(NamedTuple):
    """The rows that one key selects."""

    indices: Sequence[int]
    is_name: bool  # if so, a key for one variant takes precedence


class RowIndex:
    """Finds rows by descriptor name, variant label or group label."""

    def __init__(self, identities: Sequence[RowIdentity]) -> None:
        self.identities = identities
        self._indices_by_name: dict[str, list[int]] = defaultdict(list)
        self._indices_by_label: dict[str, list[int]] = defaultdict(list)
        self._indices_by_alias: dict[str | None, list[int]] = defaultdict(list)
        for index, identity in enumerate(identities):
            self._indices_by_name[identity.name].append(index)
            self._indices_by_label[identity.label].append(index)
            self._indices_by_alias[identity.alias].append(index)

    def _find_scored_variants(self, name: str) -> dict[int, Variant]:
        indices = self._indices_by_name.get(name, [])
        return {index: variant for index in indices if (variant := self.identities[index].variant)}

    def find_rows(self, key: str) -> KeyMatch | None:
        """A name that is both scored and published refers to the scored rows."""
        if variants := self._find_scored_variants(key):
            return KeyMatch(list(variants), is_name=True)
        if key in self._indices_by_alias:
            return KeyMatch(self._indices_by_alias[key], is_name=True)
        indices = set(self._indices_by_label.get(key, []))
        for name, qualifier_text in iter_label_parses(key):
            variants = self._find_scored_variants(name)
            matches = match_variants(list(variants.values()), qualifier_text, as_table_label=True)
            indices.update(index for index, is_match in zip(variants, matches, strict=True) if is_match)
        if indices:
            return KeyMatch(sorted(indices), is_name=False)
        return KeyMatch(self._indices_by_name[key], is_name=True) if key in self._indices_by_name else None

    def assign_values[Value](
        self, keyword: str, assignments: Iterable[Sequence[tuple[str, Value]]]
    ) -> dict[int, tuple[Value, KeyMatch]]:
        """Return the value of the option `keyword` for each row index that has one. Raise for an unknown key."""
        values: dict[int, tuple[Value, KeyMatch]] = {}
        for assignment in assignments:
            matches = [(value, match) for key, value in assignment if (match := self.find_rows(key))]
            if not matches:
                raise self._make_unknown_key_error(keyword, assignment[-1][0])
            value, match = matches[0]
            for index in match.indices:
                if index in values and values[index][1].is_name == match.is_name:
                    raise HpdaskError(f"{format_option(keyword)} names {self.identities[index].label!r} twice")
                if index not in values or not match.is_name:
                    values[index] = value, match
        return values

    def _make_unknown_key_error(self, keyword: str, key: str) -> HpdaskError:
        labels = [repr(label) for label in dict.fromkeys(identity.label for identity in self.identities)]
        if len(labels) > _MAX_LABELS_IN_ERROR:
            labels[_MAX_LABELS_IN_ERROR:] = ["..."]
        return HpdaskError(f"{format_option(keyword)}: no row is named {key!r}; choose from {', '.join(labels)}")


def parse_assignments(keyword: str, argument: object) -> list[Assignment]:
    """Parse the option `keyword`: a mapping, or `NAME=TEXT` items."""
    if isinstance(argument, Mapping):
        return [[(str(key), str(text))] for key, text in argument.items()]
    assignments: list[Assignment] = []
    for item in to_string_list(argument):
        indices = [index for index, character in enumerate(item) if character == "="]
        if not indices:
            raise HpdaskError(f"invalid {format_option(keyword, item)}; write NAME=TEXT")
        assignments.append([(item[:index].strip(), item[index + 1 :].strip()) for index in reversed(indices)])
    return assignments


class ArrangedRow(NamedTuple):
    row_index: int  # in its table, before it was ordered
    label: str


@dataclass(frozen=True)
class Presentation:
    """The labels and the order of rows. The default changes nothing."""

    labels: Sequence[Assignment] = ()
    order: Sequence[str] = ()

    @classmethod
    def parse(cls, labels: object = None, order: object = None) -> Self:
        return cls(parse_assignments("labels", labels), to_string_list(order))

    def _make_labels(self, row_index: RowIndex) -> list[str]:
        """A text is the whole label, unless its key is a name with several variants, which keep their qualifiers."""
        identities = row_index.identities
        labels = [identity.label for identity in identities]
        for index, (text, match) in row_index.assign_values("labels", self.labels).items():
            identity = identities[index]
            if not text.strip() or not text.isprintable():
                raise HpdaskError(f"{format_option('labels')}: {identity.label!r} needs one line of text, not {text!r}")
            variants = (identities[other].variant for other in match.indices)
            has_several_variants = len({variant.settings for variant in variants if variant}) > 1
            # A row from another source keeps its mark, unless the key includes that.
            keeps_qualifiers = match.is_name and (has_several_variants or identity.variant is None)
            labels[index] = text + identity.label.removeprefix(identity.name) if keeps_qualifiers else text
        return labels

    def arrange_tables(self, tables: Sequence[Sequence[RowIdentity]]) -> list[list[ArrangedRow]]:
        """Return the rows of each table in `order`, and then the others as they were. A key must be in some table."""
        row_index = RowIndex([identity for table in tables for identity in table])
        labels = self._make_labels(row_index)
        assignments = ([(key, position)] for position, key in enumerate(self.order))
        positions = {index: position for index, (position, _) in row_index.assign_values("order", assignments).items()}
        arranged_tables = []
        start = 0
        for table in tables:
            indices = range(start, start + len(table))
            for label, count in Counter(labels[index] for index in indices).items():
                if count > 1 and self.labels:
                    raise HpdaskError(f"{format_option('labels')}: {count} rows of a table would be labelled {label!r}")
            ordered_indices = sorted(indices, key=lambda index: positions.get(index, len(self.order)))
            arranged_tables.append([ArrangedRow(index - start, labels[index]) for index in ordered_indices])
            start += len(table)
        return arranged_tables
