"""Inspecting Bokeh figures."""

import base64
import io
import re

import numpy as np
from PIL import Image

from hpdask.protocol import IMAGES
from hpdask.store import patch_sets
from hpdask.store.backend import Store


def get_plot_data(plot, renderer_name):
    """Return the data columns of the renderer of `plot` that has this name."""
    return plot.select(name=renderer_name)[0].data_source.data


def decode_image_url(data_url):
    _, encoded_image = data_url.split(",")
    return np.array(Image.open(io.BytesIO(base64.b64decode(encoded_image))).convert("L"), float)


def assert_shows_patch(pixels, store, caption):
    """Assert that `pixels` are the stored patch that `caption` names, up to the error of lossy compression."""
    sequence, image, patch_index = re.search(r"(\w+)\n(\w+), (\d+)$", caption).groups()
    patch_set = patch_sets.find_patch_set(Store.from_location(store))
    (expected_pixels,) = patch_set.read_patches(sequence, IMAGES.index(image), [int(patch_index)])
    assert abs(pixels - expected_pixels).mean() < 3
