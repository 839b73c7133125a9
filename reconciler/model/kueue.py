"""A site's allocations as the Kueue objects that enforce them at one instant."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from reconciler.model.documents.group import WHOLE_GPU
from reconciler.model.documents.kueue import KueueSettings, KueueTenant
from reconciler.model.documents.quota import AllocationSpec
from reconciler.model.site import Site

GROUP = "kueue.x-k8s.io"
VERSION = "v1beta2"
MANAGER = "gpu-reconciler"
OWNER_LABEL = f"{MANAGER}/owner"
FLAVOR_LABEL = f"{MANAGER}/flavor"

# Kueue admits no workload that asks for a resource its queue does not cover. No tenant reaches these amounts, so
# none ever counts as borrowing them, and the sum over thousands of queues still fits Kueue's 64 bits.
_UNMETERED = {"cpu": "1M", "memory": "1Pi", "ephemeral-storage": "1Pi"}

Manifest = dict[str, Any]
"""A Kubernetes object, as JSON."""


class GpuType(NamedTuple):
    resource: str
    flavor: str


def settings_of(site: Site) -> KueueSettings:
    """Without `Site.kueue`, the defaults for every flavor that a node has or an allocation lists."""
    if site.settings.kueue:
        return site.settings.kueue
    listed = {kind.flavor for allocation in site.allocations.values() for kind, _ in listed_in(allocation)}
    return KueueSettings.model_construct(flavors=tuple(sorted(_node_flavors(site) | listed)))


def objects_for(site: Site, now: datetime) -> list[Manifest]:
    """In the order to create them."""
    settings = settings_of(site)
    if not settings.flavors:
        return []
    resources = resources_of(site, settings)
    guarantees = guarantees_of(site, settings, now)
    ungranted = _physical(site, settings)
    for counts in guarantees.values():
        ungranted.subtract(counts)
    flavors = node_labels_of(site, settings)
    flavors[host_flavor(settings)] = {}
    return [
        *(_manifest(settings, "ResourceFlavor", flavor, {"nodeLabels": labels}) for flavor, labels in flavors.items()),
        _cohort(settings, resources, ungranted),
        *(_cluster_queue(settings, resources, tenant, counts) for tenant, counts in guarantees.items()),
        *(
            _manifest(settings, "LocalQueue", settings.local_queue, {"clusterQueue": tenant}, namespace)
            for tenant in guarantees
            for namespace in namespaces_of(settings, tenant)
        ),
    ]


def listed_in(allocation: AllocationSpec) -> Iterator[tuple[GpuType, int]]:
    for resource, counts in allocation.resources.items():
        for flavor, count in counts.items():
            yield GpuType(resource, flavor), count


def allocations_of(site: Site, settings: KueueSettings) -> dict[str, list[str]]:
    """For each tenant with a queue, the allocations that list a Kueue flavor, whether in force or not."""
    names = defaultdict(list)
    for name, allocation in site.allocations.items():
        if any(kind.flavor in settings.flavors for kind, _ in listed_in(allocation)):
            names[allocation.group].append(name)
    return dict(sorted(names.items()))


def guarantees_of(site: Site, settings: KueueSettings, now: datetime) -> dict[str, dict[GpuType, int]]:
    """For each tenant with a queue, the types that it may use now."""
    guarantees: dict[str, dict[GpuType, int]] = {tenant: {} for tenant in allocations_of(site, settings)}
    for allocation in site.allocations.values():
        for kind, count in listed_in(allocation):
            if kind.flavor in settings.flavors and allocation.in_force(now):
                counts = guarantees[allocation.group]
                counts[kind] = counts.get(kind, 0) + count
    return guarantees


def resources_of(site: Site, settings: KueueSettings) -> list[str]:
    """Whole GPUs are always among them, because Kueue can be set to let uncovered resources through unmetered."""
    listed = [kind for allocation in site.allocations.values() for kind, _ in listed_in(allocation)]
    kinds = [*listed, *_physical(site, settings)]
    return sorted({WHOLE_GPU} | {kind.resource for kind in kinds if kind.flavor in settings.flavors})


def node_labels_of(site: Site, settings: KueueSettings) -> dict[str, dict[str, str]]:
    """A site's only flavor needs no label, since every GPU is of that flavor."""
    several = len(_node_flavors(site) | set(settings.flavors)) > 1
    return {
        flavor: dict(sorted(settings.node_labels.get(flavor, {FLAVOR_LABEL: flavor} if several else {}).items()))
        for flavor in settings.flavors
    }


