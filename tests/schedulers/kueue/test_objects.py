"""What allocations become in Kueue, and what is refused beforehand."""

import pytest

from reconciler.config.checks.kueue import check_objects
from reconciler.config.load import load_folder
from reconciler.model.diagnostics import Refusal
from reconciler.model.kueue import objects_for
from tests.support.command import write_config
from tests.support.planning.labs import GPU, LABS, LATER, NOW, SLICE, labs, quotas, specs

WHOLE, SLICED = (GPU, "gh200"), (SLICE, "gh200")
DENIED = (0, 0)


def objects(site, now=NOW):
    return {f"{found['kind']}/{found['metadata']['name']}": found for found in objects_for(site, now)}


def grant(tenant, count, flavor="gh200", **times):
    return {"group": tenant, "resources": {GPU: {flavor: count}}, **times}


def nodes(*node_sets):
    return {"Topology/hall": {"nodes": [*LABS["Topology/hall"]["nodes"][1:2], *node_sets]}}


def gh200s(names, **fields):
    return {"names": names, "model": "gh200", "driver": "none", **fields}


QUOTAS = {
    "guaranteed": ({}, NOW, (2, None), 6),
    "allocations add up": ({"Allocation/more": grant("vision", 3)}, NOW, (5, None), 3),
    "zero may borrow": ({"Allocation/vision": grant("vision", 0)}, NOW, (0, None), 8),
    "expired at that instant": ({}, LATER, DENIED, 8),
    "not begun": ({"Allocation/vision": grant("vision", 2, startsAt=LATER.isoformat())}, NOW, DENIED, 8),
    "offline nodes are not lent": (nodes(gh200s("a[1-3]"), gh200s("b1", offline=True)), NOW, (2, None), 1),
}


@pytest.mark.parametrize(("changes", "now", "quota", "ungranted"), QUOTAS.values(), ids=QUOTAS)
def test_quotas(changes, now, quota, ungranted):
    found = objects(labs(changes), now)
    assert quotas(found["ClusterQueue/vision"]) == {WHOLE: quota, SLICED: DENIED}
    assert quotas(found["ClusterQueue/class"]) == {WHOLE: (0, None), SLICED: (3, None)}
    assert quotas(found["Cohort/reconciler"]) == {WHOLE: (ungranted, None), SLICED: (5, None)}


def test_a_queue_reclaims_and_admits_ordinary_requests_from_its_namespaces():
    spec = objects(labs(tenants={"vision": {"namespaces": "v[1-2]", "weight": 2.5}}))["ClusterQueue/vision"]["spec"]
    assert (spec["preemption"], spec["fairSharing"]) == ({"reclaimWithinCohort": "Any"}, {"weight": "2.5"})
    assert spec["flavorFungibility"] == {"whenCanBorrow": "TryNextFlavor"}
    assert spec["namespaceSelector"]["matchExpressions"][0]["values"] == ["v1", "v2"]
    assert spec["resourceGroups"][1]["coveredResources"] == ["cpu", "memory", "ephemeral-storage"]
    for group in spec["resourceGroups"]:
        for flavor in group["flavors"]:
            assert [resource["name"] for resource in flavor["resources"]] == group["coveredResources"]


def limit(count):
    return {GPU: {"gh200": count}}


