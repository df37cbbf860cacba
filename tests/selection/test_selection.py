"""--columns, --where, --order-by, --limit and --exclude, and Python objects as sources."""

import json
import uuid
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import haulage

ROWS = [
    {"id": 1, "Name": "b", "meta": {"by": "x", "n": 1, "deep": {"v": 1}}},
    {"id": 2, "Name": "a", "meta": {"by": "y", "n": 2.5, "deep": {"v": "one"}}},
    {"id": 3, "Name": "a", "meta": None},
]


def rows(source=ROWS, **options):
    return haulage.read(source, **options).read_all().to_pylist()


def test_dotted_paths_into_json_get_the_plainest_exact_type():
    assert rows(columns="meta.by, meta.n AS n, meta.deep.v, meta.nothing", limit=2) == [
        {"meta.by": "x", "n": 1.0, "meta.deep.v": "1", "meta.nothing": None},
        {"meta.by": "y", "n": 2.5, "meta.deep.v": '"one"', "meta.nothing": None},
    ]
    digits = "0.12345678901234567890123"
    assert rows(pa.table({"j": [f'{{"v": {digits}}}']}), columns="j.v") == [{"j.v": digits}]


def test_dotted_paths_into_structs():
    assert rows(pa.Table.from_pylist([{"s": {"t": {"u": 5}}}, {"s": None}]), columns="s.t.u") == [
        {"s.t.u": 5},
        {"s.t.u": None},
    ]


def test_expressions_filters_and_an_order_by_a_column_that_is_not_selected():
    assert rows(columns="upper(name) AS shout, id * 2 AS twice", where="id > 1", order_by="id DESC") == [
        {"shout": "A", "twice": 6},
        {"shout": "A", "twice": 4},
    ]


def test_an_ordered_limit_picks_the_same_rows_whatever_the_source_order():
    for source in (ROWS, ROWS[::-1]):
        assert rows(source, columns="id", order_by="name", limit=1) == [{"id": 2}]


def test_a_path_may_use_a_column_that_is_not_written(tmp_path):
    haulage.export(ROWS, tmp_path / "out", columns="id", path="{meta.by}.csv")
    assert (tmp_path / "out/x.csv").read_text() == "id\n1\n"


def test_an_excluded_column_is_gone_and_listed(tmp_path):
    haulage.export(ROWS, tmp_path / "out", exclude="data.meta", format="csv")
    assert (tmp_path / "out/data/part-00000.csv").read_text().startswith("id,Name\n")
    assert json.loads((tmp_path / "out/manifest.json").read_text())["left_out"][0]["name"] == "data.meta"


@pytest.mark.parametrize(
    "options", [{"columns": "nme"}, {"columns": "upper(nme)"}, {"order_by": "nme"}, {"exclude": "data.nme"}]
)
def test_an_unknown_column_suggests_the_nearest(options):
    with pytest.raises(haulage.HaulageError, match="did you mean 'Name'"):
        rows(**options)


def test_an_unknown_option_suggests_the_nearest():
    with pytest.raises(haulage.UsageError, match="did you mean 'order.by'"):
        rows(orderby="id")


def test_dicts_keep_their_values_and_late_keys():
    first = {
        "at": datetime(2020, 1, 1, tzinfo=UTC),
        "d": Decimal("1.50"),
        "b": b"\0",
        "u": uuid.UUID(int=7),
        "v": 8,
    }
    read = rows(lambda: iter([first] * 10_001 + [{"v": "8", "late": True}]))
    assert read[0] == first | {"v": "8", "late": None}
    assert (read[-1]["v"], read[-1]["late"]) == ('"8"', True)


def test_any_arrow_stream_is_a_source_and_the_result_is_one():
    relation = duckdb.sql(
        "SELECT 'a'::ENUM('a') AS e, [1, NULL] AS l, MAP {1: 'x'} AS m, INTERVAL 36 HOURS AS i"
    )
    stream = haulage.read(relation)
    assert duckdb.from_arrow(stream).fetchall() == [("a", [1, None], {1: "x"}, "P0M0DT129600S")]
    assert rows(pa.table({"d": [timedelta(seconds=-1.5)]})) == [{"d": "PT-1.500000S"}]


