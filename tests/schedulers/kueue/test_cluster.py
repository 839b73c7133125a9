"""Survey and carry out against a real API server. One file, so that one server serves it."""

import json
import socket
import sys
from base64 import b64decode, b64encode

import jsonpatch
import pytest

from reconciler.config.load import load_folder
from reconciler.model.diagnostics import Refusal
from reconciler.model.kueue import OWNER_LABEL, objects_for
from reconciler.model.plan import QuotaReport
from reconciler.schedulers.kueue.apply_writes import apply_cluster_plan
from reconciler.schedulers.kueue.difference import key_of
from reconciler.schedulers.kueue.jobs import list_jobs
from reconciler.schedulers.kueue.plan_writes import connect, plan_cluster
from tests.support import needs
from tests.support.command import run_json, write_config
from tests.support.planning.labs import GPU, LABS, LATER, NOW, SLICE, labs, quotas, specs
from tests.support.services.kube import ADMIN, LIMITED, Kube
from tests.support.services.proxy import tunnel_to
from tests.support.sites.watched_hall import NEVER, soon, watching

VISION = "clusterqueues/vision"
FIRST_QUOTA = "/spec/resourceGroups/0/flavors/0/resources/0"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kube")
    with Kube(folder) as running:
        running.before_crds = plan_cluster(labs(context="test", kubeconfig=running.kubeconfig(folder / "config")), NOW)
        running.install_crds()
        yield running


@pytest.fixture
def kube(server):
    server.clear()
    return server


@pytest.fixture
def site(kube, tmp_path):
    def build(changes=None, user=None, cluster=None, **kueue):
        return labs(changes, context="test", kubeconfig=kube.kubeconfig(tmp_path / "config", user, cluster), **kueue)

    return build


def converge(site, now=NOW):
    """What one pass did. It must do all that it planned, and leave nothing for the next."""
    found = plan_cluster(site, now)
    assert apply_cluster_plan(site, found, lambda: True) == (found.changes, [])
    assert plan_cluster(site, now).changes == []
    return named(found.changes)


def named(changes):
    return [f"{change.op} {change.kind} {change.name}" for change in changes]


def errors(result):
    return [diagnostic.code for diagnostic in result.diagnostics if diagnostic.severity == "error"]


def foreign_queue(name):
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ClusterQueue", "metadata": {"name": name}, "spec": {}}


def test_a_cluster_without_kueue_is_named(server):
    assert (errors(server.before_crds), server.before_crds.changes) == (["kueue-not-installed"], [])


def test_objects_are_created_in_order_with_their_namespaces(kube, site):
    wanted = site(
        tenants={"vision": {"namespaces": ["default", "fresh"], "weight": 0.5}, "class": {"namespaces": "c1"}}
    )
    plan_cluster(wanted, NOW)
    assert kube.objects() == {}
    assert converge(wanted) == [
        "create ResourceFlavor gh200",
        "create ResourceFlavor reconciler-host",
        "create Cohort reconciler",
        "create ClusterQueue class",
        "create ClusterQueue vision",
        "create Namespace c1",
        "create LocalQueue c1/default",
        "create LocalQueue default/default",
        "create Namespace fresh",
        "create LocalQueue fresh/default",
    ]
    queue = kube.get(VISION)
    assert quotas(queue) == {(GPU, "gh200"): (2, None), (SLICE, "gh200"): (0, 0)}
    assert [(entry["manager"], entry["operation"]) for entry in queue["metadata"]["managedFields"]] == [
        ("gpu-reconciler", "Apply")
    ]


def test_a_default_queue_that_would_capture_an_existing_namespace_is_warned_of(site):
    def warnings(**kueue):
        found = plan_cluster(site(tenants=tenants, **kueue), NOW).diagnostics
        return [note.message for note in found if (note.severity, note.code) == ("warning", "kueue-default-queue")]

    tenants = {"vision": {"namespaces": ["kube-public", "unborn"]}, "class": {"namespaces": "default"}}
    [message] = warnings()
    assert "namespaces default, kube-public." in message
    assert warnings(localQueue="gpus") == []
    converge(site(tenants=tenants))
    assert warnings() == []


