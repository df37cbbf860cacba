"""Which of a source's columns an expression gets its value from.

The expression is planned against a source that has no rows and notes what it is asked for. So the answer
is the engine's own, whatever the spelling: an alias, a path into JSON, a `*` or a foreign key.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from haulage.coverage import Coverage
from haulage.plan.table_plan import ScanSpec, TablePlan
from haulage.schema import Catalog, Column, Table
from haulage.source import Scan, Source
from haulage.sql.lists import split_alias
from haulage.sql.names import dotted_names

Origin = tuple[Table, str]  # a source's table, and the name of one of its columns
# An item that uses no column reads the table's first all the same, for the number of rows.
_FIRST = Column("#first", pa.int8(), hidden=True)


def origins(feed: TablePlan, item: str) -> list[Origin]:
    """The columns whose values one item of a --columns list may show."""
    source = _Recorder(feed.source)
    stored = replace(feed.stored, columns=(_FIRST, *feed.stored.columns))
    TablePlan(source, stored, ScanSpec(columns=item, excluded=feed.selection.excluded), feed.context).scan()
    read = {
        (table.label, name): None for table in source.asked for name in table.names if name != _FIRST.name
    }
    tables = {table.label: table for table in source.catalog().tables} | {feed.label: feed.stored}
    labels = {label for label, _ in read}
    if len(labels) > 1 and dotted_names(split_alias(item)[0]):
        # A plain path shows only the column at its end, and not the keys that lead there.
        links = [
            (label, key) for label in labels for key in tables[label].foreign_keys if key.parent in labels
        ]
        keys = {(label, name) for label, key in links for name in key.columns}
        keys |= {(key.parent, name) for _, key in links for name in key.parent_columns}
        read = {column: None for column in read if column not in keys} or read
    return [(tables[label], name) for label, name in read]


@dataclass
class _Recorder:
    source: Source
    asked: list[Table] = field(default_factory=list)  # each with the columns that were asked for
    filters: bool = True

    def catalog(self) -> Catalog:
        return self.source.catalog()

    def scan(self, table: Table, where: str | None = None, limit: int | None = None) -> Scan:
        self.asked.append(table)
        return Scan(table, [], 0)

    def coverage(self, table: Table) -> Coverage:
        return Coverage()

    def moment(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:
        pass
