"""Limits that are judged by a meter, with the real planner on a virtual clock."""

from dataclasses import replace
from datetime import timedelta
from math import nan

import pytest

from reconciler.model.ledger import Hold
from reconciler.model.observed import Observed
from reconciler.planner.report.status import status
from reconciler.planner.safety.verdict import Evidence, with_verdict
from tests.support.planning.measured import METER, Watched, bundle
from tests.support.planning.power_sites import START, element, group, node, target, topology

FULL = {name: [700, 700] for name in ("n1", "n2", "n3", "n4")}
BY_CAPS = FULL | {"n1": [600, 600], "n2": [600, 600], "n3": [400, 400], "n4": [400, 400]}
CURTAILMENT = target(4000, basis="measured")


def hall(draw, rating=5600, more=None):
    """Two groups of four GPUs under one meter, which has been read."""
    specs = topology([element("feed", rating, meter=METER)], [node("n[1-4]", "feed")])
    specs |= group("gold", "n[1-2]") | group("bronze", "n[3-4]", priority=9) | {"Site/site": {"sharing": "priority"}}
    site = Watched(specs | (more or {}), interval=2)
    site.demand = dict.fromkeys(FULL, draw)
    return site.run(2)


def feed_of(plan):
    return plan.budgets[0]


def verdict_of(site):
    virtual = site.virtual
    return with_verdict(status(virtual.site, virtual.ledger, Observed(), virtual.now), Evidence()).assessment


def test_cuts_nothing_where_the_meter_is_already_under_it():
    site = hall(450).edit(CURTAILMENT).run(40)
    assert site.totals == [5600] * 42
    feed = feed_of(site.offline_plan())
    assert (feed.limit, feed.load, feed.measured, feed.cap_limit, feed.target) == (4000, 5600, 3600, 5600, "grid")
    assert feed.compliant
    assert verdict_of(site).verdict == "compliant"


def test_cuts_only_what_the_meter_needs_and_from_the_least_important():
    site = hall(550).edit(CURTAILMENT)
    assert not feed_of(site.plan).compliant
    assert "its meter reads 4,400 W, over its limit of 4,000 W" in site.said("not-compliant")[0]
    assert verdict_of(site).verdict == "over"
    site.run(1)
    assert site.caps == FULL | {"n3": [450, 450], "n4": [440, 440]}
    assert site.loads["feed"] == 3980
    assert site.run(100).totals[-100:] == [4580] * 100
    assert verdict_of(site).verdict == "compliant"


def test_a_lower_limit_is_cut_for_at_the_next_reading():
    site = hall(550).edit(CURTAILMENT).run(3).edit(target(3800, basis="measured")).run(1)
    assert 3760 <= site.loads["feed"] <= 3781


def test_power_returns_as_the_draw_falls_and_at_once_when_it_ends():
    site = hall(550).edit(CURTAILMENT).run(3)
    site.demand |= {"n1": 400, "n2": 400}
    assert site.run(200).caps == FULL
    assert max(loads["feed"] for loads in site.truth[4:]) <= 4000
    site.demand = dict.fromkeys(FULL, 550)
    assert site.run(3).excursions == {"feed"}
    assert site.edit({"LoadTarget/grid": None}).caps == FULL
    assert not site.excursions


def test_the_rating_is_still_judged_by_caps():
    site = hall(300, rating=4800).edit(CURTAILMENT).run(40)
    assert set(site.totals) == {4800}


def test_an_equal_limit_on_caps_is_the_stricter():
    site = hall(300).edit(CURTAILMENT | target(4000, name="other")).run(1)
    assert site.caps == BY_CAPS
    assert not feed_of(site.plan).by_meter


def test_a_hold_can_be_judged_by_the_meter_too():
    site = hall(550)
    hold = Hold(4000, START + timedelta(seconds=20), "a call", "me", measured=True)
    site.virtual.ledger = replace(site.virtual.ledger, holds={"feed": hold})
    assert site.run(1).loads["feed"] == 3980
    assert site.run(10).caps == FULL


def test_without_a_watcher_it_is_judged_by_caps():
    specs = topology([element("feed", 5600, meter=METER)], [node("n[1-4]", "feed")])
    site = Watched(specs | group("gold", "n[1-2]") | group("bronze", "n[3-4]", priority=9) | CURTAILMENT)
    assert site.caps == BY_CAPS
    assert "judged by caps" in site.said("judged-by-caps")[0]


@pytest.mark.parametrize("reading", [None, 0, 3.6, 1e9], ids=["silent", "zero", "kilowatts", "absurd"])
def test_a_lost_meter_is_unknown_and_after_30_seconds_judged_by_caps(reading):
    site = hall(450).edit(CURTAILMENT).run(2)
    site.meter = lambda _element, _watts: reading
    assert site.run(1).caps == site.run(13).caps == FULL
    assert verdict_of(site).verdict == "unknown"
    assert site.run(1).caps == BY_CAPS
    assert verdict_of(site).verdict == "compliant"

    site.meter = lambda _element, watts: watts
    assert site.run(60).caps == FULL
    assert max(loads["feed"] for loads in site.truth) <= 4000


def test_a_meter_that_stays_fixed_while_the_draw_moves_counts_as_lost():
    site = hall(450).edit(CURTAILMENT).run(2)
    site.meter = lambda _element, _watts: 3600
    assert site.run(60).caps == FULL
    site.demand = {}
    site.run(6)
    assert verdict_of(site).verdict == "unknown"
    assert site.run(15).caps == site.run(60).caps == BY_CAPS


