"""Requests, budgets and fill as docs/concepts/power.md gives them: exact fractions, and one step at a time.

It works on plain `Kind/name: spec` mappings and shares no code with the product. Watts are numbers, ratios are
percentages, and names are spelt out.
"""

from bisect import bisect_left
from datetime import datetime
from fractions import Fraction
from itertools import pairwise
from math import ceil, floor, inf
from typing import NamedTuple

DPM = {"strategy": "proportional"}
BUILT_IN = {
    "MaxP": {"limits": {"gpu": {"target": "100%"}}, "dpm": DPM},
    "MaxQ": {"limits": {"gpu": {"target": "70%"}}, "dpm": DPM},
}
CURVES = {
    "training": {"28.6%": "32%", "42.9%": "59%", "57.1%": "82%", "71.4%": "92%", "85.7%": "97%", "100%": "100%"},
    "inference": {"25%": "23%", "50%": "78%", "75%": "93%", "100%": "100%"},
}
LOCKSTEP = {"strategy": "lockstep"}
UNGROUPED = inf


class Chip(NamedTuple):
    """Sorts in the order of ties."""

    node: str
    cpu: bool
    index: int


class Rungs(NamedTuple):
    minimum: int
    floor: int
    request: int
    band: float


class Budget(NamedTuple):
    limit: Fraction
    base: Fraction
    weights: dict

    def load(self, caps):
        return self.base + sum(weight * caps[chip] for chip, weight in self.weights.items())

    def cost(self, rises):
        return sum(self.weights[chip] * rise for chip, rise in rises.items() if chip in self.weights)

    def over(self, caps):
        return self.load(caps) > self.limit


def fill(rungs, lower, upper, budgets, step, lockstep=()):
    """`lockstep` has sets of GPUs that rise together. Every other chip is a unit by itself."""
    caps, upper = dict(lower), levelled(upper, rungs, step, lockstep)
    room = [budget.limit - budget.load(caps) for budget in budgets]
    units = [sorted(unit) for unit in lockstep] + [[chip] for chip in caps.keys() - set().union(*lockstep)]
    unit_of, stopped = {unit[0]: unit for unit in units}, set()
    for rung in (0, 1):
        for band in sorted({ladder.band for ladder in rungs.values()}):
            steps = {
                first: found
                for first, unit in unit_of.items()
                if rungs[first].band == band and first not in stopped
                if (found := next_step(unit, rung, rungs, caps, upper, step))
            }
            while steps:
                first = min(steps, key=lambda first: (steps[first].height, first))
                rises = steps.pop(first).rises
                costs = [budget.cost(rises) for budget in budgets]
                if any(cost and cost > left for cost, left in zip(costs, room, strict=True)):
                    stopped.add(first)
                    continue
                room = [left - cost if cost else left for cost, left in zip(costs, room, strict=True)]
                caps |= {chip: caps[chip] + rise for chip, rise in rises.items()}
                if found := next_step(unit_of[first], rung, rungs, caps, upper, step):
                    steps[first] = found
    return caps


class NextStep(NamedTuple):
    height: Fraction
    """How far up the rung it starts."""
    rises: dict


