"""Fixtures for the tests of documents, whichever front loads them."""

import json
import sqlite3
from contextlib import closing

import pytest

from support.marklogic import MarkLogic


@pytest.fixture
def new_marklogic():
    servers = []
    yield lambda **settings: servers.append(MarkLogic(**settings)) or servers[-1]
    for server in servers:
        server.stop()


@pytest.fixture
def marklogic(new_marklogic):
    return new_marklogic()


@pytest.fixture
def lines(tmp_path):
    """Writes a file with a line for each text, or for each other value as JSON."""

    def write(*records, name="in.jsonl"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        texts = (each if isinstance(each, str) else json.dumps(each) for each in records)
        path.write_bytes("".join(f"{text}\n" for text in texts).encode())
        return path

    return write


@pytest.fixture
def query():
    def run(sql, database="out.sqlite"):
        with closing(sqlite3.connect(database)) as connection:
            return connection.execute(sql).fetchall()

    return run
