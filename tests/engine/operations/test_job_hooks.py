"""The hooks as slurmctld runs them: no arguments of its own, and nothing but its variables."""

import json
import os
import subprocess
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from reconciler.engine.observe.jobs import differences
from reconciler.model.documents.settings import SlurmSettings
from reconciler.model.jobs import Job, JobListing
from reconciler.model.ledger import Excursion
from reconciler.schedulers.slurm.hook_settings import hook_settings_in
from reconciler.state.open import open_store
from tests.support.command import BASE, COMMAND, write_config
from tests.support.forks.run import forking
from tests.support.planning.measured import METER, STEERING, Watched, bundle
from tests.support.planning.power_sites import site_of
from tests.support.services.bmcs import bmcs
from tests.support.services.nvml import eventually
from tests.support.sites.watched_hall import watching

RULES = [
    {"partition": "debug", "policyBundle": "mid", "priority": 90},
    {"account": "physics", "qos": "high", "policyBundle": "flex", "priority": 1},
    {"policyBundle": "flex", "priority": 50},
]
ROOMY = 100_000


@pytest.fixture(scope="module")
def at_once():
    with forking() as commands:
        yield commands


def variables(job, nodes="n1", **more):
    named = {"id": job, "nodelist": nodes, "partition": "batch", "account": "lab", "restart_count": 0, **more}
    return {f"SLURM_JOB_{name.upper()}": str(value) for name, value in named.items()}


class Cluster:
    """Three nodes, or a fleet's, in one rack. `gpu_watts` is what the rack leaves their GPUs."""

    def __init__(self, at_once, folder, gpu_watts=ROOMY, fleet=None, *, applied=True, settle=0, **slurm):
        self.at_once, self.folder, self.state = at_once, folder / "config", folder / "state"
        drivers = {name: fleet.driver(name) for name in fleet.caps()} if fleet else {"n[1-3]": "sim"}
        nodes = [{"names": name, "model": "box", "parents": "rack", "driver": way} for name, way in drivers.items()]
        rack = {"name": "rack", "limit": gpu_watts + 1000 * (len(nodes) if fleet else 3)}
        self.specs = {
            **BASE,
            "Site/site": {"settle": settle, "slurm": {"rules": RULES, **slurm}},
            "Topology/hall": {"policyBundle": "none", "elements": [rack], "nodes": nodes},
        }
        write_config(self.folder, self.specs)
        self.store = open_store(str(self.state))
        if applied:
            self._apply(adopt=bool(fleet), squeue=slurm.get("squeue"))

    def _apply(self, *, adopt, squeue):
        """An adoption would refuse the `squeue` that fails, by which these tests keep a real Slurm out."""
        if adopt and squeue:
            refused = self.run("apply", "--yes", "--adopt")
            assert refused.code == 1 and "--adopt must list the running jobs" in refused.err
            write_config(self.folder, self.specs | {"Site/site": {"settle": 0}})
            self._apply(adopt=True, squeue=None)
            write_config(self.folder, self.specs)
        done = self.run("apply", "--yes", *["--adopt"] * (adopt and not squeue))
        assert done.code == 0, done

    def run(self, *words, env=None):
        return self.at_once(([*words, self.folder, "--state", self.state], env or {}))[0]

    def prolog(self, job, nodes="n1", *flags, **more):
        return self.run("slurm", "prolog", *flags, env=variables(job, nodes, **more))

    def epilog(self, job, **more):
        return self.run("slurm", "epilog", env=variables(job, **more))

    def edit(self, specs):
        self.specs |= specs
        write_config(self.folder, self.specs)
        done = self.run("apply", "--yes")
        assert done.code == 0, done

    @contextmanager
    def watching(self):
        arguments = [self.folder, "--state", self.state, "--interval", "1h"]
        with watching(arguments, self.folder.with_name("watch.log"), {}) as watcher:
            watcher.passes(1)
            yield watcher

    def plan(self):
        return json.loads(self.run("plan", "--output", "json").out)

    @property
    def caps(self):
        table = self.store.load().caps
        return [watts[0] for watts in table.layout.by_node(table.confirmed).values()]