def next_step(unit, rung, rungs, caps, upper, step):
    """The step of the unit's proportionally lowest chips, if any can still climb this rung."""
    steps = {}
    for chip in unit:
        low, high = rungs[chip][rung : rung + 2]
        top = min(high, upper[chip])
        if low <= caps[chip] < top:
            rise = min((caps[chip] // step + 1) * step, top) - caps[chip]
            steps.setdefault(Fraction(caps[chip] - low, high - low), {})[chip] = rise
    return NextStep(*min(steps.items())) if steps else None


def levelled(caps, rungs, step, lockstep):
    """These caps, with each unit in lockstep as it would be had it all stopped with its lowest GPU."""

    def height(chip):
        minimum, floor, request, _ = rungs[chip]
        if caps[chip] >= request:
            return 2
        rung, low, high = (1, floor, request) if caps[chip] >= floor else (0, minimum, floor)
        return rung + Fraction(caps[chip] - low, high - low)

    def cap_beside(lowest, chip):
        rung, way = divmod(height(lowest), 1)
        low, high = rungs[chip][rung : rung + 2]
        if ceil(low + way * (high - low)) == caps[lowest]:
            return caps[lowest]
        return min(ceil((low + way * (high - low)) / step) * step, high) if way else low

    level = dict(caps)
    for unit in lockstep:
        lowest = min(sorted(unit), key=height)
        ahead = (chip for chip in unit if height(chip) > height(lowest))
        level |= {chip: min(caps[chip], cap_beside(lowest, chip)) for chip in ahead}
    return level


def speed(curve, cap, hardware):
    """Straight lines between the points, from no speed at no watts, and flat after the last."""
    written = CURVES[curve] if isinstance(curve, str) else curve
    points = sorted(
        (ratio(at) * hardware["max"] if isinstance(at, str) else at, ratio(share)) for at, share in written.items()
    )
    for (left, slower), (right, faster) in pairwise([(0, 0), *points]):
        if cap <= right:
            return slower + (faster - slower) * (cap - left) / (right - left)
    return points[-1][1]


def ratio(text):
    return Fraction(text[:-1]) / 100


def watts(value, hardware):
    return floor(ratio(value) * hardware["max"]) if isinstance(value, str) else value


class Config:
    def __init__(self, specs):
        def of(kind):
            return {key.split("/")[1]: spec for key, spec in specs.items() if key.startswith(kind + "/")}

        self.settings = next(iter(of("Site").values()), {})
        self.step = self.settings.get("step", 10)
        self.by_priority = self.settings.get("sharing") == "priority"
        self.bundles = BUILT_IN | of("PolicyBundle")
        self.topologies, self.groups, self.targets = of("Topology"), of("ResourceGroup"), of("LoadTarget")
        self.elements, self.nodes, self.losses, self.chips = {}, {}, set(), []
        for name, topology in self.topologies.items():
            self.elements |= {element["name"]: element for element in topology.get("elements", [])}
            self.losses |= set(topology.get("surviveLossOf", []))
            for node in topology.get("nodes", []):
                self.nodes[node["names"]] = specs[f"DeviceModel/{node['model']}"] | node | {"topology": name}
        for name, node in sorted(self.nodes.items()):
            self.chips += [Chip(name, False, index) for index in range(node["gpus"]["count"])]
            self.chips += [Chip(name, True, index) for index in range(node.get("cpus", {}).get("count", 0))]

    def hardware(self, chip):
        return self.nodes[chip.node]["cpus" if chip.cpu else "gpus"]

    def offline(self, node):
        return self.nodes[node].get("offline", False)

    def uncapped(self, node):
        return self.nodes[node]["driver"] == "none"

    def rest(self, node):
        return self.nodes[node].get("overhead", 0) + self.nodes[node].get("memory", 0)

    def members(self, group):
        members = [each if isinstance(each, dict) else {"node": each} for each in self.groups[group]["members"]]
        return {
            Chip(member["node"], False, index)
            for member in members
            for index in member.get("gpus", range(self.nodes[member["node"]]["gpus"]["count"]))
        }

    def policy(self, node, bundle):
        """A bundle composed over the topology's, type by type."""
        below = self.bundles.get(self.topologies[self.nodes[node]["topology"]].get("policyBundle"), {})
        above = self.bundles.get(bundle, {})
        return below | below.get("limits", {}) | above | above.get("limits", {})

    def asks(self, chip, bundle, *, grouped):
        """The floor and the request of a chip under a bundle."""
        policy, hardware = self.policy(chip.node, bundle), self.hardware(chip)
        if chip.cpu:
            request = watts(policy.get("cpu", {}).get("target", hardware["max"]), hardware)
            return min(watts(policy.get("cpu", {}).get("floor", request), hardware), request), request
        targets, floors = [], [hardware["min"]]
        if limit := policy.get("gpu"):
            targets.append(watts(limit["target"], hardware))
            floors.append(watts(limit.get("floor", 0), hardware))
        if limit := policy.get("node"):
            taken = self._besides_gpus(chip.node, bundle)
            targets.append((limit["target"] - taken) // hardware["count"])
            floors.append((limit.get("floor", 0) - taken) // hardware["count"])
        if not targets:
            targets.append(hardware["max"] if grouped else hardware.get("idle", hardware["min"]))
        request = max(min(*targets, hardware["max"]), hardware["min"])
        if slowdown := policy.get("gpu", {}).get("maxSlowdown"):
            needed = (1 - ratio(slowdown)) * speed(policy["throughput"], request, hardware)
            floors.append(
                bisect_left(range(request), needed, key=lambda cap: speed(policy["throughput"], cap, hardware))
            )
        return min(max(floors), request), request

    def _besides_gpus(self, node, bundle):
        cpus = [chip for chip in self.chips if chip.node == node and chip.cpu]
        return self.rest(node) + sum(self.asks(cpu, bundle, grouped=True)[1] for cpu in cpus)

    def eligible(self, group, node, bundle):
        policy = self.policy(node, bundle)
        return "dpm" in policy and (self.groups[group].get("workload", True) or "aggregate" in policy)

    def strict(self, group):
        return self.groups[group].get("strictPolicy", False) or not self.groups[group].get("dpmEnable", True)

    def shares_limits(self, group):
        return bool(self.groups[group].get("gpuLimits")) and self.groups[group].get("sharedGpuEnable", True)

    def in_lockstep(self, chips, bundle):
        return {chip for chip in chips if not chip.cpu and self.policy(chip.node, bundle).get("dpm") == LOCKSTEP}

    def throughput(self, bundle, caps, requests):
        """The speed of a group whose GPUs have these caps; None without a curve."""
        curves = {chip: curve for chip in caps if (curve := self.policy(chip.node, bundle).get("throughput"))}
        together = min if self.in_lockstep(curves, bundle) else sum
        speeds = (
            [speed(curves[chip], each[chip], self.hardware(chip)) for chip in curves] for each in (caps, requests)
        )
        return Fraction(*map(together, speeds)) if curves else None

    def former_name(self, group):
        return self.groups[group].get("metadata", {}).get("renamedFrom")

    def priority(self, group):
        return self.groups[group].get("priority", 0)

    def whole_nodes(self, limit, shares, base=0):
        shares = {node: share for node, share in shares.items() if share and self.draws(node)}
        base += sum(share * self.rest(node) for node, share in shares.items())
        weights = {chip: shares[chip.node] for chip in self.chips if chip.node in shares}
        return Budget(Fraction(limit), Fraction(base), weights)

    def element_budgets(self, now):
        budgets = {}
        for lost in (None, *sorted(self.losses)):
            for name, element in self.elements.items():
                if self._live(name, lost):
                    limit = element["limit"] * ratio(element.get("derate", "100%"))
                    targets = [each for each in self.targets.values() if each["element"] == name and not lost]
                    limit = min([limit, *(target["limit"] for target in targets if _in_force(target, now))])
                    static, shares = self._carried(name, lost)
                    budgets[f"{name} without {lost}" if lost else name] = self.whole_nodes(limit, shares, static)
        return budgets

    def draws(self, node):
        parents = self.nodes[node].get("parents")
        return not self.offline(node) and (not parents or any(self._live(parent, None) for parent in parents))

    def _live(self, name, lost):
        element = self.elements[name]
        fed = not element.get("parents") or any(self._live(parent, lost) for parent in element["parents"])
        return name != lost and not element.get("offline") and fed

    def _carried(self, name, lost):
        """An element's load, as a constant and a share of each node's load."""
        element = self.elements[name]

        def share(child):
            live = [parent for parent in child.get("parents", []) if self._live(parent, lost)]
            return Fraction(1, len(live)) / ratio(element.get("efficiency", "100%")) if name in live else 0

        static, shares = element.get("staticLoad", 0), {node: share(spec) for node, spec in self.nodes.items()}
        for child, spec in self.elements.items():
            if self._live(child, lost) and share(spec):
                its_static, its_shares = self._carried(child, lost)
                static += share(spec) * its_static
                shares = {node: shares[node] + share(spec) * its_shares[node] for node in shares}
        return static, shares

    def aggregate_budgets(self, held, bundles):
        bound = {name: (bundles[name], {chip.node for chip in chips}) for name, chips in held.items()}
        for name, topology in self.topologies.items():
            bound[name] = topology.get("policyBundle"), {node["names"] for node in topology.get("nodes", [])}
        return {
            f"aggregate:{name}": self.whole_nodes(aggregate["limit"], dict.fromkeys(nodes, 1))
            for name, (bundle, nodes) in bound.items()
            if (aggregate := self.bundles.get(bundle, {}).get("aggregate"))
        }

    def pool(self, chips, bundle):
        """The pool of a group that holds these GPUs, none of them fixed."""
        total = 0
        for chip in chips:
            policy, gpus = self.policy(chip.node, bundle), self.hardware(chip)
            share = watts(policy.get("gpu", {}).get("target", gpus["max"]), gpus)
            if "node" in policy:
                left = policy["node"]["target"] - self._besides_gpus(chip.node, bundle)
                share = min(share, Fraction(left, gpus["count"]))
            total += share
        return Budget(Fraction(total), Fraction(0), dict.fromkeys(chips, 1))


def _in_force(target, now):
    start, end = (datetime.fromisoformat(target[key]) if key in target else None for key in ("start", "end"))
    lead = int(target.get("lead", "0s")[:-1])
    return (not start or (start - now).total_seconds() <= lead) and (not end or now < end)
