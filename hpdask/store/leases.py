"""Records of the runs that are writing, so that `remove` and `clean` retain data that is not yet committed.

A writer never waits. It stores a lease, then a new generation token, and only then data. A deleter reads the token,
then the leases, and reads the token again before each deletion. So it sees either the lease or the changed token.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hpdask import s3
from hpdask.errors import DamagedStoreError, HpdaskError
from hpdask.store import groups, scratch
from hpdask.store.backend import SCRATCH_GROUP, Store

GENERATION_PATH = scratch.get_entry_path("generation")

#: The lease of a killed run expires after this long. It allows for clock skew between machines.
EXPIRY_SECONDS = 300

_RENEWAL_SECONDS = 30

_LEASE_PREFIX = scratch.get_entry_path("lease-")


@contextmanager
def hold_lease(store: Store) -> Iterator[None]:
    path = f"{_LEASE_PREFIX}{uuid.uuid4().hex}"
    released = threading.Event()

    def renew_lease() -> None:
        while not released.wait(_RENEWAL_SECONDS):
            with suppress(HpdaskError):  # the run's own writes report a failing store
                groups.write_group(store, path, {})

    renewal_thread = threading.Thread(target=renew_lease, name="hpdask-lease", daemon=True)
    renewal_thread.start()
    try:
        groups.write_group(store, path, {})
        groups.write_group(store, GENERATION_PATH, {"lease": path})
        yield
    except KeyboardInterrupt:
        s3.cancel_retries()
        raise
    finally:
        released.set()
        renewal_thread.join()
        with suppress(HpdaskError):
            store.delete(path)


class WriterMonitor:
    """Create this before reading which data is in use. Leases older than `expiry_seconds` are ignored."""

    def __init__(self, store: Store, expiry_seconds: float = EXPIRY_SECONDS) -> None:
        self._store = store
        self._generation = self._read_generation()
        lease_paths = [path for path in store.list_members(SCRATCH_GROUP) if path.startswith(_LEASE_PREFIX)]
        self._writer_seen = any(self._is_live(path, expiry_seconds) for path in lease_paths)

    def _read_generation(self) -> bytes | None:
        content = self._store.get(f"{GENERATION_PATH}/zarr.json")
        return None if content is None else content.tobytes()

    def _is_live(self, path: str, expiry_seconds: float) -> bool:
        with suppress(DamagedStoreError):
            if lease := groups.find_group(self._store, path):
                return time.time() - lease.attributes["written"] < expiry_seconds
        return False

    def detect_writer(self) -> bool:
        """Return True if a run was writing when this monitor was created, or has started writing since."""
        self._writer_seen = self._writer_seen or self._read_generation() != self._generation
        return self._writer_seen
