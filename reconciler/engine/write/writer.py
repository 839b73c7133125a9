"""Writes that are on their way, and what has been heard of them."""

import asyncio
from collections.abc import Callable
from time import monotonic

from reconciler.engine.control import clock
from reconciler.engine.fleet import Fleet
from reconciler.engine.write.journal import Journal
from reconciler.model.ledger import Ledger
from reconciler.model.observed import Write, WriteResult

_SECONDS_BETWEEN_LOOKS = 0.25


class Sending:
    def __init__(
        self,
        fleet: Fleet,
        journal: Journal,
        ledger: Ledger,
        writes: list[Write],
        may_write: Callable[[], bool],
        *,
        raising: bool,
    ) -> None:
        self._journal, self._writes, self._may_write, self._raising = journal, writes, may_write, raising
        self._heard: list[WriteResult] = []
        self._recorded = 0
        label = "Raising" if raising else "Lowering"
        self._task = asyncio.ensure_future(fleet.write(journal.site, ledger, writes, may_write, label, self._heard))

    @property
    def awaited(self) -> set[str]:
        """The nodes not yet heard from."""
        return {write.chip.node for write in self._writes} - {result.write.chip.node for result in self._heard}

    async def finish(self) -> None:
        """Wait for every node. Where that is given up, the writes not heard of count as unconfirmed."""
        try:
            await self._task
        finally:
            await self.abandon()

    async def finish_but_for_stragglers(self) -> bool:
        """Wait until all are done, or until none has finished for as long as a read may take. Whether all are."""
        nodes = [self._journal.site.nodes[name] for name in self.awaited]
        patience = max(getattr(node.driver, "timeout", 0) for node in nodes) if nodes else 0
        count, since = 0, monotonic()
        while not (await asyncio.wait([self._task], timeout=_SECONDS_BETWEEN_LOOKS))[0]:
            if len(self._heard) > count:
                count, since = len(self._heard), monotonic()
            elif monotonic() - since > patience:
                self._record()
                return False
        await self.finish()
        return True

    async def abandon(self) -> None:
        if not self._task.done():
            self._task.cancel()
            await asyncio.wait([self._task])
        if self._task.cancelled() and (awaited := self.awaited):
            unheard = (write for write in self._writes if write.chip.node in awaited)
            self._heard += [
                WriteResult(write, "unconfirmed", detail="the answer was not waited for") for write in unheard
            ]
        self._record()

    def _record(self) -> None:
        # In the order of the writes, and not of the answers, so that a report does not depend on who was quicker.
        results = sorted(self._heard[self._recorded :], key=lambda result: result.write.chip)
        self._recorded = len(self._heard)
        if results and not self._may_write():
            # What was never sent did not fail, and says nothing of its device.
            unsent = [result.write for result in results if result.outcome == "refused"]
            self._journal.forget(unsent, raising=self._raising)
            results = [result for result in results if result.outcome != "refused"]
        if results:
            self._journal.record(results, clock(), raising=self._raising)
