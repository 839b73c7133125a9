"""The prolog and the epilog.

Each takes the lock briefly to put its change in the ledger, lets the hooks behind it do the same, and then runs a pass
unless another's has served it meanwhile. So jobs that start together share one pass, and one wait for `settle`.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from reconciler.drivers.slurm import SlurmError, qos_of
from reconciler.engine.control import Stop, holder
from reconciler.engine.slurm.deadline import Deadline
from reconciler.engine.slurm.job import turns_on_qos
from reconciler.model.diagnostics import Diagnostic, Refusal, error, refusal, warning
from reconciler.model.documents.settings import SlurmSettings
from reconciler.model.ledger import Job, Ledger, job_group
from reconciler.model.names import fold
from reconciler.model.plan import Plan
from reconciler.model.site import Site
from reconciler.state.protocol import Store

T = TypeVar("T")

_SHARE_FOR_SQUEUE = 0.2
# A hook waits the next of these while jobs keep coming or going. One that is alone waits only the first.
_PAUSES = (0.15, 0.5, 1, 2, 2, 2)


@dataclass(eq=False)
class Hook:
    kind: Literal["prolog", "epilog"]
    store: Store
    folder: Path
    load_folder: Callable[[Path], Site]
    deadline: Deadline
    run: Callable[[Callable[[Stop], Awaitable[Plan]]], Plan]
    notes: list[Diagnostic] = field(default_factory=list)
    """What is worth saying, though the hook may succeed."""
    _first_site: Site | None = None

    def settings(self) -> SlurmSettings:
        """Only the Site document is parsed: most hooks run no pass, and need no more."""
        try:
            documents = self.store.load().documents
        except Refusal:
            # What to do when the state is out of reach must be known just then.
            with suppress(Refusal):
                return self._site_in_folder().settings.slurm or SlurmSettings()
            raise
        if not documents:
            return self._site_in_folder().settings.slurm or SlurmSettings()
        stored = (json.loads(text)["spec"].get("slurm") for key, text in documents.items() if key.startswith("Site/"))
        return SlurmSettings.model_validate(next(stored, None) or {})

    def prolog(self, job_id: str, job: Job, settings: SlurmSettings) -> str:
        """Returns what was done. A Refusal says why the job did not get its power."""
        name, ledger = job_group(job_id), self.store.load()
        layout = self._site(ledger).layout if ledger.empty else ledger.caps.layout
        outside = [node for node in job.nodes if node not in layout.position or not layout.gpu_slots(node)]
        if len(outside) == len(job.nodes) and job_id not in ledger.jobs:
            return f"job {job_id} needs no group: the topology has no GPU on {fold(outside)}"
        if outside:
            self.notes.append(warning("outside-topology", f"the topology has no GPU on {fold(outside)}"))
        if f"ResourceGroup/{name}" in ledger.documents:
            raise refusal("duplicate", f"the config has a ResourceGroup named {name}, which is the job's; rename it")
        if not job.qos and turns_on_qos(settings.rules, job):
            job = job._replace(qos=self._ask_qos(job_id))

        with self._lock(self.deadline.to_stop):
            ledger = self.store.load()
            if job_id not in ledger.jobs or ledger.jobs[job_id]._replace(started=job.started) != job:
                self.store.commit(ledger := _with_jobs(ledger, {**ledger.jobs, job_id: job}))
        # A record that is there already is of an earlier run, and does not show that this one was served.
        failures = self._get_served(job_id, ledger, lambda now: name in now.groups and name not in ledger.groups)
        record = self.store.load().groups.get(name)
        if record and record.status == "active" and not record.reason:
            return f"group {name} is active on {fold(record.gpus)}"
        if record:
            status = "rejected" if record.status == "active" else record.status
            raise Refusal([error(status, f"group {name} is {status}: {record.reason}"), *failures])
        if len(outside) == len(job.nodes):
            return f"job {job_id} needs no group any more"
        raise refusal("no-group", f"job {job_id} or its nodes left the ledger while its prolog ran")

    def withdraw(self, job_id: str) -> None:
        """Take back a prolog that failed. Should its group hold GPUs, the epilog that Slurm runs next releases them."""
        if job_id not in self.store.load().jobs:
            return
        with self._lock(self.deadline.to_withdraw):
            ledger, name = self.store.load(), job_group(job_id)
            holds = name in ledger.groups and ledger.groups[name].gpus
            groups = ledger.groups if holds else _without(ledger.groups, name)
            self.store.commit(_with_jobs(replace(ledger, groups=groups), _without(ledger.jobs, job_id)))

    def epilog(self, job_id: str, restarts: int | None) -> str:
        name, ledger = job_group(job_id), self.store.load()
        if job_id not in ledger.jobs and name not in ledger.groups:
            return f"job {job_id} has no group"
        with self._lock(self.deadline.to_stop):
            ledger = self.store.load()
            if job_id in ledger.jobs and restarts is not None and restarts < ledger.jobs[job_id].restarts:
                return f"group {name} stays: it belongs to a later run of the job"
            self.store.commit(ledger := _with_jobs(ledger, _without(ledger.jobs, job_id)))
        # A prolog that was cut short left no record, but may have lowered its victims.
        self.notes += self._get_served(job_id, ledger, lambda now: name not in now.groups and name in ledger.groups)
        return f"group {name} is released"

    def _get_served(self, job_id: str, ledger: Ledger, served: Callable[[Ledger], bool]) -> list[Diagnostic]:
        """The lock is not given out in turn, so without the pauses a pass would often jump the hooks yet to queue."""
        for pause in _PAUSES:
            time.sleep(min(pause, self.deadline.to_stop / 20))
            earlier, ledger = ledger, self.store.load()
            if served(ledger):
                return []
            if ledger.jobs == earlier.jobs:
                break
        with self._lock(self.deadline.to_stop):
            return [] if served(self.store.load()) else self._pass(job_id)

    def _pass(self, job_id: str) -> list[Diagnostic]:
        """Returns the failures of devices. The planner is imported here, by the one hook of many that needs it."""
        from reconciler.engine.slurm.serve import serve

        site = self._site(self.store.load())
        reached = self.run(partial(serve, self.store, site, job_id, f"slurm {self.kind}", self.deadline))
        errors = [found for found in reached.diagnostics if found.severity == "error" and not found.subject]
        if any(found.code == "interrupted" for found in errors):
            raise Refusal(errors)
        return errors

    def _site(self, ledger: Ledger) -> Site:
        """The config last applied, so that a job never carries out an edit that nobody has applied."""
        if not ledger.empty:
            from reconciler.config.load import load_applied

            return load_applied(ledger)
        if self._site_in_folder().has_real_drivers:
            advice = "check --state, or start a ledger with `reconciler apply --adopt`"
            raise refusal("empty-ledger", f"this site has real drivers and the ledger is empty; {advice}")
        return self._site_in_folder()

    def _site_in_folder(self) -> Site:
        self._first_site = self._first_site or self.load_folder(self.folder)
        return self._first_site

    def _lock(self, seconds: float) -> AbstractContextManager[None]:
        return self.store.lock(holder(f"slurm {self.kind}"), seconds)

    def _ask_qos(self, job_id: str) -> str:
        try:
            return asyncio.run(asyncio.wait_for(qos_of(job_id), self.deadline.seconds * _SHARE_FOR_SQUEUE))
        except (SlurmError, TimeoutError) as problem:
            cause = f"SLURM_JOB_QOS is not set, and {str(problem) or 'squeue did not answer'}"
            self.notes.append(warning("qos-unknown", f"no rule with a qos can match job {job_id}: {cause}"))
            return ""


def _with_jobs(ledger: Ledger, jobs: Mapping[str, Job]) -> Ledger:
    """The stamp knows jobs by id alone, and a requeued job comes back under the same id."""
    return replace(ledger, jobs=jobs, placement_stamp="")


def _without(items: Mapping[str, T], key: str) -> dict[str, T]:
    return {other: value for other, value in items.items() if other != key}
