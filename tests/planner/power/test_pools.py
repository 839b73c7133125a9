"""Per-GPU limits and shared pools. A `pair` is two GPUs of 200 to 700 W, and `mid` asks 500 W for each."""

from tests.support.planning.power_sites import Operator, element, feed, group, node, target, topology


def limits(**by_node):
    return {"ResourceGroup/job": {"gpuLimits": by_node}}


def running(limit=9000, nodes=2, bundle="mid", **more):
    return Operator(feed(limit, nodes) | group("job", "n[1-2]", bundle, **more))


def test_limits_replace_the_bundles_request():
    site = running(sharedGpuEnable=False).apply(limits(n1=[650, 333]))
    assert (site.caps, site.verbs) == ({"n1": [650, 333], "n2": 500}, {("n1", "apply", "job")})


def test_one_node_may_exceed_its_share():
    site = running().apply(limits(n1=[700, 600], n2=[350, 350]))
    assert (site.caps, site.said) == ({"n1": [700, 600], "n2": 350}, "")
    assert (site.budgets["pool:job"].limit, site.budgets["pool:job"].load) == (2000, 2000)


def test_every_increase_is_scaled_by_the_same_fraction():
    site = running().apply(limits(n1=[700, 600], n2=[350, 500]))
    assert (site.caps, site.plan.fell_short) == ({"n1": [600, 550], "n2": [350, 500]}, False)
    assert "warning clamped" in site.said


def test_at_activation_the_other_nodes_count_at_their_targets():
    assert running(gpuLimits={"n1": [700, 400]}).caps == {"n1": [600, 400], "n2": 500}


def test_clamped_values_stand_until_the_group_changes():
    site = running(nodes=3).apply(limits(n1=[700, 400]))
    site.apply(target(1600)).apply({"ResourceGroup/job": {"priority": 3}}).apply({"LoadTarget/grid": None})
    assert site.caps == {"n1": [600, 400], "n2": 500, "n3": 200}
    assert site.apply(group("job", "n[1-2]", "flex")).caps == {"n1": [700, 400], "n2": 700, "n3": 200}


def test_a_node_limit_brings_what_it_leaves_the_gpus():
    bundle = {"PolicyBundle/whole": {"limits": {"node": {"target": 1401}}}}
    site = Operator(bundle | feed(9000, 2, "hybrid") | group("job", "n[1-2]", "whole"))
    assert site.apply(limits(n1=[700, 700], n2=[300, 300])).budgets["pool:job"].limit == 2002


def test_an_update_never_steals():
    site = running(3200, 3, gpuLimits={"n1": [400, 400]}).apply(group("batch", "n3", priority=9))
    site.apply(limits(n1=[500, 500]))
    assert (site.verbs, site.statuses["job"], site.plan.fell_short) == (set(), "active", True)
    assert "shared-GPU update violates topology constraint at device:feed" in site.said


def test_a_rejected_update_lowers_nothing_either():
    racks = topology([element("a", 1100), element("b", 9000)], [node("n1", "a"), node("n2", "b")])
    site = Operator(racks | group("job", "n[1-2]", "mid")).apply(limits(n1=[700, 700], n2=[300, 300]))
    assert site.caps == {"n1": 500, "n2": 500}
    assert site.apply({"ResourceGroup/job": {"gpuLimits": None}}).said == ""


def test_under_an_element_that_is_over_an_update_may_not_raise_the_load():
    site = running(bundle="fixed", gpuLimits={"n1": [500, 500]}).apply(target(1000))
    assert site.apply(limits(n1=[600, 400])).caps == {"n1": [600, 400], "n2": 700}
    assert site.apply(limits(n1=[600, 410])).caps == {"n1": [600, 400], "n2": 700}
    assert "violates topology constraint at device:feed" in site.said


def test_a_fixed_gpu_is_outside_the_pool_on_both_sides():
    site = running(gpuLimits={"n1": [600, 600], "n2": [400, 400]}).apply(unreadable={"n2"})
    assert (site.caps, site.budgets["pool:job"].limit) == ({"n1": 500, "n2": None}, 1000)
    assert site.apply().caps == {"n1": 600, "n2": 400}


def test_the_shared_minimum_holds_against_a_limit_but_never_raises():
    site = running(sharedGpuMinimum=450, gpuLimits={"n1": [300, 500]}).apply(target(1))
    assert site.caps == {"n1": [300, 450], "n2": 450}
    assert site.apply({"ResourceGroup/job": {"sharedGpuMinimum": 480}}).verbs == set()


def test_an_update_with_no_increase_is_accepted_above_a_throttled_grant():
    site = running(bundle="flex", gpuLimits={"n1": [700, 700]}).apply(target(1600))
    assert (site.apply(limits(n1=[600, 300])).caps, site.said) == ({"n1": [430, 300], "n2": [440, 430]}, "")
    assert site.apply({"LoadTarget/grid": None}).caps == {"n1": [600, 300], "n2": 700}


def test_a_strict_groups_limits_are_accepted_as_written_or_rejected():
    site = running(strictPolicy=True).apply(limits(n1=[700, 700], n2=[400, 400]))
    assert (site.caps, site.plan.fell_short) == ({"n1": 500, "n2": 500}, True)
    assert site.apply(limits(n1=[600, 600])).caps == {"n1": 600, "n2": 400}
    assert running(strictPolicy=True, gpuLimits={"n1": [700, 400]}).statuses == {"job": "rejected"}


def test_a_throttled_strict_group_that_asks_for_more_needs_all_its_limits():
    site = running(strictPolicy=True, gpuLimits={"n1": [500, 300], "n2": [500, 500]}).apply(target(1500))
    assert site.apply(target(1600) | limits(n1=[500, 310])).plan.fell_short
    assert site.apply({"LoadTarget/grid": None}).caps == {"n1": [500, 310], "n2": 500}


def test_a_group_grows_in_the_same_edit_that_lowers_its_limits():
    site = Operator(feed(1800) | group("job", "n1")).apply(group("job", "n[1-2]", gpuLimits={"n1": [690, 690]}))
    assert (site.caps, site.plan.fell_short) == ({"n1": 450, "n2": 450}, False)
