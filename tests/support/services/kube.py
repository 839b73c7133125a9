"""A real kube-apiserver and etcd on loopback, with Kueue's CRDs but without its controller or webhooks."""

import json
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack, suppress

import httpx2
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import needs

KUEUE = "/apis/kueue.x-k8s.io/v1beta2"
PLURALS = ("localqueues", "clusterqueues", "cohorts", "resourceflavors")
ADMIN = "admin-secret-token"
LIMITED = "limited-secret-token"
"""Of the user `limited`, who starts with no rights."""


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def write_kubeconfig(path, server, authority=None, user=None, cluster=None):
    """One context, `test`, which is also the current one."""
    cluster = {"server": server} | ({"certificate-authority": str(authority)} if authority else {}) | (cluster or {})
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user or {"token": ADMIN}}],
    }
    path.write_text(json.dumps(config))
    return str(path)


class Kube:
    """`with Kube(folder) as kube: kube.install_crds()`."""

    def __init__(self, folder):
        self._programs = {name: needs.program(name) for name in ("etcd", "kube-apiserver")}
        self._crds = sorted(needs.shared_data("kueue-crds").glob("*.yaml"))
        self._folder = folder
        self._processes = []
        self._client = None
        self.authority = folder / "certs/apiserver.crt"

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._client:
            self._client.close()
        for process in reversed(self._processes):
            process.kill()
            process.wait()

    def kubeconfig(self, path, user=None, cluster=None):
        return write_kubeconfig(path, self.url, self.authority, user, cluster)

    def install_crds(self):
        for file in self._crds:
            group, plural = file.stem.split("_")
            self._client.patch(
                f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.{group}?fieldManager=test",
                content=file.read_bytes(),
                headers={"Content-Type": "application/apply-patch+yaml"},
            ).raise_for_status()
        self.wait_until(lambda: all(self._client.get(f"{KUEUE}/{plural}").is_success for plural in PLURALS))

    def get(self, path):
        """A path that does not start with `/` is one of Kueue's. None where there is no such object."""
        response = self._client.get(_full(path))
        return None if response.status_code == 404 else response.raise_for_status().json()

    def create(self, path, manifest):
        self._client.post(_full(path), json=manifest).raise_for_status()

    def edit(self, path, change):
        """As `kubectl patch` does: a list is a JSON Patch, and a mapping is merged."""
        headers = {"Content-Type": f"application/{'json' if isinstance(change, list) else 'merge'}-patch+json"}
        self._client.patch(_full(path), content=json.dumps(change), headers=headers).raise_for_status()

    def delete(self, path):
        self._client.delete(_full(path)).raise_for_status()

    def objects(self):
        """Every Kueue object, by path."""
        found = {}
        for plural in PLURALS:
            for item in self.get(plural)["items"]:
                namespace = item["metadata"].get("namespace")
                prefix = f"namespaces/{namespace}/" if namespace else ""
                found[f"{prefix}{plural}/{item['metadata']['name']}"] = item
        return found

    def clear(self):
        for path, item in self.objects().items():
            if "finalizers" in item["metadata"]:
                self.edit(path, {"metadata": {"finalizers": None}})
            if "deletionTimestamp" not in item["metadata"]:
                self.delete(path)

    def wait_until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            alive = all(process.poll() is None for process in self._processes)
            assert alive and time.monotonic() < deadline, (self._folder / "log").read_text()[-4000:]
            time.sleep(0.1)

    def _start(self):
        etcd, peer, port = (f"127.0.0.1:{port}" for port in free_ports(3))
        self.url = f"https://{port}"
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        (self._folder / "key").write_bytes(key)
        (self._folder / "tokens").write_text(f"{ADMIN},admin,1,system:masters\n{LIMITED},limited,2\n")
        self._run(
            "etcd",
            f"--data-dir=etcd --listen-client-urls=http://{etcd} --advertise-client-urls=http://{etcd} "
            f"--listen-peer-urls=http://{peer} --initial-advertise-peer-urls=http://{peer} "
            f"--initial-cluster=default=http://{peer} --heartbeat-interval=20 --election-timeout=100",
        )
        self._run(
            "kube-apiserver",
            f"--etcd-servers=http://{etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
            f"--secure-port={port.partition(':')[2]} --endpoint-reconciler-type=none --cert-dir=certs "
            "--token-auth-file=tokens --authorization-mode=RBAC --service-account-key-file=key "
            "--service-account-signing-key-file=key --service-account-issuer=https://localhost "
            "--service-cluster-ip-range=10.0.0.0/24 --disable-admission-plugins=ServiceAccount",
        )
        self.wait_until(self._ready)

    def _run(self, program, options):
        with (self._folder / "log").open("a") as log:
            command = [self._programs[program], *options.split()]
            self._processes.append(subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log))

    def _ready(self):
        with suppress(OSError, httpx2.TransportError):
            self._client = self._client or httpx2.Client(
                base_url=self.url,
                verify=ssl.create_default_context(cafile=self.authority),
                headers={"Authorization": f"Bearer {ADMIN}"},
                timeout=60,
                trust_env=False,
            )
            return self._client.get("/readyz").is_success
        return False


def _full(path):
    return path if path.startswith("/") else f"{KUEUE}/{path}"
