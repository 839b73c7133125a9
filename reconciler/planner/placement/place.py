"""Give the groups their GPUs and their power, so that neither is given without the other."""

from dataclasses import replace

import numpy as np

from reconciler.model.layout import Mask
from reconciler.model.site import Holding
from reconciler.planner.inputs.holdings import difference, overlap
from reconciler.planner.placement.assign import PowerRefusals, assign
from reconciler.planner.placement.result import PlacementResult
from reconciler.planner.placement.reuse import reusable_placement, stamp_of
from reconciler.planner.power.sharing import PlanInputs, PowerResult, share_power

# After this many rounds a group that is turned down for power is no longer offered other nodes.
ROUNDS_WITH_OTHER_NODES = 6


def place_and_power(inputs: PlanInputs) -> tuple[PlacementResult, PowerResult]:
    site = inputs.site
    active = [group for group in site.groups.values() if group.spec.active]
    if not site.diversity and not any(group.spec.placement or group.spec.tenant for group in active):
        placed_groups: PlacementResult | None = PlacementResult(
            {group.name: group.members for group in active}, dict(inputs.records)
        )
    else:
        placed_groups = reusable_placement(inputs)
    if placed_groups:
        return placed_groups, share_power(inputs, placed_groups.wanted, placed_groups.records)

    refusals, rounds = PowerRefusals(), 0
    while True:
        placed_groups, power_mattered = assign(inputs, refusals)
        power = share_power(inputs, placed_groups.wanted, placed_groups.records)
        rounds += 1
        if not _learn(inputs, placed_groups, power, refusals, other_nodes=rounds < ROUNDS_WITH_OTHER_NODES):
            break
    failing = bool((inputs.devices.unread | inputs.devices.stuck).any())
    with_power = power_mattered or failing or bool(power.rejections or refusals.rejections)
    return replace(placed_groups, stamp=stamp_of(inputs, _holdings(placed_groups, power), with_power=with_power)), power


def _held(placed_groups: PlacementResult, name: str) -> Holding:
    return placed_groups.records[name].gpus if name in placed_groups.records else {}


def _holdings(placed_groups: PlacementResult, power: PowerResult) -> dict[str, Holding]:
    refused = {power.claims.groups[number].name for number in power.rejections}
    return {
        name: overlap(_held(placed_groups, name), gpus) if name in refused else gpus
        for name, gpus in placed_groups.wanted.items()
    }


def _learn(
    inputs: PlanInputs,
    placed_groups: PlacementResult,
    power: PowerResult,
    refusals: PowerRefusals,
    *,
    other_nodes: bool,
) -> bool:
    """Note the groups that were given GPUs and then no power. Nobody is to go, move or wait for those."""
    layout, budgets, learnt = inputs.devices.layout, power.grants.budgets, False
    for number, rejection in power.rejections.items():
        group = power.claims.groups[number]
        gained = difference(placed_groups.wanted[group.name], _held(placed_groups, group.name))
        if group.job or not gained or group.name in refusals.frozen:
            continue
        learnt = True
        placed = group.spec.placement is not None
        under = np.zeros(len(layout.nodes), dtype=bool)
        under[layout.node_of[budgets.under(np.isin(np.arange(len(budgets.rows)), rejection.budgets[:1]))]] = True
        if other_nodes and (rival := _rival(inputs, placed_groups, power, number, under)):
            refusals.ceded.setdefault(group.name, []).append((rival, under))
            budget = budgets.rows[rejection.budgets[0]].name
            refusals.rejections[rival] = (
                "waiting",
                f"the power under {budget} is needed for {group.name}, which goes first",
            )
            continue
        for name, _ in refusals.ceded.pop(group.name, ()):
            if name not in refusals.banned and name not in refusals.frozen:
                refusals.rejections.pop(name, None)
        refusals.rejections[group.name] = "waiting" if placed or rejection.waiting else "rejected", rejection.reason
        if placed and other_nodes and any(under[layout.position[node]] for node in gained):
            refusals.banned[group.name] = under | refusals.banned.get(group.name, under)
        else:
            refusals.frozen.add(group.name)
    return learnt


def _rival(
    inputs: PlanInputs, placed_groups: PlacementResult, power: PowerResult, number: int, under: Mask
) -> str | None:
    """Power is given by priority and GPUs by guarantee, so a group that was served later may have taken this one's."""
    claims, position = power.claims, inputs.devices.layout.position
    name, strict = claims.groups[number].name, claims.groups[number].spec.strict
    if name not in placed_groups.served:
        return None
    # A placement's floor was allowed for, though not always beside a strict request.
    # Members keep their place in the power step's order, but for a reclaim.
    ahead = {
        group.name
        for at, group in enumerate(claims.groups[:number])
        if at not in power.rejections
        and (
            strict or (claims.request[claims.of(at)] > claims.floor[claims.of(at)]).any()
            if group.spec.placement
            else name in placed_groups.reclaimers
        )
    }
    for other in reversed(placed_groups.served[placed_groups.served.index(name) :]):
        if other in ahead and any(
            under[position[node]] for node in difference(placed_groups.wanted[other], _held(placed_groups, other))
        ):
            return other
    return None
