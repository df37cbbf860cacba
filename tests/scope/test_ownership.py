import json
import random
import sqlite3

import pytest

import haulage
from haulage import HaulageError, UsageError
from haulage.scope import row_queries

SITES = """
CREATE TABLE orgs (id int PRIMARY KEY);
CREATE TABLE sites (id int PRIMARY KEY, org int REFERENCES orgs);
CREATE TABLE kinds (id int PRIMARY KEY);
CREATE TABLE people (id int PRIMARY KEY, site int REFERENCES sites);
CREATE TABLE jobs (id int PRIMARY KEY, site int REFERENCES sites, org int REFERENCES orgs,
                   kind int REFERENCES kinds, person int REFERENCES people);
CREATE TABLE notes (id int PRIMARY KEY, job int REFERENCES jobs, reply_to int REFERENCES notes);
CREATE TABLE news (id int PRIMARY KEY, org int REFERENCES orgs);
INSERT INTO orgs VALUES (1), (2);
INSERT INTO sites VALUES (7, 1), (8888, 1);
INSERT INTO kinds VALUES (1), (2), (3);
INSERT INTO people VALUES (1, 7), (8881, 8888), (3, NULL), (4, NULL);
INSERT INTO jobs VALUES (1, 7, 1, 1, 1), (2, 7, 1, 2, 3), (8882, 8888, 1, 3, 3), (4, NULL, 1, 1, 4);
INSERT INTO notes VALUES (1, 1, NULL), (2, NULL, 1), (3, NULL, 2), (4, 2, NULL), (8883, 8882, NULL), (6, NULL, 8883);
INSERT INTO news VALUES (1, 1);
"""
TRANSFERS = """
CREATE TABLE transfers (id int PRIMARY KEY, a int REFERENCES sites, b int REFERENCES sites);
CREATE TABLE items (id int PRIMARY KEY, transfer int REFERENCES transfers);
INSERT INTO transfers VALUES (1, 7, 7), (2, 7, 8888), (3, 8888, 7), (4, 8888, 8888), (5, 7, NULL);
INSERT INTO items VALUES (1, 1), (2, 2), (3, 3), (4, 4);
"""
SEVEN = "sites: id = 7"


def foreign_keys(export, table):
    return [key["columns"] for key in export.tables[table]["definition"].get("foreign_keys", ())]


def test_takes_what_belongs_and_its_parents_and_never_walks_back_down(db, either_form):
    db.run(SITES)
    export = db.export(SEVEN)
    assert export.ids() == {
        "sites": [7], "orgs": [1], "kinds": [1, 2], "people": [1, 3], "jobs": [1, 2], "notes": [1, 2, 3, 4],
    }  # fmt: skip
    assert export.left_out["news"] == "the scope does not reach it"
    assert "Parent tables that come along: orgs, kinds" in export.result.summary()
    assert not any("888" in table["selection"]["where"] for table in export.tables.values())
    assert haulage.verify(export.path, against=db.url, workers=1).ok


def test_verify_sees_changes_inside_the_scope_only(db):
    db.run(SITES)
    export = db.export(SEVEN)
    db.run("INSERT INTO notes VALUES (50, 8882, NULL)")
    assert haulage.verify(export.path, against=db.url).ok
    db.run("INSERT INTO jobs VALUES (9, 7, 1, 1, 1); INSERT INTO notes VALUES (51, 9, NULL)")
    report = haulage.verify(export.path, against=db.url)
    assert {table.name: table.missing for table in report.tables if table.differs} == {"jobs": 1, "notes": 1}


def test_a_shared_row_is_refused_by_name(db, either_form):
    db.run(SITES + TRANSFERS)
    with pytest.raises(
        HaulageError, match=r"transfers has rows .* \(id = 3\), whose a refers .*transfers.shared=keep"
    ):
        db.export(SEVEN)
    assert not list(db.folder.glob("out-*"))


