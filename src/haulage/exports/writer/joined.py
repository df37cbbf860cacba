"""Carries out a file job on several workers: each encodes a share of the rows, and one joins the pieces."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from haulage import progress
from haulage.arrow.digest import combined
from haulage.errors import HaulageError
from haulage.execution.context import Context
from haulage.execution.spill import new_name
from haulage.exports.data_file import DataFile
from haulage.exports.writer.files import FileWriter, KeyedPiece, Partition
from haulage.exports.writer.jobs import FileJob, keep_unchanged
from haulage.exports.writer.journal import PendingFile
from haulage.plan.parts import counted
from haulage.source import Part
from haulage.storage import Store


class _EncodedShare(NamedTuple):
    """A share's pieces, whose data waits in a spill file."""

    name: str  # of that file
    pieces: list[tuple[KeyedPiece, int]]  # each without its data, and the size of that
    content: str  # the digest of the share's rows


def write_joined(job: FileJob, context: Context) -> list[DataFile]:
    """Write the job's one file, unless an earlier file holds the same rows."""
    writer, earlier, store = job.writer, job.partition.earlier, context.spill_store()
    partition = replace(job.partition, earlier=())  # no task needs them

    def encode() -> Generator[_EncodedShare, None, None]:
        return context.run(
            [partial(_encode, writer, partition, share, store) for share in job.shares], job.local
        )

    encoded: list[_EncodedShare] = []
    kept = None
    if earlier:
        if job.is_spilled:
            digests = list(context.run(partial(_digest, writer, partition, share) for share in job.shares))
        else:  # the source is too slow to read twice, so its rows are encoded in case they differ
            encoded = list(encode())
            digests = [share.content for share in encoded]
        kept = keep_unchanged(writer.journal, earlier, combined(digests))
    if kept:
        progress.advance(partition.rows)
        files = [kept]
    elif encoded or context.is_distributed:
        encoded = encoded or list(encode())
        (files,) = context.run([partial(_join, writer, partition, store, encoded)])
    else:  # each share is joined while later ones are encoded
        with closing(encode()) as shares:
            files = _join(writer, partition, store, _deleting_each(shares, store))
    for share in encoded:  # only now, since a task may run twice
        store.delete(share.name)
    return files


def _digest(writer: FileWriter, partition: Partition, share: Part) -> str:
    digest = writer.new_digest(partition, 0)
    for rows in share.batches():
        digest.add(rows)
    return digest.text()


def _encode(writer: FileWriter, partition: Partition, share: Part, store: Store) -> _EncodedShare:
    name, pieces, digest = new_name(), [], writer.new_digest(partition, 0)
    with store.create(name) as file:
        for piece, first, last, rows in writer.encode(counted(share.batches()), partition):
            digest.add(rows)
            file.write(piece.data)
            pieces.append((KeyedPiece(replace(piece, data=b""), first, last), len(piece.data)))
            del piece, rows  # before the next are made
    return _EncodedShare(name, pieces, digest.text())


def _deleting_each(shares: Iterable[_EncodedShare], store: Store) -> Iterator[_EncodedShare]:
    for share in shares:
        yield share
        store.delete(share.name)


def _join(
    writer: FileWriter, partition: Partition, store: Store, shares: Iterable[_EncodedShare]
) -> list[DataFile]:
    digests: list[str] = []
    rows = 0

    def pieces() -> Iterator[KeyedPiece]:
        nonlocal rows
        for share in shares:
            with store.open(share.name) as file:
                for keyed, size in share.pieces:
                    if len(data := file.read(size)) != size:
                        raise HaulageError(f"{store.url(share.name)} changed while the job ran")
                    rows += keyed.piece.rows
                    yield keyed._replace(piece=replace(keyed.piece, data=data))
            digests.append(share.content)

    def with_digest(pending: PendingFile) -> PendingFile:
        # The digest is of all the rows, so it is no use if the store's size limit has cut them into several files.
        pending.file.content = combined(digests) if pending.file.rows == rows else ""
        return pending

    return writer.journal.commit_files(map(with_digest, writer.assemble(pieces(), partition)))
