"""An export is untrusted input."""

import hashlib
import json

import pytest

from haulage import DataError, HaulageError, export, import_
from haulage.exports.reading.trust import objection


def rewrite(folder, change):
    """As an export's maker could: with checksums to match."""
    before = (folder / "manifest.json").read_bytes()
    manifest = json.loads(before)
    change(manifest, manifest["tables"][0]["definition"])
    (folder / "manifest.json").write_bytes(after := json.dumps(manifest).encode())
    sums = (folder / "SHA256SUMS").read_text()
    (folder / "SHA256SUMS").write_text(
        sums.replace(*(hashlib.sha256(text).hexdigest() for text in (before, after)))
    )


@pytest.fixture
def exported(new_db, tmp_path):
    source = new_db()
    source.run("CREATE TABLE items (id integer PRIMARY KEY, n integer)")
    source.insert("items", [(1, 1)])
    export(source.url, tmp_path / "out")
    return tmp_path / "out"


def test_a_damaged_export_is_refused_before_anything_is_written(exported, db):
    file = next(exported.glob("items/*"))
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    with pytest.raises(DataError, match="damaged"):
        import_(exported, db.url)
    assert db.tables() == []


def test_sql_that_is_not_plainly_harmless_is_shown_and_not_run(exported, db):
    original = (exported / "manifest.json").read_bytes(), (exported / "SHA256SUMS").read_bytes()
    key = {"columns": ["n"], "parent": "items", "parent_columns": ["id"], "on_delete": "CASCADE, mark()"}
    for change in (
        lambda _, table: table["columns"][1].update(default="mark()"),
        lambda _, table: table["columns"][1].update(generated="mark()"),
        lambda _, table: table["columns"][1].update(source_type="integer DEFAULT mark()"),
        lambda _, table: table.update(checks=[{"sql": "mark() > 0"}]),
        lambda _, table: table.update(indexes=[{"name": "i", "terms": [{"sql": "mark()"}]}]),
        lambda _, table: table.update(indexes=[{"name": "i", "terms": [{"column": "n"}], "where": "mark()"}]),
        lambda _, table: table.update(foreign_keys=[key]),
    ):
        rewrite(exported, change)
        with pytest.raises(HaulageError, match=r"mark\(\).*--trust-sql"):
            import_(exported, db.url)
        assert db.tables() == []
        for name, data in zip(("manifest.json", "SHA256SUMS"), original, strict=True):
            (exported / name).write_bytes(data)


def test_a_recorded_filter_is_checked_before_sync_uses_it(exported, db):
    import_(exported, db.url)
    rewrite(
        exported,
        lambda manifest, _: manifest["tables"][0].update(selection={"where": "mark() = 1"}, coverage=None),
    )
    assert import_(exported, db.url).unchanged == 1
    with pytest.raises(HaulageError, match="filter of items.*--trust-sql"):
        import_(exported, db.url, mode="sync")


def test_the_flag_runs_it_and_an_existing_table_needs_none(emptied_postgres, tmp_path):
    source, target = emptied_postgres(), emptied_postgres()
    for database in (source, target):
        database.run("CREATE FUNCTION mark() RETURNS int RETURN 7")
    source.run(
        "CREATE DOMAIN marked AS int DEFAULT mark(); CREATE TABLE items (id int PRIMARY KEY, n marked)"
    )
    export(source.url, tmp_path / "out")
    with pytest.raises(HaulageError, match="default of public.marked.*calls mark"):
        import_(tmp_path / "out", target.url)
    import_(tmp_path / "out", target.url, trust_sql=True)
    assert target.run("INSERT INTO items (id) VALUES (1) RETURNING n") == [(7,)]
    import_(tmp_path / "out", target.url)


def test_names_labels_and_comments_stay_text(emptied_postgres, tmp_path):
    source, target, odd = emptied_postgres(), emptied_postgres(), "x'\"); DROP TABLE kept; --\\"
    source.run("CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE items (id int PRIMARY KEY, m mood)")
    target.run("CREATE TABLE kept ()")
    export(source.url, tmp_path / "out")

    def change(manifest, table):
        manifest["enums"][0]["labels"].append(odd)
        table.update(comment=odd, checks=[{"sql": "id > 0", "name": odd + "1"}])
        table.update(indexes=[{"name": odd, "terms": [{"column": "m"}]}])

    rewrite(tmp_path / "out", change)
    import_(tmp_path / "out", target.url)
    found = (
        "SELECT obj_description('items'::regclass), enum_last(NULL::mood)::text, to_regclass('kept')::text"
    )
    assert target.run(found) == [(odd, odd, "kept")]


