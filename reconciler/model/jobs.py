"""A job, which runs as a group for as long as it lasts, whichever scheduler it comes from."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Literal, NamedTuple

Scheduler = Literal["slurm", "kubernetes"]


class Job(NamedTuple):
    """Besides its nodes, it has the facts that rules match on. Those that its scheduler lacks are empty."""

    nodes: tuple[str, ...]
    partition: str
    account: str
    qos: str
    name: str
    """Untrusted text."""
    started: datetime
    restarts: int = 0
    scheduler: Scheduler = "slurm"
    tenant: str = ""
    """As its scheduler gives it. A rule may set another."""
    namespace: str = ""
    queue: str = ""
    priority_class: str = ""
    gpus: int | None = None
    """How many it asked for, where that is known. For power it holds all those of its nodes."""
    booting: tuple[str, ...] = ()
    """Those of its nodes that were powered down or starting when it began, and so could not answer yet."""


class JobListing(NamedTuple):
    """All the jobs that one scheduler is running."""

    jobs: Mapping[str, Job]
    """By id."""
    asked_at: datetime
    """A job that started later may be missing."""
    ending: Collection[str] = ()
    """The ids of further jobs, which are over but still hold their nodes."""


def job_group(job_id: str) -> str:
    """A Slurm job's id is its number. That of a job on Kubernetes is its group's name, such as `pod.lab.notebook`."""
    return f"slurm-{job_id}" if job_id.isdigit() else job_id


def job_id_of(group: str) -> str | None:
    """The reverse of `job_group`. None for a name that no job's group has."""
    if (number := group.removeprefix("slurm-")) != group and number.isdigit():
        return number
    return group if group.startswith(("kueue.", "pod.")) else None
