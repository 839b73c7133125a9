"""Work out exactly how much of each node's load each element carries, normally and with one element lost."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, MutableMapping, Set
from dataclasses import dataclass
from fractions import Fraction
from itertools import compress
from math import floor, lcm
from typing import NamedTuple

import numpy as np

from reconciler.model.layout import Ints, Mask
from reconciler.model.site import Site
from reconciler.model.units import exact, plain

Exact = int | Fraction
Shares = dict[str, Exact]
"""For one watt drawn somewhere, the load that it puts on each element."""
LoadSource = str | tuple[str, ...]
"""Where watts are drawn: an element (its static load), or the nodes that have these parents."""

# With more loss cases than this, those that change nothing for an element are not listed for it.
MOST_CASES_LISTED = 8


class BudgetRow(NamedTuple):
    """One element in one case. Its load is `(base + the weighted caps) / scale`, and the weights are whole."""

    name: str
    element: str
    scale: int
    base: Exact
    room: int
    """What the weighted caps may add up to, under its rating."""
    rating: float
    lost: str = ""
    """The element that is lost in this case, if any."""

    def room_under(self, limit: Exact) -> int:
        return floor(limit * self.scale - self.base)


@dataclass(frozen=True, eq=False)
class PowerGraph:
    rows: list[BudgetRow]
    """The normal case of every element first, in the order of `Site.elements`."""
    row_of: dict[str, int]
    implied: list[tuple[str, int]]
    """Loss cases in which an element carries what it normally does: the element lost, and that normal row."""
    wiring: Ints
    """For each node, its set of parents. The last is for nodes that are not counted, and has no entries."""
    starts: Ints
    """For each set of parents, where its entries start."""
    entry_rows: Ints
    entry_weights: list[int]
    drawing: Mask
    """Nodes that are neither offline nor cut off from power."""
    dead: Mask
    """Nodes that are not offline themselves, but all of whose power comes through offline elements."""
    counted: Mask
    """Nodes in the budgets: those drawing, and dead ones with a real driver, which may be running after all."""
    node_base: list[Exact]
    """Each node's overhead and memory."""


class _LoadFlow:
    """How load travels up to the roots while an element is lost.

    Load passes through a dead element only where it has no live one to go to, which is the case for a dead node.
    """

    def __init__(self, site: Site, dead: Set[str], carried: MutableMapping[str, Shares | None]) -> None:
        self._site, self.dead = site, dead
        self.carried = carried
        self._above: dict[tuple[str, ...], Shares | None] = {(): {}}

    def trace(self, elements: Iterable[str], lost: str | None) -> None:
        for name in elements:
            above = None if name == lost else self.above(self._site.elements[name].parents)
            self.carried[name] = None if above is None else {name: 1, **above}

    def above(self, parents: tuple[str, ...]) -> Shares | None:
        """None where the loss leaves no parent."""
        if parents not in self._above:
            feeding = [parent for parent in parents if parent not in self.dead] or parents
            live = [(parent, shares) for parent in feeding if (shares := self.carried[parent]) is not None]
            total: Shares = {}
            for parent, shares in live:
                efficiency = self._site.elements[parent].efficiency
                part = 1 if len(live) == efficiency == 1 else 1 / (len(live) * exact(efficiency))
                for element, share in shares.items():
                    total[element] = total[element] + share * part if element in total else share * part
            self._above[parents] = total if live else None
        return self._above[parents]

    def of(self, source: LoadSource) -> Shares:
        return (self.carried[source] if isinstance(source, str) else self.above(source)) or {}


def exact_number(number: float) -> Exact:
    """As `exact`, but an int stays one, which is many times quicker to compute with."""
    return number if isinstance(number, int) else exact(number)


def budget_name(element: str, lost: str) -> str:
    return f"{element} without {lost}" if lost else element


def nodes_under(site: Site, elements: Iterable[str]) -> Mask:
    """For each node, whether any of these elements carries some of its load."""
    graph = graph_of(site)
    entries = np.isin(graph.entry_rows, [graph.row_of[name] for name in elements])
    return np.isin(graph.wiring, np.repeat(np.arange(len(graph.starts) - 1), np.diff(graph.starts))[entries])


def graph_of(site: Site) -> PowerGraph:
    return site.cache.get(site, _build)


