"""Short forms of long labels."""

import pytest

from hpdask.plots.labels import shorten_labels

PREFIX = "experiments/2026/contrastive/"
SUFFIX = "/checkpoints/final/descriptors"


def test_only_long_labels_are_shortened():
    assert shorten_labels(["sift", PREFIX + SUFFIX]) == ["sift", "experiments/2026/co…ts/final/descriptors"]


def test_labels_keep_the_middle_in_which_they_differ():
    first, second = shorten_labels([f"{PREFIX}lr=0.1{SUFFIX}", f"{PREFIX}lr=0.3{SUFFIX}"])
    assert "lr=0.1" in first
    assert "lr=0.3" in second
    assert len(first) == len(second) <= 40


@pytest.mark.parametrize(
    "labels",
    [
        [f"{PREFIX}{first}{'-' * 30}{second}{SUFFIX}" for first in "ab" for second in "cd"],
        ["x" * length for length in range(38, 120)],
        [f"{PREFIX}{number}{SUFFIX}" for number in range(200)],
    ],
)
def test_distinct_labels_stay_distinct(labels):
    assert len(set(shorten_labels(labels))) == len(labels)
