"""How a group of options is declared, checked and kept."""

from dataclasses import FrozenInstanceError

import pytest

from haulage import UsageError
from haulage.job import Read, Runtime
from haulage.job.options import build, option, options


@options
class Sample:
    folder: str | None = option(None, "A path, whatever its metavar.", "WHERE", kind="path")
    label: str | None = option(None, "Plain text, whatever its metavar.", "FILE")
    files: str | None = option(None, "Names with any bytes.", "X", kind="glob")
    prefix: str | None = option(None, "Plain text again.", "PATH")


def test_a_value_is_checked_by_its_kind_and_not_by_its_metavar():
    assert build(Sample, {"label": "", "files": "caf\udce9"}) == Sample(label="", files="caf\udce9")
    with pytest.raises(UsageError, match="--folder is empty"):
        build(Sample, {"folder": ""})
    with pytest.raises(UsageError, match="--prefix has bytes that are not UTF-8"):
        build(Sample, {"prefix": "caf\udce9"})


def test_a_group_is_a_frozen_value():
    runtime = build(Runtime, {"workers": "2"})
    assert runtime == Runtime(workers=2) != Runtime()
    with pytest.raises(FrozenInstanceError):
        runtime.workers = 3


def test_the_repr_of_a_group_shows_no_credentials():
    assert "hunter22" not in repr(Read(source="in.csv", source_credentials={"secret_access_key": "hunter22"}))