def test_the_server_accepts_limits_departments_and_other_resources_and_they_can_go_again(kube, site):
    converge(site())
    plain = {path: found["spec"] for path, found in kube.objects().items()}
    limits = {"borrowingLimit": {GPU: {"gh200": 3}}, "lendingLimit": {GPU: {"gh200": 1}}}
    departments = {"ai": {"parent": "science", "tenants": "vision", **limits}, "science": {"weight": 2}}
    limited = {"Allocation/vision": LABS["Allocation/vision"] | limits}
    converge(site(limited, departments=departments, otherResources="rdma/ib"))
    assert (kube.get(VISION)["spec"]["cohortName"], quotas(kube.get(VISION))[GPU, "gh200"]) == ("reconciler-ai", (2, 3))
    converge(site())
    assert {path: found["spec"] for path, found in kube.objects().items()} == plain


def test_other_spellings_and_other_peoples_fields_are_no_change(kube, site):
    converge(site())
    kube.edit(VISION, [{"op": "replace", "path": f"{FIRST_QUOTA}/nominalQuota", "value": "2000m"}])
    kube.edit(VISION, {"metadata": {"labels": {"team": "x"}}, "spec": {"stopPolicy": "Hold"}})
    kube.edit("resourceflavors/reconciler-host", {"spec": None})
    before = kube.objects()
    assert converge(site()) == []
    assert kube.objects() == before


DRIFT = {
    "quota": (VISION, [{"op": "replace", "path": f"{FIRST_QUOTA}/nominalQuota", "value": 7}]),
    "lending limit": (VISION, [{"op": "add", "path": f"{FIRST_QUOTA}/lendingLimit", "value": 0}]),
    "group removed": (VISION, [{"op": "remove", "path": "/spec/resourceGroups/1"}]),
    "reclaim": (VISION, {"spec": {"preemption": {"reclaimWithinCohort": "Never"}}}),
    "borrowing first": (VISION, {"spec": {"flavorFungibility": {"whenCanBorrow": "MayStopSearch"}}}),
    "weight": (VISION, {"spec": {"fairSharing": {"weight": 9}}}),
    "every namespace": (VISION, [{"op": "replace", "path": "/spec/namespaceSelector", "value": {}}]),
    "selector added": (VISION, {"spec": {"namespaceSelector": {"matchLabels": {"a": "b"}}}}),
    "node label": ("resourceflavors/gh200", {"spec": {"nodeLabels": {"a.org/b": "c"}}}),
    "first node label": ("resourceflavors/reconciler-host", {"spec": {"nodeLabels": {"a": "b"}}}),
}


@pytest.mark.parametrize(("path", "edit"), DRIFT.values(), ids=DRIFT)
def test_drift_is_forced_back_as_the_patch_says(kube, site, path, edit):
    converge(site())
    right = kube.get(path)["spec"]
    kube.edit(path, edit)
    [change] = plan_cluster(site(), NOW).changes
    assert jsonpatch.apply_patch(kube.get(path), change.patch)["spec"] == right
    converge(site())
    assert kube.get(path)["spec"] == right


def test_an_expiry_closes_the_queue_and_returns_the_gpus(kube, site):
    converge(site())
    assert converge(site(), LATER) == ["update ClusterQueue vision", "update Cohort reconciler"]
    assert set(quotas(kube.get(VISION)).values()) == {(0, 0)}
    assert quotas(kube.get("cohorts/reconciler"))[GPU, "gh200"] == (8, None)


def test_only_its_own_objects_are_pruned_and_never_a_namespace(kube, site):
    kube.create("clusterqueues", foreign_queue("theirs"))
    converge(site())
    assert converge(site({"Allocation/vision": None})) == [
        "update ClusterQueue vision",
        "update Cohort reconciler",
        "delete LocalQueue vision/default",
        "delete ClusterQueue vision",
    ]
    assert {path for path in kube.objects() if "clusterqueues" in path} == {
        "clusterqueues/class",
        "clusterqueues/theirs",
    }
    assert kube.get("/api/v1/namespaces/vision")["status"]["phase"] == "Active"


