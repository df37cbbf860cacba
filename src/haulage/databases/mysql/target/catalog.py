"""Describes MySQL's tables, triggers and types for a load."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from haulage.databases.coercion import ColumnCoercion
from haulage.databases.mysql import coercion
from haulage.databases.mysql.catalog import list_relations, read_catalog
from haulage.databases.mysql.connection import MysqlError, literal, quote
from haulage.databases.mysql.dialect import DIALECT
from haulage.databases.mysql.target import definitions, foreign_keys
from haulage.databases.mysql.target.session import TEMPORARY, MysqlSession, translated
from haulage.databases.target import ChangeDetector, Reference, TargetCatalog, TypeMapping, WriteEffects
from haulage.errors import DataError
from haulage.schema import JSON, TEXT, Column, Table
from haulage.source import Source

_NAME_LENGTH = 64


class MysqlCatalog(TargetCatalog):
    """Reads information_schema. A schema's name becomes a part of the table's."""

    session: MysqlSession

    def placed(self, table: Table) -> Table:
        name = f"{table.namespace}.{table.name}" if table.namespace else table.name
        for each in (name, *table.visible().names):
            if len(each) > _NAME_LENGTH or each.endswith(" ") or max(each, default="") > "\uffff":
                raise DataError(
                    f"MySQL takes no name like {each!r}: at most {_NAME_LENGTH} characters, with no emoji and no "
                    "space at the end; use --rename"
                )
        table = replace(table, namespace=None, name=name)
        is_designed = table.dialect == DIALECT.name and all(column.source_type for column in table.columns)
        return definitions.keyable(table) if is_designed else table

    def describe(self, tables: Sequence[Table]) -> list[Table | None]:
        with translated():
            by_label = list_relations(self.session.connection)
            wanted = {table.label for table in tables}
            folded = {label.lower(): by_label[label] for label in by_label.keys() - wanted}
            found = [by_label.get(table.label) or folded.get(table.label.lower()) for table in tables]
            existing = read_catalog(self.session.connection, list(filter(None, found))).tables
        self.session.existing += [table for table in existing if table.name.casefold() in self.session.locked]
        described = iter(existing)
        return [next(described) if relation else None for relation in found]

    def names_like(self, table: Table) -> list[str]:
        names: Iterable[str] = self.session.temporary
        if table.namespace != TEMPORARY:
            pattern = re.sub(r"[\\%]", "_", table.name) + "%"
            names = [name for (name,) in self.session.fetch(f"SHOW TABLES LIKE {literal(pattern)}")]
        return [name for name in names if name.startswith(table.name)]

    def may_read(self, table: Table) -> bool:
        with suppress(MysqlError):
            return not self.session.fetch(f"SELECT * FROM {self.sql.name(table)} LIMIT 0")
        return False


class MysqlEffects(WriteEffects):
    """Finds the foreign keys and triggers that this user may see."""

    session: MysqlSession

    def referring(self, tables: Sequence[Table]) -> list[list[Reference]]:
        with translated():
            found = foreign_keys.references(self.session.connection)
        return [found.get(table.name, []) for table in tables]

    def sees_all_references(self) -> bool:
        """The catalog shows only the tables on which the user has some right."""
        return self.session.any_row(
            "information_schema.user_privileges WHERE privilege_type = 'INSERT' "
            "AND REPLACE(grantee, CHAR(39 USING ascii), '') = CURRENT_USER()"
        )

    def has_hidden_cascade(self, table: Table) -> bool:
        """MariaDB opens every table that a DELETE may change, whatever the user's rights, and counts them.

        If it opens more than the catalog accounts for, there is a hidden one. A trigger's tables are opened too,
        so with a trigger the count proves nothing.
        """
        if not self.session.connection.is_mariadb or self.sees_all_references():
            return False
        with translated():
            children = foreign_keys.references(self.session.connection)
        changed = _changed_by_delete(table, children)
        # The catalog was not asked for the children and triggers of another database's tables.
        if any(each.namespace for each in changed) or any(self.with_triggers([table, *changed])):
            return False
        try:
            # The first statement may also open the tables of statistics.
            return all(
                self._tables_opened(f"DELETE FROM {self.sql.name(table)} WHERE 0") > 1 + len(changed)
                for _ in range(2)
            )
        except MysqlError:  # a dry run's user may have no right to delete
            return False

    def _tables_opened(self, sql: str) -> int:
        status = (
            "SHOW SESSION STATUS WHERE variable_name IN ('Table_open_cache_hits', 'Table_open_cache_misses')"
        )
        before = sum(int(value) for _, value in self.session.fetch(status))
        self.session.execute(sql)
        return sum(int(value) for _, value in self.session.fetch(status)) - before

    def with_triggers(self, tables: Sequence[Table]) -> list[bool]:
        rows = self.session.fetch(
            "SELECT event_object_table FROM information_schema.triggers WHERE event_object_schema = DATABASE()"
        )
        return [(table.name,) in rows for table in tables]


class MysqlTypes(TypeMapping):
    """Tells MariaDB's JSON, which is text, from MySQL's."""

    session: MysqlSession

    def column_for(self, column: Column) -> Column:
        return coercion.column_for(column, "json" if self.session.connection.is_mariadb else "longtext")

    def preferred_column(self, column: Column) -> Column | None:
        """MySQL's JSON does not hold every number."""
        preferred = coercion.column_for(column)
        return None if preferred == self.column_for(column) else preferred

    def coercion(self, column: Column, given: Column, same_dialect: bool) -> ColumnCoercion:
        return coercion.coercion_for(column, given, same_dialect, self.session.connection.is_mariadb)


class Checksums(ChangeDetector):
    """A table is unchanged if the checksum of its rows is."""

    def version(self, table: Table, source: Source) -> object | None:
        """A checksum, from the very snapshot that the source reads: InnoDB shows no row's version."""
        query = self._checksum_sql(table)
        checksum = Table(
            "checksum", (Column("sum", TEXT, "text"),), dialect="mysql", kind="query", query=query
        )
        return [(value,) for batch in source.scan(checksum).batches() for value in batch[0].to_pylist()]

    def is_unchanged(self, table: Table, version: Any, rows: int) -> bool:
        return bool(self.session.fetch(self._checksum_sql(table)) == version)

    def _checksum_sql(self, table: Table) -> str:
        values = []
        for column in table.columns:
            name = quote(column.name)
            exact = f"{name} + 0e0" if pa.types.is_floating(column.type) else name  # FLOAT shows six digits
            is_long = column.type in (TEXT, JSON, pa.binary())
            values.append(f"QUOTE({f'MD5({name})' if is_long else exact})")
        row = f"CAST(CONV(LEFT(MD5(CONCAT_WS(',', {', '.join(values)})), 15), 16, 10) AS UNSIGNED)"
        return f"SELECT CONCAT_WS(' ', count(*), sum({row})) AS `sum` FROM {self.sql.name(table)}"


def _changed_by_delete(table: Table, children: Mapping[str, Sequence[Reference]]) -> list[Table]:
    """List the tables that a delete may change by way of foreign keys, which may include the table itself."""
    changed: dict[str, Table] = {}
    events = [(table.name, "DELETE")]
    for name, event in events:  # which grows
        for child, key in children.get(name, []):
            action = key.on_delete if event == "DELETE" else key.on_update
            if action in ("RESTRICT", "NO ACTION"):
                continue
            changed[child.label] = child
            caused = (child.name, event if action == "CASCADE" else "UPDATE")
            if caused not in events:
                events.append(caused)
    return list(changed.values())
