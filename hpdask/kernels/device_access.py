"""Limits the concurrent use of a torch device, and so the device memory in use."""

import contextlib
import functools
import threading
from collections.abc import Iterator

import numpy as np
import torch

from hpdask.errors import HpdaskError
from hpdask.option_names import format_option

#: Limits the calls that use a device concurrently. Each allocates up to about 20 bytes per distance of a block.
_DEVICE_SEMAPHORE = threading.Semaphore(3)

_IDLE_STREAMS: dict[torch.device, list[torch.cuda.Stream]] = {}

_CPU_BLOCK_SIZE = 2**20
_MAX_GPU_BLOCK_SIZE = 2**27


@functools.cache
def get_block_size(device: torch.device) -> int:
    """Return the number of distances in one block.

    On a GPU it is 1/256 of the memory in bytes, so that all concurrent calls use under a quarter of the memory.
    """
    if device.type != "cuda":
        return _CPU_BLOCK_SIZE
    return min(_MAX_GPU_BLOCK_SIZE, torch.cuda.get_device_properties(device).total_memory // 256)


@contextlib.contextmanager
def acquire_device(device: torch.device) -> Iterator[None]:
    """Wait for access to `device`, and disable autograd and autocast. Convert an out-of-memory error to HpdaskError."""
    with (
        _DEVICE_SEMAPHORE,
        torch.inference_mode(),
        torch.autocast(device.type, enabled=False),
        contextlib.ExitStack() as stack,
    ):
        if device.type == "cuda":
            stack.enter_context(_acquire_stream(device))
        try:
            yield
        except torch.OutOfMemoryError:
            raise HpdaskError(
                f"{device} is out of memory; free a quarter of it, or omit {format_option('score_device')}"
            ) from None


@contextlib.contextmanager
def _acquire_stream(device: torch.device) -> Iterator[None]:
    """Use a separate CUDA stream, so that one call can copy while another computes.

    Streams are reused, because torch caches freed memory per stream.
    """
    idle_streams = _IDLE_STREAMS.setdefault(device, [])
    try:
        stream = idle_streams.pop()
    except IndexError:
        stream = torch.cuda.Stream(device)
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        idle_streams.append(stream)


def copy_to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    if not array.flags.writeable:  # torch warns about a read-only array
        array = array.copy()
    return torch.from_numpy(array).to(device)
