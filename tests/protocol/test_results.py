"""The stored form of a result key."""

import pytest

from hpdask.protocol import LARGE_POOLS, TASKS
from hpdask.protocol.results import ResultKey


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("matching", ResultKey("matching")),
        ("retrieval/all", ResultKey("retrieval", "all")),
        ("retrieval/+1000", ResultKey("retrieval", "+1000")),
    ],
)
def test_stored_form_matches_format_1(text, key):
    assert str(key) == text
    assert ResultKey.parse(text) == key


def test_every_key_round_trips():
    task_keys = [ResultKey(task) for task in TASKS]
    pool_keys = [ResultKey("retrieval", pool) for pool in (*LARGE_POOLS, "+1", "+10000000")]
    for key in task_keys + pool_keys:
        assert ResultKey.parse(str(key)) == key
