"""Parsing the source arguments of the public functions."""

from pathlib import Path

import numpy as np
import pytest

from hpdask.errors import HpdaskError
from hpdask.pipeline.source_specs import SourceSpec, StoredName, parse_sources

ARRAYS = {"v_one": np.zeros((16, 3, 2))}


def test_paths_stored_names_lists_and_mappings_are_flattened_in_order():
    Path("sift").mkdir()
    Path("a=sift").mkdir()
    arguments = ["sift", ["lr=3=sift", ("a=sift",)], {"alias": "stored"}, "stored", Path("absent")]
    assert parse_sources(arguments, name=None) == [
        SourceSpec("sift", Path("sift")),
        SourceSpec("lr=3", Path("sift")),
        SourceSpec("a=sift", Path("a=sift")),
        SourceSpec("alias", StoredName("stored")),
        SourceSpec("stored", StoredName("stored")),
        SourceSpec("absent", Path("absent")),
    ]


@pytest.mark.parametrize(("source", "default_name"), [(ARRAYS, "arrays"), (np.ravel, "model")])
def test_arrays_and_models_are_persistent_only_if_named(source, default_name):
    (unnamed_spec,) = parse_sources([source], name=None, allow_models=True)
    assert unnamed_spec.name == default_name
    assert not unnamed_spec.is_persistent
    (named_spec,) = parse_sources([source], name="net", allow_models=True)
    assert named_spec.name == "net"
    assert named_spec.is_persistent


@pytest.mark.parametrize(
    ("arguments", "name", "expected_message"),
    [
        ([], None, "at least one source"),
        (["sift", "orb"], "net", "name= is for a single source"),
        (["sift", {"sift": "orb"}], None, "two sources are named sift"),
        (["sift", ARRAYS], None, "need a name"),
        ([{"outer": {"inner": "sift"}}], None, "nest no mappings"),
        ([{"ref": np.zeros((3, 2))}], None, "under their sequence's name"),
        ([np.zeros(3)], None, "not ndarray"),
        ([lambda batch: batch], None, "not function"),
    ],
)
def test_invalid_sources_are_rejected(arguments, name, expected_message):
    with pytest.raises(HpdaskError, match=expected_message):
        parse_sources(arguments, name)
