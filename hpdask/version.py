"""The version of hpdask."""

__version__ = "0.1.0"
