"""The tables in the target that hold one table's rows until the merge."""

from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from haulage.databases import OWN_PREFIX
from haulage.databases.target import Target, short_name
from haulage.load.ledger import HASH
from haulage.load.plan import Plan
from haulage.schema import TEXT, Column, Key, Table

NUMBER = f"{OWN_PREFIX}_number"  # see ROW_BITS
DELETES = f"{OWN_PREFIX}_deletes"  # above 0: the row only names a key to delete. Below: a step's own mark
ORIGIN = f"{OWN_PREFIX}_origin"  # see origins.py
REJECTED = -9  # as DELETES: the row stands only for the key of a rejected one, to supersede earlier versions
_LISTED = {"part": pa.int64(), "number": pa.int64(), "digest": TEXT}  # of each chunk
_MERGED = -1  # in place of a part


class NeedsRowNumbers(Exception):
    """A bare stage broke a constraint of its table, and cannot tell which rows did. It is staged again."""


@dataclass(frozen=True)
class Stage:
    table: Table
    chunks: Table | None  # lists those that have committed. None: it is brief, and a rerun fills it anew
    doubtful: Table | None  # see `Held`
    home: Table  # where the stages of its table are kept, and what their names begin with
    label: str  # of the table that it serves
    is_bare: bool  # it has only the new table's own columns, and will become that table

    @classmethod
    def of(cls, plan: Plan, target: Target, *, is_bare: bool, may_be_brief: bool, has_doubts: bool) -> Self:
        prefix = f"{OWN_PREFIX}_stage_{short_name(plan.table.label)[:12]}_"
        home = Table(prefix, (), target.work.namespace(plan.table))
        is_brief = may_be_brief and not target.work.existed(home)
        space = (is_brief and not is_bare and target.work.temporary_namespace()) or home.namespace
        columns = _columns(plan, target, is_bare)
        key, traits = (plan.table.primary_key, plan.table.traits) if is_bare else (Key((NUMBER,)), ())
        name = prefix + short_name(repr((columns, key, traits)))[:12]
        listed = tuple(map(target.types.work_column, _LISTED, _LISTED.values()))
        chunks = Table(f"{name}_chunks", listed, space, unique_keys=(Key(("part", "number")),))
        keys = tuple(column for column in columns if column.name in plan.key)
        return cls(
            table=Table(name, tuple(columns), space, primary_key=key, traits=traits),
            chunks=None if is_brief else chunks,
            doubtful=Table(f"{name}_keys", keys, home.namespace) if has_doubts else None,
            home=home,
            label=plan.table.label,
            is_bare=is_bare,
        )

    def open(self, target: Target, keep: bool) -> None:
        """Makes the stage, unless an earlier run left this very one. Drops the table's other stages."""
        create = target.swap_in.create_stage if self.is_bare and target.swap_in else target.work.create_stage
        if not self.chunks:  # only a table with no earlier stage gets a brief one
            create(self.table)
            return
        found, wanted = set(target.catalog.names_like(self.home)), {self.table.name, self.chunks.name}
        keep = keep and wanted <= found and not self.is_merged(target)
        for name in sorted(found - wanted if keep else found, reverse=True):  # lists of chunks go first
            target.work.drop(replace(self.home, name=name))
        if not keep:
            create(self.table)
            (target.work.create_durable if self.is_bare else target.work.create_stage)(self.chunks)

    def listing_sql(self, target: Target, part: int, number: int, digest: str = "") -> str | None:
        """The statement that lists a chunk, if this stage has a list."""
        if not self.chunks:
            return None
        return f"INSERT INTO {target.sql.name(self.chunks)} VALUES ({part}, {number}, '{digest}')"

    def digests(self, target: Target, part: int) -> dict[int, str]:
        """Of the chunks that are there, by their number."""
        if not self.chunks:
            return {}
        columns, chunks = target.sql.quote_all(["number", "digest"]), target.sql.name(self.chunks)
        return dict(
            target.session.fetch(f"SELECT {columns} FROM {chunks} WHERE {target.sql.quote('part')} = {part}")
        )

    def holds(self, chunks: int, target: Target) -> bool:
        return not self.chunks or target.session.count(target.sql.name(self.chunks)) == chunks

    def mark_merged(self, target: Target) -> None:
        """In the merge's transaction, which changes the stage: once that commits, no rerun may use it."""
        if mark := self.listing_sql(target, _MERGED, _MERGED):
            target.session.execute(mark)

    def is_merged(self, target: Target) -> bool:
        return bool(self.chunks and target.work.exists(self.chunks) and self.digests(target, _MERGED))

    def drop(self, target: Target, is_merged: bool = False) -> None:
        is_adopted = is_merged and self.is_bare
        for table in filter(None, (self.chunks, self.doubtful, None if is_adopted else self.table)):
            target.work.drop(table)


def _columns(plan: Plan, target: Target, is_bare: bool) -> list[Column]:
    written = {each.name: each.slot.column for each in plan.fields}
    if is_bare:
        name = target.swap_in.row_id if target.swap_in else None
        row_id = [Column(name, pa.int64(), hidden=True)] if name else []
        return [written.get(column.name, column) for column in plan.table.columns] + row_id
    own = {NUMBER: pa.int64(), DELETES: pa.int16()}
    if not plan.key or plan.request.has_triggers:
        own[HASH] = pa.int64()
    if not plan.key or plan.request.absent:
        own[ORIGIN] = pa.int64()
    return [*written.values(), *map(target.types.work_column, own, own.values())]
