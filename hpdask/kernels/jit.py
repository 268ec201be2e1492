"""Kernel compilation: at import time, for fixed types, without the GIL, and cached on disk."""

import pickle
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import xxhash
from numba import types
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys

from hpdask.kernels import cache

#: The Numba types of a kernel's arguments.
Signature = tuple[types.Type, ...]

#: The cache entries of the kernels that this process has loaded or compiled.
ENTRY_NAMES: list[str] = []


class _ChecksummedCache(caching.NullCache):
    """Replaces Numba's cache, which fails on a truncated file and cannot be read from a read-only directory."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function_name = f"{function.__module__}.{function.__name__}"

    def _get_entry_name(self, signature: Signature) -> str:
        return f"{self._function_name}-{xxhash.xxh3_64_hexdigest(str(signature).encode())}.bin"

    def load_overload(self, signature: Signature, target_context: Any) -> compiler.CompileResult | None:
        name = self._get_entry_name(signature)
        ENTRY_NAMES.append(name)
        content = cache.read_entry(name)
        if content is None:
            return None
        # Numba's own cache calls `refresh` here, which also imports every implementation that a compiler needs.
        rtsys.initialize(target_context)
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(content))

    def save_overload(self, signature: Signature, compile_result: compiler.CompileResult) -> None:
        assert not compile_result.library.has_dynamic_globals, "a cached kernel must not embed an address"
        cache.write_entry(self._get_entry_name(signature), serialize.dumps(compile_result._reduce()))


def compile_kernel(*signatures: Signature, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that compiles a function for exactly these `signatures`, with Numba's `options`."""

    def compile_function(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        dispatcher._cache = _ChecksummedCache(function)
        for signature in signatures:
            dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher

    return compile_function


#: The decorator for helpers that only kernels call. They allocate nothing, so they need no reference counting.
compile_inline = numba.njit(
    error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
)


def readonly_array(dtype: type, ndim: int = 1) -> types.Array:
    """Return the Numba type of a C-contiguous array that a kernel only reads."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C", readonly=True)


def writable_array(dtype: type, ndim: int = 1) -> types.Array:
    """Return the Numba type of a C-contiguous array that a kernel may write."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C")


@compile_inline
def get_address(array: np.ndarray, index: int) -> int:
    """Return the address of `array[index]`."""
    return np.int64(array.ctypes.data) + index * array.strides[0]  # type: ignore[return-value]
