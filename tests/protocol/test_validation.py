"""The choice of a validation split's sequences."""

import pytest

from hpdask.protocol import Split, official
from hpdask.protocol.validation import make_validation_split

# fmt: off
A_VAL_SEQUENCES = (
    "i_crownnight", "i_duda", "i_kions", "i_miniature", "i_nuts", "i_parking", "i_partyfood", "i_pool", "i_steps",
    "i_toy", "v_adam", "v_apprentices", "v_bird", "v_bricks", "v_cartooncity", "v_circus", "v_home", "v_machines",
    "v_there",
)
# fmt: on


def test_sequences_of_a_val_are_pinned():
    parent = official.SPLITS["a"]
    expected_train = tuple(sorted(set(parent.train) - set(A_VAL_SEQUENCES)))
    assert make_validation_split(parent) == Split("a-val", A_VAL_SEQUENCES, expected_train)


def test_choice_is_independent_of_name_order_and_test_list():
    assert make_validation_split(Split("x", ("other",), official.SPLITS["a"].train[::-1])).test == A_VAL_SEQUENCES


def test_test_sequences_of_the_parent_are_excluded():
    split = make_validation_split(Split("x", A_VAL_SEQUENCES, official.SPLITS["a"].train))
    assert (len(split.test), len(split.train)) == (14, 43)
    assert set(A_VAL_SEQUENCES).isdisjoint(split.test + split.train)


@pytest.mark.parametrize(
    ("counts", "expected_prefixes"),
    [
        ({"i_": 1, "v_": 1}, "iv"),
        ({"i_": 14, "v_": 2}, "iivv"),
        ({"i_": 15, "v_": 1}, "iiiv"),
        ({"scene": 3}, "ss"),
        ({"i_": 4, "v_": 4, "scene": 4}, "isv"),
    ],
)
def test_changes_are_balanced(counts, expected_prefixes):
    train = tuple(f"{prefix}{index}" for prefix, count in counts.items() for index in range(count))
    split = make_validation_split(Split("x", ("other",), train))
    assert "".join(sequence[0] for sequence in split.test) == expected_prefixes


@pytest.mark.parametrize("train", [(), ("i_one",), ("i_one", "other")])
def test_fewer_than_two_train_sequences_give_no_split(train):
    assert make_validation_split(Split("x", ("other",), train)) is None
