import pytest

from tests.support.services.prometheus import prometheus, prometheus_driver


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Started together, so that they wait for their first scrapes together."""
    folder = tmp_path_factory.mktemp("prometheus")
    with prometheus(folder / "open", exporters=2) as plain, prometheus(folder / "secured", secured=True) as secured:
        yield plain, secured


@pytest.fixture
def server(servers):
    for exporter in servers[0].exporters:
        exporter.failing = False
    return servers[0]


@pytest.fixture
def secured(servers):
    return servers[1]


@pytest.fixture
def driver():
    with prometheus_driver() as client:
        yield client
