"""The Slurm example as a site would run it: real Slurm, Redfish BMCs, and the unit and the hook of deploy/."""

import json
import shlex
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from reconciler.config.load import load_folder
from reconciler.simulation.bmc.options import BmcAccount
from reconciler.state.open import open_store
from tests.support.needs import ROOT
from tests.support.services.bmcs import bmcs
from tests.support.services.installed import SERVICE_ACCOUNT, installed
from tests.support.services.nvml import eventually
from tests.support.services.slurm import Slurm

EXAMPLE = ROOT / "examples/slurm-cluster"
NODES = ["gpu01", "gpu02", "gpu03", "gpu04"]
IDLE, TRAINING, GENERAL = [250] * 8, [700] * 8, [500] * 8


def write_example(folder, fleet):
    """With a BMC for each node, in a git repository."""
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns(".*"))
    topology, site = (yaml.safe_load((folder / name).read_text()) for name in ("topology.yaml", "site.yaml"))
    topology["spec"]["nodes"] = [
        {"names": name, "model": node.model, "parents": [f"pdu{node.labels['rack'][-1]}-{feed}" for feed in "ab"]}
        | {"driver": fleet.driver(name, credentials="bmc")}
        for name, node in load_folder(EXAMPLE).nodes.items()
    ]
    site["spec"]["settle"] = 0
    for name, document in (("topology.yaml", topology), ("site.yaml", site)):
        (folder / name).write_text(json.dumps(document))
    commit = "git init -qb main && git add . && git -c user.name=A -c user.email=a@example.com commit -qm Start"
    subprocess.run(f"{commit} && chown -R {SERVICE_ACCOUNT} .", shell=True, cwd=folder, check=True)


class Site:
    def __init__(self, host, fleet, slurm):
        self.host, self.fleet, self.slurm, self.repo = host, fleet, slurm, host.root / "repo"
        self.store, self.watch_log = open_store(str(host.state)), host.root / "watch.log"
        write_example(self.repo, fleet)
        host.follow("deploy/README.md")
        settings = f"REPO={self.repo}\nRECONCILER_BMC_HOSTS=127.0.0.*\nSLURM_CONF={slurm.env['SLURM_CONF']}\n"
        for name, text in {"watch.env": settings, "bmc-username": "operator\n", "bmc-password": "secret\n"}.items():
            (host.settings / name).touch(0o600)
            (host.settings / name).write_text(text)

    def adopt(self):
        words = ["apply", self.repo, "--adopt", "--yes", "--allow-large-change", "--state", self.host.state]
        done = self.host.as_the_service(*words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        printed = done.communicate()[0]
        assert done.returncode == 0, printed

    def connect_hooks(self):
        self.host.follow("docs/guides/connect-slurm.md")
        self.slurm.hook_is(shlex.join([*self.host.as_slurm_user(), str(self.host.hook)]))

    @contextmanager
    def watching(self):
        with self.watch_log.open("w") as log, self.host.as_the_service(stdout=log, stderr=log) as watch:
            try:
                yield
            finally:
                watch.terminate()
        assert watch.returncode == 0, self.logs()

    def start(self, *arguments):
        job = self.slurm.submit(*arguments)
        self.until(lambda: self.slurm.began(job))
        return job

    def caps(self):
        return [self.fleet.caps(node) for node in NODES]

    def until(self, condition):
        assert eventually(condition, 90), f"{self.caps()}\n{self.logs()}"

    def logs(self):
        return "\n".join(log.read_text()[-3000:] for log in (self.host.log, self.watch_log) if log.exists())


@pytest.fixture
def site():
    with ExitStack() as stack:
        host = stack.enter_context(installed())
        fleet = stack.enter_context(bmcs(load_folder(EXAMPLE), login=BmcAccount("operator", "secret")))
        partitions = "PartitionName=train Nodes=ALL"
        yield Site(host, fleet, stack.enter_context(Slurm(host.root / "slurm", NODES, partitions)))


def test_the_example_runs_jobs_past_a_dead_bmc_and_an_outage(site):
    slurm, fleet = site.slurm, site.fleet
    # A job is running on the first day.
    first = site.start("--nodelist=gpu04")
    site.adopt()
    assert site.caps() == [IDLE, IDLE, IDLE, GENERAL]

    # With no watcher, SlurmUser writes the state and logs in to the BMCs.
    site.connect_hooks()
    fleet.fault("gpu02", "down")
    train = site.start("--nodelist=gpu[01-03]", "--partition=train", "--account=climate")
    assert site.caps() == [TRAINING, IDLE, TRAINING, GENERAL], site.logs()
    assert "gpu02: cannot be read" in site.host.log.read_text()
    assert f"group slurm-{train} is active on gpu[01-03]" in site.host.log.read_text()

    # During an outage one job ends and another starts, and the BMC comes back.
    slurm.hooks()
    slurm.finish(first)
    site.until(lambda: slurm.state(first) == "COMPLETED")
    missed = site.start("--nodelist=gpu04", "--partition=train")
    fleet.heal("gpu02")
    with site.watching():
        site.until(lambda: site.caps() == [TRAINING] * 4 and set(site.store.load().jobs) == {train, missed})

        # Each user now takes the other's messages and lock.
        site.connect_hooks()
        slurm.finish(train)
        slurm.finish(missed)
        site.until(lambda: site.caps() == [IDLE] * 4 and site.host.log.read_text().count("is released") == 2)
        site.host.log.write_text("")
        fleet.fault("gpu01", "down")
        site.start("--nodelist=gpu[01-02]")
        assert site.caps() == [IDLE, GENERAL, IDLE, IDLE], site.logs()
        assert "gpu01: the job's caps are not confirmed" in site.host.log.read_text()
    assert [file for file in site.host.state.glob("*") if file.stat().st_mode & 0o007] == []
