"""Jobs are found on a real API server, and caps follow them. One file, so that one server serves it."""

import shutil
from contextlib import ExitStack, closing
from datetime import datetime

import pytest
from ruamel.yaml import YAML

from reconciler.config.load import load_folder
from reconciler.model.diagnostics import Refusal
from reconciler.model.documents.kueue import KueueSettings
from reconciler.model.jobs import Job
from reconciler.schedulers.kueue import api_client
from reconciler.schedulers.kueue.jobs import JobFollower, list_jobs
from reconciler.schedulers.kueue.running import listing
from tests.support.command import write_config
from tests.support.forks.run import forked
from tests.support.needs import ROOT
from tests.support.planning.labs import NOW, SLICE
from tests.support.services.bmcs import bmcs
from tests.support.services.kube_jobs import ADMITTED_AT, GPU, JobsKube, K, Relay, container, owned_by, path_of
from tests.support.sites.watched_hall import NEVER, until, watching


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with JobsKube(tmp_path_factory.mktemp("kube")) as running:
        running.install()
        running.quota_token = running.account_with_quota_rights("quota-only")
        yield running


@pytest.fixture
def kube(server):
    server.clear()
    server.clear_jobs()
    return server


@pytest.fixture
def relay(kube):
    with Relay(kube.url) as running:
        yield running


@pytest.fixture
def settings(kube, tmp_path):
    def build(**access):
        kubeconfig = kube.reconciler_kubeconfig(tmp_path / "kubeconfig", **access)
        tenants = {"vision": {"namespaces": ["lab", "demos"]}}
        fields = {"flavors": "h100", "context": "test", "kubeconfig": kubeconfig, "tenants": tenants}
        return KueueSettings.model_validate(fields)

    return build


def nodes_of(found):
    return found and {job_id: list(job.nodes) for job_id, job in found.jobs.items()}


# Listing


def test_a_workload_is_one_job_on_the_nodes_of_its_running_gpu_pods(kube, settings):
    kube.workload("lab/train", "physics", queue="fast", priority_class="deadline")
    for number, node in enumerate(["n2", "n1", "n1", "leaving", "succeeded", "failed", None]):
        kube.pod(f"lab/p{number}", node, workload="train", gpus=2)
    kube.pod("lab/launcher", "head", workload="train", gpus=0)
    kube.delete(path_of("lab/p3"))
    kube.finish("lab/p4")
    kube.finish("lab/p5", "Failed")
    kube.workload("lab/waiting", None)
    facts = {"tenant": "physics", "namespace": "lab", "queue": "fast", "priority_class": "deadline", "gpus": 8}
    started = datetime.fromisoformat(ADMITTED_AT)
    job = Job(("leaving", "n1", "n2"), "", "", "", "train", started, scheduler="kubernetes", **facts)
    assert list_jobs(settings()).jobs == {"kueue.lab.train": job}


def test_every_way_to_hold_a_gpu_counts(kube, settings):
    def gpus(count, name, **more):
        return container({GPU: count}, name, **more)

    claims = {"resourceClaims": [{"name": "device", "resourceClaimTemplateName": "device"}]}
    sidecar = gpus(1, "side", restartPolicy="Always")
    pods = {
        "two-containers": ({"containers": [gpus(1, "a"), gpus(2, "b")]}, 3),
        "larger-init": ({"initContainers": [gpus(4, "init")]}, 4),
        "init-alone": ({"gpus": 0, "initContainers": [gpus(1, "init")]}, 1),
        "sidecar": ({"initContainers": [sidecar]}, 2),
        "init-after-sidecar": ({"initContainers": [sidecar, gpus(3, "init")]}, 4),
        "slice": ({"containers": [container({SLICE: 1})]}, 0),
        "time-sliced": ({"containers": [container({f"{GPU}.shared": 1})]}, 0),
        "claim": ({"gpus": 0, **claims}, None),
    }
    for name, (spec, _) in pods.items():
        kube.pod(f"lab/{name}", "n1", **spec)
    kube.pod("lab/zero", "n1", containers=[gpus(0, "a")])
    kube.pod("lab/daemon", "n1", gpus=0, metadata=owned_by("d", "DaemonSet"), **claims)
    counts = {job.name: job.gpus for job in list_jobs(settings()).jobs.values()}
    assert counts == {name: count for name, (_, count) in pods.items()}


