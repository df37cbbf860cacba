"""Fixtures for the tests of scopes, withheld columns and sidecars."""

import itertools
import json
import sqlite3
from contextlib import closing

import pytest

import haulage
from haulage.scope import row_queries

from support import duck, oxigraph


class Source:
    """A database of either kind, made from the same SQL."""

    def __init__(self, url, run, folder):
        self.url, self.run, self.folder, self._numbers = url, run, folder, itertools.count()

    def export(self, scope=None, **options):
        return Export(self.folder / f"out-{next(self._numbers)}", self.url, scope=scope, **options)


class Export:
    def __init__(self, path, source, /, **options):
        self.path = path
        self.result = haulage.export(source, path, workers=1, **options)
        self.manifest = json.loads((path / "manifest.json").read_text())
        self.tables = {table["name"]: table for table in self.manifest["tables"]}
        self.left_out = {item["name"]: item["reason"] for item in self.manifest.get("left_out", ())}

    def column(self, table, name="id"):
        files = [str(self.path / file["path"]) for file in self.tables[table]["files"]]
        return [row[0] for row in duck(f"SELECT {name} FROM read_parquet(?) ORDER BY 1", files)]

    def ids(self):
        return {table: self.column(table) for table in self.tables}

    def description(self):
        return (self.path / "manifest.json").read_text() + (self.path / "README.md").read_text()


@pytest.fixture
def sqlite(tmp_path):
    def run(sql):
        with closing(sqlite3.connect(tmp_path / "source.db")) as connection:
            connection.executescript(f"PRAGMA synchronous = OFF; {sql}")

    return Source(str(tmp_path / "source.db"), run, tmp_path)


@pytest.fixture
def postgres(pg, tmp_path):
    return Source(pg.url, pg.run, tmp_path)


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["lists", "subqueries"])
def either_form(request, monkeypatch):
    """Conditions list keys while there are few, and are subqueries beyond that."""
    if request.param == "subqueries":
        monkeypatch.setattr(row_queries, "SHORT_LIST", 1)


@pytest.fixture(scope="session")
def graph_servers():
    with oxigraph.running_server() as first, oxigraph.running_server() as second:
        yield first, second


@pytest.fixture
def graphs(graph_servers):
    """Two empty stores."""
    for server in graph_servers:
        server.update("DROP ALL")
    return graph_servers
