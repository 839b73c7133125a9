"""Rearrange the groups that may change, with the solver, and check its answer before it is used."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from reconciler.model.site import Holding
from reconciler.planner.inputs.holdings import overlap
from reconciler.planner.placement.solver.node_bins import bins_for, shortfall
from reconciler.planner.placement.solver.placement_program import Model
from reconciler.planner.placement.state.gpu_requests import Want
from reconciler.planner.placement.state.placement_state import Arrangement, Board

Aim = Literal["fit", "fit anyhow", "mend", "improve"]
"""Any arrangement that leaves constraints as mended as they are; any at all; the most mended; the best."""

# Pairs of group and bin in a model at first, and at the most after widening.
FIRST_PAIRS, MOST_PAIRS = 3_000, 48_000
# The pairs and simplex iterations that one plan may spend on finding out whether requests fit.
WORK_FOR_FITTING = 100_000
ROUNDS_OF_IMPROVEMENT = 3
# In a large model, the last hundredth of spare power would cost more time than all the rest.
PAIRS_FOR_EXACT_SPARE_POWER, SPARE_POWER_WITHIN = 200, 0.01


@dataclass(eq=False)
class Search:
    board: Board
    running: dict[Want, Holding]
    """What the groups held when the plan began, without the victims."""
    proven: bool = True
    _work_left: int = WORK_FOR_FITTING

    def rearrange(
        self, wants: Sequence[Want], undecided: Collection[Want], aim: Aim, given: Arrangement | None = None
    ) -> Arrangement | None:
        """Where these groups would be around those given, each with its required replicas but for the undecided.

        The board is left as it is.
        """
        pairs = FIRST_PAIRS
        while aim == "improve" or self._work_left > 0:
            found, settled, complete = self._solve(wants, undecided, aim, given or {}, pairs, 0)
            if found is None and settled and not complete and pairs < MOST_PAIRS:
                pairs *= 4
                continue
            if found is not None and aim == "improve" and not complete:
                found = self._improve_further(wants, found, pairs)
            self.proven &= (settled and complete) or (found is not None and aim.startswith("fit"))
            return found
        self.proven = False
        return None

    def _improve_further(self, wants: Sequence[Want], found: Arrangement, pairs: int) -> Arrangement:
        """Offer other bins, for as long as the rules gain by it."""
        board, before = self.board, self.board.violations()
        for turn in range(1, ROUNDS_OF_IMPROVEMENT):
            with board.trying(found):
                if (now := board.violations()) >= before or not any(now):
                    break
                found, before = self._solve(wants, (), "improve", {}, pairs, turn)[0] or found, now
        return found

    def _solve(
        self, wants: Sequence[Want], undecided: Collection[Want], aim: Aim, given: Arrangement, pairs: int, turn: int
    ) -> tuple[Arrangement | None, bool, bool]:
        board = self.board
        now = {want: dict(board.holding(want)) for want in sorted(wants, key=lambda want: not want.resource)}
        broken, short, spare = board.broken(), shortfall(board), list(board.room.spare)
        with board.trying({want: {} for want in wants} | dict(given)):
            if any(mix.binding and mix.at_most and (mix.violations() > mix.allowed).any() for mix in board.mixes):
                return None, True, True
            unmended, least = board.broken(), [min(*pair, 0) for pair in zip(spare, board.room.spare, strict=True)]
            had = {want: self._incumbent(want) for want in now}
            bins = bins_for(board, wants, had, now, short, pairs, turn)
            offered = sum(map(len, bins.offered.values()))
            model = Model(board, bins, had, now, undecided, self.running)
            if aim in ("fit", "improve"):
                model.program.require(model.constraints, most=broken - (unmended - model.unmended))
            objectives = {"mend": [model.constraints], "improve": [model.constraints, *model.objectives()]}
            within = SPARE_POWER_WITHIN if aim == "improve" and offered > PAIRS_FOR_EXACT_SPARE_POWER else 0
            values, settled = model.program.minimise(objectives.get(aim, []), within)
            self._work_left -= max(offered, 300) + model.program.iterations
            if values is None:
                return None, settled, bins.complete
            model.put_on_board(values)
            # The model charges every slice of a group as it does the first, which may share a GPU that is awake.
            overdrawn = any(left < limit for left, limit in zip(board.room.spare, least, strict=True))
            if overdrawn or not self._sound(wants, undecided) or (aim != "fit anyhow" and board.broken() > broken):
                return None, False, True
            return {want: dict(board.holding(want)) for want in (*wants, *given)}, settled, bins.complete

    def _incumbent(self, want: Want) -> Holding:
        """What it may keep without a move. Of replicas that it must give up, the solver chooses which."""
        if want not in self.running:
            return {}
        if not self.board.in_the_way(want, want.had):
            return want.had
        return {node: held for node, held in want.had.items() if not self.board.in_the_way(want, {node: held})}

    def _sound(self, wants: Sequence[Want], undecided: Collection[Want]) -> bool:
        board, stock = self.board, self.board.stock
        for want in wants:
            holding, before = board.holding(want), self.running.get(want, {})
            if not (want in undecided or want.satisfied_by(stock, holding)) or board.in_the_way(want, dict(holding)):
                return False
            if want.resource:
                stayed = want.replicas(stock, overlap(holding, want.had))
                pinned = 0 if want.movable else min(want.replicas(stock, before), want.least)
                if stayed < pinned or want.replicas(stock, holding) > want.most:
                    return False
        return not board.worsened()