@pytest.mark.parametrize(
    ("rule", "transfers", "sites", "keys"),
    [
        ({"shared": "drop"}, [1, 5], [7], [["a"], ["b"]]),
        ({"shared": "keep"}, [1, 2, 3, 5], [7], []),
        ({"shared": "bring"}, [1, 2, 3, 5], [7, 8888], [["a"], ["b"]]),
        ({"owned_by": "a"}, [1, 2, 5], [7], [["a"]]),
        ({"where": "b = 7 -- received"}, [1, 3], [7], [["b"]]),
    ],
)
def test_a_rule_decides_a_shared_row(db, either_form, rule, transfers, sites, keys):
    db.run(SITES + TRANSFERS)
    export = db.export(SEVEN, rules={"transfers": rule})
    ids = export.ids()
    assert (ids["transfers"], ids["items"], ids["sites"]) == (
        transfers,
        [n for n in transfers if n < 5],
        sites,
    )
    assert (ids["jobs"], sorted(foreign_keys(export, "transfers"))) == ([1, 2], keys)
    assert len(sites) > 1 or not any("888" in table["selection"]["where"] for table in export.tables.values())


def test_a_rule_that_picks_another_owners_rows_is_refused(sqlite):
    sqlite.run(SITES)
    with pytest.raises(HaulageError, match=r"jobs has rows .*\(id = 8882\)"):
        sqlite.export(SEVEN, rule=["jobs.where=kind > 1"])


def test_a_parent_that_is_another_owners_never_comes_unasked(db, either_form):
    db.run(SITES + "UPDATE jobs SET person = 8881 WHERE id = 2")
    with pytest.raises(HaulageError, match=r"jobs has rows .*\(id = 2\), whose person"):
        db.export(SEVEN)
    export = db.export(SEVEN, rule=["jobs.owned_by=site"])
    assert export.column("people") == [1] and ["person"] not in foreign_keys(export, "jobs")
    assert "outside the scope" in export.left_out["jobs (person)"]


def test_leaving_out_the_table_between_hides_no_owner(sqlite):
    sqlite.run(SITES + "UPDATE jobs SET person = 8881 WHERE id = 2")
    with pytest.raises(HaulageError, match="jobs has rows"):
        sqlite.export(SEVEN, exclude="people")
    export = sqlite.export(SEVEN, exclude=["sites", "jobs"], rule=["jobs.owned_by=site"])
    assert export.ids() == {"people": [1], "notes": [1, 2, 3, 4]}
    assert sqlite.export(SEVEN, table="notes", rule=["jobs.owned_by=site"]).ids() == {"notes": [1, 2, 3, 4]}


def test_a_table_that_the_role_cannot_read_can_be_excluded(pg, postgres):
    role = f"{pg.name}_reader"
    pg.run(
        f"{SITES} CREATE ROLE {role} LOGIN PASSWORD 'reading'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}"
    )
    pg.run(f"REVOKE SELECT ON news FROM {role}")
    postgres.url = pg.url_as(role, "reading")
    assert postgres.export(SEVEN, exclude="news").column("jobs") == [1, 2]


def test_the_company_of_a_head_office_is_not_walked_down_from(sqlite):
    sqlite.run(
        SITES
        + "ALTER TABLE orgs ADD head_office int REFERENCES sites; UPDATE orgs SET head_office = 7 WHERE id = 1"
    )
    with pytest.raises(HaulageError, match=r"orgs has rows .*\(id = 1\).*orgs.owned_by=none"):
        sqlite.export(SEVEN)
    for rule in ("orgs.owned_by=none", "orgs.shared=drop"):
        ids = sqlite.export(SEVEN, rule=[rule]).ids()
        assert (ids["orgs"], ids["jobs"], ids.get("news", [])) == ([1], [1, 2], [])


def test_a_root_row_neither_takes_nor_exposes_other_root_rows(db):
    db.run("""CREATE TABLE members (id int PRIMARY KEY, sponsor int REFERENCES members);
              INSERT INTO members VALUES (1, NULL), (2, 1), (3, 2), (4, 3)""")
    assert db.export("members: id = 1").ids() == {"members": [1]}
    with pytest.raises(HaulageError, match=r"\(id = 3\), whose sponsor"):
        db.export("members: id = 3")
    assert db.export("members: id = 3", exclude="members.sponsor").ids() == {"members": [3]}
    assert db.export("members: id = 3", rule=["members.shared=bring"]).ids() == {"members": [1, 2, 3]}


