"""The keys of `labels` and `order`."""

import pytest

from hpdask import HpdaskError
from hpdask.analysis.presentation import Presentation, RowIdentity
from hpdask.analysis.variants import Variant

SIFT = Variant("sift", "a", "l2", "trapezoid", None, "official", default_distance="l2")
ORB = SIFT._replace(descriptor="orb", distance="hamming", default_distance="hamming")
ROWS = [
    RowIdentity("sift", "sift", SIFT),
    RowIdentity("sift", "sift (cosine)", SIFT._replace(distance="cosine")),
    RowIdentity("orb", "orb (hamming)", ORB),
    RowIdentity("epoch=3", "epoch=3", SIFT._replace(descriptor="run")),
    RowIdentity("sift", "sift (published)", alias="published:sift"),
]


@pytest.mark.parametrize(
    ("labels", "expected_changes"),
    [
        (None, {}),
        ({"sift": "SIFT"}, {0: "SIFT", 1: "SIFT (cosine)"}),
        ({"sift (cosine)": "Cosine", "sift": "SIFT"}, {0: "SIFT", 1: "Cosine"}),
        ({"sift (l2)": "SIFT"}, {0: "SIFT"}),
        ("orb = ORB", {2: "ORB"}),
        (["epoch=3=Ours (n=3)", "orb (hamming)=a=b"], {2: "a=b", 3: "Ours (n=3)"}),
        ({"published:sift": "SIFT"}, {4: "SIFT (published)"}),
        ({"sift (published)": "SIFT [3]"}, {4: "SIFT [3]"}),
    ],
)
def test_labels_replace_a_name_or_a_whole_label(labels, expected_changes):
    (rows,) = Presentation.parse(labels).arrange_tables([ROWS])
    assert rows == [(index, expected_changes.get(index, row.label)) for index, row in enumerate(ROWS)]


@pytest.mark.parametrize(
    ("order", "expected_indices"),
    [
        ("orb", [2, 0, 1, 3, 4]),
        (["published:sift", "epoch=3", "sift"], [4, 3, 0, 1, 2]),
        (["sift", "orb", "sift (cosine)"], [0, 2, 1, 3, 4]),
    ],
)
def test_unlisted_rows_follow_the_ordered_ones(order, expected_indices):
    (rows,) = Presentation.parse(order=order).arrange_tables([ROWS])
    assert [row.row_index for row in rows] == expected_indices


def test_key_may_be_in_only_one_table():
    tables = Presentation.parse({"orb": "ORB"}, "orb").arrange_tables([ROWS[:1], ROWS[1:3]])
    assert tables == [[(0, "sift")], [(1, "ORB"), (0, "sift (cosine)")]]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"labels": {"surf": "SURF"}}, "labels=: no row is named 'surf'; choose from 'sift', "),
        ({"order": "sift (l1)"}, r"order=: no row is named 'sift \(l1\)'"),
        ({"labels": "sift"}, "write NAME=TEXT"),
        ({"labels": "orb="}, "needs one line of text"),
        ({"labels": ["orb=A", "orb=B"]}, "twice"),
        ({"labels": {"orb": "sift"}}, "2 rows of a table would be labelled 'sift'"),
    ],
)
def test_invalid_key_or_text_is_rejected(options, expected_message):
    with pytest.raises(HpdaskError, match=expected_message):
        Presentation.parse(**options).arrange_tables([ROWS])
