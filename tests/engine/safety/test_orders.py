"""`limit` and `pause` report what became of their own order, whatever other processes do meanwhile."""

import shutil

import pytest

from tests.support.sites.emergency_rack import above, limit, rack
from tests.support.sites.watched_hall import CURTAILED, batch_at


@pytest.mark.parametrize(
    ("later", "code"),
    [(limit(3100), 3), (("limit", "rack", "--clear"), 3), (limit(2300), 0)],
    ids=["a higher hold", "a clear", "a lower hold"],
)
def test_limit_says_so_when_its_hold_is_replaced_while_it_runs(tmp_path, later, code):
    with rack(tmp_path) as site:
        gate = site.hold("n1")
        first = site.start(*limit(2700))
        gate.wait()
        second = site.start(*later)
        site.until(lambda: [hold["limit"] for hold in site.stored()["holds"]] != [2700])
        gate.release()
        assert (first.outcome().code, "hold-replaced" in first.outcome().said()) == (code, True)
        assert second.outcome().code == 0


def test_a_higher_hold_warns_of_the_lower_one_that_it_replaces(tmp_path):
    with rack(tmp_path) as site:
        assert "hold-replaced" not in site.run(*limit(3100)).said() | site.run(*limit(2700)).said()
        higher = site.run(*limit(3100))
        assert (higher.code, "hold-replaced" in higher.said("warning")) == (0, True)


@pytest.mark.parametrize("order", [limit(3500), ("pause", "--reason", "a look")], ids=["limit", "pause"])
def test_the_raises_of_a_commit_under_way_are_neither_claimed_nor_called_over(tmp_path, order):
    with rack(tmp_path, batch_at(400)) as site:
        gate = site.hold("n1", when=above(400))
        site.carry_out("watch", batch_at(500))
        gate.wait()
        site.until(lambda: site.fleet.caps("n2") == [500, 500])
        site.waits["SECONDS_FOR_ANY_NODE"] = 0.5
        done = site.run(*order)
        assert (done.code, done.report["verdict"], done.report["actions"]) == (0, "compliant", [])


@pytest.mark.parametrize("damage", ["removed", "garbled"])
def test_limit_cuts_without_a_ledger_and_does_not_call_that_compliant(tmp_path, damage):
    with rack(tmp_path) as site:
        if damage == "removed":
            shutil.rmtree(site.state)
        else:
            (site.state / "ledger.db").write_bytes(b"not a database" * 1000)
        held = site.run(*limit(2700))
        assert (held.code, held.report["verdict"], site.fleet.caps()) == (3, "unknown", CURTAILED)
        assert "set the hold again" in held.report["verdictReason"] and "not-applied" not in held.said()
