"""Find room for one request: plainly if that will do, else by rearranging whoever may change."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from reconciler.model.site import Holding
from reconciler.planner.placement.serving import greedy
from reconciler.planner.placement.serving.greedy import Obstacles
from reconciler.planner.placement.solver.search import SearchGoal, SolverSearch
from reconciler.planner.placement.state.gpu_requests import GpuRequest
from reconciler.planner.placement.state.placement_state import Arrangement, PlacementState


@dataclass(eq=False)
class RequestFitter:
    state: PlacementState
    search: SolverSearch
    rearrangeable: dict[GpuRequest, None] = field(default_factory=dict)
    """Groups that have their required replicas, and some that may yet change: new, movable or optional ones."""
    undecided: dict[GpuRequest, None] = field(default_factory=dict)
    """Requests not yet served that could mend a constraint. The board may hold them meanwhile, for that."""
    _packed: bool = False
    """A constraint has turned a request away, so room under it now counts for more than the goals."""

    def fit(
        self, request: GpuRequest, obstacles: Obstacles, *, exactly: Holding | None = None, anyhow: bool = False
    ) -> Arrangement | None:
        """The changes that would give a group what it requires, or these very GPUs. The board is left as it is.

        `anyhow` allows a constraint to be less mended than it could be, though never worse than it was.
        """
        state = self.state
        exactly = request.group.members if request.resource is None and exactly is None else exactly
        broken = state.broken()
        displaced = state.blockers_of(request, exactly) if exactly is not None else []
        if any(other not in self.rearrangeable and other not in self.undecided for other in displaced):
            return None
        plain = not any(other in self.search.running or not other.resource for other in displaced)
        if plain:
            start: dict[GpuRequest, Holding] = {other: {} for other in displaced} | {
                request: dict(state.holding(request)) if exactly is None else exactly
            }
            with state.trying(start):
                placed = all(
                    greedy.place(state, other, obstacles, packed=self._packed)
                    for other in (displaced if exactly is not None else start)
                )
                obstacles.rules |= dict.fromkeys(state.worsened())
                if placed and not state.worsened() and (anyhow or state.broken() <= broken):
                    return {other: dict(state.holding(other)) for other in start}

        others = [other for other in (*self.rearrangeable, *self.undecided) if other is not request]
        undecided = self.undecided.keys() - {request}
        aim: SearchGoal = "fit anyhow" if anyhow else "fit"
        if exactly is not None:
            if not others or (
                plain and displaced and not self._may_go_elsewhere(displaced, others, {request: exactly}, obstacles)
            ):
                return None
            return self.search.rearrange(others, undecided, aim, {request: exactly})
        if not self._worth_solving(request, others, obstacles):
            return None
        if obstacles.rules and not self._packed and (found := self._repack(request, broken)):
            return found
        return self.search.rearrange([*others, request], undecided, aim)

    def _repack(self, request: GpuRequest, broken: int) -> Arrangement | None:
        """Place this plan's newcomers again, packed, and then this group."""
        state, self._packed = self.state, True
        start: dict[GpuRequest, Holding] = {
            other: {} for other in self.rearrangeable if other not in self.search.running
        }
        start[request] = dict(state.holding(request))
        with state.trying(start):
            placed = all(greedy.place(state, other, Obstacles(), packed=True) for other in start)
            if placed and not state.worsened() and state.broken() <= broken:
                return {other: dict(state.holding(other)) for other in start}
        return None

    def _may_go_elsewhere(
        self, displaced: Sequence[GpuRequest], others: Sequence[GpuRequest], given: Arrangement, obstacles: Obstacles
    ) -> bool:
        with self.state.trying({request: {} for request in displaced} | dict(given)):
            return all(
                self._worth_solving(request, [other for other in others if other is not request], obstacles)
                for request in displaced
                if request not in self.undecided
            )

    def _worth_solving(self, request: GpuRequest, others: Sequence[GpuRequest], obstacles: Obstacles) -> bool:
        """Rule out, by counting, the cases that no rearrangement could help."""
        state, capacity, resource = self.state, self.state.capacity, request.resource or ""
        kinds = np.unique(state.kind_of[request.open])
        uneven = bool(obstacles.budgets) and len(kinds) > 1
        moving = request.movable and bool(state.holding(request)) and bool(obstacles.rules or obstacles.budgets)
        if (
            not state.diversity_counters
            and not uneven
            and all(_interchangeable(request, other, obstacles) for other in others)
        ):
            return False
        if not others and not uneven and not moving:
            return False
        (kind,) = request.needs
        missing = request.least * request.smallest - capacity.use(state.holding(request), resource)[kind]
        spare = int(state.free[resource][capacity.having(None, kind[1])].sum())
        for other in others:
            held = capacity.use(state.holding(other), other.resource)[kind]
            spare += held if other in self.undecided else max(held - other.least * other.smallest, 0)
        if spare < missing:
            return False
        with state.trying({other: {} for other in others}):
            return (
                greedy.replicas_that_fit(state, request) + request.replicas(capacity, state.holding(request))
                >= request.least
            )


def _interchangeable(request: GpuRequest, other: GpuRequest, obstacles: Obstacles) -> bool:
    """Whether, with no rule, moving the other's replicas could do nothing for this group."""
    if other.needs.keys() != request.needs.keys():
        return not obstacles.budgets
    same_power = (other.bundle, other.group.spec.strict) == (request.bundle, request.group.spec.strict)
    same_shape = np.array_equal(other.sizes, request.sizes) and np.array_equal(other.open, request.open)
    return same_shape and (same_power or not obstacles.budgets)