def test_two_sites_share_a_cluster_and_a_cohort_can_be_renamed(kube, site):
    converge(site())
    nobody = {"Allocation/vision": None, "Allocation/class": None}
    assert {change.split()[0] for change in converge(site(nobody, flavors="h100", cohort="other"))} == {"create"}
    assert "spec.kueue.owner: reconciler" in plan_cluster(site(cohort="campus"), NOW).diagnostics[0].message
    assert converge(site(cohort="campus", owner="reconciler"))[-2:] == [
        "delete Cohort reconciler",
        "delete ResourceFlavor reconciler-host",
    ]


def test_a_namespace_can_pass_to_another_tenant(kube, site):
    converge(site())
    converge(site(tenants={"vision": {"namespaces": "class"}, "class": {"namespaces": "vision"}}))
    assert kube.get("namespaces/class/localqueues/default")["spec"]["clusterQueue"] == "vision"


@pytest.mark.parametrize("appears", ["before the survey", "after the survey"])
def test_someone_elses_object_is_left_alone_until_handed_over(kube, site, appears):
    early = plan_cluster(site(), NOW)
    kube.create("clusterqueues", foreign_queue("vision"))
    theirs = kube.get(VISION)
    found = early if appears == "after the survey" else plan_cluster(site(), NOW)
    assert errors(found) + errors(apply_cluster_plan(site(), found, lambda: True)) == ["kueue-conflict"]
    assert kube.get(VISION) == theirs
    assert kube.get("namespaces/vision/localqueues/default") is None
    assert kube.get("namespaces/class/localqueues/default")
    kube.edit(VISION, {"metadata": {"labels": {OWNER_LABEL: "reconciler"}}})
    assert "update ClusterQueue vision" in converge(site())


def test_a_terminating_queue_is_waited_for(kube, site):
    converge(site())
    kube.edit(VISION, {"metadata": {"finalizers": ["kueue.x-k8s.io/resource-in-use"]}})
    converge(site({"Allocation/vision": None}))
    gone, back = plan_cluster(site({"Allocation/vision": None}), NOW), plan_cluster(site(), NOW)
    assert [(note.severity, note.code) for note in gone.diagnostics] == [("warning", "kueue-terminating")]
    assert (errors(back), named(back.changes)) == (["kueue-terminating"], ["update Cohort reconciler"])
    kube.edit(VISION, {"metadata": {"finalizers": None}})
    assert "create ClusterQueue vision" in converge(site())


def test_writing_stops_when_the_lock_is_lost(kube, site):
    outcome = apply_cluster_plan(site(), plan_cluster(site(), NOW), iter([True, False]).__next__)
    assert (named(outcome.done), errors(outcome)) == (["create ResourceFlavor gh200"], ["kueue-stopped"])
    assert list(kube.objects()) == ["resourceflavors/gh200"]


def test_usage_is_read_back_also_after_an_expiry(kube, site):
    converge(site())
    used = [{"name": "gh200", "resources": [{"name": GPU, "total": "3", "borrowed": "1"}, {"name": SLICE, "total": 0}]}]
    host = [{"name": "reconciler-host", "resources": [{"name": "cpu", "total": "500m"}]}]
    kube.edit(f"{VISION}/status", {"status": {"flavorsUsage": used + host, "pendingWorkloads": 2}})
    assert plan_cluster(site(), NOW).usage == [
        QuotaReport("class", GPU, "gh200", 0, None, None),
        QuotaReport("class", SLICE, "gh200", 3, None, None),
        QuotaReport("vision", GPU, "gh200", 2, 3, 1, ("2 workloads in its queue",), LATER),
    ]
    expired = plan_cluster(site(), LATER)
    assert expired.usage[-1] == QuotaReport("vision", GPU, "gh200", 0, 3, 3, ("2 workloads in its queue",))
    assert [note.code for note in expired.diagnostics] == ["kueue-overstay"]


def test_a_wrong_token_is_an_error_and_is_not_repeated(site):
    found = plan_cluster(site(user={"token": "hunter2"}), NOW)
    assert errors(found) == ["kueue-unreachable"]
    assert "401" in found.diagnostics[0].message and "hunter2" not in found.diagnostics[0].message


