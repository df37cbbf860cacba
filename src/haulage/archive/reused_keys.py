"""Refuses an update of one span in which a new row may have taken the key of a kept one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from haulage.archive.kept_schema import has_gone_back
from haulage.archive.keyset import KeySet, picked, without
from haulage.archive.row_identity import loosely_compared, unchanged_columns
from haulage.archive.scope.rows import Rows
from haulage.archive.scope.span import Span
from haulage.archive.update import ELSEWHERE
from haulage.engine.read.feed import Feed, count_rows
from haulage.engine.sorting.spill import spool
from haulage.errors import DataError
from haulage.job.scope import Rule
from haulage.results import count
from haulage.schema import TEXT, Catalog, Column, Table
from haulage.schema import Sequence as Counter
from haulage.source import Part, Scan
from haulage.sql.conditions import ALWAYS
from haulage.sql.names import literal


@dataclass(frozen=True)
class KeyReuse:
    """A database that hands out keys may give that of a purged row to a new one."""

    source: Rows
    earlier: Catalog  # the export's
    span: Span

    def refuse(self, feed: Feed, key: Sequence[str], replaced: Scan, new: Scan) -> None:
        """`replaced` are the export's rows from outside the span whose `key` is that of a `new` row."""
        origins, catalog = unchanged_columns(feed), feed.source.catalog()
        columns = [feed.stored.column(origins[name]) for name in key if name in origins]
        counted = [column for column in columns if column.identity or _counter(feed.label, column, catalog)]
        if not counted:
            return
        time = self.span.columns.get(feed.label)
        why = next(filter(None, (self._why_restarted(feed, column) for column in counted)), None)
        # In a table with no time, any change would look like reuse. So there only a restart counts.
        if not (time or why) or not (replaced := spool(replaced, feed.context)).rows:
            return
        same = [*key, time.name] if time else replaced.table.names
        lost = count_rows(without(replaced, KeySet.of(new, same, feed.context)))
        if lost and (why := why or self._why_reused(feed.stored)):
            raise DataError(
                f"the update would replace {count(lost, 'row')} of {feed.label} from outside the span by what "
                f"may be other rows with the same {', '.join(key)}: {why}. The export may hold the only copy, so "
                f"it was left as it is. To keep those rows, {ELSEWHERE}. Only if they are the same rows, add "
                "--allow-removal"
            )

    def _why_restarted(self, feed: Feed, column: Column) -> str | None:
        now = _counter(feed.label, column, feed.source.catalog())
        then = _counter(feed.label, column, self.earlier)
        if now and then and has_gone_back(now, then):
            return f"the counter of {column.name} has gone back"
        return None

    def _why_reused(self, table: Table) -> str | None:
        """For a counter that is no lower than it was."""
        if table.dialect == "sqlite" and "AUTOINCREMENT" not in table.traits:
            return "SQLite reuses the ids of deleted rows in a table with no AUTOINCREMENT"
        catalog = self.earlier
        if any((found := _counter(table.label, c, catalog)) and found.cycle for c in table.columns):
            return "its sequence cycles"
        if not self._has_older_rows(table.label):
            return "the source has no row from before the span, so its counter may have been restarted"
        return None

    def _has_older_rows(self, label: str) -> bool:
        rows, span = self.source, self.span
        if not span.since:
            return False
        columns = {name: rows.tables[name].column(column.name) for name, column in span.columns.items()}
        rules = {name: replace(span.rules.get(name, Rule()), null_time="drop") for name in columns}
        before = Span(rows, None, span.since.isoformat(), columns, rules)
        return bool(rows.named(label, before.cut(label, ALWAYS)))


def has_counted_key(table: Table, catalog: Catalog) -> bool:
    """Whether the database hands out the table's primary key, or a part of it."""
    return any(c.identity or _counter(table.label, c, catalog) for c in map(table.column, table.key_columns))


def _counter(label: str, column: Column, catalog: Catalog) -> Counter | None:
    for counter in catalog.sequences:
        is_drawn_on = counter.name and f"nextval({literal(counter.name)}" in (column.default or "")
        if counter.owner == (label, column.name) or is_drawn_on:
            return counter
    return None


def refuse_shared_prefixes(feed: Feed, held: Table, staying: Scan, new: Scan) -> None:
    """MySQL's primary key may compare only the start of a column. `staying` are the export's rows that stay."""
    if held.dialect != "mysql":
        return
    from haulage.databases.mysql.catalog import KEY_PREFIX

    matches = (re.fullmatch(KEY_PREFIX.format(r"(\d+)") + "(.*)", trait) for trait in held.traits)
    lengths = {found[2]: int(found[1]) for found in matches if found and found[2] in held.key_columns}
    if not lengths:
        return

    def shortened(scan: Scan) -> Scan:
        return replace(scan, parts=[_Shortened(part, lengths) for part in scan.parts])

    key = held.key_columns
    taken = KeySet.of(shortened(new), key, feed.context, loosely_compared(feed, key))
    if count_rows(picked(shortened(staying), taken)):
        raise DataError(
            f"a new row of {held.label} shares the start of its primary key with a kept one; {ELSEWHERE}"
        )


@dataclass(frozen=True)
class _Shortened:
    part: Part
    lengths: Mapping[str, int]  # by column

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self.part.batches():
            for name, length in self.lengths.items():
                cut = pc.utf8_slice_codeunits if batch[name].type == TEXT else pc.binary_slice
                batch = batch.set_column(
                    batch.schema.get_field_index(name), name, cut(batch[name], 0, length)
                )
            yield batch