def test_an_export_cannot_move_a_sequence_that_is_not_its_own(emptied_postgres, tmp_path):
    source, target = emptied_postgres(), emptied_postgres()
    source.run("CREATE TABLE items (id int); CREATE SEQUENCE invoices; SELECT setval('invoices', 999)")
    target.run("CREATE SEQUENCE invoices")
    export(source.url, tmp_path / "out")
    import_(tmp_path / "out", target.url)
    assert target.run("SELECT nextval('invoices')") == [(1,)]


def test_an_export_cannot_write_to_the_servers_own_tables(postgres, sqlite, csv):
    for db, name in (
        (postgres, "pg_catalog.pg_description"),
        (sqlite, "sqlite_master"),
        (sqlite, "_haulage_ledger"),
    ):
        with pytest.raises(HaulageError, match="--rename"):
            import_(csv("n", "1"), db.url, rename=f"items={name}")


@pytest.mark.parametrize(
    ("dialect", "kind", "sql"),
    [
        ("postgres", "default", "nextval('public.\"A_id_seq\"'::regclass)"),
        ("postgres", "default", "'{}'::character varying(8)[]"),
        ("postgres", "expression", "(((code)::text ~ '^a;--'::text) AND (n = ANY (ARRAY[1, -2.5e3])))"),
        (
            "postgres",
            "expression",
            "((doc ->> 'a'::text) IS NOT NULL) AND (EXTRACT(year FROM ts) > (2000)::numeric)",
        ),
        ("postgres", "expression", "to_tsvector('english'::regconfig, \"update\")"),
        ("postgres", "type", "timestamp(3) with time zone[]"),
        ("postgres", "type", '"My schema"."a;b"'),
        (
            "postgres",
            "filter",
            "site_id IN (SELECT s.id FROM public.sites s JOIN orgs o ON o.id = s.org WHERE o.id = 7)",
        ),
        ("postgres", "query", "WITH a AS (SELECT count(*) AS n FROM t) SELECT * FROM a ORDER BY n"),
        ("sqlite", "type", "UNSIGNED BIG INT"),
        ("sqlite", "filter", "strftime('%Y', [a b]) GLOB '20*' AND (a, b) IN (VALUES (1, X'00'))"),
        ("mysql", "type", "enum('a','it''s')"),
        ("mysql", "expression", "`a` <> _utf8mb4'x'"),
        ("tsql", "default", "(getdate())"),
        ("tsql", "type", "nvarchar(max)"),
    ],
)
def test_ordinary_sql_passes(dialect, kind, sql):
    assert objection(sql, dialect, kind) is None


@pytest.mark.parametrize(
    ("dialect", "kind", "sql"),
    [
        ("postgres", "default", "mark(1)"),
        ("postgres", "default", '"mark" (1)'),
        ("postgres", "default", "other.lower('a')"),
        ("postgres", "default", "\"LOWER\"('a')"),
        ("postgres", "default", "(1).mark"),
        ("postgres", "default", "1; SELECT 2"),
        ("postgres", "default", "1), DROP COLUMN a, ALTER b SET DEFAULT (1"),
        ("postgres", "default", "E'\\'' || mark() || '\\''"),
        ("postgres", "default", "$$'$$ || mark() || $$'$$"),
        ("postgres", "default", "1 /* ' */ + mark() /* ' */"),
        ("postgres", "default", 'U&"m\\0061rk"()'),
        ("postgres", "expression", "nextval('s') > 0"),
        ("postgres", "expression", "a IN (SELECT 1)"),
        ("postgres", "expression", "a OPERATOR(public.+) b"),
        ("postgres", "type", "integer REFERENCES other"),
        ("postgres", "name", "a AS ENUM (); SELECT 1; CREATE TYPE b"),
        ("postgres", "filter", "a IN (SELECT x.mark FROM lower('a') x)"),
        ("postgres", "filter", "a IN (SELECT x.mark FROM t, lower('a') x)"),
        ("postgres", "filter", "a IN (SELECT 1 FROM t FOR SHARE)"),
        ("postgres", "filter", "true UNION SELECT 1"),
        ("postgres", "query", "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone"),
        ("postgres", "query", "SELECT 1 INTO t"),
        ("sqlite", "filter", "[']||mark()||[']"),
        ("sqlite", "type", "INT PRIMARY KEY"),
        ("duckdb", "query", "SELECT * FROM read_csv('a.csv')"),
        ("mysql", "filter", "'\\'' OR mark() OR '\\''"),
        ("mysql", "filter", "1 # '\n OR mark() # '"),
        ("mysql", "filter", "@a := 1"),
        ("tsql", "default", "NEXT VALUE FOR s EXEC mark"),
    ],
)
def test_anything_more_does_not(dialect, kind, sql):
    assert objection(sql, dialect, kind)