def _build(site: Site) -> PowerGraph:
    nodes, dead = site.nodes.values(), site.dead_elements
    normal = _LoadFlow(site, dead, {})
    normal.trace(site.elements, None)
    offline = np.array([node.offline for node in nodes], dtype=bool)
    cut_off = [bool(dead and node.parents) and dead.issuperset(node.parents) for node in nodes]
    counted = [not node.offline and (not is_dead or node.real) for node, is_dead in zip(nodes, cut_off, strict=True)]

    bases = {name: exact_number(model.overhead) + exact_number(model.memory) for name, model in site.models.items()}
    node_watts: dict[LoadSource, Exact] = {}
    for node in compress(nodes, counted):
        node_watts[node.parents] = node_watts.get(node.parents, 0) + bases[node.model]
    wirings = {parents: number for number, parents in enumerate(node_watts)}
    in_use = {name for parents in wirings for name in normal.of(parents)} if dead else set()
    watts: dict[LoadSource, Exact] = {
        name: 0 if name in dead else exact_number(element.static_load)
        for name, element in site.elements.items()
        if name not in dead or name in in_use
    }
    watts |= node_watts

    carries: dict[str, dict[LoadSource, Exact]] = {name: {} for name in site.elements}
    for source in watts:
        for element, share in normal.of(source).items():
            carries[element][source] = share

    cases = [(name, "", sources) for name, sources in carries.items()]
    row_of = {name: row for row, name in enumerate(site.elements)}
    implied: list[tuple[str, int]] = []
    for lost in (loss_cases := site.loss_cases):
        changed = _without(site, lost, normal, carries, watts)
        for name in site.elements if len(loss_cases) <= MOST_CASES_LISTED else sorted(changed):
            if changed.get(name):
                cases.append((name, lost, changed[name]))
            elif name not in changed and carries[name]:
                implied.append((lost, row_of[name]))

    rows: list[BudgetRow] = []
    entries: list[list[tuple[int, int]]] = [[] for _ in range(len(wirings) + 1)]
    for name, lost, sources in cases:
        scale = lcm(*{share.denominator for share in sources.values()})
        base: Exact = 0
        for source, share in sources.items():
            weight = share.numerator * scale // share.denominator
            base += weight * watts[source]
            if source in wirings:
                entries[wirings[source]].append((len(rows), weight))
        rating = exact_number(site.elements[name].limit) * exact_number(site.elements[name].derate)
        room = floor(rating * scale - base)
        rows.append(BudgetRow(budget_name(name, lost), name, scale, base, room, plain(rating), lost))

    wiring = [wirings[node.parents] if counts else len(wirings) for node, counts in zip(nodes, counted, strict=True)]
    return PowerGraph(
        rows=rows,
        row_of=row_of,
        implied=implied,
        wiring=np.array(wiring, dtype=np.int64),
        starts=np.cumsum([0, *map(len, entries)]),
        entry_rows=np.array([row for found in entries for row, _ in found], dtype=np.int64),
        entry_weights=[weight for found in entries for _, weight in found],
        drawing=~offline & ~np.array(cut_off, dtype=bool),
        dead=~offline & np.array(cut_off, dtype=bool),
        counted=np.array(counted, dtype=bool),
        node_base=[bases[node.model] for node in nodes],
    )


def _without(
    site: Site,
    lost: str,
    normal: _LoadFlow,
    carries: dict[str, dict[LoadSource, Exact]],
    watts: dict[LoadSource, Exact],
) -> dict[str, dict[LoadSource, Exact]]:
    """What each element carries with one lost, for those where that differs. A dead one carries nothing."""
    below = list(carries[lost])
    flow = _LoadFlow(site, normal.dead, ChainMap({}, normal.carried))
    flow.trace((source for source in below if isinstance(source, str)), lost)
    differences: dict[str, dict[LoadSource, Exact]] = defaultdict(dict)
    for source in below:
        if isinstance(source, str) and not watts[source]:
            continue
        before, after = normal.of(source), flow.of(source)
        for element, share in before.items():
            if after.get(element, 0) != share:
                differences[element][source] = after.get(element, 0)
    changed = {
        element: {source: share for source, share in (carries[element] | difference).items() if share}
        for element, difference in differences.items()
    }
    return changed | {source: {} for source in below if isinstance(source, str) and flow.carried[source] is None}
