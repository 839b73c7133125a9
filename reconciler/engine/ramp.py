"""Pace the raises of `watch` to `rampUp`."""

from collections import deque
from dataclasses import dataclass, field
from time import monotonic

import numpy as np

from reconciler.model.layout import Ints
from reconciler.model.plan import Plan
from reconciler.planner.grants import UNGROUPED

# The allowance of at most this many seconds can be saved up, so that a ramp is a slope and not a step each minute.
_SECONDS_SAVED = 2


@dataclass(eq=False)
class Ramp:
    behind: bool = False
    """The last pass left raises for later."""
    _raised: deque[tuple[float, int]] = field(default_factory=deque)

    def pace(self, plan: Plan, slots: Ints, present: Ints) -> tuple[Ints, Ints]:
        """The slots to raise now, and how far. Floors come first, then the most important groups."""
        per_minute, self.behind = plan.site.settings.ramp_up, False
        if per_minute is None or not len(slots):
            return slots, plan.caps
        slots = slots[np.argsort(_bands(plan)[slots], kind="stable")]
        goal = plan.caps[slots]
        floor = np.clip(plan.ledger.caps.floor[slots], present[slots], goal)
        wanted = np.concatenate((floor - present[slots], goal - floor))
        allowed = self._allowance(per_minute, plan.site.settings.step)
        rises = np.clip(allowed - (np.cumsum(wanted) - wanted), 0, wanted).reshape(2, -1).sum(axis=0)
        self.behind = bool(rises.sum() < wanted.sum())
        if rises.any():
            self._raised.append((monotonic(), int(rises.sum())))
        caps = present.copy()
        caps[slots] += rises
        return np.sort(slots[rises > 0]), caps

    def _allowance(self, per_minute: float, step: int) -> int:
        now = monotonic()
        while self._raised and self._raised[0][0] <= now - 60:
            self._raised.popleft()
        waited = now - self._raised[-1][0] if self._raised else 60
        smallest = min(step, per_minute)
        saved = min(per_minute / 60 * waited, max(per_minute / 60 * _SECONDS_SAVED, smallest))
        allowed = min(saved, per_minute - sum(watts for _, watts in self._raised))
        return int(allowed) if allowed >= smallest else 0


def _bands(plan: Plan) -> Ints:
    layout = plan.site.layout
    bands = np.full(layout.size, UNGROUPED)
    for group in sorted(plan.groups.values(), key=lambda group: -group.priority):
        for node, indexes in group.gpus.items():
            bands[layout.gpu_slots(node).start + np.array(indexes)] = group.priority
    return bands
