"""Short forms of long labels, which stay distinct."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from hpdask.text import escape_control_characters

# In characters.
_MAX_LABEL_LENGTH = 40
_END_LENGTH_WITH_EXCERPTS = 10
_EXCERPT_RADIUS = 8

#: Labels that are still equal with this many excerpts are shown in full.
_MAX_EXCERPT_COUNT = 3


def _elide_label(label: str, excerpt_centers: Collection[int]) -> str:
    """Keep both ends of a long `label` and the text around `excerpt_centers`. Replace the rest with ellipses."""
    if len(label) <= _MAX_LABEL_LENGTH:
        return label
    end_length = _END_LENGTH_WITH_EXCERPTS if excerpt_centers else _MAX_LABEL_LENGTH // 2
    characters = []
    was_kept = True
    for index, character in enumerate(label):
        is_end = index < end_length - 1 or index >= len(label) - end_length
        is_kept = is_end or any(abs(index - center) <= _EXCERPT_RADIUS for center in excerpt_centers)
        if is_kept:
            characters.append(character)
        elif was_kept:
            characters.append("…")
        was_kept = is_kept
    return "".join(characters)


def _iter_collisions(short_labels: Mapping[str, str]) -> Iterator[list[str]]:
    """Return an iterator over each list of keys that have the same value."""
    labels_by_short_label = defaultdict(list)
    for label, short_label in short_labels.items():
        labels_by_short_label[short_label].append(label)
    return (labels for labels in labels_by_short_label.values() if len(labels) > 1)


def shorten_labels(labels: Sequence[str]) -> list[str]:
    """Elide the middle of each long label, except around the characters that distinguish it from the others."""
    short_labels = {label: _elide_label(label, ()) for label in labels}
    excerpt_centers = defaultdict(list)
    for _ in range(_MAX_EXCERPT_COUNT):
        for colliding_labels in _iter_collisions(short_labels):
            first_difference = len(os.path.commonprefix(colliding_labels))  # noqa: RUF071  # labels are not paths
            for label in colliding_labels:
                excerpt_centers[label].append(first_difference)
                short_labels[label] = _elide_label(label, excerpt_centers[label])
    for colliding_labels in _iter_collisions(short_labels):
        short_labels.update({label: label for label in colliding_labels})
    return [escape_control_characters(short_labels[label]) for label in labels]
