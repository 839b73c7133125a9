"""Guarantees, borrowing and reclaim, one rule at a time."""

import pytest

from reconciler.model.diagnostics import Refusal
from reconciler.render.text.plan import plan_text
from tests.support.command import run, run_json, write_config
from tests.support.planning.placement_sites import (
    GPU,
    PARTS,
    SLICE,
    after,
    allocation,
    day,
    groups,
    named,
    node,
    placed,
    seats_of,
    topology,
)

FOUR = topology(node("n[0-3]", "h100x1"))


def quotas(**counts):
    return {f"Allocation/{tenant}": allocation(tenant, count) for tenant, count in counts.items()}


def idle(made):
    return {name: group.status for name, group in made.groups.items() if group.status != "active"}


def victims(made):
    return {move.group for move in made.moves if move.kind == "preempt"}


def at(number):
    return day(number).isoformat()


RECLAIMS = {
    "the tenant borrowing most goes first, whatever its priority": (
        [groups(a=placed(tenant="y"), b=placed(2, tenant="y", priority=1), c=placed(tenant="z", priority=9))],
        placed(tenant="x"),
        {"b"},
    ),
    "then the highest priority number": (
        [groups(a=placed(2, tenant="y", priority=5)), groups(b=placed(2, tenant="y"))],
        placed(tenant="x"),
        {"a"},
    ),
    "then the newest group": (
        [groups(b=placed(2, tenant="y")), groups(a=placed(2, tenant="y"))],
        placed(tenant="x"),
        {"a"},
    ),
    "who borrows most is asked again after each victim": (
        [
            groups(
                a=placed(tenant="y"),
                b=placed(tenant="y", priority=1),
                c=placed(tenant="z"),
                d=placed(tenant="z", priority=1),
            )
        ],
        placed(2, tenant="x"),
        {"b", "d"},
    ),
    "a group without a tenant goes after every tenant": (
        [groups(a=placed(tenant="y")), groups(b=placed(3, priority=9))],
        placed(tenant="x"),
        {"a"},
    ),
    "but it does go": ([groups(a=placed(4))], placed(tenant="x"), {"a"}),
    "a victim that turns out unneeded is spared": (
        [groups(a=placed(tenant="y", priority=9), b=placed(3, tenant="y"))],
        placed(2, tenant="x"),
        {"b"},
    ),
    "free GPUs are used before any is reclaimed": ([groups(a=placed(2, tenant="y"))], placed(2, tenant="x"), set()),
    "a tenant within its guarantee is no victim": (
        [quotas(z=2) | groups(a=placed(2, tenant="z", priority=9), b=placed(2, tenant="y"))],
        placed(tenant="x"),
        {"b"},
    ),
    "members are victims too": (
        [groups(a=named({"n0": [0], "n1": [0]}, tenant="y", priority=1), b=placed(2, tenant="y"))],
        placed(tenant="x"),
        {"a"},
    ),
    "members reclaim the very GPUs that they name": (
        [groups(a=placed(2, tenant="y")), groups(b=placed(2, tenant="y", priority=9))],
        named({"n0": [0]}, tenant="x"),
        {"a"},
    ),
}


@pytest.mark.parametrize(("before", "request_", "expected"), RECLAIMS.values(), ids=RECLAIMS)
def test_a_guarantee_is_reclaimed(before, request_, expected):
    made = after(FOUR | quotas(x=2, y=0, z=0), *before, groups(new=request_))
    assert victims(made) == expected
    assert idle(made) == dict.fromkeys(expected, "waiting")
    assert not made.fell_short


UNSERVED = {
    "beyond its guarantee": (FOUR, placed(3, tenant="x")),
    "without a tenant": (FOUR, placed()),
    "too few nodes match": (
        topology(node("n0", "h100x1", "b"), node("n[1-3]", "h100x1")),
        placed(2, tenant="x", selector={"rack": "b"}),
    ),
    "the power would not do": (topology(node("n[0-3]", "h100x1"), a=2000), placed(2, tenant="x", strictPolicy=True)),
    "the power would not do for members": (
        topology(node("n[0-3]", "h100x1"), a=2000),
        named({"n0": [0], "n1": [0]}, tenant="x", strictPolicy=True),
    ),
    "the nodes on offer are larger than the guarantee": (
        topology(node("n0", "h100x4"), node("n1", "h100x1", offline=True), node("n[2-4]", "h100x4")),
        placed(tenant="x"),
    ),
}


