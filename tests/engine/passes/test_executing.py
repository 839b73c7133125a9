"""Lower, read back, wait, record, raise; and plan again around the writes that fail."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.sites.checked_hall import TOO_OLD, group, hall, running

PROD = group("n3", priority=0)
BEFORE = {"n1": [700, 700], "n2": [700, 700], "n3": [200, 200]}
AFTER = {"n1": [450, 450], "n2": [450, 450], "n3": [700, 700]}


def load(outcome):
    return outcome.report["budgets"][0]["load"]


def test_the_check_after_every_write_catches_a_raise_over_the_limit(tmp_path):
    with pytest.raises(AssertionError, match="a raise on n3 left rack at 4500"), running(tmp_path) as site:
        # The product cannot know of this: it comes after the victims were read back.
        site.specs["ResourceGroup/prod"] = PROD
        site.at_write(5, lambda: [site.fleet.set_caps(node, 700) for node in ("n1", "n2")])
        site.apply()


@pytest.mark.parametrize("killed", [False, True], ids=["in one pass", "across a kill"])
def test_raises_wait_for_the_lowerings_to_settle(tmp_path, killed):
    with running(tmp_path) as site:
        site.specs |= {"Site/site": {"settle": "600ms"}, "ResourceGroup/prod": PROD}
        if killed:
            site.at_write(4, site.signal)
            assert site.apply().code == -9
        assert site.apply().code == 0
        assert site.times[4] - site.times[3] >= 0.6


def test_a_raise_is_recorded_before_it_is_sent(tmp_path):
    with running(tmp_path) as site:
        site.specs["ResourceGroup/prod"] = PROD
        site.delays["n3"] = 1
        site.at_write(5, site.signal)
        assert (site.apply().code, list(site.pending.values())) == (-9, [700])

        del site.specs["ResourceGroup/prod"]
        held = site.apply()
        assert (held.said(), load(held)) == ({"unconfirmed"}, 3500)
        assert site.caps() == {"n1": [580, 580], "n2": [570, 570], "n3": [200, 200]}

        site.land()
        site.assert_converged(site.apply())
        assert site.caps() == BEFORE


@pytest.mark.parametrize("instant", range(4))
def test_a_pass_killed_at_a_commit_is_finished_by_the_next(tmp_path, instant):
    with running(tmp_path) as site:
        site.specs["ResourceGroup/prod"] = PROD
        assert site.apply(die_at_commit=instant).code == -9
        assert site.run("status").code == 0
        site.assert_converged(site.apply())
        assert (site.caps(), len(site.written())) == (AFTER, 6)


def test_an_adoption_that_was_killed_is_finished_by_a_plain_apply(tmp_path):
    with hall(tmp_path) as site:
        site.specs["ResourceGroup/batch"] = group(["n1", "n2"], strictPolicy=True)
        site.at_write(1, site.signal)
        assert site.apply("--adopt").code == -9
        site.assert_converged(site.apply())
        assert (site.caps(), len(site.written())) == (BEFORE, 2)


@pytest.mark.parametrize("fault", ["error-landed", "task", "etag", "need-if-match", "no-if-match"])
def test_a_write_that_lands_in_an_odd_way_is_confirmed(tmp_path, fault):
    with running(tmp_path) as site:
        site.specs["ResourceGroup/prod"] = PROD
        for node in AFTER:
            site.fleet.fault(node, fault)
        done = site.apply()
        assert (done.code, site.caps(), len(site.written())) == (0, AFTER, 6)


FAILED = {
    "refuse": "refused",
    "read-only": "refused",
    "busy": "refused",
    "failed-task": "refused",
    "lying": "unconfirmed",
    "error": "unconfirmed",
}


@pytest.mark.parametrize("fault", FAILED)
def test_the_pass_plans_again_around_a_victim_that_cannot_be_lowered(tmp_path, fault):
    with running(tmp_path) as site:
        site.specs["ResourceGroup/prod"] = PROD
        site.fleet.fault("n1", fault)
        done = site.apply()
        assert (done.code, done.said("error")) == (3, {"write-failed"})
        assert done.report["results"] == {"n1": FAILED[fault], "n2": "confirmed", "n3": "confirmed"}
        assert done.report["caps"] == site.caps() == {"n1": [700, 700], "n2": [400, 400], "n3": [500, 500]}
        site.fleet.heal()
        site.assert_converged(site.apply())


def test_a_curtailment_is_met_by_the_others(tmp_path):
    with running(tmp_path) as site:
        site.specs["LoadTarget/cut"] = {"element": "rack", "limit": 2700}
        site.fleet.fault("n1", "refuse")
        done = site.apply()
        assert (done.code, done.report["compliant"], site.caps()) == (3, True, BEFORE | {"n2": [300, 300]})


def test_a_lowering_that_lands_after_a_deeper_one_breaks_no_budget(tmp_path):
    with running(tmp_path) as site:
        site.specs["ResourceGroup/batch"]["policyBundle"] = "mid"
        site.delays["n1"] = 2
        assert site.apply().report["results"]["n1"] == "unconfirmed"

        site.specs |= {"ResourceGroup/batch": None, "ResourceGroup/prod": group(["n2", "n3"])}
        site.apply()
        assert site.caps() == {"n1": [200, 200], "n2": [550, 550], "n3": [550, 550]}

        site.land()
        site.assert_converged(site.apply())
        assert site.caps() == {"n1": [200, 200], "n2": [700, 700], "n3": [700, 700]}


def test_victims_get_their_power_back_when_the_raise_is_refused(tmp_path):
    with running(tmp_path) as site:
        site.specs["ResourceGroup/prod"] = PROD
        site.fleet.fault("n3", "refuse")
        done = site.apply()
        assert (done.code, done.report["groups"]["prod"]["status"]) == (3, "rejected")
        assert (done.report["results"]["n3"], done.report["actions"], site.caps()) == ("refused", [], BEFORE)
        site.fleet.heal()
        assert (site.apply().code, site.caps()) == (0, AFTER)


def test_an_unconfirmed_raise_holds_the_victims_back_until_it_is_too_old_to_land(tmp_path):
    with running(tmp_path) as site:
        site.specs["ResourceGroup/prod"] = PROD
        site.fleet.fault("n3", "lying")
        done = site.apply()
        assert (done.report["groups"]["prod"]["status"], done.report["results"]["n3"]) == ("rejected", "unconfirmed")
        assert (load(done), site.caps()) == (3500, AFTER | {"n3": [200, 200]})

        del site.specs["ResourceGroup/prod"]
        site.forget()
        site.ahead = 60
        assert (site.apply().said(), site.written()) == ({"unconfirmed"}, [])
        site.ahead = TOO_OLD
        assert (site.apply().said(), site.caps()) == (set(), BEFORE)


def test_a_raise_whose_answer_was_lost_is_read_back_in_the_same_run(tmp_path):
    with running(tmp_path) as site:
        site.specs["ResourceGroup/prod"] = PROD
        site.fleet.fault("n3", "dropped", 1)
        site.assert_converged(site.apply())
        assert site.caps() == AFTER


ACTIVATIONS = {
    "all are needed": ({}, "rejected", 200),
    "half is enough": ({"activation": {"atLeastPercent": 50}}, "active", 700),
    "half is too few": ({"activation": {"atLeastPercent": 51}}, "rejected", 200),
    "one node is enough": ({"activation": {"atLeastNodes": 1}}, "active", 700),
}


@pytest.mark.parametrize("fault", ["refuse", "down"])
@pytest.mark.parametrize(("fields", "status", "watts"), ACTIVATIONS.values(), ids=ACTIVATIONS)
def test_partial_activation(tmp_path, fault, fields, status, watts):
    with hall(tmp_path) as site:
        site.apply("--adopt")
        site.specs["ResourceGroup/job"] = group(["n1", "n2"], **fields)
        site.fleet.fault("n2", fault)
        done = site.apply()
        assert (done.code, done.report["groups"]["job"]["status"], site.caps()["n1"]) == (3, status, [watts] * 2)
        site.fleet.heal()
        assert (site.apply().code, site.caps()) == (0, BEFORE)


def test_a_bmc_that_hangs_on_writes_delays_no_other_lowering(tmp_path):
    with running(tmp_path) as site:
        site.specs["ResourceGroup/batch"]["policyBundle"] = "mid"
        site.fleet.fault("n1", "hung-write")
        # Its write timeout is over a minute, and the run ends as soon as n2 is done.
        site.at_write(2, site.signal)
        assert (site.apply().code, site.caps()) == (-9, BEFORE | {"n2": [500, 500]})
        assert [request.name for request in site.fleet.requests if request.method == "PATCH"].count("n1") <= 1


def test_a_hung_lowering_is_made_up_for_by_others_who_get_their_watts_back_when_it_lands(tmp_path):
    with running(tmp_path) as site:
        site.specs["LoadTarget/grid"] = {"element": "rack", "limit": 3100}
        gate = site.fleet.hold("n1")
        site.at_write(4, gate.release)
        assert site.apply().code == 0
        order = site.written()
        assert order[:4] == [("n2", 0, 600), ("n2", 1, 600), ("n2", 0, 500), ("n2", 1, 500)]
        # If one of n1's answers comes well before the other, that GPU makes up for it for a moment too.
        assert sorted(write for write in order[4:] if write[2] == 600)[-2:] == order[:2]
        assert {("n1", 0, 600), ("n1", 1, 600)} <= set(order[4 : order.index(order[0], 4)])
        assert (site.caps()["n1"], site.caps()["n2"]) == ([600, 600], [600, 600])


def test_a_target_that_starts_during_settle_is_planned_for_before_any_raise(tmp_path):
    with running(tmp_path) as site:
        site.specs["Site/site"] = {"settle": "3s"}
        site.specs["ResourceGroup/prod"] = group("n3", priority=0)
        start = datetime.now(UTC) + timedelta(seconds=2.5)
        site.specs["LoadTarget/grid"] = {"element": "rack", "limit": 2900, "start": start.isoformat()}
        assert site.apply().code == 0
        assert [watts for node, _, watts in site.written() if node == "n3"] == [500, 500]
        assert site.caps() == {"n1": [400, 400], "n2": [400, 400], "n3": [500, 500]}
