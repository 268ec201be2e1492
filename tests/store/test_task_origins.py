"""The three forms of a task origin in store format 1."""

import pytest

from hpdask.store.task_origins import TaskOrigin, parse_task_origin


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("official", TaskOrigin("official")),
        ("drawn for patch set 0123abcd, seed 42", TaskOrigin("sampled", "0123abcd")),
        ("drawn for patch set 0123abcd, seed 42, validation", TaskOrigin("sampled", "0123abcd", is_validation=True)),
        ("/data/official", TaskOrigin("directory")),
        ("/data/drawn for patch set 0123abcd, seed 42", TaskOrigin("directory")),
    ],
)
def test_task_origin_is_parsed(text, expected):
    assert parse_task_origin(text) == expected
