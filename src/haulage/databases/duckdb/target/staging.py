"""Creates the work tables, and fills them from Arrow."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from haulage.databases.duckdb.coercion import stored_sql
from haulage.databases.duckdb.target.session import ROWS, DuckdbSession
from haulage.databases.duckdb.target.statements import TEMPORARY
from haulage.databases.target import BulkLoader, WorkTables
from haulage.schema import Table


class DuckdbWorkTables(WorkTables):
    """Keeps work tables in the file's main schema. A transaction can write to no second file."""

    session: DuckdbSession

    def namespace(self, beside: Table, durable: str | None = None) -> str | None:
        # While the file is also the source, it is open only for reading.
        may_write = self.session.file.is_writable and not self.session.address.dry_run
        return None if durable or may_write else TEMPORARY

    def temporary_namespace(self) -> str | None:
        return TEMPORARY

    def is_temporary(self, table: Table) -> bool:
        return table.namespace == TEMPORARY

    def create_stage(self, stage: Table) -> None:
        self.create_durable(replace(stage, primary_key=None))  # DuckDB joins by hashing, and needs no index

    def create_durable(self, table: Table) -> None:
        self.create(table, self.ddl.columns_and_keys(table))

    def create(self, table: Table, clauses: str) -> None:
        """Create a work table with these columns and constraints."""
        kind = "TEMPORARY TABLE" if self.is_temporary(table) else "TABLE"
        self.session.execute(f"CREATE {kind} {self.sql.name(table)} ({clauses})")


class ArrowLoader(BulkLoader):
    """Lets DuckDB read each batch where it lies."""

    session: DuckdbSession

    def send(self, stage: Table, encoded: Any) -> int:
        columns = [column for column in stage.columns if not column.generated]
        places = [f"c{place}" for place in range(len(columns))]
        select = f"SELECT {', '.join(map(stored_sql, columns, places))} FROM {ROWS}"
        insert = self.sql.insert(stage, [column.name for column in columns], select)
        return self.session.execute(insert, pa.table(encoded.columns, places))
