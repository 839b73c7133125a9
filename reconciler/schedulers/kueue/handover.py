"""Work out how GPU quota passes between objects, so that no GPU is ever in two quotas at once."""

from collections import Counter
from collections.abc import Iterator, Mapping
from copy import deepcopy
from math import ceil
from typing import Any, NamedTuple

from reconciler.model.diagnostics import Diagnostic, warning
from reconciler.model.documents.group import MIG_PREFIX, WHOLE_GPU
from reconciler.model.kueue import Manifest
from reconciler.model.quota import GpuType
from reconciler.schedulers.kueue.difference import ObjectKey, is_terminating
from reconciler.schedulers.kueue.quantity import quantity


class Handover(NamedTuple):
    """What one write does to its object's quota."""

    frees: frozenset[GpuType] = frozenset()
    takes: frozenset[GpuType] = frozenset()
    first_step: Manifest | None = None
    """Where it does both, as when two tenants swap types: the object with what it frees gone, and nothing taken yet."""


def handover(live: Manifest, wanted: Manifest) -> Handover:
    before, after = _nominal_quotas(live), _nominal_quotas(wanted)
    frees, takes = frozenset(before - after), frozenset(after - before)
    return Handover(frees, takes, _reduced(wanted, after - before) if frees and takes else None)


def without_held_quota(
    wanted: Mapping[ObjectKey, Manifest], ours: Mapping[ObjectKey, Manifest]
) -> tuple[dict[ObjectKey, Manifest], list[Diagnostic]]:
    """A queue that is being deleted keeps its quota whatever is written to it, so nobody else is given that yet.

    It comes out of the GPUs that are guaranteed to nobody, and then out of what tenants would gain.
    """
    stuck = {key: live for key, live in ours.items() if key.kind == "ClusterQueue" and is_terminating(live)}
    held: Counter[GpuType] = Counter()
    for key, live in stuck.items():
        held.update(_nominal_quotas(live))
        held.subtract(_nominal_quotas(wanted.get(key, {})))
    possible, notices = dict(wanted), []
    for key, manifest in wanted.items():  # Cohorts come before queues.
        quotas = _nominal_quotas(manifest)
        spare = quotas if key.kind == "Cohort" else quotas - _nominal_quotas(ours.get(key, {}))
        if key in stuck or not (withheld := spare & held):
            continue
        held -= withheld
        possible[key] = _reduced(manifest, withheld)
        for kind, count in sorted(withheld.items()) if key.kind == "ClusterQueue" else ():
            holders = ", ".join(other.name for other, live in stuck.items() if _nominal_quotas(live)[kind])
            message = (
                f"{key.name} has {quotas[kind] - count} of its {quotas[kind]} {kind.resource} of flavor {kind.flavor}; "
                f"the rest is held by a queue that is being deleted ({holders}), until its workloads end"
            )
            notices.append(warning("kueue-quota-held", message))
    return possible, notices


def _nominal_quotas(manifest: Manifest) -> Counter[GpuType]:
    return Counter({kind: ceil(quantity(entry["nominalQuota"]) or 0) for kind, entry in _gpu_entries(manifest)})


def _reduced(manifest: Manifest, by: Counter[GpuType]) -> Manifest:
    reduced = deepcopy(manifest)
    for kind, entry in _gpu_entries(reduced):
        if by[kind]:
            entry["nominalQuota"] -= by[kind]
            if "lendingLimit" in entry:  # Kueue refuses one above the quota.
                entry["lendingLimit"] = min(entry["lendingLimit"], entry["nominalQuota"])
    return reduced


def _gpu_entries(manifest: Manifest) -> Iterator[tuple[GpuType, dict[str, Any]]]:
    for group in manifest.get("spec", {}).get("resourceGroups", ()):
        for flavor in group["flavors"]:
            for entry in flavor["resources"]:
                if entry["name"] == WHOLE_GPU or entry["name"].startswith(MIG_PREFIX):
                    yield GpuType(entry["name"], flavor["name"]), entry
