"""Makes finished files appear: all at once for an export, and each whole for plain files."""

import hashlib
from contextlib import AbstractContextManager

from haulage.exports.publish import disk
from haulage.exports.publish.base import ExportPublication, PlainPublication, earlier_export, is_litter
from haulage.exports.publish.unfinished import as_published, refuse_unfinished
from haulage.storage import Store
from haulage.storage.local import LocalStore

__all__ = ["as_published", "earlier_export", "export_folder", "is_litter", "plain_files", "refuse_unfinished"]


def export_folder(dest: Store) -> AbstractContextManager[ExportPublication]:
    if isinstance(dest, LocalStore):
        return disk.export_folder(dest.root)
    from haulage.exports.publish import nodes, objects
    from haulage.storage.nodes import NodeStore

    if isinstance(dest, NodeStore):
        return nodes.export_folder(dest)
    return objects.export_folder(dest)


def plain_files(dest: Store, identity: str, overwrite: bool) -> AbstractContextManager[PlainPublication]:
    """`identity` tells this write from others that share the folder."""
    name = f".haulage-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.partial"
    if isinstance(dest, LocalStore):
        return disk.plain_files(dest.root, name, overwrite)
    from haulage.exports.publish import objects

    return objects.plain_files(dest, name, overwrite)
