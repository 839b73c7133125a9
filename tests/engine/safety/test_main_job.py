"""`watch` follows a branch on the recorded trees of real BMCs: an apply, a steal, a curtailment and a giveback."""

import json
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from tests.support.forks.run import forked
from tests.support.needs import shared_data
from tests.support.services.bmcs import RequestedLag, tree_server
from tests.support.services.repos import Repo
from tests.support.sites.watched_hall import watching

NODES = "first", "second", "third"
IDLE = 260
"""Above what the recorded GPUs drew, since one that draws more than its cap counts at its draw."""


class Machine(NamedTuple):
    recording: str
    model: str
    gpus: int
    other_watts: int
    """A node's load without its GPUs."""


MACHINES = Machine("dgx-h100", "dgx-h100", 8, 4600), Machine("supermicro-gb300", "gb300", 4, 1500 + 2 * 300)


class Recorded:
    """Three such machines in a rack. `batch` runs on the first two, and the third is idle until `urgent` takes it."""

    def __init__(self, folder, machine, stack):
        self.folder, self.machine, self.repo = folder, machine, Repo(folder)
        self.lag, self._urls, self._seen = RequestedLag(), {}, {}
        text = shared_data(f"redfish/{machine.recording}.json").read_text()
        for name in NODES:
            self._urls[name], self._seen[name] = stack.enter_context(tree_server(json.loads(text), self.lag))

    def load(self, *caps):
        """The rack's, with a cap for each node."""
        return sum(self.machine.other_watts + self.machine.gpus * cap for cap in caps)

    def commit(self, more):
        drivers = {name: {"type": "redfish", "url": url} for name, url in self._urls.items()}
        nodes = [{"names": n, "model": self.machine.model, "parents": "rack", "driver": drivers[n]} for n in NODES]
        rack = {"name": "rack", "limit": self.load(700, 700, IDLE)}
        specs = {
            "Site/site": {"settle": 0},
            "Topology/hall": {"policyBundle": "idle", "elements": [rack], "nodes": nodes},
            "PolicyBundle/idle": {"limits": {"gpu": {"target": IDLE, "floor": IDLE}}},
            "PolicyBundle/flex": {
                "limits": {"gpu": {"target": 700, "floor": 300}},
                "dpm": {"strategy": "proportional"},
            },
        }
        return self.repo.commit(specs | more)

    def run(self, *words):
        done = forked([*words, self.repo.config, "--state", self.folder / "state", "-o", "json"], self.folder)
        assert (done.code, done.report["verdict"]) == (0, "compliant"), done
        return done.report

    def written(self):
        """For each node, the caps that its GPUs were sent since the last call."""
        found = {}
        for name, seen in self._seen.items():
            requests = [seen.pop(0) for _ in range(len(seen))]
            if bodies := [sent.body for sent in requests if sent.method == "PATCH" and "GPU" in sent.path]:
                found[name] = [body["PowerLimitWatts"]["SetPoint"] for body in bodies]
        return found

    def each_gpu(self, **caps):
        return {name: [cap] * self.machine.gpus for name, cap in caps.items()}


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: machine.model)
def test_each_commit_writes_each_gpu_once_and_no_watt_is_stolen_twice(tmp_path, machine):
    """A GB300 goes on showing the limit that was requested before. Here it does so until the very end."""
    with ExitStack() as stack:
        site = Recorded(tmp_path, machine, stack)
        site.commit({})
        site.run("apply", "--yes", "--adopt")
        assert site.written() == site.each_gpu(first=IDLE, second=IDLE, third=IDLE)
        arguments = ["--repo", site.repo.remote, "--state", tmp_path / "state", "--interval", "1s", "--poll", "0.2s"]
        watcher = stack.enter_context(watching(arguments, tmp_path / "watch.log", {}))
        watcher.passes(1)

        def carry_out(specs):
            watcher.applied(site.commit(specs))
            watcher.passes(2)
            shown = watcher.status()
            assert (shown["verdict"], watcher.shows() & {"write-failed", "unconfirmed"}) == ("compliant", set())
            # A fresh process has only the ledger to tell it why the BMC shows two limits.
            assert site.run("status")["caps"] == shown["caps"]
            assert site.run("apply", "--yes", "--lock-timeout", "1m")["actions"] == []
            return site.written()

        batch = {"ResourceGroup/batch": {"members": ["first", "second"], "policyBundle": "flex", "priority": 10}}
        urgent = {"ResourceGroup/urgent": {"members": "third", "policyBundle": "flex"}}
        curtailment = {"LoadTarget/cut": {"element": "rack", "limit": site.load(350, 350, 700)}}
        assert carry_out(batch) == site.each_gpu(first=700, second=700)
        assert carry_out(batch | urgent) == site.each_gpu(first=480, second=480, third=700)
        assert carry_out(batch | urgent | curtailment) == site.each_gpu(first=350, second=350)
        assert carry_out(batch) == site.each_gpu(first=700, second=700, third=IDLE)
        assert all(watcher.events(verb) for verb in ("apply", "steal", "giveback"))

        site.lag.catch_up()
        watcher.passes(3)
        assert site.written() == {}
        assert watcher.status()["caps"] == site.each_gpu(first=700, second=700, third=IDLE)
