"""The ResourceGroup document: GPUs that run one piece of work."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from reconciler.model import names
from reconciler.model.documents.bundle import Profiles
from reconciler.model.documents.fields import (
    Cap,
    Count,
    Labels,
    Name,
    Names,
    Percentage,
    Priority,
    StrictModel,
    as_list,
)

WHOLE_GPU = "nvidia.com/gpu"
MIG_PREFIX = "nvidia.com/mig-"


def _check_resource(resource: str) -> str:
    if resource != WHOLE_GPU and not (resource.startswith(MIG_PREFIX) and resource != MIG_PREFIX):
        raise ValueError(f"expected {WHOLE_GPU}, or a MIG slice such as {MIG_PREFIX}1g.24gb")
    return names.check_name(resource)


def _distinct(indexes: tuple[int, ...]) -> tuple[int, ...]:
    if not indexes or len(set(indexes)) < len(indexes):
        raise ValueError("expected one or more GPU indexes, each once")
    return tuple(sorted(indexes))


Resource = Annotated[str, AfterValidator(_check_resource)]


class Member(StrictModel):
    """Some of a node's GPUs."""

    node: Names
    """A node, or a range of them."""
    gpus: Annotated[tuple[Count, ...], BeforeValidator(as_list), AfterValidator(_distinct)] | None = None
    """Their indexes, from 0. Default: all."""


def _member_list(value: Any) -> list[Any]:
    return [{"node": item} if isinstance(item, str | int) else item for item in as_list(value)]


def _dump_members(members: tuple[Member, ...]) -> list[Any]:
    flat = sorted((node, member.gpus or ()) for member in members for node in member.node)
    return [{"node": node, "gpus": gpus} if gpus else node for node, gpus in flat]


Members = Annotated[
    tuple[Member, ...],
    BeforeValidator(_member_list, json_schema_input_type=Name | list[Name | Member]),
    PlainSerializer(_dump_members),
]


def expand_keys(by_range: Mapping[str, Any]) -> dict[str, Any]:
    """A mapping whose keys are names or ranges, by single name."""
    by_name: dict[str, Any] = {}
    for key, value in by_range.items():
        for name in names.expand([key]):
            if name in by_name:
                raise ValueError(f"{name} is listed twice; expected each name once")
            by_name[name] = value
    return dict(sorted(by_name.items()))


class Replicas(StrictModel):
    """A range of replicas."""

    min: Count
    """These are required."""
    max: Count
    """Those beyond `min` are placed only where a diversity rule gains by it."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min {self.min} is above max {self.max}; expected min at or below max")
        return self


def _replica_range(value: Any) -> Any:
    return {"min": value, "max": value} if isinstance(value, str | int | float) else value


class Placement(StrictModel):
    """Ask for GPUs by type, and let the planner choose them."""

    flavor: Name
    """The GPU type."""
    replicas: Annotated[Replicas, BeforeValidator(_replica_range, json_schema_input_type=Count | Replicas)]
    """How many: a number, or `{min, max}`."""
    per_replica: Annotated[int, Field(ge=1, le=16_384)] | None = None
    """GPUs or slices in each replica, all on one node. Default: a whole node."""
    resource: Resource = WHOLE_GPU
    """Whole GPUs, or a MIG slice such as `nvidia.com/mig-1g.24gb`."""
    selector: Labels = Field(default_factory=dict)
    """Only nodes with these labels."""
    within: Name | None = None
    """A node label key. All replicas get nodes with one value of it, as an NVLink domain needs."""
    movable: bool = False
    """Whether a placed replica may be moved to improve a diversity rule."""


class Activation(StrictModel):
    """How many of a group's nodes must confirm their caps for a request to stand. Give one of the two."""

    at_least_percent: Percentage | None = None
    """A share of its nodes that are not offline."""
    at_least_nodes: Count | None = None
    """A number of nodes."""

    @model_validator(mode="after")
    def _one(self) -> Self:
        if (self.at_least_percent is None) == (self.at_least_nodes is None):
            raise ValueError("expected exactly one of atLeastPercent and atLeastNodes")
        return self


class ResourceGroupSpec(StrictModel):
    """GPUs that run one piece of work under one bundle and priority."""

    external_id: Name | None = None
    """Your own identifier, such as a job number."""
    members: Members | None = None
    """Nodes, ranges, or `{node, gpus}`. Give this or `placement`."""
    placement: Placement | None = None
    """GPUs asked for by type. Give this or `members`."""
    tenant: Name | None = None
    """Whose allocations it uses. Without one it may use any type, and is reclaimed from last."""
    policy_bundle: Name | None = None
    """Its bundle, or `none`. Default: the site's `globalPolicyBundle` when the group is first applied."""
    priority: Priority = 0
    """Lower is more important."""
    active: bool = True
    """An inactive group is stored and touches nothing."""
    workload: bool = True
    """When false, the group is lowered only if it also has an `aggregate` policy."""
    strict_policy: bool = False
    """Its requests get everything or nothing."""
    allow_reprovision: bool = True
    """Its requests may steal from other groups."""
    dpm_enable: bool = True
    """When false, its requests get everything or nothing, and it is not steered."""
    shared_gpu_enable: bool = True
    """Its nodes share one pool, so that one may exceed its own share."""
    shared_gpu_minimum: Cap | None = None
    """No GPU of a shared-GPU group is lowered below this."""
    gpu_limits: Annotated[dict[str, tuple[Cap, ...]], AfterValidator(expand_keys)] = Field(default_factory=dict)
    """For a member node, one request for each GPU in index order. They replace the bundle's."""
    workload_profiles: Profiles | None = None
    """These replace the bundle's workload profiles."""
    activation: Activation = Activation.model_construct(at_least_percent=100)
    """How many nodes must confirm."""

    @model_validator(mode="after")
    def _members_or_placement(self) -> Self:
        if (self.members is None) == (self.placement is None):
            raise ValueError("expected exactly one of members and placement")
        if self.placement and self.gpu_limits:
            raise ValueError("gpuLimits names member nodes, so it needs members and not placement")
        return self

    @property
    def strict(self) -> bool:
        return self.strict_policy or not self.dpm_enable
