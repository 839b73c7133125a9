"""A small site whose GPUs Kueue schedules."""

from datetime import UTC, datetime

from reconciler.config.load import load_documents
from tests.support.command import documents

GPU, SLICE = "nvidia.com/gpu", "nvidia.com/mig-1g.24gb"
NOW, LATER = datetime(2030, 6, 1, tzinfo=UTC), datetime(2031, 1, 1, tzinfo=UTC)
LABS = {
    "Topology/hall": {
        "nodes": [
            {"names": "gh[1-8]", "model": "gh200", "driver": "none"},
            {"names": "sliced[1-2]", "model": "gh200", "driver": "none", "mig": {"1g.24gb": 4}},
            {"names": "dgx1", "model": "dgx-h100", "driver": "none"},
        ]
    },
    "Allocation/vision": {"group": "vision", "resources": {GPU: {"gh200": 2}}, "expiresAt": LATER.isoformat()},
    "Allocation/class": {"group": "class", "resources": {GPU: {"gh200": 0}, SLICE: {"gh200": 3}}},
}


def specs(changes=None, **kueue):
    return LABS | {"Site/campus": {"kueue": {"flavors": ["gh200"], **kueue}}} | (changes or {})


def labs(changes=None, **kueue):
    return load_documents(documents(specs(changes, **kueue)), now=NOW)


def quotas(manifest):
    """Each GPU type's nominal quota and borrowing limit."""
    return {
        (resource["name"], flavor["name"]): (resource["nominalQuota"], resource.get("borrowingLimit"))
        for flavor in manifest["spec"]["resourceGroups"][0]["flavors"]
        for resource in flavor["resources"]
    }
