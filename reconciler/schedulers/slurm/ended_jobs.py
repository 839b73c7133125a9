"""Find the jobs that ended without their epilog, so that `watch` can take their power back."""

import asyncio
from collections.abc import Collection, Mapping
from datetime import datetime

from reconciler.model.ledger import Job
from reconciler.schedulers.slurm.commands import SlurmError, jobs_with_nodes


async def running_jobs(timeout: float) -> set[str] | None:  # noqa: ASYNC109 - a timeout gives None, not an error
    """The ids of the jobs that hold nodes. None where Slurm is absent or did not say, so that nothing is removed."""
    try:
        return await asyncio.wait_for(jobs_with_nodes(), timeout)
    except (SlurmError, TimeoutError):
        return None


def without_ended(jobs: Mapping[str, Job], running: Collection[str] | None, asked_at: datetime) -> Mapping[str, Job]:
    """`asked_at` is from before Slurm was asked: a job that began later may be missing from the answer."""
    if running is None:
        return jobs
    kept = {job_id: job for job_id, job in jobs.items() if job_id in running or job.started >= asked_at}
    return jobs if len(kept) == len(jobs) else kept
