"""Work out each tenant's guarantee and usage, and warn of expiries that would stop running groups."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from reconciler.model.diagnostics import Diagnostic, warning
from reconciler.model.documents.envelope import key_of
from reconciler.model.ledger import GroupRecord
from reconciler.model.plan import QuotaReport
from reconciler.model.site import Site
from reconciler.model.units import format_time
from reconciler.planner.placement.tracking.capacity import QuotaType, capacity_of, resource_of

EXPIRY_NOTICE = timedelta(days=14)

Guarantees = Mapping[str, Mapping[QuotaType, int]]
"""By tenant. A type that is listed may be used, and one that is not is denied."""


def guarantees_at(site: Site, time: datetime) -> Guarantees:
    guarantees: dict[str, dict[QuotaType, int]] = {}
    for allocation in site.allocations.values():
        if allocation.in_force(time):
            listed = guarantees.setdefault(allocation.group, {})
            for resource, flavors in allocation.resources.items():
                for flavor, count in flavors.items():
                    listed[resource, flavor] = listed.get((resource, flavor), 0) + count
    return guarantees


def type_words(kind: QuotaType) -> str:
    return f"{kind[0]} of flavor {kind[1]}"


def types_asked(site: Site, name: str) -> set[QuotaType]:
    group = site.groups[name]
    if placement := group.spec.placement:
        return {(placement.resource, placement.flavor)}
    return set(capacity_of(site).use(group.members, None))


def _use_by_tenant(site: Site, records: Mapping[str, GroupRecord]) -> dict[str, dict[str, Counter[QuotaType]]]:
    use: dict[str, dict[str, Counter[QuotaType]]] = defaultdict(dict)
    for name, record in records.items():
        if record.gpus and (tenant := site.groups[name].spec.tenant):
            use[tenant][name] = capacity_of(site).use(record.gpus, resource_of(site, name))
    return use


def quota_reports(site: Site, records: Mapping[str, GroupRecord], now: datetime) -> list[QuotaReport]:
    guarantees = guarantees_at(site, now)
    used: Counter[tuple[str, QuotaType]] = Counter(
        {(tenant, kind): 0 for tenant, kinds in guarantees.items() for kind in kinds}
    )
    for tenant, groups in _use_by_tenant(site, records).items():
        for use in groups.values():
            used.update({(tenant, kind): count for kind, count in use.items()})
    waiting: dict[tuple[str, QuotaType], list[str]] = defaultdict(list)
    for name, record in records.items():
        whose = site.groups[name].spec.tenant
        if whose and record.reason and not record.refused and record.status in ("waiting", "active"):
            for kind in types_asked(site, name):
                waiting[whose, kind].append(name)
    expiries: dict[tuple[str, QuotaType], list[datetime]] = defaultdict(list)
    for allocation in site.allocations.values():
        for resource, flavors in allocation.resources.items():
            for flavor in flavors:
                if allocation.expires_at and allocation.in_force(now):
                    expiries[allocation.group, (resource, flavor)].append(allocation.expires_at)
    return [
        QuotaReport(
            tenant,
            *kind,
            guaranteed := guarantees.get(tenant, {}).get(kind, 0),
            count,
            max(count - guaranteed, 0),
            tuple(waiting[tenant, kind]),
            min(expiries[tenant, kind], default=None),
        )
        for (tenant, kind), count in sorted(used.items())
    ]


def expiry_warnings(site: Site, records: Mapping[str, GroupRecord], now: datetime) -> Iterator[Diagnostic]:
    soon = {
        name: allocation.expires_at
        for name, allocation in site.allocations.items()
        if allocation.expires_at and now < allocation.expires_at <= now + EXPIRY_NOTICE
    }
    use = _use_by_tenant(site, records) if soon else {}
    kueue = site.settings.kueue.flavors if site.settings.kueue else ()
    for name, expiry in soon.items():
        allocation = site.allocations[name]
        tenant, listed = allocation.group, guarantees_at(site, expiry).get(allocation.group, {})
        lost = {
            (resource, flavor) for resource, flavors in allocation.resources.items() for flavor in flavors
        } - listed.keys()
        stopped = [group for group, used in use.get(tenant, {}).items() if lost & used.keys()]
        effects = [f"{', '.join(stopped)} will be released"] * bool(stopped)
        effects += [
            f"Kueue will admit none of its work on {type_words(kind)}" for kind in sorted(lost) if kind[1] in kueue
        ]
        if effects:
            when = f"allocation {name} of tenant {tenant} expires at {format_time(expiry)}"
            message = f"{when}, and then {' and '.join(effects)}"
            yield warning("expiring", message, site.origins.get(key_of("Allocation", name)))
