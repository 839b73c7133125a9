"""Carry out one call's writes to a node: find each chip by its id, and order the writes and their read-backs."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Sequence

from reconciler.drivers.redfish.http.client import Visit
from reconciler.drivers.redfish.http.failure import CalledOff, Crowded, Failure, Unreadable
from reconciler.drivers.redfish.http.parallel_requests import Lanes
from reconciler.drivers.redfish.read.inventory import Inventory, Slot
from reconciler.drivers.redfish.read.inventory_check import Stale, Survey, odd_ones_out
from reconciler.drivers.redfish.write.chip import ChipWriter
from reconciler.drivers.redfish.write.pending_write import Job
from reconciler.model.observed import Outcome

_MOST_LANES_FOR_A_CUT = 8
_READ_BACK_WITHIN = 1.0
_LAST_LOOK_SECONDS = 2
_CUT_WAITS_FOR_IDENTITIES = 0.25


async def write_node(survey: Survey, jobs: Sequence[Job], seconds: float) -> None:
    """`seconds` is the timeout of one change. A cut uses an inventory of any age, to save the walk."""
    try:
        await _WriteBatch(survey, await survey.stock(any_age=survey.visit.cut), seconds).run(jobs)
    except Stale:
        # What was already sent is only read back, from wherever its GPU is now.
        with contextlib.suppress(Stale):
            await _WriteBatch(survey, await survey.walk(), seconds).run([job for job in jobs if not job.result])


class _WriteBatch:
    def __init__(self, survey: Survey, inventory: Inventory, seconds: float) -> None:
        self._survey = survey
        self._inventory = inventory
        self._seconds = seconds
        self._cut = survey.visit.cut
        self._slots: dict[Job, Slot] = {}
        self._writers: dict[Visit, ChipWriter] = {}
        self._todo: deque[Job] = deque()
        self._unread: deque[Job] = deque()
        """Answered, and waiting for the one expanded GET that reads them all back."""
        self._unread_since = 0.0
        self._unidentified: dict[Job, Outcome] | None = None
        """Where a cut went ahead of the check of identities: the outcomes that stand once that check has passed."""

    async def run(self, jobs: Sequence[Job]) -> None:
        visit = self._survey.visit
        if self._cut:
            # NVIDIA allows four connections to a GB200 or GB300 tray, which has four GPUs.
            visit.most_lanes = max(visit.most_lanes, min(len(self._inventory.gpus), _MOST_LANES_FOR_A_CUT))
        self._find_slots(jobs)
        harmless = self._cut and not self._survey.walked and all(job.write.lowers_any for job in jobs)
        try:
            async with asyncio.timeout(_CUT_WAITS_FOR_IDENTITIES if harmless else None):
                await self._check_identities()
        except TimeoutError:
            self._unidentified = {}
        self._todo.extend(self._slots)
        try:
            await Lanes(visit, self._step, self._steps_for_extra_lanes).run()
        except Failure:
            if self._unidentified is None:
                await self._last_look()
            raise
        except Stale:
            for job in self._slots if self._unidentified is not None else ():
                job.answer = None  # It may have gone to another GPU, so it is sent again.
            raise
        if self._unidentified:
            await self._check_identities()
            for job, outcome in self._unidentified.items():
                job.outcome = outcome
                job.finish()

    def _finish(self, job: Job) -> None:
        if self._unidentified is None:
            job.finish()
        else:
            self._unidentified[job], job.outcome = job.outcome, "unconfirmed"

    def _find_slots(self, jobs: Sequence[Job]) -> None:
        gpus, cpus = self._inventory.gpus, self._inventory.cpus
        known = {(False, slot.id): slot for slot in gpus} | {(True, slot.id): slot for slot in cpus}
        known |= {(False, slot.read_as): slot for slot in gpus if slot.read_as}
        for job in jobs:
            if slot := known.get((job.write.chip.cpu, job.write.id)):
                self._slots[job] = slot
            elif self._survey.walked:
                job.detail = "the BMC no longer lists this device"
                job.finish()
            else:
                raise Stale

    async def _check_identities(self) -> None:
        survey, inventory = self._survey, self._inventory
        treatment = {slot: job.write[2:5] for job, slot in self._slots.items()}
        if not survey.walked and (odd := odd_ones_out(inventory.gpus, treatment)):
            if inventory.expand and len(odd) > 1:
                await survey.expand(inventory)
            if not inventory.expand or len(odd) == 1:
                await survey.check_identity(odd)

    def _steps_for_extra_lanes(self) -> int:
        return len(self._unread) + len(self._todo) if self._cut else min(1, len(self._unread))

    async def _step(self, lane: Visit) -> bool:
        """Extra lanes read back what a slow write would hold up. Only in a cut do they write too."""
        first_lane = lane is self._survey.visit
        if self._unread and not first_lane:
            await self._advance(lane, self._unread.popleft())
        elif self._unread and (not self._todo or time.monotonic() - self._unread_since > _READ_BACK_WITHIN):
            await self._read_back_together()
        elif self._todo and (first_lane or self._cut):
            await self._advance(lane, self._todo.popleft(), may_put_off=first_lane)
        else:
            return False
        return True

    async def _advance(self, lane: Visit, job: Job, *, may_put_off: bool = False) -> None:
        """Send the write unless it has been answered, and read it back now or, if `may_put_off`, with the others."""
        if lane not in self._writers:
            self._writers[lane] = ChipWriter(self._survey.through(lane), self._inventory, self._seconds)
        writer, slot = self._writers[lane], self._slots[job]
        try:
            if not job.answer:
                await writer.send(job, slot)
            if job.answer and may_put_off and self._reads_back_together(lane):
                self._unread_since = self._unread_since if self._unread else time.monotonic()
                self._unread.append(job)
            elif await writer.verify(job, slot, may_send=self._cut or lane is self._survey.visit):
                self._finish(job)
            else:
                self._todo.appendleft(job)
        except Crowded:
            self._todo.appendleft(job)
            raise
        except Failure as problem:
            job.finish(str(problem))
            if not isinstance(problem, CalledOff):
                raise

    def _reads_back_together(self, lane: Visit) -> bool:
        """Not where a slow write would hold it up, for want of an extra lane to read back on."""
        if lane.traffic.one_at_a_time or (self._cut and lane.side_by_side):
            return False
        return self._inventory.expand and len(self._slots) > 1

    async def _read_back_together(self) -> None:
        jobs, self._unread = self._unread, deque()
        try:
            if len(jobs) > 1 and self._inventory.expand:
                await self._survey.expand(self._inventory)
            # Those that the expanded reply confirms need no request, so they go before any that might hang.
            writer = ChipWriter(self._survey, self._inventory, self._seconds)
            for job in list(jobs):
                if writer.confirm_from_expanded(job, self._slots[job]):
                    jobs.remove(job)
                    self._finish(job)
            while jobs:
                await self._advance(self._survey.visit, jobs.popleft())
        finally:
            self._unread += jobs

    async def _last_look(self) -> None:
        """A brief try to confirm the writes that were answered before the BMC failed."""
        survey = self._survey
        if not (answered := [job for job in self._slots if job.answer and not job.result]):
            return
        survey.visit.timeout = min(survey.visit.timeout, _LAST_LOOK_SECONDS)
        writer = ChipWriter(survey, self._inventory, self._seconds)
        with contextlib.suppress(Failure, Stale, Unreadable):
            if self._inventory.expand:
                await survey.expand(self._inventory)
            for job in answered:
                await writer.look(job, self._slots[job])
