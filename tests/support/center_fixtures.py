"""Fixtures that the center's integration and system tests share. Each group's conftest.py imports them."""

from contextlib import closing

import pytest

from support.fake_station import FakeStation
from support.postgres import PostgresServer


@pytest.fixture(scope="session")
def postgres():
    with closing(PostgresServer()) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """The center's `database` setting: None for SQLite, or the URL of an empty PostgreSQL database."""
    if request.param == "sqlite":
        return None
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def station():
    return FakeStation()
