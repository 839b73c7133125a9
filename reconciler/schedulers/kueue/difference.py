"""Compare a live object with the one wanted, over the fields that this tool owns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from reconciler.model.documents.kueue import KueueSettings
from reconciler.model.kueue import OWNER_LABEL, Manifest, ownership_labels
from reconciler.schedulers.kueue.quantity import quantity

KINDS = ("ResourceFlavor", "Cohort", "ClusterQueue", "LocalQueue")
"""In the order of creation."""

_QUANTITIES = {"nominalQuota", "borrowingLimit", "lendingLimit", "weight"}
# At these paths, keys that others added are left alone. Anywhere else, a key that we do not want is removed.
_SHARED_PATHS = {"", "/metadata", "/metadata/labels", "/spec"} | {
    f"/spec/{field}" for field in ("preemption", "fairSharing", "flavorFungibility")
}


class ObjectKey(NamedTuple):
    kind: str
    name: str
    namespace: str | None = None

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def __str__(self) -> str:
        return f"{self.kind} {self.full_name}"


def key_of(manifest: Manifest) -> ObjectKey:
    return ObjectKey(manifest["kind"], manifest["metadata"]["name"], manifest["metadata"].get("namespace"))


def owner_of(live: Manifest) -> str | None:
    owner: str | None = live["metadata"].get("labels", {}).get(OWNER_LABEL)
    return owner


def is_ours(live: Manifest, settings: KueueSettings) -> bool:
    return owner_of(live) == ownership_labels(settings)[OWNER_LABEL]


def is_terminating(live: Manifest) -> bool:
    return "deletionTimestamp" in live["metadata"]


def cluster_queue_of(manifest: Manifest) -> ObjectKey | None:
    """None unless the object is a LocalQueue."""
    name = manifest.get("spec", {}).get("clusterQueue")
    return ObjectKey("ClusterQueue", name) if name else None


def cohort_above(manifest: Manifest) -> ObjectKey | None:
    """The Cohort that a ClusterQueue or a Cohort is in."""
    spec = manifest.get("spec", {})
    name = spec.get("cohortName") or spec.get("parentName")
    return ObjectKey("Cohort", name) if name else None


def patch(live: Manifest, wanted: Manifest) -> list[dict[str, Any]]:
    """A JSON Patch that applies to the live object. The same inputs always give the same operations."""
    return list(_operations(live, wanted, ""))


def _operations(live: Any, wanted: Any, path: str) -> Iterator[dict[str, Any]]:
    if isinstance(live, dict) and isinstance(wanted, dict):
        if path not in _SHARED_PATHS:
            for key in sorted(live.keys() - wanted.keys()):
                yield {"op": "remove", "path": _child_pointer(path, key)}
        for key, value in wanted.items():
            if key not in live:
                if not _is_blank(value):
                    yield {"op": "add", "path": _child_pointer(path, key), "value": value}
            elif key not in _QUANTITIES or path == "/spec/nodeLabels":
                yield from _operations(live[key], value, _child_pointer(path, key))
            elif quantity(live[key]) != quantity(value):
                yield {"op": "replace", "path": _child_pointer(path, key), "value": value}
    elif isinstance(live, list) and isinstance(wanted, list) and len(live) == len(wanted):
        for index, (old, new) in enumerate(zip(live, wanted, strict=True)):
            yield from _operations(old, new, f"{path}/{index}")
    elif live != wanted:
        yield {"op": "replace", "path": path, "value": wanted}


def _is_blank(value: Any) -> bool:
    """Kueue's controller drops empty maps when it updates an object."""
    return isinstance(value, dict) and all(map(_is_blank, value.values()))


def _child_pointer(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