@pytest.mark.parametrize(("site", "request_"), UNSERVED.values(), ids=UNSERVED)
def test_nobody_goes_for_a_request_that_would_still_fail(site, request_):
    made = after(site | quotas(x=2, y=0) | groups(old=placed(4, tenant="y")), groups(new=request_))
    assert list(idle(made)) == ["new"]
    assert not made.moves and not made.actions


def test_a_reclaim_takes_the_node_that_fits_the_guarantee():
    site = topology(node("big", "h100x4"), node("small", "h100x2")) | quotas(x=2, y=0)
    made = after(
        site | groups(a=placed(1, 4, tenant="y", priority=9), b=placed(1, 2, tenant="y")),
        groups(new=placed(tenant="x")),
    )
    assert seats_of(made.groups) == {"a": {"big": 4}, "new": {"small": 2}}


def test_a_borrower_goes_for_the_power_that_a_guarantee_needs():
    site = topology(node("n[0-1]", "h100x2"), a=1400) | quotas(x=1, y=0)
    made = after(
        site | groups(old=placed(1, 1, tenant="y", policyBundle="rigid")),
        groups(new=placed(1, 2, tenant="x")) | quotas(x=2),
    )
    assert victims(made) == {"old"} and idle(made) == {"old": "waiting"}


def test_a_guarantee_keeps_its_power_against_a_borrower_that_arrives_with_it():
    site = topology(node("n[0-1]", "h100x1"), a=1100) | quotas(x=1, y=0)
    made = after(site | groups(a=placed(tenant="y", policyBundle="fixed"), b=placed(tenant="x", priority=5)))
    assert made.groups["b"].status == "active"


def test_a_waiting_guarantee_reclaims_from_a_tenant_that_borrows_in_the_same_plan():
    site = FOUR | quotas(x=1, y=1) | groups(old=placed(tenant="y"))
    made = after(site, groups(mine=named({"n0": [0]}, tenant="x"), extra=placed(tenant="y")))
    assert made.groups["mine"].status == "active" and victims(made) == {"old"}


def test_a_victim_that_fits_elsewhere_is_placed_there():
    site = topology(node("n0"), node("n1", rack="b"), b=2000) | quotas(x=2, y=0)
    made = after(site | groups(old=placed(tenant="y")), groups(new=placed(tenant="x", selector={"rack": "a"})))
    assert seats_of(made.groups) == {"new": {"n0": 2}, "old": {"n1": 2}}


def test_the_plan_says_who_is_preempted_for_whom_and_why():
    made = after(
        FOUR | quotas(vision=2, nlp=0) | groups(old=placed(4, tenant="nlp")), groups(new=placed(tenant="vision"))
    )
    text = " ".join(plan_text(made, colour=False).split())
    assert "preempt" in text
    assert "for new, which is within the guarantee of vision; nlp is above its guarantee" in text
    assert made.groups["old"].reason.startswith("preempted for new")


ORDERS = {
    "within guarantee first": ({"a": placed(tenant="y"), "b": placed(tenant="x", priority=9)}, "b"),
    "then least borrowing": ({"a": placed(tenant="y"), "b": placed(tenant="z", priority=9)}, "b"),
    "no tenant counts as borrowing none": ({"a": placed(tenant="y"), "b": placed(priority=9)}, "b"),
    "then priority": ({"a": placed(tenant="z", priority=1), "b": placed()}, "b"),
    "then name": ({"b": placed(tenant="z"), "a": placed()}, "a"),
    "one that does not fit holds nobody up": ({"a": placed(2, tenant="z"), "b": placed(tenant="y", priority=9)}, "b"),
}


@pytest.mark.parametrize(("requests", "winner"), ORDERS.values(), ids=ORDERS)
def test_the_last_gpu_goes_to(requests, winner):
    made = after(FOUR | quotas(x=1, y=0, z=0) | groups(old=placed(3, tenant="y")), groups(**requests))
    assert seats_of(made.groups).keys() == {"old", winner}


