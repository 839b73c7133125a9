"""The Site document's Kueue settings."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from reconciler.model.documents.fields import Count, Labels, Name, Names, StrictModel, as_list
from reconciler.model.documents.group import Resource
from reconciler.model.documents.job_rules import KueueRule

ResourceNames = Annotated[
    tuple[str, ...],
    BeforeValidator(as_list),
    AfterValidator(lambda names: tuple(sorted(set(names)))),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}),
]


class KueueTenant(StrictModel):
    """One tenant's queues."""

    namespaces: Names | None = None
    """The namespaces that get its LocalQueue. Default: the one named after the tenant."""
    weight: float | None = Field(default=None, ge=0, le=1_000_000)
    """Its fair-share weight. Default: 1."""


class KueueDepartment(StrictModel):
    """Tenants that have first call on each other's idle GPUs."""

    tenants: Names | None = None
    """Its tenants. A tenant is in at most one department."""
    parent: Name | None = None
    """The department that it is part of. Default: none."""
    borrowing_limit: dict[Resource, dict[Name, Count]] | None = None
    """Resource, then flavor, then the most that it may use above its tenants' guarantees. Default: no limit."""
    lending_limit: dict[Resource, dict[Name, Count]] | None = None
    """Resource, then flavor, then the most of its tenants' guarantees that outsiders may use. Default: all."""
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
    departments: dict[Name, KueueDepartment] | None = None
    """Each becomes a Cohort under the site's."""
    other_resources: ResourceNames | None = None
    """What jobs ask for beside GPUs, CPU, memory and storage, such as `rdma/ib`. Queues admit any amount."""
    rules: tuple[KueueRule, ...] | None = None
    """With any, running Workloads and GPU pods get their power as jobs. The first rule that matches one decides."""
