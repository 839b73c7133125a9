"""The four steps of a plan in docs/concepts/power.md, on the reference's own budgets and fill."""

from dataclasses import dataclass, field
from itertools import groupby
from math import floor

from tests.support.planning.power_reference import UNGROUPED, Config, Rungs, fill, levelled


class NotModelled(Exception):
    """A running group with shared `gpuLimits` changes its policy or its members, or stops listing a node."""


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
    pools: dict = field(default_factory=dict)
    """For each active group: all that its pool is worked out from, and its shared `gpuLimits` as last accepted."""


class Pass:
    """One plan, for a site whose devices can all be read."""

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
        self.targets = {name: self._targets(name) for name in self.active}
        self.wanted = {name: self._with_limits(name, self._written(name)) for name in self.active}
        self.updating, self.beyond_pool = set(), set()

    def run(self, *, rebalance=False):
        self._read_shared_limits()
        self._let_go({} if rebalance else self.before.grants)
        self._meet_limits()
        refused = self._admit(self._waiting())
        self.grants = self._given_back()
        # Step 4 may free the very budget that stopped a request, and a second plan must be empty.
        while refused and (still := self._retry(refused)) != refused:
            refused, self.grants = still, self._given_back()
        pools = {
            name: self._had(self.before.pools, name) if name in refused else self._pool(name) for name in self.asks
        }
        return Memory(self.grants, self.asks, self._held(self.asks), self.inherited, frozenset(refused), pools)

    def _had(self, by_group, name):
        return by_group.get(name, by_group.get(self.config.former_name(name)))

    def _targets(self, name):
        """The floor and request of each of a group's chips, by its bundle alone."""
        config, gpus = self.config, self.config.members(name)
        cpus = {chip for chip in config.chips if chip.cpu and any(gpu.node == chip.node for gpu in gpus)}
        return {
            chip: (config.hardware(chip)["min"],) * 2
            if config.offline(chip.node)
            else config.asks(chip, self.bundles[name], grouped=True)
            for chip in gpus | cpus
        }

    def _written(self, name):
        limits = self.config.groups[name].get("gpuLimits", {})
        listed = (chip for chip in self.config.members(name) if chip.node in limits)
        return {chip: limits[chip.node][chip.index] for chip in listed if not self.config.offline(chip.node)}

    def _with_limits(self, name, limits):
        targets = self.targets[name]
        return targets | {chip: (min(targets[chip][0], limit), limit) for chip, limit in limits.items()}

    def _pool(self, name):
        policies = {chip.node: self.config.policy(chip.node, self.bundles[name]) for chip in self.targets[name]}
        limits = self._written(name) if self.config.shares_limits(name) else {}
        return (self.targets[name], self.bundles[name], policies), limits

    def _read_shared_limits(self):
        """Clamp a newcomer's, let those that were accepted stand, and leave an update for step 3."""
        for name in self.active:
            (policy, limits), had = self._pool(name), self._had(self.before.pools, name)
            if limits and not had:
                targets = {chip: request for chip, (_, request) in self.targets[name].items()}
                if (clamped := self._clamped(name, targets, targets)) is None:
                    self.beyond_pool.add(name)
                else:
                    self.wanted[name] = self._with_limits(name, clamped)
            elif had and (limits or had[1]):
                asks = self._had(self.before.asks, name)
                listed = had[1].keys() | {chip for chip in asks if asks[chip] != self.targets[name].get(chip)}
                if policy != had[0] or listed - limits.keys():
                    raise NotModelled
                self.wanted[name] = asks
                if limits != had[1]:
                    self.updating.add(name)

    def _fixed(self, chip):
        return self.config.uncapped(chip.node) or self.config.offline(chip.node)

    def _pool_budget(self, name, chips):
        return self.config.pool({chip for chip in chips if not chip.cpu and not self._fixed(chip)}, self.bundles[name])

    def _clamped(self, name, admitted, present):
        """The limits with every increase scaled to fit the pool; None if they are rejected."""
        written, pool = self._written(name), self._pool_budget(name, self.targets[name])
        increases = {chip: max(written[chip] - admitted[chip], 0) for chip in written.keys() & pool.weights.keys()}
        asked = sum(increases.values())
        excess = pool.load(present | written) - floor(pool.limit)
        if excess <= 0 or not asked:
            return written
        if excess > asked or self.config.strict(name):
            return None
        return written | {
            chip: written[chip] - more + more * (asked - excess) // asked for chip, more in increases.items()
        }

    def _update(self, name):
        """Accept a running group's new `gpuLimits` if that takes nothing from anybody."""
        admitted = {chip: request for chip, (_, request) in self.asks[name].items()}
        if (limits := self._clamped(name, admitted, self.grants)) is None:
            return False
        increased = {chip for chip, limit in limits.items() if limit > admitted[chip]}
        at_once = limits.keys() if increased and self.config.strict(name) else increased
        caps = {chip: limit if chip in at_once else min(limit, self.grants[chip]) for chip, limit in limits.items()}
        caps = self._pinned(self.grants | caps)
        if any(each.over(caps) and each.load(caps) > each.load(self.grants) for each in self._limits(self.asks)):
            return False
        self.wanted[name] = self._with_limits(name, limits)
        self.asks, self.grants = self.asks | {name: self.wanted[name]}, caps
        return True

    def _held(self, asks):
        return {name: {chip for chip in chips if not chip.cpu} for name, chips in asks.items()}

    def _owners(self, chip, asks):
        return [name for name, chips in asks.items() if chip in chips]

    def _rungs(self, asks):
        rungs = {}
        for chip in self.config.chips:
            owners, minimum = self._owners(chip, asks), self.config.hardware(chip)["min"]
            theirs = [asks[name][chip] for name in owners] or [self.config.asks(chip, None, grouped=False)]
            levels = (minimum, minimum) if self.config.offline(chip.node) else map(max, zip(*theirs, strict=True))
            rungs[chip] = Rungs(minimum, *levels, min(map(self.config.priority, owners), default=UNGROUPED))
        return rungs

    def _limits(self, asks):
        return list((self.elements | self.config.aggregate_budgets(self._held(asks), self.bundles)).values())

    def _budgets(self, asks):
        pools = [self._pool_budget(name, chips) for name, chips in asks.items() if self.config.shares_limits(name)]
        return self._limits(asks) + pools

    def _lockstep(self, asks):
        units = (self.config.in_lockstep(chips, self.bundles[name]) for name, chips in asks.items())
        return [movable for unit in units if (movable := {chip for chip in unit if not self._fixed(chip)})]

    def _pinned(self, caps):
        config = self.config
        return {chip: config.hardware(chip)["max"] if config.uncapped(chip.node) else caps[chip] for chip in caps}

    def _fill(self, asks, lower, upper):
        bounds = self._pinned(lower), self._pinned(upper)
        return fill(self._rungs(asks), *bounds, self._budgets(asks), self.config.step, self._lockstep(asks))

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
            had = self._had(self.before.asks, name)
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
        if short := {chip: least for chip, least in floors.items() if self.grants[chip] < least}:
            lifted = self._fill(self.asks, self._lowest(), self._lowest() | short)
            self.grants |= {chip: lifted[chip] for chip in short}

    def _given_back(self):
        config, rungs, lower = self.config, self._rungs(self.asks), {}
        for chip, grant in self.grants.items():
            owners, least = self._owners(chip, self.asks), self._guaranteed(chip, self.asks, rungs)
            if not owners:
                lower[chip] = min(grant, least)
            elif config.by_priority and self._eligible(chip) and not any(map(config.strict, owners)):
                lower[chip] = min(grant, max(rungs[chip].floor, least))
        level, lowest = levelled(self.grants | lower, rungs, config.step, self._lockstep(self.asks)), self._lowest()
        lower = {chip: max(cap, lowest[chip]) for chip, cap in level.items()}
        return self._fill(self.asks, lower, {chip: each.request for chip, each in rungs.items()})

    def _waiting(self):
        waiting = [name for name in self.active if self.asks.get(name) != self.wanted[name] or name in self.updating]
        return sorted(waiting, key=lambda name: (self.config.priority(name), name))

    def _admit(self, names):
        return self._retry(self._round(names, sheltering=True))

    def _retry(self, rejected):
        while rejected and (still := self._round(rejected, sheltering=False)) != rejected:
            rejected = still
        return rejected

    def _flexible(self, name):
        config = self.config
        eligible = all(config.eligible(name, chip.node, self.bundles[name]) for chip in self.wanted[name])
        free = not config.strict(name) and not config.shares_limits(name)
        return eligible and free and config.groups[name].get("allowReprovision", True)

    def _round(self, names, *, sheltering):
        """Returns those rejected. Flexible requests share a fill, also across one that could never be admitted."""
        admitted, sheltered, sharing = [], set(), []
        for flexible, run in groupby(names, self._flexible):
            if flexible:
                sharing = self._fitting(sharing, list(run), sheltered)
                admitted += sharing
            for name in () if flexible else run:
                shelter = sheltered | {name} if sheltering and self.config.strict(name) else sheltered
                if name in self.updating:
                    self._settle(sharing, sheltered)
                    sharing = []
                    if self._update(name):
                        admitted.append(name)
                        sheltered = shelter
                elif self._bounds([*sharing, name], shelter, anyone=True):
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
        if self.beyond_pool.intersection(names):
            return None
        config, asks = self.config, self.asks | {name: self.wanted[name] for name in names}
        before, rungs = self._rungs(self.asks), self._rungs(asks)
        asking = {
            chip
            for name in names
            for chip, want in self.wanted[name].items()
            if config.strict(name) or self.asks.get(name, {}).get(chip) != want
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
            upper = {chip: max(cap, self.grants[chip]) for chip, cap in self._given_back().items()}
            upper |= {chip: each.request for chip, each in self._rungs(asks).items() if chip in asking}
            self.asks, self.grants = asks, self._fill(asks, lower, upper)
