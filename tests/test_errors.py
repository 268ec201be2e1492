"""Collecting the errors of several inputs into one."""

import pytest

from hpdask.errors import DamagedStoreError, ErrorCollector, HpdaskError, MemoryLimitError


def check_positive(number):
    if number <= 0:
        raise HpdaskError(f"{number} is not positive")
    return number


def test_map_inputs_continues_after_an_error_and_then_skips_the_failed_input():
    collector = ErrorCollector()
    collector.raise_if_any()
    assert collector.map_inputs(check_positive, {"first": -1, "second": 2}) == {"second": 2}
    assert collector.map_inputs(check_positive, {"first": 1, "second": 3}) == {"second": 3}
    assert collector.messages == ["first: -1 is not positive"]


def test_only_the_first_error_of_a_name_or_message_is_recorded():
    collector = ErrorCollector()
    collector.add("sift is truncated", "sift")
    collector.add("a later error", "sift")
    collector.add("an unnamed error")
    collector.add("an unnamed error")
    assert collector.messages == ["sift is truncated", "an unnamed error"]


@pytest.mark.parametrize(
    ("second_type", "expected_type"), [(DamagedStoreError, DamagedStoreError), (MemoryLimitError, HpdaskError)]
)
def test_combined_error_has_a_specific_type_only_if_all_errors_share_it(second_type, expected_type):
    collector = ErrorCollector()
    collector.add(DamagedStoreError("one"), "sift")
    collector.add(second_type("two"), "orb")
    with pytest.raises(HpdaskError) as error_info:
        collector.raise_if_any(results=["tfeat"])
    error = error_info.value
    assert type(error) is expected_type
    assert str(error) == "sift: one\norb: two"
    assert error.results == ["tfeat"]
    assert type(error.errors["orb"]) is second_type


@pytest.mark.parametrize(("error_type", "name"), [(ValueError, "sift"), (MemoryLimitError, None)])
def test_collect_propagates_an_error_that_no_input_caused(error_type, name):
    collector = ErrorCollector()
    with pytest.raises(error_type), collector.collect(name):
        raise error_type("failure")
    assert collector.errors == {}
