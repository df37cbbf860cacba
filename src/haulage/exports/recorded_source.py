"""The ability of a source that reads an export."""

from typing import Protocol, runtime_checkable

from haulage.exports.manifest import Manifest
from haulage.storage import Store


@runtime_checkable
class HasManifest(Protocol):
    """A source whose tables a manifest describes. Its counts are exact, and its SQL is not trusted."""

    store: Store
    manifest: Manifest
    is_one: bool  # False for several exports read as one, which `manifest` does not describe in full
