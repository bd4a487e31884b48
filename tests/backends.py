"""Real PostgreSQL, Redis and S3 servers, as fixtures."""

import pytest

from benchmarks.harness.daemons import S3, PostgreSQL, Redis


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture
def database_url(postgresql):
    """An empty, migrated database."""
    url = postgresql.new_database()
    yield url
    postgresql.drop_database(url)


@pytest.fixture
def redis_server():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def s3_server():
    with S3() as server:
        yield server


@pytest.fixture
def artifact_url(s3_server, monkeypatch):
    """An empty prefix, with its keys and endpoint in the environment."""
    for name, value in s3_server.variables.items():
        monkeypatch.setenv(name, value)
    return s3_server.new_url()
