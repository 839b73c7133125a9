"""What the allocations in force give each tenant, whether Kueue or the planner enforces it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from reconciler.model.site import Site


class GpuType(NamedTuple):
    resource: str
    flavor: str

    @property
    def name(self) -> str:
        return f"{self.resource} of flavor {self.flavor}"


class Quota(NamedTuple):
    """One tenant's, of one type."""

    guaranteed: int
    borrowing_limit: int | None
    lending_limit: int | None
    """None where no allocation states one. A lending limit is never above the guarantee."""

    @property
    def kept(self) -> int:
        """The part of the guarantee that nobody else may use, even while it is idle."""
        return 0 if self.lending_limit is None else self.guaranteed - self.lending_limit


NO_QUOTA = Quota(0, None, None)
"""Of a type that no allocation in force lists."""


def counts_in(written: Mapping[str, Mapping[str, int]] | None) -> Iterator[tuple[GpuType, int]]:
    """The entries of an allocation's `resources`, or of one of its limits."""
    for resource, counts in (written or {}).items():
        for flavor, count in counts.items():
            yield GpuType(resource, flavor), count


def quotas_at(site: Site, time: datetime) -> dict[str, dict[GpuType, Quota]]:
    """By tenant with an allocation in force. A type that is listed may be used, and one that is not is denied."""
    totals: dict[str, tuple[Counter[GpuType], ...]] = {}
    for allocation in site.allocations.values():
        if allocation.in_force(time):
            sums = totals.setdefault(allocation.group, (Counter(), Counter(), Counter()))
            parts = allocation.resources, allocation.borrowing_limit, allocation.lending_limit
            for total, written in zip(sums, parts, strict=True):
                total.update(dict(counts_in(written)))
    return {
        tenant: {
            kind: Quota(count, borrowing.get(kind), min(lending[kind], count) if kind in lending else None)
            for kind, count in guaranteed.items()
        }
        for tenant, (guaranteed, borrowing, lending) in totals.items()
    }


def next_expiry(site: Site, tenant: str, kind: tuple[str, str], now: datetime) -> datetime | None:
    """The soonest end of the tenant's allocations that list this type, whether or not they have started."""
    resource, flavor = kind
    ends = (
        allocation.expires_at
        for allocation in site.allocations_by_tenant.get(tenant, {}).values()
        if allocation.expires_at and allocation.expires_at > now and flavor in allocation.resources.get(resource, ())
    )
    return min(ends, default=None)
