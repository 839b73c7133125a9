"""Lending between groups, with the real planner on a virtual clock."""

from dataclasses import replace
from datetime import timedelta
from math import nan
from random import Random

import numpy as np
import pytest

from reconciler.model.ledger import Pause
from reconciler.model.observed import Chip, ChipReading, NodeReading, Observed
from reconciler.planner.options import Options
from reconciler.planner.plan import plan
from reconciler.planner.report.status import status
from reconciler.planner.safety.cuts import plan_cuts
from tests.support.planning.measured import Watched, bundle
from tests.support.planning.power_sites import START, element, feed, group, node, target, topology

LENDS = {"steering": {"enabled": False, "lend": True, "lendAfter": "5s"}}
LOCKSTEP = {"dpm": {"strategy": "lockstep"}}
BUNDLES = (
    bundle("lends", 700, 250, **LENDS)
    | bundle("plain", 700, 250)
    | bundle("together", 700, 250, **LENDS, **LOCKSTEP)
    | bundle("steers", 600, 250, steering={"lend": True, "lendAfter": "5s"})
)
OWN = {"n1": [700, 700], "n2": [300, 300], "n3": [300, 300]}
LENT = {"n1": [300, 300], "n2": [500, 500], "n3": [500, 500]}
SILENT = NodeReading((ChipReading("0", None), ChipReading("1", None)))
SHARING = pytest.mark.parametrize("sharing", ["stable", "priority"])


def site_with(more=None, sharing="stable"):
    """The more important group has its whole request and draws 250 W a GPU. The other is throttled."""
    specs = BUNDLES | feed(2600, 3) | group("serve", "n1", "lends") | group("batch", "n[2-3]", "plain", priority=5)
    site = Watched(specs | {"Site/site": {"sharing": sharing}} | (more or {}))
    site.demand = {"n1": 250}
    return site


def lent(more=None, sharing="stable"):
    return site_with(more, sharing).run(7)


def replanned(site, **changes):
    observed = replace(site.observed, **changes)
    return plan(site.virtual.site, site.virtual.ledger, observed, site.virtual.now, Options(measured=True))


@SHARING
def test_lends_after_the_window_and_then_rests(sharing):
    site = site_with(sharing=sharing)
    assert site.run(5).caps == OWN
    assert site.run(1).caps == LENT
    assert {(action.group, action.verb) for action in site.plan.actions} == {("serve", "steer"), ("batch", "steer")}
    serve, batch = site.plan.groups["serve"], site.plan.groups["batch"]
    assert (serve.lent_watts, serve.borrowed_watts, batch.lent_watts, batch.borrowed_watts) == (800, 0, 0, 800)
    assert site.virtual.ledger.caps.own.tolist() == [700, 700, 300, 300, 300, 300]
    assert not site.offline_plan().has_changes
    assert site.run(20).totals[5:] == [2600] * 21
    assert site.caps == LENT
    assert not site.said("priority-inversion")


@pytest.mark.parametrize(("sharing", "priority"), [("stable", 0), ("stable", 9), ("priority", 0)])
def test_a_pressed_lender_has_its_watts_back_in_one_pass_whatever_its_priority(sharing, priority):
    site = lent(sharing=sharing).edit(group("serve", "n1", "lends", priority=priority))
    assert site.caps == LENT
    site.demand = {"n1": [700, 250]}
    assert site.run(1).caps == {"n1": [700, 300], "n2": [400, 400], "n3": [400, 400]}
    site.demand = {"n1": 250}
    assert site.run(5).caps["n1"] == [700, 300]
    assert site.run(1).caps == LENT


def test_keeps_a_cushion_above_the_peak_and_never_goes_below_its_floor():
    site = site_with()
    site.demand = {"n1": [100, 500]}
    site.run(3).demand = {"n1": 100}
    assert site.run(3).caps["n1"] == [250, 550]
    assert site.run(4).caps["n1"] == [250, 250]


def test_an_unknown_draw_lends_nothing_and_ends_a_loan():
    site = site_with()
    site.demand = {"n1": [nan, 250]}
    assert site.run(9).caps["n1"] == [700, 300]
    site.demand = {"n1": nan}
    assert site.run(1).caps == OWN


def test_nothing_is_lent_when_nobody_wants_it():
    site = site_with()
    site.demand |= {"n2": 200, "n3": 200}
    assert site.run(9).caps == OWN
    site.demand["n2"] = 700
    assert site.run(1).caps == LENT | {"n2": [700, 700], "n3": [300, 300]}
    site.demand["n2"] = 200
    assert site.run(6).caps == OWN
    assert not site.virtual.ledger.caps.has_loans


