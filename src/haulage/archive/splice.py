"""Joins the rows of one span, just read, to the rows that an export holds outside it.

An earlier row goes if it lies in the span, or if a row just read has its key. Two kinds of row are then
rescued: those whose time has moved out of the span, and the parents that the remaining rows need.
Rows that take their time from a parent cross the span's edge with it, all together.
Rows with no key, or a NULL in it, are matched whole and counted, since they may have twins.
Only partitions that lose or gain a row are read whole and written again.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import pyarrow as pa

from haulage.archive.changes import with_files
from haulage.archive.export_source import ExportSource, stored_scan
from haulage.archive.held_span import HeldSpan
from haulage.archive.integrity import bundles
from haulage.archive.kept_schema import Columns, unique_columns
from haulage.archive.keyset import KeySet, joined, picked, surplus, without
from haulage.archive.manifest import Manifest, TableEntry
from haulage.archive.reused_keys import KeyReuse, Referrers, refuse_shared_prefixes
from haulage.archive.row_identity import Respellings, loosely_compared, matching_key, require_same_time
from haulage.archive.scope.rows import SHORT_LIST, Link, Rows
from haulage.archive.selection import Selected
from haulage.archive.sieve import Sieve, has_values, losing_partitions, narrowed, replaces_earlier
from haulage.archive.update import ELSEWHERE, Extent, all_of_time
from haulage.databases.dialect import dialect_of
from haulage.engine.compare.differences import compare
from haulage.engine.read.feed import Feed, count_rows
from haulage.engine.sorting.spill import spool
from haulage.engine.tasks.context import Context
from haulage.engine.write.journal import DataFile, Journal
from haulage.engine.write.partitioner import Partitioner
from haulage.engine.write.table import TableWrite
from haulage.engine.write.template import PartitionKey
from haulage.errors import DataError, HaulageError
from haulage.job.read import Read
from haulage.schema import TEXT, UUID, Table
from haulage.source import Part, Scan, table_named
from haulage.sql.conditions import ALWAYS, each_of, enclosed
from haulage.storage import Store, sha256_of
from haulage.values.json_sql.kinds import kinds_in


@dataclass
class _Splice:
    """The work on one table."""

    write: TableWrite
    entry: TableEntry
    key: Sequence[str]  # by which a row that is read replaces earlier ones; empty if nothing tells
    sieve: Sieve
    new: Scan  # all that was read from the source, set aside
    rescued: list[Scan] = field(default_factory=list)  # those of them that are from outside the span
    opened: set[PartitionKey] = field(default_factory=set)  # the partitions that lose a row


class Splicer:
    def __init__(
        self, store: Store, earlier: Manifest, extent: Extent, journal: Journal, context: Context
    ) -> None:
        self.store, self.extent, self.journal, self.context = store, extent, journal, context
        selected = extent.read
        source = ExportSource(store, earlier, Read(source=store.url()))
        self.entries = source.entries
        self.rows = Rows(source, earlier.catalog.tables, context)
        self.cut: dict[str, str] = selected.cut["time_columns"]
        for label, name in self.cut.items():
            if label not in self.entries or name not in self.entries[label].definition.names:
                raise HaulageError(f"the export has no {label}.{name} to tell the span by; {ELSEWHERE}")
        for feed in selected.feeds:
            if feed.label in self.cut:
                require_same_time(feed, self.cut[feed.label], self.rows, self._dating_link(feed.label))
        columns = {label: self.rows.tables[label].column(name) for label, name in self.cut.items()}
        rules = {table_named(name, columns) or "": rule for name, rule in selected.read.rules.items()}
        dialect = Rows(selected.source, selected.catalog.tables, context).sql.name
        self.span = HeldSpan(
            self.rows, selected.read.since, str(selected.read.until), columns, rules, dialect
        )
        self.reuse = KeyReuse(earlier.catalog, self.cut)
        self.repeated: dict[str, list[Columns]] = {}  # by spliced table: what is no longer unique
        # The rows that are kept may need parents that the source no longer has.
        self.parents: set[str] = set()
        for _ in self.entries:
            self.parents |= {
                link.parent for link in self.rows.links if link.child in {*self.cut, *self.parents}
            }

    def splice(self, writes: Sequence[TableWrite], allow_removal: bool = False) -> list[TableWrite]:
        """The writes of the partitions that change, which also list the files of the others."""
        spliced = self.cut.keys() | self.parents
        tables = {w.feed.label: self._begin(w) for w in writes if w.feed.label in spliced}
        for label, table in tables.items():
            link = self._dating_link(label) if label in self.cut else None
            if label in self.cut and not (link and link.parent in tables):
                self._rescue_moved(table)
                in_span = picked(table.new, Sieve(table.sieve.inside))
                self._move_children(table, in_span, Scan(table.new.table, [], 0), tables)
        links = [link for link in self.rows.links if link.child in tables and link.parent in tables]
        rescued = 1
        while rescued:  # a parent that is rescued may need parents of its own
            rescued = sum(self._rescue_parents(k, tables[k.child], tables[k.parent]) for k in links)
        for link in links:
            self._refuse_orphans(link, tables[link.child], tables[link.parent])
        for table in tables.values():
            self._refuse_reused_keys(table, tables, allow_removal)
        return [self._finish(tables[w.feed.label]) if w.feed.label in tables else w for w in writes]

    def _begin(self, write: TableWrite) -> _Splice:
        label, context = write.feed.label, self.context
        entry = self.entries[label]
        context.progress.stage(label, None)
        fresh = self._read(write.feed, write, entry.definition)
        inside = self.span.cut(label, ALWAYS) if label in self.cut else None
        table = _Splice(write, entry, self._key(write.feed, entry), Sieve(inside), fresh)
        if not inside or self._is_parent(label):
            # Rows from outside the span come along as parents. With no key, they replace no earlier copy.
            is_matched = partial(replaces_earlier, table.key, Sieve(inside))
            if (others := spool(without(fresh, is_matched), context)).rows:
                others = surplus(others, self._stored(table), context)
                table.new = spool(joined(picked(fresh, is_matched), others), context)
        self._replace(table, table.new)
        return table

    def _refuse_reused_keys(self, table: _Splice, tables: Mapping[str, _Splice], allow_removal: bool) -> None:
        feed, held = table.write.feed, table.entry.definition
        refuse_shared_prefixes(feed, held, self._staying(table, held.key_columns), table.new)
        if allow_removal:
            return
        outside = without(self._opened_rows(table), Sieve(table.sieve.inside))
        replaced = picked(outside, Sieve(None, table.sieve.replaced))
        if feed.label in self.cut:
            kept = without(self._stored(table), Sieve(table.sieve.inside))
            survivors = partial(self._survivors, table, table.key)
            self.reuse.refuse_dated(feed, table.key, replaced, table.new, kept, survivors)
            return
        referrers = []
        for link in self.rows.links:
            if link.parent == feed.label and (child := tables.get(link.child)):
                survivors = partial(self._survivors, child, link.key.columns)
                staying = self._staying(child, link.key.columns)
                referrers.append(Referrers(link.key, self._stored(child), staying, survivors))
        self.reuse.refuse_undated(feed, table.key, replaced, table.new, referrers)

    def _survivors(self, table: _Splice, columns: Sequence[str], rows: Scan) -> Scan:
        """Those of these earlier rows that the source still has, unchanged. It is asked by `columns`."""
        found = self._fetch(self._unbounded, table, columns, rows, columns)
        return picked(rows, KeySet.of(found, rows.table.names, self.context))

    def _refuse_orphans(self, link: Link, child: _Splice, parent: _Splice) -> None:
        """A parent that is replaced by its key may no longer have another value that kept rows refer to."""
        context, ours, theirs = self.context, link.key.columns, link.key.parent_columns
        if set(theirs) <= set(parent.key) or not parent.key:
            return
        both = list(dict.fromkeys([*parent.key, *theirs]))
        going = picked(picked(self._opened_rows(parent), parent.sieve), partial(has_values, theirs))
        gone = KeySet.of(without(going, KeySet.of(parent.new, both, context)), theirs, context)
        if gone and count_rows(picked(self._staying(child, ours), gone.on(ours))):
            raise DataError(
                f"rows of {link.child} from outside the span refer to a value of {link.parent} "
                f"({', '.join(theirs)}) that has changed since the export; {ELSEWHERE}"
            )

    def _is_parent(self, label: str) -> bool:
        """Whether a foreign key in the source refers to the table."""
        tables = self.extent.read.source.catalog().tables
        return any(key.parent == label for table in tables for key in table.foreign_keys)

    def _replace(self, table: _Splice, rows: Scan) -> None:
        """Makes the earlier rows with the keys of these go."""
        if table.key:
            rows = picked(rows, partial(has_values, table.key))
            replaced = [KeySet.of(rows, table.key, self.context)]
            if respellings := self._respellings(table):
                replaced.append(respellings.between(self._stored(table, table.key), rows)[0])
            table.sieve = replace(table.sieve, replaced=(*table.sieve.replaced, *filter(None, replaced)))
        self._open(table)

    def _respellings(self, table: _Splice) -> Respellings | None:
        """None if only the same values make the same key."""
        loose = loosely_compared(table.write.feed, table.key)
        return Respellings(table.write.feed, table.key, loose) if loose else None

    def _stored(self, table: _Splice, columns: Iterable[str] = ()) -> Scan:
        """The earlier rows: these columns of them, or else all."""
        held = table.entry.definition
        return stored_scan(self.store, table.entry, narrowed(held, set(columns or held.names)))

    def _open(self, table: _Splice) -> None:
        """Finds the partitions that lose a row."""
        entry, context = table.entry, self.context
        unsure = [file for file in entry.files if file.key not in table.opened]
        context.progress.stage(f"{entry.name}: finding the span", sum(file.rows for file in unsure))
        tasks = [
            partial(losing_partitions, self.store, with_files(entry, files), table.sieve)
            for files in bundles(unsure)
        ]
        table.opened.update(*context.run(tasks))

    def _read(self, feed: Feed, write: TableWrite, held: Table, keys: KeySet | None = None) -> Scan:
        """The feed's rows, or those with these keys, set aside in the types that the export has."""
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

        def set_aside(scan: Scan) -> Scan:
            return spool(picked(scan, keys) if keys else scan, self.context)

        fresh = feed.consume(set_aside, write.carried)
        if address := next(iter(kinds_in(fresh.table.columns)), None):
            raise HaulageError(
                f"the layout of {held.label} computes with {address.label}, whose type depends on all of its "
                f"values, so one span cannot be updated alone. Export to another folder, with a cast in the "
                f"layout, as in CAST({address.label} AS BIGINT)"
            )
        for column in fresh.table.columns:
            if column.hidden:
                raise HaulageError(
                    f"the layout of {held.label} uses {column.name}, which the export lacks; {ELSEWHERE}"
                )
        is_same = [(c.name, c.type, c.form) for c in fresh.table.columns] == [
            (c.name, c.type, c.form) for c in held.columns
        ]
        if not is_same and (fresh.rows or not keys):
            raise HaulageError(f"the columns of {held.label} have changed since the export; {ELSEWHERE}")
        return fresh

    def _key(self, feed: Feed, entry: TableEntry) -> Sequence[str]:
        """Empty where no row just read can stand for one outside the span."""
        table = entry.definition
        key = matching_key(feed, table, lambda columns: self._has_repeats(entry, columns))
        referred = [link.key.parent_columns for link in self.rows.links if link.parent == table.label]
        if table.label not in self.cut:  # all of its rows are read, so they can be replaced in groups
            return key or referred[0]
        if referred or self._is_parent(table.label):  # whose rows may come along from outside the span
            return key
        time = table.column(self.cut[table.label])
        if pa.types.is_temporal(time.near or time.type):
            return () if time.name in key and time.form == "native" else key
        # Keyless rows that take their parent's time move with it, and so are replaced as a group.
        link = self._dating_link(table.label)
        return key or (link.key.columns if link else ())

    def _has_repeats(self, entry: TableEntry, columns: Columns) -> bool:
        rows = stored_scan(self.store, entry, narrowed(entry.definition, set(columns)))
        return KeySet.of(picked(rows, partial(has_values, columns)), columns, self.context).has_repeats

    def _dating_link(self, label: str) -> Link | None:
        """The foreign key by which the table's rows take their parents' time, if they do."""
        links = (link for link in self.rows.links if link.child == label and link.parent in self.cut)
        time = self.rows.tables[label].column(self.cut[label])
        if pa.types.is_temporal(time.near or time.type):
            return None
        return next((link for link in links if time.name in link.key.columns and link.parent != label), None)

    def _opened_rows(self, table: _Splice) -> Scan:
        files = [file for file in table.entry.files if file.key in table.opened]
        return stored_scan(self.store, with_files(table.entry, files), table.entry.definition)

    def _staying(self, table: _Splice, columns: Sequence[str]) -> Scan:
        """These columns of the earlier rows that stay."""
        return without(
            self._stored(table, {*columns, *table.sieve.columns(table.entry.definition)}), table.sieve
        )

    def _is_repeated(self, table: _Splice, columns: Columns) -> bool:
        """Whether a row that was read may have the unique value of one that stays."""
        if not columns:  # an index on expressions, in the source's own SQL
            return True
        nulls_count = any(k.columns == columns and not k.nulls_distinct for k in table.entry.definition.keys)
        if table.key and set(table.key) <= set(columns) and not nulls_count:
            return False
        loose = loosely_compared(table.write.feed, columns)
        new = table.new if nulls_count else picked(table.new, partial(has_values, columns))
        keys = KeySet.of(new, columns, self.context, loose)
        return bool(keys and KeySet.of(picked(self._staying(table, columns), keys), columns, self.context))

    def _leaving(self, table: _Splice) -> Scan:
        """The earlier rows that go with no row in their place, set aside."""
        rows = picked(self._opened_rows(table), table.sieve)
        for keys in table.sieve.replaced:
            rows = without(rows, keys)
        return spool(rows, self.context)

    def _move_children(
        self, parent: _Splice, in_span: Scan, carried: Scan, tables: Mapping[str, _Splice]
    ) -> None:
        """Where a row has crossed the span's edge, replaces all that take their time from it, at any depth.

        `in_span` are those of the parent's new rows that are in the span now, and `carried` those that
        have just crossed with a parent of their own.
        """
        context, sieve = self.context, parent.sieve
        for label, child in tables.items():
            link = self._dating_link(label) if label in self.cut else None
            if not link or link.parent != parent.entry.name:
                continue
            ours, theirs = link.key.columns, link.key.parent_columns
            is_inside = KeySet.of(in_span, theirs, context)
            is_outside = KeySet.of(without(parent.new, is_inside), theirs, context)
            going = picked(self._opened_rows(parent), sieve)
            left = picked(picked(going, Sieve(sieve.inside)), is_outside)
            entered = picked(without(going, Sieve(sieve.inside)), Sieve(None, (is_inside, *sieve.entered)))
            entered = spool(picked(entered, partial(has_values, theirs)), context)
            if entered.rows:
                child.sieve = replace(child.sieve, entered=(KeySet.of(entered, theirs, context).on(ours),))
                self._open(child)
            moved = spool(
                joined(entered, picked(joined(left, carried), partial(has_values, theirs))), context
            )
            found = Scan(child.new.table, [], 0)
            if moved.rows:
                found = self._fetch(self._unbounded, child, ours, moved, theirs)
                self._add(child, found)
            self._rescue_moved(child)
            self._move_children(child, picked(child.new, is_inside.on(ours)), found, tables)

    def _rescue_moved(self, table: _Splice) -> None:
        """Adds, as the source has them now, the rows whose time has moved out of the span."""
        label, leaving = table.entry.name, self._leaving(table)
        if not leaving.rows:
            return
        if table.key and (self.cut[label] not in table.key or self._dating_link(label)):
            has_key = partial(has_values, table.key)
            self._rescue_by_key(table, picked(leaving, has_key))
            leaving = spool(without(leaving, has_key), self.context)
        if leaving.rows:
            self._rescue_lookalikes(table, leaving)

    def _rescue_by_key(self, table: _Splice, leaving: Scan) -> None:
        key, respellings = table.key, self._respellings(table)
        found = self._fetch(
            self._unbounded, table, key, leaving, key, respellings.loose if respellings else None
        )
        if respellings:
            same, respelled = KeySet.of(leaving, key, self.context), respellings.between(leaving, found)[1]
            found = joined(picked(found, same), picked(without(found, same), respelled))
        self._add(table, found)

    def _rescue_lookalikes(self, table: _Splice, leaving: Scan) -> None:
        """With no key, a moved row is one that the export lacks, and that differs only in its time.

        With a key that includes the time, it may differ in anything but the rest of that key.
        That may be chance, but then it is still a row of the source that the export stands for.
        """
        context, label = self.context, table.entry.name
        others = [name for name in leaving.table.names if name != self.cut[label]]
        counts = compare(leaving, table.new, (), context, kinds=("extra",)).counts  # unlike hashes, bounded
        if not counts:
            return
        leaving = spool(surplus(leaving, table.new, context), context)
        key = table.key or matching_key(
            table.write.feed, table.entry.definition, partial(self._has_repeats, table.entry)
        )
        if self.cut[label] in key and len(key) > 1:
            found = self._moved_within_key(table, key, leaving, others)
        elif others:
            found = self._fetch(self.extent.held, table, others, leaving, others)
        else:  # the table has only a time, so any row may be one
            feed = next(feed for feed in self.extent.held.feeds if feed.label == label)
            found = self._read(feed, table.write, table.entry.definition)
        if not found.rows:
            return
        table.key = key  # one that includes the time still says which earlier row a rescued one replaces
        self._add(table, without(found, Sieve(table.sieve.inside)))

    def _moved_within_key(
        self, table: _Splice, key: Sequence[str], leaving: Scan, others: Sequence[str]
    ) -> Scan:
        """The source's rows that share the rest of their key with one that left, and are new or its lookalike."""
        context, rest = self.context, [name for name in key if name != self.cut[table.entry.name]]
        leaving = spool(without(leaving, KeySet.of(table.new, key, context)), context)
        found = self._fetch(self.extent.held, table, rest, leaving, rest)
        alike = KeySet.of(leaving, others, context)
        held = KeySet.of(picked(self._stored(table, key), KeySet.of(found, key, context)), key, context)
        return spool(joined(picked(found, alike), without(without(found, alike), held)), context)

    def _rescue_parents(self, link: Link, child: _Splice, parent: _Splice) -> bool:
        """Keeps or adds the parents that the child's rows would lack. True if there were any."""
        context, ours, theirs = self.context, link.key.columns, link.key.parent_columns
        is_rescued = False
        for rows in list(child.rescued):
            known = KeySet.of(picked(parent.new, KeySet.of(rows, ours, context).on(theirs)), theirs, context)
            orphans = spool(without(rows, known.on(ours)), context)
            is_rescued |= self._add(parent, self._fetch(self._unbounded, parent, theirs, orphans, ours))
        if link.parent not in self.cut:
            return is_rescued
        going = self._leaving(parent)
        if going.rows and not parent.key:  # these were read again
            going = without(going, KeySet.of(parent.new, theirs, context))
        if not (leaving := KeySet.of(going, theirs, context)):
            return is_rescued
        if needed := KeySet.of(picked(self._staying(child, ours), leaving.on(ours)), ours, context):
            parent.sieve = replace(parent.sieve, spared=(*parent.sieve.spared, needed.on(theirs)))
        return is_rescued or bool(needed)

    @cached_property
    def _unbounded(self) -> Selected:
        return all_of_time(self.extent.read)

    def _fetch(
        self,
        selected: Selected,
        table: _Splice,
        columns: Sequence[str],
        rows: Scan,
        keyed_by: Sequence[str],
        loose: Mapping[str, bool] | None = None,
    ) -> Scan:
        """The table's selected rows whose `columns` equal `keyed_by` in one of these `rows`."""
        keys = KeySet.of(rows, keyed_by, self.context, loose).on(columns)
        feed = next((feed for feed in selected.feeds if feed.label == table.entry.name), None)
        if not (keys and feed):
            return Scan(table.new.table, [], 0)
        if listed := _listed(feed, rows, zip(columns, keyed_by, strict=True)):
            where = feed.selection.where
            feed = feed.reselected(where=each_of(where and enclosed(where), listed))
        return self._read(feed, table.write, table.entry.definition, keys)

    def _add(self, table: _Splice, rows: Scan) -> bool:
        """Adds those of these rows from outside the span that are not there yet. True if there were any."""
        for keys in table.sieve.replaced:
            rows = without(rows, keys)
        has_key = partial(replaces_earlier, table.key, Sieve(None))
        held = joined(without(self._stored(table), table.sieve), table.new)
        rows = joined(picked(rows, has_key), surplus(without(rows, has_key), held, self.context))
        if not (rows := spool(rows, self.context)).rows:
            return False
        table.rescued.append(rows)
        table.new = joined(table.new, rows)
        if table.key:
            self._replace(table, rows)
        return True

    def _finish(self, table: _Splice) -> TableWrite:
        write, entry, new, context = table.write, table.entry, table.new, self.context
        partitioner = Partitioner(write.template, new.table)
        table.opened.add(())  # a whole table
        table.opened.update(*context.run([partial(_partitions, part, partitioner) for part in new.parts]))
        checks = [
            partial(_checked, self.store, self.journal, files, [f.key in table.opened for f in files])
            for files in bundles(entry.files)
        ]
        untouched = [file for files in context.run(checks) for file in files]
        unique = unique_columns(entry.definition)
        self.repeated[entry.name] = [columns for columns in unique if self._is_repeated(table, columns)]
        old = without(self._opened_rows(table), table.sieve)
        scan = replace(joined(old, new), table=new.table)
        return replace(write, feed=_Spliced(write.feed, scan), untouched=untouched)


