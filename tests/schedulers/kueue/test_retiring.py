"""No GPU is in two quotas at once, while queues retire and quota changes hands. Against a real API server."""

import pytest

from reconciler.model.plan import QuotaReport
from reconciler.schedulers.kueue import apply_writes
from reconciler.schedulers.kueue.apply_writes import apply_cluster_plan
from reconciler.schedulers.kueue.plan_writes import plan_cluster
from tests.support.command import write_config
from tests.support.planning.labs import GPU, NOW, SLICE, labs, quotas, specs
from tests.support.services.kube import Kube
from tests.support.sites.watched_hall import watching

VISION, CLASS, ROOT = "clusterqueues/vision", "clusterqueues/class", "cohorts/reconciler"
WHOLE, SLICED = (GPU, "gh200"), (SLICE, "gh200")
IN_USE = {"metadata": {"finalizers": ["kueue.x-k8s.io/resource-in-use"]}}


def grants(**counts):
    """Only these tenants, each with its whole GPUs or with those and its slices. The site has 8 of each."""
    allocations = {"Allocation/vision": None, "Allocation/class": None}
    for tenant, count in counts.items():
        whole, slices = count if isinstance(count, tuple) else (count, 0)
        resources = {GPU: {"gh200": whole}, SLICE: {"gh200": slices}}
        allocations[f"Allocation/{tenant.rstrip('_')}"] = {"group": tenant.rstrip("_"), "resources": resources}
    return allocations


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Kube(tmp_path_factory.mktemp("kube")) as running:
        running.install_crds()
        yield running


@pytest.fixture
def kube(server):
    server.clear()
    return server


@pytest.fixture
def site(kube, tmp_path):
    return lambda changes, **kueue: labs(changes, context="test", kubeconfig=kube.kubeconfig(tmp_path / "c"), **kueue)


@pytest.fixture
def one_pass(kube):
    """Checks before each write, and at the end, that the cluster's quotas add up to no more than its GPUs."""

    def check():
        held = [quotas(found) for path, found in kube.objects().items() if path.startswith(("cohorts", "clusterq"))]
        assert all(sum(each.get(kind, (0,))[0] for each in held) <= 8 for kind in (WHOLE, SLICED))
        return True

    def run(site):
        planned = plan_cluster(site, NOW)
        assert apply_cluster_plan(site, planned, check) == (planned.changes, [])
        check()
        return [f"{change.op} {change.kind} {change.name}" for change in planned.changes]

    return run


def report(kube, path, workloads, *, behind=0):
    """Write the status as Kueue's controller does, having seen the spec of `behind` edits ago."""
    active = {"type": "Active", "status": "True", "reason": "Ready", "message": ""}
    active |= {"lastTransitionTime": "2030-01-01T00:00:00Z"}
    active |= {"observedGeneration": kube.get(path)["metadata"]["generation"] - behind}
    usage = [{"name": "gh200", "resources": [{"name": GPU, "total": workloads}]}]
    status = {"conditions": [active], "reservingWorkloads": workloads, "flavorsUsage": usage}
    kube.edit(f"{path}/status", {"status": status})


def said(result, code):
    return " ".join(note.message for note in result.diagnostics if note.code == code)


def test_a_queue_is_emptied_of_quota_first_and_deleted_only_when_idle(kube, site, one_pass):
    before = grants(vision=8, class_=0)
    before["Allocation/vision"]["lendingLimit"] = {GPU: {"gh200": 1}}
    one_pass(site(before))
    report(kube, VISION, 8)
    was, after = kube.get(VISION)["spec"], site(grants(class_=8))
    assert "ClusterQueue vision" in said(plan_cluster(after, NOW), "kueue-retiring")

    assert one_pass(after) == ["update ClusterQueue vision", "update ClusterQueue class"]
    spec = kube.get(VISION)["spec"]
    assert spec | {"resourceGroups": None} == was | {"resourceGroups": None}
    entries = [entry for group in spec["resourceGroups"] for f in group["flavors"] for entry in f["resources"]]
    assert all(entry == {"name": entry["name"], "nominalQuota": 0, "borrowingLimit": 0} for entry in entries)
    waiting = plan_cluster(after, NOW)
    assert "8 workloads" in said(waiting, "kueue-retiring")
    assert QuotaReport("vision", GPU, "gh200", 0, 8, 8) in waiting.usage

    for workloads, behind in (0, 1), (1, 0):
        report(kube, VISION, workloads, behind=behind)
        assert one_pass(after) == []
    report(kube, VISION, 0)
    assert one_pass(after) == ["delete LocalQueue vision/default", "delete ClusterQueue vision"]
    assert not said(plan_cluster(after, NOW), "kueue-retiring")


def test_a_tenant_that_returns_has_its_queue_back(kube, site, one_pass):
    one_pass(site(grants(vision=4)))
    report(kube, VISION, 1)
    was = kube.get(VISION)
    one_pass(site(grants()))
    assert one_pass(site(grants(vision=4))) == ["update Cohort reconciler", "update ClusterQueue vision"]
    assert (kube.get(VISION)["spec"], kube.get(VISION)["metadata"]["uid"]) == (was["spec"], was["metadata"]["uid"])


