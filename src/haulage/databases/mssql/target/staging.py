"""Work tables and bulk copy.

The driver's bulk copy cannot join a transaction. So each chunk lands in a temporary table first, and moves
to the stage in the transaction that records it.
"""

import uuid
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from haulage.databases import OWN_PREFIX
from haulage.databases.mssql import coercion
from haulage.databases.mssql.connection import Connection
from haulage.databases.mssql.target.session import TEMPORARY, SqlServerSession
from haulage.databases.mssql.target.statements import collation_of
from haulage.databases.mssql.types import EXACT_COLLATION, NARROW_TEXTS, family_of, travels_as
from haulage.databases.target import BulkLoader, Refused, StatementBuilder, WorkTables
from haulage.schema import Table


class SqlServerWorkTables(WorkTables):
    """Keeps them in the table's schema, and a dry run's stages as temporary tables."""

    session: SqlServerSession

    def namespace(self, beside: Table, durable: str | None = None) -> str | None:
        return TEMPORARY if self.session.address.dry_run and not durable else beside.namespace

    def is_temporary(self, table: Table) -> bool:
        return table.namespace == TEMPORARY

    def create_stage(self, stage: Table) -> None:
        super().create_stage(stage)
        if self.is_temporary(stage):
            self.session.temporary.add(stage.name)

    def drop(self, table: Table) -> None:
        super().drop(table)
        self.session.temporary.discard(table.name)


class SqlServerLoader(BulkLoader):
    """Sends rows by bulk copy, on a second connection."""

    session: SqlServerSession

    def __init__(self, session: SqlServerSession, sql: StatementBuilder) -> None:
        super().__init__(session, sql)
        self._carrier: Connection | None = None  # outside any transaction, for the tables where chunks land
        self._landings: dict[str, str] = {}
        session.closing.callback(self._close)

    def encode(self, stage: Table, rows: pa.RecordBatch) -> Any:
        return pa.RecordBatch.from_arrays(list(map(coercion.carried, rows.columns)), _landed(stage))

    def send(self, stage: Table, encoded: Any) -> int:
        landing = self._land(stage, encoded)
        for name, column in zip(_landed(stage), stage.columns, strict=True):
            if family_of(column) in NARROW_TEXTS:  # where "?" would stand for a character
                kept = f"CONVERT(nvarchar(max), CONVERT(varchar(max), {name} COLLATE {collation_of(column)}))"
                if self.session.any_row(
                    f"{landing} WHERE {kept} COLLATE {EXACT_COLLATION} <> {name} COLLATE {EXACT_COLLATION}"
                ):
                    raise Refused(
                        f"column {column.name!r} is a {column.source_type}, whose code page lacks a character"
                    )
        values = ", ".join(map(coercion.arrived, _landed(stage), stage.columns))
        return self.session.execute(
            f"INSERT INTO {self.sql.name(stage)} ({self.sql.quote_all(stage.names)}) SELECT {values} FROM {landing}"
        )

    def index_stage(self, stage: Table, columns: Sequence[str]) -> None:
        """The server joins by hashing, given statistics."""
        self.session.execute(f"UPDATE STATISTICS {self.sql.name(stage)}")

    def _land(self, stage: Table, rows: pa.RecordBatch) -> str:
        with self.session.translated():
            carrier = self._carrier = self._carrier or Connection(
                self.session.address.location, self.session.address.timeout
            )
            if landing := self._landings.get(stage.name):
                carrier.execute(f"TRUNCATE TABLE {landing}")
            else:
                landing = f"##{OWN_PREFIX}_{uuid.uuid4().hex}"
                columns = ", ".join(f"{field.name} {travels_as(field.type)[0]} NULL" for field in rows.schema)
                carrier.execute(f"CREATE TABLE {landing} ({columns})")
                self._landings[stage.name] = landing
            carrier.copy(landing, rows)
        return landing

    def _close(self) -> None:
        if self._carrier:
            self._carrier.close(" ".join(f"DROP TABLE {name};" for name in self._landings.values()))


def _landed(stage: Table) -> list[str]:
    return [f"c{place}" for place in range(len(stage.columns))]
