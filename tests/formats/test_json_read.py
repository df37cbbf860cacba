"""JSON and JSON Lines: every digit kept, and every fault named with its line."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import haulage
from haulage.errors import DataError

from support.files import put, read_table

RECORDS = [{"id": 1, "name": 'Zoë "Z"\n', "tags": ["a"]}, {"id": 2, "name": None}]
CLEAN = {"id": ("int64", "1", "2"), "name": ("text", 'Zoë "Z"\n', None), "tags": ("json", '["a"]', None)}
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.mark.parametrize("name", ["t.json", "t.jsonl", "t.txt"])
@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.rstrip(),
        "\ufeff\n" + LINES.replace("\n", "\r\n \r\n"),
        LINES.replace("\n", "\r"),
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2, ensure_ascii=False),
        "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    ],
)
def test_every_way_of_saving_gives_the_same_table(read, name, content):
    assert read(name, content) == CLEAN


def test_records_are_found_by_pointer(read):
    content = json.dumps({"items": 0, "a/b": [{"items": [9]}, {"x": "]", "items": RECORDS, "z": [{}]}]})
    assert read("t.json", content, records="/a~1b/1/items") == CLEAN
    assert read("t.jsonl", '{"page":[{"n":1}]}\n{"page":[{"n":2}]}\n', records="page") == {
        "n": ("int64", "1", "2")
    }
    assert read("t.json", '{"items":[{"n":1}]}') == {"items": ("json", '[{"n":1}]')}
    with pytest.raises(DataError, match="did you mean '/items'"):
        read("t.json", content, records="/itmes")
    with pytest.raises(DataError, match="line 2: --records: unknown place '/page'"):
        read("t.jsonl", '{"page":[{"n":1}]}\n{"error":"busy"}\n', records="page")
    with pytest.raises(DataError, match="neither an array nor an object"):
        read("t.json", content, records="/items")


@pytest.mark.parametrize("indent", [None, 1])
def test_a_long_array_is_cut_between_records_and_not_at_their_lookalikes(tmp_path, tiny_blocks, indent):
    records = [{"a": [{"a": n}, {"a": '}, {"a"'}] if n % 7 == 0 else n} for n in range(200)]
    path = put(tmp_path, {"t.json": json.dumps(records, indent=indent)})
    whole = read_table(path, hidden=True)
    assert list(map(json.loads, whole["#raw"].to_pylist())) == records
    tiny_blocks(150)
    assert read_table(path, hidden=True) == whole


def test_lines_of_an_array_may_end_in_cr(read):
    assert read("t.json", '[\r{"a":1},\r{"a":2}]', hidden=True)["#line"] == ("int64", "2", "3")


def test_an_empty_array_is_a_table_with_no_rows(read):
    assert read("t.json", "[]") == read("t.json", '{"items": []}', records="/items") == {}


def test_records_that_are_not_objects_go_into_one_column(read):
    assert read("t.json", "[1, 2]") == {"value": ("int64", "1", "2")}
    assert read("t.jsonl", '[1]\n{"a":2}\n') == {"value": ("json", "[1]", None), "a": ("int64", None, "2")}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", '{"a":1}\n\n{"a":}\n', "line 3: bad JSON"),
        ("t.jsonl", '{"a":1}\n{"a":1} {"a":2}\n', "line 2: bad JSON: trailing characters"),
        ("t.jsonl", '{"a":1}\n{"a":"cut', "line 2: .*cut short"),
        ("t.jsonl", '{"a":1}\n{"a":1,"b":{"a":0},"a":2}\n', "line 2: the key 'a' occurs twice"),
        ("t.jsonl", '{"a":1}\n{"a":"\\ud800 and more"}\n', "line 2: bad JSON"),
        ("t.jsonl", '{"a":1}\n{"a":"\\udc00"}\n', "line 2: bad JSON"),
        ("t.jsonl", b'{"a":1}\n{"a":"\xe9"}\n', "line 2: .*--encoding"),
        ("t.jsonl", '{"a":1}\n{"a":NaN}\n', "line 2: .*--json-allow non-finite"),
        ("t.jsonl", '{}\n{"a":' + "[" * 300 + "]" * 300 + "}", "line 2: .*nested more than 256"),
        ("t.jsonl", '{}\n{"a":' + "[" * 100_000, "line 2: .*nested more than 256"),
        ("t.json", "[" * 100_000, "line 1: .*nested more than 256"),
        ("t.json", '[{"a":1},\n{"a":2}', "line 2: .*cut short"),
        ("t.json", '[{"a":1},\n{"a":\n2,}]', "line 3: .*--json-allow trailing-commas"),
        ("t.json", '[{"a":1},\n]', "line 2: .*--json-allow trailing-commas"),
        ("t.json", '[{"a":1}\n{"a":2}]', "line 2: bad JSON"),
        ("t.json", '[{"a":1}}', "line 1: bad JSON: expected ',' or ']'"),
        ("t.json", '[{"a":1}]\nrest', "line 2: bad JSON"),
        ("t.json", '// note\n[{"a":1}]', "line 1: .*--json-allow comments"),
        ("t.json", '{\n"a":1,\n"b":', "cut short"),
        ("t.json", "\n", "is empty"),
        ("t.jsonl", json.dumps(dict.fromkeys(map(str, range(2001)), 1)), "over 2,000 keys"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_a_malformed_record_is_refused_with_its_line(read, name, content, message):
    with pytest.raises(DataError, match=message):
        read(name, content)


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
@pytest.mark.parametrize(
    ("habit", "record", "value"),
    [
        ("comments", '{/* it\'s "a" */ "a": "//" } // }', "//"),
        ("single-quotes", """{'a': 'it\\'s "x"'}""", 'it\'s "x"'),
        ("unquoted-names", '{a : "b: c"}', "b: c"),
        ("leading-zeros", '{"a": -007}', "-7"),
        ("non-finite", '{"a": -INF}', "-Infinity"),
        ("any-escape", '{"a": "\\q\\n"}', "q\n"),
        ("control-characters", '{"a": "x\ty"}', "x\ty"),
        ("trailing-commas", '{"a": ",}" , }', ",}"),
    ],
)
def test_each_habit_is_refused_until_it_is_allowed(read, tiny_blocks, name, habit, record, value):
    content = f"{record}\n{record}\n" if name == "t.jsonl" else f"[\n{record}\n,{record}\n]"
    with pytest.raises(DataError, match="bad JSON"):
        read(name, content)
    for chunk in (1000, 3, 4, 5, 7):
        tiny_blocks(chunk)
        assert read(name, content, json_allow=[habit])["a"][1:] == (value, value)


