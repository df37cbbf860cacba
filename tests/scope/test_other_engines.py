import pytest
import sqlglot

import haulage
from haulage.databases.dialect import dialect_of
from haulage.schema import TEXT, Column, Table

from support.mariadb import maria, mariadb_server, new_mariadb  # noqa: F401


def test_mariadb(maria, sqlite, either_form):  # noqa: F811
    maria.run(r"""
        CREATE TABLE sites (id int PRIMARY KEY, prefix varchar(9));
        CREATE TABLE units (id varbinary(4) PRIMARY KEY);
        CREATE TABLE jobs (site int REFERENCES sites (id), id varchar(9), unit varbinary(4) REFERENCES units (id),
                           PRIMARY KEY (site, id));
        CREATE TABLE steps (id int PRIMARY KEY, site int, job varchar(9), after int REFERENCES steps (id),
                            FOREIGN KEY (site, job) REFERENCES jobs (site, id));
        CREATE TABLE samples (id int, point varchar(20), at timestamp(6) NULL);
        INSERT INTO sites VALUES (1, 'é\\'), (2, 'b');
        INSERT INTO units VALUES (X'00FF'), (X'01'), (X'02');
        INSERT INTO jobs VALUES (1, 'a\\', X'00FF'), (1, 'b''', X'01'), (2, 'a\\', X'02');
        INSERT INTO steps VALUES (1, 1, 'A\\', NULL), (2, NULL, NULL, 1), (3, 2, 'a\\', NULL), (4, 1, 'b''', NULL);
        INSERT INTO samples VALUES (1, 'é\\/x', '2025-12-31 23:59:59.999999'), (2, 'É\\/x', '2025-06-01'),
                                   (3, 'é\\/x', '2026-01-01'), (4, 'b/x', NULL)""")
    sqlite.url = maria.url
    rule = "samples.match=point={sites.prefix}/*"
    export = sqlite.export("sites: id = 1", rule=rule, time_column="at", since=2025, until=2026)
    assert export.ids() == {
        "sites": [1], "units": [b"\0\xff", b"\1"], "jobs": ["a\\", "b'"], "steps": [1, 2, 4], "samples": [1],
    }  # fmt: skip
    assert haulage.verify(export.path, against=maria.url).ok
    assert sqlite.export("sites: id = 1", rule="samples.match=point={sites.prefix}/x").column("samples") == [
        1,
        3,
    ]


@pytest.mark.parametrize("upward", [False, True])
def test_sql_server_conditions_parse_and_use_no_row_values(upward):
    """No such server can be had for tests, so this only checks the text."""
    sql, column = dialect_of("tsql"), Column("a]b", TEXT)
    within = sql.within(
        ["x", "y"], Table("t", (column,), "s"), ["p", "q"], sql.starts_with(column, ["it's"]), upward
    )
    condition = sql.lacking(f"{within} OR {sql.among(['x', 'y'], {(sql.value('é'), sql.value(b'1'))})}")
    tree = sqlglot.parse_one(f"SELECT 1 FROM o WHERE {condition}", "tsql")
    assert not list(tree.find_all(sqlglot.exp.Tuple, sqlglot.exp.Boolean))
    assert {"a]b", "x", "y", "p", "q"} <= {name.name for name in tree.find_all(sqlglot.exp.Column)}
    assert "N'it''s'" in condition and "[x] = N'é' AND [y] IN (0x31)" in condition
