"""What MySQL's and MariaDB's tables and views stand for."""

from haulage.coverage import ALL, Coverage
from haulage.databases.coverage import Relations
from haulage.databases.dialect import Fetch
from haulage.databases.mysql.connection import literal
from haulage.databases.mysql.syntax import SYNTAX

_TYPE = "SELECT table_type FROM information_schema.tables WHERE {}"
_DEFINITION = "SELECT view_definition FROM information_schema.views WHERE {}"  # empty without SHOW VIEW


class MysqlRelations(Relations):
    """Finds what MySQL's and MariaDB's tables and views stand for."""

    def __init__(self, fetch: Fetch) -> None:
        super().__init__(SYNTAX.name)
        self._fetch = fetch

    def named(self, name: tuple[str, ...]) -> Coverage:
        database = literal(name[-2]) if len(name) > 1 else "DATABASE()"
        place = f"table_schema = {database} AND table_name = {literal(name[-1])}"
        types = [row[0] for row in self._fetch(_TYPE.format(place))]
        if types in (["BASE TABLE"], ["SYSTEM VERSIONED"]):
            return ALL
        if types == ["VIEW"] and (found := self._fetch(_DEFINITION.format(place))):
            return self.selected(found[0][0])
        return super().named(name)
