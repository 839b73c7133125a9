"""How long placement takes, and how close it comes to a bound that is worked out here by counting.

    python benchmarks/placement.py [PART OF A CASE'S NAME]

Each case runs in a process of its own, so that its peak memory is its own. Times are CPU seconds for one plan.
"""

import random
import resource
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple
from unittest.mock import patch

from reconciler.config.load import load_documents
from reconciler.model.ledger import Ledger
from reconciler.model.observed import Observed
from reconciler.model.plan import Plan
from reconciler.planner.placement.solver.integer_program import IntegerProgram
from reconciler.planner.plan import plan

NOW = datetime(2027, 1, 1, tzinfo=UTC)
RACK = 20
Specs = dict[str, dict[str, Any]]


class Case(NamedTuple):
    name: str
    nodes: int
    groups: int
    rules: str = ""
    """The mode of the MAX rule; empty for a site with tenants and no rules."""
    scope: str = "rack"
    per_replica: int | None = None
    movable: bool = False
    tight: bool = False
    """The MAX rule binds and not the MIN one: larger groups, and few to a rack."""
    reclaims: int = 0
    """Requests within their guarantee that come once the site is full."""
    pack: bool = False
    """Replicas of two GPUs, each group within one rack, under `placement: pack`."""


CASES = [
    Case("two goals", 1_000, 20, "goal"),
    Case("goal and constraint", 1_000, 20, "constraint"),
    Case("goal and constraint, movable", 1_000, 20, "constraint", movable=True),
    Case("two goals", 10_000, 100, "goal"),
    Case("goal and constraint", 10_000, 100, "constraint"),
    Case("goal and constraint, movable", 10_000, 100, "constraint", movable=True),
    Case("half-node replicas", 1_000, 20, "constraint", per_replica=4),
    Case("node-scope rules", 1_000, 20, "constraint", "node", 2),
    Case("tenants, no rules", 10_000, 2_500),
    Case("tenants, 100 reclaims", 10_000, 2_500, reclaims=100),
    Case("packed within racks", 1_000, 100, pack=True),
    Case("packed within racks", 10_000, 100, pack=True),
    Case("tight goals", 1_000, 20, "goal", tight=True),
    Case("tight constraint", 1_000, 20, "constraint", tight=True),
    Case("tight goals", 10_000, 100, "goal", tight=True),
    Case("tight constraint", 10_000, 100, "constraint", tight=True),
]


def node_name(number: int) -> str:
    return f"n{number:05}"


