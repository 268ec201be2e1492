"""Exact distances on arrays: listed pairs, nearest neighbours, and counts of closer rows.

A fast, approximate *screen* with a proven error bound decides most comparisons. The undecided pairs are then *refined*
with the exact distance. In a distance matrix, the queries are the *rows* and the candidates are the *columns*.

Only `cache`, `engines`, `precompile`, `profiles` and `transforms` are quick to import. The other modules load Numba and
the compiled code, so import them lazily.
"""
