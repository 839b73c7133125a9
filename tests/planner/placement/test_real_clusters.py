"""`within`, `pack`, `cordoned`, the limits on borrowing, and groups whose order decides who gets power."""

from dataclasses import replace

import pytest

from tests.support.planning.placement_sites import (
    GPU,
    PARTS,
    after,
    allocation,
    applied,
    groups,
    named,
    node,
    placed,
    planned,
    seats_of,
    topology,
)

RACKS = topology(node("a[1-2]"), node("b[1-3]", rack="b"), a=9000, b=8000)
"""Rack a has the more spare power, and rack b the more nodes."""
PACK = {"Site/site": {"placement": "pack"}}


def nodes_of(made):
    return {name: sorted(held) for name, held in seats_of(made.groups).items()}


def tenant(name, count, **limits):
    return {f"Allocation/{name}": allocation(name, count, **{key: {GPU: {"h100": n}} for key, n in limits.items()})}


def cordoned(*names):
    each = [node(name, rack=name[0], cordoned=name in names) for name in ("a1", "a2", "b1", "b2", "b3")]
    return topology(*each, a=9000, b=8000)


CASES = {
    "within takes the domain that has room": ([RACKS | groups(x=placed(3, within="rack"))], {"x": ["b1", "b2", "b3"]}),
    "and one that has the power": (
        [topology(node("a[1-2]"), node("b[1-2]", rack="b"), a=1700, b=1800) | groups(x=placed(2, within="rack"))],
        {"x": ["b1", "b2"]},
    ),
    "a newcomer moves aside for it": (
        [topology(node("a[1-2]"), node("b1", rack="b"), b=5000) | groups(w=placed(), x=placed(2, within="rack"))],
        {"w": ["b1"], "x": ["a1", "a2"]},
    ),
    "it grows in its own domain or not at all": (
        [RACKS | groups(x=placed(2, within="rack")), groups(x=placed(3, within="rack"))],
        {"x": ["a1", "a2"]},
    ),
    "unless it is movable": (
        [RACKS | groups(x=placed(2, within="rack")), groups(x=placed(3, within="rack", movable=True))],
        {"x": ["b1", "b2", "b3"]},
    ),
    "a group that gains within keeps the domain where it has most": (
        [cordoned("a2", "b3") | groups(x=placed(3)), cordoned() | groups(x=placed(3, within="rack"))],
        {"x": ["b1", "b2", "b3"]},
    ),
    "a cordoned node keeps its replica and takes members": (
        [cordoned() | groups(x=placed()), cordoned("a1", "a2", "b1") | groups(y=placed(), z=named({"a2": [0]}))],
        {"x": ["a1"], "y": ["b2"], "z": ["a2"]},
    ),
    "pack fills a node in use": (
        [RACKS | PACK | groups(x=named({"b2": [0]})), groups(y=placed(1, 1))],
        {"x": ["b2"], "y": ["b2"]},
    ),
    "and then a domain in use": (
        [RACKS | PACK | groups(x=named({"b2": [0]})), groups(y=placed(2, within="rack"))],
        {"x": ["b2"], "y": ["b1", "b3"]},
    ),
    "turning pack on moves nothing": (
        [RACKS | groups(x=named({"b2": [0]}), y=placed(1, 1, movable=True)), PACK],
        {"x": ["b2"], "y": ["a1"]},
    ),
    "a shrinking group gives up the node that members name": (
        [RACKS | groups(x=placed(2)), groups(x=placed(1), y=named({"a1": [0]}))],
        {"x": ["a2"], "y": ["a1"]},
    ),
    "a new placement moves aside for members that need its rack's power": (
        [
            topology(node("a[1-2]", "h100x1"), node("b1", "h100x1", "b"), a=1200, b=700)
            | groups(first=placed(policyBundle="rigid"), second=named({"a2": [0]}, policyBundle="rigid", priority=5))
        ],
        {"first": ["b1"], "second": ["a2"]},
    ),
    "and so does a movable one": (
        [
            topology(node("a[1-2]", "h100x1"), node("b1", "h100x1", "b"), a=1200, b=700)
            | groups(first=placed(policyBundle="rigid", movable=True)),
            groups(second=named({"a2": [0]}, policyBundle="rigid")),
        ],
        {"first": ["b1"], "second": ["a2"]},
    ),
    "a borrower that fits if it is admitted second runs": (
        [
            topology(node("n[0-1]", "h100x1"), a=1100)
            | tenant("x", 1)
            | tenant("y", 0)
            | groups(a=placed(tenant="y", policyBundle="fixed"), b=placed(tenant="x", priority=5))
        ],
        {"a": ["n1"], "b": ["n0"]},
    ),
    "members that were released for their power return at once with less": (
        [
            topology(node("n[0-1]", "h100x1"), a=1100)
            | tenant("x", 1)
            | tenant("y", 0)
            | groups(old=named({"n0": [0]}, tenant="y", policyBundle="fixed")),
            groups(new=placed(tenant="x")),
        ],
        {"old": ["n0"], "new": ["n1"]},
    ),
}


