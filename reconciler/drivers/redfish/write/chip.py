"""Send one chip's write, and read it back."""

import contextlib
from collections.abc import Iterator

from reconciler.drivers.redfish.http.failure import Crowded, Failure, Lost, Unreadable
from reconciler.drivers.redfish.http.json_values import Body
from reconciler.drivers.redfish.read.environment_metrics import (
    chip_reading,
    clear_target,
    is_disabled,
    offers_persistence,
    set_point,
)
from reconciler.drivers.redfish.read.inventory import Inventory, Slot
from reconciler.drivers.redfish.read.inventory_check import Stale, Survey
from reconciler.drivers.redfish.write.pending_write import Job
from reconciler.drivers.redfish.write.profiles import set_profiles
from reconciler.drivers.redfish.write.sending import Answer, Sender

_SECOND_LOOK_PAUSE = 0.2
_ENABLED = {"ControlMode": "Automatic"}


class ChipWriter:
    """Serves one lane of a call."""

    def __init__(self, survey: Survey, inventory: Inventory, seconds: float) -> None:
        self._survey = survey
        self._inventory = inventory
        self._sender = Sender(survey.visit, seconds)
        self._second_looks = True

    async def send(self, job: Job, slot: Slot) -> None:
        write = job.write
        capping = write.reset or write.watts is not None
        self._survey.visit.check_not_called_off()
        if write.profiles is not None:
            # A profile can change the limit, so it goes first.
            try:
                outcome, job.profiles_problem = await set_profiles(
                    self._survey.visit, self._sender, slot, write.profiles, job.sending
                )
            except (Failure, Crowded):
                if job.sent and not capping:
                    job.outcome = "unconfirmed"
                raise
            if not capping:
                job.detail = job.profiles_problem
                job.outcome = job.outcome if outcome == "refused" else outcome
        elif not capping:
            job.outcome = "confirmed"
        if capping:
            try:
                await self._send_cap(job, slot)
            except Unreadable as problem:
                job.detail = str(problem)
                if problem.status == 404 and not self._survey.walked:
                    raise Stale from None
            finally:
                self._survey.forget_metrics(slot)

    async def verify(self, job: Job, slot: Slot, *, may_send: bool) -> bool:
        """Read back an answered write, and mend what can be. False if that needs a change and `may_send` forbids it."""
        if not (answer := job.answer):
            return True
        with contextlib.suppress(Unreadable):
            metrics = await self.look(job, slot)
            if job.outcome == "confirmed":
                return True
            needs_resend = answer.verdict == "failed"
            if not may_send and (needs_resend or is_disabled(metrics)):
                job.answer = answer
                return False
            mismatch = set_point(metrics) != job.target
            if mismatch and self._second_looks and await self._survey.visit.pause(_SECOND_LOOK_PAUSE):
                job.answer = answer
                if needs_resend:
                    await self._patch_cap(job, slot)
                metrics = await self.look(job, slot)
                # Where a second look did not help one chip, it is not worth the wait for the others.
                self._second_looks = job.target in (job.cap, set_point(metrics))
            # A limit is enabled only once it is seen to hold our value: the BMC sets the two independently.
            if job.cap != job.target and set_point(metrics) == job.target and may_send:
                await self._enable(job, slot, metrics)
        return True

    async def look(self, job: Job, slot: Slot) -> Body:
        try:
            metrics = await self._survey.metrics(slot, cpu=job.write.chip.cpu)
        except Unreadable as problem:
            job.detail, job.answer = f"it could not be read back: {problem}", None
            raise
        _judge(job, slot, metrics)
        return metrics

    def confirm_from_expanded(self, job: Job, slot: Slot) -> bool:
        """Whether the last expanded reply confirms the write. If not, it is left for `verify`."""
        metrics = self._survey.expanded_metrics(slot)
        if metrics and not is_disabled(metrics) and set_point(metrics) == job.target:
            _judge(job, slot, metrics)
        return job.outcome == "confirmed"

    async def _send_cap(self, job: Job, slot: Slot) -> None:
        write = job.write
        job.target = write.watts
        if write.reset or slot.persistence is None or not slot.metrics:
            metrics = await self._survey.metrics(slot, cpu=write.chip.cpu)
            if "PowerLimitWatts" not in metrics:
                raise Unreadable("the BMC shows no power limit")
            if write.reset:
                chip = chip_reading(slot.id, metrics)
                job.target = chip.default or chip.maximum
                if job.target is None:
                    raise Unreadable("the BMC shows neither a default nor a maximum limit")
                if await self._clear(job, slot, metrics):
                    return
        await self._patch_cap(job, slot)

    async def _clear(self, job: Job, slot: Slot, metrics: Body) -> bool:
        if not (target := self._survey.visit.address.resolve(clear_target(metrics))):
            return False
        with _in_doubt_if_lost(job):
            job.note(await self._sender.post(target, {}, job.sending))
        if job.answer:
            self._survey.forget_metrics(slot)
            await self.look(job, slot)
        return job.outcome == "confirmed"

    async def _patch_cap(self, job: Job, slot: Slot) -> None:
        answer = await self._patch_limit(job, slot, {"SetPoint": job.target})
        job.note(answer)
        if answer.status == 404:
            raise Unreadable(answer.detail, 404)

    async def _patch_limit(self, job: Job, slot: Slot, limit: Body) -> Answer:
        body: Body = {"PowerLimitWatts": limit}
        lasting = {"Oem": {"Nvidia": {"PowerLimitPersistency": True}}} if slot.persistence else {}
        with _in_doubt_if_lost(job):
            answer = await self._sender.patch(slot.metrics, body | lasting, self._inventory, job.sending)
            if lasting and answer.status == 400 and ("Unknown" in answer.detail or "NotWritable" in answer.detail):
                answer = await self._sender.patch(slot.metrics, body, self._inventory, job.sending)
        return answer

    async def _enable(self, job: Job, slot: Slot, metrics: Body) -> None:
        if not job.write.chip.cpu:
            answer = await self._patch_limit(job, slot, {"SetPoint": job.target} | _ENABLED)
        elif control := self._survey.control(metrics):
            with _in_doubt_if_lost(job):
                answer = await self._sender.patch(control, _ENABLED, self._inventory, job.sending)
        else:
            return
        kind = "CPU" if job.write.chip.cpu else "GPU"
        job.answer = Answer("accepted", f"the {kind}'s power control stays disabled: {answer.detail or 'ignored'}")
        self._survey.forget_metrics(slot)
        await self.look(job, slot)


def _judge(job: Job, slot: Slot, metrics: Body) -> None:
    """A `SetPoint` in force at the target confirms the write, since the requested limit may lag by 30 s or more."""
    answer, job.answer = job.answer, None
    chip = chip_reading(slot.id, metrics)
    job.cap, job.draw = job.target if chip.enforced == job.target else chip.cap, chip.draw
    if job.cap == job.target:
        job.outcome, slot.known_cap = "confirmed", job.cap
    else:
        job.detail = (answer and answer.detail) or _why_unconfirmed(job, metrics)


def _why_unconfirmed(job: Job, metrics: Body) -> str:
    shown = set_point(metrics)
    if shown == job.target:
        return "the BMC stored the limit, but its power control is disabled"
    if offers_persistence(metrics) and shown and job.target and shown < job.target:
        return "the BMC accepted the write, but shows a lower limit and does not yet show the request"
    return "the BMC accepted the write, but shows another limit"


@contextlib.contextmanager
def _in_doubt_if_lost(job: Job) -> Iterator[None]:
    try:
        yield
    except (Lost, Crowded) as problem:
        if job.sent and (isinstance(problem, Lost) or problem.lost):
            job.outcome, job.detail, job.cap, job.draw = "unconfirmed", "", None, None
        raise
