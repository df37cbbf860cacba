"""SQLite as a target. Rows are staged in a file beside it, so that the database is locked only to merge."""

from haulage.databases.sqlite.target.catalog import DataVersion, SqliteCatalog, SqliteEffects, SqliteTypes
from haulage.databases.sqlite.target.session import SqliteLocking, SqliteSession
from haulage.databases.sqlite.target.staging import SqliteLoader, SqliteTimeSpellings, SqliteWorkTables
from haulage.databases.sqlite.target.statements import SqliteDdl, SqliteStatements, SqliteValues
from haulage.databases.sqlite.target.tables import (
    Autoincrement,
    SqliteConstraints,
    SqliteSwapIn,
    SqliteTables,
)
from haulage.databases.target import Address, CommitMarks, Reach, Target


def open_target(address: Address) -> Target:
    """Put the interfaces together. The file is opened once other imports are shut out."""
    session = SqliteSession(address)
    sql = SqliteStatements(session)
    ddl, catalog, types = SqliteDdl(sql), SqliteCatalog(session, sql), SqliteTypes(session, sql)
    tables, work, loader = (
        SqliteTables(session, ddl),
        SqliteWorkTables(catalog, ddl),
        SqliteLoader(session, sql),
    )
    return Target(
        reach=Reach.MACHINE,
        session=session,
        locks=SqliteLocking(session),
        catalog=catalog,
        effects=SqliteEffects(catalog),
        types=types,
        sql=sql,
        values=SqliteValues(session, sql),
        tables=tables,
        constraints=SqliteConstraints(session, sql),
        work=work,
        loader=loader,
        marks=CommitMarks(work, types),
        swap_in=SqliteSwapIn(tables),
        changes=DataVersion(session, sql),
        sequences=Autoincrement(session, sql),
        time_spellings=SqliteTimeSpellings(loader),
    )
