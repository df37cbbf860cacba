"""Makes finished files appear: all at once for an export, and each whole for plain files.

Each kind of store has a `Publisher`: the module here that has the kind's name.
"""

import hashlib
import importlib
from contextlib import AbstractContextManager
from typing import cast

from haulage.exports.publish.base import (
    ExportPublication,
    PlainPublication,
    Publisher,
    earlier_export,
    is_litter,
)
from haulage.exports.publish.unfinished import as_published, refuse_unfinished
from haulage.storage import Store

__all__ = ["as_published", "earlier_export", "export_folder", "is_litter", "plain_files", "refuse_unfinished"]


def export_folder(dest: Store) -> AbstractContextManager[ExportPublication]:
    """Lock the destination of an export, and finish what a killed run left half published."""
    return _publisher(dest).export_folder(dest)


def plain_files(dest: Store, identity: str, overwrite: bool) -> AbstractContextManager[PlainPublication]:
    """Prepare to write files with no manifest. `identity` tells this write from others that share the folder."""
    name = f".haulage-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.partial"
    return _publisher(dest).plain_files(dest, name, overwrite)


def _publisher(dest: Store) -> Publisher:
    # Imported on use, so that a write to a disk does not load the client for object stores.
    return cast(Publisher, importlib.import_module(f"{__name__}.{dest.kind}"))
