"""Carry a plan out: lower, read back, wait, record, raise, and plan again around whatever failed."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from reconciler.engine.control import Stop, clock
from reconciler.engine.fleet import Fleet
from reconciler.engine.journal import WRITE_LIFETIME, Journal
from reconciler.engine.ramp import Ramp
from reconciler.model.diagnostics import refusal
from reconciler.model.layout import UNKNOWN, Ints
from reconciler.model.ledger import Ledger
from reconciler.model.observed import Observed, WriteResult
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
    ramp: Ramp | None = None

    async def run(self) -> bool:
        """Whether it came to the end."""
        try:
            return await self._rounds()
        except asyncio.CancelledError:
            # Whoever gives up on the writes in flight is still owed a record of the rest.
            if not self.stop.at_once or not (task := asyncio.current_task()):
                raise
            task.uncancel()
            return False

    async def _rounds(self) -> bool:
        """Each round but the last fixes a chip or frees one, so there is an end."""
        journal = self.journal
        while True:
            failures, held_back = journal.failures, np.count_nonzero(journal.unconfirmed != UNKNOWN)
            await self._lower()
            if journal.failures == failures:
                await self._raise()
            if self.stop.at_once or (self.stop.asked.is_set() and len(self._differing(1))):
                return not len(self._differing(1)) and not len(self._differing(-1)) and journal.failures == failures
            if journal.failures == failures and np.count_nonzero(journal.unconfirmed != UNKNOWN) >= held_back:
                return True
            self._check_lock()
            self.plan = self.replan(journal.ledger(), journal.observed())

    def may_write(self) -> bool:
        return not self.stop.at_once and self.store.holds_lock()

    def _differing(self, direction: int) -> Ints:
        caps, confirmed = self.plan.caps, self.journal.confirmed
        return np.flatnonzero((caps != UNKNOWN) & (confirmed != UNKNOWN) & ((caps - confirmed) * direction > 0))

    def _check_lock(self) -> None:
        if not self.store.holds_lock():
            raise refusal("lock-lost", f"the lock on {self.store.location} was lost, so this pass stopped writing")

    async def _send(self, slots: Ints, caps: Ints, *, raising: bool) -> None:
        journal = self.journal
        writes = journal.writes_for(slots, caps)
        label = "Raising" if raising else "Lowering"
        try:
            results = await self.fleet.write(journal.site, self.plan.ledger, writes, self.may_write, label)
        except asyncio.CancelledError:
            unheard = [WriteResult(write, "unconfirmed", detail="the answer was not waited for") for write in writes]
            journal.record(unheard, clock(), raising=raising)
            raise
        if not self.may_write():
            # What was never sent did not fail, and says nothing of its device.
            journal.forget([result.write for result in results if result.outcome == "refused"], raising=raising)
            results = [result for result in results if result.outcome != "refused"]
        journal.record(results, clock(), raising=raising)
        self._check_lock()

    async def _lower(self) -> None:
        if len(slots := self._differing(-1)):
            await self._send(slots, self.plan.caps, raising=False)

    async def _raise(self) -> None:
        journal, slots, caps = self.journal, self._differing(1), self.plan.caps
        if len(slots) and (settled := journal.settled_at()):
            await self.stop.sleep(min((settled - clock()).total_seconds(), journal.site.settings.settle))
        if self.ramp:
            slots, caps = self.ramp.pace(self.plan, slots, journal.confirmed)
        if not len(slots) or self.stop.asked.is_set():
            return
        journal.expect(slots, caps, clock())
        self.store.commit(journal.ledger())
        sending = asyncio.ensure_future(self._send(slots, caps, raising=True))
        try:
            # On a large or slow fleet a raise may be sent long after it was recorded, and must not expire meanwhile.
            while not (await asyncio.wait([sending], timeout=WRITE_LIFETIME / 4))[0]:
                journal.renew(slots, clock())
                self.store.commit(journal.ledger())
            await sending
        finally:
            sending.cancel()
            await asyncio.wait([sending])
            journal.renew(slots, clock())
