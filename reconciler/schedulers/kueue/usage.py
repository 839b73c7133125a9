"""Report each tenant's GPU use from its ClusterQueue's status, and warn of queues in trouble."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from math import ceil

from reconciler.model import kueue
from reconciler.model.diagnostics import Diagnostic, warning
from reconciler.model.documents.kueue import KueueSettings
from reconciler.model.kueue import GpuType, Manifest
from reconciler.model.plan import QuotaReport
from reconciler.model.site import Site
from reconciler.schedulers.kueue.quantity import quantity


def reports(
    site: Site, settings: KueueSettings, now: datetime, queues: Mapping[str, Manifest]
) -> Iterator[QuotaReport]:
    """A row for each type that a tenant may use or does use. Kueue counts pending workloads by queue, not by type."""
    allocations = kueue.allocations_of(site, settings)
    for tenant, guarantees in kueue.guarantees_of(site, settings, now).items():
        queue = queues.get(tenant, {})
        used = _used(queue, settings)
        pending = queue.get("status", {}).get("pendingWorkloads", 0)
        waiting = (f"{pending} workload{'s' * (pending != 1)} in its queue",) if pending else ()
        own = [site.allocations[name] for name in allocations[tenant]]
        listed = [(kind, spec) for spec in own for kind, _ in kueue.listed_in(spec) if kind.flavor in settings.flavors]
        kinds = guarantees.keys() | used.keys()
        if pending and not kinds:
            kinds = {kind for kind, _ in listed}
        for kind in sorted(kinds):
            guaranteed, count = guarantees.get(kind, 0), used.get(kind, 0)
            ends = [
                spec.expires_at for its, spec in listed if its == kind and spec.expires_at and spec.expires_at > now
            ]
            borrowed = max(0, count - guaranteed)
            yield QuotaReport(tenant, *kind, guaranteed, count, borrowed, waiting, min(ends, default=None))


def warnings(
    site: Site, settings: KueueSettings, now: datetime, queues: Mapping[str, Manifest]
) -> Iterator[Diagnostic]:
    for tenant, guarantees in kueue.guarantees_of(site, settings, now).items():
        queue = queues.get(tenant, {})
        for kind, count in _used(queue, settings).items():
            if kind not in guarantees:
                yield warning(
                    "kueue-overstay",
                    f"{tenant} still uses {count} {kind.resource} of flavor {kind.flavor} with no allocation in "
                    "force; Kueue admits no more, but evicts these only when another tenant reclaims them",
                )
        for condition in queue.get("status", {}).get("conditions", ()):
            if (condition["type"], condition["status"]) == ("Active", "False"):
                yield warning("kueue-inactive", f"ClusterQueue {tenant} admits nothing: {condition['message']}")


def _used(queue: Manifest, settings: KueueSettings) -> dict[GpuType, int]:
    return {
        GpuType(resource["name"], flavor["name"]): count
        for flavor in queue.get("status", {}).get("flavorsUsage", ())
        if flavor["name"] in settings.flavors
        for resource in flavor["resources"]
        if (count := ceil(quantity(resource.get("total", 0)) or 0))
    }
