"""The four steps of a plan, and how it names what it does. A `pair` is two GPUs of 200 to 700 W, no more."""

import json

import jsonpatch
import pytest
from hypothesis import given

from reconciler.model.ledger import Ledger
from reconciler.planner.adopt import adopt
from tests.support.planning.power_reference import Chip
from tests.support.planning.power_sites import (
    EXAMPLE_BASE,
    START,
    Cluster,
    Operator,
    Step,
    element,
    feed,
    group,
    node,
    playable,
    seeded,
    site_of,
    stories,
    target,
    topology,
)  # fmt: skip


def racks(a, b, total=9000):
    elements = [element("feed", total), element("a", a, "feed"), element("b", b, "feed")]
    return topology(elements, [node("n1", "a"), node("n2", "a"), node("n3", "b")])


def test_a_first_grant_is_listed_even_if_the_device_has_it():
    site = Operator(feed(9000) | group("job", "n1"))
    assert [(a.node, a.verb, a.group, a.before, a.after) for a in site.plan.actions] == [
        ("n1", "apply", "job", (700, 700), (700, 700)),
        ("n2", "apply", None, (700, 700), (200, 200)),
    ]


def test_a_steal_then_a_release_and_a_giveback():
    site = Operator(feed(2400) | group("batch", "n1", priority=9)).apply(group("prod", "n2"))
    assert (site.caps, site.verbs) == ({"n1": 500, "n2": 700}, {("n1", "steal", "batch"), ("n2", "apply", "prod")})
    site.apply({"ResourceGroup/prod": None})
    assert (site.caps, site.verbs) == ({"n1": 700, "n2": 200}, {("n1", "giveback", "batch"), ("n2", "release", "prod")})


def test_a_gpu_that_changes_group_is_one_net_change():
    site = Operator(feed(9000, 1) | group("old", "n1")).apply({"ResourceGroup/old": None} | group("new", "n1", "mid"))
    assert [(a.verb, a.group, a.before, a.after) for a in site.plan.actions] == [
        ("apply", "new", (700, 700), (500, 500))
    ]


def test_a_gpu_whose_new_group_is_rejected_is_released():
    site = Operator(feed(1200, 1) | group("old", "n1"))
    site.apply({"ResourceGroup/old": None} | group("new", "n1", strictPolicy=True))
    assert (site.caps, site.verbs) == ({"n1": 200}, {("n1", "release", "old")})


def test_a_lowered_request_is_applied_and_drift_is_repaired():
    site = Operator(feed(9000) | group("a", "n1") | group("b", "n2"))
    site.apply(group("a", "n1", "mid"), drift={Chip("n2", False, 1): 333})
    assert (site.caps, site.verbs) == ({"n1": 500, "n2": 700}, {("n1", "apply", "a"), ("n2", "apply", "b")})


def test_a_rename_moves_nothing():
    site = Operator(feed(2400) | group("a", "n1") | group("b", "n2")).apply(target(1000))
    site.apply({"ResourceGroup/a": None} | group("z", "n1", metadata={"renamedFrom": "a"}))
    assert (site.verbs, site.statuses) == (set(), {"b": "active", "z": "active"})


def test_priority_alone_moves_nothing_until_a_rebalance():
    site = Operator(feed(2400) | group("a", "n1", priority=1) | group("b", "n2", priority=2))
    assert site.apply(group("b", "n2", priority=0)).caps == {"n1": 700, "n2": 500}
    assert site.apply(rebalance=True).caps == {"n1": 500, "n2": 700}


def test_a_limit_takes_the_ungrouped_and_the_least_important_first_and_floors_last():
    site = Operator(feed(9000, 3, policyBundle="mid") | group("a", "n1") | group("b", "n2", priority=1))
    ladder = {3400: (700, 700, 300), 2800: (700, 400, 300), 2200: (400, 400, 300), 1800: (400, 300, 200)}
    for limit, caps in [*ladder.items(), *reversed(ladder.items())]:
        assert tuple(site.apply(target(limit)).caps.values()) == caps


def test_what_remains_over_is_reported_and_stops_no_work():
    site = Operator(feed(9000) | group("a", "n1", "fixed") | group("b", "n2")).apply(target(1000))
    assert (site.caps, site.statuses) == ({"n1": 700, "n2": 200}, {"a": "active", "b": "active"})
    assert (site.plan.compliant, site.plan.fell_short) == (False, True)


def test_drift_downward_stays_while_a_budget_is_over():
    site = Operator(feed(9000, 1) | group("a", "n1", "fixed"))
    assert site.apply(target(500), drift={Chip("n1", False, 0): 300}).caps == {"n1": [300, 700]}
    assert site.apply({"LoadTarget/grid": None}).caps == {"n1": 700}


def test_a_cpu_that_drifted_down_gets_the_power_before_any_gpu():
    site = Operator(feed(9000, 1, "hybrid") | group("a", "n1"))
    site.apply(target(750), drift={Chip("n1", True, 0): 100})
    assert (site.caps, site.cpus, site.plan.compliant) == ({"n1": 200}, {"n1": [250]}, True)


