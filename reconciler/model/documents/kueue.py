"""The Site document's Kueue settings."""

from pydantic import Field

from reconciler.model.documents.fields import Labels, Name, Names, StrictModel
from reconciler.model.documents.job_rules import KueueRule


class KueueTenant(StrictModel):
    """One tenant's queues."""

    namespaces: Names | None = None
    """The namespaces that get its LocalQueue. Default: the one named after the tenant."""
    weight: float | None = Field(default=None, ge=0, le=1_000_000)
    """Its fair-share weight. Default: 1."""


class KueueSettings(StrictModel):
    """Flavors whose allocations Kueue enforces."""

    flavors: Names
    """The flavors that Kueue schedules. No group with a tenant may use them."""
    context: Name | None = None
    """The kubeconfig context to keep in step. Without one, no cluster is contacted."""
    kubeconfig: str | None = None
    """The absolute path of the file that holds the context. Default: KUBECONFIG, else ~/.kube/config."""
    cohort: Name = "reconciler"
    """The Cohort that the tenants' queues share."""
    owner: Name | None = None
    """Labels this site's objects; no others are changed or pruned. Default: the cohort's name."""
    local_queue: Name = "default"
    """The name of the LocalQueue in each namespace. Kueue sends jobs that name no queue to `default`."""
    node_labels: dict[Name, Labels] = Field(default_factory=dict)
    """For each flavor, the labels of its Kubernetes nodes. Default, on a site of several: `gpu-reconciler/flavor`."""
    tenants: dict[Name, KueueTenant] = Field(default_factory=dict)
    """Settings for single tenants."""
    rules: tuple[KueueRule, ...] | None = None
    """With any, running Workloads and GPU pods get their power as jobs. The first rule that matches one decides."""
