"""Placement and diversity, one rule at a time."""

import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from reconciler.planner.placement.solver import search
from reconciler.planner.placement.solver.integer_program import IntegerProgram
from tests.support.planning.placement_sites import (
    PARTS,
    SLICE,
    after,
    applied,
    groups,
    named,
    node,
    placed,
    planned,
    seats_of,
    topology,
)

TWO = topology(node("n0"), node("n1", rack="b"), b=5000)
"""n0 has the more spare power."""
SOME = {"min": 0, "max": 2}


def rule(limit=1, name="rule", *, items=None, **more):
    spec = {"scope": "node", "partition": "group", "dimension": "gpu_count"} | more
    return {f"GroupDiversity/{name}": spec | {"limit": {"globalLimit": limit, "scopeItemLimits": items or {}}}}


def apart(limit=1, **more):
    return rule(limit, **{"bound": "MAX", "mode": "constraint"} | more)


def team(name):
    return {"metadata": {"labels": {"team": name}}}


ONE = placed(1, 1)
TOGETHER = TWO | groups(a=ONE, b=ONE)
CASES = {
    "a replica is a whole node by default": ([TWO | groups(a=placed(2))], {"a": {"n0": 2, "n1": 2}}),
    "a replica is never split": (
        [TWO | groups(a=named({"n0": [0], "n1": [0]}), b=placed(1, 2))],
        {"a": {"n0": 1, "n1": 1}},
    ),
    "all required replicas or none": ([TWO | groups(a=placed(3))], {}),
    "a selector": ([TWO | groups(a=placed(selector={"rack": "b"}))], {"a": {"n1": 2}}),
    "a flavor": ([topology(node("n0"), node("n1", "gh200x1")) | groups(a=placed(flavor="gh200"))], {"a": {"n1": 1}}),
    "a sliced node offers no whole GPU": (
        [topology(node("n0", mig={"1g": 3}), node("n1")) | groups(a=placed(), b=placed(resource=SLICE))],
        {"a": {"n1": 2}, "b": {"n0": 6}},
    ),
    "the most spare power": (
        [topology(node("n0"), node("n1", rack="b"), a=5000) | groups(a=placed())],
        {"a": {"n1": 2}},
    ),
    "a node that power would reject is no candidate": (
        [topology(node("n0"), node("n1", rack="b"), b=600) | rule(filter={"include": "n1"}) | groups(a=placed())],
        {"a": {"n0": 2}},
    ),
    "an earlier request leaves a later one the only node it can use": (
        [TWO | groups(a=placed(), b=placed(priority=1, selector={"rack": "a"}))],
        {"a": {"n1": 2}, "b": {"n0": 2}},
    ),
    "members wait for a GPU that a replica holds": (
        [TWO | groups(a=placed()), groups(b=named({"n0": [0]}))],
        {"a": {"n0": 2}},
    ),
    "a replica on a node that goes offline is placed anew": (
        [TWO | groups(a=placed()), topology(node("n0", offline=True), node("n1", rack="b"))],
        {"a": {"n1": 2}},
    ),
    "a group that cannot grow keeps what it has": ([TWO | groups(a=placed()), groups(a=placed(3))], {"a": {"n0": 2}}),
    "more power elsewhere moves nobody": (
        [TWO | rule(0) | groups(a=placed(movable=True)), topology(node("n0"), node("n1", rack="b"), a=5000)],
        {"a": {"n0": 2}},
    ),
    "no optional replica without a rule": ([TWO | groups(a=placed({"min": 1, "max": 2}))], {"a": {"n0": 2}}),
    "optional replicas only where a rule gains": (
        [TWO | rule(items={"n0": 0}) | groups(a=placed(SOME, 1))],
        {"a": {"n1": 1}},
    ),
    "an optional replica goes with its rule": (
        [TWO | rule() | groups(a=placed(SOME)), {"GroupDiversity/rule": None}],
        {},
    ),
    "an optional replica gives way to a required one": (
        [TWO | rule() | groups(a=placed(SOME)), groups(b=placed(priority=9, selector={"rack": "a"}))],
        {"a": {"n1": 2}, "b": {"n0": 2}},
    ),
    "a goal moves no replica that is not movable": ([TOGETHER, rule()], {"a": {"n0": 1}, "b": {"n0": 1}}),
    "nor does a constraint": ([TOGETHER, apart()], {"a": {"n0": 1}, "b": {"n0": 1}}),
    "a movable one moves": (
        [TOGETHER, rule() | groups(b=placed(1, 1, movable=True))],
        {"a": {"n0": 1}, "b": {"n1": 1}},
    ),
    "an optional replica is preferred to a move": (
        [TOGETHER, rule() | groups(b=placed(1, 1, movable=True), c=placed(SOME, 1))],
        {"a": {"n0": 1}, "b": {"n0": 1}, "c": {"n1": 1}},
    ),
    "a constraint comes before required replicas": (
        [TWO | apart() | groups(a=ONE, b=ONE, c=ONE)],
        {"a": {"n0": 1}, "b": {"n1": 1}},
    ),
    "required replicas come before a goal": (
        [TWO | rule(0, bound="MAX", items={"n1": 1}) | groups(a=placed(2))],
        {"a": {"n0": 2, "n1": 2}},
    ),
    "a broken constraint never gets worse": (
        [topology(node("n0", "h100x4")) | groups(a=ONE, b=ONE), apart() | groups(c=ONE, a=placed(2, 1))],
        {"a": {"n0": 2}, "b": {"n0": 1}},
    ),
    "members count, and are held to a constraint": (
        [TWO | apart() | groups(a=named({"n0": [0]}), b=named({"n0": [1]}), c=ONE)],
        {"a": {"n0": 1}, "c": {"n1": 1}},
    ),
    "a release may break a constraint": ([TWO | rule(mode="constraint") | groups(a=placed(2)), groups(a=None)], {}),
    "the heavier goal wins": (
        [TWO | rule(filter={"include": "n0"}) | rule(1, "other", filter={"exclude": "n0"}, weight=1.5) | groups(a=ONE)],
        {"a": {"n1": 1}},
    ),
    "a label as the scope": (
        [topology(node("n[0-1]"), node("n2", rack="b"), b=5000) | apart(scope="rack") | groups(a=placed(), b=placed())],
        {"a": {"n0": 2}, "b": {"n2": 2}},
    ),
    "a label as the partition": (
        [TWO | apart(partition="team") | groups(a=ONE | team("p"), b=ONE | team("q"), c=ONE | team("p"))],
        {"a": {"n0": 1}, "b": {"n1": 1}, "c": {"n0": 1}},
    ),
    "a group outside the partition is not counted": (
        [TWO | apart(0, partition="tenant") | groups(a=ONE)],
        {"a": {"n0": 1}},
    ),
    "a flavor as the dimension": (
        [
            topology(node("n0"), node("n1", "gh200x1"))
            | apart(0, dimension="gh200")
            | groups(a=ONE, b=placed(flavor="gh200"))
        ],
        {"a": {"n0": 1}},
    ),
    "a strict group that is in place gives power to the next": (
        [topology(node("n[0-1]", "h100x1"), a=1100) | groups(a=placed(strictPolicy=True), b=placed())],
        {"a": {"n0": 1}, "b": {"n1": 1}},
    ),
}