def test_a_pod_finds_its_workload_without_the_annotation(kube, settings):
    def of_job(uid):
        return {"labels": {f"{K}/job-uid": uid}}

    kube.workload("lab/job", "t", metadata=of_job("job"))
    kube.workload("lab/job-resized-from", "t", metadata=of_job("job"), finished=True)
    kube.workload("lab/job-resized-to", None, metadata=of_job("job"))
    kube.pod("lab/of-job", "n1", metadata=owned_by("job"))
    kube.workload("lab/plain", "t", metadata=owned_by(kube.pod("lab/plain-pod", "n2"), "Pod"))
    kube.workload("lab/group", "t")
    kube.pod("lab/member", "n3", metadata={"labels": {f"{K}/pod-group-name": "group"}})
    kube.workload("lab/set", "t", metadata=of_job("set"))
    kube.pod("lab/of-set", "n4", metadata=owned_by("child") | {"labels": {"jobset.sigs.k8s.io/jobset-uid": "set"}})
    kube.pod("other/of-job", "n5", metadata=owned_by("job"))
    assert nodes_of(list_jobs(settings())) == {
        "kueue.lab.job": ["n1"],
        "kueue.lab.plain": ["n2"],
        "kueue.lab.group": ["n3"],
        "kueue.lab.set": ["n4"],
        "pod.other.of-job": ["n5"],
    }


def test_without_a_workload_the_namespace_gives_the_tenant_whatever_the_pod_says(kube, settings):
    kube.pod("demos/notebook", "n1", priorityClassName="system-cluster-critical")
    kube.pod("other/boaster", "n1", metadata={"labels": {f"{K}/cluster-queue-name": "vision"}})
    kube.pod("lab/orphan", "n1", workload="deleted")
    kube.pod("lab/garbled", "n1", workload="a/b\n")
    assert {job_id: (job.tenant, job.priority_class) for job_id, job in list_jobs(settings()).jobs.items()} == {
        "pod.demos.notebook": ("vision", "system-cluster-critical"),
        "pod.other.boaster": ("other", ""),
        "kueue.lab.deleted": ("vision", ""),
        "pod.lab.garbled": ("vision", ""),
    }


def test_every_page_is_read(kube, settings, monkeypatch):
    monkeypatch.setattr(listing, "PAGE", 2)
    for number in range(5):
        kube.pod(f"lab/pending{number}")
        kube.workload(f"lab/w{number}", f"t{number}")
        kube.pod(f"lab/p{number}", "n1", workload=f"w{number}")
    assert sorted(job.tenant for job in list_jobs(settings()).jobs.values()) == [f"t{number}" for number in range(5)]


def test_pods_alone_are_no_answer(kube, settings):
    pods = {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]}
    kube.pod("lab/p", "n1")
    with pytest.raises(Refusal, match=r'403 .* cannot list resource "workloads"'):
        list_jobs(settings(token=kube.account_with_quota_rights("pods-only", pods)))


# Following


class Following:
    def __init__(self, settings):
        self.told = []
        """The listing and the problem at each call of `on_change`, once the constructor has returned."""
        self.follower = None
        self.follower = JobFollower(settings, self._changed)
        self.close = self.follower.close

    def _changed(self):
        if self.follower:
            self.told.append((self.follower.listing, self.follower.problem))

    def sees(self, expected):
        until(lambda: nodes_of(self.follower.listing) == expected, lambda: (self.follower.listing, self.told))
        return self.follower.listing

    def problem(self):
        return until(lambda: self.follower.problem)


@pytest.fixture
def follow(settings):
    with ExitStack() as stack:
        yield lambda **access: stack.enter_context(closing(Following(settings(**access))))


