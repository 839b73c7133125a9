"""Ask Slurm about its jobs, so that one whose prolog or epilog was missed is found.

Each function raises a Refusal rather than give part of an answer. The caller sets the time limit, by cancelling.
"""

import os
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from reconciler.model.jobs import Job, JobListing
from reconciler.model.names import expand
from reconciler.schedulers.slurm.commands import SlurmCommands, unreachable
from reconciler.schedulers.slurm.job_fields import gpus_in, is_job_id, number_of, text_of

if TYPE_CHECKING:
    from reconciler.model.documents.settings import SlurmSettings

# A job in any other state, even one that a later Slurm adds, counts as holding its nodes.
_STATES_WITHOUT_NODES = {
    "PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT", "REVOKED", "BOOT_FAIL",
    "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT",
}  # fmt: skip
_ENDING_STATES = {"COMPLETING", "STAGE_OUT"}

# JobID is the job's own number, also for a task of an array or a component of a heterogeneous job, as in SLURM_JOB_ID.
_FIELDS = (
    "JobID", "State", "NodeList", "Partition", "Account", "QOS", "Name", "StartTime", "RestartCnt", "NumTasks",
    "tres-alloc", "tres-per-job", "tres-per-node", "tres-per-task", "tres-per-socket",
)  # fmt: skip


class _Row(NamedTuple):
    id: str
    state: str
    nodes: str
    partition: str
    account: str
    qos: str
    name: str
    started: str
    restarts: str
    tasks: str
    allocated: str
    per_job: str
    per_node: str
    per_task: str
    per_socket: str


async def list_jobs(settings: "SlurmSettings") -> JobListing:
    commands, asked_at = SlurmCommands(settings.squeue, settings.scontrol), datetime.now(UTC)
    rows = [row for row in await _rows(commands) if row.state not in _STATES_WITHOUT_NODES]
    await _check_all_jobs_are_visible(commands)
    ending = {row.id for row in rows if row.state in _ENDING_STATES or not row.nodes}
    jobs = {row.id: _job_of(row, asked_at) for row in rows if row.id not in ending}
    if settings.on_failure == "requeue":
        # Only a prolog can requeue a job. To reject one of these for a dead BMC would just starve its other nodes.
        jobs = {job_id: job._replace(booting=job.nodes) for job_id, job in jobs.items()}
    return JobListing(jobs, asked_at, ending)


async def describe_job(commands: SlurmCommands, job_id: str) -> Job:
    """For an array's last task, or a heterogeneous job's first component, squeue lists the others too."""
    for row in await _rows(commands, f"--jobs={job_id}"):
        if row.id == job_id and row.nodes:
            return _job_of(row, datetime.now(UTC))
    raise unreachable("squeue does not list the job")


async def _rows(commands: SlurmCommands, *filters: str) -> list[_Row]:
    rows = [_Row(*values) for values in await commands.squeue(_FIELDS, *filters)]
    if not all(is_job_id(row.id) for row in rows):
        raise unreachable("squeue printed something other than jobs")
    return rows


def _job_of(row: _Row, now: datetime) -> Job:
    try:
        nodes = tuple(sorted(set(expand([row.nodes]))))
    except ValueError as problem:
        raise unreachable(f"squeue gave {text_of(row.nodes)!r} for the nodes of job {row.id}; {problem}") from None
    started = number_of(row.started)
    return Job(
        nodes=nodes,
        partition=text_of(row.partition),
        account=text_of(row.account),
        qos=text_of(row.qos),
        name=text_of(row.name),
        started=min(datetime.fromtimestamp(started, UTC), now) if started else now,
        restarts=number_of(row.restarts) or 0,
        gpus=_gpus_of(row, len(nodes)),
    )


def _gpus_of(row: _Row, nodes: int) -> int | None:
    """The allocation names GPUs only where AccountingStorageTRES does. A request by socket gives no total."""
    asked = gpus_in(row.per_node) * nodes or gpus_in(row.per_task) * (number_of(row.tasks) or 1)
    return gpus_in(row.allocated) or gpus_in(row.per_job) or asked or (None if gpus_in(row.per_socket) else 0)


async def _check_all_jobs_are_visible(commands: SlurmCommands) -> None:
    """With PrivateData=jobs, squeue shows most users only their own jobs, and does not say so."""
    if os.geteuid() == 0:
        return
    pairs = (line.partition("=") for line in await commands.scontrol("show", "config"))
    config = {key.strip(): value.strip() for key, _, value in pairs}
    private = "jobs" in config.get("PrivateData", "").split(",")
    if private and not config.get("SlurmUser", "").endswith(f"({os.geteuid()})"):
        raise unreachable("PrivateData hides other users' jobs; run this as SlurmUser, who sees them all")
