"""`place` runs a test once on a folder and once on PostgreSQL."""

import pytest

from tests.state.places import Place
from tests.support.services.postgres import Postgres


@pytest.fixture(scope="module")
def server():
    with Postgres() as running:
        yield running


@pytest.fixture(scope="module")
def database(server):
    return server.database()


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    if request.param == "sqlite":
        found = Place(str(tmp_path / "state ?#%"))
    else:
        found = Place(request.getfixturevalue("database"), request.getfixturevalue("server"))
        found.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    with found.stack:
        yield found
