"""Admit requests: each gets at least its lower bounds, from spare power or from victims, or changes nothing.

Requests that are eligible, not strict and free to reprovision are admitted on their floors and share one fill. Any
other takes a fill of its own. Where a plan has too many of those to afford that, one that is sure of its whole request
skips its fill, and once the fills allowed are spent the rest share one as well.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from reconciler.model.layout import Ints, Mask
from reconciler.model.units import format_watts
from reconciler.planner.budgets.group_budgets import GroupBudgets
from reconciler.planner.budgets.matrix import MatrixSlice, Scaled
from reconciler.planner.power.claims import Claims
from reconciler.planner.power.fill import fill
from reconciler.planner.power.grants import Grants
from reconciler.planner.power.requests import PowerRequest, asking, request_of
from reconciler.planner.power.shared_gpu_updates import limits_of, update_for

# The slots that one plan may spend on fills for single requests: 50 fills of 80,000 GPUs, 4,000 of 1,000.
SLOTS_FOR_OWN_FILLS = 4_000_000


@dataclass(frozen=True, slots=True)
class Rejection:
    reason: str
    budgets: tuple[int, ...] = ()
    waiting: bool = False
    """Put off rather than rejected."""


@dataclass(eq=False)
class _Level:
    """A bound for every slot, and what it weighs."""

    watts: Ints
    used: Scaled


@dataclass(eq=False)
class _Bounds:
    """The bounds of the next fill."""

    over: Mask
    frozen: Mask
    low: _Level
    high: Ints
    sure: _Level | None = None
    """`high` for groups and `low` for the ungrouped, as long as that fits."""
    near: _Level | None = None
    """`low` for a request that may not reprovision."""


class Admission:
    def __init__(self, claims: Claims, grants: Grants, sums: GroupBudgets) -> None:
        self._claims, self._grants, self._budgets, self._sums = claims, grants, grants.budgets, sums
        self.rejected: dict[int, Rejection] = {}
        self.clamped: set[int] = set()
        self._sheltered = np.zeros(len(grants.caps), dtype=bool)
        self._sheltering = True
        self._known: _Bounds | None = None
        self._unfilled: list[int] = []
        self._fills_left = SLOTS_FOR_OWN_FILLS // max(len(grants.caps), 1)
        self._hurried = self._risen = False

    def admit(self, groups: Sequence[int]) -> list[int]:
        """Try these in order, then the rejected ones again until none is admitted. Returns those left."""
        rigid = set(self._claims.group_of[~self._claims.eligible].tolist()) | self._claims.updates.keys()
        specs = {group: self._claims.groups[group].spec for group in groups}
        flexible = {g for g, spec in specs.items() if spec.allow_reprovision and not spec.strict and g not in rigid}
        self._hurried = len(groups) - len(flexible) > self._fills_left
        pending = list(groups)
        while pending:
            for shared, run in groupby(pending, flexible.__contains__):
                if shared:
                    self._admit_together(list(run))
                else:
                    for group in run:
                        self._admit_alone(group)
            self._fill()
            tried, pending = len(pending), [group for group in pending if group in self.rejected]
            sheltered_itself = self._sheltering and any(specs[group].strict for group in pending)
            self._sheltered[:] = self._sheltering = False
            if len(pending) == tried and not sheltered_itself:
                break
        return pending

    def _admit_together(self, groups: list[int]) -> None:
        if rejection := self._attempt(groups, own_fill=False):
            if len(groups) == 1:
                self.rejected[groups[0]] = rejection
            else:
                self._admit_together(groups[: len(groups) // 2])
                self._admit_together(groups[len(groups) // 2 :])

    def _admit_alone(self, group: int) -> None:
        rejection = self._update(group) if group in self._claims.updates else self._attempt([group], own_fill=True)
        if rejection:
            self.rejected[group] = rejection

    def _update(self, group: int) -> Rejection | None:
        """A shared-GPU update, together with whatever else the group asks for."""
        claims, grants, ladder, mine = self._claims, self._grants, self._grants.ladder, self._claims.of(group)
        if claims.held[mine].any():
            self._fill()
        update = update_for(claims, grants, group)
        if isinstance(update, str):
            return Rejection(update)
        slots = update.slots
        written, updating = claims.request[mine].copy(), claims.updating[mine].copy()
        standing = grants.caps[slots], ladder.request[slots], ladder.floor[slots]
        claims.request[mine], claims.updating[mine] = update.requests, False
        grants.set_some(slots, update.caps)
        ladder.request[slots], ladder.floor[slots] = update.slot_requests, update.slot_floors
        self._budgets.enforce(self._sums.standing.get(group, ()), False)

        if rejection := self._attempt([group], own_fill=True, pinned=slots):
            claims.request[mine], claims.updating[mine] = written, updating
            grants.set_some(slots, standing[0])
            ladder.request[slots], ladder.floor[slots] = standing[1:]
            if claims.held[mine].any():
                self._fill()
            return rejection
        grants.requested[slots] = grants.pinned[slots] = True
        claims.limits[group] = limits_of(claims, grants.devices, group), claims.updates.pop(group)
        if (update.requests < written).any():
            self.clamped.add(group)
        return None

    def _attempt(self, groups: list[int], *, own_fill: bool, pinned: Ints | None = None) -> Rejection | None:
        claims, grants = self._claims, self._grants
        if pinned is not None and not self._asks(groups[0]):
            self.rejected.pop(groups[0], None)
            return None
        bounds = self._bounds()
        request = request_of(claims, grants, groups, bounds.low.watts)
        touched = np.union1d(request.slots, request.others) if len(request.others) else request.slots
        reach = self._budgets.reach(touched)
        spec = claims.groups[groups[0]].spec
        kept = touched if spec.strict and self._sheltering else pinned
        self._switch(groups, admitted=True)

        rejection = self._blocked(request, touched, reach, self._lower(request, touched, kept), bounds.low)
        if rejection is None and self._hurried and self._admit_if_sure(request, touched, reach):
            return None
        if rejection is None and own_fill and (self._fills_left > 0 or not spec.allow_reprovision):
            if not self._unfilled:
                rejection = self._admit_with_fill(request, touched, reach, kept)
            elif self._fills_left > 0:
                self._fill()
                self._switch(groups, admitted=False)
                return self._attempt(groups, own_fill=True, pinned=pinned)
            else:
                rejection = Rejection("it is tried again once the others have their power")
        elif rejection is None:
            self._move(bounds.low, touched, reach, self._lower(request, touched, kept))
            bounds.sure = bounds.near = None
            self._commit(request, request.lower)
        if rejection:
            self._switch(groups, admitted=False)
        return rejection

    def _asks(self, group: int) -> bool:
        return bool(asking(self._claims, self._grants, self._claims.of(group)).any())

    def _bounds(self) -> _Bounds:
        if self._known is None:
            grants, over = self._grants, self._grants.over()
            low = self._level(grants.as_victims(grants.eligible & ~self._sheltered))
            self._known = bounds = _Bounds(over, self._budgets.under(over), low, grants.up_to(grants.ladder.request))
            bounds.sure = self._level(np.where(grants.grouped, bounds.high, low.watts)) if self._hurried else None
            self._risen = False
        return self._known

    def _level(self, watts: Ints) -> _Level:
        return _Level(watts, self._budgets.load_of(watts))

    def _move(self, level: _Level, slots: Ints, reach: MatrixSlice, watts: Ints) -> None:
        level.used += self._budgets.load_of(watts - level.watts[slots], reach)
        level.watts[slots] = watts

    def _switch(self, groups: Sequence[int], *, admitted: bool) -> None:
        for group in groups if self._sums.wanted else ():
            self._budgets.enforce(self._sums.standing.get(group, ()), not admitted)
            self._budgets.enforce(self._sums.wanted.get(group, ()), admitted)

    def _lower(self, request: PowerRequest, touched: Ints, kept: Ints | None) -> Ints:
        """The lower bounds of the requesting slots and of the group's other members, but for those kept."""
        if len(touched) == len(request.slots):
            return request.lower
        grants, spared = self._grants, self._bounds().frozen[touched]
        spared = spared if kept is None else spared | np.isin(touched, kept)
        lower = np.where(spared, grants.caps[touched], grants.down_to(grants.ladder.floor, touched))
        lower[np.searchsorted(touched, request.slots)] = request.lower
        return lower

    def _blocked(
        self, request: PowerRequest, touched: Ints, reach: MatrixSlice, lower: Ints, base: _Level
    ) -> Rejection | None:
        budgets, grants, over = self._budgets, self._grants, self._bounds().over
        if over.any():
            requesting = budgets.reach(request.slots)
            # A CPU never gives way to a limit, so a group that caps its CPUs may be just what brings a budget back.
            relief = (
                np.minimum(request.upper - grants.caps[request.slots], 0) * grants.devices.layout.is_cpu[request.slots]
            )
            still = over & budgets.above(requesting) & budgets.over(base.used + budgets.load_of(relief, requesting))
            if rows := np.flatnonzero(still).tolist():
                return Rejection(f"{budgets.rows[rows[0]].name} is already over its limit", tuple(rows))
        used = base.used + budgets.load_of(lower - base.watts[touched], reach)
        broken = budgets.over(used) & budgets.above(reach) & ~(over & (used <= base.used))
        if not broken.any():
            return None
        rows = sorted(np.flatnonzero(broken).tolist(), key=lambda row: -budgets.excess(row, used))
        spec = self._claims.groups[request.groups[0]].spec
        short = ", ".join(f"{budgets.rows[row].name} {format_watts(budgets.excess(row, used))}" for row in rows[:3])
        victims = "with every victim at its floor" if spec.allow_reprovision else "and it may not reprovision"
        need = "its full request" if spec.strict else "its floor"
        return Rejection(f"{need} would put {short} over the limit, {victims}", tuple(rows))

    def _admit_if_sure(self, request: PowerRequest, touched: Ints, reach: MatrixSlice) -> bool:
        """Admit a request that fits whole at no group's expense. The ungrouped pay at the next fill."""
        bounds, grants, budgets = self._bounds(), self._grants, self._budgets
        if bounds.sure is None:
            return False
        whole = bounds.sure.watts[touched]
        whole[np.searchsorted(touched, request.slots)] = request.upper
        used = bounds.sure.used + budgets.load_of(whole - bounds.sure.watts[touched], reach)
        if (budgets.over(used) & budgets.above(reach)).any():
            return False
        if not self._risen:
            grants.set(np.where(grants.grouped, bounds.high, grants.caps))
            victims = grants.eligible & ~self._sheltered & ~bounds.frozen
            bounds.low = self._level(np.where(victims, grants.down_to(grants.ladder.floor), grants.caps))
            self._risen = True
        self._move(bounds.sure, touched, reach, whole)
        self._commit(request, request.upper)
        victims = grants.eligible[touched] & ~self._sheltered[touched] & ~bounds.frozen[touched]
        low = np.where(victims, grants.down_to(grants.ladder.floor, touched), grants.caps[touched])
        self._move(bounds.low, touched, reach, low)
        bounds.near = None
        return True

    def _admit_with_fill(
        self, request: PowerRequest, touched: Ints, reach: MatrixSlice, kept: Ints | None
    ) -> Rejection | None:
        bounds, grants = self._bounds(), self._grants
        lower = self._lower(request, touched, kept)
        if not self._claims.groups[request.groups[0]].spec.allow_reprovision:
            bounds.near = bounds.near or self._level(np.where(grants.grouped, grants.caps, bounds.low.watts))
            if rejection := self._blocked(request, touched, reach, lower, bounds.near):
                return rejection
            bounds.low = bounds.near
        self._move(bounds.low, touched, reach, lower)
        self._commit(request, request.lower)
        self._fills_left -= 1
        self._fill()
        return None

    def _commit(self, request: PowerRequest, caps: Ints) -> None:
        claims, grants, ladder, slots = self._claims, self._grants, self._grants.ladder, request.slots
        ladder.request[slots], ladder.floor[slots], ladder.band[slots] = request.request, request.floor, request.band
        grants.eligible[slots], grants.keep[slots], grants.requested[slots] = request.eligible, request.keep, True
        grants.set_some(slots, caps)
        self._bounds().high[slots] = request.upper
        claims.held[request.places] = True
        if self._sheltering and claims.groups[request.groups[0]].spec.strict:
            self._sheltered[claims.slot[request.places]] = True
        self._unfilled += request.groups
        for group in request.groups:
            self.rejected.pop(group, None)

    def _fill(self) -> None:
        """Share power among those admitted since the last fill and their victims, and forget the bounds."""
        bounds, grants = self._known, self._grants
        if bounds and self._unfilled:
            low = bounds.low
            caps = fill(self._budgets, grants.ladder, low.watts, np.maximum(bounds.high, low.watts), low.used)
            grants.stolen_for[caps < grants.caps] = len(grants.causes)
            grants.causes.append([self._claims.groups[group].name for group in self._unfilled])
            grants.set(caps)
        self._known, self._unfilled = None, []
