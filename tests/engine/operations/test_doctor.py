"""`doctor`, against simulated BMCs and the stand-in NVML."""

import json
import signal
import subprocess

import pytest

from reconciler.model.layout import UNKNOWN
from reconciler.simulation.bmc.options import BmcAccount
from reconciler.state.open import open_store
from tests.support.command import BASE, COMMAND, environment, run_json, write_config
from tests.support.forks.run import forking
from tests.support.services.bmcs import bmcs
from tests.support.services.nvml import StandIn


@pytest.fixture(scope="module")
def command():
    with forking() as at_once:
        yield lambda *words, env=None: at_once((words, env or {}))[0]


def config(folder, drivers, elements=()):
    nodes = [{"names": name, "model": "box", "driver": driver} for name, driver in drivers.items()]
    return write_config(
        folder, {**BASE, "Topology/hall": {"policyBundle": "MaxP", "elements": elements, "nodes": nodes}}
    )


def config_of(folder, fleet, **fields):
    return config(folder / "config", {name: fleet.driver(name, **fields) for name in fleet.caps()})


def having(report, status):
    checks = (check for check in report["checks"] if check["status"] == status)
    return {(name, check["check"]): check["detail"] for check in checks for name in check["names"]}


def adopted(command, folder, fleet, **fields):
    """The arguments that name the config and its ledger, and the store."""
    where = [config_of(folder, fleet, **fields), "--state", folder / "state"]
    assert command("apply", *where, "--adopt", "--yes").code == 0
    return where, open_store(str(folder / "state"))


def test_a_healthy_fleet_folds_and_is_left_alone(command, tmp_path):
    with bmcs(["n1", "n2", "n3"], persistence=True) as fleet:
        done = command("doctor", config_of(tmp_path, fleet))
        assert {request.method for request in fleet.requests} == {"GET"}
    assert done.code == 0
    assert [line.split()[:3] for line in done.out.splitlines()[:4]] == [
        ["ok", topic, "n[1-3]"] for topic in ("access", "model", "limits", "persistence")
    ]
    assert not (tmp_path / "config/.reconciler").exists()


def test_each_fault_is_named(command, tmp_path):
    with bmcs([f"n{number}" for number in range(1, 7)], login=BmcAccount("admin", "s3cret")) as fleet:
        drivers = {name: fleet.driver(name, credentials="old" if name == "n2" else "bmc") for name in fleet.caps()}
        for name, fault in {"n3": "down", "n4": "missing-gpu", "n5": "other-range", "n6": "no-limit"}.items():
            fleet.fault(name, fault)
        meter = {"url": fleet.url("n1") + "/redfish/v1", "pointer": "/Nothing"}
        folder = config(tmp_path, drivers | {"s1": "sim"}, [{"name": "rack", "limit": "50kW", "meter": meter}])
        secrets = {
            "BMC_USERNAME": "admin",
            "BMC_PASSWORD": "s3cret",
            "OLD_USERNAME": "admin",
            "OLD_PASSWORD": "hunter2",
        }
        done = command("doctor", folder, "-o", "json", env={f"RECONCILER_{k}": v for k, v in secrets.items()})
    report = json.loads(done.out)
    failed = having(report, "failed")
    assert (done.code, report["healthy"], "hunter2" in done.out + done.err) == (3, False, False)
    assert set(failed) == {
        ("n2", "access"), ("n3", "access"), ("n4", "model"), ("n5", "model"), ("n6", "limits"), ("rack", "meter")
    }  # fmt: skip
    assert "credentials" in failed["n2", "access"]
    assert ("n1", "persistence") in having(report, "warning")
    assert having(report, "skipped") == {("s1", "access"): "simulated"}


def test_nvml_with_persistence_mode_off_fails_but_takes_a_cap(tmp_path):
    gpus = StandIn(tmp_path / "gpus")
    gpus.set(3, persistence=0)
    code, report = run_json("doctor", config(tmp_path / "config", {"n1": "nvml"}), "--write", env=gpus.env)
    assert (code, list(having(report, "failed"))) == (3, [("n1", "persistence")])
    assert gpus.writes == [(0, 690), (0, 700)]


def test_write_lowers_one_gpu_a_node_and_restores_it(command, tmp_path):
    with bmcs(["n1", "n2", "n3", "n4"]) as fleet:
        where, store = adopted(command, tmp_path, fleet)
        fleet.set_caps("n2", [200] * 7 + [205])
        fleet.set_caps("n3", 200)
        fleet.fault("n4", "refuse")
        before, ledger, recorded = fleet.caps(), store.load(), []
        fleet.on_write = lambda _: recorded.append(open_store(store.location).load().caps.unconfirmed.max())
        done = command("doctor", *where, "--write", "--yes", "-o", "json")
        assert sorted((write.node, write.after) for write in fleet.writes) == [
            ("n1", 690), ("n1", 700), ("n2", 200), ("n2", 205)
        ]  # fmt: skip
        assert (fleet.caps(), store.load(), recorded) == (before, ledger, [700] * 4)
    report = json.loads(done.out)
    assert (done.code, list(having(report, "failed"))) == (3, [("n4", "write")])
    assert "could not be proved" in having(report, "warning")["n3", "write"]


def test_write_needs_the_lock(command, tmp_path):
    with bmcs(["n1"]) as fleet:
        where, store = adopted(command, tmp_path, fleet)
        with store.lock("an apply"):
            assert (command("doctor", *where, "--write").code, command("doctor", *where).code) == (1, 0)
        assert not fleet.writes


@pytest.mark.parametrize(
    ("fault", "writes", "cause"),
    [("late", [690, 700], "is restored"), ("lying", [], "did not take")],
    ids=["it lands late", "it never lands"],
)
def test_a_lowering_in_doubt_is_restored_only_once_it_shows(command, tmp_path, fault, writes, cause):
    with bmcs(["n1"]) as fleet:
        where, _ = adopted(command, tmp_path, fleet, timeout="2s")
        fleet.fault("n1", fault, 2, 0.8)
        done = command("doctor", *where, "--write")
        assert (done.code, cause in done.out) == (3, True), done
        assert [write.after for write in fleet.writes if write.before != write.after] == writes


@pytest.mark.parametrize(
    ("sent", "cap", "counted"), [(signal.SIGINT, 700, UNKNOWN), (signal.SIGKILL, 690, 700)], ids=["Ctrl-C", "killed"]
)
def test_stopped_after_the_lowering(command, tmp_path, sent, cap, counted):
    with bmcs(["n1"]) as fleet:
        where, store = adopted(command, tmp_path, fleet)
        fleet.on_write = lambda write: write.after == 690 and doctor.send_signal(sent)
        doctor = subprocess.Popen([*COMMAND, "doctor", *where, "--write"], env=environment(), stdout=subprocess.DEVNULL)
        doctor.wait(60)
        assert (fleet.caps("n1")[0], store.load().caps.unconfirmed[0]) == (cap, counted)
        assert (command("apply", *where, "--yes").code, fleet.caps("n1")) == (0, [700] * 8)
