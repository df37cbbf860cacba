"""A row that the input has unchanged is not deleted and inserted again where that would lose something."""

import pytest

from haulage import DataError, import_


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_replace_fires_no_delete_trigger_for_a_row_that_stays(sqlite, csv, key):
    sqlite.run(
        f"""CREATE TABLE items (id INT {key}); CREATE TABLE notes (item INT);
        INSERT INTO items VALUES (1), (2); INSERT INTO notes VALUES (1), (2);
        CREATE TRIGGER gone AFTER DELETE ON items BEGIN DELETE FROM notes WHERE item = old.id; END"""
    )
    result = import_(csv("id", "1", "2", "3"), sqlite.url, mode="replace")
    assert (result.inserted, result.unchanged, sqlite.rows("notes")) == (1, 2, [(1,), (2,)])


def test_a_sync_without_the_tables_key_keeps_ids_and_other_columns(db, csv):
    db.run(f"CREATE TABLE items (id {db.identity} PRIMARY KEY, name varchar(9), balance integer DEFAULT 0)")
    db.run("INSERT INTO items (name, balance) VALUES ('a', 100), ('b', 200)")
    result = import_(csv("name", "a", "b", "c"), db.url, mode="sync")
    rows = [(1, "a", 100), (2, "b", 200), (3, "c", 0)]
    assert (result.inserted, result.deleted, db.rows("items")) == (1, 0, rows)
    with pytest.raises(DataError, match="Name a key with --key"):
        import_(csv("name", "a", "b", "d"), db.url, mode="sync")
    result = import_(csv("name", "c", "b"), db.url, mode="sync", history_table="log")
    assert (result.unchanged, result.deleted, db.rows("items")) == (2, 1, rows[1:])
    assert db.rows("log", "_change, _old_name") == [("delete", "a")]
    assert import_(csv("name", "c", "b"), db.url).inserted == 0
    db.run("INSERT INTO items (name, balance) VALUES ('b', 7)")
    with pytest.raises(DataError, match="Name a key with --key"):  # which b is to go?
        import_(csv("name", "c", "b"), db.url, mode="sync")


def test_a_copy_of_a_loaded_file_adds_nothing(db, csv, tmp_path):
    (tmp_path / "in").mkdir()
    csv("n", "1", "2", name="in/orders.csv")
    import_(tmp_path / "in", db.url, table="orders")
    csv("n", "1", "2", name="in/orders (1).csv")
    result = import_(tmp_path / "in", db.url, table="orders")
    assert "under another name" in result.notes[0]
    import_(tmp_path / "in", db.url, table="orders")
    assert db.rows("orders") == [(1,), (2,)]


def test_a_sync_without_the_tables_key_deletes_the_spare_copies_of_a_row(db, csv):
    db.run(f"CREATE TABLE items (id {db.identity} PRIMARY KEY, name varchar(9))")
    db.run("INSERT INTO items (name) VALUES ('a'), ('b'), ('a')")
    result = import_(csv("name", "a"), db.url, mode="sync")
    assert (result.deleted, db.rows("items")) == (2, [(1, "a")])
