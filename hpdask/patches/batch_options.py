"""The options for a model's input and output. Unlike `models`, this module does not import OpenCV."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from hpdask.arguments import parse_choice
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.protocol.patches import PATCH_SIZE

if TYPE_CHECKING:
    from torch import device as TorchDevice

type Device = str | int | TorchDevice

DEFAULT_BATCH_SIZE = 256
MAX_PATCH_SIZE = 1024

_AUTOCAST_DTYPES = ("float16", "bfloat16")

#: A uint8 copy and a float32 copy.
_BYTES_PER_BATCH_PIXEL = 5


@dataclass(frozen=True)
class BatchOptions:
    """The options for a model's batches. None means that the caller did not set the option."""

    patch_size: int | None = None
    batch_size: int | None = None
    device: Device | None = None
    input_max: float | None = None
    channels: int | None = None
    channels_last: bool = False
    output_key: str | int | None = None
    autocast: object = None  # a dtype or its name, or True for the device's default
    preprocess: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.input_size, int | np.integer) or not 1 <= self.input_size <= MAX_PATCH_SIZE:
            option = format_option("patch_size", self.patch_size)
            raise HpdaskError(f"invalid {option}; it must be an integer from 1 to {MAX_PATCH_SIZE}")
        for keyword in ("batch_size", "channels"):
            value = getattr(self, keyword)
            if value is not None and (not isinstance(value, int | np.integer) or value < 1):
                raise HpdaskError(f"invalid {format_option(keyword, value)}; it must be an integer of 1 or more")
        if self.input_max is not None and not (isinstance(self.input_max, Real) and 0 < self.input_max < math.inf):
            option = format_option("input_max", self.input_max)
            raise HpdaskError(f"invalid {option}; it must be a positive number, such as 1 or 255")
        if not isinstance(self.channels_last, bool | np.bool):
            raise HpdaskError(f"invalid {format_option('channels_last', self.channels_last)}; it must be True or False")
        if not isinstance(self.output_key, str | int | np.integer | None) or self.output_key is True:
            option = format_option("output_key", self.output_key)
            raise HpdaskError(f"invalid {option}; it must be a string or an integer")
        if self.preprocess is not None and not callable(self.preprocess):
            raise HpdaskError(f"invalid {format_option('preprocess', self.preprocess)}; it must be a function")
        self.parse_autocast_dtype()

    def parse_autocast_dtype(self) -> str | None:
        """Return the name of the dtype in `autocast`, or None if it names none."""
        if self.autocast is None or self.autocast is True:
            return None
        return parse_choice("autocast", str(self.autocast).removeprefix("torch."), _AUTOCAST_DTYPES)

    def get_batch_shape(self, patch_count: int, size: int, *, is_module: bool) -> tuple[int, ...]:
        """Return the shape of a model's input. A function's has a channel axis only if an option asks for one."""
        if self.channels_last:
            return patch_count, size, size, self.channels or 1
        if is_module or self.channels:
            return patch_count, self.channels or 1, size, size
        return patch_count, size, size

    @property
    def input_size(self) -> int:
        return PATCH_SIZE if self.patch_size is None else self.patch_size

    @property
    def patches_per_batch(self) -> int:
        return DEFAULT_BATCH_SIZE if self.batch_size is None else self.batch_size

    def estimate_memory(self, patch_count: int) -> int:
        """Return the bytes of one batch's copies, before and after resizing, for a strip of `patch_count` patches."""
        pixels_per_patch = PATCH_SIZE**2 + (self.channels or 1) * self.input_size**2
        return min(self.patches_per_batch, patch_count) * _BYTES_PER_BATCH_PIXEL * pixels_per_patch
