"""Rows whose owner a plain walk of the foreign keys would get wrong."""

import pytest

import haulage
from haulage import HaulageError, UsageError

SITES = """CREATE TABLE sites (id int PRIMARY KEY, code text, api_key text);
INSERT INTO sites VALUES (7, 'ab', 'k7'), (8, 'AB', 'k8');"""
SEVEN = {"scope": "sites: id = 7", "exclude": ["sites.api_key"]}
TRANSFERS = """CREATE TABLE transfers (id int PRIMARY KEY, a int REFERENCES sites, b int REFERENCES sites);
INSERT INTO transfers VALUES (1, 7, 8), (2, 7, 7), (3, 8, 8);"""


def test_a_composite_key_that_is_partly_null_still_names_the_owner(db, either_form):
    db.run(f"""{SITES}
        CREATE TABLE units (site int NOT NULL REFERENCES sites, id int NOT NULL, PRIMARY KEY (site, id));
        CREATE TABLE people (id int PRIMARY KEY, site int REFERENCES sites);
        CREATE TABLE faults (id int PRIMARY KEY, site int NOT NULL, unit int, helper int REFERENCES people,
                             FOREIGN KEY (site, unit) REFERENCES units);
        INSERT INTO units VALUES (7, 1), (8, 1); INSERT INTO people VALUES (1, 7);
        INSERT INTO faults VALUES (1, 7, 1, NULL), (2, 7, NULL, NULL), (3, 8, 1, NULL), (4, 8, NULL, NULL)""")
    assert db.export(**SEVEN).column("faults") == [1, 2]
    db.run("UPDATE faults SET helper = 1 WHERE id = 4")
    with pytest.raises(HaulageError, match=r"another owner: \(id = 4\)"):
        db.export(**SEVEN)


def test_heirs_and_partitions_share_their_foreign_keys(postgres):
    postgres.run(f"""{SITES}
        CREATE TABLE kinds (id int PRIMARY KEY); INSERT INTO kinds VALUES (1), (2);
        CREATE TABLE logs (id int, site int REFERENCES sites, kind int REFERENCES kinds);
        CREATE TABLE old_logs () INHERITS (logs);
        INSERT INTO logs VALUES (1, 7), (2, 8); INSERT INTO old_logs VALUES (3, 7, 1), (4, 8, 2);
        CREATE TABLE payments (id int, site int) PARTITION BY RANGE (id);
        CREATE TABLE payments_1 PARTITION OF payments (FOREIGN KEY (site) REFERENCES sites) DEFAULT;
        INSERT INTO payments VALUES (1, 7), (2, 8)""")
    export = postgres.export(**SEVEN)
    assert export.ids() == {"sites": [7], "logs": [1], "old_logs": [3], "kinds": [1], "payments": [1]}
    assert haulage.verify(export.path, against=postgres.url).ok
    with pytest.raises(HaulageError, match="add -t old_logs or --exclude old_logs"):
        postgres.export(**SEVEN, tables="logs")


def test_a_column_that_only_looks_like_a_reference_is_pointed_out(sqlite):
    sqlite.run(f"{SITES} CREATE TABLE logs (id int, site_id int); INSERT INTO logs VALUES (1, 7), (2, 8)")
    rule = "logs.match=site_id={sites.id}"
    assert rule in sqlite.export(**SEVEN).result.notes[0]
    assert sqlite.export(**SEVEN, rule=rule).column("logs") == [1]


def test_a_sqlite_key_takes_its_parents_affinity(sqlite):
    sqlite.run(f"""{SITES}
        CREATE TABLE kinds (id text PRIMARY KEY); INSERT INTO kinds VALUES ('1'), ('01');
        CREATE TABLE logs (id int, site REFERENCES sites, kind int REFERENCES kinds);
        WITH RECURSIVE n (i) AS (SELECT 3 UNION ALL SELECT i + 1 FROM n WHERE i < 1200)
        INSERT INTO logs SELECT i, 8, NULL FROM n; INSERT INTO logs VALUES (1, 7, 1), (2, '7', 1)""")
    assert sqlite.export(**SEVEN).ids() == {"sites": [7], "logs": [1, 2], "kinds": ["1"]}


@pytest.mark.parametrize(("pattern", "taken"), [("x:{sites.code}", [1]), ("{sites.code}", [3])])
def test_letter_case_counts_in_a_pattern_whatever_the_collation(db, pattern, taken):
    is_postgres = db.url.startswith("postgres")
    db.run(f"""{SITES} {"CREATE EXTENSION citext;" * is_postgres}
        CREATE TABLE logs (id int, point {"citext" if is_postgres else "text COLLATE NOCASE"});
        INSERT INTO logs VALUES (1, 'x:ab'), (2, 'x:AB'), (3, 'ab'), (4, 'AB')""")
    assert db.export(**SEVEN, rule=f"logs.match=point={pattern}").column("logs") == taken


def test_a_dotted_path_reaches_no_other_owner_and_no_secret(sqlite):
    sqlite.run(SITES + TRANSFERS)
    options = {"tables": "transfers", "rule": "transfers.shared=keep"}
    export = sqlite.export("sites: id = 7", columns="id, b.code AS code", **options)
    assert export.column("transfers", "code") == ["ab", None]
    assert haulage.verify(export.path, against=sqlite.url).ok
    files = sqlite.export("sites: id = 7", path="{b.code}", **options).tables["transfers"]["files"]
    assert {value for file in files for value in file["partition"].values()} == {"ab", None}
    with pytest.raises(HaulageError, match="look like secrets: sites.api_key"):
        sqlite.export("sites: id = 7", columns="id, a.api_key", **options)


def test_a_secret_does_not_get_in_beside_the_columns(sqlite):
    sqlite.run(SITES)
    with pytest.raises(HaulageError, match="look like secrets"):
        sqlite.export("sites: id = 7", columns="id", order_by="api_key")
    for columns in ("id, api_key", "id, API_KEY AS k"):
        with pytest.raises(UsageError, match="sites.api_key is excluded"):
            sqlite.export("sites: id = 7", columns=columns, exclude="sites.api_key")
    sheets = {"all.csv": {"table": "sites", "columns": "*"}}
    export = sqlite.export(filter="id = 7", columns="id, code", spreadsheets=sheets)
    assert (export.path / "all.csv").read_text("utf-8-sig").split() == ["id,code", "7,ab"]


def test_the_tables_of_an_export_that_are_not_named_still_say_whose_a_row_is(sqlite):
    sqlite.run(SITES + TRANSFERS)
    sqlite.url = str(sqlite.export().path)
    assert sqlite.export(**SEVEN, tables="transfers", rule="transfers.shared=drop").ids() == {
        "transfers": [2]
    }


def test_an_owner_is_not_picked_by_chance(sqlite):
    sqlite.run(SITES)
    with pytest.raises(UsageError, match="with random"):
        sqlite.export("sites: id = (SELECT id FROM sites ORDER BY random() LIMIT 1)")


def test_an_enum_of_the_owners_names_only_this_one(postgres, new_postgres):
    postgres.run("""CREATE TYPE tenant AS ENUM ('north', 'southern'); CREATE TABLE sites (id tenant PRIMARY KEY);
        CREATE TABLE logs (id int, site tenant REFERENCES sites);
        INSERT INTO sites VALUES ('north'), ('southern'); INSERT INTO logs VALUES (1, 'north'), (2, 'southern')""")
    export, target = postgres.export("sites: id = 'north'"), new_postgres()
    assert "southern" not in export.description()
    haulage.import_(export.path, target.url)
    assert target.run("SELECT id, site::text FROM logs") == [(1, "north")]
