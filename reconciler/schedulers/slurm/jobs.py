"""List the jobs that Slurm is running, so that one whose prolog or epilog was missed is found."""

from datetime import UTC, datetime

from reconciler.model.diagnostics import refusal
from reconciler.model.documents.settings import SlurmSettings
from reconciler.model.jobs import JobListing
from reconciler.schedulers.slurm.commands import SlurmError, jobs_with_nodes


async def list_jobs(settings: SlurmSettings) -> JobListing:
    """Raises a Refusal rather than list only some of them. The caller sets the time limit, by cancelling."""
    asked_at = datetime.now(UTC)
    try:
        return JobListing({}, asked_at, await jobs_with_nodes())
    except SlurmError as problem:
        raise refusal("slurm-unreachable", str(problem)) from None
