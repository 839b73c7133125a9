"""Carry a plan out: lower, read back, wait, record, raise, and plan again around whatever failed."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from reconciler.engine.control import Stop, clock
from reconciler.engine.fleet import Fleet
from reconciler.engine.passes.ramp import Ramp
from reconciler.engine.write.journal import Journal, kept_on_record
from reconciler.engine.write.writer import Sending
from reconciler.model.diagnostics import refusal
from reconciler.model.layout import UNKNOWN, Ints
from reconciler.model.ledger import Ledger
from reconciler.model.observed import Observed
from reconciler.model.plan import Plan
from reconciler.state.protocol import Store

Replan = Callable[[Ledger, Observed], Plan]


@dataclass(eq=False)
class Execution:
    journal: Journal
    plan: Plan
    """The newest plan."""
    store: Store
    fleet: Fleet
    stop: Stop
    replan: Replan
    present: Callable[[], datetime]
    ramp: Ramp | None = None
    _lowering: list[Sending] = field(default_factory=list)

    async def run(self) -> bool:
        """Whether it came to the end."""
        try:
            ended = await self._rounds()
            while self._lowering:
                await self._hear_stragglers()
                ended = ended and await self._rounds()
            return ended
        except asyncio.CancelledError:
            # Whoever gives up on the writes in flight is still owed a record of the rest.
            if not self.stop.at_once or not (task := asyncio.current_task()):
                raise
            task.uncancel()
            return False
        finally:
            for sending in self._lowering:
                await sending.abandon()
            self.journal.late.clear()

    async def _rounds(self) -> bool:
        """Each round but the last fixes a chip or frees one, so there is an end."""
        journal = self.journal
        while True:
            setbacks, held_back = self._setbacks(), np.count_nonzero(journal.unconfirmed != UNKNOWN)
            await self._lower()
            if self._setbacks() == setbacks:
                await self._raise()
            smooth = self._setbacks() == setbacks and not self._overtaken()
            if self.stop.at_once or (self.stop.asked.is_set() and len(self._differing(1))):
                return smooth and not len(self._differing(1)) and not len(self._differing(-1))
            if smooth and np.count_nonzero(journal.unconfirmed != UNKNOWN) >= held_back:
                return True
            self._plan_again()

    def _setbacks(self) -> int:
        return self.journal.failures + len(self.journal.late)

    def _overtaken(self) -> bool:
        """A load target has come into force since the plan was made, so its raises may no longer fit."""
        now = self.present()
        return any(event.kind == "target-start" and event.at <= now for event in self.plan.upcoming)

    def _plan_again(self) -> None:
        self._check_lock()
        self.plan = self.replan(self.journal.ledger(), self.journal.observed())

    async def _hear_stragglers(self) -> None:
        for sending in self._lowering:
            await sending.finish()
        self._lowering.clear()
        self.journal.late.clear()
        self._plan_again()

    def may_write(self) -> bool:
        return not self.stop.at_once and self.store.holds_lock()

    def _differing(self, direction: int) -> Ints:
        caps, confirmed = self.plan.caps, self.journal.confirmed
        return np.flatnonzero((caps != UNKNOWN) & (confirmed != UNKNOWN) & ((caps - confirmed) * direction > 0))

    def _check_lock(self) -> None:
        if not self.store.holds_lock():
            raise refusal("lock-lost", f"the lock on {self.store.location} was lost, so this pass stopped writing")

    def _send(self, slots: Ints, caps: Ints, *, raising: bool) -> Sending:
        writes = self.journal.writes_for(slots, caps)
        return Sending(self.fleet, self.journal, self.plan.ledger, writes, self.may_write, raising=raising)

    async def _lower(self) -> None:
        """A node that hangs must not hold up the cuts that make up for it, nor the raises that do not need it."""
        if len(slots := self._differing(-1)):
            self._lowering.append(sending := self._send(slots, self.plan.caps, raising=False))
            if await sending.finish_but_for_stragglers():
                self._lowering.remove(sending)
            else:
                self.journal.late |= sending.awaited
            self._check_lock()

    async def _raise(self) -> None:
        journal, slots, caps = self.journal, self._differing(1), self.plan.caps
        if len(slots) and (settled := journal.settled_at()):
            await self.stop.sleep(min((settled - clock()).total_seconds(), journal.site.settings.settle))
        if self._overtaken():
            return
        if self.ramp:
            slots, caps = self.ramp.pace(self.plan, slots, journal.confirmed)
        if not len(slots) or self.stop.asked.is_set():
            return

        def renew() -> None:
            journal.renew(slots, clock())
            self.store.commit(journal.ledger())

        journal.expect(slots, caps, clock())
        self.store.commit(journal.ledger())
        try:
            await kept_on_record(self._send(slots, caps, raising=True).finish(), renew)
        finally:
            journal.renew(slots, clock())
        self._check_lock()
