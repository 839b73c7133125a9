"""The NVML driver on this machine, through the real binding and the stand-in library."""

import ast
import asyncio
import json
import resource
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from reconciler.drivers.nvml import agent, local_agent
from reconciler.model.observed import Chip, ChipReading, Write
from tests.support.needs import ROOT
from tests.support.services.nvml import StandIn, eventually, running
from tests.support.services.nvml_calls import always, caps, drive, node, outcomes, read, to, write
from tests.support.services.write_progress import Progress, until

TRAINING, INFERENCE, MAX_Q = 1 << 7, 1 << 6, 1 << 1


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(count=3, **options):
        gpus = StandIn(tmp_path / "gpus", count, **options)
        for name, value in gpus.env.items():
            monkeypatch.setenv(name, value)
        return gpus

    return make


def test_reads_as_the_recorded_h200_and_writes_nothing(machine):
    gpus = machine(8)
    reading = read(cpus=True, profiles=True)
    assert reading.gpus == tuple(ChipReading(uuid, 700, 200, 700, 700, 700, 136.112) for uuid in gpus.uuids)
    assert (reading.product, reading.cpus, gpus.log("writes")) == ("NVIDIA H200", (), [])
    assert [note.code for note in reading.notes] == ([] if agent.has_sys_admin() else ["no-privilege"])


def test_each_gpu_tells_its_own_truth(machine):
    gpus = machine(7)
    gpus.set(0, limit=600_000, ceiling=450_000)
    gpus.fault("lost", 1)
    gpus.set(2, limit=None)
    gpus.set(3, limit=450_500, draw=None, persistence=0)
    gpus.fault("crash", 4)
    gpus.set(5, limit=0)
    reading = read()
    assert caps(reading) == [600, None, None, 451, None, None, 700]
    assert (reading.gpus[0].enforced, reading.gpus[3].draw) == (450, None)
    for index, cause in {1: "is lost", 2: "not support", 4: "crashed", 5: "no power limit"}.items():
        assert cause in reading.gpus[index].problem
    assert reading.notes[0].code == "persistence-off"


def test_hung_gpus_are_killed_and_hide_no_neighbour(machine):
    gpus = machine(4)
    gpus.fault("hang", 0)
    gpus.fault("hang-read", 2)
    reading = read(node(timeout=5))
    assert caps(reading) == [None, 700, None, 700]
    assert "hung" in reading.gpus[0].problem
    assert reading.gpus[2].id == gpus.uuids[2]
    assert [running(pid) for pid in gpus.hung] == [False, False]


@pytest.mark.parametrize(
    ("state", "timeout", "cause"),
    [
        ({"fault": "no-driver"}, 25, "driver is not loaded"),
        ({"count": 0}, 25, "no GPU"),
        ({"fault": "hang"}, 0.3, "hung"),
    ],
)
def test_a_machine_that_cannot_be_read_is_not_written(machine, state, timeout, cause):
    gpus = machine()
    gpus.set(None, **state)
    assert cause in read(node(timeout=timeout)).error
    assert outcomes(write([to(gpus, 0, 500)], node(timeout=timeout))) == ["refused"]


def test_writes_and_resets_follow_the_uuid_through_renumbering(machine):
    gpus = machine()
    gpus.set(2, limit=300_000, default=650_000)
    gpus.renumber([2, 0, 1])
    results = write([to(gpus, 0, 500), to(gpus, 2, reset=True)])
    assert [(result.outcome, result.cap) for result in results] == [("confirmed", 500), ("confirmed", 650)]
    assert gpus.writes == [(0, 500), (2, 650)]


def test_a_library_with_only_the_common_calls_is_enough(machine):
    gpus = machine(variant="bare")
    gpus.renumber([1, 2, 0])
    gpus.fault("lost", 1)
    assert read(profiles=True).gpus[2] == ChipReading(gpus.uuids[0], 700)
    results = write([to(gpus, 0, 500), to(gpus, 2, 900), to(gpus, 2, reset=True), to(gpus, 2, profiles=MAX_Q)])
    assert outcomes(results) == ["confirmed", "refused", "refused", "refused"]
    assert gpus.writes == [(0, 500)]


