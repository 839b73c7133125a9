"""Gather interchangeable nodes into bins, and choose the bins that each group is offered."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reconciler.model.layout import Ints
from reconciler.planner.placement.state.gpu_requests import Want
from reconciler.planner.placement.state.placement_state import Arrangement, Board


@dataclass(frozen=True, eq=False)
class Bins:
    nodes: list[list[int]]
    """A bin of several nodes takes only replicas that fill a node."""
    of_node: dict[int, int]
    offered: dict[Want, list[int]]
    complete: bool
    """Every group is offered every bin that it could use."""


def bins_for(
    board: Board, wants: Sequence[Want], had: Arrangement, now: Arrangement, short: Ints, pairs: int, turn: int
) -> Bins:
    """The board is without these groups. Each is offered where it is and was, and its share of `pairs` more bins,
    up to half of them where a rule is `short` now."""
    position = board.stock.layout.position
    replicated = [want for want in wants if want.resource]
    used = {want: {position[node] for node in (*had[want], *now[want], *want.group.members)} for want in wants}
    groups = _alike(board, wants, had, now)
    in_use = set().union(*used.values())
    by_node = any(mix.rule.scope == "node" for mix in board.mixes)
    fills = {want: _fills_nodes(board, want) for want in replicated}
    apart = sum(want.most for want in replicated if by_node or not fills[want])
    nodes: list[list[int]] = []
    for alike in groups:
        alike.sort(key=lambda node: node not in in_use)
        single = max(apart, sum(node in in_use for node in alike)) if apart or by_node else 0
        nodes += [[node] for node in alike[:single]]
        if alike[single:] and not by_node:
            nodes.append(alike[single:])
    of_node = {node: number for number, members in enumerate(nodes) for node in members}

    first = np.array([members[0] for members in nodes], dtype=np.int64)
    counts = np.array([len(members) for members in nodes], dtype=np.int64)
    order = np.lexsort((board.rank[first], -counts, -short[first]))
    wanting = short[first] > 0
    # Only a complete model can prove an answer best, which is worth a somewhat larger one.
    share = len(nodes) if len(nodes) * len(replicated) <= 3 * pairs else max(pairs // len(replicated), 4)
    offered, complete = {}, True
    for number, want in enumerate(replicated):
        free, sizes = board.free[want.resource or ""][first], want.sizes[first]
        fits = want.open[first] & (free >= sizes) & ((counts == 1) | fills[want])
        usable = order[fits[order]]
        if len(usable) > share:
            offset, complete = number * 7 + turn * 3, False
            chosen = _strided(usable[wanting[usable]], share // 2, offset)
            others = usable[~np.isin(usable, chosen)]
            usable = np.concatenate((chosen, _strided(others, share - len(chosen), offset)))
        offered[want] = sorted({*usable.tolist(), *(of_node[node] for node in used[want])})
    return Bins(nodes, of_node, offered, complete)


def _strided(bins: Ints, count: int, offset: int) -> Ints:
    """So that between them the groups cover every bin, and each sees good bins and poor ones."""
    return bins if len(bins) <= count else bins[(offset + np.arange(count) * len(bins) // count) % len(bins)]


def _fills_nodes(board: Board, want: Want) -> bool:
    """Whether a replica leaves nothing on its node for anyone else."""
    everything = sum(board.stock.units.values())
    return bool(np.equal(want.sizes, everything)[board.stock.units[want.resource or ""] * want.open > 0].all()) and all(
        want.sizes[node] == sum(units[node] for units in board.stock.units.values())
        for node in map(board.stock.layout.position.__getitem__, want.had)
    )


def shortfall(board: Board) -> Ints:
    """For each node, how many groups the MIN rules lack there."""
    short = np.zeros(len(board.rank), dtype=np.int64)
    for mix in board.mixes:
        if not mix.at_most:
            short += np.append(mix.violations(), 0)[mix.item_of]
    return short


def _alike(board: Board, wants: Sequence[Want], had: Arrangement, now: Arrangement) -> list[list[int]]:
    """Nodes that no rule, budget, selector or incumbent tells apart."""
    layout = board.stock.layout
    masks = {want.open.tobytes(): want.open for want in wants if want.resource}
    relevant = np.zeros(len(layout.nodes), dtype=bool)
    for mask in masks.values():
        relevant |= mask
    relevant &= sum(board.free.values()) > 0
    marks: dict[int, list[object]] = defaultdict(list)
    for want in wants:
        for name in (*had[want], *now[want], *want.group.members):
            relevant[layout.position[name]] = True
        for name, indexes in had[want].items():
            marks[layout.position[name]].append((want.name, indexes))
        for name in want.group.members:
            marks[layout.position[name]].append(name)

    nodes = np.flatnonzero(relevant)
    columns: list[Ints] = [board.kind_of, board.rank, *board.free.values(), *(mask * 1 for mask in masks.values())]
    columns += [
        np.append(mix.limits, -1)[mix.item_of] if mix.rule.scope == "node" else mix.item_of for mix in board.mixes
    ]
    found: dict[object, list[int]] = defaultdict(list)
    for node, row in zip(nodes.tolist(), np.stack(columns, axis=1)[nodes].tolist(), strict=True):
        others = frozenset(board.holders.get(node, ()))
        found[(*row, board.wiring.above(node), others, node in board.named, *marks.get(node, ()))].append(node)
    return list(found.values())


def deal(
    bins: Bins,
    kept: Mapping[tuple[Want, int], int],
    added: Mapping[tuple[Want, int], int],
    had: Arrangement,
    board: Board,
) -> None:
    """Turn counts into GPUs on the board, incumbents first."""
    layout = board.stock.layout
    for (want, number), count in kept.items():
        mine = {
            name: had[want][name] for node in sorted(bins.nodes[number]) if (name := layout.nodes[node]) in had[want]
        }
        for name, indexes in want.first(board.stock, mine, count).items():
            board.put(want, layout.position[name], indexes)
    for (want, number), count in added.items():
        free = board.free[want.resource or ""]
        for node in sorted(bins.nodes[number]):
            if here := min(count, int(free[node] // want.sizes[node])):
                board.put(want, node, board.with_replicas(want, node, here))
                count -= here
