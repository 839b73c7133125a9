"""What must hold for every site, on random sites and edits, by arithmetic that is not the planner's."""

from copy import deepcopy
from dataclasses import replace
from unittest.mock import patch

import pytest
from hypothesis import given

from reconciler.model.layout import UNKNOWN
from reconciler.planner.power import batching
from tests.support.planning.power_reference import Chip, Config, Memory, Pass
from tests.support.planning.power_sites import EVERYTHING, by_chip, playable, seeded, stories

# The reference leaves the rest to the properties and the named examples.
MODELLED = EVERYTHING - {"pools", "unreadable"}
GRACE_MS = 300_000


class Outcome:
    """One plan, in the reference's terms."""

    def __init__(self, step, before, made, after):
        self.step, self.before, self.made, self.after = step, before, made, after
        self.config = config = Config(step.specs)
        table = made.ledger.caps
        self.requests, self.floors = by_chip(table.layout, table.request), by_chip(table.layout, table.floor)
        self.fixed = {
            chip
            for chip in config.chips
            if chip.node in step.unreadable or config.uncapped(chip.node) or config.offline(chip.node)
        }
        self.dead = {chip for chip in config.chips if not config.draws(chip.node)} - self.fixed
        pinned = {chip: self._counted(chip) for chip in self.fixed}
        self.began, self.caps = before.present(step) | pinned, by_chip(table.layout, made.caps) | pinned
        self.bundles = {
            name: spec.get("policyBundle", made.groups[name].bundle) for name, spec in config.groups.items()
        }
        self.held = {
            name: {Chip(node, False, index) for node, indexes in group.gpus.items() for index in indexes}
            for name, group in made.groups.items()
            if group.status == "active"
        }
        self.budgets = config.element_budgets(step.now) | config.aggregate_budgets(self.held, self.bundles)
        self.pools = {
            f"pool:{name}": config.pool(chips - self.fixed, self.bundles[name])
            for name, chips in self.held.items()
            if config.groups[name].get("gpuLimits") and config.groups[name].get("sharedGpuEnable", True)
        }

    def _counted(self, chip):
        table = self.before.ledger.caps
        confirmed, since = (
            by_chip(table.layout, each).get(chip, UNKNOWN) for each in (table.confirmed, table.unread_since)
        )
        overdue = since != UNKNOWN and self.step.now.timestamp() * 1000 - since >= GRACE_MS
        unknown = self.config.uncapped(chip.node) or overdue or confirmed == UNKNOWN
        return self.config.hardware(chip)["max"] if unknown else confirmed

    def former_owners(self):
        """Each GPU's group before the plan, under its present name."""
        renamed = {self.config.former_name(name): name for name in self.config.groups}
        return {
            Chip(node, False, index): renamed.get(name, name)
            for name, record in self.before.ledger.groups.items()
            for node, indexes in record.gpus.items()
            for index in indexes
        }

    def owners(self, chip):
        if chip.cpu:
            return [name for name, chips in self.held.items() if any(gpu.node == chip.node for gpu in chips)]
        return [name for name, chips in self.held.items() if chip in chips]

    def lowest(self, chip):
        config, owners = self.config, self.owners(chip)
        if chip in self.fixed or not all(config.eligible(name, chip.node, self.bundles[name]) for name in owners):
            return self.caps[chip]
        if chip.cpu:
            return self.floors[chip]
        shared = [config.groups[name] for name in owners if config.groups[name].get("sharedGpuEnable", True)]
        return max([config.hardware(chip)["min"], *(group.get("sharedGpuMinimum", 0) for group in shared)])

    def again(self, specs=None):
        step = replace(self.step, specs=specs or self.step.specs, drift={}, rebalance=False)
        return self.after.apply(step, None if specs else self.made.site)[0]


def a_second_plan_is_empty(outcome):
    again = outcome.again()
    assert not again.actions, again.actions
    assert not again.changes
    assert {name: group[:6] for name, group in again.groups.items()} == {
        name: group[:6] for name, group in outcome.made.groups.items()
    }


