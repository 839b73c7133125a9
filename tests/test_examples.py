"""Play site-config/ and examples/ through the real command, and check the systemd unit."""

import shutil
import subprocess
import sys

import pytest

from tests.support.command import run, run_json
from tests.support.needs import ROOT

SITES = [ROOT / "site-config", *sorted({file.parent for file in ROOT.glob("examples/*/*.yaml")})]


def copy(name, tmp_path):
    return shutil.copytree(ROOT / name, tmp_path / "site", ignore=shutil.ignore_patterns(".*"))


def succeed(*arguments, **options):
    code, result = run_json(*arguments, **options)
    assert code == 0, result["diagnostics"]
    return result


def budget(result, name):
    return next(budget for budget in result["budgets"] if budget["name"] == name)


def granted(result):
    return {name: group["grantedWatts"] for name, group in result["groups"].items()}


@pytest.mark.parametrize("site", SITES, ids=lambda site: site.name)
def test_a_site_is_valid_and_its_schema_hints_lead_somewhere(site):
    assert succeed("validate", site, "--at", "2026-01-01T00:00:00Z")["diagnostics"] == []
    for file in site.rglob("*.yaml"):
        _, hinted, schema = file.read_text().partition("\n")[0].partition("$schema=")
        assert not hinted or (file.parent / schema).is_file(), file


def test_site_config_has_more_gpus_than_watts_on_any_date(tmp_path):
    site = copy("site-config", tmp_path)
    for at, load in [
        ("2020-01-01T00:00:00Z", 600_000),
        ("2035-03-06T09:00:00Z", 560_000),
        ("2099-01-01T00:00:00Z", 600_000),
    ]:
        result = succeed("apply", site, "--yes", "--at", at)
        alone = budget(result, "feed-a without feed-b")
        assert (alone["load"], alone["limit"], alone["uncappedLoad"]) == (load, 600_000, 662_400)
        assert result["caps"]["node033"] == [700] * 8
        assert result["caps"]["node049"] == [305] * 8


def test_the_gb300_hall_meets_each_target_early_and_spares_inference(tmp_path):
    site = copy("examples/gb300-hall", tmp_path)
    for time, target, load, pretrain, batch in [
        ("15:54", None, 538_400, 152_640, 72_000),
        ("15:55", "evening-peak", 500_000, 152_640, 38_760),
        ("17:58", "grid-emergency", 440_000, 97_920, 36_480),
        ("19:00", "evening-peak", 500_000, 152_640, 38_760),
        ("21:00", None, 538_400, 152_640, 72_000),
    ]:
        result = succeed("apply", site, "--yes", "--at", f"2035-07-17T{time}:00-07:00")
        grid = budget(result, "grid")
        assert (grid["target"], round(grid["load"])) == (target, load)
        assert granted(result) == {"inference": 72_000, "pretrain": pretrain, "batch": batch}
    # Four shelves at 95%, less the switch trays and each tray's overhead and CPUs, in whole steps for all 72 GPUs.
    assert granted(result)["pretrain"] == 2 * ((4 * 31_350 - 11_160 - 18 * 2_100) // 720 * 720)


def test_the_slurm_cluster_idles_low_and_can_lose_a_feed(tmp_path):
    site = copy("examples/slurm-cluster", tmp_path)
    result = succeed("apply", site, "--yes")
    assert result["caps"] == {f"gpu{n:02}": [700 if n > 14 else 250] * 8 for n in range(1, 17)}
    assert budget(result, "feed-a without feed-b")["load"] == 144_000 - 23_800

    topology = site / "topology.yaml"
    topology.write_text(topology.read_text().replace("{name: feed-b,", "{name: feed-b, offline: true,"))
    result = succeed("plan", site)
    assert result["actions"] == []
    assert budget(result, "feed-a")["load"] == 144_000 - 23_800


def test_an_urgent_slurm_job_borrows_from_scavengers_while_it_runs(tmp_path):
    site = copy("examples/slurm-cluster", tmp_path)
    succeed("apply", site, "--yes")
    # These stand before any Slurm that this machine may have.
    for name in ("squeue", "scontrol"):
        (tmp_path / name).symlink_to(shutil.which("false"))

    def hook(kind, job, nodes, partition, qos):
        job = {"ID": job, "NODELIST": nodes, "PARTITION": partition, "QOS": qos, "ACCOUNT": "physics"}
        env = {f"SLURM_JOB_{name}": value for name, value in job.items()} | {"PATH": str(tmp_path)}
        done = run("slurm", kind, site, env=env)
        assert done.returncode == 0, done.stderr
        return granted(succeed("status", site, env=env))

    scavenger, urgent = ("1", "gpu[01-08]", "scavenge", "normal"), ("2", "gpu[09-12]", "train", "urgent")
    alone = {"portal": 16 * 700, "slurm-1": 64 * 500}
    assert hook("prolog", *scavenger) == alone
    both = hook("prolog", *urgent)
    assert both["slurm-2"] == 32 * 700
    assert 64 * 253 < both["slurm-1"] < 64 * 500
    assert hook("epilog", *urgent) == alone


def test_the_university_guarantees_gpus_through_kueue_until_they_expire(tmp_path):
    site = copy("examples/university", tmp_path)
    assert succeed("apply", site, "--yes")["caps"] == {f"gh{n:02}": [100] for n in range(1, 13)}

    def whole_gpus(at):
        return {
            item["metadata"]["name"]: resource["nominalQuota"]
            for item in succeed("export", "kueue", site, "--at", at)["items"]
            if item["kind"] == "ClusterQueue"
            for group in item["spec"].get("resourceGroups", [])
            for flavor in group["flavors"]
            for resource in flavor["resources"]
            if resource["name"] == "nvidia.com/gpu" and resource["nominalQuota"]
        }

    assert whole_gpus("2030-01-01T00:00:00Z") == {"protein-lab": 4, "vision-lab": 2}
    assert "vision-lab" not in whole_gpus("2037-01-01T00:00:00Z")


def test_systemd_accepts_the_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed")
    unit = tmp_path / "reconciler-watch.service"
    unit.write_text((ROOT / "deploy" / unit.name).read_text().replace("/opt/reconciler/bin/reconciler", sys.executable))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    # An unknown setting is only a warning.
    assert (done.returncode, [line for line in done.stderr.splitlines() if unit.name in line]) == (0, [])
