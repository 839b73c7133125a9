"""Read a job from the environment variables that Slurm sets for its prolog and epilog."""

from collections.abc import Mapping
from datetime import datetime

from reconciler.model.diagnostics import refusal
from reconciler.model.jobs import Job
from reconciler.model.names import expand
from reconciler.schedulers.slurm.job_fields import is_job_id, number_of, text_of


def job_id_of(environment: Mapping[str, str]) -> str:
    job_id = environment.get("SLURM_JOB_ID") or environment.get("SLURM_JOBID", "")
    if not is_job_id(job_id):
        found = f"is {job_id[:40]!r}; expected a number" if job_id else "is not set; slurmctld sets it for its hooks"
        raise refusal("slurm-environment", f"SLURM_JOB_ID {found}")
    return job_id


def restarts_of(environment: Mapping[str, str]) -> int | None:
    return number_of(environment.get("SLURM_JOB_RESTART_COUNT", ""))


def job_of(environment: Mapping[str, str], now: datetime) -> Job:
    """Any user can set a job's comment and name, so the comment is never read and the name is only shown."""

    def text(variable: str) -> str:
        return text_of(environment.get(variable, ""))

    try:
        nodes = expand([environment.get("SLURM_JOB_NODELIST", "")])
    except ValueError as problem:
        raise refusal("slurm-environment", f"SLURM_JOB_NODELIST is {text('SLURM_JOB_NODELIST')!r}; {problem}") from None
    return Job(
        nodes=tuple(sorted(set(nodes))),
        partition=text("SLURM_JOB_PARTITION"),
        account=text("SLURM_JOB_ACCOUNT"),
        qos=text("SLURM_JOB_QOS"),
        name=text("SLURM_JOB_NAME"),
        started=now,
        restarts=restarts_of(environment) or 0,
    )
