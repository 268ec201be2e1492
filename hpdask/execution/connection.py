"""Connect to the scheduler of a running cluster."""

import asyncio
import os
import re
import ssl
import time
from typing import Any

import dask.config
from distributed import Client
from distributed.comm.core import FatalCommClosedError

from hpdask.config import get_timeout_seconds
from hpdask.errors import ClusterLostError, HpdaskError
from hpdask.execution import tls  # noqa: F401  (patches the client)
from hpdask.option_names import format_option

_ADDRESS_PATTERN = re.compile(r"(?:(?:tcp|tls)://[^/@]+|[^/@]+:[0-9]+)/?")
_FILE_POLL_SECONDS = 0.1

#: Lets Dask's own timeout expire first, since its error gives the cause.
_TIMEOUT_MARGIN_SECONDS = 2


class _FailFastClient(Client):
    async def _reconnect(self) -> None:
        """Close instead. The run's tasks are lost with the connection, and an interrupted attempt logs a traceback."""
        await self._close()

    async def _start(self, **options: Any) -> Client:
        """Add a timeout to the handshake, which a frozen scheduler accepts and never answers."""
        try:
            return await asyncio.wait_for(super()._start(**options), get_timeout_seconds() + _TIMEOUT_MARGIN_SECONDS)
        except TimeoutError:
            await self._close()
            raise TimeoutError(f"no reply in {get_timeout_seconds()} s (HPDASK_TIMEOUT)") from None


def connect_client(scheduler: str) -> Client:
    """Return a client of `scheduler`, which is an address or the path of a scheduler file. The caller closes it."""
    timeout_seconds = get_timeout_seconds()
    if _ADDRESS_PATTERN.fullmatch(scheduler):
        location = {"address": scheduler}
    elif "://" in scheduler:
        raise HpdaskError(f"{format_option('scheduler')} takes tcp://HOST:PORT, tls://HOST:PORT or a scheduler file")
    else:
        _wait_for_scheduler_file(scheduler)
        location = {"scheduler_file": scheduler}
    try:
        with dask.config.set({"scheduler-address": None}):
            return _FailFastClient(**location, timeout=timeout_seconds, set_as_default=False)
    except Exception as error:  # sockets, TLS and Dask's own checks raise unrelated types
        cause = f"{error} ({error.__cause__})" if error.__cause__ else error
        error_type = ClusterLostError if _is_transient(error) else HpdaskError
        raise error_type(
            f"cannot connect to the scheduler {scheduler}: {cause}. Check its address, that it is running, "
            f"and for tls:// Dask's settings under distributed.comm.tls"
        ) from None


def _is_transient(error: Exception) -> bool:
    """Return True for a network error, and False for an invalid address, TLS setting or certificate."""
    is_tls_error = any(isinstance(item, FatalCommClosedError | ssl.SSLError) for item in (error, error.__cause__))
    is_file_error = isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError)
    return isinstance(error, OSError) and not is_tls_error and not is_file_error


def _wait_for_scheduler_file(path: str) -> None:
    """Wait until `path` exists, since a scheduler that is starting may not have written it yet."""
    deadline = time.monotonic() + get_timeout_seconds()
    while not os.path.isfile(path):
        if time.monotonic() > deadline:
            raise ClusterLostError(f"the scheduler file {path} does not exist; is the scheduler running?")
        time.sleep(_FILE_POLL_SECONDS)
