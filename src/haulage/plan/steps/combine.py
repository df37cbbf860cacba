"""Steps that bring rows together: several streams into one, and the rows of one key into one row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from haulage.arrow.arrays import Numbers, from_numpy, index_array, storage_of, to_numpy, valid_mask
from haulage.arrow.masks import as_mask
from haulage.arrow.normal import widest
from haulage.arrow.parse import Unparsable, is_number, parse
from haulage.arrow.text import to_text
from haulage.errors import DataError
from haulage.execution.context import Context
from haulage.execution.spill import as_batch
from haulage.plan.parts import in_order
from haulage.plan.projection import narrowed
from haulage.plan.steps.changes import each_batch
from haulage.plan.steps.lacking import lacking, partial_names
from haulage.plan.steps.rowwise import derived, reshaped, with_arrays
from haulage.schema import TEXT, Column, Table, type_name
from haulage.source import Scan
from haulage.sql.lists import split_list
from haulage.sql.names import quote_all

_SAMPLED, _MOSTLY = 2000, 0.8  # a key that is mostly new in so many rows repeats too little to hash


def in_turn(scans: Sequence[Scan], named: Table) -> Scan:
    """The rows of each scan, under all of their columns. A row is NULL in those that its scan lacks.

    Such a column is partial, so that a load does not take those NULLs for values.
    """
    namesakes: dict[str, list[Column]] = {}
    for column in (column for scan in scans for column in scan.table.columns):
        namesakes.setdefault(column.name, []).append(column)
    table = replace(named, columns=tuple(_common(columns) for columns in namesakes.values()))
    parts = [part for scan in scans for part in each_batch(scan, table, partial(_conform, table)).parts]
    joined = Scan(table, parts, sum(scan.rows or 0 for scan in scans), any(scan.local for scan in scans))
    whole = [set(scan.table.names) - partial_names(scan.table) for scan in scans if scan.parts]
    return lacking(joined, [name for name in table.names if not all(name in names for names in whole)])


def common_type(kinds: Sequence[pa.DataType]) -> pa.DataType | None:
    """The type of them all, text if one is text, or the widest of several kinds of number."""
    if all(kind == kinds[0] for kind in kinds):
        return kinds[0]
    if TEXT in kinds:
        return TEXT
    return widest(kinds) if all(map(is_number, kinds)) else None


def _common(columns: list[Column]) -> Column:
    name = columns[0].name
    real = [column for column in columns if column.pinned or not column.hidden] or columns
    if len({column.hidden for column in real}) > 1:
        raise DataError(f"{name!r} is a column in one stream and metadata in another; rename one")
    if (kind := common_type([column.type for column in real])) is None:
        kinds = " and ".join(dict.fromkeys(type_name(column.type) for column in real))
        raise DataError(f"{name!r} is {kinds} in different streams; give it one type with derive")
    column = Column(name, kind, hidden=real[0].hidden, pinned=real[0].pinned)
    if len({(each.form, each.near) for each in real}) == 1:
        return replace(column, form=real[0].form, near=real[0].near)
    return column


def _conform(table: Table, batch: pa.RecordBatch) -> pa.RecordBatch:
    arrays = {}
    for column in table.columns:
        if column.name in batch.schema.names and batch.column(column.name).type != column.type:
            text = to_text(batch.column(column.name))
            try:
                arrays[column.name] = parse(text, column.type)
            except Unparsable as error:
                raise DataError(
                    f"{column.name!r} has different types in the streams, and {text[error.position].as_py()} "
                    f"{error.reason}; give it one type with derive"
                ) from None
    return with_arrays(batch, table, arrays)


def merged(scan: Scan, key: str, context: Context) -> Scan:
    """Rows with a NULL in their key belong to no other, and pass as they are."""
    table = narrowed(scan.table, set(scan.table.names))
    keys = {f"#merge {number}": sql for number, sql in enumerate(split_list(key))}
    scan = derived(scan, keys, hidden=True)
    scan = each_batch(scan, scan.table, partial(_thinned, tuple(keys)))
    part = _Merged(in_order(scan, quote_all(keys), context), tuple(keys))
    return replace(reshaped(replace(scan, parts=[part], rows=None), table.columns), table=table)


def _thinned(keys: tuple[str, ...], batch: pa.RecordBatch) -> pa.RecordBatch:
    """Where keys repeat a lot, merging each batch first leaves far fewer rows to sort."""
    groups, alone = np.zeros(len(batch), np.int64), np.zeros(len(batch), np.bool_)
    for key in map(storage_of, batch.select(keys).columns):
        sample = key[:_SAMPLED]
        if pa.types.is_floating(key.type) or len(sample.unique()) > len(sample) * _MOSTLY:
            return batch  # a hash would tell 0.0 from -0.0, and take every NaN for the same
        codes = key.dictionary_encode(null_encoding="encode")
        groups = _numbered(groups * len(codes.dictionary) + to_numpy(codes.indices, np.int32))
        alone |= ~valid_mask(key)
    return _last_values(batch, _numbered(np.where(alone, -1 - np.arange(len(batch)), groups)))


def _numbered(values: Numbers) -> Numbers:
    """Equal values get one number, from 0 in the order in which they first come."""
    return to_numpy(index_array(values).dictionary_encode().indices, np.int32).astype(np.int64)


@dataclass(frozen=True)
class _Merged:
    ordered: Scan
    keys: tuple[str, ...]

    def batches(self) -> Iterator[pa.RecordBatch]:
        unfinished: list[pa.RecordBatch] = []  # the last key's row so far, since the next batch may add to it
        for batch in self.ordered.batches():
            rows = self._collapse(as_batch(pa.Table.from_batches([*unfinished, batch])))
            unfinished = [rows.slice(len(rows) - 1)]
            yield rows.slice(0, len(rows) - 1)
        yield from unfinished

    def _collapse(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        continues = np.ones(len(rows) - 1, np.bool_)
        for key in map(storage_of, rows.select(self.keys).columns):
            continues &= as_mask(pc.equal(key[1:], key[:-1]))
        return _last_values(rows, np.cumsum(np.append(False, ~continues))) if continues.any() else rows


def _last_values(rows: pa.RecordBatch, groups: Numbers) -> pa.RecordBatch:
    """A row for each group, with each column's last value that is not NULL."""

    def last_places(candidates: Numbers) -> pa.Array:
        places = np.full(groups.max() + 1, -1)
        np.maximum.at(places, groups[candidates], candidates)
        return from_numpy(pa.int64(), places, places >= 0)

    of_rows = last_places(np.arange(len(rows)))
    arrays = [
        array.take(last_places(np.flatnonzero(valid_mask(array))) if array.null_count else of_rows)
        for array in rows.columns
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=rows.schema)
