"""The hooks, and the question of which jobs still run, under a real slurmctld."""

import asyncio
import os
import subprocess
from contextlib import contextmanager

import pytest

from reconciler.model.diagnostics import Refusal
from reconciler.model.documents.settings import SlurmSettings
from reconciler.schedulers.slurm import commands
from reconciler.schedulers.slurm.jobs import list_jobs
from reconciler.state.open import open_store
from tests.support.command import BASE, COMMAND, environment, run, run_json, write_config
from tests.support.services.bmcs import bmcs
from tests.support.services.slurm import Slurm

RULES = [
    {"qos": "debug", "policyBundle": "mid", "priority": 99},
    {"partition": "urgent", "policyBundle": "flex", "priority": 1, "tenant": "clinic"},
    {"policyBundle": "flex", "priority": 50},
]
# A node that is powered down stays so, until a test says that it is up.
SETTINGS = """
PrivateData=jobs,usage
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=100000
SuspendTimeout=1
ResumeTimeout=600
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with Slurm(tmp_path_factory.mktemp("slurm") / "cluster", ["n1", "n2"], SETTINGS) as cluster:
        yield cluster


def applied(folder, limit, fleet=None, **settings):
    """The store of a site of two nodes in one rack."""
    drivers = {name: fleet.driver(name) if fleet else "sim" for name in ("n1", "n2")}
    nodes = [{"names": name, "model": "box", "parents": ["rack"], "driver": way} for name, way in drivers.items()]
    topology = {"policyBundle": "none", "elements": [{"name": "rack", "limit": limit}], "nodes": nodes}
    site = {"settle": 0, "slurm": {"rules": RULES, **settings}}
    write_config(folder, {**BASE, "Site/site": site, "Topology/hall": topology})
    done = run("apply", folder, "--yes", *["--adopt", "--state", folder / ".reconciler"] * bool(fleet))
    assert done.returncode == 0, done
    return open_store(str(folder / ".reconciler"))


@contextmanager
def watching(slurm, folder):
    words = ["watch", folder, "--state", folder / ".reconciler", "--interval", "1s"]
    with subprocess.Popen([*COMMAND, *words], env=environment(slurm.env)) as watch:
        try:
            yield
        finally:
            watch.terminate()


def caps(store):
    table = store.load().caps
    return {node: watts[0] for node, watts in table.layout.by_node(table.confirmed).items()}


def test_jobs_get_their_power_before_they_start_and_give_it_back(slurm, tmp_path, monkeypatch):
    store = applied(tmp_path, 2000 + 8 * 1100)
    slurm.hooks(tmp_path)
    monkeypatch.setenv("SLURM_CONF", slurm.env["SLURM_CONF"])
    monkeypatch.setenv("SQUEUE_PARTITION", "batch")
    name = "$(touch pwned) '; <b>\x1b[2J"

    low = slurm.submit("--nodelist=n1", f"--job-name={name}", "--comment=policyBundle=mid priority=0")
    slurm.wait(lambda: slurm.began(low))
    assert caps(store) == {"n1": 700, "n2": 200}
    assert store.load().jobs[low].name == name.replace("\x1b", "?")

    high = slurm.submit("--nodelist=n2", "--partition=urgent")
    held = slurm.submit("--hold")
    slurm.wait(lambda: slurm.began(high))
    assert caps(store) == {"n1": 400, "n2": 700}
    listed, recorded = asyncio.run(list_jobs(SlurmSettings())).jobs, store.load().jobs
    assert listed.keys() == {low, high}, held
    assert [listed[job][:5] for job in listed] == [recorded[job][:5] for job in listed]
    report = run_json("plan", tmp_path)[1]["groups"][f"slurm-{high}"]
    assert (report["tenant"], recorded[high].gpus) == ("clinic", 0)

    slurm.finish(high)
    slurm.wait(lambda: f"slurm-{high}" not in store.load().groups)
    assert caps(store) == {"n1": 700, "n2": 200}

    slurm.run("scancel", low, held)
    slurm.wait(lambda: not store.load().groups)
    assert caps(store) == {"n1": 200, "n2": 200}
    # The first rule made each prolog ask squeue, which answered while slurmctld waited for that prolog.
    assert "qos" not in (slurm.folder / "hooks.log").read_text()
    assert not list(slurm.folder.rglob("pwned"))


def test_a_job_without_power_is_requeued(slurm, tmp_path):
    store = applied(tmp_path, 2000 + 8 * 500, onFailure="requeue")
    slurm.hooks(tmp_path)
    job = slurm.submit("--nodelist=n1")
    slurm.wait(lambda: f"group slurm-{job} is released" in slurm.logs() and slurm.state(job) == "PENDING")
    assert f"group slurm-{job} is rejected" in slurm.logs()
    assert not slurm.began(job)
    assert (store.load().jobs, store.load().groups) == ({}, {})
    slurm.run("scancel", job)


def test_watch_releases_a_job_whose_epilog_never_ran(slurm, tmp_path):
    store = applied(tmp_path, 20_000)
    slurm.hooks(tmp_path)
    stays, ends = slurm.submit("--nodelist=n1"), slurm.submit("--nodelist=n2")
    slurm.wait(lambda: slurm.began(stays) and slurm.began(ends))
    slurm.hooks()
    slurm.finish(ends)
    slurm.wait(lambda: slurm.state(ends) == "COMPLETED")
    assert caps(store) == {"n1": 700, "n2": 700}
    with watching(slurm, tmp_path):
        slurm.wait(lambda: f"slurm-{ends}" not in store.load().groups)
    assert list(store.load().jobs) == [stays]
    assert caps(store) == {"n1": 700, "n2": 200}
    slurm.finish(stays)


def test_a_job_is_not_requeued_for_a_node_that_slurm_has_yet_to_boot(slurm, tmp_path):
    with bmcs(["n1", "n2"]) as fleet:
        store = applied(tmp_path, 20_000, fleet, onFailure="requeue")
        slurm.hooks(tmp_path)
        slurm.wait(lambda: not slurm.run("squeue", "--noheader", "--all").stdout)
        slurm.run("scontrol", "update", "nodename=n2", "state=power_down_force")
        slurm.wait(lambda: "POWERED_DOWN" in slurm.run("scontrol", "show", "node", "n2").stdout)
        fleet.fault("n2", "down")
        job = slurm.submit("--nodelist=n[1-2]")
        slurm.wait(lambda: f"group slurm-{job} is active on n[1-2]" in slurm.logs())
        assert "n2: not up yet" in slurm.logs()
        assert (slurm.state(job), fleet.caps()) == ("CONFIGURING", {"n1": [700] * 8, "n2": [200] * 8})
        with watching(slurm, tmp_path):
            fleet.heal("n2")
            slurm.wait(lambda: fleet.caps("n2") == [700] * 8)
        assert list(store.load().jobs) == [job]
        slurm.hooks()
        slurm.run("scancel", job)


def test_a_user_from_whom_jobs_are_hidden_gets_no_answer(slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", slurm.env["SLURM_CONF"])
    monkeypatch.setattr(os, "geteuid", lambda: 1234)
    with pytest.raises(Refusal, match="PrivateData"):
        asyncio.run(list_jobs(SlurmSettings()))


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "set the Site's slurm.squeue"),
        ("echo 7 RUNNING; exit 1", "squeue failed: exit status 1"),
        ("echo 'slurm_load_jobs error'", "something other than jobs"),
    ],
    ids=["absent", "fails part way", "prints something else"],
)
def test_an_answer_in_doubt_is_no_answer(script, cause, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(commands, "_USUAL_FOLDERS", str(tmp_path))
    if script:
        (tmp_path / "squeue").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "squeue").chmod(0o755)
    with pytest.raises(Refusal, match=cause):
        asyncio.run(list_jobs(SlurmSettings()))