def priority_alone_moves_no_watts(outcome):
    for name in sorted(outcome.held)[:2]:
        specs = deepcopy(outcome.step.specs)
        specs[f"ResourceGroup/{name}"]["priority"] = 0 if outcome.config.priority(name) else 9
        assert not outcome.again(specs).actions, name


def a_budget_is_over_only_with_everyone_at_their_lowest(outcome):
    for name, budget in (outcome.budgets | outcome.pools).items():
        if budget.over(outcome.caps):
            assert not [chip for chip in budget.weights if outcome.caps[chip] > outcome.lowest(chip)], name


def no_watt_is_idle(outcome):
    caps, step = outcome.caps, outcome.config.step
    budgets = [(each.weights, each.limit - each.load(caps)) for each in (outcome.budgets | outcome.pools).values()]
    for chip, cap in caps.items():
        if chip not in outcome.fixed | outcome.dead and cap < outcome.requests[chip]:
            top = outcome.floors[chip] if cap < outcome.floors[chip] else outcome.requests[chip]
            rise = min(cap // step * step + step, top) - cap
            assert any(chip in weights and weights[chip] * rise > room for weights, room in budgets), chip


def no_cap_rises_under_a_budget_that_ends_over(outcome):
    for name, budget in outcome.budgets.items():
        if budget.over(outcome.caps):
            risen = [chip for chip in budget.weights if outcome.caps[chip] > outcome.began[chip]]
            # A shared-GPU update may move watts within the load that it began with.
            assert all(f"pool:{owner}" in outcome.pools for chip in risen for owner in outcome.owners(chip) or [""]), (
                name
            )
            assert budget.load(outcome.caps) <= budget.load(outcome.began), name


def a_dead_node_is_never_raised(outcome):
    assert not [chip for chip in outcome.dead if outcome.caps[chip] > outcome.began[chip]]


def caps_are_in_range_and_no_higher_than_requested(outcome):
    for chip in outcome.caps.keys() - outcome.fixed:
        hardware = outcome.config.hardware(chip)
        assert hardware["min"] <= outcome.caps[chip] <= outcome.requests[chip] <= hardware["max"], chip


def budgets_are_reported_as_they_are(outcome):
    reported = {budget.name: budget for budget in outcome.made.budgets}
    highest = {chip: outcome.config.hardware(chip)["max"] for chip in outcome.caps}
    for name, budget in outcome.budgets.items():
        if name in reported or budget.over(outcome.caps):
            report, expected = reported[name], (budget.limit, budget.load(outcome.caps), budget.load(highest))
            assert (report.limit, report.load, report.uncapped_load) == pytest.approx(expected, abs=0.01), name
            assert report.compliant != budget.over(outcome.caps), name
    budgets = outcome.budgets | outcome.pools
    assert outcome.made.compliant == (not any(budget.over(outcome.caps) for budget in budgets.values()))


def actions_are_exactly_the_changes(outcome):
    listed = [
        (Chip(action.node, action.cpu, index), before, after)
        for action in outcome.made.actions
        for index, before, after in zip(action.indexes, action.before, action.after, strict=True)
    ]
    changed = [(chip, outcome.began[chip], cap) for chip, cap in outcome.caps.items() if cap != outcome.began[chip]]
    assert sorted(entry for entry in listed if entry[1] != entry[2]) == sorted(changed)
    for action in outcome.made.actions:
        moves = list(zip(action.before, action.after, strict=True))
        assert action.verb != "steal" or all(after < before for before, after in moves), action
        assert action.verb != "giveback" or all(after > before for before, after in moves), action


def actions_name_the_right_group(outcome):
    former = outcome.former_owners()
    for action in outcome.made.actions:
        for chip in () if action.cpu else (Chip(action.node, False, index) for index in action.indexes):
            (owner,) = outcome.owners(chip) or [None]
            left = owner is None and chip in former
            assert (action.verb == "release", action.group) == (left, former[chip] if left else owner), action


def an_admitted_request_stands_as_written(outcome):
    config = outcome.config
    for name, chips in outcome.held.items():
        if not outcome.made.groups[name].reason:
            assert chips == config.members(name)
            for chip in chips - outcome.fixed:
                if chip.node not in config.groups[name].get("gpuLimits", {}):
                    written = config.asks(chip, outcome.bundles[name], grouped=True)
                    assert (outcome.floors[chip], outcome.requests[chip]) == written, chip


def a_newcomer_gets_its_floor(outcome):
    former = outcome.former_owners()
    for name, chips in outcome.held.items():
        for chip in chips - outcome.fixed - outcome.dead:
            assert former.get(chip) == name or outcome.caps[chip] >= outcome.floors[chip], chip


def nobody_is_lowered_for_a_rejected_group(outcome):
    rejected = [f"ResourceGroup/{name}" for name, group in outcome.made.groups.items() if group.status == "rejected"]
    if rejected:
        specs = {key: spec for key, spec in outcome.step.specs.items() if key not in rejected}
        without = outcome.before.apply(replace(outcome.step, specs=specs))[0]
        assert outcome.made.caps.tolist() == without.caps.tolist()


PROPERTIES = [
    a_second_plan_is_empty,
    priority_alone_moves_no_watts,
    a_budget_is_over_only_with_everyone_at_their_lowest,
    no_watt_is_idle,
    no_cap_rises_under_a_budget_that_ends_over,
    a_dead_node_is_never_raised,
    caps_are_in_range_and_no_higher_than_requested,
    budgets_are_reported_as_they_are,
    actions_are_exactly_the_changes,
    actions_name_the_right_group,
    an_admitted_request_stands_as_written,
    a_newcomer_gets_its_floor,
    nobody_is_lowered_for_a_rejected_group,
]


def hold_properties(steps):
    for played in playable(steps):
        outcome = Outcome(*played)
        for holds in PROPERTIES:
            holds(outcome)


def compare_with_reference(steps):
    memory = Memory()
    for step, before, made, after in playable(steps):
        outcome = Outcome(step, before, made, after)
        memory = Pass(step.specs, memory, step.now, outcome.began).run(rebalance=step.rebalance)
        assert outcome.held == memory.held
        assert {
            name for name, group in made.groups.items() if group.reason and group.status != "inactive"
        } == memory.refused
        written = memory.grants | {chip: min(memory.grants[chip], outcome.began[chip]) for chip in outcome.dead}
        pairs = {chip: (outcome.caps[chip], written[chip]) for chip in outcome.caps.keys() - outcome.fixed}
        differences = {chip: (planned, expected) for chip, (planned, expected) in pairs.items() if planned != expected}
        assert not differences, differences


def own_fills(slots):
    return patch.object(batching, "SLOTS_FOR_OWN_FILLS", slots)


def without_contention(step):
    specs = deepcopy(step.specs)
    specs.pop("LoadTarget/grid", None)
    for spec in specs.values():
        for limited in [*spec.get("elements", []), *filter(None, [spec.get("aggregate")])]:
            limited["limit"] = 1_000_000
    return replace(step, specs=specs)


def hurry_changes_nothing(steps):
    def results():
        return [(made.ledger, made.actions) for _, _, made, _ in playable(map(without_contention, steps))]

    careful = results()
    with own_fills(0):
        assert results() == careful


@seeded(70)
@given(stories())
def test_the_properties_hold(steps):
    hold_properties(steps)


@seeded(70)
@given(stories(MODELLED))
def test_plans_equal_the_step_by_step_reference(steps):
    compare_with_reference(steps)


@pytest.mark.parametrize("slots", [0, 20])
@seeded(20)
@given(stories())
def test_the_properties_hold_where_a_plan_cannot_afford_a_fill_for_each_request(slots, steps):
    with own_fills(slots):
        hold_properties(steps)


@seeded(20)
@given(stories())
def test_without_contention_sharing_fills_changes_nothing(steps):
    hurry_changes_nothing(steps)
