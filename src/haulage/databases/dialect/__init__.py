"""What Haulage knows of each database's SQL, so that no other code needs to know which database it has.

A database declares its `DIALECT` in the `dialect` module of its folder, which loads no driver. `Dialect` writes
SQL, and has one small group of rules for each other job. What a database leaves out is refused, or unknown.
"""

from functools import cache

from haulage.databases import dialect_module
from haulage.databases.dialect.base import Dialect, KeyLiterals
from haulage.databases.dialect.comparisons import Fetch
from haulage.databases.dialect.own import OwnDialect
from haulage.sql.syntax import OWN_DIALECT, syntax_of

__all__ = ["Dialect", "Fetch", "KeyLiterals", "dialect_of"]


@cache
def dialect_of(name: str) -> Dialect:
    """Return the dialect of this name. One that no database has, as in a newer manifest, gets the defaults."""
    if name == OWN_DIALECT:
        return OwnDialect(syntax_of(name))
    module = dialect_module(name, "dialect")
    dialect: Dialect = module.DIALECT if module else Dialect(syntax_of(name))
    return dialect
