"""Joins the rows of one span, just read, to the rows that an export holds outside it.

An earlier row goes if it lies in the span, or if a row just read has its key. `rescue` finds the exceptions.
Rows with no key, or a NULL in it, are matched whole and counted, since they may have twins.
Only partitions that lose or gain a row are read whole and written again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from haulage.errors import DataError, HaulageError
from haulage.execution.context import Context
from haulage.execution.partitioning.partitioner import Partitioner
from haulage.execution.partitioning.template import PartitionKey
from haulage.execution.spill import spool
from haulage.exports.data_file import DataFile
from haulage.exports.integrity import bundles
from haulage.exports.manifest import Manifest, TableEntry
from haulage.exports.reading.source import ExportSource
from haulage.exports.update.held_span import HeldSpan
from haulage.exports.update.kept_schema import Columns, unique_columns
from haulage.exports.update.keyset import KeySet, joined, picked, surplus, without
from haulage.exports.update.outside_span import Rescuer
from haulage.exports.update.replaced_rows import Sieve, has_values, replaces_earlier
from haulage.exports.update.reused_keys import KeyReuse, Referrers, refuse_shared_prefixes
from haulage.exports.update.row_identity import matching_key, require_same_time
from haulage.exports.update.span import ELSEWHERE, Extent
from haulage.exports.update.table_splice import TableSplice, has_repeats, read_aside
from haulage.exports.writer.journal import Journal
from haulage.exports.writer.table import TableWrite
from haulage.job.read import Read
from haulage.plan.parts import count_rows
from haulage.plan.table_plan import TablePlan
from haulage.scope.rows import Link, Rows
from haulage.source import Part, table_named
from haulage.sql.conditions import ALWAYS
from haulage.storage import Store, sha256_of


class Splicer:
    def __init__(
        self, store: Store, earlier: Manifest, extent: Extent, journal: Journal, context: Context
    ) -> None:
        self.store, self.extent, self.journal, self.context = store, extent, journal, context
        selected = extent.read
        source = ExportSource(store, earlier, Read(source=store.url()))
        self.entries = source.entries
        self.rows = Rows(source, earlier.catalog.tables, context)
        self.cut: dict[str, str] = selected.cut.time_columns
        for label, name in self.cut.items():
            if label not in self.entries or name not in self.entries[label].definition.names:
                raise HaulageError(f"the export has no {label}.{name} to tell the span by; {ELSEWHERE}")
        for feed in selected.tables:
            if feed.label in self.cut:
                require_same_time(feed, self.cut[feed.label], self.rows, self._dating_link(feed.label))
        columns = {label: self.rows.tables[label].column(name) for label, name in self.cut.items()}
        rules = {table_named(name, columns) or "": rule for name, rule in selected.read.rules.items()}
        dialect = Rows(selected.source, selected.catalog.tables, context).sql.name
        self.span = HeldSpan(
            self.rows, selected.read.since, str(selected.read.until), columns, rules, dialect
        )
        self.reuse = KeyReuse(earlier.catalog, self.cut)
        dating = {label: link for label in self.cut if (link := self._dating_link(label))}
        self.rescuer = Rescuer(extent, self.cut, dating, context)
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
        tables = {w.plan.label: self._begin(w) for w in writes if w.plan.label in spliced}
        links = [link for link in self.rows.links if link.child in tables and link.parent in tables]
        self.rescuer.rescue(tables, links)
        for link in links:
            self._refuse_orphans(link, tables[link.child], tables[link.parent])
        for table in tables.values():
            self._refuse_reused_keys(table, tables, allow_removal)
        return [self._finish(tables[w.plan.label]) if w.plan.label in tables else w for w in writes]

    def _begin(self, write: TableWrite) -> TableSplice:
        label, context = write.plan.label, self.context
        entry = self.entries[label]
        context.progress.stage(label, None)
        fresh = read_aside(write.plan, write, entry.definition, context)
        inside = self.span.cut(label, ALWAYS) if label in self.cut else None
        table = TableSplice(
            self.store, context, write, entry, self._key(write.plan, entry), Sieve(inside), fresh
        )
        if not inside or self._is_parent(label):
            # Rows from outside the span come along as parents. With no key, they replace no earlier copy.
            is_matched = partial(replaces_earlier, table.key, Sieve(inside))
            if (others := spool(without(fresh, is_matched), context)).rows:
                others = surplus(others, table.stored(), context)
                table.new = spool(joined(picked(fresh, is_matched), others), context)
        table.replace_by_key(table.new)
        return table

    def _refuse_reused_keys(
        self, table: TableSplice, tables: Mapping[str, TableSplice], allow_removal: bool
    ) -> None:
        feed, held = table.write.plan, table.entry.definition
        refuse_shared_prefixes(feed, held, table.staying(held.key_columns), table.new)
        if allow_removal:
            return
        outside = without(table.opened_rows(), Sieve(table.sieve.inside))
        replaced = picked(outside, Sieve(None, table.sieve.replaced))
        if feed.label in self.cut:
            kept = without(table.stored(), Sieve(table.sieve.inside))
            survivors = partial(self.rescuer.survivors, table, table.key)
            self.reuse.refuse_dated(feed, table.key, replaced, table.new, kept, survivors)
            return
        referrers = []
        for link in self.rows.links:
            if link.parent == feed.label and (child := tables.get(link.child)):
                survivors = partial(self.rescuer.survivors, child, link.key.columns)
                staying = child.staying(link.key.columns)
                referrers.append(Referrers(link.key, child.stored(), staying, survivors))
        self.reuse.refuse_undated(feed, table.key, replaced, table.new, referrers)

    def _refuse_orphans(self, link: Link, child: TableSplice, parent: TableSplice) -> None:
        """A parent that is replaced by its key may no longer have another value that kept rows refer to."""
        context, ours, theirs = self.context, link.key.columns, link.key.parent_columns
        if set(theirs) <= set(parent.key) or not parent.key:
            return
        both = list(dict.fromkeys([*parent.key, *theirs]))
        going = picked(picked(parent.opened_rows(), parent.sieve), partial(has_values, theirs))
        gone = KeySet.of(without(going, KeySet.of(parent.new, both, context)), theirs, context)
        if gone and count_rows(picked(child.staying(ours), gone.on(ours))):
            raise DataError(
                f"rows of {link.child} from outside the span refer to a value of {link.parent} "
                f"({', '.join(theirs)}) that has changed since the export; {ELSEWHERE}"
            )

    def _is_parent(self, label: str) -> bool:
        """Whether a foreign key in the source refers to the table."""
        tables = self.extent.read.source.catalog().tables
        return any(key.parent == label for table in tables for key in table.foreign_keys)

    def _key(self, feed: TablePlan, entry: TableEntry) -> Sequence[str]:
        """Empty where no row just read can stand for one outside the span."""
        table = entry.definition
        key = matching_key(feed, table, partial(has_repeats, self.store, entry, self.context))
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

    def _dating_link(self, label: str) -> Link | None:
        """The foreign key by which the table's rows take their parents' time, if they do."""
        links = (link for link in self.rows.links if link.child == label and link.parent in self.cut)
        time = self.rows.tables[label].column(self.cut[label])
        if pa.types.is_temporal(time.near or time.type):
            return None
        return next((link for link in links if time.name in link.key.columns and link.parent != label), None)

    def _finish(self, table: TableSplice) -> TableWrite:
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
        self.repeated[entry.name] = [columns for columns in unique if table.is_repeated(columns)]
        old = without(table.opened_rows(), table.sieve)
        scan = replace(joined(old, new), table=new.table)
        return replace(write, plan=write.plan.with_rows(scan), untouched=untouched)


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
