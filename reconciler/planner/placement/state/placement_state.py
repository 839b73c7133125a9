"""Who holds what while placement is being worked out, with the free GPUs, rule counts and power that follow."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from reconciler.model.site import Holding
from reconciler.planner.placement.state.capacity import stock_of
from reconciler.planner.placement.state.diversity_counter import Mix
from reconciler.planner.placement.state.gpu_requests import Want
from reconciler.planner.placement.state.power_headroom import Room, Wiring
from reconciler.planner.power.grants import Grants
from reconciler.planner.power.sharing import Situation

Arrangement = Mapping[Want, Holding]


class Board:
    def __init__(self, situation: Situation, grants: Grants, running: Arrangement) -> None:
        """`grants` are those of the running groups, once the limits are met."""
        site = situation.site
        self.stock = stock = stock_of(site)
        self.kind_of = np.array(situation.devices.inventory.kind_of, dtype=np.int64)
        self.free = {resource: units.copy() for resource, units in stock.units.items()}
        self.held: dict[Want, Holding] = {}
        self.holders: dict[int, dict[Want, tuple[int, ...]]] = defaultdict(dict)
        self.mixes = [Mix(site, stock, name) for name in site.diversity]
        self.named: dict[int, set[int]] = defaultdict(set)
        """For each node, the GPUs that some group's `members` name, which replicas avoid."""
        self.power_mattered = False

        self.wiring, names = Wiring(grants), {want.name: holding for want, holding in running.items()}
        low, high = grants.as_victims(grants.eligible), grants.bounded(np.maximum(grants.ladder.request, grants.caps))
        self.room = Room(site, grants, self.wiring, names, low, whole=False)
        self.near = Room(site, grants, self.wiring, names, np.where(grants.grouped, grants.caps, low), whole=False)
        """For a group that may not reprovision."""
        self.comfort = Room(site, grants, self.wiring, names, high, whole=True)
        """With everyone at their request."""
        self.spare, next_spare = self.comfort.tightest()
        self.rank = np.unique(np.stack((-self.spare, -next_spare)), axis=1, return_inverse=True)[1].reshape(-1)
        """0 for the nodes with the most spare power."""

        self._rooms: tuple[Room, ...] = ()
        self.arrange(running)
        self._rooms = (self.room, self.near, self.comfort)
        for mix in self.mixes:
            mix.allowed = mix.violations()

    def holding(self, want: Want) -> Holding:
        return self.held.get(want, {})

    def arrange(self, arrangement: Arrangement) -> None:
        position = self.stock.layout.position
        for want, holding in arrangement.items():
            old = self.holding(want)
            for node in [name for name in old.keys() | holding.keys() if old.get(name) != holding.get(name)]:
                self.put(want, position[node], holding.get(node, ()))

    def put(self, want: Want, node: int, indexes: tuple[int, ...]) -> None:
        """Make these all that a group holds on a node."""
        holders, holding, name = self.holders[node], self.held.setdefault(want, {}), self.stock.layout.nodes[node]
        old = holders.pop(want, ())
        holding.pop(name, None)
        if indexes:
            holders[want] = holding[name] = indexes
        for resource, count in self.stock.takes(node, want.resource).items():
            self.free[resource][node] -= count * (len(indexes) - len(old))
        for mix in self.mixes if bool(indexes) != bool(old) else ():
            mix.count(want, node, 1 if indexes else -1)
        for room in self._rooms:
            room.update(node, holders)

    @contextmanager
    def trying(self, arrangement: Arrangement) -> Iterator[None]:
        """Whatever happens to these groups inside is undone."""
        before = {want: dict(self.holding(want)) for want in arrangement}
        self.arrange(arrangement)
        try:
            yield
        finally:
            self.arrange(before)

    def left_on(self, node: int, resource: str) -> list[int]:
        """For each of a node's GPUs, its free units."""
        left = [self.stock.offers[node].get(resource, 0)] * self.stock.layout.gpus[node]
        for want, indexes in self.holders[node].items():
            for index in indexes:
                left[index] -= self.stock.takes(node, want.resource).get(resource, 0)
        return left

    def with_replicas(self, want: Want, node: int, count: int = 1) -> tuple[int, ...]:
        """What a group would hold on a node with more replicas. Slices are packed, so that fewer GPUs draw power."""
        left, named = self.left_on(node, want.resource or ""), self.named.get(node, ())
        order = sorted(range(len(left)), key=lambda index: (index in named, left[index], index))
        units = [index for index in order for _ in range(left[index])]
        return tuple(sorted((*self.holders[node].get(want, ()), *units[: count * int(want.sizes[node])])))

    def in_the_way(self, want: Want, holding: Holding) -> list[Want]:
        """The groups that keep this one from these very GPUs."""
        found: dict[Want, None] = {}
        with self.trying({want: holding}):
            for name, indexes in holding.items():
                node = self.stock.layout.position[name]
                for resource in self.stock.takes(node, want.resource):
                    left = self.left_on(node, resource)
                    crowded = {index for index in indexes if left[index] < 0}
                    for other, theirs in self.holders[node].items():
                        if (
                            other is not want
                            and resource in self.stock.takes(node, other.resource)
                            and crowded & set(theirs)
                        ):
                            found[other] = None
        return sorted(found, key=lambda other: other.name)

    def unshelter(self, want: Want) -> None:
        self.room.unsheltered.add(want)
        for node in map(self.stock.layout.position.__getitem__, self.holding(want)):
            self.room.update(node, self.holders[node])

    def room_of(self, want: Want) -> Room:
        return self.room if want.group.spec.allow_reprovision else self.near

    def broken(self) -> int:
        return sum(int(mix.violations().sum()) for mix in self.mixes if mix.binding)

    def violations(self) -> tuple[int, float]:
        """Of the constraints, and of the goals by their weights."""
        return self.broken(), sum(
            mix.rule.weight * int(mix.violations().sum()) for mix in self.mixes if not mix.binding
        )

    def worsened(self) -> list[str]:
        return [mix.name for mix in self.mixes if mix.binding and (mix.violations() > mix.allowed).any()]
