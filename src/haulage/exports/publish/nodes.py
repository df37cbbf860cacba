"""Publishes an export that stays on the disks of the workers that wrote it.

Each disk gets its own files, and the whole manifest. There is no rename across disks, so none is
renamed until all are complete and synced, and the next run finishes renames that a kill left.
"""

import os
import re
import socket
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from haulage.errors import HaulageError, UsageError
from haulage.exports.data_file import DataFile
from haulage.exports.manifest import (
    CHECKSUMS,
    MANIFEST,
    README,
    Manifest,
    NodeDisk,
    checksum_lines,
    has_manifest,
    read_manifest,
)
from haulage.exports.publish.base import ExportPublication, PlainPublication, earlier_export
from haulage.exports.writer.journal import Journal
from haulage.results import some
from haulage.storage import Store
from haulage.storage.local import sync, sync_tree
from haulage.storage.nodes import NodeStore, client, files_in, on_workers, remove_tree

_OURS = re.compile(r"(new|exchange)-[0-9a-f]+")  # in DEST.partial
_DISK = ".disk"  # a staged file by which workers learn that they share one


class _NodesExport:
    """An export that is built in DEST.partial on each worker's disk."""

    def __init__(self, dest: NodeStore) -> None:
        self.dest = dest
        self.staged = NodeStore(f"{dest.url()}.partial/new-{uuid.uuid4().hex}")
        self.store: Store = self.staged
        self.journal = Journal()  # an unfinished run's files may be on workers that have gone
        self.earlier = earlier_export(dest)
        self.is_decided = False

    def begin(self) -> dict[str, list[DataFile]]:
        if self.earlier:
            raise UsageError(
                f"{self.dest.url()} holds an export, and files on several disks cannot be replaced in one step; "
                "choose another folder, or remove this one on each worker"
            )
        return {}

    def publish(self, manifest: Manifest) -> None:
        """Write the manifest again, to say which worker holds what, and rename the folder on each disk."""
        with self.staged.open(README) as file:
            readme = file.read()
        wanted = {file.path: file.bytes for file in manifest.files() if file.path != README}
        nodes: dict[str, NodeDisk] = {}
        addresses = {}
        names = client().run(_name)
        surveys = on_workers(_survey, self.staged.root, only=list(names))
        for address in sorted(surveys, key=names.__getitem__):
            disk, host, held = surveys[address]
            # A task that ran twice may have left its files on two disks.
            own = sorted(path for path, size in held.items() if wanted.get(path) == size)
            for path in own:
                del wanted[path]
            nodes.setdefault(disk, NodeDisk([], host, own)).workers.append(names[address])
            addresses[disk] = address
        if wanted:
            raise HaulageError(
                f"a worker has left the cluster, and taken {some(wanted, 3)} with it; run this again"
            )
        manifest.nodes = list(nodes.values())
        text = manifest.to_json()
        everywhere = {README: readme, CHECKSUMS: checksum_lines(manifest, text), MANIFEST: text}
        on_workers(_seal, self.staged.root, nodes, everywhere, only=list(addresses.values()))
        self.is_decided = True
        on_workers(_finish, self.dest.root, text, only=list(addresses.values()))


@contextmanager
def export_folder(dest: NodeStore) -> Iterator[ExportPublication]:
    """Claim the folder on the cluster, and finish the renames that a killed run left."""
    with _claimed(dest.root):
        if has_manifest(dest):
            text = read_manifest(dest)[1]
            for address in client().nthreads():  # in turn, since they may share a disk
                on_workers(_finish, dest.root, text, only=[address])
        folder = _NodesExport(dest)
        try:
            yield folder
        except BaseException:
            if not folder.is_decided:
                with suppress(HaulageError):
                    folder.staged.remove()
            raise
        on_workers(_clear, f"{dest.root}.partial")


def plain_files(dest: NodeStore, name: str, overwrite: bool) -> AbstractContextManager[PlainPublication]:
    """Refuse, since only a manifest can say which disk has which file."""
    raise UsageError(
        "on the workers' own disks, files are written only as an export folder, not loose or single"
    )


@contextmanager
def _claimed(root: str) -> Iterator[None]:
    """Hold a claim on the folder. The scheduler keeps it for as long as its client is connected."""
    if not client().run_on_scheduler(_claim, root, client().id):
        raise HaulageError(f"another job is writing to {root} on this cluster's workers")
    try:
        yield
    finally:
        with suppress(OSError):
            client().run_on_scheduler(_claim, root, None)


def _claim(root: str, claimant: str | None, dask_scheduler: Any) -> bool:
    claims = vars(dask_scheduler).setdefault("haulage_claims", {})
    if claimant and claims.get(root) in dask_scheduler.clients:
        return False
    claims[root] = claimant
    return True


def _name(dask_worker: Any) -> str:
    return str(dask_worker.name)


def _survey(staged: str) -> tuple[str, str, dict[str, int]]:
    """On a worker: return the id of its disk, its host's name and the sizes of its staged files."""
    os.makedirs(staged, exist_ok=True)
    with suppress(FileExistsError):
        os.symlink(uuid.uuid4().hex, f"{staged}/{_DISK}")  # made with its content, in one step
    return os.readlink(f"{staged}/{_DISK}"), socket.gethostname(), files_in(staged)


def _seal(staged: str, nodes: dict[str, NodeDisk], everywhere: dict[str, bytes]) -> None:
    """On a worker: keep only this disk's own files, add those that every disk gets, and sync."""
    own = nodes[os.readlink(f"{staged}/{_DISK}")].paths
    for path in files_in(staged).keys() - own:
        os.unlink(f"{staged}/{path}")
    for path, content in everywhere.items():
        Path(staged, path).write_bytes(content)
    sync_tree(Path(staged))


def _finish(root: str, manifest: bytes) -> None:
    """On a worker: rename the staged folder that has this manifest into place."""
    for staged in Path(f"{root}.partial").glob(f"new-*/{MANIFEST}"):
        if staged.read_bytes() == manifest:
            staged.parent.rename(root)
            sync(Path(root).parent)


def _clear(partial: str) -> None:
    for folder in Path(partial).glob("*"):
        if _OURS.fullmatch(folder.name):
            remove_tree(str(folder))