def test_no_more_is_lent_than_is_taken():
    assert lent(feed(4000, 3)).caps == {"n1": [600, 600], "n2": [700, 700], "n3": [700, 700]}


def test_loans_go_by_the_ladder():
    site = lent(group("batch", "n2", "plain", priority=5) | group("spot", "n3", "plain", priority=9))
    assert site.caps == {"n1": [300, 300], "n2": [700, 700], "n3": [300, 300]}


@SHARING
@pytest.mark.parametrize("draw", [700, 300, nan])
def test_a_cut_takes_the_loans_first(sharing, draw):
    site = site_with(feed(3800, 4) | group("other", "n4", "plain", priority=1), sharing)
    site.demand["n4"] = draw
    assert site.run(7).caps == {"n1": [300, 300], "n2": [450, 450], "n3": [450, 450], "n4": [700, 700]}
    cut = {"n1": [300, 300], "n2": [300, 300], "n3": [300, 300], "n4": [700, 700]}
    ledger, limited = site.virtual.ledger, site.edit(target(3200))
    early = plan_cuts(site.virtual.site, ledger, Observed(), site.virtual.now, only_for_budgets=True)
    assert limited.caps == site.virtual.site.layout.by_node(early.caps) == cut
    assert {(action.group, action.verb) for action in site.plan.actions} == {("batch", "steal")}
    assert site.run(10).caps == cut
    site.demand["n1"] = 700
    assert site.run(1).caps == {"n1": [700, 700], "n2": [250, 250], "n3": [250, 250], "n4": [400, 400]}


def test_a_lockstep_group_lends_and_borrows_evenly():
    site = site_with(group("serve", "n1", "together") | group("batch", "n[2-3]", "together", priority=5))
    site.demand = {"n1": [250, 450], "n3": 200}
    assert site.run(7).caps == {"n1": [500, 500], "n2": [400, 400], "n3": [400, 400]}
    site.demand["n1"] = [250, 700]
    assert site.run(1).caps == OWN


def test_a_group_that_steers_serves_itself_first():
    site = site_with(group("serve", "n1", "steers"))
    site.demand = {"n1": [700, 200]}
    assert site.run(8).caps["n1"] == [700, 250]
    assert site.plan.groups["serve"].lent_watts == 250
    site.demand = {}
    assert site.run(3).caps["n1"] == [600, 600]


def test_a_loan_stays_within_every_budget():
    nodes = [node("n1", "feed"), node("n2", "rack"), node("n3", "rack")]
    site = lent(topology([element("feed", 2600), element("rack", 1600, "feed")], nodes))
    assert site.caps == {"n1": [500, 500], "n2": [400, 400], "n3": [400, 400]}


def test_a_new_group_does_not_lend_by_what_the_last_one_drew():
    site = lent().edit({"ResourceGroup/serve": None} | group("next", "n1", "lends"))
    assert site.caps["n1"] == site.run(4).caps["n1"] == [700, 700]
    assert site.run(3).caps == LENT


@pytest.mark.parametrize("edit", [group("serve", "n1", "plain"), group("serve", "n1", "lends", dpmEnable=False)])
def test_turning_it_off_returns_the_loans(edit):
    site = lent().edit(edit)
    assert site.caps == OWN
    assert site.virtual.ledger.loans_checked_at is None


def test_loans_outlive_a_restart_and_an_apply_but_not_the_watcher():
    site = lent()
    site.restart()
    assert site.apply().caps == site.run(3).caps == LENT
    site.virtual.advance(site.virtual.now + timedelta(minutes=11))
    shown = status(site.virtual.site, site.virtual.ledger, Observed(), site.virtual.now)
    assert [found.code for found in shown.diagnostics] == ["loans-unwatched"]
    assert site.apply().caps == OWN


def test_a_pause_leaves_the_loans_and_loses_no_own_grant():
    site = lent()
    site.virtual.ledger = replace(site.virtual.ledger, pause=Pause(START, "a test", "me"))
    site.demand = {}
    assert site.run(3).caps == LENT
    site.virtual.ledger = replace(site.virtual.ledger, pause=None)
    assert site.run(1).caps == OWN


