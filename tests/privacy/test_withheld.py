"""No value of an excluded or masked column reaches anything that an export writes or says."""

import json
import os
from pathlib import Path

import pytest

import haulage
from haulage import HaulageError

SHOP = """
CREATE TABLE c (id int PRIMARY KEY, name text, pin text, meta json);
CREATE TABLE o (id int PRIMARY KEY, c_id int REFERENCES c, note text);
INSERT INTO c VALUES (7001, 'Ann', 'hunter2', '{"k": "hunter2"}');
INSERT INTO o VALUES (1, 7001, 'n');
"""
EXCLUDED = {"exclude": ["c.pin", "c.meta"], "table": "c"}
OF_PARENT = {"exclude": ["c.pin"], "table": "o"}


def traces(folder, value="hunter2"):
    """The paths and files that hold the value. The exports here are text, so it would show."""
    files = [path for path in Path(folder).rglob("*") if path.is_file() and path.name != "source.db"]
    return [path.name for path in files if value in (str(path) + path.read_text(errors="ignore")).lower()]


@pytest.mark.parametrize("scope", [None, "c: id > 0"])
@pytest.mark.parametrize(
    "options",
    [
        {**EXCLUDED, "partition_by": "pin"},
        {**EXCLUDED, "partition_by": "upper(PIN) AS p", "loose": True},
        {**EXCLUDED, "path": "{pin[1:9]}.csv", "dry_run": True},
        {**EXCLUDED, "path": "{meta.k}"},
        {**EXCLUDED, "path": '{"meta.k"}'},
        {**EXCLUDED, "path": "{COLUMNS('^pin')}"},
        {**EXCLUDED, "layouts": {"c": {"path": "{pin}.csv"}}, "format": None},
        {**EXCLUDED, "sheet_by": "pin", "format": "xlsx"},
        {**EXCLUDED, "columns": "id, pin AS p"},
        {**EXCLUDED, "columns": 'id, lower("pin") AS p'},
        {**EXCLUDED, "columns": "id, meta.k"},
        {**EXCLUDED, "columns": 'id, lower("meta.k") AS k'},
        {**EXCLUDED, "spreadsheets": {"a.csv": {"table": "c", "columns": '"meta.k"'}}},
        {**EXCLUDED, "document_files": {"c": {"content": "pin"}}},
        {"table": "c", "rules": ["c.exclude=pin"], "partition_by": "pin"},
        {**OF_PARENT, "columns": "id, c.pin"},
        {**OF_PARENT, "columns": "id, lower(c.pin) AS p"},
        {"table": "o", "rules": ["c.exclude=pin"], "columns": "id, c.pin"},
        {**OF_PARENT, "order_by": "c.name", "path": "{c.pin}"},
        {**OF_PARENT, "order_by": "c.name", "spreadsheets": {"a.csv": {"table": "o", "columns": "c.pin"}}},
        {"exclude": "o.c_id", "table": "o", "columns": "id, c.id AS buyer"},
    ],
    ids=str,
)
def test_what_would_show_a_withheld_value_is_refused(sqlite, tmp_path, options, scope):
    sqlite.run(SHOP)
    options = {"format": "csv", "allow_secret": scope and "o.note", **options}
    with pytest.raises(HaulageError, match="excluded|masks|like secrets") as refusal:
        haulage.export(sqlite.url, tmp_path / "out", scope=scope, **options)
    assert "hunter2" not in str(refusal.value)
    assert traces(tmp_path) == traces(os.environ["HAULAGE_HOME"]) == []


@pytest.mark.parametrize(
    "options",
    [
        {**EXCLUDED, "order_by": "pin", "partition_by": "id", "indexes": True},
        {**EXCLUDED, "columns": "1 AS one, *"},
        {"table": "c", "columns": "id, md5(pin) AS pin", "partition_by": "pin", "order_by": "pin"},
        {"table": "c", "columns": "id, md5(pin) AS digest", "order_by": "pin, meta.k"},
        {"table": "c", "columns": """id, '{"k": "x"}' AS meta""", "path": '{"meta.k"}'},
        {**OF_PARENT, "order_by": "c.pin"},
        {"exclude": ["c.pin", "c.id", "o.c_id"], "table": "o", "columns": "id, c.name", "path": "{c.name}"},
    ],
    ids=str,
)
def test_what_shows_none_is_written(sqlite, tmp_path, options):
    sqlite.run(SHOP)
    assert sqlite.export(format="csv", **options).result.rows == 1
    assert traces(tmp_path) == []


@pytest.mark.parametrize("columns", ["id", "id, md5(name) AS digest"])
def test_a_scope_does_not_name_files_after_what_its_columns_leave_out(sqlite, columns):
    sqlite.run(SHOP + "ALTER TABLE c ADD password text")
    options = {"table": "c", "columns": columns}
    with pytest.raises(HaulageError, match="like secrets: c.password"):
        sqlite.export("c: id > 0", partition_by="password", **options)
    with pytest.raises(HaulageError, match="would show c.name"):
        sqlite.export("c: id > 0", partition_by="name", **options)
    for scope, more in (("c: id > 0", {"allow_secret": "c.name"}), (None, {})):
        files = sqlite.export(scope, partition_by="name", **options, **more).tables["c"]["files"]
        assert files[0]["partition"] == {"name": "Ann"}


