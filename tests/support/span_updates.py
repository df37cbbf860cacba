"""Steps for the tests of an update of one span."""

import pytest

import haulage
from haulage.errors import HaulageError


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
