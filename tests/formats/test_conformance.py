"""What every format promises. A new format is one entry in VARIANTS."""

import csv
import datetime as dt
import gzip
import io
import json
import pickle
import random
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lxml import etree

import haulage
from haulage.arrow.normal import columns_of
from haulage.errors import HaulageError, UsageError
from haulage.formats import describe, open_format
from haulage.formats.reading import streams
from haulage.formats.registry import FORMATS
from haulage.formats.writing.base import Piece
from haulage.formats.writing.text import TextFormat
from haulage.job.file_output import FileOutput
from haulage.job.options import build
from haulage.schema import JSON, TIMESTAMPTZ, UUID, Table

WRITERS = {name: spec for name, spec in FORMATS.items() if spec.writer}
VARIANTS = {
    "parquet": {"format": "parquet"},
    "csv": {"format": "csv"},
    "csv, gzip": {"format": "csv", "compression": "gzip"},
    "csv, escaped": {"format": "csv", "output_escape": "\\", "output_null": "\\N", "line_end": "cr"},
    "csv, odd marks": {"format": "csv", "output_delimiter": "-", "output_quote": "'", "line_end": "|"},
    "csv, bare": {"format": "csv", "no_header": True, "output_null": "0.1"},
    "csv, utf-16": {"format": "csv", "output_encoding": "utf-16", "force_quote": True},
    "csv, used columns": {"format": "csv", "used_columns": True},
    "csv-excel": {"format": "csv-excel"},
    "tsv": {"format": "tsv"},
    "jsonl": {"format": "jsonl"},
    "json": {"format": "json"},
    "xlsx": {"format": "xlsx"},
    "xlsx, short sheets": {"format": "xlsx", "sheet_rows": 5, "used_columns": True},
    "xlsx, styled": {"format": "xlsx", "no_header": True, "styles": ["fill=red; when=id like '%1'"]},
    "xml": {"format": "xml"},
    "xml, zstd": {"format": "xml", "compression": "zstd", "xml_root": "things", "xml_row": "thing"},
    "eiwm": {"format": "eiwm"},
}
ONE_WAY = {"table", "binary"}  # each has tests of its own
every_variant = pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)
every_format = pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"binary"}))

TEXTS = [
    *("\ufeffmark", "", None, "NULL", "\\N", 'a "b", c', "two\r\nlines\n", "\ttab", " ", "é😀", '"', "\r"),
    *(
        "=6*7",
        "'=1",
        "-5",
        "'-5",
        "<a>&amp;]]>",
        "_x0041_",
        "_x005F_x0041_",
        "\\",
        "a|b-c",
        "0.1",
        "007",
        "'",
    ),
]
CONTROLS = ["a\x07b", "\x00", "\uffff_x0007_", "_x0041\x01"]
SAMPLES = {
    pa.int64(): [0, -1, 4611686018427387905, -(2**63), 999999999999999, 10**15],
    pa.uint64(): [2**64 - 1, 7],
    pa.float64(): [0.1, -0.0, 0.0, float("inf"), float("-inf"), 5e-324, 1.7e308, 1 / 3, 1e22],
    pa.float32(): [0.1, 16777216.0],
    pa.decimal128(30, 10): [
        Decimal("1.5"),
        Decimal("-0.0000000001"),
        Decimal("12345678901234567.891"),
        10**19,
        0,
    ],
    pa.bool_(): [True, False],
    pa.date32(): [dt.date(2024, 2, 29), dt.date(7, 5, 21), dt.date(1900, 2, 28), dt.date(9999, 12, 31)],
    TIMESTAMPTZ: [1700000000123457, -1, 253402300799999999, -62135596800000000],
    pa.timestamp("ns"): [1700000000123456789, 1700000000123456000],
    pa.time64("us"): [0, 86399999999],
    pa.binary(): [b"", b"\x00\xff"],
    UUID: [b"\x01" * 16],
    JSON: ['{"n": 0.10000000000000000000000001}', "null", '"s"', "-1"],
    pa.list_(pa.string()): [["a", None, "\x07"], []],
    pa.struct({"a": pa.int64(), "b": pa.list_(pa.float64())}): [{"a": 1, "b": [0.5]}, {"a": None, "b": None}],
    pa.map_(pa.string(), pa.int64()): [[("k", 1)], []],
}
NAMES = [
    'odd "name",\n.x',
    "=sum",
    "1st",
    "xml:lang",
    "_x0020_",
    "größe ✓",
    "a<b&c'",
    "Name",
    "characteristic:x",
]


