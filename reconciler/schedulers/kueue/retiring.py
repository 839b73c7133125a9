"""Retire the objects that a site no longer wants: close a queue first, and delete it only once it is empty.

Kueue ignores edits to a queue that is being deleted, goes on counting its quota, and lets nobody preempt its jobs.
A closed queue stays active with no quota, so its jobs count as borrowing and can be reclaimed.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from reconciler.model.diagnostics import Diagnostic, warning
from reconciler.model.documents.kueue import KueueSettings
from reconciler.model.kueue import DENIED, Manifest, manifest_of
from reconciler.schedulers.kueue.difference import ObjectKey, cluster_queue_of, cohort_above, is_terminating, patch

# Server-side apply removes what a write leaves out, so closing a queue repeats the other fields that we set.
_KEPT_FIELDS = ("namespaceSelector", "preemption", "flavorFungibility", "fairSharing")


class Retirement(NamedTuple):
    closed: Mapping[ObjectKey, Manifest]
    """The queues and cohorts that are no longer wanted, as they must be until they are deleted."""
    deletions: list[ObjectKey]
    """In the order to make them."""
    notices: list[Diagnostic]


def retirement(
    wanted: Mapping[ObjectKey, Manifest], ours: Mapping[ObjectKey, Manifest], settings: KueueSettings
) -> Retirement:
    unwanted = {key: live for key, live in ours.items() if key not in wanted}
    closed, notices = {}, []
    staying = {key for key, live in ours.items() if is_terminating(live)}
    for key, live in unwanted.items():
        if key in staying:
            notices.append(warning("kueue-terminating", f"{key} is deleted, but stays until nothing uses it"))
        elif key.kind == "Cohort":
            closed[key] = _closed_cohort(key, live, settings)
        elif key.kind == "ClusterQueue":
            closed[key] = _closed_queue(key, live, ours, settings)
            # An idle queue is closed and deleted in one pass, which looks again in between.
            if workloads_in(live) or not (patch(live, closed[key]) or kueue_has_seen(live)):
                staying.add(key)
                notices.append(still_retiring(key, live))
    needed = {named for key in staying for named in _named_by(closed.get(key, ours[key]))}
    needed |= {key for key, live in unwanted.items() if cluster_queue_of(live) in staying}
    return Retirement(closed, [key for key in reversed(unwanted) if key not in staying and key not in needed], notices)


def workloads_in(queue: Manifest) -> int:
    """Those that hold quota, whether or not they have been admitted yet."""
    count: int = queue.get("status", {}).get("reservingWorkloads", 0)
    return count


def kueue_has_seen(queue: Manifest) -> bool:
    """Whether its status is of its present spec. A queue with no status has never admitted anything."""
    conditions, generation = queue.get("status", {}).get("conditions", ()), queue["metadata"]["generation"]
    return all(it.get("observedGeneration", generation) >= generation for it in conditions if it["type"] == "Active")


def still_retiring(key: ObjectKey, queue: Manifest) -> Diagnostic:
    count = workloads_in(queue)
    until = (
        f"its {count} workload{'s have' if count > 1 else ' has'} ended or been reclaimed"
        if count
        else "Kueue has confirmed that it is closed and empty"
    )
    return warning("kueue-retiring", f"{key} is retiring: it is kept with no quota, and is deleted once {until}")


def _closed_queue(
    key: ObjectKey, live: Manifest, ours: Mapping[ObjectKey, Manifest], settings: KueueSettings
) -> Manifest:
    cohort = cohort_above(live)
    spec = {field: live["spec"][field] for field in _KEPT_FIELDS if field in live["spec"]}
    spec["cohortName"] = cohort.name if cohort and cohort in ours else settings.cohort
    return manifest_of(settings, key.kind, key.name, spec | _emptied(live, DENIED))


def _closed_cohort(key: ObjectKey, live: Manifest, settings: KueueSettings) -> Manifest:
    """It goes under the site's Cohort, so that jobs that still run in it count against the GPUs there."""
    spec = {"parentName": settings.cohort} | _emptied(live, {"nominalQuota": 0})
    return manifest_of(settings, key.kind, key.name, spec)


def _emptied(live: Manifest, quota: Mapping[str, int]) -> dict[str, Any]:
    """Every type stays listed, so that what runs on it is still counted."""
    groups = [
        {
            "coveredResources": group["coveredResources"],
            "flavors": [
                {"name": flavor["name"], "resources": [{"name": it["name"], **quota} for it in flavor["resources"]]}
                for flavor in group["flavors"]
            ],
        }
        for group in live.get("spec", {}).get("resourceGroups", ())
    ]
    return {"resourceGroups": groups} if groups else {}


def _named_by(manifest: Manifest) -> Iterator[ObjectKey]:
    if cohort := cohort_above(manifest):
        yield cohort
    for group in manifest.get("spec", {}).get("resourceGroups", ()):
        for flavor in group["flavors"]:
            yield ObjectKey("ResourceFlavor", flavor["name"])
