"""Selecting the descriptors in a model's output, and converting them to an array."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.option_names import format_option


def _describe_container(output: Any) -> str:
    if isinstance(output, Mapping):
        return f"a dict with the keys {', '.join(map(repr, output))}"
    return f"a {'tuple' if isinstance(output, tuple) else 'list'} of length {len(output)}"


def select_output(output: Any, key: str | int | None) -> Any:
    """Return the item `key` of a dict, tuple or list. The command line gives an integer key as a string."""
    if key is None:
        return output
    option = format_option("output_key", key)
    if not isinstance(output, Mapping | tuple | list):
        raise HpdaskError(f"{option} needs a dict or a tuple, but the model returned a {type(output).__name__}")
    index = int(key) if re.fullmatch("-?[0-9]+", str(key)) else None
    if isinstance(output, Mapping):
        for candidate in (key, index):
            if candidate is not None and candidate in output:
                return output[candidate]
    elif key in getattr(output, "_fields", ()):
        return getattr(output, str(key))
    elif index is not None and -len(output) <= index < len(output):
        return output[index]
    raise HpdaskError(f"{option} is not in the model's output, which is {_describe_container(output)}")


def check_no_missing_rows(output: Any, first_patch_index: int) -> None:
    """Raise if a row of `output` is None, which OpenCV's `compute` returns for a patch whose keypoint it discards."""
    is_object_array = isinstance(output, np.ndarray) and output.dtype == object and output.ndim > 0
    if not (is_object_array or isinstance(output, list)):
        return
    for patch_index, row in enumerate(output, first_patch_index):
        if row is None:
            raise HpdaskError(
                f"the model returned None for patch {patch_index}; every patch needs a row, "
                f"so return zeros for one that cannot be described"
            )


def convert_to_array(output: Any) -> np.ndarray:
    """Return a copy of a model's `output`, since the model may write its next batch into the same buffer."""
    if output is None:
        raise HpdaskError("the model returned None; it must return one array or tensor [n, dim]")
    if isinstance(output, tuple | Mapping):
        raise HpdaskError(
            f"the model returned {_describe_container(output)}; "
            f"select one array or tensor [n, dim] with {format_option('output_key')}"
        )
    if "torch" in sys.modules and isinstance(output, sys.modules["torch"].Tensor):
        output = output.detach().cpu()
        if output.is_floating_point() and output.element_size() < 4:  # NumPy has no bfloat16
            output = output.float()
    try:
        return np.asarray(output).copy()
    except (ValueError, TypeError, RuntimeError) as error:
        raise HpdaskError(f"the model's output is not an array [n, dim]: {error}") from None


def remove_unit_axes(descriptors: np.ndarray, patch_count: int) -> np.ndarray:
    """Return `descriptors` as `[patch_count, dim]` if only axes of length 1 differ from that, or else unchanged."""
    lengths = [length for length in descriptors.shape if length != 1]
    if patch_count == 1:  # `squeeze()` may also have removed the batch axis
        is_reducible = len(lengths) <= 1
    else:
        is_reducible = descriptors.ndim > 2 and len(lengths) <= 2 and lengths[:1] == [patch_count]
    return descriptors.reshape(patch_count, descriptors.size // patch_count) if is_reducible else descriptors
