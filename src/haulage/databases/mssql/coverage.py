"""What SQL Server's tables and views stand for."""

from haulage.coverage import ALL, Coverage
from haulage.databases.coverage import Relations
from haulage.databases.dialect import Fetch
from haulage.databases.mssql.connection import DEFAULT_SCHEMA, literal, quote
from haulage.databases.mssql.syntax import SYNTAX
from haulage.schema import Catalog, Table

# A filter predicate hides rows from a read, and raises no error.
_RELATION = """
SELECT RTRIM(o.type), (
    SELECT COUNT(*) FROM sys.security_predicates AS p JOIN sys.security_policies AS s ON s.object_id = p.object_id
    WHERE p.target_object_id = o.object_id AND p.predicate_type = 0 AND s.is_enabled = 1)
FROM sys.objects AS o WHERE o.object_id = OBJECT_ID({})
"""


class SqlServerRelations(Relations):
    """Finds what SQL Server's tables and views stand for."""

    def __init__(self, fetch: Fetch) -> None:
        super().__init__(SYNTAX.name)
        self._fetch = fetch

    def named(self, name: tuple[str, ...]) -> Coverage:
        found = self._fetch(_RELATION.format(literal(".".join(map(quote, name))))) if len(name) < 3 else []
        if not found or found[0][0] != "U":
            return super().named(name)
        return Coverage("a security policy may hide some of its rows") if found[0][1] else ALL

    def stored(self, table: Table, catalog: Catalog) -> Coverage:
        return self.named((table.namespace or DEFAULT_SCHEMA, table.name))
