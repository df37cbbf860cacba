"""SQL is read as tokens: comments, strings, type names and keywords are never taken for something else."""

import re
import subprocess
import sys

import pytest

import haulage
from haulage.sql import Expr
from haulage.sql.clock import volatile
from haulage.sql.definitions import with_columns_renamed
from haulage.sql.lists import OrderTerm, order_terms, split_alias, split_list
from haulage.sql.references import mentioned

from support.fronts import examples  # noqa: F401
from support.pipelines import query, script

pytestmark = pytest.mark.usefixtures("examples")


def read(source, **options):
    return [tuple(row.values()) for row in haulage.read(source, **options).read_all().to_pylist()]


@pytest.mark.parametrize(
    "item",
    [
        "$$a,b$$",
        "$q$,$$,$q$",
        r"E'it\'s, too'",
        "a /* b, /* c, */ d, */",
        "-- a, b\nc",
        "[1, 2]",
        "{'a': 1, 'b': 2}",
        '"a,""b"',
    ],
)
def test_a_comma_inside_an_item_does_not_split_it(item):
    assert split_list(f"x, {item}, y") == ["x", item, "y"]


def test_aliases_and_directions_are_found_among_comments():
    assert split_alias('a /* AS b */ AS "c d" -- AS e') == ("a", "c d")
    assert split_alias("a -- as b") == ("a -- as b", None)
    assert order_terms("id desc /* newest, first */, m.desc, a -- desc\n nulls first") == [
        OrderTerm("id", descending=True),
        OrderTerm("m.desc"),
        OrderTerm("a", nulls_first=True),
    ]


def test_comments_and_dollar_quotes_work_in_options():
    rows = [{"id": 1, "a--b": 5, "a": 0}, {"id": 2, "a--b": 6, "a": 0}]
    options = {
        "columns": "id /* key */, $$a,b$$ AS x, a--b",
        "order_by": "id desc -- newest, first",
        "limit": 1,
    }
    assert read(rows, **options) == [(2, "a,b", 6)]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("a > 1 -- b", ["a"]),
        ("$$ b $$ || 'c' || A", ["a"]),
        ("$$'$$ || b || $$'$$", ["b"]),
        ("`d e` = 1 AND [b] = 2", ["b", "d e"]),
        (r"a = 'it\'s' AND b = 'x'", ["a", "b"]),
        ('"a.x" > 1', ["a"]),
        ("a * 2", ["a"]),
        ("struct_pack(*COLUMNS('x'))", ["a", "b", "c", "d e"]),
    ],
)
def test_the_columns_that_sql_mentions(sql, expected):
    assert mentioned(sql, ["a", "b", "c", "d e"]) == expected


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("postgres", "note = $$now()$$ AND sample = E'it\\'s random()'", None),
        ("postgres", "at > now /* gap */ ()", "now"),
        ("postgres", "age(date_trunc('day', at)) > interval '1 day'", "age"),
        ("postgres", "age(at, other) > interval '1 day'", None),
        ("mysql", "note = 'it\\'s rand()' # now()", None),
        ("mysql", "at > UTC_TIMESTAMP", "UTC_TIMESTAMP"),
        ("sqlite", "[now()] = 1 AND at > date(coalesce(other, 'now'))", "'now'"),
    ],
)
def test_the_clock_is_found_by_each_dialects_rules(dialect, sql, expected):
    assert volatile(sql, dialect) == expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT * FROM t LIMIT 5", True),
        ("SELECT * FROM t ORDER BY a LIMIT 5", False),
        ("SELECT rank() OVER (ORDER BY a) FROM t LIMIT 5", True),
        ("SELECT * FROM (SELECT * FROM t LIMIT 5) s ORDER BY a", True),
        ("SELECT $$ limit 5 $$ FROM t", False),
    ],
)
def test_a_limit_needs_an_order_of_its_own(sql, expected):
    assert Expr(sql, "postgres").has_unordered_limit == expected


def test_what_the_parser_cannot_read_has_no_tree():
    assert Expr("a > 1").tree.sql() == "a > 1"
    assert [Expr(sql).tree for sql in ("a >", "'open", "1; 2", "(" * 5000 + "1" + ")" * 5000)] == [None] * 4


