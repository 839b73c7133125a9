import pytest

from reconciler.config.load import load_folder
from reconciler.config.reading import parse_cache
from reconciler.model.diagnostics import Refusal
from tests.support.command import BASE, write_config


def large(nodes=1000, **extra):
    entries = [{"names": f"n{number}", "model": "box", "driver": "sim", **extra} for number in range(nodes)]
    return BASE | {"Topology/hall": {"nodes": entries}}


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.delenv("RECONCILER_NO_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: list((tmp_path / "cache/reconciler").glob("*"))


def test_a_large_file_is_kept_and_reads_the_same(tmp_path, kept):
    folder = write_config(tmp_path / "config", large())
    first = load_folder(folder)
    assert parse_cache.recall((folder / "site.yaml").read_bytes()) is not None
    again = load_folder(folder)
    assert (again.documents, again.origins) == (first.documents, first.origins)
    assert len(kept()) == 1


def test_an_edit_is_never_answered_from_the_cache(tmp_path, kept):
    load_folder(write_config(tmp_path / "config", large()))
    assert len(load_folder(write_config(tmp_path / "config", large(1001))).nodes) == 1001


def test_a_damaged_entry_is_ignored(tmp_path, kept):
    folder = write_config(tmp_path / "config", large())
    first = load_folder(folder)
    (entry,) = kept()
    entry.write_bytes(entry.read_bytes().replace(b'"700"', b'"600"'))
    assert load_folder(folder).documents == first.documents


def test_an_invalid_config_is_not_kept(tmp_path, kept):
    with pytest.raises(Refusal):
        load_folder(write_config(tmp_path / "config", large(password="secret")))
    assert kept() == []