def namespaces_of(settings: KueueSettings, tenant: str) -> tuple[str, ...]:
    namespaces = _tenant(settings, tenant).namespaces
    return (tenant,) if namespaces is None else namespaces


def host_flavor(settings: KueueSettings) -> str:
    """The flavor of CPU, memory and storage. It selects no nodes, so a job without GPUs may run anywhere."""
    return f"{settings.cohort}-host"


def ownership_labels(settings: KueueSettings) -> dict[str, str]:
    return {"app.kubernetes.io/managed-by": MANAGER, OWNER_LABEL: settings.owner or settings.cohort}


def _tenant(settings: KueueSettings, tenant: str) -> KueueTenant:
    return settings.tenants.get(tenant) or KueueTenant.model_construct()


def _node_flavors(site: Site) -> set[str]:
    models = (site.models[name] for name in {node.model for node in site.nodes.values()})
    return {model.flavor for model in models if model.gpus.count}


def _physical(site: Site, settings: KueueSettings) -> Counter[GpuType]:
    counts: Counter[GpuType] = Counter()
    for node in site.nodes.values():
        model = site.models[node.model]
        if model.flavor in settings.flavors:
            for resource, each in node.resources_per_gpu.items():
                counts[GpuType(resource, model.flavor)] += 0 if node.offline else each * model.gpus.count
    return counts


def _cohort(settings: KueueSettings, resources: list[str], ungranted: Counter[GpuType]) -> Manifest:
    # Offline nodes can leave fewer GPUs than were granted.
    quotas = {kind: {"nominalQuota": max(0, count)} for kind, count in ungranted.items()}
    group = _gpu_group(settings, resources, quotas, otherwise={"nominalQuota": 0})
    return _manifest(settings, "Cohort", settings.cohort, {"resourceGroups": [group]})


def _cluster_queue(settings: KueueSettings, resources: list[str], tenant: str, counts: dict[GpuType, int]) -> Manifest:
    quotas = {kind: {"nominalQuota": count} for kind, count in counts.items()}
    # A denied type stays listed, so that jobs still running on it count as borrowing and can be reclaimed.
    gpus = _gpu_group(settings, resources, quotas, otherwise={"nominalQuota": 0, "borrowingLimit": 0})
    unmetered = [{"name": name, "nominalQuota": amount} for name, amount in _UNMETERED.items()]
    host = {"coveredResources": list(_UNMETERED), "flavors": [{"name": host_flavor(settings), "resources": unmetered}]}
    namespaces = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": [*namespaces_of(settings, tenant)]}
    weight = _tenant(settings, tenant).weight
    spec = {
        "cohortName": settings.cohort,
        "namespaceSelector": {"matchExpressions": [namespaces]},
        "preemption": {"reclaimWithinCohort": "Any"},
        "fairSharing": {"weight": "1" if weight is None else f"{weight:.9f}".rstrip("0").rstrip(".")},
        "resourceGroups": [gpus, host],
    }
    return _manifest(settings, "ClusterQueue", tenant, spec)


def _gpu_group(
    settings: KueueSettings, resources: list[str], quotas: Mapping[GpuType, dict[str, int]], otherwise: dict[str, int]
) -> dict[str, Any]:
    """A flavor may be in one group only, and must list all of that group's resources in the same order."""
    flavors = [
        {
            "name": flavor,
            "resources": [{"name": name, **quotas.get(GpuType(name, flavor), otherwise)} for name in resources],
        }
        for flavor in settings.flavors
    ]
    return {"coveredResources": list(resources), "flavors": flavors}


def _manifest(settings: KueueSettings, kind: str, name: str, spec: dict[str, Any], namespace: str = "") -> Manifest:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": ownership_labels(settings)}
    return {"apiVersion": f"{GROUP}/{VERSION}", "kind": kind, "metadata": metadata, "spec": spec}