# In each, <name> is a column, and the same word anywhere else is not.
@pytest.mark.parametrize(
    ("dialect", "template"),
    [
        ("sqlite", "cast(<text> as text) || 'text' || <[text]> /* text */"),
        ("sqlite", "<nocase> COLLATE nocase = date(<date>) AND t.<date> IS NOT <text>"),
        ("sqlite", "CASE <end> WHEN 1 THEN <like> ELSE <text> END NOT LIKE <like> ESCAPE <e>"),
        ("sqlite", "<e> > 1e5 AND <x> <> x'00' AND cast(<x> AS unsigned text) BETWEEN <e> AND <`x`>"),
        ("postgres", "EXTRACT(year FROM <date>) > <year> AND <date> > date '2020-01-01'"),
        ("postgres", '(<"time">)::timestamp(3) with time zone > (<date> AT TIME ZONE <zone>)'),
        ("postgres", '(<text>)::text COLLATE "text" = ANY (ARRAY[<x>, $$text$$::public.text])'),
        ("postgres", "(<x>).text = make_interval(year => <year>)::interval year AND <x>::geometry(x, 4) IS NOT NULL"),
        ("postgres", "TRIM(BOTH <x> FROM <text>) <> SUBSTRING(<text> FROM <e> FOR <year>)"),
        ("mysql", "<`date`> + interval <`year`> year > cast(<`text`> as date) and <`x`> <> _utf8mb4'it\\'s x'"),
        ("mysql", "timestampdiff(year,<`date`>,<`time`>) > <`year`>"),
        ("tsql", "dateadd(year,<[year]>,CONVERT([date],<[text]>))><[date]>"),
    ],
)  # fmt: skip
def test_a_rename_touches_only_column_references(dialect, template):
    columns = ["text", "nocase", "date", "end", "like", "e", "x", "year", "time", "zone"]
    new = {"mysql": "`new_{}`", "tsql": "[new_{}]"}.get(dialect, '"new_{}"')
    reference = re.compile(r'<([\[`"]?(\w+)[\]`"]?)>')
    renamed = with_columns_renamed(
        reference.sub(r"\1", template), dialect, columns, {c: f"new_{c}" for c in columns}
    )
    assert renamed == reference.sub(lambda found: new.format(found[2]), template)


def test_a_renamed_column_leaves_a_type_of_that_name_alone():
    script(
        "a.sqlite",
        """CREATE TABLE t (id INTEGER PRIMARY KEY, code text, text text CHECK (text <> 'text'),
               label AS (cast(code as text)));
           CREATE INDEX i ON t (cast(code as text), lower(text) /* last */ DESC) /* some */ WHERE text > '';
           INSERT INTO t VALUES (1, '007', 'x')""",
    )  # fmt: skip
    haulage.import_("a.sqlite", "b.sqlite", rename={"text": "body"})
    assert query("b.sqlite", "SELECT body, label FROM t") == [("x", "007")]
    ((index,),) = query("b.sqlite", "SELECT sql FROM sqlite_master WHERE name = 'i'")
    assert "cast(code as text)" in index and 'lower("body")' in index and """"body" > ''""" in index


def test_leaving_a_column_out_keeps_a_formula_that_only_has_a_type_of_its_name():
    script(
        "a.sqlite",
        "CREATE TABLE t (code, text, label AS (cast(code as text))); INSERT INTO t VALUES (7, 'x')",
    )
    haulage.import_("a.sqlite", "b.sqlite", exclude="t.text")
    script("b.sqlite", "UPDATE t SET code = 8")
    assert query("b.sqlite", "SELECT label FROM t") == [("8",)]


def test_a_load_creates_only_the_types_that_its_tables_use(pg):
    pg.run("""
        CREATE TYPE mood AS ENUM ('a'); CREATE TYPE mood_swing AS ENUM ('b');
        CREATE TABLE t (id int PRIMARY KEY, a mood, b mood_swing, c text DEFAULT 'public.mood');
    """)
    haulage.export(pg.url, "out")
    pg.run("DROP TABLE t; DROP TYPE mood, mood_swing")
    haulage.import_("out", pg.url, exclude="t.a")
    assert pg.run("SELECT typname::text FROM pg_type WHERE typtype = 'e'") == [("mood_swing",)]


def test_a_list_of_names_needs_no_parser():
    code = (
        "import sys, haulage; "
        "haulage.export('farm.sqlite', 'out', table='Turbine', columns='id, site AS s', order_by='id DESC'); "
        "print(sorted({'sqlglot', 'duckdb'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
