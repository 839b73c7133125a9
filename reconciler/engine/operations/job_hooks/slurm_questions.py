"""Ask Slurm what a prolog's variables do not say. Without an answer the prolog warns, and goes on."""

import asyncio
from collections.abc import Awaitable, Collection
from typing import TypeVar

from reconciler.model.diagnostics import Diagnostic, Refusal, warning
from reconciler.model.jobs import Job
from reconciler.schedulers.slurm.commands import SlurmCommands, unreachable
from reconciler.schedulers.slurm.hook_deadline import Deadline
from reconciler.schedulers.slurm.hook_settings import HookSettings
from reconciler.schedulers.slurm.jobs import describe_job
from reconciler.schedulers.slurm.nodes import booting_nodes

T = TypeVar("T")

_SHARE_OF_THE_TIMEOUT = 0.2


class SlurmQuestions:
    def __init__(self, settings: HookSettings, deadline: Deadline, notes: list[Diagnostic]) -> None:
        self._settings, self._deadline, self._notes = settings, deadline, notes
        self._commands = SlurmCommands(settings.squeue, settings.scontrol)

    def with_details(self, job_id: str, job: Job) -> Job:
        """With its QoS, and the number of GPUs that it asked for."""
        try:
            listed = self._answer("squeue", describe_job(self._commands, job_id))
        except Refusal as problem:
            if self._settings.needs_qos(job):
                text = f"no rule with a qos can match job {job_id}: SLURM_JOB_QOS is not set, and {problem}"
                self._notes.append(warning("qos-unknown", text))
            else:
                text = f"job {job_id} counts for its tenant with every GPU of its nodes: {problem}"
                self._notes.append(warning("gpus-unknown", text))
            return job
        return job._replace(qos=job.qos or listed.qos, gpus=listed.gpus)

    def booting_nodes(self, nodes: Collection[str]) -> tuple[str, ...]:
        try:
            return self._answer("scontrol", booting_nodes(self._commands, nodes))
        except Refusal as problem:
            self._notes.append(warning("booting-unknown", f"every node of the job is taken to be up: {problem}"))
            return ()

    def _answer(self, program: str, question: Awaitable[T]) -> T:
        seconds = min(self._deadline.seconds * _SHARE_OF_THE_TIMEOUT, self._deadline.to_stop)
        try:
            return asyncio.run(asyncio.wait_for(question, seconds))
        except TimeoutError:
            raise unreachable(f"{program} did not answer") from None
