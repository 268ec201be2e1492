"""Packing verification pairs into 64-bit words."""

import numpy as np
import pytest

from hpdask.protocol import IMAGES_PER_NOISE, MAX_PATCHES, MAX_SEQUENCES
from hpdask.protocol.pairs import FIELDS, PAIR_KINDS, extract_field, pack_pairs

MAX_VALUES = {
    "s1": MAX_SEQUENCES - 1,
    "t1": IMAGES_PER_NOISE,
    "idx1": MAX_PATCHES - 1,
    "s2": MAX_SEQUENCES - 1,
    "t2": IMAGES_PER_NOISE,
    "idx2": MAX_PATCHES - 1,
    "kind": len(PAIR_KINDS) - 1,
}


@pytest.fixture
def columns():
    """Random pairs, then the pairs with the minimum and the maximum value in every field."""
    random = np.random.default_rng(0)
    return {
        name: np.append(random.integers(0, max_value + 1, 1000), [0, max_value])
        for name, max_value in MAX_VALUES.items()
    }


def test_every_field_round_trips(columns):
    words = pack_pairs(columns)
    assert words.dtype == np.uint64
    for name in FIELDS:
        np.testing.assert_array_equal(extract_field(words, name), columns[name], err_msg=name)


def test_sorted_words_are_ordered_by_first_sequence_and_patch(columns):
    words = np.sort(pack_pairs(columns))
    expected_order = np.lexsort((columns["idx1"], columns["s1"]))
    for name in ("s1", "idx1"):
        np.testing.assert_array_equal(extract_field(words, name), columns[name][expected_order])


def test_bit_layout_matches_format_1():
    pair = {"s1": 0xABC, "idx1": 0x1234, "kind": 2, "t1": 5, "s2": 0x0DE, "t2": 3, "idx2": 0x5678}
    words = pack_pairs({name: np.array([value]) for name, value in pair.items()})
    assert words.tolist() == [0b101010111100_0001001000110100_10_101_000011011110_011_0101011001111000]