@pytest.mark.parametrize("failure", ["unread", "stuck"])
def test_a_lender_gets_back_only_what_the_borrowers_really_return(failure):
    site = lent()
    site.demand = {}
    site.observed = site.virtual.observe(site.virtual.draw(np.inf))
    silent = {"nodes": {**site.observed.nodes, "n2": SILENT}}
    made = replanned(site, **silent if failure == "unread" else {"stuck": {Chip("n2", False, at): "" for at in (0, 1)}})
    assert made.counted.tolist() == [500, 500, 500, 500, 300, 300]
    assert made.ledger.caps.own.tolist() == [700, 700, 300, 300, 300, 300]
    assert made.compliant


def test_the_watts_of_a_silent_lender_are_kept_ready_for_it():
    site = lent()
    made = replanned(site, nodes={**site.observed.nodes, "n1": SILENT})
    assert made.counted.tolist() == [300] * 6
    assert made.ledger.caps.own.tolist() == [700, 700, 300, 300, 300, 300]
    site.virtual.ledger, site.demand = made.ledger, {}
    assert site.run(1).caps == OWN


def test_under_a_ramp_a_lender_gives_only_what_its_borrowers_can_soon_have():
    site = site_with().edit({"Site/site": {"rampUp": 600}})
    site.interval = 5
    assert min(site.run(30).totals) >= 2600 - 600
    assert site.caps["n2"][0] >= 480


def test_status_says_when_a_lender_is_held_back():
    site = lent()
    virtual = site.virtual
    for demand, expected in ((250, False), (700, True)):
        report = status(virtual.site, virtual.ledger, virtual.observe(virtual.draw(demand)), virtual.now)
        assert ("lender-pressed" in [found.code for found in report.diagnostics]) == expected


def test_a_cut_around_a_silent_borrower_still_meets_the_limit():
    site = lent()
    site.virtual.site = site_with(target(2000)).virtual.site
    made = replanned(site, nodes={"n2": SILENT})
    assert made.compliant
    assert made.counted.tolist() == [250, 250, 500, 500, 250, 250]


def test_a_raise_that_is_never_confirmed_does_not_become_the_borrowers_own():
    site = site_with().run(5)
    table = site.virtual.ledger.caps
    unconfirmed, lands_by = np.array([-1, -1, 500, 500, -1, -1]), np.full(6, 2**62)
    table = replace(table, confirmed=np.array([300] * 6), unconfirmed=unconfirmed, lands_by=lands_by)
    site.virtual.ledger = replace(site.virtual.ledger, caps=table)
    made = replanned(site, nodes={})
    assert made.counted.tolist() == [500, 500, 500, 500, 300, 300]
    assert made.ledger.caps.own.tolist() == [700, 700, 300, 300, 300, 300]


@SHARING
@pytest.mark.parametrize("seed", range(10))
def test_no_budget_is_passed_and_own_grants_are_as_without_lending(seed, sharing):
    random = Random(seed)
    racks = [element(name, random.randint(1800, 4000), "feed", efficiency=random.choice([1, 0.95])) for name in "ab"]
    nodes = [node(f"n{at}", *random.choice(["a", "b", "ab"])) for at in range(6)]
    specs = BUNDLES | topology([element("feed", random.randint(4000, 7000)), *racks], nodes)
    specs |= {"Site/site": {"sharing": sharing}}
    site, twin = Watched(specs), Watched(specs | bundle("lends", 700, 250) | bundle("together", 700, 250, **LOCKSTEP))
    for _ in range(12):
        name, members = random.choice([("x", "n[0-1]"), ("y", "n[2-3]"), ("z", "n4"), ("w", "n5")])
        kind = random.choice(["lends", "together", "plain"])
        edited = group(name, members, kind, priority=random.randint(0, 2), active=random.random() < 0.9)
        edit = random.choice([edited, edited, target(random.randint(2500, 7000))])
        site.demand = {f"n{at}": [random.choice([120, 350, 700]) for _ in range(2)] for at in range(6)}
        twin.edit(edit)
        site.edit(edit)
        for _ in range(random.choice([1, 7])):
            table = site.run(1).virtual.ledger.caps
            assert table.own.tolist() == twin.virtual.caps.tolist()
            assert all(
                ours.load <= max(ours.limit, theirs.load)
                for ours, theirs in zip(site.plan.budgets, twin.plan.budgets, strict=True)
                if ours.kind != "pool"
            )
            assert (table.grant >= np.minimum(table.own, table.floor)).all()
            assert (table.grant <= table.request).all()
        assert not site.offline_plan().has_changes
