"""Compares JSON score records."""

import json


def flatten_tree(tree, path=()):
    """Return the leaves of nested dicts and lists, keyed by the tuple of keys and indices that leads to each."""
    if not isinstance(tree, dict | list):
        return {path: tree}
    children = tree.items() if isinstance(tree, dict) else enumerate(tree)
    leaves = {}
    for key, child in children:
        leaves |= flatten_tree(child, (*path, key))
    return leaves


def extract_scores(record):
    """Return the float leaves of `record`, by path."""
    return {path: leaf for path, leaf in flatten_tree(record).items() if isinstance(leaf, float)}


def assert_scores_match(record, expected_record, verification_tolerance=1e-6, other_tolerance=1e-9):
    """Assert that `record` has every score of `expected_record`. The default tolerances suit the official evaluator."""
    scores = extract_scores(record)
    expected_scores = extract_scores({key: value for key, value in expected_record.items() if key != "seconds"})
    assert expected_scores
    for path, expected_score in expected_scores.items():
        tolerance = verification_tolerance if "verification" in path else other_tolerance
        assert abs(scores[path] - expected_score) <= tolerance, path


def load_expected_record(reference_data, name):
    return json.loads((reference_data / "expected" / f"{name}.json").read_text())