def test_the_follower_agrees_with_a_listing_at_every_step(kube, settings, follow):
    of_job = owned_by("job") | {"annotations": {"note": "a line\x85that only looks broken"}}
    steps = [
        (lambda: kube.pod("lab/a", "n1", metadata=of_job), {"pod.lab.a": ["n1"]}),
        (lambda: kube.workload("lab/w", "physics", metadata=owned_by("job")), {"kueue.lab.w": ["n1"]}),
        (lambda: kube.pod("lab/b", "n2", workload="w"), {"kueue.lab.w": ["n1", "n2"]}),
        (lambda: kube.delete("namespaces/lab/workloads/w"), {"pod.lab.a": ["n1"], "kueue.lab.w": ["n2"]}),
        (lambda: kube.finish("lab/a"), {"kueue.lab.w": ["n2"]}),
        (lambda: kube.remove("lab/b"), {}),
    ]
    following = follow()
    following.sees({})
    for step, expected in steps:
        step()
        assert following.sees(expected).jobs == list_jobs(settings()).jobs
    index = following.follower._index
    assert not any(table for name, table in vars(index).items() if name != "_tenant_of_namespace")


def test_what_changes_no_job_is_not_told(kube, follow):
    kube.pod("lab/a", "n1")
    following = follow()
    first = following.sees({"pod.lab.a": ["n1"]})
    kube.pod("lab/web", "n1", gpus=0)
    kube.finish("lab/a", "Running")
    kube.pod("lab/b", "n2")
    last = following.sees({"pod.lab.a": ["n1"], "pod.lab.b": ["n2"]})
    until(lambda: (last, None) in following.told)
    assert following.told in ([(first, None), (last, None)], [(last, None)])


def test_a_broken_or_silent_connection_is_resumed_without_a_warning(kube, relay, follow, monkeypatch):
    monkeypatch.setattr(listing, "WATCH_SECONDS", 1)
    monkeypatch.setattr(listing, "GRACE_SECONDS", 1)
    following = follow(url=relay.url)
    following.sees({})
    relay.silence()
    kube.pod("lab/a", "n1")
    following.sees({"pod.lab.a": ["n1"]})
    assert not any(problem for _, problem in following.told)


def test_an_expired_version_is_listed_again(kube, relay, follow, monkeypatch):
    monkeypatch.setattr(api_client, "TIMEOUT_SECONDS", 120)
    kube.pod("lab/ended", "n1")
    following = follow(url=relay.url)
    following.sees({"pod.lab.ended": ["n1"]})
    relay.passing.clear()
    relay.cut()
    kube.remove("lab/ended")
    kube.pod("lab/began", "n2")
    kube.stop_api_server()
    kube.start_api_server()
    relay.passing.set()
    following.sees({"pod.lab.began": ["n2"]})
    assert (None, None) in following.told


def test_a_missing_right_is_named_and_a_mended_kubeconfig_is_used(kube, settings, follow):
    listing_alone = {"apiGroups": ["", K], "resources": ["pods", "workloads"], "verbs": ["list"]}
    following = follow(token=kube.account_with_quota_rights("cannot-watch", listing_alone))
    assert "cannot watch resource" in following.problem()
    assert not any(found for found, _ in following.told)
    settings()
    following.sees({})
    assert following.follower.problem is None


def test_a_missing_kubeconfig_is_a_problem_and_no_exception(settings, tmp_path):
    with closing(Following(settings().model_copy(update={"kubeconfig": str(tmp_path / "absent")}))) as following:
        assert "there is no context test" in following.problem()


# The commands

NODES = ["n1", "n2", "n3", "n4"]
ONE_GPU = {"flavor": "h100", "gpus": {"count": 1, "min": 100, "max": 700}, "overhead": 100}
RULES = [
    {"priorityClass": "deadline", "policyBundle": "at700", "priority": 1},
    {"queue": "debug", "policyBundle": "at300", "priority": 2},
    {"namespace": "demos", "policyBundle": "at400", "priority": 3},
    {"tenant": "vision", "policyBundle": "at600", "priority": 4},
]


