"""Selects the implementation of the screened operations: the CPU kernels, or a torch device."""

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from hpdask.errors import HpdaskError, make_missing_extra_error
from hpdask.option_names import format_option

if TYPE_CHECKING:
    import numpy as np
    import torch


class Engine(NamedTuple):
    """The two screened operations. On every device they have the CPU's signatures, and return the CPU's results."""

    find_nearest: Callable[..., Iterator[tuple["np.ndarray", "np.ndarray"]]]
    count_closer: Callable[..., list["np.ndarray"]]


def get_torch_device(name: str) -> "torch.device":
    """Return the device for `cuda`, `cuda:N` or `torch-cpu`. Raise HpdaskError if it is not available."""
    option = format_option("score_device", name)
    if not importlib.util.find_spec("torch"):
        raise make_missing_extra_error(option, "torch")
    import torch

    device = torch.device(name.removeprefix("torch-"))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        cause = f"detects {torch.cuda.device_count()} GPUs" if torch.version.cuda else "is built without CUDA"
        raise HpdaskError(f"{option} needs a GPU, and torch {torch.__version__} {cause}; omit the option")
    return device


def get_engine(device_name: str) -> Engine:
    """Return the engine for `cpu`, or for a name that `get_torch_device` accepts."""
    from hpdask.kernels import count, nearest

    if device_name == "cpu":
        return Engine(nearest.find_nearest, count.count_closer)
    torch_device = get_torch_device(device_name)
    from hpdask.kernels import device

    device.run_self_test(torch_device)
    return Engine(partial(device.find_nearest, torch_device), partial(device.count_closer, torch_device))
