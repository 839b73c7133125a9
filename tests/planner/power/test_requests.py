"""What a GPU or CPU requests, and what the budgets above it allow. A `pair` is two GPUs of 200 to 700 W, no more."""

import pytest

from tests.support.planning.power_reference import DPM
from tests.support.planning.power_sites import Operator, element, feed, group, node, target, topology


def limits(**kinds):
    return {"limits": kinds}


def admitted(site, slot=0):
    table = site.plan.ledger.caps
    return int(table.floor[slot]), int(table.request[slot])


GPU_500 = limits(gpu={"target": 500, "floor": 300})
COMPOSED = {
    "with no limit a member requests its maximum": ({}, {}, (200, 700)),
    "a missing floor is the hardware minimum": ({}, limits(gpu={"target": 500}), (200, 500)),
    "a percentage rounds down": ({}, limits(gpu={"target": "77.7%", "floor": "33.3%"}), (233, 543)),
    "a type that the group lacks is inherited": (GPU_500, {"dpm": DPM}, (300, 500)),
    "a type is replaced whole, floor and all": (GPU_500, limits(gpu={"target": 600}), (200, 600)),
    "a node limit leaves the rest to the GPUs": ({}, limits(node={"target": 1401, "floor": 1000}), (300, 500)),
    "a capped CPU leaves more": (limits(cpu={"target": 100}), limits(node={"target": 1400}), (200, 600)),
    "the lower target and the higher floor": (GPU_500, limits(node={"target": 1600, "floor": 1200}), (400, 500)),
    "a floor is never above the request": (GPU_500, limits(node={"target": 900}), (250, 250)),
    "a generous node limit stops at the maximum": ({}, limits(node={"target": 9000}), (200, 700)),
}


@pytest.mark.parametrize(("below", "above", "expected"), COMPOSED.values(), ids=COMPOSED)
def test_floor_and_request(below, above, expected):
    bundles = {"PolicyBundle/below": below, "PolicyBundle/above": above}
    site = Operator(bundles | feed(9000, 1, "hybrid", policyBundle="below") | group("job", "n1", "above"))
    assert admitted(site) == expected
    assert site.caps == {"n1": expected[1]}


@pytest.mark.parametrize(("bundle", "idle", "expected"), [("mid", 250, 500), (None, 250, 250), (None, None, 200)])
def test_a_gpu_in_no_group_requests_the_topology_limit_or_idle_or_its_minimum(bundle, idle, expected):
    site = Operator({"DeviceModel/pair": {"gpus": {"idle": idle}}} | feed(9000, 1, policyBundle=bundle))
    assert site.caps == {"n1": expected}


def test_a_group_keeps_the_global_bundle_of_its_first_day():
    site = Operator(feed(9000, 3) | group("none", "n1", None))
    site.apply({"Site/site": {"globalPolicyBundle": "mid"}} | group("old", "n2", None))
    site.apply({"Site/site": {"globalPolicyBundle": "MaxQ"}} | group("new", "n3", None))
    assert site.caps == {"n1": 700, "n2": 500, "n3": 490}
    assert {name: each.bundle for name, each in site.plan.groups.items()} == {"none": None, "old": "mid", "new": "MaxQ"}


def test_an_inactive_group_touches_nothing():
    site = Operator(feed(9000, 1) | group("job", "n1")).apply(group("later", "n1", "mid", active=False))
    assert (site.verbs, site.statuses) == (set(), {"job": "active", "later": "inactive"})


def test_part_of_a_node():
    assert Operator(feed(9000, 1) | group("job", [{"node": "n1", "gpus": [1]}])).caps == {"n1": [200, 700]}


@pytest.mark.parametrize(
    ("cpu", "usual", "curtailed"),
    [(None, 300, 300), ({"target": 200}, 200, 200), ({"target": 200, "floor": 90}, 200, 90)],
)
def test_a_cpu_never_goes_below_its_floor(cpu, usual, curtailed):
    site = Operator({"PolicyBundle/flex": limits(cpu=cpu)} | feed(9000, 1, "hybrid") | group("job", "n1"))
    assert site.cpus == {"n1": [usual]}
    assert (site.apply(target(1)).cpus, site.caps) == ({"n1": [curtailed]}, {"n1": 200})


def test_a_shared_cpu_takes_the_highest_request_and_the_best_priority():
    bundles = {
        "PolicyBundle/flex": limits(cpu={"target": 100}),
        "PolicyBundle/mid": limits(cpu={"target": 250, "floor": 50}),
    }
    first, second = ([{"node": "n1", "gpus": [index]}] for index in (0, 1))
    site = Operator(bundles | feed(9000, 1, "hybrid") | group("a", first) | group("b", second, "mid", priority=5))
    assert site.cpus == {"n1": [250]}
    assert (site.apply(target(1350)).cpus, site.caps) == ({"n1": [250]}, {"n1": [700, 300]})
    assert site.apply({"ResourceGroup/b": None}).cpus == {"n1": [100]}