class _Spliced(Feed):
    def __init__(self, feed: Feed, scan: Scan) -> None:
        super().__init__(feed.source, feed.stored, feed.selection, feed.context)
        self._scan = scan

    def scan(self, carried: Sequence[str] = ()) -> Scan:
        return self._scan


def _listed(feed: Feed, rows: Scan, pairs: Iterable[tuple[str, str]]) -> str | None:
    """A condition that spares the source from sending all of its rows. None if there is no short, sure one.

    Each of `pairs` is a column of the feed, and the column of `rows` that has the wanted values.
    """
    if feed.selection.columns or feed.selection.schema or (rows.rows or 0) > SHORT_LIST:
        return None
    sql = dialect_of(feed.stored.dialect if feed.source.filters else "duckdb")
    for name, wanted in pairs:
        column = rows.table.column(wanted)
        is_text = column.type == TEXT and sql.name in ("sqlite", "duckdb")  # a server's may be any type
        is_plain = pa.types.is_integer(column.type) or column.type == UUID or is_text
        if is_plain and column.form == "native" and feed.stored.column(name).type == column.type:
            values = {value for batch in rows.batches() for value in batch.column(wanted).to_pylist()}
            if None not in values:
                return sql.among([name], {(sql.value(value),) for value in values})
    return None


def _partitions(part: Part, partitioner: Partitioner) -> set[PartitionKey]:
    return {key for batch in filter(len, part.batches()) for key in partitioner.group(batch)[1]}


def _checked(
    store: Store, journal: Journal, files: Sequence[DataFile], are_opened: Sequence[bool]
) -> list[DataFile]:
    """The files that stay as they are. Damage to the others must not pass into a new file."""
    kept = []
    for file, is_opened in zip(files, are_opened, strict=True):
        if not is_opened and (adopted := journal.keep(file)):
            kept.append(adopted)
        elif not is_opened or sha256_of(store, file.path) != file.sha256:
            raise DataError(f"{store.url(file.path)} is damaged; restore it from a copy, or {ELSEWHERE}")
    return kept
