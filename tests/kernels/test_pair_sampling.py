import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hpdask.kernels.pair_sampling import sample_distinct_indices
from tests.helpers.strategies import DETERMINISTIC_SETTINGS


@settings(DETERMINISTIC_SETTINGS, max_examples=60)
@given(st.lists(st.one_of(st.integers(2, 9), st.integers(2, 2100)), max_size=40), st.integers(0, 2**32 - 1))
@example([65_535, 2, 65_535, 32_769, 65_535, 1024, 1025], 42)
def test_indices_and_random_state_equal_those_of_numpys_permutations(lengths, seed):
    random = np.random.RandomState(seed)
    expected_random = np.random.RandomState(seed)
    expected = [expected_random.permutation(length)[:2].tolist() for length in lengths]
    assert sample_distinct_indices(random, np.array(lengths)).T.tolist() == expected
    assert random.bytes(8) == expected_random.bytes(8)
