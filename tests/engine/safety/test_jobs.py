"""A Slurm job is recorded and gets its power while the lock's holder is stuck on a sick BMC."""

import pytest

from tests.support.sites.emergency_rack import above, rack
from tests.support.sites.watched_hall import batch_at

SLURM = {"Site/site": {"settle": 0, "slurm": {"rules": [{"policyBundle": "mid"}]}}}
JOB = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n3", "SLURM_JOB_PARTITION": "batch", "SLURM_JOB_ACCOUNT": "lab"}


@pytest.mark.parametrize("command", ["watch", "apply"])
def test_a_prolog_and_its_epilog_are_served_while_a_raise_hangs(tmp_path, command):
    with rack(tmp_path, SLURM, batch_at(400)) as site:
        gate = site.hold("n1", when=above(400))
        site.carry_out(command, SLURM, batch_at(500))
        gate.wait()

        prolog = site.run("slurm", "prolog", output=None, env=JOB)
        assert (prolog.code, prolog.stdout, site.fleet.caps("n3")) == (0, "group slurm-7 is active on n3\n", [500, 500])
        assert site.stored()["groups"]["slurm-7"]["grantedWatts"] == 1000

        epilog = site.run("slurm", "epilog", output=None, env=JOB)
        assert (epilog.code, epilog.stdout, site.fleet.caps("n3")) == (0, "group slurm-7 is released\n", [200, 200])
        assert site.fleet.caps("n1") == [400, 400]


@pytest.mark.parametrize("command", ["watch", "apply"])
def test_a_prolog_is_served_while_a_lowering_hangs(tmp_path, command):
    with rack(tmp_path, SLURM, batch_at(500)) as site:
        site.waits["SECONDS_BEFORE_TAKING_FROM_OTHERS"] = 1
        gate = site.hold("n1")
        site.carry_out(command, SLURM, batch_at(400))
        gate.wait()
        prolog = site.run("slurm", "prolog", output=None, env=JOB)
        assert (prolog.code, prolog.stdout, site.fleet.caps("n3")) == (0, "group slurm-7 is active on n3\n", [500, 500])
        assert site.fleet.caps("n1") == [500, 500]


def test_a_job_whose_prolog_times_out_on_a_frozen_holder_gets_its_power_later(tmp_path):
    with rack(tmp_path, SLURM, batch_at(500)) as site:
        gate = site.hold("n1")
        holder = site.carry_out("watch", SLURM, batch_at(400))
        gate.wait()
        holder.freeze()
        prolog = site.run("slurm", "prolog", "--timeout", "2s", output=None, env=JOB)
        assert (prolog.code, site.fleet.caps("n3")) == (0, [200, 200])

        gate.release()
        holder.thaw()
        site.until(lambda: site.fleet.caps("n3") == [500, 500])
