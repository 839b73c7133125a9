"""Say why a node, a group or an element has the power it has."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import numpy as np

from reconciler.model.diagnostics import refusal
from reconciler.model.explanation import CapStory, Explanation, Source, Standing
from reconciler.model.layout import UNKNOWN, Ints, Mask
from reconciler.model.ledger import Ledger
from reconciler.model.names import fold, nearest
from reconciler.model.observed import Observed
from reconciler.model.plan import BudgetReport, Plan
from reconciler.model.site import Site
from reconciler.model.units import format_watts
from reconciler.planner.claims import ungrouped_policies
from reconciler.planner.describe.actions import limit_words, owners
from reconciler.planner.describe.describe import describe
from reconciler.planner.describe.sources import sources_of
from reconciler.planner.options import Options
from reconciler.planner.placement.place import place_and_power
from reconciler.planner.plan import situation_of
from reconciler.planner.power import Power, Situation

Kind = Literal["node", "group", "element"]


def explain(site: Site, ledger: Ledger, observed: Observed, now: datetime, subject: str) -> Explanation:
    """Of the state that `apply` would reach. `group/x` tells a group from a node of the same name."""
    situation = situation_of(site, ledger, observed, now, Options())
    kind, name = _find(situation.site, subject)
    seating, power = place_and_power(situation)
    teller = _Teller(situation, power, describe(situation, seating, power), owners(power.claims, site.layout.size))
    return {"node": teller.node, "group": teller.group, "element": teller.element}[kind](name)


def _find(site: Site, subject: str) -> tuple[Kind, str]:
    known: dict[str, tuple[Kind, str]] = {}
    names: dict[Kind, list[str]] = {
        "element": list(site.elements),
        "group": list(site.groups),
        "node": list(site.nodes),
    }
    for kind, found in names.items():
        known |= {spelling: (kind, name) for name in found for spelling in (f"{kind}/{name}", name)}
    if subject not in known:
        close = nearest(subject, (name for found in names.values() for name in found))
        raise refusal(
            "dangling-name",
            f"no node, group or element is named {subject}" + (f"; did you mean {close}?" if close else ""),
        )
    return known[subject]


@dataclass(frozen=True, eq=False)
class _Teller:
    situation: Situation
    power: Power
    plan: Plan
    owner: Ints

    def node(self, name: str) -> Explanation:
        site, layout = self.situation.site, self.situation.devices.layout
        node, model = site.nodes[name], site.models[site.nodes[name].model]
        slots = layout.slots_of(np.array([layout.position[name]]))
        gpus = f"{model.gpus.count} GPUs of {model.gpus.min} to {model.gpus.max} W"
        besides = format_watts(model.overhead + model.memory)
        facts = [
            f"Model {node.model}: {gpus}, and {besides} besides.",
            f"Fed by {', '.join(node.parents)}." if node.parents else "Under no element.",
            "Simulated." if name in site.simulated else f"Driver: {node.driver.type}.",
        ]
        return Explanation(
            "node", name, (*facts, *self._pending({name})), tuple(self._stories(slots)), self._above(slots)
        )

    def group(self, name: str) -> Explanation:
        claims, report = self.power.claims, self.plan.groups[name]
        number = next((number for number, group in enumerate(claims.groups) if group.name == name), UNKNOWN)
        mine = claims.group_of == number
        facts = [f"{report.reason[0].upper()}{report.reason[1:]}."] if report.reason else []
        if (mine & claims.held & ~claims.eligible).any():
            facts.append("It is not lowered for a budget or for another group: its policy does not make it eligible.")
        stories = tuple(self._stories(claims.slot[mine & claims.held]))
        facts += self._pending(set(report.gpus))
        return Explanation("group", name, tuple(facts), stories, self._above(claims.slot[mine]), group=report)

    def element(self, name: str) -> Explanation:
        element, budgets = self.situation.site.elements[name], self.power.grants.budgets
        row = next(at for at, found in enumerate(budgets.rows) if found.name == name)
        facts = [
            f"Rated {format_watts(element.limit)}"
            + (f", derated to {element.derate:.0%}." if element.derate < 1 else ".")
        ]
        facts += [f"Fed by {', '.join(element.parents)}."] * bool(element.parents)
        facts += [f"Its children's load is divided by an efficiency of {element.efficiency:.1%}."] * (
            element.efficiency < 1
        )
        facts += [f"It carries a static load of {format_watts(element.static_load)}."] * bool(element.static_load)
        facts += ["It is offline, and treated as lost."] * element.offline
        facts += [f"{limit_words(budgets, row)}."] * (row in budgets.targets)
        own = [
            budget for budget in self.plan.budgets if budget.name == name or budget.name.startswith(f"{name} without ")
        ]
        under = budgets.under(np.arange(len(budgets.rows)) == row)
        return Explanation(
            "element", name, tuple(facts), budgets=_tightest_first(own), standings=self._standings(under)
        )

    def _pending(self, nodes: set[str]) -> list[str]:
        changing = {action.node for action in self.plan.actions if action.before != action.after} & nodes
        return [
            f"This is how it will be after `reconciler apply`, which has caps to change on {fold(changing)}."
        ] * bool(changing)

    def _above(self, slots: Ints) -> tuple[BudgetReport, ...]:
        budgets = self.power.grants.budgets
        names = {budgets.rows[row].name for row in np.unique(budgets.reach(slots).rows).tolist()}
        return _tightest_first([budget for budget in self.plan.budgets if budget.name in names])

    def _standings(self, slots: Mask) -> tuple[Standing, ...]:
        grants, groups = self.power.grants, self.power.claims.groups
        slots = slots & ~grants.devices.layout.is_cpu
        whose = np.where(self.owner == UNKNOWN, len(groups), self.owner)[slots]
        requested, granted, rigid = (
            np.bincount(whose, values[slots], len(groups) + 1).astype(int).tolist()
            for values in (grants.ladder.request, grants.caps, ~grants.eligible)
        )
        named: list[tuple[str | None, int | None]] = [
            *((group.name, group.spec.priority) for group in groups),
            (None, None),
        ]
        return tuple(
            Standing(named[n][0], named[n][1], requested[n], granted[n], not rigid[n])
            for n in np.unique(whose).tolist()
        )

    def _stories(self, slots: Ints) -> Iterator[CapStory]:
        grants, devices, layout = self.power.grants, self.situation.devices, self.situation.devices.layout
        throttled = (grants.caps < grants.ladder.request)[slots] & ~devices.fixed[slots]
        binding = np.where(throttled, grants.budgets.tightest(grants.used, grants.budgets.reach(slots)), UNKNOWN)
        on_node: dict[tuple[int, tuple[object, ...]], list[int]] = defaultdict(list)
        columns = (layout.is_cpu, self.owner, devices.reading, grants.caps, grants.ladder.request, grants.ladder.floor)
        for slot, row in zip(slots.tolist(), binding.tolist(), strict=True):
            node = int(layout.node_of[slot])
            facts = (
                *(int(column[slot]) for column in columns),
                devices.inventory.kind_of[node],
                self._why(slot, row),
                row,
            )
            on_node[node, facts].append(slot)
        alike: dict[tuple[tuple[object, ...], tuple[int, ...]], list[int]] = defaultdict(list)
        for (_, key), found in on_node.items():
            alike[key, tuple(layout.index_of[found].tolist())].append(found[0])
        row_of = dict(zip(slots.tolist(), binding.tolist(), strict=True))
        for (_, indexes), firsts in alike.items():
            yield self._story(firsts, indexes, row_of[firsts[0]])

    def _story(self, firsts: list[int], indexes: tuple[int, ...], row: int) -> CapStory:
        grants, devices, slot = self.power.grants, self.situation.devices, firsts[0]
        budgets, layout, owner = grants.budgets, devices.layout, int(self.owner[slot])
        group = None if owner == UNKNOWN else self.power.claims.groups[owner]
        binding, ahead = None, tuple[Standing, ...]()
        if row != UNKNOWN:
            binding = next(budget for budget in self.plan.budgets if budget.name == budgets.rows[row].name)
            mine = group.spec.priority if group else float("inf")
            others = self._standings(budgets.under(np.arange(len(budgets.rows)) == row))
            ahead = tuple(
                other
                for other in others
                if other.priority is not None
                and other.group != (group and group.name)
                and (other.priority < mine or not other.eligible)
            )
        return CapStory(
            nodes=tuple(layout.nodes[node] for node in layout.node_of[firsts].tolist()),
            cpu=bool(layout.is_cpu[slot]),
            indexes=indexes,
            group=group.name if group else None,
            present=None if devices.reading[slot] == UNKNOWN else int(devices.reading[slot]),
            grant=int(grants.caps[slot]),
            request=int(grants.ladder.request[slot]),
            floor=int(grants.ladder.floor[slot]),
            sources=self._sources(slot),
            why=self._why(slot, row),
            binding=binding,
            ahead=ahead,
        )

    def _sources(self, slot: int) -> tuple[Source, ...]:
        claims, devices, owner = self.power.claims, self.situation.devices, int(self.owner[slot])
        position = int(devices.layout.node_of[slot])
        node = self.situation.site.nodes[devices.layout.nodes[position]]
        if owner == UNKNOWN:
            policy = ungrouped_policies(self.situation.site, devices)[devices.inventory.kind_of[position]]
            return tuple(sources_of(self.situation.site, node, policy, None, None))
        place = np.flatnonzero((claims.group_of == owner) & (claims.slot == slot))[0]
        policy = claims.policies[claims.policy_of[place]]
        return tuple(sources_of(self.situation.site, node, policy, claims.groups[owner], claims.bundles[owner]))

    def _why(self, slot: int, row: int) -> str:
        grants, devices, owner = self.power.grants, self.situation.devices, int(self.owner[slot])
        if devices.inventory.offline[slot]:
            return "The node is offline, and draws nothing."
        if devices.inventory.uncappable[slot]:
            return "Its driver cannot cap it, so it counts at its hardware maximum."
        if devices.unread[slot]:
            return "It cannot be read, so it is fixed at what it may be drawing."
        if grants.caps[slot] >= grants.ladder.request[slot]:
            if owner in self.power.verdicts:
                return "It has the request that it was admitted with; the change to its group was refused."
            return (
                "Its request follows measured demand."
                if owner in self.power.claims.steered
                else "It has all that it requests."
            )
        if self.situation.ledger.pause and grants.caps[slot] >= grants.most[slot]:
            return "It is below its request, and raises are paused."
        level = "its floor" if grants.caps[slot] < grants.ladder.floor[slot] else "its request"
        return f"It is below {level} because {limit_words(grants.budgets, row)}."


def _tightest_first(budgets: list[BudgetReport]) -> tuple[BudgetReport, ...]:
    shown = (budget for budget in budgets if not budget.implied)
    return tuple(sorted(shown, key=lambda budget: budget.limit - budget.load))
