"""Join pods to their Workloads, as jobs. A change costs only as much as the jobs that it touches."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from reconciler.model.documents.kueue import KueueSettings
from reconciler.model.jobs import Job
from reconciler.schedulers.kueue.running.objects import GpuPod, Key, Workload


class _JobName(NamedTuple):
    prefix: str
    namespace: str
    name: str


class JobIndex:
    def __init__(self, settings: KueueSettings) -> None:
        self._tenant_of_namespace = {
            namespace: name for name, tenant in settings.tenants.items() for namespace in tenant.namespaces or ()
        }
        self.pods: dict[Key, GpuPod] = {}
        self.workloads: dict[Key, Workload] = {}
        self.jobs: Mapping[str, Job] = {}
        """By id. It is replaced when the jobs change, and never edited."""
        self._job_of_pod: dict[Key, _JobName] = {}
        self._pods_of_job: dict[_JobName, set[Key]] = {}
        # A link is a namespace with a Workload's name or an owner's uid: whatever may tie a pod to a Workload.
        self._pods_of_link: dict[Key, set[Key]] = {}
        self._workloads_of_link: dict[Key, set[Key]] = {}

    def update_pods(self, changes: Mapping[Key, GpuPod | None]) -> None:
        changed = [key for key, pod in changes.items() if self.pods.get(key) != pod]
        for key in changed:
            if before := self.pods.pop(key, None):
                _unlink(self._pods_of_link, key, (before.workload, *before.uids))
            if pod := changes[key]:
                self.pods[key] = pod
                _link(self._pods_of_link, key, (pod.workload, *pod.uids))
        self._regroup(changed)

    def update_workloads(self, changes: Mapping[Key, Workload | None]) -> None:
        links: set[Key] = set()
        for key, workload in changes.items():
            if self.workloads.get(key) == workload:
                continue
            links.add(key)
            if before := self.workloads.pop(key, None):
                _unlink(self._workloads_of_link, key, before.owner_uids)
                links.update((key[0], uid) for uid in before.owner_uids)
            if workload:
                self.workloads[key] = workload
                _link(self._workloads_of_link, key, workload.owner_uids)
                links.update((key[0], uid) for uid in workload.owner_uids)
        self._regroup({pod for link in links for pod in self._pods_of_link.get(link, ())})

    def _regroup(self, pods: Iterable[Key]) -> None:
        touched = set()
        for key in pods:
            if before := self._job_of_pod.pop(key, None):
                self._pods_of_job[before].remove(key)
                touched.add(before)
            if key in self.pods:
                name = self._job_of_pod[key] = self._job_name(key)
                self._pods_of_job.setdefault(name, set()).add(key)
                touched.add(name)
        jobs = {".".join(name): self._job(name) for name in touched}
        for name in touched:
            if not self._pods_of_job[name]:
                del self._pods_of_job[name]
        if any(self.jobs.get(job_id) != job for job_id, job in jobs.items()):
            self.jobs = _with_changes(self.jobs, jobs)

    def _job_name(self, key: Key) -> _JobName:
        pod, namespace = self.pods[key], key[0]
        if (namespace, pod.workload) in self.workloads:
            return _JobName("kueue", namespace, pod.workload)
        for uid in pod.uids:
            if owned := self._workloads_of_link.get((namespace, uid)):
                return _JobName("kueue", *max(owned, key=self._precedence))
        # The Workload that it names may not be seen yet, or any more. The job's id stays the same meanwhile.
        return _JobName("kueue", namespace, pod.workload) if pod.workload else _JobName("pod", *key)

    def _precedence(self, key: Key) -> tuple[bool, bool, Key]:
        """A job that was resized has a Workload for each size. Its pods run under the one that holds quota."""
        workload = self.workloads[key]
        return not workload.finished, bool(workload.cluster_queue), key

    def _job(self, name: _JobName) -> Job | None:
        """A pod's queue labels are not read: whoever makes a pod can write them, and so choose its power."""
        pods = [self.pods[key] for key in sorted(self._pods_of_job[name])]
        if not pods:
            return None
        workload = self.workloads.get((name.namespace, name.name)) if name.prefix == "kueue" else None
        workload = workload or _NO_WORKLOAD
        counts = [pod.gpus for pod in pods if pod.gpus is not None]
        return Job(
            nodes=tuple(sorted({pod.node for pod in pods})),
            partition="",
            account="",
            qos="",
            name=name.name,
            started=workload.admitted or min(pod.created for pod in pods),
            scheduler="kubernetes",
            tenant=workload.cluster_queue or self._tenant_of_namespace.get(name.namespace, name.namespace),
            namespace=name.namespace,
            queue=workload.queue,
            priority_class=workload.priority_class or pods[0].priority_class,
            gpus=sum(counts) if len(counts) == len(pods) else None,
        )


_NO_WORKLOAD = Workload(cluster_queue="", queue="", priority_class="", admitted=None, finished=False, owner_uids=())


def _with_changes(jobs: Mapping[str, Job], changes: Mapping[str, Job | None]) -> dict[str, Job]:
    changed = dict(jobs)
    for job_id, job in changes.items():
        if job:
            changed[job_id] = job
        else:
            del changed[job_id]
    return changed


def _link(table: dict[Key, set[Key]], key: Key, links: Iterable[str]) -> None:
    for link in filter(None, links):
        table.setdefault((key[0], link), set()).add(key)


def _unlink(table: dict[Key, set[Key]], key: Key, links: Iterable[str]) -> None:
    for link in set(filter(None, links)):
        table[key[0], link].remove(key)
        if not table[key[0], link]:
            del table[key[0], link]
