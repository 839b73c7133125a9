"""Quota, diversity and placement worked out from the documents by enumeration, sharing no code with the planner.

Seats are `{group: {node: units held}}`, where a unit is a GPU or a slice.
"""

from collections import Counter
from datetime import datetime
from itertools import combinations_with_replacement
from typing import NamedTuple

GPU = "nvidia.com/gpu"


class Host(NamedTuple):
    flavor: str
    gpus: int
    per_gpu: dict
    labels: dict
    parent: str
    offline: bool
    model: dict
    cordoned: bool


class World:
    def __init__(self, specs, now):
        def kind(name):
            return {key.split("/")[1]: spec for key, spec in specs.items() if key.startswith(name + "/") and spec}

        self.specs, self.rules = specs, kind("GroupDiversity")
        self.groups = {name: spec for name, spec in kind("ResourceGroup").items() if spec.get("active", True)}
        self.limits = {element["name"]: element["limit"] for element in specs["Topology/site"]["elements"]}
        self.hosts, self.required = {}, {}
        for node in specs["Topology/site"]["nodes"]:
            model = specs[f"DeviceModel/{node['model']}"]
            per_gpu = {f"nvidia.com/mig-{name}": count for name, count in node.get("mig", {}).items()} or {GPU: 1}
            self.hosts[node["names"]] = Host(
                model["flavor"],
                model["gpus"]["count"],
                per_gpu,
                node["labels"],
                node["parents"][0],
                node.get("offline", False),
                model,
                node.get("cordoned", False),
            )
        self.guarantees, self.borrowing, self.lending = Counter(), Counter(), Counter()
        self.packs = kind("Site").get("site", {}).get("placement") == "pack"
        for spec in kind("Allocation").values():
            starts, expires = (spec.get(key) and datetime.fromisoformat(spec[key]) for key in ("startsAt", "expiresAt"))
            if (not starts or starts <= now) and (not expires or now < expires):
                totals = {"resources": self.guarantees, "borrowingLimit": self.borrowing, "lendingLimit": self.lending}
                for field, total in totals.items():
                    for resource, counts in spec.get(field, {}).items():
                        total.update({(spec["group"], resource, flavor): n for flavor, n in counts.items()})

    def tenant(self, group):
        return self.groups[group].get("tenant")

    def priority(self, group):
        return self.groups[group].get("priority", 0)

    def placement(self, group):
        return self.groups[group].get("placement")

    def resource(self, group):
        return (self.placement(group) or {}).get("resource", GPU)

    def members(self, group):
        return {member["node"]: member["gpus"] for member in self.groups[group].get("members", ())}

    def replicas(self, group):
        count = self.placement(group)["replicas"]
        return (count, count) if isinstance(count, int) else (count["min"], count["max"])

    def capacity(self, node, resource):
        return self.hosts[node].gpus * self.hosts[node].per_gpu.get(resource, 0)

    def size(self, group, node):
        return self.placement(group).get("perReplica") or self.capacity(node, self.resource(group))

    def suits(self, group, node):
        host, asked = self.hosts[node], self.placement(group)
        return (
            not host.offline
            and host.flavor == asked["flavor"]
            and asked.get("selector", {}).items() <= host.labels.items()
            and 0 < self.size(group, node) <= self.capacity(node, self.resource(group))
        )

    def types(self, group):
        asked = self.placement(group)
        flavors = {asked["flavor"]} if asked else {self.hosts[node].flavor for node in self.members(group)}
        return {(self.tenant(group), self.resource(group), flavor) for flavor in flavors}

    def denied(self, group):
        return bool(self.tenant(group)) and not self.types(group) <= self.guarantees.keys()

    def used(self, seats):
        used = Counter()
        for group, held in seats.items():
            for node, units in held.items():
                used[self.tenant(group), self.resource(group), self.hosts[node].flavor] += units
        return used

    def borrowed(self, seats, group):
        """What the group's tenant borrows of the group's types."""
        used = self.used(seats)
        return sum(max(0, used[key] - self.guarantees[key]) for key in self.types(group) if key[0])

    def within(self, seats, group):
        return bool(self.tenant(group)) and not self.borrowed(seats, group)

    def count(self, group, held):
        return sum(units // self.size(group, node) for node, units in held.items())

    def surviving(self, seats):
        """What may stay of seats from before an edit."""
        kept = {}
        for group in seats.keys() & self.groups.keys():
            if self.denied(group):
                continue
            held = {node: units for node, units in seats[group].items() if node in self.hosts}
            if self.placement(group):
                held = {n: units - units % self.size(group, n) for n, units in held.items() if self.suits(group, n)}
            else:
                held = {node: units for node, units in held.items() if node in self.members(group)}
            kept[group] = {node: units for node, units in held.items() if units}
            if len(domains := self.domains(group, kept[group])) > 1:
                parts = [
                    {n: units for n, units in kept[group].items() if self.domains(group, [n]) == {domain}}
                    for domain in sorted(domains)
                ]
                kept[group] = max(
                    parts,
                    key=lambda part: sum(
                        min(units, self.required.get(group, part).get(n, 0)) for n, units in part.items()
                    ),
                )
        return kept

    def domains(self, group, nodes):
        key = (self.placement(group) or {}).get("within")
        return {self.hosts[node].labels[key] for node in nodes} if key else set()

    def over_limits(self, seats):
        """By how much each borrowing limit is passed, and how many of the GPUs that lenders keep are in others' use."""
        used = self.used(seats)
        over = Counter(
            {
                key: used[key] - self.guarantees[key] - most
                for key, most in self.borrowing.items()
                if key in self.guarantees
            }
        )
        for kind in {key[1:] for key in self.lending}:
            kept = sum(
                max(0, self.guarantees[key] - most - used[key]) for key, most in self.lending.items() if key[1:] == kind
            )
            total = sum(self.capacity(node, kind[0]) for node, host in self.hosts.items() if host.flavor == kind[1])
            over[kind] = kept - total + sum(units for key, units in used.items() if key[1:] == kind)
        return +over

    def may_follow(self, before, seats):
        """No replica is new on a cordoned node, and no limit is passed by more than it was."""
        placed = (
            (group, node, units) for group in filter(self.placement, seats) for node, units in seats[group].items()
        )
        new = any(
            self.hosts[node].cordoned and units > before.get(group, {}).get(node, 0) for group, node, units in placed
        )
        return not new and self.over_limits(seats) <= self.over_limits(before)

    def packing(self, seats):
        """The nodes and the domains in use."""
        nodes = {node for held in seats.values() for node in held} if self.packs else ()
        placements = (
            spec.get("placement", {}) for key, spec in self.specs.items() if key.startswith("ResourceGroup/") and spec
        )
        keys = {placement["within"] for placement in placements if "within" in placement}
        return len(nodes), len({(key, self.hosts[node].labels[key]) for node in nodes for key in keys})

    def violations(self, rule, seats):
        spec = self.rules[rule]
        item_of = {
            node: node if spec["scope"] in ("node", "host") else host.labels.get(spec["scope"])
            for node, host in self.hosts.items()
        }
        chosen = spec.get("filter", {})
        items = set(chosen.get("include", item_of.values())) - {None, *chosen.get("exclude", ())}
        present = {item: set() for item in items}
        for group, held in seats.items():
            labels = self.groups[group].get("metadata", {}).get("labels", {})
            part = {"group": group, "job": group, "tenant": self.tenant(group), **labels}.get(spec["partition"])
            for node in held:
                counted = ("task_count", "gpu_count", self.resource(group), self.hosts[node].flavor)
                if part and item_of[node] in present and spec["dimension"] in counted:
                    present[item_of[node]].add(part)
        limit, sign = spec.get("limit", {}), 1 if spec.get("bound") == "MAX" else -1
        return {
            item: max(0, sign * (len(parts) - limit.get("scopeItemLimits", {}).get(item, limit.get("globalLimit", 1))))
            for item, parts in present.items()
        }

    def broken(self, seats):
        return {
            (rule, item): violation
            for rule, spec in self.rules.items()
            if spec.get("mode") == "constraint"
            for item, violation in self.violations(rule, seats).items()
        }

    def goals(self, seats):
        return sum(
            spec.get("weight", 1) * sum(self.violations(rule, seats).values())
            for rule, spec in self.rules.items()
            if spec.get("mode") != "constraint"
        )

    def loads(self, seats):
        """Each rack's load with everyone at their request; each slice is taken to wake a GPU of its own."""
        loads = Counter()
        for node, host in self.hosts.items():
            if not host.offline:
                watts = [self._request(group) for group, held in seats.items() for _ in range(held.get(node, 0))]
                watts = sorted(watts, reverse=True) + [host.model["gpus"]["min"]] * host.gpus
                loads[host.parent] += host.model["overhead"] + sum(watts[: host.gpus])
        return loads

    def _request(self, group):
        return self.specs[f"PolicyBundle/{self.groups[group]['policyBundle']}"]["limits"]["gpu"]["target"]

    def powered(self, seats):
        return all(load <= self.limits[rack] for rack, load in self.loads(seats).items())

    def roomy(self, seats):
        taken = Counter()
        for group, held in seats.items():
            taken.update({(node, self.resource(group)): units for node, units in held.items()})
        return all(units <= self.capacity(*key) for key, units in taken.items())

    def ways(self, group, count):
        """Every way to seat this many replicas."""
        nodes = [node for node in self.hosts if self.suits(group, node)]
        for chosen in combinations_with_replacement(nodes, count):
            held = {node: n * self.size(group, node) for node, n in Counter(chosen).items()}
            if self.roomy({group: held}) and len(self.domains(group, held)) < 2:
                yield held

    def shared(self, group, one, other):
        """How many replicas two seatings of a group have in common."""
        return self.count(group, {node: min(units, other.get(node, 0)) for node, units in one.items()})

    def moves(self, kept, seats):
        return sum(
            max(
                min(self.count(group, kept[group]), self.count(group, held)) - self.shared(group, kept[group], held),
                self.uprooted(group, held),
            )
            for group, held in seats.items()
            if self.placement(group) and group in kept
        )

    def uprooted(self, group, held):
        """Of a group with optional replicas too. One that now requires fewer than it did may give up any."""
        required = self.required.get(group, {})
        count = self.count(group, required)
        return count - self.shared(group, required, held) if count <= self.replicas(group)[0] else 0

    def keeps_required(self, group, held):
        return self.placement(group).get("movable") or not self.uprooted(group, held)

    def optional(self, seats):
        return sum(max(0, self.count(g, held) - self.replicas(g)[0]) for g, held in seats.items() if self.placement(g))

    def served(self, group, seats):
        held = seats.get(group, {})
        if self.placement(group):
            return self.count(group, held) >= self.replicas(group)[0]
        return held == {node: len(gpus) for node, gpus in self.members(group).items()}


def _choices(world, group, kept):
    if not world.placement(group):
        return [kept] if world.served(group, {group: kept}) else [kept, *_all_members(world, group)]
    least, most = world.replicas(group)
    has = world.count(group, kept)
    pinned = 0 if world.placement(group).get("movable") else min(least, has)
    counts = sorted({min(has, least), *range(least, most + 1)})
    ways = (held for n in counts for held in world.ways(group, n))
    return [held for held in ways if world.shared(group, kept, held) >= pinned and world.keeps_required(group, held)]


def _all_members(world, group):
    return [{node: len(gpus) for node, gpus in world.members(group).items()}]


def outcomes(world, kept):
    """Every placement that the rules allow from here without a reclaim, and that power would admit."""
    found = [{}]
    for group in world.groups:
        if not world.denied(group):
            choices = _choices(world, group, kept.get(group, {}))
            found = [grown for seats in found for held in choices if world.roomy(grown := seats | {group: held})]
    allowed = world.broken(kept)
    return [
        seats
        for seats in found
        if world.powered(seats)
        and world.may_follow(kept, seats)
        and all(now <= allowed[item] for item, now in world.broken(seats).items())
    ]


def score(world, kept, seats):
    served = frozenset(group for group in seats if world.served(group, seats))
    return (
        sum(world.broken(seats).values()),
        served,
        world.goals(seats),
        world.moves(kept, seats),
        world.optional(seats),
        world.packing(seats),
    )


def best(world, kept):
    """The placements that tie for best on everything but spare power."""
    found = _least(outcomes(world, kept), lambda seats: sum(world.broken(seats).values()))
    holding = dict(kept)
    asking = {group for group in found[0] if not world.served(group, kept)}

    def needs(group):
        return next((seats[group] for seats in outcomes_alone[group]), {})

    def turn(group):
        within = world.within(holding | {group: needs(group)}, group)
        return not within, world.borrowed(holding, group), world.priority(group), group

    outcomes_alone = {
        group: [{group: held} for held in world.ways(group, world.replicas(group)[0])]
        if world.placement(group)
        else [{group: _all_members(world, group)[0]}]
        for group in asking
    }
    while asking:
        asking.remove(group := min(asking, key=turn))
        if serving := [seats for seats in found if world.served(group, seats)]:
            found, holding[group] = serving, needs(group)
    return _least(found, lambda seats: score(world, kept, seats)[2:])


def _least(found, key):
    keys = [key(seats) for seats in found]
    lowest = min(keys)
    return [seats for seats, value in zip(found, keys, strict=True) if value == lowest]
