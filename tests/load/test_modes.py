"""Each rule of the load modes, on every back end."""

import pytest

from haulage import DataError, HaulageError, UsageError, export, import_
from haulage.load import strategy
from haulage.load.staging import send as sending
from haulage.load.staging import skip_unchanged

INPUT = ("id,name", "1,one", "2,TWO", "3,three")


def outcomes(result):
    names = ("inserted", "updated", "unchanged", "skipped", "repeated", "rejected", "deleted")
    return {name: getattr(result, name) for name in names if getattr(result, name)}


def test_add_inserts_new_keys_and_leaves_the_rest(items, csv):
    file = csv("id,name", "2,two", "3,three")
    assert outcomes(import_(file, items.url)) == {"inserted": 1, "unchanged": 1}
    assert outcomes(import_(file, items.url)) == {"unchanged": 2}
    assert items.rows("items") == [(1, "one"), (2, "two"), (3, "three")]
    assert not items.stages()


def test_add_refuses_a_key_with_other_values(items, csv):
    with pytest.raises(DataError, match=r"items.csv, line 3: .*\(id = 2\).* in name.*upsert.*skip"):
        import_(csv(*INPUT), items.url)
    assert items.rows("items") == [(1, "one"), (2, "two")]
    assert not items.stages()


@pytest.mark.parametrize(
    ("mode", "counts", "rows"),
    [
        (
            "skip",
            {"inserted": 1, "unchanged": 1, "skipped": 1},
            [(1, "one"), (2, "two"), (3, "three"), (4, "four")],
        ),
        (
            "upsert",
            {"inserted": 1, "unchanged": 1, "updated": 1},
            [(1, "one"), (2, "TWO"), (3, "three"), (4, "four")],
        ),
        (
            "sync",
            {"inserted": 1, "unchanged": 1, "updated": 1, "deleted": 1},
            [(1, "one"), (2, "TWO"), (3, "three")],
        ),
        ("replace", {"inserted": 3, "deleted": 3}, [(1, "one"), (2, "TWO"), (3, "three")]),
    ],
)
def test_a_mode_does_what_its_dry_run_counts(items, csv, mode, counts, rows):
    items.insert("items", [(4, "four")])
    before = items.rows("items")
    assert outcomes(import_(csv(*INPUT), items.url, mode=mode, dry_run=True)) == counts
    assert (items.rows("items"), items.stages()) == (before, [])
    assert outcomes(import_(csv(*INPUT), items.url, mode=mode)) == counts
    assert items.rows("items") == rows
    import_(csv(*INPUT), items.url, mode=mode)
    assert items.rows("items") == rows


def test_a_dry_run_creates_nothing(db, csv):
    result = import_(csv(*INPUT), db.url, dry_run=True)
    assert (result.inserted, result.tables[0].created) == (3, True)
    assert result.summary()[0].startswith("Would import 3 rows into the new table items")
    assert (db.tables(), db.stages()) == ([], [])


def test_append_inserts_every_row_unless_a_key_refuses_it(items, csv):
    import_(csv("n", "1", "1", name="log.csv"), items.url, mode="append")
    import_(csv("n", "1", "1", name="log.csv"), items.url, mode="append")
    assert items.rows("log") == [(1,)] * 4
    with pytest.raises(DataError, match="line 3"):
        import_(csv("id,name", "3,three", "1,one"), items.url, mode="append")
    assert len(items.rows("items")) == 2


def test_a_change_of_case_spacing_or_null_is_a_change(items, csv):
    items.insert("items", [(3, None), (4, None)])
    result = import_(csv("id,name", "1,ONE", '2,"two "', '3,""', "4,"), items.url, mode="upsert")
    assert outcomes(result) == {"updated": 3, "unchanged": 1}
    assert items.rows("items") == [(1, "ONE"), (2, "two "), (3, ""), (4, None)]


