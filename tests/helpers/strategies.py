"""Hypothesis settings and strategies that the property tests share."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

DETERMINISTIC_SETTINGS = settings(derandomize=True, deadline=None, database=None, max_examples=150)

FINITE_FLOAT32 = st.floats(width=32, allow_nan=False, allow_infinity=False)
MATRIX_SHAPES = numpy_strategies.array_shapes(min_dims=2, max_dims=2, max_side=7)
REAL_DTYPES = st.one_of(
    numpy_strategies.boolean_dtypes(),
    numpy_strategies.integer_dtypes(),
    numpy_strategies.unsigned_integer_dtypes(),
    numpy_strategies.floating_dtypes(),
)
