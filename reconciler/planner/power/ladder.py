"""The ladder that fill climbs, and how a lockstep group keeps its GPUs at one position on it."""

from dataclasses import dataclass

import numpy as np

from reconciler.model.layout import UNKNOWN, Ints

RUNG = 2**42
"""The length of a rung. Positions are whole numbers, and this keeps apart any two caps of up to a million watts."""
TOP = 2 * RUNG


@dataclass(frozen=True, eq=False)
class Ladder:
    """For each slot: the levels that fill raises it through, and its priority. `step` is the watts of one move."""

    minimum: Ints
    floor: Ints
    request: Ints
    band: Ints
    step: int
    leader: Ints | None = None
    """For a GPU in lockstep, the first slot of those that it moves with; else UNKNOWN. None if no group is."""

    def movers(self, slots: Ints) -> Ints:
        """For each slot, the one that it steps with: its leader, or itself. Ties are taken in this order."""
        return slots if self.leader is None else np.where(self.leader[slots] == UNKNOWN, slots, self.leader[slots])

    def position(self, slots: Ints, caps: Ints) -> Ints:
        """How far up each cap is: 0 at the hardware minimum, RUNG at the floor and TOP at the request."""
        floor, request = self.floor[slots], self.request[slots]
        second = caps >= floor
        bottom, top = np.where(second, floor, self.minimum[slots]), np.where(second, request, floor)
        return np.where(caps >= request, TOP, second * RUNG + (caps - bottom) * RUNG // np.maximum(top - bottom, 1))

    def caps_at(self, slots: Ints, position: Ints, step: int | None = None) -> Ints:
        """The caps once every step that starts below the position is taken."""
        second, floor, step = position >= RUNG, self.floor[slots], step or self.step
        bottom, top = np.where(second, floor, self.minimum[slots]), np.where(second, self.request[slots], floor)
        watts = bottom - (-(position - second * RUNG) * (top - bottom) // RUNG)
        return np.where(watts == bottom, bottom, np.minimum(-(-watts // step) * step, top))

    def levelled(self, caps: Ints) -> Ints:
        """These caps, with each lockstep group brought down to its lowest GPU."""
        return caps if self.leader is None else np.minimum(caps, self._level_with(self.leader, caps, 1))

    def levelled_up(self, caps: Ints) -> Ints:
        """These caps, with each lockstep group brought up to its highest GPU."""
        return caps if self.leader is None else np.maximum(caps, self._level_with(self.leader, caps, -1))

    def _level_with(self, leader: Ints, caps: Ints, sign: int) -> Ints:
        """Each lockstep group's caps at the position of its lowest GPU, or with a sign of -1 its highest."""
        slots = np.flatnonzero(leader != UNKNOWN)
        leader, position = leader[slots], self.position(slots, caps[slots])
        level = sign * _least_of_each(leader, sign * position, len(caps))
        if not (apart := position != level).any():
            return caps
        # A GPU like the one that sets the level takes that very cap, which need not be a multiple of `step`.
        its_cap = _least_of_each(leader, np.where(apart, TOP, caps[slots]), len(caps))[apart]
        slots, level, caps = slots[apart], level[apart], caps.copy()
        caps[slots] = np.where(self.caps_at(slots, level, 1) == its_cap, its_cap, self.caps_at(slots, level))
        return caps

    def next_steps(self, slots: Ints, caps: Ints, goal: Ints) -> Ints:
        """The watts of each slot's next step toward its goal. In lockstep, those ahead of the lowest have none."""
        steps: Ints = np.maximum(np.minimum(caps // self.step * self.step + self.step, goal) - caps, 0)
        if self.leader is None:
            return steps
        position = np.where(steps > 0, self.position(slots, caps), TOP)
        return np.where(position == _least_of_each(self.movers(slots), position, len(self.band)), steps, 0)


def _least_of_each(keys: Ints, values: Ints, size: int) -> Ints:
    """For each value, the least of those that have its key."""
    least = np.empty(size, dtype=np.int64)
    least[keys] = TOP
    np.minimum.at(least, keys, values)
    return least[keys]