@pytest.mark.parametrize("buffer_rows", [1, None])
@pytest.mark.parametrize("exists", [True, False])
def test_a_repeated_key_is_an_error_unless_an_order_picks_the_last(db, csv, buffer_rows, exists):
    if exists:
        db.run("CREATE TABLE items (id integer PRIMARY KEY, rev integer, val varchar(9))")
    file = csv("id,rev,val", "4,10,new", "5,1,same", "4,9,old", "5,1,same")
    with pytest.raises(DataError, match=r"line 2 and .*line 4.*\(id = 4\).*--order-by"):
        import_(file, db.url, key="id", buffer_rows=buffer_rows)
    result = import_(file, db.url, key="id", order_by="rev", buffer_rows=buffer_rows)
    assert outcomes(result) == {"inserted": 2, "repeated": 2}
    assert db.rows("items") == [(4, 10, "new"), (5, 1, "same")]


def test_a_row_given_twice_is_loaded_once(db, csv):
    assert outcomes(import_(csv("id,name", "1,a", "1,a"), db.url, key="id")) == {"inserted": 1, "repeated": 1}
    with pytest.raises(Exception, match=r"(?i)unique|duplicate"):
        db.insert("items", [(1, "b")])


def test_a_key_needs_no_index_but_must_identify_a_row(db, csv):
    db.run("CREATE TABLE items (site integer, id integer, name varchar(9))")
    db.insert("items", [(1, 1, "a"), (2, 1, "b")])
    file = csv("site,id,name", "1,1,A")
    with pytest.raises(DataError, match="several rows with the same"):
        import_(file, db.url, key="id", mode="upsert")
    import_(file, db.url, key="items:site,id", mode="upsert")
    assert db.rows("items") == [(1, 1, "A"), (2, 1, "b")]
    with pytest.raises(UsageError, match="needs a key"):
        import_(file, db.url, mode="upsert")
    with pytest.raises(UsageError, match="did you mean 'site'"):
        import_(file, db.url, key="sight")
    with pytest.raises(DataError, match="line 2: column 'id': NULL cannot be part of a key"):
        import_(csv("site,id,name", "1,,x"), db.url, key="id")


def test_a_unique_column_is_the_key_when_the_table_gives_the_ids(db, csv):
    db.run(f"CREATE TABLE items (id {db.identity} PRIMARY KEY, code varchar(9) NOT NULL UNIQUE, n integer)")
    import_(csv("code,n", "z,1", "a,2"), db.url)
    import_(csv("code,n", "z,3"), db.url, mode="upsert")
    assert db.rows("items") == [(1, "z", 3), (2, "a", 2)]


@pytest.mark.parametrize("mode", ["upsert", "replace"])
def test_columns_match_by_name_and_those_that_the_input_lacks_are_untouched(db, csv, mode):
    db.run("CREATE TABLE items (id integer PRIMARY KEY, name varchar(9), stock integer DEFAULT 7)")
    db.insert("items", [(1, "one", 5)])
    import_(csv("NAME,Id", "uno,1", "due,2"), db.url, mode=mode)
    assert db.rows("items") == [(1, "uno", 5), (2, "due", 7)]


def test_a_table_gains_columns_only_when_asked(items, csv):
    file = csv("id,name,size", "2,two,9")
    with pytest.raises(HaulageError, match="'size'.*--add-columns"):
        import_(file, items.url, mode="upsert")
    assert import_(file, items.url, mode="upsert", add_columns=True, dry_run=True).updated == 1
    assert items.rows("items") == [(1, "one"), (2, "two")]
    import_(file, items.url, mode="upsert", add_columns=True)
    assert items.rows("items") == [(1, "one", None), (2, "two", 9)]


def test_rename_and_set(db, csv):
    db.run("CREATE TABLE stock (id integer PRIMARY KEY, label varchar(30), owner integer, site integer)")
    file = csv("id,name,owner,site", "1,one,7,7")
    text = "x'); DROP TABLE stock; --"
    import_(
        file, db.url, rename=["items=stock", "name=label"], set=["owner=9", "stock.site=", f"label={text}"]
    )
    assert db.rows("stock") == [(1, text, 9, None)]
    with pytest.raises(UsageError, match="--rename.*'nmae'"):
        import_(file, db.url, rename="nmae=label")
    with pytest.raises(DataError, match="--set owner: 'nine' is not a valid"):
        import_(file, db.url, rename=["items=stock", "name=label"], set="owner=nine")


