"""Fixtures and steps for the tests of an update of one span."""

import pytest

import haulage
from haulage.errors import HaulageError

from support.exports import Readings, place_for


@pytest.fixture
def disk(tmp_path):
    return place_for("disk", tmp_path, None)


@pytest.fixture
def lite(tmp_path):
    source = Readings(tmp_path / "in.sqlite")
    run(source, "DROP TABLE readings; DROP TABLE sites")
    source.url = source.path
    return source


def run(source, script):
    for sql in filter(None, script.split(";")):
        source.run(sql)


def update(source, place, **options):
    return haulage.export(source.url, place.url, update=True, since="2024-02", time_column="ts", **options)


def assert_refused(source, place, message):
    before = place.everything()
    with pytest.raises(HaulageError, match=message):
        update(source, place)
    assert place.everything() == before