def test_the_documented_rights_are_enough_and_one_refusal_holds_back_nothing_else(kube, site):
    converge(site())
    limited = site({"Allocation/new": {"group": "new", "resources": {GPU: {"gh200": 1}}}}, user={"token": LIMITED})
    assert errors(plan_cluster(limited, NOW)) == ["kueue-forbidden"]
    rbac, name = "/apis/rbac.authorization.k8s.io/v1", {"metadata": {"name": "kueue"}}
    rule = {"apiGroups": ["kueue.x-k8s.io"], "resources": ["*"], "verbs": ["get", "list", "create", "patch", "delete"]}
    kube.create(f"{rbac}/clusterroles", name | {"rules": [rule]})
    binding = {"roleRef": {"kind": "ClusterRole", "name": "kueue"}, "subjects": [{"kind": "User", "name": "limited"}]}
    kube.create(f"{rbac}/clusterrolebindings", name | binding)
    kube.wait_until(lambda: not errors(plan_cluster(limited, NOW)))
    outcome = apply_cluster_plan(limited, plan_cluster(limited, LATER), lambda: True)
    assert "update ClusterQueue vision" in named(outcome.done)
    assert errors(outcome) == ["kueue-refused"] and 'namespaces "new" not found' in outcome.diagnostics[0].message


def test_a_credential_plugin_is_used(site):
    credential = json.dumps({"status": {"token": ADMIN}})
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable}
    assert converge(site(user={"exec": plugin | {"args": ["-c", f"print({credential!r})"]}}))


@pytest.mark.parametrize("provided", [True, False])
def test_a_plugin_is_told_of_the_cluster_if_it_asks(kube, site, tmp_path, provided):
    script = f"""import os; open({str(tmp_path / "told")!r}, "w").write(os.environ["KUBERNETES_EXEC_INFO"])
print({json.dumps({"status": {"token": ADMIN}})!r})"""
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", script]}
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "campus"}}
    cluster = {"tls-server-name": "kubernetes", "extensions": [{"name": "other", "extension": {}}, extension]}
    assert not errors(
        plan_cluster(site(user={"exec": plugin | {"provideClusterInfo": provided}}, cluster=cluster), NOW)
    )
    spec = json.loads((tmp_path / "told").read_text())["spec"]
    if provided:
        told = spec.pop("cluster")
        assert b64decode(told.pop("certificate-authority-data")) == kube.authority.read_bytes()
        assert told == {"server": kube.url, "tls-server-name": "kubernetes", "config": {"audience": "campus"}}
    assert spec == {"interactive": False}


def test_reads_and_writes_have_the_rights_of_whoever_is_impersonated(kube, site):
    planned, nobody = plan_cluster(site(), NOW), site(user={"token": ADMIN, "as": "zoë", "as-groups": ["staff"]})
    for refused in plan_cluster(nobody, NOW), apply_cluster_plan(nobody, planned, lambda: True):
        assert set(errors(refused)) == {"kueue-forbidden"} and 'User "zoë"' in refused.diagnostics[0].message
    with pytest.raises(Refusal, match='User "zoë" cannot list resource "pods"'):
        list_jobs(nobody.settings.kueue)
    assert kube.objects() == {}
    assert converge(site(user={"token": ADMIN, "as": "zoë", "as-groups": ["staff", "system:masters", "guests"]}))