def test_cycles_and_composite_keys(db, either_form):
    db.run("""
        CREATE TABLE tenants (id text PRIMARY KEY);
        CREATE TABLE orders (tenant text REFERENCES tenants, id int, PRIMARY KEY (tenant, id));
        CREATE TABLE lines (id int PRIMARY KEY, tenant text, "order" int, FOREIGN KEY (tenant, "order") REFERENCES orders);
        CREATE TABLE eggs (id int PRIMARY KEY, line int REFERENCES lines);
        CREATE TABLE hens (id int PRIMARY KEY, egg int REFERENCES eggs);
        ALTER TABLE eggs ADD hen int REFERENCES hens;
        INSERT INTO tenants VALUES ('o''neil \\'), ('b');
        INSERT INTO orders VALUES ('o''neil \\', 1), ('o''neil \\', 2), ('b', 1);
        INSERT INTO lines VALUES (1, 'o''neil \\', 1), (2, 'b', 1), (3, 'o''neil \\', 2), (4, 'b', NULL);
        INSERT INTO eggs (id, line) VALUES (1, 1), (2, NULL), (3, NULL), (4, 2), (5, NULL), (6, 3);
        INSERT INTO hens VALUES (1, 1), (2, 2), (3, 3), (4, 4);
        UPDATE eggs SET hen = CASE id WHEN 1 THEN 3 WHEN 2 THEN 1 WHEN 3 THEN 2 WHEN 5 THEN 4 END""")
    ids = db.export("tenants: id <> 'b'").ids()
    assert (ids["orders"], ids["lines"], ids["eggs"], ids["hens"]) == (
        [1, 2],
        [1, 3],
        [1, 2, 3, 6],
        [1, 2, 3],
    )


def test_keys_of_every_kind(postgres):
    kinds = {"uuid": "md5(n::text)::uuid", "bytea": "sha256(n::text::bytea)", "date": "date '2020-01-01' + n"}
    kinds |= {
        "timestamptz": "to_timestamp(n + 0.5)",
        "numeric": "n / 3.0",
        "real": "n / 3.0",
        "inet": "'10.0.0.1'::inet + n",
    }
    postgres.run(
        'CREATE SCHEMA "a b"; CREATE TABLE root (id int PRIMARY KEY); INSERT INTO root VALUES (1), (2)'
    )
    for kind, value in kinds.items():
        postgres.run(f"""
            CREATE TABLE "a b"."p {kind}" (key {kind} PRIMARY KEY, id int REFERENCES root);
            CREATE TABLE "c {kind}" (key {kind} REFERENCES "a b"."p {kind}", id int);
            INSERT INTO "a b"."p {kind}" SELECT {value}, n FROM generate_series(1, 2) n;
            INSERT INTO "c {kind}" TABLE "a b"."p {kind}" """)
    assert list(postgres.export("root: id = 2").ids().values()) == [[2]] * (1 + 2 * len(kinds))


def test_sqlite_keys_compare_as_its_foreign_keys_do(sqlite):
    sqlite.run("""
        CREATE TABLE teams (id text COLLATE NOCASE PRIMARY KEY, number integer UNIQUE);
        CREATE TABLE by_name (id int, team text REFERENCES teams);
        CREATE TABLE by_number (id int, team REFERENCES teams (number));
        INSERT INTO teams VALUES ('red', 1), ('blue', 2);
        INSERT INTO by_name VALUES (1, 'RED'), (2, 'red'), (3, 'Blue');
        INSERT INTO by_number VALUES (1, '1'), (2, 1), (3, 2)""")
    assert sqlite.export("teams: number = 1").ids() == {
        "teams": ["red"],
        "by_name": [1, 2],
        "by_number": [1, 2],
    }


def test_a_long_chain(sqlite):
    sqlite.run(SITES + """WITH RECURSIVE n (i) AS (VALUES (100) UNION SELECT i + 1 FROM n WHERE i < 400)
               INSERT INTO notes SELECT i, NULL, CASE i WHEN 100 THEN 3 ELSE i - 1 END FROM n""")  # fmt: skip
    assert sqlite.export(SEVEN).column("notes") == [1, 2, 3, 4, *range(100, 401)]


def test_too_many_keys_to_list_are_refused(sqlite, monkeypatch):
    sqlite.run(SITES)
    monkeypatch.setattr(row_queries, "LONGEST_LIST", 2)
    with pytest.raises(HaulageError, match="more than 2 keys of notes"):
        sqlite.export(SEVEN)


