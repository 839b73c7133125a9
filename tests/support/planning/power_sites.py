"""Random small sites, random edits to them, and a cluster in memory to plan them on."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from math import ceil

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from reconciler.config.load import load_documents
from reconciler.model.diagnostics import Refusal
from reconciler.model.layout import UNKNOWN
from reconciler.model.ledger import Ledger
from reconciler.model.observed import ChipReading, NodeReading, Observed
from reconciler.planner.options import Options
from reconciler.planner.plan import plan
from tests.support.command import BASE, documents
from tests.support.planning.power_reference import DPM, LOCKSTEP, Chip, Config

START = datetime(2026, 6, 1, tzinfo=UTC)
EVERYTHING = frozenset(
    {"graph", "cpus", "offline", "none", "aggregates", "node limits", "rigid", "own limits", "pools", "minimum"}
    | {"unreadable", "drift", "rebalance", "priority", "lockstep", "curves"}
)
RATIOS = ["100%", "95%", "80%", "97.3%", "93.7%", "89.9%"]
CURVES = ["training", "inference", {200: "40%", 400: "80%", 700: "100%"}, {"50%": "70%", 450: "90%", 550: "90%"}]
BUNDLES = ["b0", "b1", "b2"]
NODES = ["n1", "n2", "n10", "n3", "m", "n4"]
_PAIR = {"flavor": "h100", "gpus": {"count": 2, "min": 200, "max": 700}}
EXAMPLE_BASE = BASE | {
    "DeviceModel/pair": _PAIR,
    "DeviceModel/hybrid": _PAIR | {"cpus": {"count": 1, "min": 50, "max": 300}, "memory": 40, "overhead": 60},
}


@dataclass(frozen=True)
class Step:
    specs: dict
    now: datetime = START
    unreadable: frozenset = frozenset()
    drift: dict = field(default_factory=dict)
    """Chip to the cap that somebody else has set."""
    rebalance: bool = False


def site_of(specs):
    return load_documents(documents(specs), now=START)


def by_chip(layout, watts):
    rows = zip(layout.node_of.tolist(), layout.is_cpu.tolist(), layout.index_of.tolist(), watts.tolist(), strict=True)
    return {Chip(layout.nodes[node], cpu, index): value for node, cpu, index, value in rows}


def carried_out(made):
    """The ledger once every write of a plan is confirmed."""
    caps = made.ledger.caps
    confirmed = np.where(made.caps == UNKNOWN, caps.confirmed, made.caps)
    return replace(made.ledger, caps=replace(caps, confirmed=confirmed))


@dataclass(frozen=True)
class Cluster:
    """A ledger, and the caps that the devices have."""

    ledger: Ledger = field(default_factory=Ledger)
    devices: dict = field(default_factory=dict)

    def present(self, step):
        config, caps = Config(step.specs), self.devices | step.drift
        return {chip: caps.get(chip, config.hardware(chip)["max"]) for chip in config.chips}

    def observe(self, step, site):
        caps, nodes = self.present(step), {}
        for name, node in site.nodes.items():
            read = {chip: None if name in step.unreadable else caps[chip] for chip in caps if chip.node == name}
            chips = {chip: ChipReading(f"{name}/{chip.cpu}/{chip.index}", cap) for chip, cap in read.items()}
            gpus, cpus = (tuple(chips[chip] for chip in chips if chip.cpu == cpu) for cpu in (False, True))
            if node.contacted:
                nodes[name] = NodeReading(gpus, cpus)
        return Observed(nodes)

    def apply(self, step, site=None):
        """The plan, and the cluster after it."""
        site = site or site_of(step.specs)
        made = plan(site, self.ledger, self.observe(step, site), step.now, Options(rebalance=step.rebalance))
        written = {chip: cap for chip, cap in by_chip(site.layout, made.caps).items() if cap != UNKNOWN}
        return made, Cluster(carried_out(made), self.present(step) | written)


class Operator:
    """Edits a config and applies it, checking each time that a second plan is empty."""

    def __init__(self, specs):
        self.specs, self.cluster = EXAMPLE_BASE, Cluster()
        self.apply(specs)

    def apply(self, edits=None, *, minute=0, **conditions):
        """Mappings merge into the earlier spec, lists replace, and None deletes."""
        self.specs = _merged(self.specs, edits or {})
        step = Step(self.specs, START + timedelta(minutes=minute), **conditions)
        self.plan, self.cluster = self.cluster.apply(step)
        assert not self.cluster.apply(replace(step, drift={}, rebalance=False), self.plan.site)[0].has_changes
        return self

    @property
    def caps(self):
        """Each node's GPU caps; one number where they are all alike."""
        by_node = self.plan.site.layout.by_node(self.plan.caps)
        return {node: caps[0] if len(set(caps)) == 1 else caps for node, caps in by_node.items()}

    @property
    def cpus(self):
        return self.plan.site.layout.by_node(self.plan.caps, cpus=True)

    @property
    def verbs(self):
        return {(action.node, action.verb, action.group) for action in self.plan.actions}

    @property
    def statuses(self):
        return {name: group.status for name, group in self.plan.groups.items()}

    @property
    def budgets(self):
        return {budget.name: budget for budget in self.plan.budgets}

    @property
    def said(self):
        return "\n".join(f"{each.severity} {each.code}: {each.message}" for each in self.plan.diagnostics)


