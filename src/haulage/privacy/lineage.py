"""Which of a source's columns an expression gets its value from.

The expression is planned, and the plan says which columns it reads. So the answer
is the engine's own, whatever the spelling: an alias, a path into JSON, a `*` or a foreign key.
"""

from haulage.plan.table_plan import TablePlan
from haulage.schema import Table
from haulage.sql.lists import split_alias
from haulage.sql.names import dotted_names

Origin = tuple[Table, str]  # a source's table, and the name of one of its columns


def origins(feed: TablePlan, item: str) -> list[Origin]:
    """The columns whose values one item of a --columns list may show."""
    read = {(table.label, name): None for table in feed.tables_read(item) for name in table.names}
    tables = {table.label: table for table in feed.catalog.tables} | {feed.label: feed.stored}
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
