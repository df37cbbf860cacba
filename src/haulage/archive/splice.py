"""Joins the rows of one span, just read, to the rows that an export holds outside it.

An earlier row goes if it lies in the span, or if a row just read has its key. Only partitions that
lose or gain a row are read whole and written again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa

from haulage.archive.export_source import ExportSource, stored_scan
from haulage.archive.integrity import bundles
from haulage.archive.manifest import Manifest, TableEntry
from haulage.archive.scope.rows import Rows
from haulage.archive.scope.span import Span
from haulage.archive.scope.sql import ALWAYS
from haulage.archive.selection import Selected
from haulage.engine.read.feed import Feed, count_rows
from haulage.engine.sorting.spill import spool
from haulage.engine.tasks.context import Context
from haulage.engine.write.journal import DataFile, Journal
from haulage.engine.write.partitioner import Partitioner
from haulage.engine.write.table import TableWrite
from haulage.engine.write.template import PartitionKey
from haulage.errors import DataError, HaulageError
from haulage.job.read import Read
from haulage.results import some
from haulage.schema import Table
from haulage.source import Part, Scan, table_named
from haulage.storage import Store, sha256_of
from haulage.values.arrays import Numbers, flags
from haulage.values.expressions import keep_matching
from haulage.values.hashing import row_hashes
from haulage.values.sql_text import mentioned

_WHOLE = "run --update over all that the export spans"


class Splicer:
    def __init__(
        self, store: Store, earlier: Manifest, selected: Selected, journal: Journal, context: Context
    ) -> None:
        self.store, self.journal, self.context = store, journal, context
        source = ExportSource(store, earlier, Read(source=store.url()))
        self.entries = source.entries
        if gone := sorted(self.entries.keys() - {feed.label for feed in selected.feeds}):
            raise HaulageError(
                f"the source no longer has {some(gone)}, whose rows the export would lose; {_WHOLE}"
            )
        self.rows = Rows(source, earlier.catalog.tables, context)
        self.cut: dict[str, str] = selected.cut["time_columns"]
        for label, name in self.cut.items():
            if label not in self.entries or name not in self.entries[label].definition.names:
                raise HaulageError(f"the export has no {label}.{name} to tell the span by; {_WHOLE}")
        columns = {label: self.rows.tables[label].column(name) for label, name in self.cut.items()}
        rules = {table_named(name, columns) or "": rule for name, rule in selected.read.rules.items()}
        self.span = Span(self.rows, selected.read.since, str(selected.read.until), columns, rules)
        # The rows that are kept may need parents that the source no longer has.
        self.parents: set[str] = set()
        for _ in self.entries:
            self.parents |= {
                link.parent for link in self.rows.links if link.child in {*self.cut, *self.parents}
            }

    def splice(self, write: TableWrite) -> TableWrite:
        """The write of the partitions that change, which also lists the files of the others."""
        label, context = write.feed.label, self.context
        if label not in self.cut and label not in self.parents:
            return write
        entry = self.entries[label]
        fresh = self._read(write, entry.definition)
        key = self._key(entry.definition)
        partitioner = Partitioner(write.template, fresh.table)
        surveys = list(context.run([partial(_survey, part, partitioner, key) for part in fresh.parts]))
        outside = self.rows.sql.lacking(self.span.cut(label, ALWAYS)) if label in self.cut else None
        sieve = _Sieve(outside, key, _sorted([hashes for _, all_hashes in surveys for hashes in all_hashes]))
        touched = {()}.union(*(partitions for partitions, _ in surveys))  # () is a whole table
        unsure = [file for file in entry.files if file.key not in touched]
        context.progress.stage(f"{label}: finding the span", sum(file.rows for file in unsure))
        tasks = [partial(_losing, self.store, _with(entry, files), sieve) for files in bundles(unsure)]
        touched = touched.union(*context.run(tasks))
        checks = [
            partial(_checked, self.store, self.journal, files, [f.key in touched for f in files])
            for files in bundles(entry.files)
        ]
        untouched = [file for files in context.run(checks) for file in files]
        opened = [file for file in entry.files if file.key in touched]
        old = stored_scan(self.store, _with(entry, opened), entry.definition)
        parts = [*(_Sieved(part, sieve) for part in old.parts), *fresh.parts]
        scan = Scan(fresh.table, parts, sum(file.rows for file in opened) + (fresh.rows or 0))
        return replace(write, feed=_Spliced(write.feed, scan), untouched=untouched)

    def _read(self, write: TableWrite, held: Table) -> Scan:
        feed = write.feed
        if not feed.selection.columns:  # a value outside the span may have widened a column
            before = {
                (column.name, column.source_type): column for column in held.columns if column.source_type
            }
            feed.refit(
                [
                    replace(column, type=old.type, form=old.form, near=old.near)
                    for column in feed.stored.columns
                    if (old := before.get((column.name, column.source_type))) and old.form != "native"
                ]
            )
        self.context.progress.stage(feed.label, None)
        fresh = feed.consume(partial(spool, context=self.context), write.carried)
        for column in fresh.table.columns:
            if column.hidden:
                raise HaulageError(
                    f"the layout of {held.label} uses {column.name}, which the export lacks; {_WHOLE}"
                )
        if [(c.name, c.type, c.form) for c in fresh.table.columns] != [
            (c.name, c.type, c.form) for c in held.columns
        ]:
            raise HaulageError(f"the columns of {held.label} have changed since the export; {_WHOLE}")
        return fresh

    def _key(self, table: Table) -> Sequence[str]:
        """Empty where no row just read can stand for one outside the span."""
        if table.label in self.parents:
            referred = next(link.key.parent_columns for link in self.rows.links if link.parent == table.label)
            return table.key_columns or referred
        if not table.primary_key:
            return ()
        time = table.column(self.cut[table.label])
        is_fixed = time.name in table.primary_key.columns and pa.types.is_temporal(time.type)
        is_referred = any(link.parent == table.label for link in self.rows.links)
        return () if is_fixed and not is_referred else table.primary_key.columns


@dataclass(frozen=True)
class _Sieve:
    """Lets through the earlier rows that stay."""

    outside: str | None
    key: Sequence[str]
    fresh_keys: Numbers  # see `_hashes`; sorted

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        batch = keep_matching(batch, self.outside) if self.outside else batch
        if not len(batch) or not self.fresh_keys.size:
            return batch
        hashes = _hashes(batch, self.key)
        nearest = self.fresh_keys.take(self.fresh_keys[0].searchsorted(hashes[0]), axis=1, mode="clip")
        return batch.filter(flags((nearest != hashes).any(axis=0)))


@dataclass(frozen=True)
class _Sieved:
    part: Part
    sieve: _Sieve

    def batches(self) -> Iterator[pa.RecordBatch]:
        return filter(len, map(self.sieve, self.part.batches()))


class _Spliced(Feed):
    def __init__(self, feed: Feed, scan: Scan) -> None:
        super().__init__(feed.source, feed.stored, feed.selection, feed.context)
        self._scan = scan

    def scan(self, carried: Sequence[str] = ()) -> Scan:
        return self._scan


def _survey(
    part: Part, partitioner: Partitioner, key: Sequence[str]
) -> tuple[set[PartitionKey], list[Numbers]]:
    partitions: set[PartitionKey] = set()
    hashes = []
    for batch in filter(len, part.batches()):
        partitions.update(partitioner.group(batch)[1])
        hashes += [_hashes(batch, key)] if key else []
    return partitions, hashes


def _losing(store: Store, entry: TableEntry, sieve: _Sieve) -> set[PartitionKey]:
    """The partitions that lose a row. Only the columns that decide it are read."""
    table = entry.definition
    names = {*sieve.key, *mentioned(sieve.outside or "", table.names)} or {table.names[0]}
    narrow = replace(table, columns=tuple(column for column in table.columns if column.name in names))
    return {
        file.key
        for file in entry.files
        if count_rows(_Sieved(stored_scan(store, _with(entry, [file]), narrow), sieve)) != file.rows
    }


def _checked(
    store: Store, journal: Journal, files: Sequence[DataFile], are_opened: Sequence[bool]
) -> list[DataFile]:
    """The files that stay as they are. Damage to the others must not pass into a new file."""
    kept = []
    for file, is_opened in zip(files, are_opened, strict=True):
        if not is_opened and (adopted := journal.keep(file)):
            kept.append(adopted)
        elif not is_opened or sha256_of(store, file.path) != file.sha256:
            raise DataError(f"{store.url(file.path)} is damaged; {_WHOLE}")
    return kept


def _hashes(batch: pa.RecordBatch, key: Sequence[str]) -> Numbers:
    """Two rows of 64 bits for each key, since with one, two keys in a large table could agree by chance."""
    return np.stack([row_hashes([batch.column(name) for name in key], seed) for seed in (1, 2)])


def _sorted(hashes: Sequence[Numbers]) -> Numbers:
    joined: Numbers = np.concatenate([np.empty((2, 0), np.uint64), *hashes], axis=1)
    return joined[:, joined[0].argsort()].copy()  # each row contiguous


def _with(entry: TableEntry, files: Sequence[DataFile]) -> TableEntry:
    return msgspec.structs.replace(entry, files=list(files))
