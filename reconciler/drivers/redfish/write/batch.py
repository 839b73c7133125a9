"""Carry out one call's writes to a node: find each chip by its id, and order the writes and their read-backs."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Sequence

from reconciler.drivers.redfish.http.client import RedfishClient
from reconciler.drivers.redfish.http.failure import CalledOff, Failure, TooManyRequests, Unreadable
from reconciler.drivers.redfish.http.parallel_requests import Lanes
from reconciler.drivers.redfish.read.inventory import BmcChip, BmcInventory
from reconciler.drivers.redfish.read.inventory_check import InventoryCheck, StaleInventory, odd_ones_out
from reconciler.drivers.redfish.write.chip import ChipWriter
from reconciler.drivers.redfish.write.pending_write import PendingWrite
from reconciler.model.observed import Outcome

_MOST_LANES_FOR_A_CUT = 8
_READ_BACK_WITHIN = 1.0
_LAST_LOOK_SECONDS = 2
_CUT_WAITS_FOR_IDENTITIES = 0.25


async def write_node(inventory_check: InventoryCheck, pending_writes: Sequence[PendingWrite], seconds: float) -> None:
    """`seconds` is the timeout of one change. A cut uses an inventory of any age, to save the walk."""
    try:
        await _NodeWrites(
            inventory_check, await inventory_check.current_inventory(any_age=inventory_check.client.cut), seconds
        ).run(pending_writes)
    except StaleInventory:
        # What was already sent is only read back, from wherever its GPU is now.
        with contextlib.suppress(StaleInventory):
            await _NodeWrites(inventory_check, await inventory_check.walk(), seconds).run(
                [pending for pending in pending_writes if not pending.result]
            )


class _NodeWrites:
    def __init__(self, inventory_check: InventoryCheck, inventory: BmcInventory, seconds: float) -> None:
        self._inventory_check = inventory_check
        self._inventory = inventory
        self._seconds = seconds
        self._cut = inventory_check.client.cut
        self._slots: dict[PendingWrite, BmcChip] = {}
        self._writers: dict[RedfishClient, ChipWriter] = {}
        self._todo: deque[PendingWrite] = deque()
        self._unread: deque[PendingWrite] = deque()
        """Answered, and waiting for the one expanded GET that reads them all back."""
        self._unread_since = 0.0
        self._unidentified: dict[PendingWrite, Outcome] | None = None
        """Where a cut went ahead of the check of identities: the outcomes that stand once that check has passed."""

    async def run(self, pending_writes: Sequence[PendingWrite]) -> None:
        client = self._inventory_check.client
        if self._cut:
            # NVIDIA allows four connections to a GB200 or GB300 tray, which has four GPUs.
            client.most_lanes = max(client.most_lanes, min(len(self._inventory.gpus), _MOST_LANES_FOR_A_CUT))
        self._find_slots(pending_writes)
        harmless = (
            self._cut
            and not self._inventory_check.walked
            and all(pending.write.lowers_any for pending in pending_writes)
        )
        try:
            async with asyncio.timeout(_CUT_WAITS_FOR_IDENTITIES if harmless else None):
                await self._check_identities()
        except TimeoutError:
            self._unidentified = {}
        self._todo.extend(self._slots)
        try:
            await Lanes(client, self._step, self._steps_for_extra_lanes).run()
        except Failure:
            if self._unidentified is None:
                await self._last_look()
            raise
        except StaleInventory:
            for pending in self._slots if self._unidentified is not None else ():
                pending.answer = None  # It may have gone to another GPU, so it is sent again.
            raise
        if self._unidentified:
            await self._check_identities()
            for pending, outcome in self._unidentified.items():
                pending.outcome = outcome
                pending.finish()

    def _finish(self, pending: PendingWrite) -> None:
        if self._unidentified is None:
            pending.finish()
        else:
            self._unidentified[pending], pending.outcome = pending.outcome, "unconfirmed"

    def _find_slots(self, pending_writes: Sequence[PendingWrite]) -> None:
        gpus, cpus = self._inventory.gpus, self._inventory.cpus
        known = {(False, slot.id): slot for slot in gpus} | {(True, slot.id): slot for slot in cpus}
        known |= {(False, slot.read_as): slot for slot in gpus if slot.read_as}
        for pending in pending_writes:
            if slot := known.get((pending.write.chip.cpu, pending.write.id)):
                self._slots[pending] = slot
            elif self._inventory_check.walked:
                pending.detail = "the BMC no longer lists this device"
                pending.finish()
            else:
                raise StaleInventory

    async def _check_identities(self) -> None:
        inventory_check, inventory = self._inventory_check, self._inventory
        treatment = {slot: pending.write[2:5] for pending, slot in self._slots.items()}
        if not inventory_check.walked and (odd := odd_ones_out(inventory.gpus, treatment)):
            if inventory.expand and len(odd) > 1:
                await inventory_check.expand(inventory)
            if not inventory.expand or len(odd) == 1:
                await inventory_check.check_identity(odd)

    def _steps_for_extra_lanes(self) -> int:
        return len(self._unread) + len(self._todo) if self._cut else min(1, len(self._unread))

    async def _step(self, lane: RedfishClient) -> bool:
        """Extra lanes read back what a slow write would hold up. Only in a cut do they write too."""
        first_lane = lane is self._inventory_check.client
        if self._unread and not first_lane:
            await self._advance(lane, self._unread.popleft())
        elif self._unread and (not self._todo or time.monotonic() - self._unread_since > _READ_BACK_WITHIN):
            await self._read_back_together()
        elif self._todo and (first_lane or self._cut):
            await self._advance(lane, self._todo.popleft(), may_put_off=first_lane)
        else:
            return False
        return True

    async def _advance(self, lane: RedfishClient, pending: PendingWrite, *, may_put_off: bool = False) -> None:
        """Send the write unless it has been answered, and read it back now or, if `may_put_off`, with the others."""
        if lane not in self._writers:
            self._writers[lane] = ChipWriter(self._inventory_check.through(lane), self._inventory, self._seconds)
        writer, slot = self._writers[lane], self._slots[pending]
        try:
            if not pending.answer:
                await writer.send(pending, slot)
            if pending.answer and may_put_off and self._reads_back_together(lane):
                self._unread_since = self._unread_since if self._unread else time.monotonic()
                self._unread.append(pending)
            elif await writer.verify(pending, slot, may_send=self._cut or lane is self._inventory_check.client):
                self._finish(pending)
            else:
                self._todo.appendleft(pending)
        except TooManyRequests:
            self._todo.appendleft(pending)
            raise
        except Failure as problem:
            pending.finish(str(problem))
            if not isinstance(problem, CalledOff):
                raise

    def _reads_back_together(self, lane: RedfishClient) -> bool:
        """Not where a slow write would hold it up, for want of an extra lane to read back on."""
        if lane.traffic.one_at_a_time or (self._cut and lane.side_by_side):
            return False
        return self._inventory.expand and len(self._slots) > 1

    async def _read_back_together(self) -> None:
        pending_writes, self._unread = self._unread, deque()
        try:
            if len(pending_writes) > 1 and self._inventory.expand:
                await self._inventory_check.expand(self._inventory)
            # Those that the expanded reply confirms need no request, so they go before any that might hang.
            writer = ChipWriter(self._inventory_check, self._inventory, self._seconds)
            for pending in list(pending_writes):
                if writer.confirm_from_expanded(pending, self._slots[pending]):
                    pending_writes.remove(pending)
                    self._finish(pending)
            while pending_writes:
                await self._advance(self._inventory_check.client, pending_writes.popleft())
        finally:
            self._unread += pending_writes

    async def _last_look(self) -> None:
        """A brief try to confirm the writes that were answered before the BMC failed."""
        inventory_check = self._inventory_check
        if not (answered := [pending for pending in self._slots if pending.answer and not pending.result]):
            return
        inventory_check.client.timeout = min(inventory_check.client.timeout, _LAST_LOOK_SECONDS)
        writer = ChipWriter(inventory_check, self._inventory, self._seconds)
        with contextlib.suppress(Failure, StaleInventory, Unreadable):
            if self._inventory.expand:
                await inventory_check.expand(self._inventory)
            for pending in answered:
                await writer.look(pending, self._slots[pending])
