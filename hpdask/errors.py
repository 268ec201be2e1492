"""The errors that a user can act on. Any other exception is a bug."""

import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any


class HpdaskError(Exception):
    """Invalid input or an invalid option. The message names the cause and the remedy.

    Attributes
    ----------
    errors : dict of str to HpdaskError
        If only some inputs of a call failed, the error of each one, by name. Otherwise it is empty.
    results : object or None
        What the call would have returned for the inputs that succeeded, or None if there are none.
    """

    def __init__(self, *args: object, errors: Mapping[str, "HpdaskError"] | None = None, results: Any = None) -> None:
        super().__init__(*args)
        self.errors = dict(errors or {})
        self.results = results


class DamagedStoreError(HpdaskError):
    """Data in the store is missing or fails its checksum."""


class MemoryLimitError(HpdaskError):
    """The memory limit is too small for the job. The message gives a limit that suffices."""


class ClusterLostError(HpdaskError):
    """The scheduler is lost or unreachable, or no healthy worker came within the timeout. A new run resumes the job."""


def make_missing_extra_error(feature: str, extra: str) -> HpdaskError:
    """Return an error with the command that adds `extra` to this interpreter, however hpdask was installed."""
    command = shlex.join([sys.executable, "-m", "pip", "install", f"hpdask[{extra}]"])
    return HpdaskError(f"{feature} needs the {extra} extra: {command}")


@contextmanager
def translate_read_errors(path: object = None) -> Iterator[None]:
    """Convert an OSError to an HpdaskError. `path` is reported if the OSError has no file name."""
    try:
        yield
    except OSError as error:
        raise HpdaskError(f"cannot read {error.filename or path}: {error.strerror or error}") from None


@contextmanager
def translate_write_errors(path: object) -> Iterator[None]:
    """Convert an OSError to an HpdaskError that names `path`."""
    try:
        yield
    except OSError as error:
        raise HpdaskError(f"cannot write {path}: {error.strerror or error}") from None


class ErrorCollector:
    """Records errors, so that one invalid input does not stop the work on the others.

    `errors` holds the first error of each name. An error without a name is keyed by its message.
    """

    def __init__(self) -> None:
        self.errors: dict[str, HpdaskError] = {}

    @property
    def messages(self) -> list[str]:
        return [str(error) for error in self.errors.values()]

    def add(self, error: HpdaskError | str, name: str | None = None) -> None:
        """Record an error or a message. The recorded message starts with `name`. A ClusterLostError is raised."""
        if isinstance(error, ClusterLostError):
            raise error
        message = str(error)
        if name is not None and not message.startswith(name):
            message = f"{name}: {message}"
        error_type = HpdaskError if isinstance(error, str) else type(error)
        # A copy has no traceback, which would keep the arrays of the failed call alive.
        self.errors.setdefault(message if name is None else name, error_type(message))

    @contextmanager
    def collect(self, name: str | None = None) -> Iterator[None]:
        """Record and suppress an HpdaskError, unless no input caused it.

        A ClusterLostError always propagates, and a MemoryLimitError propagates if there is no `name`.
        """
        try:
            yield
        except HpdaskError as error:
            if name is None and isinstance(error, MemoryLimitError):
                raise
            self.add(error, name)

    def map_inputs[Input, Output](
        self, function: Callable[[Input], Output], inputs: Mapping[str, Input]
    ) -> dict[str, Output]:
        """Apply `function` to each named input that has no error yet, and return the outputs of those that succeed."""
        outputs = {}
        for name, item in inputs.items():
            if name not in self.errors:
                with self.collect(name):
                    outputs[name] = function(item)
        return outputs

    def raise_if_any(self, results: object = None) -> None:
        """Raise one error that carries every recorded error, and the `results` of the inputs that succeeded."""
        if self.errors:
            error_types = set(map(type, self.errors.values()))
            error_type = error_types.pop() if len(error_types) == 1 else HpdaskError
            raise error_type("\n".join(self.messages), errors=self.errors, results=results)
