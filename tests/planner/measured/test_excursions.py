"""Excursions, with the real planner on a virtual clock."""

from dataclasses import replace
from datetime import timedelta
from math import inf, nan
from random import Random

import numpy as np
import pytest

from reconciler.planner.options import Options
from reconciler.planner.plan import plan
from tests.support.planning.measured import METER, Watched
from tests.support.planning.power_sites import START, element, group, node, target, topology

LIMIT, FULL = 20_000, 16_800
GROUPS = group("gold", "n1", priority=0) | group("silver", "n2", priority=5) | group("bronze", "n3", priority=9)


def hall(limit=LIMIT, more=None, **options):
    """Three nodes of eight GPUs at 700 W, which with their overhead draw 19,800 W."""
    nodes = [node("n[1-3]", "feed", model="box")]
    return Watched(topology([element("feed", limit, meter=METER)], nodes) | GROUPS | (more or {}), **options).run(2)


def over_by(watts, site=None):
    site = site or hall()
    site.hidden["feed"] += LIMIT + watts - site.loads["feed"]
    return site


def grants(site):
    return [site.granted(name) for name in ("gold", "silver", "bronze")]


def only_rises(totals):
    return totals == sorted(totals)


@pytest.mark.parametrize(
    ("excess", "expected"),
    [
        pytest.param(700, [5600, 5600, 4800], id="the least important band gives"),
        pytest.param(3100, [5600, 4800, 3200], id="then the next, once that is at its floor"),
        pytest.param(7900, [3200, 3200, 2400], id="below a floor only when all are at theirs"),
        pytest.param(20_000, [1600, 1600, 1600], id="no further than the hardware minimum"),
    ],
)
def test_takes_the_excess_by_priority(excess, expected):
    site = over_by(excess)
    assert grants(site.run(1)) == [5600] * 3
    assert grants(site.run(1)) == expected
    assert {(action.verb, "excursion" in action.reason) for action in site.plan.actions} == {("steal", True)}
    assert site.said("excursion")
    assert grants(site.run(40)) == expected


def test_allows_for_caps_above_the_draw():
    site = hall()
    site.demand = {"n1": 500, "n2": 500, "n3": 500}
    over_by(300, site).run(2)
    assert grants(site) == [5600, 5600, 3600]
    assert site.loads["feed"] == LIMIT - 100


def test_spares_what_is_not_eligible():
    site = over_by(20_000, hall(more=group("bronze", "n3", "fixed", priority=9))).run(5)
    assert grants(site) == [1600, 1600, 5600]


@pytest.mark.parametrize("lag", [1, 5, 20])
def test_waits_for_a_lagging_meter(lag):
    site = over_by(700, hall(lag=lag)).run(60)
    assert min(site.totals) == FULL - 800
    assert site.loads["feed"] <= LIMIT


def test_waits_for_a_meter_that_averages():
    site = hall()
    site.meter = lambda name, _: np.mean([loads[name] for loads in site.truth[-20:]])
    over_by(2000, site.run(20)).run(120)
    assert site.loads["feed"] <= LIMIT
    assert FULL - min(site.totals) <= 2000 * 1.25


def test_a_noisy_meter_does_not_make_it_oscillate():
    site, random = over_by(1500), Random(1)
    site.meter = lambda _, watts: watts * random.gauss(1, 0.004)
    settled = site.run(400).totals[60:]
    assert FULL - 2000 <= min(settled) <= max(settled) <= FULL - 1500
    assert np.count_nonzero(np.diff(settled)) <= 10


def test_cuts_again_when_the_load_grows_by_as_much_again():
    site = over_by(700).run(10)
    assert over_by(700, site).run(5).loads["feed"] <= LIMIT


def test_spikes_cause_none():
    site = hall()
    site.meter = lambda _, watts: watts + 5000 * (len(site.truth) % 2)
    assert set(site.run(30).totals) == {FULL}
    assert not site.excursions


@pytest.mark.parametrize("lag", [0, 5])
def test_a_new_target_is_not_also_an_excursion(lag):
    site = hall(more=target(16_000, start=(START + timedelta(seconds=10)).isoformat()), lag=lag).run(40)
    assert site.loads["feed"] == 16_000
    assert not site.excursions


def test_a_meter_is_held_to_the_target_in_force():
    site = hall(more=target(16_000))
    site.hidden["feed"] = 500
    assert 15_800 < site.run(2).loads["feed"] <= 16_000


