"""The public functions: their signatures, defaults and docstrings.

The command line derives its options from these, and shows the first paragraph of each parameter's description as its
help. Each function imports its implementation when it is called, so that `import hpdask` and `--help` are quick.
"""
