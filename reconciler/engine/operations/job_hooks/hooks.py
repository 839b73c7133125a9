"""The prolog and the epilog.

Each puts its change into the inbox, and then runs a pass unless another's serves it first. So jobs that start together
share one pass and one wait for `settle`, and a job is on record even if its hook never gets the lock.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from uuid import uuid4

from reconciler.engine.control import StopRequest, lock_holder_name
from reconciler.model.diagnostics import Diagnostic, Refusal, error, refusal, warning
from reconciler.model.documents.settings import SlurmSettings
from reconciler.model.inbox import EndJob, StartJob
from reconciler.model.jobs import Job, job_group
from reconciler.model.ledger import Ledger
from reconciler.model.names import fold
from reconciler.model.site import Site
from reconciler.schedulers.slurm.commands import SlurmCommands
from reconciler.schedulers.slurm.hook_deadline import Deadline
from reconciler.schedulers.slurm.hook_settings import hook_settings_in
from reconciler.schedulers.slurm.jobs import describe_job
from reconciler.state.database import Locked
from reconciler.state.protocol import Store

if TYPE_CHECKING:
    from reconciler.engine.passes.run import PassResult

_SHARE_FOR_SQUEUE = 0.2
# While a hook waits for the lock it looks this often whether the holder has served it, and less often as time passes.
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 2


@dataclass(eq=False)
class Hook:
    kind: Literal["prolog", "epilog"]
    store: Store
    folder: Path
    load_folder: Callable[[Path], Site]
    deadline: Deadline
    run: Callable[[Callable[[StopRequest], Awaitable["PassResult"]]], "PassResult"]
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
            raise refusal(
                "duplicate", f"the config has a ResourceGroup named {name}, the name of this job's group; rename it"
            )
        if hook_settings_in(ledger.documents).needs_qos(job):
            job = job._replace(qos=self._ask_qos(job_id, SlurmCommands(settings.squeue, settings.scontrol)))

        def served(now: Ledger) -> bool:
            record, nodes = now.groups.get(name), set(job.nodes) - set(outside)
            return job_id not in now.jobs or (
                bool(record.reason) or record.gpus.keys() == nodes if record else not nodes
            )

        self.store.post(uuid4().hex, StartJob(job_id, job))
        failures = self._get_served(served)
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
        if job_id in self.store.load().jobs:
            self.store.post(uuid4().hex, EndJob(job_id))

    def epilog(self, job_id: str, restarts: int | None) -> str:
        name, ledger = job_group(job_id), self.store.load()
        if job_id not in ledger.jobs and name not in ledger.groups:
            return f"job {job_id} has no group"
        if job_id in ledger.jobs and restarts is not None and restarts < ledger.jobs[job_id].restarts:
            return f"group {name} stays: it belongs to a later run of the job"
        self.store.post(message := uuid4().hex, EndJob(job_id, restarts))

        def served(now: Ledger) -> bool:
            # A prolog that was cut short left no group, but may have lowered its victims, so a pass must have run.
            taken = all(item.id != message for item in self.store.inbox().items)
            return job_id in now.jobs or (name not in now.groups and (taken or bool(ledger.groups.get(name))))

        self.notes += self._get_served(served)
        return f"group {name} is released"

    def _get_served(self, served: Callable[[Ledger], bool]) -> list[Diagnostic]:
        """Returns the failures of devices, where this hook ran the pass itself."""
        wait = _FIRST_WAIT
        while True:
            try:
                with self.store.lock(lock_holder_name(f"slurm {self.kind}"), min(wait, self.deadline.to_stop)):
                    return [] if served(self.store.load()) else self._pass(served)
            except Locked:
                if served(self.store.load()):
                    return []
                if not self.deadline.to_stop:
                    raise
            wait = min(wait * 1.5, _LONGEST_WAIT)

    def _pass(self, served: Callable[[Ledger], bool]) -> list[Diagnostic]:
        """The planner is imported here, by the one hook of many that needs it."""
        from reconciler.engine.operations.job_hooks.hook_pass import run_hook_pass

        site = self._site(self.store.load())
        result = self.run(partial(run_hook_pass, self.store, site, f"slurm {self.kind}", served, self.deadline))
        errors = [found for found in result.plan.diagnostics if found.severity == "error" and not found.subject]
        if result.interrupted:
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

    def _ask_qos(self, job_id: str, commands: SlurmCommands) -> str:
        try:
            return asyncio.run(
                asyncio.wait_for(describe_job(commands, job_id), self.deadline.seconds * _SHARE_FOR_SQUEUE)
            ).qos
        except (Refusal, TimeoutError) as problem:
            cause = f"SLURM_JOB_QOS is not set, and {str(problem) or 'squeue did not answer'}"
            self.notes.append(warning("qos-unknown", f"no rule with a qos can match job {job_id}: {cause}"))
            return ""
