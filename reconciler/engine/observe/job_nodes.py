"""Warn where a cluster and the topology seem to call the same nodes by different names."""

from reconciler.model.diagnostics import Diagnostic, warning
from reconciler.model.jobs import JobListing
from reconciler.model.site import Site


def misnamed_nodes(site: Site, listing: JobListing) -> list[Diagnostic]:
    """A busy node would then be capped as idle. Unknown names alone are no fault: sites may share a cluster."""
    busy = {node for job in listing.jobs.values() for node in job.nodes}
    if not (unknown := sorted(busy - site.nodes.keys())):
        return []
    if pair := _namesakes(site, unknown):
        finding = f"a job runs on the Kubernetes node {pair[0]}, which the topology seems to call {pair[1]}"
    elif len(unknown) == len(busy):
        finding = f"jobs run only on Kubernetes nodes that are not in the topology, such as {unknown[0]}"
    else:
        return []
    return [warning("job-node-unknown", f"{finding}; a node counts as idle unless it has the same name in both")]


def _namesakes(site: Site, unknown: list[str]) -> tuple[str, str] | None:
    """Two names that differ only in letter case, or in that one of them has a domain."""
    whole = {name.lower(): name for name in site.nodes}
    short = {name.partition(".")[0]: written for name, written in whole.items()}
    for name in unknown:
        if ours := whole.get(name) or whole.get(name.partition(".")[0]) or short.get(name):
            return name, ours
    return None
