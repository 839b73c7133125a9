"""Turn the Slurm jobs in the ledger into groups, so that the planner treats them like any other."""

from dataclasses import replace

from reconciler.model.documents.group import ResourceGroupSpec
from reconciler.model.documents.settings import SlurmRule
from reconciler.model.ledger import GroupRecord, Job, Ledger, job_group
from reconciler.model.site import NO_BUNDLE, Group, Site


def with_jobs(site: Site, ledger: Ledger) -> Site:
    """Slurm tells its hooks a job's nodes but not its GPUs, so a job holds them all, shared with other jobs."""
    groups = {}
    for job_id, job in ledger.jobs.items():
        known = sorted(site.nodes.keys() & job.nodes)
        members = {node: gpus for node in known if (gpus := tuple(range(len(site.layout.gpu_slots(node)))))}
        if members and (name := job_group(job_id)) not in site.groups:
            rule = _rule_for(site, job)
            bundle = rule.policy_bundle or _default_bundle(site, ledger.groups.get(name))
            spec = ResourceGroupSpec.model_construct(external_id=job_id, policy_bundle=bundle, priority=rule.priority)
            groups[name] = Group(name, spec, members, {}, job=True)
    return replace(site, groups=dict(sorted({**site.groups, **groups}.items()))) if groups else site


def _default_bundle(site: Site, record: GroupRecord | None) -> str:
    """A running job keeps the one that it started with, for as long as that exists."""
    running = record and record.status == "active" and (record.bundle is None or record.bundle in site.bundles)
    return (record.bundle if record and running else site.settings.global_policy_bundle) or NO_BUNDLE


def _rule_for(site: Site, job: Job) -> SlurmRule:
    for rule in site.settings.slurm.rules if site.settings.slurm else ():
        tests = ((rule.partition, job.partition), (rule.account, job.account), (rule.qos, job.qos))
        if all(names is None or value in names for names, value in tests):
            return rule
    return SlurmRule.model_construct()
