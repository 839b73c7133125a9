"""Report each tenant's GPU use from its ClusterQueue's status, and warn of queues in trouble."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from math import ceil

from reconciler.model import kueue
from reconciler.model.diagnostics import Diagnostic, warning
from reconciler.model.documents.kueue import KueueSettings
from reconciler.model.kueue import Manifest
from reconciler.model.plan import QuotaReport
from reconciler.model.quota import NO_QUOTA, GpuType, counts_in, next_expiry
from reconciler.model.site import Site
from reconciler.schedulers.kueue.quantity import quantity


def reports(
    site: Site, settings: KueueSettings, now: datetime, queues: Mapping[str, Manifest]
) -> Iterator[QuotaReport]:
    """A row for each type that a tenant may use or does use. Kueue counts pending workloads by queue, not by type."""
    quotas = kueue.queue_quotas(site, settings, now)
    for tenant in sorted(quotas.keys() | queues.keys()):
        queue, own = queues.get(tenant, {}), quotas.get(tenant, {})
        used = _used(queue, settings)
        pending = queue.get("status", {}).get("pendingWorkloads", 0)
        waiting = (f"{pending} workload{'s' * (pending != 1)} in its queue",) if pending else ()
        kinds = own.keys() | {kind for kind, count in used.items() if count}
        if pending and not kinds:
            allocations = site.allocations_by_tenant.get(tenant, {}).values()
            kinds = {
                kind for it in allocations for kind, _ in counts_in(it.resources) if kind.flavor in settings.flavors
            }
        for kind in sorted(kinds):
            quota, count = own.get(kind, NO_QUOTA), used.get(kind)
            yield QuotaReport(
                tenant,
                *kind,
                quota.guaranteed,
                used=count,
                borrowed=None if count is None else max(0, count - quota.guaranteed),
                waiting=waiting,
                next_expiry=next_expiry(site, tenant, kind, now),
                borrowing_limit=quota.borrowing_limit,
                lending_limit=quota.lending_limit,
            )


def warnings(
    site: Site, settings: KueueSettings, now: datetime, queues: Mapping[str, Manifest]
) -> Iterator[Diagnostic]:
    for tenant, quotas in kueue.queue_quotas(site, settings, now).items():
        queue = queues.get(tenant, {})
        for kind, count in _used(queue, settings).items():
            if count and kind not in quotas:
                yield warning(
                    "kueue-overstay",
                    f"{tenant} still uses {count} {kind.resource} of flavor {kind.flavor} with no allocation in "
                    "force; Kueue admits no more, but evicts these only when another tenant reclaims them",
                )
        for condition in queue.get("status", {}).get("conditions", ()):
            if (condition["type"], condition["status"]) == ("Active", "False"):
                yield warning("kueue-inactive", f"ClusterQueue {tenant} admits nothing: {condition['message']}")


def _used(queue: Manifest, settings: KueueSettings) -> dict[GpuType, int]:
    """Kueue reports every type that a queue covers, idle ones too. So the use of a type that is missing is unknown."""
    return {
        GpuType(resource["name"], flavor["name"]): ceil(quantity(resource.get("total", 0)) or 0)
        for flavor in queue.get("status", {}).get("flavorsUsage", ())
        if flavor["name"] in settings.flavors
        for resource in flavor["resources"]
    }
