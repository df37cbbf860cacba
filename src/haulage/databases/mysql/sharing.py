"""Which of MySQL's and MariaDB's relations show the values of others: views."""

from itertools import pairwise

from haulage.databases.dialect import Fetch
from haulage.schema import table_label
from haulage.source import Sharing
from haulage.sql.tokens import tokenize

_TABLES = "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()"
_VIEWS = "SELECT table_name, view_definition FROM information_schema.views WHERE table_schema = DATABASE()"


def read_sharing(fetch: Fetch) -> Sharing:
    """Read the definitions of the views."""
    within = {table_label(None, row[0]): () for row in fetch(_TABLES)}
    views = {table_label(None, name): sql or "" for name, sql in fetch(_VIEWS)}
    return Sharing(within, {}, views, [label for label, sql in views.items() if _calls_stored_function(sql)])


def _calls_stored_function(definition: str) -> bool:
    """The server quotes the name of a stored function, and never that of a built-in one."""
    pairs = pairwise(tokenize(definition, "mysql"))
    return any(name.text.startswith("`") and after.text == "(" for name, after in pairs)
