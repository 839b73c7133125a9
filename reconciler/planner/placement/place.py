"""Give the groups their GPUs and their power, so that neither is given without the other."""

from dataclasses import replace

import numpy as np

from reconciler.model.layout import Mask
from reconciler.model.site import Holding
from reconciler.planner.inputs.holdings import less, overlap
from reconciler.planner.placement.assign import Lessons, assign
from reconciler.planner.placement.result import Seating
from reconciler.planner.placement.reuse import stamp_of, unchanged
from reconciler.planner.power.sharing import Power, Situation, share_power

# After this many rounds a group that is turned down for power is no longer offered other nodes.
ROUNDS_WITH_OTHER_NODES = 6


def place_and_power(situation: Situation) -> tuple[Seating, Power]:
    site = situation.site
    active = [group for group in site.groups.values() if group.spec.active]
    if not site.diversity and not any(group.spec.placement or group.spec.tenant for group in active):
        seating: Seating | None = Seating({group.name: group.members for group in active}, dict(situation.records))
    else:
        seating = unchanged(situation)
    if seating:
        return seating, share_power(situation, seating.wanted, seating.records)

    lessons, rounds = Lessons(), 0
    while True:
        seating, power_mattered = assign(situation, lessons)
        power = share_power(situation, seating.wanted, seating.records)
        rounds += 1
        if not _learn(situation, seating, power, lessons, other_nodes=rounds < ROUNDS_WITH_OTHER_NODES):
            break
    failing = bool((situation.devices.unread | situation.devices.stuck).any())
    with_power = power_mattered or failing or bool(power.verdicts or lessons.verdicts)
    return replace(seating, stamp=stamp_of(situation, _holdings(seating, power), with_power=with_power)), power


def _held(seating: Seating, name: str) -> Holding:
    return seating.records[name].gpus if name in seating.records else {}


def _holdings(seating: Seating, power: Power) -> dict[str, Holding]:
    refused = {power.claims.groups[number].name for number in power.verdicts}
    return {
        name: overlap(_held(seating, name), gpus) if name in refused else gpus for name, gpus in seating.wanted.items()
    }


def _learn(situation: Situation, seating: Seating, power: Power, lessons: Lessons, *, other_nodes: bool) -> bool:
    """Note the groups that were given GPUs and then no power. Nobody is to go, move or wait for those."""
    layout, budgets, learnt = situation.devices.layout, power.grants.budgets, False
    for number, verdict in power.verdicts.items():
        group = power.claims.groups[number]
        gained = less(seating.wanted[group.name], _held(seating, group.name))
        if group.job or not gained or group.name in lessons.frozen:
            continue
        learnt = True
        placed = group.spec.placement is not None
        under = np.zeros(len(layout.nodes), dtype=bool)
        under[layout.node_of[budgets.under(np.isin(np.arange(len(budgets.rows)), verdict.budgets[:1]))]] = True
        if other_nodes and (rival := _rival(situation, seating, power, number, under)):
            lessons.ceded.setdefault(group.name, []).append((rival, under))
            budget = budgets.rows[verdict.budgets[0]].name
            lessons.verdicts[rival] = (
                "waiting",
                f"the power under {budget} is needed for {group.name}, which goes first",
            )
            continue
        for name, _ in lessons.ceded.pop(group.name, ()):
            if name not in lessons.banned and name not in lessons.frozen:
                lessons.verdicts.pop(name, None)
        lessons.verdicts[group.name] = "waiting" if placed or verdict.waiting else "rejected", verdict.reason
        if placed and other_nodes and any(under[layout.position[node]] for node in gained):
            lessons.banned[group.name] = under | lessons.banned.get(group.name, under)
        else:
            lessons.frozen.add(group.name)
    return learnt


def _rival(situation: Situation, seating: Seating, power: Power, number: int, under: Mask) -> str | None:
    """Power is given by priority and GPUs by guarantee, so a group that was served later may have taken this one's."""
    claims, position = power.claims, situation.devices.layout.position
    name, strict = claims.groups[number].name, claims.groups[number].spec.strict
    if name not in seating.served:
        return None
    # A placement's floor was allowed for, though not always beside a strict request.
    # Members keep their place in the power step's order, but for a reclaim.
    ahead = {
        group.name
        for at, group in enumerate(claims.groups[:number])
        if at not in power.verdicts
        and (
            strict or (claims.request[claims.of(at)] > claims.floor[claims.of(at)]).any()
            if group.spec.placement
            else name in seating.reclaimers
        )
    }
    for other in reversed(seating.served[seating.served.index(name) :]):
        if other in ahead and any(under[position[node]] for node in less(seating.wanted[other], _held(seating, other))):
            return other
    return None
