"""The rules that give a scheduler's jobs their bundle and priority."""

from typing import ClassVar

from reconciler.model.documents.fields import Name, Names, Priority, StrictModel
from reconciler.model.jobs import Job


class JobRule(StrictModel):
    matches_on: ClassVar[tuple[str, ...]] = ()
    """Its fields that are compared with the Job's of the same name."""

    policy_bundle: Name | None = None
    """The job's bundle. Default: `globalPolicyBundle`."""
    priority: Priority = 0
    """The job's priority; lower is more important."""

    def matches(self, job: Job) -> bool:
        wanted = ((getattr(self, fact), getattr(job, fact)) for fact in self.matches_on)
        return all(names is None or value in names for names, value in wanted)

    def tenant_of(self, job: Job) -> str | None:
        return job.tenant or None


class SlurmRule(JobRule):
    """The bundle and priority of the jobs that match. A field left out matches every job."""

    matches_on = ("partition", "account", "qos")

    partition: Names | None = None
    """Slurm partitions."""
    account: Names | None = None
    """Slurm accounts."""
    qos: Names | None = None
    """Slurm qualities of service."""
    tenant: Name | None = None
    """The tenant that the job is reported under. Slurm alone decides what it may use."""

    def tenant_of(self, job: Job) -> str | None:
        return self.tenant


class KueueRule(JobRule):
    """The bundle and priority of the Workloads and GPU pods that match. A field left out matches every one."""

    matches_on = ("tenant", "namespace", "queue", "priority_class")

    tenant: Names | None = None
    """Tenants: a Workload's ClusterQueue, or for a pod outside Kueue the tenant that has its namespace."""
    namespace: Names | None = None
    """Kubernetes namespaces."""
    queue: Names | None = None
    """The names of LocalQueues."""
    priority_class: Names | None = None
    """WorkloadPriorityClasses, or the pods' own PriorityClasses."""
