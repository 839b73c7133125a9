"""Fill: the one algorithm that shares power.

The result is defined step by step: on each rung of the ladder the proportionally lowest GPU takes its next step, and
one that would break a budget stops. The same result is reached here by halving. A stretch of the ladder is taken
whole by every slot whose budgets can bear the whole stretch, since the order of steps cannot matter to those. For the
rest, the stretch is cut in two (by band, then by fraction of the rung, then by slot) and the halves are taken in turn.
"""

from dataclasses import dataclass

import numpy as np

from reconciler.model.layout import Ints
from reconciler.planner.budgets.matrix import Budgets, MatrixSlice, Scaled

# Fractions of a rung are compared as multiples of 2**-42, which keeps apart any two with denominators up to a million.
_ONE = 2**42
# A stretch with no more steps than this is quicker to walk than to halve.
_FEW_STEPS = 400


@dataclass(frozen=True, eq=False)
class Ladder:
    """For each slot: the levels that fill raises it through, and its priority. `step` is the watts of one move."""

    minimum: Ints
    floor: Ints
    request: Ints
    band: Ints
    step: int


def fill(budgets: Budgets, ladder: Ladder, lower: Ints, upper: Ints, used: Scaled | None = None) -> Ints:
    """Each slot's cap, between its bounds. `used` is the load of `lower`, where the caller has that already."""
    caps = lower.copy()
    if not (upper > lower).any():
        return caps
    used = budgets.load_of(lower) if used is None else used.copy()
    for bottom, top in ((ladder.minimum, ladder.floor), (ladder.floor, ladder.request)):
        goal = np.minimum(upper, top)
        slots = np.flatnonzero((caps >= bottom) & (caps < goal))
        _Rung(budgets, ladder, bottom, top - bottom, caps, used).climb(slots, goal[slots])
    return caps


@dataclass(eq=False)
class _Rung:
    budgets: Budgets
    ladder: Ladder
    bottom: Ints
    height: Ints
    caps: Ints
    used: Scaled

    def climb(self, slots: Ints, goal: Ints) -> None:
        """Take, in ladder order, every step that these slots can on the way to their goals."""
        if not len(slots):
            return
        budgets, step = self.budgets, self.ladder.step
        caps, matrix = self.caps[slots], budgets.entries_for(slots)
        next_step = np.minimum(caps // step * step + step, goal) - caps
        moving = (next_step > 0) & (next_step <= budgets.headroom(self.used, matrix))
        rise = (goal - caps) * moving
        whole = budgets.load_of(rise, matrix)
        contested = moving & budgets.under(budgets.over(self.used + whole), matrix)
        if not contested.any():
            self.caps[slots] += rise
            self.used += whole
            return
        if (free := rise * ~contested).any():
            self.caps[slots] += free
            self.used += budgets.load_of(free, matrix)

        slots, goal, caps = slots[contested], goal[contested], caps[contested]
        if int((goal - caps).sum()) // step + len(slots) <= _FEW_STEPS:
            self._walk(slots, goal)
            return
        halfway = self._halfway(slots, caps, goal)
        first, second = halfway > caps, goal > halfway
        self.climb(slots[first], halfway[first])
        self.climb(slots[second], goal[second])

    def _halfway(self, slots: Ints, caps: Ints, goal: Ints) -> Ints:
        """The caps at some point of the ladder that has steps both before and after it."""
        band = self.ladder.band[slots]
        if band.min() < band.max():
            middle = np.partition(band, len(band) // 2)[len(band) // 2]
            return np.where(band < middle if middle > band.min() else band == middle, goal, caps)
        step, bottom, height = self.ladder.step, self.bottom[slots], self.height[slots]
        last_start = np.maximum((goal - 1) // step * step, caps)
        lowest = int(((caps - bottom) * _ONE // height).min())
        highest = int(((last_start - bottom) * _ONE // height).max())
        if lowest == highest:
            return np.where(np.arange(len(slots)) < len(slots) // 2, goal, caps)
        level = bottom - (-((lowest + highest + 1) // 2) * height // _ONE)
        return np.where(caps >= level, caps, np.minimum(-(-level // step) * step, goal))

    def _walk(self, slots: Ints, goal: Ints) -> None:
        step, before = self.ladder.step, self.caps[slots]
        matrix = self.budgets.entries_for(slots)
        columns = (self.ladder.band[slots], self.bottom[slots], self.height[slots], before, goal)
        steps = sorted(
            (band, (start - bottom) * _ONE // height, place, start, min(start // step * step + step, end))
            for place, (band, bottom, height, cap, end) in enumerate(zip(*(c.tolist() for c in columns), strict=True))
            for start in (cap, *range(cap // step * step + step, end, step))
        )
        entries, spare = self._contested_entries(matrix, goal - before)
        caps, cell_of = before.tolist(), matrix.cell_of.tolist()
        for _, _, place, start, end in steps:
            weights = entries[cell_of[place]]
            if caps[place] == start and all((end - start) * weight <= spare[row] for row, weight in weights):
                caps[place] = end
                for row, weight in weights:
                    spare[row] -= (end - start) * weight
        self.caps[slots] = caps
        self.used += self.budgets.load_of(self.caps[slots] - before, matrix)

    def _contested_entries(self, matrix: MatrixSlice, rise: Ints) -> tuple[list[list[tuple[int, int]]], dict[int, int]]:
        """For each cell, its weights in the budgets that could stop it; and what those budgets have spare."""
        keep = self.budgets.over(self.used + self.budgets.load_of(rise, matrix))[matrix.rows]
        rows = matrix.rows[keep]
        entries: list[list[tuple[int, int]]] = [[] for _ in matrix.firsts]
        for owner, row, weight in zip(
            matrix.owners[keep].tolist(), rows.tolist(), matrix.weights[keep].tolist(), strict=True
        ):
            entries[owner].append((row, weight))
        return entries, dict(zip(rows.tolist(), (self.budgets.ceiling[rows] - self.used[rows]).tolist(), strict=True))
