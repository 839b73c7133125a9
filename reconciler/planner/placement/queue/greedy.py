"""Place one group's replicas one at a time, each on the best free node, without moving any other group."""

from dataclasses import dataclass, field

import numpy as np

from reconciler.model.layout import Floats, Ints, Mask
from reconciler.planner.placement.tracking.gpu_requests import GpuRequest
from reconciler.planner.placement.tracking.placement_state import PlacementState


@dataclass(eq=False)
class Obstacles:
    """What ruled out nodes that had the GPUs."""

    rules: dict[str, None] = field(default_factory=dict)
    budgets: dict[int, None] = field(default_factory=dict)


def replicas_that_fit(state: PlacementState, request: GpuRequest) -> int:
    """How many more replicas the free GPUs would hold."""
    return int((state.free[request.resource or ""][request.open] // request.sizes[request.open]).sum())


def place(state: PlacementState, request: GpuRequest, obstacles: Obstacles, *, packed: bool) -> bool:
    """Bring a group up to its required replicas. Where that fails, the caller undoes what was placed.

    `packed` leaves the most room under the MAX rules for others, whatever the goals lose by it.
    """
    missing = request.min_replicas - request.replicas(state.capacity, state.holding(request))
    if missing <= 0:
        return True
    if replicas_that_fit(state, request) < missing:
        return False
    free = state.free[request.resource or ""]
    nodes = np.flatnonzero(request.open & (free >= request.sizes))
    named = np.isin(nodes, list(state.named)) if state.named else np.zeros(len(nodes), dtype=bool)
    sizes, rank, kinds = request.sizes[nodes], state.rank[nodes], state.kind_of[nodes]
    unpowered, cramped = np.zeros((2, len(nodes)), dtype=bool)
    room = state.headroom_for(request)
    while missing:
        left = free[nodes]
        barred, mending, cost, crowding = _by_the_rules(state, request, nodes, left // sizes, missing, obstacles)
        best = np.flatnonzero((left >= sizes) & ~unpowered & ~barred)
        if not len(best):
            return False
        for key in (named, mending, *((crowding, cost) if packed else (cost, crowding)), cramped, rank, left):
            values = key[best]
            best = best[values == values.min()]
        at, node = best[0], int(nodes[best[0]])
        indexes = state.with_replicas(request, node)
        holders = state.holders[node] | {request: indexes}
        alike = (kinds == kinds[at]) & (left == left[at])
        if (row := room.lacking(node, holders)) is not None:
            unpowered |= alike & state.wiring.under(row)[nodes]
            obstacles.budgets[row] = None
            state.power_mattered = True
        elif not cramped[at] and (row := state.headroom_at_requests.lacking(node, holders)) is not None:
            cramped |= alike & state.wiring.under(row)[nodes]
        else:
            state.put(request, node, indexes)
            missing -= 1
    return True


def _by_the_rules(
    state: PlacementState, request: GpuRequest, nodes: Ints, fits: Ints, missing: int, obstacles: Obstacles
) -> tuple[Mask, Ints, Floats, Floats]:
    """For one more replica on each node: barred by a constraint; the change to constraints; to goals; and how much
    it would use up of what the MAX rules still allow."""
    barred, mending = np.zeros(len(nodes), dtype=bool), np.zeros(len(nodes), dtype=np.int64)
    cost, crowding = np.zeros((2, len(nodes)))
    for counter in state.diversity_counters:
        new, under = counter.newcomer(request, nodes)
        if counter.at_most:
            # Entering an item is dear, so share that among the replicas that could follow.
            items = counter.item_of[nodes] + 1
            followers = np.clip(np.bincount(items, fits)[items], 1, missing)
            crowding += new / followers
            if not counter.binding:
                cost += counter.rule.weight * (new & (under <= 0)) / followers
            elif (full := new & (under <= 0) & (fits > 0)).any():
                barred |= full
                obstacles.rules[counter.name] = None
        elif counter.binding:
            mending -= new & (under > 0)
        else:
            cost -= counter.rule.weight * (new & (under > 0))
    return barred, mending, cost, crowding
