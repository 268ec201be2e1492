"""Parsers and validation for every kind of input file."""