@pytest.mark.parametrize("lag", [0, 4])
def test_raises_fit_the_meters_headroom_also_while_it_lags(lag):
    site = hall(700, more={"ResourceGroup/bronze": None} | CURTAILMENT).run(30)
    site.lag, site.demand = lag, {}
    assert site.run(5).loads["feed"] == 3600
    site.edit(group("bronze", "n[3-4]", priority=9))
    assert site.said("meter-headroom")
    assert all("until a meter shows room" in action.reason for action in site.plan.actions if action.group == "bronze")
    report = status(site.virtual.site, site.virtual.ledger, Observed(), site.virtual.now)
    assert "drift" not in [found.code for found in report.diagnostics]
    site.run(100)
    assert max(loads["feed"] for loads in site.truth) <= 4000
    assert site.caps["n1"] == site.caps["n2"] == [700, 700] or site.caps["n3"] == [400, 400]
    assert site.loads["feed"] >= 3940


def test_an_important_newcomer_gets_its_share_of_a_full_meter():
    site = hall(700, more={"ResourceGroup/gold": None} | CURTAILMENT).run(60)
    site.edit(group("gold", "n[1-2]")).run(100)
    assert max(loads["feed"] for loads in site.truth) <= 4000
    assert site.caps["n3"] == site.caps["n4"] == [400, 400]
    assert min(site.caps["n1"] + site.caps["n2"]) >= 590


def test_loans_fit_the_headroom_too():
    lends = bundle("lends", 700, 250, steering={"enabled": False, "lend": True, "lendAfter": "4s"})
    site = hall(700, 4400, lends | group("gold", "n[1-2]", "lends") | target(3000, basis="measured"))
    site.demand |= {"n1": 200, "n2": 200}
    site.run(400)
    assert max(loads["feed"] for loads in site.truth) <= 3000
    assert site.loads["feed"] >= 2900


def test_where_no_draw_is_known_a_cut_that_does_not_show_is_followed_by_one_by_caps():
    site = hall(nan)
    site.meter = lambda _element, _watts: sum(min(cap, 550) for caps in site.caps.values() for cap in caps)
    site.run(2).edit(CURTAILMENT).run(7)
    assert site.caps == BY_CAPS


def test_a_second_burst_within_a_minute_is_cut_for():
    site = hall(450).edit(CURTAILMENT)
    for draw, cut in [(550, False), (450, False), (450, False), (550, True)]:
        site.demand = dict.fromkeys(FULL, draw)
        assert (site.run(1).caps != FULL) == cut


def sampled_every_30_seconds(draw, **options):
    site = hall(draw, **options)
    site.passes_a_sample = 15
    return site.run(14)


@pytest.mark.parametrize("new_limit", [False, True], ids=["under a standing limit", "just before a new one"])
def test_a_draw_that_is_out_of_date_does_not_deepen_a_cut(new_limit):
    site = sampled_every_30_seconds(250, more={} if new_limit else CURTAILMENT)
    site.demand = {}
    site.run(2).edit(CURTAILMENT).run(3)
    assert site.loads["feed"] == 3980
    assert min(site.run(60).totals) == 3980


def test_a_few_gpus_that_wake_are_cut_alone():
    site = sampled_every_30_seconds(410, more=CURTAILMENT)
    site.demand |= {"n3": 700, "n4": 700}
    assert site.run(30).caps == FULL | {"n3": [590, 590], "n4": [580, 580]}


def test_a_cut_that_guessed_the_wrong_gpus_is_followed_by_another():
    site = sampled_every_30_seconds(410, more=CURTAILMENT)
    site.demand |= {"n1": 700, "n2": 700}
    site.run(20)
    assert 3960 <= site.loads["feed"] <= 4000
    assert site.caps["n3"] == site.caps["n4"] == [400, 400]


def test_a_meter_that_moved_before_the_draw_was_sampled_again_is_not_stuck():
    site = sampled_every_30_seconds(300, more=CURTAILMENT)
    for draw in (450, 250, 480):
        site.demand = dict.fromkeys(FULL, draw)
        assert verdict_of(site.run(40)).verdict == "compliant"
    assert set(site.totals[10:]) == {5600}


@pytest.mark.parametrize("passes_a_sample", [1, 3])
def test_a_meter_that_stays_fixed_under_a_wave_is_lost_also_after_a_restart(passes_a_sample):
    site = hall(450).edit(CURTAILMENT).run(2)
    site.meter, site.passes_a_sample = lambda _element, _watts: 3600, passes_a_sample
    for draw in (700, 450) * 6:
        site.demand = dict.fromkeys(FULL, draw)
        site.run(3)
    assert site.caps == BY_CAPS
    assert "has shown 3,600 W since" in site.said("meter-frozen")[0]
    site.restart()
    assert site.run(30).caps == BY_CAPS


def test_a_meter_that_sticks_just_before_the_draw_moves_is_lost():
    site = hall(450, more=CURTAILMENT)
    site.meter, site.passes_a_sample = lambda _element, watts: watts + len(site.truth) % 3, 15
    site.run(16).meter = lambda _element, _watts: 3605
    site.run(1).demand = {}
    assert site.run(40).caps == BY_CAPS


def test_the_room_of_a_meter_that_never_moves_is_spent_once_where_no_draw_is_known():
    site = hall(nan, more={"ResourceGroup/bronze": None} | CURTAILMENT).run(30)
    site.meter = lambda _element, _watts: 3600
    before = site.run(10).totals[-1]
    assert before < max(site.edit(group("bronze", "n[3-4]", priority=9)).run(60).totals[-60:]) <= before + 400


def test_says_so_when_nothing_is_left_to_cut():
    site = hall(550)
    site.hidden["feed"] = 3000
    assert "Cannot be reduced" in site.edit(CURTAILMENT).run(30).said("not-compliant")[0]
