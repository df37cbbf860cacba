"""Which of MySQL's and MariaDB's relations show the values of others: views."""

from haulage.databases.dialect import Fetch
from haulage.schema import table_label
from haulage.source import Sharing

_TABLES = "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()"
_VIEWS = "SELECT table_name, view_definition FROM information_schema.views WHERE table_schema = DATABASE()"


def read_sharing(fetch: Fetch) -> Sharing:
    within = {table_label(None, row[0]): () for row in fetch(_TABLES)}
    return Sharing(within, {}, {table_label(None, name): sql or "" for name, sql in fetch(_VIEWS)})
