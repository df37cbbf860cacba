import itertools

import pyarrow as pa
import pytest

import haulage

from support.reading import read, tiny_blocks  # noqa: F401


@pytest.fixture
def export(tmp_path):
    """Writes rows to a new place, and returns its path."""
    folders = (tmp_path / str(number) for number in itertools.count())

    def write(rows, name="export", **options):
        (folder := next(folders)).mkdir()
        haulage.export(pa.table(rows), folder / name, table="t", **options)
        return folder / name

    return write
