"""Property tests: the store returns the data that was written to it."""

import tempfile

import numpy as np
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from hpdask.protocol import IMAGES
from hpdask.store import descriptors, groups
from hpdask.store.backend import Store
from tests.helpers.strategies import DETERMINISTIC_SETTINGS, FINITE_FLOAT32, MATRIX_SHAPES, REAL_DTYPES

STORE_SETTINGS = settings(DETERMINISTIC_SETTINGS, max_examples=40)

#: The integers lie in and just outside the range of uint8.
DESCRIPTOR_VALUES = FINITE_FLOAT32 | st.integers(-1, 256)
IMAGE_STACKS = MATRIX_SHAPES.flatmap(lambda shape: arrays("f4", (len(IMAGES), *shape), elements=DESCRIPTOR_VALUES))


@STORE_SETTINGS
@given(data=arrays(REAL_DTYPES, array_shapes(max_side=5)), chunk_length=st.integers(0, 6))
def test_group_round_trips_and_is_readable_by_zarr(data, chunk_length):
    with tempfile.TemporaryDirectory() as directory:
        store = Store(directory)
        dims = ("a", "b", "c")[: data.ndim]
        array_specs = {"data": groups.ArraySpec(dims, data, chunk_length)}
        groups.write_group(store, "scratch/x", {"attribute": [1, "é"]}, array_specs)
        group = groups.open_if_valid(store, "scratch/x")
        assert group.attributes["attribute"] == [1, "é"]
        np.testing.assert_array_equal(group.read_array("data"), data)
        np.testing.assert_array_equal(zarr.open_array(f"{directory}/scratch/x/data", mode="r")[...], data)


@STORE_SETTINGS
@given(stack=IMAGE_STACKS, name=st.text(min_size=1))
def test_descriptor_round_trips(stack, name):
    with tempfile.TemporaryDirectory() as directory:
        store = Store(directory)
        descriptor = descriptors.StoredDescriptor(name, {name: descriptors.write_sequence(store, stack)})
        descriptors.commit_descriptor(store, descriptor, descriptor.sequences)
        assert descriptors.require_descriptor(store, name) == descriptor
        images = descriptors.read_images(store, descriptor.sequences[name], range(len(IMAGES)))
        np.testing.assert_array_equal(list(images), stack)
