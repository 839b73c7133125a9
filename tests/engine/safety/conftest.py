import psycopg
import pytest

from tests.support.services.postgres import Postgres


@pytest.fixture(scope="module")
def postgres_server():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """Running, even where the test before has left it stopped."""
    try:
        postgres_server.sql("SELECT 1")
    except psycopg.OperationalError:
        postgres_server.start()
    return postgres_server
