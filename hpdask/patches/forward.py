"""Adapters that give a NumPy function and a `torch.nn.Module` one interface. This module never imports torch."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.patches.batch_options import BatchOptions, Device
from hpdask.patches.builtin_descriptors import resize_patches
from hpdask.patches.eval_mode import EvalModeGuard
from hpdask.protocol.patches import PATCH_SIZE

if TYPE_CHECKING:
    from torch.nn import Module

#: Takes uint8 patches `[n, 65, 65]` and the size to resize them to, and returns the model's raw output.
type ForwardFunction = Callable[[np.ndarray, int], object]


def _move_module(module: "Module", device: Device, stack: ExitStack) -> None:
    """Move `module` to `device`, until `stack` closes."""
    original_devices = {tensor.device for tensor in (*module.parameters(), *module.buffers())}
    if len(original_devices) > 1:
        raise HpdaskError(f"cannot move a module that is on several devices; omit {format_option('device')}")
    try:
        sys.modules["torch"].zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:  # a build without CUDA fails an assertion
        reason = str(error).splitlines()[0]
        raise HpdaskError(f"{format_option('device', device)} cannot be used: {reason}") from None
    for original_device in original_devices:
        stack.callback(module.to, original_device)
    module.to(device)


def _make_autocast(options: BatchOptions, device: Device) -> AbstractContextManager[object]:
    if options.autocast is None:
        return nullcontext()
    torch = sys.modules["torch"]
    dtype_name = options.parse_autocast_dtype()
    return torch.autocast(torch.device(device).type, dtype=getattr(torch, dtype_name) if dtype_name else None)


def _apply_preprocess(batch: Any, options: BatchOptions) -> Any:
    if options.preprocess is None:
        return batch
    batch = options.preprocess(batch)
    if batch is None:
        raise HpdaskError(f"{format_option('preprocess')} returned None; it must return the model's input")
    return batch


def wrap_module(module: "Module", options: BatchOptions, guard: EvalModeGuard, stack: ExitStack) -> ForwardFunction:
    """Return a function that calls `module` on a tensor, by default `[n, 1, size, size]` in [0, 1].

    The module is in eval mode, and on `options.device` if that is given, until `stack` closes.
    """
    torch = sys.modules["torch"]
    device = options.device
    if device is not None:
        _move_module(module, device, stack)
    guard.set_eval_mode(module)
    first_weight = next((parameter for parameter in module.parameters() if parameter.is_floating_point()), None)
    if device is None:
        first_tensor = next(module.buffers(), None) if first_weight is None else first_weight
        device = "cpu" if first_tensor is None else first_tensor.device
    if options.autocast is not None and first_weight is not None and first_weight.dtype == torch.float64:
        raise HpdaskError(f"{format_option('autocast')} has no effect on a float64 module; leave it out")

    def make_batch(patches: np.ndarray, size: int) -> object:
        batch = torch.from_numpy(patches.copy()).to(device).unsqueeze(1).float().div_(255 / (options.input_max or 1))
        if size != PATCH_SIZE:
            batch = torch.nn.functional.interpolate(batch, (size, size), mode="bilinear", align_corners=False)
        if options.channels_last:
            batch = batch.squeeze(1).unsqueeze(3)
        batch = batch.expand(options.get_batch_shape(len(patches), size, is_module=True)).contiguous()
        if first_weight is not None:
            batch = batch.to(first_weight.dtype)
        return _apply_preprocess(batch, options)

    def call_module(patches: np.ndarray, size: int) -> object:
        # The first call detects networks that the module calls without registering them. Later calls may run compiled.
        watch_context = nullcontext() if guard.has_watched else guard.watch_calls()
        with watch_context, torch.no_grad():  # inference mode would cache tensors that break later training
            batch = make_batch(patches, size)
            with _make_autocast(options, device):
                return module(batch)

    return call_module


def wrap_function(
    function: Callable[[np.ndarray], Any], options: BatchOptions, guard: EvalModeGuard
) -> ForwardFunction:
    """Return a function that calls `function` on an array that it may modify, by default uint8 `[n, size, size]`."""
    if options.device is not None:
        raise HpdaskError(
            f"{format_option('device')} is for a torch.nn.Module; a function must move its own batch to the device"
        )
    if options.autocast is not None:
        raise HpdaskError(f"{format_option('autocast')} is for a torch.nn.Module; use torch.autocast in the function")

    def call_function(patches: np.ndarray, size: int) -> object:
        batch = patches.copy() if size == PATCH_SIZE else resize_patches(patches, size)
        if options.input_max is not None:
            batch = batch / np.float32(255 / options.input_max)
        if options.channels or options.channels_last:
            channel_axis = 3 if options.channels_last else 1
            batch = np.stack([batch] * (options.channels or 1), axis=channel_axis)
        with guard.watch_calls():
            return function(_apply_preprocess(batch, options))

    return call_function
