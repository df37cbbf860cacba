"""Makes one file the work of many: workers encode its pieces, and one joins them in order."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from haulage.arrow.digest import combined
from haulage.errors import HaulageError
from haulage.execution.context import Context
from haulage.execution.spill import new_name
from haulage.exports.data_file import DataFile
from haulage.exports.writer.files import Encoded, FileWriter, Partition
from haulage.exports.writer.journal import Ending
from haulage.plan.parts import counted
from haulage.source import Part
from haulage.storage import Store


class _EncodedPart(NamedTuple):
    name: str  # of the file in which its pieces' data waits
    pieces: list[tuple[Encoded, int]]  # each without its data, and the size of that
    content: str


def write_joined(
    writer: FileWriter, partition: Partition, parts: Sequence[Part], context: Context, local: bool = False
) -> list[DataFile]:
    """The pieces wait until the rows are known to differ from an earlier file's, which spares a second read."""
    store, earlier, partition = context.spill_store(), partition.earlier, replace(partition, earlier=())
    if len(parts) == 1 and not earlier:
        return writer.journal.noted(writer.stream(counted(parts[0].batches()), partition))
    tasks = [partial(_encode_part, writer, partition, part, store) for part in parts]
    with closing(context.run(tasks, local)) as results:
        if not earlier and not context.cluster:
            return _join(writer, partition, store, results)
        encoded = list(results)
    kept = kept_file(writer, earlier, (part.content for part in encoded))
    (files,) = [[kept]] if kept else context.run([partial(_join, writer, partition, store, encoded)])
    for part in encoded:
        store.delete(part.name)
    return files


def kept_file(writer: FileWriter, earlier: Iterable[DataFile], digests: Iterable[str]) -> DataFile | None:
    """The earlier file that holds just the rows with these parts' digests, now part of this run's result."""
    content = combined(digests)
    return next(
        filter(None, (writer.journal.keep(file) for file in earlier if file.content == content)), None
    )


def _encode_part(writer: FileWriter, partition: Partition, part: Part, store: Store) -> _EncodedPart:
    name, pieces, digest = new_name(), [], writer.digest(partition, 0)
    with store.create(name) as file:
        for piece, first, last, rows in writer.encode(counted(part.batches()), partition):
            digest.add(rows)
            file.write(piece.data)
            pieces.append((Encoded(replace(piece, data=b""), first, last), len(piece.data)))
            del piece, rows  # before the next are made
    return _EncodedPart(name, pieces, digest.text())


def _join(
    writer: FileWriter, partition: Partition, store: Store, parts: Iterable[_EncodedPart]
) -> list[DataFile]:
    digests: list[str] = []
    rows = 0

    def pieces() -> Iterator[Encoded]:
        nonlocal rows
        for part in parts:
            with store.open(part.name) as file:
                for encoded, size in part.pieces:
                    if len(data := file.read(size)) != size:
                        raise HaulageError(f"{store.url(part.name)} changed while the job ran")
                    rows += encoded.piece.rows
                    yield encoded._replace(piece=replace(encoded.piece, data=data))
            digests.append(part.content)
            if not isinstance(parts, list):  # as a task, this may run twice
                store.delete(part.name)

    def whole(ending: Ending) -> Ending:
        """The digest is of all the rows, so it is no use for a file that holds only some of them."""
        ending.file.content = combined(digests) if ending.file.rows == rows else ""
        return ending

    return writer.journal.noted(map(whole, writer.assemble(pieces(), partition)))
