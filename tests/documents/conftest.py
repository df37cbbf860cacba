import pytest

import haulage

from support.documents import lines, marklogic, new_marklogic, query  # noqa: F401


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def documents_of(query, tmp_path):  # noqa: F811
    """Loads a source into a new database, and gives each document's text by its URI."""

    def load(source, **options):
        database = tmp_path / f"{len(list(tmp_path.glob('*.db')))}.db"
        haulage.import_(source, database, documents=True, **options)
        return dict(query("SELECT uri, doc FROM documents", database))

    return load
