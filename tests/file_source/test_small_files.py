"""Small files are read as one text, to the same rows, places and refusals as one by one."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from haulage.errors import DataError
from haulage.file_source import splits
from haulage.formats.csv import records as csv_records

from support.files import as_text, put, read_table, source_of

RECORDS = [{"n": 1, "s": "a"}, {"n": 2, "s": 'é"'}, {"s": None, "n": 3}]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
PLAIN = {
    "csv": ["n,s\n1,a\n2,b\n", 'n,s\n3,"x\ny"\n\n4,\n', "n,s\n", "\ufeffn,s\n5,c", "n,s\n6,d\r7,e\r"],
    "jsonl": [LINES, LINES.rstrip(), LINES.replace("\n", "\r\n"), '{"late":[1]}\n', ""],
    "json": [
        LINES,
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=1),
        json.dumps(RECORDS[1], indent=1),
        "[]",
    ],
}
ODD = {
    "csv": [
        "s,n\nz,9\n",
        "n;s\n8;f\n",
        "n,s\n1,a\nTotal,3\n",
        "n,s\n1,a\n,\n,\n",
        'n,s\n1,"a\n',
        "n,s\n1\n",
        "n,s\nkg,\n1,a\n2,b\n",
        b"n,s\n1,\xe9\n",
        "",
        "n,s\n\n\n",
        'n,s\n1,b"\n',
    ],
    "jsonl": [
        "\n" + LINES,
        json.dumps(RECORDS),
        json.dumps(RECORDS[0], indent=1),
        '{"n":1,"n":2}',
        '{"n":',
        "5",
    ],
    "json": [
        '[{"n":1},\n{"n":2},{"n":3}]',
        '\n{"n":1}',
        '[{"n":1},]',
        '{"n":1}\n\n{"n":2}',
        b'{"s":"\xe9"}',
        "null",
    ],
}


def outcome(folder):
    try:
        return as_text(read_table(folder, hidden=True, one_table=True))
    except DataError as error:
        return str(error)


@pytest.mark.parametrize(("kind", "odd"), [(kind, odd) for kind in ODD for odd in ODD[kind]])
def test_an_odd_file_among_plain_ones_is_read_as_it_is_alone(tmp_path, monkeypatch, kind, odd):
    contents = random.Random(odd).sample([*PLAIN[kind] * 4, odd, odd], 22)
    put(tmp_path, {f"{number}.{kind}": content for number, content in enumerate(contents)})
    together = outcome(tmp_path)
    monkeypatch.setattr(splits, "_SMALL_FILE_BYTES", 0)
    assert together == outcome(tmp_path)


@pytest.mark.parametrize("kind", PLAIN)
def test_plain_files_are_never_read_one_by_one(tmp_path, monkeypatch, kind):
    put(tmp_path, {f"{number}.{kind}": content for number, content in enumerate(PLAIN[kind] * 4)})
    monkeypatch.setattr(splits, "_block_by_block", lambda some, _: [1 / 0 for _ in some])
    assert len(set(outcome(tmp_path)["#file"][1:])) == 16


def test_a_padded_file_with_no_header_is_not_joined_to_plain_ones(tmp_path):
    put(tmp_path, {"0.csv": "1,2\n", "1.csv": "1, 7\n"})
    assert read_table(tmp_path, header_rows=0)["column_2"].to_pylist() == [2, 7]


def test_small_parquet_files_share_a_batch_and_keep_their_places(tmp_path):
    for number in range(3):
        pq.write_table(pa.table({"n": [number, 100 * number]}), tmp_path / f"{number}.parquet")
    source = source_of(tmp_path)
    (batch,) = source.scan(source.catalog().tables[0]).batches()
    assert batch["#line"].to_pylist() == [1, 2] * 3
    with pytest.raises(DataError, match="2.parquet, row 2, column 'n'"):
        read_table(tmp_path, types={"n": "int8"})


@pytest.mark.parametrize("padded", [False, True])
def test_reading_backwards_finds_the_same_quoting_as_forwards(padded):
    dialect, chance = csv_records.CsvDialect(padded=padded), random.Random(1)
    for _ in range(3000):
        lines = ["".join(chance.choices('"", a\n', k=chance.randrange(8))).encode() + b"\n" for _ in range(2)]
        values = list(dialect.quoted.finditer(b"".join(lines)))
        if all(value.string[value.end() :][:1] in b",\n" for value in values):
            is_open = bool(values) and not values[-1][1]
            assert dialect.ends_in_quotes(lines[1], dialect.ends_in_quotes(lines[0], False)) == is_open
