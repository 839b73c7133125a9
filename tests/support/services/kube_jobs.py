"""Pods and Workloads on a real API server, read with the rights in deploy/. Tests play the scheduler and Kueue."""

import socket
import subprocess
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from ruamel.yaml import YAML

from tests.support.needs import ROOT
from tests.support.services.kube import KUEUE, Kube, write_kubeconfig

GPU, K = "nvidia.com/gpu", "kueue.x-k8s.io"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
ACCOUNTS = "/api/v1/namespaces/gpu-reconciler/serviceaccounts"
ADMITTED_AT = "2030-01-01T08:00:00Z"
_PATHS = {
    "Namespace": "/api/v1/namespaces",
    "ServiceAccount": ACCOUNTS,
    "ClusterRole": f"{RBAC}/clusterroles",
    "ClusterRoleBinding": f"{RBAC}/clusterrolebindings",
}
# Kueue's own definition of a Workload is not among the shared CRDs. This one has its names, and checks no field.
_WORKLOAD_CRD = {
    "metadata": {"name": f"workloads.{K}"},
    "spec": {
        "group": K,
        "scope": "Namespaced",
        "names": {"kind": "Workload", "plural": "workloads"},
        "versions": [
            {
                "name": "v1beta2",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


def container(limits=None, name="main", **more):
    return {"name": name, "image": "work", "resources": {"limits": limits or {}}, **more}


def owned_by(uid, kind="Job"):
    return {"ownerReferences": [{"apiVersion": "batch/v1", "kind": kind, "name": "owner", "uid": uid}]}


class JobsKube(Kube):
    """A pod or a Workload is named as `namespace/name`."""

    def install(self):
        """Kueue's CRDs, the Workload's, and both files of rights."""
        self.install_crds()
        self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", _WORKLOAD_CRD)
        for file in ("rbac.yaml", "rbac-jobs.yaml"):
            for manifest in YAML(typ="safe").load_all(ROOT / "deploy" / file):
                self.create(_PATHS[manifest["kind"]], manifest)
        self.token = self._token("gpu-reconciler")
        self._wait_for_rights(self.token, "/api/v1/pods", f"{KUEUE}/workloads", f"{KUEUE}/cohorts")

    def account_with_quota_rights(self, name, *more_rules):
        """The token of one that has deploy/rbac.yaml's role, and these rules in place of deploy/rbac-jobs.yaml's."""
        self.create(ACCOUNTS, {"metadata": {"name": name}})
        self.create(_PATHS["ClusterRole"], {"metadata": {"name": name}, "rules": more_rules})
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": "gpu-reconciler"}]
        for role in (name, "gpu-reconciler-quota"):
            binding = {"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": subjects}
            self.create(_PATHS["ClusterRoleBinding"], {"metadata": {"name": f"{name}-{role}"}, **binding})
        self._wait_for_rights(token := self._token(name), f"{KUEUE}/cohorts")
        return token

    def reconciler_kubeconfig(self, path, url=None, token=None):
        return write_kubeconfig(path, url or self.url, self.authority, {"token": token or self.token})

    def pod(self, name, node=None, *, workload=None, gpus=1, metadata=None, **spec):
        """It is bound at once if a node is given. Gives its uid."""
        metadata = ({"annotations": {f"{K}/workload": workload}} if workload else {}) | (metadata or {})
        spec = {"containers": [container({GPU: gpus} if gpus else {})]} | spec
        uid = self._create_in_namespace("/api/v1", "pods", name, {"metadata": metadata, "spec": spec})
        if node:
            self.bind(name, node)
        return uid

    def bind(self, name, node):
        binding = {"metadata": {"name": name.partition("/")[2]}, "target": {"name": node}}
        self.create(f"{path_of(name)}/binding", binding)

    def finish(self, name, phase="Succeeded"):
        self.edit(f"{path_of(name)}/status", {"status": {"phase": phase}})

    def remove(self, name):
        """As the kubelet does once its containers have stopped. A plain delete leaves it terminating."""
        self.delete(f"{path_of(name)}?gracePeriodSeconds=0")

    def workload(self, name, tenant, *, queue="default", priority_class=None, metadata=None, finished=False):
        """Admitted to the tenant's ClusterQueue, or pending if that is None."""
        spec, status = {"queueName": queue}, {"conditions": []}
        if priority_class:
            spec["priorityClassRef"] = {"group": K, "kind": "WorkloadPriorityClass", "name": priority_class}
        if tenant:
            status["admission"] = {"clusterQueue": tenant, "podSetAssignments": [{"name": "main"}]}
        for kind, holds in (("Admitted", tenant), ("Finished", finished)):
            status["conditions"].append({"type": kind, "status": str(bool(holds)), "lastTransitionTime": ADMITTED_AT})
        manifest = {"apiVersion": f"{K}/v1beta2", "kind": "Workload", "metadata": metadata or {}}
        self._create_in_namespace(KUEUE, "workloads", name, manifest | {"spec": spec, "status": status})

    def clear_jobs(self):
        for api, plural in (("/api/v1", "pods"), (KUEUE, "workloads")):
            for namespace in {item["metadata"]["namespace"] for item in self.get(f"{api}/{plural}")["items"]}:
                self.delete(f"{api}/namespaces/{namespace}/{plural}?gracePeriodSeconds=0")

    def stop_api_server(self):
        self._stopped = self._processes.pop()
        self._stopped.kill()
        self._stopped.wait()

    def start_api_server(self):
        """On the same port and etcd. It has forgotten every earlier resource version."""
        with (self._folder / "log").open("a") as log:
            self._processes.append(subprocess.Popen(self._stopped.args, cwd=self._folder, stdout=log, stderr=log))
        self.wait_until(self._ready)
        self._wait_for_rights(self.token, "/api/v1/pods?resourceVersion=0", f"{KUEUE}/workloads?resourceVersion=0")

    def _create_in_namespace(self, api, plural, name, manifest):
        namespace, _, name = name.partition("/")
        manifest = manifest | {"metadata": {"name": name, **manifest["metadata"]}}
        response = self._client.post(path := f"{api}/namespaces/{namespace}/{plural}", json=manifest)
        if response.status_code == 404:
            self.create("/api/v1/namespaces", {"metadata": {"name": namespace}})
            response = self._client.post(path, json=manifest)
        assert response.is_success, response.text
        return response.json()["metadata"]["uid"]

    def _token(self, account):
        response = self._client.post(f"{ACCOUNTS}/{account}/token", json={"spec": {"expirationSeconds": 7200}})
        return response.raise_for_status().json()["status"]["token"]

    def _wait_for_rights(self, token, *paths):
        headers = {"Authorization": f"Bearer {token}"}
        self.wait_until(lambda: all(self._client.get(path, headers=headers).is_success for path in paths))


def path_of(pod):
    return "/api/v1/namespaces/{}/pods/{}".format(*pod.split("/"))


class Relay:
    """The network between a client and the server. `with Relay(kube.url) as relay:`, and connect to `relay.url`."""

    def __init__(self, url):
        self._target = "127.0.0.1", urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self._listener.getsockname()[1]}"
        self.down = False
        """New connections are closed at once."""
        self.passing = threading.Event()
        """While it is clear, new connections wait."""
        self.passing.set()
        self._sockets, self._silent = [], set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.down = True
        self.passing.set()
        self._sockets.append(self._listener)
        self.cut()
        for end in self._sockets:
            end.close()

    def cut(self):
        for end in list(self._sockets):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def silence(self):
        """The present connections lose all that is sent, and are never closed, as when a firewall forgets them."""
        self._silent.update(self._sockets)

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                self.passing.wait()
                server = socket.socket()
                if self.down or server.connect_ex(self._target):
                    client.close()
                    server.close()
                    continue
                self._sockets += [client, server]
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if source not in self._silent:
                    sink.sendall(data)
        if source not in self._silent:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)
