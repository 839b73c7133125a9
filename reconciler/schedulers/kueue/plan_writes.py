"""Read the cluster, and work out the writes that would bring it in step with the site."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from reconciler.model.diagnostics import Diagnostic, Refusal, error, info, refusal, warning
from reconciler.model.documents.kueue import KueueSettings
from reconciler.model.kueue import FLAVOR_LABEL, OWNER_LABEL, Manifest, objects_for, ownership_labels
from reconciler.model.plan import Change, QuotaReport
from reconciler.model.site import Site
from reconciler.schedulers.kueue import usage
from reconciler.schedulers.kueue.difference import KINDS, ObjectKey, is_ours, is_terminating, key_of, owner_of, patch

if TYPE_CHECKING:
    from reconciler.schedulers.kueue.api_client import Cluster


class ObjectWrite(NamedTuple):
    key: ObjectKey
    change: Change
    manifest: Manifest | None
    """None to delete the object."""


@dataclass(frozen=True)
class ClusterPlan:
    writes: Sequence[ObjectWrite] = ()
    """In the order to make them."""
    usage: Sequence[QuotaReport] = ()
    """For the Kueue flavors. Empty where the cluster was not read."""
    diagnostics: Sequence[Diagnostic] = ()

    @property
    def changes(self) -> list[Change]:
        return [write.change for write in self.writes]


def plan_cluster(site: Site, now: datetime) -> ClusterPlan:
    """Writes nothing and raises nothing. Without `Site.kueue.context` it contacts nothing either."""
    settings = site.settings.kueue
    if not settings or not settings.context:
        return ClusterPlan()
    wanted = {key_of(manifest): manifest for manifest in objects_for(site, now)}
    try:
        with closing(connect(settings)) as cluster:
            live = {key: found for kind in KINDS for key, found in cluster.every(kind).items()}
            blocked = dict(_blocked(wanted, live, settings))
            writes = list(_creations_and_updates(cluster, _writable(blocked, wanted), live))
    except Refusal as problem:
        return ClusterPlan(diagnostics=problem.diagnostics)
    ours = {key: found for key, found in live.items() if is_ours(found, settings)}
    queues = {key.name: found for key, found in ours.items() if key.kind == "ClusterQueue"}
    return ClusterPlan(
        [*writes, *_deletions(wanted, ours)],
        list(usage.reports(site, settings, now, queues)),
        [
            *blocked.values(),
            *_still_deleting(wanted, ours),
            *_node_label_reminders(writes),
            *usage.warnings(site, settings, now, queues),
        ],
    )


def connect(settings: KueueSettings) -> "Cluster":
    try:
        from reconciler.schedulers.kueue.api_client import Cluster
    except ImportError:
        raise refusal(
            "missing-extra", "Site.kueue.context needs the extra `kueue`: in a clone, run pip install '.[kueue]'"
        ) from None
    return Cluster(settings)


def why_unwritable(key: ObjectKey, live: Manifest, settings: KueueSettings) -> Diagnostic | None:
    """None if the object is this site's and is not being deleted."""
    if not is_ours(live, settings):
        owner, mine = owner_of(live), ownership_labels(settings)[OWNER_LABEL]
        advice = (
            f"it belongs to {owner}; if that is this site, set spec.kueue.owner: {owner}"
            if owner
            else f"to hand it over, label it {OWNER_LABEL}={mine}"
        )
        return error("kueue-conflict", f"{key} exists but is not this site's, so it is left alone: {advice}")
    if is_terminating(live):
        return error("kueue-terminating", f"{key} is being deleted; it is created again by the first pass after that")
    return None


def cluster_queue_of(manifest: Manifest) -> ObjectKey | None:
    """None unless the object is a LocalQueue."""
    name = manifest.get("spec", {}).get("clusterQueue")
    return ObjectKey("ClusterQueue", name) if name else None


def _blocked(
    wanted: Mapping[ObjectKey, Manifest], live: Mapping[ObjectKey, Manifest], settings: KueueSettings
) -> Iterator[tuple[ObjectKey, Diagnostic]]:
    for key in wanted:
        if key in live and (found := why_unwritable(key, live[key], settings)):
            yield key, found


def _writable(
    blocked: Mapping[ObjectKey, Diagnostic], wanted: Mapping[ObjectKey, Manifest]
) -> dict[ObjectKey, Manifest]:
    """No LocalQueue is made that would send a tenant's jobs to someone else's ClusterQueue."""
    return {key: manifest for key, manifest in wanted.items() if not blocked.keys() & {key, cluster_queue_of(manifest)}}


def _creations_and_updates(
    cluster: "Cluster", wanted: Mapping[ObjectKey, Manifest], live: Mapping[ObjectKey, Manifest]
) -> Iterator[ObjectWrite]:
    for key, manifest in wanted.items():
        if key not in live:
            if key.namespace and _lacks_namespace(cluster, key.namespace):
                # With no ownership label: a namespace holds people's work, and is never deleted.
                yield _creation({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": key.namespace}})
            yield _creation(manifest)
        elif operations := patch(live[key], manifest):
            yield ObjectWrite(key, Change(key.kind, key.full_name, "update", operations), manifest)


def _creation(manifest: Manifest) -> ObjectWrite:
    key = key_of(manifest)
    return ObjectWrite(key, Change(key.kind, key.full_name, "create", patch({}, manifest)), manifest)


def _lacks_namespace(cluster: "Cluster", name: str) -> bool:
    try:
        return cluster.get(ObjectKey("Namespace", name)) is None
    except Refusal as problem:
        if problem.diagnostics[0].code != "kueue-forbidden":
            raise
        return False  # an account with no rights to namespaces leaves them to the administrator


def _deletions(wanted: Mapping[ObjectKey, Manifest], ours: Mapping[ObjectKey, Manifest]) -> Iterator[ObjectWrite]:
    for key in reversed(list(ours)):
        if key not in wanted and not is_terminating(ours[key]):
            yield ObjectWrite(key, Change(key.kind, key.full_name, "delete", []), None)


def _still_deleting(wanted: Mapping[ObjectKey, Manifest], ours: Mapping[ObjectKey, Manifest]) -> Iterator[Diagnostic]:
    for key, found in ours.items():
        if key not in wanted and is_terminating(found):
            yield warning("kueue-terminating", f"{key} is deleted, but stays until nothing uses it")


def _node_label_reminders(writes: Sequence[ObjectWrite]) -> Iterator[Diagnostic]:
    for key, _, manifest in writes:
        if manifest and key.kind == "ResourceFlavor" and FLAVOR_LABEL in manifest["spec"]["nodeLabels"]:
            yield info(
                "kueue-node-labels",
                f"jobs of flavor {key.name} run only on Kubernetes nodes labelled {FLAVOR_LABEL}={key.name}; "
                "label them, or name labels that they have in spec.kueue.nodeLabels",
            )
