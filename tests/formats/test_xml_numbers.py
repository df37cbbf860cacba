"""Values nested in XML get the types that they would have as columns."""

import json

import pytest

import haulage
from haulage.errors import HaulageError


def rows(tmp_path, records, **options):
    path = tmp_path / "t.xml"
    path.write_text(
        "<l>" + "".join(f"<r><id>{n}</id>{record}</r>" for n, record in enumerate(records)) + "</l>"
    )
    return haulage.read(path, **options).read_all().to_pylist()


def nested(tmp_path, records, **options):
    return [row["p"] and json.loads(row["p"]) for row in rows(tmp_path, records, **options)]


def test_nested_numbers_are_sorted_and_compared_as_numbers(tmp_path):
    records = ["<p><amt>100</amt><cap>20</cap></p>", "<p><amt>9</amt><cap>20</cap></p>"]
    assert rows(tmp_path, records, query="SELECT max(p.amt) AS m FROM t") == [{"m": 100}]
    assert rows(tmp_path, records, columns="id", order_by="p.amt") == [{"id": 1}, {"id": 0}]
    assert rows(tmp_path, records, columns="id", where="p.amt > p.cap") == [{"id": 0}]


def test_one_code_keeps_its_whole_path_text_and_no_other(tmp_path):
    records = [
        '<p n="1"><a><n>450</n></a><b><n>2</n></b></p>',
        '<p n=""><a><n>00450</n></a><b><n>-.5</n></b></p>',
        "",
    ]
    assert nested(tmp_path, records) == [
        {"n": 1, "a": {"n": "450"}, "b": {"n": 2}},
        {"n": None, "a": {"n": "00450"}, "b": {"n": -0.5}},
        None,
    ]


def test_text_that_looks_like_json_is_left_alone(tmp_path):
    records = ['<p><s>é{"n":"1"}\\</s><n>1</n><n>2</n></p>', "<p><s>}:</s><n>3</n></p>"]
    assert nested(tmp_path, records) == [{"s": 'é{"n":"1"}\\', "n": [1, 2]}, {"s": "}:", "n": [3]}]


def test_options_apply_to_nested_values(tmp_path):
    records = ["<p><n>1.234,5</n></p>", "<p><n>2</n></p>"]
    assert nested(tmp_path, records, decimal_mark=",") == [{"n": 1234.5}, {"n": 2}]
    assert nested(tmp_path, records[1:] * 2, all_text=True) == [{"n": "2"}] * 2


def test_a_late_code_makes_the_earlier_numbers_text(tmp_path):
    filler = f"<s>{'x' * 2000}</s>"
    found = nested(tmp_path, [f"<p><n>1</n><m>1</m></p>{filler}"] * 3000 + ["<p><n>01</n><m>2</m></p>"])
    assert (found[0], found[-1]) == ({"n": "1", "m": 1}, {"n": "01", "m": 2})


def test_a_code_that_stood_alone_keeps_later_arrays_text(tmp_path):
    filler = f"<s>{'x' * 2000}</s>"
    found = nested(tmp_path, [f"<p>007</p>{filler}"] * 3000 + ["<p>1</p><p>2</p>"])
    assert (found[0], found[-1]) == (["007"], ["1", "2"])


def test_a_star_after_a_json_column_says_what_to_do(tmp_path):
    with pytest.raises(HaulageError, match=r"'p' is JSON.*as in p\.KEY"):
        rows(tmp_path, ["<p><n>1</n></p>"] * 2, columns="id, p.*")