class Campus:
    """Four simulated BMCs, whose GPUs start at 700 W and idle at 100 W. A job that matches no rule asks for 500 W."""

    def __init__(self, kube, fleet, folder):
        self.kube, self.fleet, self.folder = kube, fleet, folder
        self.configure()

    def configure(self, rules=RULES, limit=4000, **access):
        kubeconfig = self.kube.reconciler_kubeconfig(self.folder / "kubeconfig", **access)
        kueue = {"flavors": "h100", "context": "test", "kubeconfig": kubeconfig, "rules": rules}
        kueue["tenants"] = {"vision": {"namespaces": ["lab", "demos"]}}
        nodes = [
            {"names": name, "model": "box", "parents": "feed", "driver": self.fleet.driver(name)} for name in NODES
        ]
        specs = {
            "DeviceModel/box": ONE_GPU,
            "Site/campus": {"settle": 0, "globalPolicyBundle": "at500", "kueue": kueue},
            "Topology/hall": {"policyBundle": "at100", "elements": [{"name": "feed", "limit": limit}], "nodes": nodes},
            "Allocation/vision": {"group": "vision", "resources": {GPU: {"h100": 2}}},
        }
        for watts in range(100, 800, 100):
            limits = {"gpu": {"target": watts, "floor": min(watts, 200)}}
            specs[f"PolicyBundle/at{watts}"] = {"limits": limits, "dpm": {"strategy": "proportional"}}
        write_config(self.folder / "site", specs)

    def run(self, *arguments):
        return forked([*arguments, self.folder / "site", "--state", self.folder / "state", "-o", "json"], self.folder)

    def adopt(self):
        done = self.run("apply", "--yes", "--adopt")
        assert done.code == 0, done.report["diagnostics"]
        return done.report

    def watch(self, *more):
        arguments = [self.folder / "site", "--state", self.folder / "state", "--interval", NEVER, *more]
        return watching(arguments, self.folder / "log", {})

    def caps(self):
        return [watts for (watts,) in self.fleet.caps().values()]

    def reaches(self, *watts):
        until(lambda: self.caps() == list(watts), lambda: f"{self.caps()}\n{(self.folder / 'log').read_text()}")


@pytest.fixture
def campus(kube, tmp_path):
    with bmcs(NODES, ONE_GPU) as fleet:
        yield Campus(kube, fleet, tmp_path)


def codes(report):
    return {found["code"] for found in report["diagnostics"]}


def start(kube, name, *nodes, tenant="vision", **fields):
    kube.workload(name, tenant, **fields)
    for node in nodes:
        kube.pod(f"{name}-{node}", node, workload=name.partition("/")[2])


def test_caps_follow_pods_by_the_first_rule_that_matches(kube, campus):
    campus.adopt()
    with campus.watch() as watcher:
        watcher.passes(1)
        start(kube, "lab/urgent", "n1", queue="debug", priority_class="deadline")
        start(kube, "demos/debug", "n2", queue="debug")
        kube.pod("demos/notebook", "n3")
        kube.pod("lab/unbound")
        kube.pod("lab/web", "n4", gpus=0)
        kube.pod("lab/elsewhere", "not-of-this-site")
        campus.reaches(700, 300, 400, 100)

        start(kube, "lab/train", "n3", "n4")
        campus.reaches(700, 300, 600, 600)
        kube.finish("lab/train-n3")
        kube.remove("demos/debug-n2")
        kube.delete(path_of("lab/urgent-n1"))
        campus.reaches(700, 100, 400, 600)
        kube.remove("lab/urgent-n1")
        kube.pod("other/stray", "n2")
        campus.reaches(100, 500, 400, 600)

        expected = {"pod.demos.notebook", "kueue.lab.train", "pod.other.stray"}
        watcher.until(lambda: watcher.status()["groups"].keys() == expected)
        kube.clear_jobs()
        campus.reaches(100, 100, 100, 100)
        watcher.until(lambda: not watcher.status()["groups"])


def test_a_job_that_matches_no_rule_gives_way_to_every_other(kube, campus):
    campus.configure(limit=400 + 1400)
    kube.pod("other/a", "n1")
    kube.pod("other/b", "n2")
    campus.adopt()
    assert campus.caps() == [500, 500, 100, 100]
    start(kube, "lab/train", "n3")
    assert campus.run("apply", "--yes").code == 0
    assert campus.caps() == [350, 350, 600, 100]


