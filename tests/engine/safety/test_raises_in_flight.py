"""A cut does not wait for a raise, and no raise is sent once a lower limit is known.

A node's raises are sent one after another, so while that of its first GPU is held, that of its second is unsent.
"""

import pytest

from tests.support.sites.emergency_rack import HOUR, above, limit, rack
from tests.support.sites.watched_hall import batch_at, caps, curtailment, soon

either_command = pytest.mark.parametrize("command", ["watch", "apply"])


@either_command
def test_a_limit_is_stored_and_met_around_a_raise_that_hangs(tmp_path, command):
    with rack(tmp_path, batch_at(500)) as site:
        gate = site.hold("n1", when=above(500))
        raising = site.carry_out(command, batch_at(700))
        gate.wait()
        site.reaches(caps(500, 700, 200))

        held = site.run(*limit(2300))
        assert (held.report["verdict"], "lowered-without-lock" in held.said()) == ("compliant", False)
        # If the lock comes free first, its own pass is the one that rejects the raise.
        assert (held.code, held.said("error")) in ((0, set()), (3, {"rejected"}))
        assert site.fleet.caps() == {"n1": [500, 300], "n2": [300, 300], "n3": [200, 200]}
        assert [hold["limit"] for hold in site.stored()["holds"]] == [2300]

        site.limit = 2300
        gate.release()
        site.until(lambda: site.fleet.caps("n1")[0] != 500)
        if command == "apply":
            assert raising.outcome().report["verdict"] == "compliant"


@either_command
def test_a_raise_that_lands_after_a_cut_is_lowered_too(tmp_path, command):
    with rack(tmp_path, batch_at(500)) as site:
        gate = site.hold("n1", when=above(500))
        site.carry_out(command, batch_at(700))
        gate.wait()

        holding = site.start(*limit(1700))
        site.reaches({"n1": [500, 200], "n2": [200, 200], "n3": [200, 200]})
        gate.release()
        site.until(lambda: any(write.before == 700 and write[:3] == ("n1", False, 0) for _, write in site.writes))
        site.falls_to(1700)
        holding.outcome()  # It may have ended before the raise landed.
        shown = site.run("status").report
        assert (shown["verdict"], shown["caps"]) == ("compliant", site.fleet.caps())


@either_command
def test_a_hold_withdraws_the_raises_that_are_not_sent_yet(tmp_path, command):
    with rack(tmp_path, batch_at(500)) as site:
        gate = site.hold(None, when=above(500))
        raising = site.carry_out(command, batch_at(700))
        gate.wait(2)

        site.start(*limit(2500))
        site.reaches({"n1": [500, 200], "n2": [500, 200], "n3": [200, 200]})
        assert len(gate.waiting) == 2
        site.limit = 2500
        gate.release()
        if command == "apply":
            raising.outcome()
        else:
            site.stop_watchers()
        assert [write.number for write in site.raises() if write.after == 700] == [0, 0]


@either_command
def test_no_raise_is_sent_after_a_target_starts(tmp_path, command):
    with rack(tmp_path, batch_at(500)) as site:
        gate = site.hold(None, when=above(500))
        raising = site.carry_out(command, batch_at(700), curtailment(2500, start=(start := soon(HOUR))))
        gate.wait(2)

        site.clock.step_to_just_before(start)
        site.reaches({"n1": [500, 200], "n2": [500, 200], "n3": [200, 200]})
        assert len(gate.waiting) == 2
        site.limit = 2500
        gate.release()
        if command == "apply":
            raising.outcome()
        else:
            site.stop_watchers()
        assert [write.number for write in site.raises() if write.after == 700] == [0, 0]


def test_a_hold_withdraws_the_raises_of_a_reset(tmp_path):
    with rack(tmp_path, batch_at(500)) as site:
        gate = site.hold("n1", "POST")
        resetting = site.start("reset", "--yes", "n1")
        gate.wait()

        holding = site.start(*limit(2300))
        site.reaches({"n1": [500, 300], "n2": [300, 300], "n3": [200, 200]})
        assert len(gate.waiting) == 1
        site.limit = 2300
        gate.release()
        reset = resetting.outcome()
        assert reset.code == 3 and "interrupted" in reset.said()
        assert holding.outcome().code == 0
        assert [write.number for write in site.raises() if write.after == 700] == [0]
