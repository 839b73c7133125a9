"""Turn the jobs in the ledger into groups, so that the planner treats them like any other."""

from dataclasses import replace
from functools import cache, lru_cache

from reconciler.model.documents.group import Activation, ResourceGroupSpec
from reconciler.model.jobs import job_group
from reconciler.model.ledger import GroupRecord, Ledger
from reconciler.model.site import NO_BUNDLE, Group, Site


def with_jobs(site: Site, ledger: Ledger) -> Site:
    """A scheduler tells a job's nodes but not which of their GPUs, so a job holds them all, shared with other jobs."""
    groups, layout = {}, site.layout
    every_gpu = cache(lambda count: tuple(range(count)))
    for job_id, job in ledger.jobs.items():
        counts = ((node, layout.gpus[layout.position[node]]) for node in sorted(job.nodes) if node in site.nodes)
        members = {node: every_gpu(count) for node, count in counts if count}
        rule, name = site.settings.rule_for(job), job_group(job_id)
        if not members or rule is None or name in site.groups:
            continue
        # A job runs whether or not it is admitted, so a node that fails must not cost the others their power.
        needed = 0
        if site.settings.is_requeued_on_failure(job):
            needed = sum(node not in job.booting and not site.nodes[node].offline for node in members)
        bundle = rule.policy_bundle or _default_bundle(site, ledger.groups.get(name))
        spec = _spec(bundle, rule.priority, rule.tenant_of(job), needed).model_copy(update={"external_id": job_id})
        groups[name] = Group(name, spec, members, {}, job=True)
    return replace(site, groups=dict(sorted({**site.groups, **groups}.items()))) if groups else site


@lru_cache(maxsize=4096)
def _spec(bundle: str, priority: int, tenant: str | None, nodes_needed: int) -> ResourceGroupSpec:
    activation = Activation.model_construct(at_least_nodes=nodes_needed)
    return ResourceGroupSpec.model_construct(
        policy_bundle=bundle, priority=priority, tenant=tenant, activation=activation
    )


def _default_bundle(site: Site, record: GroupRecord | None) -> str:
    """A running job keeps the one that it started with, for as long as that exists."""
    running = record and record.status == "active" and (record.bundle is None or record.bundle in site.bundles)
    return (record.bundle if record and running else site.settings.global_policy_bundle) or NO_BUNDLE
