"""Which of a source's columns an expression gets its value from.

The expression is planned, and the plan says which columns it reads. So the answer
is the engine's own, whatever the spelling: an alias, a path into JSON, a `*` or a foreign key.
"""

from haulage.plan.table_plan import TablePlan
from haulage.schema import Table
from haulage.sql.lists import split_alias, split_list
from haulage.sql.names import dotted_names, plain_column
from haulage.sql.references import mentioned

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


def unchanged_columns(feed: TablePlan) -> dict[str, str]:
    """By exported name, the source's column whose values it holds as they are."""
    stored, written = feed.stored, feed.table().visible()
    found: dict[str, str] = {}
    for item in split_list(feed.selection.columns or "*"):
        if item.startswith("*"):  # perhaps with EXCLUDE, REPLACE or RENAME
            modified = {*mentioned(item[1:], stored.names), *feed.selection.excluded}
            found |= {name: name for name in stored.visible().names if name not in modified}
        else:
            expression, alias = (item, None) if item in stored.names else split_alias(item)
            if name := plain_column(expression, stored.names):
                found[alias or name] = name
    return {
        column.name: found[column.name]
        for column in written.columns
        if column.name in found and column.type == stored.column(found[column.name]).type
    }