@pytest.mark.parametrize(("edits", "expected"), CASES.values(), ids=CASES)
def test_placement(edits, expected):
    made, specs = after(*edits), PARTS | {key: spec for edit in edits for key, spec in edit.items()}
    assert nodes_of(made) == expected
    assert not made.fell_short
    assert not planned(specs, replace(applied(made), placement_stamp="")).has_changes


def test_pack_finds_what_one_at_a_time_would_miss():
    sizes = {"p": 1, "q": 1, "r": 3, "s": 3}
    made = after(
        topology(node("n[1-4]", "h100x4")) | PACK | groups(**{name: placed(1, size) for name, size in sizes.items()})
    )
    assert len({name for held in nodes_of(made).values() for name in held}) == 2


WAITING = {
    "within": (RACKS, placed(4, within="rack"), "4 more whole h100 nodes in one rack, and there is room for 3"),
    "cordoned": (cordoned("b1", "b2"), placed(4), "room for 3; cordoned: b[1-2]"),
    "a borrowing limit": (RACKS | tenant("x", 2, borrowingLimit=1), placed(2, tenant="x"), "lets x use 3"),
    "a borrowing limit of members": (
        RACKS | tenant("x", 0, borrowingLimit=1),
        named({"a1": [0, 1]}, tenant="x"),
        "lets x use 1",
    ),
    "a lending limit": (RACKS | tenant("y", 8, lendingLimit=2), placed(3), "kept by the lendingLimit of y"),
}


@pytest.mark.parametrize(("site", "request_", "words"), WAITING.values(), ids=WAITING)
def test_a_waiting_group_says_why(site, request_, words):
    group = after(site, groups(new=request_)).groups["new"]
    assert group.status == "waiting" and words in group.reason


def test_limits_add_up_and_a_lower_one_stops_nothing():
    more = {"Allocation/more": allocation("x", 0, borrowingLimit={GPU: {"h100": 2}})}
    site = RACKS | tenant("x", 2, borrowingLimit=2) | more | groups(a=placed(3, tenant="x"))
    made = after(site, {"Allocation/more": None} | groups(b=placed(1, 1, tenant="x")))
    assert {name: group.status for name, group in made.groups.items()} == {"a": "active", "b": "waiting"}


def test_a_guarantee_reclaims_from_a_borrower_rather_than_take_what_another_keeps():
    site = RACKS | tenant("keeps", 4, lendingLimit=0) | tenant("x", 2) | tenant("y", 0)
    made = after(site | groups(**{name: placed(tenant="y") for name in "pqr"}), groups(new=placed(tenant="x")))
    assert sorted(nodes_of(made)) == ["new", "p", "q"]


def test_nodes_out_of_service_cost_borrowers_and_not_guarantees():
    site = cordoned("a1", "a2") | tenant("keeps", 6, lendingLimit=0) | tenant("x", 2)
    made = after(site | groups(mine=placed(tenant="x"), more=placed(tenant="x", priority=1)))
    assert sorted(nodes_of(made)) == ["mine"]


def test_optional_replicas_stay_within_the_borrowing_limit():
    rule = {"GroupDiversity/mix": {"scope": "node", "partition": "group", "dimension": "gpu_count"}}
    made = after(RACKS | rule | tenant("x", 2, borrowingLimit=4) | groups(a=placed({"min": 1, "max": 5}, tenant="x")))
    assert len(nodes_of(made)["a"]) == 3
