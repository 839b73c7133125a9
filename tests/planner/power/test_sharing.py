"""Idle GPUs, `sharing`, strict groups and lockstep. A `pair` is two GPUs of 200 to 700 W, no more."""

import pytest

from tests.support.planning.power_reference import LOCKSTEP
from tests.support.planning.power_sites import Operator, element, feed, group, node, target, topology

BY_PRIORITY = {"Site/site": {"sharing": "priority"}}
TOGETHER = {"PolicyBundle/together": {"limits": {"gpu": {"target": 700, "floor": 400}}, "dpm": LOCKSTEP}}
SMALL = {"DeviceModel/small": {"flavor": "s", "gpus": {"count": 2, "min": 100, "max": 700}}}


def rack_and_feed(limit, nodes):
    """n1 is in a rack of its own."""
    others = [node(f"n{at}", "feed") for at in range(2, nodes + 1)]
    return topology([element("feed", limit), element("rack", 9000, "feed")], [node("n1", "rack"), *others])


def held_back_and_freed(sharing, **batch):
    site = Operator(sharing | rack_and_feed(2400, 2) | group("train", "n1") | group("batch", "n2", priority=9, **batch))
    return site.apply(target(800, "rack")).apply({"LoadTarget/grid": None})


def test_an_idle_gpu_gives_its_floor_only_for_a_groups_floor():
    site = Operator(feed(9000, policyBundle="flex") | group("job", "n1"))
    ladder = {2400: (700, 500), 2000: (600, 400), 1400: (400, 300), 1000: (300, 200)}
    for limit, caps in [*ladder.items(), *reversed(ladder.items())]:
        assert tuple(site.apply(target(limit)).caps.values()) == caps


def test_an_idle_cpu_keeps_its_floor():
    bundle = {"PolicyBundle/flex": {"limits": {"cpu": {"target": 200, "floor": 100}}}}
    site = Operator(bundle | feed(9000, 2, "hybrid", policyBundle="flex") | group("job", "n1")).apply(target(1400))
    assert (site.caps, site.cpus) == ({"n1": 300, "n2": 200}, {"n1": [100], "n2": [100]})


def test_a_request_is_admitted_where_idle_gpus_make_room_by_giving_way():
    nodes = [node("n1", "feed"), node("n2", "feed", model="small")]
    floor = {"PolicyBundle/flex": {"limits": {"gpu": {"floor": 200}}}}
    site = Operator(SMALL | floor | topology([element("feed", 800)], nodes, policyBundle="flex"))
    site.apply(
        {"PolicyBundle/flex": {"limits": {"gpu": {"floor": 290}}}, "Site/site": {"step": 100}} | group("job", "n1")
    )
    assert (site.statuses, site.caps) == ({"job": "active"}, {"n1": 300, "n2": 100})


def test_an_inversion_names_both_groups_and_both_remedies():
    site = held_back_and_freed({})
    assert (site.caps, site.plan.fell_short) == ({"n1": 500, "n2": 700}, False)
    assert all(
        words in site.said for words in ("priority-inversion", "train", "batch", "--rebalance", "sharing: priority")
    )
    assert (site.apply(rebalance=True).caps, site.said) == ({"n1": 700, "n2": 500}, "")


def test_an_idle_gpus_floor_is_no_inversion():
    nodes = [node("n1", "feed"), node("n2", "feed"), node("n3")]
    specs = topology([element("feed", 1800)], nodes, policyBundle="flex")
    site = Operator(specs | group("job", "n1") | group("elsewhere", "n3", priority=9))
    assert (site.caps, site.said) == ({"n1": 500, "n2": 400, "n3": 700}, "")


def test_by_priority_the_watts_return():
    site = held_back_and_freed(BY_PRIORITY)
    assert (site.caps, site.said) == ({"n1": 700, "n2": 500}, "")


@pytest.mark.parametrize(
    ("change", "kept"),
    [({"strictPolicy": True}, 700), ({"policyBundle": "fixed"}, 700), ({"sharedGpuMinimum": 600}, 600), ({}, 500)],
)
def test_by_priority_only_a_flexible_group_gives_way(change, kept):
    site = held_back_and_freed({}).apply(BY_PRIORITY | {"ResourceGroup/batch": change})
    assert site.caps == {"n1": 1200 - kept, "n2": kept}


def test_by_priority_a_group_that_may_not_reprovision_still_gets_the_watts_of_its_band():
    site = Operator(BY_PRIORITY | feed(2200) | group("batch", "n2", priority=9))
    assert site.apply(group("job", "n1", allowReprovision=False)).caps == {"n1": 700, "n2": 400}


def test_a_throttled_strict_group_grows_only_with_its_full_request_on_every_node():
    site = Operator(rack_and_feed(9000, 2) | group("job", "n1", strictPolicy=True)).apply(target(1000, "rack"))
    site.apply(group("job", "n[1-2]"))
    assert (site.caps, site.plan.fell_short) == ({"n1": 500, "n2": 200}, True)
    assert site.apply({"LoadTarget/grid": None}).caps == {"n1": 700, "n2": 700}


@pytest.mark.parametrize(("bundle", "caps"), [("flex", (400, 700, 650, 650)), ("together", (400, 400, 700, 700))])
def test_lockstep_frees_the_watts_that_a_job_cannot_use(bundle, caps):
    groups = group("train", "n[1-2]", bundle) | group("batch", "n[3-4]", priority=9)
    site = Operator(TOGETHER | rack_and_feed(4800, 4) | groups)
    assert tuple(site.apply(target(800, "rack")).caps.values()) == caps


def test_a_throttled_group_that_turns_to_lockstep_is_levelled():
    site = Operator(TOGETHER | rack_and_feed(9000, 2) | group("job", "n[1-2]")).apply(target(1000, "rack"))
    assert site.apply(group("job", "n[1-2]", "together")).caps == {"n1": 500, "n2": 500}


def test_lockstep_leaves_out_a_gpu_that_cannot_be_read():
    site = Operator(TOGETHER | rack_and_feed(9000, 2) | group("job", "n[1-2]", "together")).apply(target(800, "rack"))
    assert site.apply(unreadable={"n1"}).caps == {"n1": None, "n2": 700}


def test_lockstep_never_levels_a_gpu_below_its_shared_minimum():
    nodes = [node("n1", "feed"), node("n2", "feed", model="small"), node("n3", "feed")]
    groups = group("first", "n3", "MaxP") | group("job", "n[1-2]", "even", priority=5, sharedGpuMinimum=300)
    site = Operator(
        SMALL | {"PolicyBundle/even": {"dpm": LOCKSTEP}} | topology([element("feed", 2400)], nodes) | groups
    )
    assert site.caps == {"n1": 300, "n2": 300, "n3": 600}