def test_a_star_does_not_see_excluded_columns():
    read = rows(columns="* REPLACE (upper(Name) AS Name)", exclude=["data.id", "data.meta"], order_by="id")
    assert read == [{"Name": "B"}, {"Name": "A"}, {"Name": "A"}]


def test_a_query_runs_over_objects_and_exports(tmp_path):
    haulage.export(ROWS, tmp_path / "out")
    for source in (ROWS, tmp_path / "out"):
        assert rows(source, query="SELECT max(id) AS top FROM data") == [{"top": 3}]


def test_expressions_tell_apart_columns_that_differ_only_in_case():
    table = pa.table({"a": [1, 2], "A": [20, 10]})
    assert rows(table, columns='"A" + 0 AS x, a + 0 AS y', where="A > 15") == [{"x": 20, "y": 1}]
    assert rows(table, columns="* REPLACE (-a AS a)", order_by='"A" + 0')[0] == {"a": -2, "A": 10}


def test_unnest_is_refused_even_when_it_gives_as_many_rows():
    with pytest.raises(haulage.HaulageError, match="one value per row"):
        rows(pa.table({"id": [1, 2], "items": [[], [5, 6]]}), columns="id, unnest(items) AS item")


@pytest.mark.parametrize("kind", [pa.json_(), pa.string()])
def test_a_path_into_json_orders_numbers_by_value(kind):
    ordered = ["-1", "9", "10", "9007199254740992", "9007199254740993", '"a"', '"b"', "null"]
    documents = pa.array([f'{{"a/b": {value}}}' for value in ordered]).cast(kind)
    table = pa.table({"id": range(8), "meta": documents}).take([4, 7, 2, 6, 0, 3, 5, 1])
    assert [row["id"] for row in rows(table, columns="id", order_by='meta."a/b"')] == list(range(8))


def test_values_that_json_lacks_survive_in_dicts():
    values = [{"a": [float("nan"), Decimal("-Infinity")]}, b"\0", np.array([1, 2]), time(1, tzinfo=UTC)]
    found = [json.loads(row["v"]) for row in rows([{"v": value} for value in values])]
    assert found == [{"a": ["NaN", "-Infinity"]}, "\\x00", [1, 2], "01:00:00Z"]
    assert rows([{"v": time(1, tzinfo=UTC)}]) == [{"v": '"01:00:00Z"'}]
    assert rows([{"v": np.int64(1)}, {"v": 2}]) == [{"v": 1}, {"v": 2}]


def test_categories_of_views_and_nested_durations_keep_their_meaning():
    categories = pa.DictionaryArray.from_arrays([1, None], pa.array(["a", "b"], pa.string_view()))
    spans = pa.array([{"all": [timedelta(seconds=2)]}, None])
    assert rows(pa.table({"c": categories, "s": spans})) == [
        {"c": "b", "s": {"all": ["PT2.000000S"]}},
        {"c": None, "s": None},
    ]


@pytest.mark.parametrize(
    "source", [[{1: "a", "1": "b"}], [{"v": "\ud800"}], pa.table({"v": [{}]}), pa.chunked_array([[1]])]
)
def test_objects_that_cannot_be_carried_are_refused(source):
    with pytest.raises(haulage.DataError):
        rows(source)


def test_a_filter_is_counted_by_inspect_and_stated_in_the_readme(tmp_path):
    haulage.export(ROWS, tmp_path / "all")
    assert haulage.inspect(tmp_path / "all", filter="id = 2").tables[0].rows == 1
    haulage.export(ROWS, tmp_path / "some", filter="id = 2")
    assert "Only rows that match: id = 2." in (tmp_path / "some/README.md").read_text()


def test_a_loose_write_of_no_rows_is_not_called_done_already(tmp_path):
    result = haulage.export(ROWS, tmp_path / "out", loose=True, where="id > 3", partition_by="Name")
    assert (result.status, result.files) == ("written", 0)
