"""Which rows a database's table, view or query stands for."""

from haulage.coverage import ALL, Coverage
from haulage.schema import Catalog, Table


def stored_coverage(table: Table, catalog: Catalog) -> Coverage:
    if any(item.kind == "partition" for item in catalog.left_out):
        return Coverage("a partition was left out")
    if table.kind == "view":
        return Coverage("it is a view, which may leave rows out")
    return ALL
