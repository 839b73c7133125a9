"""The rules of docs/concepts/power.md, written to be read: exact fractions, one GPU and one step at a time.

It works on plain `Kind/name: spec` mappings and shares no code with the product. Watts are numbers, ratios are
percentages, and names are spelt out.
"""

from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from itertools import groupby
from math import floor, inf
from typing import NamedTuple

DPM = {"strategy": "proportional"}
BUILT_IN = {
    "MaxP": {"limits": {"gpu": {"target": "100%"}}, "dpm": DPM},
    "MaxQ": {"limits": {"gpu": {"target": "70%"}}, "dpm": DPM},
}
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

    def over(self, caps):
        return self.load(caps) > self.limit


def fill(rungs, lower, upper, budgets, step):
    caps = dict(lower)
    room = [budget.limit - budget.load(caps) for budget in budgets]
    for rung in (0, 1):
        for band in sorted({ladder.band for ladder in rungs.values()}):
            ends = {chip: ladder[rung : rung + 2] for chip, ladder in rungs.items() if ladder.band == band}
            top = {chip: min(high, upper[chip]) for chip, (_, high) in ends.items()}
            height = {
                chip: Fraction(caps[chip] - low, high - low)
                for chip, (low, high) in ends.items()
                if low <= caps[chip] < top[chip]
            }
            while height:
                chip = min(height, key=lambda chip: (height[chip], chip))
                rise = min((caps[chip] // step + 1) * step, top[chip]) - caps[chip]
                costs = [(at, each.weights[chip] * rise) for at, each in enumerate(budgets) if chip in each.weights]
                del height[chip]
                if all(cost <= room[at] for at, cost in costs):
                    caps[chip] += rise
                    for at, cost in costs:
                        room[at] -= cost
                    low, high = ends[chip]
                    if caps[chip] < top[chip]:
                        height[chip] = Fraction(caps[chip] - low, high - low)
    return caps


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
        return min(max(floors), request), request

    def _besides_gpus(self, node, bundle):
        cpus = [chip for chip in self.chips if chip.node == node and chip.cpu]
        return self.rest(node) + sum(self.asks(cpu, bundle, grouped=True)[1] for cpu in cpus)

    def eligible(self, group, node, bundle):
        policy = self.policy(node, bundle)
        return "dpm" in policy and (self.groups[group].get("workload", True) or "aggregate" in policy)

    def strict(self, group):
        return self.groups[group].get("strictPolicy", False) or not self.groups[group].get("dpmEnable", True)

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


@dataclass
class Memory:
    """The ledger."""

    grants: dict = field(default_factory=dict)
    asks: dict = field(default_factory=dict)
    """The floor and request as admitted, by group and then chip."""
    held: dict = field(default_factory=dict)
    """The GPUs of each active group."""
    inherited: dict = field(default_factory=dict)
    refused: frozenset = frozenset()


class Pass:
    """One plan, for a site whose devices can all be read and whose groups share no `gpuLimits`."""

    def __init__(self, specs, memory, now, present):
        self.config = config = Config(specs)
        self.before, self.present = memory, present
        self.elements = config.element_budgets(now)
        self.active = [name for name, group in config.groups.items() if group.get("active", True)]
        default = config.settings.get("globalPolicyBundle")
        self.inherited = {
            name: memory.inherited.get(name, memory.inherited.get(config.former_name(name), default))
            for name, group in config.groups.items()
            if "policyBundle" not in group
        }
        self.bundles = {
            name: self.inherited.get(name, spec.get("policyBundle")) for name, spec in config.groups.items()
        }
        self.wanted = {name: self._wants(name) for name in self.active}

    def run(self, *, rebalance=False):
        self._let_go({} if rebalance else self.before.grants)
        self._meet_limits()
        refused = self._admit()
        self.grants = self._given_back()
        return Memory(self.grants, self.asks, self._held(self.asks), self.inherited, frozenset(refused))

    def _wants(self, name):
        config, gpus = self.config, self.config.members(name)
        cpus = {chip for chip in config.chips if chip.cpu and any(gpu.node == chip.node for gpu in gpus)}
        wants = {chip: config.asks(chip, self.bundles[name], grouped=True) for chip in gpus | cpus}
        for chip in gpus:
            if limits := config.groups[name].get("gpuLimits", {}).get(chip.node):
                wants[chip] = min(wants[chip][0], limits[chip.index]), limits[chip.index]
        return {
            chip: (config.hardware(chip)["min"],) * 2 if config.offline(chip.node) else wants[chip] for chip in wants
        }

    def _held(self, asks):
        return {name: {chip for chip in chips if not chip.cpu} for name, chips in asks.items()}

    def _owners(self, chip, asks):
        return [name for name, chips in asks.items() if chip in chips]

    def _rungs(self, asks):
        rungs = {}
        for chip in self.config.chips:
            owners, minimum = self._owners(chip, asks), self.config.hardware(chip)["min"]
            theirs = [asks[name][chip] for name in owners] or [self.config.asks(chip, None, grouped=False)]
            floor, request = (
                (minimum, minimum) if self.config.offline(chip.node) else map(max, zip(*theirs, strict=True))
            )
            rungs[chip] = Rungs(minimum, floor, request, min(map(self.config.priority, owners), default=UNGROUPED))
        return rungs

    def _budgets(self, asks):
        return list((self.elements | self.config.aggregate_budgets(self._held(asks), self.bundles)).values())

    def _pinned(self, caps):
        config = self.config
        return {chip: config.hardware(chip)["max"] if config.uncapped(chip.node) else caps[chip] for chip in caps}

    def _fill(self, asks, lower, upper):
        return fill(self._rungs(asks), self._pinned(lower), self._pinned(upper), self._budgets(asks), self.config.step)

    def _eligible(self, chip):
        owners = self._owners(chip, self.asks)
        return all(self.config.eligible(name, chip.node, self.bundles[name]) for name in owners)

    def _guaranteed(self, chip, asks, rungs):
        """The least that a chip is lowered to, whatever its grant."""
        if chip.cpu:
            return rungs[chip].floor
        groups = [self.config.groups[name] for name in self._owners(chip, asks)]
        shared = [group.get("sharedGpuMinimum", 0) for group in groups if group.get("sharedGpuEnable", True)]
        return min(max([rungs[chip].minimum, *shared]), rungs[chip].request)

    def _let_go(self, grants):
        self.asks = {}
        for name in self.active:
            had = self.before.asks.get(name, self.before.asks.get(self.config.former_name(name)))
            if had is not None:
                kept = {chip for chip in had if chip in self.wanted[name]}
                nodes = {chip.node for chip in kept if not chip.cpu}
                self.asks[name] = {
                    chip: tuple(map(min, self._standing(chip), self.wanted[name][chip]))
                    for chip in kept
                    if chip.node in nodes
                }
        self.grants = self._pinned(
            {
                chip: min(grants.get(chip, rungs.floor if chip.cpu else rungs.minimum), rungs.request)
                for chip, rungs in self._rungs(self.asks).items()
            }
        )

    def _standing(self, chip):
        """The floor and request that a chip was admitted with; for a shared CPU, the highest."""
        return map(max, zip(*(chips[chip] for chips in self.before.asks.values() if chip in chips), strict=True))

    def _meet_limits(self):
        rungs, budgets = self._rungs(self.asks), self._budgets(self.asks)
        self._lift_cpus()
        if any(budget.over(self.grants) for budget in budgets):
            # Under a budget that stays over, a device that is below its grant cannot be raised to it.
            hopeless = {chip for budget in budgets if budget.over(self._lowest()) for chip in budget.weights}
            self.grants |= {chip: min(self.grants[chip], self.present[chip]) for chip in hopeless}
            self._lift_cpus()
            self.grants = self._fill(self.asks, self._lowest(), self.grants)
        floors = {chip: max(grant, rungs[chip].floor) for chip, grant in self.grants.items()}
        self.grants = self._fill(self.asks, self.grants, floors)

    def _lowest(self):
        rungs = self._rungs(self.asks)
        eligible = filter(self._eligible, self.grants)
        lowered = {chip: min(self.grants[chip], self._guaranteed(chip, self.asks, rungs)) for chip in eligible}
        return self._pinned(self.grants | lowered)

    def _lift_cpus(self):
        """A CPU never goes below its floor, so one whose floor has risen comes before every eligible GPU."""
        floors = {chip: each.floor for chip, each in self._rungs(self.asks).items() if chip.cpu}
        if short := {chip: floor for chip, floor in floors.items() if self.grants[chip] < floor}:
            lifted = self._fill(self.asks, self._lowest(), self._lowest() | short)
            self.grants |= {chip: lifted[chip] for chip in short}

    def _given_back(self):
        return self._fill(self.asks, self.grants, {chip: each.request for chip, each in self._rungs(self.asks).items()})

    def _admit(self):
        config = self.config
        waiting = [name for name in self.active if self.asks.get(name) != self.wanted[name]]
        waiting.sort(key=lambda name: (config.priority(name), name))
        rejected = self._round(waiting, sheltering=True)
        while rejected and (still := self._round(rejected, sheltering=False)) != rejected:
            rejected = still
        return rejected

    def _flexible(self, name):
        config = self.config
        eligible = all(config.eligible(name, chip.node, self.bundles[name]) for chip in self.wanted[name])
        return eligible and not config.strict(name) and config.groups[name].get("allowReprovision", True)

    def _round(self, names, *, sheltering):
        """Returns those rejected. Flexible requests share a fill, also across one that could never be admitted."""
        admitted, sheltered, sharing = [], set(), []
        for flexible, run in groupby(names, self._flexible):
            if flexible:
                sharing = self._fitting(sharing, list(run), sheltered)
                admitted += sharing
            for name in () if flexible else run:
                shelter = sheltered | {name} if sheltering and self.config.strict(name) else sheltered
                if self._bounds([*sharing, name], shelter, anyone=True):
                    self._settle(sharing, sheltered)
                    sharing = []
                    if self._bounds([name], shelter):
                        self._settle([name], shelter)
                        admitted.append(name)
                        sheltered = shelter
        self._settle(sharing, sheltered)
        return [name for name in names if name not in admitted]

    def _fitting(self, admitted, names, sheltered):
        """Those admitted so far, with as many of these as fit on their lower bounds."""
        if self._bounds(admitted + names, sheltered):
            return admitted + names
        if len(names) == 1:
            return admitted
        half = len(names) // 2
        return self._fitting(self._fitting(admitted, names[:half], sheltered), names[half:], sheltered)

    def _bounds(self, names, sheltered, *, anyone=False):
        """For admitting these requests together: what is asked, the lower bounds and the requesting chips."""
        config, asks = self.config, self.asks | {name: self.wanted[name] for name in names}
        before, rungs = self._rungs(self.asks), self._rungs(asks)
        asking = {
            chip
            for name in names
            for chip, want in self.wanted[name].items()
            if self.asks.get(name, {}).get(chip) != want
        }
        over = {chip for budget in self._budgets(self.asks) if budget.over(self.grants) for chip in budget.weights}
        reprovision = anyone or all(config.groups[name].get("allowReprovision", True) for name in names)
        lower = dict(self.grants)
        for chip, grant in self.grants.items():
            owners, least = set(self._owners(chip, asks)), max(rungs[chip].floor, self._guaranteed(chip, asks, rungs))
            own, others = owners & set(names), owners - set(names)
            takeable = not others or ((reprovision or own) and not others & sheltered and self._eligible(chip))
            if chip in asking:
                whole = [self.wanted[name][chip][1] for name in own if config.strict(name)]
                lower[chip] = max([least, *whole])
                if not takeable:
                    lower[chip] = max(lower[chip], min(grant, before[chip].request))
            elif (not own & sheltered if own else takeable) and chip not in over:
                lower[chip] = min(grant, least)
        lower = self._pinned(lower)
        for budget in self._budgets(asks):
            if budget.over(lower) and any(chip in budget.weights for chip in asking):
                return None
        # A CPU never gives way to a limit, so a group that caps its CPUs may be what brings a budget back.
        capped = {chip: min(self.grants[chip], rungs[chip].request) for chip in asking if chip.cpu}
        relieved = self._pinned(self.grants | capped)
        if any(budget.over(relieved) and asking & budget.weights.keys() for budget in self._budgets(self.asks)):
            return None
        return asks, lower, asking

    def _settle(self, names, sheltered):
        if names:
            asks, lower, asking = self._bounds(names, sheltered)
            upper = self._given_back() | {
                chip: each.request for chip, each in self._rungs(asks).items() if chip in asking
            }
            self.asks, self.grants = asks, self._fill(asks, lower, upper)
