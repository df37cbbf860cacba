import pytest

from support.documents import lines, marklogic, new_marklogic, query  # noqa: F401
from support.fronts import examples, run  # noqa: F401
from support.stores import bucket, s3  # noqa: F401


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
