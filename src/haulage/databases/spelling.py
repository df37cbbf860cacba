"""How a target spells names, values and statements. The defaults are standard SQL."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

import pyarrow as pa

from haulage.arrow.text import to_text
from haulage.databases.dialect import Dialect, dialect_of
from haulage.schema import Column, ForeignKey, Index, IndexTerm, Table


class Spelling:
    dialect: ClassVar[str]

    @property
    def sql(self) -> Dialect:
        return dialect_of(self.dialect)

    def quote(self, name: str) -> str:
        return self.sql.quote(name)

    def quote_all(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.quote, names))

    def name(self, table: Table) -> str:
        return self.sql.table(table)

    def literal(self, text: str) -> str:
        return self.sql.literal(text)

    def constant(self, value: pa.Array, column: Column) -> str:
        """An array's one value, which is not NULL and suits the column's slot, as SQL."""
        return self.literal(to_text(value)[0].as_py())

    def comparable(self, column: Column, sql: str) -> list[str]:
        """Expressions that are all equal only for the very same value, whatever the collation."""
        return [sql]

    def packed(self, terms: list[str]) -> list[str]:
        """Fewer expressions that tell the same rows apart as these from `comparable`."""
        return terms

    def exact_text(self, column: Column, sql: str) -> str:
        """A text column, so that it equals only the very same literal."""
        return self.comparable(column, sql)[0]

    def differ(self, left: str, right: str) -> str:
        return f"{left} IS DISTINCT FROM {right}"

    def joined_text(self, left: str, right: str) -> str:
        return f"{left} || {right}"

    def first(self, select: str, rows: int) -> str:
        """`select` ends in an ORDER BY."""
        return f"{select} LIMIT {rows}"

    def insert_sql(self, table: Table, names: Sequence[str], select: str) -> str:
        """Must keep the values given for an identity column."""
        return f"INSERT INTO {self.name(table)} ({self.quote_all(names)}) {select}"

    def update_sql(self, table: Table, rows: str, on: str, where: str, values: dict[str, str]) -> str:
        """Updates the table `t` from `s`, which is `rows`: a table's name, or a query in brackets."""
        assignments = ", ".join(f"{self.quote(name)} = {sql}" for name, sql in values.items())
        return f"UPDATE {self.name(table)} AS t SET {assignments} FROM {rows} AS s WHERE {on} AND {where}"

    def delete_sql(self, table: Table, stage: Table, on: str, where: str) -> str:
        """Deletes from the table `t` the rows that join the stage `s`."""
        keys = f"SELECT 1 FROM {self.name(stage)} AS s WHERE {on} AND {where}"
        return f"DELETE FROM {self.name(table)} AS t WHERE EXISTS ({keys})"

    def column_sql(self, column: Column) -> str:
        """Its name, type and collation."""
        collation = f" COLLATE {self.quote(column.collation)}" if column.collation else ""
        return f"{self.quote(column.name)} {column.source_type}{collation}"

    def own_columns_sql(self, stage: Table) -> str:
        key = [f"PRIMARY KEY ({self.quote_all(stage.key_columns)})"] if stage.primary_key else []
        unique = [f"UNIQUE ({self.quote_all(each.columns)})" for each in stage.unique_keys]
        return ", ".join([*map(self.column_sql, stage.columns), *key, *unique])

    def constraint_sql(self, name: str | None, body: str, deferrable: str | None = None) -> str:
        timing = {"immediate": " DEFERRABLE", "deferred": " DEFERRABLE INITIALLY DEFERRED"}
        return (f"CONSTRAINT {self.quote(name)} " if name else "") + body + timing.get(deferrable or "", "")

    def foreign_key_sql(self, key: ForeignKey, parent: Table) -> str:
        body = f"FOREIGN KEY ({self.quote_all(key.columns)}) REFERENCES {self.name(parent)}"
        body += f" ({self.quote_all(key.parent_columns)})" if key.parent_columns else ""
        if key.match_full:
            body += " MATCH FULL"
        on_delete = key.on_delete
        if names := [name for place, name in enumerate(key.columns) if place in key.on_delete_sets]:
            on_delete += f" ({self.quote_all(names)})"
        for event, action in (("DELETE", on_delete), ("UPDATE", key.on_update)):
            body += "" if action == "NO ACTION" else f" ON {event} {action}"
        return self.constraint_sql(key.name, body, key.deferrable)

    def index_sql(self, table: Table, index: Index, name: str | None) -> str:
        head = f"CREATE {'UNIQUE ' if index.unique else ''}INDEX {self.quote(name) if name else ''}"
        method = f" USING {self.quote(index.method)}" if index.method else ""
        include = f" INCLUDE ({self.quote_all(index.include)})" if index.include else ""
        where = f" WHERE ({index.where}\n)" if index.where else ""
        terms = ", ".join(map(self.term_sql, index.terms))
        return f"{head} ON {self.name(table)}{method} ({terms}){include}{where}"

    def term_sql(self, term: IndexTerm) -> str:
        words = [self.quote(term.column) if term.column else f"({term.sql}\n)"]
        words += [f"COLLATE {self.quote(term.collation)}"] if term.collation else []
        words += [self.quote(term.operator_class)] if term.operator_class else []
        words += ["DESC"] if term.descending else []
        words += [] if term.nulls_first is None else ["NULLS FIRST" if term.nulls_first else "NULLS LAST"]
        return " ".join(words)
