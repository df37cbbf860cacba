import pytest

from support.cluster import Cluster
from support.stores import s3, s3_server  # noqa: F401

WORKERS_PASSWORD = "known-to-workers"


@pytest.fixture(autouse=True)
def small_parts(tmp_path, monkeypatch):
    """Small tables are split as large ones would be."""
    monkeypatch.setattr("haulage.databases.postgres.split.PART_BYTES", 128 << 10)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Two workers, with a PostgreSQL password and an S3 key of their own."""
    environment = {
        "PGPASSWORD": WORKERS_PASSWORD,
        "AWS_ENDPOINT_URL": s3_server().endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "workers-key-id",
        "AWS_SECRET_ACCESS_KEY": "workers-secret",
    }
    with Cluster(tmp_path_factory.mktemp("cluster"), environment) as started:
        yield started.add_workers(2)


@pytest.fixture
def readings(pg):
    pg.run(
        """CREATE TABLE readings (id int PRIMARY KEY, site text, value float8);
        INSERT INTO readings SELECT n, 's' || n % 5, n / 7.0 FROM generate_series(1, 20000) n; ANALYZE"""
    )
    return pg
