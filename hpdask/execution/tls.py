"""A workaround for python/cpython#148594, which makes healthy TLS connections fail.

OpenSSL has one error queue per thread. A write to a closed peer leaves its error there, and `ssl` reports that
error for the thread's next read or write that would block, on any socket. Dask runs all of a process's connections
on one thread, so one closed peer breaks an unrelated connection.

Importing this module patches the stream class of Dask's connections. It is also a valid Dask preload.
"""

import functools
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tornado.iostream import SSLIOStream


class _ThreadState(threading.local):
    def __init__(self) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.idle_connection = context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True)


_THREAD_STATE = _ThreadState()


def clear_error_queue() -> None:
    """Empty this thread's OpenSSL error queue.

    `ssl` does not expose `ERR_clear_error`, and ctypes cannot reach it in a statically linked Python. OpenSSL calls it
    at the start of every handshake step, so this advances a handshake that never receives data.
    """
    with suppress(ssl.SSLWantReadError):
        _THREAD_STATE.idle_connection.do_handshake()


def _clear_errors_before(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call_method(stream: SSLIOStream, buffer: Any) -> Any:
        clear_error_queue()
        try:
            return method(stream, buffer)
        finally:
            del buffer  # as in Tornado: a traceback must not keep a view of a resizable buffer alive

    return call_method


for _name in ("read_from_fd", "write_to_fd"):
    setattr(SSLIOStream, _name, _clear_errors_before(getattr(SSLIOStream, _name)))