def test_a_whole_table_and_a_reason_for_leaving_one_out(sqlite):
    sqlite.run(SITES)
    export = sqlite.export(SEVEN, rules={"kinds": {"whole": True}, "orgs": {"leave_out": "it is the seller"}})
    assert export.column("kinds") == [1, 2, 3] and export.left_out["orgs"] == "it is the seller"
    assert (
        foreign_keys(export, "sites") == [] and "it is the seller" in (export.path / "README.md").read_text()
    )


def test_an_export_can_be_scoped_further(sqlite):
    sqlite.run(SITES)
    expected = sqlite.export(SEVEN).ids()
    sqlite.url = str(sqlite.export().path)
    assert sqlite.export(SEVEN).ids() == expected


def test_sync_deletes_only_what_the_scope_owned(db, new_postgres, either_form):
    db.run(SITES)
    target = new_postgres().url if db.url.startswith("postgres") else str(db.folder / "target.db")
    haulage.import_(db.url, target)
    db.run("DELETE FROM notes WHERE id IN (4, 6); UPDATE jobs SET kind = 1, person = 1 WHERE id = 2")
    export = db.export(SEVEN)
    with pytest.raises(HaulageError, match="site"):
        haulage.import_(export.path, target, mode="sync", set=["jobs.site=8888"], trust_sql=True)
    assert haulage.import_(export.path, target, mode="sync", trust_sql=True).deleted == 1
    db.url = target
    ids = db.export().ids()
    assert (ids["notes"], ids["kinds"], ids["people"]) == ([1, 2, 3, 6, 8883], [1, 2, 3], [1, 3, 4, 8881])


def test_a_dry_run_counts_and_explains(db):
    db.run(SITES)
    result = haulage.export(db.url, db.folder / "out", scope=SEVEN, dry_run=True)
    lines = {line.split()[0]: line for line in result.summary()}
    assert " 4 rows" in lines["notes"] and "belongs to jobs by job" in lines["notes"]
    assert " 2 rows" in lines["kinds"] and "parent of jobs" in lines["kinds"]
    assert not (db.folder / "out").exists()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"scope": "sites: id = 99"}, HaulageError, "the scope is empty"),
        ({"scope": "id = 7"}, UsageError, "expected a table and a condition"),
        ({"scope": "site: id = 7"}, HaulageError, "did you mean 'sites'"),
        ({"scope": 'sites: "idd" <> 8'}, HaulageError, "no such column"),
        ({"scope": SEVEN, "rule": ["job.shared=keep"]}, HaulageError, "did you mean 'jobs'"),
        ({"scope": SEVEN, "rule": ["jobs.share=keep"]}, UsageError, "did you mean 'shared'"),
        ({"scope": SEVEN, "rule": ["jobs.owned_by=id"]}, HaulageError, "in no foreign key"),
        ({"scope": SEVEN, "rule": ["jobs.exclude=persn"]}, HaulageError, "did you mean 'person'"),
        ({"scope": SEVEN, "table": ["jobs", "news"]}, HaulageError, "does not reach news"),
        ({"rule": ["jobs.where=id = 1"]}, UsageError, "goes with --scope"),
    ],
)
def test_refusals(sqlite, options, error, message):
    sqlite.run(SITES)
    with pytest.raises(error, match=message):
        sqlite.export(**options)


def test_recorded_rules_are_not_trusted(sqlite):
    from haulage.exports.manifest import checksum_lines, parse_manifest

    sqlite.run(SITES)
    export = sqlite.export(SEVEN)
    export.manifest["job"]["read"]["rules"] = {"news": {"where": "load_extension('none') IS NULL"}}
    text = json.dumps(export.manifest).encode()
    (export.path / "manifest.json").write_bytes(text)
    (export.path / "SHA256SUMS").write_bytes(checksum_lines(parse_manifest(text), text))
    with pytest.raises(HaulageError, match="--trust-sql"):
        haulage.verify(export.path, against=sqlite.url)