def test_a_pipeline_cannot_name_files_after_an_excluded_column(sqlite, tmp_path):
    sqlite.run(SHOP)
    steps = [{"filter": "id > 0"}, {"write": {"dest": str(tmp_path / "out"), "path": "{pin}.csv"}}]
    job = {"read": {"source": sqlite.url, "order_by": "pin", **EXCLUDED}, "steps": steps}
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    with pytest.raises(HaulageError, match="c.pin is excluded"):
        haulage.run(tmp_path / "job.yaml")


@pytest.mark.parametrize(
    "options",
    [
        {"exclude": ["t.n", "t.shared", "t.illness", "t.code"]},
        {"columns": "id, mood, 0 AS n, 'x' AS illness, 'x' AS code"},
    ],
    ids=str,
)
def test_the_schema_tells_nothing_of_a_withheld_column(postgres, new_postgres, tmp_path, options):
    postgres.run("""
        CREATE TYPE illness AS ENUM ('hunter2'); CREATE DOMAIN diagnosis AS illness DEFAULT 'hunter2';
        CREATE TYPE mood AS ENUM ('fine'); CREATE SEQUENCE numbers;
        CREATE TABLE t (id serial, mood mood, n serial, shared int DEFAULT nextval('numbers'),
            illness diagnosis[], code text DEFAULT 'hunter2' CHECK (code <> 'hunter2!'));
        CREATE INDEX ON t (id) WHERE code = 'hunter2';
        SELECT setval('numbers', 987654320), setval('t_n_seq', 987654320);
        INSERT INTO t (mood) VALUES ('fine')""")
    export = postgres.export(format="csv", schema_file=True, **options)
    assert traces(tmp_path) == traces(tmp_path, "98765432") == []
    assert [sequence["name"] for sequence in export.manifest["sequences"]] == ["public.t_id_seq"]
    assert haulage.import_(export.path, new_postgres().url).inserted == 1


USERS = """
CREATE TABLE users (email text PRIMARY KEY, id int);
CREATE TABLE posts (id int, author text REFERENCES users, day date);
INSERT INTO users VALUES ('hunter2', 1); INSERT INTO posts VALUES (1, 'hunter2', NULL);
"""
EMAILS = {"exclude": ["users.email", "posts.author"], "format": "csv"}


def test_a_scopes_conditions_list_no_excluded_key(db, tmp_path):
    db.run(USERS)
    export = db.export("users: id = 1", **EMAILS)
    assert traces(tmp_path) == []
    assert haulage.verify(export.path, against=db.url).ok
    db.run("INSERT INTO users VALUES ('other', 2); INSERT INTO posts VALUES (2, 'other', NULL)")
    with pytest.raises(HaulageError, match="--delete-within"):
        haulage.import_(export.path, db.url, table="posts", mode="replace")


def test_a_scopes_messages_and_patterns_show_no_excluded_key(sqlite):
    sqlite.run(USERS)
    with pytest.raises(HaulageError, match="no time in day.*rows whose key is excluded"):
        sqlite.export("users: id = 1", time_column="day", **EMAILS)
    with pytest.raises(HaulageError, match="users.email is excluded, so take it out of the pattern"):
        sqlite.export("users: id = 1", rule="posts.match=author={users.email}*", **EMAILS)


def test_an_excluded_column_can_be_let_into_the_documents_alone(sqlite):
    sqlite.run(SHOP)
    export = sqlite.export(document_files={"c": {"content": "pin"}}, allow_secret="c.pin", **EXCLUDED)
    assert [len(name) for name in traces(export.path)] == [64]


@pytest.mark.parametrize(
    "options", [{"exclude": "t.pin"}, {"columns": "* REPLACE (md5(pin) AS pin)"}], ids=str
)
def test_a_generated_column_does_not_repeat_a_withheld_one(db, options):
    db.run("CREATE TABLE t (id int, pin text, low text GENERATED ALWAYS AS (lower(pin)) STORED)")
    db.run("INSERT INTO t (id, pin) VALUES (1, 'hunter2')")
    with pytest.raises(HaulageError, match="t.low is computed from pin"):
        db.export(**options)
    assert db.export(allow_secret="t.low", **options).column("t", "low") == ["hunter2"]
    assert db.export(exclude=["t.pin", "t.low"]).result.rows == 1


def test_a_mistake_in_the_columns_is_told_by_the_tables_own(sqlite):
    sqlite.run(SHOP)
    with pytest.raises(HaulageError, match="there is id, name$"):
        sqlite.export(columns="upper(zzz)", **EXCLUDED)
