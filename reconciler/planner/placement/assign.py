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
from reconciler.planner.placement.result import PlacementResult
from reconciler.planner.placement.serving.fitting import RequestFitter
from reconciler.planner.placement.serving.greedy import Obstacles
from reconciler.planner.placement.serving.reclaim import QuotaUsage
from reconciler.planner.placement.serving.request_queue import RequestQueue
from reconciler.planner.placement.solver.search import SolverSearch
from reconciler.planner.placement.state.capacity import GpuCapacity, capacity_of
from reconciler.planner.placement.state.gpu_requests import GpuRequest, gpu_requests_of
from reconciler.planner.placement.state.placement_state import PlacementState
from reconciler.planner.placement.waiting_reasons import moves_of, why_waiting
from reconciler.planner.power.grants import meet_limits
from reconciler.planner.power.sharing import PlanInputs, start

_UNPROVEN = info(
    "not-proven-best", "this placement meets every constraint, but the bounded search did not prove it the best"
)


@dataclass(eq=False)
class PowerRefusals:
    """What the power step has turned down in earlier rounds of this plan."""

    banned: dict[str, Mask] = field(default_factory=dict)
    frozen: set[str] = field(default_factory=set)
    rejections: dict[str, tuple[GroupStatus, str]] = field(default_factory=dict)
    ceded: dict[str, list[tuple[str, Mask]]] = field(default_factory=dict)
    """For a group: those served after it that took its power, each with the nodes that it must leave."""

    def closed(self) -> dict[str, Mask]:
        closed = dict(self.banned)
        for name, nodes in chain.from_iterable(self.ceded.values()):
            closed[name] = nodes | closed.get(name, nodes)
        return closed


def assign(inputs: PlanInputs, refusals: PowerRefusals) -> tuple[PlacementResult, bool]:
    """The seating, and whether power had any say in it."""
    site, capacity = inputs.site, capacity_of(inputs.site)
    guarantees, closed = guarantees_at(site, inputs.now), refusals.closed()
    requests = gpu_requests_of(inputs, closed)
    denied = {name: why for name, request in requests.items() if (why := _denial(request, guarantees))}
    running = _running(site, capacity, requests, guarantees)
    jobs = {name: group.members for name, group in site.groups.items() if group.job}

    held = {name: inputs.records[name].gpus for name in jobs.keys() & inputs.records.keys()}
    grants = start(
        inputs,
        {request.name: holding for request, holding in running.items()} | {n: jobs[n] for n, g in held.items() if g},
        inputs.records,
    ).grants
    meet_limits(grants)
    state = PlacementState(inputs, grants, running)
    for request in requests.values():
        for node, indexes in (
            request.group.members.items() if request not in running or running[request] != request.group.members else ()
        ):
            state.named[capacity.layout.position[node]].update(indexes)
    search = SolverSearch(state, dict(running))
    request_queue = RequestQueue(state, QuotaUsage(guarantees), search, RequestFitter(state, search))
    frozen = {*denied, *refusals.frozen, *(name for name in closed if not requests[name].resource)}
    request_queue.serve(requests.values(), {requests[name] for name in frozen})

    turned_away: dict[str, tuple[GroupStatus, str]] = {name: ("denied", why) for name, why in denied.items()}
    wanted = dict(jobs)
    for name, request in requests.items():
        holding = dict(sorted(state.holding(request).items()))
        satisfied = request.satisfied_by(capacity, holding)
        if holding or (satisfied and name not in denied):
            wanted[name] = holding
        if not satisfied and name not in denied:
            waits = request_queue.waiting.get(request)
            learnt = refusals.rejections.get(name)
            turned_away[name] = (
                learnt
                if learnt and request not in request_queue.preempted
                else ("waiting", why_waiting(request_queue, request, waits or Obstacles()))
            )
    _check(
        site,
        {request.name: holding for request, holding in running.items()},
        {request.name for request in request_queue.preempted},
        wanted,
    )

    records = dict(inputs.records)
    for name, request in requests.items():
        if name in records and records[name].gpus and request not in search.running:
            records[name] = GroupRecord("waiting", {}, records[name].bundle, records[name].inherited)
    moves = list(moves_of(request_queue, requests, inputs.records, denied))
    diagnostics: list[Diagnostic] = [] if search.proven and not closed else [_UNPROVEN]
    served = [request.name for request in request_queue.served]
    reclaimers = {winner.name for winner, _ in request_queue.preempted.values()}
    required = {name: _required(capacity, request, wanted.get(name, {})) for name, request in requests.items()}
    return PlacementResult(
        wanted, records, turned_away, moves, diagnostics, served, reclaimers, required
    ), state.power_mattered


def _required(capacity: GpuCapacity, request: GpuRequest, holding: Holding) -> Holding | None:
    optional = request.resource and request.replicas(capacity, holding) > request.least
    return request.first(capacity, holding, request.least) if optional else None


def _denial(request: GpuRequest, guarantees: Guarantees) -> str | None:
    unlisted = sorted(request.needs.keys() - guarantees.get(request.tenant, {}).keys()) if request.tenant else []
    if not unlisted:
        return None
    return f"no allocation in force gives tenant {request.tenant} access to {' or '.join(map(type_words, unlisted))}"


def _running(
    site: Site, capacity: GpuCapacity, requests: Mapping[str, GpuRequest], guarantees: Guarantees
) -> dict[GpuRequest, Holding]:
    """What each group keeps of what it holds, before any request is served."""
    running = {}
    taken: dict[tuple[str, int, str], int] = {}
    for request in sorted(requests.values(), key=lambda request: (request.since, request.name)):
        holding = request.had
        if request.resource:
            holding = request.first(capacity, holding, request.most if site.diversity else request.least)
        if (
            request.tenant
            and capacity.use(holding, request.resource).keys() - guarantees.get(request.tenant, {}).keys()
        ):
            continue
        # A GPU that has been sliced anew may no longer hold all that it did; the oldest groups stay.
        holding = {node: held for node, held in holding.items() if _takes(capacity, request, node, held, taken)}
        if holding:
            running[request] = holding
    return running


def _takes(
    capacity: GpuCapacity,
    request: GpuRequest,
    node: str,
    indexes: tuple[int, ...],
    taken: dict[tuple[str, int, str], int],
) -> bool:
    position = capacity.layout.position[node]
    if not capacity.nodes[position].mig:
        return True
    after: dict[tuple[str, int, str], int] = {}
    for resource, count in capacity.takes(position, request.resource).items():
        for key in ((node, index, resource) for index in indexes):
            after[key] = after.get(key, taken.get(key, 0)) + count
    fits = all(count <= capacity.offers[position][resource] for (_, _, resource), count in after.items())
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