def test_an_edit_to_the_rules_reaches_a_running_job(kube, campus):
    start(kube, "lab/train", "n1")
    campus.adopt()
    campus.configure(rules=[{"tenant": "vision", "policyBundle": "at700"}])
    assert campus.run("apply", "--yes").code == 0
    assert campus.caps() == [700, 100, 100, 100]


def test_jobs_keep_their_power_while_the_api_server_is_away(kube, campus):
    start(kube, "lab/old", "n1")
    campus.adopt()
    with campus.watch() as watcher:
        watcher.passes(1)
        campus.fleet.writes.clear()
        kube.stop_api_server()
        try:
            watcher.until(lambda: "jobs-unknown" in watcher.shows())
            assert not campus.fleet.writes
        finally:
            kube.start_api_server()
        kube.remove("lab/old-n1")
        start(kube, "lab/new", "n2")
        campus.reaches(100, 600, 100, 100)
        watcher.until(lambda: "jobs-unknown" not in watcher.shows())


def test_commands_that_cannot_list_keep_the_jobs_that_they_know(kube, campus):
    start(kube, "lab/old", "n1")
    campus.adopt()
    kube.remove("lab/old-n1")
    campus.configure(token=kube.quota_token)
    for command in (["plan"], ["apply", "--yes"]):
        done = campus.run(*command)
        assert (done.code, done.report["actions"]) == (0, []) and "jobs-unknown" in codes(done.report)
    with campus.watch() as watcher:
        watcher.passes(1)
        watcher.until(lambda: "jobs-unknown" in watcher.shows())
        assert campus.caps() == [600, 100, 100, 100]


def test_adopting_lowers_no_busy_node(kube, campus):
    start(kube, "lab/urgent", "n1", "n2", "n3", priority_class="deadline")
    planned = campus.run("plan").report
    assert (planned["caps"], campus.caps()) == ({"n1": [700], "n2": [700], "n3": [700], "n4": [100]}, [700] * 4)
    campus.adopt()
    assert [(write.node, write.after) for write in campus.fleet.writes] == [("n4", 100)]
    assert campus.run("plan", "--detailed-exitcode").code == 0


@pytest.mark.parametrize("how", ["--dry-run", "--yes"])
def test_adopting_is_refused_where_jobs_cannot_be_listed(kube, campus, how):
    campus.configure(token=kube.quota_token)
    done = campus.run("apply", "--adopt", how)
    assert (done.code, codes(done.report), list(campus.fleet.writes)) == (1, {"jobs-unknown"}, [])
    assert 'cannot list resource "pods"' in done.report["diagnostics"][0]["message"]


def test_a_watcher_that_starts_finds_what_began_and_ended_without_it(kube, campus):
    start(kube, "lab/ended", "n1")
    start(kube, "lab/running", "n2")
    campus.adopt()
    kube.remove("lab/ended-n1")
    start(kube, "lab/began", "n3")
    campus.fleet.writes.clear()
    with campus.watch():
        campus.reaches(100, 600, 600, 100)
    assert sorted((write.node, write.after) for write in campus.fleet.writes) == [("n1", 100), ("n3", 600)]


def test_a_dry_run_shows_jobs_and_writes_nothing(kube, campus):
    campus.adopt()
    campus.fleet.writes.clear()
    with campus.watch("--dry-run") as watcher:
        watcher.passes(1)
        start(kube, "lab/train", "n1")
        watcher.until(lambda: "kueue.lab.train" in watcher.status()["groups"])
        kube.remove("lab/train-n1")
        watcher.until(lambda: not watcher.status()["groups"])
    assert not campus.fleet.writes and not campus.run("status").report["groups"]


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        (["n1", "n2.example.edu"], "node n2.example.edu, which the topology seems to call n2"),
        (["ip-10-0-0-7"], "not in the topology, such as ip-10-0-0-7"),
        (["n1", "of-another-site"], None),
    ],
)
def test_nodes_that_the_topology_calls_otherwise_are_warned_of(kube, campus, nodes, words):
    start(kube, "lab/train", *nodes)
    said = [it["message"] for it in campus.run("plan").report["diagnostics"] if it["code"] == "job-node-unknown"]
    assert [words in message for message in said] == [True] * bool(words)


