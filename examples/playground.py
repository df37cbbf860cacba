"""Makes a folder of the made-up data that the manual's examples use: python examples/playground.py playground"""

import gzip
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import shop

HERE = Path(__file__).parent
FILES = {
    "orders.csv": """\
id,customer_id,product_id,quantity,placed_at,note
10001,7,3,2,2027-01-01 09:15:00,
10002,12,41,1,2027-01-01 11:40:00,"Gift, so no invoice"
10003,7,18,4,2027-01-02 08:05:00,
""",
    "phone-orders.csv": """\
id,customer_id,product_id,quantity,placed_at
10004,31,9,1,2027-01-02 10:00:00
10005,31,9,three,2027-01-02 10:05:00
10006,999,9,1,2027-01-02 10:10:00
""",
    "prices.csv": """\
id,name,price
1,Product 1,19.90
2,Product 2,5.25
51,Product 51,120.00
""",
    "suppliers.csv": """\
id;name;postcode;since;credit
1;Nordlicht Papier;01067;01/02/2024;1.234,50
2;Tinta Azul;08002;15/11/2025;980,00
""",
    "events.jsonl": """\
{"id": 1, "kind": "view", "customer": 7, "page": {"path": "/products/3", "seconds": 12}}
{"id": 2, "kind": "basket", "customer": 7, "products": [3, 18]}
{"id": 3, "kind": "view", "customer": null, "page": {"path": "/", "seconds": 2}}
""",
    "reviews.json": """\
{"page": 1, "items": [
  {"id": 1, "product_id": 3, "stars": 5, "text": "Just right"},
  {"id": 2, "product_id": 18, "stars": 2, "text": "Arrived late"}
]}
""",
    "logs/visits-2027-01-01.jsonl.gz": """\
{"at": "2027-01-01T09:12:00Z", "path": "/"}
{"at": "2027-01-01T09:13:30Z", "path": "/products/3"}
""",
    "logs/visits-2027-01-02.jsonl.gz": '{"at": "2027-01-02T08:01:10Z", "path": "/products/18"}\n',
    "sales/north/y-2025/totals.csv": "product_id,total\n3,410.50\n18,8.00\n",
    "sales/north/y-2026/totals.csv": "product_id,total\n3,388.20\n18,96.00\n",
    "sales/south/y-2026/totals.csv": "product_id,total\n3,7.10\n41,1250.00\n",
    "nightly.yaml": """\
variables:
  year: 2026
read:
  source: shop.sqlite
  table: orders
  where: placed_at LIKE '${year}-%'
steps:
  - derive: {bulk: quantity >= 5}
  - write: {dest: monthly, path: "{placed_at:%Y-%m}.parquet"}
  - filter: bulk
  - write: bulk-${year}.xlsx
  - load: {target: bulk.sqlite, key: id, mode: upsert}
""",
}
# The larger examples, with the database that each one needs.
FOLDERS = ["building", "copy", "pipelines", "turbines"]
DATABASES = {
    "pipelines/plant.sqlite": "pipelines/data/plant.sql",
    "turbines/farm.sqlite": "turbines/farm.sql",
}


def build(folder):
    folder.mkdir()
    shop.build(folder / "shop.sqlite")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    for name in FOLDERS:
        shutil.copytree(HERE / name, folder / name, ignore=shutil.ignore_patterns("*.sqlite", "out", "state"))
    for name, script in DATABASES.items():
        with closing(sqlite3.connect(folder / name)) as database:
            database.executescript((HERE / script).read_text(encoding="utf-8"))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if Path(sys.argv[1]).exists():
        sys.exit(f"{sys.argv[1]} exists already: delete it, or name another folder")
    build(Path(sys.argv[1]))