def test_a_write_is_refused_only_where_it_can_never_land(machine):
    cases = {
        "lost": ("refused", None, 700, "is lost"),
        "no-permission": ("refused", None, 700, "CAP_SYS_ADMIN"),
        "write-fails": ("unconfirmed", 700, 700, "error 999"),
        "write-ignored": ("unconfirmed", 700, 700, "reads 700 W"),
        "write-lands-but-fails": ("confirmed", 500, 500, ""),
        "hang-read": ("refused", None, 700, "hung"),
        "hang-write": ("unconfirmed", None, 700, "hung"),
        "hang-after-write": ("unconfirmed", None, 500, "hung"),
        None: ("confirmed", 500, 500, ""),
    }
    gpus = machine(len(cases))
    for gpu, fault in enumerate(cases):
        gpus.fault(fault, gpu)
    results = write([to(gpus, gpu, 500) for gpu in range(len(cases))], node(timeout=3))
    assert [running(pid) for pid in gpus.hung] == [False] * 3
    for (fault, (*expected, cause)), result, actual in zip(cases.items(), results, gpus.caps, strict=True):
        assert [result.outcome, result.cap, actual] == expected, fault
        assert cause in result.detail, fault


def test_bad_writes_never_reach_nvml(machine):
    gpus = machine()
    wraps_to_300_watts = 2**29 + 300
    writes = [to(gpus, 0, watts) for watts in (0, -1, 199, 701, 450.5, True, wraps_to_300_watts)]
    writes += [to(gpus, 0, 500, profiles=-1), to(gpus, 0, 500, profiles=1 << 255)]
    writes += [Write(Chip("node1", False, 0), uuid, 500) for uuid in ("", "GPU-gone")]
    writes += [Write(Chip("node1", True, 0), gpus.uuids[0], 500)]
    results = write(writes, may_write=lambda: pytest.fail("about to send"))
    assert [(result.write, result.outcome) for result in results] == [(each, "refused") for each in writes]
    assert "range of 200 to 700 W" in results[2].detail


def test_nothing_is_sent_once_may_write_has_said_no(machine):
    gpus = machine()
    answers = iter([True, False, True])
    results = write([to(gpus, gpu, 500) for gpu in range(3)], may_write=lambda: next(answers))
    assert outcomes(results) == ["confirmed", "refused", "refused"]
    assert gpus.writes == [(0, 500)]


@pytest.mark.parametrize("variant", ["full", "old"])
def test_profiles_are_replaced_and_cleared(machine, variant):
    gpus = machine(2, variant=variant, profiles=0xFF)
    for gpu in (0, 1):
        gpus.set(gpu, profiles=INFERENCE | MAX_Q)
    assert outcomes(write([to(gpus, 0, 500, profiles=TRAINING | MAX_Q), to(gpus, 1, profiles=0)])) == ["confirmed"] * 2
    found = [(gpu.cap, gpu.profiles, gpu.supported_profiles) for gpu in read(profiles=True).gpus]
    assert found == [(500, TRAINING | MAX_Q, 0xFF), (700, 0, 0xFF)]
    assert read().gpus[0].profiles is None


def test_a_write_that_landed_in_part_is_not_called_refused(machine):
    gpus = machine(2, profiles=0xFF)
    gpus.set(0, supported=None)
    results = write([to(gpus, gpu, 500, profiles=TRAINING) for gpu in (0, 1)], may_write=lambda: len(gpus.writes) < 2)
    assert [(result.outcome, result.cap) for result in results] == [("unconfirmed", 500)] * 2
    assert gpus.profiles == [0, 0]


def test_a_read_and_a_cut_go_on_beside_a_hung_write(machine):
    gpus = machine(2)
    gpus.fault("hang-write", 0)

    async def story(driver):
        raising = asyncio.create_task(driver.write(node(), [to(gpus, 0, 600)], always))
        assert await asyncio.to_thread(eventually, lambda: gpus.hung)
        assert outcomes(await driver.write(node(), [to(gpus, 1, 300)], always, cut=True)) == ["confirmed"]
        assert caps(await driver.read_one(node(), gpus.uuids[1])) == [700, 300]
        gpus.fault(None)
        assert outcomes(await raising) == ["confirmed"]

    drive(story)
    assert gpus.writes == [(1, 300), (0, 600)]


