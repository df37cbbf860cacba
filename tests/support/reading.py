"""Fixtures for the tests that read files."""

import pytest

from haulage.file_source import table
from haulage.formats.json import records as json_records
from haulage.formats.reading import streams

from support.files import as_text, put, read_table


@pytest.fixture
def read(tmp_path):
    """Writes one file, and gives each column's type and values as text."""
    return lambda name, content, **options: as_text(read_table(put(tmp_path, {name: content}), **options))


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Makes a small file take the paths of a huge one."""

    def shrink(chunk=40, part=400):
        for module in (streams, json_records):
            monkeypatch.setattr(module, "CHUNK_BYTES", chunk)
        for module in (streams, table):
            monkeypatch.setattr(module, "PART_BYTES", part)
        monkeypatch.setattr(table, "_LOOK_BYTES", 1)
        monkeypatch.setattr("haulage.file_source.splits._SMALL_FILE_BYTES", 0)

    return shrink
