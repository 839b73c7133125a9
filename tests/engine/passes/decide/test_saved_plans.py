"""`plan --out` and `apply --plan`: stale exactly when the outcome would differ."""

import json

import pytest

from tests.support.sites.watched_hall import CURTAILED, STOLEN, URGENT, USUAL, batch_at, curtailment, hall


@pytest.fixture
def planned(tmp_path):
    """`urgent` is about to take power from `batch`."""
    with hall(tmp_path) as site:
        site.commit(URGENT)
        site.saved = tmp_path / "plan.json"
        assert site.run("plan", "--out", site.saved, "--detailed-exitcode").code == 2
        yield site


def apply_saved(site):
    return site.run("apply", "--yes", "--plan", site.saved)


def add_a_readme(site):
    (site.repo.config / "README.md").write_text("Nothing that matters.")
    site.repo.commit()


FRESH = {
    "nothing happened": lambda site: None,
    "a commit that changes no document": add_a_readme,
    "drift on a node that the plan writes anyway": lambda site: site.fleet.set_caps("n1", 600),
    "a hold that does not bind": lambda site: site.run("limit", "rack", "9kW", "--for", "1h", "--reason", "x"),
    "it was applied already": lambda site: site.run("apply", "--yes"),
}
STALE = {
    "an edit": (lambda site: site.commit(URGENT, batch_at(690)), "PolicyBundle/batch changed"),
    "a hold": (lambda site: site.run("limit", "rack", "3.3kW", "--for", "1h", "--reason", "x"), "400 W, not 450 W"),
    "a pause": (lambda site: site.run("pause", "--reason", "x"), "group urgent would be waiting, not active"),
    "a dead node": (lambda site: site.fleet.fault("n3", "down"), "n3 would end at unread, not 700 W"),
}


@pytest.mark.parametrize("meanwhile", FRESH.values(), ids=FRESH)
def test_a_plan_whose_outcome_stands_is_applied(planned, meanwhile):
    meanwhile(planned)
    assert (apply_saved(planned).code, planned.fleet.caps()) == (0, STOLEN)


@pytest.mark.parametrize(("meanwhile", "words"), STALE.values(), ids=STALE)
def test_a_plan_whose_outcome_would_differ_is_refused_saying_what_moved(planned, meanwhile, words):
    meanwhile(planned)
    planned.writes.clear()
    refused = apply_saved(planned)
    assert refused.code == 1 and "stale-plan" in refused.said("error") and words in refused.stdout
    assert not planned.writes


def test_a_write_that_the_plan_did_not_show_makes_it_stale(planned):
    planned.commit(curtailment())
    planned.run("plan", "--out", planned.saved)
    planned.fleet.set_caps("n3", 300)
    assert "n3 have moved" in apply_saved(planned).stdout
    planned.fleet.set_caps("n3", 200)
    assert apply_saved(planned).report["caps"] == CURTAILED


def test_an_edited_or_damaged_file_changes_nothing(planned):
    saved = json.loads(planned.saved.read_text())
    saved["caps"]["n1"] = [700, 700]
    for text, code in [(json.dumps(saved), "stale-plan"), ('{"format": 1', "plan-file"), ("[]", "plan-file")]:
        planned.saved.write_text(text)
        refused = apply_saved(planned)
        assert (refused.code, refused.said("error")) == (1, {code})
    planned.saved.unlink()
    assert apply_saved(planned).said() == {"plan-file"}
    assert planned.fleet.caps() == USUAL
