"""S3 URLs, and the s3fs file system through which the store, the readers and the outputs reach them."""

import functools
import math
import os
import random
import re
import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hpdask.errors import HpdaskError, make_missing_extra_error

if TYPE_CHECKING:
    from s3fs import S3FileSystem

#: The most requests that one process has in flight.
MAX_CONNECTIONS = 48

#: How long requests are retried while the server answers with one of `_TRANSIENT_STATUSES`.
RETRY_SECONDS = 45.0

_TRANSIENT_STATUSES = frozenset({429, 500, 502, 503, 504})
_INITIAL_BACKOFF_SECONDS = 0.05
_MAX_BACKOFF_SECONDS = 4.0

_CREATION_LOCK = threading.Lock()


def is_url(location: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(location)


def parse_url(text: str) -> str:
    """Return `text` as s3://BUCKET/PREFIX without a trailing slash. Raise for any other URL."""
    if not re.fullmatch(r"s3://[^/@:?]+(/[^?@]*)?", text):
        # The message omits the URL, which may contain a secret.
        raise HpdaskError(
            "a URL must have the form s3://BUCKET/PREFIX, with no credentials in it; "
            "give those in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    return text.rstrip("/")


def is_io_error(error: BaseException) -> bool:
    """Return True for an OSError, and for the errors of botocore and aiohttp that s3fs passes on."""
    # Matched by module name, because these libraries are optional.
    return isinstance(error, OSError) or type(error).__module__.startswith(("botocore", "aiohttp"))


@dataclass
class _Outage:
    """A series of transient errors with no other reply between them. All of a process's requests share its deadline."""

    deadline: float = math.inf
    last_error_time: float = -math.inf

    def record_error(self, now: float) -> None:
        if now - self.last_error_time > 2 * _MAX_BACKOFF_SECONDS:
            self.deadline = now + RETRY_SECONDS
        self.last_error_time = now


_OUTAGE = _Outage()


def cancel_retries() -> None:
    """End the retries of the current outage, if there is one, so that an interrupted run does not wait for them."""
    _OUTAGE.deadline = -math.inf


def _compute_retry_delay(response: Any, attempts: int, request_dict: dict[str, Any], **_: Any) -> float | None:
    """Handle botocore's `needs-retry` event. Its own policies count attempts, and ignore a bare 429."""
    if response is None:
        return None
    if (status := response[0].status_code) not in _TRANSIENT_STATUSES:
        _OUTAGE.last_error_time = -math.inf
        return None
    now = time.monotonic()
    _OUTAGE.record_error(now)
    if now > min(_OUTAGE.deadline, request_dict["context"].setdefault("hpdask_deadline", now + RETRY_SECONDS)):
        raise OSError(f"the server answered HTTP {status} for {RETRY_SECONDS:g} s; AWS_MAX_ATTEMPTS sets the retries")
    return min(_INITIAL_BACKOFF_SECONDS * 2**attempts, _MAX_BACKOFF_SECONDS) * random.uniform(0.5, 1)


@functools.lru_cache(maxsize=8)
def _create_filesystem(asynchronous: bool, process_settings: object) -> "S3FileSystem":
    """`process_settings` is only a cache key: a client keeps the credentials and the event loop that it starts with."""
    try:
        import aiobotocore.session
        import s3fs
    except ImportError:
        raise make_missing_extra_error("an s3:// URL", "s3") from None
    session = aiobotocore.session.AioSession()
    config = {"connect_timeout": 5, "read_timeout": 60, "max_pool_connections": MAX_CONNECTIONS}
    try:
        has_own_attempts = session.get_config_variable("max_attempts") is not None
    except Exception as error:  # botocore raises its own types for a profile, and ValueError for a number
        raise HpdaskError(f"the AWS settings are invalid: {error}") from None
    if not has_own_attempts:
        session.register("needs-retry.s3", _compute_retry_delay)
    filesystem = s3fs.S3FileSystem(
        session=session,
        asynchronous=asynchronous,
        # Two attempts, so that an unreachable endpoint fails quickly.
        config_kwargs=config if has_own_attempts else config | {"retries": {"total_max_attempts": 2}},
        max_concurrency=1,  # with more, each read is a HEAD and a GET
        use_listings_cache=False,
        skip_instance_cache=True,
    )
    if has_own_attempts:
        filesystem.retries = 1  # s3fs would multiply the user's attempts
    return filesystem


def get_filesystem(*, asynchronous: bool = False) -> "S3FileSystem":
    """Return this process's file system. Each process finds its own credentials, endpoint and retry settings."""
    variables = frozenset((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    with _CREATION_LOCK:
        return _create_filesystem(asynchronous, (os.getpid(), variables))