def awkward(options):
    texts = TEXTS + CONTROLS * (options["format"] != "eiwm")
    columns = {"text": pa.array(texts), "id": pa.array([f"r{n}" for n in range(len(texts))])}
    for place, (kind, values) in enumerate(SAMPLES.items()):
        name = NAMES[place] if place < len(NAMES) else f"c{place}"
        if options["format"] == "eiwm" and (kind == JSON or pa.types.is_list(kind)):
            continue  # each item would be an attribute of its own
        columns[name] = pa.array(([*values, None] * len(texts))[: len(texts)], kind)
    return pa.table(columns | {"unused": pa.nulls(len(texts), pa.int32())})


def restored(path, **options):
    return haulage.read(path, **options).read_all()


def ids_in(path, name):
    """By a reader that shares nothing with Haulage's."""
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if name == "parquet":
        return pq.read_table(path)["id"].to_pylist()
    if name == "xlsx":
        return [row[0] for row in list(openpyxl.load_workbook(path).active.values)[1:]]
    if name in ("xml", "eiwm"):
        return etree.fromstring(data).xpath("//row/id/text() | //*[local-name() = 'Object']/*[1]/text()")
    if name in ("json", "jsonl"):
        return [
            row["id"] for row in (json.loads(data) if name == "json" else map(json.loads, data.splitlines()))
        ]
    if name == "table":
        return [line.split()[0] for line in data.decode().splitlines()[2:]]
    lines = io.StringIO(data.decode("utf-8-sig"), newline="")
    return [row["id"] for row in csv.DictReader(lines, delimiter="\t" if name == "tsv" else ",")]


def numbered(count):
    chance = random.Random(1)
    return pa.table(
        {
            "id": [f"r{n:05}" for n in range(count)],
            "noise": [chance.randbytes(20).hex() for _ in range(count)],
        }
    )


def test_every_format_is_covered():
    assert {options["format"] for options in VARIANTS.values()} | ONE_WAY == WRITERS.keys()


@every_variant
def test_awkward_values_come_back_exactly(export, options):
    rows = awkward(options)
    path = export(rows, **options)
    back = restored(path)
    assert back == rows
    assert repr(back["1st"].to_pylist()) == repr(rows["1st"].to_pylist())  # which tells 0.0 from -0.0
    assert restored(path, columns="unused, id") == rows.select(["unused", "id"])
    assert haulage.verify(path).ok


@every_variant
def test_random_text_comes_back_however_it_is_cut(export, options, monkeypatch):
    chance = random.Random(7)
    alphabet = [*"\"'\\,|-=\r\n\t <>&é", "_x", "000D_", "N", "\ufeff"]
    texts = ["".join(chance.choices(alphabet, k=chance.randrange(6))) for _ in range(200)]
    rows = pa.table({"a": texts, "id": list(map(str, range(200))), "b": [None, *texts[:-1]]})
    path = export(rows, **options)
    monkeypatch.setattr(streams, "CHUNK_BYTES", 61)
    assert restored(path) == rows


@every_variant
def test_no_rows_make_a_valid_file(export, options):
    rows = numbered(1).slice(0, 0)
    assert restored(export(rows, **options)) == rows