def random_database(chance):
    """Five tables with any foreign keys at all, except that nothing is above the root."""
    links = [(c, p) for c in range(1, 5) for p in range(5) if chance.random() < 0.35]
    edges = {
        ((c, row), (p, chance.randrange(4))) for c, p in links for row in range(4) if chance.random() < 0.6
    }
    script = [
        f"CREATE TABLE t{table} (id int PRIMARY KEY); INSERT INTO t{table} VALUES (0), (1), (2), (3)"
        for table in range(5)
    ]
    script += [f"ALTER TABLE t{c} ADD to{p} int REFERENCES t{p}" for c, p in links]
    script += [f"UPDATE t{c} SET to{p} = {parent} WHERE id = {row}" for (c, row), (p, parent) in edges]
    return ";".join(script), edges


def closure(start, steps):
    found = set(start)
    while new := {end for begin, end in steps if begin in found} - found:
        found |= new
    return found


def test_random_databases_against_a_walk_in_python(db, either_form):
    refused = 0
    for seed in range(8):
        script, up = random_database(random.Random(seed))
        cascade = " CASCADE" * db.url.startswith("postgres")
        db.run("".join(f"DROP TABLE IF EXISTS t{table}{cascade};" for table in range(5)) + script)
        down = {(parent, child) for child, parent in up}
        mine, theirs = closure({(0, 0), (0, 1)}, down), closure({(0, 2), (0, 3)}, down)
        rules = {}
        if mine & theirs:
            refused += 1
            with pytest.raises(HaulageError, match="also belong to another owner"):
                db.export("t0: id < 2")
            rules = {f"t{table}": {"shared": "drop" if seed % 2 else "keep"} for table in range(1, 5)}
            mine -= theirs if seed % 2 else set()
            mine = closure({(0, 0), (0, 1)}, {step for step in down if step[1] in mine})
        expected = closure(mine, {step for step in up if step[1] not in theirs - mine})
        export = db.export("t0: id < 2", rules=rules)
        assert {(int(t[1]), row) for t, ids in export.ids().items() for row in ids} == expected, seed
    assert 1 < refused < 8


def test_one_chinook_customer_imports_with_foreign_keys_enforced(chinook, pg, tmp_path):
    haulage.export(chinook, tmp_path / "out", scope="Customer: CustomerId = 5")
    assert haulage.verify(tmp_path / "out", against=chinook).ok
    haulage.import_(tmp_path / "out", pg.url)
    assert pg.run("SELECT count(*), bool_and(convalidated) FROM pg_constraint WHERE contype = 'f'") == [
        (9, True)
    ]
    purchases = """
        SELECT "InvoiceLineId", t."Name", a."Title", r."Name", e."LastName" FROM "InvoiceLine"
        JOIN "Invoice" USING ("InvoiceId") JOIN "Customer" c USING ("CustomerId") JOIN "Track" t USING ("TrackId")
        JOIN "Album" a USING ("AlbumId") JOIN "Artist" r USING ("ArtistId")
        JOIN "Employee" e ON "EmployeeId" = "SupportRepId" WHERE "CustomerId" = 5 ORDER BY 1"""
    source = sqlite3.connect(f"file:{chinook}?mode=ro", uri=True)
    assert pg.run(purchases) == source.execute(purchases).fetchall()
    counts = [
        pg.run(f'SELECT count(*) FROM "{table}"')[0][0] for table in ("Customer", "InvoiceLine", "Employee")
    ]
    assert counts == [1, 38, 3]
    haulage.import_(tmp_path / "out", tmp_path / "customer.db")
    assert sqlite3.connect(tmp_path / "customer.db").execute("PRAGMA foreign_key_check").fetchall() == []


def test_a_partition_or_a_view_cannot_be_named_under_a_scope(postgres):
    postgres.run("""
        CREATE TABLE sites (id int PRIMARY KEY); INSERT INTO sites VALUES (1);
        CREATE TABLE logs (id int, site int REFERENCES sites) PARTITION BY LIST (id);
        CREATE TABLE logs_1 PARTITION OF logs DEFAULT; INSERT INTO logs VALUES (1, 1);
        CREATE VIEW every_log AS SELECT * FROM logs""")
    with pytest.raises(haulage.HaulageError, match="unknown table or column 'logs_1'"):
        postgres.export("sites: id = 1", exclude="logs_1")
    with pytest.raises(haulage.HaulageError, match="unknown table 'every_log'"):
        postgres.export("sites: id = 1", tables=["sites", "every_log"])
    assert not list(postgres.folder.glob("out-*"))
