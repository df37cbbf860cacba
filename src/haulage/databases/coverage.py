"""Which rows a database's table, view or query stands for."""

from collections.abc import Sequence
from dataclasses import replace

from haulage.coverage import ALL, Coverage
from haulage.coverage.query import CHOSEN, query_coverage
from haulage.schema import Catalog, Column, Table
from haulage.sql import Expr

_CHOOSING = {"where", "join", "group", "union"}
_LIMITING = {"limit", "fetch", "offset", "top", "tablesample"}


class Relations:
    """Finds which rows a database's tables and views stand for. By default, no view's are known."""

    def __init__(self, dialect: str) -> None:
        self.dialect = dialect
        self._coverages: dict[str, Coverage] = {}  # by label: a load may ask again once the source is closed

    def coverage(self, table: Table, catalog: Catalog) -> Coverage:
        """Return what a table, view or query stands for. See `Source.coverage`."""
        if any(item.kind == "partition" for item in catalog.left_out):
            return Coverage("a partition was left out")
        if table.label not in self._coverages:
            self._coverages[table.label] = (
                self.selected(table.query) if table.query else self.stored(table, catalog)
            )
        resolved = () if table.query else self.resolved(table.columns)
        return replace(self._coverages[table.label], resolved=resolved)

    def named(self, name: tuple[str, ...]) -> Coverage:
        """Return what a name in a query stands for."""
        return Coverage(CHOSEN)

    def stored(self, table: Table, catalog: Catalog) -> Coverage:
        """Return what one of the catalog's tables or views stands for."""
        if table.kind == "table":
            return ALL
        return self.named((table.namespace, table.name) if table.namespace else (table.name,))

    def resolved(self, columns: Sequence[Column]) -> tuple[Column, ...]:
        """Spell out the types and collations that columns really compare by, if the catalog does not."""
        return ()

    def selected(self, sql: str | None) -> Coverage:
        """Return what a query, or a view with this definition, stands for."""
        words = {token.word for token in Expr(sql or "", self.dialect).tokens}
        # Loading the parser takes longer than a small export, and could not prove anything of these.
        if not sql or (words & _CHOOSING and not words & _LIMITING):
            return Coverage(CHOSEN)
        return query_coverage(sql, self.dialect, self.named)
