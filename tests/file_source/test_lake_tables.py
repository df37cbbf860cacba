"""The files of a Delta, Iceberg or Hudi table are not read as plain ones, however the source reaches them."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from haulage.errors import HaulageError
from haulage.file_source.finding.listing import FileListing
from haulage.job.options import build
from haulage.job.read import Read
from haulage.storage.local import LocalStore

from support.files import put, read_table

LOGS = {
    "Delta": "_delta_log/0.json",
    "Hudi": ".hoodie/hoodie.properties",
    "Iceberg": "metadata/1.metadata.json",
}


@pytest.fixture(params=LOGS)
def kind(request, tmp_path):
    (tmp_path / "t/data/y=1").mkdir(parents=True)
    pq.write_table(pa.table({"id": [1]}), tmp_path / "t/data/y=1/part.parquet")
    put(tmp_path / "t", {LOGS[request.param]: "{}"})
    return request.param


@pytest.mark.parametrize("source", ["t", "t/**/*.parquet", "t/data/y=1", "*/data/*/*.parquet", "link"])
def test_a_table_is_refused_however_it_is_reached(tmp_path, kind, source):
    (tmp_path / "link").symlink_to(tmp_path / "t/data")
    with pytest.raises(HaulageError, match=f"{kind} table, whose files include deleted rows"):
        read_table(tmp_path / source)


def test_a_file_that_is_named_is_read(tmp_path, kind):
    assert read_table(tmp_path / "t/data/y=1/part.parquet").to_pydict() == {"id": [1]}


@pytest.mark.parametrize("source", ["t/", "t/**/*.parquet", "t/data/y=1/"])
def test_a_table_in_an_object_store_is_refused(tmp_path, monkeypatch, kind, source):
    class Bucket(LocalStore):
        def __init__(self, url, credentials):
            super().__init__(str(tmp_path / url.removeprefix("s3://bucket").strip("/")))
            self.address = url.rstrip("/")

        def url(self, path=""):
            return f"{self.address}/{path}".rstrip("/")

    for module in ("listing", "lake_tables"):
        monkeypatch.setattr(f"haulage.file_source.finding.{module}.open_store", Bucket)
    with pytest.raises(HaulageError, match=f"{kind} table, whose files include deleted rows"):
        FileListing(build(Read, {"source": f"s3://bucket/{source}"}), tmp_path)
