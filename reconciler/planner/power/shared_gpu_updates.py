"""Shared-GPU updates: clamp `gpuLimits` to the group's pool, and check them against the topology."""

from dataclasses import dataclass

import numpy as np

from reconciler.model.layout import Ints
from reconciler.model.site import Holding
from reconciler.model.units import format_watts
from reconciler.planner.budgets.group_budgets import pool_limit, pooled
from reconciler.planner.inputs.devices import DeviceStates
from reconciler.planner.power.claims import Claims, places_of
from reconciler.planner.power.grants import Grants


@dataclass(frozen=True, eq=False)
class SharedGpuUpdate:
    requests: Ints
    """For each of the group's claims."""
    slots: Ints
    """GPUs that the group already holds, which go straight to their new caps."""
    caps: Ints
    slot_requests: Ints
    slot_floors: Ints
    increases: bool
    """Some value is above its GPU's admitted request."""


def clamped(claims: Claims, devices: DeviceStates, group: int, admitted: Ints, granted: Ints) -> Ints | None:
    """The group's requests with every increase over `admitted` scaled to fit its pool; None if no fraction fits."""
    mine = claims.of(group)
    written, listed, inside = claims.request[mine], claims.listed[mine], pooled(claims, devices, mine)
    increase = np.maximum(written - admitted, 0) * (listed & inside)
    taken = np.minimum(written, np.where(listed, admitted, granted))
    spare = int(pool_limit(claims.share[mine][inside].sum())) - int(taken[inside].sum())
    if int(increase.sum()) <= max(spare, 0):
        return written.copy()
    if spare < 0:
        return None
    scaled: Ints = written - increase + increase * spare // increase.sum()
    return scaled


def update_for(claims: Claims, grants: Grants, group: int) -> SharedGpuUpdate | str:
    """A group's pending update, or why it is rejected."""
    mine, budgets = claims.of(group), grants.budgets
    slots, held = claims.slot[mine], claims.held[mine]
    admitted, granted = (np.where(held, w[slots], claims.target[mine]) for w in (grants.ladder.request, grants.caps))
    admitted = np.where(held & claims.shared[mine] & claims.updating[mine], claims.own_before_update(mine), admitted)
    increased = claims.listed[mine] & (claims.request[mine] > admitted)
    requests, pool = clamped(claims, grants.devices, group, admitted, granted), f"pool:{claims.groups[group].name}"
    if requests is None:
        return f"its gpuLimits exceed {pool} even with every increase left out"
    if (strict := claims.groups[group].spec.strict) and (requests < claims.request[mine]).any():
        return f"its gpuLimits exceed {pool}, and those of a strict group are never clamped"
    moved = held & claims.updating[mine]
    others, others_floor = _asked_by_others(claims, grants, group)
    if np.array_equal(np.maximum(requests, others)[moved], grants.ladder.request[slots[moved]]):
        moved[:] = False
    slots, own = slots[moved], requests[moved]
    asked = np.maximum(own, others[moved])
    floors = np.maximum(np.minimum(claims.floor[mine][moved], own), others_floor[moved])
    # What is no increase stays at a throttled grant, unless a strict group asks for more and so must have it all.
    at_once = claims.listed[mine] if strict and increased.any() else requests > admitted
    kept = np.minimum(asked, grants.caps[slots])
    caps = grants.bounded(np.where((at_once & claims.listed[mine])[moved], np.maximum(own, kept), kept), slots)

    entries = budgets.entries_for(slots)
    added = budgets.load_of(caps - grants.caps[slots], entries)
    for row in np.flatnonzero(budgets.over(grants.used + added) & (added > 0)).tolist():
        budget = budgets.sum_at(row)
        if budget is None or budget.kind != "pool":
            where = budget.name if budget else f"device:{budgets.rows[row].name}"
            excess = format_watts(budgets.excess(row, grants.used + added))
            return f"shared-GPU update violates topology constraint at {where} (it would be {excess} over)"
    return SharedGpuUpdate(requests, slots, caps, asked, floors, bool(increased.any()))


def _asked_by_others(claims: Claims, grants: Grants, group: int) -> Ints:
    """Two rows: for each of a group's claims, the standing request and floor of those who share its GPU, or zero."""
    mine = claims.of(group)
    slots, found = claims.slot[mine], np.zeros((2, mine.stop - mine.start), dtype=np.int64)
    if claims.shared[mine].any():
        theirs = np.flatnonzero(claims.shared & claims.held & (claims.group_of != group) & np.isin(claims.slot, slots))
        at, ladder = np.searchsorted(slots, claims.slot[theirs]), grants.ladder
        np.maximum.at(found[0], at, np.minimum(claims.request[theirs], ladder.request[slots[at]]))
        np.maximum.at(found[1], at, np.minimum(claims.floor[theirs], ladder.floor[slots[at]]))
    return found


def limits_of(claims: Claims, devices: DeviceStates, group: int) -> Holding:
    """The requests of the nodes that a group's `gpuLimits` list."""
    listed = claims.groups[group].spec.gpu_limits.keys() & claims.wanted[group].keys()
    return {node: tuple(claims.request[places_of(claims, group, devices, node)].tolist()) for node in sorted(listed)}