# `old` runs on n1 at priority 5, and the feed leaves a newcomer on n2 300 W for each GPU.
ADMISSIONS = {
    "a more important one takes all that is above floors": ({}, {"priority": 0}, (400, 600)),
    "an equal ends level": ({}, {"priority": 5}, (500, 500)),
    "a less important one takes only its floor": ({}, {"priority": 9}, (600, 400)),
    "a strict one takes its request": ({}, {"priority": 9, "strictPolicy": True, "policyBundle": "mid"}, (500, 500)),
    "a strict one gets all or nothing": ({}, {"strictPolicy": True}, None),
    "as does one without dpmEnable": ({}, {"dpmEnable": False}, None),
    "without reprovisioning it gets what is spare": (
        {},
        {"allowReprovision": False, "policyBundle": "mid"},
        (700, 300),
    ),
    "which may be short of its floor": ({}, {"allowReprovision": False}, None),
    "a group without a strategy is no victim": ({"policyBundle": "fixed"}, {}, None),
    "nor is one that is no workload": ({"workload": False}, {}, None),
    "a strict group of an earlier plan is one": ({"strictPolicy": True}, {}, (400, 600)),
    "a victim keeps its sharedGpuMinimum": ({"sharedGpuMinimum": 550}, {}, (550, 450)),
    "but only if it shares": ({"sharedGpuMinimum": 550, "sharedGpuEnable": False}, {}, (400, 600)),
    "a requester needs its sharedGpuMinimum": ({}, {"priority": 9, "sharedGpuMinimum": 550}, (450, 550)),
}


@pytest.mark.parametrize(("old", "new", "caps"), ADMISSIONS.values(), ids=ADMISSIONS)
def test_admission(old, new, caps):
    site = Operator(feed(2000) | group("old", "n1", priority=5, **old)).apply(group("new", "n2", **new))
    if caps:
        assert (tuple(site.caps.values()), site.statuses["new"]) == (caps, "active")
    else:
        assert (site.verbs, site.statuses["new"], site.plan.fell_short) == (set(), "rejected", True)
        assert "feed" in site.said


def test_ungrouped_gpus_are_victims_even_without_reprovisioning():
    site = Operator(feed(2000, policyBundle="mid")).apply(group("job", "n1", allowReprovision=False))
    assert (site.caps, site.verbs) == ({"n1": 700, "n2": 300}, {("n1", "apply", "job"), ("n2", "steal", None)})


def test_a_group_that_grows_takes_from_its_own_members():
    site = Operator(feed(2000) | group("job", "n1", "fixed", allowReprovision=False))
    assert site.apply(group("job", "n[1-2]", "fixed")).caps == {"n1": 500, "n2": 500}


def test_a_refused_change_keeps_what_the_group_had_and_is_tried_again():
    site = Operator(feed(1200, 1) | group("job", "n1", "mid", strictPolicy=True)).apply(group("job", "n1"))
    assert (site.caps, site.statuses, site.plan.fell_short) == ({"n1": 500}, {"job": "active"}, True)
    assert (site.apply(feed(1400, 1)).verbs, site.caps) == ({("n1", "apply", "job")}, {"n1": 700})


def test_a_newcomer_does_not_jump_the_queue_for_freed_power():
    site = Operator(feed(2200) | group("old", "n1") | target(1400))
    site.apply({"LoadTarget/grid": None} | group("new", "n2", priority=9))
    assert site.caps == {"n1": 700, "n2": 400}


def test_a_strict_group_is_sheltered_from_the_requests_after_it():
    site = Operator(feed(2400) | group("a", "n1", strictPolicy=True) | group("b", "n2"))
    assert site.caps == {"n1": 700, "n2": 500}


def test_but_not_from_a_retry():
    site = Operator(feed(2000) | group("a", "n1", strictPolicy=True) | group("b", "n2", priority=9))
    assert (site.caps, site.statuses["b"]) == ({"n1": 600, "n2": 400}, "active")


@pytest.mark.parametrize("elsewhere", [{}, group("other", "n3")], ids=["alone", "beside an unrelated request"])
def test_a_strict_group_that_grows_is_not_its_own_victim_even_in_the_retry(elsewhere):
    site = Operator(racks(2400, 9000) | group("job", "n1", strictPolicy=True))
    site.apply(group("job", "n[1-2]") | elsewhere)
    assert (site.caps["n1"], site.caps["n2"], site.plan.fell_short) == (700, 200, True)


def test_a_request_under_a_budget_that_is_over_is_rejected_and_the_rest_goes_on():
    site = Operator(racks(9000, 9000) | group("old", "n1", "fixed"))
    site.apply(target(1500, "a") | group("under", "n2", "MaxP") | group("beside", "n3"))
    assert site.statuses == {"old": "active", "under": "rejected", "beside": "active"}
    assert site.caps == {"n1": 700, "n2": 200, "n3": 700}