@every_format
def test_pieces_from_several_workers_join_in_order(tmp_path, name):
    rows = numbered(30)
    encoder = open_format(Table("t", columns_of(rows.schema)), FileOutput(format=name))
    with (tmp_path / f"f{encoder.extension}").open("wb") as file:
        assembler = encoder.assembler(file)
        for start in (0, 10, 20):
            piece = pickle.loads(pickle.dumps(encoder)).encode(rows.slice(start, 10), {})
            bound = assembler.size_with(piece)
            assembler.add(Piece(bytes(piece.data), piece.rows, pickle.loads(pickle.dumps(piece.note))))
        assembler.finish()
        assert file.tell() <= bound
    assert ids_in(tmp_path / f"f{encoder.extension}", name) == rows["id"].to_pylist()


@every_format
def test_files_keep_to_a_size_cap_and_to_row_order(export, name):
    rows = numbered(1500)
    files = sorted((export(rows, format=name, max_bytes=20_000, order_by="id desc") / "t").iterdir())
    assert len(files) > 1
    assert all(file.stat().st_size <= 20_000 for file in files)
    assert [found for file in files for found in ids_in(file, name)] == rows["id"].to_pylist()[::-1]


@every_format
def test_a_rerun_writes_the_same_bytes_and_no_excluded_column(export, name):
    rows = numbered(3).append_column("secret", pa.array(["hidden"] * 3))
    first, second = (export(rows, format=name, exclude="t.secret", order_by="secret, id") for _ in range(2))
    plain = export(numbered(3), format=name)
    assert len({next((path / "t").iterdir()).read_bytes() for path in (first, second, plain)}) == 1


@pytest.mark.parametrize("name", WRITERS)
def test_an_option_of_another_format_is_refused(export, name):
    option = {"sheet_name": "a"} if name != "xlsx" else {"output_delimiter": ";"}
    with pytest.raises(UsageError, match=f"does not apply to the format {name}"):
        export(numbered(1), format=name, **option)


@pytest.mark.parametrize(
    ("name", "options"), [("a.xlsx", {"format": "csv"}), ("a.csv", {"format": "xlsx"}), ("a.xlsx.gz", {})]
)
def test_a_misleading_file_name_is_refused(export, name, options):
    with pytest.raises(UsageError, match=name):
        export(numbered(1), name, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"format": "table"},
        {"format": "csv", "empty_as_null": True},
        {"format": "eiwm", "eiwm_template": "registration"},
    ],
)
def test_an_export_that_lost_something_is_not_loaded_as_if_whole(export, options):
    with pytest.raises(HaulageError, match="does not read back exactly"):
        restored(export(numbered(1), **options))


def test_each_variant_has_words_of_its_own_for_the_readme():
    notes = {name: describe(build(FileOutput, options)) for name, options in VARIANTS.items()}
    assert "An unquoted `\\N` is NULL" in notes["csv, escaped"]
    assert "apostrophe" in notes["csv-excel"]
    assert len({describe(FileOutput(format=name)) for name in WRITERS}) == len(WRITERS)


@pytest.mark.parametrize("name", ["jsonl", "xml"])
def test_many_flags_are_spelled_out_a_few_at_a_time(export, name, monkeypatch):
    sizes, encode = [], TextFormat.encode

    def measured(*given):
        piece = encode(*given)
        sizes.append(len(piece.data))
        return piece

    monkeypatch.setattr(TextFormat, "encode", measured)
    export({f"has_answered_question_{n}": [False] * 30_000 for n in range(40)}, format=name, workers=1)
    assert max(sizes) < sum(sizes) / 3


@pytest.mark.parametrize("name", ["parquet", "csv"])
@pytest.mark.parametrize(("compression", "level"), [("gzip", 99), ("none", 3)])
def test_a_level_that_the_codec_lacks_is_refused(export, name, compression, level):
    with pytest.raises(UsageError, match="--compression-level is"):
        export(numbered(1), format=name, compression=compression, compression_level=level)


def test_a_parquet_column_may_be_named_like_anothers_field(export):
    rows = pa.table({"a.b": range(600), "a": [{"b": str(n)} for n in range(600)]})
    assert pq.ParquetFile(export(rows, "a.parquet")).read() == rows
