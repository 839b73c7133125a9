"""Nothing is raised, and nothing is called compliant, on the ledger's word for a node that may have changed."""

import time

import pytest

from tests.support.sites.emergency_rack import HOUR, LONG_SETTLE, limit, rack
from tests.support.sites.watched_hall import CURTAILED, STOLEN, URGENT, USUAL, batch_at, caps


def test_a_node_that_rebooted_between_sweeps_is_capped_before_its_neighbours_are_raised(tmp_path):
    with rack(tmp_path, batch_at(500)) as site:
        watcher = site.watch()
        site.fleet.fault("n3", "reboot")
        watcher.applied(site.commit(batch_at(700)))
        site.reaches(USUAL)
        assert [write.node for _, write in site.writes[:2]] == ["n3", "n3"]


def test_while_a_rebooted_node_is_silent_only_the_raises_that_fit_with_it_at_its_maximum_are_made(tmp_path):
    with rack(tmp_path, batch_at(400)) as site:
        site.watch()
        site.fleet.fault("n3", "reboot")
        gate = site.hold("n3", None)
        site.commit(batch_at(500))
        site.until(lambda: site.load() == 3500)
        assert gate.waiting and site.fleet.caps("n3") == [700, 700]
        gate.release()
        site.reaches(caps(500, 500, 200))


def test_while_a_rebooted_node_is_down_its_neighbours_are_not_raised_past_the_limit(tmp_path):
    with rack(tmp_path, batch_at(400)) as site:
        watcher = site.watch()
        site.fleet.fault("n3", "reboot")
        site.fleet.fault("n3", "down")
        watcher.applied(site.commit(batch_at(700)))
        assert site.load() <= 3500 and "unreachable" in watcher.shows()


@pytest.mark.parametrize("beside", ["nothing", "an idle watcher", "a busy watcher"])
def test_limit_finds_and_corrects_a_node_that_rebooted(tmp_path, beside):
    with rack(tmp_path) as site:
        if beside != "nothing":
            site.watch()
        if beside == "a busy watcher":
            site.commit(LONG_SETTLE, URGENT)
            site.reaches(caps(450, 450, 200))
        site.fleet.fault("n3", "reboot")
        held = site.run(*limit(2700))
        assert (held.code, held.report["verdict"], held.report["caps"]) == (0, "compliant", site.fleet.caps())
        assert site.load() <= 2700


def test_limit_cuts_first_and_then_waits_for_a_slow_node_that_could_break_it(tmp_path):
    with rack(tmp_path) as site:
        site.waits["SECONDS_FOR_ANY_NODE"] = 0.2
        site.fleet.fault("n3", "reboot")
        gate = site.hold("n3", "GET")
        holding = site.start(*limit(2700))
        site.reaches(caps(500, 500, 700))
        gate.wait()
        time.sleep(1)  # Far longer than it waits for a node that does not matter.
        assert holding.poll() is None
        gate.release()
        held = holding.outcome()
        assert (held.code, held.report["verdict"], site.fleet.caps()) == (0, "compliant", CURTAILED)


def test_limit_does_not_exit_0_while_a_node_that_could_break_it_is_down(tmp_path):
    with rack(tmp_path) as site:
        site.fleet.fault("n3", "down")
        held = site.run(*limit(2700))
        assert (held.code, held.report["compliant"], held.report["verdict"]) == (3, True, "unknown")
        assert (held.report["doubtfulNodes"], site.fleet.caps()) == (["n3"], CURTAILED)
        assert "Compliance unknown: rack would be 1,000 W over with n3" in site.run(*limit(2700), output="text").stdout


def test_nodes_under_an_offline_element_count_until_they_have_been_silent_for_the_grace(tmp_path):
    def commit(*, offline, grace="1h"):
        specs = site.specs(URGENT, {"Site/site": {"settle": 0, "unreachableGrace": grace}})
        shelf = {"name": "shelf", "parents": "rack", "limit": 2000, "offline": offline}
        specs["Topology/hall"]["elements"].append(shelf)
        specs["Topology/hall"]["nodes"][2]["parents"] = "shelf"
        return site.repo.commit(specs)

    with rack(tmp_path, URGENT) as site:
        options, told = site.webhook()
        watcher = site.watch(*options, interval="0.3s")
        watcher.applied(commit(offline=False))
        watcher.applied(commit(offline=True))
        assert told("dead-node-answers")["nodes"] == "n3" and "dead-node-answers" in watcher.shows()
        assert watcher.status()["budgets"][0]["load"] == site.load() == 3500

        site.fleet.set_caps("n3", 300)
        watcher.until(lambda: watcher.status()["caps"]["n3"] == [300, 300])
        watcher.passes(3)
        assert site.fleet.caps("n3") == [300, 300]

        site.fleet.fault("n3", "down")
        watcher.until(lambda: watcher.status()["caps"]["n3"] == [None, None])
        watcher.passes(2)
        assert site.load() <= 3500

        site.limit = 3500 + 700  # n3 has no power now, whatever its caps.
        commit(offline=True, grace="1s")
        site.reaches(caps(700, 700, 300))
        watcher.until(lambda: watcher.status()["budgets"][0]["load"] == 3000)


def test_raises_wait_until_the_lowered_gpus_draw_less(tmp_path):
    with rack(tmp_path) as site:
        site.fleet.fault("n1", "slow-obey", value=HOUR)
        applying = site.carry_out("apply", URGENT)
        site.reaches(caps(450, 450, 200))
        reads = site.reads("n1")
        site.until(lambda: site.reads("n1") > reads + 4 or applying.poll() is not None)
        assert not site.raises()

        site.fleet.heal()
        done = applying.outcome()
        assert (done.code, done.said(), site.fleet.caps()) == (0, set(), STOLEN)


def test_a_gpu_that_never_obeys_counts_at_its_draw(tmp_path):
    with rack(tmp_path) as site:
        site.waits["SECONDS_TO_OBEY"] = 1
        site.fleet.fault("n1", "slow-obey", value=HOUR)
        site.limit = 3500 - 2 * (700 - 450)
        done = site.carry_out("apply", URGENT).outcome()
        assert "cap-not-obeyed" in done.said("warning") and site.raises()
        drawn = sum(site.fleet.hardware(name).load() for name in site.fleet.caps())
        assert drawn == done.report["budgets"][0]["load"] <= 3500


def test_gpus_whose_power_control_is_disabled_get_capped(tmp_path):
    with rack(tmp_path) as site:
        for name in site.fleet.caps():
            site.fleet.fault(name, "control-disabled")
        assert site.fleet.caps() == caps(700, 700, 700)
        done = site.carry_out("apply", URGENT).outcome()
        assert (done.code, done.said("error"), done.report["verdict"]) == (0, set(), "compliant")
        assert site.fleet.caps() == done.report["caps"] == STOLEN


def test_a_lowering_that_lands_after_a_reboot_does_not_hide_that_reboot(tmp_path):
    one_gpu = {"ResourceGroup/small": {"members": [{"node": "n3", "gpus": [0]}], "policyBundle": "mid"}}
    with rack(tmp_path, batch_at(500), one_gpu) as site:
        gate = site.hold("n3")
        applying = site.carry_out("apply", batch_at(700))
        gate.wait()
        site.fleet.fault("n3", "reboot")
        gate.release()
        assert (applying.outcome().code, site.fleet.caps()) == (0, USUAL)
