"""The compiled tokenizer may decline any text, but what it accepts must be read as the general parser reads it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpdask.errors import HpdaskError
from hpdask.readers import descriptor_text
from tests.helpers.strategies import DETERMINISTIC_SETTINGS

NUMBERS = ["1", "-2.5", "3e-2", "0.1234567890123456789", "16777217", ".5", "+7"]
INSERTIONS = [",", ";", " ", "\t", '"', "\n", "\r", "\r\n", "#", "-", "e", "1", "\xa0", "\0", "|"]


@st.composite
def generate_texts(draw):
    """A regular table, with up to three characters inserted or deleted."""
    delimiter = draw(st.sampled_from([",", ";", " ", "\t", ", "]))
    quote = draw(st.sampled_from(["", '"']))
    dim = draw(st.integers(1, 4))
    rows = draw(st.lists(st.lists(st.sampled_from(NUMBERS), min_size=dim, max_size=dim), min_size=1, max_size=4))
    text = "".join(delimiter.join(f"{quote}{cell}{quote}" for cell in row) + "\n" for row in rows)
    for _ in range(draw(st.integers(0, 3))):
        index = draw(st.integers(0, len(text)))
        insertion = draw(st.sampled_from(["", *INSERTIONS]))
        text = text[:index] + insertion + text[index + (not insertion) :]
    return text.encode()


def try_parse_rows(data):
    try:
        return descriptor_text.parse_rows(data, "ref.csv", None)
    except HpdaskError:
        return None


@settings(DETERMINISTIC_SETTINGS, max_examples=600)
@given(generate_texts())
def test_both_parsers_accept_the_same_texts_with_the_same_values(data):
    rows = try_parse_rows(data)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(descriptor_text, "_try_parse_regular", lambda *_: None)
        expected_rows = try_parse_rows(data)
    np.testing.assert_equal(rows, expected_rows)


@pytest.mark.parametrize("text", ["1,2\n3,4", '"1","2"\r\n"3","4"\r\n', "  1  2\n  3  4\n", "1; 2;\n3; 4;\n"])
def test_regular_text_needs_no_general_parser(text, monkeypatch):
    monkeypatch.delattr(descriptor_text, "_parse_normalized")
    assert descriptor_text.parse_rows(text.encode(), "ref.csv", None).tolist() == [[1, 2], [3, 4]]