def test_each_write_is_reported_as_it_is_sent_and_as_it_ends(machine):
    gpus, progress = machine(3), Progress()
    gpus.fault("hang-write", 1)
    writes = [to(gpus, 0, 500), to(gpus, 1, 500), to(gpus, 2, 900)]

    async def story(driver):
        call = asyncio.create_task(driver.write(node(), writes, always, cut=True, progress=progress))
        await until(lambda: gpus.hung and len(progress.results) == 2)
        assert (progress.sent, [result.write for result in progress.results]) == (writes[:2], writes[::2])
        gpus.fault(None)
        return await call

    results = drive(story)
    assert sorted(progress.results) == results
    assert [(result.outcome, result.draw) for result in results] == [*[("confirmed", 136.112)] * 2, ("refused", None)]


def test_a_cut_does_not_wait_for_the_slots_that_hung_calls_fill(machine, monkeypatch):
    gpus = machine(2)
    gpus.fault("hang-read", 0)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (32, 32))

    async def story(driver):
        reads = [asyncio.create_task(driver.read(node())) for _ in range(3)]
        await until(lambda: gpus.hung)
        assert outcomes(await driver.write(node(), [to(gpus, 1, 300)], always, cut=True)) == ["confirmed"]
        assert (len(gpus.hung), [call.cancel() for call in reads]) == (1, [True] * 3)
        await asyncio.wait(reads)

    drive(story)


@pytest.mark.parametrize("rounds", range(1, 5))
def test_a_read_cancelled_as_it_starts_leaves_no_process(machine, monkeypatch, rounds):
    machine(1)
    children = []
    monkeypatch.setattr(
        local_agent, "Popen", lambda *a, **k: children.append(subprocess.Popen(*a, **k)) or children[-1]
    )

    async def story(driver):
        call = asyncio.create_task(driver.read(node()))
        for _ in range(rounds):
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
        assert [running(child.pid) for child in children] == [False]

    drive(story)


@pytest.mark.parametrize("how", ["cancel", "close"])
def test_a_hung_write_ends_with_its_call(machine, how):
    gpus = machine(2)
    gpus.fault("hang-write", 0)

    async def story(driver):
        call = asyncio.create_task(driver.write(node(), [to(gpus, 0, 500), to(gpus, 1, 500)], always))
        assert await asyncio.to_thread(eventually, lambda: gpus.hung)
        if how == "close":
            await driver.close()
            assert outcomes(await call) == ["unconfirmed", "refused"]
        else:
            call.cancel()
            await asyncio.wait([call])
        assert not running(gpus.hung[0])

    drive(story)


@pytest.mark.parametrize(("seconds", "status"), [(1, -signal.SIGALRM), (60, 0)], ids=["deadline", "input closed"])
def test_the_agent_dies_by_itself_inside_a_hung_write(machine, seconds, status):
    gpus = machine(1)
    gpus.fault("hang-write")
    requests = [["start", seconds], ["select", 0], ["set_limit", 500_000]]
    with subprocess.Popen([sys.executable, agent.__file__], stdin=PIPE, stdout=PIPE, text=True) as child:
        print(*map(json.dumps, requests), sep="\n", file=child.stdin, flush=True)
        assert eventually(lambda: gpus.hung)
        if not status:
            child.stdin.close()
        assert child.wait(10) == status


def test_the_agent_is_written_for_python_3_8_and_pynvml_alone():
    tree = ast.parse(Path(agent.__file__).read_text(), feature_version=(3, 8))
    imported = {alias.name for line in ast.walk(tree) if isinstance(line, ast.Import) for alias in line.names}
    imported |= {line.module for line in ast.walk(tree) if isinstance(line, ast.ImportFrom)}
    assert imported - sys.stdlib_module_names == {"pynvml"}


def test_a_module_in_the_current_folder_is_not_run(machine, tmp_path, monkeypatch):
    machine(1)
    (tmp_path / "pynvml.py").write_text("raise RuntimeError('from the config repository')")
    monkeypatch.chdir(tmp_path)
    assert caps(read()) == [700]


def test_sudo_on_this_machine(machine):
    gpus = machine(1)
    assert outcomes(write([to(gpus, 0, 500)], node(sudo=True))) == ["confirmed"]
    assert gpus.log("sudo-log") == [[sys.executable]]


def test_neither_ssh_nor_nvml_is_loaded_into_the_tool_itself(machine):
    machine(1)
    script = "from tests.support.services.nvml_calls import *; import sys\n"
    script += "print(caps(read()), {'asyncssh', 'pynvml'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "[700] set()\n"
