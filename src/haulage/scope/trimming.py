"""Takes out of a scope's schema what would tell of other owners."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow.compute as pc

from haulage.plan.table_plan import TablePlan
from haulage.privacy.definitions import types_of
from haulage.schema import Catalog, Column, Enum, LeftOut, Table
from haulage.schema import Sequence as Counter
from haulage.scope.row_queries import RowQueries
from haulage.source import Scan
from haulage.sql.conditions import ALWAYS
from haulage.sql.names import literal
from haulage.sql.references import mentioned
from haulage.sql.tokens import tokenize

# A count of everyone's, and names that often name an owner.
_REVEALING_KINDS = ("large objects", "policy", "rule")


def without_private_indexes(table: Table, owning: set[str]) -> tuple[Table, list[LeftOut]]:
    """Removes the partial indexes whose conditions compare one of the `owning` columns with a constant.

    An index made for one owner (`WHERE site_id = 8`) names that owner, and may be named after it.
    """
    private = [
        index
        for index in table.indexes
        if index.where and mentioned(index.where, owning) and _has_constant(index.where, table.dialect)
    ]
    if not private:
        return table, []
    left_out = LeftOut(
        "index", f"a partial index on {table.label}", "it has a condition on who owns the rows"
    )
    return replace(table, indexes=tuple(index for index in table.indexes if index not in private)), [left_out]


def _has_constant(sql: str, dialect: str) -> bool:
    return any(token.kind in ("string", "number") for token in tokenize(sql, dialect))


def trim_catalog(catalog: Catalog, plans: Sequence[TablePlan], rows: RowQueries, root: Table) -> Catalog:
    """Keeps only the types and sequences that the exported tables use, and no count of other owners' rows."""
    columns = [(plan, column) for plan in plans for column in plan.table().visible().columns]
    used = types_of((column for _, column in columns), catalog)
    owners = {root.column(key.columns[0]).source_type for key in root.keys if len(key.columns) == 1}
    owners -= {domain.base_type.rstrip("[]") for domain in catalog.domains}
    enums = [
        _own_labels(e, columns, rows) if e.name in owners else e for e in catalog.enums if e.name in used
    ]
    labels = {plan.label for plan in plans}
    sequences = []
    for sequence in catalog.sequences:
        users = [(plan, c.name) for plan, c in columns if literal(sequence.name) in (c.default or "")]
        borrowers = [(plan, name) for plan, name in users if (plan.label, name) != sequence.owner]
        is_owned = bool(sequence.owner and sequence.owner[0] in labels)
        if is_owned or users:
            last = _last_value(sequence, users, rows) if borrowers else None
            sequences.append(replace(sequence, last_value=last, owner=sequence.owner if is_owned else None))
    left_out = (
        replace(item, name="all") if item.kind in _REVEALING_KINDS else item for item in catalog.left_out
    )
    return replace(
        catalog,
        enums=tuple(enums),
        domains=tuple(domain for domain in catalog.domains if domain.name in used),
        sequences=tuple(sequences),
        left_out=tuple(dict.fromkeys(left_out)),
    )


def _last_value(sequence: Counter, users: Sequence[tuple[TablePlan, str]], rows: RowQueries) -> int | None:
    """The furthest value of a sequence among the exported rows.

    An import moves a column's own sequence past its rows, but cannot know which columns share one.
    """

    def extremes(scan: Scan) -> list[int]:
        ends = (pc.min_max(batch.column(0)).as_py().values() for batch in scan.batches())
        return [end for pair in ends for end in pair if isinstance(end, int)]

    values = [
        value
        for plan, name in users
        for value in rows.read(plan.label, [name], plan.selection.where or ALWAYS, extremes)
    ]
    return (max if sequence.increment > 0 else min)(values, default=None)


def _own_labels(enum: Enum, columns: Sequence[tuple[TablePlan, Column]], rows: RowQueries) -> Enum:
    """The enum with only the labels that the exported rows or definitions use, since it lists all owners."""
    users = [(plan, column) for plan, column in columns if column.source_type.rstrip("[]") == enum.name]
    if any(column.source_type != enum.name for _, column in users):  # arrays, which `keys` cannot list
        return enum
    used = {key[0] for f, c in users for key in rows.keys(f.label, [c.name], f.selection.where or ALWAYS)}
    sql = [part for f, c in users for part in (c.default, *(check.sql for check in f.stored.checks))]
    sql += [index.where for plan, _ in users for index in plan.stored.indexes]
    named = " ".join(filter(None, sql))
    return replace(enum, labels=tuple(x for x in enum.labels if literal(x) in used or literal(x) in named))
