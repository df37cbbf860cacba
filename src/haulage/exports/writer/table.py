"""Writes one feed as files."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from haulage.execution.context import Context
from haulage.execution.partitioning.partitioner import Partitioner
from haulage.execution.partitioning.template import PartitionKey, Template
from haulage.execution.sorting.ordering import Ordering
from haulage.exports.data_file import DataFile, without_run
from haulage.exports.writer import gather
from haulage.exports.writer.files import FileWriter, Partition
from haulage.exports.writer.joined import write_joined
from haulage.exports.writer.journal import Journal
from haulage.exports.writer.shuffle import Scattered, Shuffle
from haulage.formats import open_format
from haulage.formats.writing.base import Format
from haulage.job.write import Layout
from haulage.plan.table_plan import TablePlan
from haulage.schema import Table
from haulage.source import Part, Scan
from haulage.storage import Store


@dataclass(frozen=True)
class WrittenTable:
    table: Table  # with the types that its values turned out to need
    format: Format
    files: list[DataFile]  # by path


@dataclass(frozen=True)
class TableWrite:
    """Making one checks its options and expressions, before any row is read."""

    plan: TablePlan
    layout: Layout
    template: Template
    folder: str  # in the store; "" for its root
    earlier: Sequence[DataFile] = ()  # files that are kept if they hold the right rows
    untouched: Sequence[DataFile] = ()  # those of partitions that the feed has no part in

    def __post_init__(self) -> None:
        table = self.plan.table(self.extra_expressions)
        self.format(table)
        Partitioner(self.template, table)
        Ordering(self.plan.selection.order_by, table)

    @property
    def extra_expressions(self) -> list[str]:
        return [
            *(placeholder.expression for placeholder in self.template.placeholders),
            *self.layout.expressions,
        ]

    @property
    def is_direct(self) -> bool:
        """Whether it makes one file in the source's order, for which no row need be set aside."""
        return not (self.template.placeholders or self.plan.selection.order_by or self.layout.is_capped)

    @property
    def whole(self) -> Partition:
        return Partition(self._place(self.template.texts[0]), earlier=self.earlier)

    def format(self, table: Table) -> Format:
        name = self.layout.file_name or next(iter(self.layout.file_names), "")
        return open_format(table, self.layout, self.template.texts[-1] if self.template.names_files else name)

    def outline(self) -> str:
        """Where its files would go."""
        names = [f"{{{placeholder.name}}}" for placeholder in self.template.placeholders]
        path = self._place(
            "".join(text + name for text, name in zip(self.template.texts, [*names, ""], strict=True))
        )
        extension = self.format(self.plan.table(self.extra_expressions)).extension
        return (
            path if self.template.names_files else f"{path}/{self.layout.file_name or 'part-*' + extension}"
        )

    def run(
        self, store: Store, journal: Journal, done: Callable[[DataFile], None], scan: Scan | None = None
    ) -> WrittenTable:
        """`done` hears of each file soon after it is finished. `scan` is the feed's, if one was begun."""
        return self.plan.consume(partial(self._attempt, store, journal, done), self.extra_expressions, scan)

    def writer(self, store: Store, journal: Journal, scan: Scan) -> FileWriter:
        format = self.format(scan.table)
        format.scratch = str(self.plan.context.scratch)
        format.is_in_export = journal.checksums
        # A manifest gives each file's first and last values, so those must be ones that the file holds.
        hidden = [column.name for column in scan.table.columns if column.hidden]
        ordering = Ordering(self.plan.selection.order_by, scan.table, hidden)
        return FileWriter(store, format, self.layout, self.template, ordering, journal)

    def finish(
        self, writer: FileWriter, new: Iterable[DataFile], done: Callable[[DataFile], None]
    ) -> WrittenTable:
        files = []
        for file in chain(new, self.untouched):
            done(file)
            files.append(file)
        files.sort(key=lambda file: without_run(file.path))
        return WrittenTable(writer.format.table.visible(), writer.format, files)

    def _attempt(
        self, store: Store, journal: Journal, done: Callable[[DataFile], None], scan: Scan
    ) -> WrittenTable:
        """A `SchemaWidened` can only come while the source is read, and then no file is finished yet."""
        context, writer = self.plan.context, self.writer(store, journal, scan)
        context.progress.stage(self.plan.label, scan.rows)
        if self.is_direct:
            parts: Sequence[Part] = [scan] if scan.local or len(scan.parts) < 2 else scan.parts
            return self.finish(writer, write_joined(writer, self.whole, parts, context, scan.local), done)
        with closing(self._shuffled(scan, writer, context)) as files:
            return self.finish(writer, files, done)

    def _place(self, path: str) -> str:
        return f"{self.folder}/{path}".strip("/")

    def _partitions(self, scattered: Scattered) -> dict[PartitionKey, Partition]:
        paths = self.template.paths([*scattered.rows, *(file.key for file in self.untouched)])
        earlier = defaultdict(list)
        for file in self.earlier:
            earlier[file.key].append(file)
        return {
            key: Partition(
                self._place(paths[key]),
                self.template.values(key),
                rows,
                scattered.bytes[key],
                earlier.get(key, ()),
            )
            for key, rows in scattered.rows.items()
        }

    def _shuffled(self, scan: Scan, writer: FileWriter, context: Context) -> Generator[DataFile, None, None]:
        partitioner = Partitioner(self.template, scan.table)
        shuffle = Shuffle(partitioner, writer.ordering, context.spill_store(), context.buffer_bytes)
        scattered = Scattered()
        for result in context.run([partial(shuffle.scatter, part) for part in scan.parts], scan.local):
            scattered.extend(result)
        written = 0
        if scattered.rows:
            shuffle = replace(shuffle, uniform=scattered.uniform or {})
            context.progress.stage(f"{self.plan.label}: writing", scattered.rows.total())
            tasks, large = gather.plan(
                shuffle, writer, scattered, self._partitions(scattered), context.workers.count
            )
            with closing(context.run(tasks)) as results:
                for file in chain.from_iterable(chain(results, (each.run(context) for each in large))):
                    written += file.rows
                    yield file
        elif not self.template.placeholders:
            yield from writer.journal.noted(writer.write(lambda: iter(()), self.whole))
        for name in scattered.files:
            shuffle.store.delete(name)
        if written != scattered.rows.total():
            raise AssertionError(f"{self.plan.label}: read {scattered.rows.total()} rows but wrote {written}")
