"""Files from elsewhere, to Parquet. The aim is to be no slower than the peer."""

import json
import sys

import pyarrow.parquet as pq
from harness import job
from jobs.corners import KINDS, same_parquet

from support import duck

_WIDE = ", ".join(f"{KINDS[c % 5].format(c + 2)} AS c{c}" for c in range(300))
_NARROW = "'item ' || n AS body, n / 4 AS price, date '2020-01-01' + n % 999 AS day, n % 7 AS k"
# The rows, their columns, and those that are compared.
SHAPES = {
    "wide": ("300 columns", 100_000, _WIDE, "c0, c1, c297, c298::VARCHAR, c299"),
    "text": ("4 kB of text in each row", 100_000, "repeat(md5(n::VARCHAR), 120) AS body", "body"),
    "narrow": ("5 columns", 3_000_000, _NARROW, "body, price::DOUBLE, k::BIGINT"),
}
# How DuckDB writes each kind of file, and reads it.
FORMATS = {
    "csv": ("FORMAT csv", "read_csv('{}', sample_size = -1)"),
    "csv.gz": ("FORMAT csv", "read_csv('{}', sample_size = -1)"),
    "jsonl": ("FORMAT json", "read_json('{}', sample_size = -1)"),
    "json": ("FORMAT json, ARRAY", "read_json('{}', sample_size = -1)"),
    "parquet": ("FORMAT parquet", "read_parquet('{}')"),
}


def rows_of(columns, count):
    return f"SELECT n, {columns} FROM (SELECT range::INTEGER AS n FROM range({max(1, round(count))}))"


def converted(bench, source, relation, columns, *extensions):
    ours = bench.haul("export", source, "ours")
    (bench.folder / "peer").mkdir()
    peer = bench.duckdb(f"COPY (FROM {relation}) TO 'peer/t.parquet' (COMPRESSION zstd)", *extensions)
    return same_parquet(bench, ours, peer, f"n::BIGINT, {columns}")


def one_file(shape, kind):
    description, count, columns, compared = SHAPES[shape]
    written, read = FORMATS[kind]

    @job(f"R-{shape}-{kind}", f"{description}, from .{kind}", 1)
    def run(bench):
        duck(f"COPY ({rows_of(columns, count * bench.scale)}) TO '{bench.folder}/in.{kind}' ({written})")
        return converted(bench, f"in.{kind}", read.format(f"in.{kind}"), compared)


def small_files(kind):
    @job(f"R-files-{kind}", f"10,000 small .{kind} files", 1)
    def run(bench):
        rows = rows_of(f"{_NARROW}, n // 20 AS part", 200_000 * bench.scale)
        duck(f"COPY ({rows}) TO '{bench.folder}/parts' (FORMAT parquet, PARTITION_BY part)")
        (bench.folder / "in").mkdir()
        for number, path in enumerate(bench.folder.glob("parts/*/*")):
            target = path.rename(bench.folder / f"in/day-{number}.{kind}")
            if kind == "json":
                target.write_text(json.dumps(pq.read_table(target).to_pylist(), default=str, indent=1))
        return converted(bench, f"in/*.{kind}", f"'in/*.{kind}'", SHAPES["narrow"][3])


for case in ("wide csv", "wide jsonl", "text csv", "text json", "narrow csv.gz", "narrow json"):
    one_file(*case.split())
for extension in ("json", "parquet"):
    small_files(extension)


@job("R-xlsx", "500,000 rows from a workbook", 1)
def workbook(bench):
    bench.duckdb(
        f"COPY ({rows_of(_NARROW, 500_000 * bench.scale)}) TO 'in.xlsx' (FORMAT xlsx, HEADER true)", "excel"
    )
    return converted(bench, "in.xlsx", "read_xlsx('in.xlsx')", SHAPES["narrow"][3], "excel")


_XML_BY_HAND = """
import json, pyarrow as pa, pyarrow.parquet as pq
from lxml import etree
rows = []
for _, order in etree.iterparse("in.xml", tag="order"):
    customer, items, total = order
    rows.append({
        "n": int(order.get("n")),
        "customer": json.dumps({part.tag: part.text for part in customer}, separators=",:"),
        "items": json.dumps({"item": [{**item.attrib, "#text": item.text} for item in items]}, separators=",:"),
        "total": float(total.text),
    })
    order.clear()
pq.write_table(pa.Table.from_pylist(rows), "peer/t.parquet", compression="zstd")
"""


@job("R-xml", "500,000 nested XML records", 1)
def nested_xml(bench):
    orders = (
        f'<order n="{n}"><customer><name>N{n}</name><city>C{n % 99}</city></customer>'
        f'<items><item sku="a{n}">1</item><item sku="b">2</item></items><total>{n / 4}</total></order>\n'
        for n in range(round(500_000 * bench.scale))
    )
    (bench.folder / "in.xml").write_text(f"<orders>\n{''.join(orders)}</orders>")
    ours = bench.haul("export", "in.xml", "ours")
    (bench.folder / "peer").mkdir()
    peer = bench.run([sys.executable, "-c", _XML_BY_HAND])
    result = same_parquet(bench, ours, peer, "n, customer::VARCHAR, items::VARCHAR, total")
    result.peer_name = "lxml and pyarrow"
    return result
