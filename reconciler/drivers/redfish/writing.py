"""Write a node's caps by id, and read them back."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reconciler.drivers.redfish.bodies import Body
from reconciler.drivers.redfish.failure import Failure, Lost, Unreadable
from reconciler.drivers.redfish.inventory import Inventory, Slot
from reconciler.drivers.redfish.metrics import chip_reading, clear_target, is_disabled
from reconciler.drivers.redfish.profiles import set_profiles
from reconciler.drivers.redfish.sending import Answer, Sender
from reconciler.drivers.redfish.survey import Stale, Survey, odd_ones_out
from reconciler.model.observed import Outcome, Write, WriteResult

_SECOND_LOOK_PAUSE = 0.2
_LAST_LOOK_SECONDS = 2


@dataclass(eq=False)
class Job:
    """One write and what is known of it so far, which stays true wherever the call is cut short."""

    write: Write
    outcome: Outcome = "refused"
    detail: str = ""
    cap: int | None = None
    target: int | None = None
    answer: Answer | None = None
    """To the last change of the cap, while that has not been read back."""
    profiles_problem: str = ""

    def result(self, cut_short: str) -> WriteResult:
        if self.outcome == "confirmed" and self.profiles_problem:
            return WriteResult(self.write, "unconfirmed", self.cap, self.profiles_problem)
        detail = "" if self.outcome == "confirmed" else self.detail or cut_short
        return WriteResult(self.write, self.outcome, self.cap, detail)


class Writer:
    def __init__(self, survey: Survey, seconds: float, known_caps: dict[str, int | None]) -> None:
        self._survey = survey
        self._known_caps = known_caps
        self._sender = Sender(survey.visit, seconds)
        self._second_looks = True

    async def run(self, jobs: Sequence[Job]) -> None:
        survey = self._survey
        try:
            await self._run(await survey.stock(), jobs)
        except Stale:
            # What was already sent is only read back, from wherever its GPU is now.
            with contextlib.suppress(Stale):
                await self._run(await survey.walk(), [job for job in jobs if job.outcome == "refused" or job.answer])

    async def _run(self, inventory: Inventory, jobs: Sequence[Job]) -> None:
        survey = self._survey
        slots = await self._place(inventory, jobs)
        together = inventory.expand and len(slots) > 1
        try:
            for job, slot in slots.items():
                if not job.answer:
                    await self._send(inventory, job, slot)
                if not together:
                    await self._verify(inventory, job, slot)
        except Failure:
            if together and any(job.answer for job in slots):
                await self._last_look(inventory, slots)
            raise
        if together and any(job.answer for job in slots):
            await survey.expand(inventory)
            for job, slot in slots.items():
                await self._verify(inventory, job, slot)

    async def _place(self, inventory: Inventory, jobs: Sequence[Job]) -> dict[Job, Slot]:
        survey = self._survey
        known = {(False, slot.id): slot for slot in inventory.gpus} | {(True, slot.id): slot for slot in inventory.cpus}
        known |= {(False, slot.read_as): slot for slot in inventory.gpus if slot.read_as}
        slots = {}
        for job in jobs:
            if slot := known.get((job.write.chip.cpu, job.write.id)):
                slots[job] = slot
            elif survey.walked:
                job.detail = "the BMC no longer lists this device"
            else:
                raise Stale
        treatment = {slot: job.write[2:] for job, slot in slots.items()}
        if not survey.walked and (odd := odd_ones_out(inventory.gpus, treatment)):
            if inventory.expand and len(odd) > 1:
                await survey.expand(inventory)
            if not inventory.expand or len(odd) == 1:
                await survey.check_identity(odd)
        return slots

    async def _send(self, inventory: Inventory, job: Job, slot: Slot) -> None:
        write = job.write
        capping = write.reset or write.watts is not None
        if write.profiles is not None:
            # A profile can change the limit, so it goes first.
            try:
                outcome, job.profiles_problem = await set_profiles(
                    self._survey.visit, self._sender, slot, write.profiles
                )
            except Failure:
                job.outcome = "refused" if capping else "unconfirmed"
                raise
            if not capping:
                job.outcome, job.detail = outcome, job.profiles_problem
        elif not capping:
            job.outcome = "confirmed"
        if capping:
            try:
                await self._send_cap(inventory, job, slot)
            except Unreadable as problem:
                job.detail = str(problem)
                if problem.status == 404 and not self._survey.walked:
                    raise Stale from None
            self._survey.forget_metrics(slot)

    async def _send_cap(self, inventory: Inventory, job: Job, slot: Slot) -> None:
        write = job.write
        job.target = write.watts
        if write.reset or slot.persistence is None or not slot.metrics:
            metrics = await self._survey.metrics(slot, cpu=write.chip.cpu)
            if "PowerLimitWatts" not in metrics:
                raise Unreadable("the BMC shows no power limit")
            if write.reset:
                chip = chip_reading(slot.id, metrics, cpu=write.chip.cpu)
                job.target = chip.default or chip.maximum
                if job.target is None:
                    raise Unreadable("the BMC shows neither a default nor a maximum limit")
                if await self._clear(job, slot, metrics):
                    return
        await self._patch_cap(inventory, job, slot)

    async def _clear(self, job: Job, slot: Slot, metrics: Body) -> bool:
        if not (target := self._survey.visit.address.resolve(clear_target(metrics))):
            return False
        with _sending(job):
            _note(job, await self._sender.post(target, {}))
        if job.answer:
            self._survey.forget_metrics(slot)
            await self._look(job, slot)
        return job.outcome == "confirmed"

    async def _patch_cap(self, inventory: Inventory, job: Job, slot: Slot) -> None:
        body: Body = {"PowerLimitWatts": {"SetPoint": job.target}}
        lasting = {"Oem": {"Nvidia": {"PowerLimitPersistency": True}}} if slot.persistence else {}
        with _sending(job):
            answer = await self._sender.patch(slot.metrics, body | lasting, inventory)
            if lasting and answer.status == 400 and ("Unknown" in answer.detail or "NotWritable" in answer.detail):
                answer = await self._sender.patch(slot.metrics, body, inventory)
        _note(job, answer)
        if answer.status == 404:
            raise Unreadable(answer.detail, 404)

    async def _verify(self, inventory: Inventory, job: Job, slot: Slot) -> None:
        if not (answer := job.answer):
            return
        with contextlib.suppress(Unreadable):
            metrics = await self._look(job, slot)
            if job.outcome == "confirmed":
                return
            if job.write.chip.cpu and is_disabled(metrics) and (control := self._survey.control(metrics)):
                enabling = await self._sender.patch(control, {"ControlMode": "Automatic"}, inventory)
                job.answer = Answer("failed", f"the CPU's power control stays disabled: {enabling.detail or 'ignored'}")
            elif self._second_looks and await self._survey.visit.pause(_SECOND_LOOK_PAUSE):
                job.answer = answer
                if answer.verdict == "failed":
                    await self._patch_cap(inventory, job, slot)
            else:
                return
            await self._look(job, slot)
            # Where a second look did not help one chip, it is not worth the wait for the others.
            self._second_looks = job.cap == job.target

    async def _look(self, job: Job, slot: Slot) -> Body:
        answer, job.answer = job.answer, None
        try:
            metrics = await self._survey.metrics(slot, cpu=job.write.chip.cpu)
        except Unreadable as problem:
            job.detail = f"it could not be read back: {problem}"
            raise
        job.cap = chip_reading(slot.id, metrics, cpu=job.write.chip.cpu).cap
        if job.cap == job.target:
            job.outcome = "confirmed"
            self._known_caps[slot.path] = job.cap
        else:
            job.detail = (answer and answer.detail) or "the BMC accepted the write, but shows another limit"
        return metrics

    async def _last_look(self, inventory: Inventory, slots: dict[Job, Slot]) -> None:
        """A brief try to confirm the writes that were answered before the BMC failed."""
        visit = self._survey.visit
        visit.timeout = min(visit.timeout, _LAST_LOOK_SECONDS)
        with contextlib.suppress(Failure, Stale, Unreadable):
            await self._survey.expand(inventory)
            for job, slot in slots.items():
                if job.answer:
                    await self._look(job, slot)


@contextlib.contextmanager
def _sending(job: Job) -> Iterator[None]:
    try:
        yield
    except Lost:
        job.outcome, job.detail = "unconfirmed", ""
        raise


def _note(job: Job, answer: Answer) -> None:
    """A refusal says nothing of an earlier attempt, so an unconfirmed write stays so."""
    job.detail = answer.detail
    if answer.verdict != "refused":
        job.outcome, job.answer = "unconfirmed", answer