@pytest.mark.parametrize("mode", ["sync", "replace"])
class TestDeleting:
    @pytest.fixture
    def years(self, db):
        db.run("CREATE TABLE items (id integer PRIMARY KEY, yr integer)")
        db.insert("items", [(1, 2023), (2, 2024), (3, 2024), (4, None)])
        return db

    def test_only_inside_an_exports_selection(self, years, new_db, tmp_path, mode):
        source = new_db()
        source.run("CREATE TABLE items (id integer PRIMARY KEY, yr integer)")
        source.insert("items", [(2, 2024), (5, 2024), (6, 2022)])
        export(source.url, tmp_path / "out", where="yr = 2024")
        result = import_(tmp_path / "out", years.url, mode=mode)
        assert years.rows("items") == [(1, 2023), (2, 2024), (4, None), (5, 2024)]
        assert "only where" in result.notes[0]

    def test_only_inside_a_files_filter(self, years, csv, mode):
        import_(csv("id,yr", "2,2024", "9,2020"), years.url, mode=mode, where="yr >= 2024")
        assert years.rows("items") == [(1, 2023), (2, 2024), (4, None)]

    def test_only_rows_with_the_values_that_are_set(self, years, csv, mode):
        import_(csv("id", "3"), years.url, mode=mode, set="yr=2024")
        assert years.rows("items") == [(1, 2023), (3, 2024), (4, None)]

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"limit": 1}, "limited"),
            ({"where": "id > 100"}, "no rows"),
            ({"where": "yr % 2 = 0"}, "may mean other rows.*--delete-within"),
            ({"where": "yr = 2024", "set": "yr=2023"}, "which this load changes"),
            ({"where": "yr = 2024", "columns": "id, yr - 1 AS yr"}, "--columns then changed"),
            ({"query": "SELECT * FROM items WHERE yr = 2024", "table": "items"}, "a query"),
        ],
    )
    def test_an_input_that_cannot_say_what_is_gone_is_refused(self, years, csv, mode, options, message):
        with pytest.raises(HaulageError, match=message):
            import_(csv("id,yr", "2,2024"), years.url, mode=mode, **options)
        assert len(years.rows("items")) == 4

    def test_the_user_may_state_the_selection(self, years, csv, mode):
        import_(csv("id,yr", "2,2024"), years.url, mode=mode, where="yr % 2 = 0", delete_within="yr % 2 = 0")
        assert years.rows("items", "id") == [(1,), (2,), (4,)]

    def test_an_input_with_rejects_is_refused(self, years, csv, rejects, mode):
        with pytest.raises(DataError, match=f"line 3.*--mode {mode} takes only"):
            import_(csv("id,yr", "2,2024", "3,soon"), years.url, mode=mode, rejects=rejects.path)
        assert len(years.rows("items")) == 4

    def test_a_delete_never_cascades_outside_the_load(self, years, csv, mode):
        years.run(
            "CREATE TABLE notes (id integer PRIMARY KEY, item integer, "
            "FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE)"
        )
        years.insert("notes", [(1, 3)])
        with pytest.raises(DataError, match="rows of notes still refer"):
            import_(csv("id,yr", "2,2024"), years.url, mode=mode)
        assert len(years.rows("items")) == 4
        import_(csv("id,yr", "3,2025"), years.url, mode=mode)
        assert (years.rows("items"), years.rows("notes")) == ([(3, 2025)], [(1, 3)])

    def test_a_table_with_no_key(self, db, csv, mode):
        import_(csv("n", "1", "1", "2"), db.url)
        import_(csv("n", "1", "3"), db.url, mode=mode)
        assert db.rows("items") == [(1,), (3,)]


def test_a_new_row_may_take_a_unique_value_from_one_that_sync_deletes(db, csv):
    db.run("CREATE TABLE items (id integer PRIMARY KEY, code varchar(9) UNIQUE)")
    db.insert("items", [(1, "a")])
    import_(csv("id,code", "2,a"), db.url, mode="sync")
    assert db.rows("items") == [(2, "a")]


def test_a_rule_deletes_keys(items, csv):
    result = import_(csv("id,name", "1,gone", "3,three", "9,gone"), items.url, delete_when="name = 'gone'")
    assert outcomes(result) == {"inserted": 1, "deleted": 1, "unchanged": 1}
    assert items.rows("items") == [(2, "two"), (3, "three")]


