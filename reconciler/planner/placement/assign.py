"""Work out which GPUs each group is to hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain

from reconciler.model.diagnostics import Diagnostic, Refusal, error, info
from reconciler.model.layout import Mask
from reconciler.model.ledger import GroupRecord, GroupStatus
from reconciler.model.site import Holding, Site
from reconciler.planner.placement import diversity
from reconciler.planner.placement.quota import Guarantees, guarantees_at, type_words
from reconciler.planner.placement.result import Seating
from reconciler.planner.placement.serving.fitting import Fitting
from reconciler.planner.placement.serving.greedy import Obstacles
from reconciler.planner.placement.serving.reclaim import Tally
from reconciler.planner.placement.serving.request_queue import Serving
from reconciler.planner.placement.solver.search import Search
from reconciler.planner.placement.state.capacity import Stock, stock_of
from reconciler.planner.placement.state.gpu_requests import Want, wants_of
from reconciler.planner.placement.state.placement_state import Board
from reconciler.planner.placement.waiting_reasons import moves_of, why_waiting
from reconciler.planner.power.grants import meet_limits
from reconciler.planner.power.sharing import Situation, start

_UNPROVEN = info(
    "not-proven-best", "this placement meets every constraint, but the bounded search did not prove it the best"
)


@dataclass(eq=False)
class Lessons:
    """What the power step has turned down in earlier rounds of this plan."""

    banned: dict[str, Mask] = field(default_factory=dict)
    frozen: set[str] = field(default_factory=set)
    verdicts: dict[str, tuple[GroupStatus, str]] = field(default_factory=dict)
    ceded: dict[str, list[tuple[str, Mask]]] = field(default_factory=dict)
    """For a group: those served after it that took its power, each with the nodes that it must leave."""

    def closed(self) -> dict[str, Mask]:
        closed = dict(self.banned)
        for name, nodes in chain.from_iterable(self.ceded.values()):
            closed[name] = nodes | closed.get(name, nodes)
        return closed


def assign(situation: Situation, lessons: Lessons) -> tuple[Seating, bool]:
    """The seating, and whether power had any say in it."""
    site, stock = situation.site, stock_of(situation.site)
    guarantees, closed = guarantees_at(site, situation.now), lessons.closed()
    wants = wants_of(situation, closed)
    denied = {name: why for name, want in wants.items() if (why := _denial(want, guarantees))}
    running = _running(site, stock, wants, guarantees)
    jobs = {name: group.members for name, group in site.groups.items() if group.job}

    held = {name: situation.records[name].gpus for name in jobs.keys() & situation.records.keys()}
    grants = start(
        situation,
        {want.name: holding for want, holding in running.items()} | {n: jobs[n] for n, g in held.items() if g},
        situation.records,
    ).grants
    meet_limits(grants)
    board = Board(situation, grants, running)
    for want in wants.values():
        for node, indexes in (
            want.group.members.items() if want not in running or running[want] != want.group.members else ()
        ):
            board.named[stock.layout.position[node]].update(indexes)
    search = Search(board, dict(running))
    serving = Serving(board, Tally(guarantees), search, Fitting(board, search))
    frozen = {*denied, *lessons.frozen, *(name for name in closed if not wants[name].resource)}
    serving.serve(wants.values(), {wants[name] for name in frozen})

    turned_away: dict[str, tuple[GroupStatus, str]] = {name: ("denied", why) for name, why in denied.items()}
    wanted = dict(jobs)
    for name, want in wants.items():
        holding = dict(sorted(board.holding(want).items()))
        satisfied = want.satisfied_by(stock, holding)
        if holding or (satisfied and name not in denied):
            wanted[name] = holding
        if not satisfied and name not in denied:
            waits = serving.waiting.get(want)
            learnt = lessons.verdicts.get(name)
            turned_away[name] = (
                learnt
                if learnt and want not in serving.preempted
                else ("waiting", why_waiting(serving, want, waits or Obstacles()))
            )
    _check(
        site,
        {want.name: holding for want, holding in running.items()},
        {want.name for want in serving.preempted},
        wanted,
    )

    records = dict(situation.records)
    for name, want in wants.items():
        if name in records and records[name].gpus and want not in search.running:
            records[name] = GroupRecord("waiting", {}, records[name].bundle, records[name].inherited)
    moves = list(moves_of(serving, wants, situation.records, denied))
    diagnostics: list[Diagnostic] = [] if search.proven and not closed else [_UNPROVEN]
    served = [want.name for want in serving.served]
    reclaimers = {winner.name for winner, _ in serving.preempted.values()}
    required = {name: _required(stock, want, wanted.get(name, {})) for name, want in wants.items()}
    return Seating(wanted, records, turned_away, moves, diagnostics, served, reclaimers, required), board.power_mattered


def _required(stock: Stock, want: Want, holding: Holding) -> Holding | None:
    optional = want.resource and want.replicas(stock, holding) > want.least
    return want.first(stock, holding, want.least) if optional else None


def _denial(want: Want, guarantees: Guarantees) -> str | None:
    unlisted = sorted(want.needs.keys() - guarantees.get(want.tenant, {}).keys()) if want.tenant else []
    if not unlisted:
        return None
    return f"no allocation in force gives tenant {want.tenant} access to {' or '.join(map(type_words, unlisted))}"


def _running(site: Site, stock: Stock, wants: Mapping[str, Want], guarantees: Guarantees) -> dict[Want, Holding]:
    """What each group keeps of what it holds, before any request is served."""
    running = {}
    taken: dict[tuple[str, int, str], int] = {}
    for want in sorted(wants.values(), key=lambda want: (want.since, want.name)):
        holding = want.had
        if want.resource:
            holding = want.first(stock, holding, want.most if site.diversity else want.least)
        if want.tenant and stock.use(holding, want.resource).keys() - guarantees.get(want.tenant, {}).keys():
            continue
        # A GPU that has been sliced anew may no longer hold all that it did; the oldest groups stay.
        holding = {node: held for node, held in holding.items() if _takes(stock, want, node, held, taken)}
        if holding:
            running[want] = holding
    return running


def _takes(
    stock: Stock, want: Want, node: str, indexes: tuple[int, ...], taken: dict[tuple[str, int, str], int]
) -> bool:
    position = stock.layout.position[node]
    if not stock.nodes[position].mig:
        return True
    after: dict[tuple[str, int, str], int] = {}
    for resource, count in stock.takes(position, want.resource).items():
        for key in ((node, index, resource) for index in indexes):
            after[key] = after.get(key, taken.get(key, 0)) + count
    fits = all(count <= stock.offers[position][resource] for (_, _, resource), count in after.items())
    if fits:
        taken.update(after)
    return fits


def _check(site: Site, before: Mapping[str, Holding], victims: set[str], after: Mapping[str, Holding]) -> None:
    """Hold the result to the constraints, counted by code that shares nothing with the search."""
    released = {name: holding for name, holding in before.items() if name not in victims}
    for name, rule in site.diversity.items():
        if rule.mode == "constraint":
            allowed = diversity.violations(site, rule, before if rule.bound == "MAX" else released)
            if worse := [
                item for item, count in diversity.violations(site, rule, after).items() if count > allowed[item]
            ]:
                message = f"the placement found would worsen constraint {name} at {worse[0]}, which is a bug"
                raise Refusal([error("placement", message)])
