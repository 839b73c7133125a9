"""Locations and exports that cannot be used."""

import json
import sys

import pytest

from reconciler.state.open import open_store
from reconciler.state.transfer import export_state, import_state
from tests.support.planning.ledgers import ledger, record, refused

LOCATIONS = {
    "empty": "",
    "another scheme": "mysql://ops:hunter2@db.invalid/site",
    "a slash short": "postgresql:/ops:hunter2@db.invalid/site",
    "unescaped @": "postgresql://ops:a@hunter2@db.invalid/site",
    "unescaped /": "postgresql://ops:1/hunter2@db.invalid/site",
    "unescaped %": "postgresql://ops:hunter2%zz@db.invalid/site",
    "unknown option": "postgresql://ops:hunter2@db.invalid/site?colour=red",
}


@pytest.mark.parametrize("location", LOCATIONS.values(), ids=LOCATIONS)
def test_a_bad_location_is_refused_without_its_password(location):
    with refused("bad-state", "expected") as caught:
        open_store(location)
    assert "hunter2" not in str(caught.value)


def test_a_password_among_the_options_is_not_shown():
    assert open_store("postgres://db.invalid:5/site?user=ops&password=hunter2").location == (
        "postgresql://ops@db.invalid:5/site"
    )


def test_without_psycopg_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "reconciler.state.postgres.database", raising=False)
    with refused("missing-extra", r"pip install '\.\[postgres\]'"):
        open_store("postgresql://db.invalid/site")


EDITS = {
    "another kind of file": (lambda export: export.pop("kind"), "expected an object with kind"),
    "section lost": (lambda export: export["ledger"].pop("groups"), "lacks the section 'groups'"),
    "unknown section": (lambda export: export["ledger"].update(pauses=1), "unknown section 'pauses'"),
    "short column": (lambda export: export["ledger"]["caps.grant"].pop(), "caps.grant has 17 values for 18"),
    "fraction": (lambda export: export["ledger"]["caps.grant"].append(0.5), "whole numbers"),
    "huge number": (lambda export: export["ledger"]["caps.grant"].append(2**70), "too large"),
    "ragged layout": (lambda export: export["ledger"]["layout"]["gpus"].pop(), "layout"),
    "bad status": (lambda export: export["ledger"]["groups"].update(batch=["busy", {}]), "groups.batch"),
    "endless hold": (lambda export: export["ledger"]["holds"]["feed-a"].update(limit="inf"), "holds.feed-a.limit"),
    "pass twice": (lambda export: export["history"].extend(export["history"]), "numbers that rise"),
    "not base64": (lambda export: export["beside"].update(sim="!"), "base64"),
}


@pytest.fixture
def export(tmp_path):
    store = open_store(str(tmp_path / "source"))
    with store.lock("me"):
        store.commit(ledger(), record())
    return json.loads(export_state(store))


@pytest.mark.parametrize(("edit", "message"), EDITS.values(), ids=EDITS)
def test_a_bad_export_is_refused_before_anything_is_touched(export, tmp_path, edit, message):
    edit(export)
    with refused("bad-export", message):
        import_state(open_store(str(tmp_path / "target")), json.dumps(export), "me", force=True)
    assert not (tmp_path / "target").exists()


def test_a_truncated_or_newer_export_is_refused(export, tmp_path):
    target = open_store(str(tmp_path / "target"))
    with refused("bad-export"):
        import_state(target, json.dumps(export)[:-9], "me")
    with refused("state-too-new", "format 3"):
        import_state(target, json.dumps(export | {"format": 3}), "me")
