"""Indices into the float64 `[statistic, row]` array that describes encoded rows.

Below, a is a centred row, and â is the vector that its code represents.
"""

SCALE = 0  # â is the code times this factor
SQUARED_NORM = 1  # |â|²; under L1_UINT8, the sum of the code
NORM = 2  # an upper bound on |a|
ERROR = 3  # an upper bound on e(a) = |a - â|; on a grid, the l1 rounding error in steps

#: Floats on a grid store x(a) of `grid.py` in place of the norm.
EXCESS = NORM

STATISTIC_COUNT = 4
