"""Exact, fast HPatches scores for local image descriptors."""

import importlib
from typing import TYPE_CHECKING

from hpdask.api.data import check, clean, export, fetch, ingest, list_descriptors
from hpdask.api.evaluate import evaluate
from hpdask.api.loading import list_splits, load_descriptors, load_patches
from hpdask.api.management import merge, remove, rename
from hpdask.api.neighbors import find_neighbors
from hpdask.api.patches import cut, demo, describe, show, tasks
from hpdask.api.report import report
from hpdask.api.results import compare, get_metrics, results, table
from hpdask.errors import ClusterLostError, DamagedStoreError, HpdaskError, MemoryLimitError
from hpdask.version import __version__

if TYPE_CHECKING:
    from hpdask import plots
    from hpdask.analysis.dataset import Scores
    from hpdask.analysis.tables import Table
    from hpdask.pipeline.dry_run import DryRunPlan
    from hpdask.pipeline.inventory import CleanResult
    from hpdask.protocol.task_sampling import TaskSizes

__all__ = [
    "CleanResult",
    "ClusterLostError",
    "DamagedStoreError",
    "DryRunPlan",
    "HpdaskError",
    "MemoryLimitError",
    "Scores",
    "Table",
    "TaskSizes",
    "__version__",
    "check",
    "clean",
    "compare",
    "cut",
    "demo",
    "describe",
    "evaluate",
    "export",
    "fetch",
    "find_neighbors",
    "get_metrics",
    "ingest",
    "list_descriptors",
    "list_splits",
    "load_descriptors",
    "load_patches",
    "merge",
    "plots",
    "remove",
    "rename",
    "report",
    "results",
    "show",
    "table",
    "tasks",
]

#: The modules of the result types. They are slow to import, so that happens on first use.
_TYPE_MODULES = {
    "CleanResult": "hpdask.pipeline.inventory",
    "DryRunPlan": "hpdask.pipeline.dry_run",
    "Scores": "hpdask.analysis.dataset",
    "Table": "hpdask.analysis.tables",
    "TaskSizes": "hpdask.protocol.task_sampling",
}

if not TYPE_CHECKING:  # a visible `__getattr__` would make type checkers accept any misspelt name

    def __getattr__(name: str) -> object:
        if name == "plots":
            return importlib.import_module("hpdask.plots")
        if name in _TYPE_MODULES:
            return getattr(importlib.import_module(_TYPE_MODULES[name]), name)
        raise AttributeError(f"module 'hpdask' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