def empty_site(nodes: int) -> Specs:
    """Racks differ in their limits, so that spare power tells them apart."""
    racks = range(nodes // RACK)
    elements = [{"name": f"r{rack}", "parents": ["feed"], "limit": 135_000 + 1_000 * (rack % 7)} for rack in racks]
    rows = [
        {
            "names": [node_name(rack * RACK + slot) for slot in range(RACK)],
            "model": "box",
            "parents": [f"r{rack}"],
            "labels": {"rack": f"r{rack}"},
            "driver": "sim",
        }
        for rack in racks
    ]
    return {
        "DeviceModel/box": {"flavor": "h100", "gpus": {"count": 8, "min": 200, "max": 700}, "overhead": 1000},
        "PolicyBundle/flex": {"limits": {"gpu": {"target": 700, "floor": 400}}, "dpm": {"strategy": "proportional"}},
        "Topology/site": {"elements": [{"name": "feed", "limit": 7_000 * nodes}, *elements], "nodes": rows},
    }


def group(replicas: int, per_replica: int | None = None, *, movable: bool = False, **more: Any) -> dict[str, Any]:
    placement = {"flavor": "h100", "replicas": replicas, "perReplica": per_replica, "movable": movable}
    return {"policyBundle": "flex", "placement": placement, **more}


def with_tenants(case: Case) -> Specs:
    dice, specs = random.Random(1), empty_site(case.nodes)
    for tenant in range(50):
        count = case.nodes * 8 // 50 * (tenant % 5 > 0)
        specs[f"Allocation/t{tenant}"] = {"group": f"t{tenant}", "resources": {"nvidia.com/gpu": {"h100": count}}}
    for number in range(case.groups):
        specs[f"ResourceGroup/g{number}"] = group(
            dice.randint(1, 7), tenant=f"t{dice.randrange(50)}", priority=dice.randrange(4)
        )
    return specs


def occupied(case: Case) -> tuple[Specs, dict[str, list[int]]]:
    """Each rack has up to four old groups on scattered nodes, and about a third of all nodes are theirs."""
    dice, held = random.Random(2), defaultdict(list)
    for rack in range(case.nodes // RACK):
        residents = dice.sample(range(case.groups), dice.randint(1, 4))
        for slot in dice.sample(range(RACK), dice.choice((0, 2, 4, 6, 10, 18))):
            held[f"old{dice.choice(residents)}"].append(rack * RACK + slot)
    members = {
        f"ResourceGroup/{name}": {"policyBundle": "flex", "members": [node_name(node) for node in nodes]}
        for name, nodes in held.items()
    }
    return empty_site(case.nodes) | members, held


def packed(case: Case) -> Specs:
    dice = random.Random(4)
    specs: Specs = {"Site/site": {"placement": "pack"}}
    for number in range(case.groups):
        specs[f"ResourceGroup/g{number}"] = spec = group(dice.randint(1, 32), 2, priority=number % 3)
        spec["placement"]["within"] = "rack"
    return specs


def with_rules(case: Case, held: dict[str, list[int]]) -> tuple[Specs, int]:
    """The new groups and the rules, and a bound on the rules' total violation.

    In every fourth item the MIN goal asks for more groups than the MAX rule allows. The bound forgets which replica
    is whose: each takes at most one from the violation, in an item that has room for it and is under both limits.
    """
    dice, share = random.Random(3), 8 // (case.per_replica or 8)
    largest = case.nodes // case.groups * (8 if case.tight else 5) // 10
    sizes = [dice.randint(2, largest) * share for _ in range(case.groups)]
    specs = {
        f"ResourceGroup/g{number}": group(size, case.per_replica, movable=case.movable, priority=number % 3)
        for number, size in enumerate(sizes)
    }
    if case.movable:
        specs |= {f"ResourceGroup/{name}": group(len(nodes), movable=True) for name, nodes in held.items()}
    width, least, most = (1, 2, 3) if case.scope == "node" else (RACK, 3, 3) if case.tight else (RACK, 6, 7)
    items = range(case.nodes // width)
    name = "r{}".format if case.scope == "rack" else node_name
    caps = [least - 1 if item % 4 == 0 else most for item in items]
    rule = {"scope": case.scope, "partition": "group", "dimension": "gpu_count"}
    limits = {"globalLimit": most, "scopeItemLimits": {name(item): caps[item] for item in items[::4]}}
    specs["GroupDiversity/spread"] = rule | {"limit": {"globalLimit": least}}
    specs["GroupDiversity/isolate"] = rule | {"bound": "MAX", "mode": case.rules, "limit": limits}

    fixed = {} if case.movable else held
    present = Counter(item for nodes in fixed.values() for item in {node // width for node in nodes})
    taken = Counter(node // width for nodes in fixed.values() for node in nodes)
    gains = sum(max(min(min(least, caps[i]) - present[i], (width - taken[i]) * share), 0) for i in items)
    replicas = sum(sizes) + case.movable * sum(map(len, held.values()))
    start = sum(max(least - present[item], 0) + max(present[item] - caps[item], 0) for item in items)
    return specs, start - min(gains, replicas)


def timed(specs: Specs, ledger: Ledger) -> tuple[Plan, float, int]:
    """The plan, its CPU seconds, and how many programs it built."""
    documents = [
        {
            "apiVersion": "reconciler/v1",
            "kind": key.split("/")[0],
            "metadata": {"name": key.split("/")[1]},
            "spec": spec,
        }
        for key, spec in specs.items()
    ]
    site = load_documents(documents, now=NOW)
    with patch.object(IntegerProgram, "minimise", autospec=True, side_effect=IntegerProgram.minimise) as minimise:
        began = time.process_time()
        return plan(site, ledger, Observed(), NOW), time.process_time() - began, minimise.call_count


def applied(made: Plan) -> Ledger:
    return replace(made.ledger, caps=replace(made.ledger.caps, confirmed=made.caps))


def measure(case: Case) -> tuple[object, ...]:
    ledger, bound = Ledger(), 0
    if case.rules:
        specs, held = occupied(case)
        ledger = applied(timed(specs, ledger)[0])
        added, bound = with_rules(case, held)
        specs |= added
    elif case.pack:
        specs = occupied(case)[0]
        ledger = applied(timed(specs, ledger)[0])
        specs |= packed(case)
    else:
        specs = with_tenants(case)
    if case.reclaims:
        ledger = applied(timed(specs, ledger)[0])
        specs["Allocation/late"] = {"group": "late", "resources": {"nvidia.com/gpu": {"h100": case.reclaims * 32}}}
        specs |= {f"ResourceGroup/late{number}": group(4, tenant="late") for number in range(case.reclaims)}
    made, seconds, _ = timed(specs, ledger)
    again, seconds_again, solves_again = timed(specs, applied(made))
    violation = sum(rule.violation for rule in made.diversity)
    return (
        case.name,
        case.nodes,
        case.groups,
        f"{seconds:.2f}",
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        sum(bool(group.reason) for group in made.groups.values()),
        violation,
        bound,
        f"{(violation - bound) / max(bound, 1):.1%}",
        "no" if any(each.code == "not-proven-best" for each in made.diagnostics) else "yes",
        sum(len(move.lost) for move in made.moves),
        f"{seconds_again:.2f} s, {solves_again} solves, {len(again.moves)} moves",
    )


def main(only: str = "") -> None:
    row = "{:<30}{:>7}{:>7}{:>7}{:>6}{:>8}{:>10}{:>7}{:>7}{:>7}{:>7}  {}".format
    print(row(*"case nodes groups CPU MB waiting violation bound gap proven moved unchanged".split()))  # noqa: SIM905
    for case in CASES:
        if only in f"{case.name} {case.nodes}":
            with ProcessPoolExecutor(1) as process:
                print(row(*process.submit(measure, case).result()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:2])
