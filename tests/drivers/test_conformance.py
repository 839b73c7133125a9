"""The built-in drivers pass the conformance suite, and drivers with one flaw each fail it."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

import pytest

from reconciler.drivers.conformance import DriverConformance, FakeMeter, FakeNode, MeterConformance
from reconciler.drivers.conformance.harness import DriverHarness, Harness
from reconciler.drivers.redfish.driver import Redfish
from reconciler.model.documents.drivers import MeterSettings
from reconciler.model.observed import MeterReading, WriteResult
from reconciler.simulation.bmc.meters import SENSOR, Sensor
from reconciler.simulation.bmc.options import BmcAccount
from reconciler.simulation.bmc.port import Port
from tests.support.services.bmcs import BOX, background_loop, bmcs
from tests.support.services.nvml import StandIn

pytestmark = pytest.mark.filterwarnings("ignore:the conformance suite writes power caps")


class SimulatedBmc(FakeNode):
    def __init__(self, fleet, **fields):
        self.fleet, self.fields, self.gate = fleet, fields, None

    def settings(self, timeout):
        return self.fleet.driver("a", timeout=timeout, writeTimeout=timeout, **self.fields)

    def caps(self):
        return self.fleet.caps("a")

    def make_unreachable(self):
        self.fleet.fault("a", "down")

    def hang(self):
        self.fleet.fault("a", "hung")

    def hang_writes_to_first_gpu(self):
        self.gate = self.fleet.hold("a", when=lambda path, _: "/GPU_0/" in path)

    def refuse_writes(self):
        self.fleet.fault("a", "refuse")

    def ignore_writes(self):
        self.fleet.fault("a", "lying")

    def heal(self):
        self.fleet.heal()
        if self.gate:
            self.gate.release()

    def open_connections(self):
        return self.fleet.simulator.ports["a"].open_connections + self.fleet.sessions()


class StandInNvml(FakeNode):
    def __init__(self, gpus):
        self.gpus, self.earlier_children = gpus, children()

    def settings(self, timeout):
        return {"type": "nvml", "timeout": timeout}

    def caps(self):
        return [int(cap) for cap in self.gpus.caps]

    def make_unreachable(self):
        self.gpus.set(None, fault="no-driver")

    def hang(self):
        self.gpus.fault("hang")

    def hang_writes_to_first_gpu(self):
        self.gpus.fault("hang-write", 0)

    def refuse_writes(self):
        self.gpus.fault("no-permission")

    def ignore_writes(self):
        self.gpus.fault("write-ignored")

    def heal(self):
        self.gpus.fault(None)
        self.gpus.set(None, fault=None)

    def open_connections(self):
        return len(children() - self.earlier_children)


def children():
    found = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == os.getpid():
                found.add(stat.parent.name)
    return found


class SimulatedMeter(FakeMeter):
    def __init__(self):
        self.watts = 0
        self.sensor = Sensor(lambda: self.watts)
        self.port = None

    async def listen(self):
        self.port = Port(self.sensor.answer)
        await self.port.listen("127.0.0.1", 0)

    def settings(self, timeout):
        return {"type": "redfish", "url": self.port.url + SENSOR, "timeout": timeout}

    def set_watts(self, watts):
        self.watts = watts

    def make_unreachable(self):
        self.sensor.inject("down")

    def hang(self):
        self.sensor.inject("hung")

    def lose_reading(self):
        self.sensor.inject("dead")

    def heal(self):
        self.sensor.faults.clear()

    def open_connections(self):
        return self.port.open_connections


@pytest.fixture
def fake_node():
    with bmcs(["a"]) as fleet:
        yield SimulatedBmc(fleet)


@pytest.fixture
def fake_meter():
    meter = SimulatedMeter()
    with background_loop() as run:
        run(meter.listen())
        yield meter
        run(meter.port.close())


class TestRedfish(DriverConformance):
    pass


class TestRedfishWithSessionsCpusAndProfiles(DriverConformance):
    @pytest.fixture
    def fake_node(self, monkeypatch):
        monkeypatch.setenv("RECONCILER_BMC_USERNAME", "ops")
        monkeypatch.setenv("RECONCILER_BMC_PASSWORD", "secret")
        model = BOX | {"cpus": {"count": 2, "min": 100, "max": 300}}
        login = BmcAccount("ops", "secret", ("session",))
        with bmcs(["a"], model, login=login, expand=True, persistence=True, profiles=0b110) as fleet:
            yield SimulatedBmc(fleet, credentials="bmc")


class TestNvml(DriverConformance):
    @pytest.fixture
    def fake_node(self, tmp_path, monkeypatch):
        gpus = StandIn(tmp_path / "gpus", 3, profiles=0b110)
        for name, value in gpus.env.items():
            monkeypatch.setenv(name, value)
        return StandInNvml(gpus)


class TestRedfishMeter(MeterConformance):
    pass


def test_the_suite_warns_that_it_writes_caps(fake_node):
    with pytest.warns(UserWarning, match="only a fake or spare device"):
        list(DriverConformance.harness.__wrapped__(DriverConformance(), fake_node))


def test_a_type_without_an_entry_point_is_told_how_to_get_one(fake_node):
    fake_node.fields["type"] = "ipmi"
    with pytest.raises(pytest.fail.Exception, match=r"entry point of that name in the group reconciler\.drivers"):
        DriverHarness(fake_node, 30)


# Each flaw replaces the Redfish driver's method of the same name as its first argument, and is given the real one.


async def reverses_results(write, *arguments, **options):
    return (await write(*arguments, **options))[::-1]


async def trusts_the_device(write, node, writes, may_write, **options):
    await write(node, writes, may_write)
    return [WriteResult(one, "confirmed", one.watts) for one in writes]


async def asks_only_once(write, node, writes, may_write, **options):
    allowed = may_write()
    return await write(node, writes, lambda: allowed, **options)


async def never_asks(write, node, writes, may_write, **options):
    return await write(node, writes, lambda: True)


async def writes_by_index(write, node, writes, may_write, **options):
    gpus = (await write.__self__.read(node)).gpus
    results = await write(node, [one._replace(id=gpus[one.chip.number].id) for one in writes], may_write)
    return [result._replace(write=one) for result, one in zip(results, writes, strict=True)]


async def calls_doubt_a_refusal(write, node, writes, may_write, **options):
    results = await write(node, writes, may_write)
    return [result._replace(outcome="refused") for result in results]


async def skips_resets(write, node, writes, may_write, **options):
    return await write(node, writes, lambda: not writes[0].reset and may_write(), **options)


async def swallows_cancellation(write, *arguments, **options):
    with suppress(asyncio.CancelledError):
        return await write(*arguments, **options)


async def takes_turns(write, *arguments, **options):
    async with vars(write.__self__).setdefault("lock", asyncio.Lock()):
        return await write(*arguments, **options)


async def raises(read, *arguments, **options):
    if (reading := await read(*arguments, **options)).error:
        raise ConnectionError(reading.error)
    return reading


async def names_the_node(read, node, *arguments, **options):
    reading = await read(node, *arguments, **options)
    return reading._replace(error=reading.error and f"{node.name}: {reading.error}")


async def has_no_timeout(read, node, *arguments, **options):
    return await read(node._replace(driver=node.driver.model_copy(update={"timeout": 3600})), *arguments, **options)


async def stays_open(close):
    pass


FLAWS = [
    (reverses_results, "writes_land_and_are_confirmed_in_order", "one result for each write, in order"),
    (trusts_the_device, "a_write_is_confirmed_only_by_reading_it_back", "does not read back must be unconfirmed"),
    (asks_only_once, "may_write_is_asked_again_for_each_write", "ask `may_write` before every send"),
    (never_asks, "one_no_from_may_write_stops_the_whole_call", "send nothing once `may_write` has said no"),
    (writes_by_index, "a_write_goes_by_id_and_not_by_index", "find the GPU by `write.id`"),
    (calls_doubt_a_refusal, "a_write_is_confirmed_only_by_reading_it_back", "may have landed"),
    (skips_resets, "reset_returns_to_the_default", "`reset` must return the cap"),
    (swallows_cancellation, "close_leaves_nothing_open", "must raise CancelledError"),
    (takes_turns, "a_hung_write_holds_up_no_other_call", "must not share a lock"),
    (raises, "an_unreachable_node_gives_errors_until_it_is_back", "return a device's fault as a value"),
    (names_the_node, "an_unreachable_node_gives_errors_until_it_is_back", "leave out the node's name"),
    (has_no_timeout, "a_hung_read_ends_by_the_timeout", "the call did not end"),
    (stays_open, "close_leaves_nothing_open", "`close` must end every session"),
]
NEVER_END = (takes_turns, has_no_timeout, stays_open)


@pytest.mark.parametrize(("flaw", "test", "lesson"), FLAWS, ids=[flaw.__name__ for flaw, _, _ in FLAWS])
def test_a_flawed_driver_fails_with_a_lesson(flaw, test, lesson, fake_node):
    check, method = getattr(DriverConformance(), f"test_{test}"), flaw.__code__.co_varnames[0]
    with DriverHarness(fake_node, patience=3 if flaw in NEVER_END else 30) as harness:
        real = getattr(harness.driver, method)
        setattr(harness.driver, method, lambda *arguments, **options: flaw(real, *arguments, **options))
        with pytest.raises(AssertionError, match=lesson):
            check(harness, *[False] * hasattr(check, "pytestmark"))
        harness.call(Redfish.close(harness.driver))


def test_a_meter_that_reads_zero_when_it_fails_is_caught(fake_meter, monkeypatch):
    real = Redfish.read_meter

    async def read_meter(self, meter):
        return MeterReading((await real(self, meter)).watts or 0)

    monkeypatch.setattr(Redfish, "read_meter", read_meter)
    with Harness(fake_meter, MeterSettings, 30) as harness, pytest.raises(AssertionError, match="pass for spare power"):
        MeterConformance().test_a_fault_gives_a_problem_and_no_watts(harness, "make_unreachable")
