"""`limit`, `pause` and `resume`, with and without a watcher."""

import pytest

from tests.support.sites.emergency_rack import rack
from tests.support.sites.watched_hall import BROKEN, CURTAILED, STOLEN, URGENT, USUAL, batch_at, caps, curtailment, hall

HOLD = "limit", "rack", "2.7kW", "--for", "2h", "--reason", "chiller 2 tripped"


def test_a_limit_acts_at_once_by_the_config_last_applied_and_outlasts_an_apply(tmp_path):
    with hall(tmp_path) as site:
        site.repo.edit(site.specs(BROKEN))
        held = site.run(*HOLD)
        assert (held.code, held.report["caps"], site.fleet.caps()) == (0, CURTAILED, CURTAILED)
        assert site.history()[0]["trigger"] == "limit"

        site.repo.edit(site.specs())
        assert site.run("apply", "--yes").report["actions"] == []
        assert site.run("plan", "--at", held.report["holds"][0]["until"]).report["caps"] == USUAL

        too_low = site.run("limit", "rack", "1kW", "--for", "1h", "--reason", "worse")
        assert (too_low.code, site.fleet.caps()) == (3, caps(200, 200, 200))
        assert site.run("limit", "rack", "--clear").report["holds"] == []
        assert site.fleet.caps() == USUAL


def test_a_hold_and_a_pause_show_in_every_plan_and_status(tmp_path):
    with hall(tmp_path) as site:
        site.run(*HOLD)
        site.run("pause", "--reason", "electricians at work")
        asked = [("plan", "text"), ("plan", "markdown"), ("plan", "json")]
        asked += [("status", form) for form in ("text", "markdown", "json", "html")]
        for verb, form in asked:
            shown = site.run(verb, output=form).stdout
            assert "chiller 2 tripped" in shown and "electricians at work" in shown, (verb, form)


def test_a_pause_blocks_raises_and_no_reduction(tmp_path):
    with hall(tmp_path) as site:
        site.run("pause", "--reason", "maintenance")
        site.commit(curtailment())
        assert site.run("apply", "--yes").report["caps"] == CURTAILED
        site.commit(URGENT)
        site.fleet.set_caps("n1", 300)
        site.fleet.set_caps("n3", 400)
        paused = site.run("apply", "--yes")
        assert (paused.code, paused.report["groups"]["urgent"]["status"]) == (0, "waiting")
        assert site.fleet.caps() == caps(300, 500, 200)

        resumed = site.run("resume")
        assert (resumed.code, resumed.report["pause"], site.fleet.caps()) == (0, None, STOLEN)


def test_a_watcher_honours_them_and_finishes_the_ramp_that_resume_begins(tmp_path):
    paced = {"Site/site": {"settle": 0, "rampUp": "20kW"}}
    with hall(tmp_path) as site:
        watcher = site.watch(interval="0.2s")
        site.run(*HOLD)
        site.run("pause", "--reason", "maintenance")
        watcher.until(lambda: watcher.shows() >= {"hold", "paused"})
        watcher.applied(site.commit(paced, batch_at(450)))
        site.run("limit", "rack", "--clear")
        watcher.applied(site.commit(paced))
        watcher.passes(3)
        assert site.fleet.caps() == caps(450, 450, 200)

        assert "ramping" in site.run("resume").said()
        site.reaches(USUAL)


def test_a_limit_does_not_wait_for_a_hung_bmc_that_it_need_not_write(tmp_path):
    with rack(tmp_path) as site:
        site.waits["SECONDS_FOR_A_NODE_THAT_MATTERS"] = 3
        site.fleet.fault("n3", "hung")
        assert site.run(*HOLD).report["caps"] == CURTAILED


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    with hall(tmp_path_factory.mktemp("untouched")) as site:
        yield site


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        pytest.param(["limit", "rak", *HOLD[2:]], "dangling-name", "did you mean rack", id="unknown element"),
        pytest.param(["limit", "rack", "0", *HOLD[3:]], "usage", "above zero", id="zero"),
        pytest.param(["limit", "rack", "lots", *HOLD[3:]], "usage", "lots", id="not watts"),
        pytest.param(HOLD[:5], "usage", "--reason", id="no reason"),
        pytest.param([*HOLD[:3], *HOLD[5:]], "usage", "--for", id="no end"),
        pytest.param([*HOLD, "--clear"], "usage", "--clear", id="both"),
        pytest.param(["pause", "--reason", " "], "usage", "--reason", id="a blank reason"),
    ],
)
def test_a_mistake_changes_nothing(untouched, arguments, code, words):
    ledger = (untouched.state / "ledger.db").read_bytes()
    done = untouched.run(*arguments)
    assert (done.code, done.said()) == (1, {code}) and words in done.stdout
    assert not untouched.writes and (untouched.state / "ledger.db").read_bytes() == ledger