def test_records_may_end_in_any_separator(read):
    assert read("t.txt", '{"a":\n1}||{"a":2}||', line_separator="||") == {"a": ("int64", "1", "2")}


def test_raw_records_are_the_bytes_of_the_file(tmp_path):
    lines = [' {"b" : 1.10,  "b":2} ', '"text"', '{"\\u0041":1e999}']
    path = put(tmp_path, {"t.jsonl": "\r\n\r\n".join(lines)})
    found = read_table(path, hidden=True, raw_records=True, input_format="jsonl")
    assert found.to_pydict() == {"#file": [str(path)] * 3, "#line": [1, 3, 5], "#raw": lines}
    with pytest.raises(DataError, match="line 2: bad JSON"):
        read_table(put(tmp_path, {"t.jsonl": "{}\n{\n}"}), hidden=True, raw_records=True)


def test_one_huge_object_points_to_records(read, tiny_blocks):
    tiny_blocks()
    content = json.dumps({"items": [{"n": n} for n in range(100)]})
    with pytest.raises(DataError, match="longer than 200 bytes.*--records"):
        read("t.json", content, max_record_bytes=200)
    assert len(read("t.json", content, max_record_bytes=200, records="/items")["n"]) == 101


text = st.text('a"\\[]{},:é\n', max_size=5)
value = st.recursive(
    st.none() | st.booleans() | st.integers() | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=5,
)


@given(
    st.lists(st.dictionaries(text, value, max_size=3), max_size=12), value, st.integers(5, 50), st.booleans()
)
def test_any_cut_into_blocks_gives_the_records_that_python_wrote(
    tmp_path, tiny_blocks, records, other, chunk, indent
):
    tiny_blocks(chunk)
    content = json.dumps(
        {"x": other, "items": records, "y": other}, indent=indent or None, ensure_ascii=indent
    )
    types = dict.fromkeys((key for record in records for key in record), "json")
    path = put(tmp_path, {"t.json": content})
    rows = read_table(path, hidden=True, records="/items", one_table=True, types=types).to_pylist()
    assert [json.loads(row["#raw"]) for row in rows] == records
    assert [{key: json.loads(row[key]) for key in types if row[key]} for row in rows] == records
    assert all(row["#raw"].splitlines()[0] in content.splitlines()[row["#line"] - 1] for row in rows)


@pytest.mark.parametrize(
    "test", ["m.score > 3", "t.m.score > 3", "m['score'] > 3", "m.score > n", "t.n < m.score"]
)
def test_a_query_compares_a_json_number_without_rounding_it(tmp_path, test):
    (tmp_path / "t.jsonl").write_text(
        '{"id": 1, "n": 3, "m": {"score": 3.4}}\n{"id": 2, "n": 3, "m": {"score": 3}}\n'
    )
    found = haulage.read(tmp_path / "t.jsonl", query=f"SELECT id FROM t WHERE {test}")
    assert found.read_all().to_pylist() == [{"id": 1}]
