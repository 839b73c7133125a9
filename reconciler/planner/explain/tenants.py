"""Say what a tenant may use, what it does use, and what holds it up."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from reconciler.model.diagnostics import Diagnostic
from reconciler.model.documents.quota import AllocationSpec
from reconciler.model.names import fold
from reconciler.model.plan import Plan, QuotaReport
from reconciler.model.quota import GpuType, counts_in
from reconciler.model.reports.explanation import Explanation, TenantGroup
from reconciler.model.site import Site
from reconciler.model.units import format_time
from reconciler.planner.placement.quota import expiry_warnings


def explain_tenant(plan: Plan, tenant: str) -> Explanation:
    site, allocations = plan.site, plan.site.allocations_by_tenant.get(tenant, {})
    groups = sorted(
        (TenantGroup(name, it, plan.external_id(name)) for name, it in plan.groups.items() if it.tenant == tenant),
        key=lambda group: (group.report.priority, group.name),
    )
    facts = [_allocation_words(name, allocation, plan.now) for name, allocation in allocations.items()]
    if not any(allocation.in_force(plan.now) for allocation in allocations.values()):
        facts.append("No allocation of it is in force, so a group that names it is denied.")
    facts += _kueue_facts(site, tenant)
    if any(site.groups[group.name].job for group in groups):
        facts.append("Its jobs are listed with its groups, but only their scheduler counts them against a quota.")
    if moving := {move.group for move in plan.moves} & {group.name for group in groups}:
        facts.append(f"This is how it will be after `reconciler apply`, which changes the GPUs of {fold(moving)}.")
    guaranteed = {kind.name for it in allocations.values() for kind, count in counts_in(it.resources) if count}
    diagnostics = (
        *expiry_warnings(replace(site, allocations=allocations), plan.ledger.groups, plan.now),
        *(found for found in site.warnings if found.subject in guaranteed),
    )
    quotas = tuple(quota for quota in plan.quotas if quota.tenant == tenant)
    return Explanation("tenant", tenant, tuple(facts), quotas=quotas, groups=tuple(groups), diagnostics=diagnostics)


def with_kueue_usage(
    explanation: Explanation, usage: Sequence[QuotaReport], diagnostics: Sequence[Diagnostic]
) -> Explanation:
    """`usage` is empty where the cluster could not be read, and then `diagnostics` say why."""
    own = (quota for quota in usage if quota.tenant == explanation.name)
    quotas = {GpuType(quota.resource, quota.flavor): quota for quota in (*explanation.quotas, *own)}
    mention = re.compile(rf"(?<![\w.-]){re.escape(explanation.name)}(?![\w.-])")
    about_it = (found for found in diagnostics if not usage or mention.search(found.message))
    return replace(
        explanation,
        quotas=tuple(quotas[kind] for kind in sorted(quotas)),
        diagnostics=(*explanation.diagnostics, *about_it),
    )


def _allocation_words(name: str, allocation: AllocationSpec, now: datetime) -> str:
    if allocation.expires_at and allocation.expires_at <= now:
        return f"Allocation {name} expired at {format_time(allocation.expires_at)}."
    gives = [
        f"guarantees {count:,} {kind.name}" if count else f"lets it borrow {kind.name}"
        for kind, count in counts_in(allocation.resources)
    ]
    start = f" from {format_time(allocation.starts_at)}" if allocation.starts_at and allocation.starts_at > now else ""
    end = f" until {format_time(allocation.expires_at)}" if allocation.expires_at else ""
    return f"Allocation {name} {' and '.join(gives) or 'lists no GPUs'}{',' * bool(start or end)}{start}{end}."


def _kueue_facts(site: Site, tenant: str) -> Iterator[str]:
    if not (kueue := site.settings.kueue):
        return
    allocations = site.allocations_by_tenant.get(tenant, {}).values()
    listed = {kind.flavor for allocation in allocations for kind, _ in counts_in(allocation.resources)}
    if flavors := sorted(listed.intersection(kueue.flavors)):
        yield f"Kueue schedules its work on {', '.join(flavors)}, so only the cluster knows what it uses there."
    for name, department in (kueue.departments or {}).items():
        if tenant in (department.tenants or ()):
            yield f"It is in department {name}, whose tenants borrow from each other first."
