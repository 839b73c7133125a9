"""Find room for one request: plainly if that will do, else by rearranging whoever may change."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from reconciler.model.site import Holding
from reconciler.planner.placement.serving import greedy
from reconciler.planner.placement.serving.greedy import Obstacles
from reconciler.planner.placement.solver.search import Aim, Search
from reconciler.planner.placement.state.gpu_requests import Want
from reconciler.planner.placement.state.placement_state import Arrangement, Board


@dataclass(eq=False)
class Fitting:
    board: Board
    search: Search
    loose: dict[Want, None] = field(default_factory=dict)
    """Groups that have their required replicas, and some that may yet change: new, movable or optional ones."""
    undecided: dict[Want, None] = field(default_factory=dict)
    """Requests not yet served that could mend a constraint. The board may hold them meanwhile, for that."""
    _packed: bool = False
    """A constraint has turned a request away, so room under it now counts for more than the goals."""

    def fit(
        self, want: Want, obstacles: Obstacles, *, exactly: Holding | None = None, anyhow: bool = False
    ) -> Arrangement | None:
        """The changes that would give a group what it requires, or these very GPUs. The board is left as it is.

        `anyhow` allows a constraint to be less mended than it could be, though never worse than it was.
        """
        board = self.board
        exactly = want.group.members if want.resource is None and exactly is None else exactly
        broken = board.broken()
        displaced = board.in_the_way(want, exactly) if exactly is not None else []
        if any(other not in self.loose and other not in self.undecided for other in displaced):
            return None
        plain = not any(other in self.search.running or not other.resource for other in displaced)
        if plain:
            start: dict[Want, Holding] = {other: {} for other in displaced} | {
                want: dict(board.holding(want)) if exactly is None else exactly
            }
            with board.trying(start):
                placed = all(
                    greedy.place(board, other, obstacles, packed=self._packed)
                    for other in (displaced if exactly is not None else start)
                )
                obstacles.rules |= dict.fromkeys(board.worsened())
                if placed and not board.worsened() and (anyhow or board.broken() <= broken):
                    return {other: dict(board.holding(other)) for other in start}

        others = [other for other in (*self.loose, *self.undecided) if other is not want]
        undecided = self.undecided.keys() - {want}
        aim: Aim = "fit anyhow" if anyhow else "fit"
        if exactly is not None:
            if not others or (
                plain and displaced and not self._may_go_elsewhere(displaced, others, {want: exactly}, obstacles)
            ):
                return None
            return self.search.rearrange(others, undecided, aim, {want: exactly})
        if not self._worth_solving(want, others, obstacles):
            return None
        if obstacles.rules and not self._packed and (found := self._repack(want, broken)):
            return found
        return self.search.rearrange([*others, want], undecided, aim)

    def _repack(self, want: Want, broken: int) -> Arrangement | None:
        """Place this plan's newcomers again, packed, and then this group."""
        board, self._packed = self.board, True
        start: dict[Want, Holding] = {other: {} for other in self.loose if other not in self.search.running}
        start[want] = dict(board.holding(want))
        with board.trying(start):
            placed = all(greedy.place(board, other, Obstacles(), packed=True) for other in start)
            if placed and not board.worsened() and board.broken() <= broken:
                return {other: dict(board.holding(other)) for other in start}
        return None

    def _may_go_elsewhere(
        self, displaced: Sequence[Want], others: Sequence[Want], given: Arrangement, obstacles: Obstacles
    ) -> bool:
        with self.board.trying({want: {} for want in displaced} | dict(given)):
            return all(
                self._worth_solving(want, [other for other in others if other is not want], obstacles)
                for want in displaced
                if want not in self.undecided
            )

    def _worth_solving(self, want: Want, others: Sequence[Want], obstacles: Obstacles) -> bool:
        """Rule out, by counting, the cases that no rearrangement could help."""
        board, stock, resource = self.board, self.board.stock, want.resource or ""
        kinds = np.unique(board.kind_of[want.open])
        uneven = bool(obstacles.budgets) and len(kinds) > 1
        moving = want.movable and bool(board.holding(want)) and bool(obstacles.rules or obstacles.budgets)
        if not board.mixes and not uneven and all(_interchangeable(want, other, obstacles) for other in others):
            return False
        if not others and not uneven and not moving:
            return False
        (kind,) = want.needs
        missing = want.least * want.smallest - stock.use(board.holding(want), resource)[kind]
        spare = int(board.free[resource][stock.having(None, kind[1])].sum())
        for other in others:
            held = stock.use(board.holding(other), other.resource)[kind]
            spare += held if other in self.undecided else max(held - other.least * other.smallest, 0)
        if spare < missing:
            return False
        with board.trying({other: {} for other in others}):
            return greedy.room_for(board, want) + want.replicas(stock, board.holding(want)) >= want.least


def _interchangeable(want: Want, other: Want, obstacles: Obstacles) -> bool:
    """Whether, with no rule, moving the other's replicas could do nothing for this group."""
    if other.needs.keys() != want.needs.keys():
        return not obstacles.budgets
    same_power = (other.bundle, other.group.spec.strict) == (want.bundle, want.group.spec.strict)
    same_shape = np.array_equal(other.sizes, want.sizes) and np.array_equal(other.open, want.open)
    return same_shape and (same_power or not obstacles.budgets)