@pytest.fixture
def cluster(at_once, tmp_path):
    return lambda *arguments, **options: Cluster(at_once, tmp_path, *arguments, **options)


def test_a_job_is_a_group_from_prolog_to_epilog_however_often_they_run(cluster):
    site = cluster()
    for _ in range(2):
        assert site.prolog(7, "n[1-2]") == (0, "group slurm-7 is active on n[1-2]\n", "")
    plan = site.plan()
    assert (plan["groups"]["slurm-7"]["grantedWatts"], plan["actions"], site.caps) == (11_200, [], [700, 700, 200])
    assert [site.epilog(7).code, site.epilog(7).code, site.epilog(8).code] == [0, 0, 0]
    assert (site.plan()["groups"], site.caps) == ({}, [200, 200, 200])
    assert [record.trigger for record in site.store.history()] == ["slurm epilog", "slurm prolog", "apply"]


def test_the_installed_command_needs_no_other_variable_and_no_first_apply(cluster):
    site = cluster(applied=False)
    done = subprocess.run([*COMMAND, "slurm", "prolog", site.folder, "--state", site.state], env=variables(7))
    assert (done.returncode, site.caps) == (0, [700, 200, 200])


def test_rules_give_the_bundle_and_priority(cluster, tmp_path):
    site = cluster()
    (tmp_path / "squeue").write_text("#!/bin/sh\necho 'cannot reach the controller' >&2; exit 1\n")
    (tmp_path / "squeue").chmod(0o755)
    site.prolog(1, partition="debug", account="physics")
    site.prolog(2, account="physics", qos="high")
    site.prolog(3, account="physics", qos="low", comment="priority=0", name="\x1b[2J\udcff" + "x" * 9000)
    unknown = site.run("slurm", "prolog", env=variables(4, account="physics") | {"PATH": str(tmp_path)})
    assert "no rule with a qos can match job 4" in unknown.err and "cannot reach the controller" in unknown.err
    found = [(group["bundle"], group["priority"]) for group in site.plan()["groups"].values()]
    assert found == [("mid", 90), ("flex", 1), ("flex", 50), ("flex", 50)]
    assert site.store.load().jobs["3"].name == "?[2J?" + "x" * 248


def test_jobs_that_share_a_node_keep_it_until_the_last_ends(cluster):
    site = cluster()
    site.prolog(1, partition="debug")
    site.prolog(2, "n[1-2]")
    assert site.caps == [700, 700, 200]
    site.epilog(2)
    assert site.caps == [500, 200, 200]


def test_nodes_outside_the_topology_are_left_out(cluster):
    site = cluster(onFailure="requeue")
    assert site.prolog(1, "login[1-2]").code == 0
    partly = site.prolog(2, "n3,login1")
    assert (partly.code, "login1" in partly.err) == (0, True)
    assert (list(site.store.load().jobs), site.caps) == (["2"], [200, 200, 700])


def test_a_requeued_job_moves_and_outlives_its_first_epilog(cluster):
    site = cluster()
    site.prolog(7, "n1")
    site.prolog(7, "n2", restart_count=1)
    site.epilog(7, restart_count=0)
    assert site.caps == [200, 700, 200]
    site.epilog(7, restart_count=2)
    assert site.caps == [200, 200, 200]


def test_beside_placed_groups_a_job_can_be_retried_and_moved(cluster):
    site = cluster(onFailure="requeue")
    site.edit({"ResourceGroup/served": {"policyBundle": "mid", "placement": {"flavor": "h100", "replicas": 1}}})
    site.at_once((["pause", "--reason", "works", "--state", site.state], {}))
    for _ in range(2):
        assert "raises are paused" in site.prolog(7, "n2").err
    site.at_once((["resume", "--state", site.state], {}))
    assert (site.prolog(7, "n2", restart_count=1).code, site.caps) == (0, [500, 700, 200])
    assert (site.prolog(7, "login1", restart_count=2).code, site.caps) == (0, [500, 200, 200])
    assert list(site.plan()["groups"]) == ["served"]