# Each of these carries its load to the watt, and most would miss it in floating point.
EXACT = {
    "plain": ([element("feed", 1400)], ["feed"]),
    "derated": ([element("feed", 2500, derate="56%")], ["feed"]),
    "lossy": ([element("feed", 2000, efficiency="70%")], ["feed"]),
    "a static load is not divided": ([element("feed", 2550, efficiency="56%", staticLoad=50)], ["feed"]),
    "thirds": ([element("feed", 1400), *(element(name, 999, "feed") for name in "abc")], ["a", "b", "c"]),
}


@pytest.mark.parametrize(("elements", "parents"), EXACT.values(), ids=EXACT)
def test_a_site_that_fits_to_the_watt_fits(elements, parents):
    job = group("job", "n1", strictPolicy=True)
    site = Operator(topology(elements, [node("n1", *parents)]) | job)
    assert (site.caps, site.plan.compliant) == ({"n1": 700}, True)
    tighter = [elements[0] | {"limit": elements[0]["limit"] - 1}, *elements[1:]]
    assert Operator(topology(tighter, [node("n1", *parents)]) | job).statuses == {"job": "rejected"}


def two_feeds(a=None, **more):
    elements = [element("a", 1000, **(a or {})), element("b", 1200), element("rack", 9000, "a", "b")]
    return topology(elements, [node("n1", "rack")], **more) | group("job", "n1")


def test_load_splits_evenly_over_live_parents():
    site = Operator(two_feeds())
    assert (site.budgets["a"].load, site.budgets["b"].load) == (700, 700)
    assert (site.apply(two_feeds({"offline": True})).caps, site.budgets["b"].load) == ({"n1": 600}, 1200)


def test_every_limit_holds_with_any_one_element_lost():
    site = Operator(two_feeds(surviveLossOf=["a", "b"]))
    assert (site.caps, site.budgets["a without b"].load, site.budgets["a"].load) == ({"n1": 500}, 1000, 500)


def test_a_target_does_not_apply_to_loss_cases():
    site = Operator(two_feeds(surviveLossOf=["b"]) | target(500, "a"))
    assert (site.caps, site.budgets["a"].limit, site.budgets["a without b"].limit) == ({"n1": 500}, 500, 1000)


def test_what_has_lost_all_its_parents_draws_nothing():
    elements = [element("a", 9000, offline=True), element("b", 9000), element("rack", 9000, "a", staticLoad=100)]
    site = Operator(topology(elements, [node("n1", "rack"), node("n2", "rack", "b")]))
    assert (site.budgets["rack"].load, site.budgets["b"].load) == (0, 400)


def test_an_uncappable_node_counts_at_its_maximum_and_an_offline_one_not_at_all():
    nodes = [node("n1", "feed"), node("n2", "feed", driver="none"), node("n3", "feed", offline=True)]
    site = Operator(topology([element("feed", 2400)], nodes) | group("job", "n[1-3]"))
    assert (site.caps, site.statuses) == ({"n1": 500, "n2": None, "n3": None}, {"job": "active"})
    assert (site.budgets["feed"].load, site.budgets["feed"].uncapped_load) == (2400, 2800)


@pytest.mark.parametrize(("minute", "cap"), [(7.99, 700), (8, 500), (19.99, 500), (20, 700)])
def test_a_target_is_in_force_from_its_lead_until_its_end(minute, cap):
    window = target(1000, start="2026-06-01T00:10:00Z", end="2026-06-01T00:20:00Z", lead="2m")
    assert Operator(feed(9000, 1) | group("job", "n1")).apply(window, minute=minute).caps == {"n1": cap}


def test_the_lowest_limit_wins():
    site = Operator(feed(1300, 1) | group("job", "n1") | target(5000))
    assert (site.caps, site.budgets["feed"].target) == ({"n1": 650}, None)
    site.apply(target(1200, name="cooling") | target(1000, name="utility"))
    assert (site.caps, site.budgets["feed"].target) == ({"n1": 500}, "utility")


def test_both_aggregates_hold():
    bundles = {"PolicyBundle/hall": {"aggregate": {"limit": 2200}}, "PolicyBundle/flex": {"aggregate": {"limit": 1000}}}
    site = Operator(bundles | feed(9000, policyBundle="hall") | group("a", "n1") | group("b", "n2", "MaxP"))
    assert site.caps == {"n1": 500, "n2": 600}
    assert (site.budgets["aggregate:a"].load, site.budgets["aggregate:site"].load) == (1000, 2200)
