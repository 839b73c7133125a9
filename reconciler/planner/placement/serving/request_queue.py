"""Serve the requests for GPUs in order, reclaiming for those within their guarantee, and then improve the result."""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from reconciler.model.site import Holding
from reconciler.planner.placement.serving.fitting import Fitting
from reconciler.planner.placement.serving.greedy import Obstacles
from reconciler.planner.placement.serving.reclaim import Tally, Turn, victims_for
from reconciler.planner.placement.solver.search import Search
from reconciler.planner.placement.state.capacity import Type
from reconciler.planner.placement.state.gpu_requests import Want
from reconciler.planner.placement.state.placement_state import Arrangement, Board


@dataclass(eq=False)
class Serving:
    board: Board
    tally: Tally
    search: Search
    fitting: Fitting
    waiting: dict[Want, Obstacles] = field(default_factory=dict)
    preempted: dict[Want, tuple[Want, Holding]] = field(default_factory=dict)
    """Each victim: for whom it went, and what it held."""
    served: dict[Want, None] = field(default_factory=dict)
    _frozen: Collection[Want] = ()
    _doomed: set[Want] = field(default_factory=set)
    """Victims that it was no use trying to spare."""

    def serve(self, wants: Collection[Want], frozen: Collection[Want]) -> None:
        """The `frozen` stay as they are, whatever they ask."""
        board, running = self.board, self.search.running
        pending, self._frozen = [], frozen
        for want in wants:
            self._count(want)
            if want in frozen:
                continue
            if not want.satisfied_by(board.stock, running.get(want, {})):
                pending.append(want)
            else:
                self._loosen(want)
        self._settle(pending)
        # As in the power step, those short of power try again once strict groups are no longer sheltered.
        if any(obstacles.budgets for obstacles in self.waiting.values()):
            sheltered = [want for want in self.served if want.group.spec.strict]
            for want in sheltered:
                board.unshelter(want)
                self.fitting.loose.pop(want, None)
            if sheltered:
                self._settle(self._recall(lambda want: want not in self.preempted))

    def _recall(self, chosen: Callable[[Want], bool]) -> list[Want]:
        recalled = list(filter(chosen, self.waiting))
        for want in recalled:
            del self.waiting[want]
        return recalled

    def _settle(self, pending: list[Want]) -> None:
        board = self.board
        self._mend(pending)
        recalled: set[Want] = set()
        while pending:
            pending = self._serve_until_reclaim(pending)
            if not pending:
                # A tenant that was within its guarantee when these were tried may have borrowed since.
                pending = self._recall(lambda want: want not in recalled and self.tally.within_guarantee(want))
                recalled.update(pending)
        if self.fitting.loose and (board.mixes or self._moved()):
            board.arrange(self.search.rearrange(list(self.fitting.loose), (), "improve") or {})

    def _moved(self) -> bool:
        return any(held.items() - self.board.holding(want).items() for want, held in self.search.running.items())

    def _count(self, want: Want) -> None:
        self.tally.set(want, self._required(want, self.board.holding(want)))

    def _required(self, want: Want, holding: Holding) -> Counter[Type]:
        stock = self.board.stock
        return stock.use(want.first(stock, holding, want.least) if want.resource else holding, want.resource)

    def _loosen(self, want: Want) -> None:
        held = self.search.running.get(want, {})
        optional = bool(self.board.mixes) and (want.most > want.least or held != want.had)
        if want.resource and (want.movable or optional or self.board.holding(want) != held):
            self.fitting.loose[want] = None

    def _mend(self, pending: Sequence[Want]) -> None:
        """Constraints come before required replicas, so first see how far they can be mended."""
        board, fitting = self.board, self.fitting
        if not board.broken():
            return
        if any(mix.binding and not mix.at_most and mix.violations().any() for mix in board.mixes):
            fitting.undecided |= {
                want: None
                for want in pending
                if want not in self._frozen
                and (want.resource or set(board.in_the_way(want, want.group.members)) <= fitting.loose.keys())
            }
        if changing := [*fitting.loose, *fitting.undecided]:
            board.arrange(self.search.rearrange(changing, fitting.undecided, "mend") or {})

    def _serve_until_reclaim(self, pending: list[Want]) -> list[Want]:
        """Returns whom to serve again: a reclaim changes every tenant's turn, and may free more than was needed."""
        queue = [(self.tally.turn(want), want) for want in pending]
        heapq.heapify(queue)
        while queue:
            turn, want = heapq.heappop(queue)
            if (now := self.tally.turn(want)) != turn:
                heapq.heappush(queue, (now, want))
                continue
            if want in self.preempted and self._restore(want) and self._satisfied(want):
                continue
            obstacles = Obstacles()
            if want in self.preempted and (want in self._frozen or not want.resource):
                self.waiting[want] = obstacles
                self.fitting.undecided.pop(want, None)
            elif (found := self.fitting.fit(want, obstacles)) is not None:
                self._seat(want, found)
            elif self.tally.within_guarantee(want) and (victims := self._reclaim_within_guarantee(want)) is not None:
                again, self.waiting = [*(other for _, other in queue), *self.waiting, *victims], {}
                again = list(dict.fromkeys(again))
                self._doomed.clear()
                self._mend(again)
                return again
            else:
                self.waiting[want] = obstacles
                self.fitting.undecided.pop(want, None)
            if not queue or queue[0][0][0]:
                queue = self._spare_victims(queue)
        return []

    def _spare_victims(self, queue: list[tuple[Turn, Want]]) -> list[tuple[Turn, Want]]:
        """Before anyone borrows, see whether a later victim has made room for an earlier one."""
        unsure = [
            want for want in reversed(self.preempted) if want not in self._doomed and not self.board.holding(want)
        ]
        spared = {want for want in unsure if self._restore(want)}
        self._doomed.update(unsure)
        if spared:
            queue = [entry for entry in queue if entry[1] not in spared or not self._satisfied(entry[1])]
            heapq.heapify(queue)
        return queue

    def _satisfied(self, want: Want) -> bool:
        return want.satisfied_by(self.board.stock, self.board.holding(want))

    def _restore(self, victim: Want) -> bool:
        board, (winner, held) = self.board, self.preempted[victim]
        found = self.fitting.fit(victim, Obstacles(), exactly=held)
        if found is None:
            return False
        # It may have gone for its power and not for its GPUs.
        room = board.room_of(winner)
        before = list(room.spare)
        with board.trying(found):
            if any(spare < min(was, 0) for spare, was in zip(room.spare, before, strict=True)):
                board.power_mattered = True
                return False
        del self.preempted[victim]
        self.waiting.pop(victim, None)
        self.search.running[victim] = held
        self._seat(victim, found)
        return True

    def _seat(self, want: Want, found: Arrangement) -> None:
        self.board.arrange(found)
        self.served[want] = None
        self.fitting.undecided.pop(want, None)
        for changed in found:
            if changed not in self.fitting.undecided:
                self._count(changed)
        if self._satisfied(want):
            self._loosen(want)

    def _reclaim_within_guarantee(self, want: Want) -> list[Want] | None:
        """Whole nodes come in several sizes, and the larger ones may take a tenant beyond its guarantee."""
        if not want.resource or len(sizes := np.unique(want.sizes[want.open])) < 2:
            return self._reclaim(want)
        everywhere = want.open
        for size in sizes[::-1]:
            want.open = everywhere & (want.sizes <= size)
            if (victims := self._reclaim(want)) is not None:
                return victims
        want.open = everywhere
        return None

    def _reclaim(self, want: Want) -> list[Want] | None:
        board, tally, position = self.board, self.tally, self.board.stock.layout.position

        def fit_without(victims: Sequence[Want]) -> Arrangement | None:
            with self._without(victims):
                return self.fitting.fit(want, Obstacles(), anyhow=True)

        reach = (
            want.open if want.resource else np.isin(np.arange(len(position)), [position[n] for n in want.group.members])
        )
        for mix in board.mixes:
            if mix.binding and mix.at_most:
                reach = reach | np.isin(mix.item_of, mix.item_of[reach & (mix.item_of >= 0)])

        def near(other: Want) -> bool:
            return any(reach[position[node]] for node in board.holding(other))

        victims: list[Want] | None = []
        if not board.mixes or fit_without([]) is None:
            victims = victims_for(tally, want, near, lambda some: fit_without(some) is not None)
        if victims is None or (found := fit_without(victims)) is None:
            return None
        more = self._required(want, found[want]) - tally.groups.get(want, Counter())
        if any(tally.above(want.tenant, kind) + count > 0 for kind, count in more.items()):
            return None
        for victim in victims:
            if victim in self.search.running:
                self.preempted[victim] = want, self.search.running[victim]
            self.tally.set(victim, Counter())
        self._release(victims)
        self._seat(want, found)
        return victims

    def _release(self, victims: Sequence[Want]) -> None:
        """A release is always allowed, so what it takes from a MIN constraint is no longer owed."""
        board, running = self.board, self.search.running
        board.arrange({victim: {} for victim in victims})
        for victim in victims:
            running.pop(victim, None)
            self.fitting.loose.pop(victim, None)
            self.fitting.undecided.pop(victim, None)
        if owed := [mix for mix in board.mixes if mix.binding and not mix.at_most]:
            with board.trying(
                {want: running.get(want, {}) for want, held in board.held.items() if held != running.get(want, {})}
            ):
                for mix in owed:
                    mix.allowed = np.maximum(mix.allowed, mix.violations())

    @contextmanager
    def _without(self, victims: Sequence[Want]) -> Iterator[None]:
        board, fitting, search = self.board, self.fitting, self.search
        saved = dict(search.running), dict(fitting.loose), dict(fitting.undecided), [mix.allowed for mix in board.mixes]
        with board.trying({victim: {} for victim in victims}):
            self._release(victims)
            try:
                yield
            finally:
                search.running.update(saved[0])
                fitting.loose, fitting.undecided = saved[1:3]
                for mix, allowed in zip(board.mixes, saved[3], strict=True):
                    mix.allowed = allowed