def test_a_hook_keeps_what_watch_has_measured(cluster):
    site = cluster()
    specs = bundle("steered", 500, 250, **STEERING)
    specs["ResourceGroup/train"] = {"members": "n[1-2]", "policyBundle": "steered"}
    site.specs["Topology/hall"]["elements"][0]["meter"] = METER
    site.edit(specs)
    watched = Watched(site.specs)
    watched.demand = {"n2": 120}
    excursion = {"rack": Excursion(15_160, ASKED, ASKED, ROOMY)}
    with site.store.lock("watch"):
        site.store.commit(replace(watched.run(1).virtual.ledger, hardware={}, excursions=excursion))
    assert (site.run("apply", "--yes").code, site.caps) == (0, [700, 300, 200])
    assert (site.prolog(7, "n3").code, site.caps) == (0, [700, 300, 520])
    assert (site.epilog(7).code, site.caps) == (0, [700, 300, 200])
    assert site.store.load().excursions == excursion


def test_an_edit_that_nobody_applied_is_not_enforced(cluster):
    site = cluster()
    applied = site.store.load().documents
    (site.folder / "site.yaml").write_text("kind: [")
    assert site.prolog(7).code == 0
    assert (site.caps, site.store.load().documents) == ([700, 200, 200], applied)


def test_a_rejected_job_starts_and_gets_its_power_when_there_is_some(cluster):
    site = cluster(8 * 900)
    site.prolog(1, "n1")
    rejected = site.prolog(2, "n2")
    assert rejected.code == 0
    assert "slurm-2 is rejected" in rejected.err and "rack" in rejected.err and "present caps" in rejected.err
    assert site.prolog(3, "n3", "--on-failure", "requeue").code == 1
    assert (list(site.store.load().jobs), list(site.store.load().groups)) == (["1", "2"], ["slurm-1", "slurm-2"])
    site.epilog(1)
    assert site.caps == [200, 500, 200]


@pytest.mark.parametrize(("on_failure", "code"), [("start", 0), ("requeue", 1)])
def test_every_failure_ends_as_the_site_says(cluster, on_failure, code):
    site = cluster(onFailure=on_failure, timeout="400ms")
    with site.store.lock("a long apply"):
        failures = {"timed out": site.prolog(7)}
    failures["SLURM_JOB_ID"] = site.prolog("7; reboot", "n1", "--timeout", "30s")
    failures["SLURM_JOB_NODELIST"] = site.prolog(7, "n[1-", "--timeout", "30s")
    assert list(site.store.load().jobs) == ["7"] * (on_failure == "start")
    (site.state / "ledger.db").write_text("damaged")
    failures["ledger.db"] = site.prolog(7, "n1", "--timeout", "30s")
    for cause, done in failures.items():
        assert (done.code, cause in done.err, "Traceback" in done.err) == (code, True, False), done
    assert site.epilog(7).code == 0


def test_real_drivers_need_a_ledger_first(cluster):
    with bmcs(["n1"]) as fleet:
        site = cluster(ROOMY, fleet, applied=False)
        done = site.prolog(7)
        assert (done.code, "apply --adopt" in done.err, list(fleet.requests)) == (0, True, [])
        assert not site.state.exists()


def test_a_node_that_does_not_change_is_only_looked_at(cluster):
    with bmcs(["n1", "n2", "n3"]) as fleet:
        site = cluster(8 * 1300, fleet)
        site.prolog(1, "n1")
        assert {request.name for request in fleet.requests} == {"n1", "n2", "n3"}
        fleet.requests.clear()
        site.prolog(2, "n2", account="physics", qos="high")
        assert [request.method for request in fleet.requests if request.name == "n3"] == ["GET"]
        assert fleet.caps() == {"n1": [400] * 8, "n2": [700] * 8, "n3": [200] * 8}


