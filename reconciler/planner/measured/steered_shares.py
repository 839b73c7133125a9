"""Share steals and givebacks among the groups as if none of them had been steered.

A fill takes from the GPU that is highest on its rung and gives to the lowest. Steering can leave a throttled group
with some GPUs at the top and others at the bottom, so that it would be first to lose and first to gain. The power is
therefore shared again with those GPUs made even, and each total that comes of it is spread as it was steered.
Where steering has just ended they are left even, since that is no request for more.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from reconciler.model.layout import Ints
from reconciler.model.ledger import GroupRecord
from reconciler.model.site import Holding
from reconciler.planner.budgets.power_graph import graph_of
from reconciler.planner.inputs.plan_inputs import PlanInputs
from reconciler.planner.power.grants import give_back
from reconciler.planner.power.state import PowerState

SharePower = Callable[[PlanInputs, Mapping[str, Holding], Mapping[str, GroupRecord]], PowerState]


def with_fair_shares(inputs: PlanInputs, power: PowerState, share_power: SharePower) -> PowerState:
    claims, grants, devices = power.claims, power.grants, inputs.devices
    records = (inputs.records.get(group.name) for group in claims.groups)
    were_steered = [number for number, record in enumerate(records) if record and record.steering_stamp]
    if not were_steered or inputs.options.rebalance or grants.over().any():
        return power
    table, ladder = devices.table, grants.ladder
    steered, ended = (
        [slots for slots in _alike(inputs, power, groups) if (table.grant[slots] < table.request[slots]).any()]
        for groups in (claims.steered.keys(), were_steered - claims.steered.keys())
    )
    if all(np.array_equal(grants.caps[slots], table.grant[slots]) for slots in steered + ended):
        return power
    grant, request = table.grant.copy(), table.request.copy()
    for slots in steered + ended:
        least, most = devices.minimum[slots], devices.maximum[slots]
        request[slots] = _between(least, most, int(request[slots].sum()), ladder.step)
        grant[slots] = _between(least, request[slots], int(grant[slots].sum()), ladder.step)
    even = replace(inputs, devices=replace(devices, table=replace(table, grant=grant, request=request)))
    wanted = {group.name: gpus for group, gpus in zip(claims.groups, claims.wanted, strict=True)}
    fair = share_power(even, wanted, inputs.records)
    if fair.rejections.keys() != power.rejections.keys() or not np.array_equal(fair.claims.held, claims.held):
        return power

    caps = fair.grants.caps.copy()
    for slots in steered:
        total, before = int(caps[slots].sum()), table.grant[slots]
        floor = np.minimum(np.maximum(ladder.floor[slots], grants.shared_minimum[slots]), before)
        if total >= before.sum():
            caps[slots] = _between(before, ladder.request[slots], total, ladder.step)
        elif total >= floor.sum():
            caps[slots] = _between(floor, before, total, ladder.step)
    caps = grants.bounded(np.minimum(caps, ladder.request))
    if grants.budgets.over(grants.budgets.load_of(caps)).any():
        return power
    grants = replace(grants, stolen_for=fair.grants.stolen_for, causes=fair.grants.causes)
    grants.set(caps)
    give_back(grants)
    return replace(power, grants=grants)


def _alike(inputs: PlanInputs, power: PowerState, groups: Collection[int]) -> list[Ints]:
    """These groups' GPUs, in sets of one group that count alike in every budget. None whose members changed."""
    claims, devices = power.claims, inputs.devices
    same = [number for number in groups if inputs.records[claims.groups[number].name].gpus == claims.wanted[number]]
    apart = (devices.fixed | devices.layout.is_cpu | power.grants.pinned)[claims.slot] | claims.listed
    places = np.flatnonzero(np.isin(claims.group_of, same) & ~apart)
    slots = claims.slot[places]
    wiring = graph_of(inputs.site).wiring[devices.layout.node_of[slots]]
    keys = np.stack((claims.group_of[places], claims.policy_of[places], wiring))
    order = np.lexsort(keys)
    return np.split(slots[order], np.flatnonzero(np.diff(keys[:, order]).any(axis=0)) + 1)


def _between(low: Ints, high: Ints, total: int, step: int) -> Ints:
    """Values that add up to the total, each about as far from low to high as the others."""
    room = high - low
    share = low + room * int(np.clip(total - low.sum(), 0, room.sum())) // max(int(room.sum()), 1)
    values = np.maximum(share // step * step, low)
    more = np.minimum(values // step * step + step, high) - values
    spread: Ints = values + np.clip(total - values.sum() - (np.cumsum(more) - more), 0, more)
    return spread
