"""The commands through NVML's stand-in library, on this machine and over SSH."""

from contextlib import nullcontext

import pytest

from tests.support.command import BASE, write_config
from tests.support.forks.run import forked
from tests.support.services.nvml import StandIn
from tests.support.services.sshd import Sshd
from tests.support.sites.checked_hall import TOO_OLD, group


class Machine:
    """Four GPUs under 1,800 W, with `batch` on the first two."""

    def __init__(self, folder, gpus, driver, env):
        self.folder, self.gpus, self.env = folder, gpus, env
        node = {"names": "box1", "model": "box", "parents": "rack", "driver": driver}
        self.specs = BASE | {
            "Site/site": {"settle": 0},
            "DeviceModel/box": {"flavor": "h200", "gpus": {"count": 4, "min": 200, "max": 700}},
            "Topology/hall": {"policyBundle": "none", "elements": [{"name": "rack", "limit": 1800}], "nodes": [node]},
            "ResourceGroup/batch": group([{"node": "box1", "gpus": [0, 1]}], priority=10),
        }

    def run(self, *words, **options):
        arguments = [*words, write_config(self.folder / "config", self.specs), "--state", self.folder / "state"]
        return forked([*arguments, "-o", "json"], self.folder, env=self.env, **options)

    def apply(self, *words, **options):
        return self.run("apply", "--yes", *words, **options)


@pytest.fixture
def machine(request, tmp_path):
    gpus, remote = StandIn(tmp_path / "gpus", 4), getattr(request, "param", "") == "ssh"
    with Sshd(tmp_path / "ssh", gpus.env) if remote else nullcontext() as server:
        if remote:
            yield Machine(tmp_path, gpus, {"type": "nvml", "host": "{node}"}, {"HOME": str(server.home)})
        else:
            yield Machine(tmp_path, gpus, "nvml", gpus.env)


PROD = group([{"node": "box1", "gpus": [3]}], priority=0)


@pytest.mark.parametrize("machine", ["local", "ssh"], indirect=True)
def test_a_steal_lowers_first_and_a_limit_from_elsewhere_is_not_fought(machine):
    assert (machine.run("plan").report["caps"], machine.gpus.writes) == ({"box1": [700, 700, 200, 200]}, [])
    assert machine.apply("--adopt").code == 0
    machine.specs["ResourceGroup/prod"] = PROD
    assert machine.apply().report["results"] == {"box1": "confirmed"}
    machine.gpus.set(3, ceiling=300_000)
    again = machine.apply()
    assert (again.code, again.said("warning") - {"no-privilege"}) == (0, {"limited-elsewhere"})
    assert machine.gpus.writes == [(2, 200), (3, 200), (0, 450), (1, 450), (3, 700)]


def test_without_permission_nothing_is_raised_and_the_cause_is_named(machine):
    machine.apply("--adopt")
    machine.gpus.fault("no-permission")
    machine.specs["ResourceGroup/prod"] = PROD
    done = machine.apply()
    assert (done.code, done.report["results"], machine.gpus.caps) == (3, {"box1": "refused"}, [700, 700, 200, 200])
    assert any("CAP_SYS_ADMIN" in found["message"] for found in done.report["diagnostics"])


def test_a_lost_gpu_does_not_hide_its_neighbours(machine):
    machine.apply("--adopt")
    machine.gpus.fault("lost", 2)
    assert machine.apply().report["caps"] == {"box1": [700, 700, None, 200]}
    assert (machine.apply(ahead=TOO_OLD).code, machine.gpus.caps) == (3, [450, 450, 200, 200])


def test_after_a_renumbering_an_index_means_the_gpu_that_has_it_now(machine):
    machine.apply("--adopt")
    machine.gpus.renumber([3, 2, 1, 0])
    assert (machine.apply().code, machine.gpus.writes[2:]) == (0, [(1, 200), (0, 200), (3, 700), (2, 700)])