def test_a_hung_node_costs_no_other_node_its_power(cluster):
    with bmcs(["n1", "n2", "n3"]) as fleet:
        site = cluster(ROOMY, fleet)
        fleet.fault("n1", "hung")
        hung = site.prolog(1, "n1,n3", "--timeout", "8s")
        assert (hung.code, "n1: cannot be read: no answer" in hung.err) == (0, True), hung
        assert site.prolog(2, "n2") == (0, "group slurm-2 is active on n2\n", "")
        assert fleet.caps() == {"n1": [200] * 8, "n2": [700] * 8, "n3": [700] * 8}


@pytest.mark.parametrize("watched", [False, True], ids=["alone", "beside watch"])
@pytest.mark.parametrize(
    ("fault", "on_failure", "code", "other"),
    [("down", "start", 0, 700), ("refuse", "start", 0, 700), ("down", "requeue", 1, 200)],
)
def test_a_failed_bmc_is_named_and_costs_what_the_site_says(cluster, fault, on_failure, code, other, watched):
    with bmcs(["n1", "n2"]) as fleet:
        site = cluster(ROOMY, fleet, onFailure=on_failure, squeue="/bin/false")
        with site.watching() if watched else nullcontext():
            fleet.fault("n1", fault)
            done = site.prolog(1, "n[1-2]")
        assert (done.code, "n1: the job's caps are not confirmed" in done.err) == (code, True), done
        assert ("error: n1: " in done.err, "n2" in done.err) == (True, False), done
        assert fleet.caps() == {"n1": [200] * 8, "n2": [other] * 8}


def test_a_prolog_that_watch_cannot_finish_names_only_the_node_that_hangs(cluster):
    with bmcs(["n1", "n2"]) as fleet:
        site = cluster(ROOMY, fleet, squeue="/bin/false")
        with site.watching():
            gate = fleet.hold("n1")
            done = site.prolog(1, "n[1-2]", "--timeout", "8s")
            assert fleet.caps() == {"n1": [200] * 8, "n2": [700] * 8}
            assert (done.code, "warning: n1: the job's caps" in done.err, "locked" in done.err) == (0, True, False), (
                done
            )
            gate.release()
            assert eventually(lambda: fleet.caps("n1") == [700] * 8, 60)


def test_a_hook_that_watch_serves_loads_no_planner(cluster):
    site = cluster(squeue="/bin/false")

    def imports(kind, job):
        command = [*COMMAND, "slurm", kind, site.folder, "--state", site.state]
        env = variables(job, qos="low") | {"PYTHONPROFILEIMPORTTIME": "1"}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.stdout.startswith(f"group slurm-{job} is "), done.stderr[-2000:]
        return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    with site.watching():
        # On a busy machine `watch` may be late, and then the hook rightly does the work itself.
        for kind, caps in (("prolog", [700, 200, 200]), ("epilog", [200, 200, 200])):
            light = [imports(kind, job).isdisjoint({"numpy", "pydantic"}) for job in range(3)]
            assert (any(light), site.caps) == (True, caps)


def test_watch_says_that_squeue_is_missing_and_keeps_the_jobs(cluster):
    site = cluster(squeue="/opt/no-slurm/bin/squeue")
    site.prolog(7)
    with site.watching() as watcher:
        assert "no program at /opt/no-slurm/bin/squeue" in watcher.says("jobs-unknown")["message"]
    assert site.caps == [700, 200, 200]


@pytest.mark.parametrize(
    "spec",
    [{}, {"slurm": {"onFailure": "requeue", "timeout": "2m", "squeue": "/a", "scontrol": "/b"}, "rampUp": "1kW"}],
)
def test_a_hook_reads_the_settings_that_the_site_has(spec):
    site = site_of(BASE | {"Site/site": spec})
    found, slurm = hook_settings_in(site.documents), site.settings.slurm or SlurmSettings()
    assert found._replace(rules=())._asdict() == slurm.model_dump(by_alias=False) | {"ramped": "rampUp" in spec}