@pytest.mark.parametrize(("edits", "expected"), CASES.values(), ids=CASES)
def test_placement(edits, expected):
    made = after(*edits)
    assert seats_of(made.groups) == expected
    assert not made.fell_short


BLOCKED = {
    "too few GPUs": (TWO, placed(3), "needs 3 more whole h100 nodes, and there is room for 2"),
    "a selector": (TWO, placed(2, selector={"rack": "b"}), "with rack=b, and there is room for 1"),
    "a constraint": (TWO | apart(0, name="alone"), ONE, "constraint alone"),
    "a budget": (topology(node("n0", rack="weak"), weak=600), ONE, "under weak, which cannot power them"),
    "a replica": (TWO | groups(old=placed()), named({"n0": [1]}), "its members on n0 are held by old"),
}


@pytest.mark.parametrize(("site", "request_", "words"), BLOCKED.values(), ids=BLOCKED)
def test_a_waiting_group_names_what_blocks_it(site, request_, words):
    group = after(site, groups(new=request_)).groups["new"]
    assert group.status == "waiting" and words in group.reason


def test_plain_requests_never_import_the_solver():
    script = """
import sys
from tests.support.planning.placement_sites import *
site = topology(node("n[0-3]")) | {"Allocation/x": allocation("x", 4), "Allocation/y": allocation("y", 0)}
made = after(site | groups(a=placed(2, tenant="y"), b=placed(3, 1), c=placed(9)), groups(d=placed(2, tenant="x")))
site |= groups(a=placed(3, tenant="y"), b=placed(tenant="y"))
assert len(after(site, groups(c=placed(tenant="x"), d=placed(tenant="x"))).moves) == 3
print(*sorted(seats_of(made.groups)), "highspy" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.stdout == "b d False\n", done.stderr


@pytest.mark.parametrize(
    "edit",
    [{}, groups(a=placed(SOME, 1, priority=3)), {"LoadTarget/cut": {"element": "b", "limit": 4000}}],
    ids=["nothing", "a priority", "a load target"],
)
def test_the_solver_is_not_called_when_all_that_changed_is(edit):
    specs = PARTS | TWO | rule(2) | groups(a=placed(SOME, 1), b=placed(1, 1, movable=True))
    ledger = applied(planned(specs))
    with patch.object(IntegerProgram, "minimise", side_effect=AssertionError):
        assert not planned(specs | edit, ledger).moves


def racks(count):
    return topology(*(node(f"n{number:02}", rack=f"r{number:02}") for number in range(count)))


def codes(made):
    return [each.code for each in made.diagnostics]


def test_a_sparse_model_is_not_proven_best(monkeypatch):
    site = racks(30) | rule(scope="rack") | groups(a=placed(2), b=placed(2))
    assert codes(after(site)) == []
    monkeypatch.setattr(search, "FIRST_PAIRS", 8)
    made = after(site)
    assert codes(made) == ["not-proven-best"]
    assert made.diversity == [("rule", 26)] and not made.fell_short


def test_a_sparse_model_is_widened_until_the_request_fits(monkeypatch):
    monkeypatch.setattr(search, "FIRST_PAIRS", 8)
    # The second request takes so many nodes that no sparse model holds it, and one of them from the first.
    labelled = [node(f"n{number:02}", rack=f"r{number:02}") for number in range(30)]
    for each in labelled[:29]:
        each["labels"]["hall"] = "east"
    made = after(topology(*labelled) | groups(a=placed(), b=placed(29, priority=1, selector={"hall": "east"})))
    assert seats_of(made.groups)["a"] == {"n29": 2} and len(made.groups["b"].gpus) == 29


def test_a_required_replica_stays_when_the_optional_one_is_no_longer_of_use():
    site = PARTS | topology(node("n0", rack="b"), node("n1"), b=5000) | groups(a=placed({"min": 1, "max": 2}))
    first = planned(site)
    assert seats_of(first.groups) == {"a": {"n1": 2}}
    both = planned(site | rule(), applied(first))
    assert seats_of(both.groups) == {"a": {"n0": 2, "n1": 2}}
    for later in (site, site | rule(items={"n1": 0})):
        assert "n1" in planned(later, applied(both)).groups["a"].gpus