def test_a_relative_token_file_is_beside_the_kubeconfig(site, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/token").write_text(LIMITED + "x")
    (tmp_path / "token").write_text(ADMIN + "\n")
    assert not errors(plan_cluster(site(user={"tokenFile": "token"}), NOW))


def test_the_certificate_must_be_for_the_tls_server_name(site):
    assert not errors(plan_cluster(site(cluster={"tls-server-name": "kubernetes.default"}), NOW))
    [refused] = plan_cluster(site(cluster={"tls-server-name": "another.test"}), NOW).diagnostics
    assert "not valid for 'another.test'" in refused.message


def test_every_request_goes_through_the_proxy(kube, site):
    """Only the proxy leads to the server, whose certificate does not have the address that the kubeconfig gives."""
    with tunnel_to(int(kube.url.rpartition(":")[2])) as (port, asked), socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"localhost:{closed.getsockname()[1]}"
        cluster = {"server": f"https://{address}", "tls-server-name": "kubernetes"}
        assert converge(site(cluster=cluster | {"proxy-url": f"http://me:hunter2@127.0.0.1:{port}"}))
    assert set(asked) == {(address, f"Basic {b64encode(b'me:hunter2').decode()}")}


def test_the_server_accepts_the_example(kube, site):
    cluster = connect(site().settings.kueue)
    manifests = objects_for(load_folder(needs.ROOT / "examples/university", now=NOW), NOW)
    for manifest in manifests:
        if namespace := manifest["metadata"].get("namespace"):
            kube.create("/api/v1/namespaces", {"metadata": {"name": namespace}})
        cluster.apply(key_of(manifest), manifest)
    cluster.close()
    assert len(kube.objects()) == len(manifests) > 0


def test_plan_only_reads_and_apply_writes(kube, tmp_path):
    folder = write_config(tmp_path / "site", specs(context="test"))
    env = {"KUBECONFIG": kube.kubeconfig(tmp_path / "config")}
    code, planned = run_json("plan", folder, "--detailed-exitcode", env=env)
    assert (code, kube.objects()) == (2, {})
    code, applied = run_json("apply", folder, "--yes", env=env)
    assert (code, applied["changes"]) == (0, planned["changes"])
    assert kube.get(VISION)
    assert run_json("plan", folder, "--detailed-exitcode", env=env)[0] == 0


def test_watch_brings_an_expiry_to_the_cluster_on_time(kube, tmp_path):
    folder = write_config(tmp_path / "site", specs(context="test"))
    env = {"KUBECONFIG": kube.kubeconfig(tmp_path / "config")}
    with watching([folder, "--interval", NEVER, "--poll", "0.2s"], tmp_path / "log", env) as watcher:
        watcher.until(lambda: kube.get("namespaces/vision/localqueues/default"))
        expiry = soon(3)
        brief = LABS["Allocation/vision"] | {"expiresAt": expiry.isoformat()}
        write_config(folder, specs({"Allocation/vision": brief}, context="test"))
        watcher.until(lambda: quotas(kube.get(VISION))[GPU, "gh200"] == (0, 0))
        assert soon(0) >= expiry


def test_watch_shows_the_usage_last_read_until_the_cluster_fails_to_answer(kube, site, tmp_path):
    converge(site())
    used = [{"name": "gh200", "resources": [{"name": GPU, "total": 3}, {"name": SLICE, "total": 1}]}]
    kube.edit(f"{VISION}/status", {"status": {"flavorsUsage": used}})
    hall = LABS["Topology/hall"] | {"elements": [{"name": "rack", "limit": "100kW"}]}
    folder = write_config(tmp_path / "site", specs({"Topology/hall": hall}, context="test"))
    env = {"KUBECONFIG": str(tmp_path / "config")}

    def shown():
        rows = watcher.status()["quotas"]
        return [(row["resource"], row["used"], row["borrowed"]) for row in rows if row["tenant"] == "vision"]

    with watching([folder, "--interval", NEVER, "--poll", "0.2s"], tmp_path / "log", env) as watcher:
        watcher.passes(1)
        assert shown() == [(GPU, 3, 1), (SLICE, 1, 1)]
        # A hold starts a pass that does not ask the cluster.
        assert run_json("limit", "rack", "90kW", folder, "--for", "1h", "--reason", "drill", env=env)[0] == 0
        watcher.until(lambda: watcher.status()["holds"])
        assert shown() == [(GPU, 3, 1), (SLICE, 1, 1)] and "kueue-overstay" in watcher.shows()

        kube.kubeconfig(tmp_path / "config", {"token": "revoked"})
        write_config(folder, specs({"Topology/hall": hall}, context="test", tenants={"vision": {"weight": 2}}))
        watcher.until(lambda: "kueue-unreachable" in watcher.shows())
        assert shown() == [(GPU, None, None)]
