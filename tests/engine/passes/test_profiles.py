"""Workload profiles through `apply`, over Redfish and NVML."""

import pytest

from tests.support.command import BASE, write_config
from tests.support.forks.run import forked
from tests.support.services.bmcs import bmcs
from tests.support.services.nvml import StandIn

MODEL = {"flavor": "b200", "gpus": {"count": 2, "min": 200, "max": 700}}
COMPUTE, TRAINING = 1 << 2, 1 << 7
# Of two requested profiles both stand-ins enforce one, as a GPU does where they conflict.
BOTH = ["compute", "llm-training"]


class Machine:
    """Two GPUs, with `job` on the first."""

    def __init__(self, folder, driver, masks, writes, env=None):
        self.folder, self.masks, self.writes, self.env = folder, masks, writes, env
        nodes = [{"names": "n1", "model": "box", "driver": driver}]
        self.specs = BASE | {
            "Site/site": {"settle": 0},
            "DeviceModel/box": MODEL,
            "Topology/hall": {"policyBundle": "none", "nodes": nodes},
            "PolicyBundle/tuned": {"workloadProfiles": BOTH},
        }

    def apply(self, *words, **job):
        group = {"ResourceGroup/job": {"members": [{"node": "n1", "gpus": [0]}], "policyBundle": "tuned"} | job}
        config = write_config(self.folder / "config", self.specs | group)
        arguments = ["apply", config, "--yes", *words, "--state", self.folder / "state", "-o", "json"]
        done = forked(arguments, self.folder, env=self.env or {})
        assert done.code == 0, done.report
        return done.report


@pytest.fixture(params=["redfish", "nvml"])
def machine(request, tmp_path, supported):
    if request.param == "nvml":
        gpus = StandIn(tmp_path / "gpus", 2, profiles=supported)
        yield Machine(tmp_path, {"type": "nvml"}, lambda: gpus.profiles, lambda: len(gpus.log("writes")), gpus.env)
        return
    with bmcs(["n1"], MODEL, profiles=supported) as fleet:
        yield Machine(
            tmp_path,
            fleet.driver("n1"),
            lambda: [gpu.profiles for gpu in fleet.hardware("n1").gpus],
            lambda: sum(request.method != "GET" for request in list(fleet.requests)),
        )


@pytest.mark.parametrize("supported", [0xFF])
def test_are_set_once_changed_and_cleared_on_release(machine):
    changes = machine.apply("--adopt")["profileChanges"]
    assert changes == [{"group": "job", "node": "n1", "gpus": [0], "profiles": BOTH}]
    assert machine.masks() == [COMPUTE | TRAINING, 0]

    writes = machine.writes()
    assert machine.apply()["profileChanges"] == []
    assert machine.writes() == writes

    machine.apply(workloadProfiles=["llm-training"])
    assert machine.masks() == [TRAINING, 0]
    machine.apply(active=False)
    assert machine.masks() == [0, 0]


@pytest.mark.parametrize(("supported", "mask"), [(None, 0), (COMPUTE, COMPUTE)], ids=["none", "some"])
def test_what_is_unsupported_warns_once(machine, mask):
    codes = [[found["code"] for found in machine.apply(*words)["diagnostics"]] for words in (["--adopt"], [])]
    assert [found.count("profiles-unsupported") for found in codes] == [1, 0]
    assert machine.masks() == [mask, 0]
