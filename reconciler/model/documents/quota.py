"""The Allocation and GroupDiversity documents: who may hold which GPUs, and how they mix."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from reconciler.model.documents.fields import Count, Name, Names, StrictModel, Time
from reconciler.model.documents.group import Resource, expand_keys
from reconciler.model.units import format_time


class AllocationSpec(StrictModel):
    """GPUs granted to a tenant. The counts of the allocations in force add up."""

    group: Name
    """The tenant."""
    resources: dict[Resource, dict[Name, Count]]
    """Resource, then flavor, then count. One or more is guaranteed; zero may only borrow."""
    borrowing_limit: dict[Resource, dict[Name, Count]] | None = None
    """Written as `resources` is: the most that the tenant may use above its guarantee. Default: no limit."""
    lending_limit: dict[Resource, dict[Name, Count]] | None = None
    """Written as `resources` is: the most of its guarantee that others may use. Default: all of it."""
    starts_at: Time | None = None
    """When access begins. Default: already."""
    expires_at: Time | None = None
    """When access ends. Default: never."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.starts_at and self.expires_at and self.expires_at <= self.starts_at:
            starts, expires = format_time(self.starts_at), format_time(self.expires_at)
            raise ValueError(f"expiresAt {expires} is not after startsAt {starts}")
        return self

    def in_force(self, now: datetime) -> bool:
        return (self.starts_at is None or self.starts_at <= now) and (self.expires_at is None or now < self.expires_at)


class DiversityLimit(StrictModel):
    """How many distinct partition groups a scope item should hold."""

    global_limit: Count = 1
    """For every scope item."""
    scope_item_limits: Annotated[dict[str, Count], AfterValidator(expand_keys)] = Field(default_factory=dict)
    """For the named items instead."""


class ScopeFilter(StrictModel):
    """The scope items that a rule covers. Give at most one of the two."""

    include: Names | None = None
    """Only these."""
    exclude: Names | None = None
    """All but these."""

    @model_validator(mode="after")
    def _one(self) -> Self:
        if self.include is not None and self.exclude is not None:
            raise ValueError("expected include or exclude, not both")
        return self


class GroupDiversitySpec(StrictModel):
    """A rule on how many distinct groups share a node, a rack or any other scope item."""

    mode: Literal["goal", "constraint"] = "goal"
    """A goal is approached. A constraint that holds keeps holding, and a broken one never gets worse."""
    scope: Annotated[Name, AfterValidator(lambda scope: "node" if scope == "host" else scope)]
    """`node` (or `host`), or a node label key."""
    partition: Annotated[Name, AfterValidator(lambda partition: "group" if partition == "job" else partition)]
    """What is counted: `group` (or `job`), `tenant`, or a group label key."""
    dimension: Name
    """What a group must hold there to count: `task_count` or `gpu_count` (anything), a resource, or a flavor."""
    limit: DiversityLimit = DiversityLimit.model_construct()
    """The count to reach or to stay under."""
    bound: Literal["MIN", "MAX"] = "MIN"
    """Whether the limit is the least or the most."""
    filter: ScopeFilter = ScopeFilter.model_construct()
    """The scope items covered. Default: all."""
    weight: Annotated[float, Field(ge=0, le=1_000_000)] = 1
    """What one violation of a goal costs, against other goals."""
