"""The hooks, and the question of which jobs still run, under a real slurmctld."""

import asyncio
import subprocess

import pytest
from reconciler.schedulers.slurm.ended_jobs import running_jobs

from reconciler.schedulers.slurm import commands as slurm_driver
from reconciler.state.open import open_store
from tests.support.command import BASE, COMMAND, environment, run, write_config
from tests.support.services.slurm import Slurm

RULES = [
    {"qos": "debug", "policyBundle": "mid", "priority": 99},
    {"partition": "urgent", "policyBundle": "flex", "priority": 1},
    {"policyBundle": "flex", "priority": 50},
]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with Slurm(tmp_path_factory.mktemp("slurm") / "cluster", ["n1", "n2"]) as cluster:
        yield cluster


def applied(folder, limit, **settings):
    """The store of a site of two nodes in one rack."""
    nodes = [{"names": "n[1-2]", "model": "box", "parents": ["rack"], "driver": "sim"}]
    topology = {"elements": [{"name": "rack", "limit": limit}], "nodes": nodes}
    write_config(folder, {**BASE, "Site/site": {"slurm": {"rules": RULES, **settings}}, "Topology/hall": topology})
    assert run("apply", folder, "--yes").returncode == 0
    return open_store(str(folder / ".reconciler"))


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
    assert asyncio.run(running_jobs(20)) == {low, high}, held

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
    slurm.wait(lambda: f"job {job} has no group" in slurm.logs() and slurm.state(job) == "PENDING")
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
    watch = subprocess.Popen([*COMMAND, "watch", tmp_path, "--interval", "1s"], env=environment(slurm.env))
    try:
        slurm.wait(lambda: f"slurm-{ends}" not in store.load().groups or watch.poll() is not None)
    finally:
        watch.terminate()
        watch.wait()
    assert list(store.load().jobs) == [stays]
    assert caps(store) == {"n1": 700, "n2": 200}
    slurm.finish(stays)


def test_a_user_from_whom_jobs_are_hidden_gets_no_answer(slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", slurm.env["SLURM_CONF"])
    monkeypatch.setattr(slurm_driver.os, "geteuid", lambda: 1234)
    with pytest.raises(slurm_driver.SlurmError, match="PrivateData"):
        asyncio.run(slurm_driver.jobs_with_nodes())


@pytest.mark.parametrize(
    "script",
    [None, "echo 7 RUNNING; exit 1", "echo 'slurm_load_jobs error'", "exec /bin/sleep 30"],
    ids=["absent", "fails part way", "prints something else", "hangs"],
)
def test_an_answer_in_doubt_is_no_answer(script, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(slurm_driver, "_USUAL_FOLDERS", str(tmp_path))
    for name, text in {"squeue": script, "scontrol": "true"}.items() if script else ():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    assert asyncio.run(running_jobs(0.3)) is None
