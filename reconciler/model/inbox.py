"""The messages that any process may store without the lock, for the lock's holder to take into the ledger."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeVar

from reconciler.model.ledger import Excursion, Hold, Job, Ledger, Pause, PendingTarget, WatchedMeter, job_group

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class SetHold:
    element: str
    hold: Hold
    kind: Literal["set-hold"] = "set-hold"

    def applied_to(self, ledger: Ledger) -> Ledger:
        return replace(ledger, holds={**ledger.holds, self.element: self.hold})


@dataclass(frozen=True, slots=True)
class ClearHold:
    """Ends the element's excursion too, which is the way out when its meter is stuck."""

    element: str
    kind: Literal["clear-hold"] = "clear-hold"

    def applied_to(self, ledger: Ledger) -> Ledger:
        holds, excursions = _without(ledger.holds, self.element), _without(ledger.excursions, self.element)
        return replace(ledger, holds=holds, excursions=excursions)


@dataclass(frozen=True, slots=True)
class SetPause:
    pause: Pause | None
    """None resumes."""
    kind: Literal["set-pause"] = "set-pause"

    def applied_to(self, ledger: Ledger) -> Ledger:
        return replace(ledger, pause=self.pause)


@dataclass(frozen=True, slots=True)
class StartJob:
    job_id: str
    job: Job
    kind: Literal["start-job"] = "start-job"

    def applied_to(self, ledger: Ledger) -> Ledger:
        """The answer that an earlier run of the job was given is dropped, so that it is not taken for this run's."""
        known, name = ledger.jobs.get(self.job_id), job_group(self.job_id)
        same_run = known is not None and known._replace(started=self.job.started) == self.job
        groups = _without(ledger.groups, name)
        if name in ledger.groups and ledger.groups[name].gpus:
            groups = {**ledger.groups, name: ledger.groups[name]._replace(reason="", refused=False)}
        jobs = ledger.jobs if same_run else {**ledger.jobs, self.job_id: self.job}
        # The placement stamp knows jobs by id alone, and a requeued job comes back under the same id.
        return replace(ledger, jobs=jobs, groups=groups, placement_stamp="")


@dataclass(frozen=True, slots=True)
class EndJob:
    job_id: str
    restarts: int | None = None
    """Which run of the job ended. A later run is left alone."""
    kind: Literal["end-job"] = "end-job"

    def applied_to(self, ledger: Ledger) -> Ledger:
        job, name = ledger.jobs.get(self.job_id), job_group(self.job_id)
        if job and self.restarts is not None and self.restarts < job.restarts:
            return ledger
        holds_gpus = name in ledger.groups and ledger.groups[name].gpus
        groups = ledger.groups if holds_gpus else _without(ledger.groups, name)
        return replace(ledger, jobs=_without(ledger.jobs, self.job_id), groups=groups, placement_stamp="")


@dataclass(frozen=True, slots=True)
class SetPendingTargets:
    """The lower limits of the newest valid config, while that config is not applied. It replaces the earlier set."""

    targets: Mapping[str, PendingTarget]
    kind: Literal["set-pending-targets"] = "set-pending-targets"

    def applied_to(self, ledger: Ledger) -> Ledger:
        return replace(ledger, pending_targets=self.targets)


@dataclass(frozen=True, slots=True)
class TightenExcursion:
    element: str
    excursion: Excursion
    kind: Literal["tighten-excursion"] = "tighten-excursion"

    def applied_to(self, ledger: Ledger) -> Ledger:
        if (known := ledger.excursions.get(self.element)) and known.limit <= self.excursion.limit:
            return ledger
        return replace(ledger, excursions={**ledger.excursions, self.element: self.excursion})


@dataclass(frozen=True, slots=True)
class CutNeeded:
    """A process without the lock sees a budget over its limit. If nobody takes this message, it lowers by itself."""

    nodes: tuple[str, ...] = ()
    """Those that it found with higher caps than the ledger says."""
    kind: Literal["cut-needed"] = "cut-needed"

    def applied_to(self, ledger: Ledger) -> Ledger:
        return ledger


@dataclass(frozen=True, slots=True)
class LocklessCutNotice:
    """A warning to the lock's holder: caps may now be lower than its ledger says."""

    kind: Literal["lowering-without-lock"] = "lowering-without-lock"

    def applied_to(self, ledger: Ledger) -> Ledger:
        return ledger


@dataclass(frozen=True, slots=True)
class MeterReadings:
    """What a watcher has read, for other commands to see. Nobody takes it, and the watcher's next ones replace it."""

    meters: Mapping[str, WatchedMeter]
    kind: Literal["meter-readings"] = "meter-readings"


Message = (
    SetHold
    | ClearHold
    | SetPause
    | StartJob
    | EndJob
    | SetPendingTargets
    | TightenExcursion
    | CutNeeded
    | LocklessCutNotice
)


class InboxItem(NamedTuple):
    id: str
    """Letters and digits, chosen by the sender, so that sending it twice stores it once."""
    message: Message
    age: float = 0
    """Seconds since it was stored, by the store's clock."""


class Inbox(NamedTuple):
    """What one look at the inbox found."""

    items: Sequence[InboxItem] = ()
    """In the order that they were stored."""
    store_clock_ahead: float = 0
    """Seconds by which the store's clock is ahead of this machine's."""
    meters: Mapping[str, WatchedMeter] = {}


def with_messages(ledger: Ledger, items: Iterable[InboxItem]) -> Ledger:
    """The ledger after these messages. One that it has already taken is not applied again."""
    taken = set(ledger.taken)
    if not (new := [item for item in items if item.id not in taken]):
        return ledger
    for item in new:
        ledger = item.message.applied_to(ledger)
    return replace(ledger, taken=(*ledger.taken, *(item.id for item in new)))


def _without(items: Mapping[str, T], key: str) -> Mapping[str, T]:
    return {other: value for other, value in items.items() if other != key} if key in items else items
