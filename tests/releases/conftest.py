"""This checkout, the earlier release, and the config that the recordings were made with."""

import pytest

from tests.support.needs import ROOT
from tests.support.releases import RELEASED, Release, config_repository, released_source


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    return Release(ROOT, tmp_path_factory.mktemp("current"))


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    if not (source := released_source(folder / "source")):
        pytest.skip(f"this clone does not have the commit {RELEASED}")
    return Release(source, folder)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return config_repository(tmp_path_factory.mktemp("site") / "config")
