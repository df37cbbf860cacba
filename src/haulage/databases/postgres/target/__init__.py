"""PostgreSQL as a target: COPY into a stage from any number of connections, then one transaction."""

import re

from haulage.databases.postgres.connection import PostgresError
from haulage.databases.postgres.dialect import DIALECT
from haulage.databases.postgres.target.catalog import PostgresCatalog, PostgresTypes
from haulage.databases.postgres.target.effects import PostgresEffects, RowVersions
from haulage.databases.postgres.target.locks import PostgresLocking
from haulage.databases.postgres.target.sequences import PostgresSequences
from haulage.databases.postgres.target.session import PostgresSession
from haulage.databases.postgres.target.staging import CommentMarks, CopyLoader, PostgresWorkTables
from haulage.databases.postgres.target.statements import PostgresStatements, PostgresValues
from haulage.databases.postgres.target.tables import PostgresConstraints, PostgresSwapIn, PostgresTables
from haulage.databases.postgres.target.timescale import CompressionJobs
from haulage.databases.target import Address, DdlBuilder, Reach, Target
from haulage.source import RunLocally


def open_target(address: Address) -> Target:
    """Connect, and put the interfaces together."""
    try:
        session = PostgresSession(address)
    except PostgresError as error:
        if address.is_helper and re.search("too many|slots are reserved", str(error)):
            raise RunLocally from None
        raise
    sql = PostgresStatements(DIALECT)
    ddl, catalog, types = DdlBuilder(sql), PostgresCatalog(session, sql), PostgresTypes(session, sql)
    tables, work = PostgresTables(session, ddl), PostgresWorkTables(catalog, ddl, types)
    loader = CopyLoader(session, sql)
    return Target(
        reach=Reach.NETWORK,
        session=session,
        locks=PostgresLocking(session),
        catalog=catalog,
        effects=PostgresEffects(session, sql),
        types=types,
        sql=sql,
        values=PostgresValues(session, sql),
        tables=tables,
        constraints=PostgresConstraints(session, sql),
        work=work,
        loader=loader,
        marks=CommentMarks(work, types),
        direct_copy=loader,
        swap_in=PostgresSwapIn(tables, work),
        changes=RowVersions(session, sql),
        sequences=PostgresSequences(session, sql),
        background_jobs=CompressionJobs(session, sql),
    )
