"""Place one group's replicas one at a time, each on the best node, disturbing nobody."""

from dataclasses import dataclass, field

import numpy as np

from reconciler.model.layout import Floats, Ints, Mask
from reconciler.planner.placement.state.gpu_requests import Want
from reconciler.planner.placement.state.placement_state import Board


@dataclass(eq=False)
class Obstacles:
    """What ruled out nodes that had the GPUs."""

    rules: dict[str, None] = field(default_factory=dict)
    budgets: dict[int, None] = field(default_factory=dict)


def room_for(board: Board, want: Want) -> int:
    """How many more replicas the free GPUs would hold."""
    return int((board.free[want.resource or ""][want.open] // want.sizes[want.open]).sum())


def place(board: Board, want: Want, obstacles: Obstacles, *, packed: bool) -> bool:
    """Bring a group up to its required replicas. Where that fails, the caller undoes what was placed.

    `packed` leaves the most room under the MAX rules for others, whatever the goals lose by it.
    """
    missing = want.least - want.replicas(board.stock, board.holding(want))
    if missing <= 0:
        return True
    if room_for(board, want) < missing:
        return False
    free = board.free[want.resource or ""]
    nodes = np.flatnonzero(want.open & (free >= want.sizes))
    named = np.isin(nodes, list(board.named)) if board.named else np.zeros(len(nodes), dtype=bool)
    sizes, rank, kinds = want.sizes[nodes], board.rank[nodes], board.kind_of[nodes]
    unpowered, cramped = np.zeros((2, len(nodes)), dtype=bool)
    room = board.room_of(want)
    while missing:
        left = free[nodes]
        barred, mending, cost, crowding = _by_the_rules(board, want, nodes, left // sizes, missing, obstacles)
        best = np.flatnonzero((left >= sizes) & ~unpowered & ~barred)
        if not len(best):
            return False
        for key in (named, mending, *((crowding, cost) if packed else (cost, crowding)), cramped, rank, left):
            values = key[best]
            best = best[values == values.min()]
        at, node = best[0], int(nodes[best[0]])
        indexes = board.with_replicas(want, node)
        holders = board.holders[node] | {want: indexes}
        alike = (kinds == kinds[at]) & (left == left[at])
        if (row := room.lacking(node, holders)) is not None:
            unpowered |= alike & board.wiring.under(row)[nodes]
            obstacles.budgets[row] = None
            board.power_mattered = True
        elif not cramped[at] and (row := board.comfort.lacking(node, holders)) is not None:
            cramped |= alike & board.wiring.under(row)[nodes]
        else:
            board.put(want, node, indexes)
            missing -= 1
    return True


def _by_the_rules(
    board: Board, want: Want, nodes: Ints, fits: Ints, missing: int, obstacles: Obstacles
) -> tuple[Mask, Ints, Floats, Floats]:
    """For one more replica on each node: barred by a constraint; the change to constraints; to goals; and how much
    it would use up of what the MAX rules still allow."""
    barred, mending = np.zeros(len(nodes), dtype=bool), np.zeros(len(nodes), dtype=np.int64)
    cost, crowding = np.zeros((2, len(nodes)))
    for mix in board.mixes:
        new, under = mix.newcomer(want, nodes)
        if mix.at_most:
            # Entering an item is dear, so share that among the replicas that could follow.
            items = mix.item_of[nodes] + 1
            followers = np.clip(np.bincount(items, fits)[items], 1, missing)
            crowding += new / followers
            if not mix.binding:
                cost += mix.rule.weight * (new & (under <= 0)) / followers
            elif (full := new & (under <= 0) & (fits > 0)).any():
                barred |= full
                obstacles.rules[mix.name] = None
        elif mix.binding:
            mending -= new & (under > 0)
        else:
            cost -= mix.rule.weight * (new & (under > 0))
    return barred, mending, cost, crowding