def test_a_group_that_caps_its_cpus_may_be_what_brings_a_budget_back():
    capping = {"PolicyBundle/capping": {"limits": {"cpu": {"target": 100}}}}
    site = Operator(capping | feed(700, 1, "hybrid") | group("job", "n1", "capping"))
    assert (site.caps, site.cpus, site.plan.fell_short) == ({"n1": 250}, {"n1": [100]}, False)


def test_a_group_that_brings_a_budget_back_still_needs_its_floor():
    capping = {"PolicyBundle/flex": {"limits": {"cpu": {"target": 100}, "gpu": {"floor": 300}}}}
    assert Operator(capping | feed(700, 1, "hybrid") | group("job", "n1")).statuses == {"job": "rejected"}


def test_an_unreadable_gpu_counts_at_its_last_cap_and_after_the_grace_at_its_maximum():
    site = Operator(feed(2400) | group("a", "n1") | group("b", "n2", "mid"))
    for minute, cap in [(10, 700), (14.99, 700), (15, 500)]:
        assert site.apply(minute=minute, unreadable={"n2"}).caps == {"n1": cap, "n2": None}
    assert (site.apply(minute=16).caps, site.verbs) == ({"n1": 700, "n2": 500}, {("n1", "giveback", "a")})


@pytest.mark.parametrize(
    ("activation", "status"),
    [
        (None, "rejected"),
        ({"atLeastPercent": 51}, "rejected"),
        ({"atLeastPercent": 50}, "active"),
        ({"atLeastNodes": 1}, "active"),
    ],
)
def test_activation_needs_enough_nodes(activation, status):
    site = Operator(feed(9000)).apply(group("job", "n[1-2]", activation=activation), unreadable={"n2"})
    assert (site.statuses, site.caps["n1"]) == ({"job": status}, 700 if status == "active" else 200)


def test_a_removed_node_is_left_alone_with_a_warning():
    site = Operator(feed(9000)).apply(feed(9000, 1))
    assert (site.verbs, site.plan.fell_short) == (set(), False)
    assert "n2" in site.said
    assert "no longer counted" in site.said


def adopted(specs, caps):
    step = Step(EXAMPLE_BASE | specs)
    site, devices = site_of(step.specs), {Chip(name, False, index): caps[name] for name in caps for index in (0, 1)}
    ledger = adopt(site, Ledger(), Cluster(devices=devices).observe(step, site), START)
    return Cluster(ledger, devices).apply(step)[0]


def test_adopting_takes_present_caps_as_grants():
    made = adopted(feed(2400) | group("a", "n1") | group("b", "n2", priority=9), {"n1": 500, "n2": 700})
    assert made.caps.tolist() == [500, 500, 700, 700]


def test_adopting_never_rejects_running_work():
    made = adopted(feed(600, 1) | group("job", "n1", strictPolicy=True), {"n1": 700})
    assert (made.caps.tolist(), made.groups["job"].status, made.fell_short) == ([300, 300], "active", False)


def test_another_spelling_is_no_change():
    site = Operator(feed(9000) | group("job", "n[1-2]"))
    site.apply({"PolicyBundle/flex": {"limits": {"gpu": {"target": "0.7kW"}}}} | group("job", ["n2", "n1"], priority=0))
    assert not site.plan.has_changes


def test_a_change_is_one_small_patch():
    site = Operator(feed(9000) | group("job", "n1")).apply(group("job", "n1", priority=20))
    patch = [{"op": "replace", "path": "/spec/priority", "value": 20}]
    assert list(site.plan.changes) == [("ResourceGroup", "job", "update", patch)]


@seeded(40)
@given(stories())
def test_patches_turn_the_old_documents_into_the_new(steps):
    documents = {}
    for _, _, made, _ in playable(steps):
        for change in made.changes:
            key = f"{change.kind}/{change.name}"
            assert (change.op == "create") == (key not in documents)
            documents[key] = jsonpatch.apply_patch(documents.get(key, {}), change.patch)
            if change.op == "delete":
                assert documents.pop(key) == {}
        assert documents == {key: json.loads(text) for key, text in made.site.documents.items()}


def test_a_sliced_gpu_takes_the_highest_request_and_breaks_no_pool():
    slices = {"flavor": "h100", "resource": "nvidia.com/mig-1g", "perReplica": 1, "replicas": 1}
    site = Operator(
        {
            "DeviceModel/one": {"flavor": "h100", "gpus": {"count": 1, "min": 200, "max": 700}},
            "Topology/site": {"nodes": [{"names": "n1", "model": "one", "driver": "sim", "mig": {"1g": 2}}]},
            "ResourceGroup/quiet": {"placement": slices, "policyBundle": "MaxQ"},
            "ResourceGroup/loud": {"placement": slices, "policyBundle": "MaxP"},
        }
    )
    assert (site.caps, site.plan.compliant) == ({"n1": 700}, True)
    assert site.apply({"ResourceGroup/loud": None}).caps == {"n1": 490}
