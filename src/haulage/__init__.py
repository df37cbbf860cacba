"""Haulage: databases to files that prove themselves complete, and files to databases safely."""

import importlib
from typing import TYPE_CHECKING, Any

from haulage.errors import Cancelled, DataError, HaulageError, UsageError

if TYPE_CHECKING:
    from haulage.api.batch import (
        BatchExportSpec,
        BatchImportSpec,
        Filter,
        PartiallyAppliedAction,
        start_export,
        start_import,
    )
    from haulage.api.copy import copy
    from haulage.api.jobs import find_job, start
    from haulage.api.pipeline import run
    from haulage.api.tables import export, import_, inspect, read, verify

__version__ = "0.3.0"
__all__ = [
    "BatchExportSpec",
    "BatchImportSpec",
    "Cancelled",
    "DataError",
    "Filter",
    "HaulageError",
    "PartiallyAppliedAction",
    "UsageError",
    "copy",
    "export",
    "find_job",
    "import_",
    "inspect",
    "read",
    "run",
    "start",
    "start_export",
    "start_import",
    "verify",
]


def __getattr__(name: str) -> Any:
    """The functions load on first use, so that `haul --help` and each worker start quickly."""
    for module in ("tables", "jobs", "pipeline", "copy", "batch") if name in __all__ else ():
        if hasattr(api := importlib.import_module(f"haulage.api.{module}"), name):
            return getattr(api, name)
    raise AttributeError(f"module 'haulage' has no attribute {name!r}")