@pytest.mark.parametrize("late", [0, 1, 3])
@pytest.mark.parametrize(
    ("elements", "parents", "hidden"),
    [
        pytest.param([element("a", 10_000), element("b", 10_000)], ["a", "b"], 600, id="A and B feeds"),
        pytest.param([element("a", 20_000), element("b", 20_000, "a")], ["b"], 1200, id="nested"),
    ],
)
def test_two_meters_over_the_same_gpus_take_the_excess_once(elements, parents, hidden, late):
    metered = [found | {"meter": METER} for found in elements]
    site = Watched(topology(metered, [node("n[1-3]", *parents, model="box")]) | GROUPS).run(5)
    site.meter = lambda name, watts: site.truth[-1 - late][name] if name == "a" else watts
    site.hidden |= {"a": hidden, "b": hidden}
    assert min(site.run(40).totals) == FULL - 1100
    site.hidden.clear()
    site.interval = 10
    assert site.run(25).totals[-1] == FULL
    assert not site.excursions


def test_a_racks_meter_cuts_only_under_it():
    elements = [element("feed", 99_000), element("rack", 6700, "feed", meter=METER)]
    site = Watched(topology(elements, [node("n1", "rack", model="box"), node("n[2-3]", "feed", model="box")]) | GROUPS)
    site.hidden["rack"] = 500
    assert grants(site.run(3)) == [5160, 5600, 5600]


def test_a_stuck_meter_gets_one_cut_and_a_warning():
    site = hall()
    site.meter = lambda *_: LIMIT + 700
    assert min(site.run(100).totals) == site.totals[-1] == FULL - 800
    assert site.said("meter-stuck")


@pytest.mark.parametrize("reading", [None, 0, -5, 19.8, 1e9, inf, nan])
def test_an_unknown_meter_neither_cuts_nor_raises(reading):
    quiet, cut = hall(interval=10), over_by(700, hall(interval=10)).run(2)
    cut.hidden.clear()
    for site, total in ((quiet, FULL), (cut, FULL - 800)):
        site.meter = lambda *_: reading
        assert set(site.run(12).totals[-12:]) == {total}
        assert site.said("meter-unknown")
        assert site.plan.budgets[0].measured is None


@pytest.mark.parametrize("limit", [LIMIT, 19_800, 18_000], ids=["with room", "just full", "throttled anyway"])
def test_gives_back_gradually_after_the_hold(limit):
    site = hall(limit)
    before = site.caps
    site.hidden["feed"] = 2000
    site.run(3).hidden.clear()
    totals = site.run(180).totals[-180:]
    assert len(set(totals[:58])) == 1
    assert only_rises(totals)
    assert len(set(totals)) >= 4
    assert (site.caps, site.excursions) == (before, set())


@pytest.mark.parametrize("lag", [0, 2, 5])
def test_gives_back_only_what_fits(lag):
    site = over_by(4000, hall(lag=lag, interval=5)).run(10)
    site.hidden["feed"] -= 1500
    assert only_rises(site.run(120).totals[-120:])
    assert LIMIT - 300 <= site.loads["feed"] <= LIMIT


def test_the_hold_is_a_setting():
    site = over_by(700, hall(more={"Site/site": {"excursionHold": "5s"}})).run(3)
    site.hidden.clear()
    assert site.run(20).totals[-1] == FULL


def test_survives_a_restart_and_an_apply():
    site = over_by(700).run(3)
    site.restart()
    assert not site.offline_plan().has_changes
    assert grants(site.apply().run(5)) == [5600, 5600, 4800]
    assert site.plan.budgets[0].target == "excursion"


def test_ends_when_the_meter_leaves_the_config():
    site = over_by(700).run(3).edit(topology([element("feed", LIMIT)], [node("n[1-3]", "feed", model="box")]))
    assert (grants(site), site.excursions) == ([5600] * 3, set())


def test_acts_only_under_watch():
    site = over_by(700).run(2)
    assert not plan(site.plan.site, site.before, site.observed, site.plan.now).has_changes


def test_planning_again_in_the_same_pass_takes_no_more():
    site = over_by(700).run(2)
    lowered = replace(site.observed, nodes=site.virtual.observe(np.full(24, 700.0)).nodes)
    options = Options(measured=True, follow_meters=False)
    assert np.array_equal(plan(site.plan.site, site.plan.ledger, lowered, site.plan.now, options).caps, site.plan.caps)
