"""A small source, and a reader of exports that shares no code with Haulage."""

import hashlib
import io
import json
import sqlite3
from contextlib import closing

import pyarrow.parquet as pq

from support.stores import new_bucket


class Readings:
    """A SQLite database: `readings` has ten rows for each of three sites, and `sites` is their parent."""

    def __init__(self, path):
        self.path = str(path)
        self.run("CREATE TABLE sites (name TEXT PRIMARY KEY)")
        self.run("CREATE TABLE readings (id INTEGER PRIMARY KEY, site TEXT REFERENCES sites, value REAL)")
        self.run("INSERT INTO sites VALUES ('a'), ('b'), ('c')")
        rows = ", ".join(f"({n}, '{'abc'[n % 3]}', {n / 4})" for n in range(30))
        self.run(f"INSERT INTO readings VALUES {rows}")

    def run(self, sql):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            return connection.execute(sql).fetchall()

    def rows(self, *tables):
        return {table: sorted(self.run(f"SELECT * FROM {table}")) for table in tables or ["readings"]}


class Place:
    """The destination `out`, on a disk or in a bucket."""

    def __init__(self, folder, bucket=None):
        self.folder, self.bucket = folder, bucket
        self.url = f"{bucket.url}/out" if bucket else str(folder / "out")

    def everything(self):
        """Also what lies beside the destination."""
        if self.bucket:
            return self.bucket.files()
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return {path.relative_to(self.folder).as_posix(): path.read_bytes() for path in files}

    def files(self):
        return {path[4:]: data for path, data in self.everything().items() if path.startswith("out/")}

    def put(self, path, data):
        if self.bucket:
            self.bucket.put(f"out/{path}", data)
        else:
            (self.folder / "out" / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / "out" / path).write_bytes(data)

    def manifest(self):
        return json.loads(self.files()["manifest.json"])

    def identities(self):
        """For each data file, something that changes if it is written again."""
        paths = [file["path"] for table in self.manifest()["tables"] for file in table["files"]]
        return {
            path if self.bucket else (path, (self.folder / "out" / path).stat().st_mtime_ns) for path in paths
        }

    def rows(self, ordered=False):
        """Each table's rows by the manifest, or None if there is no export. Fails on half of one."""
        files = self.files()
        if "manifest.json" not in files:
            assert self.bucket or not files
            return None
        tables = {}
        for table in json.loads(files["manifest.json"])["tables"]:
            rows = []
            for file in sorted(table["files"], key=lambda file: file["path"]):
                assert hashlib.sha256(files[file["path"]]).hexdigest() == file["sha256"]
                read = pq.ParquetFile(io.BytesIO(files[file["path"]])).read(use_threads=False)
                assert len(read) == file["rows"]
                rows += [tuple(row.values()) for row in read.to_pylist()]
            tables[table["name"]] = rows if ordered else sorted(rows)
        return tables

    def assert_tidy(self):
        """SHA256SUMS accounts for every byte, in the destination and beside it."""
        files = self.everything()
        lines = files.pop("out/SHA256SUMS").decode().splitlines()
        listed = {f"out/{line[66:]}": line[:64] for line in lines}
        assert {path: hashlib.sha256(data).hexdigest() for path, data in files.items()} == listed
        assert not (self.folder / "out.partial").exists()


def forge(folder, change=lambda manifest: None):
    """Edit the manifest, and make all checksums agree again."""
    manifest = json.loads((folder / "manifest.json").read_text())
    for file in manifest["tables"][0]["files"]:
        data = (folder / file["path"]).read_bytes()
        file.update(sha256=hashlib.sha256(data).hexdigest(), bytes=len(data))
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    paths = [line[66:] for line in (folder / "SHA256SUMS").read_text().splitlines()]
    sums = [f"{hashlib.sha256((folder / path).read_bytes()).hexdigest()}  {path}\n" for path in paths]
    (folder / "SHA256SUMS").write_text("".join(sums))


def place_for(kind, tmp_path, monkeypatch):
    (folder := tmp_path / "place").mkdir(parents=True)
    return Place(folder, None if kind == "disk" else new_bucket(kind, monkeypatch))