def _merged(old, edits):
    if not isinstance(edits, dict):
        return edits
    old = old if isinstance(old, dict) else {}
    new = old | {key: _merged(old.get(key), value) for key, value in edits.items()}
    return {key: value for key, value in new.items() if value is not None}


def node(name, *parents, **more):
    return {"names": name, "model": "pair", "parents": list(parents), "driver": "sim"} | more


def element(name, limit, *parents, **more):
    return {"name": name, "limit": limit, "parents": list(parents)} | more


def topology(elements, nodes, **more):
    return {"Topology/site": {"elements": elements, "nodes": nodes} | more}


def feed(limit, nodes=2, model="pair", **more):
    """One element over n1, n2 and so on."""
    return topology([element("feed", limit)], [node(f"n{at + 1}", "feed", model=model) for at in range(nodes)], **more)


def group(name, members, bundle="flex", **more):
    return {f"ResourceGroup/{name}": {"members": members, "policyBundle": bundle} | more}


def target(limit, on="feed", name="grid", **more):
    return {f"LoadTarget/{name}": {"element": on, "limit": limit} | more}


def seeded(count):
    return settings(
        max_examples=count, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


def stories(features=EVERYTHING):
    return st.randoms(use_true_random=True).map(lambda random: random_story(random, features))


def random_story(random, features=EVERYTHING, edits=5, certain=frozenset()):
    """A site and then some edits, each a `Step`. Those that are not valid are left out by `playable`."""
    author = _Author(random, {feature for feature in sorted(features) if random.randint(0, 2)} | certain)
    steps = [author.step(START)]
    for _ in range(random.randint(1, edits)):
        for _ in range(random.choice([1, 1, 2, 3])):
            author.edit()
        steps.append(author.step(steps[-1].now + timedelta(seconds=random.choice([60, 240, 600]))))
    return steps


def playable(steps):
    """Each valid step, with the cluster before it, its plan and the cluster after it."""
    cluster = Cluster()
    for step in steps:
        try:
            made, after = cluster.apply(step)
        except Refusal:
            continue
        yield step, cluster, made, after
        cluster = after


class _Author:
    def __init__(self, random, features):
        self.random, self.features, self.born, self.unreadable = random, features, 0, frozenset()
        self.specs = {"Site/site": {"step": random.choice([50, 25, 10, 37, 100])}}
        self.specs["Site/site"] |= self.maybe("priority", 1, sharing=random.choice(["priority", "priority", "stable"]))
        self.specs["DeviceModel/duo"] = {"flavor": "a", "gpus": {"count": 2, "min": 200, "max": 700}, "overhead": 300}
        trio = {"flavor": "b", "gpus": {"count": 3, "min": 175, "max": 613, "idle": 233}, "overhead": 111, "memory": 90}
        self.specs["DeviceModel/trio"] = trio | self.maybe("cpus", 1, cpus={"count": 1, "min": 50, "max": 210})
        self.specs |= {f"PolicyBundle/{name}": self.bundle() for name in BUNDLES}
        self.elements = [{"name": "feed", "limit": 1}]
        if "graph" in features:
            self.elements.append({"name": "spare", "limit": 1})
            for number in range(random.randint(1, 3)):
                self.elements.append({"name": f"rack{number}", "limit": 1, "parents": self.parents()})
        for element in self.elements:
            element |= self.maybe("graph", 3, efficiency=random.choice(RATIOS))
            element |= self.maybe("graph", 3, derate=random.choice(RATIOS), staticLoad=random.randint(0, 170))
        self.nodes = [self.node(name) for name in NODES[: random.randint(2, len(NODES))]]
        self.topology = self.specs["Topology/site"] = {"elements": self.elements, "nodes": self.nodes}
        self.topology |= self.maybe("graph", 2, surviveLossOf=self.some([each["name"] for each in self.elements], 2))
        self.topology |= self.maybe(None, 4, policyBundle=random.choice(BUNDLES))
        for element in self.elements:
            element["limit"] = self.limit(element["name"])
        for _ in range(random.randint(1, 4)):
            self.add_group()

    def maybe(self, feature, one_in, **fields):
        return fields if (feature is None or feature in self.features) and self.chance(one_in) else {}

    def chance(self, one_in):
        return self.random.randint(1, one_in) == one_in

    def some(self, items, most):
        return sorted({self.random.choice(items) for _ in range(self.random.randint(1, most))})

    def watts(self, low, high):
        watts = self.random.randint(low, high)
        return watts if self.chance(3) else max(low, watts // 50 * 50)

    def parents(self):
        return self.some([element["name"] for element in self.elements], 3)

    def node(self, name):
        node = {"names": name, "model": self.random.choice(["duo", "trio"]), "parents": self.parents(), "driver": "sim"}
        return node | self.maybe("none", 8, driver="none")

    def limit(self, name):
        """Mostly between what an element carries at the lowest caps and at the highest."""
        config = Config(self.specs)
        budgets = [each for key, each in config.element_budgets(START).items() if key.split()[0] == name]
        low, high = (
            max((each.load({chip: config.hardware(chip)[end] for chip in each.weights}) for each in budgets), default=0)
            for end in ("min", "max")
        )
        return max(1, ceil(low + (high - low) * self.random.choice([6, 4, 8, 3, 5, 7, 10, 14, 2, 0, -1]) / 10))

    def bundle(self):
        limits, target = {}, self.watts(300, 600)
        if not self.chance(5):
            limits["gpu"] = {"target": self.random.choice([target, target, "100%", "83%"])}
            limits["gpu"] |= {} if self.chance(4) else {"floor": self.watts(200, min(target, 500))}
        node = {"target": self.watts(1100, 2200)} | self.maybe(None, 2, floor=self.watts(950, 1100))
        limits |= self.maybe("node limits", 3, node=node)
        cpu = {"target": self.watts(100, 200)} | self.maybe(None, 2, floor=self.watts(50, 100))
        limits |= self.maybe("cpus", 2, cpu=cpu)
        bundle = {"limits": limits} | self.maybe("aggregates", 3, aggregate={"limit": self.watts(1200, 6000)})
        bundle |= self.maybe("curves", 2, throughput=self.random.choice(CURVES))
        if "throughput" in bundle and "gpu" in limits and self.chance(2):
            slowdown = self.random.choice(["0%", "5%", "10%", "12.5%", "30%", "100%"])
            limits["gpu"] = {"target": limits["gpu"]["target"], "maxSlowdown": slowdown}
        dpm = {"dpm": DPM} | self.maybe("lockstep", 2, dpm=LOCKSTEP)
        return bundle if self.maybe("rigid", 4, dpm=None) else bundle | dpm

    def groups(self):
        return [key for key in self.specs if key.startswith("ResourceGroup/")]

    def free_member(self):
        config = Config(self.specs)
        taken = {chip for name in config.groups for chip in config.members(name)}
        free = [chip for chip in config.chips if not chip.cpu and chip not in taken]
        if not free:
            return []
        node = self.random.choice(free).node
        gpus = [chip.index for chip in free if chip.node == node]
        return [{"node": node, "gpus": self.some(gpus, 2) if self.chance(3) else gpus}]

    def grow(self, group):
        for member in self.free_member():
            had = [index for each in group["members"] if each["node"] == member["node"] for index in each["gpus"]]
            group["members"] = [each for each in group["members"] if each["node"] != member["node"]]
            group["members"].append(member | {"gpus": sorted(had + member["gpus"])})

    def add_group(self):
        if members := self.free_member():
            self.born += 1
            group = {"members": members, "priority": self.random.randint(0, 2)}
            group |= {} if self.chance(8) else {"policyBundle": self.random.choice([*BUNDLES, "MaxQ"])}
            for flag, value in [("strictPolicy", True), ("dpmEnable", False), ("allowReprovision", False)]:
                group |= self.maybe("rigid", 5, **{flag: value})
            group |= self.maybe("rigid", 8, workload=False)
            group |= self.maybe("minimum", 3, sharedGpuMinimum=self.watts(200, 550))
            group |= self.maybe("unreadable", 2, activation={"atLeastPercent": 50})
            self.specs[f"ResourceGroup/{self.random.choice('abc')}{self.born}"] = group
            if self.chance(2):
                self.grow(group)
            if self.chance(4):
                self.set_gpu_limits(group)

    def set_gpu_limits(self, group):
        bundle = self.specs.get(f"PolicyBundle/{group.get('policyBundle')}", {})
        if bundle.get("dpm") != LOCKSTEP and (kinds := sorted(self.features & {"pools", "own limits"})):
            shared, config = self.random.choice(kinds) == "pools", Config(self.specs)
            nodes = self.some([member["node"] for member in group["members"]], 2)
            counts = {node: config.nodes[node]["gpus"]["count"] for node in nodes}
            highest = 600 if shared else 400
            group["gpuLimits"] = {node: [self.watts(200, highest) for _ in range(counts[node])] for node in nodes}
            group["sharedGpuEnable"] = shared

    def edit(self):
        random, element = self.random, self.random.choice(self.elements)
        kinds = ["group"] * 5 + ["add"] * 3 + ["limit", "target", "target", "bundle", "bundle", "site"]
        limited = [self.specs[key]["gpuLimits"] for key in self.groups() if "gpuLimits" in self.specs[key]]
        match random.choice(kinds + ["nudge"] * 4 * bool(limited)):
            case "nudge":
                for limits in random.choice(limited).values():
                    limits[:] = [max(200, limit + random.choice([-150, -50, -7, 0, 0, 60])) for limit in limits]
            case "group" if self.groups():
                self.edit_group(random.choice(self.groups()))
            case "limit":
                element["limit"] = self.limit(element["name"])
            case "target" if "LoadTarget/grid" in self.specs:
                del self.specs["LoadTarget/grid"]
            case "target":
                target = {"element": element["name"], "limit": ceil(self.limit(element["name"]) * 0.85)}
                times = {"start": "2026-06-01T00:06:00Z", "end": "2026-06-01T00:15:00Z", "lead": "120s"}
                self.specs["LoadTarget/grid"] = target | self.maybe(None, 3, **times)
            case "bundle":
                self.specs[f"PolicyBundle/{random.choice(BUNDLES)}"] = self.bundle()
            case "site":
                self.edit_site(element)
            case _:
                self.add_group()

    def edit_site(self, element):
        match self.random.choice(["global", "bundle", "step", "node", "offline", "offline", "sharing"]):
            case "sharing" if "priority" in self.features:
                self.specs["Site/site"]["sharing"] = self.random.choice(["priority", "stable"])
            case "global":
                self.specs["Site/site"]["globalPolicyBundle"] = self.random.choice([*BUNDLES, "MaxP"])
            case "bundle":
                self.topology["policyBundle"] = self.random.choice([*BUNDLES, "none"])
            case "step":
                self.specs["Site/site"]["step"] = self.random.choice([50, 25, 37])
            case "offline" if "offline" in self.features:
                either = self.random.choice([element, self.random.choice(self.nodes)])
                either["offline"] = not either.get("offline")
            case _:
                self.nodes += [self.node(name) for name in NODES[len(self.nodes) :][:1]]

    def edit_group(self, key):
        random, group = self.random, self.specs[key]
        match random.choice(["bundle", "grow", "delete", "shrink", "active", "priority", "flag", "limits", "rename"]):
            case "bundle":
                group["policyBundle"] = random.choice([*BUNDLES, "MaxP"])
            case "grow":
                self.grow(group)
            case "shrink" if len(group["members"]) > 1:
                group.get("gpuLimits", {}).pop(group["members"].pop()["node"], None)
            case "active":
                group["active"] = not group.get("active", True)
            case "priority":
                group["priority"] = random.randint(0, 3)
            case "flag" if "rigid" in self.features:
                group[random.choice(["strictPolicy", "dpmEnable", "allowReprovision", "workload"])] = self.chance(2)
            case "limits" if "gpuLimits" in group and self.chance(3):
                del group["gpuLimits"]
            case "limits" | "flag":
                self.set_gpu_limits(group)
            case "rename":
                self.specs[f"{key}x"] = self.specs.pop(key) | {"metadata": {"renamedFrom": key.split("/")[1]}}
            case _:
                del self.specs[key]

    def step(self, now):
        drift = {}
        if "unreadable" in self.features and self.chance(3):
            self.unreadable ^= {self.random.choice(self.nodes)["names"]}
        if "drift" in self.features and self.chance(3):
            config = Config(self.specs)
            chips = [chip for chip in self.some(config.chips, 3) if chip.node not in self.unreadable]
            drift = {chip: self.watts(config.hardware(chip)["min"], config.hardware(chip)["max"]) for chip in chips}
        rebalance = "rebalance" in self.features and self.chance(6)
        return Step(deepcopy(self.specs), now, self.unreadable, drift, rebalance)