def test_a_watcher_warns_of_such_a_node_for_as_long_as_it_is_busy(kube, campus):
    campus.adopt()
    with campus.watch() as watcher:
        watcher.passes(1)
        kube.pod("lab/notebook", "n2.example.edu")
        watcher.until(lambda: "job-node-unknown" in watcher.shows())
        kube.clear_jobs()
        watcher.until(lambda: "job-node-unknown" not in watcher.shows())


def test_without_rules_no_pod_is_asked_for(kube, campus):
    campus.configure(rules=None, token=kube.quota_token)
    start(kube, "lab/train", "n1")
    assert codes(campus.adopt()) & {"kueue-idle-caps", "jobs-unknown", "kueue-forbidden"} == {"kueue-idle-caps"}
    with campus.watch() as watcher:
        watcher.passes(1)
        assert watcher.shows() & {"kueue-idle-caps", "jobs-unknown"} == {"kueue-idle-caps"}
    assert campus.caps() == [100] * 4 and kube.get("clusterqueues/vision")


# The example


def connected_university(kube, fleet, folder):
    """A copy of the example that differs only in its context and its drivers."""
    site, yaml = shutil.copytree(ROOT / "examples/university", folder / "site"), YAML(typ="safe")
    settings, topology = site / "site.yaml", yaml.load(site / "topology.yaml")
    settings.write_text(settings.read_text().replace("# context: campus", "context: test"))
    whole, sliced = topology["spec"]["nodes"]
    topology["spec"]["nodes"] = [
        (whole if name <= "gh10" else sliced) | {"names": name, "driver": fleet.driver(name)} for name in fleet.caps()
    ]
    yaml.dump(topology, site / "topology.yaml")
    return [site, "--state", folder / "state"], {"KUBECONFIG": kube.reconciler_kubeconfig(folder / "kubeconfig")}


def test_the_university_example_gives_each_job_its_power(kube, tmp_path):
    def caps():
        return [watts for (watts,) in fleet.caps().values()]

    def reaches(*watts):
        until(lambda: caps() == list(watts), lambda: f"{caps()}\n{watcher.log.read_text()}")

    def check_feed(write):
        assert write.after <= write.before or sum(caps()) + 12 * 900 <= 17_000, write

    def nodes(first, last):
        return [f"gh{number:02}" for number in range(first, last + 1)]

    with bmcs(load_folder(ROOT / "examples/university", now=NOW), on_write=check_feed) as fleet:
        site, env = connected_university(kube, fleet, tmp_path)
        start(kube, "climate-group/ocean", *nodes(1, 6), tenant="climate-group")
        assert forked(["apply", *site, "--yes", "--adopt", "-o", "json"], tmp_path, env=env).code == 0
        assert caps() == [900] * 6 + [100] * 6
        assert kube.get("namespaces/vision-lab-demos/localqueues/default")
        with watching([*site, "--interval", NEVER], tmp_path / "log", env) as watcher:
            start(kube, "protein-lab/fold", *nodes(7, 10), tenant="protein-lab")
            reaches(*[400] * 6, *[900] * 4, 100, 100)

            kube.workload("ml-course/homework", "ml-course")
            kube.pod("ml-course/homework", "gh11", workload="homework", containers=[container({SLICE: 1})])
            kube.pod("visitors/notebook", "gh12", containers=[container({SLICE: 1})])
            reaches(*[300] * 6, *[900] * 4, 500, 300)

            for node in nodes(7, 10):
                kube.finish(f"protein-lab/fold-{node}")
            kube.remove("ml-course/homework")
            reaches(*[900] * 6, *[100] * 5, 300)

            kube.clear_jobs()
            reaches(*[100] * 12)
            assert watcher.health()["healthy"]
