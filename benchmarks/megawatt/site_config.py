"""The config that the planner is given: the cluster, a bundle for each band, and a group for each running job."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any, NamedTuple

from reconciler.config.load import load_documents
from reconciler.model.site import Site

from .cluster import BANDS, GPUS_A_NODE, MAXIMUM, OVERHEAD, Band, Job

SETTLE = 2
"""Seconds; the default."""


class Settings(NamedTuple):
    """What an operator chooses, and so all that may be tuned."""

    lockstep: bool = False
    lend_after: int | None = None
    """Seconds, or None for no lending."""
    interval: int = 30
    """Seconds between two readings of every GPU's draw."""
    ranked: bool = True
    """False gives every job one priority. That is no tuning: it only shows what the bands cost."""


def feed_limit(nodes: int, budget: int) -> int:
    return nodes * (OVERHEAD + GPUS_A_NODE * budget)


def site_of(nodes: int, budget: int, jobs: Iterable[Job], settings: Settings) -> Site:
    hall = {
        "elements": [{"name": "feed", "limit": feed_limit(nodes, budget)}],
        "nodes": [{"names": f"node[000-{nodes - 1:03}]", "model": "dgx-h100", "parents": "feed", "driver": "sim"}],
    }
    specs = [
        ("Site", "site", {"sharing": "priority", "settle": f"{SETTLE}s"}),
        ("Topology", "hall", hall),
        *(("PolicyBundle", band.name, _bundle(band, settings)) for band in BANDS),
        *(("ResourceGroup", job.name, _group(job, settings)) for job in jobs),
    ]
    return load_documents(
        {"apiVersion": "reconciler/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        for kind, name, spec in specs
    )


def _bundle(band: Band, settings: Settings) -> dict[str, Any]:
    bundle = {
        "limits": {"gpu": {"target": MAXIMUM, "maxSlowdown": f"{band.max_slowdown}%"}},
        "throughput": band.curve,
        "dpm": {"strategy": "lockstep" if settings.lockstep and band.synchronous else "proportional"},
    }
    if settings.lend_after:
        return bundle | {"steering": {"enabled": False, "lend": True, "lendAfter": f"{settings.lend_after}s"}}
    return bundle


def _group(job: Job, settings: Settings) -> dict[str, Any]:
    members = [
        {"node": f"node{node:03}", "gpus": [gpu % GPUS_A_NODE for gpu in gpus]}
        for node, gpus in groupby(job.gpus, lambda gpu: gpu // GPUS_A_NODE)
    ]
    return {"members": members, "policyBundle": job.band.name, "priority": job.band.priority if settings.ranked else 0}
