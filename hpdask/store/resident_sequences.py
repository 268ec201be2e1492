"""The sequences of a temporary store that stay in this process's memory, instead of being written and read back."""

import threading

import numpy as np


class ResidentSequences:
    """Holds any array whose memory belongs to the caller, and others up to `max_owned_bytes` in all."""

    def __init__(self, max_owned_bytes: int) -> None:
        self._free_bytes = max_owned_bytes
        self._stacks: dict[str, np.ndarray] = {}
        self._lock = threading.Lock()

    def try_add(self, digest: str, stack: np.ndarray, *, is_borrowed: bool) -> bool:
        """Return False if `stack` does not fit, so that it must be written."""
        byte_count = 0 if is_borrowed else stack.nbytes
        with self._lock:
            if byte_count > self._free_bytes:
                return False
            self._free_bytes -= byte_count
            self._stacks[digest] = stack.view()
            self._stacks[digest].flags.writeable = False
        return True

    def find_stack(self, digest: str) -> np.ndarray | None:
        return self._stacks.get(digest)

    def clear(self) -> None:
        self._stacks.clear()
