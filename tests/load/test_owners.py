"""Ownership follows the target's foreign keys, whether or not the parents are loaded."""

import pytest

from haulage import DataError, import_

SCHEMA = [
    "CREATE TABLE users (id integer PRIMARY KEY, tenant integer)",
    "CREATE TABLE projects (id integer PRIMARY KEY, tenant integer)",
    """CREATE TABLE tasks (id integer PRIMARY KEY, project integer, doer integer,
        FOREIGN KEY (project) REFERENCES projects (id), FOREIGN KEY (doer) REFERENCES users (id))""",
]
TASKS = [(1, 1, 1), (2, 2, 1), (3, 2, 2), (4, 1, 1)]


@pytest.fixture
def load(db, csv, tmp_path):
    """Loads tenant 1's user and these tasks. The projects are not loaded."""
    for statement in SCHEMA:
        db.run(statement)
    for table, rows in (("users", [(1, 1), (2, 2)]), ("projects", [(1, 1), (2, 2)]), ("tasks", TASKS)):
        db.insert(table, rows)
    (tmp_path / "in").mkdir()
    csv("id", "1", name="in/users.csv")

    def run(*tasks, **options):
        csv("id,project,doer", *tasks, name="in/tasks.csv")
        return import_(tmp_path / "in", db.url, set="tenant=1", **options)

    return run


def test_a_sync_deletes_no_row_that_has_any_parent_of_another_owner(db, load):
    load("1,1,1", mode="sync")
    assert db.rows("tasks") == TASKS[:3]


@pytest.mark.parametrize(
    ("mode", "task"),
    [
        ("upsert", "3,1,1"),
        ("upsert", "1,2,1"),
        *((mode, "9,2,1") for mode in ("add", "skip", "sync", "replace")),
    ],
)
def test_no_mode_writes_a_child_of_another_owner(db, load, mode, task):
    with pytest.raises(DataError, match=r"tasks.csv, line 2: .*parent in \w+ is another owner's"):
        load(task, mode=mode)
    assert db.rows("tasks") == TASKS


def test_the_owners_own_rows_are_written_beside_shared_ones_that_stay(db, load):
    result = load("1,1,", "2,2,1", "9,1,1", mode="upsert")
    assert (result.inserted, result.updated, len(db.rows("tasks"))) == (1, 1, 5)


@pytest.mark.parametrize("mode", ["sync", "replace"])
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_scope_deletes_no_row_that_it_shares_with_another_owner(new_db, mode, key):
    source, target = new_db(), new_db()
    for db, trips in ((source, [(1, 1, 1)]), (target, [(1, 1, 1), (4, 2, 1)])):
        db.run("CREATE TABLE site (id integer PRIMARY KEY)")
        db.run(
            f"CREATE TABLE trip (id integer {key}, a integer, b integer, "
            "FOREIGN KEY (a) REFERENCES site (id), FOREIGN KEY (b) REFERENCES site (id))"
        )
        db.insert("site", [(1,), (2,)])
        db.insert("trip", trips)
    with pytest.raises(DataError, match="also refers to a row outside the scope"):
        import_(source.url, target.url, scope="site: id = 1", mode=mode)
    assert target.rows("trip") == [(1, 1, 1), (4, 2, 1)]


@pytest.mark.parametrize("row", ["1,2,", "1,1,7"])
def test_a_child_with_its_own_owner_column_takes_no_parent_of_another_owner(db, csv, row):
    db.run("CREATE TABLE o (id integer PRIMARY KEY, tenant integer)")
    db.run(
        "CREATE TABLE t (id integer PRIMARY KEY, tenant integer, o integer, up integer, "
        "FOREIGN KEY (o) REFERENCES o (id), FOREIGN KEY (up) REFERENCES t (id))"
    )
    db.insert("o", [(1, 1), (2, 2)])
    db.insert("t", [(7, 2, 2, None)])
    with pytest.raises(DataError, match="is another owner's"):
        import_(csv("id,o,up", row, name="t.csv"), db.url, set="tenant=1")
    assert import_(csv("id,o,up", "1,1,", "2,1,1", name="t.csv"), db.url, set="tenant=1").inserted == 2


def test_no_row_is_skipped_because_another_owner_has_its_key(db, csv):
    db.run("CREATE TABLE t (tenant integer NOT NULL, sku integer NOT NULL, UNIQUE (tenant, sku))")
    db.insert("t", [(2, 5)])
    rows = csv("sku", "5", name="t.csv")
    with pytest.raises(DataError, match="add tenant to --key"):
        import_(rows, db.url, mode="skip", set="tenant=1", key="sku")
    assert import_(rows, db.url, mode="skip", set="tenant=1", key="tenant,sku").inserted == 1
