"""Lowering needs no lock: when its holder is stopped, `limit` or a second watcher cuts by itself."""

import pytest

from tests.support.sites.emergency_rack import above, limit, rack, shows_verdict
from tests.support.sites.watched_hall import URGENT, batch_at, caps, curtailment


@pytest.fixture(params=["folder", "postgres"])
def state(request):
    return request.getfixturevalue("postgres").database() if request.param == "postgres" else None


def freeze_in_mid_steal(site, command):
    """The holder has lowered `batch` to 450 W, and when it wakes it means to raise n3 to 700 W."""
    gate = site.hold(None)
    holder = site.carry_out(command, URGENT)
    gate.wait(4)
    look_before_raising = site.hold("n3", "GET")
    gate.release()
    look_before_raising.wait()
    holder.freeze()
    look_before_raising.release()
    site.reaches(caps(450, 450, 200))
    return holder


@pytest.mark.parametrize(("command", "state"), [("watch", "postgres"), ("apply", "folder")], indirect=["state"])
def test_limit_reads_first_and_lowers_by_itself_and_the_holder_undoes_nothing(tmp_path, command, state):
    with rack(tmp_path, state=state) as site:
        holder = freeze_in_mid_steal(site, command)
        # The ledger has 700 W for this GPU, so on its word the cut would be a raise.
        site.fleet.set_caps("n1", [210, 450])

        held = site.run(*limit(1900))
        assert (held.code, held.report["verdict"]) == (0, "compliant") and "lowered-without-lock" in held.said()
        assert site.load() <= 1900 and site.fleet.caps("n1")[0] == 210 and not site.raises()

        site.limit = 1900
        holder.thaw()
        if command == "apply":
            assert holder.outcome().report["verdict"] == "compliant"
        site.until(lambda: site.history()[0]["revision"] != site.first)
        stored = site.stored()
        assert ([hold["limit"] for hold in stored["holds"]], stored["groups"]["urgent"]["status"]) == (
            [1900],
            "rejected",
        )
        assert site.load() <= 1900


def test_a_second_watcher_reads_first_and_lowers_for_a_commit_and_the_holder_undoes_nothing(tmp_path, state):
    with rack(tmp_path, state=state) as site:
        holder = freeze_in_mid_steal(site, "watch")
        second = site.watch(ready=False)
        second.until(lambda: second.request("/status")[0] == 200)
        site.fleet.set_caps("n1", [210, 450])

        cutting = site.commit(URGENT, curtailment(1900))
        site.falls_to(1900)
        second.says("lowered-without-lock")
        assert site.fleet.caps("n1")[0] == 210 and not site.raises()

        holder.thaw()
        second.applied(cutting)
        shows_verdict(second, "compliant")
        assert site.load() <= 1900


def test_a_second_watcher_lowers_for_a_rating_that_a_commit_reduces(tmp_path):
    with rack(tmp_path) as site:
        holder = freeze_in_mid_steal(site, "apply")
        second = site.watch(ready=False)
        smaller = site.specs(URGENT)
        smaller["Topology/hall"]["elements"][0]["limit"] = 1900
        cutting = site.repo.commit(smaller)
        site.falls_to(1900)

        holder.thaw()
        holder.outcome()
        second.applied(cutting)
        assert site.load() <= 1900


def test_a_holder_that_wakes_does_not_lower_on_the_ledgers_word(tmp_path):
    """It had planned to lower every GPU to 600 W. By the time it wakes, that would be a raise."""
    with rack(tmp_path) as site:
        gate = site.hold(None, "GET")
        holder = site.carry_out("apply", batch_at(600))
        gate.wait(3)
        holder.freeze()
        gate.release()

        assert site.run(*limit(1900)).code == 0
        site.limit = 1900
        holder.thaw()
        assert holder.outcome().report["verdict"] == "compliant"
        assert (site.fleet.caps(), site.raises()) == (caps(300, 300, 200), [])


@pytest.mark.parametrize("fate", ["freeze", "kill"])
def test_limit_lowers_the_gpus_whose_raises_were_recorded_and_never_came(tmp_path, fate):
    with rack(tmp_path, batch_at(500)) as site:
        gate = site.hold(None, when=above(500))
        holder = site.carry_out("apply", batch_at(700))
        gate.wait(2)
        getattr(holder, fate)()
        held = site.run(*limit(2300))
        assert site.fleet.caps() == caps(400, 400, 200)
        assert (held.code, held.report["verdict"]) == (3, "over") and "unconfirmed" in held.said()
        holder.kill()
        site.limit = 3500  # The two raises that were sent land when the gate opens.
