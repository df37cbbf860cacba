"""Haulage's own tables in a target, the bulk loader that fills them, and the marks that prove a commit.

The name of every work table starts with `OWN_PREFIX`. A back end may assume nothing else about it.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import pyarrow as pa

from haulage.databases import OWN_PREFIX
from haulage.databases.target.catalog import TargetCatalog, TypeMapping
from haulage.databases.target.session import Refused
from haulage.databases.target.statements import Component, DdlBuilder
from haulage.schema import TEXT, Key, Table


class WorkTables(Component):
    """Places, creates and drops work tables: stages, and durable ones such as the ledger.

    A stage that is not temporary outlives a killed load, whose rerun resumes it.
    """

    def __init__(self, catalog: TargetCatalog, ddl: DdlBuilder) -> None:
        super().__init__(catalog.session, catalog.sql)
        self.catalog, self.ddl = catalog, ddl
        self._first_seen: dict[str | None, list[str]] = {}

    def namespace(self, beside: Table, durable: str | None = None) -> str | None:
        """Choose where to keep a table's stages, or else the durable work table of this name.

        A durable one must commit together with the user's table. A dry run's stages should be temporary.
        """
        return beside.namespace

    def temporary_namespace(self) -> str | None:
        """Return where temporary tables go, if they cost less than others and this user may create them."""
        return None

    def is_temporary(self, table: Table) -> bool:
        """Tell, by its namespace, whether a work table is seen only by this connection, and ends with it."""
        return False

    def create_stage(self, stage: Table) -> None:
        """Create a stage, with its unique keys. A primary key only says that rows will be looked up by it.

        No more users may read it than may read the table that it serves. A crash may empty all stages at once.
        """
        self.session.execute(f"CREATE TABLE {self.sql.name(stage)} ({self.ddl.columns_and_keys(stage)})")

    def create_durable(self, table: Table) -> None:
        """Create a work table that survives a crash, with its one key."""
        self.session.execute(f"CREATE TABLE {self.sql.name(table)} ({self.ddl.columns_and_keys(table)})")

    def drop(self, table: Table) -> None:
        """Drop a work table, if it exists."""
        self.session.execute(f"DROP TABLE IF EXISTS {self.sql.name(table)}")

    # Shorthands, which no back end overrides

    def exists(self, table: Table) -> bool:
        """Tell whether a work table exists now."""
        return table.name in self.catalog.names_like(table)

    def existed(self, table: Table) -> bool:
        """Tell whether a name began with this table's when its namespace was first listed, under the import's lock."""
        if table.namespace not in self._first_seen:
            self._first_seen[table.namespace] = self.catalog.names_like(
                Table(OWN_PREFIX, (), table.namespace)
            )
        return any(name.startswith(table.name) for name in self._first_seen[table.namespace])

    def create_if_missing(self, table: Table, in_transaction: bool) -> None:
        """Create a durable table that all loads share. Another import may be creating it too."""
        if self.exists(table):
            return
        if not in_transaction:
            self.create_durable(table)
            return
        with suppress(Refused), self.session.savepoint():
            self.create_durable(table)


class BulkLoader(Component, ABC):
    """Sends rows to a stage, and readies it for the merge."""

    keeps_order: ClassVar[bool] = True  # users see a keyless table's rows in the order of their insertion
    chunk_values: ClassVar[int | None] = None  # a limit for each chunk, if `encode` makes Python objects

    def encode(self, stage: Table, rows: pa.RecordBatch) -> Any:
        """Do whatever `send` can do ahead, without the connection, which another thread may be using."""
        return rows

    @abstractmethod
    def send(self, stage: Table, encoded: Any) -> int:
        """Bulk-load rows within any open transaction, and return how many the database says that it wrote.

        They have the `type` and `form` of the stage's columns that are not generated.
        """

    def commit_chunk(self, stage: Table, encoded: Any, note: str | None) -> int:
        """Run the statement `note` and send the rows, in a transaction of their own."""
        with self.session.transaction():
            if note:
                self.session.execute(note)
            return self.send(stage, encoded)

    def index_stage(self, stage: Table, columns: Sequence[str]) -> None:
        """Prepare for joins on these columns, before the merge begins. It may have been done already."""

    def index_for_probes(self, stage: Table, column: str) -> None:
        """Prepare, inside the merge's transaction, for reading many small ranges of this column."""


class CommitMarks(Component):
    """Stores a named text that commits with a load's rows. The default keeps each in a durable work table."""

    def __init__(self, work: WorkTables, types: TypeMapping) -> None:
        super().__init__(work.session, work.sql)
        self.work, self.types = work, types

    def can_keep(self, mark: Table) -> bool:
        """Tell whether this user can leave a mark in the namespace that `WorkTables.namespace` chose."""
        return not self.work.is_temporary(mark)

    def create(self, mark: Table) -> None:
        """Run any DDL that `write` needs. The mark may exist already."""
        if not self.work.exists(mark):
            columns = (self.types.work_column("id", pa.int32()), self.types.work_column("text", TEXT))
            self.work.create_durable(replace(mark, columns=columns, primary_key=Key(("id",))))

    def write(self, mark: Table, text: str) -> None:
        """Store the text, in the open transaction."""
        name, columns = self.sql.name(mark), self.sql.quote_all(["id", "text"])
        self.session.execute(f"DELETE FROM {name}")
        self.session.execute(f"INSERT INTO {name} ({columns}) VALUES (0, {self.sql.literal(text)})")

    def read(self, mark: Table) -> str | None:
        """Return the text that was last committed, if any."""
        if not self.work.exists(mark):
            return None
        text: str | None = self.session.value(f"SELECT {self.sql.quote('text')} FROM {self.sql.name(mark)}")
        return text

    def drop(self, mark: Table) -> None:
        """Remove the mark, if it exists."""
        self.work.drop(mark)


def short_name(text: str) -> str:
    """Hash any text to a name, for where a server limits a name's length or letters."""
    return hashlib.sha256(text.encode()).hexdigest()[:24]