def whole_gpus(manifest):
    return manifest["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]


LIMITS = {
    "none": ([{}], {"nominalQuota": 2}),
    "zero is a limit": (
        [{"borrowingLimit": limit(0), "lendingLimit": limit(0)}],
        {"nominalQuota": 2, "borrowingLimit": 0, "lendingLimit": 0},
    ),
    "they add up": (
        [{"borrowingLimit": limit(1), "lendingLimit": limit(1)}, {"borrowingLimit": limit(3)}],
        {"nominalQuota": 4, "borrowingLimit": 4, "lendingLimit": 1},
    ),
    "they end with their allocation": (
        [{}, {"lendingLimit": limit(1), "expiresAt": NOW.isoformat()}],
        {"nominalQuota": 2},
    ),
}


@pytest.mark.parametrize(("allocations", "fields"), LIMITS.values(), ids=LIMITS)
def test_borrowing_and_lending_limits(allocations, fields):
    site = labs({f"Allocation/a{n}": grant("bio", 2, **more) for n, more in enumerate(allocations)})
    assert whole_gpus(objects(site)["ClusterQueue/bio"]) == {"name": GPU, **fields}


def test_departments_are_a_tree_of_cohorts_with_parents_first():
    departments = {
        "ai": {"parent": "science", "tenants": "vision", "lendingLimit": limit(0), "weight": 2},
        "science": {"borrowingLimit": limit(3)},
    }
    found = objects(labs(departments=departments))
    assert [(name, it["spec"].get("parentName")) for name, it in found.items() if it["kind"] == "Cohort"] == [
        ("Cohort/reconciler", None),
        ("Cohort/reconciler-science", "reconciler"),
        ("Cohort/reconciler-ai", "reconciler-science"),
    ]
    assert whole_gpus(found["Cohort/reconciler-science"]) == {"name": GPU, "nominalQuota": 0, "borrowingLimit": 3}
    assert whole_gpus(found["Cohort/reconciler-ai"]) == {"name": GPU, "nominalQuota": 0, "lendingLimit": 0}
    assert found["Cohort/reconciler-ai"]["spec"]["fairSharing"] == {"weight": "2"}
    assert found["ClusterQueue/vision"]["spec"]["cohortName"] == "reconciler-ai"
    assert found["ClusterQueue/class"]["spec"]["cohortName"] == "reconciler"
    assert found["Cohort/reconciler"] == objects(labs())["Cohort/reconciler"]


def test_other_resources_are_covered_beside_cpu_and_memory():
    host = objects(labs(otherResources=["rdma/ib", "hugepages-2Mi"]))["ClusterQueue/class"]["spec"]["resourceGroups"][1]
    assert host["coveredResources"] == ["cpu", "memory", "ephemeral-storage", "hugepages-2Mi", "rdma/ib"]
    assert [resource["name"] for resource in host["flavors"][0]["resources"]] == host["coveredResources"]


def test_only_kueue_flavors_are_covered_and_without_settings_all_are():
    others = {"Allocation/physics": grant("physics", 8, "h100")}
    assert not {"ResourceFlavor/h100", "ClusterQueue/physics"} & objects(labs(others)).keys()
    every = objects(labs(others | {"Site/campus": None}))
    assert quotas(every["ClusterQueue/physics"])[GPU, "h100"] == (8, None)
    assert quotas(every["ClusterQueue/vision"])[GPU, "h100"] == DENIED


LABELS = {
    "several flavors": ({}, {}, {"gpu-reconciler/flavor": "gh200"}),
    "the only flavor": (nodes(gh200s("a[1-3]")), {}, {}),
    "as set": ({}, {"gh200": {"nvidia.com/gpu.family": "hopper"}}, {"nvidia.com/gpu.family": "hopper"}),
}


@pytest.mark.parametrize(("changes", "given", "expected"), LABELS.values(), ids=LABELS)
def test_node_labels(changes, given, expected):
    assert objects(labs(changes, nodeLabels=given))["ResourceFlavor/gh200"]["spec"] == {"nodeLabels": expected}


def model(flavor):
    return {"flavor": flavor, "gpus": {"count": 1, "min": 100, "max": 200}}


def slices(count):
    return {"Topology/more": {"nodes": [gh200s("m1", mig={f"p{n}": 1 for n in range(count)})]}}


MANY = {f"DeviceModel/m{n}": model(f"f{n}") for n in range(65)}
REFUSED = {
    "tenant name": (specs({"Allocation/x": grant("Bio_Lab", 0)}), "spec.group: Kubernetes does not accept 'Bio_Lab'"),
    "tenant as namespace": (specs({"Allocation/x": grant("bio.lab", 0)}), "as a namespace"),
    "flavor name": (specs({"DeviceModel/m": model("GH_200")}, flavors=["GH_200"]), "not accept 'GH_200'"),
    "unknown flavor": (specs(flavors=["gh20"]), "did you mean gh200"),
    "no flavor": (specs(flavors=[]), "at least one flavor"),
    "host flavor taken": (specs({"DeviceModel/m": model("a-host")}, flavors="a-host", cohort="a"), "another cohort"),
    "cohort name": (specs(cohort="All"), "spec.kueue.cohort"),
    "cohort too long for a label": (specs(cohort="c" * 64), "spec.kueue.owner"),
    "local queue name": (specs(localQueue="a/b"), "spec.kueue.localQueue"),
    "relative kubeconfig": (specs(kubeconfig="config"), "is relative"),
    "label key": (specs(nodeLabels={"gh200": {"a/b/c": "x"}}), "'a/b/c'"),
    "label value": (specs(nodeLabels={"gh200": {"a": "GH200 480GB"}}), "'GH200 480GB'"),
    "nine labels": (specs(nodeLabels={"gh200": dict.fromkeys("abcdefghi", "x")}), "at most 8"),
    "labels of another flavor": (specs(nodeLabels={"h100": {"a": "b"}}), "not in spec.kueue.flavors"),
    "flavors alike": (specs(flavors=["gh200", "h100"], nodeLabels={"h100": {}}), "also match every gh200 node"),
    "unknown tenant": (specs(tenants={"vison": {}}), "did you mean vision"),
    "namespace name": (specs(tenants={"vision": {"namespaces": "a.b"}}), "'a.b'"),
    "no namespace": (specs(tenants={"vision": {"namespaces": []}}), "at least one"),
    "namespace claimed twice": (specs(tenants={"vision": {"namespaces": "class"}}), "both class and vision"),
    "tiny weight": (specs(tenants={"vision": {"weight": 1e-10}}), "weight"),
    "resource name": (specs({"Topology/more": {"nodes": [gh200s("m1", mig={"1g+me": 1})]}}), "mig-1g+me"),
    "other resource's name": (specs(otherResources="rdma/a/b"), "not accept 'rdma/a/b'"),
    "a GPU as another resource": (specs(otherResources=SLICE), "is a GPU"),
    "memory as another resource": (specs(otherResources="memory"), "every queue admits 'memory'"),
    "62 other resources": (specs(otherResources=[f"a.org/r{n}" for n in range(62)]), "at most 61"),
    "department name": (specs(departments={"Arts": {}}), "'reconciler-Arts'"),
    "department weight": (specs(departments={"a": {"weight": 1e-10}}), "departments.a.weight"),
    "unknown parent": (specs(departments={"arts": {}, "b": {"parent": "art"}}), "did you mean arts"),
    "its own parent": (specs(departments={"a": {"parent": "a"}}), "a -> a is a cycle"),
    "cycle": (specs(departments={"a": {"parent": "b"}, "b": {"parent": "c"}, "c": {"parent": "b"}}), "b -> c -> b"),
    "unknown member": (specs(departments={"a": {"tenants": "vison"}}), "did you mean vision"),
    "tenant in two": (specs(departments={name: {"tenants": "vision"} for name in "ab"}), "vision is also in a"),
    "limit on another flavor": (specs(departments={"a": {"lendingLimit": {GPU: {"h100": 1}}}}), "'h100' is not in"),
    "limit on another slice": (
        specs(departments={"a": {"borrowingLimit": {"nvidia.com/mig-1g.12gb": {"gh200": 1}}}}),
        f"did you mean {SLICE}",
    ),
    "65 flavors": (specs(MANY, flavors="f[0-64]"), "at most 64"),
    "65 resources": (specs(slices(63)), "65 GPU resources"),
    "513 pairs": (specs(MANY | slices(7), flavors="gh200,f[0-55]"), "9 GPU resources on 57 flavors"),
}


@pytest.mark.parametrize(("config", "message"), REFUSED.values(), ids=REFUSED)
def test_what_kueue_would_refuse_does_not_load(tmp_path, config, message):
    with pytest.raises(Refusal) as caught:
        load_folder(write_config(tmp_path, config), now=NOW)
    [problem] = [found for found in caught.value.diagnostics if found.severity == "error"]
    assert message in problem.message
    assert problem.file == "site.yaml" and problem.line


def test_without_kueue_settings_only_an_export_minds_the_names():
    site = labs({"Site/campus": None, "Allocation/x": grant("Bio_Lab", 0)})
    assert [problem.code for problem in check_objects(site)] == ["kueue-name"]
