"""Finding the descriptors in a model's output."""

from collections import namedtuple

import numpy as np
import pytest

import hpdask
from tests.patches.helpers import PATCHES, describe_patches

Output = namedtuple("Output", ["logits", "features"])

#: Each function takes the descriptors and another array of the same shape.
CONTAINERS = {
    "dict": (lambda rows, other: {"logits": other, "features": rows}, "features"),
    "integer key": (lambda rows, other: {0: other, 1: rows}, "1"),
    "tuple": (lambda rows, other: (rows, other), 0),
    "list": (lambda rows, other: [other, rows], "-1"),
    "named tuple": (lambda rows, other: Output(other, rows), "features"),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_output_key_selects_the_descriptors(container):
    make_output, key = CONTAINERS[container]
    actual = describe_patches(lambda batch: make_output(batch[:, 0], batch[:, 1]), output_key=key)
    np.testing.assert_array_equal(actual, PATCHES[:, 0])


@pytest.mark.parametrize(
    ("model", "key", "expected_message"),
    [
        (lambda batch: {"a": batch, "b": batch}, None, "keys 'a', 'b'; select .* with output_key="),
        (lambda batch: {"a": batch}, "b", "output_key='b' is not in .* keys 'a'"),
        (lambda batch: (batch, batch), 2, "a tuple of length 2"),
        (lambda batch: batch, 0, "needs a dict or a tuple"),
        (lambda batch: batch[:, :2, :3, None], None, r"shape \[7, 2, 3, 1\]"),
        (lambda batch: batch[:, 0].T[None], None, r"shape \[1, 65, 7\]"),
    ],
)
def test_unusable_output_is_rejected(model, key, expected_message):
    with pytest.raises(hpdask.HpdaskError, match=expected_message):
        describe_patches(model, output_key=key)


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize("dim", [1, 3])
@pytest.mark.parametrize("axes", [(2, 3), (1,), (0,)])
def test_axes_of_length_one_are_removed(axes, dim, batch_size):
    actual = describe_patches(lambda batch: np.expand_dims(batch[:, 0, :dim], axes), batch_size=batch_size)
    np.testing.assert_array_equal(actual, PATCHES[:, 0, :dim])