ACCESS = {
    "no allocation": ({}, 0, "denied"),
    "zero may borrow": (quotas(x=0), 0, "active"),
    "another flavor": ({"Allocation/x": allocation("x", 0, "gh200")}, 0, "denied"),
    "slices are another resource": ({"Allocation/x": allocation("x", 0, resource=SLICE)}, 0, "denied"),
    "before the start": ({"Allocation/x": allocation("x", 1, startsAt=at(5))}, 4.99, "denied"),
    "at the start": ({"Allocation/x": allocation("x", 1, startsAt=at(5))}, 5, "active"),
    "before the expiry": ({"Allocation/x": allocation("x", 1, expiresAt=at(5))}, 4.99, "active"),
    "at the expiry": ({"Allocation/x": allocation("x", 1, expiresAt=at(5))}, 5, "denied"),
}


@pytest.mark.parametrize("request_", [placed(tenant="x"), named({"n0": [0]}, tenant="x")], ids=["placement", "members"])
@pytest.mark.parametrize(("allocations", "days", "status"), ACCESS.values(), ids=ACCESS)
def test_access(allocations, days, status, request_):
    site = topology(node("n0"), node("n1", "gh200x1"), node("n2", mig={"1g": 2}))
    made = after(site | allocations | groups(work=request_), {}, now=day(days))
    assert made.groups["work"].status == status
    assert made.fell_short == (status == "denied") == (not made.groups["work"].gpus)
    if status == "denied":
        assert any(all(word in each.message for word in ("tenant x", GPU, "h100")) for each in made.diagnostics)


def test_allocations_add_up_and_members_count():
    more = {
        "Allocation/more": allocation("x", 1, expiresAt=at(30)),
        "Allocation/later": allocation("x", 1, startsAt=at(9)),
    }
    made = after(
        FOUR
        | quotas(x=1)
        | more
        | groups(a=named({"n0": [0]}, tenant="x"), b=placed(2, tenant="x"), c=placed(2, tenant="x"))
    )
    assert made.quotas == [("x", GPU, "h100", 2, 3, 1, ("c",), day(30), None, None)]


def test_slices_are_reclaimed_one_by_one():
    site = topology(node("n0", "h100x1", mig={"1g": 4}))
    site |= {f"Allocation/{name}": allocation(name, count, resource=SLICE) for name, count in (("x", 1), ("y", 0))}
    made = after(
        site
        | groups(a=placed(3, 1, resource=SLICE, tenant="y"), b=placed(1, 1, resource=SLICE, tenant="y", priority=1)),
        groups(new=placed(1, 1, resource=SLICE, tenant="x")),
    )
    assert {name: group.gpus for name, group in made.groups.items()} == {
        "a": {"n0": (0, 0, 0)},
        "b": {},
        "new": {"n0": (0,)},
    }


def test_more_cannot_be_guaranteed_later_than_exists():
    with pytest.raises(Refusal, match="h100"):
        after(FOUR | quotas(x=3) | {"Allocation/later": allocation("y", 2, startsAt=at(90))})


NOTICES = {
    "14 days ahead": (16, {}, True),
    "not sooner": (15.99, {}, False),
    "not if nothing runs": (20, groups(work=None), False),
    "not if it is renewed": (20, {"Allocation/next": allocation("x", 1, startsAt=at(30))}, False),
    "but if the renewal leaves a gap": (20, {"Allocation/next": allocation("x", 1, startsAt=at(31))}, True),
}


@pytest.mark.parametrize(("days", "edit", "warned"), NOTICES.values(), ids=NOTICES)
def test_an_expiry_that_would_stop_something_is_warned_of(days, edit, warned):
    site = FOUR | {"Allocation/x": allocation("x", 1, expiresAt=at(30))} | groups(work=placed(tenant="x"))
    warnings = [each.message for each in after(site, edit, now=day(days)).diagnostics if each.code == "expiring"]
    assert (
        warnings
        == ["allocation x of tenant x expires at 2026-07-01T00:00:00Z, and then work will be released"] * warned
    )


def test_the_quota_command(tmp_path):
    lab = {"Allocation/lab": allocation("lab", 2, expiresAt="2126-12-31T00:00:00Z")}
    write_config(tmp_path, PARTS | FOUR | lab | groups(first=placed(3, tenant="lab"), second=placed(3, tenant="lab")))
    assert run("apply", tmp_path, "--yes").returncode == 0
    code, shown = run_json("quota", tmp_path)
    assert code == 0
    assert shown["quotas"][0].items() >= {"tenant": "lab", "guaranteed": 2, "used": 3, "borrowed": 1}.items()
    text = run("quota", tmp_path).stdout
    assert all(word in text for word in ("lab", "h100", "second", "2126-12-31"))