def test_a_write_that_hangs_ends_at_the_timeout_and_stays_counted(cluster):
    with bmcs(["n1"]) as fleet:
        site = cluster(ROOMY, fleet, onFailure="requeue")
        fleet.fault("n1", "hung-write")
        done = site.prolog(1, "n1", "--timeout", "3s")
        assert (done.code, "timed out" in done.err) == (1, True), done
        ledger = site.store.load()
        assert (ledger.groups, ledger.caps.unconfirmed.tolist()) == ({}, [700] + [-1] * 7)


def test_the_timeout_ends_a_hook_that_is_blocked_for_good(cluster):
    with bmcs(["n1"]) as fleet:
        site = cluster(ROOMY, fleet)
        os.mkfifo(site.state / "never")
        site.specs["Topology/hall"]["nodes"][0]["driver"]["credentials"] = "bmc"
        write_config(site.folder, site.specs)
        site.run("apply", "--yes", env={"RECONCILER_BMC_USERNAME": "u", "RECONCILER_BMC_PASSWORD": "p"})
        blocked = variables(1) | {"RECONCILER_BMC_USERNAME_FILE": str(site.state / "never")}
        done = site.run("slurm", "prolog", "--timeout", "1500ms", env=blocked)
        assert (done.code, "timed out" in done.err) == (0, True), done
        with site.store.lock("the next"):
            assert not site.store.load().groups


def test_200_jobs_at_once_all_get_their_groups_in_a_few_passes(cluster):
    names = [f"n{number}" for number in range(1, 41)]
    with bmcs(names, expand=True) as fleet:
        site = cluster(40 * 8 * 600, fleet, settle="2s", onFailure="requeue", timeout="5m")
        hook = ["slurm", "prolog", site.folder, "--state", site.state]
        done = site.at_once(*((hook, variables(job, names[job % 40])) for job in range(200)))
        assert [result for result in done if result.code or result.err] == []
        assert [record.status for record in site.store.load().groups.values()] == ["active"] * 200
        assert {cap for caps in fleet.caps().values() for cap in caps} == {600}
        assert len(site.store.history()) <= 20


ASKED = datetime(2027, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("running", "began", "kept"),
    [({"7"}, -60, True), ({"8"}, -60, False), (set(), -60, False), (set(), 0, True)],
    ids=["runs", "gone", "none run", "began as Slurm was asked"],
)
def test_only_a_job_that_is_surely_gone_is_removed(running, began, kept):
    jobs = {"7": Job(("n1",), "batch", "", "", "", ASKED + timedelta(seconds=began))}
    found = differences(site_of(BASE), jobs, "slurm", JobListing({}, ASKED, running))
    assert found.ended == ({} if kept else {"7": 0})


@pytest.mark.parametrize(("restarts", "moved"), [(0, False), (1, True)])
def test_a_job_that_was_requeued_unseen_moves(restarts, moved):
    known = Job(("n1",), "batch", "", "", "", ASKED)
    listed = known._replace(nodes=("n2",), restarts=restarts)
    nodes = [{"names": "n[1-2]", "model": "box", "parents": "rack", "driver": "sim"}]
    site = site_of(BASE | {"Topology/hall": {"elements": [{"name": "rack", "limit": ROOMY}], "nodes": nodes}})
    found = differences(site, {"7": known}, "slurm", JobListing({"7": listed}, ASKED))
    assert found.started == ({"7": listed} if moved else {})


def test_a_running_job_keeps_the_global_bundle_that_it_started_with(at_once, tmp_path):
    site = Cluster(at_once, tmp_path, applied=False)

    def apply(bundle):
        write_config(site.folder, site.specs | {"Site/site": {"globalPolicyBundle": bundle}})
        assert site.run("apply", "--yes").code == 0

    apply("MaxQ")
    site.prolog(1, "n1")
    apply("MaxP")
    site.prolog(2, "n2")
    assert {name: group.bundle for name, group in site.store.load().groups.items()} == {
        "slurm-1": "MaxQ",
        "slurm-2": "MaxP",
    }
