"""A cluster of single-threaded worker processes on this machine, with TLS and on loopback."""

import logging
import os
import signal
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dask.config
from distributed import Client, LocalCluster

from hpdask.execution import tls  # noqa: F401  (workers import this module as their preload)

logger = logging.getLogger("hpdask")

_DASK_SETTINGS = {
    # Dask's default makes glibc return every freed array to the system, so the next one causes page faults.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "60s",
}

#: The scheduler's HTTP port has no TLS, so it serves only the routes that are needed.
_HTTP_ROUTES = ["distributed.http.health"]
_DASHBOARD_HTTP_ROUTES = ["distributed.http.scheduler.info", "distributed.http.health", "distributed.http.statics"]

#: The environment variables that a nanny sets in its parent, in addition to those in `pre-spawn-environ`.
_NANNY_VARIABLES = ("PYTHONHASHSEED", "__DASK_PARENT_PID")


@contextmanager
def _hide_main_script() -> Iterator[None]:
    """Replace `__main__` with a copy that has no file, so that spawned workers do not run the user's script again."""
    main_module = sys.modules["__main__"]
    attributes = {name: value for name, value in vars(main_module).items() if name not in ("__file__", "__spec__")}
    replacement = types.ModuleType("__main__")
    vars(replacement).update(attributes)
    sys.modules["__main__"] = replacement
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


@contextmanager
def _restore_environment() -> Iterator[None]:
    """On exit, restore the environment variables that Dask sets in this process when it spawns a worker."""
    original_environment = dict(os.environ)
    try:
        yield
    finally:
        for name in (*dask.config.get("distributed.nanny.pre-spawn-environ"), *_NANNY_VARIABLES):
            if name in original_environment:
                os.environ[name] = original_environment[name]
            else:
                os.environ.pop(name, None)


@contextmanager
def _defer_interrupt() -> Iterator[None]:
    """Deliver SIGINT when the context exits. Processes spawned in the context inherit it blocked."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or not hasattr(signal, "pthread_sigmask"):
        yield
        return
    received_signals: list[int] = []
    previous_handler = signal.signal(signal.SIGINT, lambda number, frame: received_signals.append(number))
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        signal.signal(signal.SIGINT, previous_handler)
        if received_signals:
            signal.raise_signal(signal.SIGINT)


def dask_setup(worker: object) -> None:
    """Dask's preload hook. Ignore Ctrl-C in each worker, since the client stops the cluster."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def start_cluster(stack: ExitStack, worker_count: int, dashboard: bool) -> Client:
    """Start a cluster that runs until `stack` closes, and return its client."""
    http_routes = _DASHBOARD_HTTP_ROUTES if dashboard else _HTTP_ROUTES
    stack.enter_context(dask.config.set({**_DASK_SETTINGS, "distributed.scheduler.http.routes": http_routes}))
    # These two last for the whole run, since a worker that dies is spawned again.
    stack.enter_context(_hide_main_script())
    stack.enter_context(_restore_environment())
    with _defer_interrupt():
        cluster = LocalCluster(
            n_workers=worker_count,
            threads_per_worker=1,
            memory_limit=0,  # the plan bounds memory; Dask would spill or pause on its own estimate
            host="127.0.0.1",
            security=True,
            preload=[__name__],
            silence_logs=logging.CRITICAL,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": dashboard},
        )
        stack.enter_context(cluster)
        client = stack.enter_context(Client(cluster, set_as_default=False))
    if dashboard:
        logger.info("dashboard: %s", cluster.dashboard_link)
    return client
