"""What is known of a database stays in its folder, and what a database does not declare is refused."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import haulage
from haulage.coverage import Condition
from haulage.databases import dialect_module, dialect_names
from haulage.databases.dialect import Dialect, dialect_of
from haulage.errors import HaulageError
from haulage.exports.reading.trust import objection
from haulage.load.conditions.parsing import NotPortable, parsed_condition
from haulage.plan.pushdown import pushed_down
from haulage.schema import TEXT, Column, Table
from haulage.sql import Expr
from haulage.sql.clock import volatile
from haulage.sql.names import match_table
from haulage.sql.syntax import OWN_DIALECT, syntax_of

PACKAGE = Path(haulage.__file__).parent
FOLDERS = {Path(dialect_module(name, "syntax").__file__).parent.name for name in dialect_names()}
# Haulage's own expressions are DuckDB's, so that word alone names no database.
NAMES = (FOLDERS | set(dialect_names()) | {"postgresql", "mariadb"}) - {OWN_DIALECT}
DRIVERS = {"asyncpg", "pymysql", "mssql_python", "sqlite3"}
# These keep data of their own in SQLite files.
USES_SQLITE = ("waypoints/", "exports/sidecars/triples.py")


def engines_named(source, own_folder=None):
    """The lines that have a database's name as a value or in an identifier, or that import its folder or driver."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            paths = [(start + alias.name).split(".") for alias in node.names]
            folders = {path[2] for path in paths if path[:2] == ["haulage", "databases"] and len(path) > 2}
            has_driver = not own_folder and any(path[0] in DRIVERS for path in paths)
            if has_driver or folders & (FOLDERS - {own_folder}):
                yield node.lineno
        elif not own_folder and NAMES & words_of(node):
            yield node.lineno


def words_of(node):
    """A string as a whole, or the words of an identifier."""
    if isinstance(node, ast.Constant):
        return {str(node.value).lower().strip(".:/")}
    identifier = getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "name", None) or ""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", identifier)}


def test_no_file_outside_a_databases_folder_names_it():
    found = []
    for path in sorted(PACKAGE.rglob("*.py")):
        name, parts = path.relative_to(PACKAGE).as_posix(), path.relative_to(PACKAGE).parts
        if name == "databases/__init__.py" or name.startswith(USES_SQLITE):
            continue
        own_folder = parts[1] if parts[0] == "databases" and parts[1] in FOLDERS else None
        found += [f"{name}:{line}" for line in engines_named(path.read_text(), own_folder)]
    assert found == [], "ask the database's Dialect or Syntax instead"


@pytest.mark.parametrize(
    "source",
    [
        "if table.dialect == 'postgres': pass",
        "rules = {'tsql': 1}",
        "url.startswith('mariadb://')",
        "from haulage.databases.mysql.catalog import PREFIX",
        "from haulage.databases import mssql",
        "import sqlite3",
        "if dialect.is_sqlite: pass",
        "class PostgresOnly: pass",
    ],
)
def test_each_way_of_naming_a_database_is_found(source):
    assert set(engines_named(source)) == {1}


def test_learning_every_dialect_loads_no_driver_and_no_parser():
    program = (
        "import sys, haulage.sql.syntax as syntax\n"
        "names = [each.name for each in syntax.database_syntaxes()]\n"
        "assert 'pyarrow' not in sys.modules\n"
        "from haulage.databases.dialect import dialect_of\n"
        "list(map(dialect_of, names))\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert set(loaded.split()) & (DRIVERS | {"sqlglot", "duckdb"}) == set()


@pytest.mark.parametrize("name", dialect_names())
def test_a_database_has_its_own_dialect_under_its_own_name(name):
    assert name != OWN_DIALECT, (
        "that is the dialect of files, and not of a database that has types of its own"
    )
    assert type(dialect_of(name)) is not Dialect
    assert dialect_of(name).syntax is syntax_of(name)
    assert syntax_of(name).name == name


def test_an_undeclared_dialects_sql_is_not_parsed_or_trusted():
    assert Expr("id > 1", "snowflake").tree is None  # although sqlglot has a dialect of this name
    assert objection("id > 1", "snowflake", "filter") is None
    assert objection("abs(id) > 1", "snowflake", "filter") == "calls abs, which is not known to be harmless"
    assert objection(r"name = 'a\'", "snowflake", "filter").startswith("is not plain SQL")
    assert objection("SELECT 1", "snowflake", "query") == "cannot be read as a plain query"
    assert volatile("at > getdate()", "snowflake") == "getdate"
    assert volatile("at > 'today'", "snowflake") == "'today'"


def test_an_undeclared_dialects_conditions_are_not_carried_over():
    table = Table("t", (Column("id", pa.int64()), Column("name", TEXT, collation="odd")), dialect="snowflake")
    with pytest.raises(NotPortable, match="not known how snowflake compares"):
        parsed_condition(Condition("id > 1", "snowflake", table.columns), table)
    assert pushed_down("id > 1", table) is None
    dialect = dialect_of("snowflake")
    assert dialect.comparisons.text_equality(table.column("name")) is None
    with pytest.raises(HaulageError, match="no way to compare text exactly"):
        dialect.equals(table.column("name"), ["a"])


def test_an_undeclared_dialect_may_reuse_keys_and_widens_only_sized_types():
    rules = dialect_of("snowflake").definitions
    assert rules.why_keys_reused(Table("t", ())) == "its database may reuse the ids of deleted rows"
    assert rules.wider_type("varchar(9)", "varchar(5)") == "varchar(9)"
    assert rules.wider_type("varchar(9)", "text") is None


def test_a_function_is_harmless_only_in_a_database_that_lists_it():
    assert objection("pg_catalog.to_tsvector(name)", "postgres", "expression") is None
    assert objection("to_tsvector(name)", "mysql", "expression").startswith("calls to_tsvector")
    assert objection("pg_catalog.abs(id)", "mysql", "expression").startswith("calls abs")


@pytest.mark.parametrize("name", ["public.orders", "dbo.orders", '"main".orders'])
def test_any_databases_default_schema_may_be_spelled_out(name):
    assert match_table(name, ["orders", "sales.orders"]) == "orders"