@pytest.mark.parametrize("workloads", [0, 1, None], ids=["still idle", "admitted at the last moment", "no answer"])
def test_an_idle_queue_goes_in_one_pass_if_kueue_confirms_it(kube, site, one_pass, monkeypatch, workloads):
    one_pass(site(grants(vision=4), departments={"arts": {"tenants": "vision"}}))
    report(kube, VISION, 0)
    after, before = site(grants()), kube.objects().keys()
    planned = plan_cluster(after, NOW)

    def as_kueue():
        if workloads is not None and (queue := kube.get(VISION)) and quotas(queue)[WHOLE] == (0, 0):
            report(kube, VISION, workloads)
        return True

    if workloads is None:
        monkeypatch.setattr(apply_writes, "SECONDS_FOR_KUEUE_TO_CONFIRM", 0.3)
    outcome = apply_cluster_plan(after, planned, as_kueue)
    assert quotas(kube.get(ROOT))[WHOLE] == (8, None)
    if workloads == 0:
        assert outcome == (planned.changes, []) and kube.get(VISION) is None
    else:
        assert [(note.severity, note.code) for note in outcome.diagnostics] == [("warning", "kueue-retiring")]
        assert kube.objects().keys() == before
    assert one_pass(after) == []


@pytest.mark.parametrize("moment", [0, 1], ids=["before it is read again", "between that and the write"])
def test_quota_that_could_not_be_freed_is_not_handed_out(kube, site, one_pass, moment):
    one_pass(site(grants(vision=8, class_=0)))
    kube.edit(VISION, IN_USE)
    after = site(grants(class_=8, slicer=(0, 2)))
    planned = plan_cluster(after, NOW)

    def delete_by_hand():
        kube.delete(VISION)
        return True

    if not moment:
        delete_by_hand()
    outcome = apply_cluster_plan(after, planned, delete_by_hand if moment else lambda: True)
    assert "ClusterQueue vision" in said(outcome, "kueue-terminating")
    assert "ClusterQueue class" in said(outcome, "kueue-quota-held")
    assert (quotas(kube.get(VISION))[WHOLE], quotas(kube.get(CLASS))[WHOLE]) == ((8, None), (0, None))
    assert quotas(kube.get("clusterqueues/slicer"))[SLICED] == (2, None)


def test_a_terminating_queue_keeps_its_quota_until_it_is_gone(kube, site, one_pass):
    one_pass(site(grants(vision=5, class_=1)))
    kube.edit(VISION, IN_USE)
    kube.delete(VISION)
    after = grants(class_=7)
    after["Allocation/class"]["lendingLimit"] = {GPU: {"gh200": 6}}
    assert "class has 3 of its 7" in said(plan_cluster(site(after), NOW), "kueue-quota-held")
    assert one_pass(site(after)) == ["update Cohort reconciler", "update ClusterQueue class"]
    entry = kube.get(CLASS)["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]
    assert (entry["nominalQuota"], entry["lendingLimit"]) == (3, 3)
    assert one_pass(site(after)) == []
    kube.edit(VISION, {"metadata": {"finalizers": None}})
    one_pass(site(after))
    assert (quotas(kube.get(CLASS))[WHOLE], quotas(kube.get(ROOT))[WHOLE]) == ((7, None), (1, None))


def test_two_tenants_can_swap_types(kube, site, one_pass):
    one_pass(site(grants(vision=(8, 0), class_=(0, 8))))
    swapped = site(grants(vision=(0, 8), class_=(8, 0)))
    assert one_pass(swapped) == ["update ClusterQueue class", "update ClusterQueue vision"]
    assert one_pass(swapped) == []


def test_what_a_retiring_queue_names_stays_and_its_jobs_count_in_the_new_tree(kube, site, one_pass):
    one_pass(site(grants(vision=4, class_=1), departments={"arts": {"tenants": "vision"}}))
    report(kube, VISION, 4)
    renamed = site(grants(class_=1), cohort="campus", owner="reconciler")
    assert [change for change in one_pass(renamed) if "delete" in change] == ["delete Cohort reconciler"]
    assert kube.get(VISION)["spec"]["cohortName"] == "reconciler-arts"
    assert kube.get("cohorts/reconciler-arts")["spec"]["parentName"] == "campus"
    assert one_pass(renamed) == []
    report(kube, VISION, 0)
    assert one_pass(renamed)[1:] == [
        "delete ClusterQueue vision",
        "delete Cohort reconciler-arts",
        "delete ResourceFlavor reconciler-host",
    ]


def test_undoing_a_rename_leaves_no_cycle(kube, site, one_pass):
    one_pass(site(grants(vision=4, class_=4)))
    report(kube, VISION, 1)
    one_pass(site(grants(class_=8, other=0), cohort="campus", owner="reconciler"))
    assert kube.get(ROOT)["spec"]["parentName"] == "campus"
    report(kube, "clusterqueues/other", 1)
    one_pass(site(grants(class_=8)))
    assert kube.get("cohorts/campus")["spec"]["parentName"] == "reconciler"
    assert "parentName" not in kube.get(ROOT)["spec"]


def test_watch_finishes_a_retirement_with_no_further_edit(kube, site, one_pass, tmp_path):
    one_pass(site(grants(vision=4, class_=1)))
    report(kube, VISION, 4)
    folder = write_config(tmp_path / "site", specs(grants(class_=1), context="test"))
    with watching([folder, "--interval", "1s"], tmp_path / "log", {"KUBECONFIG": str(tmp_path / "c")}) as watcher:
        watcher.until(lambda: quotas(kube.get(ROOT))[WHOLE] == (7, None))
        report(kube, VISION, 0)
        watcher.until(lambda: kube.get(VISION) is None)
