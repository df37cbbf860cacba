"""The reasons for which a merge refuses its input, or some of its rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from haulage.errors import DataError
from haulage.job.load import Load
from haulage.load.conditions.owned import owner_columns
from haulage.results import count, some
from haulage.sql.conditions import ALWAYS
from haulage.sql.references import mentioned

if TYPE_CHECKING:
    from haulage.load.merge import TableMerge


def refuse_empty_file(merge: "TableMerge") -> None:
    """One table of several may be empty if a database says so, or if it is in the target too."""
    within = merge.staged.within
    is_empty_file = not merge.counts.rows and merge.plan.request.given.dialect == "duckdb"
    if is_empty_file and within and merge.target.session.any_row(f"{merge.sql.table} WHERE {within}"):
        raise empty_input(merge.counts.name, merge.load)


def refuse_takeover(merge: "TableMerge") -> None:
    """A stored row outside the rows that the input stands for may be another owner's, with the same key."""
    sql, owned, claimed = merge.sql, merge.staged.owned, merge.staged.claimed
    if not owned or owned == ALWAYS:
        return
    rows = f"{sql.stage} AS s JOIN {sql.rows_where(merge.target.sql.dialect.lacking(owned))} ON {sql.on}"
    watched = sql.values if merge.load.deletes else owner_columns(merge.plan.table, owned, merge.target)
    rows += f" WHERE (s.{sql.deletes} > 0 OR {sql.differs([n for n in watched if n in sql.values])})"
    if claimed and set(mentioned(claimed, merge.plan.table.names, merge.target.dialect)) <= set(
        merge.plan.names
    ):
        rows += f" AND {sql.staged_where(claimed)}"  # the others only came along as parents
    if (number := merge.target.session.value(f"SELECT min(s.{sql.number}) FROM {rows}")) is not None:
        row = next(merge.input_rows([number]))
        way_out = "Change or delete that row yourself if it is the same one"
        if merge.load.deletes:
            way_out += ", or give a --delete-within that includes it"
        raise DataError(
            f"{merge.staged.refuser.places(row)[0]}: {merge.counts.name} has the key {_key_text(merge, row)} in a row "
            f"outside those that the input stands for, which may be another owner's. {way_out}"
        )


def refuse_other_owners(merge: "TableMerge") -> None:
    """An upsert with --set owner=9 updates no row that has another owner. A time is a stamp, and names none."""
    sql, target = merge.sql, merge.target
    for field in merge.plan.fields:
        if field.constant is None or field.name in sql.unborn or pa.types.is_temporal(field.slot.column.type):
            continue
        is_others = f"t.{target.sql.quote(field.name)} IS NOT NULL AND {sql.differs([field.name])}"
        number = target.session.value(
            f"SELECT min(s.{sql.number}) FROM {sql.joined} WHERE {sql.is_row} AND {is_others}"
        )
        if number is not None:
            row = next(merge.input_rows([number]))
            raise DataError(
                f"{merge.staged.refuser.places(row)[0]}: {merge.counts.name} has the key {_key_text(merge, row)} with "
                f"another {field.name} than --set gives, so the row may be another owner's. If that column only "
                f'stamps rows, fill it with --columns "*, VALUE AS {field.name}" instead'
            )


def refuse_deletes_outside(merge: "TableMerge") -> None:
    sql, target, bound = merge.sql, merge.target, merge.staged.delete_limit
    if not bound:
        return
    rows = f"{sql.stage} AS s JOIN {sql.rows_where(target.sql.dialect.lacking(bound))} ON {sql.on}"
    rows += f" WHERE s.{sql.deletes} > 0"
    if (number := target.session.value(f"SELECT min(s.{sql.number}) FROM {rows}")) is not None:
        row = next(merge.input_rows([number]))
        raise DataError(
            f"{merge.staged.refuser.places(row)[0]}: --delete-when would delete the key {_key_text(merge, row)} of "
            f"{merge.counts.name}, whose row is outside {bound} and may be another owner's. "
            "State the rows that may be deleted with --delete-within"
        )


def refuse_new_identities(merge: "TableMerge") -> None:
    """No update can give such a column the input's value."""
    sql = merge.sql
    for name in sql.values:
        if merge.plan.table.column(name).identity == "always":
            reason = (
                f"column {name!r}: {merge.counts.name} has another value there, which is GENERATED ALWAYS"
            )
            merge.refuse_all(f"{sql.joined} WHERE {sql.is_row} AND {sql.differs([name])}", reason)


def refuse_conflicts(merge: "TableMerge") -> None:
    sql, target = merge.sql, merge.target
    conflicts = sql.changed()
    if merge.staged.refuser.store:
        merge.refuse_all(conflicts, f"{merge.counts.name} has this key with other values")
        return
    tests = ", ".join(f"CASE WHEN {sql.differs([name])} THEN 1 ELSE 0 END" for name in sql.values)
    number = target.session.value(f"SELECT min(s.{sql.number}) FROM {conflicts}")
    marks = target.session.fetch(f"SELECT {tests} FROM {sql.joined} WHERE s.{sql.number} = {number}")[0]
    row = next(merge.input_rows([number]))
    columns = some(name for name, differs in zip(sql.values, marks, strict=True) if differs)
    raise DataError(
        f"{merge.staged.refuser.places(row)[0]}: {merge.counts.name} already has the key {_key_text(merge, row)}, "
        f"with other values in {columns}. Use --mode upsert to update such rows, or --mode skip to keep them"
    )


def refuse_strays(merge: "TableMerge") -> None:
    """With no key, a row that the next run would not delete would then be there twice."""
    option = "--delete-within" if merge.load.delete_within else "the rows that --set stands for"
    if merge.swaps and (merge.load.delete_within or merge.load.set) and not merge.plan.key:
        strays = merge.counts.inserted - merge.target.session.count(
            f"{merge.sql.table} WHERE {merge.staged.within}"
        )
        if strays > 0:
            raise DataError(
                f"{merge.counts.name} has no key, and the input has {count(strays, 'row')} outside {option}, "
                "which each run would add again. Leave such rows out with --where, or name a key with --key"
            )


def contradiction(merge: "TableMerge", numbers: Sequence[int]) -> DataError:
    """For two staged rows that have one key and different values."""
    rows = [row for number in numbers for row in merge.input_rows([number])]
    places = " and ".join(dict.fromkeys(merge.staged.refuser.places(row)[0] for row in rows))
    return DataError(
        f"{places}: the input has the key {_key_text(merge, rows[0])} more than once, with different values. "
        "Use --order-by to keep the last, or name another key with --key"
    )


def empty_input(label: str, load: Load) -> DataError:
    return DataError(
        f"the input has no rows for {label}, and --mode {load.mode} will not empty a table. "
        "Delete its rows yourself if that is meant, or --exclude it"
    )


def _key_text(merge: "TableMerge", row: pa.RecordBatch) -> str:
    refuser = merge.staged.refuser
    return f"({refuser.values(row, refuser.key)[0]})" if refuser.key else "that --set gives"
