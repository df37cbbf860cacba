"""SQL Server as a target: bulk copy to a stage from any number of connections, then one transaction."""

from haulage.databases.mssql.dialect import DIALECT
from haulage.databases.mssql.target.catalog import SqlServerCatalog, SqlServerEffects, SqlServerTypes
from haulage.databases.mssql.target.session import SqlServerLocking, SqlServerSession
from haulage.databases.mssql.target.staging import SqlServerLoader, SqlServerWorkTables
from haulage.databases.mssql.target.statements import SqlServerDdl, SqlServerStatements, SqlServerValues
from haulage.databases.mssql.target.tables import Identities, SqlServerConstraints, SqlServerTables
from haulage.databases.target import Address, CommitMarks, Reach, Target


def open_target(address: Address) -> Target:
    """Connect, and put the interfaces together."""
    session, sql = SqlServerSession(address), SqlServerStatements(DIALECT)
    ddl, catalog, types = SqlServerDdl(sql), SqlServerCatalog(session, sql), SqlServerTypes(session, sql)
    work = SqlServerWorkTables(catalog, ddl)
    return Target(
        reach=Reach.NETWORK,
        session=session,
        locks=SqlServerLocking(session),
        catalog=catalog,
        effects=SqlServerEffects(catalog),
        types=types,
        sql=sql,
        values=SqlServerValues(session, sql),
        tables=SqlServerTables(session, ddl),
        constraints=SqlServerConstraints(session, sql),
        work=work,
        loader=SqlServerLoader(session, sql),
        marks=CommitMarks(work, types),
        sequences=Identities(session, sql),
    )
