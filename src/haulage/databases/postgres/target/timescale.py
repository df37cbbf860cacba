"""Pauses TimescaleDB's compression policies, since a chunk compressed in mid-load slows every insert.

The pause is noted in the job's own configuration, by the same call. So whichever import comes next
knows that a killed one paused the job, and a job that a person paused is left alone.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from haulage.databases.postgres.connection import DEFAULT_SCHEMA
from haulage.databases.target import BackgroundJobs, Disconnected, Session, connect_target
from haulage.schema import Table
from haulage.sql.names import literal

_NOTE = "paused_by_haulage"
_PAUSE = f"""scheduled => false, config => config || '{{"{_NOTE}": true}}'"""
_RESUME = f"scheduled => true, config => config - '{_NOTE}'"


class CompressionJobs(BackgroundJobs):
    """The compression policies of hypertables, if the database has any."""

    @contextmanager
    def paused(self, tables: Sequence[Table]) -> Iterator[None]:
        session = self.session
        if not tables or not session.value("SELECT to_regclass('timescaledb_information.jobs') IS NOT NULL"):
            yield
            return
        _alter(session, tables, _PAUSE, "scheduled")
        try:
            yield
        finally:
            try:
                session.rollback()
                _alter(session, tables, _RESUME, f"config ? '{_NOTE}'")
            except Disconnected:
                with closing(connect_target(session.address)) as other:
                    _alter(other.session, tables, _RESUME, f"config ? '{_NOTE}'")


def _alter(session: Session, tables: Sequence[Table], change: str, condition: str) -> None:
    """Only a job's owner may alter it. Another role loads without the pause."""
    home = session.value(
        "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'timescaledb'"
    )
    names = ", ".join(f"({literal(t.namespace or DEFAULT_SCHEMA)}, {literal(t.name)})" for t in tables)
    session.execute(
        f"""SELECT {home or DEFAULT_SCHEMA}.alter_job(job_id, {change}) FROM timescaledb_information.jobs
        WHERE proc_name = 'policy_compression' AND (hypertable_schema::text, hypertable_name::text) IN ({names})
          AND pg_has_role(owner::text::regrole, 'USAGE') AND {condition}"""
    )
