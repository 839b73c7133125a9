"""Carry out a ClusterPlan: create, update and delete its objects by server-side apply."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

from reconciler.model.diagnostics import Diagnostic, Refusal, error
from reconciler.model.documents.kueue import KueueSettings
from reconciler.model.plan import Change
from reconciler.model.site import Site
from reconciler.schedulers.kueue.difference import ObjectKey, is_ours
from reconciler.schedulers.kueue.plan_writes import ClusterPlan, ObjectWrite, cluster_queue_of, connect, why_unwritable

if TYPE_CHECKING:
    from reconciler.schedulers.kueue.api_client import Cluster


class ClusterResult(NamedTuple):
    done: Sequence[Change]
    diagnostics: Sequence[Diagnostic]
    """Only what went wrong in writing: the plan's own diagnostics are not repeated."""


def apply_cluster_plan(site: Site, cluster_plan: ClusterPlan, may_write: Callable[[], bool]) -> ClusterResult:
    """Raises nothing. One object that fails does not hold back the others, so that an expiry still lands."""
    settings = site.settings.kueue
    if not settings or not cluster_plan.writes:
        return ClusterResult([], [])
    done: list[Change] = []
    failures: dict[ObjectKey, Diagnostic] = {}
    try:
        with closing(connect(settings)) as cluster:
            for write in cluster_plan.writes:
                if write.manifest and failures.keys() & {cluster_queue_of(write.manifest), _namespace_of(write.key)}:
                    continue
                try:
                    _write(cluster, settings, write, may_write)
                    done.append(write.change)
                except Refusal as problem:
                    if problem.diagnostics[0].code in ("kueue-unreachable", "kueue-stopped"):
                        raise
                    failures[write.key] = problem.diagnostics[0]
    except Refusal as problem:
        return ClusterResult(done, [*failures.values(), *problem.diagnostics])
    return ClusterResult(done, list(failures.values()))


def _write(cluster: "Cluster", settings: KueueSettings, write: ObjectWrite, may_write: Callable[[], bool]) -> None:
    key, manifest = write.key, write.manifest

    def check_may_write() -> None:
        if not may_write():
            raise Refusal([error("kueue-stopped", f"the pass stopped before writing {key}; the next one goes on")])

    # Read again, because a forced apply would take over whatever someone has put here since the plan was made.
    live = None if key.kind == "Namespace" else cluster.get(key)
    if live and (manifest or not is_ours(live, settings)) and (found := why_unwritable(key, live, settings)):
        raise Refusal([found])
    # A LocalQueue cannot be pointed at another ClusterQueue, only replaced.
    if live and (not manifest or cluster_queue_of(live) != cluster_queue_of(manifest)):
        check_may_write()
        cluster.delete(key)
    if manifest:
        check_may_write()
        cluster.apply(key, manifest)


def _namespace_of(key: ObjectKey) -> ObjectKey | None:
    return ObjectKey("Namespace", key.namespace) if key.namespace else None
