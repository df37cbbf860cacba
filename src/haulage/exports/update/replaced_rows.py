"""Marks the rows of an export that an update of one span replaces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from haulage.arrow.arrays import Numbers, valid_mask
from haulage.arrow.expressions import evaluate
from haulage.arrow.masks import as_mask
from haulage.execution.partitioning.template import PartitionKey
from haulage.exports.manifest import TableEntry
from haulage.exports.reading.source import stored_scan
from haulage.exports.update.changes import with_files
from haulage.exports.update.keyset import KeySet, without
from haulage.plan.parts import count_rows
from haulage.schema import Table
from haulage.sql.references import mentioned
from haulage.storage import Store


@dataclass(frozen=True)
class Sieve:
    """A `Mask` of the earlier rows that go."""

    inside: str | None  # the condition for those in the span
    replaced: tuple[KeySet, ...] = ()  # the keys of the rows that were read
    spared: tuple[KeySet, ...] = ()  # rows in the span that stay, unless they are replaced
    entered: tuple[KeySet, ...] = ()  # rows that count as in the span, since their parent has moved into it

    def __call__(self, batch: pa.RecordBatch) -> Numbers:
        goes = as_mask(evaluate(batch, [self.inside])[0]) if self.inside else np.zeros(len(batch), bool)
        for keys in self.entered:
            goes = goes | keys(batch)
        for keys in self.spared:
            goes = goes & ~keys(batch)
        for keys in self.replaced:
            goes = goes | keys(batch)
        return goes

    def columns(self, table: Table) -> set[str]:
        keyed = (name for keys in (*self.replaced, *self.spared, *self.entered) for name in keys.columns)
        return {*keyed, *mentioned(self.inside or "", table.names)}


def has_values(columns: Sequence[str], batch: pa.RecordBatch) -> Numbers:
    has_all: Numbers = np.all([valid_mask(batch.column(name)) for name in columns], axis=0)
    return has_all


def replaces_earlier(key: Sequence[str], in_span: Sieve, batch: pa.RecordBatch) -> Numbers:
    """Marks the new rows whose earlier copies go: by their key, or since they are in the span."""
    return in_span(batch) | has_values(key, batch) if key else in_span(batch)


def narrowed(table: Table, names: set[str]) -> Table:
    return replace(table, columns=tuple(c for c in table.columns if c.name in names) or table.columns[:1])


def losing_partitions(store: Store, entry: TableEntry, sieve: Sieve) -> set[PartitionKey]:
    """The partitions that lose a row. Only the columns that decide it are read."""
    narrow = narrowed(entry.definition, sieve.columns(entry.definition))
    return {
        file.key
        for file in entry.files
        if count_rows(without(stored_scan(store, with_files(entry, [file]), narrow), sieve)) != file.rows
    }
