"""The SQL of a DuckDB file: Haulage's own, over columns that have DuckDB's types and collations."""

from haulage.databases.dialect.comparisons import EXACT, Comparisons, TextEquality, ValueKind, kind_of
from haulage.databases.dialect.definitions import DefinitionRules
from haulage.databases.dialect.own import NanosecondTimes, OwnDialect
from haulage.databases.dialect.times import DistinctValues, text_as_time
from haulage.databases.duckdb.syntax import SYNTAX
from haulage.schema import Column


class DuckdbComparisons(Comparisons):
    """Text is equal only to the same text, unless its column has a collation."""

    has_lenient_keys = False

    def kind(self, column: Column) -> ValueKind | None:
        if column.source_type in ("TIMESTAMP_S", "TIMESTAMP_MS"):  # these round what they are compared with
            return None
        if column.form == "native":
            return kind_of(column.type)
        return kind_of(column.near) if column.near else None

    def text_equality(self, column: Column) -> TextEquality | None:
        return None if column.collation or column.form != "native" else EXACT

    def are_alike(self, ours: Column, theirs: Column, by_locale: bool) -> bool:
        return super().are_alike(ours, theirs, by_locale=False)  # no file has a locale of its own


class DuckdbDefinitions(DefinitionRules):
    """Says what DuckDB's table definitions mean."""

    enforces_types = True
    identity_needs_key = False
    may_reuse_keys = False


class DuckdbTimes(NanosecondTimes):
    """A time that is exported as text is in DuckDB's own spelling."""

    def exported_time(self, name: str, column: Column, values: DistinctValues) -> str:
        return text_as_time(name)


class DuckdbDialect(OwnDialect):
    """Writes the SQL of a DuckDB file."""

    default_schema = "main"
    comparisons = DuckdbComparisons()  # type: ignore[assignment]
    definitions = DuckdbDefinitions()  # type: ignore[assignment]
    times = DuckdbTimes()  # type: ignore[assignment]

    def _exactly(self, sql: str) -> str:
        return f"decode(encode(CAST({sql} AS VARCHAR)))"  # bytes have no collation


DIALECT = DuckdbDialect(SYNTAX)