def test_a_function_is_a_target(csv):
    batches = []
    result = import_(csv(*INPUT), batches.append, order_by="id DESC", buffer_rows=2)
    assert [batch.column("id").to_pylist() for batch in batches] == [[3, 2], [1]]
    assert (result.rows, batches[0].schema.metadata) == (3, {b"table": b"items"})
    with pytest.raises(UsageError, match="mode is for a database"):
        import_(csv(*INPUT), batches.append, mode="sync")


def test_a_folder_is_no_target(csv, tmp_path):
    with pytest.raises(UsageError, match="haul export"):
        import_(csv(*INPUT), tmp_path / "out")


def test_sync_leaves_a_table_with_no_key_alone_if_it_has_the_same_rows(db, csv):
    import_(csv("site,n", "1,1", "1,1", "1,", "2,5"), db.url)
    for lines, counts in ((["1,", "1,1", "1,1"], (0, 0, 3)), (["1,", "1,", "1,1"], (3, 3, 0))):
        result = import_(csv("site,n", *lines), db.url, mode="sync", delete_within="site = 1")
        assert (result.inserted, result.deleted, result.unchanged) == counts
    assert db.rows("items") == [(1, 1), (1, None), (1, None), (2, 5)]


def test_sync_empties_one_table_of_a_database_but_not_all(new_db):
    source, target = new_db(), new_db()
    for name in ("a", "b"):
        source.run(f"CREATE TABLE {name} (id integer PRIMARY KEY)")
        source.insert(name, [(1,)])
    import_(source.url, target.url)
    source.run("DELETE FROM b")
    assert import_(source.url, target.url, mode="sync").deleted == 1
    source.run("DELETE FROM a")
    with pytest.raises(DataError, match="will not empty"):
        import_(source.url, target.url, mode="sync")
    assert (target.rows("a"), target.rows("b")) == ([(1,)], [])


def test_a_large_sync_stages_only_what_may_differ(db, monkeypatch):
    sent, commit = [], sending._commit_chunk
    monkeypatch.setattr(strategy, "FEWEST_ROWS", 10)
    monkeypatch.setattr(skip_unchanged, "_SIZE_RATIO", 1000)  # a server's estimate lags behind a load
    monkeypatch.setattr(
        sending, "_commit_chunk", lambda *given: sent.append(len(given[2].rows)) or commit(*given)
    )
    rows = [{"id": number, "n": number % 7} for number in range(400)]
    import_(rows, db.url, key="id")
    sent.clear()
    db.insert("data", [(-1, 0), (-2, 99)])
    rows[5:7] = [{"id": 5, "n": -1}, {"id": 999, "n": 0}]
    result = import_(rows, db.url, mode="sync", delete_within="n < 99")
    assert (result.inserted, result.updated, result.deleted, result.unchanged) == (1, 1, 2, 398)
    assert db.rows("data") == sorted([(-2, 99), *(tuple(row.values()) for row in rows)], key=repr)
    assert (sum(sent) < 50, db.stages()) == (True, [])


def test_a_filter_sees_a_files_own_types(items, csv):
    import_(csv("id,name", "3,three", "10,ten"), items.url, filter="id > 5")
    assert items.rows("items", "id") == [(1,), (10,), (2,)]


def test_an_input_with_no_rows_and_no_columns_loads_nothing(items, csv):
    file = csv("[]", name="items.json")
    assert import_(file, items.url, mode="upsert", key="id").rows == 0
    with pytest.raises(HaulageError):
        import_(file, items.url, mode="sync")
    assert len(items.rows("items")) == 2


def test_replace_adds_no_row_twice_that_lies_outside_what_it_may_delete(db, csv):
    db.run("CREATE TABLE items (id integer, site integer)")
    db.insert("items", [(1, 1), (2, 1), (3, 2), (4, 2)])
    file, options = csv("id,site", "1,1", "3,1", "5,2"), {"mode": "replace", "delete_within": "site = 1"}
    with pytest.raises(DataError, match="1 row outside --delete-within"):
        import_(file, db.url, **options)
    with pytest.raises(DataError, match="may be another owner's"):
        import_(file, db.url, key="id", **options)
    db.run("UPDATE items SET site = 1 WHERE id = 3")
    for _ in range(2):
        import_(file, db.url, key="id", **options)
        assert db.rows("items") == [(1, 1), (3, 1), (4, 2), (5, 2)]
