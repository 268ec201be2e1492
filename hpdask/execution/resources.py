"""The options that select an executor and its memory limit."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hpdask.errors import HpdaskError
from hpdask.option_names import format_option

if TYPE_CHECKING:
    from distributed import Client

    from hpdask.arguments import StrPath


@dataclass(frozen=True)
class Resources:
    """The execution options, as the user passed them."""

    threads: int | None = None
    workers: int | None = None
    #: An address, the path of a scheduler file, or a Client.
    scheduler: "StrPath | Client | None" = None
    memory_limit: str | int | None = None
    dashboard: bool = False

    def __post_init__(self) -> None:
        selections = [option for option in (self.threads, self.workers, self.scheduler) if option is not None]
        if len(selections) > 1:
            raise HpdaskError(
                f"give only one of {format_option('threads')}, {format_option('workers')} "
                f"and {format_option('scheduler')}"
            )
        _validate_count("threads", self.threads)
        _validate_count("workers", self.workers)
        if self.dashboard and self.threads:
            raise HpdaskError(
                f"{format_option('dashboard', True)} needs a cluster; "
                f"give {format_option('workers')} instead of {format_option('threads')}"
            )

    @property
    def cluster(self) -> "StrPath | Client | None":
        """The running cluster to use: `scheduler`, or the caller's default Client if no option selects an executor."""
        if self.scheduler is not None:
            return self.scheduler
        if self.threads or self.workers:
            return None
        return _find_default_client()

    @property
    def uses_local_workers(self) -> bool:
        """True if, without a running cluster, tasks run in worker processes and not on threads."""
        return bool(self.workers or self.dashboard)


def _validate_count(keyword: str, count: object) -> None:
    if count is not None and (not isinstance(count, int) or count < 1):
        raise HpdaskError(f"invalid {format_option(keyword, count)}; it must be 1 or more")


def _find_default_client() -> "Client | None":
    # A caller that has not imported `distributed` has no Client, and the import is slow.
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None
